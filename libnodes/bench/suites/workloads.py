"""Twelve programs as a user of NumPy would write them. Each gives one array, so that it can be checked."""

from __future__ import annotations

from typing import Any

import numpy as np


def transformer_block(x: Any, wq: Any, wk: Any, wv: Any, wo: Any, w1: Any, b1: Any, w2: Any, b2: Any) -> Any:
    queries = np.einsum("bte,ehd->bhtd", x, wq, optimize=True)
    keys = np.einsum("bte,ehd->bhtd", x, wk, optimize=True)
    values = np.einsum("bte,ehd->bhtd", x, wv, optimize=True)
    scores = queries @ keys.swapaxes(-1, -2) / np.sqrt(np.float32(queries.shape[-1]))
    visible = np.tril(np.ones((x.shape[1], x.shape[1]), dtype=np.bool_))
    masked = np.where(visible, scores, -np.inf)
    raised = np.exp(masked - masked.max(axis=-1, keepdims=True))
    weights = raised / raised.sum(axis=-1, keepdims=True)
    y = x + np.einsum("bhtd,hde->bte", weights @ values, wo, optimize=True)
    return y + np.maximum(y @ w1 + b1, 0) @ w2 + b2


def ao2mo(integrals: Any, c: Any) -> Any:
    return np.einsum("pqrs,pi,qj,rk,sl->ijkl", integrals, c, c, c, c, optimize=True)


def mp2(ovov: Any, occupied: Any, virtual: Any) -> Any:
    i, a = occupied[:, None, None, None], virtual[None, :, None, None]
    amplitudes = ovov / (i - a + occupied[None, None, :, None] - virtual[None, None, None, :])
    return 2 * np.einsum("iajb,iajb->", amplitudes, ovov) - np.einsum("iajb,ibja->", amplitudes, ovov)


def ccd_term(oovv: Any, t2: Any, residual: Any) -> Any:
    ring = np.einsum("klcd,ikac,jlbd->ijab", oovv, t2, t2, optimize=True)
    return residual + ring - ring.transpose(1, 0, 2, 3)


def dmrg_heff(left: Any, mpo: Any, right: Any, psi: Any) -> Any:
    return np.einsum("awx,wvst,bvy,xty->asb", left, mpo, right, psi, optimize=("optimal", 2**30))


def sem_laplace(u: Any, d: Any, geometry: Any) -> Any:
    along_r = geometry * np.einsum("il,eljk->eijk", d, u, optimize=True)
    along_s = geometry * np.einsum("jl,eilk->eijk", d, u, optimize=True)
    along_t = geometry * np.einsum("kl,eijl->eijk", d, u, optimize=True)
    return (
        np.einsum("li,eljk->eijk", d, along_r, optimize=True)
        + np.einsum("lj,eilk->eijk", d, along_s, optimize=True)
        + np.einsum("lk,eijl->eijk", d, along_t, optimize=True)
    )


def topp_cumsum(probabilities: Any) -> Any:
    return np.cumsum(probabilities, axis=-1)


def topp_extract(probabilities: Any) -> Any:
    return probabilities[probabilities > 1e-4]


def topp(probabilities: Any) -> Any:
    falling = np.sort(probabilities, axis=-1)[:, ::-1]
    return falling[np.cumsum(falling, axis=-1) - falling < 0.9]


def kalman(x: Any, p: Any, z: Any, h: Any, r: Any) -> Any:
    """The new covariance, with the new state added to each row."""
    gain = np.linalg.solve(h @ p @ h.T + r, h @ p).mT
    state = x + np.einsum("bij,bj->bi", gain, z - x @ h.T)
    return (np.eye(6, dtype=p.dtype) - gain @ h) @ p + state[:, None, :]


def cg(a: Any, b: Any) -> Any:
    x = np.zeros_like(b)
    r = b - a @ x
    p = r.copy()
    squared = r @ r
    for _ in range(200):
        image = a @ p
        step = squared / np.dot(p, image)
        x += step * p
        r -= step * image
        latest = r @ r
        if np.sqrt(latest) < 1e-10:
            break
        p = r + (latest / squared) * p
        squared = latest
    return x


def power_iteration(a: Any, b: Any) -> Any:
    v = b / np.linalg.norm(b)
    for _ in range(50):
        w = a @ v
        v = w / np.linalg.norm(w)
    return v @ a @ v
