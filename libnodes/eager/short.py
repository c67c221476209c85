"""The fast path for small one-step calls on the host. The runner plans them itself, so a new shape costs nothing."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..planning.subscripts import Subscripts
from .plans import MOST_PLANS, for_short_calls
from .requests import EagerFunction
from .runners import Runner

Shape = tuple[int, ...]


class ShortCall:
    """A call that the runner may plan as one step, for operands of any shape.

    `terms` has the subscripts of the result and of the inputs, such as b"ik,ij,jk". `shape_of` maps the operands'
    concatenated shapes to the result's shape.
    """

    __slots__ = ("dtype", "runner", "shape_of", "terms")

    def __init__(self, found: Subscripts, dtype: np.dtype, runner: Runner) -> None:
        self.dtype, self.runner, self.terms = dtype, runner, ",".join((found.output, *found.inputs)).encode()
        joined = "".join(found.inputs)
        firsts, lasts = list(map(joined.find, found.output)), list(map(joined.rfind, found.output))
        self.shape_of = first = _picker(firsts)
        if firsts != lasts:  # A label that both operands have may broadcast.
            last = _picker(lasts)
            self.shape_of = lambda sizes: x if (x := first(sizes)) == last(sizes) else tuple(map(max, x, last(sizes)))


@functools.lru_cache(MOST_PLANS)
def short_call(function: EagerFunction, options: Any, defaults: Any, out: Any, *kinds: Any) -> ShortCall | None:
    """A ShortCall, or None if the call needs the planner. `kinds` has each operand's rank and type in turn."""
    dtypes = kinds[1::2]
    found, dtype, order, _ = function.request(options, kinds[0::2], dtypes, out)
    if dtypes.count(dtype) < len(dtypes) or (out != (len(found.output), dtype) if out else order != "C"):
        return None
    # A label that only one of two operands has, and that is summed, needs a step of its own.
    has_own_sum = len(dtypes) == 2 and not set(found.inputs[0]).symmetric_difference(found.inputs[1]) <= {*found.output}
    if has_own_sum or not "".join(found.inputs).isascii():
        return None
    backend = for_short_calls(function, dtype, defaults)
    return backend and ShortCall(found, dtype, backend.runner)


def _picker(positions: Sequence[int]) -> Callable[[Shape], Shape]:
    """A function that picks a tuple of items. An itemgetter returns a tuple only for several positions or a slice."""
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))
