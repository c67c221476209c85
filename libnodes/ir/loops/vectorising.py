"""Turns a loop of independent iterations into one more axis of each operation in it, and an axis into a loop.

For example, `for i in range(n): y[i] = x[i].sum()` becomes `y[:n] = x[:n].sum(axis=1)`.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

import sympy

from ...planning.extents import Extent, estimate, symbols_in
from ...planning.subscripts import labels
from .. import formulas
from ..formulas import Formula, Integer, Leaf, Load, Position, integer, same_type
from ..integers import LARGEST_EXTENT, Larger, Quotient, Smaller, expanded
from ..memory import Buffer, View, Walk
from ..operations import (
    Allocate,
    Branch,
    Check,
    Compute,
    Define,
    Loop,
    Operation,
    Routine,
    extents_of,
    reads,
    views_of,
    walk,
    writes,
)
from ..products import labelled
from .contents import trips
from .rewriting import Rewriter, UnfitError, substituted, view_of
from .surroundings import Surroundings

_OPERATIONS = {sympy.Add: "add", sympy.Mul: "multiply", Smaller: "minimum", Larger: "maximum", Quotient: "floor_divide"}


def vectorised(loop: Loop, surroundings: Surroundings) -> list[Operation] | None:
    """The body of a loop with at least one iteration, all independent, as operations with one more axis.

    Returns None if the iterations differ in more than their offsets.
    """
    try:
        vectoriser = _Vectoriser(loop, surroundings)
        body = vectoriser.body(loop.body)
    except UnfitError:
        return None
    return [*(Allocate(new) for old, new in vectoriser.widened.items() if old.kind == "variable"), *body]


def step_of(view: View, loop: Loop) -> Extent | None:
    """How far the view moves in memory from one iteration to the next, or None if that varies."""
    return _change(view.offset, loop)


def _change(value: Extent, loop: Loop) -> Extent | None:
    assert loop.variable is not None
    change = expanded(substituted(value, {loop.variable: loop.variable + loop.step}) - value)
    return None if loop.variable in symbols_in(change) else change


class _Vectoriser(Rewriter):
    """Adds the loop's axis to each view, as the first axis."""

    def __init__(self, loop: Loop, surroundings: Surroundings) -> None:
        super().__init__()
        self.loop, self.count = loop, trips(loop)
        local, operations = surroundings.local_to(loop.body), list(walk(loop.body))
        self._is_fastest = _is_fastest(loop, [x for op in operations for x in views_of(op) if x.buffer not in local])
        #: A buffer with the loop's axis for each local buffer whose contents differ between iterations.
        self.widened: dict[Buffer, Buffer] = {}
        while found := [
            x.buffer for op in operations if self._varies(op) for x in writes(op) if x.buffer in local - {*self.widened}
        ]:
            for old in found:
                shape = (*old.shape, self.count) if self._is_fastest else (self.count, *old.shape)
                self.widened[old] = surroundings.temporary(old.dtype, shape)
                self._require_uniform(old.shape)

    def _varies(self, operation: Operation) -> bool:
        """Whether the operation uses the loop's variable, or a buffer that depends on it."""
        is_named = any(self.loop.variable in symbols_in(extent) for extent in extents_of(operation))
        return is_named or any(view.buffer in self.widened for view in views_of(operation))

    def _require_uniform(self, extents: Iterable[Extent]) -> None:
        if any(self.loop.variable in symbols_in(extent) for extent in extents):
            raise UnfitError

    def operation(self, old: Operation) -> list[Operation]:
        if isinstance(old, Check):
            raise UnfitError
        if isinstance(old, Allocate):
            self._require_uniform(old.buffer.shape)
            return [Allocate(self.widened.get(old.buffer, old.buffer))]
        if not self._varies(old):
            return super().operation(old)
        if isinstance(old, Compute) and (target := self._widened(old.target)):
            leaf = functools.partial(self._leaf_of, rank=target.ndim)
            return [replace(old, target=target, formula=formulas.with_leaves(old.formula, leaf))]
        if isinstance(old, Routine) and (output := self._widened(old.output)):
            return [self._routine(old, output)]
        raise UnfitError

    def _widened(self, view: View) -> View | None:
        """The view with the loop's axis added, or None if it is the same in every iteration."""
        loop, is_rectangular = self.loop, view.walks is not None
        self._require_uniform((*view.shape, *view.strides))
        if new := self.widened.get(view.buffer):
            self._require_uniform((view.offset, *view.corner))
            axis, factor = (len(view.buffer.shape), self.count) if self._is_fastest else (0, 1)
            shift = int(not self._is_fastest)
            walks = ((axis, 1), *(x and (x[0] + shift, x[1]) for x in view.walks or ())) if is_rectangular else None
            corner = (*view.corner[:axis], 0, *view.corner[axis:]) if is_rectangular else ()
            strides = (new.strides[axis], *(expanded(stride * factor) for stride in view.strides))
            return View(new, (self.count, *view.shape), strides, expanded(view.offset * factor), corner, walks)
        changes = [_change(x, loop) for x in (view.offset, *view.corner)]
        if None in changes:
            raise UnfitError
        if not any(changes):
            return None
        first = {loop.variable: loop.start}
        moved = [(axis, change) for axis, change in enumerate(changes[1:]) if change]
        taken = {x[0] for n, x in zip(view.shape, view.walks or ()) if x and n != 1}
        wide = View(
            view.buffer, (self.count, *view.shape), (changes[0], *view.strides), substituted(view.offset, first)
        )
        if not is_rectangular or len(moved) != 1 or moved[0][0] in taken:
            return wide
        others = (None if n == 1 else x for n, x in zip(view.shape, view.walks or ()))
        return replace(wide, corner=tuple(substituted(x, first) for x in view.corner), walks=(moved[0], *others))

    def _leaf_of(self, leaf: Leaf, rank: int) -> Formula:
        if isinstance(leaf, Position):
            return Position(leaf.axis + 1)
        if not isinstance(leaf, Load):
            return self._counted(leaf.value) if isinstance(leaf, Integer) else leaf
        view = view_of(leaf)
        if wide := self._widened(view):
            return Load(wide if view.ndim else wide.transposed([0, *[None] * (rank - 1)]), leaf.dtype)
        return Load(view.with_rank(rank), leaf.dtype) if view.ndim else leaf

    def _counted(self, value: Extent) -> Formula:
        """The value as a formula that computes the loop's variable from the position along the new axis."""
        loop = self.loop
        if loop.variable not in symbols_in(value):
            return integer(value)
        if value == loop.variable:
            moved = Position(0) if loop.step == 1 else same_type("multiply", Position(0), integer(loop.step))
            return moved if loop.start == 0 else same_type("add", moved, integer(loop.start))
        operation, parts = (
            ("multiply", [value.base] * int(value.exp)) if value.is_Pow else (_OPERATIONS.get(value.func), value.args)
        )
        if operation is None:
            raise UnfitError
        return functools.reduce(functools.partial(same_type, operation), map(self._counted, parts))

    def _routine(self, old: Routine, output: View) -> Routine:
        """The routine with the loop's axis as a batch axis. A product becomes an Einsum with one more label."""
        wide = {name: self._widened(view) for name, view in old.inputs.items()}
        inputs, properties = {name: wide[name] or view for name, view in old.inputs.items()}, dict(old.properties)
        if not any(wide.values()):
            raise UnfitError
        if product := labelled(old):
            new = next(x for x in labels(len(product.extents) + 1) if x not in product.extents)
            terms = ",".join(new * bool(wide[name]) + term for name, term in product.inputs.items())
            properties = {
                "einsum_str": f"{terms}->{new}{product.output}",
                "exact": product.exact + new,
                "path": properties.get("path"),
            }
            return replace(old, node="Einsum", properties=properties, inputs=inputs, output=output)
        rank = old.inputs["_a"].ndim if old.node in ("Reduce", "Scan", "Sort") else 0
        if old.node == "Reduce" and rank:
            axes = range(rank) if properties["axes"] is None else properties["axes"]
            if len(axes) != 1 and properties["reducer"].startswith("arg"):
                raise UnfitError
            properties["axes"] = [axis % rank + 1 for axis in axes]
        elif old.node in ("FFT", "IFFT", "RFFT", "IRFFT"):
            properties["axes"] = [axis + 1 for axis in properties["axes"]]
        elif rank and (properties["axis"] is not None or rank == 1):
            properties["axis"] = (properties["axis"] or 0) % rank + 1
        else:
            raise UnfitError
        return replace(old, properties=properties, inputs=inputs, output=output)


