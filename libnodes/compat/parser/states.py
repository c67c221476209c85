"""Puts the operations of a statement's spellings into the graph, in a form that DaCe's own passes can work on.

So each node has a state to itself, and only nodes read data: a check is of symbols, and stays on the host.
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
from ...planning.subscripts import labels
from ...sdfg import guards
from ...transformations.from_ir import nodes
from ...transformations.from_ir.sequence import BlockSequence
from .program import Program, Step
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


def place_steps(program: Program) -> None:
    shorten(program)
    for step in program.steps:
        region = step.state.parent_graph
        (edge,) = region.out_edges(step.state)
        region.remove_edge(edge)
        chain = _Insertion(step.state)
        _Placement(program, step).lower(step.body, chain)
        region.add_edge(chain.end(), edge.dst, edge.data)
    program.steps.clear()
    program.results.clear()


class _Insertion(BlockSequence):
    """It goes on from a state, whose label keeps those of its blocks apart from all others."""

    def __init__(self, first: dace.SDFGState) -> None:
        super().__init__(first.parent_graph)
        self._first = self._last = first

    def label(self, stem: str) -> str:
        return f"{self._first.label}_{super().label(stem)}"

    def end(self) -> Any:
        self.close()
        return self._last


class _Placement:
    def __init__(self, program: Program, step: Step) -> None:
        self.containers, self.builder, self.line = program.containers, program.builder, step.line

    def lower(self, body: Sequence[Operation], chain: BlockSequence) -> None:
        for operation in body:
            match operation:
                case Compute() | Routine():
                    self._work(operation, chain)
                case Define(symbol, formula):
                    self._define(symbol, formula, chain)
                case Check():
                    self._check(operation, chain)
                case Branch():
                    self._branch(operation, chain)
                case Loop():
                    self._loop(operation, chain)
                case Allocate():
                    pass
                case _:
                    raise NotImplementedError(f"{self.line}: only libnodes.jit can compile this call")
        chain.close()

    def _work(self, work: Compute | Routine, chain: BlockSequence) -> None:
        for part in itertools.chain.from_iterable(map(_fit, self._without_conjugates(_as_einsum(work)))):
            if not isinstance(part, Allocate):
                nodes.fill(state := chain.add_state("work"), self.containers, [part])
                for node in state.nodes():
                    if isinstance(node, Node) and not isinstance(node, Pointwise):
                        node.is_checked = False  # DaCe has not checked its slices.

    def _without_conjugates(self, work: Compute | Routine) -> Iterator[Compute | Routine]:
        """Only a product can conjugate an operand as it reads it."""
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

    def _define(self, symbol: sympy.Symbol, formula: Formula, chain: BlockSequence) -> None:
        if (value := as_extent(formula)) is not None:
            code, read = self._python(value), {x.name for x in symbols_in(self.containers.extent(value))}
        else:
            source: Any = formula.source if isinstance(formula, Load) else None
            if source is None or source.buffer.kind != "variable" or source.buffer in self.builder.on_device:
                source = Buffer("__value", "variable", INDEX).whole
                self._work(Compute(source, formula, self.line), chain)
            code, read = self.containers.name(source.buffer), set()
        chain.assign(self.containers.extent(symbol).name, code, read)

    def _integer(self, formula: Formula, chain: BlockSequence) -> Extent:
        if (value := as_extent(formula)) is None:
            self._define(value := self.builder.declare(), formulas.cast(formula, INDEX), chain)
        return self.containers.extent(value)

    def _condition(self, formula: Formula, chain: BlockSequence) -> Any:
        match formula:
            case Apply(name, parts) if name in _CONNECTIVES:
                return _CONNECTIVES[name](*(self._condition(part, chain) for part in parts))
            case Apply(name, parts) if name in _RELATIONS and all(as_extent(part) is not None for part in parts):
                return _RELATIONS[name](*(self._integer(part, chain) for part in parts))
        return sympy.Ne(self._integer(formula, chain), 0)

    def _check(self, check: Check, chain: BlockSequence) -> None:
        condition = sympy.to_nnf(self._condition(check.condition, chain), simplify=False)
        values = tuple(self._integer(value, chain) for value in check.values)
        message = str(check.error).removeprefix(f"{self.line}: ")
        if condition is not sympy.true:
            kind: Any = type(check.error)
            requirement = Requirement(condition, message, values, kind)
            guards.check_in(chain.add_state("check"), str(self.line), requirement, self.builder.in_map)

    def _branch(self, branch: Branch, chain: BlockSequence) -> None:
        holds, sdfg = self._integer(branch.condition, chain), self.containers.sdfg
        chain.add(block := ConditionalBlock(chain.label("if"), sdfg=sdfg))
        for test, body in ((f"{holds} != 0", branch.then), (f"{holds} == 0", branch.otherwise)):
            if body:
                block.add_branch(CodeBlock(test), side := ControlFlowRegion(chain.label("side"), sdfg=sdfg))
                self.lower(body, BlockSequence(side, chain))

    def _loop(self, loop: Loop, chain: BlockSequence) -> None:
        i, start, stop = map(self._python, (loop.variable, loop.start, loop.stop))
        header = f"{i} {'<' if loop.step > 0 else '>'} {stop}", i, f"{i} = {start}", f"{i} = {i} + {loop.step}"
        chain.add(region := LoopRegion(chain.label("loop"), *header, sdfg=self.containers.sdfg))
        self.lower(loop.body, BlockSequence(region, chain))

    def _python(self, value: Extent) -> str:
        return str(dace.symbolic.symstr(self.containers.extent(value)))


def _fit(work: Compute | Routine) -> Any:
    return nodes.with_usable_operands(work) if isinstance(work, Routine) else [work]


def _as_einsum(work: Compute | Routine) -> Compute | Routine:
    """A transposing copy is a node of `primitives` only if that library has been given a default."""
    if PRIMITIVES.default or not isinstance(work, Compute) or not nodes.is_permutation(work):
        return work
    axes = labels(work.target.ndim)
    inputs = {"_a": formulas.sources(work.formula)[0]}
    return Routine("Einsum", "copy", {"einsum_str": f"{axes}->{axes}"}, inputs, work.target, work.line)
