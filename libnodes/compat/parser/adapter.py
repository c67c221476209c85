"""The adapter between DaCe's parser and the spellings. It converts operands to values, and results to DaCe's names.

A call's operations are kept pending, with two empty states to mark their place, until the statement ends. So the
statement's assignment can still redirect their result.
"""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import dace
import numpy as np
import sympy
from dace.frontend.python.common import StringLiteral

from ...ir.builder import NeedsValue
from ...ir.formulas import Integer, Load
from ...ir.integers import expanded, size_of
from ...ir.memory import Buffer, View
from ...ir.operations import Line, Operation
from ...planning.extents import is_fixed
from ...spellings.broadcasting import copied
from ...spellings.conversion import as_array
from ...spellings.values import Array, Scalar, number
from .. import hooks
from .builder import ParserBuilder
from .containers import ParsedContainers

#: It is on while DaCe parses a function that is called inside a map.
called_in_map = hooks.Switch()
_NUMPY_ERRORS = (np.exceptions.AxisError, np.linalg.LinAlgError, ValueError, TypeError, IndexError, OverflowError)


class SingleResult(list):
    """The one result of a call, which DaCe wraps in a list."""


class NameTuple(list):
    """The container names of a tuple that a spelling has returned."""

    def __init__(self, items: Iterable[Any], fields: tuple[str, ...] = ()) -> None:
        super().__init__(items)
        self.fields = fields  # The field names, if it is a named tuple.


class ListOfOne(str):
    """An argument `[x]`, which DaCe would pass exactly as it passes `x`."""


@dataclass
class PendingStep:
    """The pending operations of one call, and the empty state after which they go."""

    state: dace.SDFGState
    line: Line
    body: list[Operation] = field(default_factory=list)