def _is_fastest(loop: Loop, views: Sequence[View]) -> bool:
    """Whether, in most of the views that the loop moves, its stride is smaller than that of every axis."""
    votes = 0
    for view in views:
        if step := step_of(view, loop):
            others = (abs(estimate(x)) for n, x in zip(view.shape, view.strides) if n != 1 and x != 0)
            votes += 1 if all(abs(estimate(step)) < other for other in others) else -1
    return votes > 0


def over_first_axis(body: Sequence[Operation], surroundings: Surroundings) -> Loop | None:
    """Turn the first axis that all the body's formulas share into a loop around them. It may have dependences."""
    arrays = [x.target for x in walk(body) if isinstance(x, Compute) and x.target.ndim]
    extents = {view.shape[0] for view in arrays}
    if len(extents) != 1 or any(isinstance(x, Routine | Check) for x in walk(body)):
        return None
    local, (extent,) = surroundings.local_to(body), extents
    if not symbols_in(extent).isdisjoint(local):
        return None
    loop = Loop(
        surroundings.symbol("row", 0, LARGEST_EXTENT),
        0,
        extent,
        1,
        line=next(x.line for x in walk(body) if isinstance(x, Compute)),
    )
    try:
        loop.body.extend(_Slicer(loop, local, surroundings).body(body))
    except UnfitError:
        return None
    return loop


