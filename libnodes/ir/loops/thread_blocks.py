"""Rewrites a region to run on one block of GPU threads.

Every thread runs all the scalar work, and the threads share out the elements of each array operation.

A barrier follows every operation that touches an array, so that no thread reads what another has yet to write.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import sympy

from ...planning.dtypes import accumulator, identity
from ...planning.extents import Extent, estimate, symbols_in
from .. import formulas
from ..formulas import BOOL, INDEX, Apply, Constant, Formula, Integer, Leaf, Load, Position, cast, integer, same_type
from ..integers import LARGEST_EXTENT, expanded
from ..memory import Buffer, View
from ..operations import (
    NOWHERE,
    Allocate,
    Barrier,
    Branch,
    Check,
    Compute,
    Define,
    Line,
    Loop,
    Operation,
    Routine,
    reads,
    views_of,
    walk,
    writes,
)
from ..products import labelled
from .contents import defined_in
from .rewriting import Rewriter, UnfitError, view_of
from .surroundings import Surroundings

#: The operation that combines two partial results of each reducer.
_COMBINED = {"sum": "add", "mean": "add", "count_nonzero": "add", "max": "maximum", "min": "minimum"}
_COMBINED |= {"any": "maximum", "all": "minimum"}
_ZERO = integer(0)
_MOST_INLINED = 64  # The most operations in a formula that is inlined.

#: Returns the formula for the element at some indices, and appends the operations that must run first to the list.
_Element = Callable[[Sequence[Extent], list[Operation]], Formula]


class ThreadBlock(Rewriter):
    """Rewrites `region` for a block of `threads` threads.

    `lane` is the thread's index in its block. `block` is the block's index, of `blocks` that run at once.
    """

    def __init__(
        self,
        region: Sequence[Operation],
        threads: int,
        lane: sympy.Symbol,
        block: Extent,
        blocks: int,
        surroundings: Surroundings,
    ) -> None:
        super().__init__()
        self._threads, self._lane, self._block, self._blocks_at_once = threads, lane, block, blocks
        self._surroundings = surroundings
        self._local, self._varying = surroundings.local_to(region), set(defined_in(region))
        operations = list(walk(region))
        self._writes = Counter(view.buffer for x in operations for view in writes(x))
        self._reads = Counter(buffer for x in operations for buffer in {view.buffer for view in reads(x)})
        #: Each thread's own copy of each variable that the region assigns.
        self.variables = {x: surroundings.variable(x.dtype) for x in self._writes if x.kind == "variable"}
        #: The memory of the temporaries, with a row for each block.
        self.scratch: dict[Buffer, Buffer] = {}
        #: Bounds on the number of elements of each operand.
        self.sizes: dict[Extent, None] = {}
        self._bounds: dict[Buffer, Sequence[Extent]] = {}  # Each temporary's largest shape over all iterations.
        # For each inlined temporary: the view that was written, its elements, and the views that those read.
        self._inlined: dict[Buffer, tuple[View, _Element, list[View]]] = {}

    def view(self, view: View) -> View:
        """The view of one element, moved to the block's scratch memory or the thread's variable if it lives there."""
        if view.buffer in self.scratch:
            return self.scratch[view.buffer].whole.at(0, self._block).at(0, view.offset)
        return self.variables[view.buffer].whole if view.buffer in self.variables else view

    def body(self, body: Sequence[Operation]) -> list[Operation]:
        result: list[Operation] = []
        for position, old in enumerate(body):
            if isinstance(old, Allocate):
                if old.buffer not in self._local:
                    raise UnfitError
            elif isinstance(old, Compute | Routine):
                self._note_sizes(old)
                result += [] if self._inline(old, body[position + 1 :]) else self._statement(old)
            elif isinstance(old, Branch | Check | Define) and any(view.buffer.shape for view in reads(old)):
                raise UnfitError
            else:
                result += self.operation(old)
        return result

    def _note_sizes(self, operation: Compute | Routine) -> None:
        if len(writes(operation)) != 1:
            raise UnfitError
        (target,) = writes(operation)
        if target.buffer in self._local and target.buffer not in self._bounds:
            self._bounds[target.buffer] = [self._largest(n, operation) for n in target.buffer.shape]
        for view in views_of(operation):
            self.sizes[expanded(math.prod(self._largest(n, operation) for n in view.shape))] = None

    def _largest(self, extent: Extent, operation: Operation) -> Extent:
        """An upper bound of an operation's extent that holds in all iterations, taken from an array with that axis."""
        bounds = [extent]
        for view in views_of(operation):
            whole = self._bounds.get(view.buffer, view.buffer.shape)
            bounds += [whole[x[0]] for n, x in zip(view.shape, view.walks or ()) if n == extent and x and x[1] != 0]
        for bound in bounds:
            if symbols_in(bound).isdisjoint(self._varying):
                return bound
        raise UnfitError

    def _give_memory(self, buffer: Buffer) -> None:
        if buffer in self._local and buffer.kind == "temporary" and buffer not in self.scratch:
            size = math.prod(self._bounds[buffer])
            self.scratch[buffer] = self._surroundings.temporary(buffer.dtype, (self._blocks_at_once, size))

    # Elements.

    def _sources(self, operation: Operation) -> list[View]:
        """The views that the operation reads. Those behind an inlined temporary may be read in any order."""
        found = []
        for view in reads(operation):
            if inlined := self._inlined.get(view.buffer):
                written, _, sources = inlined
                found += sources if view == written else [x.restrided((), ()) for x in sources]
            else:
                found.append(view)
        return found

    def _inline(self, old: Compute | Routine, later: Sequence[Operation]) -> bool:
        """Inline a temporary into its reader, if it has only one and its operands do not change in between."""
        (target,), partners = writes(old), self._surroundings.aliases.partners
        is_pointwise = (
            old.node == "Gather" if isinstance(old, Routine) else getattr(old.formula, "size", 0) <= _MOST_INLINED
        )
        is_link = target.buffer in self._local and self._writes[target.buffer] == self._reads[target.buffer] == 1
        if not (is_pointwise and is_link and target.ndim and target.is_whole):
            return False
        sources = self._sources(old) if isinstance(old, Compute) else [x.restrided((), ()) for x in self._sources(old)]
        needed = {x for view in sources for x in (view.buffer, *partners[view.buffer])}
        for operation in later:
            if views := [view for view in reads(operation) if view.buffer is target.buffer]:
                if not isinstance(operation, Compute | Routine) or any(view.walks is None for view in views):
                    return False
                self._inlined[target.buffer] = target, self._element_of(old), sources
                return True
            if any(view.buffer in needed for x in walk([operation]) for view in writes(x)) or any(
                isinstance(x, Define) and x.is_update for x in walk([operation])
            ):
                return False
        return False

    def _load(self, view: View, at: Sequence[Extent], before: list[Operation]) -> Formula:
        """The formula for the view's element at the indices `at`. An inlined temporary's element is computed."""
        for index in at if view.ndim else ():
            view = view.at(0, 0 if view.shape[0] == 1 else index)
        if view.buffer not in self._inlined:
            return Load(self.view(view), view.dtype)
        written, element, _ = self._inlined[view.buffer]
        return element(
            [view.corner[x[0]] if x and n != 1 else 0 for n, x in zip(written.shape, written.walks or ())], before
        )

    def _element_of(self, old: Compute | Routine) -> _Element:
        """The function that gives one element of a formula's or a gather's result."""

        def of_formula(at: Sequence[Extent], before: list[Operation]) -> Formula:
            def leaf(part: Leaf) -> Formula:
                if isinstance(part, Load):
                    return self._load(view_of(part), at, before)
                return integer(at[part.axis]) if isinstance(part, Position) else part

            return formulas.with_leaves(old.formula, leaf)  # type: ignore[union-attr]

        def of_gather(at: Sequence[Extent], before: list[Operation]) -> Formula:
            table, *indices = old.inputs.values()  # type: ignore[union-attr]
            rank, places, tests = indices[0].ndim, [], []
            for index, extent in zip(indices, table.shape):
                entry, size = cast(self._load(index, at[:rank], before), INDEX), integer(extent)
                entry = formulas.where(formulas.test("less", entry, _ZERO), same_type("add", entry, size), entry)
                place = Integer(self._defined(entry, before))
                tests.append(
                    formulas.conjunction(formulas.test("less_equal", _ZERO, place), formulas.test("less", place, size))
                )
                places.append(self._defined(formulas.where(tests[-1], place, _ZERO), before))
            found = self._load(table, [*places, *at[rank:]], before)
            return formulas.where(formulas.conjunction(*tests), found, Constant.of(0, found.dtype))

        return of_formula if isinstance(old, Compute) else of_gather

    def _defined(self, formula: Formula, before: list[Operation]) -> sympy.Symbol:
        """A new symbol that holds the value of an index formula. Its definition is appended to `before`."""
        if formulas.sources(formula):
            before.append(Compute(value := self._surroundings.variable(INDEX).whole, formula, NOWHERE))
            formula = Load(value, INDEX)
        before.append(Define(symbol := self._surroundings.symbol("at", 0, LARGEST_EXTENT), formula))
        return symbol

    # Statements.

    def _statement(self, old: Compute | Routine) -> list[Operation]:
        """The loops that run one array operation on the block's threads, and the barrier after them."""
        if isinstance(old, Routine) and old.node == "Scatter":  # Its writes to the same element must keep their order.
            raise UnfitError
        (target,), partners = writes(old), self._surroundings.aliases.partners
        self._give_memory(target.buffer)
        sources, is_pointwise = self._sources(old), isinstance(old, Compute) or old.node == "Gather"
        same = {target.buffer, *partners[target.buffer]}
        if target.ndim and any(x.buffer in same and (x != target or isinstance(old, Routine)) for x in sources):
            copy = self._surroundings.temporary(target.dtype, target.shape).whole  # All reads come before any write.
            self._local.add(copy.buffer)
            self._bounds[copy.buffer] = [self._largest(n, old) for n in target.shape]
            first = replace(old, target=copy) if isinstance(old, Compute) else replace(old, output=copy)
            return [*self._statement(first), *self._statement(Compute(target, Load(copy, copy.dtype), old.line))]
        if isinstance(old, Routine) and not is_pointwise:
            work = self._reduction(old)
        else:
            work = self._each(target, self._element_of(old), old.line)
        return [*work, Barrier()] if any(view.buffer.kind != "variable" for view in (target, *sources)) else work

    def _each(self, target: View, element: _Element, line: Line) -> list[Operation]:
        """Store each element of the target. An array's element is written by one thread, and a variable by all."""

        def store(at: Sequence[Extent], body: list[Operation]) -> None:
            value = cast(element(at, body), target.dtype)
            body.append(Compute(view_of(self._load(target, at, body)), value, line))  # type: ignore[arg-type]

        work = self._over(target.shape, target.strides, store, is_shared=True)
        if any(n != 1 for n in target.shape) or target.buffer.kind == "variable":
            return work
        return [Branch(formulas.test("equal", Integer(self._lane), integer(0)), work)]

    def _over(
        self,
        shape: Sequence[Extent],
        strides: Sequence[Extent],
        visit: Callable[[Sequence[Extent], list[Operation]], None],
        is_shared: bool,
    ) -> list[Operation]:
        """A loop over the points of a shape. If it is shared, neighbouring threads go along the fastest axis."""
        axes = sorted((axis for axis, n in enumerate(shape) if n != 1), key=lambda axis: abs(estimate(strides[axis])))
        at, body = list[Extent]([0] * len(shape)), list[Operation]()
        if not axes:
            visit(at, body)
            return body
        rest = point = self._surroundings.symbol("point", 0, LARGEST_EXTENT)
        for axis in axes[:-1]:
            quotient = self._defined(same_type("floor_divide", Integer(rest), integer(shape[axis])), body)
            at[axis], rest = self._defined(Integer(expanded(rest - quotient * shape[axis])), body), quotient
        at[axes[-1]] = rest
        visit(at, body)
        start, step = (self._lane, self._threads) if is_shared else (0, 1)
        return [Loop(point, start, expanded(math.prod(shape)), step, body)]

    def _reduction(self, old: Routine) -> list[Operation]:
        """The loops of a reduction or a product.

        With few results, the threads share the terms of each. Otherwise they share the results.
        """
        output, (reducer, shape, strides, term) = old.output, self._terms(old)
        wide = _summed_in(output.dtype) if _COMBINED[reducer] == "add" else accumulator(output.dtype)
        start = identity(reducer, wide) if reducer in ("max", "min") else reducer == "all"
        results, terms = (max(1, abs(estimate(math.prod(x)))) for x in (output.shape, shape))
        shares_terms = math.prod(output.shape) == 1 or (8 * results <= self._threads <= terms)

        def result(at: Sequence[Extent], body: list[Operation]) -> Formula:
            total = Load(self._surroundings.variable(wide).whole, wide)

            def take(inner: Sequence[Extent], loop: list[Operation]) -> None:
                value = cast(term([*at, *inner], loop), wide)
                loop.append(Compute(view_of(total), same_type(_COMBINED[reducer], total, value), old.line))

            body.append(Compute(view_of(total), Constant.of(start, wide), old.line))
            body += self._over(shape, strides, take, shares_terms)
            if shares_terms:
                body.append(Barrier(view_of(total), _COMBINED[reducer]))
            return (
                same_type("divide", total, cast(integer(expanded(math.prod(shape))), wide))
                if reducer == "mean"
                else total
            )

        if not shares_terms:
            return self._each(output, result, old.line)

        def store(at: Sequence[Extent], body: list[Operation]) -> None:
            value, element = result(at, body), functools.reduce(lambda view, i: view.at(0, i), at, output)
            body += self._each(element, lambda *_: value, old.line)

        return self._over(output.shape, output.strides, store, is_shared=False)

    def _terms(self, old: Routine) -> tuple[str, Sequence[Extent], Sequence[Extent], _Element]:
        """The reducer, the shape and strides of the reduced axes, and a term indexed by the output's and those axes."""
        dtype = old.output.dtype
        if product := labelled(old):
            summed = [label for label in product.extents if label not in product.output]
            steps: Mapping[str, Extent] = {
                x: s for name, view in old.inputs.items() for x, s in zip(product.inputs[name], view.strides)
            }
            if len(old.inputs) > 2 or any(
                n != 1 and n != product.extents[x]
                for name, view in old.inputs.items()
                for x, n in zip(product.inputs[name], view.shape)
            ):
                raise UnfitError

            def multiplied(at: Sequence[Extent], before: list[Operation]) -> Formula:
                places, factors = dict(zip((*product.output, *summed), at)), list[Formula]()
                for name, view in old.inputs.items():
                    factor = self._load(view, [places[x] for x in product.inputs[name]], before)
                    factor = Apply("conjugate", (factor,), factor.dtype) if name in old.conjugated else factor
                    factors.append(cast(cast(factor, dtype), accumulator(dtype)))
                return functools.reduce(functools.partial(same_type, "multiply"), factors)

            return "sum", [product.extents[x] for x in summed], [steps[x] for x in summed], multiplied
        reducer = old.properties.get("reducer") if old.node == "Reduce" else None
        if reducer not in _COMBINED or (reducer == "mean" and dtype.kind in "biuc"):
            raise UnfitError
        source, listed = old.inputs["_a"], old.properties["axes"]
        axes = list(range(source.ndim)) if listed is None else sorted(axis % source.ndim for axis in listed)
        kept = [x for x in range(source.ndim) if x not in axes or old.output.ndim == source.ndim]

        def converted(at: Sequence[Extent], before: list[Operation]) -> Formula:
            places = dict(zip((*kept, *axes), at))
            value = self._load(source, [places[axis] for axis in range(source.ndim)], before)
            return cast(value, BOOL if reducer == "count_nonzero" else dtype)

        return reducer, [source.shape[x] for x in axes], [source.strides[x] for x in axes], converted


def _summed_in(dtype: np.dtype) -> np.dtype:
    """The type of a thread's sum. It adds in order, so only a wider type is as accurate as NumPy's pairwise sum."""
    return dtype if dtype.kind in "biu" else np.result_type(accumulator(dtype), np.float64)
