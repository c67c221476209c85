"""A formula as C++."""

from __future__ import annotations

from ..ir.formulas import Apply, Formula


def parts_of(formula: Formula) -> list[Formula]:
    """Each part after its arguments, and a shared one once. It does not recurse, since long sums are deep."""
    found: dict[int, Formula] = {}
    pending = [formula]
    while pending:
        arguments = pending[-1].arguments if isinstance(pending[-1], Apply) else ()
        if missing := [argument for argument in arguments if id(argument) not in found]:
            pending += reversed(missing)
        else:
            part = pending.pop()
            found.setdefault(id(part), part)
    return list(found.values())
