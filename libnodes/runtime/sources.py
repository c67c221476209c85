"""What `jit` wraps, and how it becomes a graph."""

from __future__ import annotations

import ast
import contextlib
import copy
import functools
import inspect
import io
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import dace
import numpy as np
from dace.frontend.python import astutils
from dace.frontend.python.parser import DaceProgram

from ..frontend.core import python_numbers
from ..frontend.indices import lengths
from ..sdfg import cpp
from ..sdfg.distribution import is_distributed
from ..planning.dtypes import ALL_TYPES
from . import values

Parameter = inspect.Parameter


@dataclass(frozen=True)
class Constant:
    """An argument whose value is compiled in. The text tells `(1,)` from `(1.0,)`."""

    value: Any
    text: str


@dataclass(frozen=True)
class Number:
    dtype: np.dtype
    is_python: bool  # Then it takes the type of the array that it meets.


@dataclass(frozen=True)
class Array:
    dtype: np.dtype
    shape: tuple[Any, ...]
    strides: tuple[Any, ...] | None = None  # Row-major, unless an annotation says otherwise.


Kind = Constant | Number | Array


@dataclass
class Graph:
    """A program before any transformation."""

    sdfg: dace.SDFG
    scalar_results: set[str] = field(default_factory=set)  # DaCe makes them arrays of one element.
    closure: dict[str, Any] = field(default_factory=dict)  # The global arrays that it uses.


class NeedsConstantIntegers(Exception):
    """An integer argument is used where DaCe must know its value, as an axis, an index or a result's extent."""


class Source:
    name: str
    signature: inspect.Signature
    declared: Mapping[str, Any]  # Descriptors, and dace.compiletime.
    takes_constants = False

    def parse(self, kinds: Mapping[str, Kind]) -> Graph:
        raise NotImplementedError

    def kind(self, name: str, value: Any, integers_are_constant: bool) -> Kind:
        declared = self.declared.get(name)
        if declared is dace.compiletime or (values.is_constant(value) and not isinstance(declared, dace.data.Scalar)):
            if values.is_array(value):
                raise TypeError(f"argument {name} is declared as dace.compiletime, which an array cannot be")
            return Constant(value, repr(value))
        dtype = value.dtype.newbyteorder("=") if hasattr(value, "dtype") else np.dtype(type(value))
        if not name.isascii():
            raise TypeError(f"argument {name} needs a name of ASCII letters, digits and _, as all of DaCe's data do")
        if dtype not in ALL_TYPES:
            raise TypeError(f"argument {name} has the type {dtype}, which jit cannot compile")
        if isinstance(declared, dace.data.Array):
            if not values.is_array(value) or dtype != declared.dtype.as_numpy_dtype():
                given = f"an array of {dtype}" if values.is_array(value) else "a scalar"
                raise TypeError(
                    f"argument {name} is {given}, but is declared as an array of {declared.dtype.to_string()}"
                )
            return Array(dtype, tuple(declared.shape), tuple(declared.strides))
        if values.is_array(value):
            if declared is not None:
                raise TypeError(f"argument {name} is an array, but is declared as a scalar")
            return Array(dtype, value.shape)
        # DaCe counts only a constant index from the end.
        if dtype.kind in "iu" and (integers_are_constant or (value < 0 and declared is None)) and self.takes_constants:
            return Constant(value, repr(value))
        if declared is None:
            return Number(dtype, is_python=not isinstance(value, np.generic))
        if not np.can_cast(dtype, target := declared.dtype.as_numpy_dtype(), "same_kind") and dtype.kind != "i":
            raise TypeError(f"argument {name} is a {dtype}, but is declared as {target}")
        return Number(target, is_python=False)

    @property
    def changed_in_place(self) -> set[str]:
        """The names that its own statements write through."""
        return set()


class GraphSource(Source):
    def __init__(self, sdfg: dace.SDFG) -> None:
        self.sdfg, self.name = copy.deepcopy(sdfg), sdfg.name
        given = {n: a for n, a in sdfg.arrays.items() if not a.transient and not n.startswith("__return")}
        positional = [name for name in sdfg.arg_names if name in given]
        self.declared = given
        self.signature = inspect.Signature(
            [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in positional]
            + [Parameter(name, Parameter.KEYWORD_ONLY) for name in given if name not in positional]
        )

    def parse(self, kinds: Mapping[str, Kind]) -> Graph:
        for name, kind in kinds.items():
            if isinstance(kind, Constant):
                raise TypeError(f"argument {name} of an SDFG must be an array or a number, not {kind.text}")
        return Graph(copy.deepcopy(self.sdfg))


