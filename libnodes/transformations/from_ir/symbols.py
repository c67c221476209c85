"""Translates the ir's names and integer expressions to DaCe's."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator
from typing import Any

import dace
import sympy

from ...ir.integers import Broadcast, Larger, Quotient, Smaller
from ...ir.memory import Buffer
from ...planning.extents import Extent, is_fixed, plain, symbols_in
from ...sdfg import cpp


class Symbols:
    """The names and symbols of one graph. `sizes` are the symbols that are fixed for a whole call, as in annotations.

    A minimum, maximum or quotient of other symbols becomes a *derived* symbol. So memlets hold only polynomials, which
    SymPy and DaCe handle quickly.
    """

    def __init__(self, sizes: Collection[Any], prefix: str) -> None:
        self.sizes, self._prefix = frozenset(sizes), prefix
        self.names: dict[Any, str] = {}
        self.constants: dict[str, int] = {}  # Symbols that the caller must give these values.
        self.has_extrema = False
        self._taken: set[str] = set()
        self._converted: dict[Extent, Extent] = {}

    def name(self, thing: Buffer | sympy.Expr, wanted: str | None = None) -> str:
        """The graph's name for a buffer or symbol.

        A user's name gets the prefix; ours get `__ir_`, which no connector has.
        """
        if thing not in self.names:
            own = getattr(thing, "name", "__m")
            if thing in self.sizes:
                wanted = own
            stem = wanted or (f"__ir_{own[2:]}" if own.startswith("__") else cpp.unreserved(self._prefix + own))
            name = stem if stem not in self._taken else f"{stem}_{len(self._taken)}"
            self._taken.add(name)
            self.names[thing] = name
        return self.names[thing]

    def is_static(self, *extents: Extent) -> bool:
        """Whether these extents keep their values for a whole call."""
        return all(symbols_in(extent) <= self.sizes for extent in extents)

    def extent(self, value: Extent) -> Extent:
        if is_fixed(value):
            return int(value)
        if value not in self._converted:
            self._converted[value] = plain(self._convert(value))
        return self._converted[value]

    def _convert(self, value: sympy.Expr) -> Extent:
        if value.is_Symbol or self._is_derived(value):
            return dace.symbol(self.name(value), dace.int64)
        parts = list(map(self.extent, value.args))
        self.has_extrema |= isinstance(value, Smaller | Larger | Broadcast)
        if isinstance(value, Broadcast):
            return sympy.Max(*parts) * sympy.Min(1, *parts)
        functions = {Smaller: sympy.Min, Larger: sympy.Max, Quotient: dace.symbolic.int_floor}
        return functions.get(value.func, value.func)(*parts)

    def _is_derived(self, value: sympy.Expr) -> bool:
        return isinstance(value, Smaller | Larger | Quotient | Broadcast) and not self.is_static(value)

    def derived_in(self, value: Extent) -> Iterator[sympy.Expr]:
        """The derived symbols in an extent, each after those that it depends on."""
        return (part for part in _functions_in(value) if self._is_derived(part))

    def python(self, value: Extent) -> str:
        """An extent as Python code, for an assignment or a loop's bound."""
        return str(dace.symbolic.symstr(self.extent(value)))

    def definition(self, derived: sympy.Expr) -> str:
        """The Python code that computes a derived symbol."""
        parts = ", ".join(map(self.python, derived.args))
        if isinstance(derived, Broadcast):
            return f"max({parts}) * min(1, {parts})"
        function = {Smaller: "min", Larger: "max", Quotient: "int_floor"}[derived.func]
        return f"{function}({parts})"


@functools.lru_cache(maxsize=16384)
def _functions_in(value: Extent) -> tuple[sympy.Expr, ...]:
    parts = () if is_fixed(value) else sympy.postorder_traversal(value)
    return tuple(dict.fromkeys(part for part in parts if part.is_Function))
