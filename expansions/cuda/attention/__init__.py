"""Attention on an NVIDIA GPU, as a tiled kernel that is compiled with each node's score formula."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from libnodes.extend import Expansion, Site, Strided, Work
from libnodes.extend.building import toolchain
from libnodes.extend.cpp import guarded
from libnodes.extend.extents import Condition, Extent, at_least, is_fixed, same
from libnodes.extend.formulas import printing
from libnodes.extend.graphs import Operand
from libnodes.extend.problems import Attending

from ..generated.environments import NVRTC
from .calls import CALL, FEW_ROWS, MOST_AXES, Calls, axes_of, multiplied_as, rows_of, widest_tile
from .scores import may_skip

_INCLUDE = f'#include "{Path(__file__).with_name("call.h")}"'
_FEW_KEYS, _SMALL_BATCH = 8, 4096
_MOST_STORED = 256 << 20  # The most bytes of scores that separate nodes may store.


class KernelAttention(Expansion):
    name = "CUDA"
    environments: ClassVar[Sequence[Any]] = [NVRTC]
    memory = "gpu"

    def preference(self) -> tuple[float, str]:
        return 50, "our kernel takes any type and formula, and stores no scores"

    def refusal(self, site: Site) -> str | None:
        is_too_many = len(axes_of(site.problem.attending)) > MOST_AXES
        return f"{self.name} takes a batch of at most {MOST_AXES - 1} axes" if is_too_many else None

    def beats_our_kernel(self, site: Site) -> Condition:
        """Return the condition under which this expansion beats our kernel. Subclasses for libraries override it."""
        return True

    def outbid(self, site: Site, leader: Expansion) -> tuple[Expansion, str] | None:
        if not isinstance(leader, KernelAttention) or (wins := leader.beats_our_kernel(site)) is True:
            return None
        if wins is False:
            return self, f"our kernel is quicker than {leader.name} for few rows or little work"
        return leader.varied(condition=wins), f"{leader.name} for much work, and our own kernel for few rows or little"

    def loses_to_parts(self, site: Site) -> str | None:
        """Return why separate products and a softmax would be faster, unless their scores may not fit in memory."""
        work, dtype = site.problem.attending, multiplied_as(site.problem.attending)
        rows, keys, depth, width = rows_of(work), *(work.extents[label] for label in "jde")
        if _at_most(rows, FEW_ROWS):
            if _at_most(keys, _FEW_KEYS) and not _at_most(math.prod(map(work.extents.get, work.batch)), _SMALL_BATCH):
                return "its matrices would fill little of a tile"
            if _needs_a_copy(work.k, "d", work) or _needs_a_copy(work.v, "e", work):
                return "so few rows do not repay a copy of the keys or the values"
        elif not _at_most(math.prod(map(work.extents.get, work.points)) * work.score.dtype.itemsize, _MOST_STORED):
            return None
        if any(is_fixed(x) and x > widest_tile(dtype) for x in (depth, width)):
            return "its heads are wider than a tile"
        is_old = any(int(number.rstrip("a")) < 80 for number in toolchain.architectures())
        return f"this GPU's matrix units lack {dtype}" if is_old and dtype != np.float16 else None

    def leaves_on_host(self, site: Site, operand: Operand) -> bool:
        """Host scalars that the formulas read stay on the host, since a kernel takes them by value."""
        return operand.is_host_scalar and operand.connector in site.problem.attending.operands

    def work(self, site: Site) -> Work:
        work = site.problem.attending
        steps = [f"both products and the softmax in one kernel, tile by tile, in {multiplied_as(work)}"]
        return Work((*steps, *["skip the tiles that the mask excludes"] * may_skip(work)))

    def expand(self, site: Site) -> None:
        by_value = [name for name, operand in site.inputs.items() if self.leaves_on_host(site, operand)]
        calls, compiler = Calls(site.problem.attending, by_value), self.environments[0]
        code = f"{calls.opening(compiler.queue())}\n{self.statement(site, calls)}"
        compiler.declare(site.sdfg, calls.kernels)
        tasklet = site.replace_by_tasklet(guarded(code, site.where), self.environments)
        tasklet.code_global.code += f"{printing.INCLUDE_LINE}\n{_INCLUDE}\n"

    def statement(self, site: Site, calls: Calls) -> str:
        """Return the C++ statement that runs the attention, after the code from `calls.opening`."""
        return f"{CALL}.run();"


def _needs_a_copy(operand: Strided, label: str, work: Attending) -> bool:
    """Whether the kernel must first copy an operand, because it reads the rows along `label` 16 bytes at a time."""
    is_ragged = is_fixed(extent := work.extents[label]) and extent * operand.dtype.itemsize % 16 != 0
    return is_ragged or not same(operand.strides.get(label, 1), 1) or operand.dtype != multiplied_as(work)


def _at_most(value: Extent, limit: int) -> bool:
    """Whether the value is at most the limit for all values of its symbols."""
    return at_least(limit, value) is True
