"""The ufuncs that DaCe gets wrong for some types. Each leaves it the others."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...graph.tasklets import convert, literal
from ...planning.dtypes import REAL_FLOATS, accumulator, promote
from ..core.formulas import Point, as_term, common_shape, common_type, computed, shapes_of
from ..core.program import Program, Value, unwrap
from ..core.spellings import Spelling, as_target, refuse
from .arithmetic import round
from .elements import asarray

_BOOL, _FLOAT16 = np.dtype(bool), np.dtype(np.float16)

#: Each takes a Program and the operands, and returns a Value or NotImplemented.
UFUNCS: dict[str, Spelling] = {}


def _mends(*names: str, where: Callable[[np.dtype], bool]) -> Callable[[Spelling], Spelling]:
    """Register a function of the name, the operands and their common type, for the types that `where` accepts."""

    def register(function: Spelling) -> Spelling:
        UFUNCS.update({name: _spelling(name, function, where) for name in names})
        return function

    return register


def _spelling(name: str, function: Spelling, where: Callable[[np.dtype], bool]) -> Spelling:
    count = getattr(np, name).nin

    def spelling(program: Program, *args: Any, out: Any = None, **options: Any) -> Any:
        arrays = program.sdfg.arrays  # An alias is only looked at, since DaCe may yet need its copy.
        seen = [program.stored(x) if str(x) in arrays else as_term(program, x) for x in map(unwrap, args[:count])]
        if len(seen) < count or not where(dtype := common_type(program, seen)):
            return NotImplemented
        refuse(**options)
        result = function(program, name, dtype, *seen)
        if isinstance(result, tuple):
            refuse(out=args[count:] or out)
        if (target := as_target(program, args[count] if args[count:] else out)) is not None:
            program.write_out(result, target, exact=0)
        return target or result

    spelling.__name__ = name
    return spelling


def _inexact(dtype: np.dtype) -> np.dtype:
    return promote([dtype, _FLOAT16]) if dtype.kind in "biu" else dtype


@_mends("rint", where=lambda dtype: True)
def _rint(program: Program, name: str, dtype: np.dtype, x: Any) -> Value:
    """DaCe's rounds halves away from zero."""
    return round(program, asarray(program, x, _inexact(dtype)))


@_mends("isnan", "isinf", "isfinite", where=lambda dtype: dtype.kind in "biu")
def _classify(program: Program, name: str, dtype: np.dtype, x: Any) -> Value:
    """DaCe's give floats."""
    return computed(program, name, getattr(x, "shape", ()), _BOOL, lambda point: str(name == "isfinite"))


@_mends("invert", where=lambda dtype: dtype.kind == "b")
def _invert(program: Program, name: str, dtype: np.dtype, x: Any) -> Value:
    """DaCe's inverts the bits of an integer, which is then always true."""
    return computed(program, name, getattr(x, "shape", ()), _BOOL, lambda point: f"not {point.read(x)}")


@_mends("sign", "heaviside", where=lambda dtype: dtype in REAL_FLOATS)
def _step(program: Program, name: str, dtype: np.dtype, x: Any, at_zero: Any = 0) -> Value:
    """DaCe's lose a NaN."""
    wide = accumulator(dtype)
    zero, above, below = (literal(number, wide) for number in (0, 1, -(name == "sign")))

    def formula(point: Point) -> str:
        step = f"({above} if __v > {zero} else {below} if __v < {zero} else {point.read(at_zero, wide)})"
        return f"__v = {point.read(x, wide)}\n{convert(f'(__v if __v != __v else {step})', wide, dtype)}"

    return computed(program, name, common_shape(program, shapes_of([x, at_zero])), dtype, formula)


@_mends("divmod", where=lambda dtype: dtype.kind in "iu")
def _divmod(program: Program, name: str, dtype: np.dtype, x: Any, y: Any) -> tuple[Value, Value]:
    """DaCe's gives floats."""
    shape = common_shape(program, shapes_of([x, y]))

    def result(form: str) -> Value:
        return computed(program, name, shape, dtype, lambda at: form.format(at.read(x, dtype), at.read(y, dtype)))

    return result("{} // {}"), result("PyMod({}, {})")


@_mends("logaddexp", "logaddexp2", where=lambda dtype: dtype.kind in "biu")
def _logarithm(program: Program, name: str, dtype: np.dtype, *operands: Any) -> Value:
    """DaCe's give integers."""
    raise NotImplementedError("its operands are integers; convert one to a float")
