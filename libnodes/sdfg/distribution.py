"""How a graph declares a matrix that is spread over ranks.

The descriptor has the shape of the whole matrix, so shapes are checked as for any array, and alike on all ranks.
Its pointer leads not to elements but to a record of where they are, so one binary serves every grid and block size.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import dace
import numpy as np

from ..planning.dtypes import BLAS_TYPES
from .cpp import typeclass

_KEY, _BLOCK_CYCLIC = "distribution", "block-cyclic"


def descriptor(shape: Sequence[Any], dtype: Any = np.float64) -> dace.data.Array:
    """The data descriptor of a distributed matrix, for `sdfg.add_datadesc` or as an annotation.

    Args:
        shape: The two extents of the whole matrix, which may be symbolic.
        dtype: float32, float64, complex64 or complex128.
    """
    if len(shape) != 2:
        raise ValueError(f"a distributed matrix has two axes, but the shape is {tuple(shape)}")
    element = typeclass(element_type(dtype))
    return dace.data.Array(element, shape, strides=(0, 0), total_size=1, location={_KEY: _BLOCK_CYCLIC})


def is_distributed(data: dace.data.Data) -> bool:
    return bool(data.location.get(_KEY) == _BLOCK_CYCLIC)


def element_type(dtype: Any) -> np.dtype:
    found = (dtype.as_numpy_dtype() if isinstance(dtype, dace.typeclass) else np.dtype(dtype)).newbyteorder("=")
    if found not in BLAS_TYPES:
        names = ", ".join(map(str, BLAS_TYPES))
        raise TypeError(f"a distributed matrix cannot hold {found}; give it a dtype that PBLAS has: {names}")
    return found
