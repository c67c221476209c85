"""Function calls. The callee is found by identity, and is inlined, compiled by a spelling, evaluated or refused."""

from __future__ import annotations

import ast
import dataclasses
import functools
import inspect
import re
import sys
import types
from typing import Any

import numpy as np

from ..ir import formulas
from ..ir.builder import NeedsValue
from ..spellings import table
from ..spellings.values import Array, Value
from . import (
    attributes,
    compressed,
    expressions,
    heap,
    iteration,
    matrices,
    operations,
    prelude,
    statements,
)
from .builtins import BUILTINS, Partial
from .flow import Interpreter, JumpTarget, Refusal
from .objects import Closure, Foreign, Generator, Indexed, Iterator, Method, Opaque, Scope, TaggedUnion
from .operations import call_spelling, from_python, is_known, special_method
from .source import Definition, definition_of, variables_of

MOST_CALLS = 200  # The limit on the depth of nested calls.

#: The modules whose functions are pure, and so are evaluated at compile time if their arguments are known.
_PURE_MODULES = {"math", "cmath", "operator", "_operator", "itertools", "fractions", "statistics", "string"}
_PURE_BUILTINS = {ascii, bin, chr, complex, divmod, float, hex, int, issubclass, oct, ord, round, bytes}
_IMPURE_NUMPY = re.compile("load|save|from|gen|set(err|_print|buf)|get|memmap|info|show|test|printoptions|errstate")
#: The methods that change a list or a dict.
_CHANGING = re.compile("append|extend|insert|pop|remove|clear|reverse|sort|update|setdefault|popitem|__(set|del|i).*")
#: These functions of itertools read their input at once, and never inspect the items.
_READS_AT_ONCE = {"combinations", "combinations_with_replacement", "permutations"}
_ADVICE = "use libnodes.callback for it, or move it out of the function"


@Interpreter.handles(ast.Call)
def _call(it: Interpreter, node: ast.Call, scope: Scope) -> Any:
    function = it.visit(node.func, scope)
    args, kwargs = expressions.items_of(it, node.args, scope), dict[str, Any]()
    for keyword in node.keywords:
        value = it.visit(keyword.value, scope)
        more = {keyword.arg: value} if keyword.arg else iteration.mapping(it, value)
        if repeated := kwargs.keys() & more.keys():
            raise TypeError(f"got multiple values for keyword argument {repeated.pop()!r}")
        kwargs |= more
    if function is super and not args:
        first = ast.Name(scope.home.__code__.co_varnames[0])
        return super(it.outside.name(scope.home, "__class__"), expressions.read_name(it, first, scope))
    it.sites.append(node)
    try:
        return call(it, function, args, kwargs)
    finally:
        it.sites.pop()


