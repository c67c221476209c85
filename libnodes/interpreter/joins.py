"""Joins: where paths meet, each variable gets one value that covers its values on all paths.

These values together are the join's template. A number that differs becomes a variable that each path assigns. An array
that differs becomes a reference, with a symbol for each extent and stride that differs. Values of different kinds
become a TaggedUnion.

For example, after `if c: x = a[1:]` and `else: x = b`, `x` is a reference whose length is a new symbol, and each side
ends by setting both.

Containers that differ are replaced with one stand-in, unless something else refers to one of them; then they become a
TaggedUnion too. An option cannot name a container that each iteration creates anew. So each name of such a container
gets its own stand-in, with an identity variable that says at run time which stand-ins are the same object.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy

from ..ir import formulas
from ..ir.builder import Builder, InsertionPoint, NeedsValue, as_extent
from ..ir.formulas import INDEX, Formula, Integer, Load, integer
from ..ir.integers import LARGEST_EXTENT, LEAST, MOST, expanded
from ..ir.memory import Buffer, View
from ..ir.operations import Compute, Define, Point
from ..planning.dtypes import ALL_TYPES
from ..planning.extents import Extent, dense_strides, is_fixed, symbols_in
from ..spellings.numbers import formula_of
from ..spellings.values import PYTHON_NUMBERS, Array, Scalar
from . import heap
from .decisions import ContainerChangesForm
from .heap import Contents, Heap, Snapshot
from .objects import UNBOUND, Closure, Iterator, Scope, SymbolicRange, TaggedUnion

MOST_OPTIONS = 8
_FORMS: dict[type, str] = {list: "the length of a list", dict: "the keys of a dict"}


@dataclass
class PathState:
    """The insertion point, the heap and the current value at the end of a path."""

    place: InsertionPoint
    heap: Snapshot
    value: Any = None


class Join:
    """Widens a template until it covers each state. `causes` are the conditions that choose among the paths."""

    def __init__(
        self, builder: Builder, memory: Heap, first: PathState, causes: Sequence[Formula], is_loop: bool = False
    ) -> None:
        self.builder, self.memory, self.causes = builder, memory, causes
        self.age = builder.facts.count
        self.distinct: set[int] = set()  # The containers that get no stand-in, because something else refers to them.
        self.roots = memory.roots
        self._first, self._is_loop = first, is_loop
        self._start()

    def _start(self) -> None:
        self.heap, self.value = self._first.heap, self._first.value
        self.owned: dict[Any, bool] = {}  # The join's symbols and buffers, and whether each is never negative.
        self.made: dict[int, Any] = {}  # The stand-ins, by id.

    def cover(self, state: PathState) -> bool:
        """Widen the template to cover a state, and return whether it changed."""
        comparison = _Comparison(self, state)
        self.value, self.heap = comparison.value(self.value, state.value), comparison.heap
        for root in self.roots:
            comparison.value(root, root)
        shared = comparison.shared()
        lasting = {id(x) for x, _ in shared if not self._is_loop or id(x) in self._first.heap} - self.distinct
        if lasting:
            self.distinct |= lasting
            self._start()
            return True
        inherited = [(source, stand_in) for source, stand_in in comparison.replaced() if self.memory.identity(source)]
        for _, stand_in in (*shared, *inherited):
            if not self.memory.identity(stand_in):
                self.memory.identify(stand_in, comparison.own(self.builder.buffer("variable", INDEX)))
        return comparison.has_changed

    def assign(self, state: PathState, is_update: bool = False) -> dict[Any, Any]:
        """At the end of a state's path, assign all the template's variables simultaneously."""
        comparison = _Comparison(self, state)
        comparison.value(self.value, state.value)
        for root in self.roots:
            comparison.value(root, root)
        comparison.move_identities()
        outer, self.builder.place = self.builder.place, state.place
        _move(self.builder, comparison.moves, is_update)
        self.builder.place = outer
        for target, source in comparison.moves.items():
            self.builder.origins.setdefault(target, list(self.causes)).extend([source] * isinstance(source, Formula))
        return comparison.moves


class _Comparison:
    """One comparison of the template with a state.

    In each method `a` is the template's value, `b` is the state's, and the result covers both. `moves` collects the
    assignments that the state's path must make.
    """

    def __init__(self, join: Join, state: PathState) -> None:
        self.join, self.state, self.builder = join, state, join.builder
        self.old, self.heap = join.heap, Snapshot()
        self.moves: dict[Any, Any] = {}
        self.has_changed = False
        self._pairs: dict[tuple[int, int], tuple[Any, Any, Any]] = {}

    def value(self, a: Any, b: Any, is_new: bool = False) -> Any:
        """A value that covers both. With `is_new`, `a` is `b`, and the result may use nothing computed on the path."""
        if a is b and not is_new and self._needs_no_join(a):
            return a
        if isinstance(a, TaggedUnion) and a is b and not is_new and a.tag not in self.join.owned:
            for option in a.options.values():
                self.value(option, option)
            return a
        if (
            isinstance(a, TaggedUnion)
            or isinstance(b, TaggedUnion)
            or self.kind(a, self.old) != self.kind(b, self.state.heap)
        ):
            return self.union(a, b, is_new)
        if is_number(a):
            return self.scalar(a, b, is_new)
        if isinstance(a, Array):
            return self.array(a, b, is_new)
        if isinstance(a, SymbolicRange):
            return SymbolicRange(self.extent(a.start, b.start, is_new), self.extent(a.stop, b.stop, is_new), a.step)
        if (parts := heap.parts(a)) is not None:
            merged = [self.value(x, y, is_new) for x, y in zip(parts, heap.parts(b) or ())]
            return a if all(x is y for x, y in zip(parts, merged)) else heap.rebuilt(a, merged)
        if self.join.memory.is_mutable(a):
            return self.container(a, b, is_new)
        for part in heap.held_by(a):
            self.value(part, part)
        return a

    def _needs_no_join(self, value: Any) -> bool:
        """Whether the value holds no container and nothing that the join assigns. This is the fast path for most."""
        if isinstance(value, Array):
            return value.view.buffer not in self.join.owned
        if isinstance(value, Scalar):
            return self.join.owned.keys().isdisjoint(_names_in(value.formula))
        return value is None or value is UNBOUND or type(value) in PYTHON_NUMBERS

    def kind(self, value: Any, snapshot: Snapshot) -> object:
        """A key that is equal for values that can share a template without a TaggedUnion."""
        if is_number(value):
            return formula_of(value).dtype, getattr(value, "is_weak", not isinstance(value, np.generic))
        if isinstance(value, Array):
            return value.view.dtype, str(value.part), value.ndim, value.is_writable, value.refusal
        if isinstance(value, SymbolicRange):
            return SymbolicRange, value.step
        if isinstance(value, Closure) and all(x.default is x.empty for x in value.signature.parameters.values()):
            return value.definition, id(value.scope)  # A loop redefines it, but it is the same function.
        if (parts := heap.parts(value)) is not None:
            return type(value), len(parts)
        if self.join.memory.is_mutable(value) and not isinstance(value, Scope | Iterator):
            if id(value) in self.join.distinct:
                return id(value)
            return type(value), tuple(self._contents(value, snapshot))
        return (type(value), value) if isinstance(value, str | int | range | np.dtype) else id(value)

    def _contents(self, value: Any, snapshot: Snapshot) -> Contents:
        found = snapshot.get(id(value)) or self.state.heap.get(id(value)) or self.old.get(id(value))
        return found[1] if found else heap.contents(value)

    def _owns(self, target: Any) -> bool:
        return target in self.join.owned and target not in self.moves

    def own(self, target: Any, is_nonnegative: bool = False) -> Any:
        """Record that the join assigns this new symbol or buffer, and return it."""
        self.join.owned[target], self.has_changed = is_nonnegative, True
        return target

    def extent(self, a: Extent, b: Extent, is_new: bool = False, high: int = MOST, is_size: bool = False) -> Extent:
        """Join two integers. If they differ, the result is a symbol of the join, which the path assigns."""
        facts, owned = self.state.place.facts, self.join.owned
        if not self._owns(a):
            is_young = is_new and facts.age(a) >= self.join.age
            if a == b and not is_young and owned.keys().isdisjoint(symbols_in(a)):
                return a
            a = self._symbol(is_size or (facts.interval(a)[0] >= 0 and facts.proves(b)), high)
        elif owned[a] and not is_size and not facts.proves(b):
            a = self._symbol(False, high)
        self.moves[a] = integer(b)
        return a

    def _symbol(self, is_nonnegative: bool, high: int) -> sympy.Symbol:
        return self.own(self.builder.declare("j", 0 if is_nonnegative else -high - 1, high), is_nonnegative)

    def scalar(self, a: Any, b: Any, is_new: bool) -> Any:
        old, new = formula_of(a), formula_of(b)
        is_weak = getattr(a, "is_weak", not isinstance(a, np.generic))
        if is_weak and old.dtype == INDEX:
            extent = self.extent(as_extent(old), as_extent(new), is_new)
            return a if extent == as_extent(old) else Scalar(self.builder, integer(extent), True)
        target = old.source.buffer if isinstance(old, Load) else None
        if not self._owns(target):
            is_constant = isinstance(old, formulas.Constant)
            if old == new and (is_constant or not is_new) and target not in self.join.owned:
                return a
            target = self.own(self.builder.buffer("variable", old.dtype))
            a = Scalar(self.builder, Load(target.whole, old.dtype), is_weak)
        self.moves[target] = new
        return a

    def array(self, a: Array, b: Array, is_new: bool) -> Array:
        """Join two arrays of one type and rank. If they differ, the result is a reference, which the path sets."""
        buffer = a.view.buffer
        if a.view == b.view and not is_new and buffer not in self.join.owned:
            return a
        b.is_joined = True
        shape = tuple(self.extent(x, y, is_new, LARGEST_EXTENT, is_size=True) for x, y in zip(a.shape, b.shape))
        if a.view.is_row_major and b.view.is_row_major:
            strides = list(map(expanded, dense_strides(shape)))
        else:
            strides = [self._stride(*axis, is_new) for axis in zip(a.shape, a.view.strides, b.shape, b.view.strides)]
        if not self._owns(buffer) or (shape, tuple(strides)) != (buffer.shape, buffer.strides):
            buffer = self.own(Buffer(self.builder.name("r"), "reference", buffer.dtype, shape, tuple(strides)))
            a.is_joined = True
            a = replace(a, view=buffer.whole)
        self.moves[buffer] = b.view
        return a

    def _stride(self, old_extent: Extent, old: Extent, extent: Extent, new: Extent, is_new: bool) -> Extent:
        """Join two strides, ignoring one whose axis has one element. A descriptor needs a symbol for a negative one."""
        if extent == 1 and is_fixed(old):
            new = old
        elif old_extent == 1 and is_fixed(old) and is_fixed(new):
            old = new
        return self.extent(1 if is_fixed(old) and old < 0 else old, new, is_new, LARGEST_EXTENT)

    def container(self, a: Any, b: Any, is_new: bool) -> Any:
        """Join two containers of one form, item by item. If they are different objects, the result is a stand-in."""
        if (id(a), id(b)) in self._pairs:
            return self._pairs[id(a), id(b)][2]
        merged, is_made = a, id(a) in self.join.made
        is_young = is_new and id(a) not in self.old and not isinstance(a, Scope | Iterator)
        is_copied = is_young and id(a) not in self.join.distinct
        if (a is not b and not is_made) or is_copied or (is_made and id(a) in self.heap):
            merged, self.has_changed = heap.blank(type(a)), True
            self.join.made[id(merged)] = merged
        self._pairs[id(a), id(b)] = a, b, merged
        old, new, items = self._contents(a, self.old), self._contents(b, self.state.heap), Contents()
        if not isinstance(a, Scope) and list(old) != list(new):
            raise self._changes_its_form(a)
        self.heap[id(merged)] = merged, items
        for key in {**old, **new}:
            items[key] = self.value(old.get(key, UNBOUND), new.get(key, UNBOUND), is_young)
        for part in heap.held_by(a):
            self.value(part, part)
        return merged

    def _changes_its_form(self, container: Any) -> NeedsValue:
        what = _FORMS.get(type(container), "the attributes of an object")
        need = ContainerChangesForm(what, formulas.conjunction(*self.join.causes))
        need.container = container
        return need

    def union(self, a: Any, b: Any, is_new: bool) -> TaggedUnion:
        """Join values of different kinds. Each option of `b` joins the option of its kind in `a`, or is added."""
        if a is b and self.join.memory.is_mutable(a):
            raise self._changes_its_form(a)
        is_owned = isinstance(a, TaggedUnion) and self._owns(a.tag)
        tag = a.tag if is_owned else self.own(self.builder.declare("k", 0, MOST_OPTIONS))
        options = [] if is_new else list(options_of(a).values())
        kinds = [self.kind(option, {**self.old, **self.heap}) for option in options]
        positions: dict[int, int] = {}
        for key, option in options_of(b).items():
            # An earlier join may have kept containers of one kind apart. Each needs its own option.
            kind, taken = self.kind(option, self.state.heap), positions.values()
            position = next((i for i, own in enumerate(kinds) if own == kind and i not in taken), len(kinds))
            if position == len(kinds):
                if len(kinds) == MOST_OPTIONS:
                    raise NeedsValue("a value of many different types", formulas.conjunction(*self.join.causes))
                self.has_changed = True
                kinds.append(kind)
                options.append(self.value(option, option, is_new=True))
            else:
                options[position] = self.value(options[position], option)
            positions[key] = position
        for position in set(range(len(options))) - set(positions.values()):
            self._keep(options[position])
        choices = {key: integer(position) for key, position in positions.items()}
        self.moves[tag] = self.builder.chosen(b.tag if isinstance(b, TaggedUnion) else 0, choices)
        return TaggedUnion(tag, dict(enumerate(options)))

    def _keep(self, value: Any) -> None:
        """Carry over the containers of an option that this path does not have."""
        if not self.join.memory.is_mutable(value):
            for part in heap.held_by(value):
                self._keep(part)
        elif id(value) in self.state.heap and id(value) not in self.join.made:
            self.value(value, value)
        elif id(value) not in self.heap and id(value) in self.old:
            self.heap[id(value)] = self.old[id(value)]
            for part in self.old[id(value)][1].values():
                self._keep(part)

    def replaced(self) -> list[tuple[Any, Any]]:
        """Each of the state's containers that has a stand-in, paired with the stand-in."""
        return [(source, stand_in) for _, source, stand_in in self._pairs.values() if source is not stand_in]

    def move_identities(self) -> None:
        """Give each stand-in the identity of its container, or a new identity if the container has none."""
        memory, fresh = self.join.memory, dict[int, int]()

        def later(count: int) -> Formula:
            return formulas.same_type("add", Load(memory.serial.whole, INDEX), integer(count))

        for source, stand_in in self.replaced():
            if own := memory.identity(stand_in):
                given = memory.identity(source)
                self.moves[own.source.buffer] = given or later(fresh.setdefault(id(source), len(fresh)))
        if fresh:
            self.moves[memory.serial] = later(len(fresh))

    def shared(self) -> list[tuple[Any, Any]]:
        """The containers that would get several stand-ins, paired with each. A change would show in only one."""
        stand_ins: dict[int, list[tuple[Any, Any]]] = {}
        for _, source, stand_in in self._pairs.values():
            stand_ins.setdefault(id(source), []).append((source, stand_in))
        return [pair for pairs in stand_ins.values() if len(pairs) > 1 for pair in pairs]


