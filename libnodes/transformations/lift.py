"""Replaces DaCe's own product nodes by ours."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import dace
import sympy

from ..nodes.arrangement import Arrangement
from ..nodes.einsum import Einsum
from ..nodes.matmul import BatchedMatMul, Gemm, MatMul
from ..nodes.product import BLAS, Product
from ..planning.dtypes import ALL_TYPES
from ..planning.extents import same, substitute
from ..planning.subscripts import fresh_labels

# Pins that only name a step on DaCe's way to a library, or a library for work that our planner does itself.
_DROPPED_PINS = (None, "specialize", "TTGT", "cuTENSOR")

Lifted = tuple[Product, dict[str, str]] | None  # The new node, and its connectors by their old names.


def lift(sdfg: dace.SDFG) -> int:
    """Replace DaCe's MatMul, Gemm, Gemv, Dot, BatchedMatMul, Einsum and TensorDot nodes, and return their number.

    A node stays if it is pinned to an implementation that libnodes lacks, or works on vector or structure types.
    """
    if not isinstance(sdfg, dace.SDFG):
        raise TypeError(f"lift needs an SDFG, not {type(sdfg).__name__}; a dace.program gives one with to_sdfg()")
    return sum(lift_node(node, state) is not None for node, state in list(sdfg.all_nodes_recursive()))


def lift_node(old: Any, state: dace.SDFGState) -> Product | None:
    kind = type(old)
    if not kind.__module__.startswith("dace.libraries.") or kind.__name__ not in _LIFTERS:
        return None
    if old.implementation not in _DROPPED_PINS and old.implementation.lower() not in map(str.lower, BLAS.expansions()):
        return None
    edges = state.all_edges(old)
    dtypes = [state.sdfg.arrays[edge.data.data].dtype for edge in edges if not edge.data.is_empty()]
    if any(type(dtype) is not dace.typeclass or dtype.as_numpy_dtype() not in ALL_TYPES for dtype in dtypes):
        return None
    lifted = _LIFTERS[kind.__name__](old, state)
    if lifted is None:
        return None
    new, connectors = lifted
    new.in_connectors, new.out_connectors = {}, {}
    state.add_node(new)
    for name in ("alpha", "beta", "transA", "transB", "location", "schedule", "instrument", "debuginfo"):
        if hasattr(old, name) and hasattr(new, name):
            setattr(new, name, getattr(old, name))
    if "I" not in state.sdfg.symbols:  # DaCe loads the `j` of a saved complex number as this symbol.
        new.alpha, new.beta = (substitute(value, {"I": sympy.I}) for value in (new.alpha, new.beta))
    new.implementation = None if old.implementation in _DROPPED_PINS else old.implementation
    for edge in edges:
        if edge.dst is old:
            connector = connectors.get(edge.dst_conn, edge.dst_conn)
            state.add_edge(edge.src, edge.src_conn, new, connector, edge.data)
        else:
            connector = connectors.get(edge.src_conn, edge.src_conn)
            state.add_edge(new, connector, edge.dst, edge.dst_conn, edge.data)
        if connector:
            (new.add_in_connector if edge.dst is old else new.add_out_connector)(connector, force=True)
    state.remove_node(old)
    new.declare_reads(state)
    return new


def _exact(name: str, text: str) -> Einsum:
    node = Einsum(name, text)
    node.exact = "".join(sorted(set(filter(str.isalpha, text))))
    return node


def _subset(state: dace.SDFGState, node: Any, connector: str) -> dace.subsets.Range:
    return next(iter(state.in_edges_by_connector(node, connector))).data.subset


def _gemv(old: Any, state: dace.SDFGState) -> Lifted:
    sizes = _subset(state, old, "_A").size()
    if not all(limit is None or any(same(limit, size) for size in sizes) for limit in (old.m, old.n)):
        return None  # It works on a part of its memlets.
    return _exact(old.name, "ji,j->i" if old.transA else "ij,j->i"), {"_A": "_a", "_x": "_b", "_y": "_c"}


def _dot(old: Any, state: dace.SDFGState) -> Lifted:
    if old.n is not None and not same(old.n, _subset(state, old, "_x").num_elements()):
        return None
    node = _exact(old.name, "i,i->")
    node.arrangements = {"_a": Arrangement((0,), conjugate=old.conjugate)}
    return node, {"_x": "_a", "_y": "_b", "_result": "_c"}


def _tensordot(old: Any, state: dace.SDFGState) -> Lifted:
    letters = fresh_labels()
    left, right = ([next(letters) for _ in _subset(state, old, c).size()] for c in ("_left_tensor", "_right_tensor"))
    for left_axis, right_axis in zip(old.left_axes, old.right_axes):
        right[right_axis] = left[left_axis]
    output = [label for label in left + right if (label in left) != (label in right)]
    output = [output[axis] for axis in old.permutation or range(len(output))]
    node = _exact(old.name, f"{''.join(left)},{''.join(right)}->{''.join(output)}")
    return node, {"_left_tensor": "_a", "_right_tensor": "_b", "_out_tensor": "_c"}


_LIFTERS: dict[str, Callable[[Any, dace.SDFGState], Lifted]] = {
    "MatMul": lambda old, _: (MatMul(old.name), {}),
    "Gemm": lambda old, _: (Gemm(old.name, cin=old.cin), {}),
    "BatchedMatMul": lambda old, _: (BatchedMatMul(old.name), {}),
    "Einsum": lambda old, _: (Einsum(old.name, old.einsum_str), {}),
    "Gemv": _gemv,
    "Dot": _dot,
    "TensorDot": _tensordot,
}
