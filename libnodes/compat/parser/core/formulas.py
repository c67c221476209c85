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

from ....planning.contraction import Shape
from ....planning.dtypes import promote
from ....planning.extents import Extent, Requirement, equal, is_fixed, plain
from ....sdfg import cpp
from ....sdfg.late_results import is_late
from ....sdfg.operand import canonical
from ....sdfg.tasklets import convert, literal
from ... import hooks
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
        name = f"__x{len(self.inputs)}"
        element, self.inputs[name] = access(
            name, term, aligned(self.indices, term.shape) if indices is None else indices
        )
        self.values.append(term)
        return convert(element, term.dtype, dtype or term.dtype)


#: Gives an expression, after any lines that prepare for it. An index that it computes itself is a string.
Formula = Callable[[Point], str]


def computed(program: Program, name: str, shape: Shape, dtype: np.dtype, formula: Formula) -> Value:
    point = Point(len(shape))
    code = formula(point)
    result = program.temporary(shape, dtype, point.values)
    add_map(program, name, shape, point, _assigning(code), access("__y", result, point.indices)[1])
    return result


def write(
    program: Program, name: str, shape: Shape, formula: Formula, target: Value, at: Callable[..., Sequence[Any]]
) -> None:
    """For each point of the shape, write the target's element whose indices `at` makes of the point's."""
    point = Point(len(shape))
    add_map(program, name, shape, point, _assigning(formula(point)), access("__y", target, at(*point.indices))[1])


def _assigning(formula: str) -> str:
    *lines, result = formula.split("\n")
    return "\n".join([*lines, f"__y = {result}"])


def add_map(
    program: Program, name: str, shape: Shape, point: Point, code: str, output: dace.Memlet, is_ordered: bool = False
) -> None:
    """The code writes `__y`. An ordered map runs in row-major order on the host; on a GPU none does."""
    if 0 in shape:
        return
    state = hooks.add_state(program.visitor, name)
    if shape:
        is_serial = is_ordered and program.sdfg.arrays[output.data].storage is not dace.StorageType.GPU_Global
        schedule = dace.ScheduleType.Sequential if is_serial else dace.ScheduleType.Default
        ranges = {index.name: dace.subsets.Range([(0, n - 1, 1)]) for index, n in zip(point.indices, shape)}
        state.add_mapped_tasklet(
            name, ranges, point.inputs, code, {"__y": output}, schedule, external_edges=True, debuginfo=program.line
        )
    else:
        tasklet = state.add_tasklet(name, dict.fromkeys(point.inputs), {"__y": None}, code)
        for connector, memlet in point.inputs.items():
            state.add_edge(state.add_read(memlet.data), None, tasklet, connector, memlet)
        state.add_edge(tasklet, "__y", state.add_write(output.data), None, output)
    hooks.add_state(program.visitor, f"after_{name}")  # DaCe may add to the last state.


def aligned(indices: Sequence[Any], shape: Shape) -> list[Any]:
    """The indices at which an array of this shape is read when it is broadcast."""
    pairs = zip(itertools.chain(indices[::-1], itertools.repeat(0)), shape[::-1])
    return [0 if extent == 1 else index for index, extent in pairs][::-1]


def access(connector: str, value: Value, indices: Sequence[Any]) -> tuple[str, dace.Memlet]:
    """Code for an element, and the memlet behind it, which has the whole of each axis whose index is code."""
    ranges, subscripts = [(0, 0, 1)] * max(1, value.ndim), {}
    for axis, index, extent in zip(value.arrangement.axes, indices, value.shape):
        is_flipped = axis in value.arrangement.flipped
        if not isinstance(index, str):
            ranges[axis] = (extent - 1 - index, extent - 1 - index, 1) if is_flipped else (index, index, 1)
        elif extent != 1:
            ranges[axis], subscripts[axis] = (
                (0, extent - 1, 1),
                f"{code(extent - 1)} - {index}" if is_flipped else index,
            )
    element = f"{connector}[{', '.join(subscripts[axis] for axis in sorted(subscripts))}]" if subscripts else connector
    return element, dace.Memlet(data=value.name, subset=dace.subsets.Range(ranges))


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
    if value.ndim > len(shape):
        raise ValueError(f"could not broadcast an array of shape {value.shape} into shape {shape}")
    require_broadcast(program, value.shape, shape)
    return computed(program, "broadcast", shape, value.dtype, lambda point: point.read(value))


def require_broadcast(program: Program, given: Shape, shape: Shape) -> None:
    """As in an assignment, leading axes of extent 1 may be left over."""
    if any(a == 1 != b for a, b in itertools.zip_longest(shape[::-1], given[::-1], fillvalue=1)):
        raise ValueError(f"could not broadcast an array of shape {given} into shape {shape}")
    common_shape(program, [given, shape])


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


def common_shape(program: Program, shapes: Sequence[Shape], error: type[Exception] = ValueError) -> Shape:
    """Symbolic extents do not broadcast: a run checks that they are equal."""
    result = []
    for extents in itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        first, *others = sorted((n for n in extents if n != 1), key=lambda n: (not is_fixed(n), is_late([n]))) or [1]
        for other in others:
            message = "operands of lengths {} and {} cannot be combined"
            program.require(Requirement(equal(first, other), message, (first, other), error))
        result.append(first)
    return tuple(result[::-1])


def shapes_of(terms: Sequence[Term]) -> list[Shape]:
    return [term.shape for term in terms if isinstance(term, Value)]


def code(extent: Extent) -> str:
    return f"({symstr(cpp.printable(extent))})"
