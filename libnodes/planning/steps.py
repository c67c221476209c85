"""The steps of a plan, for which a backend generates code."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, TypeAlias

import numpy as np
import sympy

from .contraction import Coefficient
from .extents import Condition, Extent, dense_strides, estimate, plain, same


@dataclass(frozen=True)
class Strided:
    """Memory with one stride for each label along which it varies.

    Args:
        name: The C++ pointer to the memory.
        dtype: The type of its elements.
        strides: The stride in elements for each label.
        offset: The distance in elements from the pointer to the first element.
        conjugate: Whether its elements are conjugated when they are read.
    """

    name: str
    dtype: np.dtype
    strides: Mapping[str, Extent]
    offset: Extent = 0
    conjugate: bool = False

    @property
    def labels(self) -> str:
        """Its labels, from the largest stride to the smallest."""
        return "".join(sorted(self.strides, key=lambda label: -abs(estimate(self.strides[label]))))

    def without(self, labels: str) -> Strided:
        """The same memory without the strides of these labels."""
        return replace(self, strides={label: stride for label, stride in self.strides.items() if label not in labels})


@dataclass(frozen=True)
class Loop:
    """One loop of a step, with a stride for the output and then for each input."""

    extent: Extent
    strides: tuple[Extent, ...]


@dataclass(frozen=True)
class Allocate:
    name: str
    dtype: np.dtype
    size: Extent


@dataclass(frozen=True)
class Release:
    name: str


@dataclass(frozen=True)
class Finish:
    """An epilogue on a dense output of `size` elements. Element `i` adds `bias[i // run % length * stride]`."""

    size: Extent
    activation: str | None
    bias: Strided | None = None
    run: Extent = 1
    length: Extent = 1
    stride: Extent = 0

    def __str__(self) -> str:
        return " and ".join(filter(None, ("bias" if self.bias else None, self.activation)))


@dataclass(frozen=True)
class Direct:
    """`output = alpha * sum(product(inputs)) + beta * output` by plain loops. With no inputs the sum is zero."""

    output: Strided
    inputs: tuple[Strided, ...]
    loops: tuple[Loop, ...]
    sums: tuple[Loop, ...]
    dtype: np.dtype
    alpha: Coefficient = 1
    beta: Coefficient = 0
    finish: Finish | None = None

    def __str__(self) -> str:
        kind = "sum" if self.sums else ("fill", "permute", "multiply")[len(self.inputs)]
        return f"{kind} {_describe(self.inputs, self.output)}"


@dataclass(frozen=True)
class Contract(Direct):
    """The sum over a product of two inputs, by a kernel that takes any strides."""

    kind: ClassVar[str] = "contract"

    @property
    def sides(self) -> tuple[Extent, Extent, Extent]:
        """The m, n and k of the equivalent GEMM."""
        return self._size(True, False), self._size(False, True), math.prod(x.extent for x in self.sums)

    def _size(self, in_a: bool, in_b: bool) -> Extent:
        return math.prod(x.extent for x in self.loops if (x.strides[1] != 0, x.strides[2] != 0) == (in_a, in_b))

    def __str__(self) -> str:
        text, batch = "m={} n={} k={}".format(*self.sides), self._size(True, True)
        text += f", batch {batch}" * (batch != 1)
        return f"{self.kind} {_describe(self.inputs, self.output)}: {text}"


@dataclass(frozen=True, kw_only=True)
class Small(Contract):
    """A batch of small matrices with fixed extents and strides, on the host. `loops` splits into `batch`, `m`, `n`."""

    kind: ClassVar[str] = "small"

    m: Loop
    n: Loop  # This loop has extent 1, or stride 1 in the output.
    batch: tuple[Loop, ...]


@dataclass(frozen=True, kw_only=True)
class DenseBatch(Contract):
    """A batch of small, consecutive matrices of a fixed shape, on a GPU. The output is row-major."""

    kind: ClassVar[str] = "small"

    nest: tuple[Loop, Loop, Loop]  # The loops over the batch, m and n. Unlike `loops`, it includes those of extent 1.


@dataclass(frozen=True)
class Matrix:
    """A column-major BLAS operand."""

    op: Literal["N", "T", "C"]
    leading: Extent


@dataclass(frozen=True)
class Gemm:
    """A column-major GEMM for each point of `loops`, accumulated over `sums`. With m or n 1 it is a GEMV or DOT."""

    output: Strided
    inputs: tuple[Strided, Strided]
    m: Extent
    n: Extent
    k: Extent
    a: Matrix
    b: Matrix
    ldc: Extent
    loops: tuple[Loop, ...]
    sums: tuple[Loop, ...]
    alpha: Coefficient = 1
    beta: Coefficient = 0
    finish: Finish | None = None

    def __str__(self) -> str:
        kind = ("gemm", "gemv", "dot")[(self.m == 1) + (self.n == 1)]
        text = f"{kind} {_describe(self.inputs, self.output)}: {self.a.op}{self.b.op} m={self.m} n={self.n} k={self.k}"
        for word, loops in (("batch", self.loops), ("summed over", self.sums)):
            text += f", {word} {' x '.join(str(loop.extent) for loop in loops)}" if loops else ""
        return text


@dataclass(frozen=True, kw_only=True)
class ContractOrGemm(Contract):
    """A contraction that runs as `gemm` if `condition` holds at run time."""

    gemm: Gemm
    condition: Condition

    def __str__(self) -> str:
        return f"{self.gemm} if {self.condition}; else {super().__str__()}"


Step: TypeAlias = Allocate | Release | Direct | Gemm


@dataclass(frozen=True)
class Branch:
    condition: Condition
    steps: tuple[Step, ...]

    @property
    def scratch_bytes(self) -> Extent:
        """The most scratch memory held at one time."""
        held: dict[str, Extent] = {}
        totals = [0]
        for step in self.steps:
            if isinstance(step, Allocate):
                held[step.name] = step.size * step.dtype.itemsize
                totals.append(sum(held.values()))
            elif isinstance(step, Release):
                del held[step.name]
        return plain(sympy.Max(*totals))


@dataclass(frozen=True)
class Plan:
    """The first branch whose condition holds is run. Fixed sizes give one branch."""

    branches: tuple[Branch, ...]
    usual: Branch  # The branch for operands that are neither empty nor broadcast at run time.


def loops_over(labels: Iterable[str], extents: Mapping[str, Extent], tensors: Sequence[Strided]) -> tuple[Loop, ...]:
    """Loops for labels given from the slowest to the fastest, merged where every tensor allows it."""
    loops: list[Loop] = []
    for label in labels:
        loop = Loop(extents[label], tuple(tensor.strides.get(label, 0) for tensor in tensors))
        if loops and all(same(outer, inner * loop.extent) for outer, inner in zip(loops[-1].strides, loop.strides)):
            loop = Loop(loops.pop().extent * loop.extent, loop.strides)
        loops.append(loop)
    return tuple(loops)


def dense(name: str, dtype: np.dtype, labels: str, extents: Mapping[str, Extent]) -> Strided:
    """Row-major scratch memory."""
    return Strided(name, dtype, dict(zip(labels, dense_strides([extents[label] for label in labels]))))


def volume(labels: Iterable[str], extents: Mapping[str, Extent]) -> Extent:
    return math.prod(extents[label] for label in labels)


def _describe(inputs: Iterable[Strided], output: Strided) -> str:
    def one(tensor: Strided) -> str:
        text = f"{tensor.name}[{tensor.labels}]"
        return f"conj({text})" if tensor.conjugate else text

    return f"{', '.join(map(one, inputs))} -> {one(output)}".lstrip()
