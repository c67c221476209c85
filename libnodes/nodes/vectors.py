"""The products of BLAS's first and second level, with the constructors and connectors that DaCe gives them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import dace
from dace.properties import Property, SymbolicProperty

from ..planning.contraction import Coefficient, Shape
from ..planning.extents import Requirement, equal, needs_check
from ..planning.subscripts import Subscripts
from ..sdfg.operand import canonical
from ..sdfg.site import Site
from .arrangement import Arrangement
from .product import Product


class _VectorProduct(Product):
    """A product that covers its whole memlets.

    `m` and `n` are optional, and must match the memlets if they are given.
    """

    _factors: ClassVar[tuple[str, ...]]
    # The subscripts of the factors and of the result. The labels are the names of the sizes.
    _terms: ClassVar[tuple[tuple[str, ...], str]]

    m = SymbolicProperty(allow_none=True, default=None, desc="The number of rows")
    n = SymbolicProperty(allow_none=True, default=None, desc="The length, or the number of columns")

    def factors(self, site: Site) -> list[str]:
        return list(self._factors)

    def subscripts(self, ranks: Sequence[int]) -> Subscripts:
        return Subscripts(*self._terms, "mn")

    def ranks(self, position: int, shape: Shape) -> Iterable[int]:
        return [len(self._terms[0][position])]

    def requirements(self, site: Site) -> Iterable[Requirement]:
        extents, found = site.problem.contraction.sizes.extents, list(super().requirements(site))
        for name in (name for name in extents if getattr(self, name) is not None):
            sizes = canonical(getattr(self, name), site.sdfg), extents[name]
            requirement = Requirement(equal(*sizes), f"{name} is {{}}, but the memlets have the size {{}}", sizes)
            with site.naming_the_node():
                found += [requirement] * needs_check(requirement)
        return found


class Dot(_VectorProduct):
    """`_result = _x @ _y`.

    Args:
        name: The node's label.
        n: The length of the vectors, which is checked if it is given.
        accumulator_type: Accepted as in DaCe, and ignored.
        conjugate: Whether to conjugate `_x`, as `np.vdot` does.
    """

    _factors, _terms = ("_x", "_y"), (("n", "n"), "")

    def __init__(
        self, name: str, n: Any = None, accumulator_type: Any = None, conjugate: bool = False, **options: Any
    ) -> None:
        super().__init__(name, inputs=dict.fromkeys(self._factors), outputs={"_result": None}, **options)
        self.n, self.conjugate = n, conjugate

    @property
    def conjugate(self) -> bool:
        return "_x" in self.arrangements and bool(self.arrangements["_x"].conjugate)

    @conjugate.setter
    def conjugate(self, value: bool) -> None:
        old = self.arrangements.get("_x", Arrangement((0,)))
        self.arrangements = {**self.arrangements, "_x": replace(old, conjugate=bool(value))}


class Gemv(_VectorProduct):
    """`_y = alpha * (_A @ _x) + beta * _y`.

    Args:
        name: The node's label.
        location: DaCe's location of the node.
        transA: Whether to transpose `_A`.
        alpha: A number or symbolic expression that multiplies the product.
        beta: A number or symbolic expression that multiplies `_y`, which is an input unless this is zero.
    """

    _factors, _terms = ("_A", "_x"), (("mn", "n"), "m")

    transA = Property(dtype=bool, default=False, desc="Whether to transpose A")

    def __init__(
        self, name: str, location: Any = None, transA: bool = False, alpha: Coefficient = 1, beta: Coefficient = 0
    ) -> None:
        inputs = dict.fromkeys([*self._factors, *["_y"] * (beta != 0)])
        super().__init__(name, location=location, inputs=inputs, outputs={"_y": None})
        self.transA, self.alpha, self.beta = bool(transA), alpha, beta

    def subscripts(self, ranks: Sequence[int]) -> Subscripts:
        return Subscripts(("mn", "m"), "n", "mn") if self.transA else super().subscripts(ranks)


class Ger(_VectorProduct):
    """`_res = alpha * np.outer(_x, _y) + _A`.

    Args:
        name: The node's label.
        n: The length of `_y`, which is checked if it is given.
        m: The length of `_x`, which is checked if it is given.
        alpha: A number or symbolic expression that multiplies the product.
        location: DaCe's location of the node.
    """

    _factors, _terms, addend = ("_x", "_y"), (("m", "n"), "mn"), "_A"

    def __init__(self, name: str, n: Any = None, m: Any = None, alpha: Coefficient = 1, location: Any = None) -> None:
        super().__init__(name, location=location, inputs=dict.fromkeys(["_x", "_y", "_A"]), outputs={"_res": None})
        self.n, self.m, self.alpha, self.beta = n, m, alpha, 1


class Axpy(_VectorProduct):
    """`_res = a * _x + _y`.

    Args:
        name: The node's label.
        a: A number or symbolic expression. By default it is the symbol `a`.
        n: The length of the vectors, which is checked if it is given.
    """

    _factors, _terms, addend = ("_x",), (("n",), "n"), "_y"

    def __init__(self, name: str, a: Coefficient = None, n: Any = None, **options: Any) -> None:
        super().__init__(name, inputs=dict.fromkeys(["_x", "_y"]), outputs={"_res": None}, **options)
        self.a, self.n, self.beta = dace.symbol("a", dace.float64) if a is None else a, n, 1

    @property
    def a(self) -> Coefficient:
        return self.alpha

    @a.setter
    def a(self, value: Coefficient) -> None:
        self.alpha = value
