"""Runs a node alone in a graph of its own, on random data with the layout of its operands, and checks the result."""

from __future__ import annotations

import contextlib
import copy
import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import dace
import ml_dtypes
import numpy as np
import sympy

from ..measure.timers import Run
from ..planning.extents import estimate, substitute
from ..runtime.binary import Allocation
from ..runtime.jit import jit
from ..sdfg.operand import Operand
from ..sdfg.site import Place, Site


def symbols_of(site: Site) -> set[sympy.Symbol]:
    """The symbols that the node's work depends on. The symbols in an operand's offset do not count."""
    values = [x for operand in site.operands for x in (*operand.shape, *operand.strides)]
    values += [x for window in site.node.windows.values() for x in (window.offset, *window.shape, *window.strides)]
    values += [value for _, value in site.node.properties() if isinstance(value, sympy.Expr)]
    found = {symbol for value in values for symbol in sympy.sympify(value).free_symbols}
    in_formulas = site.node.free_symbols - {symbol.name for symbol in found}
    return found | {dace.symbol(name, site.sdfg.symbols.get(name)) for name in in_formulas}


class StandIn:
    """A copy of one node with test data, on which the tuner runs each candidate. `sizes` has the symbols' values."""

    def __init__(self, site: Site, sizes: Mapping[str, Any]) -> None:
        self.site, self.sizes = site, sizes
        #: For each operand, the first operand that has the same memory.
        self.owner = {x.pointer: next(y for y in site.operands if y.is_same_memory(x)) for x in site.operands}
        self.xp: Any = np if site.place is Place.HOST else __import__("cupy")

    @contextlib.contextmanager
    def running(self, implementation: str, candidate: str) -> Iterator[Run]:
        """Compile one candidate and check its result. The context gives the function to time."""
        function = jit(self._graph(implementation, candidate))
        arrays = {name: self._allocation(self.owner[name]).allocate(self.xp) for name in self._given}
        for name, array in arrays.items():
            array[...] = self.xp.asarray(self._given[name])
        run = functools.partial(function, **{f"array{name}": array for name, array in arrays.items()}, **self.sizes)
        run()
        written = {self.owner[operand.pointer].pointer for operand in self.site.outputs.values()}
        if not self._is_right({name: arrays[name] if self.xp is np else arrays[name].get() for name in written}):
            raise ArithmeticError("its result is wrong")
        yield run

    def _is_right(self, results: Mapping[str, np.ndarray]) -> bool:
        before, after = self._by_pointer(self._given), self._by_pointer({**self._given, **results})
        if (verdict := self.site.node.accepts(self.site, before, after, self.sizes)) is not None:
            return bool(verdict)
        return all(_is_close(got, self._expected.setdefault(name, got.copy())) for name, got in results.items())

    def _graph(self, implementation: str, candidate: str) -> dace.SDFG:
        """A graph of the node alone, pinned to a candidate. A negative stride becomes a reversed memlet."""
        sdfg = dace.SDFG("candidate")
        state, node = sdfg.add_state(), copy.deepcopy(self.site.node)
        node.implementation, node.tuning = implementation, {"chosen": candidate}
        node.made_under, node.schedule = None, dace.ScheduleType.Default
        state.add_node(node)
        node.debuginfo = None  # Otherwise the same problem would get a new binary for each source line.
        for symbol in symbols_of(self.site):
            sdfg.add_symbol(symbol.name, getattr(symbol, "dtype", dace.float64))
        for operand in self.site.operands:
            name = f"array{self.owner[operand.pointer].pointer}"
            if name not in sdfg.arrays:
                strides = [-stride if estimate(stride) < 0 else stride for stride in operand.strides]
                size = 1 + sum((n - 1) * stride for n, stride in zip(operand.shape, strides))
                sdfg.add_array(name, operand.shape, operand.descriptor.dtype, strides=strides, total_size=size)
                sdfg.arrays[name].storage = dace.StorageType.Default if self.xp is np else dace.StorageType.GPU_Global
            ranges = [
                (n - 1, 0, -1) if estimate(s) < 0 else (0, n - 1, 1) for n, s in zip(operand.shape, operand.strides)
            ]
            memlet = dace.Memlet(data=name, subset=dace.subsets.Range(ranges))
            if operand.is_output:
                state.add_edge(node, operand.connector, state.add_write(name), None, memlet)
            else:
                state.add_edge(state.add_read(name), None, node, operand.connector, memlet)
        return sdfg

    def _allocation(self, operand: Operand) -> Allocation:
        shape, strides = ([substitute(x, self.sizes) for x in part] for part in (operand.shape, operand.strides))
        return Allocation(
            tuple(shape), operand.dtype, tuple(abs(stride) * operand.dtype.itemsize for stride in strides)
        )

    @functools.cached_property
    def _given(self) -> dict[str, np.ndarray]:
        """The contents of each array before a run. The outputs are random too, so that a missed write shows."""
        random, found = np.random.default_rng(0), {}
        for operand in dict.fromkeys(self.owner.values()):
            allocation, dtype = self._allocation(operand), operand.dtype
            found[operand.pointer] = array = allocation.allocate(np)
            if dtype.kind in "biu":
                array[...] = random.integers(0, 2 if dtype.kind == "b" else 4, allocation.shape, np.uint8)
            else:
                array[...] = 2 * random.random(allocation.shape, np.float32) - 1
            if dtype.kind == "c":
                array.imag = 2 * random.random(allocation.shape, np.float32) - 1
        self.site.node.make_valid(self.site, self._by_pointer(found))
        return found

    @functools.cached_property
    def _expected(self) -> dict[str, np.ndarray]:
        """NumPy's results. If the node has no `emulate`, this starts empty and the first candidate fills it."""
        written = {self.owner[x.pointer].pointer for x in self.site.outputs.values()}
        results = {name: self._given[name].copy() for name in written}
        arrays = self._by_pointer({**self._given, **results})
        with np.errstate(all="ignore"):
            if not self.site.node.emulate(self.site, arrays, self.sizes):
                return {}
        return results

    def _by_pointer(self, owned: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """A view for each operand, in the directions of its memlet."""
        arrays = {}
        for operand in self.site.operands:
            array = owned[self.owner[operand.pointer].pointer]
            arrays[operand.pointer] = np.flip(array, tuple(i for i, s in enumerate(operand.strides) if estimate(s) < 0))
        return arrays


def _is_close(got: np.ndarray, expected: np.ndarray) -> bool:
    if got.dtype.kind in "biu":
        return bool(np.array_equal(got, expected))
    tolerance = math.sqrt(ml_dtypes.finfo(got.dtype).eps)
    got, expected = (x.astype(np.promote_types(x.dtype, np.float32), copy=False) for x in (got, expected))
    scale = np.max(np.abs(expected), initial=0, where=np.isfinite(expected))
    return bool(np.allclose(got, expected, rtol=0, atol=tolerance * scale, equal_nan=True))
