"""The nodes of `fft` on our own kernels, which are built into one library for each precision."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import dace

from libnodes.extend import INCLUDE, Environment, Expansion, Site, Work, cpp_literal, cpp_type, needs
from libnodes.extend.building import cache, toolchain
from libnodes.extend.cpp import guarded

from ...shared import fourier, prebuilt
from ..environment import built

_FOLDER = Path(__file__).parent
_TRANSFORMS = "static_cast<libnodes::native::Transforms*>(__state->libnodes_native_fft)"
_TYPES = "float", "double"


class native_fft(Environment):
    headers = list(
        map(str, [INCLUDE / "steps.h", INCLUDE / "team.h", fourier.FOLDER / "transform.h", _FOLDER / "entry.h"])
    )
    joins_a_team = True
    cmake_libraries = ["dl"]
    state_fields = ["void* libnodes_native_fft;"]
    finalize_code = f"delete {_TRANSFORMS};"

    @classmethod
    def init_code(cls, sdfg: Any) -> str:
        used = needs.declared(sdfg, cls.__name__)
        compiler, flags = toolchain.cxx_compiler(), dace.Config.get("compiler", "cpu", "args")
        paths = dict(zip(used, prebuilt.side_by_side(lambda x: built(source(x), compiler, flags), used)))
        arguments = (cpp_literal(str(paths[x])) if x in paths else "nullptr" for x in _TYPES)
        return f"__state->libnodes_native_fft = new libnodes::native::Transforms({', '.join(arguments)});"


def source(real: str) -> cache.Source:
    text = f'#include "library.h"\nLIBNODES_EXPORT_TRANSFORM({real})\n'
    folders = [_FOLDER, _FOLDER.parent, fourier.FOLDER, INCLUDE]
    return cache.Source(f"the native Fourier transforms for {real}", "cpp", text, folders)


class NativeTransform(Expansion):
    name = "native"
    environments = [native_fft]

    def preference(self) -> tuple[float, str]:
        return 20, "our own kernels transform one line in each lane of a vector, on all cores"

    def code(self, site: Site) -> str:
        transform = site.problem.traversal
        site.declare(native_fft.__name__, cpp_type(transform.precision))
        is_double = str(transform.precision.itemsize == 8).lower()
        return guarded(f"{_TRANSFORMS}->run({is_double}, {fourier.job(transform)});", site.where)

    def work(self, site: Site) -> Work:
        return Work((f"{fourier.described(site.problem.traversal)}, in a pass along each axis",))
