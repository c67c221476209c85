"""The ufuncs that DaCe gets wrong for some types. Each leaves it the others."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ....planning.dtypes import REAL_FLOATS, accumulator, promote
from ....sdfg.tasklets import convert, literal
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


@_mends("sign", "heaviside", where=lambda dtype: dtype in REAL_FLOATS or dtype.kind == "c")
def _step(program: Program, name: str, dtype: np.dtype, x: Any, at_zero: Any = 0) -> Value:
    """DaCe's lose a NaN, and give a complex number the sign of its real part."""
    if dtype.kind == "c":
        if name == "heaviside":
            raise TypeError("heaviside takes no complex numbers")
        return _by_formula(program, name, dtype, "__p if abs(__p) == 0 else __p / abs(__p)", x)
    zero, above, below = (literal(number, accumulator(dtype)) for number in (0, 1, -(name == "sign")))
    step = f"__p if __p != __p else {above} if __p > {zero} else {below} if __p < {zero} else __q"
    return _by_formula(program, name, dtype, step, x, at_zero)


@_mends("divmod", where=lambda dtype: dtype.kind in "iu")
def _divmod(program: Program, name: str, dtype: np.dtype, x: Any, y: Any) -> tuple[Value, Value]:
    """DaCe's gives floats."""
    shape = common_shape(program, shapes_of([x, y]))

    def result(form: str) -> Value:
        return computed(program, name, shape, dtype, lambda at: form.format(at.read(x, dtype), at.read(y, dtype)))

    return result("{} // {}"), result("PyMod({}, {})")


@_mends("floor", "ceil", "trunc", where=lambda dtype: dtype.kind in "iu")
def _whole(program: Program, name: str, dtype: np.dtype, x: Any) -> Value:
    """DaCe's go through a double."""
    return _by_formula(program, name, dtype, "__p", x)


@_mends("logaddexp", "logaddexp2", where=lambda dtype: dtype.kind != "c")
def _logarithm(program: Program, name: str, dtype: np.dtype, x: Any, y: Any) -> Value:
    """DaCe's overflow, which is what they are there to avoid."""
    dtype = _inexact(dtype)
    scale = literal(1.0 if name == "logaddexp" else np.log(2), wide := accumulator(dtype))
    gap = f"({literal(0, wide)} if __p == __q else abs(__p - __q))"
    total = f"(__p if __p > __q else __q) + log1p(exp(-{gap} * {scale})) / {scale}"
    return _by_formula(program, name, dtype, total, x, y)


@_mends("nextafter", "spacing", where=lambda dtype: dtype.kind != "c")
def _neighbour(program: Program, name: str, dtype: np.dtype, *operands: Any) -> Value:
    """DaCe's step in a wider type, or towards the wrong side."""
    if (dtype := _inexact(dtype)).itemsize < 4:
        raise NotImplementedError("it needs a type of 32 bits or more")
    far, after = literal(np.inf, dtype), "nextafterf" if dtype.itemsize == 4 else "nextafter"
    step = f"{after}(__p, __q)" if name == "nextafter" else f"{after}(__p, -{far} if __p < 0 else {far}) - __p"
    return _by_formula(program, name, dtype, step, *operands)


def _by_formula(program: Program, name: str, dtype: np.dtype, expression: str, *operands: Any) -> Value:
    """The expression has the operands as `__p` and `__q`, in single precision at least."""
    wide = accumulator(dtype) if dtype in REAL_FLOATS else dtype

    def formula(point: Point) -> str:
        reads = (f"{variable} = {point.read(x, wide)}\n" for variable, x in zip(("__p", "__q"), operands))
        return "".join(reads) + convert(f"({expression})", wide, dtype)

    return computed(program, name, common_shape(program, shapes_of(operands)), dtype, formula)
