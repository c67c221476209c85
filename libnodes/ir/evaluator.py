"""Runs a program with NumPy, without a compiler. The compiled program must give the same results."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sympy

from ..planning.extents import Extent, is_fixed
from . import arithmetic, meanings
from .formulas import Formula, Integer, Position
from .integers import LEAST, Quotient
from .memory import Buffer, View
from .operations import (
    Allocate,
    Block,
    Branch,
    Callback,
    Check,
    Compute,
    Define,
    Exit,
    IrProgram,
    Locate,
    Loop,
    Operation,
    Point,
    Routine,
)

_POISON = 77  # The value of memory that has not been written, and of an undefined integer.


class InvalidProgram(BaseException):
    """The compiled program would have had undefined behaviour, such as an access out of bounds.

    It does not derive from Exception, so that it cannot be mistaken for an error of the user's program.
    """


def run(program: IrProgram, arguments: Sequence[np.ndarray], symbols: Mapping[sympy.Symbol, int]) -> list[Any]:
    """Run the program and return its results, with None for a result that this run did not allocate."""
    machine = _Machine(symbols)
    for buffer, array in zip(program.arguments, arguments, strict=True):
        machine.adopt(buffer, array)
    machine.run(program.body)
    return [machine.array(buffer.whole) if buffer in machine.memory else None for buffer in program.results]


def value_of(extent: Extent, symbols: Mapping[sympy.Symbol, int]) -> int:
    if is_fixed(extent):
        return int(extent)
    if extent.is_Symbol:
        if extent not in symbols:
            raise InvalidProgram(f"{extent} is used before it has a value")
        return symbols[extent]
    parts = [value_of(argument, symbols) for argument in extent.args]
    if isinstance(extent, Quotient) and parts[0] < 0:
        raise InvalidProgram(f"{extent} would be rounded towards zero")
    if extent.is_Add or extent.is_Mul or extent.is_Pow:
        return int(extent.func(*parts))
    return int(extent.of_numbers(*parts))


class _Machine:
    def __init__(self, symbols: Mapping[sympy.Symbol, int]) -> None:
        self.symbols = dict(symbols)
        self.memory: dict[Buffer, tuple[np.ndarray, int]] = {}  # A flat block, and where the buffer starts in it.

    def adopt(self, buffer: Buffer, array: np.ndarray) -> None:
        """Give an argument's buffer the array's own memory, as a flat block from its lowest to its highest address."""
        reach = [(n - 1) * stride // array.itemsize for n, stride in zip(array.shape, array.strides)] * bool(array.size)
        before, after = -sum(x for x in reach if x < 0), sum(x for x in reach if x > 0)
        ascending: Any = (..., *(slice(None, None, -1 if stride < 0 else 1) for stride in array.strides))
        lowest = array[ascending]
        self.memory[buffer] = _strided(lowest, [before + after + bool(array.size)], [1]), before

    def number(self, extent: Extent) -> int:
        return value_of(extent, self.symbols)

    def integer(self, extent: Extent) -> int:
        """The extent's value, wrapped to 64 bits. An undefined value is poisoned, since a formula may discard it."""
        try:
            return (self.number(extent) - LEAST) % 2**64 + LEAST
        except InvalidProgram:
            return _POISON

    def place_of(self, view: View) -> tuple[np.ndarray, int]:
        if view.buffer not in self.memory:
            raise InvalidProgram(f"{view.buffer.name} is used before it has memory")
        block, start = self.memory[view.buffer]
        return block, start + self.number(view.offset)

    def point(self, reference: Buffer, view: View) -> None:
        """Point the reference at the view, or unset it if the view has no memory on this path.

        A join points at all its alternatives, so only the use of an unset reference is an error.
        """
        try:
            self.memory[reference] = self.place_of(view)
        except InvalidProgram:
            self.memory.pop(reference, None)

    def array(self, view: View) -> np.ndarray:
        if view.buffer.kind == "variable" and view.buffer not in self.memory:
            self.allocate(view.buffer)
        block, start = self.place_of(view)
        shape, strides = ([self.number(x) for x in part] for part in (view.shape, view.strides))
        if 0 in shape and min(shape) == 0:
            return np.empty(shape, view.dtype)
        reach = [(n - 1) * stride for n, stride in zip(shape, strides)]
        low, high = (start + sum(x for x in reach if x * sign > 0) for sign in (-1, 1))
        if min(shape, default=1) < 0 or low < 0 or high >= len(block):
            raise InvalidProgram(f"a view of shape {shape} lies outside {view.buffer.name}")
        return _strided(block[start:], shape, strides)

    def allocate(self, buffer: Buffer) -> None:
        """Fill the memory with a poison value, so that a read before any write changes the result."""
        shape = [self.number(extent) for extent in buffer.shape]
        if min(shape, default=0) < 0:
            raise InvalidProgram(f"{buffer.name} has the shape {shape}")
        self.memory[buffer] = np.full(int(np.prod(shape)), _POISON).astype(buffer.dtype), 0

    def value(self, formula: Formula, shape: tuple[int, ...] = ()) -> np.ndarray:
        def leaf(part: Any) -> Any:
            if isinstance(part, Integer):
                return self.integer(part.value)
            if isinstance(part, Position):
                return np.arange(shape[part.axis]).reshape(-1, *[1] * (len(shape) - part.axis - 1))
            view = part.source
            array = self.array(view)
            if view.ndim and [n if own == 1 else m for own, m, n in zip(view.shape, array.shape, shape)] != list(shape):
                raise InvalidProgram(f"an operand of shape {array.shape} does not fit {shape}")
            return array

        return arithmetic.evaluate(formula, leaf)

    def run(self, body: Sequence[Operation]) -> Block | None:
        """Run the operations, and return the block that an Exit is leaving, if any."""
        for operation in body:
            if left := self.step(operation):
                return left
        return None

    def step(self, operation: Operation) -> Block | None:
        match operation:
            case Allocate(buffer):
                self.allocate(buffer)
            case Point(reference, view):
                self.point(reference, view)
            case Locate(target, view):
                block, start = self.place_of(view)
                self.array(target)[...] = block.ctypes.data + start * block.itemsize
            case Define(symbol, formula):
                self.symbols[symbol] = int(self.value(formula))
            case Compute(target, formula):
                array = self.array(target)
                array[...] = self.value(formula, array.shape).copy()
            case Routine():
                inputs = {connector: self.array(view) for connector, view in operation.inputs.items()}
                meanings.run(operation, inputs, [self.array(view) for view in operation.outputs.values()])
            case Check(condition, error, values):
                if not self.value(condition):
                    raise filled(error, [int(self.value(x)) for x in values])
            case Callback(function, inputs, outputs):
                for view, result in zip(outputs, function(*map(self.array, inputs)), strict=True):
                    self.array(view)[...] = result
            case Branch(condition, then, otherwise):
                return self.run(then if self.value(condition) else otherwise)
            case Loop():
                return self.repeat(operation)
            case Block(body):
                return None if (left := self.run(body)) is operation else left
            case Exit(block):
                return block
            case _:
                raise NotImplementedError(
                    "a call of a DaCe program cannot be evaluated with NumPy; it must be compiled"
                )
        return None

    def repeat(self, loop: Loop) -> Block | None:
        steps = range(self.number(loop.start), self.number(loop.stop), loop.step)
        for index in iter(int, 1) if loop.variable is None else steps:
            self.symbols[loop.variable] = index
            if left := self.run(loop.body):
                return left
        return None


def filled(error: BaseException, values: Sequence[int]) -> BaseException:
    """A fresh copy of a Check's exception, with the values filled in, so that each raise has its own traceback."""
    if values:
        return type(error)(str(error).format(*values))
    fresh = type(error).__new__(type(error), *error.args)
    fresh.args = error.args
    for name in (*getattr(type(error), "__slots__", ()), *vars(error)):
        if hasattr(error, name):
            setattr(fresh, name, copy.copy(getattr(error, name)) if name == "__notes__" else getattr(error, name))
    return fresh


def _strided(first: np.ndarray, shape: Sequence[int], strides: Sequence[int]) -> np.ndarray:
    """Like NumPy's `as_strided`, which loses bfloat16, so the elements pass through it as plain bytes."""
    raw = first.view(f"V{first.itemsize}")
    steps = [stride * first.itemsize for stride in strides]
    return np.lib.stride_tricks.as_strided(raw, shape, steps).view(first.dtype)
