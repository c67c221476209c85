"""The table of programs, and the makers of their arguments."""

import dace
import numpy as np

B, C, K, L, M, N, i = (dace.symbol(name) for name in "BCKLMNi")
f64, c128 = dace.float64, np.complex128
#: The function, the makers of its arguments, and whether a BLAS must be used for it.
PROGRAMS = {}


def array(*shape, dtype=np.float64, order="C", low=1, high=6):
    def make(rng):
        real, imaginary = rng.integers(low, high, (2, *shape))
        return np.array(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real, dtype, order=order)

    return make


def poison(*shape):
    return lambda rng: np.full(shape, np.nan)


def program(*specs, blas=True, reference=None, repeat=()):
    """A spec is a shape, a maker or a constant. `repeat` holds further lists of specs for the same binary."""

    def register(function):
        PROGRAMS[function.__name__] = (function, reference or function, [specs, *repeat], blas)
        return function

    return register


def arguments(specs):
    rng = np.random.default_rng(3)
    return [array(*s)(rng) if isinstance(s, tuple) else s(rng) if callable(s) else s for s in specs]
