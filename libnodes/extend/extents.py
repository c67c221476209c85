"""Extents that may be symbolic: comparisons, estimates, and conditions for run-time checks."""

from ..planning.extents import (
    Condition,
    Extent,
    all_of,
    any_of,
    at_least,
    dense_strides,
    estimate,
    is_fixed,
    plain,
    same,
    substitute,
    symbols_in,
)

__all__ = [
    "Condition",
    "Extent",
    "all_of",
    "any_of",
    "at_least",
    "dense_strides",
    "estimate",
    "is_fixed",
    "plain",
    "same",
    "substitute",
    "symbols_in",
]
