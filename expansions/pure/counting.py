"""Histograms and order statistics as a map over the lines, each of which one tasklet walks."""

from __future__ import annotations

import copy
import textwrap
from collections.abc import Mapping

import dace
import numpy as np
from dace.symbolic import symstr

from libnodes.extend import Site, cpp
from libnodes.extend.dtypes import accumulator
from libnodes.extend.extents import Extent, estimate
from libnodes.extend.graphs import convert, disconnect, read_from_a_copy, typed_number
from libnodes.primitives import Sort

from .maps import Maps

_INDEX = np.dtype(np.int64)

# The bisection never compares with the last edge, so a value that equals it stays in the last bin.
_BISECTION = """
__x = {value}
__bin = dace.int64(0 if __x >= {first} and __x <= {last} else -1)
__end = dace.int64({bins})
while __bin >= 0 and __end - __bin > 1:
    __middle = dace.int64((__bin + __end) >> 1)
    if __x >= {middle}:
        __bin = __middle
    else:
        __end = __middle
"""


class _Lines(Maps):
    """A map over lines. The tasklet sees one line of each operand, named as its connector with a further underscore."""

    def __init__(self, site: Site) -> None:
        for operand in site.inputs.values():
            if operand.connector in site.node.windows:  # A memlet cannot describe a line of every window.
                read_from_a_copy(site, operand)
        site = Site(site.node, site.state)
        self.traversal, self.operands = site.problem.traversal, site.problem.operands
        super().__init__(site, self.traversal.extents)
        self.length, self.axis = self.extents[self.traversal.inner], list(self.extents).index(self.traversal.inner)
        self._used: set[str] = set()

    def code(self) -> str:
        raise NotImplementedError

    def build(self) -> None:
        if 0 in self.operands["_c"].shape:
            self.site.replace_by_tasklet("")
            return
        entry, exit_, at = self.outer_map("each", self.traversal.outer, self.traversal.inner)
        tasklet = self.tasklet("line", self.code())
        self.state.add_nedge(entry, tasklet, dace.Memlet())
        for connector, arranged in self.operands.items():
            indices = [at.get(label) for label in self.extents] if len(arranged.shape) > 1 else [None]
            edge = arranged.operand.edge
            if connector not in self._used:
                disconnect(self.site, arranged.operand)
                continue
            memlet = self.line(arranged, indices, self._is_falling(connector))
            if arranged.operand.is_output:
                self.write([tasklet, exit_, edge.dst], f"_{connector}", memlet, edge.dst_conn)
            else:
                self.read([edge.src, entry, tasklet], f"_{connector}", memlet, edge.src_conn)
        self.remove_node(exit_)

    def element(self, connector: str, index: str, dtype: np.dtype | None = None) -> str:
        """Return the code for an element of an operand's line, converted to `dtype` if that is given."""
        self._used.add(connector)
        arranged = self.operands[connector]
        length = arranged.shape[self._own_axis(connector)]
        place = f"{_number(length - 1)} - {index}" if self._is_falling(connector) else index
        stored = arranged.operand.dtype
        return convert(f"_{connector}" if length == 1 else f"_{connector}[{place}]", stored, dtype or stored)

    def _own_axis(self, connector: str) -> int:
        return self.axis if len(self.operands[connector].shape) > 1 else 0

    def _is_falling(self, connector: str) -> bool:
        """Whether a line has a negative stride. Its memlet then runs backwards, so indices count from the end."""
        return estimate(self.operands[connector].layout.strides[self._own_axis(connector)]) < 0


class PureHistogram(_Lines):
    def code(self) -> str:
        binning, dtype = self.traversal, self.traversal.output.dtype
        clear = _loop("__j", binning.bins, f"{self.element('_c', '__j')} = {typed_number(0, dtype)}")
        if self.length == 0:
            return clear
        total = self.element("_c", "__bin")
        weight = self.element("_weights", "__i", dtype) if binning.weights else typed_number(1, dtype)
        add = f"if __bin >= 0 and __bin < {_number(binning.bins)}:\n    {total} = {total} + {weight}"
        return clear + _loop("__i", self.length, f"{self._bin()}\n{add}")

    def _bin(self) -> str:
        if not self.traversal.edges:
            return f"__bin = {self.element('_a', '__i', _INDEX)}"
        dtype, bins = self.traversal.edges.dtype, _number(self.traversal.bins)
        places: Mapping[str, str] = {"first": "0", "last": bins, "middle": "__middle"}
        edges = {name: self.element("_edges", index, accumulator(dtype)) for name, index in places.items()}
        value = convert(self.element("_a", "__i", dtype), dtype, accumulator(dtype))
        return _BISECTION.format(value=value, bins=bins, **edges)


class PurePick(_Lines):
    """Picks the elements at the given ranks from the lines of `_a`, which are already sorted."""

    def code(self) -> str:
        target, last = self.element("_c", "__j"), _number(self.length - 1)
        step = f"{target} = {typed_number(0, self.traversal.output.dtype)}"
        if self.length != 0:
            step += (
                f"\n__rank = {self.element('_ranks', '__j')}"
                f"\n__k = dace.int64(0 if __rank < 0 else {last} if __rank > {last} else __rank)"
                f"\nif {last} >= 0:\n    {target} = {self.element('_a', '__k')}"
            )
        return _loop("__j", self.traversal.count, step)


def sort_a_copy(site: Site) -> None:
    """Make the node read a sorted copy of `_a`."""
    read_from_a_copy(site, site.inputs["_a"])
    state, node, site = site.state, site.node, Site(site.node, site.state)
    edge, sort = site.inputs["_a"].edge, Sort(node.name, node.axis)
    sort.arrangements = dict.fromkeys(("_a", "_c"), site.problem.operands["_a"].arrangement)
    sort.is_checked, sort.schedule, ordered = True, node.schedule, state.add_access(edge.data.data)
    state.add_edge(edge.src, None, sort, "_a", copy.deepcopy(edge.data))
    state.add_edge(sort, "_c", ordered, None, copy.deepcopy(edge.data))
    state.add_edge(ordered, None, node, "_a", copy.deepcopy(edge.data))
    state.remove_edge(edge)
    sort.expand(state, "pure")


def _number(extent: Extent) -> str:
    return f"dace.int64({symstr(cpp.printable(extent))})"


def _loop(index: str, count: Extent, body: str) -> str:
    """Return a `while` loop, since DaCe's `range` has only 32 bits."""
    steps = textwrap.indent(f"{body.strip()}\n{index} = {index} + 1", "    ")
    return f"{index} = dace.int64(0)\nwhile {index} < {_number(count)}:\n{steps}\n"
