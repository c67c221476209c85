"""The operations of a program, and the regions that hold them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import sympy

from ..planning.extents import Extent
from . import formulas
from .formulas import Formula
from .memory import Buffer, View


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}" if self.number else self.file


NOWHERE = Line("", 0)


@dataclass(frozen=True, eq=False)
class Allocate:
    """Gives a temporary fresh memory, to which no reference points."""

    buffer: Buffer


@dataclass(frozen=True, eq=False)
class Point:
    """Points a reference at the first element of a view."""

    reference: Buffer
    view: View


@dataclass(frozen=True, eq=False)
class Locate:
    """Stores the address of a view's first element in a variable. The caller uses it to find a result's owner."""

    target: View
    view: View


@dataclass(frozen=True, eq=False)
class Define:
    """Assigns a symbol. Only a loop-carried symbol is assigned more than once."""

    symbol: sympy.Symbol
    formula: Formula
    is_update: bool = False


@dataclass(frozen=True, eq=False)
class Compute:
    """Fills a view with a formula, as if all reads came before the first write.

    A load either has no axes, or has the target's rank and, on each axis, the target's extent or 1.
    """

    target: View
    formula: Formula
    line: Line


@dataclass(frozen=True, eq=False)
class Routine:
    """Runs the library node whose class has the name `node`, under the label `name`.

    The shapes of the operands are known to agree.
    """

    node: str
    name: str
    properties: Mapping[str, Any]
    inputs: Mapping[str, View]
    output: View
    line: Line
    conjugated: tuple[str, ...] = ()  # The inputs of a product that are conjugated.
    further: Mapping[str, View] = field(default_factory=dict)  # Outputs besides `_c`, each in its own buffer.
    may_raise: bool = False
    foreign: tuple[type, str] | None = None  # The class of a third party's node, and its output connector.

    @property
    def outputs(self) -> dict[str, View]:
        return {self.foreign[1] if self.foreign else "_c": self.output, **self.further}


@dataclass(frozen=True, eq=False)
class Check:
    """Raises the error unless the condition holds. If there are values, they fill the `{}` in its message."""

    condition: Formula
    error: BaseException
    values: tuple[Formula, ...] = ()


@dataclass(frozen=True, eq=False)
class Callback:
    """Calls Python with an array for each input. The function returns a value for each output."""

    function: Callable[..., Sequence[Any]]
    inputs: tuple[View, ...]
    outputs: tuple[View, ...] = ()


@dataclass(frozen=True, eq=False)
class Subgraph:
    """Runs an SDFG. `buffers` binds its arrays by name, and it may write the ones that are named in `written`."""

    graph: Any
    buffers: Mapping[str, Buffer]
    written: frozenset[str]
    symbols: Mapping[str, Extent]


@dataclass(frozen=True, eq=False)
class Branch:
    condition: Formula
    then: list[Operation] = field(default_factory=list)
    otherwise: list[Operation] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Loop:
    """Loops over `range(start, stop, step)`, or until an Exit if it has no variable.

    The iterations of a parallel loop may run in any order.
    """

    variable: sympy.Symbol | None = None
    start: Extent = 0
    stop: Extent = 0
    step: int = 1
    body: list[Operation] = field(default_factory=list)
    is_parallel: bool = False
    line: Line = NOWHERE
    block_threads: int = 0  # If not zero, this many consecutive iterations are the threads of one GPU block.


@dataclass(frozen=True, eq=False)
class Barrier:
    """Waits for all threads of a GPU block. With a variable, it also reduces their values and gives each the result."""

    variable: View | None = None
    operation: str = ""


@dataclass(frozen=True, eq=False)
class Block:
    """A region that an Exit can leave. It is the target of `break`, `continue` and `return`."""

    body: list[Operation] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Exit:
    """Jumps to the end of an enclosing block."""

    block: Block


Operation: TypeAlias = (
    Allocate
    | Point
    | Locate
    | Define
    | Compute
    | Routine
    | Check
    | Callback
    | Subgraph
    | Branch
    | Loop
    | Barrier
    | Block
    | Exit
)


@dataclass
class IrProgram:
    """The caller passes the arguments and the symbols' values, and receives the results, which are temporaries."""

    body: list[Operation]
    arguments: list[Buffer]
    symbols: list[sympy.Symbol]
    results: list[Buffer]
    #: The least and the greatest value of each symbol, in the order in which they were made.
    ranges: dict[sympy.Symbol, tuple[int, int]] = field(default_factory=dict)
    #: The long loops of the source that were unrolled, each with its number of iterations and the cause.
    unrolled: dict[Line, tuple[int, str]] = field(default_factory=dict)


def regions(operation: Operation) -> tuple[list[Operation], ...]:
    if isinstance(operation, Branch):
        return operation.then, operation.otherwise
    return (operation.body,) if isinstance(operation, Loop | Block) else ()


def walk(body: Sequence[Operation]) -> Iterator[Operation]:
    """Every operation in program order, each before the operations nested in it."""
    pending = list(reversed(body))
    while pending:
        yield (operation := pending.pop())
        for region in reversed(regions(operation)):
            pending += reversed(region)


def formulas_of(operation: Operation) -> tuple[Formula, ...]:
    match operation:
        case Define() | Compute():
            return (operation.formula,)
        case Check():
            return operation.condition, *operation.values
        case Branch():
            return (operation.condition,)
    return ()


def reads(operation: Operation) -> list[View]:
    """The views that the operation itself reads, ignoring nested operations."""
    match operation:
        case Routine():
            return [*operation.inputs.values(), *[operation.output] * (operation.node == "Scatter")]
        case Callback():
            return list(operation.inputs)
        case Barrier(View() as variable):
            return [variable]
        case Subgraph():
            return [buffer.whole for buffer in operation.buffers.values()]
    return [view for formula in formulas_of(operation) for view in formulas.sources(formula)]


def writes(operation: Operation) -> list[View]:
    match operation:
        case Compute() | Locate():
            return [operation.target]
        case Routine():
            return list(operation.outputs.values())
        case Callback():
            return list(operation.outputs)
        case Barrier(View() as variable):
            return [variable]
        case Subgraph():
            return [operation.buffers[name].whole for name in sorted(operation.written)]
    return []


def views_of(operation: Operation) -> list[View]:
    """The views that the operation reads, writes or points at."""
    pointed = [operation.view] if isinstance(operation, Point | Locate) else []
    return [*reads(operation), *writes(operation), *pointed]


def extents_of(operation: Operation) -> list[Extent]:
    """All the integer expressions in the operation itself."""
    found = [x for view in views_of(operation) for x in (*view.extents, *view.buffer.shape, *view.buffer.strides)]
    leaves = (leaf for formula in formulas_of(operation) for leaf in formulas.leaves(formula))
    found += [leaf.value for leaf in leaves if isinstance(leaf, formulas.Integer)]
    match operation:
        case Allocate(buffer):
            found += buffer.shape
        case Loop():
            found += [operation.start, operation.stop]
        case Subgraph():
            found += operation.symbols.values()
    return found


def may_raise(operation: Operation) -> bool:
    if isinstance(operation, Routine):
        return operation.may_raise
    return isinstance(operation, Check | Callback | Subgraph)
