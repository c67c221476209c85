"""Follows an element of a result back through the graph, and writes it as one formula.

The sources of that formula's loads are instances of the classes here. They stand for the products and reductions on the
way, and for the arrays at which the trace stops.
"""

from __future__ import annotations

import functools
import numbers
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import networkx
import numpy as np
from dace.sdfg.nodes import AccessNode

from ....ir.formulas import (
    INDEX,
    Apply,
    Constant,
    Formula,
    Leaf,
    Load,
    Position,
    cast,
    integer,
    leaves,
    same_type,
    sources,
)
from ....nodes.arrangement import Arranged
from ....nodes.formula_property import rewritten, symbols_of
from ....nodes.product import Product
from ....nodes.reduce import Reduce
from ....planning.dtypes import REAL_FLOATS, can_cast
from ....planning.extents import Extent, same
from ....sdfg.elementwise import FUNCTION_COST, cost_of
from ....sdfg.operand import Operand
from ....sdfg.printing import parts_of
from ....sdfg.site import Site
from ...assignments import Assignment, end_of, replaceable_site
from ...axis_maps import wide_axes
from ...dataflow import Flow
from ..outputs import result_of
from .indices import DEPTH, KEYS, AttentionAxes, Axis, Linear, SplitNeeded, address

_DEEPEST = 48  # The most nodes on one path of a trace.
_LARGEST = 4000  # The most operations in a traced formula, where a shared part counts once for each use.


class Unfit(Exception):
    """The graph is not attention, or cannot be folded."""


@dataclass(frozen=True)
class ArrayElement:
    """An element of an array."""

    array: Hashable
    place: frozenset[tuple[Axis | None, Extent]]  # Its address in the container, as the items of a Linear.
    operand: Operand = field(compare=False)

    @property
    def strides(self) -> dict[Axis, Extent]:
        return {axis: stride for axis, stride in self.place if axis}


@dataclass(frozen=True)
class AxisPosition:
    """The position along an axis."""

    axis: Axis


@dataclass(frozen=True)
class Scores:
    """An element of the first product."""

    factors: tuple[ArrayElement, ArrayElement]


@dataclass(frozen=True)
class Reduced:
    """A reduction of a formula over the keys."""

    reducer: str
    formula: Formula
    may_be_empty: bool


@dataclass(frozen=True)
class WeightedSum:
    """An element of the second product."""

    weights: Formula
    values: ArrayElement
    values_type: np.dtype  # The type in which the product reads the values, which may be a widened copy.


