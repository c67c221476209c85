"""Compiles the calls that a function under `jit` makes to jit functions, DaCe programs and SDFGs."""

from __future__ import annotations

import ast
import builtins
import contextlib
import copy
import inspect
import itertools
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import dace
import numpy as np
import sympy
from dace.frontend.python import astutils
from dace.frontend.python.parser import DaceProgram

from ..interpreter import prelude, tasklets
from ..interpreter.flow import Interpreter
from ..interpreter.operations import is_of_dace
from ..interpreter.source import free_names
from ..ir import formulas
from ..ir.formulas import INDEX, Load
from ..ir.integers import expanded
from ..ir.memory import Buffer, View
from ..ir.operations import Point, Subgraph
from ..nodes.node import nodes_of
from ..planning.extents import Extent, dense_strides, is_fixed, plain
from ..sdfg import cpp
from ..spellings.broadcasting import stored
from ..spellings.numbers import formula_of
from ..spellings.values import Array, Scalar
from ..transformations.lift import lift
from .layouts import written_arrays

_numbers = itertools.count()


def extent_of(value: Any) -> Extent:
    """A size or stride of a DaCe descriptor, as an extent."""
    return plain(getattr(value, "expr", value))


def declarations(function: Any, signature: inspect.Signature) -> dict[str, Any]:
    """The parameters' DaCe annotations. Annotations for type checkers, such as `np.ndarray` or `float`, are ignored."""
    found = {}
    for name, parameter in signature.parameters.items():
        annotation = parameter.annotation
        if isinstance(annotation, str):
            with contextlib.suppress(Exception):
                annotation = eval(annotation, function.__globals__, inspect.getclosurevars(function).nonlocals)
        if isinstance(annotation, dace.typeclass):
            annotation = dace.data.Scalar(annotation)
        if annotation is dace.compiletime or isinstance(annotation, dace.data.Array | dace.data.Scalar):
            found[name] = annotation
    return found


def needs_dace(callee: Any) -> bool:
    """Whether the callee is a `dace.program` that uses a DaCe feature which Python cannot run, such as C++."""
    if not isinstance(callee, DaceProgram):
        return False
    scope = {**callee.f.__globals__, **inspect.getclosurevars(callee.f).nonlocals}

    def found(node: ast.AST) -> Any:
        """The object that a name, or an attribute of one of DaCe's modules, stands for."""
        if isinstance(node, ast.Attribute) and _comes_from_dace(owner := found(node.value)):
            return getattr(owner, node.attr, dace.SDFG) if isinstance(owner, types.ModuleType) else None
        return scope.get(node.id) if isinstance(node, ast.Name) else None

    nodes = [node for statement in astutils.function_to_ast(callee.f)[0].body[0].body for node in ast.walk(statement)]
    loops = (node.iter for node in nodes if isinstance(node, ast.For))
    interpreted: set[ast.AST] = {loop.value for loop in loops if isinstance(loop, ast.Subscript)}
    names = {*scope, *vars(builtins), *callee.f.__code__.co_varnames, *callee.f.__code__.co_cellvars}
    names.update(node.arg for node in nodes if isinstance(node, ast.arg))
    for node in nodes:
        if isinstance(node, ast.Call) and is_of_dace(found(node.func), *prelude.OF_DACE):
            interpreted.add(node.func)
        elif isinstance(node, ast.With) and (tasklet := tasklets.as_function(node)) and free_names(tasklet) <= names:
            interpreted.update(x for x in ast.walk(node.items[0]) if found(x) is dace.tasklet)
    plain_kinds = types.ModuleType | dace.typeclass | sympy.Expr | DaceProgram | dace.SDFG
    others = (found(node) for node in nodes if node not in interpreted)
    return any(_comes_from_dace(x) and not isinstance(x, plain_kinds) for x in others)


def _comes_from_dace(value: Any) -> bool:
    module = value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", None)
    return isinstance(module, str) and module.partition(".")[0] == "dace"


