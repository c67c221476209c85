"""Cases whose nodes see their operands through windows."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import dace
import numpy as np

from ..nodes.arrangement import Arrangement
from ..nodes.node import Node
from ..planning.windows import Window
from .cases import Case


def seen_through(array: np.ndarray, window: Window) -> np.ndarray:
    """The elements of a dense array that a window shows, as a view."""
    first = array.ravel("K")[window.offset :]
    return np.lib.stride_tricks.as_strided(first, window.shape, [stride * array.itemsize for stride in window.strides])


def through(case: Case, windows: Mapping[str, Window], symbolic: bool) -> Case:
    """The case with windows, by connector, onto its dense arrays. Its reference sees the inputs through them."""
    symbols = dict(case.symbols)

    def symbol(value: int) -> Any:
        symbols[name := f"window_{value}".replace("-", "minus_")] = value
        return dace.symbol(name, dace.int64)

    given = {connector: window.mapped(symbol) if symbolic else window for connector, window in windows.items()}

    def make() -> Node:
        node = case.node()
        node.arrangements = {name: Arrangement.through(x.offset, x.shape, x.strides) for name, x in given.items()}
        return node

    def seen(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {x: seen_through(array, windows[x]) if x in windows else array for x, array in arrays.items()}

    def reference(*arrays: np.ndarray) -> Any:
        return case.reference and case.reference(*seen(dict(zip(case.inputs, arrays))).values())

    def judge(arrays: Mapping[str, np.ndarray]) -> str | None:
        return case.judge(seen(arrays)) if case.judge else None

    name = f"{case.name}-windows-{'symbolic' if symbolic else 'fixed'}"
    checks: dict[str, Any] = {"judge": judge} if case.judge else {"reference": reference}
    return dataclasses.replace(case, name=name, node=make, symbols=symbols, **checks)
