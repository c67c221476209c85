"""Attention in plain NumPy under several masks, and operands with the special values that a mask must not hide."""

import ml_dtypes
import numpy as np

NAN, INF = np.nan, np.inf
#: The operand, the column and the value, for a row in the middle of one head.
SPECIAL_VALUES = [("v", 3, NAN), ("v", 3, INF), ("k", 3, NAN), ("k", 3, -INF), ("q", 3, NAN), ("q", 3, INF)]


def weighted(scores, v):
    terms = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return terms / terms.sum(axis=-1, keepdims=True) @ v


def scaled(q, k):
    return q @ k.swapaxes(-1, -2) * 0.125


def gaps(q, k):
    return np.arange(k.shape[-2]) - np.arange(q.shape[-2])[:, None]


def full(q, k, v):
    return weighted(scaled(q, k), v)


def causal(q, k, v):
    return weighted(np.where(gaps(q, k) <= 0, scaled(q, k), -INF), v)


def added(q, k, v):
    """The last row sees the last key, so the first rows see none if the keys are fewer."""
    hidden = np.where(gaps(q, k) <= k.shape[-2] - q.shape[-2], 0, -INF)
    return weighted(scaled(q, k) + hidden.astype(q.dtype), v)


def window(q, k, v):
    """A row that sees no key has equal weights on all."""
    return weighted(np.where((gaps(q, k) <= 0) & (gaps(q, k) > -100), scaled(q, k), -3e4), v)


def drawn(xp, dtype, rows, keys, width=64, heads=(2, 2, 3)):
    """The heads along the last axis of the batch share their keys and values."""
    shapes = {"q": (*heads, rows, width), "k": (*heads[:-1], 1, keys, width), "v": (*heads[:-1], 1, keys, width)}
    random = np.random.default_rng(rows)
    return {name: xp.asarray(random.standard_normal(shape, np.float32).astype(dtype)) for name, shape in shapes.items()}


def spoiled(operands):
    """Copies with one special value each."""
    for name, column, value in SPECIAL_VALUES:
        copy = operands[name].copy()
        copy[-1, 0, 0, copy.shape[-2] // 2, column] = value
        yield operands | {name: copy}
    # Only a hidden row has a product with this key that is not minus infinity.
    q, k = operands["q"].copy(), operands["k"].copy()
    q[..., 0], k[..., -1, 0] = 1, -INF
    q[..., 0, 0] = -1
    yield operands | {"q": q, "k": k}


def assert_takes_huge_values(function, compiled, operands):
    """With nearly equal weights, the sum of such values overflows unless the weights are normalised first."""
    q, v = operands["q"], operands["v"]
    huge = v.dtype.type(ml_dtypes.finfo(v.dtype).max / 8)
    operands = operands | {"q": q / q.dtype.type(16), "v": abs(v)}
    assert_attends(function, lambda v, **rest: compiled(v=v * huge, **rest) / huge, operands)


def assert_attends(function, compiled, operands):
    """Against the function in float64, on the host."""
    on_host = {name: np.asarray(getattr(x, "get", x.copy)(), np.float64) for name, x in operands.items()}
    with np.errstate(all="ignore"):
        expected = function(**on_host)
    got = compiled(**operands)
    tolerance = {2: 4e-3, 4: 4e-6, 8: 1e-13}[operands["q"].dtype.itemsize]
    np.testing.assert_allclose(getattr(got, "get", got.copy)(), expected, tolerance, tolerance)
