"""Replaces DaCe's own library nodes by those of libnodes."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable
from typing import Any

import dace
import numpy as np
import sympy
from dace.frontend.operations import detect_reduction_type

from ..nodes.arrangement import Arrangement
from ..nodes.einsum import Einsum
from ..nodes.fourier import FFT, IFFT, Fourier
from ..nodes.matmul import BatchedMatMul, Gemm, MatMul
from ..nodes.node import Node
from ..nodes.permute import Permute
from ..nodes.product import Product
from ..nodes.reduce import Reduce
from ..nodes.solvers import Cholesky, Inv, Solve, Solver
from ..nodes.sparse import SparseMatMul
from ..planning.dtypes import ALL_TYPES, BLAS_TYPES, identity
from ..planning.extents import same, substitute
from ..planning.sparse import INDEX_TYPES, VALUE_TYPES, result_type
from ..planning.subscripts import fresh_labels
from ..planning.transform import MOST_AXES

# Lifting drops these pins. They name only a step of DaCe's own dispatch, or work that our planner does itself.
_DROPPED_PINS = (None, "specialize", "auto", "TTGT", "cuTENSOR")

Lifted = tuple[Node, dict[str, str]] | None  # The new node, and its connectors by their old names.


def lift(sdfg: dace.SDFG) -> int:
    """Replace DaCe's products, reductions, transpositions, solvers and transforms by our nodes. Returns their number.

    A node stays if it is pinned to an implementation that libnodes lacks, or works on vector or structure types.

    Args:
        sdfg: The graph, which is changed in place together with its nested graphs.
    """
    if not isinstance(sdfg, dace.SDFG):
        raise TypeError(f"lift needs an SDFG, not {type(sdfg).__name__}; a dace.program gives one with to_sdfg()")
    return sum(lift_node(node, state) is not None for node, state in list(sdfg.all_nodes_recursive()))


def lift_node(old: Any, state: dace.SDFGState) -> Node | None:
    """Replace one of DaCe's nodes, and return the new node. Returns None if the old node stays."""
    kind = type(old)
    if not kind.__module__.startswith("dace.libraries.") or kind.__name__ not in _LIFTERS:
        return None
    edges = state.all_edges(old)
    dtypes = [state.sdfg.arrays[edge.data.data].dtype for edge in edges if not edge.data.is_empty()]
    if any(type(dtype) is not dace.typeclass or dtype.as_numpy_dtype() not in ALL_TYPES for dtype in dtypes):
        return None
    lifted = _LIFTERS[kind.__name__](old, state)
    if lifted is None:
        return None
    new, connectors = lifted
    pin = None if old.implementation in _DROPPED_PINS else old.implementation
    ours = [name.lower() for name, expansion in new.library.expansions().items() if not expansion.is_distributed]
    if pin and pin.lower() not in ours:
        return None
    new.in_connectors, new.out_connectors = {}, {}
    state.add_node(new)
    for name in ("alpha", "beta", "transA", "transB", "location", "schedule", "instrument", "debuginfo"):
        if hasattr(old, name) and hasattr(new, name):
            setattr(new, name, getattr(old, name))
    # DaCe loads the `j` of a saved complex number as this symbol.
    if isinstance(new, Product) and "I" not in state.sdfg.symbols:
        new.alpha, new.beta = (substitute(value, {"I": sympy.I}) for value in (new.alpha, new.beta))
    new.implementation = pin
    for edge in edges:
        if edge.data.is_empty():
            state.add_nedge(*(new if end is old else end for end in (edge.src, edge.dst)), edge.data)
        elif edge.dst is old:
            connector = connectors.get(edge.dst_conn, edge.dst_conn or "_a")
            new.add_in_connector(connector, force=True)
            state.add_edge(edge.src, edge.src_conn, new, connector, edge.data)
        else:
            connector = connectors.get(edge.src_conn, edge.src_conn or "_c")
            new.add_out_connector(connector, force=True)
            state.add_edge(new, connector, edge.dst, edge.dst_conn, edge.data)
    state.remove_node(old)
    if isinstance(new, SparseMatMul):
        _scale(new, old, state)
    new.declare_reads(state)
    return new


