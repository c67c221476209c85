"""Each of NumPy's ways to write a product."""

import numpy as np

from .catalogue import K, M, N, array, c128, f64, i, poison, program


@program((3, 4), (4, 5), (4,), (2, 6, 4, 5))
def matmul_of_all_ranks(a, b, v, s):
    return a @ b, np.matmul(a, v), v @ b, v @ v, a @ s, v @ s, s.mT @ v, np.linalg.matmul(a, b)


@program((2, 3, 4), (5, 4, 6), (4,), (3, 4), 2.5)
def dot_of_all_ranks(a, b, v, m, x):
    return np.dot(a, b), np.dot(a, v), v.dot(b), m.dot(v), np.dot(v, v), np.dot(x, m), np.dot(m, 2), m.T.dot(m)


@program((2, 3, 4), (3, 4, 5), (4, 3))
def tensordots(a, b, m):
    return (
        np.tensordot(a, b),
        np.tensordot(a, m, 1),
        np.tensordot(m, m, axes=0),
        np.tensordot(a, m, axes=([-1, 1], [0, 1])),
        np.tensordot(a, b, (1, 0)),
        np.linalg.tensordot(m, m, axes=2),
    )


@program((2, 3, 4), (5, 4), (3,), (2, 2))
def inner_outer_and_kron(a, b, v, m):
    return np.inner(a, b), np.inner(v, v), np.outer(v, b), np.outer(b.T, v), np.kron(m, b), np.kron(v, a), np.kron(v, v)


@program(array(3, 4, dtype=c128), array(3, 4, dtype=c128), array(4, 3, dtype=c128), array(4, dtype=c128))
def conjugating_products(a, b, t, v):
    return (
        np.vdot(a, b),
        np.vdot(a, t),
        np.vdot(t.T, t),
        np.vdot(v[::-1], v),
        np.vecdot(a, v),
        np.vecdot(a, b, axis=0),
        np.matvec(a, v),
        np.vecmat(v, t),
    )


@program((4, 4), (3, 5), (3, 2, 4), array(3, 3, dtype=np.int8, low=100, high=127), blas=False)
def traces(a, w, t, small):
    return (
        np.trace(a),
        np.trace(w, 1),
        w.trace(offset=-2),
        np.trace(w, 7),
        np.trace(t, 0, -1, 0),
        np.linalg.trace(t),
        np.trace(small),
        np.trace(small, dtype=np.float32),
    )


@program((3, 5), blas=False, repeat=[[(6, 2)], [(4, 1)]])
def symbolic_traces(a: f64[M, N]):
    return np.trace(a), np.trace(a, 2)


@program((3, 4), (4, 5), (5, 2), (3,), (2,))
def chains(a, b, c, u, v):
    return (
        np.linalg.multi_dot([a, b, c]),
        np.linalg.multi_dot((u, a, b, c, v)),
        np.linalg.multi_dot([np.transpose(a), u]),
    )


@program((3, 4), (4, 5), (2, 3, 4), (4, 4), 3.0)
def einsum_notations(a, b, t, q, x):
    return (
        np.einsum("ik,kj", a, b),
        np.einsum(" I k , k B ", a, b),
        np.einsum("...k,kj->j...", t, b),
        np.einsum(a, [0, 1], b, [1, 30], [30, 0]),
        np.einsum(t, [..., 1], b, [1, 0]),
        np.einsum(",ik,kj,->ij", x, a, b, 2),
        np.einsum("kk,ik,kj->ijk", q, a, b),
        np.einsum("bik,kj->j", t, b),
        np.einsum("ik,jk", a, a),
        np.einsum("ik,kl,lj->ij", a, q, b, optimize=["einsum_path", (1, 2), (0, 1)]),
        np.einsum("ik,kl,lj->ij", a, q, b, optimize=("optimal", 2**20)),
    )


@program((3, 4), (4, 5))
def letters_that_are_symbols(a: f64[i, K], b: f64[K, N]):
    return np.einsum("Ki,iN->NK", a, b)


@program((3, 4), (4, 5), (4,), poison(3, 5), poison(5, 3), poison(2, 3, 5), poison(3), poison(4, 4), poison(6, 11))
def outputs(a, b, v, c, t, stack, y, square, wide):
    np.matmul(a, b, out=c)
    np.einsum("ik,kj->ij", a, b, out=t.T)
    np.matmul(a, b, stack)
    np.dot(a, v, y)
    np.outer(v, v, out=square)
    np.matmul(a, b, out=wide[::-2, 1::2])


@program(array(3, 4, dtype=np.float32), array(4, 5, dtype=np.float32), (4, 5), poison(3, 5), poison(3, 5))
def types_on_request(a, b, d, c, e):
    np.matmul(a, b, out=c)
    np.einsum("ik,kj->ij", a, b, out=e)
    return (
        np.matmul(a, d, dtype=np.float32),
        np.einsum("ik,kj", a, b, dtype=complex),
        np.einsum("ik,kj", a, d, dtype="float32", casting="same_kind"),
    )


@program((3, 4), (4, 4), (2, 6, 4))
def in_place(a, q, s):
    a @= q
    s[1, ::2] @= q.T
    q @= q
