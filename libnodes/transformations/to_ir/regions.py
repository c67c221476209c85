"""Reads a loop of an SDFG, with the loops, branches and assignments in it, as a program of the ir."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import dace
import sympy
from dace.sdfg.state import (
    AbstractControlFlowRegion,
    BreakBlock,
    ConditionalBlock,
    ContinueBlock,
    ControlFlowRegion,
    LoopRegion,
)
from dace.transformation.passes.analysis import loop_analysis

from ...ir import formulas
from ...ir.formulas import BOOL, INDEX, Formula, Load, cast
from ...ir.integers import expanded
from ...ir.memory import Buffer, View
from ...ir.operations import Block, Branch, Exit, IrProgram, Line, Loop
from ...planning.extents import is_fixed
from .. import tasklets
from ..tasklets import UnreadableError
from .dataflow import read_state
from .names import Names, NotPrivateError

_SHORT_LIVED = (dace.AllocationLifetime.Scope, dace.AllocationLifetime.State, dace.AllocationLifetime.SDFG)


@dataclass(frozen=True)
class ReadLoop:
    """A loop as a program. Its arguments and symbols are listed by their names in the graph."""

    program: IrProgram
    arguments: dict[str, Buffer]
    symbols: dict[str, sympy.Symbol]
    own: set[str]  # The transients and symbols that nothing else in the graph needs.


def read_loop(loop: LoopRegion) -> ReadLoop:
    """Read a loop, or raise an UnreadableError that says why it cannot be read.

    Each transient that nothing else uses is first assumed to be private to an iteration. If that proves wrong, the
    transient becomes an argument and the reading starts again. The source line of each loop is its region's label.
    """
    sdfg, outside, assigned = loop.sdfg, set(_used_outside(loop)), _assigned_in(loop)
    if escaping := sorted(assigned & outside):
        raise UnreadableError(f"the loop assigns the symbol {escaping[0]}, whose value is used later")
    transients = {name for name, data in sdfg.arrays.items() if data.transient and data.lifetime in _SHORT_LIVED}
    private = transients - outside - sdfg.constants.keys()
    while True:
        names = Names(sdfg, private, assigned)
        try:
            for name in sorted(_fixed_integers(loop)):
                value = names.builder.variable(
                    Load(names.container(name).with_rank(0), sdfg.arrays[name].dtype.as_numpy_dtype())
                )
                names.integers[name] = names.builder.symbol(cast(value, INDEX))
            _Reader(names).block(loop)
        except NotPrivateError as error:
            private = private - {*error.args}
            continue
        builder, arguments, symbols = names.builder, names.arguments, names.symbols
        program = IrProgram(builder.place.body, [*arguments.values()], [*symbols.values()], [], builder.facts.ranges)
        return ReadLoop(program, arguments, symbols, (private & _containers_in(loop)) | assigned)


def _fixed_integers(loop: LoopRegion) -> set[str]:
    """The integer Scalars that a loop only reads, and that may therefore serve as bounds and indices."""
    arrays, states = loop.sdfg.arrays, list(loop.states())
    indices = {name for state in states for edge in state.edges() for name in edge.data.free_symbols}
    written = {node.data for state in states for node in state.data_nodes() if state.in_degree(node)}
    named = indices.union(*map(_read_by_control, _regions_in(loop))) - written
    return {x for x in named if type(arrays.get(x)) is dace.data.Scalar and arrays[x].dtype in (dace.int32, dace.int64)}


def _regions_in(block: Any) -> list[Any]:
    """The control-flow regions in a block, including the block itself if it is one."""
    return list(block.all_control_flow_regions()) if isinstance(block, AbstractControlFlowRegion) else []


def _containers_in(block: Any) -> set[str]:
    blocks = [block, *(inner for region in _regions_in(block) for inner in region.nodes())]
    found = {node.data for x in blocks if isinstance(x, dace.SDFGState) for node in x.data_nodes()}
    return found.union(*(_read_by_control(region) & block.sdfg.arrays.keys() for region in _regions_in(block)))


def _assigned_in(block: Any) -> set[str]:
    found = {name for region in _regions_in(block) for edge in region.edges() for name in edge.data.assignments}
    return found | {x.loop_variable for x in _regions_in(block) if isinstance(x, LoopRegion) and x.loop_variable}


def _used_outside(block: Any) -> Iterator[str]:
    """The containers that the rest of a block's SDFG touches, and the symbols that it reads before assigning them."""
    while not isinstance(block, dace.SDFG):
        region = block.parent_graph
        for other in (x for x in region.nodes() if x is not block):
            yield from other.used_symbols(all_symbols=True) | _containers_in(other)
        yield from _read_by_control(region)
        block = region


def _read_by_control(region: Any) -> set[str]:
    """The names that a region's own edges and conditions read."""
    found = {name for edge in region.edges() for name in edge.data.read_symbols()}
    return found.union(*(code.get_free_symbols() for code in region.get_meta_codeblocks() if code))


