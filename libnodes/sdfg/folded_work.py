"""Writes elementwise work that was folded into a node as a tasklet, for expansions that leave that work to a map."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import dace
import numpy as np

from ..planning.activations import GELU_CUBIC, GELU_SCALE
from ..planning.dtypes import accumulator
from ..planning.extents import Extent
from .operand import Operand
from .tasklets import convert, typed_number


@dataclass(frozen=True)
class MapCode:
    """Tasklet code that computes `__to` from the element `__from`, and perhaps from an element `__other`."""

    code: str
    dtype: np.dtype  # The type of the result.
    other: Operand | None = None  # The source of `__other`: one number, or a vector that runs along `axis`.
    axis: int | None = None
    is_reversed: bool = False

    def element(self, other: Operand, indices: Sequence[Extent]) -> dace.Memlet:
        """The memlet of the element of `other` that belongs to the element at these indices."""
        at = 0 if self.axis is None else indices[self.axis]
        return other.element([0 if n == 1 else n - 1 - at if self.is_reversed else at for n in other.shape])


def comparison(compared: np.dtype, relation: str, bound: Operand) -> MapCode:
    """The code that compares an element with a selection's bound."""
    return MapCode(f"__to = {convert('__from', compared, bound.dtype)} {relation} __other", np.dtype(bool), bound)


def epilogue(dtype: np.dtype, bias: Operand | None, activation: str | None) -> MapCode:
    """The code that adds a bias to an element of a product, and applies the activation."""
    wide = accumulator(dtype)
    zero, half, one, scale, cubic = (typed_number(x, wide) for x in (0, 0.5, 1, GELU_SCALE, GELU_CUBIC))
    total = " + ".join(convert(name, dtype, wide) for name in ["__from", *["__other"] * bool(bias)])
    value = {
        None: "__x",
        "relu": f"({zero} if __x < {zero} else __x)",
        "gelu": f"({half} * __x * ({one} + math.tanh({scale} * (__x + {cubic} * __x * __x * __x))))",
    }[activation]
    return MapCode(f"__x = {total}\n__to = {convert(value, wide, dtype)}", dtype, bias)
