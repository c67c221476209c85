"""The definitions of a suite and of its rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...measure.timers import Run
from ..results import Counts


@dataclass(frozen=True)
class Row:
    """One problem of a suite. It is cheap to make, since it holds no arrays. `xp` below is NumPy or CuPy."""

    #: `inputs(rng)` gives NumPy arrays, which the suite moves to the device.
    inputs: Callable[[np.random.Generator], Sequence[np.ndarray]]
    #: `reference(xp, *inputs)` gives the right result, in any precision.
    reference: Callable[..., Any]
    #: `ours(*inputs, out)` is compiled by `jit`. If it has no parameter for the output, it returns the result.
    ours: Callable[..., Any]
    #: For a name in `contenders.PEERS`, `peer(module, *inputs, out)` runs on that library's arrays. It writes to `out`
    #: or returns a row-major result; JAX gets None for `out`. "DaCe", "Numba" and "torch.compile" take a function like
    #: `ours`.
    peers: Mapping[str, Callable[..., Any]]
    #: `yardstick(xp, *inputs, out)` gives the function to time. Its result is not checked.
    yardstick: Callable[..., Run]
    counts: Counts
    #: The type of the output, if it is not that of the first input.
    dtype: Any = None
    #: The largest error relative to the reference's largest magnitude, if it is not the usual one for the type.
    tolerance: float | None = None
    #: Whether `ours` waits for a GPU.
    synchronises: bool = False
    #: Whether `ours` calls the eager functions, and so is run without `jit`.
    is_eager: bool = False


@dataclass(frozen=True)
class Suite:
    name: str
    library: Any  # Each implementation of this library is a contender.
    yardstick: str  # A description of the yardstick, for headings.
    rows: Sequence[str]
    make: Callable[[str, str, np.dtype], Row]  # It takes a row's name, the device and the type.
    types: Sequence[str]
    gpu_types: Sequence[str] | None = None  # The types on a GPU, if they differ.
    #: A regular expression for further rows, which are run only when they are named.
    other_rows: str | None = None
