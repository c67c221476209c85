"""Reads the nodes of one state as operations of the ir."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import dace
import numpy as np
from dace.sdfg.utils import dfs_topological_sort, get_view_edge

from ...ir import formulas
from ...ir.formulas import FALSE, TRUE, Constant, Formula, Integer, Leaf, Load, Position, cast, same_type
from ...ir.memory import View
from ...ir.operations import Check, Line
from ...nodes.attention import Attention
from ...nodes.formula_property import rewritten, symbols_of
from ...nodes.indexing import Gather
from ...nodes.node import Node
from ...nodes.primitive import Primitive
from ...nodes.product import Product
from ...nodes.reduce import Reduce
from ...nodes.scan import Scan
from ...nodes.sort import Sort
from ...planning.dtypes import accumulator
from ...planning.extents import Extent, Requirement, symbols_in
from ...registry.library import AUTO
from ...sdfg.site import Site
from ..assignments import Assignment
from ..from_ir.tasklets import Meaning
from ..maps import read_map
from ..tasklets import UnreadableError
from .names import Names, subset_at


def read_state(names: Names, state: dace.SDFGState) -> None:
    scopes = state.scope_dict()
    for node in dfs_topological_sort(state):
        if scopes[node] is not None:
            continue
        if (info := node.debuginfo) and info.start_line and not isinstance(node, dace.nodes.AccessNode):
            names.builder.line = Line(info.filename or "", info.start_line)
        if isinstance(node, dace.nodes.AccessNode):
            _copies_from(names, state, node)
        elif isinstance(node, Node):
            _library_node(names, Site(node, state))
        elif meaning := Meaning.of(node):
            _scalar_code(names, state, node, meaning)
        elif assignment := read_map(state, node):
            _assign(names, assignment)
        elif isinstance(node, dace.nodes.LibraryNode):
            raise UnreadableError(f"the loop holds {node.label}, a node of DaCe's that `lift` has not replaced")
        else:
            raise UnreadableError(f"the loop holds the {type(node).__name__} {node.label}, which is not a formula")


def _copies_from(names: Names, state: dace.SDFGState, node: dace.nodes.AccessNode) -> None:
    if node.setzero:
        raise UnreadableError(f"{node.data} is set to zero when it is allocated")
    for edge in state.out_edges(node):
        if not isinstance(edge.dst, dace.nodes.AccessNode) or edge.data.is_empty():
            continue
        views = [end for end in (node, edge.dst) if isinstance(end.desc(state.sdfg), dace.data.View)]
        if any(get_view_edge(state, view) is edge for view in views):
            continue
        source = names.subset(state, node, subset_at(state, edge, node))
        target = names.subset(state, edge.dst, subset_at(state, edge, edge.dst), is_written=True)
        source, target = (x.transposed([i for i, n in enumerate(x.shape) if n != 1]) for x in (source, target))
        if edge.data.wcr or edge.dst_conn or (source.shape, source.dtype) != (target.shape, target.dtype):
            raise UnreadableError(f"the copy from {node.data} to {edge.dst.data} is not element for element")
        names.builder.compute(target, Load(source, source.dtype))


def _library_node(names: Names, site: Site) -> None:
    node = site.node
    requests = node.implementation, node.made_under, node.default_implementation
    if any(name and name.lower() != AUTO for name in requests):
        raise UnreadableError(f"an implementation was named for {node.name}")
    if node.instrument is not dace.InstrumentationType.No_Instrumentation:
        raise UnreadableError(f"{node.name} is instrumented")
    if not node.is_checked:
        _require(names, site, [*node.requirements(site), *(x for operand in site.operands for x in operand.bounds())])
    if assignment := Assignment.of_node(site):
        _assign(names, assignment)
    elif isinstance(node, Product) and not node.has_folds:
        _product(names, site)
    elif (
        (isinstance(node, Attention) and not symbols_of(node.score) | symbols_of(node.factor))
        or type(node) in (Reduce, Scan, Sort)
        or (type(node) is Gather and node.is_checked)
    ):
        _as_it_is(names, site)
    else:
        raise UnreadableError(f"the loop holds the {type(node).__name__} {node.name}, whose work cannot be analysed")


def _require(names: Names, site: Site, requirements: Iterable[Requirement]) -> None:
    for requirement in requirements:
        if (condition := names.condition(requirement.condition)) == FALSE:
            raise UnreadableError(f"{site.node.name} can only fail")
        message = f"{type(site.node).__name__} {site.node.name!r}: {requirement.message}"
        names.builder.check(condition, requirement.error, message, *map(names.extent, requirement.values))


def _assign(names: Names, assignment: Assignment) -> None:
    loads = {source: names.operand(arranged) for source, arranged in assignment.loads.items()}
    shape = list(map(names.count, assignment.shape))
    wide = [axis for axis, extent in enumerate(shape) if extent != 1]

    def leaf(old: Leaf) -> Formula:
        if isinstance(old, Load):
            return Load(_fitted(names, loads[old.source], shape).transposed(wide), old.dtype)
        if isinstance(old, Integer):
            return formulas.integer(names.extent(old.value))
        if isinstance(old, Position):
            return Position(wide.index(old.axis)) if old.axis in wide else formulas.integer(0)
        return old

    formula = rewritten(assignment.formula, leaf)
    names.builder.compute(names.operand(assignment.store).transposed(wide), formula)


def _fitted(names: Names, view: View, shape: Sequence[Extent]) -> View:
    """Give a view these extents wherever it does not broadcast, since the ir compares extents as expressions."""
    for axis, (own, extent) in enumerate(zip(view.shape, shape)):
        if own not in (1, extent):
            if names.builder.equal(own, extent) != TRUE:
                raise UnreadableError("whether the shapes of two operands agree is known only at run time")
            view = view.sliced(axis, 0, extent)
    return view


def _product(names: Names, site: Site) -> None:
    contraction, operands = site.problem.contraction, site.problem.operands
    output, alpha, beta = contraction.output, contraction.alpha, contraction.beta
    addend = contraction.addend or output
    if alpha == 0 or symbols_in(alpha) or symbols_in(beta) or output.conjugate or addend.conjugate:
        raise UnreadableError(f"{site.node.name} has a symbol or zero as a coefficient, or conjugates its result")
    extents = {label: names.count(extent) for label, extent in contraction.sizes.extents.items()}

    def view_of(tensor: Any) -> View:
        return _fitted(names, names.operand(operands[tensor.name]), [extents[label] for label in tensor.labels])

    factors = {f"_a{position:03}": tensor for position, tensor in enumerate(contraction.inputs)}
    dtype = contraction.dtype if (alpha, beta) == (1, 0) else accumulator(contraction.dtype)
    result = names.result([extents[label] for label in output.labels], dtype)
    names.builder.routine(
        "Einsum",
        site.node.name,
        {connector: view_of(tensor) for connector, tensor in factors.items()},
        result,
        tuple(connector for connector, tensor in factors.items() if tensor.conjugate),
        einsum_str=f"{','.join(tensor.labels for tensor in contraction.inputs)}->{output.labels}",
        exact=contraction.exact,
        path=contraction.path,
    )
    total = _scaled(alpha, result, dtype)
    if beta != 0:
        total = same_type(
            "logical_or" if dtype.kind == "b" else "add",
            total,
            _scaled(beta, view_of(addend).with_rank(result.ndim), dtype),
        )
    names.builder.compute(view_of(output), total)


def _scaled(coefficient: Any, view: View, dtype: np.dtype) -> Formula:
    value = cast(Load(view, view.dtype), dtype)
    number = {"c": complex, "f": float}.get(dtype.kind, int)(coefficient)
    factor = cast(Constant.of(number, np.asarray(number).dtype), dtype)
    return value if number == 1 else same_type("multiply", factor, value)


def _as_it_is(names: Names, site: Site) -> None:
    """Emit a node as a routine of the same class, with the same properties."""
    node, operands = site.node, site.problem.operands
    if any(arranged.is_conjugated for arranged in operands.values()):
        raise UnreadableError(f"{node.name} conjugates an operand")
    inputs = {connector: names.operand(arranged) for connector, arranged in operands.items()}
    target = inputs.pop("_c")
    own = {name: getattr(node, name) for name in type(node).__properties__ if name not in Primitive.__properties__}
    result = names.result(target.shape, target.dtype)
    names.builder.routine(type(node).__name__, node.name, inputs, result, **own)
    names.builder.compute(target, Load(result, result.dtype))


def _scalar_code(names: Names, state: dace.SDFGState, tasklet: dace.nodes.Tasklet, meaning: Meaning) -> None:
    """Read a condition or a check that `jit` has written."""
    edges = (edge for edge in state.in_edges(tasklet) if edge.dst_conn)
    loads = {edge.dst_conn: names.subset(state, edge.src, edge.data.subset) for edge in edges}

    def leaf(old: Any) -> Formula:
        if isinstance(old, Load):
            return Load(loads[old.source].with_rank(0), old.dtype)
        return formulas.integer(names.extent(old.value)) if isinstance(old, Integer) else old

    value, *values = (rewritten(formula, leaf) for formula in meaning.formulas)
    if meaning.error:
        names.builder.emit(Check(value, meaning.error, tuple(values)))
        names.builder.assume(value)
        return
    (edge,) = state.out_edges_by_connector(tasklet, next(iter(tasklet.out_connectors)))
    names.builder.compute(names.subset(state, edge.dst, edge.data.subset, is_written=True).with_rank(0), value)
