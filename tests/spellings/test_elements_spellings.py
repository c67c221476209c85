"""Ufuncs with their options, the other functions of elements, and the calls that take indices or masks."""

from support.spelling_cases import SETTINGS, cases, check, check_refused

SPECIAL = "c = np.array([np.nan, np.inf, -np.inf, 0, -0.0, x, -2.5, 1e30], a.dtype); "


@cases("""
    np.add(a, v, out=b), np.negative(a, a), np.multiply(a, 2, out=(b,))
    np.add(a, 1, out=b, where=mask), np.subtract(v, w, out=a, where=keep), np.add(a, 1, out=a, where=n > 5)
    np.add(a[:, ::-1], b, out=a)
    np.add(a, b, dtype=np.complex128), np.multiply(mask, n, dtype=np.float32)
    np.add(a, x, out=b)
    np.add(g, x, out=b, casting="unsafe").dtype
    np.add(a, g, casting="no")
    np.add(a, b, out=v)
    np.add(a, b, out=np.broadcast_to(v, a.shape))
    np.divmod(a, 3, out=(a, b))
    np.add.at(v, at, 2), np.multiply.at(a, (slice(None), [0, 0]), 2), np.negative.at(w, [0, 0, 1])
    np.add.at(v, [0, 99], 1)
    c = v + 1j; c.real[at] = 7; c.imag[[0, 0]] = [1, x]; np.add.at(c.imag, [1, 1], n); np.put(c.real, [1], 3); c
    g.view(np.int64)[:, at] = 1; np.add.at(g.view(np.uint64), (0, [1, 1]), 1)
    np.not_equal(a, 0, out=a, where=mask), np.not_equal(a, 0, out=b, where=keep)
    c = v.copy(); np.not_equal(c[:1], 0, out=c[1:2], where=keep[:1]); c
    np.where(mask, a, b), np.where(keep, a, 0), np.where(a, x, n), np.where(mask, g, v), np.where(n > 1, x, 0)
    np.where(mask), np.where(v), np.nonzero(t), np.flatnonzero(a), np.argwhere(t), np.argwhere(z)
    np.where(mask, a)
    np.where(mask, a, u)
    np.select([mask, keep], [a, 1], x), np.select([a != 0], [n]), np.select([n > 1], [x])
    np.select([g], [a])
    np.select([mask], [a, b])
    np.choose(mask, [a, 5]), np.choose(at, [1, x, n], mode="wrap"), at.choose([at, 7], mode="clip")
    np.choose(n, [a, b, v])
    np.choose(at, [1, 2])
    np.clip(a, -2, 3), a.clip(v, x), np.clip(a, None, n), a.clip(min=1), np.clip(a, max=b), np.clip(x, 0, 1), a.clip()
    np.clip(a, -99999 * n, 99999), np.clip(a, 3, 1), np.clip(a, 0, 2, out=b)
    np.clip(a, 99999, None)
    np.clip(a, 0, x, out=b)
    np.clip(a, 1)
    np.isclose(a, b), np.isclose(a, a * (1 + 1e-6)), np.isclose(a, 1, atol=x), np.isclose(x, n, 0.2)
    np.isclose(a, v, g)
    np.allclose(a, a), np.allclose(a, b), np.allclose(x, n)
    np.array_equal(a, a + 0), np.array_equal(a, b), np.array_equal(u, v), np.array_equal(a, v), np.array_equal(v, v[:2])
    np.round(a), a.round(1), np.around(a * 7, -1), np.round(z, n), np.round(x, 1), np.round(mask), np.round(a, out=b)
    np.round(a, x)
    np.isreal(a), np.iscomplex(a), np.isreal(x), np.angle(a), np.angle(z, deg=True), np.sinc(a), np.sinc(0 * x)
    np.fix(a), np.isposinf(a), np.isneginf(x), np.nan_to_num(a)
    np.copyto(a, v), np.copyto(b, 3, where=mask), np.copyto(w, v[None, ::-1])
    np.copyto(a, x)
    np.copyto(a, g)
    np.copyto(a, 99999 * n)
    np.copyto(v, a)
    np.putmask(a, mask, 3), np.putmask(b, mask, [1, 2]), np.putmask(s, s != 0, u), np.putmask(v, keep, w)
    np.putmask(a, mask.T, b)
    np.putmask(a, keep, 1)
    np.place(a, mask, [1, 2]), np.place(b, mask, 0), np.place(v, keep, w)
    np.place(a, mask, [])
    np.result_type(a, x), np.result_type(a, g, n), np.promote_types(a.dtype, "i4"), np.can_cast(a, np.float32)
    np.issubdtype(a.dtype, np.floating), np.iscomplexobj(a), np.isrealobj(x), np.iscomplexobj([x, 1j])
    np.finfo(a.dtype).eps
    np.iinfo(a.dtype).max
""")
def test_elements(case):
    check(case)


