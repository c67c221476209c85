"""Spares a GPU program nvcc or hipcc if all its work on the device is done by libraries."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import dace
from dace.codegen.targets.cpu import CPUCodeGen

from .. import dace_hooks
from .cpp import has_our_code

_DEVICE_CODE = ("__global__", "__device__", "<<<", "cub::", "thrust::", ".cuh")


@dace_hooks.hook("gpu code")
def _as_plain_cpp(generate: Callable[..., Any], target: Any) -> Any:
    """DaCe's headers take nvcc many seconds, but a file without a kernel only calls the CUDA runtime."""
    files = generate(target)
    if has_our_code(sdfg := dace_hooks.generated_graph(target)):
        for file in files:
            if any(word in file.code for word in _DEVICE_CODE):
                continue
            if file.language == "cu":
                file.language = "cpp"
            elif file.target_type == "hip" and _brings_hip(sdfg):  # For HIP, DaCe's build goes by the folder.
                file.target, file.target_type = CPUCodeGen, ""
    return files


def _brings_hip(sdfg: dace.SDFG) -> bool:
    """Whether an environment gives the host's compiler what DaCe gives it only beside a file for hipcc."""
    names = {name for node, _ in sdfg.all_nodes_recursive() for name in getattr(node, "environments", ())}
    flags = (environment.cmake_compile_flags for environment in dace.library.get_environments_and_dependencies(names))
    return any("-DWITH_HIP" in listed for listed in flags if not callable(listed))
