"""Decides how each temporary gets its memory. This step is last, because the passes do not optimise a Reference."""

from __future__ import annotations

from collections import defaultdict

import dace
from dace.sdfg.state import LoopRegion

from ...ir.memory import Buffer
from ...planning.extents import is_fixed, symbols_in
from ...sdfg.graphs import state_before
from ...sdfg.operand import MEMORY
from .containers import Containers
from .regions import Context
from .tasklets import TaskletWriter

_MOST_ON_THE_STACK = 512  # The most bytes in an array on the stack.


def allocate(sdfg: dace.SDFG, context: Context) -> None:
    """Give memory to the results and temporaries that DaCe cannot allocate, and choose the lifetimes of the others."""
    users: dict[tuple[dace.SDFG, str], set[dace.SDFGState]] = defaultdict(set)
    for node, state in sdfg.all_nodes_recursive():
        if isinstance(node, dace.nodes.AccessNode):
            users[state.sdfg, node.data].add(state)
    memory = context.memory
    for buffer, (state, containers) in context.allocations.items():
        states = users.get((containers.sdfg, memory.symbols.name(buffer)))
        is_static = memory.symbols.is_static(*buffer.shape)
        if buffer in memory.results:
            if not is_static:
                _by_the_caller(buffer, state, containers, context)
        elif states and not containers.in_kernel:
            is_lasting = states != {state} or memory.aliases.references_to(buffer)
            if buffer in memory.aliases.outlived or (is_lasting and not is_static):
                _from_blocks(buffer, state, containers)
    sizes = {memory.symbols.name(size) for size in memory.symbols.sizes}
    graphs = {containers.sdfg for _, containers in context.allocations.values() if not containers.in_kernel}
    for (graph, name), states in users.items():
        if graph in graphs:
            _choose_lifetime(graph.arrays[name], states, sizes)


def _choose_lifetime(array: dace.data.Data, states: set[dace.SDFGState], sizes: set[str]) -> None:
    """Allocate a temporary outside all loops if its size allows, and put a small one on the stack."""
    if not array.transient or type(array) not in (dace.data.Array, dace.data.Scalar):
        return
    if any(symbol.name not in sizes for symbol in symbols_in(array.total_size)):
        return
    if any(map(_is_in_a_loop, states)) or MEMORY in array.location:
        array.lifetime = dace.AllocationLifetime.SDFG
    is_small = is_fixed(array.total_size) and 0 < array.total_size * array.dtype.bytes <= _MOST_ON_THE_STACK
    if is_small and type(array) is dace.data.Array and array.storage is dace.StorageType.Default:
        array.storage = dace.StorageType.Register


def _is_in_a_loop(state: dace.SDFGState) -> bool:
    region = state.parent_graph
    while not isinstance(region, LoopRegion | dace.SDFG):
        region = region.parent_graph
    return isinstance(region, LoopRegion)


def _as_reference(buffer: Buffer, containers: Containers) -> None:
    """Turn a buffer into a Reference, and name its memory.

    An unnamed Reference would count as overlapping everything.
    """
    name, arrays = containers.name(buffer), containers.sdfg.arrays
    arrays[name] = reference = dace.data.Reference.view(arrays[name])
    reference.transient = True
    reference.location = {MEMORY: name, **reference.location}


def _by_the_caller(buffer: Buffer, state: dace.SDFGState, containers: Containers, context: Context) -> None:
    """Make the program ask its caller for a result's memory, once the result's shape is known."""
    _as_reference(buffer, containers)
    code = TaskletWriter(containers)
    code.point(buffer, code.ask(len(context.requests), [code.integer(extent) for extent in buffer.shape]))
    context.requests.append(buffer)
    code.add_to(state_before(state, "allocate"), "allocate")


def _from_blocks(buffer: Buffer, state: dace.SDFGState, containers: Containers) -> None:
    """Make a temporary take its memory at run time from a `Blocks` of blocks.h."""
    sdfg, aliases, on_gpu = containers.sdfg, containers.memory.aliases, containers.is_on_device(buffer)
    _as_reference(buffer, containers)
    kind = dace.opaque(f"libnodes::Blocks<libnodes::{'Gpu' if on_gpu else 'Host'}Memory>")
    name, _ = sdfg.add_scalar("__ir_blocks", kind, dace.StorageType.Register, transient=True, find_new_name=True)
    sdfg.arrays[name].lifetime = dace.AllocationLifetime.SDFG
    code = TaskletWriter(containers)
    code.include("blocks.h")
    held = [x for x in aliases.references_to(buffer) if containers.symbols.name(x) in sdfg.arrays]
    sizes = ", ".join([str(buffer.dtype.itemsize), *map(code.integer, buffer.shape)])
    addresses = ", ".join(code.address(reference.whole) for reference in held)
    memory = "{__state->gpu_context->streams[0]}" if on_gpu else "{}"
    code.point(buffer, f"{code.output(name, dace.pointer(kind))}->take({memory}, {{{sizes}}}, {{{addresses}}})")
    code.add_to(state_before(state, "allocate"), "allocate")
