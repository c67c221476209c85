"""Routes DaCe's parser to our spellings while a library has a default."""

from __future__ import annotations

import ast
import contextlib
import inspect
import re
import sys
from collections.abc import Callable
from typing import Any

import dace
import sympy
from dace.frontend.python import astutils

from ...nodes.product import BLAS
from ...registry.library import AUTO, change_default, is_active
from ...sdfg import cpp
from .. import hooks
from .calls import products, rearrangements
from .calls.ufuncs import UFUNCS
from .core import python_numbers, quotients
from .core.program import Program, Value, unwrap
from .core.refusals import refusal
from .core.spellings import ATTRIBUTES, FUNCTIONS, METHODS, UFUNC_METHODS, Spelling, as_dtype
from .indices import lengths

_ARRAY_CLASSES = {"Array", "View", "ArrayView", "Scalar", "ndarray"}
_GIVES_FRACTIONS = re.compile(r"(numpy\.)?(float|complex)|math\.(?!floor|ceil)")


def taking_over() -> contextlib.AbstractContextManager[None]:
    """Within, programs get our nodes: under the current defaults, else under `auto`."""
    return contextlib.nullcontext() if is_active() else change_default(BLAS, AUTO)


@hooks.hook("mpi", when=is_active)
def _leave_mpi_unloaded(is_usable: Callable[[], bool]) -> bool:
    """Where mpi4py is installed, DaCe's parser would start MPI to look for communicators that cannot yet exist."""
    return "mpi4py.MPI" in sys.modules and is_usable()


