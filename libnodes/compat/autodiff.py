"""Extends DaCe's backward pass to our nodes.

DaCe's generator connects one backward node for each forward node, with the forward memlets. We give it a placeholder,
and replace that by the graph of the gradient rule once all its edges exist.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Collection
from typing import Any

import dace

from ..gradients import Backward, backward_of, obstacles, operands_of
from ..ir.formulas import Load
from ..nodes.arrangement import Arranged, Arrangement
from ..nodes.attention import Attention
from ..nodes.elementwise import Elementwise
from ..nodes.node import Node, nodes_of
from ..planning.extents import same
from ..registry.library import is_active
from ..sdfg.site import Site
from ..transformations.lift import lift
from ..transformations.maps import lift_maps
from ..transformations.unfolding import unfold_attention
from . import hooks

_GIVEN, _REQUIRED = "_gradient_of", "_gradient_for"  # The prefixes of a placeholder's connectors.


class _Placeholder(dace.nodes.LibraryNode):
    implementations: dict[str, Any] = {}
    default_implementation = None

    backward: Backward | None = None  # None if no gradient flows through the node.
    operands: dict[str, Arranged]  # The forward node's operands, by the placeholder's connectors.


def _with_our_nodes(generate: Callable[..., Any], generator: Any) -> Any:
    """Prepare our nodes for DaCe's generator, run it, and then replace the placeholders that it has connected."""
    if is_active():
        lift(generator.sdfg)
    if not nodes_of(generator.sdfg):
        return generate(generator)
    if obstacle := next(obstacles(generator.sdfg), None):
        raise sys.modules["dace.autodiff"].AutoDiffException(
            f"{generator.sdfg.name} cannot be differentiated: {obstacle}"
        )
    for node, state in nodes_of(generator.sdfg):
        if isinstance(node, Attention):  # The backward pass needs the weights in any case.
            unfold_attention(Site(node, state))
    lift_maps(generator.sdfg)  # DaCe's own rule for a map fails on one that reads an array twice.
    written = {
        graph: {x.data for state in graph.states() for x in state.data_nodes() if state.in_degree(x)}
        for graph in generator.sdfg.all_sdfgs_recursive()
    }
    for node, state in nodes_of(generator.sdfg):
        node.declare_reads(state)
        _stage_strided_inputs(Site(node, state), written[state.sdfg])
        if not state.entry_node(node):
            for operand in Site(node, state).outputs.values():
                # With a dynamic memlet, DaCe would keep the gradient of what the node overwrites.
                state.memlet_path(operand.edge)[-1].data.dynamic = False
    generator.libnodes_varying = _varying(generator.sdfg, generator.required_gradients_data)
    result = generate(generator)
    for state in generator.backward_sdfg.states():
        for node in [node for node in state.nodes() if isinstance(node, _Placeholder)]:
            _fill(state, node)
    generator.backward_sdfg.reset_cfg_list()
    return result


def _stage_strided_inputs(site: Site, written: Collection[str]) -> None:
    """Give a node dense copies of its strided inputs that are later overwritten.

    DaCe saves such an input for the backward pass in another layout, which loses its steps and its window.
    """
    state, node = site.state, site.node
    for connector, arranged in operands_of(site)[0].items():
        operand = arranged.operand
        if (arranged.window or any(step != 1 for step in operand.steps)) and operand.data in written:
            state.remove_edge(edge := operand.edge)
            dense = _copy(state, arranged, (edge.src, edge.src_conn), edge.data, is_output=False)
            _connect(state, (node, connector), (dense, None), site.sdfg.make_array_memlet(dense.data), False)
            node.arrangements = {**getattr(node, "arrangements", {}), connector: Arrangement.plain(arranged.shape)}


def _clear_in_steps(
    clear: Callable[..., None], generator: Any, forward_state: Any, forward_node: Any, memlet: Any
) -> None:
    """Clear only the elements of a stepped range. DaCe clears an overwritten range's gradient without its steps."""
    state = generator.reversed_states_map[forward_state]
    before = set(state.nodes())
    clear(generator, forward_state, forward_node, memlet)
    if any(isinstance(edge.src, Node) for edge in forward_state.in_edges(forward_node)):
        for entry in (x for x in state.nodes() if x not in before and isinstance(x, dace.nodes.MapEntry)):
            entry.map.range = dace.subsets.Range(list(memlet.dst_subset.ranges))


def _varying(sdfg: dace.SDFG, inputs: Collection[str]) -> set[str]:
    """The containers of real numbers whose values may depend on the inputs."""
    found, count = set(inputs), 0
    while count != len(found):
        count = len(found)
        for state in sdfg.states():
            edges = state.edge_bfs([node for node in state.data_nodes() if node.data in found])
            found |= {edge.dst.data for edge in edges if isinstance(edge.dst, dace.nodes.AccessNode)}
    scalars = (name for state in sdfg.states() for edge in state.edges() if (name := _between_code(edge)))
    return {name for name in (*found, *scalars) if sdfg.arrays[name].dtype.as_numpy_dtype().kind not in "biu"}


def _between_code(edge: Any) -> str | None:
    """The container on an edge between two code nodes. It has no access node to follow, so it is assumed to vary."""
    return edge.data.data if all(isinstance(end, dace.nodes.CodeNode) for end in (edge.src, edge.dst)) else None


