"""Routes the calls, attributes and operators that DaCe's parser meets to our spellings."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import itertools
import operator
import sys
from collections.abc import Callable
from typing import Any

import dace
import numpy as np
import sympy
from dace.frontend.python import astutils

from ... import spellings  # noqa: F401 (they register)
from ...nodes.product import BLAS
from ...registry.library import AUTO, change_default, is_active
from ...sdfg import cpp
from ...spellings import table
from ...spellings.namespace import THIRD_PARTY
from ...spellings.values import Array, Value
from .. import hooks
from . import extras
from .adapter import Adapter, ListOfOne, SingleResult, called_in_map, unwrapped

_ARRAY_CLASSES = {"Array", "View", "ArrayView", "Scalar", "ndarray"}
_ATTRIBUTES = ("T", "mT", "real", "imag", "ndim", "itemsize", "nbytes")
#: These functions make a container, for which DaCe has options of its own.
_CONTAINERS = ("empty", "empty_like", "ndarray", "ones", "zeros")
#: The ufuncs that DaCe gets wrong for some types. The others stay its maps, which its transformations can fuse.
_UFUNCS = (
    *("ceil", "conj", "conjugate", "divmod", "floor", "heaviside", "invert", "isfinite", "isinf", "isnan"),
    *("logaddexp", "logaddexp2", "nextafter", "rint", "sign", "spacing", "trunc"),
)
_OPERATORS = {
    **{"Add": operator.add, "Sub": operator.sub, "Mult": operator.mul, "Div": operator.truediv, "Pow": operator.pow},
    **{"FloorDiv": operator.floordiv, "Mod": operator.mod, "LShift": operator.lshift, "RShift": operator.rshift},
    **{"BitAnd": operator.and_, "BitOr": operator.or_, "BitXor": operator.xor, "Eq": operator.eq},
    **{"NotEq": operator.ne, "Lt": operator.lt, "LtE": operator.le, "Gt": operator.gt, "GtE": operator.ge},
}


def taking_over() -> contextlib.AbstractContextManager[None]:
    """A context in which programs get our nodes, under the current defaults or else under `auto`."""
    return contextlib.nullcontext() if is_active() else change_default(BLAS, AUTO)


def _replacement(spelling: table.Spelling, original: Any, theirs: Any = None) -> Callable[..., Any]:
    """Wrap a spelling as a replacement that DaCe calls. A call that it refuses goes to `theirs`, DaCe's own, if any."""

    def spell(adapter: Adapter, args: Any, kwargs: Any) -> Any:
        values = [adapter.value(x) for x in args]
        options = {name: x if name in extras.COEFFICIENTS else adapter.value(x) for name, x in kwargs.items()}
        if original in table.CONSTANT_FOLDED and not _holds_values([*values, *options.values()]):
            return original(*values, **options)
        return _with_one_element_out(
            functools.partial(table.call_checked, adapter.builder, spelling, original, values), options
        )

    def replace(visitor: Any, sdfg: dace.SDFG, state: dace.SDFGState, /, *args: Any, **kwargs: Any) -> Any:
        adapter = Adapter.of(visitor)
        try:
            result = adapter.run(lambda: spell(adapter, args, kwargs))
        except (NotImplementedError, TypeError) as error:
            is_refusal = isinstance(error, NotImplementedError) or "keyword argument" in str(error)
            if theirs is None or not is_refusal:
                raise
            try:
                return theirs(visitor, sdfg, visitor.last_block, *args, **kwargs)
            except Exception:
                raise error from None
        return [] if result is None else result

    return replace


def _holds_values(given: Any) -> bool:
    return any(map(_holds_values, given)) if isinstance(given, list | tuple) else isinstance(given, Value)


def _with_one_element_out(call: Callable[[Any], Any], options: dict[str, Any]) -> Any:
    """Make a call, and retry with an `out` of shape (1,) as one without axes, which DaCe cannot declare."""
    try:
        return call(options)
    except ValueError:
        outs = {name: x for name, x in options.items() if name in ("out", "output") and isinstance(x, Array)}
        if [x.shape for x in outs.values()] != [(1,)]:
            raise
        return call({**options, **{name: x.through(x.view.with_rank(0)) for name, x in outs.items()}})


