"""The Permute node."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from dace.properties import ListProperty
from numpy.lib.array_utils import normalize_axis_tuple

from ..planning.contraction import Shape
from ..planning.subscripts import Subscripts, labels
from ..sdfg.site import Site
from .primitive import PRIMITIVES
from .product import Product, ProductProblem


class Permute(Product):
    """`_c` is a copy of `np.transpose(_a, axes)`. It is planned as a contraction of one operand.

    Args:
        name: The node's label.
        axes: The permutation. None reverses the axes.
    """

    library = PRIMITIVES

    axes = ListProperty(element_type=int, allow_none=True, default=None, desc="None reverses them")

    def __init__(self, name: str, axes: Sequence[int] | None = None, **options: Any) -> None:
        super().__init__(name, **{"inputs": {"_a": None}, "outputs": {"_c": None}, **options})
        self.axes = None if axes is None else list(axes)

    def factors(self, site: Site) -> list[str]:
        return ["_a"]

    def ranks(self, position: int, shape: Shape) -> Iterable[int]:
        if self.axes is None:
            return range(len(shape), sum(extent != 1 for extent in shape) - 1, -1)
        return [len(self.axes)]

    def subscripts(self, ranks: Sequence[int]) -> Subscripts:
        names = labels(ranks[0])
        order = range(len(names))[::-1] if self.axes is None else normalize_axis_tuple(self.axes, len(names))
        return Subscripts((names,), "".join(names[axis] for axis in order), names)

    def problem(self, site: Site) -> ProductProblem:
        if len({operand.dtype for operand in site.operands}) > 1 or (self.alpha, self.beta) != (1, 0):
            raise TypeError("a Permute only copies, within one type; use a Copy to convert, or an Einsum to scale")
        return super().problem(site)
