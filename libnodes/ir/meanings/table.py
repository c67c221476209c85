"""The table that maps the name of a node's class to its meaning in NumPy."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from ..operations import Routine

F = TypeVar("F", bound=Callable[..., Any])

_MEANINGS: dict[str, Callable[..., Any]] = {}


def evaluates(node: str) -> Callable[[F], F]:
    """Register `f(output, *inputs, **properties)` as the meaning of a node.

    For a routine with further outputs, `output` is the tuple of all its outputs, and `f` returns such a tuple.
    """

    def register(meaning: F) -> F:
        _MEANINGS[node] = meaning
        return meaning

    return register


def run(routine: Routine, inputs: Mapping[str, np.ndarray], outputs: Sequence[np.ndarray]) -> None:
    arrays = [array.conj() if name in routine.conjugated else array for name, array in inputs.items()]
    given = tuple(outputs) if routine.further else outputs[0]
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        found = _MEANINGS[routine.node](given, *arrays, **routine.properties)
        for output, value in zip(outputs, found if routine.further else [found], strict=True):
            output[...] = value
