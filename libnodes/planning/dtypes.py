"""NumPy's type rules, extended to bfloat16."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import ml_dtypes
import numpy as np

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
HALVES = (np.dtype(np.float16), BFLOAT16)
BLAS_TYPES = tuple(map(np.dtype, ("float32", "float64", "complex64", "complex128")))
REAL_FLOATS = (*HALVES, *BLAS_TYPES[:2])
INTEGERS = tuple(np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64))
ALL_TYPES = (np.dtype(bool), *INTEGERS, *HALVES, *BLAS_TYPES)


def promote(dtypes: Iterable[np.dtype]) -> np.dtype:
    """`np.result_type`, in which bfloat16 behaves as float16 does, and the two together give float32."""
    distinct = set(dtypes)
    result = np.result_type(*map(_stand_in, distinct))
    if BFLOAT16 in distinct and result == np.float16:
        return np.dtype(np.float32) if result in distinct else BFLOAT16
    return result


def can_cast(source: np.dtype, target: np.dtype, casting: Any = "safe") -> bool:
    if source != target and source in HALVES and target in HALVES:
        return casting in ("same_kind", "unsafe")
    return bool(np.can_cast(_stand_in(source), _stand_in(target), casting))


def accumulator(dtype: np.dtype) -> np.dtype:
    """The type in which sums of `dtype` are kept."""
    return np.dtype(np.float32) if dtype in HALVES else dtype


def identity(operator: str, dtype: np.dtype) -> Any:
    """The value that a sum, prod, max or min starts from."""
    if operator in ("sum", "prod") or dtype.kind == "b":
        return dtype.type(operator in ("prod", "min"))
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min if operator == "max" else np.iinfo(dtype).max)
    far = -np.inf if operator == "max" else np.inf
    return dtype.type(complex(far, far) if dtype.kind == "c" else far)


def _stand_in(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float16) if dtype == BFLOAT16 else dtype
