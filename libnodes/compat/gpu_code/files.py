"""Shortens GPU builds: a file without kernels goes to the host's compiler, and others skip the slowest headers."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import dace
from dace.codegen.targets.cpu import CPUCodeGen

from ...sdfg import needs
from ...sdfg.cpp import has_our_code, includes_our_header
from ...sdfg.graphs import environments_of
from .. import hooks
from .corrections import corrected

#: A file with any of these words needs the GPU's compiler. The code may be DaCe's or a user's, so only its text tells.
_DEVICE_CODE = ("__global__", "__device__", "<<<", "cub::", "thrust::", ".cuh")
_LEAN = f'#include "{Path(__file__).with_name("lean.h")}"\n'
#: A file with any of these words may need the headers that lean.h leaves out.
_HEAVY = (
    "stridedIterator",
    "warpReduce",
    "GPUStream",
    "dace::Stream",
    "DynamicMap",
    "dace::perf",
    "Serializer",
    "cub::",
    "thrust::",
    "cooperative_groups",
    ".cuh",
)


@hooks.hook("gpu code")
def _as_plain_cpp(generate: Callable[..., Any], target: Any) -> Any:
    """Compile a file without kernels as C++, since nvcc takes many seconds over DaCe's headers."""
    files = generate(target)
    is_jitted = any(includes_our_header(file.code) for file in files)
    if has_our_code(sdfg := target._global_sdfg) or is_jitted:
        has_barriers = needs.is_needed(sdfg, needs.BARRIER)
        for file in files:
            file.code = corrected(file.code)
            if has_barriers:  # The threads of a block share their arrays, which a restricted pointer forbids.
                file.code = file.code.replace("__restrict__", "")
            if any(word in file.code for word in _DEVICE_CODE):
                if file.language == "cu" and not any(word in file.code for word in _HEAVY):
                    file.code = _LEAN + file.code
            elif file.language == "cu":
                file.language = "cpp"
            # For HIP, DaCe picks the compiler by the file's folder.
            elif file.target_type == "hip" and _brings_hip(sdfg):
                file.target, file.target_type = CPUCodeGen, ""
    return files


def _brings_hip(sdfg: dace.SDFG) -> bool:
    """Whether an environment gives the host's compiler the HIP flags, which DaCe adds only beside a file for hipcc."""
    flags = (environment.cmake_compile_flags for environment in environments_of(sdfg))
    return any("-DWITH_HIP" in listed for listed in flags if not callable(listed))
