import warnings

import dace
import numpy as np
import pytest
from support.oracle import assert_same
from support.programs import PROGRAMS, arguments

from libnodes import FallbackWarning, blas, change_default, explain, jit, used_environments
from libnodes.bench.suites.programs import SUITES
from libnodes.compat.parser.arguments import symbol_values
from libnodes.nodes.node import nodes_of
from libnodes.testing import assert_used_environment


def assert_equal(got, expected):
    """DaCe returns a scalar as an array of one element."""
    if isinstance(expected, tuple):
        for pair in zip(got, expected, strict=True):
            assert_equal(*pair)
    elif expected is not None:
        assert_same(np.atleast_1d(got), np.atleast_1d(expected))


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.one_implementation
def test_program(name, target):
    implementation, gpu = target
    function, reference, calls, uses_blas = PROGRAMS[name]
    compiled = None
    with warnings.catch_warnings(), change_default(blas, implementation):
        warnings.filterwarnings("error", ".*callback.*")
        warnings.simplefilter("error" if uses_blas else "ignore", FallbackWarning)
        for specs in calls:
            given, expected = arguments(specs), arguments(specs)
            if compiled is None:
                sdfg = dace.program(function).to_sdfg(*given)
                if gpu:
                    sdfg.apply_gpu_transformations()
                assert not [node for node, _ in sdfg.all_nodes_recursive() if _is_product_of_dace(node)]
                for node, _ in nodes_of(sdfg) if implementation == "pure" else ():
                    node.implementation = "pure"  # This also pins the nodes of the other libraries.
                sdfg.expand_library_nodes()
                if implementation == "pure":
                    assert not used_environments(sdfg) & set(vars(blas.environments))
                elif uses_blas:
                    assert_used_environment(sdfg, implementation)
                compiled = sdfg.compile()
            named = dict(zip(sdfg.arg_names, given))
            result = compiled(**named, **symbol_values(sdfg, named))
            assert_equal((result, *given), (reference(*expected), *expected))


def _is_product_of_dace(node):
    return type(node).__module__.startswith(("dace.libraries.blas", "dace.libraries.linalg"))


@pytest.mark.parametrize("name", SUITES[0].rows)
@pytest.mark.gpu
def test_the_suites_programs_on_the_gpu(name):
    """It uses the suite's own sizes, so that the test and the suite share their binaries."""
    import cupy

    row = SUITES[0].make(name, "gpu", np.dtype(np.float64))
    inputs = row.inputs(np.random.default_rng(0))
    found, expected = cupy.asnumpy(jit(row.ours)(*map(cupy.asarray, inputs))), row.ours(*inputs)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert np.abs(found - expected).max() <= row.tolerance * np.abs(expected).max()


def test_rearranged_operands_are_not_copied():
    @dace.program
    def folded(a: dace.complex128[6, 4], s: dace.complex128[2, 5, 6], c: dace.complex128[2, 4, 5]):
        named = np.swapaxes(s, 1, 2)
        c[:] = a.conj().T @ np.moveaxis(named.mT, 1, 2)

    with change_default(blas, "OpenBLAS"):
        sdfg = folded.to_sdfg()
        (row,) = explain(sdfg)
    assert not [name for name, array in sdfg.arrays.items() if array.transient]
    assert (len(row.steps), row.scratch_bytes) == (1, 0)


WEIGHTS = np.arange(12.0).reshape(4, 3).copy()


def test_a_global_array_has_the_same_spellings():
    def layer(x):
        return x @ WEIGHTS.T + WEIGHTS.dot(x.T).T + WEIGHTS.trace()

    x = np.random.default_rng(0).random((5, 3))
    with change_default(blas, "auto"), warnings.catch_warnings(action="error", category=UserWarning):
        np.testing.assert_allclose(dace.program(layer)(x), layer(x))


def test_writing_through_two_views_at_once_is_refused():
    def twice(a: dace.float64[4, 4]):
        t = a.T
        r = a[::-1]
        t[0, 1], r[0, 0] = 50.0, 60.0

    with change_default(blas, "auto"), pytest.raises(NotImplementedError, match="two views"):
        dace.program(twice).to_sdfg()


@pytest.mark.parametrize(("name", "dtype"), [("pure", np.int8), ("OpenBLAS", np.float32)])
@pytest.mark.optimised
def test_offsets_past_32_bits(name, dtype):
    """The pages that are never touched take no memory."""
    n, k = dace.symbol("n"), dace.symbol("k")
    kind = dace.dtype_to_typeclass(dtype)

    @dace.program
    def last(a: kind[n, k, k], v: kind[k]):
        return a[n - 1] @ v

    a = np.zeros((2200, 1000, 1000), dtype)
    a[-1, :, 3] = 5
    with change_default(blas, name):
        np.testing.assert_array_equal(last(a, np.ones(1000, dtype)), np.full(1000, 5))


@pytest.mark.one_implementation
def test_one_array_passed_as_input_and_output(target):
    name, gpu = target
    xp = pytest.importorskip("cupy") if gpu else np

    @dace.program
    def product(a, b, c):
        c[:] = a @ b

    a, b = np.random.default_rng(0).random((2, 150, 150))
    first, second, apart = xp.array(a), xp.array(b), xp.zeros((150, 150))
    with change_default(blas, name):
        product(first, second, apart)
        product(first, second, first)
    assert xp.allclose(apart, xp.asarray(a @ b)) and xp.allclose(first, apart)
