"""Views, new arrays, and copies in another arrangement. The oracle also compares which arrays share memory."""

from support.spelling_cases import SETTINGS, cases, check, check_refused


@cases("""
    a.T, t.mT, np.transpose(t, (1, 2, 0)), t.swapaxes(0, -1), np.moveaxis(t, (0, 1), (2, 0)), np.rollaxis(t, 2, 1)
    np.rollaxis(t, 0, 3), np.rollaxis(t, 0, -1)
    np.transpose(t, (0, 1))
    np.flip(a), np.flip(t, (0, 2)), np.fliplr(a), np.flipud(v), np.flip(z)
    np.fliplr(v)
    [np.rot90(t, turns, (2, 0)) for turns in range(-1, 4)], np.rot90(a)
    np.rot90(v)
    np.expand_dims(a, (0, -1)), a[:, None].squeeze(1)
    a.squeeze(0)
    np.atleast_1d(z), np.atleast_2d(v, x, t), np.atleast_3d(z, v, a), np.atleast_1d([x, 1])
    np.broadcast_to(v, (2, len(v))), np.broadcast_arrays(a, v, u[:, None]), np.broadcast_shapes(a.shape, (n, 1, 1))
    np.broadcast_to(v, a.shape)[0] = 1
    np.broadcast_to(a, v.shape)
    a.reshape(-1), np.ravel(t), a.flatten("F"), np.ravel(a.T, "K"), z.reshape(1, 1)
    t.reshape(len(t), -1), a.reshape(a.shape[::-1], order="F"), v.reshape(-1, 1)
    np.reshape(a, (5, 7))
    a.reshape(-1, -1)
    c = a.reshape(a.size); c[:1] = 7; c
    c = a.ravel(); c[:1] = 7; c
    a.real, a.imag, np.real(x), a.view(), a.conj(), a.copy(), np.copy(a.T).ravel("K")
    a.shape, a.ndim, a.size, a.nbytes, a.itemsize, np.size(a, 1), np.shape(x)
    np.diag(a), np.diag(a, 1), np.diagonal(t, -1, 2, 0), np.linalg.diagonal(t, offset=n), a.diagonal(9)
    np.diag(a)[0] = 1
    np.diag(t)
    np.split(v, [1, 3]), np.array_split(a, 3, 1), np.array_split(v, 5), np.split(a, [])
    np.split(v, 2), np.hsplit(a, 2), np.dsplit(t, n)
    np.vsplit(a, [1]), np.hsplit(v, [n])
    np.vsplit(v, 1)
    np.array_split(v, 0)
    np.split(v, 2)[1][...] = 5
    np.lib.stride_tricks.sliding_window_view(a, (1, 2)), np.lib.stride_tricks.sliding_window_view(t, n, -1)
    np.lib.stride_tricks.sliding_window_view(v, 9)
""")
def test_views(case):
    check(case)


