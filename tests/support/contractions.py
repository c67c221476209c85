"""Random calls of einsum, on arrays with every kind of layout."""

import numpy as np

import libnodes

LETTERS = "abcdefXY"


def scattered(rng, shape, dtype, may_repeat=True, xp=np):
    """Small integers, so that every sum is exact, in an array with permuted, stepped, reversed or broadcast axes."""
    dtype, order = np.dtype(dtype), rng.permutation(len(shape))
    steps = rng.choice([1, 1, 1, 2, -1, -2, 0][: 7 if may_repeat else 6], len(shape))
    sizes = [shape[axis] * abs(steps[axis]) or min(1, shape[axis]) for axis in order]
    whole = rng.integers(-2, 3, sizes) + (1j * rng.integers(-2, 3, sizes) if dtype.kind == "c" else 0)
    array = xp.asarray(np.asarray(whole).astype(dtype)).transpose(np.argsort(order).tolist())
    array = array[(*(slice(None, None, int(step) or 1) for step in steps), ...)]
    return array if array.shape == tuple(shape) else xp.broadcast_to(array, shape)


def random_subscripts(rng, most_operands=4, extents=(1, 2, 2, 3, 3, 4, 5)):
    """The text and the operands' shapes, with diagonals, ellipses, broadcasts, empty axes and implicit results."""
    sizes = {label: int(rng.choice(extents)) * (rng.random() > 0.02) for label in LETTERS}
    batch = tuple(rng.integers(1, 4, 2)) if rng.random() < 0.25 else None
    terms, shapes = [], []
    for _ in range(rng.integers(1, most_operands + 1) if rng.random() < 0.5 else 2):
        term = "".join(rng.choice(list(LETTERS[:7]), rng.integers(0, 5), replace=rng.random() < 0.2))
        stretched = {label for label in term if rng.random() < 0.05}
        shape = [1 if label in stretched else sizes[label] for label in term]
        if batch and rng.random() < 0.8:
            place = rng.integers(len(term) + 1)
            term = f"{term[:place]}...{term[place:]}"
            shape[place:place] = [int(n) if rng.random() < 0.8 else 1 for n in batch[rng.integers(3) :]]
        terms.append(term)
        shapes.append(tuple(shape))
    text = ",".join(terms)
    if rng.random() < 0.3:
        return text, shapes
    kept = [label for label in rng.permutation(list(LETTERS)) if label in text and rng.random() < 0.6]
    kept.insert(rng.integers(len(kept) + 1), "..." * ("..." in text))
    return f"{text}->{''.join(kept)}", shapes


def reference(text, *operands):
    """NumPy's answer, but with a half type's sums rounded once."""
    dtype = operands[0].dtype
    if dtype.itemsize == 2 and dtype.kind not in "iu":
        return np.einsum(text, *(x.astype(np.float32) for x in operands)).astype(dtype)
    return np.einsum(text, *operands)


def assert_same(found, expected, note=""):
    assert (type(found), found.shape, found.dtype) == (type(expected), expected.shape, expected.dtype), note
    assert np.array_equal(found, expected, equal_nan=found.dtype.kind in "fc"), note


def check_random_contractions(dtype, count, xp=np):
    """Check each contraction into a new result, and then scaled and added to an `out`."""
    rng, dtype, fetch = np.random.default_rng(1), np.dtype(dtype), getattr(xp, "asnumpy", lambda x: x)
    for _ in range(count):
        text, shapes = random_subscripts(rng)
        operands = [scattered(rng, shape, dtype, xp=xp) for shape in shapes]
        expected, note = reference(text, *map(fetch, operands)), f"{text} {[(x.shape, x.strides) for x in operands]}"
        found = libnodes.einsum(text, *operands)
        assert xp is np or type(found) is xp.ndarray
        assert_same(fetch(found), expected if xp is np else np.asarray(expected), note)
        out = scattered(rng, expected.shape, dtype, may_repeat=False, xp=xp)
        is_half = dtype.itemsize == 2 and dtype.kind not in "iu"  # With a beta the reference would round twice.
        alpha, beta = (1, 1) if dtype.kind == "b" else (2, 0 if is_half else int(rng.choice([0, 1, 3])))
        with np.errstate(over="ignore"):
            expected = np.asarray(dtype.type(alpha) * expected + dtype.type(beta) * fetch(out))
        assert libnodes.einsum(text, *operands, out=out, alpha=alpha, beta=beta) is out
        assert_same(fetch(out), expected, note)
