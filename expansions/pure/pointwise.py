"""Expands elementwise formulas, gathers and scatters, each into one C++ tasklet inside maps that suit the device."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import dace

from libnodes.elementwise import Elementwise
from libnodes.extend import Place, Site, cpp, cpp_type
from libnodes.extend.extents import Extent, estimate, is_fixed, symbols_in
from libnodes.extend.formulas import (
    INDEX_PREFIX,
    LEAST_PARALLEL_WORK,
    LEAST_POINTS_IN_A_TEAM,
    Formula,
    Leaf,
    Load,
    Mark,
    Position,
    atomic_addend,
    cost_of,
    leaves,
    printing,
)
from libnodes.extend.graphs import Operand, outermost_loop
from libnodes.extend.problems import PointwiseProblem

Schedule = dace.ScheduleType
_Scope = tuple[dace.nodes.MapEntry, dace.nodes.MapExit]


def is_download(site: Site) -> bool:
    """Whether a node only copies one element from the GPU to a scalar on the host, which takes no kernel."""
    if not isinstance(site.node, Elementwise) or site.place is not Place.GPU:
        return False
    formula, output = site.problem.formula, site.outputs["_c"]
    if not isinstance(formula, Load) or not output.is_host_scalar:
        return False
    source = site.inputs[str(formula.source)]
    ends = (source.edge.src, output.edge.dst)
    is_alone = site.state.degree(site.node) == 2
    return is_alone and source.on_gpu and all(isinstance(end, dace.nodes.AccessNode) for end in ends)


class _Points:
    """The base of expansions with one tasklet for each point. The tasklet sees the operand `_x` as `__x`."""

    def __init__(self, site: Site) -> None:
        self.site, self.state = site, site.state
        self.problem: PointwiseProblem = site.problem
        self.operands, self.shape = self.problem.operands, self.problem.shape
        self.at = [
            0 if n == 1 else dace.symbol(f"{INDEX_PREFIX}{axis}", dace.int64) for axis, n in enumerate(self.shape)
        ]
        self.cost = max(1, cost_of(self.problem.formula))
        self.symbols: set[str] = set()  # The symbols that the tasklet's code uses.

    def build(self) -> None:
        if 0 in self.shape:
            self.site.replace_by_tasklet("")
        else:
            self._build()

    def _build(self) -> None:
        raise NotImplementedError

    def integer(self, value: Extent) -> str:
        """Return the C++ for an integer expression, and record the symbols that it uses."""
        self.symbols |= (names := {symbol.name for symbol in symbols_in(value)})
        return printing.extent(value, {name: f"__ln_passed_{name}" for name in self._undeclared(names)})

    def statements(self, formula: Formula, loads: Mapping[str, str] | None = None) -> tuple[list[str], str]:
        """Return the C++ statements and the result of a formula. `loads` overrides the code for some operands."""

        def text(leaf: Leaf) -> str:
            if isinstance(leaf, Load):
                return (loads or {}).get(str(leaf.source), f"_{leaf.source}")
            return self.integer(self.at[leaf.axis] if isinstance(leaf, Position) else leaf.value)

        return printing.statements(formula, text)

    def element(self, connector: str, at: Sequence[Extent]) -> dace.Memlet:
        """Return the memlet for the operand's element at a point, with broadcasting."""
        arranged = self.operands[connector]
        indices = [
            0 if n == 1 else i for n, i in zip(arranged.shape[::-1], itertools.chain(at[::-1], itertools.repeat(0)))
        ]
        return arranged.element(indices[::-1])

    def in_memory_order(self, axes: Iterable[int], strides: Sequence[Extent]) -> list[int]:
        """Return the axes that have more than one point, from the slowest to the fastest."""
        return sorted((axis for axis in axes if self.shape[axis] != 1), key=lambda axis: -abs(estimate(strides[axis])))

    def parallel(self, axes: Sequence[int]) -> list[_Scope]:
        """Add a map with independent iterations. A GPU kernel needs a map even for a single point."""
        if self.site.place is Place.GPU:
            return [self._map(axes, Schedule.GPU_Device)]
        points = math.prod(self.shape[axis] for axis in axes)
        is_small = is_fixed(points) and self.cost * points < LEAST_PARALLEL_WORK
        is_small = is_small and not (points >= LEAST_POINTS_IN_A_TEAM and outermost_loop(self.site.state))
        is_serial = self.site.place is Place.KERNEL or self.site.node.schedule is Schedule.Sequential
        if is_serial or is_small:
            return self.serial(axes)
        return [self._map(axes, Schedule.Default)] if axes else []

    def serial(self, axes: Sequence[int]) -> list[_Scope]:
        return [self._map(axes, Schedule.Sequential)] if axes else []

    def replace_node(
        self, code: Sequence[str], scopes: Sequence[_Scope], memlets: Mapping[str, dace.Memlet | None], mark: Mark
    ) -> None:
        """Replace the node by a tasklet inside `scopes`.

        An operand whose memlet is None is passed whole, as a pointer. Inputs without an entry become ordering edges.
        """
        state, node = self.state, self.site.node
        tasklet = cpp.tasklet(node.name, "\n".join(code), self.symbols, code_global=printing.INCLUDE_LINE)
        tasklet.instrument = node.instrument
        mark.put_on(tasklet)
        state.add_node(tasklet)
        tasklet.debuginfo = node.debuginfo
        inward, outward = [*(entry for entry, _ in scopes), tasklet], [*(exit_ for _, exit_ in scopes), tasklet]
        for edge in state.in_edges(node):
            if edge.dst_conn in memlets:
                self._connect(self.site.inputs[edge.dst_conn], inward, memlets[edge.dst_conn])
            elif edge.data.is_empty():
                state.add_nedge(edge.src, inward[0], dace.Memlet())
        self._connect(self.site.outputs["_c"], outward, memlets["_c"])
        for edge in state.out_edges(node):
            if edge.data.is_empty():
                state.add_nedge(outward[0], edge.dst, dace.Memlet())
        for outer, inner in itertools.pairwise(inward):
            if state.in_degree(inner) == 0:
                state.add_nedge(outer, inner, dace.Memlet())
        unused = [operand for connector, operand in self.site.inputs.items() if connector not in memlets]
        for operand in unused:
            self._keep_order(operand, inward[0])
        state.remove_node(node)
        for name in sorted(self._undeclared(self.symbols)):
            self._pass_symbol(name, tasklet)

    def _map(self, axes: Sequence[int], schedule: dace.ScheduleType) -> _Scope:
        ranges = {str(self.at[axis]): dace.subsets.Range([(0, self.shape[axis] - 1, 1)]) for axis in axes}
        entry, exit_ = self.state.add_map("each", ranges or {"__ln_once": "0:1"}, schedule)
        if not axes:
            entry.map.gpu_block_size = [1, 1, 1]
        return entry, exit_

    def _connect(self, operand: Operand, path: Sequence[Any], element: dace.Memlet | None) -> None:
        """Connect an operand along `path`, from the outermost scope to the tasklet. Outer edges keep its memlet."""
        edge, name, dtype = operand.edge, f"_{operand.connector}", operand.descriptor.dtype
        outer, port = (edge.dst, edge.dst_conn) if operand.is_output else (edge.src, edge.src_conn)
        for node in path:
            memlet = copy.deepcopy(edge.data)
            if node is path[-1]:
                add = node.add_out_connector if operand.is_output else node.add_in_connector
                add(name, dace.pointer(dtype) if element is None else dtype)
                memlet.dynamic = True
                memlet, target, source = memlet if element is None else element, name, name
            else:
                target, source = f"IN_{name}", f"OUT_{name}"
                node.add_scope_connectors(name)
            if operand.is_output:
                self.state.add_edge(node, source, outer, port, memlet)
                outer, port = node, target
            else:
                self.state.add_edge(outer, port, node, target, memlet)
                outer, port = node, source

    def _keep_order(self, operand: Operand, first: dace.nodes.Node) -> None:
        """Drop an input that the code does not read, but still wait for whatever writes it."""
        state, source = self.state, operand.edge.src
        if isinstance(source, dace.nodes.AccessNode):
            state.add_nedge(source, first, dace.Memlet())
            return
        path = state.memlet_path(operand.edge)
        for edge in path:
            state.add_nedge(edge.src, first if edge is path[-1] else edge.dst, dace.Memlet())
        state.remove_memlet_path(operand.edge)

    def _undeclared(self, names: set[str]) -> set[str]:
        """Return the names that are variables of outer maps and loops.

        DaCe passes such a variable to a kernel only if a memlet or Python code uses it.
        """
        if self.site.place is Place.HOST:
            return set()
        return names - {*self.site.sdfg.symbols, *self.site.sdfg.constants, *map(str, self.at)}

    def _pass_symbol(self, name: str, tasklet: dace.nodes.Tasklet) -> None:
        """Pass the variable of an outer map or loop to a C++ tasklet, through a Python tasklet and a scalar."""
        state, storage = self.state, dace.StorageType.Register
        scalar, _ = state.sdfg.add_scalar("__ln_passed", dace.int64, storage, True, find_new_name=True)
        entry, source = state.entry_node(tasklet), state.add_tasklet("pass_symbol", {}, {"__y"}, f"__y = {name}")
        access = state.add_access(scalar)
        if entry is not None:
            state.add_nedge(entry, source, dace.Memlet())
        tasklet.add_in_connector(f"__ln_passed_{name}", dace.int64)
        state.add_edge(source, "__y", access, None, dace.Memlet(f"{scalar}[0]"))
        state.add_edge(access, None, tasklet, f"__ln_passed_{name}", dace.Memlet(f"{scalar}[0]"))


