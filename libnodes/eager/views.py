"""The eager calls that return a view, for the arrays of NumPy, CuPy and PyTorch alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..planning.contraction import Sizes
from ..planning.subscripts import Subscripts
from ..runtime import gpu, tensors
from .calls import as_array


def viewable(value: Any) -> Any:
    """The value as an array. A tensor stays a tensor, so that PyTorch tracks its views."""
    return value if type(value) is np.ndarray or tensors.is_tensor(value) else as_array("0", value)


def permuted(x: Any, axes: Sequence[int]) -> Any:
    return x.permute(tuple(axes)) if tensors.is_tensor(x) else x.transpose(axes)


def rearranged(x: Any, subscripts: Subscripts) -> Any:
    """An einsum of one operand that sums nothing."""
    (term,), output = subscripts.inputs, subscripts.output
    if len(term) > len(output):
        shape = Sizes(subscripts, [tuple(x.shape)]).shape
        if not tensors.is_tensor(x):
            strides = [sum(stride for own, stride in zip(term, x.strides) if own == label) for label in output]
            return (np if type(x) is np.ndarray else gpu.cupy()).lib.stride_tricks.as_strided(x, shape, strides)
        x, term = diagonals(x, term)
    return permuted(x, [term.index(label) for label in output])


def diagonals(tensor: Any, term: str) -> tuple[Any, str]:
    """A view of a tensor in which no label is repeated, with its labels."""
    while label := next((label for label in term if term.count(label) > 1), None):
        first = term.index(label)
        tensor = tensor.diagonal(0, first, term.index(label, first + 1))
        term = term.replace(label, "", 2) + label
    return tensor, term
