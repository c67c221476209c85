"""Attention on our own kernels, which are built into one library for each pair of types."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from libnodes.extend import INCLUDE, Environment, Expansion, Site, Work
from libnodes.extend.building import cache
from libnodes.extend.cpp import guarded
from libnodes.extend.dtypes import HALVES
from libnodes.extend.extents import estimate
from libnodes.extend.formulas import printing

from ..environment import library_paths
from .job import Job

_FOLDER = Path(__file__).parent
_LIBRARIES = "static_cast<libnodes::native::attention::Libraries*>(__state->libnodes_native_attention)"
_TYPES = "float, float", "float, double", "double, double"
# The sizes at which separate products and a fused softmax were measured to be as fast as these kernels.
_LEAST_KEYS, _LEAST_SCORES, _LEAST_ROWS_FOR_COPIES, _WIDE_HEAD = 24, 128, 32, 256
_CACHED_BYTES = 8 << 20
_MOST_STORED_SCORES = 1 << 24  # With more scores than this, the memory that they take matters more than speed.


class native_attention(Environment):
    headers = list(map(str, [INCLUDE / "steps.h", INCLUDE / "team.h", _FOLDER / "job.h", _FOLDER / "entry.h"]))
    joins_a_team = True
    cmake_libraries = ["dl"]
    state_fields = ["void* libnodes_native_attention;"]
    finalize_code = f"delete {_LIBRARIES};"

    @classmethod
    def init_code(cls, sdfg: Any) -> str:
        paths = library_paths(sdfg, cls.__name__, _TYPES, _source)
        return f"__state->libnodes_native_attention = new libnodes::native::attention::Libraries({paths});"


def _source(types: str) -> cache.Source:
    text = f'#include "library.h"\nLIBNODES_EXPORT_ATTENTION({types})\n'
    return cache.Source(f"the native attention for {types}", "cpp", text, [_FOLDER, _FOLDER.parent, INCLUDE])


class NativeAttention(Expansion):
    name = "native"
    environments = [native_attention]

    def preference(self) -> tuple[float, str]:
        return 5, "our own kernels keep each tile of the scores in the cache, on all cores"

    def loses_to_parts(self, site: Site) -> str | None:
        work = site.problem.attending
        rows, keys, depth, width = (estimate(work.extents[label]) for label in "ijde")
        if work.weight_type in HALVES:  # The parts would convert each score several times.
            return None
        if keys < _LEAST_KEYS or rows * keys < _LEAST_SCORES:
            return "the matrices are so small that whole batches of them fill vectors better"
        if rows < _LEAST_ROWS_FOR_COPIES and (work.k.strides.get("d"), work.v.strides.get("e")) != (1, 1):
            return "for so few rows it does not pay to copy the keys and values into dense rows"
        job, scores = Job(work), estimate(math.prod(work.extents[label] for label in work.points))
        if rows * estimate(job.shared) == 1 and scores * (depth + width) * work.dtype.itemsize > _CACHED_BYTES:
            return "one row reads each key once, and two products with vectors stream memory better"
        if max(depth, width) >= _WIDE_HEAD and scores <= _MOST_STORED_SCORES and not job.may_skip:
            return "with such wide heads the scores cost little, and a whole product uses the cache better"
        return None

    def work(self, site: Site) -> Work:
        job = Job(site.problem.attending)
        steps = [f"both products and a running softmax in {site.problem.attending.dtype}, tile by tile"]
        return Work((*steps, *["tiles whose weights are all zero are left out"] * job.may_skip))

    def code(self, site: Site) -> str:
        job = Job(site.problem.attending)
        site.declare(native_attention.__name__, job.types)
        return guarded(f"{_LIBRARIES}->run<{job.types}>({job.text()});", site.where)

    def expand(self, site: Site) -> None:
        tasklet = site.replace_by_tasklet(self.code(site), self.environments)
        tasklet.code_global.code += f'{printing.INCLUDE_LINE}\n#include "{_FOLDER / "callbacks.h"}"\n'
