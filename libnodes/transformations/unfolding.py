"""Unfolds an Attention node into the products, formulas and reductions that it stands for, with arrays between them."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import dace
import numpy as np

from ..ir.formulas import Constant, Formula, Load, cast, same_type, sources, test
from ..nodes.arrangement import Arranged, Arrangement
from ..nodes.attention import Attention, AttentionProblem
from ..nodes.einsum import Einsum
from ..nodes.elementwise import Elementwise
from ..nodes.formula_property import rewritten
from ..nodes.node import nodes_of
from ..nodes.reduce import Reduce
from ..planning.attention import MAXIMUM, PRODUCT, TOTAL
from ..planning.dtypes import accumulator, promote
from ..registry.choice import choose, named_for
from ..registry.library import AUTO
from ..sdfg import cpp
from ..sdfg.site import Place, Site

_STORAGE = {
    Place.HOST: dace.StorageType.Default,
    Place.GPU: dace.StorageType.GPU_Global,
    Place.KERNEL: dace.StorageType.Register,
}


@dataclass(frozen=True)
class _Array:
    end: tuple[Any, str | None]  # The node and the connector that an edge has at the array's side.
    memlet: dace.Memlet
    arrangement: Arrangement
    labels: str


def unfold_where_slower(sdfg: dace.SDFG) -> None:
    """Unfold each Attention for which `auto` has no kernel, so that its parts can be fused.

    That can happen to a node that was folded on the host and then moved to a GPU.
    """
    for node, state in nodes_of(sdfg):
        site = Site(node, state)
        is_automatic = isinstance(node, Attention) and node.is_checked and named_for(site).lower() == AUTO
        if is_automatic and not node.overwritten(site) and choose(site).expansion.name == "pure":
            unfold_attention(site)


def unfold_attention(site: Site, implementation: str | None = None) -> None:
    """Replace an Attention node by its parts, and pin them to `implementation`."""
    parts, work = _Parts(site, implementation), site.problem.attending
    points, dtype = work.points, work.score.dtype
    rows, wide = f"{work.batch}i-", accumulator(dtype)
    parts.product("_q", "_k", parts.temporary(PRODUCT, points, work.product_type))
    parts.formula(work.score, parts.temporary("scores", points, dtype))
    parts.reduction("max", "scores", parts.temporary(MAXIMUM, rows, dtype))
    top, zero = cast(Load(MAXIMUM, dtype), wide), Constant.of(0, wide)
    shift = same_type("where", test("equal", top, Constant.of(-np.inf, wide)), zero, top)
    term = same_type("exp", same_type("subtract", cast(Load("scores", dtype), wide), shift))
    parts.formula(term, parts.temporary("terms", points, wide))
    parts.reduction("sum", "terms", parts.temporary(TOTAL, rows, wide))
    if work.factor:
        summed = promote([wide, accumulator(work.v.dtype), work.factor.dtype])
        parts.product("terms", "_v", parts.temporary("sums", f"{work.batch}ie", summed))
        result = same_type("multiply", Load("sums", summed), cast(work.factor, summed))
        parts.formula(cast(result, work.output.dtype), "_c")
    else:
        weights = cast(same_type("divide", Load("terms", wide), Load(TOTAL, wide)), work.weight_type)
        parts.formula(weights, parts.temporary("weights", points, work.weight_type))
        parts.product("weights", "_v", "_c")
    site.state.remove_node(site.node)


class _Parts:
    """Adds the nodes that replace an Attention. Its methods refer to arrays by their keys in `arrays`."""

    def __init__(self, site: Site, implementation: str | None) -> None:
        self.site, self.state, self.implementation = site, site.state, implementation
        self.entry, self.storage = site.state.entry_node(site.node), _STORAGE[site.place]
        problem: AttentionProblem = site.problem
        self.extents = {**problem.attending.extents, "-": 1}
        self.arrays = {name: _given(x, problem.labels[name]) for name, x in problem.operands.items()}

    def temporary(self, name: str, labels: str, dtype: np.dtype) -> str:
        sdfg, shape = self.state.sdfg, tuple(self.extents[label] for label in labels)
        data, _ = sdfg.add_transient(f"__ln_{name}", shape, cpp.typeclass(dtype), self.storage, find_new_name=True)
        end = self.state.add_access(data), None
        self.arrays[name] = _Array(end, sdfg.make_array_memlet(data), Arrangement.plain(shape), labels)
        return name

    def product(self, first: str, second: str, result: str) -> None:
        a, b, c = (self.arrays[name].labels for name in (first, second, result))
        if missing := [label for label in c if label not in a + b]:  # Only a further operand has these axes.
            kept = self.temporary(f"shared_{result}", c[len(missing) :], self._dtype(result))
            self.product(first, second, kept)
            self.formula(Load(kept, self._dtype(result)), result)
        else:
            self._add(Einsum(self.site.node.name, f"{a},{b}->{c}"), {"_x0": first, "_x1": second}, result)

    def formula(self, formula: Formula, result: str) -> None:
        connectors = {source: f"_x{position}" for position, source in enumerate(sources(formula))}
        renamed = rewritten(formula, lambda x: Load(connectors[x.source], x.dtype) if isinstance(x, Load) else x)
        self._add(Elementwise(self.site.node.name, renamed), {new: old for old, new in connectors.items()}, result)

    def reduction(self, reducer: Any, source: str, result: str) -> None:
        node = Reduce(self.site.node.name, reducer, len(self.arrays[source].labels) - 1, keepdims=True)
        node.may_be_empty = True
        self._add(node, {"_a": source}, result)

    def _dtype(self, name: str) -> np.dtype:
        dtype: np.dtype = self.state.sdfg.arrays[self.arrays[name].memlet.data].dtype.as_numpy_dtype()
        return dtype

    def _add(self, node: Any, inputs: Mapping[str, str], result: str) -> None:
        """Connect a new node, and give it the ordering edges of the old one."""
        state, old = self.state, self.site.node
        node.implementation, node.is_checked, node.schedule = self.implementation, True, old.schedule
        state.add_node(node)
        node.debuginfo = old.debuginfo
        node.arrangements = {name: self.arrays[x].arrangement for name, x in {**inputs, "_c": result}.items()}
        for connector, source in inputs.items():
            node.add_in_connector(connector, force=True)
            state.add_edge(*self.arrays[source].end, node, connector, copy.deepcopy(self.arrays[source].memlet))
        node.add_out_connector("_c", force=True)
        state.add_edge(node, "_c", *self.arrays[result].end, copy.deepcopy(self.arrays[result].memlet))
        for edge in state.all_edges(old):
            if edge.data.is_empty():
                state.add_nedge(*(node if end is old else end for end in (edge.src, edge.dst)), dace.Memlet())
        if self.entry and state.in_degree(node) == 0:
            state.add_nedge(self.entry, node, dace.Memlet())


def _given(arranged: Arranged, labels: str) -> _Array:
    edge = arranged.operand.edge
    end = (edge.dst, edge.dst_conn) if arranged.operand.is_output else (edge.src, edge.src_conn)
    return _Array(end, edge.data, arranged.arrangement, labels)
