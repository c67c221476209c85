"""The operand that one edge of a node reads or writes: its shape, strides, storage and aliases."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import dace
import numpy as np
import sympy
from dace.sdfg.utils import get_view_edge
from dace.symbolic import SymExpr

from ..planning.extents import Extent, Requirement, all_of, at_least, is_fixed, plain

GPU_STORAGE = (dace.StorageType.GPU_Global, dace.StorageType.GPU_Shared)
#: The key of a descriptor's `location` that lists, separated by commas, the buffers that the data may lie in.
MEMORY = "memory"


def canonical(value: Any, sdfg: dace.SDFG) -> Extent:
    """Rewrite an extent so that all symbols of one name are the same SymPy symbol, as they are one variable in C++."""
    value = value.expr if isinstance(value, SymExpr) else value
    if is_fixed(value):
        return int(value)
    return plain(value.xreplace({s: dace.symbol(s.name, sdfg.symbols.get(s.name)) for s in value.free_symbols}))


class Operand:
    """The elements that an edge gives a node or takes from it. Strides count elements and include the steps."""

    def __init__(self, state: dace.SDFGState, edge: Any, is_output: bool) -> None:
        self.state, self.edge, self.is_output = state, edge, is_output
        self.connector: str = edge.src_conn if is_output else edge.dst_conn
        #: The name by which C++ code finds the first element.
        self.pointer = f"_{'out' if is_output else 'in'}{self.connector}"
        self.data: str = edge.data.data
        self.descriptor = state.sdfg.arrays[self.data]
        kind = self.descriptor.dtype
        self.dtype: np.dtype = (
            kind.vtype if isinstance(kind, dace.vector) and kind.veclen == 1 else kind
        ).as_numpy_dtype()
        ranges = edge.data.subset.ranges
        self.starts, self.steps = (self._canonical([r[part] for r in ranges]) for part in (0, 2))
        self.shape = self._canonical(edge.data.subset.size())
        self.strides = tuple(a * b for a, b in zip(self._canonical(self.descriptor.strides), self.steps))

    def element(self, indices: Sequence[Extent]) -> dace.Memlet:
        """The memlet for one element."""
        at = [start + step * index for start, step, index in zip(self.starts, self.steps, indices)]
        return dace.Memlet(data=self.data, subset=dace.subsets.Range([(i, i, 1) for i in at]))

    @functools.cached_property
    def views(self) -> list[dace.nodes.AccessNode]:
        """The views between the node and the array, nearest first."""
        return list(_chain(self.state, self.edge))[:-1]

    @functools.cached_property
    def owners(self) -> list[tuple[dace.SDFG, str]]:
        """The array behind any views, followed by the array that each enclosing SDFG passes for it."""
        state, edge, found = self.state, self.edge, []
        while True:
            nodes = list(_chain(state, edge))
            name = nodes[-1].data if nodes else edge.data.data
            sdfg, nested = state.sdfg, state.sdfg.parent_nsdfg_node
            found.append((sdfg, name))
            if nested is None or sdfg.arrays[name].transient:
                return found
            state = sdfg.parent
            edge = next(iter(state.edges_by_connector(nested, name)), None)
            if edge is None:
                return found

    @property
    def on_gpu(self) -> bool:
        return any(sdfg.arrays[name].storage in GPU_STORAGE for sdfg, name in self.owners)

    @property
    def is_host_scalar(self) -> bool:
        return isinstance(self.descriptor, dace.data.Scalar) and not self.on_gpu

    def is_same_memory(self, other: Operand) -> bool:
        return bool(self.data == other.data and self.edge.data.subset == other.edge.data.subset)

    def may_share_array(self, other: Operand) -> bool:
        """Whether two operands may lie in the same array, whichever elements they cover."""
        return self.owners[-1] == other.owners[-1] or self._may_alias(other)

    def may_overlap(self, other: Operand) -> bool:
        """Whether two operands may have an element in common."""
        if self._may_alias(other):
            return True
        if self.owners[-1] != other.owners[-1]:
            return False
        subsets = [operand._subset_of_owner() for operand in (self, other)]
        if self.owners[0] != other.owners[0] or None in subsets:
            return True
        return not any(_apart(first, second) or _apart(second, first) for first, second in zip(*subsets))

    def bounds(self) -> Iterator[Requirement]:
        """The requirements that keep the memlet inside its array. Unlike NumPy, DaCe does not clip a slice."""
        is_empty = [at_least(0, extent) for extent in self.shape]
        for memlet in [self.edge.data, *(get_view_edge(self.state, view).data for view in self.views)]:
            array = self.state.sdfg.arrays[memlet.data]
            shape, offset = self._canonical(array.shape), self._canonical(array.offset)
            for axis, (bounds, size, shift) in enumerate(zip(memlet.subset.ranges, shape, offset)):
                first, last, step = self._canonical(bounds)
                if is_fixed(step) and step < 0:
                    first, last = last, first
                inside = all_of([at_least(first + shift, 0), at_least(size - 1, last + shift)])
                if inside is not True and (inside := sympy.Or(inside, *is_empty)) not in (sympy.true, sympy.false):
                    message = f"indices {{}} to {{}} are out of bounds for axis {axis} with size {{}}"
                    yield Requirement(inside, message, (first, last, size), IndexError)

    def _may_alias(self, other: Operand) -> bool:
        """Whether different containers of two operands may share memory, as references and aliased arguments do."""
        arrays = [[sdfg.arrays[name] for sdfg, name in operand.owners] for operand in (self, other)]
        involved = arrays[0] + arrays[1]
        if any(isinstance(array, dace.data.Reference) and MEMORY not in array.location for array in involved):
            return True
        if any(MEMORY in array.location for array in involved):
            return self.owners[-1] != other.owners[-1] and not self._memory().isdisjoint(other._memory())
        return all(getattr(found[-1], "may_alias", False) for found in arrays) and self.data != other.data

    def _memory(self) -> set[str]:
        """The names of the buffers that the operand may lie in."""
        named = (sdfg.arrays[name].location.get(MEMORY) for sdfg, name in reversed(self.owners))
        return {token.strip() for token in str(next(filter(None, named), self.owners[-1][1])).split(",")}

    def _subset_of_owner(self) -> list[tuple[Extent, ...]] | None:
        memlet = get_view_edge(self.state, self.views[-1]).data if self.views else self.edge.data
        return [self._canonical(r) for r in memlet.subset.ranges] if memlet.data == self.owners[0][1] else None

    def _canonical(self, values: Sequence[Any]) -> tuple[Extent, ...]:
        return tuple(canonical(value, self.state.sdfg) for value in values)


def _chain(state: dace.SDFGState, edge: Any) -> Iterator[dace.nodes.AccessNode]:
    """The access nodes from an edge of a code node to the array that it ends at."""
    is_output = isinstance(edge.src, dace.nodes.CodeNode)
    while edge is not None:
        path = state.memlet_path(edge)
        node = path[-1].dst if is_output else path[0].src
        if not isinstance(node, dace.nodes.AccessNode):
            return
        yield node
        edge = get_view_edge(state, node) if isinstance(node.desc(state.sdfg), dace.data.View) else None
        is_output = edge is not None and edge.src is node


def _apart(first: Sequence[Extent], second: Sequence[Extent]) -> bool:
    """Whether one rising range ends before another begins."""
    rising = all(is_fixed(step) and step > 0 for step in (first[2], second[2]))
    return rising and at_least(second[0], first[1] + 1) is True
