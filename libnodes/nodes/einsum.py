"""The Einsum node, and Copy, which is its simplest case."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from dace.properties import Property

from ..planning import subscripts
from ..planning.contraction import Coefficient, Path, Shape
from ..sdfg.site import Site
from .product import BIAS, Product
from .properties import PathProperty


class Einsum(Product):
    """`output = alpha * np.einsum(einsum_str, *inputs) + beta * output`.

    The caller names the connectors, and the inputs are taken in the order of their names.

    Args:
        name: The node's label.
        einsum_str: The subscripts, as for `np.einsum`. Any letter is a label.
        alpha: A number or symbolic expression that multiplies the product.
        beta: A number or symbolic expression that multiplies the old output, which is not read if this is zero.
        path: The order of the pairs, as from `np.einsum_path`. By default it is chosen by cost.
    """

    einsum_str = Property(dtype=str, default="", desc="The subscripts, as for np.einsum; any letter is a label")
    path = PathProperty(desc="The order of the pairs, as from np.einsum_path; chosen by cost if not given")
    exact = Property(dtype=str, default="", desc="Labels along which an extent of 1 does not broadcast")

    def __init__(
        self,
        name: str,
        einsum_str: str = "",
        *,
        alpha: Coefficient = 1,
        beta: Coefficient = 0,
        path: Iterable[Iterable[int]] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(name, **options)
        self.einsum_str, self.alpha, self.beta, self.path = einsum_str, alpha, beta, path

    def subscripts(self, ranks: Sequence[int]) -> subscripts.Subscripts:
        return replace(subscripts.parse(self.einsum_str, ranks), exact=self.exact)

    def factors(self, site: Site) -> list[str]:
        connectors = sorted(set(site.inputs) - {"_cin", BIAS})
        if len(connectors) > len(self._terms):
            connectors = [connector for connector in connectors if connector not in site.outputs]
        if len(connectors) != len(self._terms):
            raise ValueError(
                f"{self.einsum_str!r} names {len(self._terms)} operands, but {len(connectors)} are connected"
            )
        return connectors

    def ranks(self, position: int, shape: Shape) -> Iterable[int]:
        term = self._terms[position]
        named = len(term.replace(subscripts.ELLIPSIS, ""))
        if subscripts.ELLIPSIS not in term:
            return [named]
        return range(max(named, len(shape)), max(named, sum(extent != 1 for extent in shape)) - 1, -1)

    def order(self) -> Path | None:
        path: Path | None = self.path
        return path

    @property
    def _terms(self) -> list[str]:
        return subscripts.split(self.einsum_str)[0]


class Copy(Einsum):
    """`_c` is a copy of `_a`, converted to its type. The two may have any strides.

    It is planned as the einsum of one operand. So it follows the default of `blas`, and a program of products and
    copies needs only the environment of that default.

    Args:
        name: The node's label.
    """

    def __init__(self, name: str = "copy", **options: Any) -> None:
        super().__init__(name, "...", **{"inputs": {"_a": None}, "outputs": {"_c": None}, **options})
