"""A coupled-cluster contraction under each implementation on this machine, checked against NumPy."""

import time

import dace
import numpy as np

from libnodes import available, blas, change_default, explain

OCCUPIED, VIRTUAL = dace.symbol("OCCUPIED"), dace.symbol("VIRTUAL")
Amplitudes = dace.float64[OCCUPIED, OCCUPIED, VIRTUAL, VIRTUAL]


@dace.program
def ring(t2: Amplitudes, w: dace.float64[OCCUPIED, VIRTUAL, VIRTUAL, OCCUPIED], out: Amplitudes):
    out[:] = np.einsum("ikac,kbcj->ijab", t2, w, optimize=True)


def milliseconds(function, *arguments):
    """The best of a few calls; the first, which compiles, is not among them."""
    times = []
    for _ in range(6):
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return 1e3 * min(times[1:])


def main():
    rng = np.random.default_rng(0)
    t2, w = rng.random((16, 16, 64, 64)), rng.random((16, 64, 64, 16))
    expected = np.empty_like(t2)
    print(explain(ring, t2, w, expected))
    print(f"{'NumPy':10}{milliseconds(ring.f, t2, w, expected):8.1f} ms")
    for name in available(blas):
        out = np.full_like(t2, np.nan)
        with change_default(blas, name):
            taken = milliseconds(ring, t2, w, out)
        np.testing.assert_allclose(out, expected, rtol=1e-12)
        print(f"{name:10}{taken:8.1f} ms   equal to NumPy")


if __name__ == "__main__":
    main()
