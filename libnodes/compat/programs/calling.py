"""Gives a loaded program the process's shared state, and raises the program's failures after each call."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable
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


@hooks.hook("call")
def _raise_failure(call: Callable[..., Any], program: Any, *args: Any, **kwargs: Any) -> None:
    if program.has_gpu_code and (advice := gpu_lost_by_fork()) and has_our_code(program.sdfg):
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
