"""What a suite is made of."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...measure.timers import Run
from ..results import Counts


@dataclass(frozen=True)
class Row:
    """One problem. It is cheap to make: its arrays are not. `xp` is NumPy or CuPy."""

    #: `inputs(rng)` gives NumPy arrays, which the suite moves to the device.
    inputs: Callable[[np.random.Generator], Sequence[np.ndarray]]
    #: `reference(xp, *inputs)` gives the right result, in any precision.
    reference: Callable[..., Any]
    #: `ours(*inputs, out)` is compiled by `jit`. If it has no parameter for the output, it returns the result.
    ours: Callable[..., Any]
    #: By a name of `contenders.PEERS`: `peer(module, *inputs, out)`, on that library's arrays. It writes to `out`, or
    #: returns a row-major result. JAX's `out` is None. Those of "DaCe", "Numba" and "torch.compile" are like `ours`.
    peers: Mapping[str, Callable[..., Any]]
    #: `yardstick(xp, *inputs, out)` gives the function to time. Its result is not checked.
    yardstick: Callable[..., Run]
    counts: Counts
    #: Of the output, if not the first input's.
    dtype: Any = None
    #: The largest error, over the largest magnitude of the reference, if not the usual one for the type.
    tolerance: float | None = None
    #: Whether `ours` waits for a GPU.
    synchronises: bool = False
    #: Whether `ours` calls the eager functions, and so is run as it is.
    is_eager: bool = False


@dataclass(frozen=True)
class Suite:
    name: str
    library: Any  # Whose implementations are crossed.
    yardstick: str  # What it is, in words.
    rows: Sequence[str]
    make: Callable[[str, str, np.dtype], Row]  # From a row's name, the device and the type.
    types: Sequence[str]
    gpu_types: Sequence[str] | None = None  # If they differ.
    #: A regular expression for further rows, which are run only when they are named.
    other_rows: str | None = None
