"""NumPy's elementwise ufuncs. Types are promoted here, by asking NumPy for the ufunc's loop."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ir import formulas
from ..ir.builder import Builder, as_extent
from ..ir.formulas import BOOL, INDEX, Apply, Constant, Formula, cast, same_type, test, where
from ..ir.integers import LEAST, MOST
from ..planning.dtypes import promote
from .broadcasting import ArrayOrFormula, common_shape, elements, like, mapped, require_broadcast
from .conversion import as_array, as_dtype, as_operand, as_target
from .numbers import checked_cast, formula_of, supported, truth_of
from .table import compiles, refuse
from .values import Array, Scalar, Value, is_python_number, known, scalar

COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_UNSIGNED = np.dtype(np.uint64)


def _modf(x: Formula) -> tuple[Formula, ...]:
    whole = same_type("trunc", x)
    fraction = where(test("isinf", x), Constant.of(0, x.dtype), same_type("subtract", x, whole))
    return same_type("copysign", fraction, x), whole


with np.errstate(invalid="ignore"):
    #: The types in which `np.power` takes a square root for the scalar exponent 0.5. That differs at -0.0 and -inf.
    _ROOT_FOR_ONE_HALF = [np.dtype(x) for x in ("f2", "f4", "f8") if np.isnan(np.power(np.array(-np.inf, x), 0.5))]
#: The ufuncs that are not one operation of the same name.
_COMPOSED: dict[str, Callable[..., tuple[Formula, ...]]] = {
    "positive": lambda x: (x,),
    "float_power": lambda x, y: (same_type("power", x, y),),
    "degrees": lambda x: (same_type("rad2deg", x),),
    "radians": lambda x: (same_type("deg2rad", x),),
    "ldexp": lambda x, n: (Apply("ldexp", (x, cast(n, INDEX)), x.dtype),),
    "divmod": lambda x, y: (same_type("floor_divide", x, y), same_type("remainder", x, y)),
    "frexp": lambda x: (same_type("mantissa", x), Apply("exponent", (x,), np.dtype(np.int32))),
    "modf": _modf,
}


def type_of(operand: Any) -> Any:
    """The operand's dtype, or the Python type of a weak number, as `resolve_dtypes` takes them."""
    if not is_python_number(operand):
        return operand.dtype
    kind = operand.type if isinstance(operand, Scalar) else type(operand)
    return BOOL if kind is bool else kind


def common_type(*operands: Any) -> np.dtype:
    """`np.result_type` of arrays and scalars."""
    types = list(map(type_of, operands))
    strong, weak = [x for x in types if isinstance(x, np.dtype)], [x() for x in types if not isinstance(x, np.dtype)]
    if not strong:
        return np.result_type(*weak)
    dtype = promote(strong)
    return dtype if dtype.kind == "V" and complex not in map(type, weak) else np.result_type(dtype, *weak)


def loop_of(ufunc: np.ufunc, operands: Sequence[Any], targets: Sequence[Any] = (), **options: Any) -> list[np.dtype]:
    """The types of the ufunc's loop: first those of the operands, then those of the results."""
    types = list(map(type_of, operands))
    if all(x is int for x in types) and ufunc.__name__ in COMPARISONS:
        types = [INDEX] * len(types)
    outputs = [None if target is None else target.dtype for target in targets] or [None] * ufunc.nout
    return [supported(dtype) for dtype in ufunc.resolve_dtypes((*types, *outputs), **options)]


def results_of(ufunc: np.ufunc, arguments: Sequence[Formula], types: Sequence[np.dtype]) -> tuple[Formula, ...]:
    """The ufunc's results as formulas. The arguments already have the loop's types."""
    name = ufunc.__name__
    if name in _COMPOSED:
        return _COMPOSED[name](*arguments)
    if name in COMPARISONS and arguments[0].dtype != arguments[1].dtype:
        return (_compare_mixed(name, *arguments),)
    if name == "conjugate" and types[-1].kind != "c":
        return (arguments[0],)
    return (Apply(name, tuple(arguments), types[-1]),)


