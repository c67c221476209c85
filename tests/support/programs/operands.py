"""Products of views, of mixed types, and of operands that overlap their results."""

import ml_dtypes
import numpy as np

from .catalogue import B, C, K, L, M, N, array, c128, f64, poison, program


@program((4, 3), (4, 5), (2, 3, 4), (5, 4, 2))
def transposed(a, b, s, t):
    return (
        a.T @ b,
        s @ np.transpose(t, (2, 1, 0)),
        s @ t.transpose(-1, 1, 0),
        np.swapaxes(s, 1, 2) @ a.T,
        s @ np.moveaxis(t, [0, 2], [-1, 0]),
        s.swapaxes(0, 2).T @ b,
        (a.T @ b).T,
        a.T[1:] @ b[:, ::-1].T.T,
    )


@program(array(4, 3, dtype=c128), array(4, 5, dtype=c128), array(4, dtype=c128), (4, 2))
def conjugated(a, b, v, real):
    return (
        a.conj().T @ b,
        np.conj(a.T) @ np.conjugate(b),
        v.conj() @ b,
        b.T @ v.conj(),
        v @ v.conj(),
        v.conj() @ v.conj(),
        real.conj().T @ v,
        a.conj().conj().T @ a,
        a.conjugate(),
    )


@program((7, 8), (8, 9), (2, 1, 8))
def sliced(a, b, t):
    return (
        a[1:6:2, ::-1] @ b[:, 7:2:-2],
        a[:, 2:3] @ b[4:5],
        a[-3:100] @ b[..., -1],
        a[:0] @ b,
        a[:, 5:2] @ b[8:],
        t[1] @ b,
        a[None, 2] @ b[None, :, :1],
        a[::-1][1:3][::-1] @ b,
    )


@program((8, 4), (4, 5), repeat=[[(6, 1), (1, 1)], [(1, 3), (3, 2)]])
def symbolic_slices(a: f64[M, K], b: f64[K, N]):
    return a[1::3] @ b + 1, a[::-2] @ b[::-1], a[::2, ::-1] @ b, a[1:] @ b


@program((3, 4), (4, 5), poison(7, 12), poison(2, 3, 5), array(3, 5, dtype=np.int32), (4,))
def assigned(a, b, c, stack, whole, v):
    c[::-3, 1:11:2] = a @ b
    c[1, :5] = v @ b
    c[2, 3] = v @ v
    c[4:6, 7:] = np.dot(v, b)
    stack[:] = a @ b
    whole[:] = a @ b
    a[::-1, 0] += a @ v


@program((4, 4), (4, 4), (4,), (6, 6))
def overlapping(a, b, v, m):
    a[:] = a @ b
    b[:] = b.T @ b
    v[::-1] = a @ v
    m[1:5, 1:5] = m[:4, :4] @ m[2:, 2:]
    m[:2] = np.einsum("ik,kj->ij", m[4:, :2], m[2:4])
    a[:] = np.einsum("ij->ji", a)


@program((3, 4), (3, 5))
def named_views_follow_their_base(a, b):
    t = a.T
    r = b[::-1]
    first = t @ r
    a[0, 1] = 9.0
    r[0] = 2.0
    return first, t @ b, t + 1, t @ r


@program((4, 4), (4, 4))
def rebinding_writes_nothing(a, b):
    t = a.T
    for _ in range(2):
        t = t @ b
    return t


@program(
    (2, 3, 4),
    (2, 4, 5),
    repeat=[[(1, 3, 4), (6, 4, 5)], [(3, 1, 1), (1, 1, 1)], [(0, 3, 4), (1, 4, 5)], [(2, 3, 0), (2, 0, 5)]],
)
def batches_broadcast_at_run_time(a: f64[B, M, K], b: f64[C, K, N]):
    return a @ b


@program((3, 4), (4, 5), repeat=[[(3, 1), (4, 5)], [(3, 4), (1, 5)], [(3, 0), (1, 5)]])
def sums_broadcast_at_run_time(a: f64[M, K], b: f64[L, N]):
    return np.einsum("ik,kj->ij", a, b)


@program((3, 4), (4, 5), poison(3, 5), repeat=[[(1, 4), (4, 5), poison(3, 5)]])
def results_broadcast_at_run_time(a: f64[M, K], b: f64[L, N], c: f64[B, N]):
    c[:] = a @ b