def call_graph(it: Interpreter, callee: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Compile a call of a jit function, a `dace.program` or an SDFG. A function is inlined unless it needs DaCe."""
    callee = getattr(callee, "wrapped", callee)  # Unwrap a jit function.
    if isinstance(callee, dace.SDFG):
        return _call_sdfg(it, copy.deepcopy(callee), {**dict(zip(callee.arg_names, args)), **kwargs})
    function = callee.f if isinstance(callee, DaceProgram) else callee
    if hasattr(type(function), "__sdfg__"):
        raise NotImplementedError(f"a {type(function).__name__} cannot be called here; call its SDFG")
    if not isinstance(function, types.FunctionType):
        return it.call(function, args, kwargs)
    signature = inspect.signature(function, follow_wrapped=False)
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values())
    named = {} if takes_any else {name: x for name, x in kwargs.items() if name not in signature.parameters}
    bound = signature.bind(*args, **{name: x for name, x in kwargs.items() if name not in named})
    declared = declarations(function, signature)
    if needs_dace(callee):
        bound.apply_defaults()
        return _call_program(it, callee, bound.arguments, declared, named)
    with _with_symbols(it, declared, bound.arguments, named):
        for name, value in bound.arguments.items():
            if isinstance(data := declared.get(name), dace.data.Scalar) and not isinstance(value, Array):
                bound.arguments[name] = it.call(data.dtype.as_numpy_dtype().type, [value], {})
        return it.call(function, list(bound.args), bound.kwargs)


@contextlib.contextmanager
def _with_symbols(
    it: Interpreter, declared: Mapping[str, Any], given: Mapping[str, Any], named: Mapping[str, Any]
) -> Iterator[None]:
    """Bind the callee's symbols to the extents of its arguments, and check those against its declarations."""
    builder, known = it.builder, it.outside.symbols
    arrays = {name: data for name, data in declared.items() if isinstance(data, dace.data.Array) and name in given}
    symbols = {name: builder.symbol(formulas.cast(formula_of(value), INDEX)) for name, value in named.items()}
    for name, data in arrays.items():
        dtype, array = data.dtype.as_numpy_dtype(), given[name]
        if not isinstance(array, Array) or (array.dtype, max(1, array.ndim)) != (dtype, len(data.shape)):
            raise TypeError(f"argument {name} must be an array of {dtype} with the shape {data.shape}")
        for symbol, extent in zip((*data.shape, *data.strides), (*array.shape, *array.view.strides)):
            if isinstance(symbol, sympy.Symbol) and (symbol in data.shape or not _is_a_size(symbol, arrays.values())):
                symbols.setdefault(symbol.name, extent)
    outer = {name: known[name] for name in symbols if name in known}
    known.update(symbols)
    try:
        for name, data in arrays.items():
            for axis, (wanted, extent) in enumerate(zip(_extents(it, data.shape), given[name].shape)):
                message = f"axis {axis} of argument {name} has size {{}}, but is declared with size {{}}"
                builder.check(builder.equal(extent, wanted), ValueError, message, extent, wanted)
        yield
    finally:
        for name in symbols:
            del known[name]
        known.update(outer)


def _is_a_size(symbol: sympy.Symbol, arrays: Iterable[dace.data.Array]) -> bool:
    """Whether the symbol occurs in the shape of any of the arrays."""
    return any(symbol in sympy.sympify(extent_of(n)).free_symbols for data in arrays for n in data.shape)


def _extents(it: Interpreter, values: Iterable[Any]) -> tuple[Extent, ...]:
    return tuple(expanded(it.outside.extent(extent_of(value))) for value in values)


def _call_program(
    it: Interpreter,
    program: DaceProgram,
    given: Mapping[str, Any],
    declared: Mapping[str, Any],
    named: Mapping[str, Any],
) -> Any:
    """Let DaCe's parser make the program's SDFG for these arguments, and call that."""

    def described(name: str, value: Any) -> Any:
        if isinstance(declared.get(name), dace.data.Data):
            return declared[name]
        if isinstance(value, Array):
            shape = [n if is_fixed(n) else dace.symbol(f"__ln_size{next(_numbers)}", dace.int64) for n in value.shape]
            return dace.data.Array(cpp.typeclass(value.dtype), shape or [1])
        return dace.data.Scalar(cpp.typeclass(value.dtype)) if isinstance(value, Scalar) else value

    sdfg = program.to_sdfg(**{name: described(name, value) for name, value in given.items()})
    if callbacks := [name for name, dtype in sdfg.symbols.items() if isinstance(dtype, dace.callback)]:
        names = ", ".join(program.resolver.callbacks.get(name, [name])[0] for name in callbacks)
        raise NotImplementedError(f"DaCe cannot compile the call of {names} in {program.f.__name__}")
    closure = {name: it.outside.imported(x) for name, x in program.__sdfg_closure__().items() if name in sdfg.arrays}
    taken = {name: x for name, x in given.items() if name in sdfg.arrays or name in sdfg.symbols}
    return _call_sdfg(it, sdfg, {**taken, **closure, **named})


def _call_sdfg(it: Interpreter, sdfg: dace.SDFG, given: Mapping[str, Any]) -> Any:
    """Emit the SDFG as a Subgraph, with copies of the arguments whose strides differ. Returns its results."""
    lift(sdfg)
    for node, state in nodes_of(sdfg):
        node.declare_reads(state)
    builder, arrays = it.builder, {name: data for name, data in sdfg.arrays.items() if not data.transient}
    results = sorted((name for name in arrays if name.startswith("__return")), key=lambda name: (len(name), name))
    if missing := sorted(arrays.keys() - given.keys() - {*results}):
        raise TypeError(f"{sdfg.name}() lacks the argument {missing[0]}")
    if unknown := sorted(given.keys() - arrays.keys() - sdfg.symbols.keys()):
        raise TypeError(f"{sdfg.name}() got an unexpected keyword argument {unknown[0]!r}")
    written = written_arrays(sdfg) & {name for name, data in arrays.items() if isinstance(data, dace.data.Array)}
    buffers, copies = dict[str, Buffer](), dict[str, View]()
    with _with_symbols(it, arrays, given, {name: x for name, x in given.items() if name not in arrays}):
        for name, data in arrays.items():
            dtype = data.dtype.as_numpy_dtype()
            if isinstance(data, dace.data.Scalar):
                variable: Any = builder.variable(formulas.cast(formula_of(given[name]), dtype))
                buffers[name] = variable.source.buffer
                continue
            if name in written and name in given and not given[name].is_writable:
                raise ValueError(f"argument {name} is read-only, but {sdfg.name} writes to it")
            view = stored(given[name]).with_rank(len(data.shape)) if name in given else None
            buffers[name], is_copy = _laid_out(it, view, dtype, _extents(it, data.shape), _extents(it, data.strides))
            if view and is_copy and name in written:
                copies[name] = view
        symbols = {name: _extents(it, [dace.symbol(name)])[0] for name in sorted(sdfg.free_symbols)}
    builder.emit(Subgraph(sdfg, buffers, frozenset(written), symbols))
    for name, view in copies.items():
        builder.compute(view, Load(buffers[name].whole, view.dtype))
    returned = tuple(Array(builder, buffers[name].whole) for name in results)
    return None if not results else returned[0] if results == ["__return"] else returned


def _laid_out(
    it: Interpreter, view: View | None, dtype: np.dtype, shape: tuple[Extent, ...], strides: tuple[Extent, ...]
) -> tuple[Buffer, bool]:
    """A buffer with these strides for an argument's view or for a result, and whether the buffer is a copy."""
    builder = it.builder
    if view and all(n == 1 or expanded(a - b) == 0 for n, a, b in zip(view.shape, view.strides, strides)):
        if view == view.buffer.whole:
            return view.buffer, False
        builder.emit(Point(reference := Buffer(builder.name("r"), "reference", dtype, view.shape, strides), view))
        return reference, False
    if any(n != 1 and expanded(a - b) != 0 for n, a, b in zip(shape, strides, dense_strides(shape))):
        raise NotImplementedError(f"the graph needs an array with the strides {strides}; pass one that has them")
    dense = builder.temporary(view.shape if view else shape, dtype)
    if view:
        builder.compute(dense, Load(view, dtype))
    return dense.buffer, True