def _replacement(spelling: Spelling, theirs: Any = None) -> Callable[..., Any]:
    """A spelling in the form that DaCe calls. One that returns NotImplemented leaves the call to DaCe's own."""

    def replace(visitor: Any, sdfg: dace.SDFG, state: dace.SDFGState, /, *args: Any, **kwargs: Any) -> Any:
        program = Program.of(visitor)
        with program.located():
            try:
                inspect.signature(spelling).bind(program, *args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{spelling.__name__}() in a compiled program {error}") from None
            try:
                result = spelling(program, *args, **kwargs)
            except NotImplementedError as error:
                raise refusal(program, spelling.__name__, error) from None
            if result is NotImplemented:
                return _left_to_dace(spelling.__name__, theirs)(visitor, sdfg, state, *args, **kwargs)
            if isinstance(result, tuple):
                return tuple(map(program.name, result))
            return program.name(result) if isinstance(result, Value) else [] if result is None else result

    return replace


def _left_to_dace(name: str, theirs: Any) -> Any:
    """DaCe's, with any spelling of a type, and with failures that name the call."""

    def call(visitor: Any, *args: Any, **kwargs: Any) -> Any:
        program = Program.of(visitor)
        if theirs is None:
            raise refusal(program, name)
        try:
            bound = inspect.signature(theirs).bind(visitor, *args, **kwargs)
            if not isinstance(dtype := bound.arguments.get("dtype"), dace.typeclass | None):
                bound.arguments["dtype"] = cpp.typeclass(as_dtype(dtype))
            with program.located():
                return theirs(*bound.args, **bound.kwargs)
        except (TypeError, KeyError, AttributeError, NotImplementedError, AssertionError) as error:
            raise refusal(program, name, str(error).removeprefix(program.where)) from error

    return call


def _reshaping(theirs: Callable[..., Any]) -> Callable[..., Any]:
    """DaCe's reshapes, with arguments that they get right."""

    def reshape(visitor: Any, sdfg: dace.SDFG, state: dace.SDFGState, /, *args: Any, **kwargs: Any) -> Any:
        program = Program.of(visitor)
        with program.located():
            args = rearrangements.reshapable(program, args, kwargs)
        return theirs(visitor, sdfg, hooks.add_state(visitor, "reshape"), *args, **kwargs)

    return reshape


def _elementwise(theirs: Any, find: Callable[..., Any] | None = None) -> Any:
    """DaCe's, with operands that it gets right. For an operator, `find` gives the one for two kinds of data."""

    def apply(visitor: Any, sdfg: dace.SDFG, state: dace.SDFGState, /, *args: Any, **kwargs: Any) -> Any:
        program = Program.of(visitor)
        with program.located():
            operands = lengths.matched(program, args)
        if find is None or any(isinstance(x, str) and x in sdfg.arrays for x in operands):
            operands = [quotients.without_fractions(program, x) for x in operands]
        if find and any(isinstance(x, str) != isinstance(y, str) for x, y in zip(operands, map(unwrap, args))):
            return find(*(type(sdfg.arrays[x]) for x in operands))(visitor, sdfg, visitor.last_block, *operands)
        return theirs(visitor, sdfg, state if operands == list(args) else visitor.last_block, *operands, **kwargs)

    return theirs and apply


def _is_array(class_or_name: Any) -> bool:
    names = [class_or_name] if isinstance(class_or_name, str) else [base.__name__ for base in class_or_name.__mro__]
    return not _ARRAY_CLASSES.isdisjoint(names)


@hooks.hook("function", when=is_active)
def _function(lookup: Callable[..., Any], name: str) -> Any:
    if name.removeprefix("numpy.") in rearrangements.RESHAPES and (theirs := lookup(name)):
        return _reshaping(theirs)
    theirs = lookup(name)
    if name in FUNCTIONS:
        return _replacement(FUNCTIONS[name], theirs)
    if _GIVES_FRACTIONS.match(name):
        theirs = _elementwise(theirs)
    return _left_to_dace(name, theirs) if theirs and name.startswith("numpy.") else theirs


@hooks.hook("method", when=is_active)
def _method(lookup: Callable[..., Any], owner: Any, name: str) -> Any:
    if name in rearrangements.RESHAPES and (theirs := lookup(owner, name)):
        return _reshaping(theirs)
    theirs = lookup(owner, name)
    if not _is_array(owner):
        return theirs
    if name in METHODS:
        return _replacement(METHODS[name], theirs)
    return _left_to_dace(f"ndarray.{name}", theirs) if theirs or python_numbers.is_on() else None


@hooks.hook("parsed call", when=is_active)
def _bare_number(visit: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """DaCe wraps the result of `len(x)` in a list, which the next call would take for one that the user wrote."""
    result = visit(*args, **kwargs)
    is_number = isinstance(result, list) and len(result) == 1 and isinstance(result[0], int | float | sympy.Expr)
    return result[0] if is_number else result


@hooks.hook("attribute", when=is_active)
def _attribute(lookup: Callable[..., Any], owner: Any, name: str) -> Any:
    return _replacement(ATTRIBUTES[name]) if name in ATTRIBUTES and _is_array(owner) else lookup(owner, name)


@hooks.hook("operator", when=is_active)
def _operator(lookup: Callable[..., Any], left: Any, operator: str, otherclass: Any = None) -> Any:
    if operator == "MatMult" and any(_is_array(side) for side in (left, otherclass) if side):
        return _replacement(products.matmul)
    return _elementwise(lookup(left, operator, otherclass), lambda a, b: lookup(a, operator, b))


@hooks.hook("ufunc", when=is_active)
def _ufunc(lookup: Callable[..., Any], ufunc_method: str | None = None) -> Any:
    theirs = lookup(ufunc_method)

    def call(visitor: Any, node: ast.Call, sdfg: dace.SDFG, state: Any, name: str, args: Any, kwargs: Any) -> Any:
        is_conjugation = name in ("conj", "conjugate") and not ufunc_method
        if is_conjugation and len(args) == 1 and not kwargs and str(args[0]) in sdfg.arrays:
            return _replacement(rearrangements.conjugate)(visitor, sdfg, state, *args)
        if (name, ufunc_method) in UFUNC_METHODS and "where" not in kwargs:
            return _replacement(UFUNC_METHODS[name, str(ufunc_method)])(visitor, sdfg, state, *args, **kwargs)
        if ufunc_method:
            method = _left_to_dace(f"numpy.{name}.{ufunc_method}", lambda *x: theirs(*x, name, args, kwargs))
            return method(visitor, node, sdfg, state)
        usual = _elementwise(lambda *x, **options: theirs(x[0], node, x[1], x[2], name, list(x[3:]), options))
        return (_replacement(UFUNCS[name], usual) if name in UFUNCS else usual)(visitor, sdfg, state, *args, **kwargs)

    return theirs and call


@hooks.hook("global attribute", when=is_active)
def _attribute_of_a_global(visit: Callable[..., Any], resolver: Any, node: ast.Attribute) -> Any:
    """DaCe would evaluate `W.T` or `W.dot` for a global array in Python, to a view or a callback."""
    if isinstance(node.value, ast.Call) and getattr(node.value.func, "attr", "") in ("finfo", "iinfo"):
        return resolver.generic_visit(node)
    if node.attr in ("T", "mT") or node.attr in METHODS:
        with contextlib.suppress(SyntaxError):
            is_local = isinstance(node.value, ast.Name) and node.value.id in resolver.current_scope
            if not is_local and dace.dtypes.is_array(astutils.evalnode(node.value, resolver.globals)):
                node.value = resolver.visit(node.value)
                return node
    return visit(resolver, node)
