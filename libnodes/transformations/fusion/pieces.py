"""Reads a node as a piece, which is one future stage of a Fused node, or gives the reason why it cannot be one."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...ir.formulas import Apply, Constant, Formula, Load, cast, same_type
from ...nodes.arrangement import Arranged
from ...nodes.elementwise import Elementwise
from ...nodes.fused import FUSION, Fused
from ...nodes.indexing import Gather
from ...nodes.node import note_kept_apart
from ...nodes.product import Product
from ...nodes.reduce import Reduce
from ...nodes.scan import Scan
from ...planning.contraction import Shape
from ...planning.dtypes import BLAS_TYPES
from ...planning.extents import estimate, is_fixed
from ...planning.subscripts import labels
from ...planning.traversal import Reducer
from ...registry.choice import is_named, named_for
from ...sdfg.elementwise import LEAST_PARALLEL_WORK
from ...sdfg.site import Place, Site
from ..assignments import Assignment, replaceable_site, unconjugated
from ..axis_maps import AxisOrigin, remapped, wide_axes
from ..dataflow import Flow

_MOST_COLUMNS = 4  # A product with more columns is left to a GEMM.
# The least lines for a fused scan: on the host, and on a GPU with a warp or with a thread for each line.
_LEAST_LINES, _LEAST_WARPS, _LEAST_THREADS = 16, 1 << 10, 1 << 16


@dataclass(frozen=True, eq=False)
class Piece:
    """A node as a formula with an optional reduction or scan.

    Its loads and its store have all its axes, with extent 1 along those that they do not use.
    """

    node: Any
    shape: Shape
    formula: Formula
    loads: Mapping[Hashable, Arranged]
    store: Arranged
    reducer: Reducer | None = None
    reduced: tuple[int, ...] = ()
    scanned: tuple[int, ...] = ()
    #: A product is fused only if one of these loads is fused with its writer. Otherwise a BLAS is quicker.
    must_fuse: tuple[Hashable, ...] = ()
    #: For a gather: the loads of its indices, and the table that they index, whose leading axes are the indexed ones.
    indices: tuple[Hashable, ...] = ()
    table: Arranged | None = None

    @property
    def axes(self) -> list[int]:
        return wide_axes(self.shape)

    @property
    def on_gpu(self) -> bool:
        return self.store.operand.on_gpu


def piece_of(flow: Flow, node: Any) -> Piece | str | None:
    """The piece of a node, or the reason why this node cannot fuse, or None if no node of its kind fuses."""
    is_fusible = isinstance(node, Elementwise | Gather | Product | Reduce | Scan)
    if not is_fusible or not (site := replaceable_site(flow.state, node)):
        return None
    readers = {Gather: _of_gather, Product: _of_product, Reduce: _of_reduction, Scan: _of_scan}
    read = next((read for kind, read in readers.items() if isinstance(node, kind)), None)
    piece = read(site) if read else _of_formula(flow.assignment(node))
    if piece is None or not piece.axes or any(is_fixed(extent) and extent <= 0 for extent in piece.shape):
        return None
    if reason := obstacle(site):
        return reason
    if site.place is Place.GPU and not piece.on_gpu:
        return f"the result of {node.name} goes to the host"
    if piece.store.window:
        return f"{node.name} writes a view that is not a slice"
    if piece.reducer == "prod" and piece.reduced and piece.store.operand.dtype.kind not in "biu":
        return "a product of floats in another order may overflow"
    if piece.reducer in ("argmax", "argmin") and len(piece.reduced) > 1:
        return f"{piece.reducer} over several axes must keep their order"
    if piece.scanned and piece.on_gpu and site.problem.traversal.in_order:
        return "a fused scan on a GPU does not add in NumPy's order"
    if piece.scanned and _has_few_lines(piece) and estimate(math.prod(piece.shape)) >= LEAST_PARALLEL_WORK:
        return "a scan of so few lines runs on all threads only if it is not fused"
    return piece


def obstacle(site: Site) -> str | None:
    """The reason why a node must stay as it is, whatever it computes, or None."""
    node = site.node
    if site.place is Place.KERNEL:
        return "the node is inside a GPU map"
    if node.implementation not in (None, "auto", "specialize"):
        return f"{node.name} is pinned to {node.implementation}"
    if is_named(site) and (isinstance(node, Product) or not _runs_fused_nodes(site)):
        return f"{named_for(site)} was asked for"
    if not node.is_checked and list(node.requirements(site)):
        return f"the shapes of {node.name} must be checked when it runs"
    return None


def note_not_fused(node: Any, writer: Any, reason: str) -> None:
    note_kept_apart(node, f"not fused with {writer.name}: {reason}")


def _has_few_lines(scan: Piece) -> bool:
    """Whether a scan has too few lines to fill the device.

    On a GPU, each contiguous line gets a warp, and each strided line gets one thread.
    """
    lines = math.prod(estimate(n) for axis, n in enumerate(scan.shape) if axis not in scan.scanned)
    if not scan.on_gpu:
        return lines < _LEAST_LINES
    fastest = min(scan.axes, key=lambda axis: abs(estimate(scan.store.layout.strides[axis])))
    return lines < (_LEAST_WARPS if fastest in scan.scanned and scan.reducer != "prod" else _LEAST_THREADS)


def _runs_fused_nodes(site: Site) -> bool:
    """Whether the implementation that was asked for has a kernel for Fused nodes in this place."""
    name, memory = named_for(site).lower(), "host" if site.place is Place.HOST else "gpu"
    return any(own.lower() == name and x.memory == memory for own, x in FUSION.expansions(Fused).items())


def _of_formula(found: Assignment | None) -> Piece | None:
    return None if found is None else Piece(found.nodes[0], found.shape, found.formula, found.loads, found.store)


def _of_gather(site: Site) -> Piece | None:
    operands, indices, shape = site.problem.operands, site.problem.indices, site.problem.shape
    if not isinstance(site.problem.formula, Load) or "_cin" in site.inputs:
        return None
    table, count = unconjugated(operands["_a"]), len(indices)
    rest = len(table.shape) - count
    entries = len(shape) - rest
    loads = {x: remapped(operands[x], (*map(AxisOrigin, range(entries)), *[None] * rest)) for x in indices}
    table = remapped(
        table, (*map(AxisOrigin, range(count)), *[None] * entries, *map(AxisOrigin, range(count, count + rest)))
    )
    return Piece(site.node, shape, site.problem.formula, loads, operands["_c"], indices=indices, table=table)


def _of_reduction(site: Site) -> Piece:
    node, (source, store) = site.node, (site.problem.operands[name] for name in ("_a", "_c"))
    inner = site.problem.traversal.inner
    names = labels(len(source.shape))
    kept = "".join(name for name in names if node.keepdims or name not in inner)
    reduced = tuple(axis for axis in wide_axes(source.shape) if names[axis] in inner)
    formula = Load("_a", source.operand.dtype)
    return Piece(node, source.shape, formula, {"_a": source}, _along(store, kept, names), node.reducer, reduced)


def _of_scan(site: Site) -> Piece | None:
    scan, (source, store) = site.problem.traversal, (site.problem.operands[name] for name in ("_a", "_c"))
    scanned = tuple(axis for axis in wide_axes(source.shape) if labels(len(source.shape))[axis] in scan.inner)
    if scan.exclusive or len(scanned) != 1 or len(store.shape) != len(source.shape):
        return None
    formula = Load("_a", source.operand.dtype)
    return Piece(site.node, source.shape, formula, {"_a": source}, store, scan.operator, scanned=scanned)


def _of_product(site: Site) -> Piece | None:
    """Read a product in which each element of some factor is used only once or a few times, as in a GEMV."""
    c = site.problem.contraction
    is_plain = c.beta == 0 and not (c.epilogue or c.sizes.requirements or c.output.conjugate)
    has_diagonal = any(len({*x.labels}) < len(x.labels) for x in (*c.inputs, c.output))
    if not is_plain or has_diagonal or c.output.dtype not in BLAS_TYPES or c.dtype != c.output.dtype:
        return None
    if not isinstance(c.alpha, int | float | complex) and not c.alpha.is_number:
        return None
    names = "".join(c.sizes.extents)
    shape = tuple(c.sizes.extents.values())
    loads = {x.name: _along(unconjugated(site.problem.operands[x.name]), x.labels, names) for x in c.inputs}

    def is_used_once(load: Arranged) -> bool:
        lacking = [extent for own, extent in zip(load.shape, shape) if own == 1 and extent != 1]
        return not lacking or (len(lacking) == 1 and is_fixed(lacking[0]) and lacking[0] <= _MOST_COLUMNS)

    reduced = tuple(axis for axis in wide_axes(shape) if names[axis] not in c.output.labels)
    large = tuple(name for name, load in loads.items() if is_used_once(load))
    if not reduced or not large:
        return None
    factors: list[Formula] = []
    for tensor in c.inputs:
        load = Load(tensor.name, tensor.dtype)
        factors.append(cast(Apply("conjugate", (load,), load.dtype) if tensor.conjugate else load, c.dtype))
    if c.alpha != 1:
        factors.append(Constant.of(complex(c.alpha) if c.dtype.kind == "c" else np.real(complex(c.alpha)), c.dtype))
    formula = functools.reduce(functools.partial(same_type, "multiply"), factors)
    store = _along(site.problem.operands[c.output.name], c.output.labels, names)
    return Piece(site.node, shape, formula, loads, store, "sum", reduced, must_fuse=large)


def _along(arranged: Arranged, own: str, names: str) -> Arranged:
    """Arrange an operand whose axes have the labels `own` along the labels `names`."""
    return remapped(arranged, tuple(AxisOrigin(own.index(name)) if name in own else None for name in names))
