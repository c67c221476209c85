"""Copies regions while replacing the buffers, views and integers in them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import sympy

from ...planning.extents import Extent, is_fixed
from .. import formulas
from ..formulas import Formula, Integer, Leaf, Load, integer
from ..integers import expanded
from ..memory import Buffer, View
from ..operations import Allocate, Block, Branch, Check, Compute, Define, Exit, Loop, Operation, Routine
from .surroundings import Surroundings


class UnfitError(Exception):
    """A transformation cannot be applied to this region."""


class Rewriter:
    """Makes an exact copy. A subclass overrides the methods for the parts that it changes."""

    def __init__(self) -> None:
        self._blocks: dict[Block, Block] = {}

    def extent(self, value: Extent) -> Extent:
        return value

    def buffer(self, buffer: Buffer) -> Buffer:
        return buffer

    def view(self, view: View) -> View:
        shape, strides, corner = (tuple(map(self.extent, x)) for x in (view.shape, view.strides, view.corner))
        walks = view.walks and tuple(walk and (walk[0], self.extent(walk[1])) for walk in view.walks)
        return View(self.buffer(view.buffer), shape, strides, self.extent(view.offset), corner, walks)

    def leaf(self, leaf: Leaf) -> Formula:
        if isinstance(leaf, Load):
            return Load(self.view(view_of(leaf)), leaf.dtype)
        return integer(self.extent(leaf.value)) if isinstance(leaf, Integer) else leaf

    def formula(self, formula: Formula) -> Formula:
        return formulas.with_leaves(formula, self.leaf)

    def body(self, body: Sequence[Operation]) -> list[Operation]:
        return [new for operation in body for new in self.operation(operation)]

    def operation(self, old: Operation) -> list[Operation]:
        match old:
            case Allocate(buffer):
                return [Allocate(self.buffer(buffer))]
            case Define(symbol, formula):
                return [replace(old, symbol=self.extent(symbol), formula=self.formula(formula))]
            case Compute(target, formula):
                return [replace(old, target=self.view(target), formula=self.formula(formula))]
            case Routine():
                inputs = {name: self.view(view) for name, view in old.inputs.items()}
                further = {name: self.view(view) for name, view in old.further.items()}
                return [replace(old, inputs=inputs, output=self.view(old.output), further=further)]
            case Check(condition, _, values):
                return [replace(old, condition=self.formula(condition), values=tuple(map(self.formula, values)))]
            case Branch(condition, then, otherwise):
                return [Branch(self.formula(condition), self.body(then), self.body(otherwise))]
            case Loop(variable, start, stop, _, body):
                ends = {"start": self.extent(start), "stop": self.extent(stop)}
                return [replace(old, variable=variable and self.extent(variable), body=self.body(body), **ends)]
            case Block(body):
                self._blocks[old] = block = Block()
                block.body.extend(self.body(body))
                return [block]
            case Exit(block):
                return [Exit(self._blocks.get(block, block))]
        raise UnfitError


class Cloner(Rewriter):
    """Makes a copy in which the `local` symbols and buffers are replaced with new ones."""

    def __init__(self, surroundings: Surroundings, local: Collection[Any]) -> None:
        super().__init__()
        self._surroundings, self._local, self._buffers = surroundings, local, dict[Buffer, Buffer]()
        symbols = [(x, bounds) for x, bounds in surroundings.ranges.items() if x in local]
        self._symbols = {x: surroundings.symbol(x.name.strip("_"), *bounds) for x, bounds in symbols}

    def extent(self, value: Extent) -> Extent:
        return substituted(value, self._symbols)

    def buffer(self, buffer: Buffer) -> Buffer:
        if buffer in self._local and buffer not in self._buffers:
            shape, strides = (tuple(map(self.extent, x)) for x in (buffer.shape, buffer.strides))
            name = self._surroundings.variable(buffer.dtype).name
            self._buffers[buffer] = replace(buffer, name=name, shape=shape, strides=strides)
        return self._buffers.get(buffer, buffer)


def substituted(value: Extent, values: Mapping[sympy.Symbol, Extent]) -> Extent:
    if is_fixed(value) or value.free_symbols.isdisjoint(values):
        return value
    return expanded(
        value.xreplace({symbol: sympy.sympify(values[symbol]) for symbol in value.free_symbols & {*values}})
    )


def view_of(load: Load) -> View:
    assert isinstance(load.source, View)
    return load.source
