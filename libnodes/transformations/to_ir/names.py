"""Maps a graph's symbols and containers to values of the ir, while a loop is being read."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

import dace
import numpy as np
import sympy
from dace.sdfg.utils import get_view_edge

from ...ir import formulas
from ...ir.builder import Builder
from ...ir.formulas import Formula
from ...ir.integers import LARGEST_EXTENT, expanded
from ...ir.memory import Buffer, View
from ...nodes.arrangement import Arranged
from ...planning.dtypes import ALL_TYPES
from ...planning.extents import Condition, Extent, is_dense, is_fixed, may_overlap_itself
from ...planning.traversal import RELATIONS
from ...sdfg.operand import canonical
from ..tasklets import UnreadableError

_ON_THE_HOST = (dace.StorageType.Default, dace.StorageType.CPU_Heap, dace.StorageType.Register)


class NotPrivateError(Exception):
    """A transient is used where it may hold what an earlier iteration, or another branch, has written."""


class Names:
    """The values of a graph's names at one place in a loop.

    Nothing outside the loop uses the `private` transients or the `assigned` symbols. Each of those is known from its
    assignment to the end of that region, so no other iteration can see its value.
    """

    def __init__(self, sdfg: dace.SDFG, private: Collection[str], assigned: Collection[str]) -> None:
        self.sdfg, self.builder, self._private, self._assigned = sdfg, Builder(), private, assigned
        #: What the loop takes from the graph around it, by the names that it has there.
        self.arguments: dict[str, Buffer] = {}
        self.symbols: dict[str, sympy.Symbol] = {}
        self.integers: dict[str, Extent] = {}  # The values of the Scalars that serve as symbols.
        #: An integer symbol's extent, another symbol's formula, or a private transient's view.
        self.bound: dict[str, Any] = {}

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        outside = dict(self.bound)
        yield
        self.bound = outside

    def forget(self, symbols: Iterable[str]) -> None:
        for name in symbols:
            self.bound.pop(name, None)

    # Integers.

    def symbol(self, name: str) -> Any:
        if name in self.bound:
            return self.bound[name]
        if name in self.integers:
            return self.integers[name]
        if name in self._assigned:
            raise UnreadableError(f"the loop assigns the symbol {name}, whose value is used later")
        dtype = self.sdfg.symbols.get(name)
        if dtype not in (dace.int32, dace.int64) or name in self.sdfg.constants:
            raise UnreadableError(f"{name} is not an int32 or int64 that is constant throughout the loop")
        if name not in self.symbols:
            is_size = name in {str(n) for data in self.sdfg.arrays.values() if not data.transient for n in data.shape}
            limits = np.iinfo(dtype.as_numpy_dtype())
            low, high = (0, min(limits.max, LARGEST_EXTENT)) if is_size else (limits.min, limits.max)
            self.symbols[name] = self.builder.facts.declare(self.builder.name("given"), low, high, is_given=True)
        return self.symbols[name]

    def extent(self, value: Any) -> Extent:
        value, facts = canonical(value, self.sdfg), self.builder.facts
        if is_fixed(value):
            return int(value)
        if value.is_Symbol and not isinstance(found := self.symbol(value.name), Formula | View):
            return found
        if value.is_Add or value.is_Mul:
            return expanded(value.func(*map(self._term, value.args)))
        if value.is_Pow and value.exp.is_Integer and value.exp > 0:
            return expanded(math.prod([self.extent(value.base)] * int(value.exp)))
        if isinstance(value, sympy.Min | sympy.Max):
            pick = facts.smaller if isinstance(value, sympy.Min) else facts.larger
            return functools.reduce(pick, map(self.extent, value.args))
        if isinstance(value, dace.symbolic.int_floor):  # DaCe's C++ rounds it towards zero.
            dividend, divisor = map(self._term, value.args)
            if is_fixed(divisor) and divisor > 0 and facts.proves(dividend):
                return facts.quotient(dividend, divisor)
        raise UnreadableError(f"the value of {value} cannot be analysed")

    def _term(self, value: sympy.Expr) -> Extent:
        if value.is_Number and not value.is_Integer:
            raise UnreadableError(f"an index or a size holds the fraction {value}")
        return self.extent(value)

    def count(self, value: Any) -> Extent:
        """The number of elements of a range, which is 0 if it ends before it starts."""
        return self.builder.facts.larger(self.extent(value), 0)

    def condition(self, value: Condition) -> Formula:
        if value in (True, False):
            return formulas.TRUE if value else formulas.FALSE
        if isinstance(value, sympy.And | sympy.Or):
            join = formulas.conjunction if isinstance(value, sympy.And) else formulas.disjunction
            return join(*map(self.condition, value.args))
        if not isinstance(value, sympy.Rel):
            raise UnreadableError(f"the condition {value} cannot be analysed")
        return self.builder.compare(RELATIONS[value.rel_op], self.extent(value.lhs), self.extent(value.rhs))

    # Memory.

    def container(self, name: str, is_replaced: bool = False) -> View:
        """The view of a whole container, in which a Scalar has one axis.

        `is_replaced` says that every element is about to be written, so that the old value is not needed.
        """
        data = self.sdfg.arrays[name]
        if name in self._private:
            if name not in self.bound and not is_replaced:
                raise NotPrivateError(name)
            if name not in self.bound:
                self.bound[name] = self.result(list(map(self.count, data.shape)), _type_of(name, data))
            view: View = self.bound[name]
            return view
        if name not in self.arguments:
            shape, strides = (tuple(map(self._of_the_caller, part)) for part in (data.shape, data.strides))
            dtype = _type_of(name, data)
            if all(map(is_fixed, shape + strides)):
                overlaps = may_overlap_itself(shape, strides)
            else:
                overlaps = not is_dense(shape, strides)
            self.arguments[name] = Buffer(name, "argument", dtype, shape, strides, overlaps)
        return self.arguments[name].whole

    def result(self, shape: Collection[Extent], dtype: np.dtype) -> View:
        """Allocate a result. A single number becomes a variable, which can stay in a register."""
        if all(extent == 1 for extent in shape):
            return self.builder.buffer("variable", dtype).whole.with_rank(len(shape))
        return self.builder.temporary(list(shape), dtype)

    def _of_the_caller(self, value: Any) -> Extent:
        """Convert an extent of an array that exists outside the loop. It must not change within the loop."""
        value = canonical(value, self.sdfg)
        if not is_fixed(value) and (not value.is_polynomial() or {*map(str, value.free_symbols)} & {*self._assigned}):
            raise UnreadableError(f"an array that lasts from one iteration to the next has the size {value}")
        return self.extent(value)

    def subset(self, state: dace.SDFGState, node: Any, subset: Any, is_written: bool = False) -> View:
        """The view of a subset of an access node's data."""
        data = node.desc(self.sdfg)
        if isinstance(data, dace.data.View):
            view = self._viewed(state, node)
        else:
            view = self.container(node.data, is_written and subset == dace.subsets.Range.from_array(data))
        for axis, ((first, _, step), count) in enumerate(zip(subset.ranges, subset.size())):
            view = view.sliced(axis, self.extent(first), self.count(count), self.extent(step))
        return view

    def _viewed(self, state: dace.SDFGState, node: dace.nodes.AccessNode) -> View:
        data, edge = node.desc(self.sdfg), get_view_edge(state, node)
        is_read = edge is not None and edge.dst is node
        owner = edge and (edge.src if is_read else edge.dst)
        if not isinstance(owner, dace.nodes.AccessNode) or owner.desc(self.sdfg).dtype != data.dtype:
            raise UnreadableError(f"the view {node.data} changes a type, or has no array beside it")
        part = self.subset(state, owner, subset_at(state, edge, owner))
        shape, strides = [self.count(n) for n in data.shape], [self.extent(stride) for stride in data.strides]
        wide = iter([axis for axis, extent in enumerate(part.shape) if extent != 1])
        same = part.transposed([None if extent == 1 else next(wide, None) for extent in shape])
        if list(same.shape) == shape and all(n == 1 or a == b for n, a, b in zip(shape, same.strides, strides)):
            return same
        self._require_layout(owner.data)
        return part.restrided(shape, strides)

    def operand(self, arranged: Arranged) -> View:
        operand, window = arranged.operand, arranged.window
        path = operand.state.memlet_path(_edge_in_state(arranged))
        node = path[-1].dst if operand.is_output else path[0].src
        memlet = operand.edge.data
        if not isinstance(node, dace.nodes.AccessNode) or node.data != memlet.data or memlet.wcr:
            raise UnreadableError(f"{memlet.data} has a conflict resolution, or no access node")
        view = self.subset(operand.state, node, memlet.subset, operand.is_output and not window)
        if window:
            self._require_layout(node.data)
            through = view.restrided(list(map(self.count, window.shape)), list(map(self.extent, window.strides)))
            return replace(through, offset=expanded(view.offset + self.extent(window.offset)))
        view = view.transposed(arranged.axes)
        for axis, stored in enumerate(arranged.arrangement.axes):
            view = view.flipped(axis) if stored in arranged.arrangement.flipped else view
        return view

    def _require_layout(self, name: str) -> None:
        """Raise NotPrivateError for a private transient with other strides than the dense ones that the ir gives it."""
        data = self.sdfg.arrays[name]
        if name in self._private and self.bound[name].strides != tuple(map(self.extent, data.strides)):
            raise NotPrivateError(name)


