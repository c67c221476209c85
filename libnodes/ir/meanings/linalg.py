"""The meanings of the nodes in `libnodes.linalg`. They do not need SciPy."""

from __future__ import annotations

from typing import Any

import numpy as np

from .table import evaluates

evaluates("Solve")(lambda output, a, b: np.linalg.solve(a, b))
evaluates("Inv")(lambda output, a: np.linalg.inv(a))
evaluates("Cholesky")(lambda output, a, upper: np.linalg.cholesky(a, upper=upper))


@evaluates("Eigh")
def _eigh(output: Any, a: np.ndarray, upper: bool) -> Any:
    return (np.linalg.eigh if isinstance(output, tuple) else np.linalg.eigvalsh)(a, "U" if upper else "L")


@evaluates("Svd")
def _svd(output: Any, a: np.ndarray, full_matrices: bool) -> Any:
    if not isinstance(output, tuple):
        return np.linalg.svdvals(a)
    if min(a.shape[-2:]) > 2 and np.isinf(a).any():  # NumPy may never return for such a matrix.
        raise np.linalg.LinAlgError("SVD did not converge")
    u, s, vh = np.linalg.svd(a, full_matrices)
    return s, u, vh


@evaluates("Qr")
def _qr(output: Any, a: np.ndarray, mode: Any) -> Any:
    if mode == "raw":
        reflectors, tau = np.linalg.qr(a, "raw")
        return reflectors.mT, tau
    return np.linalg.qr(a, mode)[::-1] if isinstance(output, tuple) else np.linalg.qr(a, "r")


@evaluates("Det")
def _det(output: Any, a: np.ndarray) -> Any:
    return np.linalg.slogdet(a)[::-1] if isinstance(output, tuple) else np.linalg.det(a)


@evaluates("Lu")
def lu(output: Any, a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    factors, pivots = _precise(a), np.zeros((*a.shape[:-2], min(a.shape[-2:])), np.int32)
    for index in np.ndindex(a.shape[:-2]):
        matrix = factors[index]
        for k in range(pivots.shape[-1]):
            pivots[index][k] = row = k + int(np.argmax(abs(matrix[k:, k].real) + abs(matrix[k:, k].imag)))
            matrix[[k, row]] = matrix[[row, k]]
            matrix[k + 1 :, k] /= matrix[k, k] or 1
            matrix[k + 1 :, k + 1 :] -= np.outer(matrix[k + 1 :, k], matrix[k, k + 1 :])
    return factors, pivots


@evaluates("TriangularSolve")
def triangular_solve(
    output: Any, a: np.ndarray, b: np.ndarray, lower: bool, trans: str, unit_diagonal: bool, raises: bool
) -> np.ndarray:
    if b.ndim == 1:
        return triangular_solve(output, a, b[:, None], lower, trans, unit_diagonal, raises)[..., 0]
    a, is_lower, order = {"N": a, "T": a.mT, "C": a.mT.conj()}[trans], lower == (trans == "N"), a.shape[-1]
    x = _precise(np.broadcast_to(b, np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) + b.shape[-2:]), a)
    if raises and not unit_diagonal and x.size and not np.diagonal(a, 0, -2, -1).all():
        raise np.linalg.LinAlgError("singular matrix: there is a zero on the diagonal")
    for k in range(order) if is_lower else reversed(range(order)):
        rest = slice(k + 1, order) if is_lower else slice(k)
        x[..., k, :] /= 1 if unit_diagonal else a[..., k, k, None]
        x[..., rest, :] -= a[..., rest, k, None] * x[..., None, k, :]
    return x


@evaluates("LuSolve")
def lu_solve(output: Any, a: np.ndarray, b: np.ndarray, pivots: np.ndarray, trans: str) -> np.ndarray:
    if b.ndim == 1:
        return lu_solve(output, a, b[:, None], pivots, trans)[..., 0]
    batch, order = np.broadcast_shapes(a.shape[:-2], b.shape[:-2], pivots.shape[:-1]), a.shape[-1]
    x, pivots = _precise(np.broadcast_to(b, batch + b.shape[-2:]), a), np.broadcast_to(pivots, (*batch, order))
    if not x.size:
        return x
    if ((pivots < 0) | (pivots >= order)).any():
        raise ValueError("a pivot names a row that the matrix does not have")

    def exchange(steps: Any) -> None:
        for index in np.ndindex(batch):
            for k in steps:
                x[index][[k, pivots[index][k]]] = x[index][[pivots[index][k], k]]

    exchange(range(order) if trans == "N" else ())
    for lower in (True, False) if trans == "N" else (False, True):
        x = triangular_solve(None, a, x, lower, trans, unit_diagonal=lower, raises=False)
    exchange(() if trans == "N" else range(order)[::-1])
    return x


def _precise(array: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """A copy in double precision, which is complex if any of the arrays is."""
    return np.array(array, np.result_type(array, *others, np.float64), order="C")
