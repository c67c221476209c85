"""Truth, identity and the operators, for every kind of value."""

from __future__ import annotations

import dataclasses
import enum
import operator
import types
from typing import Any

import numpy as np

from ..ir import formulas
from ..ir.builder import NeedsValue
from ..ir.formulas import BOOL, FALSE, TRUE, Constant, Formula, integer
from ..planning.contraction import Shape
from ..spellings import conversion, operators, table, ufuncs
from ..spellings.broadcasting import copied
from ..spellings.numbers import HoldsObjects, extent_of, formula_of
from ..spellings.values import Array, Scalar, Value, is_python_number, known, number, scalar
from . import heap, iteration, matrices
from .flow import Interpreter, Refusal
from .growing import ArrayList, GrowingList, passed_to
from .joins import is_number
from .objects import (
    Closure,
    Deferred,
    Foreign,
    Iterator,
    Method,
    NumberList,
    Opaque,
    SparseMatrix,
    SymbolicRange,
    TaggedUnion,
)
from .outside import MISSING

_REFLECTED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_SEQUENCES = (list, tuple, str)
UNCHANGING_SET = "a set cannot be changed; make a new one"


def is_known(value: Any) -> bool:
    """Whether the value is entirely known at compile time, so that real Python code can use it."""
    if isinstance(value, Value | Opaque) or heap.is_plain_class(type(value)):
        return False
    if isinstance(value, dict):
        return all(map(is_known, value.values()))
    items: Any = value if isinstance(value, (list, *heap.DICT_VIEWS)) else heap.parts(value)
    return all(map(is_known, items or ()))


def call_spelling(it: Interpreter, spelling: table.Spelling, original: Any, args: Any, kwargs: Any) -> Any:
    """Call a spelling, once for each combination of types that its arguments may have."""

    def call(given: Any) -> Any:
        if isinstance(growing := _growing_in(given), ArrayList):
            return it.call(passed_to, [growing, original, given[0], dict(zip(kwargs, given[1]))], {})
        if growing is not None:
            empty = int if original in (operator.getitem, operator.setitem) else float
            array = it.call(GrowingList.as_array, [growing, empty], {})
            return it.dispatch_nested(_with_array(given, growing, array), call)
        if original in table.CONSTANT_FOLDED and is_known(given):
            with np.errstate(all="ignore"):
                return from_python(it, original(*given[0], **dict(zip(kwargs, given[1]))))
        args, values = _plain(given)
        try:
            return from_python(it, table.call_checked(it.builder, spelling, original, args, dict(zip(kwargs, values))))
        except HoldsObjects:
            if _holds_none(given):  # Fail only at run time: a variable that starts as None is seldom None here.
                it.fail(Refusal(f"{it.builder.line}: NumPy is given None in place of an array; test it with `is None`"))
            raise
        except (AttributeError, KeyError, AssertionError, NameError) as error:
            raise NotImplementedError("these kinds of argument are not supported") from error

    return it.dispatch_nested((tuple(args), tuple(kwargs.values())), call)


def _holds_none(value: Any) -> bool:
    return any(map(_holds_none, value)) if type(value) in (list, tuple) else value is None


def _growing_in(value: Any) -> GrowingList | None:
    if type(value) not in (list, tuple):
        return value if isinstance(value, GrowingList) else None
    return next((found for item in value if (found := _growing_in(item)) is not None), None)


def _with_array(value: Any, growing: GrowingList, array: Any) -> Any:
    if type(value) not in (list, tuple):
        return array if value is growing else value
    return type(value)(_with_array(item, growing, array) for item in value)


def _plain(value: Any) -> Any:
    """Convert the value to the form that a spelling takes."""
    if isinstance(value, NumberList):
        return value.array.through(value.array.view)
    if isinstance(value, Foreign | SparseMatrix):
        value.refuse()
    if isinstance(value, SymbolicRange):
        raise NeedsValue("a range that is used as a sequence", formulas.conjunction(*_ends(value)))
    if isinstance(value, Iterator | Deferred | Closure | Method) or heap.is_plain_class(type(value)):
        raise NotImplementedError("its arguments must be arrays, numbers or lists, not functions, iterators or objects")
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return value


