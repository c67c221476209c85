"""Recognises SciPy's and CuPy's CSR and CSC matrices without importing either, and splits them into arrays."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

PACKAGES = ("scipy.sparse", "cupyx.scipy.sparse")
ARRAYS = ("data", "indices", "indptr")

_CLASSES = ("csr_matrix", "csr_array", "csc_matrix", "csc_array")


def package_of(kind: type) -> str | None:
    """The package of sparse matrices in which a class is defined, if any."""
    module = f"{kind.__module__}."
    return next((name for name in PACKAGES if module.startswith(f"{name}.")), None)


def package_of_issparse(function: Any) -> str | None:
    """The package whose `issparse` this is, if any."""
    return next((name for name in PACKAGES if getattr(sys.modules.get(name), "issparse", name) is function), None)


def is_compressed_class(kind: Any) -> bool:
    """Whether this is a library's own CSR or CSC class. A user's subclass is not, since it may override anything."""
    return isinstance(kind, type) and kind.__name__ in _CLASSES and package_of(kind) is not None


def is_compressed(value: Any) -> bool:
    return type(value).__name__ in _CLASSES and _is_known_class(type(value)) and len(value.shape) == 2


_is_known_class: Callable[[type], bool] = functools.cache(is_compressed_class)  # This is asked on every call.


def format_of(kind: type) -> Any:
    return kind.__name__[:3]


def transposed_class(kind: type) -> Any:
    other = "csc" if format_of(kind) == "csr" else "csr"
    return getattr(sys.modules[str(package_of(kind))], other + kind.__name__[3:])


def rebuilt(kind: type, data: Any, indices: Any, indptr: Any, shape: tuple[int, int]) -> Any:
    """Build a matrix that holds these very arrays. The constructor alone may narrow the indices, which copies them."""
    matrix = kind((data, indices, indptr), shape=shape)
    matrix.data, matrix.indices, matrix.indptr = data, indices, indptr
    return matrix


def require_fit(name: str, matrix: Any) -> None:
    """Check the matrix's arrays, which a user can replace at any time. The nodes check their contents."""
    data, indices, indptr = arrays = [getattr(matrix, part) for part in ARRAYS]
    lines = matrix.shape[format_of(type(matrix)) == "csc"]
    if any(getattr(array, "ndim", None) != 1 for array in arrays):
        fault = "data, indices and indptr must be arrays with one axis"
    elif indices.dtype.kind not in "iu" or indptr.dtype.kind not in "iu":
        fault = f"indices and indptr must hold integers, not {indices.dtype} and {indptr.dtype}"
    elif len(indices) != len(data):
        fault = f"it has {len(indices)} indices for {len(data)} elements of data"
    elif len(indptr) != lines + 1:
        fault = f"indptr has {len(indptr)} elements, but the shape {matrix.shape} needs {lines + 1}"
    else:
        return
    raise ValueError(f"{name} is a malformed sparse matrix: {fault}")


def arrays_of(matrix: Any) -> tuple[Any, ...]:
    """The matrix's three arrays, and an empty array that carries its shape, so that its extents can become symbols."""
    data = matrix.data
    device = None if isinstance(data, np.ndarray) else getattr(getattr(data, "device", None), "id", None)
    return data, matrix.indices, matrix.indptr, _shape_carrier(matrix.shape, device)


@functools.lru_cache(maxsize=256)
def _shape_carrier(shape: tuple[int, int], device: int | None) -> Any:
    if device is None:
        return np.empty((*shape, 0), bool)
    with sys.modules["cupy"].cuda.Device(device):
        return sys.modules["cupy"].empty((*shape, 0), bool)
