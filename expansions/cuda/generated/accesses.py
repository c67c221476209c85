"""Prints a generated kernel's parameters, the positions of its points and the addresses of its tensors' elements."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from libnodes.extend import cpp_type
from libnodes.extend.extents import Extent, is_fixed, same
from libnodes.extend.formulas import printing

from ...shared.regions import RegionTensor
from .plans import PlannedKernel
from .tasks import Dimension


def ctype(dtype: np.dtype) -> str:
    """Return the C++ type for a dtype. A structured dtype is the partial result of an argmax or argmin."""
    return f"Best<{cpp_type(compared(dtype))}, int64_t>" if dtype.names else cpp_type(dtype)


def compared(dtype: Any) -> np.dtype:
    """Return the type of the numbers that an argmax or argmin compares, given its terms' or partial results' type."""
    return np.dtype(dtype["value"] if dtype.names else dtype)


class Accesses:
    """Prints a kernel's loops over registers and its addresses.

    In the printed code, `d0` is the Tile of dimension 0, and `r0` indexes a thread's points within that tile.
    """

    def __init__(self, kernel: PlannedKernel) -> None:
        self.kernel, self.mapping, self.axes = kernel, kernel.mapping, kernel.mapping.task.axes
        #: The type and the name of each parameter, by the host's expression for it.
        self.parameters: dict[str, tuple[str, str]] = {}
        #: The conditions that the host must check before the kernel may use vector accesses.
        self.alignments: dict[str, None] = {}
        self._bases: list[tuple[RegionTensor, bool]] = []

    def parameter(self, kind: str, value: str) -> str:
        """Return the name of the kernel parameter to which the host passes `value`, adding it if it is new."""
        return self.parameters.setdefault(value, (kind, f"p{len(self.parameters)}"))[1]

    def integer(self, value: Extent) -> str:
        return str(int(value)) if is_fixed(value) else self.parameter("int64_t", f"int64_t({printing.extent(value)})")

    def number(self, dimension: Dimension) -> int:
        return self.mapping.dimensions.index(dimension)

    def over(
        self, dimensions: Iterable[Dimension], lines: Iterable[str], runs: Dimension | None = None
    ) -> Iterator[str]:
        """Loop over the points that the thread holds. Along `runs`, visit only the first point of each run."""
        loops = [x for x in dimensions if x.registers > 1][::-1]
        for dimension in loops:
            r, step = f"r{self.number(dimension)}", dimension.width if dimension is runs else 1
            yield f"LIBNODES_UNROLLED for (int {r} = 0; {r} < {dimension.registers}; {r} += {step})"
        yield from ("{", *lines, "}")

    def register(self, dimension: Dimension, further: str = "") -> str:
        return f"r{self.number(dimension)}{further}" if dimension.registers > 1 else "0"

    def subscript(self, dimensions: Iterable[Dimension], runs: Dimension | None = None) -> str:
        """Return the subscript of a register array. Along `runs`, it selects the point `v` of the current run."""
        return "".join(f"[{self.register(x, ' + v' * (x is runs))}]" for x in dimensions if x.registers > 1)

    def declaration(self, kind: str, name: str, dimensions: Iterable[Dimension]) -> str:
        return f"{kind} {name}{''.join(f'[{x.registers}]' for x in dimensions if x.registers > 1)} = {{}};"

    def point(self, dimension: Dimension) -> str:
        return f"d{self.number(dimension)}.at({self.register(dimension)})"

    def position(self, axes: Sequence[int]) -> str:
        """Return the flat position along adjacent axes of one dimension."""
        dimension = self.mapping.dimension_of(axes[0])
        text, faster = self.point(dimension), dimension.axes[dimension.axes.index(axes[-1]) + 1 :]
        if faster:
            text = f"({text} / {self._divisor(faster)})"
        return text if axes[0] == dimension.axes[0] else f"({text} % {self._divisor(axes)})"

    def address(self, tensor: RegionTensor, is_written: bool, *further: str) -> str:
        """Return the address of the current point. Axes that are contiguous in the tensor need no division."""
        terms = [
            f"part{self.number(x)} * {self.integer(tensor.strides[a])}"
            for x, a in self.kernel.parts.items()
            if a in tensor.strides
        ]
        for dimension in self.mapping.along(tensor.strides):
            runs: list[list[int]] = []
            for axis, previous in zip(dimension.axes, (None, *dimension.axes)):
                if axis not in tensor.strides:
                    continue
                if previous in tensor.strides and same(
                    tensor.strides[previous], tensor.strides[axis] * self.axes[axis].extent
                ):
                    runs[-1].append(axis)
                else:
                    runs.append([axis])
            terms += [f"{self.position(run)} * {self.integer(tensor.strides[run[-1]])}" for run in runs]
        return f"({self._base(tensor, is_written)} + ({' + '.join([*terms, *further]) or 0}))"

    def require_alignment(self, tensor: RegionTensor, dimension: Dimension) -> None:
        """Record the run-time tests under which the tensor allows vector accesses along the dimension."""
        axis, width = dimension.axes[-1], dimension.width
        others = [*(stride for x, stride in tensor.strides.items() if x != axis), *(x for _, x in tensor.indexed)]
        tests = [f"{printing.extent(x)} % {width} == 0" for x in (self.axes[axis].extent, *others) if not is_fixed(x)]
        tests.append(f"std::uintptr_t({_first_element(tensor)}) % {width * tensor.dtype.itemsize} == 0")
        self.alignments.update(dict.fromkeys(tests))

    def _base(self, tensor: RegionTensor, is_written: bool) -> str:
        """Return a tensor's first address. Slices of an array share a pointer, so the compiler can merge loads."""
        for base, was_written in self._bases:
            if (base.array, base.dtype, was_written) == (tensor.array, tensor.dtype, is_written) and is_fixed(
                tensor.start - base.start
            ):
                break
        else:
            self._bases.append((base := tensor, is_written))
        qualifier = "" if is_written else "const "
        pointer = self.parameter(f"{qualifier}{ctype(base.dtype)}*", f"({qualifier}void*)({_first_element(base)})")
        return f"{pointer} + {int(tensor.start - base.start)}"

    def _divisor(self, axes: Sequence[int]) -> str:
        extent = math.prod(self.axes[axis].extent for axis in axes)
        if is_fixed(extent):
            return str(max(1, extent))
        return self.parameter("Divisor", f"libnodes::generated::Divisor({printing.extent(extent)})")


def _first_element(tensor: RegionTensor) -> str:
    return tensor.pointer if tensor.offset == 0 else f"{tensor.pointer} + {printing.extent(tensor.offset)}"
