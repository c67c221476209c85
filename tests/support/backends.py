"""Which implementations there are to test, and what a test does when one is missing."""

import os
import platform

import pytest

from libnodes import available, blas
from libnodes.build import toolchain


def _suits_the_backend(expansion):
    return all(getattr(e, "backend", None) in (None, toolchain.gpu_backend()) for e in expansion.environments)


#: The test matrix is made from the registry, so a new backend is tested by being registered. These are the expansions
#: that run any product and suit DaCe's GPU backend. PBLAS has its own tests.
EXPANSIONS = {name: x for name, x in blas.expansions(blas.Einsum).items() if _suits_the_backend(x)}
GPU_BLAS = "rocBLAS" if toolchain.gpu_backend() == "hip" else "cuBLAS"


def gpu_missing():
    try:
        import cupy  # noqa: F401
    except ImportError:
        return EXPANSIONS[GPU_BLAS].missing() or "needs CuPy: pip install '.[cuda13]', or its build for ROCm"
    return EXPANSIONS[GPU_BLAS].missing()


def lack_extra(reason):
    """Skip, except where `make test` installs MKL and MPI."""
    must_be_here = platform.machine() == "x86_64" and os.environ.get("LIBNODES_TEST_MKL")
    (pytest.fail if must_be_here else pytest.skip)(reason)


def need(name, library=blas):
    if name not in available(library):
        (lack_extra if name == "MKL" else pytest.skip)(library.expansions()[name].missing())
    return name


def targets(expansions, staged=False):
    """Parameters `(name, on_gpu)`: each expansion with each place where its operands can be.

    With `staged`, GPU expansions also get operands on the host, which they must copy.
    """
    places = {"host": [False], "gpu": [True, False] if staged else [True], "any": [False, True]}
    return [
        pytest.param(name, on_gpu, id=name + "-gpu" * on_gpu, marks=[pytest.mark.gpu] * on_gpu)
        for name, expansion in expansions.items()
        for on_gpu in places[expansion.memory]
        if not expansion.is_distributed and _suits_the_backend(expansion)
    ]


def paired(parameters):
    """The parameters of `targets` as single tuples, which is how a fixture takes them."""
    return [pytest.param(tuple(x.values), id=x.id, marks=x.marks) for x in parameters]