class FunctionSource(Source):
    takes_constants = True

    def __init__(self, function: Callable[..., Any]) -> None:
        if not isinstance(function, types.FunctionType) or function.__name__ == "<lambda>":
            raise TypeError(f"jit needs a function made with `def`, a dace.program or an SDFG, not {function!r}")
        self.function, self.name = function, function.__name__
        self.signature = inspect.signature(function, follow_wrapped=False)
        if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in self.signature.parameters.values()):
            raise TypeError(f"jit cannot compile {self.name}, which takes *args or **kwargs")
        if next(iter(self.signature.parameters), None) == "self":
            raise TypeError(f"jit cannot compile the method {function.__qualname__}; move its work to a function")
        annotations = {name: self._declaration(p.annotation) for name, p in self.signature.parameters.items()}
        self.declared = {name: declared for name, declared in annotations.items() if declared is not None}
        if any(isinstance(data, dace.data.Array) and is_distributed(data) for data in self.declared.values()):
            raise TypeError(f"{self.name} takes distributed matrices; run it as a libnodes.distributed.Program")

    @functools.cached_property
    def changed_in_place(self) -> set[str]:
        nodes = list(ast.walk(astutils.function_to_ast(self.function)[0]))
        targets: list[ast.expr] = [node.target for node in nodes if isinstance(node, ast.AugAssign)]
        targets += [node.value for node in nodes if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)]
        targets += [node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == "out"]
        return {target.id for target in targets if isinstance(target, ast.Name)}

    def parse(self, kinds: Mapping[str, Kind]) -> Graph:
        if not any(isinstance(kind, Number) and kind.dtype.kind in "iu" for kind in kinds.values()):
            return self._parse(kinds)
        try:
            with contextlib.redirect_stdout(io.StringIO()):  # DaCe prints each failure.
                graph = self._parse(kinds)
        except Exception as error:
            raise NeedsConstantIntegers from error
        arrays = graph.sdfg.arrays
        known = {str(symbol) for name in kinds if name in arrays for symbol in arrays[name].free_symbols}
        needed = {str(symbol) for name in arrays if name.startswith("__return") for symbol in arrays[name].free_symbols}
        # DaCe makes a symbol of a scalar in an index, which it then neither wraps, clips nor checks.
        is_index = any(name.startswith("__sym_") for sdfg in graph.sdfg.all_sdfgs_recursive() for name in sdfg.symbols)
        if is_index or not (needed - known).isdisjoint(kinds):
            raise NeedsConstantIntegers
        return graph

    def _parse(self, kinds: Mapping[str, Kind]) -> Graph:
        original = self.function
        title = self.name if self.name.isascii() else "function"
        function = types.FunctionType(original.__code__, original.__globals__, title, None, original.__closure__)
        function.__annotations__ = {name: self._annotation(name, kind) for name, kind in kinds.items()}
        given = {
            name: kind.value if isinstance(kind, Constant) else function.__annotations__[name]
            for name, kind in kinds.items()
        }
        call = inspect.BoundArguments(self.signature, given)
        program = dace.program(function)
        with python_numbers.as_in_numpy(), lengths.returnable():
            sdfg = program.to_sdfg(*call.args, **call.kwargs, simplify=False)
        if callbacks := [name for name, dtype in sdfg.symbols.items() if isinstance(dtype, dace.callback)]:
            names = ", ".join(program.resolver.callbacks.get(name, [name])[0] for name in callbacks)
            raise NotImplementedError(f"jit cannot compile the call of {names} in {self.name}")
        closure = {name: value for name, value in program.__sdfg_closure__().items() if name in sdfg.arrays}
        return Graph(sdfg, _scalar_results(sdfg), closure)

    def _annotation(self, name: str, kind: Kind) -> Any:
        if isinstance(kind, Constant):
            return dace.compiletime
        if isinstance(kind, Number):
            scalar = dace.data.Scalar(cpp.typeclass(kind.dtype))
            return python_numbers.marked(scalar) if kind.is_python else scalar
        return dace.data.Array(cpp.typeclass(kind.dtype), kind.shape, strides=kind.strides)

    def _declaration(self, annotation: Any) -> Any:
        """DaCe's annotations count; those for type checkers, such as `np.ndarray` or `float`, do not."""
        if isinstance(annotation, str):
            with contextlib.suppress(Exception):
                annotation = eval(
                    annotation, self.function.__globals__, inspect.getclosurevars(self.function).nonlocals
                )
        if isinstance(annotation, dace.typeclass):
            return dace.data.Scalar(annotation)
        is_declaration = annotation is dace.compiletime or isinstance(annotation, dace.data.Array | dace.data.Scalar)
        return annotation if is_declaration else None


def source_of(wrapped: Any) -> Source:
    if isinstance(wrapped, dace.SDFG):
        return GraphSource(wrapped)
    return FunctionSource(wrapped.f if isinstance(wrapped, DaceProgram) else wrapped)


def _scalar_results(sdfg: dace.SDFG) -> set[str]:
    """Those that a `return` statement fills from a scalar or a constant."""
    return {
        edge.dst.data
        for state in sdfg.states()
        for edge in state.edges()
        if isinstance(edge.src, dace.nodes.Tasklet) and edge.src.label.startswith("assign_")
        if isinstance(edge.dst, dace.nodes.AccessNode) and edge.dst.data.startswith("__return")
        if sdfg.arrays[edge.dst.data].shape == (1,) and state.entry_node(edge.src) is None
        if all(isinstance(sdfg.arrays[read.data.data], dace.data.Scalar) for read in state.in_edges(edge.src))
    }
