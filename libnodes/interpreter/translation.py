"""Translates a function to a program for given kinds of argument, restarting until all needed values are known."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np

from ..ir import formulas, list_items
from ..ir.builder import Builder, NeedsStep, NeedsValue
from ..ir.false_views import noticeable
from ..ir.formulas import INDEX, Load
from ..ir.integers import LEAST, MOST
from ..ir.memory import Buffer
from ..ir.operations import Check, IrProgram, Line, views_of, walk
from ..planning.extents import Extent
from ..spellings.values import Array, Scalar, number
from . import array_lists, calls, comprehensions, heap, standard_library  # noqa: F401 (they register their handlers)
from .arguments import Form, unflattened
from .decisions import PREALLOCATE, BeyondLimit, ContainerChangesForm, Decisions, Restart
from .exports import Maker, for_each_form
from .failures import refuse_failures_after_changes
from .flow import Interpreter, Refusal
from .objects import Method, NumberList, SparseMatrix
from .outside import Guard
from .results import FinishedRun, Results, Shortcut

_ADVICE = "work on arrays in place of lists, or pass the number that decides it as an argument"
_SMALL = 2**31  # The greatest magnitude of a small integer argument.
_RECURSION = 20_000  # The Python frames that the deepest allowed calls and expressions need.


@dataclass(frozen=True)
class ArrayKind:
    """The kind of an array argument. Its extents and strides count elements, and may contain DaCe's symbols."""

    dtype: np.dtype  # If it is byte-swapped, the program gets a native copy.
    shape: tuple[Extent, ...]
    strides: tuple[Extent, ...]
    overlaps_itself: bool = False


@dataclass(frozen=True)
class NumberKind:
    """The kind of a number that is passed at run time. A weak one is a Python number."""

    dtype: np.dtype
    is_weak: bool
    is_small: bool = False  # Sums and products of small integers need no checks for overflow.


@dataclass(frozen=True)
class KnownNumber:
    """A number whose value is compiled in. The text distinguishes 1 from 1.0, and 0.0 from -0.0."""

    text: str
    value: Any = dataclasses.field(compare=False)


ArgumentKind = ArrayKind | NumberKind | KnownNumber


def is_small(number: Any) -> bool:
    return isinstance(number, int | np.int64) and abs(int(number)) <= _SMALL


class NeedsArguments(Exception):
    """Raised when the program must be specialised for the values of the leaves at these positions."""

    def __init__(self, positions: set[int]) -> None:
        self.positions = positions


class NeedsSizes(Exception):
    """Raised when the program must be specialised for the values of these free sizes."""

    def __init__(self, names: set[str]) -> None:
        self.names = names


@dataclass
class Translation:
    """A function's program, and all that is needed to pass its arguments and to build its result."""

    program: IrProgram
    leaves: list[Any]  # The buffer or symbol for each leaf, or None if its value is compiled in.
    captured: dict[Buffer, Any]  # The arguments that are global arrays.
    constants: dict[Buffer, np.ndarray]
    symbols: dict[str, Any]  # The symbol or the variable for each of DaCe's symbols, by name.
    lengths: dict[str, int]  # The values of the symbols that count a global sparse matrix's entries.
    guards: list[Guard]
    #: A Maker for each form that the result can have. With several, the program's last result selects one.
    makers: list[Maker]
    shortcut: Shortcut | None  # A faster `finish` that needs only the outputs.
    refusal: str | None  # If set, a failure of a routine or an SDFG becomes a refusal that starts with this text.
    empty_targets: set[Buffer]  # The buffers that must be writable although no element of them is written.

    def finish(self, run: FinishedRun) -> Any:
        """Build the function's result, and give the caller's containers their new contents."""
        return self.makers[run.outputs[-1].item() if len(self.makers) > 1 else 0](run, {})


Finisher = Callable[[Interpreter, Any, list[Buffer]], Maker]


