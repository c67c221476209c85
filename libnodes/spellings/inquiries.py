"""Queries about types, which are answered at compile time, and small conversions of arrays to Python values."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..ir import formulas
from ..ir.builder import Builder
from .conversion import as_array, as_arrays, holds_values
from .operators import item
from .table import compiles
from .values import Scalar, known, number

_MOST_LISTED = 1024  # The most elements that `tolist` turns into separate numbers.


def _stand_in(builder: Builder, value: Any) -> Any:
    """A placeholder of the same type, which NumPy can inspect."""
    if isinstance(value, Scalar):
        return value.type(0)
    if holds_values(value):
        array = as_array(builder, value)
        return np.zeros((1,) * array.ndim, array.dtype)
    return value.as_numpy_dtype() if hasattr(value, "as_numpy_dtype") else value


def _ask(function: Any, builder: Builder, /, *args: Any, **kwargs: Any) -> Any:
    return function(*(_stand_in(builder, x) for x in args), **{k: _stand_in(builder, x) for k, x in kwargs.items()})


for _function in (
    np.result_type,
    np.promote_types,
    np.can_cast,
    np.issubdtype,
    np.iscomplexobj,
    np.isrealobj,
    np.finfo,
    np.iinfo,
):
    compiles(_function)(functools.partial(_ask, _function))


@compiles(methods=["tolist"])
def tolist(builder: Builder, a: Any) -> Any:
    if not a.ndim:
        return item(builder, a)
    if known(a.size, "the size of an array that becomes a list") > _MOST_LISTED:
        raise NotImplementedError(f"a list may have {_MOST_LISTED} numbers at most; keep the array")
    return [tolist(builder, row) for row in as_arrays(builder, a)]


@compiles(attributes=["strides"])
def strides(builder: Builder, a: Any) -> tuple[Any, ...]:
    if not a.ndim:
        return ()
    advice = "the strides of a new array, or of an axis of fewer than two elements, are not NumPy's; use the shape"
    is_given = formulas.TRUE if a.view.buffer.kind == "argument" else formulas.FALSE
    are_long = (builder.at_least(n, 2) for n in a.shape)
    builder.check(formulas.conjunction(is_given, *are_long), NotImplementedError, advice)
    return tuple(number(builder, stride * a.view.dtype.itemsize) for stride in a.view.strides)
