"""A row's arrays on a device, and the check of a result."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import devices
from .rows import Row

_TOLERANCES = {2: 5e-3, 4: 1e-4, 8: 1e-11}  # The keys are the bytes of a real number.


class WrongResult(Exception):
    pass


class RowData:
    """A row's arrays. All contenders share them, so that none gains from better places in memory."""

    def __init__(self, row: Row, device: str) -> None:
        self.row, self.device = row, device
        self.xp = xp = devices.arrays(device)
        self.inputs = [xp.asarray(array) for array in row.inputs(np.random.default_rng(0))]
        self.expected = xp.ascontiguousarray(xp.atleast_1d(xp.asarray(row.reference(xp, *self.inputs))))
        self.out = xp.empty(self.expected.shape, row.dtype or self.inputs[0].dtype)
        self._is_exact = self.out.dtype.kind in "biu"
        self._scale = float(xp.abs(self.expected).max()) if self.out.size and not self._is_exact else 0.0

    def poison(self) -> None:
        """Fill the output with wrong values, so that any element which a contender does not write fails the check."""
        self.out[...] = ~self.expected.astype(self.out.dtype) if self._is_exact else np.nan

    def check(self, returned: Any) -> None:
        """Raise WrongResult unless what a contender returned, or else wrote to `out`, is right."""
        xp, got = self.xp, self.out if returned is None else returned
        if str(getattr(got, "dtype", "")) == "torch.bfloat16":  # NumPy cannot read it.
            got = got.float()
        got = xp.atleast_1d(xp.from_dlpack(got) if self._is_foreign(got) else xp.asarray(got))
        if got.shape != self.out.shape or not got.flags.c_contiguous:
            raise WrongResult(f"expected row-major {self.out.shape}, not {got.shape} with the strides {got.strides}")
        if self._is_exact:
            if wrong := int((got != self.expected).sum()):
                raise WrongResult(f"{wrong} of {got.size} elements are wrong")
        elif got.size:
            tolerance = self.row.tolerance or self._usual_tolerance()
            if not (error := float(xp.abs(got - self.expected).max())) <= tolerance * self._scale:
                raise WrongResult(f"the largest error is {error:.1e}, above {tolerance * self._scale:.1e}")

    def _is_foreign(self, array: Any) -> bool:
        return self.device == "gpu" and not isinstance(array, self.xp.ndarray) and hasattr(array, "__dlpack__")

    def _usual_tolerance(self) -> float:
        dtype = self.out.dtype
        return 4e-2 if dtype.name == "bfloat16" else _TOLERANCES[dtype.itemsize // (2 if dtype.kind == "c" else 1)]