@program(
    array(3, 4, dtype=np.int32), array(4, 5, dtype=np.float32), array(4, dtype=np.complex64), array(4, 2, dtype=bool)
)
def promoted(ints, singles, complexes, bools):
    return ints @ singles, complexes @ singles, ints @ complexes, singles.T @ bools


@program(
    array(3, 40, dtype=np.int8, low=-128, high=128),
    array(40, 2, dtype=np.uint16, low=60000, high=65536),
    array(3, 3, dtype=bool, low=0, high=2),
    array(2, 2, dtype=np.int64, low=2**61, high=2**62),
    blas=False,
)
def integers_wrap_around(small, natural, bools, large):
    return (
        small @ small.T,
        natural.T @ natural,
        small @ natural,
        bools @ bools,
        large @ large,
        np.einsum("ij->i", bools),
    )


@program(
    array(2, 3000, dtype=np.float16, high=2),
    array(3000, dtype=ml_dtypes.bfloat16, high=2),
    blas=False,
    reference=lambda h, b: (np.full((2, 2), 3000, np.float16), ml_dtypes.bfloat16(3000), np.full(2, 3000, np.float32)),
)
def halves_accumulate_in_single_precision(h, b):
    return h @ h.T, b @ b, h @ b


@program(
    lambda rng: np.array([[np.inf, 1], [np.nan, 2], [3, 4]]),
    lambda rng: np.array([[0.0, 1], [1, -1]]),
    lambda rng: np.array([0.0, 1]),
    reference=np.errstate(invalid="ignore")(lambda a, b, v: (a @ b, a @ v, v @ a.T, a.T.copy())),
)
def not_a_number_spreads(a, b, v):
    return a @ b, a @ v, v @ a.T, np.einsum("ij->ji", a)


@program((6, 6), (6,), poison(4, 6))
def indices_from_the_end(a: f64[N, N], v: f64[N], c: f64[4, N]):
    c[0] = v
    for k in range(1, 4):
        c[k] = a[-k] + a[:, -k - 1] + np.sum(v[-k:])
        c[-k, 0] = v[:-k] @ v[k:]
        v[k:] += a[0, :-k]


@program((3, 4), (4, 5), (3, 5), array(2, 3, 5, dtype=np.float32), (4, 4), (7,))
def accumulated(a, b, c, stack, q, v):
    c += a @ b
    c[::-1, 1:3] -= np.einsum("ik,kj", a, b[:, :2])
    stack += a @ b
    q += q.T @ q
    c.T[:] += (a @ b).T
    c.T[:2] = b.T[:2] @ a.T
    v[2:100] = v[-5:]
    v[0] += v @ v


def _fill(array, value):
    array[:] = value


def _multiply(x, y, out):
    out[:] = x @ y


@program((4, 4), (4, 4), poison(4, 4))
def helpers_write_through_views(a, b, c):
    t = a.T
    _fill(t[1:3], 7.0)
    _fill(b[::-1][0], 2.0)
    _multiply(t, b, c.T)
    _fill(a[0], 3.0)
    return t @ b, t + 0


@program((4, 4), (4, 3), (4,), (4, 4))
def names_are_rebound(a, b, v, q):
    t = a[::-1]
    t[0] = 9.0
    a = a @ b
    t = t * 2
    x = q @ q
    for _ in range(2):
        x[:, ::-1] += q
        x = x @ q
        v = q.T @ v
    return a, t, x, v


@program((4, 4), (4, 4), 0, repeat=[[(4, 4), (4, 4), 1]])
def a_view_outlives_an_early_return(a, b, early):
    t = a.T
    if early > 0:
        return t
    a[0, 1] = 99.0
    return t @ b


@program((4, 6), array(4, 6, order="F"), (4, 2), (3,))
def reshaped(a, f, b, v):
    return (
        a[:, :3].reshape(3, 4) @ b,
        f.reshape(-1, 3) @ v,
        np.reshape(a.T, (6, -1)) @ b,
        np.flip(b, 0).T @ a.ravel()[:4],
    )


@program(array(3, dtype=c128), 2 + 1j, np.complex64(1 - 3j))
def complex_scalars(v, z, single):
    return np.einsum(",i,i", z, v, v), np.dot(single, v)