def _ours_if(is_ours: Callable[[Adapter, list[Any]], bool], ours: Any, theirs: Any) -> Callable[..., Any]:
    """A replacement that picks ours or DaCe's for each call. `is_ours` gets the descriptors of the array operands."""

    def either(visitor: Any, sdfg: dace.SDFG, state: dace.SDFGState, /, *args: Any, **kwargs: Any) -> Any:
        adapter = Adapter.of(visitor)
        arrays = [sdfg.arrays[name] for name in map(unwrapped, args) if adapter.is_array(name)]
        return (ours if is_ours(adapter, arrays) else theirs)(visitor, sdfg, state, *args, **kwargs)

    return either


def _has_run_time_extents(adapter: Adapter, arrays: list[Any]) -> bool:
    """Whether two operands' extents can be compared only at run time, as the lengths of two selections can.

    DaCe cannot broadcast such operands together.
    """
    axes = itertools.zip_longest(*(array.shape[::-1] for array in arrays), fillvalue=1)
    return any(len({*extents} - {1}) > 1 and any(map(adapter.containers.is_open, extents)) for extents in axes)


def _with_any_dtype(theirs: Any) -> Any:
    """Wrap DaCe's replacement so that it accepts any of NumPy's ways to name a type."""

    def call(visitor: Any, *args: Any, **kwargs: Any) -> Any:
        bound = inspect.signature(theirs).bind(visitor, *args, **kwargs)
        if not isinstance(dtype := bound.arguments.get("dtype"), dace.typeclass | None):
            bound.arguments["dtype"] = cpp.typeclass(np.dtype(Adapter.of(visitor).value(dtype)))
        return theirs(*bound.args, **bound.kwargs)

    return call


def _is_array(class_or_name: Any) -> bool:
    names = [class_or_name] if isinstance(class_or_name, str) else [base.__name__ for base in class_or_name.__mro__]
    return not _ARRAY_CLASSES.isdisjoint(names)


def _of_numpy(path: str, theirs: Any) -> Any:
    """Our replacement for the function at this path in `numpy`, if it has a spelling."""
    original: Any = np
    for name in path.replace("row_stack", "vstack").split("."):
        original = getattr(original, name, None)
    spelling = table.spelling_of(original)
    return spelling and _replacement(extras.FUNCTIONS.get(original, spelling), original, theirs)


def _of_scipy(name: str) -> Any:
    module, _, function = name.rpartition(".")
    original = getattr(sys.modules.get(module), function, None)
    spelling = table.spelling_of(original)
    return spelling and _replacement(spelling, original)


@hooks.hook("function", when=is_active)
def _function(lookup: Callable[..., Any], name: str) -> Any:
    theirs, (package, _, path) = lookup(name), name.partition(".")
    if original := THIRD_PARTY.get(name):
        return _replacement(table.FUNCTIONS[original], original)
    if package == "scipy":
        return theirs or _of_scipy(name)
    if package != "numpy" or (theirs and path in dace.dtypes.TYPECLASS_STRINGS):
        return theirs
    if path in _CONTAINERS:
        return _with_any_dtype(theirs)
    return _of_numpy(path, theirs) or theirs


@hooks.hook("method", when=is_active)
def _method(lookup: Callable[..., Any], owner: Any, name: str) -> Any:
    theirs = lookup(owner, name)
    if not _is_array(owner) or name not in table.METHODS or name == "view":
        return theirs
    return _replacement(extras.METHODS.get(name, table.METHODS[name]), getattr(np.ndarray, name), theirs)


@hooks.hook("attribute", when=is_active)
def _attribute(lookup: Callable[..., Any], owner: Any, name: str) -> Any:
    theirs = lookup(owner, name)
    return _replacement(table.ATTRIBUTES[name], getattr, theirs) if name in _ATTRIBUTES and _is_array(owner) else theirs


