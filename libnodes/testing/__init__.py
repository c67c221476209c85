"""Checks for tests: of the environment that a graph uses, and of an implementation against NumPy."""

from .attention import attention_cases
from .cases import Array, Case
from .conformance import assert_conforms, assert_used_environment, failures
from .elementwise import elementwise_cases
from .fourier import fft_cases
from .fusion import fusion_cases
from .linalg import linalg_cases
from .primitives import primitive_cases
from .products import product_cases
from .sparse import sparse_cases

__all__ = [
    "Array",
    "Case",
    "assert_conforms",
    "assert_used_environment",
    "attention_cases",
    "elementwise_cases",
    "failures",
    "fft_cases",
    "fusion_cases",
    "linalg_cases",
    "primitive_cases",
    "product_cases",
    "sparse_cases",
]