def subset_at(state: dace.SDFGState, edge: Any, node: dace.nodes.AccessNode) -> Any:
    """The elements that an edge between two access nodes covers at one of its ends."""
    given = (edge.data.get_src_subset if node is edge.src else edge.data.get_dst_subset)(edge, state)
    return given or dace.subsets.Range.from_array(node.desc(state.sdfg))


def _edge_in_state(arranged: Arranged) -> Any:
    """The graph's edge for an operand. The operand of a map has a made-up edge, whose memlet covers all iterations."""
    edge = arranged.operand.edge
    between = arranged.operand.state.edges_between(edge.src, edge.dst)
    return next(x for x in between if (x.src_conn, x.dst_conn) == (edge.src_conn, edge.dst_conn))


def _type_of(name: str, data: dace.data.Data) -> np.dtype:
    is_plain = type(data) in (dace.data.Array, dace.data.Scalar) and type(data.dtype) is dace.typeclass
    if not is_plain or any(data.offset) or data.dtype.as_numpy_dtype() not in ALL_TYPES:
        raise UnreadableError(f"{name} is not an ordinary array of numbers")
    if data.storage not in _ON_THE_HOST:
        raise UnreadableError(f"{name} has the storage {data.storage.name}")
    dtype: np.dtype = data.dtype.as_numpy_dtype()
    return dtype
