"""Attention in plain NumPy, drawn at random from the usual ways to write each of its steps."""

import linecache
import math
import random

import numpy as np
import scipy.special

from .oracle import assert_same, copied

#: Each gives `s` with the axes (batch, head, row, key).
_PRODUCTS = [
    "s = q @ k.swapaxes(-1, -2)",
    "s = (k @ q.mT).mT",
    "s = np.einsum('bhid,bhjd->bhij', q, k)",
    "s = np.einsum('bhjd,bhid->jbih', k, q).transpose(1, 3, 2, 0)",
    "s = (q * 0.75) @ (k.mT / 3)",
    "s = (q.reshape(-1, n, d) @ k.reshape(-1, m, d).mT).reshape(b, h, n, m)",
]
_SHARING = [
    "k, v = np.repeat(k, h // g, axis=1), np.repeat(v, h // g, axis=1)",
    "k, v = np.tile(k, (1, h // g, 1, 1)), np.tile(v, (1, h // g, 1, 1))",
    "k, v = [np.broadcast_to(x[:, :, None], (b, g, h // g, m, x.shape[3])).reshape(b, h, m, -1) for x in (k, v)]",
]
_SCALINGS = ["pass", "s = s / np.sqrt(d)", "s /= math.sqrt(d)", "s = 0.3 * s", "s *= t", "s = s.astype(np.float32) / 4"]
_CHANGES = [
    "pass",
    "pass",
    "s = s + bias",
    "s = 5 * np.tanh(s / 5)",
    "s -= 2.0 ** -np.arange(1, h + 1)[:, None, None] * np.abs(i - j)",
    "s = s + bias[0, -1]",
]
_VISIBLE = [
    "j <= i",
    "np.tril(np.ones((n, m), bool), m - n)",
    "np.tri(n, m, -1) == 1",
    "~np.triu(np.ones((n + 3, m + 9)), 1).astype(bool)[:n, :m]",
    "(i >= j) & (i - j < w)",
    "np.abs(i - j) <= 17",
    "(i // 16 == j // 16) | (j < 2)",
    "np.indices((n, m))[0] >= np.indices((n, m))[1]",
    "mask",
    "mask[:, :, :1]",
    "mask & (j <= i)",
]
_FILLS = ["-np.inf", "-np.inf", "-1e4", "np.finfo(s.dtype).min"]
_MASKINGS = [
    "pass",
    "s = np.where({visible}, s, {fill})",
    "s = np.where(~({visible}), {fill}, s)",
    "s += np.where({visible}, 0, -np.inf).astype(s.dtype)",
    "s = s + (1 - ({visible}).astype(np.float32)) * -1e30",
    "s[np.broadcast_to(~({visible}), s.shape)] = {fill}",
]
#: Each gives the weights `p`, and what is left to do after the second product.
_SOFTMAXES = [
    ("p = np.exp(s - s.max(-1, keepdims=True)); p = p / p.sum(-1, keepdims=True)", ""),
    ("s -= np.max(s, axis=3)[..., None]; p = np.exp(s, out=s); p /= np.sum(p, axis=3)[..., None]", ""),
    ("p = np.exp(s - s.max(-1, keepdims=True))", " / p.sum(-1, keepdims=True)"),
    ("p = np.exp(s - s.max(-1, keepdims=True))", " * (1 / p.sum(-1))[..., None]"),
    ("p = np.exp(s - s.max(-1, keepdims=True)); p = np.reciprocal(p.sum(-1, keepdims=True)) * p", ""),
    ("p = np.exp(s - s.max(-1, keepdims=True))", " / np.einsum('bhij->bhi', p)[..., None]"),
    ("p = scipy.special.softmax(s, -1)", ""),
    ("p = scipy.special.softmax(s.mT, -2).mT", ""),
    ("p = scipy.special.softmax(s, -1).astype(v.dtype)", ""),
    ("p = np.exp(s - scipy.special.logsumexp(s, -1, keepdims=True))", ""),
    ("p = np.exp(scipy.special.log_softmax(s, -1))", ""),
    ("s = s - s.max(-1, keepdims=True); p = np.exp(s - np.log(np.exp(s).sum(-1, keepdims=True)))", ""),
    ("p = np.exp(s); p /= p.sum(-1, keepdims=True)", ""),
    ("p = np.exp((s - s.max(-1, keepdims=True)) / 2); p /= p.sum(-1, keepdims=True)", ""),
    ("p = np.exp(s - s.max(-1, keepdims=True, initial=-1e3)); p /= p.sum(-1, keepdims=True) + 1e-3", ""),
]
_MIXINGS = [
    "p @ v",
    "np.einsum('bhij,bhje->bhie', p, v)",
    "(v.mT @ p.mT).mT",
    "(p.reshape(-1, n, m) @ v.reshape(b * h, m, -1)).reshape(b, h, n, -1)",
]
_ENDINGS = ["o", "o.astype(q.dtype)", "o.transpose(0, 2, 1, 3).reshape(b, n, -1)", "o + 1"]


def drawn(seed, longest=230):
    """A function and its arguments. Half of the seeds put NaN or infinities into them."""
    choose, rng = random.Random(seed).choice, np.random.default_rng(seed)
    b, g, shared = choose([1, 2]), choose([1, 2]), choose([1, 1, 3])
    n, m = choose([1, 3, 9, 50, longest]), choose([5, 40, 97, longest])
    d, e, h = choose([4, 8, 19, 32]), choose([3, 8, 16, 37]), g * shared
    softmax, division = choose(_SOFTMAXES)
    lines = [
        "(b, h, n, d), (g, m) = q.shape, k.shape[1:3]",
        "i, j = np.arange(n)[:, None], np.arange(m)",
        choose(_SHARING) if shared > 1 else "pass",
        *map(choose, (_PRODUCTS, _SCALINGS, _CHANGES)),
        choose(_MASKINGS).format(visible=choose(_VISIBLE), fill=choose(_FILLS)),
        softmax,
        f"o = ({choose(_MIXINGS)}){division}",
        f"return {choose(_ENDINGS)}",
    ]
    dtype = choose([np.float32, np.float32, np.float64])

    def matrices(*shape):
        order = choose([(0, 1, 2, 3), (0, 1, 2, 3), (0, 2, 1, 3), (0, 1, 3, 2)])
        return rng.standard_normal([shape[axis] for axis in order]).astype(dtype).transpose(order)

    q, k, v = matrices(b, h, n, d) / 2, matrices(b, g, m, d), matrices(b, g, m, e)
    mask, bias = rng.random((b, 1, n, m)) < np.linspace(1.4, -0.4, m), rng.standard_normal((h, n, m)).astype(dtype)
    for array in [q, k, v, bias] if seed % 2 else []:
        if choose([True, False]):
            array[tuple(rng.integers(array.shape))] = choose([np.nan, np.inf, -np.inf] if array is bias else [np.nan])
    return function_of(seed, lines), (q, k, v, mask, bias, 0.4, choose([7, 120]))


def function_of(name, lines):
    text = "def f(q, k, v, mask, bias, t, w):\n" + "".join(f"    {line}\n" for line in lines)
    file = f"<attention {name}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    exec(compile(text, file, "exec"), scope := {"np": np, "math": math, "scipy": scipy})
    scope["f"].source = text
    return scope["f"]


def check(function, arguments, got):
    """A result is as precise as the narrowest type on its way."""
    with np.errstate(all="ignore"):
        expected = function(*copied(arguments))
    is_double = arguments[0].dtype == np.float64 and "float32" not in function.source
    assert_same(got, expected, 1e-11 if is_double else 1e-4, function.source)
