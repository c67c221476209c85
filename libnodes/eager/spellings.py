"""The spellings of the eager functions, which become nodes under `jit` and in a plain program under a default."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ..ir.builder import Builder
from ..planning.dtypes import promote
from ..spellings import contractions, products, views
from ..spellings.broadcasting import copy_into
from ..spellings.conversion import as_array, as_target, delivered
from ..spellings.namespace import THIRD_PARTY
from ..spellings.table import call, compiles
from ..spellings.values import Value, known
from . import functions
from .calls import coefficient

# DaCe's parser looks a function up by name: the public name, or that of its module after `from libnodes import`.
for _function in (functions.einsum, functions.matmul, functions.tensordot, functions.transpose):
    THIRD_PARTY.update({f"{module}.{_function.__name__}": _function for module in ("libnodes", functions.__name__)})

compiles(functions.matmul)(products.matmul)
compiles(functions.tensordot)(products.tensordot)


@compiles(functions.einsum)
def einsum(builder: Builder, *operands: Any, out: Any = None, alpha: Any = 1, beta: Any = 0, **options: Any) -> Any:
    """`libnodes.einsum` as a product followed by its scaling and addition, which folding moves into the product."""
    scales, adds = isinstance(alpha, Value) or alpha != 1, isinstance(beta, Value) or beta != 0
    if not (scales or adds):
        return contractions.einsum(builder, *operands, out=out, **options)
    target = as_target(out)
    if target is not None:
        given = operands[1:] if isinstance(operands[0], str) else operands[0:-1:2]
        factors, dtype = [as_array(builder, x) for x in given], options.get("dtype")
        dtype = promote(x.dtype for x in (*factors, target)) if dtype is None else dtype
        options["dtype"] = contractions.checked_type(factors, dtype, target, options.get("casting", "safe"))
    result = contractions.einsum(builder, *operands, **options)
    dtype = result.dtype
    if target is None and adds:
        raise ValueError("beta scales the old value of `out`, so it needs one")
    if scales:
        result = call(builder, operator.mul, _coefficient(builder, "alpha", alpha, dtype), result)
    if target is None:
        return result
    if target.ndim != getattr(result, "ndim", 0):
        raise ValueError(f"`out` has {target.ndim} axes, but the result has {getattr(result, 'ndim', 0)}")
    if adds:
        old = call(builder, operator.mul, _coefficient(builder, "beta", beta, dtype), as_array(builder, target, dtype))
        total = call(builder, operator.add, result, old)
        if isinstance(beta, Value):  # A NaN in `out` must not survive a beta of zero.
            total = call(builder, np.where, call(builder, operator.eq, beta, 0), result, total)
        result = total
    copy_into(target, as_array(builder, result))
    return target


@compiles(functions.transpose)
def transpose(builder: Builder, a: Any, axes: Any = None, *, copy: Any = False, out: Any = None) -> Any:
    view, target = views.transpose(builder, a, axes), as_target(out)
    if target is not None:
        contractions.checked_type([as_array(builder, view)], None, target, "safe")
        return delivered(view, target)
    return views.copy(builder, view, "C") if known(copy, "`copy`") else view


def _coefficient(builder: Builder, name: str, value: Any, dtype: np.dtype) -> Any:
    """A coefficient in the type of the product. A run-time value is checked only by its type."""
    if not isinstance(value, Value):
        return dtype.type(coefficient(name, value, dtype))
    number = as_array(builder, value)
    kinds = {"b": "b", "i": "biu", "u": "biu", "c": "biufVc"}.get(dtype.kind, "biufV")
    if number.ndim or number.dtype.kind not in kinds:
        raise TypeError(f"{name} must be a number that can scale a product of {dtype}")
    return as_array(builder, number, dtype)
