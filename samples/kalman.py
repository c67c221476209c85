"""One update of ten thousand Kalman filters, in place. The matrices are small, so each gets a kernel for its shape."""

import dace
import numpy as np

from libnodes import explain, jit

B = dace.symbol("B")
real = dace.float64


@jit
def update(state: real[B, 6], covariance: real[B, 6, 6], measured: real[B, 3], sensor: real[3, 6], noise: real[3, 3]):
    seen = sensor @ covariance
    gain = np.linalg.solve(seen @ sensor.T + noise, seen).mT
    state += np.einsum("bij,bj->bi", gain, measured - state @ sensor.T)
    covariance -= gain @ seen


if __name__ == "__main__":
    normal = np.random.default_rng(0).standard_normal
    root = normal((10_000, 6, 6))
    ours = normal((10_000, 6)), root @ root.mT + np.eye(6), normal((10_000, 3)), normal((3, 6)), np.eye(3)
    numpys = [array.copy() for array in ours]
    update(*ours)
    update.f(*numpys)
    for pair in zip(ours, numpys):
        np.testing.assert_allclose(*pair, atol=1e-10)
    print(explain(update, *ours))
