"""Prints the kernels of an Attention node, and the host code that constructs a Call of call.h."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator

import numpy as np

from libnodes.extend import Strided, cpp_type
from libnodes.extend.building import cache
from libnodes.extend.cpp import condition, pointer
from libnodes.extend.dtypes import HALVES
from libnodes.extend.extents import Condition, Extent, all_of, at_least, is_fixed
from libnodes.extend.formulas import printing
from libnodes.extend.problems import Attending

from .scores import ScoreWriter, may_skip

NAMESPACE = "libnodes::generated::attention"
#: The name of the Call in the host's code.
CALL = "__ln_call"
MOST_AXES = 8  # As in job.h.
FEW_ROWS = 32  # If a group has at most this many rows, a block is a single warp.

_JOB = "const __grid_constant__ Job job"
_COPIED = (
    "const __grid_constant__ Batch batch, const __grid_constant__ Matrices to, const __grid_constant__ Matrices from"
)


def multiplied_as(work: Attending) -> np.dtype:
    """Return the type in which the operands of both products are multiplied."""
    return work.product_type if work.product_type == work.weight_type and work.product_type in HALVES else work.dtype


def widest_tile(dtype: np.dtype) -> int:
    """Return the most columns of a tile. The limit is that a warp holds 16 rows of the result in its registers."""
    return 128 if dtype.itemsize == 8 else 256


def axes_of(work: Attending) -> list[str | None]:
    """Return the labels of the axes of a Batch in job.h.

    The first is the group's axis, along which the queries share their keys and values, or None if there is none.
    """
    labels = [label for label in reversed(work.batch) if work.extents[label] != 1]
    group = next((x for x in labels if x not in work.k.strides and x not in work.v.strides), None)
    return [group, *(label for label in labels if label != group)]


def rows_of(work: Attending) -> Extent:
    """Return the number of query rows that share the same keys."""
    group = axes_of(work)[0]
    return work.extents["i"] * (work.extents[group] if group else 1)


class Calls:
    """Prints a node's host code. `kernels` collects the source of each kernel that the printed code names."""

    def __init__(self, work: Attending, by_value: Collection[str]) -> None:
        self.work, self.dtype, self.axes = work, multiplied_as(work), axes_of(work)
        self.kernels: dict[str, str] = {}
        self._score = ScoreWriter(work, self.dtype, self.axes, by_value)

    def opening(self, queue: str) -> str:
        """Return the statements that declare CALL and the arguments of its kernels."""
        work, own, parameters = self.work, cpp_type(self.dtype), self._score.parameters
        lines = [f"using namespace {NAMESPACE};", f"const auto __ln_queue = {queue};"]
        lines += [f"{kind} __ln_{name} = {value};" for value, (kind, name) in parameters.items()]
        lines.append(f"void* __ln_arguments[] = {{nullptr{''.join(f', &__ln_{x}' for _, x in parameters.values())}}};")
        extents = ", ".join(_count(work.extents[label]) if label else "1" for label in self.axes)
        operands = (self.matrices(*x) for x in zip((work.q, work.k, work.v, work.output), ("id", "jd", "je", "ie")))
        job = f"{{{{{len(self.axes)}, {{{extents}}}}}, {', '.join(operands)}}}"
        passes = [self.copy(own, cpp_type(x.dtype)) for x in (work.q, work.k, work.v)]
        passes.append(self._with_score(f"combine<{own}>", "pass_threads"))
        passes.append(self._kernel("pass_threads", f"{_JOB}, bool q, bool k, bool v", f"measure<{own}>(job, q, k, v);"))
        passes += [str(x).lower() for x in (may_skip(work), not work.simple or work.simple.adds_fill)]
        *choices, (_, last) = self._instances()
        instance = "".join(f"{condition(when)} ? {chosen} : " for when, chosen in choices) + last
        arguments = f"__ln_queue, {job}, {self.dtype.itemsize}, {{{', '.join(passes)}}}, {instance}, __ln_arguments"
        return "\n".join([*lines, f"Call {CALL}({arguments});"])

    def matrices(self, operand: Strided, labels: str) -> str:
        """Return the initialiser of an operand's Matrices. `labels` names its rows and its columns."""
        sizes = [_count(self.work.extents[label]) for label in labels]
        row, column, *batch = (printing.extent(operand.strides.get(x or "", 0)) for x in (*labels, *self.axes))
        return f"{{(void*)({pointer(operand)}), {', '.join(sizes)}, {row}, {column}, {{{', '.join(batch)}}}}}"

    def copy(self, to: str, given: str) -> str:
        """Return the initialiser of a Copy from the C++ type `given` to the type `to`."""
        name = self._kernel("pass_threads", _COPIED, f"copy<{to}, {given}>(batch, to, from);")
        return f"{{{name}, {str(to != given).lower()}}}"

    def _instances(self) -> Iterator[tuple[Condition, str]]:
        """Yield each Instance of the kernel with its condition. The first that applies runs, and otherwise the last."""
        has_few = at_least(FEW_ROWS, rows_of(self.work))
        for is_for_few in (True, False) if not isinstance(has_few, bool) else (has_few,):
            for fits, depth, width, is_deep in self._widths(is_for_few):
                arguments = f"{depth}, {width}, {str(is_deep).lower()}, {str(is_for_few).lower()}"
                tiling = f"tiling_for({self.dtype.itemsize}, {arguments}, generation)"
                name = self._with_score(
                    f"attend<{cpp_type(self.dtype)}, {tiling}>", f"{tiling}.threads(), {tiling}.blocks"
                )
                yield all_of([fits, has_few if is_for_few else True]), f"Instance{{{name}, {arguments}}}"

    def _widths(self, is_for_few: bool) -> Iterator[tuple[Condition, int, int, bool]]:
        """Yield each tile as its condition, depth, width and `is_deep`.

        A kernel for few rows is bound by memory, so a tile that is too wide costs it little, and it gets fewer sizes.
        """
        depth, width, widest = self.work.extents["d"], self.work.extents["e"], widest_tile(self.dtype)
        if is_fixed(depth) and is_fixed(width):
            yield True, _tile(int(depth), widest), _tile(int(width), widest), bool(depth > widest)
            return
        last = widest if is_for_few else 128  # The loop over a longer row slows the widest tile.
        for size in (64, 128) if is_for_few else (32, 64, 128, 256):
            fits = all_of([at_least(size, depth), at_least(size, width)])
            if size <= widest and not size == last == widest and fits is not False:
                yield fits, size, size, False
        yield True, last, last, True

    def _with_score(self, function: str, bounds: str) -> str:
        """Add a kernel that calls `function` with the job and the node's Score, and return its quoted name."""
        parameters = self._score.parameters.values()
        signature = ", ".join([_JOB, *map(" ".join, parameters)])
        call = f"{function}(job, Score{{{', '.join(name for _, name in parameters)}}});"
        return self._kernel(bounds, signature, call, f"struct Score {{\n{self._score.body}\n}};\n")

    def _kernel(self, bounds: str, signature: str, body: str, definitions: str = "") -> str:
        """Add a kernel to `kernels`, and return its name as a C++ string literal."""
        name = f"libnodes_{cache.digest(bounds, signature, body, definitions)}"
        self.kernels[name] = (
            f'#include "../attention/kernel.cuh"\nnamespace {NAMESPACE}::of_{name} {{\n{definitions}'
            f'extern "C" __global__ void __launch_bounds__({bounds}) {name}({signature}) {{ {body} }}\n}}\n'
            f"using {NAMESPACE}::of_{name}::{name};\n"
        )
        return f'"{name}"'


def _tile(extent: int, widest: int) -> int:
    """Return the least multiple of 32 that covers the extent in as few tiles as `widest` does."""
    return 32 * max(1, math.ceil(extent / max(1, math.ceil(extent / widest)) / 32))


def _count(extent: Extent) -> str:
    return printing.extent(extent) if is_fixed(extent) else f"std::max<int64_t>(0, {printing.extent(extent)})"
