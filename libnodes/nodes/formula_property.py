"""Stores a formula as a node's property, and prints it for `explain`."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir.formulas import Apply, Constant, Formula, Integer, Leaf, Load, Position, integer, leaves
from ..planning.extents import symbols_in
from ..sdfg.printing import parts_of
from .properties import ReplacedProperty, extent_from_json, extent_to_json, replaced

_SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "less": "<", "greater": ">", "equal": "=="}
_LONGEST_TEXT = 160


@dataclass(eq=False)
class _Held:
    """Wraps an immutable formula, since DaCe substitutes symbols by changing a property's value in place."""

    formula: Formula

    def replace(self, replacements: Mapping[Any, Any]) -> None:
        if not symbols_of(self.formula).isdisjoint(map(str, replacements)):
            self.formula = rewritten(
                self.formula, lambda x: integer(replaced(x.value, replacements)) if isinstance(x, Integer) else x
            )

    def __deepcopy__(self, memo: Any) -> _Held:
        return _Held(self.formula)  # A formula is immutable, and may be too deep to copy by recursion.


class FormulaProperty(ReplacedProperty):
    dtype = object

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_none=True, default=None, **options)

    def __get__(self, node: Any, owner: Any = None) -> Any:
        held = super().__get__(node, owner)
        return held.formula if isinstance(held, _Held) else held

    def __set__(self, node: Any, formula: Formula | None) -> None:
        if not isinstance(formula, Formula | None):
            raise TypeError(f"{self.attr_name} must be a formula of libnodes.ir.formulas, not {formula!r}")
        super().__set__(node, None if formula is None else _Held(formula))

    def to_json(self, held: _Held | None) -> Any:
        return None if held is None else json.dumps(formula_to_json(held.formula))

    def from_json(self, stored: Any, context: Any = None) -> Formula | None:
        return formula_from_json(json.loads(stored)) if stored else None


def formula_to_json(formula: Formula) -> list[Any]:
    """A formula as a list of parts that refer to earlier parts by position, so that shared subtrees stay shared."""
    parts = parts_of(formula)
    positions = {id(part): position for position, part in enumerate(parts)}
    return [_stored(part, positions) for part in parts]


def formula_from_json(stored: list[Any]) -> Formula:
    parts: list[Formula] = []
    for kind, dtype, *rest in stored:
        parts.append(_restored(kind, np.dtype(dtype), rest, parts))
    return parts[-1]


def symbols_of(formula: Formula | None) -> set[str]:
    integers = (leaf.value for leaf in leaves(formula) if isinstance(leaf, Integer)) if formula else ()
    return {symbol.name for value in integers for symbol in symbols_in(value)}


def rewritten(formula: Formula, replace: Callable[[Leaf], Formula]) -> Formula:
    """Replace each leaf of a formula. It works without recursion, so the formula may have any depth."""
    done: dict[int, Formula] = {}
    for part in parts_of(formula):
        if isinstance(part, Apply):
            done[id(part)] = Apply(part.operation, tuple(done[id(x)] for x in part.arguments), part.dtype)
        else:
            done[id(part)] = replace(part)
    return done[id(formula)]


def text(formula: Formula) -> str:
    """A formula as text, such as `(_x0 * 2.0) + exp(_x1)`. Long text is cut short."""
    done: dict[int, str] = {}
    for part in parts_of(formula):
        whole = _text(part, done)
        done[id(part)] = whole if len(whole) <= _LONGEST_TEXT else f"{whole[: _LONGEST_TEXT - 3]}..."
    return done[id(formula)]


def _text(part: Formula, done: Mapping[int, str]) -> str:
    match part:
        case Apply(operation, arguments) if operation in _SIGNS:
            is_bare = [not isinstance(x, Apply) or x.operation not in _SIGNS for x in arguments]
            terms = (done[id(x)] if bare else f"({done[id(x)]})" for x, bare in zip(arguments, is_bare))
            return f" {_SIGNS[operation]} ".join(terms)
        case Apply(operation, arguments, dtype):
            return f"{dtype if operation == 'cast' else operation}({', '.join(done[id(x)] for x in arguments)})"
        case Load(source):
            return str(source)
        case Position(axis):
            return f"position({axis})"
    return f"({part.value})" if isinstance(part, Integer) and " " in str(part.value) else str(part.value)


def _stored(part: Formula, positions: Mapping[int, int]) -> list[Any]:
    match part:
        case Apply(operation, arguments):
            return [operation, part.dtype.name, *(positions[id(argument)] for argument in arguments)]
        case Constant(data):
            return ["constant", part.dtype.name, data.hex()]
        case Load(source):
            return ["load", part.dtype.name, source]
        case Position(axis):
            return ["position", part.dtype.name, axis]
    return ["integer", part.dtype.name, extent_to_json(part.value)]


def _restored(kind: str, dtype: np.dtype, rest: list[Any], earlier: list[Formula]) -> Formula:
    match kind:
        case "constant":
            return Constant(bytes.fromhex(rest[0]), dtype)
        case "load":
            return Load(rest[0], dtype)
        case "position":
            return Position(rest[0])
        case "integer":
            return Integer(extent_from_json(rest[0]))
    return Apply(kind, tuple(earlier[position] for position in rest), dtype)
