"""Folds a product, a softmax of its result, and a second product into one Attention node.

Programs write a softmax in many ways, so the fold matches no fixed pattern of nodes. tracing.py writes one element of
the result as a formula of the two products, softmax.py reads a score and a factor out of that formula, and `_Match`
checks that the nodes in between may be removed.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import dace
from dace.sdfg.nodes import AccessNode

from ....ir.formulas import Apply, Formula, Leaf, Load, Position, sources
from ....nodes.arrangement import Arranged, Arrangement
from ....nodes.attention import ATTENTION, Attention
from ....nodes.elementwise import Elementwise
from ....nodes.formula_property import rewritten
from ....nodes.node import note_kept_apart
from ....nodes.permute import Permute
from ....nodes.product import BLAS, Product
from ....nodes.reduce import Reduce
from ....planning.attention import PRODUCT
from ....planning.dtypes import REAL_FLOATS, can_cast, promote
from ....planning.extents import Extent, estimate
from ....registry.choice import choose, named_for
from ....registry.discovery import ask
from ....registry.expansion import Expansion
from ....registry.library import AUTO, STRATEGIES, TUNED
from ....sdfg.operand import Operand
from ....sdfg.printing import parts_of
from ....sdfg.site import Place, Site
from ...assignments import connect, end_of, replaceable_site
from ...axis_maps import between, remapped
from ...dataflow import Flow
from ...unused import remove_unused
from ..link import Edit, Fold
from .indices import DEPTH, KEYS, Axis, Linear, SplitNeeded, address
from .softmax import Softmax
from .tracing import ArrayElement, AxisPosition, Scores, Trace, Unfit

_MOST_NODES = 200  # The search for the second product stops after this many nodes.
_MOST_STEPS_TO_THE_RESULT = 5
_BETWEEN = AccessNode, Elementwise, Reduce, Permute, dace.nodes.MapEntry, dace.nodes.MapExit, dace.nodes.Tasklet


class FoldAttention(Fold):
    """`softmax(q @ k.mT * scale + mask) @ v` never stores its scores. It matches the result of the first product."""

    @classmethod
    def edit_at(cls, flow: Flow, temporary: AccessNode) -> Edit | None:
        writers = flow.state.predecessors(temporary)
        if (
            len(writers) != 1
            or not _is_product(writers[0])
            or _is_sum(flow.state, writers[0])
            or not flow.is_outermost(temporary)
        ):
            return None
        second = _second_product(flow, temporary)
        match = second and _longest_match(flow, temporary, second)
        if not (second and match):
            return None
        if objection := match.objection():
            note_kept_apart(second, f"not folded into an Attention: {objection}")
            return None
        return match.apply


def _is_product(node: Any) -> bool:
    return isinstance(node, Product) and node.library is BLAS


def _second_product(flow: Flow, scores: AccessNode) -> Product | None:
    """The only product that could complete an attention, or None. This quick test looks only at the kinds of node."""
    state = flow.state
    reached = _up_to_products(state, [scores])
    raised = _up_to_products(state, filter(_may_exponentiate, reached))
    if not any(_is_sum(state, node) for node in raised):
        return None
    # Any other product that is reached must follow the result, or it would read the scores or the weights too.
    results: dict[Product, Any] = {
        x: state.successors(x)[0] for x in reached if _is_product(x) and not _is_sum(state, x) and state.out_degree(x)
    }
    order = flow.order
    for node, result in results.items():
        if node in raised and all(order.before[other] & order.bit.get(result, 0) for other in results.values()):
            return node
    return None


def _up_to_products(state: dace.SDFGState, starts: Iterable[Any]) -> list[Any]:
    """These nodes and what follows them, up to and including the next products."""
    reached = list(starts)
    for node in reached:
        if (isinstance(node, _BETWEEN) or _is_sum(state, node)) and len(reached) < _MOST_NODES:
            reached += [x for x in state.nx.succ[node] if x not in reached]
    return reached


def _may_exponentiate(node: Any) -> bool:
    if isinstance(node, Elementwise):
        return any(isinstance(part, Apply) and part.operation == "exp" for part in parts_of(node.formula))
    return isinstance(node, dace.nodes.Tasklet)


def _is_sum(state: dace.SDFGState, node: Any) -> bool:
    return node.reducer == "sum" if isinstance(node, Reduce) else _is_product(node) and state.in_degree(node) == 1


def _longest_match(flow: Flow, scores: AccessNode, second: Product) -> _Match | None:
    """The match that covers the most nodes, or None. One without an obstacle is preferred.

    A match ends where the rows have been divided by their totals, or after the copies and roundings that follow.
    """
    found = blocked = None
    for result, only_stores in _results(flow, second):
        if found and not only_stores:
            break
        with contextlib.suppress(Unfit):
            match = _match(flow, scores, second, result, {})
            if match.obstacle:
                blocked = match
            else:
                found = match
    return found or blocked


def _results(flow: Flow, product: Product) -> Iterator[tuple[AccessNode, bool]]:
    """The arrays that follow a product one by one, and whether each is only a copy or a rounding of the last."""
    state, array, only_stores = flow.state, flow.state.successors(product)[0], False
    for _ in range(_MOST_STEPS_TO_THE_RESULT):
        yield array, only_stores
        if len(readers := state.successors(array)) != 1 or not (reader := flow.assignment(readers[0])):
            return
        match reader.formula:
            case Apply("cast", (Load() as wide,), dtype):
                only_stores = dtype in REAL_FLOATS and not can_cast(wide.dtype, dtype)
            case formula:
                only_stores = isinstance(formula, Load)
        array = end_of(reader.store)


def _match(
    flow: Flow, scores: AccessNode, second: Product, result: AccessNode, splits: Mapping[Axis, Extent]
) -> _Match:
    """Trace and match, starting again whenever the trace finds that an axis must be split. Raises Unfit."""
    try:
        return _Match(Trace(flow, scores, second, splits), result)
    except SplitNeeded as split:
        return _match(flow, scores, second, result, {**splits, split.axis: split.inner})


def _objection_of(expansion: Expansion, site: Site) -> str | None:
    return expansion.refusal(site) or expansion.missing() or expansion.loses_to_parts(site)


def _remove_if_unread(flow: Flow, name: str) -> None:
    """Remove a temporary of this state if nothing reads it. It may be written in parts, as by `np.indices`."""
    accesses = flow.uses.accesses[name]
    if not any(state.out_degree(node) for node, state in accesses.items()):
        writers = filter(None, (flow.assignment(x) for node in accesses for x in accesses[node].predecessors(node)))
        flow.remove([node for writer in writers if writer.is_checked and not writer.loads for node in writer.nodes])
    remove_unused(flow, list(accesses))


class _Match:
    """The nodes from the first product to `result`, and the Attention that replaces them. It may raise Unfit."""

    def __init__(self, trace: Trace, result: AccessNode) -> None:
        self.trace, self.flow, self.result = trace, trace.flow, result
        self.store, index, formula = trace.result(result)
        self.extents = trace.axes.extents
        if not {KEYS, DEPTH} <= {*self.extents} or 0 in self.extents.values() or formula.dtype not in REAL_FLOATS:
            raise Unfit
        self.softmax = softmax = Softmax(formula, self.extents[KEYS])
        # Operands that do not affect the result are kept too, since their edges order the work around the node.
        self.formulas = [softmax.score, *filter(None, [softmax.factor])]
        loaded = list(dict.fromkeys(source for formula in self.formulas for source in sources(formula)))
        products = [source for source in loaded if isinstance(source, Scores)]
        if len(products) != 1:
            raise Unfit
        q, k = sorted(products[0].factors, key=lambda read: KEYS in read.strides)
        further = {f"_x{n}": read for n, read in enumerate(x for x in loaded if isinstance(x, ArrayElement))}
        self.reads = {"_q": q, "_k": k, "_v": softmax.weighted_sum.values, **further}
        self.written = address(self.store, index)
        self.batch, self.row, self.column = self._roles({x.axis for x in loaded if isinstance(x, AxisPosition)})
        self.nodes = [node for nodes in trace.inner.values() for node in nodes]
        self.obstacle: str | None = None  # Why folding would change the program's results.
        if not self._is_closed():
            self.obstacle = "the scores, the weights or their totals are used again"
        elif not self._may_delay():
            self.obstacle = "an operand is overwritten before the result is complete, or lies on another device"

    def _roles(self, positions: set[Axis]) -> tuple[list[Axis], Axis | None, Axis | None]:
        """Divide the result's axes into the batch, the rows and the columns. None stands for an axis of extent 1."""
        q, k, v, *others = (read.strides for read in self.reads.values())
        axes = [axis for axis in self.extents if axis not in (KEYS, DEPTH)]
        columns = [axis for axis in axes if not any(axis in x for x in (q, k, positions, *others))]
        rows = [axis for axis in axes if axis in q and axis not in k and axis not in v]
        if KEYS in q or len(columns) > 1 or not all(axis in v for axis in columns):
            raise Unfit
        # Heads that share their keys look like rows too, so take the longest such axis.
        row = max(rows[::-1], key=lambda axis: estimate(self.extents[axis]), default=None)
        return [axis for axis in axes if axis != row and axis not in columns], row, next(iter(columns), None)

    def _is_closed(self) -> bool:
        """Whether nothing else needs the arrays between the products."""
        flow, arrays = self.flow, self.trace.inner.keys() - {self.result}

        def is_private(array: AccessNode) -> bool:
            is_all_here = flow.uses.is_temporary(array.data) and flow.uses.accesses[array.data].keys() <= arrays
            return (is_all_here or flow.is_link(array)) and {*flow.state.successors(array)} <= {*self.nodes}

        return all(map(is_private, arrays))

    def _may_delay(self) -> bool:
        """Whether the node's inputs still hold their values when the result is written, and do not overlap it."""
        order, operands = self.flow.order, [read.operand for read in self.reads.values()]
        # A node that stays in the graph would no longer come before the result, and so before a later write.
        needed_earlier = {x.data for x in self.trace.reads if x.edge.dst not in self.nodes}

        def is_kept(operand: Operand) -> bool:
            array = end_of(Arranged(operand, Arrangement(())))
            later = 0 if operand.data in needed_earlier else order.after[self.result]
            return not order.writes[operand.owners[0][1]] & ~(order.before[array] | later)

        is_apart = not any(operand.may_share_array(self.store.operand) for operand in self.trace.reads)
        is_together = all(operand.on_gpu == self.store.operand.on_gpu for operand in operands[:3])
        return is_apart and is_together and all(map(is_kept, operands))

    def objection(self) -> str | None:
        """Why the nodes must stay as they are, or None.

        The Attention must run on the implementation that was asked for, and under `auto` it must beat its parts.
        """
        if self.obstacle:
            return self.obstacle
        pins, names = {getattr(node, "implementation", None) for node in self.nodes} - {None}, self._requests()
        is_named = (ATTENTION.default_implementation or AUTO).lower() not in STRATEGIES
        requests = map(str, pins if is_named else pins | names)
        asked = {name.lower(): name for name in requests if name.lower() not in STRATEGIES}
        offered = {name.lower(): x for name, x in ATTENTION.expansions(Attention).items() if name != "pure"}
        if len(asked) > 1 or not asked.keys() <= offered.keys():
            return f"its parts were asked to run on {' and '.join(sorted(asked.values()))}"
        node = self._add_node()
        try:
            if not (site := replaceable_site(self.flow.state, node)):
                return "the node does not take these operands"
            if asked:
                return _objection_of(offered[next(iter(asked))], site)
            if is_named:
                return None
            node.implementation = AUTO
            if choose(site).expansion.name != "pure":
                return None
            local = [x for x in offered.values() if (x.memory == "gpu") == (site.place is Place.GPU)]
            reasons = {x.name: ask(x.name, partial(_objection_of, x, site), "it is broken") for x in local}
            return "; ".join(f"{name}: {reason or 'auto does not choose it'}" for name, reason in reasons.items())
        finally:
            self.flow.state.remove_node(node)

    def apply(self) -> None:
        flow = self.flow
        read = [array for node in self.nodes for array in flow.state.predecessors(node)]
        self._add_node()
        flow.remove(self.nodes)
        remove_unused(flow, read)
        for writer in self.trace.elsewhere[::-1]:
            _remove_if_unread(Flow(writer.store.operand.state, flow.uses), writer.store.operand.data)
        flow.forget_order()

    def _requests(self) -> set[str]:
        """The implementations or strategies that were asked for the matched products and reductions."""
        return {named_for(Site(x, self.flow.state)) for x in self.nodes if isinstance(x, Product | Reduce)} - {AUTO}

    def _add_node(self) -> Attention:
        second, weighted_sum = self.trace.second, self.softmax.weighted_sum
        node = Attention("attention", *map(self._for_the_node, self.formulas))
        scores, sums = (x.dtype(Site(x, self.flow.state)) for x in (*self.trace.inner[self.trace.scores], second))
        # Weights need be no more precise than the scores that they come from, or than the values.
        node.weight_type = min(sums, promote([scores, weighted_sum.values_type]), key=lambda dtype: dtype.itemsize).name
        node.may_be_empty = self.softmax.may_be_empty
        node.is_checked = all(getattr(x, "is_checked", True) for x in self.nodes)
        node.implementation = next(filter(None, (getattr(x, "implementation", None) for x in self.nodes)), None)
        if not node.made_under and (requests := self._requests()):
            node.made_under = sorted(requests, key=lambda name: name.lower() == TUNED)[0]
        node.folded = ["two products and the softmax between them"]
        self.flow.state.add_node(node)
        node.debuginfo = second.debuginfo
        last = {"_q": (self.row, DEPTH), "_k": (KEYS, DEPTH), "_v": (KEYS, self.column)}
        for connector, read in self.reads.items():
            axes = last.get(connector, (self.row, KEYS))
            connect(node, connector, self._arranged(read.operand, dict(read.place), axes, connector in last))
        connect(node, "_c", self._arranged(self.store.operand, self.written, (self.row, self.column), True))
        return node

    def _for_the_node(self, formula: Formula) -> Formula:
        """Rewrite a traced formula in terms of the node's connectors and axes."""
        connectors = {read: name for name, read in self.reads.items() if name.startswith("_x")}

        def leaf(old: Leaf) -> Formula:
            match old:
                case Load(AxisPosition(axis)):
                    return Position([*self.batch, self.row, KEYS].index(axis))
                case Load(Scores()):
                    return Load(PRODUCT, old.dtype)
                case Load(ArrayElement() as read):
                    return Load(connectors[read], old.dtype)
            return old

        return rewritten(formula, leaf)

    def _arranged(self, operand: Operand, place: Linear, last: Sequence[Axis | None], is_matrix: bool) -> Arranged:
        """Arrange an operand along the batch and the `last` axes, with a window only if its memlet has other axes."""
        axes = [*self.batch, *last]
        shape = [self.extents[x] if x and (x in place or (is_matrix and x in last)) else 1 for x in axes]
        stored = Arranged(operand, Arrangement.plain(operand.shape))
        offset = place.get(None, 0) - stored.layout_in_array.offset
        window = Arranged(operand, Arrangement.through(offset, shape, [place.get(x, 0) if x else 0 for x in axes]))
        axis_map = between(stored, window)
        return window if axis_map is None else remapped(stored, axis_map)
