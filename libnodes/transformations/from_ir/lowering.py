"""Lowers a program of the ir to the graph that is compiled: loops, nodes, optimisation and allocation."""

from __future__ import annotations

from collections.abc import Collection, Container, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dace

from ...ir.aliases import Aliases
from ...ir.loops import scheduled, uses_in
from ...ir.memory import Buffer
from ...ir.operations import Callback, IrProgram
from ...ir.passes import copied
from ...ir.patterns import with_fixed_patterns
from ...registry.library import AUTO, defaults_key
from ...sdfg import cpp
from ..pipeline import optimise
from .allocation import allocate
from .containers import Containers, Memory
from .placement import OnDevice
from .regions import Context, fill_graph
from .symbols import Symbols


@dataclass
class Interface:
    """What the caller of a program's binary must know."""

    constants: Mapping[str, int]  # Extra symbols that the caller must pass, with their values.
    on_device: Container[Buffer]
    #: A running program reports a failure by its position in this list.
    errors: list[BaseException]
    #: What the running program may ask its caller for: memory for a result whose shape it has found, or a call.
    requests: list[Buffer | Callback]


@dataclass
class Lowered(Interface):
    sdfg: dace.SDFG
    names: Mapping[Any, str]  # The graph's names for the program's arguments, symbols and results.


def lower(
    program: IrProgram,
    name: str,
    sizes: Collection[Any],
    on_gpu: bool = False,
    overlapping: Collection[Buffer] = (),
    names: Mapping[Buffer, str] | None = None,
) -> Lowered:
    """Lower a prepared program.

    `sizes` are the symbols and variables that keep their names, as those of annotations do. If `names` for the results
    are given, the graph is meant for DaCe to run: its arguments keep their names, and its failures carry their
    messages.
    """
    program = copied(program)
    # A graph for DaCe may be nested in one that changes its arguments, so only jit's own have fixed sparse patterns.
    if names is None:
        program = with_fixed_patterns(program, overlapping)
    may_rewrite = names is None and not names_an_implementation()
    program, verdicts = scheduled(program, Aliases(program, overlapping), on_gpu, may_rewrite)
    lowered = lower_scheduled(program, name, sizes, on_gpu, overlapping, names)
    lowered.sdfg.libnodes_loops = verdicts  # `explain` reads this.
    return lowered


def lower_scheduled(
    program: IrProgram,
    name: str,
    sizes: Collection[Any],
    on_gpu: bool = False,
    overlapping: Collection[Buffer] = (),
    names: Mapping[Buffer, str] | None = None,
) -> Lowered:
    """As `lower`, for a program in which it has been decided how each loop runs."""
    symbols, aliases = Symbols(sizes, "argument_" if names is None else ""), Aliases(program, overlapping)
    _name_the_interface(program, symbols, names or {})
    memory = Memory(symbols, aliases, on_gpu, OnDevice(program) if on_gpu else (), program.results)
    context = Context(memory, uses_in(program), [] if names is None else None)

    sdfg = dace.SDFG(name)
    containers = Containers(sdfg, memory, {*program.arguments, *program.results})
    for buffer in (*program.arguments, *program.results):
        containers.name(buffer)
    for symbol in program.symbols:
        containers.extent(symbol)
    fill_graph(context, containers, program.body, set(program.symbols))
    sdfg.reset_cfg_list()
    optimise(sdfg, merges_regions=names is None)
    allocate(sdfg, context)
    for target in ("frame", "cuda") if symbols.has_extrema else ():
        sdfg.append_global_code(f'#include "{Path(cpp.__file__).with_name("extrema.h")}"\n', target)
    return Lowered(symbols.constants, memory.on_device, context.errors or [], context.requests, sdfg, symbols.names)


def names_an_implementation() -> bool:
    """Whether any default is other than `auto`. Nodes must then run or be tuned as written, and not be rewritten."""
    return any(default and default.name.lower() != AUTO for _, default in defaults_key())


def _name_the_interface(program: IrProgram, symbols: Symbols, names: Mapping[Buffer, str]) -> None:
    """Name the arguments and results. DaCe needs results numbered without gaps, with shapes that the caller knows."""
    for thing in (*symbols.sizes, *program.arguments, *program.symbols):
        if thing not in names:
            symbols.name(thing)
    early = [result for result in program.results if symbols.is_static(*result.shape)]
    for buffer, name in names.items():
        if buffer not in program.results or early == program.results:
            symbols.name(buffer, cpp.unreserved(name))
    for position, result in enumerate(early):
        symbols.name(result, f"__return_{position}")