def _compare_mixed(name: str, a: Formula, b: Formula) -> Formula:
    """Compare an int64 with a uint64 exactly."""
    signed, examples = (a, (-1, 0)) if a.dtype == INDEX else (b, (0, -1))
    answer = Constant.of(getattr(np, name)(*examples), BOOL)
    return where(test("less", signed, formulas.integer(0)), answer, test(name, cast(a, _UNSIGNED), cast(b, _UNSIGNED)))


def apply(
    builder: Builder,
    ufunc: np.ufunc,
    *args: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: Any = "K",
    subok: Any = True,
    signature: Any = None,
    _by_scalars: bool = False,  # Operators on NumPy scalars bypass the ufunc's special cases.
) -> Any:
    """Compile a call of a ufunc: choose its loop, broadcast the operands, and store a formula for each result."""
    refuse(signature=signature)
    if not ufunc.nin <= len(args) <= ufunc.nargs or (out is not None and len(args) > ufunc.nin):
        raise TypeError(f"{ufunc.__name__}() takes from {ufunc.nin} to {ufunc.nargs} arguments, not {len(args)}")
    given = args[ufunc.nin :] or (out if isinstance(out, tuple) else [out] * (out is not None))
    targets = [*map(as_target, given), *[None] * (ufunc.nout - len(given))]
    operands = [as_operand(builder, x) for x in args[: ufunc.nin]]
    dtype, is_returned = None if dtype is None else as_dtype(dtype), all(target is None for target in targets)
    if is_returned and where is True and not any(isinstance(x, Value) for x in operands):
        with np.errstate(all="ignore"):
            return ufunc(*operands, dtype=dtype, casting=casting)
    options = {} if dtype is None else {"signature": (*[None] * ufunc.nin, *[dtype] * ufunc.nout)}
    types = loop_of(ufunc, operands, targets, casting=known(casting, "`casting`"), **options)
    converted = _converted(builder, ufunc, operands, types)
    mask = [] if where is True else [_mask(builder, where)]

    shapes = [x.shape for x in (*converted, *mask) if isinstance(x, Array)]
    outputs = [target for target in targets if target is not None]
    shape = outputs[0].shape if outputs else common_shape(builder, shapes)
    for other in (*shapes, *(output.shape for output in outputs[1:])) if outputs else ():
        require_broadcast(builder, other, shape)
    if ufunc is np.power and types[1].kind == "i":
        _require_natural_exponent(builder, converted[1], mask, shape)
    for target, dtype in zip(targets, types[ufunc.nin :]) if mask else ():
        if target is not None and not np.can_cast(target.dtype, dtype):
            _require_apart(target, [*converted, *mask])
    loaded = elements(builder, [*converted, *mask], shape)
    results = results_of(ufunc, [cast(x, dtype) for x, dtype in zip(loaded, types[: ufunc.nin])], types)
    if ufunc is np.power and types[0] in _ROOT_FOR_ONE_HALF and not isinstance(converted[1], Array) and not _by_scalars:
        results = (_root_for_one_half(*(cast(x, types[0]) for x in loaded[:2])),)
    if len(results) > 1 and outputs:  # The first output may be an operand of the second.
        results = tuple(_stored(like(builder, converted, shape, x.dtype), x).element for x in results)
    found = []
    for formula, target in zip(results, targets):
        if target is not None and mask:
            formula = formulas.where(loaded[-1], cast(formula, target.dtype), target.element)
        if target is None and not shape:
            found.append(scalar(builder, _decided(builder, formula)))
        elif target is None:
            found.append(_stored(like(builder, converted, shape, formula.dtype, known(order, "`order`")), formula))
        else:
            found.append(_stored(target, formula))
    return found[0] if len(found) == 1 else tuple(found)


def _require_apart(target: Array, operands: Sequence[ArrayOrFormula]) -> None:
    """Refuse an `out` that overlaps an operand.

    NumPy would convert such an `out` to the result's type and back, which alters the elements that `where` leaves out.
    """
    advice = "with `where`, an `out` of another type than the result may not overlap an operand; copy the operand"
    for operand in operands:
        if isinstance(operand, Array) and (operand.view, str(operand.part)) != (target.view, str(target.part)):
            overlaps = target.builder.overlap(target.view, operand.view)
            target.builder.check(formulas.negation(overlaps), NotImplementedError, advice)


