"""Routines: instantiations of GPU templates, each built into a library when a program's code is generated."""

from __future__ import annotations

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar

from libnodes import cache
from libnodes.extend import INCLUDE, cpp_literal

from ..cuda import RUNTIME, CudaRuntime, GpuEnvironment, GpuRuntime

_FOLDER = Path(__file__).parent
_MOST_COMPILERS = 8  # At one time; each may take a gigabyte.


class RoutineEnvironment(GpuEnvironment, abstract=True):
    """Builds the routines that a graph's tasklets call. The routine `f<...>` is defined in `folder`/f.cuh."""

    folder: ClassVar[Path]
    namespace: ClassVar[str]
    runtime: ClassVar[type[GpuRuntime]] = CudaRuntime

    headers = [str(_FOLDER / "routines.h"), str(_FOLDER / "systems.h")]

    def __init_subclass__(cls, abstract: bool = False) -> None:
        cls.backend, cls.dependencies = cls.runtime.backend, [cls.runtime]
        cls.state_fields = [f"void* libnodes_routines_{cls.__name__};", *vars(cls).get("state_fields", ())]
        cls.finalize_code = f"delete {cls._routines()};" + vars(cls).get("finalize_code", "")
        super().__init_subclass__(abstract)

    @classmethod
    def call(cls, routine: str, job: str) -> str:
        """An expression."""
        return f'{cls._routines()}->run("{routine}", {RUNTIME}, __dace_current_stream, {job})'

    @classmethod
    def init_code(cls, sdfg: Any) -> str:
        """The paths hold digests of the sources, so a cache that is keyed on this code follows them."""
        call = re.compile(re.escape(cls._routines()) + r'->run\("([\w<>,: ]+)"')
        tasklets = (node for node, _ in sdfg.all_nodes_recursive() if cls.__name__ in getattr(node, "environments", ()))
        routines = sorted({routine for tasklet in tasklets for routine in call.findall(tasklet.code.as_string)})
        build = cls.runtime.builder()
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_COMPILERS)) as pool:
            paths = pool.map(build, map(cls.source, routines))
            table = ", ".join(f'{{"{routine}", {cpp_literal(str(path))}}}' for routine, path in zip(routines, paths))
        return f"__state->libnodes_routines_{cls.__name__} = new libnodes::cuda::Routines({{{table}}});"

    @classmethod
    def source(cls, routine: str) -> cache.Source:
        text = f'#include "{routine.partition("<")[0]}.cuh"\nLIBNODES_EXPORT_ROUTINE({cls.namespace}::{routine})\n'
        folders = cls.folder, _FOLDER, _FOLDER / "contraction", _FOLDER.with_name("cuda"), INCLUDE
        return cache.Source(f"{cls.__name__}'s {routine}", "cu", text, folders)

    @classmethod
    def _routines(cls) -> str:
        return f"static_cast<libnodes::cuda::Routines*>(__state->libnodes_routines_{cls.__name__})"
