"""Makes DaCe's descriptor for each buffer, and a memlet and an arrangement for each view."""

from __future__ import annotations

import math
from collections.abc import Collection, Container
from dataclasses import dataclass, field
from typing import Any

import dace
from dace import StorageType as Storage

from ...ir.aliases import Aliases
from ...ir.integers import Larger
from ...ir.memory import Buffer, View
from ...nodes.arrangement import Arrangement
from ...planning.extents import Extent, is_fixed, symbols_in
from ...sdfg import cpp
from ...sdfg.operand import MEMORY
from .symbols import Symbols


@dataclass
class Memory:
    """The facts about buffers that hold in the whole program, including its nested graphs."""

    symbols: Symbols
    aliases: Aliases
    on_gpu: bool
    on_device: Container[Buffer]
    results: Collection[Buffer]
    _pairs: dict[frozenset[Buffer], str] = field(default_factory=dict)

    def tokens(self, buffer: Buffer) -> list[str]:
        """Names for a buffer's memory: its own, and one that it shares with each buffer that it may alias."""
        partners = sorted(self.aliases.partners[buffer], key=lambda other: other.name)
        shared = [self._pairs.setdefault(frozenset((buffer, x)), f"pair{len(self._pairs)}") for x in partners]
        is_shared = shared or buffer.kind == "reference" or self.aliases.references_to(buffer)
        return [self.symbols.name(buffer), *shared] if is_shared else []


class Containers:
    """The containers of one SDFG. The `given` buffers come from its caller."""

    def __init__(self, sdfg: dace.SDFG, memory: Memory, given: Collection[Buffer], is_nested: bool = False) -> None:
        self.sdfg, self.memory, self.symbols = sdfg, memory, memory.symbols
        self.given, self.is_nested, self.in_kernel = given, is_nested, is_nested and memory.on_gpu

    def name(self, buffer: Buffer) -> str:
        """The name of a buffer's container, which is added to the graph when it is first asked for."""
        name = self.symbols.name(buffer)
        # DaCe would take such a name for a result of the nested graph.
        if self.is_nested and name.startswith("__return"):
            name = f"__ir{name[1:]}"
        if name not in self.sdfg.arrays:
            self.sdfg.add_datadesc(name, self._descriptor(buffer))
        return name

    def is_on_device(self, buffer: Buffer) -> bool:
        """Whether this graph's code needs a kernel or a copy to reach a buffer."""
        return not self.in_kernel and buffer in self.memory.on_device

    def extent(self, value: Extent) -> Extent:
        """Convert an extent to DaCe's symbols, and declare those in the graph."""
        value = self.symbols.extent(value)
        for symbol in sorted(symbols_in(value), key=lambda symbol: symbol.name):
            self.sdfg.symbols.setdefault(symbol.name, dace.int64)
        return value

    def _descriptor(self, buffer: Buffer) -> dace.data.Data:
        is_own, memory = buffer not in self.given, self.memory
        dtype, tokens = cpp.typeclass(buffer.dtype), memory.tokens(buffer)
        storage = Storage.GPU_Global if buffer in memory.on_device else Storage.Default
        storage = Storage.Register if self.in_kernel and is_own else storage
        is_number = not buffer.shape and buffer.kind in ("variable", "temporary") and buffer not in memory.results
        if is_number and not tokens and storage is not Storage.GPU_Global:
            return dace.data.Scalar(dtype, transient=is_own, storage=storage)
        kind = dace.data.ArrayReference if is_own and buffer.kind == "reference" else dace.data.Array
        return kind(
            dtype,
            [self.extent(n) for n in buffer.shape] or [1],
            transient=is_own,
            storage=storage,
            strides=[self._stride(stride) for stride in buffer.strides] or [1],
            total_size=None if buffer.kind in ("argument", "reference") else self._size(buffer),
            may_alias=bool(memory.aliases.partners[buffer]),
            location={MEMORY: ",".join(tokens)} if tokens else {},
        )

    def _size(self, buffer: Buffer) -> Extent:
        """The total size of a buffer.

        It is clamped at 0 where DaCe may allocate it before its extents have been checked.
        """
        is_safe = [is_fixed(n) or n.is_Symbol or isinstance(n, Larger) for n in buffer.shape]
        is_early = self.symbols.is_static(*buffer.shape)
        return self.extent(math.prod(Larger(0, n) if is_early and not x else n for n, x in zip(buffer.shape, is_safe)))

    def _stride(self, stride: Extent) -> Extent:
        """Convert a stride. A descriptor cannot hold a negative number, so the caller passes that as a symbol."""
        if not is_fixed(stride) or stride >= 0:
            return self.extent(stride)
        self.symbols.constants[name := f"__ir_minus_{-stride}"] = int(stride)
        self.sdfg.symbols.setdefault(name, dace.int64)
        return dace.symbol(name, dace.int64)

    def whole(self, buffer: Buffer) -> dace.Memlet:
        return self.sdfg.make_array_memlet(self.name(buffer))

    def operand(self, view: View) -> tuple[dace.Memlet, Arrangement]:
        """The memlet and the arrangement for a view. Any view but a slice becomes a window on the whole buffer."""
        if not is_slice_of_array(view):
            shape, strides = ([self.extent(x) for x in part] for part in (view.shape, view.strides))
            return self.whole(view.buffer), Arrangement.through(self.extent(view.offset), shape, strides)
        walks: dict[int, Any] = {axis: walk for axis, walk in enumerate(view.walks or ()) if view.shape[axis] != 1}
        ranges = [(start, start, 1) for start in map(self.extent, view.corner)] or [(0, 0, 1)]
        for axis, (stored, step) in walks.items():
            ends = ranges[stored][0], ranges[stored][0] + (self.extent(view.shape[axis]) - 1) * step
            ranges[stored] = (*ends[:: 1 if step > 0 else -1], abs(step))
        if len(ranges) == view.ndim:
            places = {axis: stored for axis, (stored, _) in walks.items()}
        else:
            places = dict(zip(sorted(walks, key=lambda axis: walks[axis][0]), walks))
        units = [place for place in range(view.ndim) if place not in places.values()]
        spare = iter(units)
        axes = tuple(places[axis] if axis in places else next(spare) for axis in range(view.ndim))
        flipped = tuple(sorted(places[axis] for axis, (_, step) in walks.items() if step < 0))
        memlet = dace.Memlet(data=self.name(view.buffer), subset=dace.subsets.Range(ranges))
        return memlet, Arrangement(axes, flipped, units=tuple(units))


def is_slice_of_array(view: View) -> bool:
    """Whether a memlet can describe a view. DaCe cannot count the elements of a stepped range of symbolic length."""
    if view.walks is None:
        return False
    axes = [(n, walk) for n, walk in zip(view.shape, view.walks) if n != 1]
    return all(walk and is_fixed(walk[1]) and (abs(walk[1]) == 1 or is_fixed(n)) for n, walk in axes)
