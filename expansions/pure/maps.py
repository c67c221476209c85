"""What the `pure` expansions share: maps over labels, built in place of a node."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import dace
import sympy
from dace.symbolic import int_floor

from libnodes.extend import Place, Site, cpp
from libnodes.extend.extents import Extent, dense_strides, is_fixed
from libnodes.extend.problems import Arranged

Schedule, Storage = dace.ScheduleType, dace.StorageType
Indices = Mapping[str, Extent]

#: The storage of temporary arrays, for each place where a node can run.
STORAGE = {Place.HOST: Storage.Default, Place.GPU: Storage.GPU_Global, Place.KERNEL: Storage.Register}

_PARALLEL_WORK = 1 << 15  # Below this, waking the threads costs more than it saves.
_MOST_ON_THE_STACK = 1024  # Elements.


class Maps:
    """The base of the builders that replace a node by maps. Each label of `extents` is one character."""

    def __init__(self, site: Site, extents: Mapping[str, Extent]) -> None:
        self.site, self.state, self.extents = site, site.state, extents
        self.first_nodes: list[dace.nodes.Node] = []

    def scratch_storage(self, size: Extent) -> dace.StorageType:
        """Return the storage for a temporary array of `size` elements."""
        if self.site.place is Place.HOST and not (is_fixed(size) and size <= _MOST_ON_THE_STACK):
            return Storage.CPU_Heap  # In a map, DaCe's default is the stack.
        return STORAGE[self.site.place]

    def outer_map(self, name: str, labels: str, inner: str) -> tuple[Any, Any, Indices]:
        """Add a parallel map over `labels`, and return its entry, its exit and the index for each label.

        The extents of `inner` estimate the work of one iteration, which decides whether the map uses threads.
        """
        if self.site.place is Place.GPU:
            # One dimension, since a grid's second and third hold only 65,535 blocks.
            flat, shape = dace.symbol("__ln_flat", dace.int64), [self.extents[label] for label in labels]
            ranges = {flat.name: f"0:{dace.symbolic.symstr(math.prod(shape))}"}
            at: Indices = {
                x: sympy.Mod(int_floor(flat, s) if s != 1 else flat, e)
                for x, s, e in zip(labels, dense_strides(shape), shape)
            }
            entry, exit_ = self.state.add_map(name, ranges, Schedule.GPU_Device)
            entry.map.gpu_block_size = [256, 1, 1]
        else:
            work = math.prod(self.extents[label] for label in labels + inner)
            is_serial = self.site.place is Place.KERNEL or self.site.node.schedule is Schedule.Sequential
            is_serial = is_serial or not labels or (is_fixed(work) and work < _PARALLEL_WORK)
            ranges, at = self._ranges(labels)
            entry, exit_ = self.state.add_map(
                name, ranges or {"__ln_once": "0:1"}, Schedule.Sequential if is_serial else Schedule.Default
            )
            if inner and not is_serial:
                entry.map.collapse = len(ranges)
        self.first_nodes.append(entry)
        return entry, exit_, at

    def inner_map(self, name: str, labels: str, at: Indices) -> tuple[list[Any], list[Any], Indices]:
        """Add a sequential map. Return its entry and exit in lists, which are empty if there are no labels."""
        if not labels:
            return [], [], at
        ranges, indices = self._ranges(labels)
        entry, exit_ = self.state.add_map(name, ranges, Schedule.Sequential)
        return [entry], [exit_], {**at, **indices}

    def tasklet(self, name: str, code: str, **options: Any) -> dace.nodes.Tasklet:
        """Add a tasklet without connectors; `read` and `write` add them."""
        return self.state.add_tasklet(cpp.TASKLET_PREFIX + name, {}, {}, code, **options)

    def read(self, path: Sequence[Any], connector: str, memlet: dace.Memlet, source: str | None = None) -> None:
        path[-1].add_in_connector(connector)
        self.state.add_memlet_path(*path, src_conn=source, dst_conn=connector, memlet=memlet)

    def write(self, path: Sequence[Any], connector: str, memlet: dace.Memlet, target: str | None = None) -> None:
        path[0].add_out_connector(connector)
        self.state.add_memlet_path(*path, src_conn=connector, dst_conn=target, memlet=memlet)

    def line(self, array: Arranged, indices: Sequence[Extent | None], is_falling: bool) -> dace.Memlet:
        """Return the memlet for the whole axis whose index is None, in rising order of addresses."""
        last = array.shape[indices.index(None)] - 1
        first, second = (array.element([step if x is None else x for x in indices]).subset for step in (0, 1))
        moves = [(a[0], b[0] - a[0]) for a, b in zip(first, second)]
        ranges = [(a + last * d, a, -d or 1) if is_falling else (a, a + last * d, d or 1) for a, d in moves]
        return dace.Memlet(data=array.operand.data, subset=dace.subsets.Range(ranges))

    def remove_node(self, *last_nodes: dace.nodes.Node) -> None:
        """Remove the library node, and move its ordering edges to the maps."""
        state, node = self.state, self.site.node
        for edge in state.all_edges(node):
            if edge.data.is_empty() and edge.src is node:
                for last in last_nodes:
                    state.add_nedge(last, edge.dst, dace.Memlet())
            elif edge.data.is_empty():
                for entry in self.first_nodes:
                    state.add_nedge(edge.src, entry, dace.Memlet())
        state.remove_node(node)

    def _ranges(self, labels: str) -> tuple[dict[str, Any], Indices]:
        indices = {label: dace.symbol(f"__ln_{list(self.extents).index(label)}", dace.int64) for label in labels}
        return {index.name: dace.subsets.Range([(0, self.extents[x] - 1, 1)]) for x, index in indices.items()}, indices