class Adapter:
    """Our state for DaCe's visitor of one function, or of the body of one map."""

    def __init__(self, visitor: Any) -> None:
        self.visitor, self.sdfg = visitor, visitor.sdfg
        self.builder = ParserBuilder(bool(visitor.map_symbols) or called_in_map.is_on())
        self.containers = ParsedContainers(visitor, self.builder)
        self.steps: list[PendingStep] = []
        #: For each mirror's name, the view of which the mirror is a copy. See mirrors.py.
        self.mirrors: dict[str, Array] = {}
        #: The results of this statement's calls. A value is true while DaCe holds the result, and false once a spelling
        #: has consumed it.
        self.results: dict[str, bool] = {}
        #: The variables that hold tuples of arrays, which DaCe cannot represent.
        self.tuples: dict[str, NameTuple] = {}
        #: The variables that `naming.withhold` has hidden from DaCe, and their containers.
        self.withheld: dict[str, str] = {}
        self._taken: list[str] = []  # The containers that the current call has taken as operands.

    @classmethod
    def of(cls, visitor: Any) -> Adapter:
        if not hasattr(visitor, "libnodes_adapter"):
            visitor.libnodes_adapter = cls(visitor)
        adapter: Adapter = visitor.libnodes_adapter
        return adapter

    @property
    def line(self) -> Line:
        """The line on which the expression that is being parsed starts."""
        stack = self.visitor.current_ast_stack
        is_expression = stack and isinstance(stack[-1], ast.expr) and hasattr(stack[-1], "lineno")
        number = stack[-1].lineno if is_expression else self.visitor.current_lineinfo.start_line
        return Line(self.visitor.filename, number)

    def run(self, work: Callable[[], Any]) -> Any:
        """Run `work`, which calls `value` and spellings, and convert its result for DaCe.

        If it raises, the graph's meaning is unchanged, so the call can still be left to DaCe.
        """
        self.builder.start(line := self.line)
        self._taken = []
        with _located(line):
            result = self._exported(work())
        self.results.update((name, False) for name in self._taken if name in self.results and not self.variables(name))
        if self.builder.place.body:
            self.steps.append(PendingStep(self.visitor._add_state("spelling"), line, self.builder.place.body))
        # DaCe may add nodes to the last state, so the step's state must not be the last.
        self.visitor._add_state("after_spelling")
        return result

    # Questions about DaCe's names.

    def is_array(self, given: Any) -> bool:
        """Whether `given` names an array of numbers with at least one axis."""
        data: Any = self.sdfg.arrays.get(given) if isinstance(given, str) else None
        return isinstance(data, dace.data.Array) and _holds_numbers(data) and bool(self.containers.buffer(given).shape)

    def root(self, name: str) -> str:
        """The container that a name refers to, through any chain of DaCe's views."""
        while name in self.visitor.views:
            name = self.visitor.views[name][0]
        return name

    def variables(self, name: str) -> list[str]:
        """The user's names for a container."""
        return [variable for variable, bound in self.visitor.variables.items() if bound == name and variable != name]

    # Conversions from DaCe's operands.

    def value(self, given: Any) -> Any:
        """Convert an operand of DaCe's to a value. Raises NotImplementedError for a stream, a structure and so on."""
        if isinstance(given, SingleResult):
            return self.value(given[0])
        if isinstance(given, ListOfOne):
            return [self.value(str(given))]
        if isinstance(given, list | tuple):
            return (list if type(given) is list else tuple)(map(self.value, given))
        if isinstance(given, StringLiteral):
            return given.value
        if isinstance(given, dace.typeclass):
            return given.as_numpy_dtype()
        if isinstance(given, str):
            return self._named(given)
        return self._symbolic(given) if isinstance(given, sympy.Basic) else given

    def _named(self, name: str) -> Any:
        if name not in self.sdfg.arrays:
            if name in self.sdfg.symbols:
                return self._symbolic(dace.symbol(name, self.sdfg.symbols[name]))
            return {"bool": bool, "int": int, "float": float, "complex": complex}.get(name, name)
        data = self.sdfg.arrays[name]
        if not _holds_numbers(data):
            raise NotImplementedError(f"{name} is not an array of numbers; if it comes from Python, annotate its type")
        self._taken.append(name)
        self.builder.on_gpu |= data.storage is dace.StorageType.GPU_Global
        buffer = self.containers.buffer(name)
        if buffer.kind == "variable":
            return Scalar(self.builder, Load(buffer.whole, buffer.dtype))
        array = self.mirrors.get(name, Array(self.builder, buffer.whole))
        for extent in array.shape:
            self.builder.facts.assume(extent)
        return array

    def _symbolic(self, given: sympy.Basic) -> Any:
        """Convert a SymPy expression. A symbolic value that is not an integer is computed into a new scalar."""
        if given.is_Integer:
            return int(given)
        if given.is_number and isinstance(given, sympy.Expr):
            return float(given) if given.is_extended_real else complex(given)
        types = [getattr(symbol, "dtype", dace.int64) for symbol in given.free_symbols]
        if getattr(given, "is_integer", False) and all(x in dace.dtypes.INTEGER_TYPES for x in types):
            return number(self.builder, self.containers.integer(given))
        dtype = dace.bool_ if given.is_Relational or given.is_Boolean else dace.float64
        name, _ = self.sdfg.add_scalar(
            "number", types[0] if given.is_Symbol else dtype, transient=True, find_new_name=True
        )
        state = self.visitor._add_state("number")
        as_reals = {x: sympy.Function("dace.float64")(x) for x in given.free_symbols if not given.is_Symbol}
        tasklet = state.add_tasklet(
            "number", {}, {"__y": None}, f"__y = {dace.symbolic.symstr(given.xreplace(as_reals))}"
        )
        state.add_edge(tasklet, "__y", state.add_write(name), None, dace.Memlet(f"{name}[0]"))
        buffer = self.containers.buffer(name)
        return Scalar(self.builder, Load(buffer.whole, buffer.dtype), is_weak=buffer.dtype == float)

    # Conversions to DaCe's names.

    def _exported(self, result: Any) -> Any:
        """Convert a spelling's result for DaCe's parser, to a container's name, a symbolic integer or a tuple."""
        if isinstance(result, list | tuple):
            items = list(map(self._exported, result))
            has_names = any(isinstance(x, str | NameTuple) for x in items)
            return NameTuple(items, getattr(result, "_fields", ())) if has_names else tuple(items)
        if isinstance(result, np.ndarray):
            result = as_array(self.builder, result)
        if isinstance(result, Scalar) and isinstance(result.formula, Integer):
            return self.containers.extent(result.formula.value)
        if isinstance(result, Scalar) or (isinstance(result, Array) and not result.ndim):
            return self._number(result.formula if isinstance(result, Scalar) else result.element)
        return self._array(result) if isinstance(result, Array) else result

    def _number(self, formula: Any) -> str:
        """Store a number in a new container, and return its name.

        DaCe binds a variable to the very container that it is given, so an existing one cannot be reused.
        """
        buffer = formula.source.buffer if isinstance(formula, Load) else None
        if buffer is None or buffer.shape or buffer in self.containers.names:
            formula = self.builder.variable(formula)
        return self._result(formula.source.buffer)

    def _result(self, buffer: Buffer) -> str:
        """The name of a buffer's container. A new container is noted as a result that DaCe now holds."""
        is_new = buffer not in self.containers.names
        name = self.containers.name(buffer)
        if is_new or name in self.results:
            self.results[name] = True
            self._taken = [taken for taken in self._taken if taken != name]
        return name

    def _array(self, array: Array) -> str:
        """The name of a container for an array: its own, a View of DaCe's, or else a mirror (see mirrors.py)."""
        view, buffer = array.view, array.view.buffer
        if array.part is None and array.is_writable and buffer.shape and buffer not in self.builder.conjugates:
            if view == buffer.whole:
                return self._result(buffer)
            if subset := self._subset(view):
                return self._view(view, subset)
        name = self._result(copied(array, order="C").view.buffer)
        self.mirrors[name] = array
        return name

    def _subset(self, view: View) -> dace.subsets.Range | None:
        """The subset for a View of DaCe's, or None if DaCe cannot express this view.

        DaCe's passes handle only ascending slices, and reshapes of whole arrays.
        """
        buffer, extent = view.buffer, self.containers.extent
        if view.walks is None:
            is_all = view.offset == 0 and expanded(size_of(view.shape) - size_of(buffer.shape)) == 0
            is_reshape = is_all and view.is_row_major and buffer.whole.is_row_major
            return dace.subsets.Range([(0, extent(n) - 1, 1) for n in buffer.shape]) if is_reshape else None
        walks: list[Any] = [(walk, n) for walk, n in zip(view.walks, view.shape) if n != 1]
        if not all(walk and is_fixed(walk[1]) and walk[1] > 0 for walk, _ in walks):
            return None
        if (axes := [walk[0] for walk, _ in walks]) != sorted(axes):
            return None
        ranges = [(start, start, 1) for start in map(extent, view.corner)]
        for (axis, step), count in walks:
            ranges[axis] = ranges[axis][0], ranges[axis][0] + (extent(count) - 1) * step, step
        return dace.subsets.Range(ranges)

    def _view(self, view: View, subset: dace.subsets.Range) -> str:
        base, extent = self._result(view.buffer), self.containers.extent
        data, shape = self.sdfg.arrays[base], list(map(extent, view.shape))
        strides = [extent(stride) if stride != 0 else 1 for stride in view.strides]
        options = {"total_size": 0 if 0 in shape else None, "find_new_name": True}
        name, _ = self.sdfg.add_view(base.replace(".", "_"), shape, data.dtype, data.storage, strides, **options)
        whole = None if view.walks is None else dace.subsets.Range([(0, n - 1, 1) for n in shape])
        self.visitor.views[name] = base, dace.Memlet(data=base, subset=subset, other_subset=whole)
        self.visitor.variables[name] = name
        return name


def unwrapped(given: Any) -> Any:
    return given[0] if isinstance(given, SingleResult) else given


def _holds_numbers(data: Any) -> bool:
    is_plain = isinstance(data, dace.data.Array | dace.data.Scalar) and type(data.dtype) is dace.typeclass
    return is_plain and (data.dtype.as_numpy_dtype().kind in "biufc" or data.dtype == dace.bfloat16)


@contextlib.contextmanager
def _located(line: Line) -> Iterator[None]:
    """Put the source line in front of NumPy's kinds of error, and of refusals."""
    try:
        yield
    except NeedsValue as need:
        raise NotImplementedError(f"{line}: {need.what} must be known when the program is compiled") from None
    except (*_NUMPY_ERRORS, NotImplementedError) as error:
        kind = next(kind for kind in (*_NUMPY_ERRORS, NotImplementedError) if isinstance(error, kind))
        raise kind(f"{line}: {error}").with_traceback(error.__traceback__) from None
