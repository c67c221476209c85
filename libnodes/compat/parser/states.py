"""Puts the pending operations of a statement into the graph, in a form that DaCe's own passes can handle.

Each node gets a state of its own. Only nodes read data; a check tests symbols, and stays on the host.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import dace
import sympy
from dace.properties import CodeBlock
from dace.sdfg.state import ConditionalBlock, ControlFlowRegion, LoopRegion

from ...ir import formulas
from ...ir.builder import as_extent
from ...ir.formulas import INDEX, Apply, Formula, Leaf, Load
from ...ir.memory import Buffer
from ...ir.operations import Allocate, Branch, Check, Compute, Define, Loop, Operation, Routine
from ...nodes.formula_property import rewritten
from ...nodes.node import Node
from ...nodes.pointwise import Pointwise
from ...nodes.primitive import PRIMITIVES
from ...planning.extents import Extent, Requirement, symbols_in
from ...sdfg import guards
from ...transformations.from_ir import nodes
from ...transformations.from_ir.sequence import BlockSequence
from .adapter import Adapter, PendingStep
from .shortcuts import PRODUCTS, shorten

_RELATIONS = {
    "equal": sympy.Eq,
    "not_equal": sympy.Ne,
    "less": sympy.Lt,
    "less_equal": sympy.Le,
    "greater": sympy.Gt,
    "greater_equal": sympy.Ge,
}
_CONNECTIVES = {"logical_and": sympy.And, "logical_or": sympy.Or, "logical_not": sympy.Not}


def place_steps(adapter: Adapter) -> None:
    shorten(adapter)
    for step in adapter.steps:
        region = step.state.parent_graph
        (edge,) = region.out_edges(step.state)
        region.remove_edge(edge)
        blocks = _Insertion(step.state)
        _Placement(adapter, step).lower(step.body, blocks)
        region.add_edge(blocks.end(), edge.dst, edge.data)
    adapter.steps.clear()
    adapter.results.clear()


class _Insertion(BlockSequence):
    """A sequence of blocks that continues from a state, whose label it uses as a prefix to keep its own unique."""

    def __init__(self, first: dace.SDFGState) -> None:
        super().__init__(first.parent_graph)
        self._first = self._last = first

    def label(self, stem: str) -> str:
        return f"{self._first.label}_{super().label(stem)}"

    def end(self) -> Any:
        self.close()
        return self._last


class _Placement:
    def __init__(self, adapter: Adapter, step: PendingStep) -> None:
        self.containers, self.builder, self.line = adapter.containers, adapter.builder, step.line

    def lower(self, body: Sequence[Operation], blocks: BlockSequence) -> None:
        for operation in body:
            match operation:
                case Compute() | Routine():
                    self._work(operation, blocks)
                case Define(symbol, formula):
                    self._define(symbol, formula, blocks)
                case Check():
                    self._check(operation, blocks)
                case Branch():
                    self._branch(operation, blocks)
                case Loop():
                    self._loop(operation, blocks)
                case Allocate():
                    pass
                case _:
                    raise NotImplementedError(f"{self.line}: only libnodes.jit can compile this call")
        blocks.close()

    def _work(self, work: Compute | Routine, blocks: BlockSequence) -> None:
        for part in itertools.chain.from_iterable(
            map(_with_usable_operands, self._without_conjugates(_as_copy_node(work)))
        ):
            if not isinstance(part, Allocate):
                nodes.fill(state := blocks.add_state("work"), self.containers, [part])
                for node in state.nodes():
                    if isinstance(node, Node) and not isinstance(node, Pointwise):
                        node.is_checked = False  # DaCe has not checked its slices.

    def _without_conjugates(self, work: Compute | Routine) -> Iterator[Compute | Routine]:
        """Replace the views of conjugates by explicit conjugation.

        Only a product can conjugate an operand as it reads it.
        """
        conjugates, original = self.builder.conjugates, self.builder.conjugated

        def leaf(old: Leaf) -> Formula:
            view: Any = getattr(old, "source", None)
            if view is None or view.buffer not in conjugates:
                return old
            return Apply("conjugate", (Load(original(view), old.dtype),), old.dtype)

        if isinstance(work, Compute):
            yield replace(work, formula=rewritten(work.formula, leaf))
            return
        inputs, conjugated = dict(work.inputs), set(work.conjugated)
        for connector, view in work.inputs.items():
            if view.buffer in conjugates and work.node in PRODUCTS:
                inputs[connector], conjugated = original(view), conjugated ^ {connector}
            elif view.buffer in conjugates:
                inputs[connector] = self.builder.buffer("temporary", view.dtype, view.shape).whole
                yield Compute(inputs[connector], leaf(Load(view, view.dtype)), work.line)
        yield replace(work, inputs=inputs, conjugated=tuple(sorted(conjugated)))

    def _define(self, symbol: sympy.Symbol, formula: Formula, blocks: BlockSequence) -> None:
        if (value := as_extent(formula)) is not None:
            code, read = self._python(value), {x.name for x in symbols_in(self.containers.extent(value))}
        else:
            source: Any = formula.source if isinstance(formula, Load) else None
            if source is None or source.buffer.kind != "variable" or source.buffer in self.builder.on_device:
                source = Buffer("__value", "variable", INDEX).whole
                self._work(Compute(source, formula, self.line), blocks)
            code, read = self.containers.name(source.buffer), set()
        blocks.assign(self.containers.extent(symbol).name, code, read)

    def _integer(self, formula: Formula, blocks: BlockSequence) -> Extent:
        if (value := as_extent(formula)) is None:
            self._define(value := self.builder.declare(), formulas.cast(formula, INDEX), blocks)
        return self.containers.extent(value)

    def _condition(self, formula: Formula, blocks: BlockSequence) -> Any:
        match formula:
            case Apply(name, parts) if name in _CONNECTIVES:
                return _CONNECTIVES[name](*(self._condition(part, blocks) for part in parts))
            case Apply(name, parts) if name in _RELATIONS and all(as_extent(part) is not None for part in parts):
                return _RELATIONS[name](*(self._integer(part, blocks) for part in parts))
        return sympy.Ne(self._integer(formula, blocks), 0)

    def _check(self, check: Check, blocks: BlockSequence) -> None:
        condition = sympy.to_nnf(self._condition(check.condition, blocks), simplify=False)
        values = tuple(self._integer(value, blocks) for value in check.values)
        message = str(check.error).removeprefix(f"{self.line}: ")
        if condition is not sympy.true:
            kind: Any = type(check.error)
            requirement = Requirement(condition, message, values, kind)
            guards.check_in(blocks.add_state("check"), str(self.line), requirement, self.builder.in_map)

    def _branch(self, branch: Branch, blocks: BlockSequence) -> None:
        holds, sdfg = self._integer(branch.condition, blocks), self.containers.sdfg
        blocks.add(block := ConditionalBlock(blocks.label("if"), sdfg=sdfg))
        for test, body in ((f"{holds} != 0", branch.then), (f"{holds} == 0", branch.otherwise)):
            if body:
                block.add_branch(CodeBlock(test), side := ControlFlowRegion(blocks.label("side"), sdfg=sdfg))
                self.lower(body, BlockSequence(side, blocks))

    def _loop(self, loop: Loop, blocks: BlockSequence) -> None:
        i, start, stop = map(self._python, (loop.variable, loop.start, loop.stop))
        header = f"{i} {'<' if loop.step > 0 else '>'} {stop}", i, f"{i} = {start}", f"{i} = {i} + {loop.step}"
        blocks.add(region := LoopRegion(blocks.label("loop"), *header, sdfg=self.containers.sdfg))
        self.lower(loop.body, BlockSequence(region, blocks))

    def _python(self, value: Extent) -> str:
        return str(dace.symbolic.symstr(self.containers.extent(value)))


def _with_usable_operands(work: Compute | Routine) -> Any:
    return nodes.with_usable_operands(work) if isinstance(work, Routine) else [work]


def _as_copy_node(work: Compute | Routine) -> Compute | Routine:
    """Make a transposing copy a Copy of `blas`, unless `primitives` has a default and so should run it."""
    if PRIMITIVES.default or not isinstance(work, Compute) or not nodes.is_permutation(work):
        return work
    return Routine("Copy", "copy", {}, {"_a": formulas.sources(work.formula)[0]}, work.target, work.line)
