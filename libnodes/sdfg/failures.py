"""Carries a failure in generated code to a Python exception."""

from __future__ import annotations

import builtins
import contextlib
import ctypes
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .. import dace_hooks
from ..toolchain import gpu_lost_by_fork
from . import parallel_maps
from .cpp import has_our_code, includes_our_header
from .leftovers import tracked

_HEADER = Path(__file__).with_name("failures.h")


@dace_hooks.hook("frame code")
def _catch_failures(generate: Callable[..., Any], generator: Any, sdfg: Any, *args: Any, **kwargs: Any) -> Any:
    """Wrap the body of a program that holds our code in a `try`, since a C++ exception would abort Python."""
    with parallel_maps.catching(_is_ours(sdfg)) if sdfg.parent is None else contextlib.nullcontext():
        declarations, body, *rest = generate(generator, sdfg, *args, **kwargs)
    uses_ours = "libnodes::" in body or "libnodes::" in declarations or includes_our_header(declarations)
    if sdfg.parent is None and (uses_ours or has_our_code(sdfg)):
        call = re.compile(rf"^( *)(__program_{sdfg.name}_internal\(__state.*\);)", re.MULTILINE)
        body, count = call.subn(r"\1libnodes::run(__state, [&] { \2 });", body)
        if count != 1:
            raise RuntimeError("libnodes cannot find the entry point in DaCe's generated code; it needs dace==2.0.0b2")
        declarations, body = f'#include "{_HEADER}"\n{tracked(declarations)}', tracked(body)
    return declarations, body, *rest


def _is_ours(sdfg: Any) -> bool:
    return has_our_code(sdfg) or any(includes_our_header(code.as_string) for code in sdfg.global_code.values())


@dace_hooks.hook("call")
def _raise_failure(call: Callable[..., Any], program: Any, *args: Any, **kwargs: Any) -> None:
    if program.has_gpu_code and (advice := gpu_lost_by_fork()) and has_our_code(program.sdfg):
        raise RuntimeError(advice)
    call(program, *args, **kwargs)
    if take := dace_hooks.error_function(program, "libnodes_take_failure"):
        take.restype = ctypes.c_char_p
        if failure := take(dace_hooks.state_pointer(program)):
            raise exception_for(failure)


def exception_for(failure: bytes) -> Exception:
    kind, _, message = failure.decode(errors="replace").partition(" ")
    error: Exception = getattr(np.linalg if kind == "LinAlgError" else builtins, kind, RuntimeError)(message)
    return error
