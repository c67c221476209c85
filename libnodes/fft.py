"""The library of Fourier transforms."""

from typing import TYPE_CHECKING, Any

from .nodes.fourier import FFT, IFFT, IRFFT, RFFT
from .nodes.fourier import FOURIER as _FOURIER

__all__ = ["FFT", "IFFT", "IRFFT", "RFFT"]

if TYPE_CHECKING:
    default_implementation: str | None
    environments: Any

_FOURIER.publish(__name__)
