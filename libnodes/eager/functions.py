"""The eager functions `einsum`, `tensordot`, `matmul` and `transpose`, with NumPy's signatures."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from ..planning.subscripts import from_sublists
from . import views
from .calls import ONE, ZERO, contract
from .requests import EINSUM, MATMUL, TENSORDOT, TRANSPOSE, checked_axes, parsed, path_of


def einsum(
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    order: Any = "K",
    casting: Any = "safe",
    optimize: Any = False,
    alpha: Any = ONE,
    beta: Any = ZERO,
) -> Any:
    """`alpha * np.einsum(*operands) + beta * out`. With a `beta` of zero, `out` is not read.

    The operands are always contracted in pairs, in the cheapest order unless `optimize` is an explicit path.
    """
    if len(operands) > 1 and type(text := operands[0]) is str and text.isascii():
        arrays = operands[1:]
    else:
        text, arrays = _text_and_arrays(operands)
    options = text, dtype, order, casting, None if optimize is False or optimize is True else path_of(optimize)
    if len(arrays) == 1 and out is None and dtype is None and alpha is ONE and beta is ZERO:
        x = views.viewable(arrays[0])
        found = parsed(text, (x.ndim,))
        if len(set(found.inputs[0])) == len(found.output):
            view = views.rearranged(x, found)
            return view[()] if type(view) is np.ndarray and not view.ndim else view
    return contract(EINSUM, options, arrays, out, alpha, beta)


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    """`np.tensordot(a, b, axes)`: the sum of products over the given axes."""
    if isinstance(axes, tuple | list) or np.ndim(axes):
        a_axes, b_axes = axes
        return contract(TENSORDOT, (_as_tuple(a_axes), _as_tuple(b_axes)), (a, b))
    return contract(TENSORDOT, (range(-axes, 0), range(axes)), (a, b))


def matmul(
    x1: Any,
    x2: Any,
    /,
    out: Any = None,
    *,
    axes: Any = None,
    casting: Any = "same_kind",
    order: Any = "K",
    dtype: Any = None,
    subok: bool = True,
) -> Any:
    """`np.matmul(x1, x2)`. A new result is never a subclass of the array type, whatever `subok` says."""
    options = dtype, order, casting
    if out is None and axes is None:
        return contract(MATMUL, options, (x1, x2))
    if isinstance(out, tuple):
        (out,) = out
    if axes is None:
        return contract(MATMUL, options, (x1, x2), out)
    a, b = views.viewable(x1), views.viewable(x2)
    if not isinstance(axes, list):
        raise TypeError("axes should be a list.")
    a_axes, b_axes, c_axes = map(_as_tuple, axes)
    factors = [views.permuted(x, _core_last(x.ndim, own, min(x.ndim, 2))) for x, own in ((a, a_axes), (b, b_axes))]
    core = (a.ndim > 1) + (b.ndim > 1)
    if out is not None:
        target = views.permuted(out, _core_last(out.ndim, c_axes, core)) if hasattr(out, "ndim") else out
        contract(MATMUL, options, factors, target)
        return out
    result = contract(MATMUL, options, factors)
    return views.permuted(result, np.argsort(_core_last(result.ndim, c_axes, core)).tolist())


def transpose(a: Any, axes: Any = None, *, copy: bool = False, out: Any = None) -> Any:
    """The view `np.transpose(a, axes)`. With `copy` it is a new row-major array, and with `out` it is written there."""
    x = views.viewable(a)
    order = range(x.ndim)[::-1] if axes is None else _as_tuple(axes)
    if len(order) != x.ndim:
        raise ValueError("axes don't match array")
    if out is not None:
        return contract(TRANSPOSE, tuple(checked_axes(order, x.ndim)), (x,), out)
    if copy:
        return contract(TRANSPOSE, tuple(checked_axes(order, x.ndim)), (x,))
    return x.transpose(order) if type(x) is np.ndarray else views.permuted(x, checked_axes(order, x.ndim))


def _text_and_arrays(operands: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    """The subscripts and the operands, from either form of einsum's arguments."""
    if len(operands) < 2:
        raise ValueError("must specify the einstein sum subscripts string and at least one operand")
    if not isinstance(first := operands[0], str | bytes):
        output = tuple(operands[-1]) if len(operands) % 2 else None
        return _from_sublists(output, *map(tuple, operands[1::2])), operands[0:-1:2]
    if not first.isascii():
        raise ValueError(f"einsum subscripts {first!r} must be ASCII letters")
    return first.decode() if isinstance(first, bytes) else str(first), operands[1:]


@functools.lru_cache(4096)
def _from_sublists(output: tuple[Any, ...] | None, *inputs: tuple[Any, ...]) -> str:
    return from_sublists(inputs, output)


def _as_tuple(axes: Any) -> tuple[int, ...]:
    is_sequence = isinstance(axes, tuple | list | range) or np.ndim(axes)
    return tuple(map(operator.index, axes)) if is_sequence else (operator.index(axes),)


def _core_last(rank: int, axes: tuple[int, ...], count: int) -> list[int]:
    """The permutation that moves the core axes, which are those of the matrices, to the end."""
    if len(axes) != count:
        raise np.exceptions.AxisError(f"matmul: an operand has {count} core axes, but {axes} were given")
    core = checked_axes(axes, rank)
    return [axis for axis in range(rank) if axis not in core] + core
