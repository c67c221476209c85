"""Sparse matrices for tests: awkward ones, large ones, and ways to corrupt one."""

import numpy as np
import scipy.sparse


def numbers(shape, dtype=np.float64, seed=1):
    """Small integers, so that every order of summation gives the same result."""
    real, imaginary = np.random.default_rng(seed).integers(-3, 4, (2, *np.atleast_1d(shape)))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def of_lines(lengths, indices, line_length, kind=scipy.sparse.csr_array, dtype=np.float64, index=np.int32):
    shape = (len(lengths), line_length)[:: 1 if kind.__name__.startswith("csr") else -1]
    matrix = kind((numbers(len(indices), dtype), indices, np.cumsum([0, *lengths])), shape=shape)
    matrix.indices, matrix.indptr = matrix.indices.astype(index), matrix.indptr.astype(index)
    return matrix


def untidy(shape, kind=scipy.sparse.csr_array, dtype=np.float64, index=np.int32, longest=7):
    """A matrix with empty lines, and with unsorted and repeated indices."""
    lines, length = shape[:: 1 if kind.__name__.startswith("csr") else -1]
    random = np.random.default_rng(longest)
    lengths = random.integers(0, longest + 1, lines) * bool(length)
    return of_lines(lengths, random.integers(0, max(1, length), lengths.sum()), length, kind, dtype, index)


def large(pattern, order=40_000):
    """A matrix that is large enough for several threads."""
    random = np.random.default_rng(0)
    if pattern == "power-law":
        lengths = np.minimum(order, (2 * random.pareto(1.2, order)).astype(int))
        return of_lines(lengths, random.integers(0, order, lengths.sum()), order)
    offsets = {"banded": [-2, -1, 0, 1, 2], "periodic": [-1, 0, 1, 300], "falling": [0, 3]}[pattern]
    indices = np.arange(order)[:: -1 if pattern == "falling" else 1, None] + offsets
    indices = indices % order if pattern == "periodic" else indices.clip(0, order - 1)
    return of_lines([len(offsets)] * order, indices.ravel(), order)


def _assign(part, where, value):
    def spoil(matrix):
        array = getattr(matrix, part)
        array[int(where * (len(array) - 1))] = value(matrix, np.iinfo(array.dtype))

    return spoil


#: Each changes an element of a matrix in place, so that it is malformed.
FAULTS = {
    "the first index too large": _assign("indices", 0, lambda a, _: a.shape[a.format == "csr"]),
    "the last index far too large": _assign("indices", 1, lambda _, limits: limits.max),
    "a negative index": _assign("indices", 0.5, lambda *_: -1),
    "the least index": _assign("indices", 0.7, lambda _, limits: limits.min),
    "a start above zero": _assign("indptr", 0, lambda *_: 1),
    "a negative start": _assign("indptr", 0, lambda *_: -1),
    "a falling offset": _assign("indptr", 0.75, lambda *_: 0),
    "a negative offset": _assign("indptr", 0.5, lambda _, limits: limits.min),
    "an offset beyond the data": _assign("indptr", 0.5, lambda _, limits: limits.max),
    "an early offset at the end": _assign("indptr", 0.25, lambda a, _: len(a.data)),
    "an end beyond the data": _assign("indptr", 1, lambda a, _: len(a.data) + 1),
    "an end before its line": _assign("indptr", 1, lambda *_: 0),
}
