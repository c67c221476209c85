"""Functions that write an array in parts. The tests of each device run them."""

import numpy as np

from support.oracle import agree

X = np.random.default_rng(0).integers(-4, 5, (1100, 64)).astype("f4")


def rotated(x):
    a, b, c, s = x[:, :32], x[:, 32:], x[0, :32], x[1, :32]
    return np.concatenate([a * c - b * s, a * s + b * c], axis=-1)


def stacked(x):
    return np.stack([x + 1, x * x, np.abs(x)], axis=-1)


def columns(x, out):
    out[:, 0] = x.ravel() * 2
    out[:, 1] = x.ravel() - 1


def interleaved(x):
    out, even, odd = np.empty_like(x), x[:, ::2], x[:, 1::2]
    out[:, ::2], out[:, 1::2] = even - odd, even + odd
    return out


def overlapping(x):
    out = np.zeros_like(x)
    out[:, :33] = x[:, :33] + 1
    out[:, 32:] = x[:, :32] * 2
    return out


def crossed(x, out):
    out[:, :32] = x[:, 32:] + x[:, :32]
    out[:, 32:] = x[:, 32:] - x[:, :32]


def failing_between(x, out, k):
    out[:, :32] = x[:, :32] + 1
    out[:, 32:] = x[:, :32] * x[k, 0]


def check_joins(xp=np):
    def all_kinds(x, out):
        columns(x, out)
        return rotated(x), stacked(x[::-1]), interleaved(x), overlapping(x), rotated(x + 1).sum(axis=0), out[:, 0] * 3

    agree(all_kinds, (X, np.zeros((X.size, 2), "f4")), xp=xp)
    agree(crossed, (X, np.zeros_like(X)), (X, X), (X, X[::-1]), xp=xp)
    agree(failing_between, *[(X, np.zeros_like(X), k) for k in (3, 5000)], xp=xp)
