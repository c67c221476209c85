"""Products inside loops and maps."""

import dace
import numpy as np

from .catalogue import B, K, L, N, f64, poison, program


@program((4, 4), (5, 4, 4))
def in_loops(a: f64[N, N], s: f64[B, N, N]):
    for step in range(s.shape[0]):
        if step != 2:
            a[:] = s[step].T @ a
    for step in range(1, a.shape[0]):
        a[step, :step] = a[:step, :step] @ a[step, :step]


def _in_maps(a, b, c, total, sums):
    c[:] = a @ b.mT
    total += (a @ b.mT).sum(0)
    sums[:] = np.einsum("bik,bik->b", a, a)


@program((6, 3, 4), (6, 5, 4), poison(6, 3, 5), (3, 5), poison(6), reference=_in_maps, blas=False)
def in_maps(a: f64[B, 3, K], b: f64[B, 5, L], c: f64[B, 3, 5], total: f64[3, 5], sums: f64[B]):
    for j in dace.map[0 : a.shape[0]]:
        c[j] = a[j] @ b[j].T
    for j in dace.map[0 : a.shape[0]]:
        total += a[j] @ b[j].T
    for j in dace.map[0 : a.shape[0]]:
        sums[j] = np.vdot(a[j], a[j])


@program((5, 3, 3), (3, 3), reference=lambda a, b: a.__setitem__(..., a @ b @ b), blas=False)
def scratch_in_a_map(a, b):
    for j in dace.map[0:5]:
        a[j] = np.einsum("ij,jk,kl->il", a[j], b, b)
