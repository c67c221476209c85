"""The gradients of reductions, scans, sorts and gathers. Tied extremes of a reduction share their gradient equally."""

from __future__ import annotations

import math
from typing import Any

from ..nodes.indexing import Gather
from ..nodes.reduce import Reduce
from ..nodes.scan import Scan
from ..nodes.sort import Sort
from ..sdfg.site import Site
from ..spellings.broadcasting import copied, copy_into
from ..spellings.conversion import as_array
from ..spellings.values import Array, number
from ..spellings.views import dense
from .table import Arrays, differentiates


@differentiates(Reduce)
def _reduce(xp: Any, site: Site, inputs: Arrays, gradients: Arrays) -> Arrays:
    node, x, gradient = site.node, inputs["_a"], gradients["_c"]
    axes = tuple(range(x.ndim)) if node.axes is None else tuple(sorted(axis % x.ndim for axis in node.axes))
    gradient = gradient if node.keepdims else xp.expand_dims(gradient, axes)
    if node.reducer == "sum":
        return {"_a": gradient}
    if node.reducer == "mean":
        return {"_a": gradient / number(xp.builder, math.prod(x.shape[axis] for axis in axes))}
    if node.reducer == "prod":  # The product of the other elements, which division cannot give at a zero.
        is_zero, others = x == 0, xp.prod(xp.where(x == 0, 1, x), axes, keepdims=True)
        zeros = xp.count_nonzero(is_zero, axes, keepdims=True)
        return {"_a": gradient * xp.where(zeros == is_zero, others / xp.where(is_zero, 1, x), 0)}
    start = {"max": -math.inf, "min": math.inf}[node.reducer]
    is_extreme = x == getattr(xp, node.reducer)(x, axes, keepdims=True, initial=start)
    return {"_a": xp.where(is_extreme, gradient / xp.count_nonzero(is_extreme, axes, keepdims=True), 0)}


@differentiates(Scan)
def _scan(xp: Any, site: Site, inputs: Arrays, gradients: Arrays) -> Arrays:
    node, x, gradient = site.node, inputs["_a"], gradients["_c"]
    if node.axis is None:
        lines = x.through(dense(x.view, gradient.shape))
    else:
        lines, gradient = (xp.moveaxis(array, node.axis, 0) for array in (x, gradient))
    if node.exclusive:  # An exclusive scan is the inclusive one, shifted by one.
        gradient = _shifted(xp, gradient, -1, 0)
    if node.operator == "sum":
        found = xp.cumsum(gradient[::-1], 0)[::-1]
    elif node.operator == "prod":
        found = _shifted(xp, xp.cumprod(lines, 0), 1, 1) * _backwards(xp, gradient, lines)
    else:
        extremes = {"max": xp.maximum, "min": xp.minimum}[node.operator].accumulate(lines, 0)
        is_passed = _shifted(xp, extremes, 1, math.nan) == extremes  # Of equal elements, the first gets the gradient.
        found = xp.where(is_passed, 0, _backwards(xp, gradient, is_passed))
    if node.axis is None:
        flat = copied(as_array(xp.builder, found), order="C")
        return {"_a": flat.through(dense(flat.view, x.shape))}
    return {"_a": xp.moveaxis(found, 0, node.axis)}


def _shifted(xp: Any, array: Array, places: int, filling: float) -> Any:
    """Shift along the first axis by one place, forwards (1) or backwards (-1)."""
    result, ends = xp.full_like(array, filling), (slice(1, None), slice(None, -1))[::places]
    result[ends[0]] = array[ends[1]]
    return result


def _backwards(xp: Any, gradient: Array, factors: Array) -> Array:
    """`total[k] = gradient[k] + factors[k + 1] * total[k + 1]`, along the first axis."""
    total, length = copied(gradient), gradient.shape[0]
    with xp.builder.loop(1, length) as step:
        here, later = (total.through(total.view.at(0, length - step - back)) for back in (1, 0))
        copy_into(here, as_array(xp.builder, here + later * factors.through(factors.view.at(0, length - step))))
    return total


@differentiates(Sort)
def _sort(xp: Any, site: Site, inputs: Arrays, gradients: Arrays) -> Arrays:
    ranks = xp.argsort(xp.argsort(inputs["_a"], site.node.axis), site.node.axis)
    return {"_a": xp.take_along_axis(gradients["_c"], ranks, site.node.axis)}


@differentiates(Gather)
def _gather(xp: Any, site: Site, inputs: Arrays, gradients: Arrays) -> Arrays:
    total = xp.zeros_like(inputs["_a"])
    xp.add.at(total, tuple(inputs[name] for name in site.problem.indices), gradients["_c"])
    return {"_a": total}
