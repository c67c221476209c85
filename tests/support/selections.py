"""Computations around selections. The tests of each device run them."""

import dace
import numpy as np

from support.oracle import agree

N, M = dace.symbol("n"), dace.symbol("m")


def whole(*shape, dtype="f8", seed=0):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def totals(x: dace.float64[N, M], y: dace.float64[N, M]):
    m = x + y > 0
    return (x * y)[m].sum(), (x[m] ** 2).mean(), (x[m] > y[m]).any(), (y[m] < 9).all(), x[m].std(), x[x < 3].mean()


def extremes(x: dace.float64[N, M], y: dace.float64[N, M], seen):
    seen[0] = 1
    found = (x * y)[x + y > 0].max(), y[y > 0].min()
    seen[1] = 1
    return found


def other_types(x, m):
    a, b, h, z = x.astype("i1"), x > 0, (x / 8).astype("f2"), x * (1 + 2j)
    whole_ones = a[m].sum(), a[m].mean(), a[m].max(), (a[m] | 1).prod(), b[m].sum(), b[m].min(), np.count_nonzero(a[m])
    return whole_ones, h[m].mean(), h[m].max(), z[m].mean(), z[m].min(), np.extract(a, x).sum()


def overwritten(x, y):
    kept = x[x > 0]
    x[...] = kept.sum()
    chosen = y[m := y > 0]
    y += 1
    first, m[:3] = chosen.sum(), True
    for i in range(len(x)):
        y[i] -= y[i][y[i] > first % 2].mean()
    return kept.max(), first, y[m].sum(), len(chosen)


def check_reductions(xp=np):
    x, y = whole(300, 170), whole(300, 170, seed=1)
    hidden, shown = x.copy(), x.copy()
    hidden[:3, 0], hidden[3, 0], y[3, 0], shown[0, 0] = (np.nan, -np.inf, np.nan), np.inf, -np.inf, np.inf
    pairs = [(x, y), (hidden, y), (shown, y), (-abs(x), -abs(y)), (x[:0], y[:0]), (x[:1, :1] + 9, y[:1, :1] + 9)]
    pairs = [tuple(np.array(array) for array in pair) for pair in pairs]
    agree(totals, *pairs, xp=xp)
    agree(extremes, *[(*pair, np.zeros(2)) for pair in pairs], xp=xp)
    agree(other_types, (x[:9], y[:9] > 0), xp=xp)
    agree(overwritten, (x[:9], y[4:13]), xp=xp)


def formulas(x: dace.float64[N, M], y: dace.float64[N, M], scale: float):
    m = x > y
    broadcast = (x[::-1] * y[:1].sum(axis=0) + np.arange(x.shape[1]))[m]
    return (x * y + 1)[m], np.sqrt(x[x > 0]), x[m] * y[m] * scale, broadcast, np.exp((x - y).T[m.T])


def other_layouts(x, y, out):
    m = y > 0
    count = len(first := x[m])
    out[::-1][:count] = first + 1
    converted = (x * 1j)[m], x[m].astype("f2"), (x > 1)[m], np.extract(y, x.astype("i1") * 3), np.full(x.shape, 2)[m]
    kept = (x * 2)[m]
    x += 1
    flat = y.ravel()
    flat[1 : 1 + count] = y[m] * 3
    return converted, kept, out[:count] * 2


def check_formulas(xp=np, shapes=((300, 270), (1, 1), (0, 3), (3, 700))):
    calls = [(whole(*shape), whole(*shape, seed=1), 0.5) for shape in shapes]
    nothing, all_of_it = np.full((9, 70), -1.0), np.full((9, 70), 2.0)
    agree(formulas, *calls, (nothing, all_of_it, 2.0), (all_of_it, nothing, 2.0), xp=xp)
    agree(other_layouts, (whole(40, 90)[::-2, 1::3], whole(20, 30, seed=1), np.zeros(600)), xp=xp)