def _exact(name: str, text: str) -> Einsum:
    """An Einsum in which no axis broadcasts."""
    node = Einsum(name, text)
    node.exact = "".join(sorted(set(filter(str.isalpha, text))))
    return node


def _subset(state: dace.SDFGState, node: Any, connector: str) -> dace.subsets.Range:
    return next(iter(state.in_edges_by_connector(node, connector))).data.subset


def _gemv(old: Any, state: dace.SDFGState) -> Lifted:
    sizes = _subset(state, old, "_A").size()
    if not all(limit is None or any(same(limit, size) for size in sizes) for limit in (old.m, old.n)):
        return None  # The node works on only a part of its memlets.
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


def _reduce(old: Any, state: dace.SDFGState) -> Lifted:
    """Lift a reduction, unless it starts from its old output or from another value than the identity."""
    reducer = _REDUCERS.get(detect_reduction_type(old.wcr).name)
    (read,), (written,) = (
        [e.data for e in edges if not e.data.is_empty()] for edges in (state.in_edges(old), state.out_edges(old))
    )
    dtype = state.sdfg.arrays[written.data].dtype.as_numpy_dtype()
    if reducer is None or old.identity is None or written.wcr or (reducer in ("any", "all") and dtype.kind != "b"):
        return None
    start = identity({"any": "sum", "all": "prod"}.get(reducer, reducer), dtype)
    starts = [start.item(), np.nan_to_num(start).item()]  # DaCe's extremes are finite.
    if not any(str(old.identity) == str(value) or old.identity == value for value in starts):
        return None
    node = Reduce(old.name, reducer, old.axes)
    node.may_be_empty = True
    node.arrangements = {"_a": Arrangement.plain(tuple(read.subset.size()))}
    return node, {"_in": "_a", "_out": "_c"}


def _tensor_transpose(old: Any, state: dace.SDFGState) -> Lifted:
    is_copy = (old.alpha, old.beta) == (1, 0)
    return (Permute(old.name, old.axes), {"_inp_tensor": "_a", "_out_tensor": "_c"}) if is_copy else None


def _solver(node: Solver, old: Any, state: dace.SDFGState, connectors: dict[str, str]) -> Lifted:
    """Lift a solver. As in DaCe, an axis that a memlet indexes is not an axis of the operand."""
    for edge in state.in_edges(old):
        if not edge.data.is_empty():
            sizes = zip(edge.data.subset.size(), state.sdfg.arrays[edge.data.data].shape)
            shape, connector = tuple(n for n, whole in sizes if n != 1 or whole == 1), connectors[edge.dst_conn]
            if len(shape) >= (2 if connector == "_a" else 1):
                node.arrangements = {**node.arrangements, connector: Arrangement.plain(shape)}
    return node, connectors


def _fourier(kind: type[Fourier], old: Any, state: dace.SDFGState) -> Lifted:
    """Lift a transform, which in DaCe spans all axes. It stays if its factor matches no norm, or we lack its types."""
    read, written = _subset(state, old, "_inp"), next(iter(state.out_edges_by_connector(old, "_out"))).data
    source = state.sdfg.arrays[next(iter(state.in_edges_by_connector(old, "_inp"))).data.data].dtype.as_numpy_dtype()
    axes = [axis for axis, size in enumerate(read.size()) if size != 1] or [0]
    points = math.prod(read.size())
    divided, plain = ("backward", "forward") if kind is IFFT else ("forward", "backward")
    norms = {plain: 1, divided: 1 / points, "ortho": sympy.sqrt(1 / points)}
    norm = next((name for name, factor in norms.items() if _is_same_factor(old.factor, factor)), None)
    dtype = state.sdfg.arrays[written.data].dtype.as_numpy_dtype()
    if norm is None or len(axes) > MOST_AXES or source not in BLAS_TYPES or dtype != np.result_type(source, 1j):
        return None
    node = kind(old.name, axes, norm=norm)
    node.arrangements = {"_a": Arrangement.plain(tuple(read.size()))}
    return node, {"_inp": "_a", "_out": "_c"}


def _is_same_factor(given: Any, wanted: Any) -> bool:
    """Compare two scale factors. Numbers need only be close, since they may have been rounded."""
    given, wanted = (dace.symbolic.pystr_to_symbolic(str(x)) for x in (given, wanted))
    if given.free_symbols or wanted.free_symbols:
        return bool(sympy.nsimplify(given) == wanted)
    return cmath.isclose(complex(given), complex(wanted), rel_tol=1e-14)


