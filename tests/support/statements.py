"""Statements on three matrices and a vector, as graphs that are checked against NumPy after some passes."""

import dace
import numpy as np

from libnodes import primitives
from libnodes.transformations.pipeline import optimise
from support.dataflows import Part, emulate, traced

DOUBLE, GPU = np.dtype(float), dace.StorageType.GPU_Global
E, M = "Elementwise", "MatMul"


def arguments(dtype=float, shared=""):
    """The matrices A, B and C, and the vector v. The ones that `shared` names are the same array."""
    real, imaginary = np.random.default_rng(0).integers(-3, 4, (2, 4, 5, 5))
    A, B, C, rows = (real + 1j * imaginary if dtype is complex else real).astype(dtype)
    found = {"A": A, "B": B, "C": C, "v": rows[0]}
    return found | dict.fromkeys(shared, found.get(shared[:1]))


def checked(function, *passes, dtype=float, shared="", reference=None):
    """The graph after the passes, which must still do what the function does."""
    sdfg = traced(function, arguments(dtype), memory=dict.fromkeys(shared, "buffer"))
    for improve in passes or [optimise]:
        improve(sdfg)
    sdfg.validate()
    expected = arguments(dtype, shared)
    (reference or function)(*expected.values())
    for seed in range(3):
        emulate(sdfg, found := arguments(dtype, shared), seed)
        for name, array in found.items():
            np.testing.assert_allclose(array, expected[name], 1e-12, 1e-12, err_msg=name)
    return sdfg


def statement(text):
    """A function of A, B, C and v."""
    return lambda A, B, C, v: exec(text, {"np": np, "A": A, "B": B, "C": C, "v": v, "cumsum": cumsum, "gelu": gelu})


def cumsum(x):
    if not isinstance(x, Part):
        return np.cumsum(x, 0)
    return x.graph.add(primitives.Scan("scan", "sum", 0), {"_a": x}, x.shape)


def gelu(h):
    return 0.5 * h * (1 + np.tanh(0.7978845608028654 * (h + 0.044715 * h**3)))
