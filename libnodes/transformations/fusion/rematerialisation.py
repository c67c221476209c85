"""Rematerialises cheap formulas that read no memory, such as fills and masks, in the nodes that read them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from dace.sdfg.nodes import AccessNode

from ...ir import arithmetic
from ...ir.formulas import Apply, Constant, Formula, Load, Position, leaves
from ...nodes.arrangement import Arranged
from ...nodes.formula_property import rewritten
from ...planning.extents import same
from ...sdfg.printing import parts_of
from ..assignments import Assignment, end_of
from ..axis_maps import between, remapped_position

_MOST_OPERATIONS = 16
_CHEAP = frozenset(
    """absolute add bitwise_and bitwise_or bitwise_xor cast equal greater greater_equal invert less less_equal
    logical_and logical_not logical_or logical_xor maximum minimum multiply negative not_equal square subtract
    where""".split()  # noqa: SIM905 (a list would take a line for each name)
)


def with_rematerialised(reader: Assignment, writer_of: Callable[[AccessNode], Assignment | None]) -> Assignment:
    """The reader, with each load replaced by its writer's formula if that is cheap and reads no memory."""
    inlined = {}
    for source, load in reader.loads.items():
        writer = writer_of(end_of(load))
        is_proved = reader.is_checked or all(n == 1 or same(n, m) for n, m in zip(load.shape, reader.shape))
        if writer and is_proved and (formula := _as_read(writer, load)):
            inlined[source] = formula
    if not inlined:
        return reader
    return reader.rewritten(lambda leaf: inlined.get(leaf.source, leaf) if isinstance(leaf, Load) else leaf)


def _as_read(writer: Assignment, load: Arranged) -> Formula | None:
    if writer.loads or (axis_map := between(writer.store, load)) is None:
        return None
    formula = _evaluated(writer).formula
    operations = [part.operation for part in parts_of(formula) if isinstance(part, Apply)]
    if len(operations) > _MOST_OPERATIONS or not _CHEAP.issuperset(operations):
        return None
    return rewritten(formula, lambda x: remapped_position(x, axis_map, writer.shape) if isinstance(x, Position) else x)


def _evaluated(writer: Assignment) -> Assignment:
    formula = writer.formula
    if not all(isinstance(leaf, Constant) for leaf in leaves(formula)):
        return writer
    return replace(writer, formula=Constant.of(arithmetic.evaluate(formula, lambda _: None), formula.dtype))
