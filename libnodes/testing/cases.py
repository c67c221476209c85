"""A test of one node, as data."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..nodes.node import Node

#: The types and the layouts that most matrices cover. `laid_out` explains the layouts.
USUAL_TYPES = (bool, np.uint8, np.int32, np.float16, np.float32, np.float64, np.complex128)
USUAL_LAYOUTS = ("CCC", "FCF", "CFF", "gaps", "steps", "reversed")

_STEPS = {"gaps": (1, 1), "steps": (2, 3), "reversed": (-1, 1, -2)}


@dataclass(frozen=True)
class Array:
    """The description of one operand of a `Case`.

    Args:
        shape: Its extents.
        dtype: Its element type.
        order: "C", "F", or the axes from the slowest to the fastest.
        steps: If given, the operand is a slice of a larger array with these steps, and a margin on each side.
    """

    shape: tuple[int, ...]
    dtype: Any = np.float64
    order: str | Sequence[int] = "C"
    steps: Sequence[int] | None = None

    @property
    def memory_order(self) -> list[int]:
        axes = list(range(max(1, len(self.shape))))
        if self.order == "C" or not self.shape:
            return axes
        return axes[::-1] if self.order == "F" else list(self.order)  # type: ignore[arg-type]

    def whole(self, shape: Sequence[Any]) -> list[Any]:
        """The shape of the larger array, given the operand's in numbers or symbols."""
        return [n * abs(step) + 2 for n, step in zip(shape, self.steps)] if self.steps else list(shape) or [1]

    def ranges(self, shape: Sequence[Any]) -> list[tuple[Any, Any, int]]:
        """The first index, the last and the step along each axis of the larger array."""
        if not self.steps:
            return [(0, n - 1, 1) for n in shape or [1]]
        ends = [(1, 0, 1) if n == 0 else (1, 1 + (n - 1) * abs(step), step) for n, step in zip(shape, self.steps)]
        return [(first, last, step) if step > 0 else (last, first, step) for first, last, step in ends]

    def within(self, flat: np.ndarray) -> np.ndarray:
        """The operand, as a view of the larger array's memory."""
        whole, order = self.whole(self.shape), self.memory_order
        array = flat.reshape([whole[axis] for axis in order]).transpose(np.argsort(order))
        if self.steps:
            array = array[tuple(slice(1, 1 + n * abs(step), abs(step)) for n, step in zip(self.shape, self.steps))]
            array = array[tuple(slice(None, None, 1 if step > 0 else -1) for step in self.steps)]
        return array if self.shape else array.reshape(())


def laid_out(shape: tuple[int, ...], dtype: np.dtype, layout: str, position: int, count: int) -> Array:
    """The operand at `position` among `count`, of which the last is the output.

    `layout` is "gaps", "steps" or "reversed" for a slice of a larger array. Otherwise it is three orders such as "FCF":
    the inputs alternate between the first two, and the output has the third.
    """
    if layout in _STEPS:
        steps = itertools.islice(itertools.cycle(_STEPS[layout]), position, position + len(shape))
        return Array(shape, dtype, steps=tuple(steps))
    return Array(shape, dtype, layout[-1 if position == count - 1 else position % 2])


@dataclass(frozen=True)
class Case:
    """A test of one node against NumPy.

    An input and an output that are the same Array object are the same memory.

    Args:
        name: The name under which a failure is reported.
        node: Makes the node.
        inputs: The input operands, by connector.
        outputs: The output operands, by connector.
        reference: Takes the inputs in order, and returns the output or a tuple of outputs. A result that is shorter
            than its output fills the start of it.
        symbolic: Whether each distinct extent becomes a symbol.
        symbols: Values for the symbols in the node's own properties.
        prepare: Changes the random inputs in place into valid ones.
        has_fixed_units: Whether an extent of 1 stays a number among symbols, so that it can broadcast.
        roundings: The relative and absolute error that is allowed, in units of the output's epsilon.
        judge: Replaces `reference` where several results are right. It takes all operands by connector, and returns
            what is wrong with them, or None.
    """

    name: str
    node: Callable[[], Node]
    inputs: Mapping[str, Array]
    outputs: Mapping[str, Array]
    reference: Callable[..., Any] | None
    symbolic: bool = False
    symbols: Mapping[str, Any] = field(default_factory=dict)
    prepare: Callable[..., None] | None = None
    has_fixed_units: bool = False
    roundings: float = 4
    judge: Callable[[Mapping[str, np.ndarray]], str | None] | None = None