class _Slicer(Rewriter):
    """Removes the first axis from each view. A local temporary loses it too, so its views must span that axis."""

    def __init__(self, loop: Loop, local: Collection[Any], surroundings: Surroundings) -> None:
        super().__init__()
        self.loop, self._local, self._surroundings = loop, local, surroundings
        self._narrowed: dict[Buffer, tuple[Buffer, Walk]] = {}
        self._pending: list[Buffer] = []

    def operation(self, old: Operation) -> list[Operation]:
        if isinstance(old, Allocate):  # The buffer's first use decides which axis it loses.
            return []
        if isinstance(old, Branch | Define) and any(
            view.buffer.shape and view.buffer in self._local for view in reads(old)
        ):
            raise UnfitError
        new = super().operation(old) if not isinstance(old, Compute) else [self._compute(old)]
        allocations, self._pending = [Allocate(x) for x in self._pending if x.kind == "temporary"], []
        return [*allocations, *new]

    def _compute(self, old: Compute) -> Compute:
        if self._is_new(old.target.buffer) and old.target.buffer.shape and not old.target.is_whole:
            raise UnfitError
        return replace(old, formula=self.formula(old.formula), target=self.view(old.target))

    def _is_new(self, buffer: Buffer) -> bool:
        return buffer in self._local and buffer.kind == "temporary" and buffer not in self._narrowed

    def leaf(self, leaf: Leaf) -> Formula:
        if isinstance(leaf, Position):
            return Position(leaf.axis - 1) if leaf.axis else Integer(self.loop.variable)
        return super().leaf(leaf)

    def view(self, view: View) -> View:
        old = view.buffer
        if old not in self._local or old.kind == "variable":
            return view.at(0, 0 if view.shape[0] == 1 else self.loop.variable) if view.ndim else view
        walk = view.walks[0] if view.walks and view.shape[0] == self.loop.stop else None
        if walk is None or walk[1] != 1 or view.corner[walk[0]] != 0:
            raise UnfitError
        if old not in self._narrowed:
            shape = [n for axis, n in enumerate(old.shape) if axis != walk[0]]
            made = self._surroundings.temporary(old.dtype, shape) if shape else self._surroundings.variable(old.dtype)
            self._narrowed[old] = made, walk
            self._pending.append(made)
        new, first = self._narrowed[old]
        if walk != first:
            raise UnfitError
        corner = tuple(x for axis, x in enumerate(view.corner) if axis != walk[0])
        # The buffer's axes after the removed one move down by one.
        others = (view.walks or ())[1:]
        walks = tuple((x[0] - (x[0] > walk[0]), x[1]) if x and x[0] != walk[0] else None for x in others)
        strides = tuple(expanded(new.strides[x[0]] * x[1]) if x else 0 for x in walks)
        offset = expanded(sum(at * stride for at, stride in zip(corner, new.strides)))
        return View(new, view.shape[1:], strides, offset, corner, walks)
