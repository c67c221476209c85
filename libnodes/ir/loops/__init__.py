"""Decides how each loop runs: as array operations, on threads, as a GPU kernel, or in order as it was written."""

from .contents import defined_in, is_uneven, lowest_and_highest, midpoints_in, uses, uses_in, work_of
from .schedules import Verdict, scheduled

__all__ = [
    "Verdict",
    "defined_in",
    "is_uneven",
    "lowest_and_highest",
    "midpoints_in",
    "scheduled",
    "uses",
    "uses_in",
    "work_of",
]
