"""Removes a statement's needless temporaries. `jit` leaves that to folding, which a plain program does not get."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

from ...ir.formulas import Apply, Load
from ...ir.memory import Buffer, View
from ...ir.operations import Compute, Operation, Routine, reads, walk, writes
from ...transformations.from_ir.containers import is_slice_of_array
from .adapter import Adapter

PRODUCTS = ("MatMul", "Einsum", "Copy")
_SIGNS = {"add": 1, "subtract": -1}


def shorten(adapter: Adapter) -> None:
    """Remove the needless copies from the pending steps.

    Mirrors that only spellings have read are dropped. A node whose result is only copied or added to an array writes
    there directly: `c += a @ b` becomes one product with a beta of 1.
    """
    containers = adapter.containers
    taken = {containers.buffer(name) for name, is_held in adapter.results.items() if not is_held}
    dropped = {buffer for buffer in taken if containers.names[buffer] in adapter.mirrors}
    for step in adapter.steps:
        step.body[:] = [x for x in step.body if not (isinstance(x, Compute) and x.target.buffer in dropped)]

    operations = [operation for step in adapter.steps for operation in walk(step.body)]
    uses = Counter(view.buffer for x in operations for view in (*reads(x), *writes(x)))
    uses.update(array.view.buffer for name, array in adapter.mirrors.items() if containers.buffer(name) not in dropped)
    makers: dict[Buffer, tuple[Routine, list[Operation]]] = {}
    for step in adapter.steps:
        for operation in list(step.body):
            if (
                isinstance(operation, Routine)
                and operation.node not in ("Gather", "Scatter")
                and not (operation.further or operation.foreign)
            ):
                result = operation.output.buffer
                if uses[result] == 2 and (result in taken or result not in containers.names):
                    makers[result] = operation, step.body
            elif isinstance(operation, Compute) and (found := _delivered(operation)) and found[0].buffer in makers:
                routine, body = makers[found[0].buffer]
                if direct := _redirected(routine, operation.target, *found):
                    step.body[step.body.index(operation)] = direct
                    body.remove(routine)
                    dropped |= {routine.output.buffer} & taken
    for buffer in dropped:
        adapter.mirrors.pop(containers.names[buffer], None)
        containers.remove(containers.names[buffer])


def _delivered(compute: Compute) -> tuple[Any, int] | None:
    """The view that a computation puts into its target, with 0 if it is copied, 1 if added, -1 if subtracted."""
    match compute.formula:
        case Load(source):
            return source, 0
        case Apply(operation, (Load(old), Load(source))) if old == compute.target and operation in _SIGNS:
            return source, _SIGNS[operation]
    return None


def _redirected(routine: Routine, target: View, source: View, sign: int) -> Routine | None:
    """The routine with `target` as its output, or None if it cannot write there. `sign` is from `_delivered`."""
    if (
        source != routine.output
        or (source.shape, source.dtype) != (target.shape, target.dtype)
        or not is_slice_of_array(target)
    ):
        return None
    if not sign:
        return replace(routine, output=target)
    if routine.node not in PRODUCTS or "alpha" in routine.properties:
        return None
    return replace(routine, output=target, properties={**routine.properties, "alpha": sign, "beta": 1})
