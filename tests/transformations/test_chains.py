"""A chain of products is reordered, and recomputed where the new order leaves the range of its type."""

import dace
import numpy as np
import pytest
from support.dataflows import kinds, traced
from support.statements import GPU, arguments, statement

from libnodes import blas, change_default
from libnodes.transformations.pipeline import optimise


def extreme_cases(dtype):
    """Factors for which only the written order stays within the type, beside some ordinary ones."""
    large = float(np.finfo(dtype).max) ** 0.65
    unit, ones = (1 + 1j if dtype is np.complex64 else 1), np.ones((6, 6))
    mixed, noise = np.array([1 / large, 1, large] * 2), np.random.default_rng(0).standard_normal((6, 6))
    yield ones / large, ones * large * unit, ones[0] * large
    yield ones * large, ones / large * unit, ones[0] / large
    yield np.diag(1 / mixed)[::-1], np.diag(mixed) * unit, mixed
    yield noise, np.triu(noise, 2) * unit, noise[0]
    yield noise, noise * unit, np.where(np.arange(6) == 2, np.nan, 1)
    yield ones, ones * np.finfo(dtype).max / 48, ones[0] / large


@pytest.mark.optimised
@pytest.mark.parametrize(("dtype", "name"), [(np.float64, "native"), (np.complex64, "pure")])
def test_a_reordered_chain_stays_in_range_where_the_written_order_does(dtype, name, xp):
    def chains(A, B, v, w, plain, scaled, added):
        plain[:] = A @ B.conj() @ v
        scaled[::-1] = (B / 64) @ w
        added -= A @ B @ v

    def given(A, B, v):
        vectors = {"w": np.full(6, 16), "plain": np.zeros(6), "scaled": np.zeros(6), "added": np.zeros(6)}
        return {key: np.array(x, dtype) for key, x in ({"A": A, "B": B, "v": v} | vectors).items()}

    cases = list(extreme_cases(dtype))
    with change_default(blas, name if xp is np else "auto"):
        sdfg = traced(chains, given(*cases[0]), storage=dace.StorageType.Default if xp is np else GPU)
        optimise(sdfg)
        assert kinds(sdfg) == ["Chain"] * 3
        compiled = dace.SDFG.from_json(sdfg.to_json()).compile()
    for case in cases:
        found, expected = {key: xp.asarray(x) for key, x in given(*case).items()}, given(*case)
        compiled(**found)
        chains(**expected)
        for key, array in expected.items():
            assert np.isfinite(array).all() or np.isnan(case[2]).any()
            xp.testing.assert_allclose(found[key], array, 100 * np.finfo(dtype).eps, err_msg=key)


@pytest.mark.parametrize(("text", "is_checked"), [("C[:] = A @ B @ A", False), ("C[:, :1] = A @ B @ A[:, :1]", True)])
def test_a_chain_in_its_written_order_is_not_checked(text, is_checked):
    optimise(sdfg := traced(statement(text), arguments()))
    assert kinds(sdfg) == ["Chain"]
    with change_default(blas, "native"):
        sdfg.expand_library_nodes()
    assert any(isinstance(node, dace.nodes.MapEntry) for node, _ in sdfg.all_nodes_recursive()) == is_checked
