"""Kinds of node property that DaCe lacks."""

from __future__ import annotations

import dataclasses
import json
import numbers
from collections.abc import Mapping
from typing import Any

import dace
import numpy as np
import sympy
from dace.properties import Property, RangeProperty, SymbolicProperty

from ..planning.extents import Extent, is_fixed, plain, substitute
from ..planning.windows import Window
from .arrangement import Arrangement


class CoefficientProperty(SymbolicProperty):
    """A real or complex number that is stored exactly, or a symbolic expression."""

    def __set__(self, node: Any, value: Any) -> None:
        held = vars(node).get(f"_{self.attr_name}")
        if isinstance(held, complex) and value == dace.symbolic.pystr_to_symbolic(str(held)):
            # When DaCe replaces symbols it parses each number again, and takes the `j` of a complex one for a symbol.
            return
        if isinstance(value, str):
            # The symbols of a string count as real, unless the graph declares them.
            value = dace.symbolic.pystr_to_symbolic(value)
            value = value.xreplace({s: dace.symbol(s.name, dace.float64, real=True) for s in value.free_symbols})
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, sympy.Expr) and value.is_number:
            value = int(value) if value.is_Integer else float(value) if value.is_real else complex(value)
        if not isinstance(value, numbers.Number | sympy.Expr):
            raise TypeError(f"{self.attr_name} must be a number or a symbolic expression, not {value!r}")
        setattr(node, f"_{self.attr_name}", value)

    def to_json(self, value: Any) -> Any:
        if isinstance(value, complex):
            return [value.real, value.imag]
        return super().to_json(value) if isinstance(value, sympy.Expr) else value

    def from_json(self, stored: Any, context: Any = None) -> Any:
        if isinstance(stored, list):
            return complex(*stored)
        return stored if isinstance(stored, numbers.Number) else super().from_json(stored, context)


class PathProperty(Property):
    """An explicit contraction order: the positions that each step takes from the list of operands."""

    def __init__(self, **options: Any) -> None:
        super().__init__(dtype=tuple, allow_none=True, default=None, **options)

    def __set__(self, node: Any, path: Any) -> None:
        super().__set__(node, None if path is None else tuple(tuple(map(int, step)) for step in path))

    def to_json(self, path: Any) -> Any:
        return None if path is None else [list(step) for step in path]

    def from_json(self, stored: Any, context: Any = None) -> Any:
        return stored


class ReplacedProperty(RangeProperty):
    """A property that holds symbols. DaCe substitutes them by calling `replace` on the value of any RangeProperty."""

    def __set__(self, node: Any, value: Any) -> None:
        setattr(node, f"_{self.attr_name}", value)


def replaced(extent: Extent, replacements: Mapping[Any, Any]) -> Extent:
    """Substitute all symbols at once. They are matched by name, since DaCe's symbols of one name may differ in type."""
    values = {
        str(old): new.expr if isinstance(new, dace.symbolic.SymExpr) else new for old, new in replacements.items()
    }
    return substitute(extent, values)


def extent_to_json(extent: Extent) -> int | str:
    return int(extent) if is_fixed(extent) else str(dace.symbolic.serialize_symbolic(extent))


def extent_from_json(stored: int | str) -> Extent:
    return plain(dace.symbolic.deserialize_symbolic(stored))


class _Arrangements(dict[str, Arrangement]):
    def replace(self, replacements: Mapping[Any, Any]) -> None:
        for connector, arrangement in self.items():
            if arrangement.window:
                window = arrangement.window.mapped(lambda extent: replaced(extent, replacements))
                self[connector] = dataclasses.replace(arrangement, window=window)


class ArrangementsProperty(ReplacedProperty):
    """A dictionary from connectors to their arrangements. A connector may have none."""

    dtype = dict

    def __init__(self, **options: Any) -> None:
        super().__init__(default={}, **options)

    def __set__(self, node: Any, arrangements: Mapping[str, Arrangement]) -> None:
        super().__set__(node, _Arrangements(arrangements))

    def to_json(self, arrangements: Mapping[str, Arrangement]) -> Any:
        return {connector: _arrangement_to_json(arrangement) for connector, arrangement in arrangements.items()}

    def from_json(self, stored: Any, context: Any = None) -> dict[str, Arrangement]:
        return {connector: _arrangement_from_json(entry) for connector, entry in stored.items()}


def _arrangement_to_json(arrangement: Arrangement) -> dict[str, Any]:
    """An arrangement as JSON. The key "window" is left out if it is unused, so that stored tuning results match."""
    stored = {name: getattr(arrangement, name) for name in ("axes", "flipped", "conjugate", "units")}
    if arrangement.window:
        stored["window"] = dataclasses.asdict(arrangement.window.mapped(extent_to_json))
    return stored


def _arrangement_from_json(stored: Mapping[str, Any]) -> Arrangement:
    window = Window(**stored["window"]).mapped(extent_from_json) if "window" in stored else None
    axes, flipped, units = (tuple(stored[name]) for name in ("axes", "flipped", "units"))
    return Arrangement(axes, flipped, stored["conjugate"], units, window)


class DataProperty(Property):
    """A dictionary that JSON can hold as it is."""

    def __init__(self, **options: Any) -> None:
        super().__init__(dtype=dict, default={}, **options)

    def to_json(self, value: dict[str, Any]) -> Any:
        return json.dumps(value)  # It is stored as a string, because DaCe would interpret the dictionary's keys.

    def from_json(self, stored: Any, context: Any = None) -> Any:
        return json.loads(stored)