class PureElementwise(_Points):
    def _build(self) -> None:
        formula = self.problem.formula
        memlets = {connector: self.element(connector, self.at) for connector in self.operands}
        if is_download(self.site):
            (read,), (written,) = self.state.in_edges(self.site.node), self.state.out_edges(self.site.node)
            memlet = memlets[read.dst_conn]
            memlet.other_subset = memlets["_c"].subset
            self.state.add_edge(read.src, read.src_conn, written.dst, written.dst_conn, memlet)
            self.state.remove_node(self.site.node)
            return
        lines, result = self.statements(formula)
        scopes = self.parallel(self.in_memory_order(range(len(self.shape)), self.operands["_c"].layout.strides))
        mark = Mark(self.cost, names_indices=any(isinstance(leaf, Position) for leaf in leaves(formula)))
        self.replace_node([*lines, f"__c = {result};"], scopes, memlets, mark)


class _Indexing(_Points):
    """The base of gathers and scatters. The first `rank` axes of the points run over the entries of the indices."""

    def __init__(self, site: Site, indexed: str) -> None:
        super().__init__(site)
        self.indices, self.indexed, self.layout = self.problem.indices, indexed, self.operands[indexed].layout
        self.rank = len(self.shape) - len(self.layout.shape) + len(self.indices)
        self.cost += 2 * len(self.indices)

    def memlets(self, other: str) -> dict[str, dace.Memlet | None]:
        entries = {connector: self.element(connector, self.at[: self.rank]) for connector in self.indices}
        return {**entries, other: self.element(other, self.at), self.indexed: None}

    def located(self) -> tuple[list[str], str, str]:
        """Return statements that compute an entry's positions, the bounds test, and the indexed element."""
        layout, count = self.layout, len(self.indices)
        names = [f"__ln_p{axis}" for axis in range(count)]
        lines = [
            f"const int64_t {name} = {printing.NAMESPACE}::position(_{connector}, {self.integer(extent)});"
            for name, connector, extent in zip(names, self.indices, layout.shape)
        ]
        terms = [f"{name} * {self.integer(stride)}" for name, stride in zip(names, layout.strides)]
        rest = self.integer(layout.address([*[0] * count, *self.at[self.rank :]]))
        return lines, f"({' | '.join(names)}) >= 0", f"_{self.indexed}[{' + '.join([*terms, rest])}]"


