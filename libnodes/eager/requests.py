"""Checks each eager function's options as NumPy does, and turns them into a Request: subscripts and a type."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import opt_einsum

from .. import blas, primitives
from ..planning import paths, subscripts
from ..planning.contraction import Path
from ..planning.dtypes import ALL_TYPES, BFLOAT16, can_cast, promote
from ..planning.subscripts import Subscripts

_TYPES = frozenset(ALL_TYPES)
_MOST_AXES = 64


class Request(NamedTuple):
    """What a call asks for, once its options have been checked."""

    subscripts: Subscripts
    dtype: np.dtype  # The type of the arithmetic and of a new result.
    order: str = "C"  # The order of a new result: C, F or A.
    path: Path | None = None


OutKind = tuple[int, np.dtype]  # The rank and the type of `out`.


@dataclass(frozen=True, eq=False)
class EagerFunction:
    """One of the eager functions, and how to read its options."""

    name: str
    node: Any  # The class whose expansions run it.
    #: Makes the Request from hashable options, the ranks and types of the operands, and `out`.
    read: Callable[[Any, tuple[int, ...], tuple[np.dtype, ...], OutKind | None], Request]
    gives_scalars: bool = True  # Whether a NumPy result without axes becomes a scalar.

    def request(self, options: Any, ranks: tuple[int, ...], dtypes: tuple[np.dtype, ...], out: Any) -> Request:
        """The Request of a call. An internal call passes one directly as its options."""
        return options if type(options) is Request else self.read(options, ranks, dtypes, out)


parsed = functools.lru_cache(4096)(subscripts.parse)
_for_matmul = functools.cache(subscripts.for_matmul)


def path_of(optimize: Any) -> Path | None:
    """The path that the user has given, or None to leave the order to the planner, which always contracts pairs."""
    if isinstance(optimize, list | tuple) and optimize:
        if isinstance(optimize[0], str) and optimize[0] == "einsum_path":
            return tuple(map(tuple, optimize[1:]))
        if len(optimize) == 2 and isinstance(optimize[0], str) and isinstance(optimize[1], int | float):
            optimize = optimize[0]
    if isinstance(optimize, str):
        opt_einsum.paths.get_path_fn(optimize)  # It raises KeyError for an unknown name, as NumPy does.
    elif optimize is not None and not isinstance(optimize, bool):
        raise TypeError(f"Did not understand the path: {optimize}")
    return None


def _einsum(options: Any, ranks: tuple[int, ...], dtypes: tuple[np.dtype, ...], out: OutKind | None) -> Request:
    text, dtype, order, casting, path = options
    found = parsed(text, ranks)
    if path is not None:
        paths.check_path(path, len(ranks))
    if out is None:
        return Request(found, _checked_type(dtypes, dtype, None, casting), _order(order), path)
    if out[0] != len(found.output):
        raise ValueError(f"`out` has {out[0]} axes, but the result of {text!r} has {len(found.output)}")
    if dtype is None:  # Unlike matmul, einsum computes in the type of `out` if that is wider.
        dtype = _checked_type((*dtypes, out[1]), None, None, "unsafe")
    return Request(found, _checked_type(dtypes, dtype, out[1], casting), _order(order), path)


def _matmul(options: Any, ranks: tuple[int, ...], dtypes: tuple[np.dtype, ...], out: OutKind | None) -> Request:
    dtype, order, casting = options
    try:
        wanted = _checked_type(dtypes, dtype, out and out[1], casting)
    except TypeError:
        if BFLOAT16 not in dtypes:  # NumPy has its own classes for these errors.
            signature = {} if dtype is None else {"signature": (None, None, np.dtype(dtype))}
            np.matmul.resolve_dtypes((*dtypes, out and out[1]), casting=casting, **signature)  # type: ignore
        raise
    return Request(_for_matmul(*ranks), wanted, _order(order))


def _tensordot(options: Any, ranks: tuple[int, ...], dtypes: tuple[np.dtype, ...], out: OutKind | None) -> Request:
    if len(options[0]) != len(options[1]):
        raise ValueError("shape-mismatch for sum")
    found = subscripts.for_tensordot(ranks[0], ranks[1], *map(checked_axes, options, ranks))
    if len(found.output) > _MOST_AXES:
        raise ValueError(f"a result may have at most {_MOST_AXES} axes, but this one has {len(found.output)}")
    return Request(found, _checked_type(dtypes, None, None, "safe"))


def _transpose(axes: Any, ranks: tuple[int, ...], dtypes: tuple[np.dtype, ...], out: OutKind | None) -> Request:
    names = subscripts.labels(ranks[0])
    found = Subscripts((names,), "".join(names[axis] for axis in axes), names)
    if out and out[0] != len(names):
        raise ValueError(f"`out` has {out[0]} axes, but the result has {len(names)}")
    return Request(found, _checked_type(dtypes, None, out and out[1], "safe"))


def checked_axes(axes: Sequence[int], rank: int) -> list[int]:
    """Check the axes, and return them counted from the start."""
    for axis in axes:
        if not -rank <= axis < rank:
            raise np.exceptions.AxisError(axis, rank)
    found = [axis % rank for axis in axes]
    if len(set(found)) < len(found):
        raise ValueError(f"an axis is repeated in {tuple(axes)}")
    return found


@functools.lru_cache(1024)
def _checked_type(dtypes: tuple[np.dtype, ...], dtype: Any, out: np.dtype | None, casting: Any) -> np.dtype:
    native = [x.newbyteorder("=") if x.byteorder in "<>" else x for x in dtypes]
    for x in native if dtype is None else (*native, np.dtype(dtype)):
        if x not in _TYPES:
            raise TypeError(f"products of {x} are not supported")
    wanted = promote(native) if dtype is None else np.dtype(dtype)
    for source, to in [*((x, wanted) for x in dtypes), *([] if out is None else [(wanted, out)])]:
        if not can_cast(source, to, casting):
            raise TypeError(f"cannot cast from {source} to {to} according to the rule {casting!r}")
    return wanted


def _order(order: Any) -> str:
    if order is None or order in ("K", "k"):
        return "C"
    if not isinstance(order, str):
        raise TypeError(f"order must be str, not {type(order).__name__}")
    if order.upper() not in ("C", "F", "A"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    return order.upper()


EINSUM = EagerFunction("einsum", blas.Einsum, _einsum)
MATMUL = EagerFunction("matmul", blas.MatMul, _matmul)
TENSORDOT = replace(EINSUM, name="tensordot", read=_tensordot, gives_scalars=False)
TRANSPOSE = EagerFunction("transpose", primitives.Permute, _transpose, gives_scalars=False)
