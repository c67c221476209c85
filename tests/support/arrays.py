"""Seeded inputs."""

import numpy as np


def random(*shape, dtype=np.float64):
    real, imaginary = np.random.default_rng(shape).random((2, *shape))
    return np.array(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real, dtype)


def numbers(*shape, dtype=np.float64, seed=0):
    return np.random.default_rng(seed).integers(-4, 6, shape).astype(dtype)


def mask(*shape, seed=1):
    return np.random.default_rng(seed).random(shape) < 0.5


def noise(*shape, dtype=np.float64):
    return random(*shape, dtype=dtype) - (0.5 + 0.5j if np.dtype(dtype).kind == "c" else 0.5)


def definite(*shape, dtype=np.float64):
    a = noise(*shape, shape[-1], dtype=dtype)
    return a @ a.mT.conj() + np.eye(shape[-1], dtype=dtype)


SPECIAL = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, 1.0 + 2**-52, 5e-324]


def awkward(rng, shape, dtype):
    """Random bit patterns, with many ties and special values among them."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind == "c":
        return awkward(rng, (shape[0], 2 * shape[1]), np.finfo(dtype).dtype).view(dtype)
    array = rng.integers(0, 256, (shape[0], shape[1] * dtype.itemsize), np.uint8).view(dtype)
    special = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1] if dtype.kind in "iu" else SPECIAL
    is_special = rng.random(shape) < 0.4
    array[is_special] = rng.choice(np.array(special, dtype), is_special.sum())
    return array


def whole_numbers(shape, dtype, most=4):
    """Small integers, so that every order of summation gives the same result."""
    real, imaginary = np.random.default_rng(shape).integers(-most, most + 1, (2, *shape))
    return np.array(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)