def translate(
    function: Any,
    signature: inspect.Signature,
    form: Form,
    kinds: Sequence[ArgumentKind],
    names: Sequence[str],
    call_graph: Callable[..., Any],
    finisher: Finisher | None = None,
    convert: Callable[[str, Any], Any] = lambda name, value: value,
    free_sizes: Mapping[str, range] = MappingProxyType({}),
) -> Translation:
    """Translate a function. `call_graph` compiles calls of DaCe's programs, and `finisher` replaces `Results`.

    `convert` turns global arrays of other libraries into NumPy or CuPy arrays. `free_sizes` gives the range of each
    symbol in the kinds that no annotation requires, and which the caller could therefore replace with a number.

    When an attempt needs a run-time value at compile time, the first remedy that applies is taken: unroll the loops
    that the value depends on, ask the caller for the arguments or the sizes that it depends on, or let a list grow at
    run time. If none applies, the function is refused.
    """
    decisions = Decisions(is_exported=finisher is not None)
    first: NeedsValue | None = None
    fallback: Translation | None = None  # It refuses some shapes at run time, which unrolling might avoid.
    while True:
        it = Interpreter(Builder(), decisions, call_graph, function)
        it.outside.convert, leaves = convert, list[Any]()
        for name, values in free_sizes.items():
            it.outside.symbols[name] = symbol = it.builder.facts.declare(name, values[0], values[-1], is_given=True)
            it.builder.free_sizes.add(symbol)
        try:
            with _deep_recursion():
                translation = _translated(it, function, signature, form, kinds, names, leaves, finisher)
            if not _may_refuse_a_shape(it):
                return translation
            fallback = fallback or translation
            if decisions.prefer_known_shapes():
                continue
            return fallback
        except Restart:
            continue
        except NeedsValue as need:
            cause = need
        except Refusal:
            if decisions.prefer_known_shapes() or decisions.prefer_unrolling():
                continue
            if fallback:
                return fallback
            raise
        site = None
        if isinstance(cause, ContainerChangesForm) and id(cause.container) in it.lists:
            decisions.could_grow.append(site := it.lists[id(cause.container)][1])
        decisions.could_vary_steps |= isinstance(cause, NeedsStep)
        builder, loops = it.builder, set()
        needed = builder.depends_on(cause.formula, lambda source: True) if cause.formula else set()
        if not cause.only_arguments:
            loops = {it.loops[source] for source in needed & it.loops.keys()} - decisions.unrolled.keys()
        numbers = (position for position, kind in enumerate(kinds) if isinstance(kind, NumberKind))
        positions = {position for position in numbers if leaves[position] in needed}
        has_data = any(isinstance(x, Buffer) and x.kind != "variable" for x in needed)
        is_final = cause.refusal and not isinstance(cause, BeyondLimit)
        if loops:
            decisions.unrolled |= dict.fromkeys(loops, site)
            decisions.causes |= dict.fromkeys(loops, cause)
        elif positions and not (has_data and is_final):
            raise NeedsArguments(positions)
        elif sizes := {name for name in free_sizes if it.outside.symbols[name] in needed}:
            raise NeedsSizes(sizes)
        else:
            cause.line = cause.line or builder.line
            # A remedy may have removed the first cause. If the same line fails again, its cause is now better known.
            if is_final or not first or isinstance(first, NeedsStep) or first.line == cause.line:
                first = cause
            if is_final or not decisions.defer_more_to_run_time():
                if not decisions.prefer_unrolling():
                    if fallback:
                        return fallback
                    raise _refusal(first, decisions)
                first = None


def _may_refuse_a_shape(it: Interpreter) -> bool:
    """Whether a check may refuse the call because of an integer that a loop decides, as that of `squeeze` does."""
    checks = (x for x in walk(it.body) if isinstance(x, Check) and isinstance(x.error, NotImplementedError))
    conditions = (x.condition for x in checks if not isinstance(x.error, Refusal))
    return any(it.builder.depends_on(x, it.loops.__contains__) for x in conditions if not any(formulas.sources(x)))


def _refusal(cause: NeedsValue, decisions: Decisions) -> Refusal:
    """The refusal for a value that no remedy has made known."""
    advice = "pass the number that decides it as an argument" if isinstance(cause, NeedsStep) else _ADVICE
    obstacle = next(reversed(decisions.obstacles.values()), "")
    if obstacle and isinstance(cause, ContainerChangesForm) and isinstance(cause.container, list):
        advice = f"{obstacle}, so {PREALLOCATE}"
    usual = f"{cause.what} must be known when the function is compiled, but varies at run time; {advice}"
    return Refusal(f"{cause.line}: {cause.refusal or usual}")


@contextlib.contextmanager
def _deep_recursion() -> Iterator[None]:
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(max(usual, _RECURSION))
    try:
        yield
    finally:
        sys.setrecursionlimit(usual)