@cases("""
    np.nan_to_num(c), np.nan_to_num(c, nan=x, posinf=9, neginf=-9), np.nan_to_num(c[0]), np.nan_to_num(c + 1j * c[::-1])
    np.nan_to_num(c, copy=False), c
    np.isclose(c, c[:, None]), np.isclose(c, c, equal_nan=True), np.array_equal(c, c), np.array_equal(c, c, True)
    np.clip(c, -1, 1), np.clip(1, c, 2), np.clip(1, 0, c), np.round(c, 1), np.isposinf(c), np.isneginf(c)
    np.searchsorted(np.sort(c), c), np.searchsorted(np.sort(c), c, "right"), np.isin(c, c), np.digitize(c, [0, 1])
    np.interp(c, [-1, 0, 2], [1, np.inf, 3]), np.interp(c, [0], [1]), np.interp(c, [0, 0, 2], [1, 2, 5])
    np.convolve(c[3:], c[1:2]), np.convolve(c[5:], c[[5, 1]]), np.convolve(c[5:7], c[[1, 5]], "same")
""")
def test_special_values(case):
    check(SPECIAL + case, SETTINGS[:2])


@cases("""
    np.take(a, at), a.take([[0, 1], [-1, 0]], 1), np.take(t, back, 2), np.take(v, n), np.take(a, [], 0), np.take(z, 0)
    np.take(t, at * 9, 1, mode="wrap"), np.take(v, at * 9, mode="clip"), np.take(v, keep)
    np.take(v, [0, 9])
    np.take(a, at * 9, 0)
    np.take(v, g)
    np.take(a, np.argsort(keep), 1, out=b)
    np.take_along_axis(a, np.argsort(g), 1), np.take_along_axis(a, at[None]), np.take_along_axis(a, at, None)
    np.take_along_axis(v[None], np.argsort(g), 1)
    np.take_along_axis(a, 9 * at[None], 1)
    np.take_along_axis(a, at, 1)
    np.take_along_axis(a, g, 1)
    np.put_along_axis(a, np.argsort(g), b, 1), np.put_along_axis(s, at[:1, None], 7, 0)
    np.put_along_axis(a, 9 * at[None], 1, 1)
    np.put(a, [0, -1], [5, 6, 7]), b.put(at, 3), np.put(t, at * 50, [1, 2], mode="wrap"), np.put(v, 9, 1, "clip")
    np.put(a, [99], 1)
    a[np.ix_(at, keep)], np.ix_(at, [1, 2]), np.ix_([], v)
    np.ix_(a)
    np.extract(mask, a), np.extract(keep, a), np.compress(keep, a, 1), a.compress([0, 1], 0), np.compress(keep, t)
    np.compress(keep, a, 0)
    np.compress([0, 1, 0, 0, 0, 0, 0, 0], v)
    np.compress(mask, a)
    np.unravel_index(abs(at), t.shape), np.unravel_index(n, (2, 3), "F"), np.unravel_index(abs(at), 5)
    np.unravel_index(at, a.shape)
    np.ravel_multi_index((abs(at), 1), (4, 5)), np.ravel_multi_index((at, n), (3, 2), ("wrap", "clip"), "F")
    np.ravel_multi_index((at, at), a.shape)
""")
def test_indices(case):
    check(case)


@cases("""
    np.searchsorted(np.sort(v), a), np.sort(v).searchsorted(v, "right"), np.searchsorted(np.sort(u), x)
    np.searchsorted(np.arange(37) // 2, np.arange(-1, 20)), np.searchsorted([1, 2], z, side="right")
    np.searchsorted(a, 1)
    np.searchsorted(v, 1, "middle")
    np.digitize(a, np.sort(v)), np.digitize(v, np.sort(v)[::-1]), np.digitize(v, np.sort(v), True)
    np.digitize(x, [2, 1])
    np.digitize(a, [1, 3, 2])
    np.isin(a, a[:1]), np.isin(a, [1, n], invert=True), np.isin(z, u), np.isin(v, [])
    np.interp(a, np.sort(v), w), np.interp(x, [0, 1, 2], [1j, 2, 0]), np.interp(a, [0, 1], [3, 4], -1, x)
    np.interp(a, v, u)
    np.interp(a, [0.5, 7, -2.25], [1, 2j, 5], period=4), np.interp(x, g[0], v, 9, period=-x)
    np.interp(a, v, w, period=n - 2)
    np.searchsorted(v, w, sorter=np.argsort(v)), v.searchsorted(x, "right", np.argsort(v).astype(np.uint8))
    np.searchsorted(v, [0, 1], sorter=np.argsort(v) + 99)
    np.searchsorted(v, w, sorter=g[0])
""")
def test_searches(case):
    check(case, kinds="biuf")


@cases("""
    np.searchsorted(v, 1j)
    np.put_along_axis(a.T, at, 1, None)
    np.clip(a, 0, 1, dtype=np.float32)
""")
def test_refused_elements(case):
    check_refused(case)


@cases("""
    np.less(v[1:], 3, out=v[:-1], where=keep[1:])
    c = v[::-1] if n > 1 else w; np.add(c, 1, out=v, where=keep, dtype=np.float16)
    np.add.at(np.broadcast_to(v, v.shape), at, 1)
""")
def test_writes_that_numpy_makes_by_accident_are_refused(case):
    check_refused(case)
