"""NumPy's reductions and scans, each as a Reduce or a Scan."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ....nodes.arrangement import Arrangement
from ....nodes.reduce import Reduce
from ....nodes.scan import Scan
from ....planning.contraction import Shape
from ....planning.dtypes import identity, promote
from ....planning.traversal import result_type
from ..core.program import Program, Value
from ..core.spellings import UFUNC_METHODS, as_axes, as_dtype, as_flag, as_integer, as_target, spells
from ..indices import slices

_UFUNCS = {
    "add": "sum",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "logical_or": "any",
    "logical_and": "all",
}


def _types(operation: Any, value: Value, dtype: Any, target: Value | None) -> np.dtype:
    """The type of the arithmetic. As in NumPy, an `out` of a wider type widens it."""
    if dtype is not None:
        return as_dtype(dtype)
    usual = result_type(operation, value.dtype)
    if target is None or operation not in ("sum", "prod", "max", "min", "mean"):
        return usual
    return promote([usual if operation == "mean" else value.dtype, target.dtype])


def _delivered(program: Program, result: Value, target: Value | None) -> Value:
    if target is not None:
        program.write_out(result, target)
    return target or result


def _part(program: Program, value: Value, axis: int, first: int, count: Any) -> Value:
    runs = [slices.Run(first, count) if i == axis else slices.Run(0, extent) for i, extent in enumerate(value.shape)]
    return slices.apply(program, value, list(runs))


def reduce(
    program: Program,
    reducer: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
) -> Value:
    value, target, keepdims = program.unconjugated(a), as_target(program, out), as_flag(keepdims, "keepdims")
    is_whole = axis is None or (value.ndim == 0 and axis in (0, -1))
    axes = list(range(value.ndim)) if is_whole else as_axes(axis, value)
    shape = tuple(1 if i in axes else n for i, n in enumerate(value.shape) if keepdims or i not in axes)
    node, dtype = (
        Reduce(reducer, reducer, None if is_whole else axes, keepdims=keepdims),
        _types(reducer, value, dtype, target),
    )
    if initial is not None:  # It is reduced together with the result.
        node.may_be_empty = True
        both = program.temporary((2, *shape), dtype, [value])
        first, second = (_part(program, both, 0, index, None if shape else 1) for index in (0, 1))
        program.place(node, [value], first if shape else Value(first.name, (), dtype, Arrangement(())))
        program.copy(program.value(initial), second)
        node, value = Reduce(reducer, reducer, 0), both
    return _delivered(program, program.apply(node, [value], shape, dtype), target)


def scan(program: Program, operator: Any, a: Any, axis: Any, dtype: Any, out: Any, starts: bool = False) -> Value:
    """With `starts`, the result begins with the identity."""
    value, target = program.unconjugated(a), as_target(program, out)
    if value.ndim == 0 and axis in (0, -1):
        axis = None
    if axis is not None:
        (axis,) = as_axes(as_integer(axis, "the axis"), value)
    shape: Shape = (math.prod(value.shape),) if axis is None else value.shape
    node, dtype = Scan(f"running_{operator}", operator, axis), _types(operator, value, dtype, target)
    if not starts:
        return _delivered(program, program.apply(node, [value], shape, dtype), target)
    axis = axis or 0
    result = program.temporary(tuple(n + int(i == axis) for i, n in enumerate(shape)), dtype, [value])
    program.copy(program.value(identity(operator, np.dtype(np.int64))), _part(program, result, axis, 0, 1))
    if shape[axis] != 0:
        program.place(node, [value], _part(program, result, axis, 1, shape[axis]))
    return _delivered(program, result, target)


def _spell(name: str, spelling: Callable[..., Value], *others: str, is_method: bool = True) -> None:
    spelling.__name__ = name
    spells(name, *others, methods=[name] * is_method)(spelling)


def _spell_arithmetic(name: str) -> None:
    def reduction(
        program: Program,
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
    ) -> Value:
        return reduce(program, name, a, axis, dtype, out, keepdims, initial)

    def cumulative(program: Program, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Value:
        return scan(program, name, a, axis, dtype, out)

    def standard(
        program: Program,
        x: Any,
        /,
        *,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        include_initial: Any = False,
    ) -> Value:
        value = program.value(x)
        if axis is None and value.ndim > 1:
            raise ValueError("for arrays which have more than one dimension the `axis` argument is required")
        return scan(program, name, value, axis, dtype, out, as_flag(include_initial, "include_initial"))

    _spell(name, reduction)
    _spell(f"cum{name}", cumulative)
    _spell(f"cumulative_{name}", standard, is_method=False)


def _spell_extreme(name: str) -> None:
    def extreme(
        program: Program, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, initial: Any = None
    ) -> Value:
        return reduce(program, name, a, axis, None, out, keepdims, initial)

    def position(program: Program, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Value:
        return reduce(
            program, f"arg{name}", a, None if axis is None else as_integer(axis, "the axis"), None, out, keepdims
        )

    _spell(name, extreme, f"a{name}")
    _spell(f"arg{name}", position)


def _spell_truth(name: str) -> None:
    def truth(program: Program, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Value:
        return reduce(program, name, a, axis, None, out, keepdims)

    _spell(name, truth)


def _spell_ufunc(ufunc: str, name: str) -> None:
    def reduce_(
        program: Program,
        array: Any,
        axis: Any = 0,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
    ) -> Value:
        return reduce(program, name, array, axis, dtype, out, keepdims, initial)

    def accumulate(program: Program, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Value:
        value = program.value(array)
        if value.ndim == 0:
            raise TypeError("cannot accumulate on a scalar")
        if axis is None and value.ndim > 1:
            raise ValueError("accumulate does not allow multiple axes")
        operator = {"any": "max", "all": "min"}.get(name, name)
        return scan(program, operator, value, axis, dtype if operator == name else bool, out)

    reduce_.__name__ = "reduce"
    UFUNC_METHODS.update({(ufunc, "reduce"): reduce_, (ufunc, "accumulate"): accumulate})


@spells("mean", methods=["mean"])
def mean(
    program: Program, a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
) -> Value:
    return reduce(program, "mean", a, axis, dtype, out, keepdims)


@spells("count_nonzero")
def count_nonzero(program: Program, a: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
    return reduce(program, "count_nonzero", a, axis, keepdims=keepdims)


for _name in ("sum", "prod"):
    _spell_arithmetic(_name)
for _name in ("max", "min"):
    _spell_extreme(_name)
for _name in ("any", "all"):
    _spell_truth(_name)
for _ufunc, _name in _UFUNCS.items():
    _spell_ufunc(_ufunc, _name)

#: The last part of each name above, by which one is known before it is parsed.
NAMES = {"sum", "prod", "mean", "max", "min", "amax", "amin", "argmax", "argmin", "any", "all", "count_nonzero"}
NAMES |= {"cumsum", "cumprod", "cumulative_sum", "cumulative_prod", "accumulate", "reduce"}