@cases("""
    np.zeros(a.shape, a.dtype), np.ones((n, 2), order="F"), np.zeros_like(a), np.ones_like(a, bool, shape=n)
    np.full(n, x), np.full(a.shape, v), np.full_like(a, x), np.full((), n), np.empty_like(a).shape
    np.full(2, 300 * n, np.int8)
    np.zeros(back)
    np.array(x, copy=False)
    np.zeros(3, order=None), np.arange(z.real), np.ndarray((n, 3), int).shape
    np.array(a), np.asarray(a), np.array(v, ndmin=3), np.asarray(a, complex), np.array([[1, x], [n, 0]])
    np.array([v, w])
    np.ascontiguousarray(a.T), np.asfortranarray(a.T), np.ascontiguousarray(z), a.astype(a.dtype, copy=False)
    np.array(a, complex, copy=False)
    np.array([v, [1]])
    a.astype(np.int8, casting="safe")
    a.fill(n)
    a.fill(v)
    np.arange(len(v)), np.arange(n, 9, 3), np.arange(len(u), back, -2), np.arange(5, n)
    np.arange(3, dtype=a.real.dtype)
    np.arange(x), np.arange(0, x, 0.25), np.arange(x, -1, -0.5, dtype=np.float32), np.arange(stop=n)
    np.arange(1, stop=4)
    np.arange(1, 5, step=n), np.arange(start=1, stop=5), np.arange(1, 7, 2, np.int8)
    np.arange(1, n, 0)
    np.arange(np.True_, 5, dtype=float), np.arange(np.int8(n) > 0, 4), np.arange(0, 3, np.True_), np.arange(np.True_)
    np.arange(np.False_, np.True_)
    np.arange(np.uint8(5), np.uint8(n)), np.arange(np.int8(-100), np.int8(100), 50), np.arange(np.uint8(n), 1, -1)
    np.linspace(0, x, 5), np.linspace(z, 2, len(v)), np.linspace(1, 9, n, False, True), np.linspace(x, x, 3)
    np.linspace(v, w, 3, axis=1), np.linspace(0, u, 4, retstep=True), np.linspace(-x, 9, 7, dtype=int)
    np.linspace(0, x, 1, retstep=True), np.linspace(0, x, 0), np.linspace(0, 1j * x, 3)
    np.linspace(0, 1, back)
    np.linspace(0, 1, x)
    np.logspace(0, x, 4), np.logspace(v / 4, 1, 3, base=n), np.logspace(0, 2, 3, dtype=np.float32)
    np.geomspace(1, x, 4), np.geomspace(-x, -99, 3, False), np.geomspace(abs(v) + 1, 5, 3, axis=1)
    np.geomspace(1j, x, 3)
    np.geomspace(0, x)
    np.eye(len(v)), np.eye(n, 4, back, a.dtype), np.identity(n, int), np.tri(len(u), len(v), n), np.tri(back, 2)
    np.eye(back)
    np.mgrid[0:n, 1:6:2], np.mgrid[: len(v)], np.mgrid[0:x:3j], np.mgrid[0:1:0.25, 0:x:2j], np.mgrid[0:x:1j]
    np.ogrid[: len(u), : len(v)], np.ogrid[0:x:3j, 4:0:-1], np.ogrid[1:5], np.mgrid[0:n,]
    np.mgrid[n:0, 0:2]
    np.indices(a.shape), np.indices((n, 3), np.int8, sparse=True), np.indices(())
    np.r_[v, 0, w], np.r_[x, 1:4, v], np.r_[a, b], np.r_[0:1:3j, [n]], np.r_[n]
    np.c_[v, w], np.c_[a, u], np.c_[n, x], np.c_[0:2, 2:4]
    np.meshgrid(u, v), np.meshgrid(u, v, a, indexing="ij"), np.meshgrid(v), np.meshgrid(u, x, sparse=True)
    np.meshgrid(u, v, copy=False)
    np.vander(v), np.vander(v, 3, increasing=True), np.vander(v, 0)
""")
def test_new_arrays(case):
    check(case)