def _sparse_product(old: Any, state: dace.SDFGState) -> Lifted:
    """Lift a sparse product, unless its indices lack SciPy's types or its output is narrower than its operands."""
    connectors = {"_a_vals": "_data", "_a_cols": "_indices", "_a_rows": "_indptr", "_b": "_b", "_c": "_c"}
    memlets = {name: next(iter(state.edges_by_connector(old, name))).data for name in connectors}
    data, indices, indptr, dense, output = (state.sdfg.arrays[x.data].dtype.as_numpy_dtype() for x in memlets.values())
    if indices != indptr or indices not in INDEX_TYPES or not {data, dense, output} <= {*VALUE_TYPES}:
        return None
    node = SparseMatMul(old.name)
    if getattr(old, "transB", False):
        node.arrangements = {"_b": Arrangement((1, 0))}
    return (node, connectors) if np.can_cast(result_type([data, dense]), output) else None


def _scale(product: SparseMatMul, old: Any, state: dace.SDFGState) -> None:
    """Add a second node after a lifted sparse product, which applies the alpha, beta and addend of DaCe's node."""
    (written,), addends = state.out_edges_by_connector(product, "_c"), [*state.in_edges_by_connector(product, "_cin")]
    for edge in addends:
        state.remove_edge(edge)
        product.remove_in_connector("_cin")
    if old.alpha == 1 and not addends and old.beta == 0:
        return
    shape, array = [n for n in written.data.subset.size() if n != 1] or [1], state.sdfg.arrays[written.data.data]
    name, _ = state.sdfg.add_transient("__ln_product", shape, array.dtype, array.storage, find_new_name=True)
    axes, between = "ij"[: len(shape)], state.add_access(name)
    scaling = Einsum(f"{old.name}_scaled", f"{axes}->{axes}", alpha=old.alpha, beta=old.beta)
    state.remove_edge(written)
    state.add_edge(product, "_c", between, None, state.sdfg.make_array_memlet(name))
    scaling.add_in_connector("_a")
    state.add_edge(between, None, scaling, "_a", state.sdfg.make_array_memlet(name))
    scaling.add_out_connector("_c")
    state.add_edge(scaling, "_c", written.dst, written.dst_conn, written.data)
    for edge in addends:
        scaling.add_in_connector("_cin")
        state.add_edge(edge.src, edge.src_conn, scaling, "_cin", edge.data)
    scaling.declare_reads(state)


_REDUCERS: dict[str, Any] = {
    "Sum": "sum",
    "Product": "prod",
    "Max": "max",
    "Min": "min",
    "Logical_Or": "any",
    "Logical_And": "all",
}
_LIFTERS: dict[str, Callable[[Any, dace.SDFGState], Lifted]] = {
    "MatMul": lambda old, _: (MatMul(old.name), {}),
    "Gemm": lambda old, _: (Gemm(old.name, cin=old.cin), {}),
    "BatchedMatMul": lambda old, _: (BatchedMatMul(old.name), {}),
    "Einsum": lambda old, _: (Einsum(old.name, old.einsum_str), {}),
    "Gemv": _gemv,
    "Dot": _dot,
    "TensorDot": _tensordot,
    "Reduce": _reduce,
    "Transpose": lambda old, _: (Permute(old.name, (1, 0)), {"_inp": "_a", "_out": "_c"}),
    "TensorTranspose": _tensor_transpose,
    "CSRMM": _sparse_product,
    "CSRMV": _sparse_product,
    "FFT": lambda old, state: _fourier(FFT, old, state),
    "IFFT": lambda old, state: _fourier(IFFT, old, state),
    "Solve": lambda old, state: _solver(Solve(old.name), old, state, {"_ain": "_a", "_bin": "_b", "_bout": "_c"}),
    "Inv": lambda old, state: _solver(Inv(old.name), old, state, {"_ain": "_a", "_aout": "_c"}),
    "Cholesky": lambda old, state: _solver(
        Cholesky(old.name, upper=not old.lower), old, state, {"_a": "_a", "_b": "_c"}
    ),
}
