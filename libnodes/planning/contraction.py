"""The contraction, which describes every product: labelled tensors, coefficients and an epilogue."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .dtypes import can_cast, promote
from .extents import Extent, Requirement, any_of, broadcast, equal, is_dense, is_fixed
from .subscripts import Subscripts

Coefficient: TypeAlias = Any  # int | float | complex | sympy.Expr
Shape: TypeAlias = tuple[Extent, ...]
Path: TypeAlias = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Tensor:
    """Strided memory with a label on each axis.

    Args:
        name: The C++ pointer to its memory.
        dtype: The type of its elements.
        labels: One letter for each axis.
        shape: The extents, which may be symbolic.
        strides: The strides in elements, which may be negative.
        offset: The distance in elements from the pointer to the first element.
        conjugate: Whether its elements are conjugated when they are read.
    """

    name: str
    dtype: np.dtype
    labels: str
    shape: Shape
    strides: tuple[Extent, ...]
    offset: Extent = 0
    conjugate: bool = False

    @property
    def spanned(self) -> str:
        """Its distinct labels, without those of extent 1."""
        return "".join(dict.fromkeys(label for label, extent in zip(self.labels, self.shape) if extent != 1))

    @property
    def is_dense(self) -> bool:
        return is_dense(self.shape, self.strides)


@dataclass(frozen=True)
class Epilogue:
    """`output = activation(output + bias)`. The bias has the output's type, and one of its labels."""

    bias: Tensor | None = None
    activation: str | None = None


@dataclass(frozen=True)
class Contraction:
    """`output = alpha * sum(product(inputs)) + beta * addend`, summed over the labels that the output lacks.

    Args:
        inputs: The factors.
        output: The result.
        alpha: A number or symbolic expression that multiplies the product.
        beta: A number or symbolic expression that multiplies the addend.
        addend: The tensor that is added. None stands for the output's old value.
        exact: The labels along which the inputs do not broadcast.
        path: The order of the pairs, as from `np.einsum_path`. None leaves it to the planner.
        overlapping: Whether writing the output may change an input or the addend.
        epilogue: A bias and an activation that are applied to the result.
    """

    inputs: tuple[Tensor, ...]
    output: Tensor
    alpha: Coefficient = 1
    beta: Coefficient = 0
    addend: Tensor | None = None
    exact: str = ""
    path: Path | None = None
    overlapping: bool = False
    epilogue: Epilogue | None = None

    @property
    def subscripts(self) -> Subscripts:
        return Subscripts(tuple(tensor.labels for tensor in self.inputs), self.output.labels, self.exact)

    @property
    def operands(self) -> tuple[Tensor, ...]:
        """Everything that is read before the epilogue."""
        return (*self.inputs, self.addend) if self.addend else self.inputs

    @functools.cached_property
    def dtype(self) -> np.dtype:
        """The type of the arithmetic: the output's type, unless an operand cannot be cast to it safely."""
        dtypes = [tensor.dtype for tensor in self.operands]
        return self.output.dtype if all(can_cast(d, self.output.dtype) for d in dtypes) else promote(dtypes)

    @functools.cached_property
    def sizes(self) -> Sizes:
        sizes = Sizes(self.subscripts, [tensor.shape for tensor in self.inputs], self.output.shape)
        if self.addend:
            sizes.require("the addend", self.addend.labels, self.addend.shape, exact="")
        if self.epilogue and (bias := self.epilogue.bias):
            sizes.require("the bias", bias.labels, bias.shape, exact=bias.labels)
        return sizes


class Sizes:
    """Finds the extent of each label.

    Shapes that cannot fit raise ValueError. Symbolic shapes that may not fit add a run-time check to `requirements`.
    """

    def __init__(self, subscripts: Subscripts, shapes: Sequence[Shape], output: Shape | None = None) -> None:
        seen = defaultdict(list)
        for labels, shape in zip(subscripts.inputs, shapes):
            for label, extent in zip(labels, shape):
                seen[label].append(extent)
        self.extents: dict[str, Extent] = {
            label: next(filter(is_fixed, found), found[0]) if label in subscripts.exact else broadcast(found)
            for label, found in seen.items()
        }
        self.requirements: list[Requirement] = []
        self._context = f"shapes {', '.join(map(_show, shapes))} do not fit {subscripts}"
        if output is not None:
            self._context += f" with a result of shape {_show(output)}"
            self.extents.update(zip(subscripts.output, output))
        self.shape: Shape = tuple(self.extents[label] for label in subscripts.output)
        for position, (labels, shape) in enumerate(zip(subscripts.inputs, shapes)):
            self.require(f"operand {position}", labels, shape, subscripts.exact)

    def require(self, operand: str, labels: str, shape: Shape, exact: str) -> None:
        """Require each axis of an operand to have its label's extent, or extent 1 if the label is not `exact`."""
        for axis, (label, extent) in enumerate(zip(labels, shape)):
            diagonal = labels.index(label) < axis
            wanted = shape[labels.index(label)] if diagonal else self.extents[label]
            fits = equal(extent, wanted)
            if fits is not True and not diagonal and label not in exact:
                fits = any_of([fits, equal(extent, 1)])
            if fits is True:
                continue
            message = f"{self._context}: axis {axis} of {operand} has size {{}}, but must match {{}}"
            if fits is False:
                raise ValueError(message.format(extent, wanted))
            self.requirements.append(Requirement(fits, message, (extent, wanted)))


def _show(shape: Shape) -> str:
    return str(tuple(shape))
