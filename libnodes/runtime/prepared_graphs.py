"""A prepared graph is an SDFG that is ready for expansion, together with the binaries that its calls have needed."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import dace

from ..build.binaries import binary_for, uses_gpu
from ..build.entry_point import Slot
from ..registry.choice import noting_fallbacks
from ..sdfg.graphs import environment_names
from . import orders
from .binary import Binary, States


class PreparedGraph:
    """Holds a binary for each order of contraction that has been needed so far."""

    def __init__(self, sdfg: dace.SDFG, slots: Sequence[Slot | None], on_gpu: bool) -> None:
        self.sdfg, self._slots, self._on_gpu = sdfg, slots, on_gpu
        self._networks = [network for _, network in orders.symbolic_networks(sdfg)]
        self._binaries: dict[orders.PathChoice, Binary] = {}
        self._has_persistent = any(
            x.lifetime is dace.AllocationLifetime.Persistent for _, _, x in sdfg.arrays_recursive()
        )
        #: Set on loading: whether one binary serves all calls, the warnings of its build, and what it was built with.
        self.is_simple, self.fallbacks, self.environments = False, list[str](), set[str]()
        self.headers: list[str] = []

    def sdfg_for(self, symbols: Mapping[str, Any]) -> dace.SDFG:
        """A copy of the SDFG, with the best order of contraction for these sizes."""
        return self._in_order(orders.choose(self._networks, symbols, []))

    def loaded(self, symbols: Mapping[str, Any], device: int | None) -> tuple[Binary, States]:
        """The binary and its states. Persistent arrays keep the first call's sizes, so other sizes get new states."""
        order = orders.choose(self._networks, symbols, list(self._binaries))
        if order not in self._binaries:
            with noting_fallbacks(self.fallbacks):
                path, headers = binary_for(sdfg := self._in_order(order), self._slots, self._on_gpu)
            self._binaries[order] = Binary(path, self._slots)
            self.is_simple = not (self._networks or self._has_persistent or (uses_gpu(sdfg) and not self._on_gpu))
            self.environments, self.headers = environment_names(sdfg), list(map(str, headers))
        binary = self._binaries[order]
        return binary, States(binary, device) if self._has_persistent else binary.states(device)

    def _in_order(self, order: orders.PathChoice) -> dace.SDFG:
        sdfg = copy.deepcopy(self.sdfg)
        for (node, _), path in zip(orders.symbolic_networks(sdfg), order):
            node.path = path
        return sdfg