def _ends(value: SymbolicRange) -> list[Formula]:
    return [formulas.cast(integer(end), BOOL) for end in (value.start, value.stop) if not isinstance(end, int)]


def from_python(it: Interpreter, value: Any) -> Any:
    """Convert a result that Python or NumPy computed at compile time to an interpreter value."""
    if isinstance(value, np.ndarray):
        if type(value) is not np.ndarray:
            raise NotImplementedError(f"a {type(value).__name__} is not supported")
        return conversion.as_array(it.builder, value)
    if isinstance(value, tuple | list) and any(isinstance(item, np.ndarray) for item in value):
        items = [from_python(it, item) for item in value]
        return items if isinstance(value, list) else heap.rebuilt(value, items)
    if hasattr(type(value), "__next__"):
        items = [from_python(it, item) for item in iteration.of_python(it, value)]
        return iteration.indexed(it, items)
    return value


def special_method(it: Interpreter, value: Any, name: str) -> Any:
    """The bound special method of this name, if the value's class is the user's and defines it."""
    kind = type(value)
    if not heap.is_plain_class(kind) and not (isinstance(value, tuple) and not heap.is_library(kind.__module__)):
        return None
    method = of_class(it, kind, name)
    return Method(method, value) if isinstance(method, types.FunctionType) else None


def truth(it: Interpreter, value: Any) -> Formula:
    if isinstance(value := it.narrowed(value), TaggedUnion):
        return formula_of(it.dispatch_operator(value, lambda option: boolean(it, truth(it, option))))
    if isinstance(value, Array | Scalar):
        return operators.condition(it.builder, value)
    if iteration.is_sequence(value):
        return it.builder.at_least(iteration.indexed(it, value).length, 1)
    for name in ("__bool__", "__len__"):
        if (method := special_method(it, value, name)) is not None:
            return truth(it, it.call(method, [], {}))
    return TRUE if isinstance(value, Closure | Iterator | Method) or value else FALSE


def boolean(it: Interpreter, condition: Formula) -> Any:
    return scalar(it.builder, condition, is_weak=True)


def unary(it: Interpreter, function: Any, value: Any) -> Any:
    if isinstance(value := it.narrowed(value), TaggedUnion):
        return it.dispatch_operator(value, lambda option: unary(it, function, option))
    if (method := special_method(it, value, f"__{function.__name__}__")) is not None:
        return it.call(method, [], {})
    if isinstance(value, SparseMatrix):
        return matrices.unary(it, function, value)
    return table.call(it.builder, function, value) if isinstance(value, Value) else _evaluate_now(it, function, value)