class _Reader:
    def __init__(self, names: Names) -> None:
        self.names, self.builder = names, names.builder
        self._jumps: dict[type, Block] = {}

    def block(self, block: Any) -> None:
        if isinstance(block, dace.SDFGState):
            read_state(self.names, block)
        elif type(block) in (BreakBlock, ContinueBlock):
            self.builder.emit(Exit(self._jumps[type(block)]))
        elif isinstance(block, LoopRegion):
            self._loop(block)
        elif isinstance(block, ConditionalBlock):
            self._branches(block.branches)
            self.names.forget(_assigned_in(block))
        elif isinstance(block, ControlFlowRegion):
            self._chain(block)
        else:
            raise UnreadableError(f"the loop holds a {type(block).__name__}")

    def _chain(self, region: Any) -> None:
        block = region.start_block if region.nodes() else None
        for _ in region.nodes():
            self.block(block)
            if not (edges := region.out_edges(block)):
                return
            if len(edges) > 1 or not edges[0].data.is_unconditional():
                break
            assignments = edges[0].data.assignments
            if updated := assignments.keys() & edges[0].data.read_symbols():
                raise UnreadableError(f"the loop assigns the symbol {min(updated)}, whose value is used later")
            self.names.bound.update({name: self._assigned(name, code) for name, code in assignments.items()})
            block = edges[0].dst
        if block is not None:
            raise UnreadableError("its states do not follow each other in one chain")

    def _loop(self, region: LoopRegion) -> None:
        name, names = region.loop_variable, self.names
        inner = {x for block in region.nodes() for x in _assigned_in(block)}
        inner.update(x for edge in region.edges() for x in edge.data.assignments)
        readers = loop_analysis.get_init_assignment, loop_analysis.get_loop_end, loop_analysis.get_loop_stride
        ends: list[Any] = [read(region) if name else None for read in readers]
        first, last, step = ends
        statements = region.init_statement, region.update_statement
        header = {x for statement in statements for x in loop_analysis.get_assignments(statement)}
        is_counted = header == {name} and name not in inner and all(x is not None for x in ends)
        if region.inverted or not is_counted or not is_fixed(step):
            raise UnreadableError("the number of its iterations is not known before it runs")
        if int(step) * _direction(region) <= 0:
            raise UnreadableError("its variable does not move towards its bound")
        start, step = names.extent(first), int(step)
        names.forget(_assigned_in(region))
        stop = expanded(names.extent(last) + (1 if step > 0 else -1))
        loop = Loop(self.builder.loop_variable(start, stop, step), start, stop, step, line=Line(region.label, 0))
        around, again, jumps = Block(), Block(), self._jumps
        self._jumps = {BreakBlock: around, ContinueBlock: again}
        with names.scope(), self.builder.region(around, around.body), self.builder.region(loop, loop.body):
            self.builder.assume_inside(loop)
            names.bound[name] = loop.variable
            with self.builder.region(again, again.body):
                self._chain(region)
        self._jumps = jumps

    def _branches(self, branches: Any) -> None:
        if not branches:
            return
        (code, region), *others = branches
        if code is None:
            with self.names.scope():
                self._chain(region)
            return
        branch = Branch(cast(self._value(code.as_string), BOOL))
        with self.names.scope(), self.builder.region(branch, branch.then):
            self.builder.assume(branch.condition)
            self._chain(region)
        outside, self.builder.place = self.builder.place, self.builder.place.inside(branch.otherwise)
        self.builder.assume(branch.condition, holds=False)
        self._branches(others)
        self.builder.place = outside

    def _assigned(self, name: str, code: str) -> Any:
        """The value that an edge assigns to a symbol: an extent for an integer symbol, and else a formula."""
        dtype, tree = self.names.sdfg.symbols.get(name), ast.parse(code, mode="eval")
        if dtype is None:
            raise UnreadableError(f"the symbol {name} has no declared type")
        if dtype not in (dace.int32, dace.int64):
            return self.builder.variable(cast(self._value(code), dtype.as_numpy_dtype()))
        parts = list(ast.walk(tree))
        is_data = any(isinstance(x, ast.Name) and x.id in self.names.sdfg.arrays for x in parts)
        if not is_data and not any(isinstance(x, ast.Div | ast.Compare | ast.BoolOp | ast.IfExp) for x in parts):
            return self.names.extent(dace.symbolic.pystr_to_symbolic(code))
        return self.builder.symbol(cast(cast(self._value(code), dtype.as_numpy_dtype()), INDEX))

    def _value(self, code: str) -> Formula:
        """The formula of a condition or an assignment, with the types that it has in C++."""
        names, builder, elements = self.names, self.builder, dict[str, View]()

        class SubscriptReplacer(ast.NodeTransformer):
            def visit_Subscript(self, node: ast.Subscript) -> ast.Name:
                indices = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
                data = names.sdfg.arrays.get(ast.unparse(node.value))
                if data is None or len(indices) != len(data.shape) or any(isinstance(x, ast.Slice) for x in indices):
                    raise UnreadableError
                view = names.container(ast.unparse(node.value))
                for index in indices:
                    view = view.at(0, names.extent(dace.symbolic.pystr_to_symbolic(ast.unparse(index))))
                elements[name := f"[{len(elements)}]"] = view
                return ast.Name(name)

        def leaf(name: str) -> Formula:
            if isinstance(names.sdfg.arrays.get(name), dace.data.Scalar):
                elements[name] = names.container(name).with_rank(0)
            if view := elements.get(name):
                return builder.variable(Load(view, view.dtype))
            return value if isinstance(value := names.symbol(name), Formula) else formulas.integer(value)

        tree = ast.parse(code, mode="eval").body
        try:
            if any(isinstance(x, ast.BoolOp | ast.IfExp) for x in ast.walk(tree)) and "[" in code:
                raise UnreadableError  # A short circuit may be all that keeps an index within its array.
            return tasklets.value_of(SubscriptReplacer().visit(tree), leaf)
        except UnreadableError as error:
            raise UnreadableError(str(error) or f"the value of {code} cannot be analysed") from None


def _direction(loop: LoopRegion) -> int:
    """1 if a loop's variable is tested against an upper bound, -1 against a lower one, and else 0."""
    match ast.parse(loop.loop_condition.as_string, mode="eval").body:
        case ast.Compare(ast.Name(loop.loop_variable), [sign]):
            return 1 if isinstance(sign, ast.Lt | ast.LtE) else -1 if isinstance(sign, ast.Gt | ast.GtE) else 0
    return 0
