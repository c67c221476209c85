"""`explain`: reports what each node of a program will do, and why."""

from __future__ import annotations

import collections
import copy
import dataclasses
import html
import json
import types
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import dace
from dace.frontend.python.parser import DaceProgram

from ..compat.parser.arguments import symbol_values
from ..compat.parser.calls import taking_over
from ..errors import FallbackError, MissingLibraryError
from ..ir.formulas import Apply
from ..nodes.elementwise import Elementwise
from ..nodes.node import Node, nodes_of
from ..planning.extents import Extent, is_fixed, substitute
from ..registry.choice import choose, rejections
from ..registry.library import is_active
from ..runtime.jit import JitFunction, jit
from ..sdfg.site import Place, Site
from ..transformations.folding import fold
from ..transformations.lift import lift
from .tables import render

Amount = int | str  # An amount is text if it depends on symbols.


@dataclass(frozen=True)
class NodeRow:
    """The report on one node. `shapes` and `types` are those of the inputs and then of the outputs."""

    source: str
    node: str
    name: str
    operation: str
    shapes: list[tuple[Amount, ...]]
    types: list[str]
    implementation: str | None  # None if expanding the node would fail; `reason` then holds the error.
    reason: str
    rejected: dict[str, str] = field(default_factory=dict)
    steps: list[str] = field(default_factory=list)
    flops: Amount | None = None
    scratch_bytes: Amount | None = None
    timings: dict[str, float] = field(default_factory=dict)  # The seconds of each candidate, if it was tuned.


@dataclass(frozen=True)
class LoopRow:
    """How a loop of a `jit` function runs, and for one that keeps its order, why."""

    source: str
    runs: str
    reason: str


class Explanation(Sequence[NodeRow]):
    """A sequence of rows that prints as a table, or as HTML in a notebook. Its `loops` form a second table."""

    _HEADINGS = ("Source", "Operation", "Shapes and types", "Implementation", "Steps", "Flops", "Scratch bytes")
    _EMPTY = "No nodes of libnodes: the graph has none, is expanded already, or still has DaCe's own (see lift)."

    def __init__(self, rows: Sequence[NodeRow], loops: Sequence[LoopRow] = ()) -> None:
        self.rows, self.loops = list(rows), list(loops)

    def __getitem__(self, index: Any) -> Any:
        return self.rows[index]

    def __len__(self) -> int:
        return len(self.rows)

    def to_dicts(self) -> list[dict[str, Any]]:
        return [dataclasses.asdict(row) for row in self.rows]

    def to_json(self) -> str:
        return json.dumps(self.to_dicts(), indent=2)

    def __repr__(self) -> str:
        return "\n\n".join(render(*table, ruled=True) for table in self._tables()) or self._EMPTY

    def _repr_html_(self) -> str:
        def line(cells: Sequence[str], tag: str) -> str:
            style = "text-align: left; vertical-align: top; white-space: pre-wrap"
            return "<tr>" + "".join(f'<{tag} style="{style}">{html.escape(cell)}</{tag}>' for cell in cells) + "</tr>"

        tables = (line(headings, "th") + "".join(line(x, "td") for x in rows) for headings, rows in self._tables())
        return "".join(f"<table>{table}</table>" for table in tables) or f"<p>{html.escape(self._EMPTY)}</p>"

    def _tables(self) -> list[tuple[Sequence[str], list[Sequence[str]]]]:
        loops: list[Sequence[str]] = [(x.source.rpartition("/")[2], x.runs, x.reason) for x in self.loops]
        tables = (self._HEADINGS, list(self._cells())), (("Loop", "Runs", "Why not in parallel"), loops)
        return [table for table in tables if table[1]]

    def _cells(self) -> Iterator[Sequence[str]]:
        for row in self.rows:
            operands = [f"{dtype}[{', '.join(map(str, shape))}]" for dtype, shape in zip(row.types, row.shapes)]
            by_reason = collections.defaultdict(list)
            for name, reason in row.rejected.items():
                by_reason[reason].append(name)
            why = [
                f"{row.implementation or 'error'}: {row.reason}",
                *(f"not {', '.join(names)}: {reason}" for reason, names in by_reason.items()),
                *(f"timed {name}: {_duration(seconds)}" for name, seconds in row.timings.items()),
            ]
            amounts = (
                "" if x is None else f"{x:,}" if isinstance(x, int) else x for x in (row.flops, row.scratch_bytes)
            )
            source = row.source.rpartition("/")[2]
            yield (
                source,
                f"{row.node} {row.name}\n{row.operation}",
                *map("\n".join, (operands, why, row.steps)),
                *amounts,
            )


