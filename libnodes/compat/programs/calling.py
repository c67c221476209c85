"""Gives a loaded program the process's shared state, lets its arguments arrive, and raises its failures."""

from __future__ import annotations

import contextlib
import ctypes
import sys
from collections.abc import Callable, Sequence
from typing import Any

from ...build.toolchain import gpu_lost_by_fork
from ...sdfg import process
from ...sdfg.cpp import has_our_code
from ...sdfg.failures import exception_for
from .. import hooks


@hooks.hook("open library")
def _join_on_loading(load: Callable[[Any], None], library: Any) -> None:
    load(library)
    with contextlib.suppress(KeyError):  # A program without our code does not export this function.
        process.join(library.get_symbol("libnodes_join"))


@hooks.hook("argument conversion")
def _wait_for_arguments(construct: Callable[..., Any], program: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Wait for the streams that may still be writing the arguments. DaCe's own streams do not wait for any other."""
    if program.has_gpu_code and runs_our_code(program) and not gpu_lost_by_fork():
        _wait_for_producers([*args, *kwargs.values()])
    return construct(program, *args, **kwargs)


def _wait_for_producers(values: Sequence[Any]) -> None:
    """Wait for the current streams of CuPy and PyTorch, if their arrays are among the values."""
    cupy, torch = sys.modules.get("cupy"), sys.modules.get("torch")
    has_arrays = cupy and any(isinstance(value, cupy.ndarray) for value in values)
    has_tensors = torch and any(isinstance(value, torch.Tensor) and value.is_cuda for value in values)
    if cupy and has_arrays and not cupy.cuda.get_current_stream().is_capturing():
        cupy.cuda.get_current_stream().synchronize()
    if torch and has_tensors and not torch.cuda.is_current_stream_capturing():
        torch.cuda.current_stream().synchronize()


def runs_our_code(program: Any) -> bool:
    """Whether a compiled program has any of our tasklets. Its graph is searched only once."""
    if not hasattr(program, "libnodes_has_our_code"):
        program.libnodes_has_our_code = has_our_code(program.sdfg)
    return bool(program.libnodes_has_our_code)


@hooks.hook("call")
def _raise_failure(call: Callable[..., Any], program: Any, *args: Any, **kwargs: Any) -> None:
    if program.has_gpu_code and (advice := gpu_lost_by_fork()) and runs_our_code(program):
        raise RuntimeError(advice)
    call(program, *args, **kwargs)
    if take := _take_failure_of(program):
        take.restype = ctypes.c_char_p
        if failure := take(program._libhandle):
            raise exception_for(failure)


def _take_failure_of(program: Any) -> Any:
    """The program's `libnodes_take_failure`, or None. It is looked up once each time that the program is loaded."""
    handle = program._libhandle
    cached = program.__dict__.get("_libnodes_error")
    if cached is None or cached[0] is not handle:
        cached = program._libnodes_error = (handle, program.get_exported_function("libnodes_take_failure"))
    return cached[1]