class PureGather(_Indexing):
    def __init__(self, site: Site) -> None:
        super().__init__(site, "_a")

    def _build(self) -> None:
        lines, is_inside, element = self.located()
        _, result = self.statements(self.problem.formula, {"_a": element})
        code = [*lines, f"__c = {is_inside} ? {result} : {cpp_type(self.problem.formula.dtype)}(0.0f);"]
        scopes = self.parallel(self.in_memory_order(range(len(self.shape)), self.operands["_c"].layout.strides))
        self.replace_node(code, scopes, self.memlets("_c"), Mark(self.cost, names_indices=len(self.shape) > self.rank))


class PureScatter(_Indexing):
    def __init__(self, site: Site) -> None:
        super().__init__(site, "_c")

    def _build(self) -> None:
        formula, place = self.problem.formula, self.site.place
        lines, is_inside, element = self.located()
        addend = None if place is Place.HOST else atomic_addend(formula)
        defined, result = self.statements(addend or formula, {"_c": element})
        write = f"{printing.NAMESPACE}::add_atomically(&{element}, {result});" if addend else f"{element} = {result};"
        code = [*lines, f"if ({is_inside}) {{", *defined, write, "}"]

        entries = [axis for axis in range(self.rank) if self.shape[axis] != 1]
        strides = [*[0] * self.rank, *self.layout.strides[len(self.indices) :]]
        rest = self.in_memory_order(range(self.rank, len(self.shape)), strides)
        if not entries or (place is Place.GPU and (addend or self.site.node.combine is None)):
            scopes, is_independent = self.parallel([*entries, *rest]), True
        elif place is Place.GPU:
            scopes, is_independent = [*self.parallel(rest), *self.serial(entries)], False
        else:
            scopes, is_independent = self.serial([*entries, *rest]), bool(rest)
        self.replace_node(code, scopes, self.memlets("_values"), Mark(self.cost, bool(rest), is_independent))