def explain(program: Any, /, *args: Any, **kwargs: Any) -> Explanation:
    """Report which implementation runs each node of a program, and why. Returns a sequence of rows.

    A program is read under the current defaults, or else under `auto`, and is not changed. Nothing is compiled, except
    under `tuned` for a node that has not been measured yet.

    Args:
        program: An SDFG, a Python or `jit` function, an eager function such as `einsum`, or a `dace.program`.
        *args: The arguments of a call.
        **kwargs: Its keywords, which may also give values to symbols.
    """
    if isinstance(program, types.MethodType) and isinstance(program.__func__, JitFunction):
        program, args = program.__func__, (program.__self__, *args)
    if getattr(program, "__module__", None) == "libnodes.eager.functions":
        # The import is late so that `libnodes.eager` loads only when an eager function is used.
        from ..eager.sites import sites_of

        return Explanation([_row_at(site, {}) for site in sites_of(program, args, kwargs)])
    if isinstance(program, types.FunctionType):
        program = jit(program)
    is_jitted = isinstance(program, JitFunction)
    if is_jitted and (call := program.graph_of_call(*args, **kwargs)):
        return _explanation(*call)
    program = program.f if is_jitted else program
    if isinstance(program, dace.SDFG):
        sdfg = copy.deepcopy(program)
    elif isinstance(program, DaceProgram):
        with taking_over():
            sdfg = program.to_sdfg(*args, **{name: value for name, value in kwargs.items() if name in program.argnames})
    else:
        raise TypeError(f"explain needs an SDFG, a dace.program or a Python function, not {type(program).__name__}")
    if is_jitted or is_active() or not isinstance(program, dace.SDFG):
        lift(sdfg)
    if is_jitted:
        fold(sdfg)
    given = {**dict(zip(getattr(program, "argnames", sdfg.arg_names), args)), **kwargs}
    if unknown := sorted(set(kwargs) - {*sdfg.symbols, *sdfg.arrays, *getattr(program, "argnames", ())}):
        known = ", ".join(sorted(name for name in sdfg.symbols if not name.startswith("__")))
        raise TypeError(f"{sdfg.name} has no symbol {unknown[0]}; it has {known or 'none'}")
    return _explanation(sdfg, symbol_values(sdfg, given))


def _explanation(sdfg: dace.SDFG, symbols: Mapping[str, Any]) -> Explanation:
    shown = [(node, state) for node, state in nodes_of(sdfg) if not _only_moves_a_number(node, state)]
    rows = [row_of(node, state, symbols) for node, state in in_order(shown)]
    unknown = (node for node, _ in sdfg.all_nodes_recursive() if isinstance(node, dace.nodes.UnregisteredLibraryNode))
    loops = [LoopRow(str(x.line), x.runs, x.reason) for x in getattr(sdfg, "libnodes_loops", ())]
    return Explanation([*rows, *map(_row_of_unknown, unknown)], loops)


def _only_moves_a_number(node: Node, state: dace.SDFGState) -> bool:
    """Whether a node only copies a scalar, as `jit` does for each variable that a loop or a branch assigns."""
    if not isinstance(node, Elementwise) or not node.is_checked or isinstance(node.formula, Apply):
        return False
    return not Site(node, state).problem.shape


def _row_of_unknown(node: dace.nodes.UnregisteredLibraryNode) -> NodeRow:
    """The row of the placeholder that DaCe loads for a node whose class it cannot import."""
    path, place = node.original_json.get("classpath", "?"), node.debuginfo
    source = f"{place.filename}:{place.start_line}" if place and place.filename else ""
    fault = f"the class {path} is unknown; install or upgrade the package that defines it"
    return NodeRow(source, path.rpartition(".")[2], node.name, "", [], [], None, fault)


def in_order(nodes: list[tuple[Node, dace.SDFGState]]) -> list[tuple[Node, dace.SDFGState]]:
    """The nodes, sorted by their source lines."""
    return sorted(nodes, key=lambda pair: pair[0].debuginfo.start_line if pair[0].debuginfo else 0)


def _duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def row_of(node: Node, state: dace.SDFGState, symbols: Mapping[str, Any]) -> NodeRow:
    """The row of a node in a graph. For an invalid node it holds the error."""
    site = Site(node, state)
    try:
        node.declare_reads(state)
        site = Site(node, state)
        node.validate(site.sdfg, state)
    except (ValueError, TypeError, IndexError) as error:
        fault = str(error).removeprefix(f"{site.where}: ")
        return NodeRow(site.source, type(node).__name__, node.name, "", [], [], None, fault)
    return _row_at(site, symbols)


def _row_at(site: Site, symbols: Mapping[str, Any]) -> NodeRow:
    """The row of a valid node: its operands, the choice with its reasons, and the chosen implementation's steps."""

    def amount(value: Extent) -> Any:
        value = substitute(value, symbols)
        return None if value is None else int(value) if is_fixed(value) else str(value)

    node = site.node
    row = NodeRow(
        source=site.source,
        node=type(node).__name__,
        name=node.name,
        operation=node.operation(site),
        shapes=[tuple(map(amount, shape)) for shape, _ in node.signature(site)],
        types=[str(dtype) for _, dtype in node.signature(site)],
        implementation=None,
        reason="",
        flops=amount(node.flops(site)),
    )
    try:
        choice = choose(site)
    except (ValueError, FallbackError, MissingLibraryError) as error:
        return dataclasses.replace(row, reason=str(error).removeprefix(f"{site.where}: "))
    work = ((site.is_eager and choice.expansion.for_eager_calls(site)) or choice.expansion).work(site)
    steps = [*(f"folded: {text}" for text in node.folded), *work.steps]
    steps += node.not_fused
    steps += ["a separate map for the folded work"] * (node.has_folds and not choice.expansion.applies_folds(site))
    if choice.expansion.memory == "gpu" or site.place is Place.GPU:
        moved = [
            operand
            for operand in site.operands
            if not (operand.on_gpu or choice.expansion.leaves_on_host(site, operand))
        ]
        steps[:0] = [f"copy {operand.connector} to the GPU" for operand in moved if not operand.is_output]
        steps += [f"copy {operand.connector} to the host" for operand in moved if operand.is_output]
    return dataclasses.replace(
        row,
        implementation=choice.expansion.name,
        reason=choice.reason,
        rejected=rejections(site, choice),
        steps=steps,
        timings=dict(choice.tuning.get("seconds", {})),
        scratch_bytes=amount(work.scratch_bytes),
    )
