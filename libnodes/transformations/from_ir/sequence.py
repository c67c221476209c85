"""Appends blocks to a control-flow region of DaCe's, one after another."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import dace


class BlockSequence:
    def __init__(self, region: Any, outer: BlockSequence | None = None) -> None:
        self._region, self._last = region, None
        self._numbers: Iterator[int] = outer._numbers if outer else itertools.count()
        self._assignments: dict[str, str] = {}  # The assignments for the edge to the next block.
        self._read: set[str] = set()

    def label(self, stem: str) -> str:
        return f"{stem}_{next(self._numbers)}"

    def add(self, block: Any) -> None:
        self._region.add_node(block, is_start_block=self._last is None)
        if self._last is not None:
            self._region.add_edge(self._last, block, dace.InterstateEdge(assignments=self._assignments))
        self._last, self._assignments, self._read = block, {}, set()

    def add_state(self, stem: str) -> dace.SDFGState:
        self.add(state := dace.SDFGState(self.label(stem)))
        return state

    def assign(self, name: str, code: str, read: set[str]) -> None:
        """Assign a symbol on the next edge. An edge's assignments are unordered, so a dependent one gets a new edge."""
        if self._last is None or name in self._read or not self._assignments.keys().isdisjoint({name, *read}):
            self.add_state("assign")
        self._assignments[name] = code
        self._read |= read

    def close(self) -> None:
        if self._last is None or self._assignments:
            self.add_state("end")
