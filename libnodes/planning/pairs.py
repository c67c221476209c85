"""Maps the product of two tensors onto GEMMs, and decides which of the three tensors must be copied for that.

The labels fall into three groups: m (in a and c), n (in b and c) and k (in a and b). A *run* is a sequence of labels
from one group whose strides let them merge into one matrix axis. A mapping picks the tensors to copy and one run from
each group, and loops over all other labels. For row-major `ijk,kn->ijn`, the run `ij` gives one GEMM. If the axes i and
j cannot merge, the choice is between a loop over one of them and a copy.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .cost import Machine
from .extents import Condition, Extent, all_of, at_least, estimate, same, symbols_in
from .steps import Gemm, Loop, Matrix, Strided, dense, loops_over, volume

_MOST_RUNS = 4  # The most runs that are tried for each of m, n and k. Trying all would take time cubic in the rank.


@dataclass(frozen=True)
class GemmMapping:
    """One way to run a pair as GEMMs, with the copies that it needs and its estimated time."""

    gemm: Gemm
    staged: tuple[Strided, ...]  # The GEMM's a, b and c. Each is a copy if its name differs from the original's.
    assumption: Condition  # What must hold at run time for the leading dimensions to be valid.
    seconds: float


@dataclass(frozen=True)
class Pair:
    """`c = a * b`, summed over the labels that `c` lacks."""

    a: Strided
    b: Strided
    c: Strided
    dtype: np.dtype
    extents: Mapping[str, Extent]
    machine: Machine
    c_is_scratch: bool  # If so, the planner may choose the layout of `c` at no cost.
    may_assume: bool  # Whether a leading dimension that cannot be proved valid may be checked at run time.
    may_accumulate: bool  # Whether partial sums may be kept in `c`.

    def best(self) -> GemmMapping:
        return min(self.mappings(), key=lambda mapping: mapping.seconds)

    def mappings(self) -> Iterator[GemmMapping]:
        """Every workable mapping, those with fewer copies first. Copying all three tensors always works."""
        tensors = a, b, c = self.a, self.b, self.c
        groups = (_shared(a, c, b), _shared(b, c, a), _shared(a, b, c))
        choices = [(True,) if tensor.dtype != self.dtype else (False, True) for tensor in tensors]
        if self.c_is_scratch:
            choices[2] = (True,)
        for copied in sorted(itertools.product(*choices), key=sum):
            kept = [tensor for tensor, copy in zip(tensors, copied) if not copy]
            for runs in itertools.product(*(self._runs(group, kept) for group in groups)):
                if mapping := self._mapping(copied, kept, *runs):
                    yield mapping

    def _runs(self, group: str, kept: Sequence[Strided]) -> list[str]:
        """The runs of a group that can serve as one matrix axis, given the tensors that are `kept` without a copy."""
        if not group:
            return [""]
        holders = [tensor for tensor in kept if group[0] in tensor.strides]
        if not holders:
            largest = max((t for t in (self.a, self.b, self.c) if group[0] in t.strides), key=self._copied_bytes)
            return ["".join(label for label in largest.labels if label in group)]
        runs: list[str] = []
        for label in (label for label in holders[0].labels if label in group):
            if runs and all(same(t.strides[runs[-1][-1]], t.strides[label] * self.extents[label]) for t in holders):
                runs[-1] += label
            else:
                runs.append(label)
        if len(runs) > _MOST_RUNS:  # Prefer the runs of stride 1, and then the longest.
            runs.sort(key=lambda run: -estimate(volume(run, self.extents)))
            runs.sort(key=lambda run: all(tensor.strides[run[-1]] != 1 for tensor in holders))
        return [*runs[:_MOST_RUNS], ""]

    def _mapping(self, copied: Sequence[bool], kept: Sequence[Strided], m: str, n: str, k: str) -> GemmMapping | None:
        """The mapping with the runs `m`, `n` and `k` as its matrix axes, or None if BLAS cannot run it."""
        tensors = (self.a, self.b, self.c)
        # Copies follow the order of the tensors that stay, so that the loops merge.
        labels = dict.fromkeys("".join(tensor.labels for tensor in (*reversed(kept), *tensors)))
        looped = [label for label in labels if label not in m + n + k]
        summed = [label for label in looped if label not in self.c.strides]
        if summed and not self.may_accumulate:
            return None
        staged = a, b, c = tuple(
            self._stage(tensor, looped, *axes) if copy else tensor
            for tensor, copy, axes in zip(tensors, copied, ((m, k), (k, n), (m, n)))
        )
        for left, right, rows, columns in ((b, a, n, m), (a, b, m, n)):
            found = self._matrix(left, rows, k), self._matrix(right, k, columns), self._stored(c, rows, columns)
            if found[0] and found[1] and found[2]:
                (op_a, holds_a), (op_b, holds_b), (ldc, holds_c) = found[0], found[1], found[2]
                break
        else:
            return None
        batch = loops_over((label for label in looped if label not in summed), self.extents, (c, left, right))
        gemm = Gemm(
            c,
            (left, right),
            m=volume(rows, self.extents),
            n=volume(columns, self.extents),
            k=volume(k, self.extents),
            a=op_a,
            b=op_b,
            ldc=ldc,
            loops=self._longest_last(batch),
            sums=loops_over(summed, self.extents, (c, left, right)),
        )
        sizes = [self._copied_bytes(tensor) for tensor, copy in zip(tensors, copied) if copy]
        seconds = self.machine.gemm_seconds(gemm) + sum(self.machine.copy_seconds(size) for size in sizes if size)
        return GemmMapping(gemm, staged, all_of([holds_a, holds_b, holds_c]), seconds)

    def _stage(self, tensor: Strided, looped: Sequence[str], first: str, second: str) -> Strided:
        """Lay out a copy of a tensor with dense matrices. Its fastest label stays the fastest where possible."""
        fastest = next((label for label in reversed(tensor.labels) if label in first + second), None)
        matrix = second + first if fastest and fastest in first else first + second
        labels = "".join(label for label in looped if label in tensor.strides) + matrix
        copy = dense(f"{tensor.name}_copy", self.dtype, labels, self.extents)
        return replace(copy, name=tensor.name) if tensor is self.c and self.c_is_scratch else copy

    def _matrix(self, tensor: Strided, rows: str, columns: str) -> tuple[Matrix, Condition] | None:
        # BLAS conjugates only together with a transposition.
        if not tensor.conjugate and (found := self._stored(tensor, rows, columns)):
            return Matrix("N", found[0]), found[1]
        if found := self._stored(tensor, columns, rows):
            return Matrix("C" if tensor.conjugate else "T", found[0]), found[1]
        return None

    def _stored(self, tensor: Strided, rows: str, columns: str) -> tuple[Extent, Condition] | None:
        """If a tensor is a column-major matrix: its leading dimension, and the condition under which that is valid."""
        if rows and tensor.strides[rows[-1]] != 1:
            return None
        height = volume(rows, self.extents)
        leading = tensor.strides[columns[-1]] if columns else height
        if same(leading, height) or self._is_multiple(leading, height):
            return leading, True
        valid = at_least(leading, height, positive=self.extents.values())
        if valid is True or (valid is not False and self.may_assume and estimate(leading) > 0):
            return leading, valid
        return None

    def _is_multiple(self, leading: Extent, height: Extent) -> bool:
        """Whether `leading` is `height` times extents, none of which is zero when a GEMM runs."""
        lacking = symbols_in(leading) - symbols_in(height)
        likely = (extent for extent in self.extents.values() if lacking <= symbols_in(extent) <= symbols_in(leading))
        return not isinstance(leading, int) and any(same(leading, height * extent) for extent in likely)

    def _longest_last(self, loops: tuple[Loop, ...]) -> tuple[Loop, ...]:
        """On a GPU, move the longest loop to the end, since the last loop runs as a strided batch."""
        if not self.machine.tiles_at_once:
            return loops
        return tuple(sorted(loops, key=lambda loop: (min(map(estimate, loop.strides)) >= 0, estimate(loop.extent))))

    def _copied_bytes(self, tensor: Strided) -> int:
        if tensor is self.c and self.c_is_scratch:
            return 0
        return max(1, estimate(volume(tensor.strides, self.extents))) * self.dtype.itemsize


def _shared(first: Strided, second: Strided, without: Strided) -> str:
    return "".join(label for label in first.strides if label in second.strides and label not in without.strides)