def binary(it: Interpreter, function: Any, a: Any, b: Any) -> Any:
    """Apply a binary operator, which is a function of the module `operator`.

    The cases go from a user's special methods, through sparse matrices, containers and strings, to NumPy's rules.
    """
    a, b = it.narrowed(a), it.narrowed(b)
    name = function.__name__.rstrip("_")
    if name not in ("pow", "ipow"):
        a, b = _in_one_type(it, a, b), _in_one_type(it, b, a)
    if isinstance(a, TaggedUnion):
        return it.dispatch_operator(a, lambda option: binary(it, function, option, b), b)
    if isinstance(b, TaggedUnion):
        return it.dispatch_operator(b, lambda option: binary(it, function, a, option), a)
    plain = name[1:] if name.startswith("i") else name
    if name == "iadd" and isinstance(a, list | GrowingList) and _is_of_numpy(b):
        return binary(it, operator.add, a, b)  # Python asks NumPy before it extends the list.
    candidates = [(a, b, name), (a, b, plain)]
    if name in _REFLECTED or type(a) is not type(b):
        candidates.append((b, a, _REFLECTED.get(name, f"r{plain}")))
    for value, other, method in candidates:
        is_left_to_numpy = isinstance(value, GrowingList) and _is_of_numpy(other) and (other.ndim or plain != "mul")
        if is_left_to_numpy or (bound := special_method(it, value, f"__{method}__")) is None:
            continue
        if not is_generated(type(value), bound.function):
            return _by_method(it, bound, other, name)
        if type(a) is type(b):
            return binary(it, function, _compared_fields(it, a), _compared_fields(it, b))
    if isinstance(a, SparseMatrix) or isinstance(b, SparseMatrix):
        return matrices.binary(it, name, a, b)
    if name == "ne" and any(
        not isinstance(x, GrowingList) and special_method(it, x, "__eq__") is not None for x in (a, b)
    ):
        return boolean(it, formulas.negation(truth(it, binary(it, operator.eq, a, b))))
    if all(is_python_number(x) or _is_derived_number(x) for x in (a, b)) and not is_known((a, b)):
        a, b = (x.real if _is_derived_number(x) else x for x in (a, b))
    if any(heap.is_plain_class(type(x)) for x in (a, b)):  # No method accepts the number, so only its type matters.
        a, b = (x.type() if isinstance(x, Scalar) and x.is_weak else x for x in (a, b))
    if isinstance(a, set) and name != plain:
        raise NotImplementedError(UNCHANGING_SET)
    if isinstance(a, list | dict) and name != plain:
        it.before_change(a)
        b = iteration.listed(it, b) if name == "iadd" else b
    if plain == "mod" and isinstance(a, str) and not is_known(b):
        return deferred(it, operator.mod, a, b)
    if plain == "add" and all(isinstance(x, str | Deferred) for x in (a, b)) and not is_known((a, b)):
        return deferred(it, operator.add, a, b)
    if isinstance(a, _SEQUENCES) != isinstance(b, _SEQUENCES) and not any(isinstance(x, Array) for x in (a, b)):
        other = b if isinstance(a, _SEQUENCES) else a
        if isinstance(other, Scalar) and plain == "mul":
            known(other, "the number of a sequence's repetitions")
        if isinstance(other, Scalar) and other.is_weak:
            return function(*(x.type() if x is other else x for x in (a, b)))
    if not isinstance(a, Value) and not isinstance(b, Value):
        are_alike = any(isinstance(a, kind) and isinstance(b, kind) for kind in (list, tuple))
        if name in _REFLECTED and are_alike and not is_known((a, b)):
            if name not in ("eq", "ne"):
                return _ordered(it, function, a, b)
            same = _are_equal(it, a, b)
            return boolean(it, same if name == "eq" else formulas.negation(same))
        if name in ("eq", "ne") and heap.is_plain_class(type(a)) and (same := it.are_identical(a, b)) != FALSE:
            return boolean(it, same if name == "eq" else formulas.negation(same))
        return _evaluate_now(it, function, a, b)
    if any(isinstance(x, NumberList) for x in (a, b)) and not any(isinstance(x, Array) for x in (a, b)):
        raise NotImplementedError("arithmetic on a long list is not supported; make it an array")
    if plain == "pow" and all(is_python_number(x) and ufuncs.type_of(x) in (int, BOOL) for x in (a, b)):
        return _integer_power(it, function, a, b)
    return call_spelling(it, table.FUNCTIONS[function], function, [a, b], {})


def _is_of_numpy(value: Any) -> bool:
    return isinstance(value, Value | np.generic) and not is_python_number(value)


def _is_derived_number(value: Any) -> bool:
    """Whether the value is like a member of an IntEnum, which Python's arithmetic treats as a number."""
    return isinstance(value, enum.Enum) and isinstance(value, int | float)


def is_of_dace(value: Any, *names: str) -> bool:
    """Whether the value is DaCe's function or class of one of these names. The test needs no import of DaCe."""
    is_named = isinstance(value, type | types.FunctionType) and value.__name__ in names
    return is_named and value.__module__.startswith("dace.")


