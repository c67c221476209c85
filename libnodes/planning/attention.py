"""Describes attention: a product, a softmax of its scores, and a second product."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .dtypes import accumulator, promote
from .extents import Extent
from .steps import Strided

Formula: TypeAlias = Any  # It stands for `ir.formulas.Formula`, which this package may not import.

#: The sources that formulas may load beside the operands: the first product, and the maximum and the total of a row.
PRODUCT, MAXIMUM, TOTAL = "product", "maximum", "total"


@dataclass(frozen=True)
class SimpleScore:
    """A score that is `scale * product + bias` wherever it is visible.

    A point is visible if `lower <= j - i <= upper` and the mask does not hide it. Elsewhere the score is `fill`; or
    with `adds_fill`, the visible score plus `fill`, rounded to the score's type.

    `scale` is a float64 and the bounds are int64, of any size. None of them has a position, and they load only
    operands of one element.
    """

    scale: Formula
    bias: str | None = None  # An operand of a real floating-point type.
    lower: Formula | None = None
    upper: Formula | None = None
    mask: str | None = None  # An operand of bools.
    hides: bool = False  # The value with which the mask hides a point.
    fill: float | None = None  # None if every point is visible. It may be any number, or minus infinity.
    adds_fill: bool = False


@dataclass(frozen=True)
class Attending:
    """For each point of the `batch` labels, which are capitals, and for each row `i`, an expansion computes

        product[j] = sum over d of q[i, d] * k[j, d]
        x[j]       = score(product[j], operands, positions)
        maximum    = the greatest x[j]; NaN if one is, and minus infinity if there are none
        term[j]    = exp(x[j] - maximum), but 0 if x[j] is minus infinity
        total      = sum over j of term[j]
        output[e]  = (sum over j of term[j] * v[j, e]) * factor(maximum, total, operands, positions)

    Without a `factor` it is `1 / total`. Everything special follows from these lines in IEEE arithmetic:

    - A row is NaN if a score is NaN or plus infinity, or, without a factor, if all are minus infinity.
    - A row that holds only a finite fill has equal weights on all keys, the hidden ones too.
    - NaN or an infinity in `v[j, e]` reaches column `e` of every row, even where `j` is hidden: 0 times either is NaN.
    - NaN or an infinity in a hidden row of `k` has no effect if the formula replaces the score; an addition keeps it.

    The sum of terms times values must not overflow where its product with the factor is finite.

    A tile may be left out only if all of its terms are 0, and its rows of `v` are finite. The terms are 0 if
    `ceiling` is minus infinity, or lies so far below the maximum of each row that `exp` underflows.

    Precision: `product` is summed in at least `accumulator(product_type)`, and the terms and their sums are computed in
    at least `accumulator(weight_type)`. The terms may be rounded to `weight_type`, even if the score and the output are
    wider. Any value may be kept wider than its type, except that a fill or a bias swallows a score as it does in the
    formula's types: with `x - 1e9` in float32 a wholly hidden row has equal weights, and in float64 it has not.

    Any extent may be zero, but that of `j` only with `may_be_empty`. A label along which an operand does not vary is
    missing from its strides. The output does not overlap the inputs.
    """

    extents: Mapping[str, Extent]  # The keys are the batch labels, followed by i, j, d and e.
    q: Strided
    k: Strided
    v: Strided
    output: Strided
    operands: Mapping[str, Strided]  # The formulas' other inputs, by connector. They may vary along the batch, i and j.
    #: The score loads PRODUCT and operands. Its Positions refer to the axes of `points`.
    score: Formula
    #: The factor loads MAXIMUM in the score's type, TOTAL in that type's accumulator, and operands that lack j.
    factor: Formula | None
    product_type: np.dtype
    weight_type: np.dtype
    may_be_empty: bool
    #: The same score in the form that libraries take, or None if it has no such form.
    simple: SimpleScore | None
    #: A float64 that no score of a tile exceeds, or NaN if a score may be NaN or nothing is known. For `name` in "i",
    #: "j", PRODUCT and the operands that vary along i or j, it loads the float64s `name + "_low"` and `name + "_high"`.
    #: They are inclusive bounds within the tile; give NaN for both if they are unknown or a value may be NaN.
    #: Other operands, and the positions along the batch, are as in the score.
    ceiling: Formula
    #: A bool over the same leaves: whether the score is `simple` and the whole tile is visible.
    is_open: Formula

    @property
    def batch(self) -> str:
        return "".join(self.extents)[:-4]

    @property
    def points(self) -> str:
        """The labels of the scores."""
        return f"{self.batch}ij"

    @property
    def dtype(self) -> np.dtype:
        """One type that is wide enough for both products."""
        return accumulator(promote([self.product_type, self.weight_type]))