@hooks.hook("operator", when=is_active)
def _operator(lookup: Callable[..., Any], left: Any, name: str, otherclass: Any = None) -> Any:
    theirs = lookup(left, name, otherclass)
    if name == "MatMult" and any(_is_array(side) for side in (left, otherclass) if side):
        return _replacement(table.FUNCTIONS[operator.matmul], operator.matmul, theirs)
    if not theirs or name not in _OPERATORS:
        return theirs
    return _ours_if(_has_run_time_extents, _replacement(table.FUNCTIONS[_OPERATORS[name]], _OPERATORS[name]), theirs)


@hooks.hook("ufunc", when=is_active)
def _ufunc(lookup: Callable[..., Any], ufunc_method: str | None = None) -> Any:
    found = lookup(ufunc_method)

    def call(visitor: Any, node: ast.Call, sdfg: dace.SDFG, state: Any, name: str, args: Any, kwargs: Any) -> Any:
        def theirs(visitor: Any, sdfg: dace.SDFG, state: dace.SDFGState, /, *args: Any, **kwargs: Any) -> Any:
            return found(visitor, node, sdfg, state, name, list(args), kwargs)

        ours = _of_numpy(f"{name}.{ufunc_method}" if ufunc_method else name, theirs) or theirs
        chosen = ours if ufunc_method or name in _UFUNCS else _ours_if(_has_run_time_extents, ours, theirs)
        return chosen(visitor, sdfg, state, *args, **kwargs)

    return found and call


@hooks.hook("parsed call", when=is_active)
def _call(visit: Callable[..., Any], visitor: Any, node: ast.Call, *args: Any, **kwargs: Any) -> Any:
    """Record the line of a call that is a whole statement, and mark the list in which DaCe wraps a single result."""
    stack = visitor.current_ast_stack
    is_statement = not stack or stack[-1] is not node
    stack += [node] * is_statement
    with called_in_map(Adapter.of(visitor).builder.in_map):
        result = visit(visitor, node, *args, **kwargs)
    del stack[len(stack) - is_statement :]
    if type(result) is not list or len(result) != 1:
        return result
    return result[0] if isinstance(result[0], int | float | sympy.Expr) else SingleResult(result)


@hooks.hook("call argument", when=is_active)
def _argument(parse: Callable[..., Any], visitor: Any, node: ast.expr) -> Any:
    result = parse(visitor, node)
    return ListOfOne(result) if isinstance(node, ast.List | ast.Tuple) and isinstance(result, str) else result


@hooks.hook("global attribute", when=is_active)
def _attribute_of_a_global(visit: Callable[..., Any], resolver: Any, node: ast.Attribute) -> Any:
    """Keep `W.T` or `W.dot` of a global array in the graph.

    DaCe would evaluate it in Python, to a view or a callback.
    """
    if isinstance(node.value, ast.Call) and getattr(node.value.func, "attr", "") in ("finfo", "iinfo"):
        return resolver.generic_visit(node)
    if node.attr in ("T", "mT") or node.attr in table.METHODS:
        with contextlib.suppress(SyntaxError):
            is_local = isinstance(node.value, ast.Name) and node.value.id in resolver.current_scope
            if not is_local and dace.dtypes.is_array(astutils.evalnode(node.value, resolver.globals)):
                node.value = resolver.visit(node.value)
                return node
    return visit(resolver, node)


@hooks.hook("has replacement", when=is_active)
def _has_replacement(has: Callable[..., bool], function: Any, owner: Any = None, node: Any = None) -> bool:
    """Recognise the transforms of `scipy.fft`. They are callable objects, and DaCe would ask only about `__call__`."""
    return (type(owner).__module__ == "uarray" and bool(table.spelling_of(owner))) or has(function, owner, node)


@hooks.hook("mpi", when=is_active)
def _leave_mpi_unloaded(is_usable: Callable[[], bool]) -> bool:
    """Ignore mpi4py until the user imports it. DaCe's parser would start MPI to look for communicators."""
    return "mpi4py.MPI" in sys.modules and is_usable()