def is_generated(kind: type, method: Any) -> bool:
    """Whether `dataclass` generated the method, which then has no source."""
    is_function = isinstance(method, types.FunctionType)
    return is_function and method.__code__.co_filename == "<string>" and dataclasses.is_dataclass(kind)


def _compared_fields(it: Interpreter, value: Any) -> tuple[Any, ...]:
    return tuple(it.call(getattr, [value, field.name], {}) for field in dataclasses.fields(value) if field.compare)


def _integer_power(it: Interpreter, function: Any, base: Any, exponent: Any) -> Any:
    """A power of Python integers, which is a float if the exponent is negative."""
    return it.fork(
        it.builder.at_least(extent_of(it.builder, exponent), 0),
        lambda: table.call(it.builder, function, base, exponent),
        lambda: table.call(it.builder, function, base, it.call(float, [exponent], {})),
    )


def _by_method(it: Interpreter, method: Method, other: Any, name: str) -> Any:
    if (result := it.call(method, [other], {})) is NotImplemented:
        raise NotImplementedError(f"the operator {name} returns NotImplemented, which is not supported")
    return result


def _evaluate_now(it: Interpreter, function: Any, *operands: Any) -> Any:
    if type(operands[-1]).__name__ == "ScheduleType":
        raise NotImplementedError("a map's schedule is DaCe's language; leave it out, or make this a dace.program")
    for foreign in (x for x in operands if isinstance(x, Foreign)):
        foreign.refuse()
    if any(isinstance(x, Opaque) for x in operands):
        raise NotImplementedError(
            f"the operator {function.__name__} does not support this operand; use arrays or numbers"
        )
    with np.errstate(all="ignore"):
        return from_python(it, function(*operands))


def _in_one_type(it: Interpreter, value: Any, other: Any) -> Any:
    """Avoid a branch on a TaggedUnion of numbers if the other operand promotes all its options to one float type."""
    is_strong = isinstance(other, Value) and not is_python_number(other)
    if not (isinstance(value, TaggedUnion) and is_strong and all(map(is_number, value.options.values()))):
        return value
    dtype, *others = {ufuncs.common_type(option, other) for option in value.options.values()}
    if others or dtype.kind not in "fc" or any(ufuncs.type_of(x) is complex for x in value.options.values()):
        return value
    choices = {key: formulas.cast(formula_of(x), dtype) for key, x in value.options.items()}
    return Scalar(it.builder, it.builder.chosen(value.tag, choices))


def _are_equal(it: Interpreter, a: Any, b: Any) -> Formula:
    if len(a) != len(b) or not a:
        return Constant.of(len(a) == len(b), BOOL)
    first = TRUE if _is_same_item(it, a[0], b[0]) else truth(it, binary(it, operator.eq, a[0], b[0]))
    return formula_of(it.fork(first, lambda: boolean(it, _are_equal(it, a[1:], b[1:])), lambda: False))


def _is_same_item(it: Interpreter, a: Any, b: Any) -> bool:
    """A container tests identity before equality. For arrays of several elements, nothing else can give True."""
    if isinstance(a, Array) and isinstance(b, Array) and a.size != 1 and _may_be_equal(it, a.shape, b.shape):
        return is_same(it, a, b) is True
    return a is b


def _ordered(it: Interpreter, function: Any, a: Any, b: Any) -> Any:
    """Compare two sequences lexicographically."""
    if not a or not b:
        return function(len(a), len(b))
    same = _are_equal(it, a[:1], b[:1])
    return it.fork(same, lambda: _ordered(it, function, a[1:], b[1:]), lambda: binary(it, function, a[0], b[0]))


