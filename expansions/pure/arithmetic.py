"""NumPy's arithmetic, as Python for tasklets that must compile on the host and on a GPU."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from dace.symbolic import symstr

from libnodes.graph import cpp
from libnodes.planning.contraction import Coefficient
from libnodes.planning.dtypes import HALVES


def convert(value: str, source: np.dtype, target: np.dtype) -> str:
    if source == target:
        return value
    if source.kind == "c" and target.kind not in "cb":
        return convert(f"{value}.real()", np.finfo(source).dtype, target)
    if (source in HALVES or target in HALVES) and np.dtype(np.float32) not in (source, target):
        return convert(convert(value, source, np.dtype(np.float32)), np.dtype(np.float32), target)
    if target.kind == "b":
        return f"({value} != {number(0, source)})"
    if target.kind == "c" and source.kind != "c":
        value = convert(value, source, np.finfo(target).dtype)
    return f"dace.{target.name}({value})"


def load(name: str, source: np.dtype, conjugate: bool, target: np.dtype) -> str:
    return convert(f"dace.{source.name}({name}.real(), -{name}.imag())" if conjugate else name, source, target)


def number(value: Coefficient, dtype: np.dtype) -> str:
    if dtype.kind == "b":
        return str(bool(value))
    return cpp.coefficient(value, f"dace.{dtype.name}({{}})".format, symstr)


def product(factors: Sequence[str], dtype: np.dtype) -> str:
    return _fold(factors, dtype, " and " if dtype.kind == "b" else " * ")


def total(terms: Sequence[str], dtype: np.dtype) -> str:
    return _fold(terms, dtype, " or " if dtype.kind == "b" else " + ")


def scaled(value: str, coefficient: Coefficient, dtype: np.dtype) -> str:
    return value if coefficient == 1 else product([number(coefficient, dtype), value], dtype)


def _fold(values: Sequence[str], dtype: np.dtype, operator: str) -> str:
    if len(values) == 1:
        return values[0]
    if dtype.kind not in "iu":
        return f"({operator.join(values)})"
    # NumPy's integers wrap around; in C++ only the unsigned ones of int's width or more are sure to.
    unsigned = "uint64" if dtype.itemsize == 8 else "uint32"
    return f"dace.{dtype.name}({operator.join(f'dace.{unsigned}({value})' for value in values)})"
