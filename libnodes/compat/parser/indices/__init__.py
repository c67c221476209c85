"""What an index picks: slices, masks and arrays of integers, and the lengths and checks that they need."""

from . import checks  # noqa: F401 (it registers)
