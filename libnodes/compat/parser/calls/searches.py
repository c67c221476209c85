"""A binary search for each element."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....planning.dtypes import accumulator, promote
from ..core.formulas import Point, code, computed
from ..core.program import Program, Value
from ..core.sequences import as_array, spells_with_lists
from ..core.spellings import refuse
from .creation import filled

_INDEX = np.dtype(np.int64)
#: Whether the key belongs after the entry. NaN is sorted last.
_IS_AFTER = {
    "left": "__entry < __key or (__key != __key and __entry == __entry)",
    "right": "__entry <= __key or __key != __key",
}


@spells_with_lists("searchsorted", methods=["searchsorted"])
def searchsorted(program: Program, a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Value:
    refuse(sorter=sorter)
    table, keys = as_array(program, a), as_array(program, v)
    dtype = accumulator(promote([table.dtype, keys.dtype]))
    if table.ndim != 1 or str(side) not in _IS_AFTER:
        raise ValueError("searchsorted needs an array with one axis, and the side 'left' or 'right'")
    if dtype.kind == "c":
        raise NotImplementedError("it cannot search among complex numbers")
    if table.shape == (0,):
        return filled(program, keys.shape, 0, _INDEX, like=[keys])

    def formula(point: Point) -> str:
        return f"""\
__key = {point.read(keys, dtype)}
__low = dace.int64(0)
__high = dace.int64({code(table.shape[0])})
while __low < __high:
    __at = (__low + __high) >> 1
    __entry = {point.read(table, dtype, ["__at"])}
    if {_IS_AFTER[str(side)]}:
        __low = __at + 1
    else:
        __high = __at
__low"""

    return computed(program, "search", keys.shape, _INDEX, formula)
