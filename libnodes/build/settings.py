"""DaCe's settings for `jit`, and the flags that tell compat/ when `jit` is building."""

from __future__ import annotations

import contextlib
import platform
import re
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import dace
from dace.sdfg.validation import InvalidSDFGError

from .toolchain import gpu_backend

# These turn off fused multiply-adds on a GPU, as host.h does on the host, since NumPy rounds each product.
_NO_FUSED_MULTIPLY_ADD = {"args": "-fmad=false", "hip_args": "-ffp-contract=off"}
# DaCe uses these flags by default. With them 3.0 / 10 is not 0.3, and GCC takes 0 * nan for 0.
_UNLIKE_NUMPY = re.compile(r"-fno-signed-zeros|-freciprocal-math")

_jitting, _generating = ContextVar("jitting", default=False), ContextVar("generating", default=False)
is_jitting, is_generating = _jitting.get, _generating.get


@contextlib.contextmanager
def settings() -> Iterator[None]:
    """A context with DaCe's settings for `jit`. They are local to the thread."""
    changes: dict[tuple[str, ...], Any] = {
        ("store_history",): False,
        ("progress",): False,
        ("compiler", "cpu", "args"): exact_flags(),
        ("compiler", "cuda", "max_concurrent_streams"): 1,
        ("compiler", "codegen_state_struct_suffix"): "_state_t",
        ("compiler", "cuda", "backend"): gpu_backend(),  # Otherwise DaCe would run programs to detect the backend.
    }
    for key, flag in _NO_FUSED_MULTIPLY_ADD.items():
        if flag not in (flags := dace.Config.get("compiler", "cuda", key)):
            changes["compiler", "cuda", key] = f"{flags} {flag}"
    with contextlib.ExitStack() as stack:
        stack.callback(_jitting.reset, _jitting.set(True))
        for path, value in changes.items():
            stack.enter_context(dace.config.set_temporary(*path, value=value))
        try:
            yield
        except InvalidSDFGError as error:
            error.path = None  # Otherwise the message would name a file, although `jit` does not save the graph.
            raise


@contextlib.contextmanager
def generating() -> Iterator[None]:
    """A context in which our hooks also rewrite the code of DaCe's own maps, and not only that of our nodes."""
    token = _generating.set(True)
    try:
        yield
    finally:
        _generating.reset(token)


def portable_flags() -> str:
    """DaCe's flags for the host's compiler. On Arm its types.h would use _Float16, which GCC 12 lacks in C++."""
    flags: str = dace.Config.get("compiler", "cpu", "args")
    is_lacking = platform.machine() == "aarch64" and "-DDACE_HALF_" not in flags
    return f"{flags} -DDACE_HALF_NO_NATIVE" if is_lacking else flags


def exact_flags() -> str:
    """The portable flags, without those that change floating-point results."""
    return _UNLIKE_NUMPY.sub("", portable_flags())
