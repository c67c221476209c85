"""Compiles `a[m] = f(b[m], c[m])` as one `np.where` pass, which needs no count, selection or scatter."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import formulas
from ..ir.builder import may_overlap
from ..ir.formulas import Formula, Leaf, Load, Position
from ..ir.memory import View
from ..ir.operations import Callback, Compute, Define, Operation, Point, Routine, Subgraph, reads, walk, writes

_MOST_OPERATIONS = 32  # The limit is low because the operations also run for the unselected elements.
_MOST_STEPS_BACK = 128


class _NoSelectionError(Exception):
    """Raised when the values are not a formula of selections by the mask."""

    pass


def before_selection(body: Sequence[Operation], values: View, mask: View) -> Formula | None:
    """Trace the values back through the body's operations to selections by the mask, or return None.

    The result is their formula over the mask's whole shape. For `b[m] + 1`, it is the formula of `b + 1`.
    """
    body = body[-_MOST_STEPS_BACK:]

    def of(view: View, end: int = len(body)) -> Formula:
        writer = _writer(body, view, end)
        if isinstance(writer, Compute):  # An update in place reads what the view held before it.
            before = body.index(writer)
            return formulas.with_leaves(writer.formula, lambda x: of(view, before) if _loads(x, view) else leaf(x))
        if writer is None or writer.node != "Select" or "_a" not in writer.inputs:
            raise _NoSelectionError
        own, source = writer.inputs["_mask"], writer.inputs["_a"]
        if source.shape != mask.shape or not (own == mask or _are_equal(_writer(body, own), _writer(body, mask))):
            raise _NoSelectionError
        return Load(source, source.dtype)

    def leaf(part: Leaf) -> Formula:
        if isinstance(part, Position):
            raise _NoSelectionError
        if not isinstance(part, Load) or not (view := formulas.sources(part)[0]).ndim:
            return part
        if view not in found:
            found[view] = Load(view.with_rank(0), view.dtype) if view.shape == (1,) else of(view)
        return found[view]

    found: dict[View, Formula] = {}
    try:
        formula = of(values)
    except _NoSelectionError:
        return None
    is_selected = any(view.ndim for view in formulas.sources(formula))
    return formula if is_selected and getattr(formula, "size", 0) <= _MOST_OPERATIONS else None


def _loads(leaf: Leaf, view: View) -> bool:
    return isinstance(leaf, Load) and leaf.source == view


def _writer(body: Sequence[Operation], view: View, end: int | None = None) -> Compute | Routine | None:
    """The operation that wrote the values that a view has at `end`, if its other operands are unchanged since then."""
    for position in reversed(range(len(body[:end]))):
        if isinstance(writer := body[position], Compute | Routine) and writes(writer) == [view]:
            later = list(walk(body[position + 1 :]))
            if any(
                isinstance(x, Callback | Subgraph | Point) or (isinstance(x, Define) and x.is_update) for x in later
            ):
                return None
            written = [x.buffer for operation in later for x in writes(operation)]
            operands = [x for x in reads(writer) if x != view or isinstance(writer, Routine)]
            is_changed = any(may_overlap(x.buffer, y) for x in operands for y in (*written, view.buffer))
            between = (x.buffer for operation in walk(body[position + 1 : end]) for x in writes(operation))
            return None if is_changed or any(may_overlap(view.buffer, y) for y in between) else writer
    return None


def _are_equal(first: Operation | None, second: Operation | None) -> bool:
    if not (isinstance(first, Compute) and isinstance(second, Compute)):
        return False
    return first.formula == second.formula and first.target.shape == second.target.shape