def is_number(value: Any) -> bool:
    if type(value) in PYTHON_NUMBERS:
        return type(value) is not int or LEAST <= value <= MOST
    return isinstance(value, Scalar) or (isinstance(value, np.generic) and value.dtype in ALL_TYPES)


def options_of(value: Any) -> dict[int, Any]:
    return value.options if isinstance(value, TaggedUnion) else {0: value}


def _move(builder: Builder, moves: dict[Any, Any], is_update: bool) -> None:
    """Emit simultaneous assignments. A source that reads another move's target is saved first."""
    moves = {target: source for target, source in moves.items() if not _is_itself(target, source)}
    sources = {}
    for target, source in moves.items():
        if isinstance(source, View):
            if source.buffer in moves:
                builder.emit(Point(aside := builder.buffer("reference", source.dtype), source))
                source = aside.whole
        elif any(name in moves and name != target for name in _names_in(source)):
            if isinstance(target, Buffer):
                source = builder.variable(source)
            else:
                builder.emit(Define(aside := builder.declare(), source))
                builder.origins[aside], source = [source], Integer(aside)
        sources[target] = source
    for target, source in sorted(sources.items(), key=lambda move: not isinstance(move[1], View)):
        if isinstance(source, View):
            builder.emit(Point(target, source))
        elif isinstance(target, Buffer):
            builder.emit(Compute(target.whole, source, builder.line))
        else:
            builder.emit(Define(target, source, is_update))


def _is_itself(target: Any, source: Any) -> bool:
    if not isinstance(target, Buffer):
        return bool(source == Integer(target))
    return bool(source == (target.whole if target.kind == "reference" else Load(target.whole, target.dtype)))


def _names_in(formula: Formula) -> set[Any]:
    symbols = (x for leaf in formulas.leaves(formula) if isinstance(leaf, Integer) for x in symbols_in(leaf.value))
    return {*symbols, *(view.buffer for view in formulas.sources(formula))}
