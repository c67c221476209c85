"""The candidates of top-p sampling: a sort, a scan, and a selection whose length depends on the data."""

import numpy as np

from libnodes import jit


@jit
def candidates(probabilities, p):
    falling = np.sort(probabilities, axis=-1)[:, ::-1]
    kept = np.cumsum(falling, axis=-1) - falling < p
    return falling[kept], kept.sum(axis=-1)


if __name__ == "__main__":
    probabilities = np.random.default_rng(0).dirichlet(np.full(32_000, 0.01), size=20)
    values, counts = candidates(probabilities, 0.9)
    for pair in zip((values, counts), candidates.f(probabilities, 0.9)):
        np.testing.assert_array_equal(*pair)
    print(f"kept {len(values)} of {probabilities.size} tokens; in each row {counts}")