def call(it: Interpreter, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Call any value. The interpreter's own callables are tried first, then builtins, spellings and other objects."""
    if isinstance(function := it.narrowed(function), TaggedUnion):
        return it.dispatch(function, lambda option: call(it, option, args, kwargs))
    if isinstance(function, Closure):
        return _inline(it, function.definition, function.signature, function.scope.home, function.scope, args, kwargs)
    if isinstance(function, Method):
        return _call_method(it, function, args, kwargs)
    if isinstance(function, Foreign):
        function.refuse()
    if isinstance(function, Value | Opaque):
        raise TypeError("this object is not callable")
    if getattr(type(function), "__hash__", None) and not heap.is_plain_class(type(function)):
        if function in BUILTINS:
            return _with_options(it, args, lambda chosen: BUILTINS[function](it, *chosen, **kwargs))
        if spelling := table.spelling_of(function):
            return _compile_call(it, spelling, function, args, kwargs)
    return _call_object(it, function, args, kwargs)


Interpreter.call = call


def _with_options(it: Interpreter, args: list[Any], work: Any) -> Any:
    """Do the work for each combination of options of the TaggedUnions among the arguments."""
    position = next((i for i, value in enumerate(args) if isinstance(value, TaggedUnion)), None)
    if position is None:
        return work(args)
    before, after = args[:position], args[position + 1 :]
    with it.rooted(args):  # Each option must see the iterators among the arguments as unconsumed.
        return it.dispatch(args[position], lambda option: _with_options(it, [*before, option, *after], work))


def _call_object(it: Interpreter, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Call an object that is neither a builtin nor has a spelling: a user's function or class, or a library's."""
    if hasattr(type(function), "__sdfg__") or type(function).__module__ == "dace.sdfg.sdfg":
        return it.call_graph(it, function, args, kwargs)
    if isinstance(function, types.MethodType) and not heap.is_library(function.__func__.__module__):
        owner = function.__self__
        is_own = id(owner) in it.heap.capture()
        return call(it, function.__func__, [owner if is_own else it.outside.imported(owner), *args], kwargs)
    if isinstance(function, functools.partial):
        given, named = it.outside.imported(function.args), it.outside.imported(function.keywords)
        return call(it, it.outside.imported(function.func), [*given, *args], {**named, **kwargs})
    if isinstance(function, types.FunctionType) and not heap.is_library(function.__globals__.get("__name__", "user")):
        return _call_function(it, function, args, kwargs)
    if operations.is_of_dace(function, *prelude.OF_DACE):
        return call(it, prelude.OF_DACE[function.__name__], args, kwargs)
    if type(function).__name__ == "_lru_cache_wrapper":
        if is_known((args, kwargs)):
            result = it.outside.watch_result(lambda: function(*args, **kwargs), function, (repr(args), repr(kwargs)))
            return it.outside.imported(result)
        return call(it, it.outside.imported(function.__wrapped__), args, kwargs)
    if hasattr(function, "as_numpy_dtype") and not isinstance(function, type):
        return call(it, function.as_numpy_dtype().type, args, kwargs)
    if compressed.is_compressed_class(function):
        return matrices.constructed(it, function, args, kwargs)
    if len(args) == 1 and (package := compressed.package_of_issparse(function)):
        return it.dispatch(call(it, type, args, {}), lambda kind: package in map(compressed.package_of, kind.__mro__))
    if isinstance(function, type) and (made_object := _construct(it, function, args, kwargs)) is not None:
        return made_object
    if (method := special_method(it, function, "__call__")) is not None:
        return call(it, method, args, kwargs)
    if not callable(function):
        raise TypeError(f"{type(function).__name__!r} object is not callable")
    if _is_container_method(function):
        return _of_container(it, function, args, kwargs)
    given = tuple(args), tuple(kwargs.values())
    return it.dispatch_nested(
        given, lambda chosen: _evaluate_now(it, function, chosen[0], dict(zip(kwargs, chosen[1])))
    )


def _name_of(function: Any) -> str:
    """The function's public name for a message, such as `numpy.add.reduce`."""
    name, owner = getattr(function, "__name__", type(function).__name__), getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{_name_of(owner)}.{name}"
    if isinstance(function, np.ufunc):  # Many ufuncs do not know their module.
        homes = (x for x in ("numpy", "scipy.special") if getattr(sys.modules.get(x), name, None) is function)
        return next((f"{home}.{name}" for home in homes), name)
    if isinstance(function, np.vectorize):
        return "numpy.vectorize"
    kind = owner if isinstance(owner, type) else getattr(function, "__objclass__", type(owner))
    module = getattr(function, "__module__", None) or kind.__module__
    public = re.sub(r"\._.*|\.mtrand|^_(?!_)", "", module)
    is_method = kind not in (type(None), types.ModuleType)
    if is_method and getattr(sys.modules.get(public), name, None) is not function:  # `np.random.rand` is a method too.
        return f"{_name_of(kind)}.{name}"
    return name if module == "builtins" else f"{public}.{name}"


def _compile_call(
    it: Interpreter, spelling: table.Spelling, function: Any, args: list[Any], kwargs: dict[str, Any]
) -> Any:
    try:
        return call_spelling(it, spelling, function, args, kwargs)
    except Refusal:
        raise
    except NotImplementedError as error:
        raise NotImplementedError(f"cannot compile this call of {_name_of(function)}: {error}") from None


def _call_method(it: Interpreter, method: Method, args: list[Any], kwargs: dict[str, Any]) -> Any:
    function, owner = method.function, method.owner
    if isinstance(function, Partial):
        return call(it, owner[0], [*owner[1:], *args], {**function.keywords, **kwargs})
    if not isinstance(function, str):
        return call(it, function, [owner, *args], kwargs)
    if is_known((owner, args, kwargs)):
        return from_python(it, getattr(owner, function)(*args, **kwargs))
    return _compile_call(it, table.METHODS[function], getattr(np.ndarray, function, len), [owner, *args], kwargs)


def _is_container_method(function: Any) -> bool:
    owner = getattr(function, "__self__", None)
    return isinstance(owner, list | dict | tuple | set | str) or (isinstance(owner, type) and issubclass(owner, tuple))


def _of_container(it: Interpreter, method: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Run Python's own method of a container. If it inspects a run-time value, that value raises NeedsValue."""
    owner, name = method.__self__, method.__name__
    if name in ("extend", "join", "_make") and len(args) == 1:
        args = [iteration.listed(it, args[0])]
    elif name == "update" and isinstance(owner, dict) and len(args) == 1:
        args = [iteration.mapping(it, call(it, dict, args, {}))]
    if isinstance(owner, str) and not is_known((args, kwargs)):
        return operations.deferred(it, lambda args, kwargs: method(*args, **kwargs), args, kwargs)
    if isinstance(owner, set) and name not in ("union", "intersection", "difference", "issubset", "issuperset", "copy"):
        raise NotImplementedError(operations.UNCHANGING_SET)
    if _CHANGING.fullmatch(name) and isinstance(owner, list | dict):
        it.before_change(owner)
    if name in ("index", "count", "remove") and any(map(it.heap.identity, args)):
        raise NotImplementedError(f"`{name}` cannot look for a container that a loop has made; write a loop with `is`")
    if name == "sort":
        owner[:] = call(it, sorted, [owner], kwargs)
        return None
    return method(*args, **kwargs)


def _evaluate_now(it: Interpreter, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Evaluate a pure function of known values."""
    owner = getattr(function, "__self__", None)
    if isinstance(function, types.MethodWrapperType) and function.__name__ == "__init__" and not args:
        return None  # This is `object.__init__`.
    module = getattr(function, "__module__", None) or type(function if owner is None else owner).__module__
    is_of_number = isinstance(owner, int | float | complex | np.generic | np.dtype | range | slice)
    is_numpy = module.partition(".")[0] in ("numpy", "ml_dtypes") and not module.startswith("numpy.random")
    is_numpy = is_numpy and not _IMPURE_NUMPY.match(getattr(function, "__name__", ""))
    is_special = isinstance(function, np.ufunc) or module.startswith(("scipy.special", "scipy.constants"))
    is_enum = isinstance(function, type) and hasattr(function, "__members__")
    is_pure = module in _PURE_MODULES or any(function is x for x in _PURE_BUILTINS)  # It need not be hashable.
    if not (is_pure or is_of_number or is_numpy or is_special or is_enum):
        advice = "make its caller a dace.program" if module.partition(".")[0] == "dace" else _ADVICE
        raise NotImplementedError(f"cannot compile this call of {_name_of(function)}; {advice}")
    given, reads_at_once = args, module == "itertools" and function.__name__ in _READS_AT_ONCE
    if module == "itertools":
        args = [_for_itertools(it, function, x) for x in args]
    if not is_known((args, kwargs)) and not reads_at_once:
        need = NeedsValue(f"the arguments of {_name_of(function)}", _formula_in((*args, *kwargs.values())))
        need.refusal = f"cannot compile this call of {_name_of(function)}; {_ADVICE}"
        raise need
    with np.errstate(all="ignore"):
        result = from_python(it, function(*args, **kwargs))
    if isinstance(result, Indexed) and not reads_at_once:
        return iteration.watching(it, result, _name_of(function), [*given, *kwargs.values()])
    return result


def _for_itertools(it: Interpreter, function: Any, value: Any) -> Any:
    """List an iterator now. Refuse if it may change, since itertools would read it later and see a loop's writes."""
    if not isinstance(value, Opaque | Array) or isinstance(value, Closure):
        return value
    items = iteration.listed(it, value)
    may_change = isinstance(value, Generator) or (isinstance(value, Iterator | Array) and not is_known(items))
    if may_change and function.__name__ not in _READS_AT_ONCE:
        raise NotImplementedError(f"itertools.{function.__name__} cannot take this array or iterator; make a list")
    return items


def _formula_in(values: Any) -> formulas.Formula | None:
    """A formula that depends on all the run-time values among these, or None if one of them is an array."""
    found = []
    for value in values:
        if not is_known(value):
            formula = _formula_in(value) if isinstance(value, tuple | list) else getattr(value, "formula", None)
            if formula is None:
                return None
            found.append(formulas.cast(formula, formulas.BOOL))
    return formulas.conjunction(*found)


def _call_function(it: Interpreter, function: types.FunctionType, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Inline a user's function, with guards on its code and its defaults."""
    outside, signature = it.outside, inspect.signature(function, follow_wrapped=False)
    if not function.__globals__.get("IS_PRELUDE"):
        if function is not it.outermost:
            outside.watch_attribute(function, "__code__")
        if function.__defaults__ and (function is not it.outermost or it.depth):
            outside.watch_attribute(function, "__defaults__")
        for name in function.__kwdefaults__ or ():
            outside.watch(outside.watch_attribute(function, "__kwdefaults__"), name)
    return _inline(it, definition_of(function.__code__), signature, function, None, args, kwargs)


def _inline(
    it: Interpreter,
    definition: Definition,
    signature: inspect.Signature,
    home: types.FunctionType,
    parent: Scope | None,
    args: list[Any],
    kwargs: dict[str, Any],
) -> Any:
    """Bind the arguments in a new scope, and interpret the body. `parent` is the enclosing scope of a closure."""
    name, syntax = getattr(definition, "name", "<lambda>"), variables_of(definition)
    if syntax.yields:
        raise NotImplementedError(f"{name} is a generator function, which cannot be compiled; let it return a list")
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{name}() {error}") from None
    given = set(bound.arguments)
    bound.apply_defaults()
    variables = {
        x: value if parent or x in given else it.outside.imported(value) for x, value in bound.arguments.items()
    }
    if it.depth == MOST_CALLS:
        need = NeedsValue("the end of a recursion", formulas.conjunction(*it.conditions[-8:]))
        need.refusal = f"calls nest more than {MOST_CALLS} deep, which is the limit; write the recursion as a loop"
        raise need
    scope = Scope(home, syntax.local, syntax, parent, variables=variables)

    def body(end: JumpTarget) -> Any:
        scope.end = end
        with it.rooted(scope):
            if isinstance(definition, ast.Lambda):
                return it.visit(definition.body, scope)
            statements.run(it, definition.body, scope)
            return None

    it.depth += 1
    try:
        return it.block(body, lambda: scope.keep_only(syntax.captured))
    finally:
        it.depth -= 1


def _construct(it: Interpreter, kind: type, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Construct an exception, a named tuple or a plain object. Returns None for any other class."""
    if issubclass(kind, BaseException):
        if is_known((args, kwargs)):
            return kind(*args, **kwargs)
        return operations.deferred(it, lambda args, kwargs: kind(*args, **kwargs), args, kwargs)
    if kind is types.SimpleNamespace or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return kind(*args, **kwargs)
    if not heap.is_plain_class(kind):
        return None
    if kind.__new__ is not object.__new__:
        raise NotImplementedError(f"the class {kind.__name__} defines __new__, which is not supported")
    result, initialiser = heap.blank(kind), operations.of_class(it, kind, "__init__")
    with it.rooted(result):
        if operations.is_generated(kind, initialiser):
            _fill_dataclass(it, result, args, kwargs)
        elif initialiser is not object.__init__:
            call(it, initialiser, [result, *args], kwargs)
        elif args or kwargs:
            raise TypeError(f"{kind.__name__}() takes no arguments")
    return result


def _fill_dataclass(it: Interpreter, result: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
    """Do what the generated `__init__` does, which has no source to interpret."""
    given = inspect.signature(type(result).__init__).bind(result, *args, **kwargs).arguments
    fields = dataclasses.fields(result)
    if len(given.keys() - {field.name for field in fields}) > 1:
        raise NotImplementedError("a dataclass with an InitVar is not supported; give it an __init__")
    for field in fields:
        if field.name in given:
            object.__setattr__(result, field.name, given[field.name])
        elif field.default_factory is not dataclasses.MISSING:
            object.__setattr__(result, field.name, call(it, field.default_factory, [], {}))
        elif field.default is not dataclasses.MISSING:
            object.__setattr__(result, field.name, it.outside.imported(field.default))
    if hasattr(result, "__post_init__"):
        call(it, attributes.get_attribute(it, result, "__post_init__"), [], {})