@cases("""
    np.tril(a), np.triu(t, 1), np.tril(v, back), np.triu(a.T, -9), np.tril(mask)
    np.diag(v), np.diag(v, back), np.diagflat(a, 2)
    np.fill_diagonal(a, 3), np.fill_diagonal(s, v), np.fill_diagonal(b, [1, 2])
    np.fill_diagonal(s, u)
    np.fill_diagonal(t, 1)
    c = np.zeros((3, 3, 3)); np.fill_diagonal(c, x); c
    np.triu_indices(len(v)), np.tril_indices(len(u), back, len(v)), np.triu_indices(n, 1, 5), np.tril_indices_from(a, 1)
    np.diag_indices(len(v)), np.diag_indices_from(s), s[np.triu_indices_from(s, 1)]
    np.concatenate([a, b]), np.concat((a, g, mask), -1), np.concatenate([a, v, 1], None), np.concatenate([v])
    np.concatenate([v, [n, 2]]), np.concatenate([v, u], dtype=complex), np.concatenate([a[:1], a[1:]], out=b)
    np.concatenate([a, s], 1)
    np.concatenate([a, v])
    np.concatenate([z, z])
    np.concatenate([])
    np.concatenate([g, g], dtype=int)
    np.concatenate([v[keep], w[v != 0]])
    np.stack([a, b], 1), np.stack([x, z]), np.stack((v, w), -1), np.dstack([a, b]), np.dstack([v, w])
    np.stack([u, v])
    np.hstack([v, x, u]), np.hstack([a, b]), np.vstack([a, v]), np.column_stack([u, a]), np.column_stack([z, x])
    np.append(a, 1), np.append(a, [v], 0), np.append([], v)
    np.block([[a, u[:, None]], [v, 1]]), np.block([v, x]), np.block(a), np.block([[[x]]])
    np.block([[a], b])
    np.delete(v, 1), np.delete(a, back, 1), np.delete(a, 0), np.delete(t, slice(1, None), 2)
    np.delete(v, slice(None, None, 2))
    np.delete(v, [0, -1, 0]), np.delete(a, keep, 1), np.delete(a, at, 1), np.delete(v, [])
    np.delete(v, 9)
    np.delete(v, True)
    np.insert(v, 1, 7), np.insert(a, back, u, 1), np.insert(a, 0, [1, 2]), np.insert(a, n, 5, 0), np.insert(a, 0, b, 0)
    np.insert(v, len(v), w), np.insert(a, 1, a.T, 1), np.insert(a, [1], b, 1)
    np.insert(v, 9, 0)
    np.repeat(a, 2), a.repeat(n, 0), np.repeat(t, 3, 1), np.repeat(x, 3), np.repeat(v, 0), np.repeat(v, len(u))
    np.repeat(t, abs(at), 0), np.repeat(a, [2], 1), np.repeat(v, keep)
    np.repeat(v, [1, 0, 2, 1])
    np.repeat(t, at, 0)
    np.tile(a, 2), np.tile(v, (n, 1, 2)), np.tile(t, (2, 1)), np.tile(x, 2), np.tile(a, 1), np.tile(v, 0)
    np.roll(a, 1), np.roll(a, back, 0), np.roll(t, (7, -2), (2, 1)), np.roll(a, n, (0, 1)), np.roll(a, (1, 2), 1)
    np.roll(v, 0), np.roll(v, at[0]), np.roll(x, 1), np.roll(v, x), np.repeat(v, x)
    np.roll(a, (1, 2, 3), (0, 1))
    np.pad(a, 1), np.pad(a, ((0, n), (3, 1)), constant_values=x), np.pad(v, (1, 2), constant_values=(4, 5))
    np.pad(a, [[1], [2]], constant_values=((1, 2), (3, 4))), np.pad(a, {-1: (1, 2)}), np.pad(a, 1, "empty").shape
    [np.pad(a, (1, 2), mode) for mode in ("edge", "wrap", "reflect", "symmetric")]
    [np.pad(v, (9, 14), mode) for mode in ("edge", "wrap", "reflect", "symmetric")]
    np.pad(a, ((0, 0), (1, 1)), "wrap")
    np.pad(a, back)
    np.pad(a, 1.5)
    np.pad(a, (1, 2, 3))
    np.sort(a), np.sort(a, None), np.argsort(t, 0, kind="stable"), b.sort(0)
    np.sort(z)
    np.sort(a, kind="best")
""")
def test_copies(case):
    check(case)


@cases("""
    a.tolist(), z.tolist(), np.unstack(a, axis=1), np.unstack(v), np.concatenate(t), np.stack(a), a.squeeze()
    a.strides, t.T.strides, t[:, ::2].strides
    np.split(v, at), np.repeat(v, at[:1]), np.polyval(v, x), np.polyval(v, z)
    np.repeat(v, back)
    np.gradient(v, np.arange(len(v)) ** 1.5), np.gradient(a, np.arange(len(u)) ** 2, axis=0, edge_order=2)
    a.flat[1], a.flat[1:], a.flat[[0, back]], a.flat[n], t.T.flat[-7], z.flat[0], a.flat[mask.ravel()]
    a.flat[99]
    g.view(np.int64), (g + 1j).view(float), np.tile(g, 2).view(complex) + 1, np.float32(x).view(np.uint32)
""")
def test_fixed_sizes(case):
    check(case, [SETTINGS[0], SETTINGS[2]])


@cases("""
    np.pad(a, 1, "median")
    np.pad(a, 1, "reflect", reflect_type="odd")
    np.fill_diagonal(np.zeros((9, 2)), 1, wrap=True)
    np.r_["0,2", v, w]
    np.insert(v, [0, 2], 1)
    np.lib.stride_tricks.sliding_window_view(v, 2, writeable=True)
    np.zeros(2000).tolist()
    np.broadcast_arrays(a, v)[1][0] = 1
    np.negative(1, out=np.meshgrid(u, v, copy=False)[0])
    a[:1].strides
    a[:, keep].strides
    a.flat[0] = 1
    sum(a.flat)
""")
def test_refused_shapes(case):
    check_refused(case)
