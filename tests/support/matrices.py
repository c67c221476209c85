"""Matrices that are hard to decompose, and a check of their factors."""

import numpy as np

from libnodes import linalg


def gaussian(random, shape, dtype):
    real, imaginary = random.standard_normal((2, *shape))
    return real + 1j * imaginary if np.dtype(dtype).kind == "c" else real


def difficult(m, n, dtype=np.float64, hermitian=False, seed=0):
    """A batch with repeated, clustered, graded and zero values, with structure, and near both ends of the type."""
    random, k = np.random.default_rng([m, n, seed]), min(m, n)
    steps = np.arange(k)
    spectra = [np.ones(k), steps // 2, steps == 0, steps > 0, 1 + 1e-15 * steps, 1 + 1e-9 * steps, (-1.0) ** steps]
    found = [gaussian(random, (m, n), dtype), np.zeros((m, n)), np.ones((m, n)), np.eye(m, n), np.eye(m, n)[::-1]]
    for values in [*spectra, 10.0 ** (-3.0 * steps)]:
        u, v = (np.linalg.qr(gaussian(random, (side, k), dtype)).Q for side in (m, n))
        found.append(u * values @ (u if hermitian else v).conj().T)
    rows, columns = np.ogrid[:m, :n]
    band = np.eye(m, n, -1 if hermitian else 1)
    found += [
        band,
        band + np.eye(m, n) * abs(rows - m // 2),
        band + np.eye(m, n) * (rows % 3),
        1 / (1 + rows + columns),
    ]
    grades = 10.0 ** (-min(8, 140 / max(m, n, 1)) * (rows + columns))
    found += [found[0] * grades, found[0] * grades[::-1, ::-1], band * 1e-170 + np.eye(m, n)]
    found += [random.integers(-1, 2, (m, n)) * (random.random((m, n)) < 0.3), found[0] * (columns % 2)]
    info = np.finfo(dtype)
    found += [x * scale for x in found[0:7:6] for scale in (float(info.max) / 64 / max(m, n, 1), float(info.tiny) * 64)]
    return np.array(found, dtype)


def require_right(node, a, **outputs):
    """Check each matrix separately, so that a failure names it."""
    arrays = {"_a": a, **{f"_{name}": x.get() if hasattr(x, "get") else x for name, x in outputs.items()}}
    bound = 30 * np.finfo(a.dtype).eps * max(4, *a.shape[-2:]) ** 0.5
    for i in range(len(a)):
        error = node.error({name: array[i] for name, array in arrays.items()})
        assert error <= bound, f"{type(node).__name__} of matrix {i} of {a.shape} has the error {error:.2g}"


EIGH, SVD, QR, LU, DET = (kind("judge") for kind in (linalg.Eigh, linalg.Svd, linalg.Qr, linalg.Lu, linalg.Det))
