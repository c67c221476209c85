"""Parallelises and vectorises the loops of an SDFG, as `jit` does those of a function."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import dace
from dace.sdfg.state import AbstractControlFlowRegion, LoopRegion

from ..ir.aliases import Aliases
from ..ir.loops import Verdict, scheduled
from ..ir.operations import IrProgram, Line
from ..ir.passes import prepared
from ..sdfg.operand import MEMORY
from .from_ir import lower_scheduled, names_an_implementation
from .tasklets import UnreadableError
from .to_ir import ReadLoop, read_loop

_UNCHANGED = "in order"


def transform_loops(sdfg: dace.SDFG) -> list[Verdict]:
    """Run the independent iterations of a graph's loops together. Returns, for each loop, how it runs and why.

    A nest in which some loop gains is replaced by a nested SDFG of library nodes and maps. Other nests are unchanged.

    Args:
        sdfg: The graph, which is changed in place.
    """
    if not isinstance(sdfg, dace.SDFG):
        raise TypeError(f"transform_loops needs an SDFG, not {type(sdfg).__name__}")
    found = list(_within(sdfg))
    sdfg.reset_cfg_list()
    sdfg.libnodes_loops = [*(x for x in getattr(sdfg, "libnodes_loops", ()) if x.runs != _UNCHANGED), *found]
    return found


def _within(region: Any) -> Iterator[Verdict]:
    for block in list(region.nodes()):
        if isinstance(block, LoopRegion):
            try:
                yield from _transformed(block)
                continue
            except UnreadableError as error:
                yield Verdict(Line(block.label, 0), _UNCHANGED, str(error))
        if isinstance(block, AbstractControlFlowRegion):
            yield from _within(block)


def _transformed(loop: LoopRegion) -> list[Verdict]:
    """Schedule a nest, and replace it if some loop gains. Raises UnreadableError if it cannot be analysed."""
    if names_an_implementation():
        raise UnreadableError("a default names an implementation")
    read, arrays = read_loop(loop), loop.sdfg.arrays
    program = prepared(read.program)
    overlapping = [buffer for name, buffer in read.arguments.items() if _may_alias(arrays[name])]
    program, verdicts = scheduled(program, Aliases(program, overlapping), on_gpu=False)
    if any(verdict.runs != _UNCHANGED for verdict in verdicts):
        _replace(loop, read, program, overlapping)
    return verdicts


def _may_alias(data: dace.data.Data) -> bool:
    return getattr(data, "may_alias", False) or MEMORY in data.location


def _replace(loop: LoopRegion, read: ReadLoop, program: IrProgram, overlapping: Any) -> None:
    """Replace a loop by a state that holds the scheduled program as a nested SDFG."""
    sdfg, region = loop.sdfg, loop.parent_graph
    lowered = lower_scheduled(program, f"{loop.label}_transformed", (), overlapping=overlapping, names={})
    connectors = {name: lowered.names[buffer] for name, buffer in read.arguments.items()}
    written = Aliases(program).written
    outputs = {name: connectors[name] for name, buffer in read.arguments.items() if buffer in written}
    # DaCe compares the descriptors inside and outside, and tells symbols of one name apart by their types.
    described = {symbol.name: symbol for name in read.arguments for symbol in sdfg.arrays[name].free_symbols}
    mapping = {lowered.names[symbol]: described.get(name, name) for name, symbol in read.symbols.items()}

    state = region.add_state(loop.label, is_start_block=region.start_block is loop)
    node = state.add_nested_sdfg(
        lowered.sdfg, dict.fromkeys(connectors.values()), dict.fromkeys(outputs.values()), mapping
    )
    node.no_inline = True  # Inlining would undo the allocation of its temporaries.
    for name, connector in connectors.items():
        state.add_edge(state.add_read(name), None, node, connector, sdfg.make_array_memlet(name))
    for name, connector in outputs.items():
        memlet = sdfg.make_array_memlet(name)
        memlet.dynamic = True
        state.add_edge(node, connector, state.add_write(name), None, memlet)
    for edge in region.all_edges(loop):
        region.add_edge(*(state if end is loop else end for end in (edge.src, edge.dst)), edge.data)
    is_first = region.start_block is state
    region.remove_node(loop)
    if is_first:
        region.start_block = region.node_id(state)
    for name in read.own & sdfg.arrays.keys():
        sdfg.remove_data(name, validate=False)
    for name in read.own & sdfg.free_symbols:  # DaCe would ask the caller for a symbol that is no longer assigned.
        sdfg.remove_symbol(name)
