"""Converts between the containers and symbols of the graph that DaCe is parsing, and those of the ir."""

from __future__ import annotations

from typing import Any

import dace
import sympy

from ...ir.integers import LARGEST_EXTENT, Broadcast, Larger, Quotient, Smaller, expanded
from ...ir.memory import Buffer
from ...planning.extents import Extent, is_fixed, plain, symbols_in
from ...sdfg import cpp
from ...sdfg.operand import canonical
from ...transformations.from_ir.containers import Containers
from .builder import ParserBuilder

_RUN_TIME = "__ln_length"  # The prefix of each symbol that a spelling computes at run time.
_EXTREMA = f'#include "{cpp.HEADERS / "extrema.h"}"\n'


def is_data_dependent(*extents: Extent) -> bool:
    """Whether any of these extents of DaCe's depends on the data, as the length of a selection does."""
    return any(symbol.name.startswith(_RUN_TIME) for extent in extents for symbol in symbols_in(extent))


class ParsedContainers(Containers):
    in_kernel = False

    def __init__(self, visitor: Any, builder: ParserBuilder) -> None:
        self.visitor, self.sdfg, self.builder = visitor, visitor.sdfg, builder
        self.names: dict[Buffer, str] = {}
        self._buffers: dict[str, Buffer] = {}
        self._theirs: dict[Extent, Extent] = {}
        self._ours: dict[Extent, Extent] = {}

    def buffer(self, name: str) -> Buffer:
        """The buffer of a container.

        A View of DaCe's is a buffer of its own, and the nodes work out what it overlaps.
        """
        if name not in self._buffers:
            data = self.sdfg.arrays[name]
            if isinstance(data, dace.data.Scalar):
                buffer = Buffer(name, "variable", data.dtype.as_numpy_dtype())
            else:
                shape, strides = (tuple(map(self.integer, part)) for part in (data.shape, data.strides))
                buffer = Buffer(name, "argument", data.dtype.as_numpy_dtype(), shape, strides)
            self._buffers[name], self.names[buffer] = buffer, name
        return self._buffers[name]

    def name(self, buffer: Buffer) -> str:
        """The name of a buffer's container, which is added to the graph if the buffer is new."""
        if buffer not in self.names:
            on_gpu, dtype = buffer in self.builder.on_device, cpp.typeclass(buffer.dtype)
            name = self.sdfg.temp_data_name()
            if buffer in self.builder.constants:
                self.sdfg.add_transient(name, buffer.shape, dtype)
                self.sdfg.add_constant(name, self.builder.constants[buffer])
            elif buffer.shape or on_gpu:  # DaCe returns a Scalar through host code.
                storage = dace.StorageType.GPU_Global if on_gpu else dace.StorageType.Default
                self.sdfg.add_transient(name, [self.extent(n) for n in buffer.shape] or [1], dtype, storage)
            else:
                self.sdfg.add_scalar(name, dtype, transient=True)
            self._buffers[name], self.names[buffer] = buffer, name
        return self.names[buffer]

    def remove(self, name: str) -> None:
        del self.names[self._buffers.pop(name)]
        self.visitor.variables.pop(name, None)
        self.sdfg.remove_data(name, validate=False)

    def is_open(self, extent: Extent) -> bool:
        """Whether a spelling made this extent in a form that DaCe cannot match with an equal one."""
        return is_data_dependent(extent) or bool(sympy.sympify(self.integer(extent)).has(Smaller, Larger, Broadcast))

    def integer(self, theirs: Any) -> Extent:
        """Convert an integer expression from DaCe to the ir. A function that the ir lacks becomes a symbol."""
        theirs = plain(canonical(theirs, self.sdfg))
        if is_fixed(theirs):
            return int(theirs)
        if theirs not in self._ours:
            self._ours[theirs] = expanded(self._imported(theirs))
        return self._ours[theirs]

    def _imported(self, theirs: sympy.Expr) -> Extent:
        is_polynomial = theirs.is_Add or theirs.is_Mul or (theirs.is_Pow and theirs.exp.is_Integer and theirs.exp > 0)
        if is_polynomial and all(part.is_integer for part in theirs.args):
            return theirs.func(*map(self.integer, theirs.args))
        if isinstance(theirs, sympy.ceiling):  # This is the length of a slice with a step.
            dividend, divisor = theirs.args[0].as_numer_denom()
            if divisor.is_Integer:
                return self.builder.facts.quotient(self.integer(dividend) + divisor - 1, int(divisor))
        name = theirs.name if theirs.is_Symbol else f"({theirs})"
        self._theirs[ours := self.builder.facts.declare(name, -LARGEST_EXTENT, LARGEST_EXTENT, is_given=True)] = theirs
        return ours

    def extent(self, value: Extent) -> Extent:
        """Convert an integer expression from the ir to DaCe, and declare its symbols."""
        if is_fixed(value):
            return int(value)
        if value not in self._theirs:
            self._theirs[value] = plain(self._exported(value))
            self._ours.setdefault(self._theirs[value], value)
        for symbol in symbols_in(self._theirs[value]):
            self.sdfg.symbols.setdefault(symbol.name, getattr(symbol, "dtype", dace.int64))
        return self._theirs[value]

    def _exported(self, value: sympy.Expr) -> Extent:
        if value.is_Symbol:
            return self._new_symbol()
        parts = list(map(self.extent, value.args))
        if isinstance(value, Quotient):  # Use DaCe's own form, so that it can tell when two slices match.
            return sympy.ceiling((parts[0] - parts[1] + 1) / parts[1])
        if not isinstance(value, Smaller | Larger | Broadcast):
            return value.func(*parts)
        if _EXTREMA not in self.sdfg.global_code["frame"].as_string:
            for target in ("frame", "cuda"):
                self.sdfg.append_global_code(_EXTREMA, target)
        if isinstance(value, Broadcast):
            return sympy.Max(*parts) * sympy.Min(1, *parts)
        return sympy.Min(*parts) if isinstance(value, Smaller) else sympy.Max(*parts)

    def _new_symbol(self) -> Extent:
        name = dace.utils.find_new_name(f"{_RUN_TIME}{self.builder.line.number}", self.visitor.globals)
        self.sdfg.add_symbol(name, dace.int64)
        # DaCe looks up the names in a condition among the visitor's globals.
        self.visitor.globals[name] = symbol = dace.symbol(name, dace.int64)
        return canonical(symbol, self.sdfg)