def _placeholder(
    site: Site, given: Collection[str], required: Collection[str], varying: Collection[str]
) -> _Placeholder:
    """The placeholder for a node's backward step.

    `given` are the output connectors that have a gradient, and `required` the input connectors that need one.
    `varying` are the containers that depend on the inputs of the differentiation.
    """
    inputs, outputs = operands_of(site)
    given = [name for name in outputs if name in given and outputs[name].operand.dtype.kind != "b"]
    flowing = [name for name in given if outputs[name].operand.dtype.kind not in "iu"]
    required = [name for name in inputs if name in required and inputs[name].operand.data in varying and flowing]
    if not all(_is_whole(outputs[name]) for name in flowing) or (required and site.node.writes_part_of_output):
        raise NotImplementedError("the node writes a part of an array that no range describes")
    backward = backward_of(site, flowing, required) if required else None
    sources = (site.inputs[name].edge.src for name in getattr(backward, "inputs", ()))
    if any(isinstance(x, dace.nodes.AccessNode) and site.state.entry_node(x) for x in sources):
        raise NotImplementedError("DaCe cannot keep a slice or an array that lies inside a map; write a `range` loop")
    read = {_GIVEN + name: outputs[name] for name in given} | {
        name: inputs[name] for name in getattr(backward, "inputs", ())
    }
    written = {_REQUIRED + name: inputs[name] for name in required}
    node = _Placeholder(f"{site.node.name}_backward", inputs=dict.fromkeys(read), outputs=dict.fromkeys(written))
    node.backward, node.operands = backward, read | written
    return node


def _is_whole(output: Arranged) -> bool:
    """Whether an output covers all of its memlet."""
    if not (window := output.window):
        return True
    return window.is_dense and same(math.prod(window.shape), math.prod(output.operand.shape))


def _fill(state: dace.SDFGState, placeholder: _Placeholder) -> None:
    """Replace a placeholder by the rule's graph, which works on dense copies.

    The edges that DaCe has made keep their conflict resolution, which adds up the gradients.
    """
    backward, sdfg = placeholder.backward, state.sdfg
    node = dace.nodes.Tasklet(placeholder.label)
    names: dict[str, str] = {}
    if backward:
        node = state.add_nested_sdfg(backward.sdfg, {}, {}, backward.symbols, name=placeholder.label)
        names = {**backward.inputs, **{_GIVEN + name: array for name, array in backward.given.items()}}
        names |= {_REQUIRED + name: array for name, array in backward.required.items()}
    else:
        state.add_node(node)
    for edge in state.all_edges(placeholder):
        is_output = edge.src is placeholder
        connector, outer = (
            (edge.src_conn, (edge.dst, edge.dst_conn)) if is_output else (edge.dst_conn, (edge.src, edge.src_conn))
        )
        if connector not in names:
            _connect(state, (node, connector), outer, edge.data, is_output)
            continue
        dense = _copy(state, placeholder.operands[connector], outer, edge.data, is_output)
        _connect(state, (node, names[connector]), (dense, None), sdfg.make_array_memlet(dense.data), is_output)
    state.remove_node(placeholder)


def _copy(state: dace.SDFGState, arranged: Arranged, outer: Any, memlet: dace.Memlet, is_output: bool) -> Any:
    """Add a dense array and a copy between it and the operand at the `outer` end. Returns the array's access node."""
    sdfg, dtype = state.sdfg, arranged.operand.descriptor.dtype
    name, _ = sdfg.add_transient("dense_operand", arranged.shape or [1], dtype, find_new_name=True)
    copy, dense = Elementwise("copy", Load("_a", arranged.operand.dtype)), state.add_access(name)
    own, other = ("_c", "_a") if is_output else ("_a", "_c")
    copy.is_checked = True
    copy.arrangements = {own: arranged.arrangement, other: Arrangement.plain(arranged.shape)}
    _connect(state, (copy, own), outer, memlet, is_output)
    _connect(state, (copy, other), (dense, None), sdfg.make_array_memlet(name), not is_output)
    return dense


def _connect(state: dace.SDFGState, inner: Any, outer: Any, memlet: dace.Memlet, is_output: bool) -> None:
    """Add an edge between two ends, each a node and a connector. The connector is added to the inner node."""
    node, connector = inner
    if connector:
        (node.add_out_connector if is_output else node.add_in_connector)(connector, force=True)
    state.add_edge(*(inner if is_output else outer), *(outer if is_output else inner), memlet)


@hooks.after_import("dace.autodiff")
def _install() -> None:
    from dace import autodiff, registry

    @registry.autoregister_params(node_type=Node, name="libnodes")
    class _Rules(autodiff.BackwardImplementation):
        @staticmethod
        def backward(forward_node: Node, context: Any, given_gradients: Any, required_gradients: Any) -> Any:
            site = Site(forward_node, context.forward_state)
            try:
                node = _placeholder(
                    site, given_gradients, required_gradients, context.backward_generator.libnodes_varying
                )
            except NotImplementedError as error:
                raise autodiff.AutoDiffException(f"{site.where} cannot be differentiated: {error}") from None
            context.backward_state.add_node(node)
            required = {name.removeprefix(_REQUIRED): name for name in node.out_connectors}
            return node, autodiff.BackwardResult(required, {name: _GIVEN + name for name in site.outputs})

    hooks.hook("backward pass")(_with_our_nodes)
    hooks.hook("cleared gradient")(_clear_in_steps)
