"""The nodes of `fft` on our own kernels, which are built into one library for each precision."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from libnodes.extend import INCLUDE, Environment, Expansion, Site, Work, cpp_type
from libnodes.extend.building import cache
from libnodes.extend.cpp import guarded

from ...shared import fourier
from ..environment import library_paths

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
        paths = library_paths(sdfg, cls.__name__, _TYPES, source)
        return f"__state->libnodes_native_fft = new libnodes::native::Transforms({paths});"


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