def is_same(it: Interpreter, a: Any, b: Any) -> Any:
    """`a is b`"""
    if isinstance(a, TaggedUnion) or isinstance(b, TaggedUnion):
        return it.dispatch(a, lambda x: it.dispatch(b, lambda y: is_same(it, x, y)))
    if a is b:
        return True
    if isinstance(a, SparseMatrix) and isinstance(b, SparseMatrix):
        raise NotImplementedError("whether these are the same matrix is known only at run time; pass a flag instead")
    if isinstance(a, Array) and isinstance(b, Array):
        kinds = {a.view.buffer.kind, b.view.buffer.kind}
        are_two_arguments = kinds == {"argument"} and a.view.buffer is not b.view.buffer
        if "reference" in kinds or (are_two_arguments and a.dtype == b.dtype and _may_be_equal(it, a.shape, b.shape)):
            raise NotImplementedError("whether these are the same array is known only at run time; pass a flag instead")
    for value, other in ((a, b), (b, a)):
        if isinstance(value, Scalar) and is_number(other):
            if value.dtype != BOOL:
                raise NotImplementedError("`is` between numbers is not supported; write `==`")
            if formula_of(other).dtype == BOOL and value.is_weak == is_python_number(other):
                return boolean(it, formulas.test("equal", value.formula, formula_of(other)))
    return boolean(it, it.are_identical(a, b))


def _may_be_equal(it: Interpreter, a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and FALSE not in map(it.builder.equal, a, b)


def contains(it: Interpreter, container: Any, item: Any) -> Any:
    """`item in container`"""
    if isinstance(container, TaggedUnion) or isinstance(item, TaggedUnion):
        return it.dispatch(container, lambda x: it.dispatch(item, lambda y: contains(it, x, y)))
    if (method := special_method(it, container, "__contains__")) is not None:
        return boolean(it, truth(it, it.call(method, [item], {})))
    if is_known(item) and (isinstance(container, dict | set | str) or is_known(container)):
        return item in container
    if isinstance(container, Array):
        return boolean(it, truth(it, table.call(it.builder, np.any, container == item)))
    if (
        isinstance(container, range | SymbolicRange)
        and isinstance(item, Scalar | int)
        and formula_of(item).dtype.kind in "iu"
    ):
        sign, offset = (1 if container.step > 0 else -1), extent_of(it.builder, item) - container.start
        span = container.stop - container.start
        inside = it.builder.at_least(sign * offset, 0), it.builder.at_least(sign * (span - offset), 1)
        rest = number(it.builder, offset) % container.step if abs(container.step) > 1 else 0
        return boolean(it, formulas.conjunction(*inside, formulas.negation(truth(it, rest))))

    def search(items: list[Any]) -> Any:
        if not items or _is_same_item(it, items[0], item):
            return bool(items)
        return it.fork(truth(it, binary(it, operator.eq, items[0], item)), lambda: True, lambda: search(items[1:]))

    return search(iteration.listed(it, container))


def deferred(it: Interpreter, function: Any, *arguments: Any) -> Deferred:
    """The value `function(*arguments)`, which Python computes at run time from a snapshot of the arguments."""
    return Deferred(function, _snapshot(it, arguments))


def _snapshot(it: Interpreter, whole: Any) -> Any:
    """Copy the arrays and containers in a value, since Python would read them at this point."""
    copies: dict[int, Any] = {}

    def kept(value: Any) -> Any:
        if isinstance(value, Array):
            return copied(value)
        if isinstance(value, TaggedUnion) and not all(x is None or is_number(x) for x in value.options.values()):
            return it.dispatch(value, lambda option: _snapshot(it, option))
        if isinstance(value, list | dict) or (heap.is_container(value) and it.heap.is_mutable(value)):
            if id(value) not in copies:
                copies[id(value)] = heap.blank(type(value))
                heap.fill(copies[id(value)], {key: kept(item) for key, item in heap.contents(value).items()})
            return copies[id(value)]
        return value if (parts := heap.parts(value)) is None else heap.rebuilt(value, map(kept, parts))

    return kept(whole)


def of_class(it: Interpreter, kind: type, name: str) -> Any:
    """Look a name up along a class's bases, with a guard on each class of the user's. Returns MISSING if absent."""
    for base in kind.__mro__:
        is_watched = not heap.is_library(base.__module__)
        found = it.outside.watch(vars(base), name, base) if is_watched else vars(base).get(name, MISSING)
        if found is not MISSING:
            return found
    return MISSING
