"""The gradients of solves, inverses and Cholesky factors. Each computes its forward result again."""

from __future__ import annotations

from typing import Any

from ..nodes.solvers import Cholesky, Inv, Solve
from ..sdfg.site import Site
from .table import Arrays, differentiates


@differentiates(Solve)
def _solve(xp: Any, site: Site, inputs: Arrays, gradients: Arrays) -> Arrays:
    a, b, gradient = inputs["_a"], inputs["_b"], gradients["_c"]
    is_vector = b.ndim == 1
    b, gradient = (x[..., None] if is_vector else x for x in (b, gradient))
    sides = xp.linalg.solve(xp.matrix_transpose(a), gradient)
    return {"_a": -(sides @ xp.matrix_transpose(xp.linalg.solve(a, b))), "_b": sides[..., 0] if is_vector else sides}


@differentiates(Inv)
def _inverse(xp: Any, site: Site, inputs: Arrays, gradients: Arrays) -> Arrays:
    transposed = xp.matrix_transpose(xp.linalg.inv(inputs["_a"]))
    return {"_a": -(transposed @ gradients["_c"] @ transposed)}


@differentiates(Cholesky)
def _cholesky(xp: Any, site: Site, inputs: Arrays, gradients: Arrays) -> Arrays:
    """With A = L L', dL = L half(inv(L) dA inv(L)'). The node reads one triangle, so the other has no gradient."""
    flipped = xp.matrix_transpose
    as_lower = flipped if site.node.upper else lambda x: x

    def half(x: Any) -> Any:
        """The lower triangle, with its diagonal halved."""
        return (xp.tril(x) + xp.tril(x, -1)) / 2

    lower = xp.linalg.cholesky(as_lower(inputs["_a"]))
    inner = half(flipped(lower) @ xp.tril(as_lower(gradients["_c"])))
    whole = xp.linalg.solve(flipped(lower), flipped(xp.linalg.solve(flipped(lower), inner)))
    return {"_a": as_lower(half(whole + flipped(whole)))}
