"""The builder, which appends operations to a program and leaves out the checks that it can prove."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sympy

from ..planning.extents import Extent, dense_strides, is_fixed, symbols_in
from . import formulas
from .false_views import FalseView
from .formulas import FALSE, INDEX, TRUE, Apply, Constant, Formula, Integer, Load, integer
from .integers import LARGEST_EXTENT, LEAST, MOST, Facts, expanded
from .memory import Buffer, BufferKind, View
from .operations import (
    NOWHERE,
    Allocate,
    Branch,
    Check,
    Compute,
    Define,
    Line,
    Locate,
    Loop,
    Operation,
    Point,
    Routine,
    writes,
)

#: Each comparison as pairs `(sign, constant)`: it holds when every `sign * (a - b) + constant` is not negative.
INEQUALITIES = {
    "greater_equal": [(1, 0)],
    "greater": [(1, -1)],
    "less_equal": [(-1, 0)],
    "less": [(-1, -1)],
    "equal": [(1, 0), (-1, 0)],
}
_OPPOSITES = {"less": "greater_equal", "greater": "less_equal", "equal": "not_equal"}
_OPPOSITES |= {opposite: name for name, opposite in _OPPOSITES.items()}


class NeedsValue(BaseException):
    """Raised when a run-time number must be known at compile time.

    It does not derive from Exception, so that no library swallows it.
    """

    def __init__(self, what: str, formula: Formula | None = None, only_arguments: bool = False) -> None:
        super().__init__(what)
        self.what, self.formula, self.only_arguments = what, formula, only_arguments
        self.line: Line | None = None
        self.refusal = ""  # The message for the user if the value cannot be known, in place of the usual one.


class NeedsStep(NeedsValue):
    """Raised for a slice whose step is a run-time value, unless the builder allows that."""


@dataclass
class InsertionPoint:
    """The region that receives the next operation, and what is known at that point."""

    body: list[Operation]
    facts: Facts
    symbols: dict[Formula, sympy.Symbol] = field(default_factory=dict)  # The symbol that already holds each formula.
    counts: dict[View, Extent] = field(default_factory=dict)  # The count of each mask, until the mask is written.

    def inside(self, body: list[Operation]) -> InsertionPoint:
        return InsertionPoint(body, self.facts.copy(), dict(self.symbols), dict(self.counts))


class Builder:
    """Appends operations at an insertion point, and makes the buffers and symbols that they use."""

    #: If true, a product keeps its operands' own extents, and its node checks at run time that they agree.
    defers_products = False
    #: If true, the step of a slice may be a run-time value. A known step gives faster code, so that is tried first.
    allows_varying_steps = False

    def __init__(self, prefix: str = "__") -> None:
        self.place = InsertionPoint([], Facts())
        self.line = NOWHERE
        #: The integer arguments. If one of them decides a shape, the program is specialised for its value.
        self.parameters: set[sympy.Symbol] = set()
        #: The extents that are symbols only to save builds. A spelling may ask for their values, for much faster code.
        self.free_sizes: set[sympy.Symbol] = set()
        #: The arrays whose contents are known at compile time. The caller passes them as arguments.
        self.constants: dict[Buffer, np.ndarray] = {}
        #: The formulas from which each symbol and variable was computed.
        self.origins: dict[Any, list[Formula]] = {}
        #: The inequalities that, had they been provable, would have removed the bounds check of an index.
        self.needed_bounds: list[Extent] = []
        #: The buffers of the empty writes, which are left out. NumPy still requires such an array to be writable.
        self.empty_targets: set[Buffer] = set()
        self.has_swapped_argument = False  # Whether an argument is a native copy of a byte-swapped array.
        self.false_views: list[FalseView] = []
        #: The source lines that must make a real view, because the program would notice a copy (see false_views.py).
        self.exact_lines: set[Line] = set()
        self._prefix, self._numbers = prefix, itertools.count()

    @property
    def facts(self) -> Facts:
        return self.place.facts

    def name(self, stem: str) -> str:
        return f"{self._prefix}{stem}{next(self._numbers)}"

    def emit(self, operation: Operation) -> None:
        for view in writes(operation):
            self._before_write(view.buffer)
        self.place.body.append(operation)

    # Memory.

    def buffer(self, kind: BufferKind, dtype: np.dtype, shape: Sequence[Extent] = ()) -> Buffer:
        shape = tuple(map(expanded, shape))
        return Buffer(self.name(kind[0]), kind, dtype, shape, tuple(map(expanded, dense_strides(shape))))

    def temporary(self, shape: Sequence[Extent], dtype: np.dtype, order: Sequence[int] | None = None) -> View:
        """Allocate an array. `order` lists the axes from the slowest to the fastest, and is row-major by default."""
        order = range(len(shape)) if order is None else order
        buffer = self.buffer("temporary", dtype, [shape[axis] for axis in order])
        self.emit(Allocate(buffer))
        return buffer.whole.transposed([list(order).index(axis) for axis in range(len(shape))])

    def constant(self, array: np.ndarray) -> View:
        """A view of an array whose contents are known at compile time. The program must not write it."""
        buffer = self.buffer("argument", array.dtype, array.shape)
        self.constants[buffer] = np.array(array, order="C")
        return buffer.whole

    def variable(self, formula: Formula) -> Load:
        """Store the formula's value in a variable, so that later writes to its operands do not change it."""
        buffer = self.buffer("variable", formula.dtype)
        self.origins[buffer] = [formula]
        self.emit(Compute(buffer.whole, formula, self.line))
        return Load(buffer.whole, formula.dtype)

    def compute(self, target: View, formula: Formula) -> None:
        if 0 in target.shape:
            self.empty_targets.add(target.buffer)
        elif formula != Load(target, target.dtype):
            self.emit(Compute(target, formulas.cast(formula, target.dtype), self.line))

    def routine(
        self,
        node: str,
        name: str,
        inputs: Mapping[str, View],
        output: View,
        conjugated: tuple[str, ...] = (),
        further: Mapping[str, View] | None = None,
        may_raise: bool = False,
        **properties: Any,
    ) -> None:
        """Emit a library node, unless all its outputs are empty and it cannot raise. `Routine` has the arguments."""
        routine = Routine(node, name, properties, inputs, output, self.line, conjugated, further or {}, may_raise)
        if may_raise or any(0 not in view.shape for view in writes(routine)):
            self.emit(routine)

    def overlap(self, a: View, b: View) -> Formula:
        """Whether the ranges of memory that two views of one type span have an element in common."""
        if a.dtype != b.dtype or not may_overlap(a.buffer, b.buffer):
            return FALSE
        gap = b.offset - a.offset
        if a.buffer is not b.buffer:
            addresses = [self.buffer("variable", INDEX).whole for _ in (b, a)]
            for address, view in zip(addresses, (b, a)):
                self.emit(Locate(address, view))
            distance = formulas.same_type("subtract", *(Load(address, INDEX) for address in addresses))
            gap = self.symbol(formulas.same_type("floor_divide", distance, integer(a.dtype.itemsize)))
        (low, high), (other_low, other_high) = self._reach(a), self._reach(b)
        are_filled = (self.at_least(extent, 1) for extent in (*a.shape, *b.shape))
        meet = self.at_least(gap, expanded(low - other_high)), self.at_least(expanded(high - other_low), gap)
        return formulas.conjunction(*meet, *are_filled)

    def _reach(self, view: View) -> tuple[Extent, Extent]:
        """The least and the greatest offset of the view's elements from its first element."""
        spans = [expanded((n - 1) * stride) for n, stride in zip(view.shape, view.strides)]
        return sum(self.facts.smaller(x, 0) for x in spans), sum(self.facts.larger(x, 0) for x in spans)

    def view_or_copy(self, is_view: Formula, view: View, copy: Callable[[], View]) -> View:
        """A reference to the view if the condition holds, and otherwise to the copy, which has the same strides."""
        reference = Buffer(self.name("r"), "reference", view.dtype, view.shape, view.strides)
        branch = Branch(is_view, [Point(reference, view)])
        with self.region(branch, branch.otherwise):
            self.emit(Point(reference, copy()))
        return reference.whole

    def note_false_view(self, copy: View, original: View, is_writable: bool) -> None:
        """Record that the copy which was just made replaces what may be a view in NumPy."""
        self.false_views.append(FalseView(copy.buffer, original.buffer, is_writable, self.place.body[-1], self.line))

    def _before_write(self, written: Buffer) -> None:
        if written.kind == "variable":
            return
        for mask in [mask for mask in self.place.counts if may_overlap(mask.buffer, written)]:
            del self.place.counts[mask]

    # Integers.

    def declare(self, stem: str = "n", low: int = LEAST, high: int = MOST) -> sympy.Symbol:
        return self.facts.declare(self.name(stem), low, high)

    def symbol(self, formula: Formula, low: int = LEAST, high: int = MOST) -> Extent:
        """An extent that holds the value of an int64 formula, which loads only variables and lies within the bounds."""
        if (value := as_extent(formula)) is not None:
            return value
        if formula not in self.place.symbols:
            self.place.symbols[formula] = symbol = self.declare("n", low, high)
            self.origins[symbol] = [formula]
            self.emit(Define(symbol, formula))
        return self.place.symbols[formula]

    def count(self, mask: View, is_check: bool = False) -> Extent:
        """The number of nonzero elements in the mask."""
        if 0 in mask.shape:
            return 0
        if mask not in self.place.counts:
            total = self.buffer("variable", INDEX).whole
            options: dict[str, Any] = {"reducer": "count_nonzero", "axes": None, "is_check": is_check}
            self.routine("Reduce", "count", {"_a": mask.with_rank(max(1, mask.ndim))}, total, **options)
            most = min(self.facts.interval(sympy.prod(mask.shape))[1], LARGEST_EXTENT)
            self.place.counts[mask] = self.symbol(Load(total, INDEX), 0, most)
        return self.place.counts[mask]

    def prefer_known(self, value: Extent) -> Extent:
        """Ask for specialisation if an extent or the bound of a slice depends on an integer argument."""
        if symbols_in(value) & self.parameters:
            raise NeedsValue("a size", Integer(value), only_arguments=True)
        return value

    # Conditions.

    def compare(self, operation: str, a: Extent, b: Extent) -> Formula:
        """A comparison of integers, as TRUE or FALSE where that can be proved."""
        if self._proves(operation, a, b):
            return TRUE
        if self._proves(_OPPOSITES[operation], a, b):
            return FALSE
        return formulas.test(operation, integer(a), integer(b))

    def _proves(self, operation: str, a: Extent, b: Extent) -> bool:
        if operation == "not_equal":
            return self._proves("greater", a, b) or self._proves("less", a, b)
        sides = {1: (a, b), -1: (b, a)}
        return all(self.facts.proves_gap(*sides[sign], -constant) for sign, constant in INEQUALITIES[operation])

    def at_least(self, a: Extent, b: Extent) -> Formula:
        return self.compare("greater_equal", a, b)

    def equal(self, a: Extent, b: Extent) -> Formula:
        return self.compare("equal", a, b)

    def chosen(self, key: Extent, choices: Mapping[int, Formula]) -> Formula:
        """A formula for `choices[key]`. The key must be one of those in `choices`."""
        *others, (_, result) = choices.items()
        for own, choice in others:
            result = formulas.where(self.equal(key, own), choice, result)
        return result

    def assume(self, condition: Formula, holds: bool = True) -> None:
        """Record what follows about the symbols from the condition being true, or false if `holds` is not set."""
        if not isinstance(condition, Apply):
            return
        operation, arguments = condition.operation, condition.arguments
        if operation == "logical_not":
            self.assume(arguments[0], not holds)
        elif operation == ("logical_and" if holds else "logical_or"):
            for argument in arguments:
                self.assume(argument, holds)
        elif operation in _OPPOSITES and all(as_extent(argument) is not None for argument in arguments):
            gap, name = as_extent(arguments[0]) - as_extent(arguments[1]), operation if holds else _OPPOSITES[operation]
            if name == "not_equal":
                name = next((x for x, sign in (("greater", 1), ("less", -1)) if self.facts.proves(sign * gap)), name)
            for sign, constant in INEQUALITIES.get(name, ()):
                self.facts.assume(sign * gap + constant)

    def check(self, condition: Formula, error: type[Exception], message: str, *values: Extent | Formula) -> None:
        """Raise unless the condition holds: at compile time if it is known to fail, and otherwise at run time.

        The values fill the `{}` in the message.
        """
        if condition == TRUE:
            return
        numbers = tuple(x if isinstance(x, Formula) else integer(x) for x in values)
        if condition == FALSE and (all(isinstance(x, Constant) for x in numbers) or error is NotImplementedError):
            raise error(message.format(*(getattr(x, "value", "?") for x in numbers)) if numbers else message)
        where = str(self.line).replace("{", "{{").replace("}", "}}") if numbers else self.line
        self.emit(Check(condition, error(f"{where}: {message}"), numbers))
        if condition == FALSE:
            raise Unreachable
        self.assume(condition)

    # Regions, for use by spellings. A value that is made inside a region must not be used after it.

    @contextlib.contextmanager
    def loop(self, start: Extent, stop: Extent) -> Iterator[sympy.Symbol]:
        """Emit the operations of the `with` block in a loop over `range(start, stop)`. Yields its variable."""
        loop = Loop(self.loop_variable(start, stop, 1), start, stop, line=self.line)
        self.place.counts.clear()
        with self.region(loop, loop.body):
            self.assume_inside(loop)
            yield loop.variable

    @contextlib.contextmanager
    def when(self, condition: Formula) -> Iterator[None]:
        """Emit the operations of the `with` block in a branch that runs only if the condition holds."""
        branch = Branch(condition)
        with self.region(branch, branch.then):
            self.assume(condition)
            yield
        if not branch.then:
            self.place.body.pop()
        self.place.counts.clear()

    @contextlib.contextmanager
    def region(self, operation: Operation, body: list[Operation]) -> Iterator[None]:
        """Emit a loop, branch or block, and move the insertion point into its `body` for the `with` block."""
        outside = self.place
        self.emit(operation)
        self.place = outside.inside(body)
        try:
            yield
        finally:
            self.place = outside

    def loop_variable(self, start: Extent, stop: Extent, step: int) -> sympy.Symbol:
        first, last = self.facts.interval(start), self.facts.interval(stop)
        low, high = (first[0], last[1] - 1) if step > 0 else (last[0] + 1, first[1])
        variable = self.declare("i", low, max(low, high))
        self.origins[variable] = [integer(start), integer(stop)]
        return variable

    def assume_inside(self, loop: Loop) -> None:
        sign = 1 if loop.step > 0 else -1
        for value in (loop.variable - loop.start, loop.stop - sign - loop.variable, loop.stop - sign - loop.start):
            self.facts.assume(sign * value)

    def depends_on(self, formula: Formula, is_wanted: Callable[[Any], bool]) -> set[Any]:
        """The symbols and buffers that the formula's value was computed from, filtered by `is_wanted`."""
        seen: set[Any] = set()
        pending = [formula]
        while pending:
            for leaf in formulas.leaves(pending.pop()):
                sources = {leaf.source.buffer} if isinstance(leaf, Load) else set()
                for source in (symbols_in(leaf.value) if isinstance(leaf, Integer) else sources) - seen:
                    seen.add(source)
                    pending += self.origins.get(source, ())
        return set(filter(is_wanted, seen))


class Unreachable(BaseException):
    """Raised when the path that is being built has ended, in a jump or in a check that always fails."""


def as_extent(formula: Formula) -> Any:
    """The value of an int64 formula that is a constant or an expression in symbols, and otherwise None."""
    if isinstance(formula, Constant) and formula.dtype == INDEX:
        return int(formula.value)
    return formula.value if isinstance(formula, Integer) and not is_fixed(formula.value) else None


def may_overlap(a: Buffer, b: Buffer) -> bool:
    return a is b or "reference" in (a.kind, b.kind) or a.kind == b.kind == "argument"