def _translated(
    it: Interpreter,
    function: Any,
    signature: inspect.Signature,
    form: Form,
    kinds: Sequence[ArgumentKind],
    names: Sequence[str],
    leaves: list[Any],
    finisher: Finisher | None,
) -> Translation:
    """One attempt at a translation. It fills `leaves`, which the caller needs even if the attempt fails."""
    builder, outside, code = it.builder, it.outside, getattr(function, "__code__", None)
    builder.line = Line(code.co_filename, code.co_firstlineno) if code else Line("", 0)
    taken = {symbol.name for kind in kinds if isinstance(kind, ArrayKind) for symbol in _symbols_of(kind)}
    values = [_leaf(it, kind, _identifier(name, taken), leaves) for kind, name in zip(kinds, names)]

    def own(kind: str, value: Any) -> Any:
        if kind == "numbers":
            return NumberList(dataclasses.replace(value, is_writable=False))
        if kind == "method":
            return Method(*value)
        if kind == "matrix":
            (matrix_class, data, indices, indptr, carrier), position = value, [*map(id, values)].index(id(value[-1]))
            shape = tuple(number(builder, extent) for extent in carrier.shape[:2])
            values[position] = SparseMatrix(matrix_class, data, indices, indptr, shape)  # A result can be this one.
            return values[position]
        return outside.imported(value) if kind == "constant" else value

    containers: list[Any] = []
    stream = iter(values)
    given = [unflattened(item, stream, containers, own) for item in form]
    before = [heap.contents(container) for container in containers]
    it.heap.roots += containers
    it.containers = {id(container) for container in containers}
    bound = inspect.BoundArguments(signature, dict(zip(signature.parameters, given)))
    arguments = [leaf for leaf in leaves if isinstance(leaf, Buffer)]
    results: list[Buffer] = []
    makers: list[Maker] = []
    shortcuts: list[Shortcut | None] = []
    selector = builder.buffer("variable", INDEX)  # The position of the Maker that builds this run's result.

    def finish(value: tuple[Any, ...]) -> None:
        builder.compute(selector.whole, formulas.integer(len(makers)))
        if finisher:
            makers.append(finisher(it, value[0], results))
        else:
            export = Results(it, results, values, arguments)
            makers.append(export.of_call(value[0], containers, before))
            shortcuts.append(export.shortcut)

    def whole() -> None:
        value = it.call(outside.imported(function), list(bound.args), bound.kwargs), *containers
        if finisher:
            for_each_form(it, value, finish)
        else:
            finish(value)

    it.attempt(whole)
    it.decisions.avoid(noticeable(it.body, builder.false_views, [] if finisher else results))
    if obstacles := list_items.noticeable(it.body, it.item_copies, builder.false_views, results):
        it.decisions.give_up(obstacles)
    is_open = len(makers) > 1 or any(builder.facts.age(extent) > 0 for result in results for extent in result.shape)
    if finisher and is_open and (sites := it.decisions.optional_array_lists()):
        it.decisions.give_up(dict.fromkeys(sites, "a script needs the shapes of the results in advance"))
    refusal = refuse_failures_after_changes(it)
    used = {view.buffer for operation in walk(it.body) for view in views_of(operation)}
    captured = outside.arrays
    constants = {buffer: array for buffer, array in builder.constants.items() if buffer in used}
    arguments += [*captured, *constants, *(x for x in outside.symbols.values() if isinstance(x, Buffer))]
    symbols = [x for x in (*leaves, *outside.symbols.values()) if x is not None and not isinstance(x, Buffer)]
    program = IrProgram(it.body, arguments, symbols, [*results, *[selector] * (len(makers) > 1)], builder.facts.ranges)
    program.unrolled = it.unrolled
    guards, shortcut = list(outside.guards.values()), shortcuts[0] if len(shortcuts) == 1 else None
    sizes = outside.symbols, outside.lengths
    return Translation(
        program, leaves, captured, constants, *sizes, guards, makers, shortcut, refusal, builder.empty_targets
    )


def _symbols_of(kind: ArrayKind) -> set[Any]:
    return {symbol for extent in (*kind.shape, *kind.strides) for symbol in getattr(extent, "free_symbols", ())}


def _identifier(name: str, taken: set[str]) -> str:
    """A unique name under which a script passes an argument. Only our own names start with two underscores."""
    stem = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_") or "argument"
    stem = stem if stem[0].isalpha() else f"argument_{stem}"
    while stem in taken:
        stem += "_"
    taken.add(stem)
    return stem


def _leaf(it: Interpreter, kind: ArgumentKind, name: str, leaves: list[Any]) -> Any:
    """The interpreter's value for one argument. Its buffer or symbol is appended to `leaves`."""
    builder = it.builder
    if isinstance(kind, KnownNumber):
        leaves.append(None)
        return kind.value
    if isinstance(kind, ArrayKind):
        shape = tuple(it.outside.extent(extent) for extent in kind.shape)
        strides = tuple(it.outside.extent(stride, is_size=False) for stride in kind.strides)
        for extent in shape:
            builder.facts.assume(extent)
        builder.has_swapped_argument |= not kind.dtype.isnative
        dtype = kind.dtype if kind.dtype.isnative else kind.dtype.newbyteorder()
        leaves.append(buffer := Buffer(name, "argument", dtype, shape, strides, kind.overlaps_itself))
        return Array(builder, buffer.whole)
    if kind.dtype == INDEX:
        low, high = (-_SMALL, _SMALL) if kind.is_small else (LEAST, MOST)
        leaves.append(symbol := builder.facts.declare(name, low, high, is_given=True))
        builder.parameters.add(symbol)
        return Scalar(builder, formulas.integer(symbol), kind.is_weak)
    leaves.append(buffer := Buffer(name, "variable", kind.dtype))
    return Scalar(builder, Load(buffer.whole, kind.dtype), kind.is_weak)