class Trace:
    """Traces one attention. `scores` is the result of the first product, and `second` is the second product's node."""

    def __init__(self, flow: Flow, scores: AccessNode, second: Product, splits: Mapping[Axis, Extent]) -> None:
        self.flow, self.scores, self.second, self.axes = flow, scores, second, AttentionAxes(splits)
        self.later = networkx.descendants(flow.state.nx, scores) | {scores}
        #: The nodes that depend on the scores, by the array that they write.
        self.inner: dict[AccessNode, Sequence[Any]] = {}
        self.reads: list[Operand] = []
        self.elsewhere: list[Assignment] = []  # The assignments of other states whose formulas were inlined.
        self._shared: Collection[Axis] = ()  # The axes along which the values do not vary.
        self._known: dict[Hashable, Formula] = {}
        self._depth = 0
        self._site_of = functools.cache(functools.partial(replaceable_site, flow.state))

    def result(self, array: AccessNode) -> tuple[Arranged, list[Linear], Formula]:
        """The operand that stores an array, the index of one of its elements, and that element's formula."""
        store = self._store(array)
        index = [self.axes.add(f"{axis}-", extent) for axis, extent in enumerate(store.shape)]
        return store, index, self._inner(array, index)

    def _value(self, load: Arranged, index: Sequence[Linear]) -> Formula:
        """The formula of the element that a load reads at `index`."""
        array, place = end_of(load), address(load, index)
        if (key := (array, frozenset(place.items()))) not in self._known:
            self._depth += 1
            if array not in self.later:
                found = self._inlined(load, index) or Load(self._read(load, index), load.operand.dtype)
            elif (
                self._depth < _DEEPEST
                and (point := self.axes.writing_point(self._store(array), load, index)) is not None
            ):
                found = self._inner(array, point)
            else:
                raise Unfit
            if isinstance(found, Apply) and found.size > _LARGEST:
                raise Unfit
            self._known[key], self._depth = found, self._depth - 1
        return self._known[key]

    def _writer(self, array: AccessNode) -> Assignment | Site:
        state = self.flow.state
        writer = state.predecessors(array)[0] if state.in_degree(array) == 1 else None
        found = writer and self.flow.assignment(writer)
        if not found and isinstance(writer, Product | Reduce):
            found = self._site_of(writer)
        if not found or (isinstance(found, Assignment) and not _needs_no_check(found)):
            raise Unfit
        return found

    def _store(self, array: AccessNode) -> Arranged:
        writer = self._writer(array)
        return writer.store if isinstance(writer, Assignment) else result_of(writer)

    def _inner(self, array: AccessNode, index: Sequence[Linear]) -> Formula:
        """The formula of an element of an array that depends on the scores. Its writer is recorded in `inner`."""
        writer = self._writer(array)
        self.inner[array] = writer.nodes if isinstance(writer, Assignment) else [writer.node]
        if isinstance(writer, Assignment):
            return self._assigned(writer, index)
        if not writer.node.is_checked and any(x for operand in writer.operands for x in operand.bounds()):
            raise Unfit
        if isinstance(writer.node, Reduce) or len(writer.inputs) == 1:
            return self._reduced(writer, index)
        if array is self.scores:
            return self._first(writer, index)
        if writer.node is not self.second or KEYS in self.axes.extents:
            raise Unfit
        return self._second(writer, index)

    def _assigned(self, assignment: Assignment, index: Sequence[Linear]) -> Formula:
        def leaf(old: Leaf) -> Formula:
            if isinstance(old, Load):
                return self._value(assignment.loads[old.source], index)
            return _position(index[old.axis]) if isinstance(old, Position) else old

        return _with_scaled_scores(rewritten(assignment.formula, leaf))

    def _reduced(self, site: Site, index: Sequence[Linear]) -> Formula:
        """The formula of an element of a reduction over the keys: a Reduce, or an `einsum` that only sums."""
        node, result = site.node, result_of(site)
        (source,) = (x for x in site.problem.operands.values() if x is not result)
        if isinstance(node, Reduce):
            reducer, traversal = node.reducer, site.problem.traversal
            own, kept = [*traversal.extents], [x for x in traversal.extents if node.keepdims or x in traversal.outer]
            summed = [*traversal.inner]
        else:
            reducer, c = "sum", site.problem.contraction
            own, kept = [*c.inputs[0].labels], [*c.output.labels]
            summed = [label for label in own if label not in kept]
            if (c.alpha, c.beta) != (1, 0) or c.epilogue or c.sizes.requirements:
                raise Unfit
        lengths = [extent for label, extent in zip(own, source.shape) if label in summed and extent != 1]
        if len(lengths) != 1 or not same(lengths[0], self.axes.extents.get(KEYS, -1)) or any(KEYS in x for x in index):
            raise Unfit
        extents = {label: extent for label, extent in zip(own, source.shape) if label not in summed}
        if not node.is_checked and not all(same(extents.get(x, 1), n) for x, n in zip(kept, result.shape)):
            raise Unfit
        terms = self._value(source, [{KEYS: 1} if label in summed else index[kept.index(label)] for label in own])
        dtype = result.operand.dtype
        if dtype not in REAL_FLOATS or (reducer == "max" and dtype != terms.dtype):
            raise Unfit
        return Load(Reduced(reducer, terms, reducer != "max" or self._may_have_no_keys(node, result)), dtype)

    def _may_have_no_keys(self, maximum: Reduce, result: Arranged) -> bool:
        """Whether a maximum accepts an empty row.

        A check for that case precedes NumPy's `max`, unless it has an `initial`, which a `maximum` then applies.
        """
        readers = filter(None, map(self.flow.assignment, self.flow.state.successors(end_of(result))))
        parts = (part for reader in readers for part in parts_of(reader.formula))
        has_initial = any(isinstance(part, Apply) and part.operation == "maximum" for part in parts)
        return bool(maximum.may_be_empty and (has_initial or not maximum.is_checked))

    def _first(self, site: Site, index: Sequence[Linear]) -> Formula:
        (q, at_q), (k, at_k) = self._factors(site, index, DEPTH)
        dtype, alpha = site.node.dtype(site), site.node.alpha
        (first, before), (second, after) = self._matrix(q, at_q, DEPTH), self._matrix(k, at_k, DEPTH)
        # A product of float16 cannot overflow in float32, so the scales of its factors may be applied afterwards.
        wide = dtype if (before, after) == (1, 1) else np.promote_types(dtype, np.float32)
        product, scale = Load(Scores((first, second)), wide), Constant.of(alpha * before * after, wide)
        return cast(product if scale.value == 1 else same_type("multiply", product, scale), dtype)

    def _second(self, site: Site, index: Sequence[Linear]) -> Formula:
        (weights, at_weights), (v, at_v) = self._factors(site, index, KEYS)
        if end_of(v) in self.later or site.node.alpha != 1:
            raise Unfit
        columns = [axis for axis in address(v, at_v) if axis and axis not in address(weights, at_weights)]
        values = self._matrix(v, at_v, next(iter(columns), KEYS), may_scale=False)[0]
        self._shared = self.axes.extents.keys() - values.strides.keys()
        return Load(WeightedSum(self._value(weights, at_weights), values, v.operand.dtype), site.node.dtype(site))

    def _factors(self, site: Site, index: Sequence[Linear], summed: Axis) -> list[tuple[Arranged, list[Linear]]]:
        """The two factors of a product, with their indices. A factor that depends on the scores comes first."""
        c, node = site.problem.contraction, site.node
        is_plain = len(c.inputs) == 2 and c.beta == 0 and not c.epilogue and not getattr(node, "is_rescaled", False)
        types = {c.dtype, *(tensor.dtype for tensor in c.inputs)}
        if not (
            is_plain and isinstance(c.alpha, numbers.Real) and types <= {*REAL_FLOATS} and c.output.dtype == c.dtype
        ):
            raise Unfit
        tensors = sorted(c.inputs, key=lambda x: end_of(site.problem.operands[x.name]) not in self.later)
        labels = [[label for label in tensor.spanned if label not in c.output.labels] for tensor in tensors]
        if len(labels[0]) != 1 or labels[0] != labels[1]:
            raise Unfit
        for tensor in tensors:  # A symbolic extent that might be 1 might broadcast.
            for label, extent in zip(tensor.labels, tensor.shape):
                if not (extent == 1 or same(extent, c.sizes.extents[label]) or (node.is_checked and label in c.exact)):
                    raise Unfit
        length = tensors[0].shape[tensors[0].labels.index(labels[0][0])]
        at = {**dict(zip(c.output.labels, index)), labels[0][0]: self.axes.add(summed, length)}
        return [(site.problem.operands[x.name], [at.get(label, {}) for label in x.labels]) for x in tensors]

    def _matrix(
        self, load: Arranged, index: Sequence[Linear], along: Axis, may_scale: bool = True
    ) -> tuple[ArrayElement, float]:
        """The element that a factor reads, and a scale for it.

        If the factor is a repeated, widened or scaled copy of an array that has stride 1 along the axis `along`, the
        element is taken from that array instead.
        """
        own, writer = self._read(load, index), next(self._writers(end_of(load)), None)
        if not writer or len(writer.loads) != 1 or end_of(writer.store) is not end_of(load):
            return own, 1
        (source,) = writer.loads.values()
        match writer.formula:
            case Load():
                scale = 1.0
            case Apply("cast", (Load() as x,), dtype) if x.dtype in REAL_FLOATS and can_cast(x.dtype, dtype):
                scale = 1.0
            case _:
                scale = _scale_of_float16(writer.formula) if may_scale else 0
        is_repeated = len(wide_axes(source.shape)) < len(wide_axes(writer.shape))
        point = self._point(writer, load, index, may_split=is_repeated) if scale else None
        if point is None or source.operand.on_gpu != load.operand.on_gpu:
            return own, 1
        found, further = self._matrix(source, point, along, may_scale)
        return (found, scale * further) if found.strides.get(along) == 1 else (own, 1)

    def _inlined(self, load: Arranged, index: Sequence[Linear]) -> Formula | None:
        """The formula of a mask or a bias, or None to load it from its array.

        A formula is inlined if that saves an array as large as the scores, or shows that it is an index or a constant.
        """
        for writer in self._writers(end_of(load)) if self._depth < _DEEPEST else ():
            if (point := self._point(writer, load, index, may_split=False)) is not None:
                break
        else:
            return None
        found = self._assigned(writer, point)
        reads = [source for source in sources(found) if isinstance(source, ArrayElement)]
        if writer.store.operand.state is not self.flow.state:
            symbols = symbols_of(found) | writer.store.layout_in_array.symbols
            if reads or not symbols <= self.flow.state.sdfg.free_symbols:  # Arrays and other symbols may have changed.
                return None
            self.elsewhere.append(writer)
        is_cheap = cost_of(writer.formula) < FUNCTION_COST
        if self._spans_the_scores(address(load, index)):
            return found if is_cheap or not any(self._spans_the_scores(read.strides) for read in reads) else None
        is_index = is_cheap and found.dtype.kind == "i" and not any(read.strides for read in reads)
        return found if is_index or all(isinstance(leaf, Constant) for leaf in leaves(found)) else None

    def _spans_the_scores(self, axes: Collection[Any]) -> bool:
        """Whether these axes include both the keys and the rows."""
        return KEYS in axes and any(axis in axes for axis in self._shared)

    def _writers(self, array: AccessNode) -> Iterator[Assignment]:
        """The assignments that may have written the value of an access node.

        That is the node's own writer, if it has one. For a temporary that only one other state writes, such as a mask
        before a loop, they are the last writers in that state.
        """
        uses = self.flow.uses
        state, arrays = uses.accesses[array.data][array], [array]
        if not state.in_degree(array):
            written = {node: other for node, other in uses.accesses[array.data].items() if other.in_degree(node)}
            if len(states := set(written.values())) != 1 or state in states or not uses.is_temporary(array.data):
                return
            (state,) = states
            arrays = [x for x in written if written.keys().isdisjoint(networkx.descendants(state.nx, x))]
        flow = self.flow if state is self.flow.state else Flow(state, uses)
        for last in (x for x in arrays if state.in_degree(x) == 1 and flow.is_outermost(x)):
            found = flow.assignment(state.predecessors(last)[0])
            if found and _needs_no_check(found) and not getattr(found.nodes[0], "implementation", None):
                yield found

    def _point(
        self, writer: Assignment, load: Arranged, index: Sequence[Linear], may_split: bool
    ) -> list[Linear] | None:
        try:
            return self.axes.writing_point(writer.store, load, index)
        except SplitNeeded:
            if may_split:
                raise
            return None

    def _read(self, load: Arranged, index: Sequence[Linear]) -> ArrayElement:
        array, operand = end_of(load), load.operand
        self.reads.append(operand)
        return ArrayElement(
            array if operand.state.in_degree(array) else array.data, frozenset(address(load, index).items()), operand
        )


