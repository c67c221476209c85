"""Arrays whose elements are each given by a formula, as plain maps that DaCe can fuse with their neighbours."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import dace
import numpy as np
import sympy
from dace.symbolic import symstr

from .. import dace_hooks
from ..graph import cpp
from ..graph.late_results import is_late
from ..graph.operand import canonical
from ..graph.tasklets import convert, literal
from ..planning.contraction import Shape
from ..planning.dtypes import promote
from ..planning.extents import Extent, Requirement, equal, is_fixed, plain
from . import python_numbers
from .program import Program, Value, unwrap

Term = Any  # A Value, a number or a symbolic expression.


class Point:
    """One element of a map. It collects what the formula reads."""

    def __init__(self, rank: int) -> None:
        self.indices = [dace.symbol(f"__i{axis}", dace.int64) for axis in range(rank)]
        self.inputs: dict[str, dace.Memlet] = {}
        self.values: list[Value] = []

    def read(self, term: Term, dtype: np.dtype | None = None, indices: Sequence[Any] | None = None) -> str:
        """Code for a term's element, converted. Without indices the term is broadcast."""
        if not isinstance(term, Value):
            return literal(term, dtype or np.asarray(example(term)).dtype)
        if indices is None:
            own = self.indices[len(self.indices) - term.ndim :]
            indices = [0 if extent == 1 else index for index, extent in zip(own, term.shape)]
        name = f"__x{len(self.inputs)}"
        self.inputs[name] = _memlet(term, indices)
        self.values.append(term)
        if None in indices and term.shape[indices.index(None)] != 1:
            axis = indices.index(None)
            is_flipped = term.arrangement.axes[axis] in term.arrangement.flipped
            name += f"[{symstr(term.shape[axis] - 1)} - __at]" if is_flipped else "[__at]"
        return convert(name, term.dtype, dtype or term.dtype)


#: Gives an expression, after any lines that prepare for it. It reads an axis whose index is None at its own `__at`.
Formula = Callable[[Point], str]


def computed(program: Program, name: str, shape: Shape, dtype: np.dtype, formula: Formula) -> Value:
    point = Point(len(shape))
    code = formula(point)
    result = program.temporary(shape, dtype, point.values)
    _add_map(program, name, shape, point, code, _memlet(result, point.indices))
    return result


def write(
    program: Program, name: str, shape: Shape, formula: Formula, target: Value, at: Callable[..., Sequence[Any]]
) -> None:
    """For each point of the shape, write the target's element whose indices `at` makes of the point's."""
    point = Point(len(shape))
    _add_map(program, name, shape, point, formula(point), _memlet(target, at(*point.indices)))


def _add_map(program: Program, name: str, shape: Shape, point: Point, code: str, output: dace.Memlet) -> None:
    if 0 in shape:
        return
    state = dace_hooks.add_state(program.visitor, name)
    *lines, result = code.split("\n")
    code = "\n".join([*lines, f"__y = {result}"])
    if shape:
        ranges = {index.name: dace.subsets.Range([(0, n - 1, 1)]) for index, n in zip(point.indices, shape)}
        state.add_mapped_tasklet(
            name, ranges, point.inputs, code, {"__y": output}, external_edges=True, debuginfo=program.line
        )
    else:
        tasklet = state.add_tasklet(name, dict.fromkeys(point.inputs), {"__y": None}, code)
        for connector, memlet in point.inputs.items():
            state.add_edge(state.add_read(memlet.data), None, tasklet, connector, memlet)
        state.add_edge(tasklet, "__y", state.add_write(output.data), None, output)
    dace_hooks.add_state(program.visitor, f"after_{name}")  # DaCe may add to the last state.


def _memlet(value: Value, indices: Sequence[Any]) -> dace.Memlet:
    ranges = [(0, 0, 1)] * max(1, value.ndim)
    for axis, index, extent in zip(value.arrangement.axes, indices, value.shape):
        if index is not None and axis in value.arrangement.flipped:
            index = extent - 1 - index
        ranges[axis] = (0, extent - 1, 1) if index is None else (index, index, 1)
    return dace.Memlet(data=value.name, subset=dace.subsets.Range(ranges))


def as_term(program: Program, given: Any) -> Term:
    """An argument as DaCe passes it. A number stays one, so that it can be written into the code."""
    given = unwrap(given)
    if isinstance(given, str) and given in program.sdfg.symbols:
        return dace.symbol(given, program.sdfg.symbols[given])
    if isinstance(given, sympy.logic.boolalg.BooleanAtom):
        return bool(given)
    is_number = isinstance(given, numbers.Number | np.generic | sympy.Basic)
    return given if is_number else program.unconjugated(given)


def broadcast(program: Program, value: Value, shape: Shape) -> Value:
    if value.ndim > len(shape) or any(a == 1 != b for a, b in zip(shape[::-1], value.shape[::-1])):
        raise ValueError(f"could not broadcast an array of shape {value.shape} into shape {shape}")
    common_shape(program, [value.shape, shape])
    return computed(program, "broadcast", shape, value.dtype, lambda point: point.read(value))


def as_extent(program: Program, given: Any, name: str) -> Extent:
    """An integer that may be symbolic."""
    term = as_term(program, given)
    if not isinstance(term, numbers.Integral | sympy.Expr):
        raise TypeError(f"`{name}` must be an integer that does not depend on the data")
    return plain(canonical(term, program.sdfg)) if isinstance(term, sympy.Expr) else int(term)


def example(number: Any) -> Any:
    """A number that NumPy's type rules treat as they would this one."""
    if isinstance(number, sympy.Basic):
        return python_numbers.example(number) or True
    return number


def common_type(program: Program, terms: Sequence[Term]) -> np.dtype:
    """`np.result_type`, in which a Python number takes the type of the array that it meets."""
    found = [
        (python_numbers.example(program.sdfg.arrays[x.name]) or x.dtype) if isinstance(x, Value) else example(x)
        for x in terms
    ]
    weak = [x for x in found if type(x) in (int, float, complex)]
    strong = [x if isinstance(x, np.dtype) else np.asarray(x).dtype for x in found if type(x) not in map(type, weak)]
    if not strong:
        return np.result_type(*weak)
    dtype = promote(strong)
    keeps_type = dtype.kind == "V" and complex not in map(type, weak)  # bfloat16
    return dtype if keeps_type else np.result_type(dtype, *weak)


def common_shape(program: Program, shapes: Sequence[Shape]) -> Shape:
    """Symbolic extents do not broadcast: a run checks that they are equal."""
    result = []
    for extents in itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        first, *others = sorted((n for n in extents if n != 1), key=lambda n: (not is_fixed(n), is_late([n]))) or [1]
        for other in others:
            message = "operands of lengths {} and {} cannot be combined"
            program.require(Requirement(equal(first, other), message, (first, other)))
        result.append(first)
    return tuple(result[::-1])


def shapes_of(terms: Sequence[Term]) -> list[Shape]:
    return [term.shape for term in terms if isinstance(term, Value)]


def code(extent: Extent) -> str:
    return f"({symstr(cpp.printable(extent))})"