def _stored(target: Array, formula: Formula) -> Array:
    target.store(formula)
    return target


def _root_for_one_half(base: Formula, exponent: Formula) -> Formula:
    root, power = same_type("sqrt", base), same_type("power", base, exponent)
    if isinstance(exponent, Constant):
        return root if exponent.value == 0.5 else power
    return formulas.where(formulas.test("equal", exponent, Constant.of(0.5, base.dtype)), root, power)


def _decided(builder: Builder, formula: Formula) -> Formula:
    """Rewrite a comparison of extents in the form from which a branch can derive facts."""
    if isinstance(formula, Apply) and formula.operation in COMPARISONS:
        a, b = map(as_extent, formula.arguments)
        return formula if a is None or b is None else builder.compare(formula.operation, a, b)
    return formula


def _converted(
    builder: Builder, ufunc: np.ufunc, operands: Sequence[Any], types: list[np.dtype]
) -> list[ArrayOrFormula]:
    """Turn scalars into formulas. A comparison accepts any Python integer, so widen `types` if one may not fit."""
    operands = list(operands)
    for position, x in enumerate(operands if ufunc.__name__ in COMPARISONS and types[0].kind in "iu" else ()):
        limits = np.iinfo(types[position])
        if type_of(x) is int and (isinstance(x, Scalar) or not limits.min <= x <= limits.max):
            if not isinstance(x, Scalar) and not LEAST <= x <= MOST:
                types[:2], operands[position] = [np.dtype(np.float64)] * 2, float(2 * x)
            else:
                types[:2] = [dtype if dtype == _UNSIGNED else INDEX for dtype in types[:2]]
                types[position] = INDEX

    def converted(x: Any, dtype: np.dtype) -> ArrayOrFormula:
        if isinstance(x, Array):
            return x
        return checked_cast(builder, x, dtype) if is_python_number(x) else cast(formula_of(x), dtype)

    return list(map(converted, operands, types))


def _mask(builder: Builder, given: Any) -> ArrayOrFormula:
    mask = as_operand(builder, given) if not isinstance(given, list | tuple) else as_array(builder, given, BOOL)
    if isinstance(mask, Array) and mask.dtype != BOOL:
        raise TypeError(f"Cannot cast array data from {mask.dtype!r} to dtype('bool') according to the rule 'safe'")
    return mask if isinstance(mask, Array) else truth_of(builder, formula_of(mask))


def require_none(builder: Builder, faults: Any, error: type[Exception], message: str, *values: Any) -> None:
    """Raise if any element of an array or a scalar of bools is true."""
    if isinstance(faults, Array):
        builder.check(builder.equal(builder.count(faults.view, is_check=True), 0), error, message, *values)
    else:
        builder.check(formulas.negation(formula_of(faults)), error, message, *values)


def _require_natural_exponent(
    builder: Builder, exponent: ArrayOrFormula, mask: Sequence[ArrayOrFormula], shape: Any
) -> None:
    def is_fault(n: Formula, *selected: Formula) -> Formula:
        if isinstance(n, Constant):
            is_negative: Formula = Constant.of(n.value < 0, BOOL)
        else:
            is_negative = _decided(builder, test("less", n, Constant.of(0, n.dtype)))
        return formulas.conjunction(is_negative, *selected, *(builder.at_least(extent, 1) for extent in shape))

    if exponent.dtype.kind == "i" and (isinstance(exponent, Array) or is_fault(exponent) != formulas.FALSE):
        faults = mapped(builder, is_fault, exponent, *mask)
        require_none(builder, faults, ValueError, "Integers to negative integer powers are not allowed.")


def _spelling(ufunc: np.ufunc, builder: Builder, /, *args: Any, **options: Any) -> Any:
    return apply(builder, ufunc, *args, **options)


for _name in (*formulas.UFUNCS, *_COMPOSED):
    compiles(getattr(np, _name))(functools.partial(_spelling, getattr(np, _name)))