def _needs_no_check(assignment: Assignment) -> bool:
    """Whether an assignment's shapes and bounds need no run-time check."""
    if assignment.is_checked:
        return True
    loads = assignment.loads.values()
    fits = all(n == 1 or same(n, m) for load in loads for n, m in zip(load.shape, assignment.shape))
    return fits and not any(x for arranged in (*loads, assignment.store) for x in arranged.operand.bounds())


def _position(index: Linear) -> Formula:
    terms = [integer(index[None])] if None in index else []
    for axis, step in index.items():
        if axis:
            position = Load(AxisPosition(axis), INDEX)
            terms.append(position if step == 1 else same_type("multiply", integer(step), position))
    return functools.reduce(functools.partial(same_type, "add"), terms) if terms else integer(0)


def _with_scaled_scores(formula: Formula) -> Formula:
    """Rewrite `(x - max(x)) * c` as `x * c - max(x * c)` if `0 < c <= 1`. A larger c could make a fill overflow."""
    if not isinstance(formula, Apply) or formula.operation not in ("multiply", "divide"):
        return formula
    gap, number = sorted(formula.arguments, key=lambda x: formula.operation == "multiply" and isinstance(x, Constant))
    if isinstance(gap, Apply) and gap.operation == "cast" and can_cast(gap.arguments[0].dtype, gap.dtype):
        gap = gap.arguments[0]
    match gap, number:
        case Apply("subtract", (x, Load(Reduced("max", same_x) as top))), Constant() if x == same_x:
            shrinks = 0 < number.value <= 1 if formula.operation == "multiply" else 1 <= number.value < np.inf
            if shrinks:
                scaled = same_type(formula.operation, cast(x, formula.dtype), number)
                return same_type("subtract", scaled, Load(replace(top, formula=scaled), formula.dtype))
    return formula


def _scale_of_float16(formula: Formula) -> float:
    """The finite constant by which a float16 formula scales its one load, or 0 if it is no such formula."""
    match formula:
        case Apply("multiply", (Load(), Constant() as number) | (Constant() as number, Load())):
            scale = float(number.value)
        case Apply("divide", (Load(), Constant() as number)) if number.value != 0:
            scale = 1 / float(number.value)
        case _:
            return 0
    return scale if formula.dtype == np.float16 and np.isfinite(scale) else 0
