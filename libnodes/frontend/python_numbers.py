"""NumPy lets a Python number take the type of the array that it meets; to DaCe it is a float64 or an int64."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import dace
import numpy as np
import sympy

from .. import dace_hooks

_is_on = ContextVar("python numbers", default=False)
is_on = _is_on.get
_EXAMPLES = {"i": 1, "f": 1.0, "c": 1j}


@contextlib.contextmanager
def as_in_numpy() -> Iterator[None]:
    """Within, marked scalars and symbols count as Python numbers."""
    token = _is_on.set(True)
    try:
        yield
    finally:
        _is_on.reset(token)


def marked(scalar: dace.data.Scalar) -> dace.data.Scalar:
    scalar._libnodes_is_python = True
    return scalar


def _example(operand: Any) -> Any:
    """A Python number of the operand's kind, if it stands for one."""
    if getattr(operand, "_libnodes_is_python", False):
        return _EXAMPLES.get(np.dtype(operand.dtype.as_numpy_dtype()).kind)
    if isinstance(operand, sympy.Expr):
        return 1 if operand.is_integer else 1.0
    return operand if type(operand) in (int, float, complex) else None


@dace_hooks.hook("result type", when=is_on)
def _result_type(result_type: Callable[..., Any], operands: Sequence[Any], operator: str | None = None) -> Any:
    examples = [_example(operand) for operand in operands]
    if None not in examples:
        return result_type(operands, operator)
    return result_type([x if example is None else example for x, example in zip(operands, examples)], operator)


@dace_hooks.hook("operator", when=is_on)
def _among_python_numbers(lookup: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    operator = lookup(*args, **kwargs)

    def apply(visitor: Any, sdfg: dace.SDFG, state: dace.SDFGState, *operands: Any) -> Any:
        found = [sdfg.arrays.get(x, x) if isinstance(x, str) else x for x in operands if x is not None]
        result = operator(visitor, sdfg, state, *operands)
        if isinstance(result, str) and result in sdfg.arrays and all(_example(x) is not None for x in found):
            marked(sdfg.arrays[result])
        return result

    return operator and apply
