"""Turns a function's results, and its changes to the containers among its arguments, into a program's outputs.

A result that is a view in NumPy is a view here too, of an argument or of memory shared with another result.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir.formulas import INDEX, integer
from ..ir.memory import Buffer, View
from ..ir.operations import Allocate, Compute, Locate, Loop, walk
from ..spellings.broadcasting import copied
from ..spellings.values import Array, Scalar
from . import heap
from .exports import Export, Maker, constant
from .flow import Interpreter
from .objects import SparseMatrix
from .sharing import Located, shared_views, strided

Shortcut = Callable[[Sequence[Any]], Any]


@dataclass
class FinishedRun:
    """The arrays and objects of one finished run, from which the Makers build the results."""

    outputs: Sequence[Any]  # An array for each of the program's results.
    arguments: Sequence[Any]  # An array for each of the program's arguments.
    originals: Sequence[Any] = ()  # The caller's own objects for the leaves of the call's arguments.
    containers: Sequence[Any] = ()
    wrap: Any = None  # Converts an array to the caller's library, such as PyTorch.


class Results(Export):
    """Exports the values that a function returns. `buffers` collects the program's results."""

    def __init__(self, it: Interpreter, buffers: list[Buffer], leaves: Sequence[Any], arguments: list[Buffer]) -> None:
        super().__init__(it)
        self.buffers, self._arguments = buffers, arguments
        self._leaves = {id(x): position for position, x in enumerate(leaves) if isinstance(x, Array | SparseMatrix)}
        repeated = (x for loop in walk(it.body) if isinstance(loop, Loop) for x in walk(loop.body))
        self._in_loops = {operation.buffer for operation in repeated if isinstance(operation, Allocate)}
        self._located: list[Maker] = []
        self._direct: dict[int, Shortcut] = {}  # For each value that is an unchanged output, by id.
        #: A fast path that builds the result from the outputs alone, if they suffice.
        self.shortcut: Shortcut | None = None

    def of_call(self, value: Any, containers: Sequence[Any], before: Sequence[heap.Contents]) -> Maker:
        """The Maker of the call's result. It also gives the caller's containers their new contents."""
        finders = [functools.partial(_container, position) for position in range(len(containers))]
        for container, find in zip(containers, finders):
            self._makers[id(container)] = container, find
        changed = map(heap.is_changed, containers, before)
        updates = [self.container(*pair) for pair in itertools.compress(zip(containers, finders), changed)]
        result = self.maker(value)
        self.shortcut = None if updates else self._shortcut(value)
        return self._applied(lambda *values: values[-1], [*updates, result]) if updates else result

    def _shortcut(self, value: Any) -> Shortcut | None:
        if value is None:
            return lambda outputs: None
        if type(value) is not tuple or not all(id(item) in self._direct for item in value):
            return self._direct.get(id(value))
        takers = [self._direct[id(item)] for item in value]
        return lambda outputs: tuple([take(outputs) for take in takers])

    def _output(self, buffer: Buffer) -> int:
        if buffer not in self.buffers:
            self.buffers.append(buffer)
        return self.buffers.index(buffer)

    def scalar(self, value: Scalar) -> Maker:
        builder = self.it.builder
        view = builder.buffer("variable", value.dtype).whole if value.is_weak else builder.temporary((), value.dtype)
        builder.compute(view, value.formula)
        position = self._output(view.buffer)
        if value.is_weak:
            self._direct[id(value)] = lambda outputs: outputs[position].item()
            return lambda run, made: run.outputs[position].item()
        self._direct[id(value)] = lambda outputs: outputs[position][()]
        return lambda run, made: _wrapped(run, run.outputs[position][()])

    def matrix(self, value: SparseMatrix) -> Maker:
        if (leaf := self._leaves.get(id(value))) is not None:
            return lambda run, made: run.originals[leaf]
        return super().matrix(value)

    def array(self, array: Array) -> Maker:
        if (leaf := self._leaves.get(id(array))) is not None:
            return lambda run, made: run.originals[leaf]
        if (original := self.it.outside.original(array)) is not array:
            return constant(original)
        dtype = None
        if array.stands_for and array.stands_for[0] == array.view:  # The caller gets a real view in place of the copy.
            array, dtype = array.stands_for[1], array.dtype
        make, part, is_writable = self._view(array.view), array.part, array.is_writable
        if part is None and is_writable and self._is_output(array.view):
            self._direct[id(array)] = operator.itemgetter(self._output(array.view.buffer))

        def finished(run: FinishedRun, made: Any) -> Any:
            result = make(run, made)
            if part is not None:
                result = getattr(result, part) if isinstance(part, str) else result.view(part)
            if dtype is not None:
                result = result.view(dtype)
            if not is_writable and isinstance(result, np.ndarray) and not run.wrap:
                result = result.view()
                result.flags.writeable = False
            return _wrapped(run, result)

        return finished

    def _is_output(self, view: View) -> bool:
        return view.buffer in self.buffers and view.is_whole and view.shape == view.buffer.shape and view.is_row_major

    def _view(self, view: View) -> Maker:
        """The Maker of a view, as an output itself or as a view of an output or an argument."""
        buffer = view.buffer
        if buffer.kind == "reference" or buffer in self._in_loops:
            return self._joined(view)
        is_argument = buffer.kind == "argument"
        position = None if is_argument else self._output(buffer)

        def base(run: FinishedRun, made: Any) -> Any:
            # The global arrays are added to the arguments only later.
            return run.arguments[self._arguments.index(buffer)] if position is None else run.outputs[position]

        if self._is_output(view):
            return base
        axes = [walk[0] for walk in view.walks or () if walk]
        if view.is_whole and view.ndim == len(axes) == len(buffer.shape):
            return lambda run, made: base(run, made).transpose(axes)
        layout = self.extent(view.offset), self._extents(view.shape), self._extents(view.strides)
        return self._applied(strided, [base, *layout])

    def _extents(self, extents: Sequence[Any]) -> Maker:
        return self._applied(lambda *numbers: numbers, list(map(self.extent, extents)))

    def _joined(self, view: View) -> Maker:
        """Export a view whose owner is known only at run time. The program outputs a copy and the source's address."""
        builder = self.it.builder
        address, copy = builder.buffer("variable", INDEX), copied(Array(builder, view))
        self.it.body.insert(0, Compute(address.whole, integer(0), builder.line))  # For runs that never get here.
        builder.emit(Locate(address.whole, view))
        place, values, strides = self._output(address), self._view(copy.view), self._extents(view.strides)

        def located(run: FinishedRun, made: Any) -> Located | None:
            start = run.outputs[place].item()
            return Located(start, values(run, made), strides(run, made)) if start else None

        def make(run: FinishedRun, made: Any) -> Any:
            if id(self) not in made:
                found = {key: x for key, find in enumerate(self._located) if (x := find(run, made)) is not None}
                made[id(self)] = shared_views(found, [*run.arguments, *run.outputs])
            return made[id(self)][key] if key in made[id(self)] else values(run, made)

        key = len(self._located)
        self._located.append(located)
        return make


def _container(position: int, run: FinishedRun, made: Any = None) -> Any:
    return run.containers[position]


def _wrapped(run: FinishedRun, array: Any) -> Any:
    return run.wrap(array) if run.wrap else array
