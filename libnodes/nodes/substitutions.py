"""The nodes of `linalg` that solve with a matrix that is already triangular or factorised."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from dace.properties import Property

from ..ir.meanings import linalg as meanings
from ..planning.decompositions import Decomposition, Method, Substitution, Triangle
from ..planning.extents import Requirement, broadcast, equal
from ..planning.subscripts import labels
from ..sdfg.site import Site
from .decompositions import Arrays, Decomposer, distance, with_transposed_source
from .primitive import Reader
from .solvers import make_definite, order_of, sides_of, stacked


class Substituter(Decomposer):
    """The base of the substitutions. `_c` gets the solution for `_b`, which is a vector if it has one axis.

    The inputs broadcast along the batch.
    """

    trans = Property(dtype=str, default="N", choices=["N", "T", "C"], desc="For the matrix, its transpose or adjoint")

    def __init__(self, name: str, *, trans: str = "N", **options: Any) -> None:
        super().__init__(name, **options)
        self.trans = trans

    def reference(self, arrays: Arrays) -> np.ndarray:
        raise NotImplementedError

    def read(self, reader: Reader) -> Decomposition:
        order = order_of(reader, a := reader.operand("_a"))
        b = sides_of(reader, order)
        batches, pivots = [a.shape[:-2], b.shape[:-2]], None
        if "_pivots" in self.required:
            # The memlet of a row, such as p[i, :], has extra axes of extent 1.
            whole = reader.site.inputs["_pivots"].shape
            pivots = reader.operand("_pivots", whole[-1:] if all(extent == 1 for extent in whole[:-1]) else whole)
            if pivots.operand.dtype.kind not in "iu":
                raise TypeError(f"the pivots must be integers, not {pivots.operand.dtype}")
            sizes = pivots.shape[-1], order
            reader.require(Requirement(equal(*sizes), "there are {} pivots, but the matrix has {} rows", sizes))
            batches.append(pivots.shape[:-1])
        batch = [broadcast(sizes) for sizes in itertools.zip_longest(*(x[::-1] for x in batches), fillvalue=1)][::-1]
        names, rank = labels(len(batch) + 2), min(2, len(b.shape))
        extents, inner = dict(zip(names, (*batch, order, b.shape[-1] if rank == 2 else 1))), names[-2:]
        cores = [(a, inner), (b, inner[:rank]), (pivots, inner[0])]
        inputs = [operand and stacked(reader, operand, extents, core) for operand, core in cores]
        work = self._with_outputs(reader, extents, inputs, self.dtype(reader.site), rank)
        return work if self.trans == "N" else with_transposed_source(work, conjugate=self.trans == "C")

    def error(self, arrays: Arrays) -> float:
        axes = (..., None) if arrays["_b"].ndim == 1 else ...
        return distance(arrays["_c"][axes], self.reference(arrays)[axes])

    def make_valid(self, site: Site, arrays: Mapping[str, np.ndarray]) -> None:
        """Make the diagonal dominant, since a random triangular matrix is very ill conditioned."""
        make_definite(a := site.problem.operands["_a"].view(arrays))
        if a.dtype.kind in "fc":
            a /= np.max(abs(a), initial=1)
        if pivots := site.problem.operands.get("_pivots"):
            pivots.view(arrays)[...] %= max(1, a.shape[-1])


class TriangularSolve(Substituter):
    """`_c` is `scipy.linalg.solve_triangular(_a, _b, trans, lower, unit_diagonal)`.

    Args:
        name: The node's label.
        lower: Whether to read the lower triangle instead of the upper.
        unit_diagonal: Whether the diagonal is assumed to hold ones.
        raises: Whether a zero on the diagonal is a LinAlgError.
        **options: `trans` is "N", "T" or "C", to solve with the matrix, its transpose or its adjoint.
    """

    required = ("_a", "_b", "_c")

    lower = Property(dtype=bool, default=False, desc="Whether it reads the lower triangle in place of the upper")
    unit_diagonal = Property(dtype=bool, default=False, desc="Whether the diagonal is taken to hold ones")
    raises = Property(dtype=bool, default=True, desc="Whether a zero on the diagonal is a LinAlgError")

    def __init__(
        self, name: str, *, lower: bool = False, unit_diagonal: bool = False, raises: bool = True, **options: Any
    ) -> None:
        super().__init__(name, **options)
        self.lower, self.unit_diagonal, self.raises = lower, unit_diagonal, raises

    def has_side_effects(self, sdfg: Any) -> bool:
        return bool(self.raises and not self.unit_diagonal)

    def method(self, outputs: Collection[str]) -> Method:
        used: Triangle = "unit" if self.unit_diagonal else "regular" if self.raises else "stored"
        is_lower = self.lower == (self.trans == "N")
        return Substitution(used, "unused", "none") if is_lower else Substitution("unused", used, "none")

    def reference(self, arrays: Arrays) -> np.ndarray:
        options = self.lower, self.trans, self.unit_diagonal, self.raises
        return meanings.triangular_solve(None, arrays["_a"], arrays["_b"], *options)

    def operation(self, site: Site) -> str:
        return f"solution with {'a lower' if self.lower else 'an upper'} triangular matrix"


class LuSolve(Substituter):
    """`_c` is `scipy.linalg.lu_solve((_a, _pivots), _b, trans)`. A pivot that names no row is a ValueError.

    Args:
        name: The node's label.
        trans: "N", "T" or "C", to solve with the matrix, its transpose or its adjoint.
    """

    required = ("_a", "_b", "_pivots", "_c")

    def has_side_effects(self, sdfg: Any) -> bool:
        return True  # It may raise.

    def method(self, outputs: Collection[str]) -> Method:
        is_plain = self.trans == "N"
        return Substitution("unit", "stored", "before") if is_plain else Substitution("stored", "unit", "after")

    def reference(self, arrays: Arrays) -> np.ndarray:
        return meanings.lu_solve(None, arrays["_a"], arrays["_b"], arrays["_pivots"], self.trans)

    def operation(self, site: Site) -> str:
        return "solution with LU factors"
