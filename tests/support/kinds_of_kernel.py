"""A program for each way in which generated GPU kernels share their work. Their sums are exact in any order."""

import math

import dace
import numpy as np

from libnodes import explain, jit

from .arrays import whole_numbers
from .oracle import agree, copied


def centred(x, axis):
    shifted = x - x.max(axis, keepdims=True)
    return shifted * (shifted.sum(axis, keepdims=True) % 5)


def squares(x, y):
    return ((x[:, None] - y) ** 2).sum(axis=2)


def pull(position, mass):
    apart = position - position[:, None]
    return (apart * (mass * ((apart * apart).sum(axis=2) % 3))[:, :, None]).sum(axis=1)


def smooth(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def in_place(x):
    x -= (x * 2).sum(axis=0) % 7


def scatter(x, at, values):
    np.add.at(x, at, values)
    np.subtract.at(x, at[::-1], values[::-1] * 2)
    np.maximum.at(x, at, values)


def extremes(x):
    return [reduce(-x, axis=axis) for axis in (0, 1) for reduce in (np.max, np.argmin, np.argmax, np.sum)]


def with_special_values(*shape):
    x = whole_numbers(shape, "f4")
    x[[3, 5, -9, -8, 2], [1, 1, 2, 2, 3]] = np.nan, np.nan, np.inf, -np.inf, np.inf
    x[:, 4], x[4] = np.inf, -np.inf
    return x


def given(*shapes, dtype="f4"):
    return lambda: tuple(whole_numbers(shape, dtype) for shape in shapes)


def misaligned():
    return (whole_numbers((40 * 512 + 1,), "f4")[1:].reshape(40, 512),)


#: The function, its arguments, and what `explain` must say of it.
KINDS = {
    "short rows": (lambda x: centred(x, 1), given((300, 10)), "holding 10 points"),
    "rows of a warp": (lambda x: centred(x, 1), given((2100, 100), dtype="f8"), "holding 100 points"),
    "rows of a block": (lambda x: centred(x, 1), given((5, 4100)), "holding 4100 points"),
    "misaligned rows": (lambda x: centred(x, 1), misaligned, "holding 512 points"),
    "rows of halves": (lambda x: x - x.max(1, keepdims=True), given((9, 1024), dtype="f2"), "holding 1024 points"),
    "long rows": (lambda x: centred(x, 1), given((2, 40_001)), "for 40001 points"),
    "few rows": (lambda x: centred(x, 1), given((2, 300_000), dtype="i4"), "shared among blocks"),
    "short columns": (lambda x: centred(x, 0), given((70, 200)), "holding 70 points"),
    "long columns": (in_place, given((30_000, 12), dtype="f8"), "shared among blocks"),
    "channels": (lambda x: centred(x, (0, 2)), given((6, 5, 49)), "holding 294 points"),
    "rows and columns": (extremes, lambda: (with_special_values(9000, 40),), "shared among blocks"),
    "crossed": (lambda x: x - x.sum(1)[:, None] - x.max(2)[..., None], given((1, 300, 2100)), "a kernel"),
    "two kinds of row": (
        lambda x, y: (x * x).sum(1)[:, None] * (y * y).max(1)[:, None] * x,
        given((7, 90), (7, 600)),
        "90",
    ),
    "distances": (squares, given((70, 40), (130, 40)), "for 40 points"),
    "nearest": (lambda x, y: squares(x, y).argmin(1), given((150, 4), (3000, 4)), "shared among blocks"),
    "forces": (pull, given((330, 3), (330,), dtype="f8"), "holding 3 points"),
    "all pairs": (lambda x: (squares(x, x) % 3).sum(), given((700, 2), dtype="f8"), "shared among blocks"),
    "min-plus": (lambda a, b: (a[..., None] + b).min(1), given((40, 36), (36, 52), dtype="i2"), "for 36 points"),
    "transposition": (lambda x: x + 2 * x.T, given((132, 132)), "tiles of 8 threads x 4"),
    "stencil": (smooth, given((42, 300), dtype="f8"), "over 40 points in tiles of 4 threads x 4"),
    "odd stencil": (smooth, given((39, 77, 35)), "over 37 points"),
    "scans": (lambda x: [np.cumsum(x * x, axis) % 7 for axis in (0, 1)], given((50, 600)), "for 600 points"),
    "complex": (lambda x: (x * x.conj() + x).mean(1, keepdims=True) + x, given((9, 64), dtype="c8"), "holding 64"),
    "gathered rows": (
        lambda t, i: (t[i] * 2).sum(1),
        lambda: (*given((9, 64))(), whole_numbers((50, 6), int)),
        "holding 6",
    ),
    "positions in one row": (lambda x: np.tril(x, 2) + np.eye(1, 5), given((1, 5)), "over 5 points"),
    "scatters": (scatter, lambda: (*given((9, 5))(), whole_numbers((300,), int), *given((300, 5))()), "for 300 points"),
}


def check_kind(name, xp=np):
    function, arguments, text = KINDS[name]
    agree(function, arguments(), xp=xp)
    steps = [step for row in explain(function, *copied(arguments(), xp)) for step in row.steps]
    assert any(text in step for step in steps), "\n".join([name, *steps])


def check_symbolic_sizes(xp=np):
    """One binary has a plan for each length of row."""
    n, m = dace.symbol("n"), dace.symbol("m")

    def totals(x: dace.float32[n, m]):
        return centred(x, 1), (x + 1).sum(axis=0), x[:, ::-1] * x[:1]

    shapes = [(1, 1), (300, 7), (33, 100), (20, 256), (9, 1000), (260, 1601), (2, 70_000), (40_000, 3)]
    agree(totals, *((whole_numbers(shape, "f4"),) for shape in shapes), (np.ones((3, 0), "f4"),), xp=xp)


def check_long_sums(xp=np):
    """Long sums are as accurate as pairwise ones, even where one thread has thousands of terms."""
    for dtype in ("f4", "f8"):
        x, y = np.full((100_000, 3), 0.1, dtype), np.zeros((9, 3), dtype)
        sums = jit(lambda x, y: ((x + y[0]).sum(), (x - y[:, None]).max(axis=2).sum(axis=1)))
        along, across = sums(xp.asarray(x), xp.asarray(y))
        for got, terms in ((along, x.ravel()), (across[0], x[:, 0]), (across[-1], x[:, 0])):
            assert abs(float(got) / math.fsum(terms) - 1) <= 2 * np.finfo(dtype).eps
