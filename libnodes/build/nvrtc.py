"""Calls NVRTC, NVIDIA's compiler library. It builds a kernel in a tenth of a second, where nvcc takes seconds."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence

from .cache import CompilerError


@functools.cache
def find() -> tuple[str, str] | None:
    """The path and the version of NVRTC. cuda-pathfinder looks in wheels, conda, the system and CUDA_HOME."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    try:
        path = load_nvidia_dynamic_lib("nvrtc").abs_path
    except RuntimeError:
        return None
    major, minor = ctypes.c_int(), ctypes.c_int()
    ctypes.CDLL(path).nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return (path, f"{major.value}.{minor.value}") if path and major.value >= 12 else None  # Older ones lack C++20.


def cubin(text: str, options: Sequence[str]) -> bytes:
    found = find()
    assert found is not None
    library, program = ctypes.CDLL(found[0]), ctypes.c_void_p()
    library.nvrtcGetErrorString.restype = ctypes.c_char_p

    def result(name: str) -> bytes:
        size = ctypes.c_size_t()
        library[f"nvrtcGet{name}Size"](program, ctypes.byref(size))
        library[f"nvrtcGet{name}"](program, buffer := ctypes.create_string_buffer(size.value))
        return buffer.raw

    words = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
    try:
        status = library.nvrtcCreateProgram(ctypes.byref(program), text.encode(), b"kernels.cu", 0, None, None)
        if status := status or library.nvrtcCompileProgram(program, len(options), words):
            log = result("ProgramLog").rstrip(b"\0") or b"error: " + library.nvrtcGetErrorString(status)
            raise CompilerError(log.decode(errors="replace"))
        return result("CUBIN")
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))
