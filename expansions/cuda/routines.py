"""Routines: instantiations of GPU templates, each built into a library when a program's code is generated."""

from __future__ import annotations

from pathlib import Path
from typing import Any, ClassVar

from libnodes.extend import INCLUDE, Site, needs
from libnodes.extend.building import cache

from ..shared import compressed, dense, gpu, prebuilt
from ..shared.gpu import RUNTIME, CudaRuntime, GpuEnvironment, GpuRuntime

_FOLDER = Path(__file__).parent
_SUBFOLDERS = [_FOLDER / name for name in ("contraction", "solvers", "sparse_matrices", "traversals")]


class RoutineEnvironment(GpuEnvironment, abstract=True):
    """Builds the routines that a graph's tasklets call.

    The routine `f<...>` is defined in f.cuh, which is looked for in `folder` and then among our own GPU kernels.
    """

    folder: ClassVar[Path]
    namespace: ClassVar[str]
    runtime: ClassVar[type[GpuRuntime]] = CudaRuntime

    headers = [
        *(str(_FOLDER / name) for name in ("routines.h", "solvers/systems.h", "sparse_matrices/jobs.h")),
        *map(str, dense.PORTABLE_HEADERS),
        *compressed.FOR_LIBRARIES,
    ]

    def __init_subclass__(cls, abstract: bool = False) -> None:
        cls.backend, cls.dependencies = cls.runtime.backend, [cls.runtime]
        cls.state_fields = [f"void* libnodes_routines_{cls.__name__};", *vars(cls).get("state_fields", ())]
        cls.finalize_code = f"delete {cls._routines()};" + vars(cls).get("finalize_code", "")
        super().__init_subclass__(abstract)

    @classmethod
    def call(cls, site: Site, routine: str, job: str) -> str:
        """Return the C++ expression that runs a routine on a job, and declare the routine so that it gets built."""
        site.declare(cls.__name__, routine)
        return f'{cls._routines()}->run("{routine}", {RUNTIME}, __dace_current_stream, {job})'

    @classmethod
    def sources(cls, sdfg: Any) -> dict[str, cache.Source]:
        return {routine: cls.source(routine) for routine in needs.declared(sdfg, cls.__name__)}

    @classmethod
    def init_code(cls, sdfg: Any) -> str:
        build, sources = cls.runtime.builder(), cls.sources(sdfg)
        table = prebuilt.table(list(sources), lambda routine: build(sources[routine]))
        libraries = f"std::initializer_list<libnodes::cuda::Routines::Library>{table}"
        return f"__state->libnodes_routines_{cls.__name__} = new libnodes::cuda::Routines({libraries});"

    @classmethod
    def source(cls, routine: str) -> cache.Source:
        text = f'#include "{routine.partition("<")[0]}.cuh"\nLIBNODES_EXPORT_ROUTINE({cls.namespace}::{routine})\n'
        folders = cls.folder, _FOLDER, *_SUBFOLDERS, gpu.FOLDER, dense.FOLDER, compressed.FOLDER, INCLUDE
        return cache.Source(f"{cls.__name__}'s {routine}", "cu", text, folders)

    @classmethod
    def _routines(cls) -> str:
        return f"static_cast<libnodes::cuda::Routines*>(__state->libnodes_routines_{cls.__name__})"
