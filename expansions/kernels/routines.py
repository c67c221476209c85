"""Routines: instantiations of GPU templates, each built into a library when a program's code is generated."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar

from libnodes import cache, toolchain
from libnodes.extend import INCLUDE, Environment, MissingLibraryError, cpp_literal

from ..cuda import RUNTIME, CudaRuntime

_FOLDER = Path(__file__).parent
_MOST_COMPILERS = 8  # At one time; each may take a gigabyte.


class RoutineEnvironment(Environment, abstract=True):
    """Builds the routines that a graph's tasklets call. The routine `f<...>` is defined in `folder`/f.cuh."""

    folder: ClassVar[Path]
    namespace: ClassVar[str]

    headers = [str(_FOLDER / "routines.h")]
    dependencies = [CudaRuntime]

    def __init_subclass__(cls, abstract: bool = False) -> None:
        cls.state_fields = [f"void* libnodes_routines_{cls.__name__};"]
        cls.finalize_code = f"delete {cls._routines()};"
        super().__init_subclass__(abstract)

    @classmethod
    def call(cls, routine: str, traversal: str) -> str:
        return f'{cls._routines()}->run("{routine}", {RUNTIME}, __dace_current_stream, {traversal});'

    @classmethod
    def init_code(cls, sdfg: Any) -> str:
        """The paths hold digests of the sources, so a cache that is keyed on this code follows them."""
        call = re.compile(re.escape(cls._routines()) + r'->run\("([\w<>, ]+)"')
        tasklets = (node for node, _ in sdfg.all_nodes_recursive() if cls.__name__ in getattr(node, "environments", ()))
        routines = sorted({routine for tasklet in tasklets for routine in call.findall(tasklet.code.as_string)})
        nvcc, architectures = toolchain.nvcc(), toolchain.architectures()  # DaCe's settings are local to the thread.
        if not architectures:
            raise MissingLibraryError("no NVIDIA GPU was found; set DACE_compiler_cuda_cuda_arch to build for one")
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_COMPILERS)) as pool:
            paths = pool.map(lambda routine: cls.library(routine, nvcc, architectures), routines)
            table = ", ".join(f'{{"{routine}", {cpp_literal(str(path))}}}' for routine, path in zip(routines, paths))
        return f"__state->libnodes_routines_{cls.__name__} = new libnodes::cuda::Routines({{{table}}});"

    @classmethod
    def source(cls, routine: str) -> str:
        return f'#include "{routine.partition("<")[0]}.cuh"\nLIBNODES_EXPORT_ROUTINE({cls.namespace}::{routine})\n'

    @classmethod
    def library(cls, routine: str, nvcc: str | None, architectures: Sequence[str]) -> Path:
        """Built once for each compiler, GPU and version of its sources."""
        flags = ["-std=c++17", "-O3", "-shared", "-Xcompiler=-fPIC,-fvisibility=hidden"]
        flags += [f"-gencode=arch=compute_{number},code=sm_{number}" for number in architectures]
        folders = cls.folder, _FOLDER, _FOLDER.with_name("cuda"), INCLUDE
        source = cache.Source(f"{cls.__name__}'s {routine}", "cu", cls.source(routine), folders)
        return cache.compiled(source, nvcc, flags, CudaRuntime.not_found())

    @classmethod
    def _routines(cls) -> str:
        return f"static_cast<libnodes::cuda::Routines*>(__state->libnodes_routines_{cls.__name__})"
