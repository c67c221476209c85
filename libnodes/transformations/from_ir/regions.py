"""Lowers the ir's control flow to DaCe's: a sequence of states, loops, branches and maps."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import dace
import sympy
from dace.properties import CodeBlock
from dace.sdfg.state import BreakBlock, ConditionalBlock, ContinueBlock, ControlFlowRegion, LoopRegion

from ...ir import formulas
from ...ir.batches import Batched, Batcher
from ...ir.builder import as_extent
from ...ir.formulas import Formula, Load
from ...ir.loops import defined_in, is_uneven, lowest_and_highest, midpoints_in, uses, work_of
from ...ir.memory import Buffer
from ...ir.operations import (
    NOWHERE,
    Allocate,
    Barrier,
    Block,
    Branch,
    Callback,
    Check,
    Compute,
    Define,
    Exit,
    Locate,
    Loop,
    Operation,
    Point,
    Routine,
    Subgraph,
    extents_of,
    walk,
    writes,
)
from ...planning.extents import Extent, symbols_in
from ...sdfg.elementwise import Mark
from ..to_gpu import place_on_gpu
from . import nodes
from .containers import Containers, Memory
from .sequence import BlockSequence
from .tasklets import TaskletWriter

# The operations in one chunk of a dynamic schedule, which make the cost of fetching a chunk negligible.
_WORK_OF_A_TASK = 1 << 13


@dataclass
class Context:
    """The state that the regions of one program share, and that they leave for the later steps."""

    memory: Memory
    uses: Counter[Any]
    errors: list[BaseException] | None
    requests: list[Buffer | Callback] = field(default_factory=list)
    #: For each temporary, the state before which it must be given memory.
    allocations: dict[Buffer, tuple[dace.SDFGState, Containers]] = field(default_factory=dict)


def fill_graph(context: Context, containers: Containers, body: Sequence[Operation], given: set[Any]) -> None:
    """Lower a body into a graph.

    References, and symbols that are not `given`, start as zero. Otherwise DaCe would ask the caller for them.
    """
    sdfg, symbols = containers.sdfg, containers.symbols
    blocks = BlockSequence(sdfg)
    start, nulls = blocks.add_state("start"), blocks.add_state("no_references")
    derived = {term for value in given if isinstance(value, sympy.Expr) for term in symbols.derived_in(value)}
    _RegionLowering(context, containers, blocks, derived, {}).lower(body)
    # Loop variables are left out, since DaCe's constant propagation would take that zero for their value.
    counters = (x.loop_variable for x in sdfg.all_control_flow_regions() if isinstance(x, LoopRegion))
    outer = {*map(symbols.name, given), *symbols.constants, *counters}
    sdfg.edges_between(start, nulls)[0].data.assignments = {name: "0" for name in sdfg.symbols if name not in outer}
    code = TaskletWriter(containers)
    for reference in dict.fromkeys(x.reference for x in walk(body) if isinstance(x, Point)):
        if symbols.name(reference) in sdfg.arrays:
            code.point(reference, "nullptr")
    if code.lines:
        code.add_to(nulls, "no_references")


class _RegionLowering:
    """Lowers one region.

    `derived` holds the derived symbols that are valid here. `jumps` has the class of DaCe's block that leaves each
    enclosing block of the ir.
    """

    def __init__(
        self,
        context: Context,
        containers: Containers,
        blocks: BlockSequence,
        derived: set[Any],
        jumps: dict[Block, type],
    ) -> None:
        self.context, self.containers, self.symbols, self.blocks = context, containers, containers.symbols, blocks
        self.derived, self.jumps = derived, jumps
        self.batcher = Batcher(context.memory.aliases, self._add_batch)

    def lower(self, body: Sequence[Operation]) -> None:
        for operation in body:
            self._lower(operation)
        self.batcher.finish()
        self.blocks.close()

    def _lower(self, operation: Operation) -> None:
        self._derive(extents_of(operation))
        match operation:
            case Allocate() | Compute():
                self.batcher.add(operation)
            case Routine():
                for work in nodes.with_usable_operands(operation):
                    self.batcher.add(work)
            case Define():
                self._define(operation)
            case Check():
                self._check(operation)
            case Branch():
                self._branch(operation)
            case Block([Loop() as loop]):
                self._derive(extents_of(loop))
                self.batcher.finish()
                self._forget(defined_in([loop]))
                if loop.is_parallel:
                    self._map(loop)
                else:
                    self._loop(operation, loop)
            case Block(body):
                self.jumps = {**self.jumps, operation: ContinueBlock}
                for inner in body:
                    self._lower(inner)
            case Exit(block):
                self.batcher.finish()
                self.blocks.add(self.jumps[block](self.blocks.label("jump")))
            case Barrier(variable, name):
                self.batcher.finish()
                (code := TaskletWriter(self.containers)).barrier(variable, name)
                code.add_to(self.blocks.add_state("barrier"), "barrier")
            case Subgraph():
                self.batcher.finish()
                self._subgraph(operation)
            case Point() | Locate() | Callback():
                self.batcher.finish()
                self._use_addresses(operation)

    def _add_batch(self, batch: list[Batched]) -> None:
        state = self.blocks.add_state("work")
        nodes.fill(state, self.containers, batch)
        self.context.allocations.update((x.buffer, (state, self.containers)) for x in batch if isinstance(x, Allocate))

    # Symbols and conditions.

    def _derive(self, extents: Sequence[Extent]) -> None:
        """Assign the derived symbols of these extents, unless they are already valid here."""
        for derived in (x for extent in extents for x in self.symbols.derived_in(extent)):
            if derived not in self.derived:
                self.derived.add(derived)
                self._assign(derived, self.symbols.definition(derived), derived.args)

    def _assign(self, symbol: sympy.Expr, code: str, operands: Sequence[Any]) -> None:
        read = {x.name for operand in operands for x in symbols_in(self.containers.extent(operand))}
        self.blocks.assign(self.containers.extent(symbol).name, code, read)

    def _forget(self, changed: Sequence[sympy.Symbol]) -> None:
        """Invalidate the derived symbols that depend on symbols that have changed."""
        self.derived = {derived for derived in self.derived if symbols_in(derived).isdisjoint(changed)}

    def _define(self, define: Define) -> None:
        symbol, value = define.symbol, as_extent(define.formula)
        code = self.symbols.python(value) if value is not None else self._scalar(define.formula)
        if define.is_update:
            self.batcher.finish(lambda work: any(symbol in symbols_in(extent) for extent in extents_of(work)))
        self._assign(symbol, code, [] if value is None else [value])
        self._forget([symbol])

    def _on_the_host(self, formula: Formula, and_visible: bool = False) -> Formula:
        """Make a formula's operands ready for the host: finish the work that writes them, and download from a GPU."""
        if any(self.containers.is_on_device(view.buffer) for view in formulas.sources(formula)):
            copy = Buffer("__download", "variable", formula.dtype).whole
            self.batcher.add(Compute(copy, formula, NOWHERE))
            formula = Load(copy, copy.dtype)
        self.batcher.finish_writing([view.buffer for view in formulas.sources(formula)], and_visible)
        return formula

    def _scalar(self, formula: Formula) -> str:
        """Compute a formula on the host, and return the name of a Scalar that holds its value."""
        formula = self._on_the_host(formula)
        if isinstance(formula, Load):
            name = self.containers.name(formulas.sources(formula)[0].buffer)
            if isinstance(self.containers.sdfg.arrays[name], dace.data.Scalar):
                return name
        code, variable = TaskletWriter(self.containers), Buffer("__value", "variable", formula.dtype)
        code.evaluate(variable, formula)
        code.add_to(self.blocks.add_state("evaluate"), "evaluate")
        return self.containers.name(variable)

    def _check(self, check: Check) -> None:
        condition = self._on_the_host(check.condition, and_visible=True)
        code = TaskletWriter(self.containers)
        check = replace(check, condition=condition, values=tuple(map(self._on_the_host, check.values)))
        code.check(check, self.context.errors)
        code.add_to(self.blocks.add_state("check"), "check")

    # Regions.

    def _inside(self, region: ControlFlowRegion, body: Sequence[Operation], jumps: dict[Block, type]) -> None:
        _RegionLowering(
            self.context, self.containers, BlockSequence(region, self.blocks), set(self.derived), jumps
        ).lower(body)

    def _branch(self, branch: Branch) -> None:
        if any(self.containers.is_on_device(view.buffer) for view in formulas.sources(branch.condition)):
            branch = replace(branch, condition=self._on_the_host(branch.condition))
        self.batcher.finish()
        condition = self._scalar(branch.condition)
        self.blocks.add(block := ConditionalBlock(self.blocks.label("if"), sdfg=self.containers.sdfg))
        sides = [(condition, branch.then), (None if branch.then else f"not {condition}", branch.otherwise)]
        for test, body in sides:
            if body:
                region = ControlFlowRegion(self.blocks.label("side"), sdfg=self.containers.sdfg)
                block.add_branch(test and CodeBlock(test), region)
                self._inside(region, body, self.jumps)
        self._forget(defined_in([branch]))

    def _loop(self, block: Block, loop: Loop) -> None:
        header: tuple[str, ...] = ("True",)
        if loop.variable is not None:
            i, start, stop = (self._bound(x) for x in (loop.variable, loop.start, loop.stop))
            header = (f"{i} {'<' if loop.step > 0 else '>'} {stop}", i, f"{i} = {start}", f"{i} = {i} + {loop.step}")
        self.blocks.add(region := LoopRegion(self.blocks.label("loop"), *header, sdfg=self.containers.sdfg))
        self._inside(region, loop.body, {block: BreakBlock})

    def _bound(self, value: Any) -> str:
        self.containers.extent(value)
        return self.symbols.python(value)

    def _map(self, loop: Loop) -> None:
        """Lower a parallel loop to a map. The body becomes a nested graph, which owns the buffers that only it uses."""
        loops = [loop]
        while (inner := _only_loop(loops[-1].body)) and inner.is_parallel:
            self._derive(extents_of(inner))
            loops.append(inner)
        ends = {each: lowest_and_highest(each) for each in loops}  # DaCe's maps must ascend.
        self._derive([end for pair in ends.values() for end in pair])
        body, context = loops[-1].body, self.context
        if len(body) == 1 and isinstance(again := body[0], Block) and not _only_loop(body):
            # A map has no `continue`, so the body goes into a loop that runs once, and can be left by `break`.
            again.body[:] = [Loop(body=[*again.body, Exit(again)])]
        own = uses(body)
        shared = [x for x in own if isinstance(x, Buffer) and own[x] < context.uses[x]]
        given = {x for x in own if not isinstance(x, Buffer)} - _first_defined(body)
        nested = dace.SDFG(self.blocks.label("iteration"))
        containers = Containers(nested, context.memory, shared, is_nested=True)
        # The descriptors of the shared buffers use these symbols, so the body must receive them and not assign them.
        self._derive(extents := [extent for buffer in shared for extent in (*buffer.shape, *buffer.strides)])
        given |= {term for extent in extents for term in self.symbols.derived_in(extent)}
        fill_graph(context, containers, body, given)

        written = {view.buffer for operation in walk(body) for view in writes(operation)}
        ranges = {}
        for each in loops:
            first, last = map(self.containers.extent, ends[each])
            ranges[self.symbols.name(each.variable)] = dace.subsets.Range([(first, last, abs(each.step))])
        state = self.blocks.add_state("map")
        schedule = dace.ScheduleType.GPU_Device if context.memory.on_gpu else dace.ScheduleType.CPU_Multicore
        scope = state.add_map("iterations", ranges, schedule)
        work = max(1, work_of(body, midpoints_in(loops)))
        if context.memory.on_gpu and (loop.block_threads or all((each.start, each.stop) == (0, 1) for each in loops)):
            scope[0].map.gpu_block_size = [loop.block_threads or 1, 1, 1]
        elif not context.memory.on_gpu and is_uneven(loops):
            scope[0].map.omp_schedule = dace.OMPScheduleType.Dynamic
            scope[0].map.omp_chunk_size = max(1, _WORK_OF_A_TASK // work)
        buffers = {containers.name(buffer): buffer for buffer in shared}
        described = (symbol.name for name in buffers for symbol in nested.arrays[name].free_symbols)
        mapping = {name: name for name in sorted({*nested.free_symbols, *described})}
        for name in mapping.keys() - ranges.keys():
            self.containers.sdfg.symbols.setdefault(name, dace.int64)
        self._nest(state, nested, buffers, {name for name, x in buffers.items() if x in written}, mapping, scope)
        if not context.memory.on_gpu:  # The mark tells the code generator whether the map is worth the threads.
            Mark(work, names_indices=True).put_on(nested.parent_nsdfg_node)

    def _subgraph(self, call: Subgraph) -> None:
        graph = copy.deepcopy(call.graph)
        if self.context.memory.on_gpu:
            place_on_gpu(graph)
        # DaCe takes symbols of one name but two types for different ones, and does not map a name to itself.
        own = {name: f"__ir_callee_{name}" for name in call.symbols}
        graph.replace_dict(own)
        mapping = {own[name]: self.containers.extent(value) for name, value in call.symbols.items()}
        self._nest(self.blocks.add_state("call"), graph, dict(call.buffers), set(call.written), mapping, ())

    def _nest(
        self,
        state: dace.SDFGState,
        graph: dace.SDFG,
        buffers: dict[str, Buffer],
        written: set[str],
        mapping: dict[str, Any],
        scope: Sequence[Any],
    ) -> None:
        """Add a nested graph that takes whole buffers. `scope` is the entry and exit of a map around it, or empty."""
        node = state.add_nested_sdfg(graph, dict.fromkeys(buffers), dict.fromkeys(sorted(written)), mapping)
        for connector, buffer in buffers.items():
            name = self.containers.name(buffer)
            for is_output in (False, True)[: 1 + (connector in written)]:
                ends = [(nodes.add_access(state, name), None), (node, connector)][:: -1 if is_output else 1]
                if scope:
                    scope[is_output].add_scope_connectors(name)
                    ends[1:1] = [(scope[is_output], f"IN_{name}"), (scope[is_output], f"OUT_{name}")]
                for source, target in zip(ends[::2], ends[1::2]):
                    memlet = self.containers.whole(buffer)
                    memlet.dynamic = is_output
                    state.add_edge(*source, *target, memlet)
        for first, second in ((scope[0], node), (node, scope[1])) if scope else ():
            if not state.edges_between(first, second):
                state.add_nedge(first, second, dace.Memlet())

    def _use_addresses(self, operation: Point | Locate | Callback) -> None:
        code = TaskletWriter(self.containers)
        match operation:
            case Point(reference, view):
                code.point(reference, code.address(view))
            case Locate(target, view):
                code.assign(target.buffer, f"reinterpret_cast<int64_t>({code.address(view)})")
            case Callback(_, inputs, outputs):
                words = [word for view in inputs for word in code.described(view)]
                words += [word for view in outputs for word in code.described(view, is_written=True)]
                code.lines.append(f"{code.ask(len(self.context.requests), words)};")
                self.context.requests.append(operation)
        name = type(operation).__name__.lower()
        code.add_to(self.blocks.add_state(name), name)


def _only_loop(body: Sequence[Operation]) -> Loop | None:
    match body:
        case [Block([Loop() as loop])]:
            return loop
    return None


def _first_defined(body: Sequence[Operation]) -> set[sympy.Symbol]:
    """The symbols that get their first values in this body."""
    firsts = (x for x in walk(body) if not (isinstance(x, Define) and x.is_update))
    return {x.symbol if isinstance(x, Define) else getattr(x, "variable", None) for x in firsts} - {None}
