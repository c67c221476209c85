"""The functions of `scipy.special`."""

import numpy as np
import pytest
from support.oracle import agree

from libnodes.interpreter.emulation import emulate

special = pytest.importorskip("scipy.special")

VALUES = np.array([[0.5, -2.5, 30, 0], [np.inf, -np.inf, np.nan, -800], [-np.inf] * 4, [3, 3, -40, 1]])
CALLS = [(VALUES,), (VALUES[[0, 3]].astype(np.float32),), (np.arange(6).reshape(2, 3),), (VALUES[:1, :2].astype("f2"),)]


@pytest.mark.parametrize("name", ["erf", "erfc", "expit", "gammaln", "logit", "log_expit", "ndtr"])
def test_of_elements(name):
    function = getattr(special, name)
    agree(lambda x: function(x), *CALLS, (0.25,), (np.array([0.5 + 1e-12]),), run=emulate)
    agree(lambda x, y: function(x, out=y), *((VALUES[0], np.zeros((2, 4), x)) for x in ("f4", int)), run=emulate)


@pytest.mark.parametrize("axis", [None, 1, (0, 1)])
def test_along_axes(axis):
    def normalised(x):
        return special.softmax(x, axis), special.logsumexp(x, axis), special.logsumexp(x, axis, keepdims=True)

    agree(normalised, *CALLS, run=emulate)
    agree(lambda x: special.log_softmax(x, axis), *CALLS, run=emulate)


@pytest.mark.parametrize(
    "factors", [2, 0.0, np.array([1, 0, 0, 2]), np.float32([1, -1, 0.5, -3]), np.array([[-1.0], [2], [1], [0]])]
)
def test_a_weighted_sum_of_powers_and_its_sign(factors):
    def weighted(x, b):
        return special.logsumexp(x, -1, b), special.logsumexp(x, -1, b, True, return_sign=True)

    arrays = VALUES, VALUES[3].astype(np.float32), np.arange(4), np.array([np.inf, 1, 2, 3]), np.ones((0, 1, 4))
    agree(weighted, *((x, factors) for x in arrays), run=emulate)
    agree(lambda x: special.logsumexp(x, 1, return_sign=True), *CALLS, run=emulate)


def test_complex_numbers_are_refused():
    with pytest.raises(NotImplementedError, match="complex"):
        emulate(lambda x: special.erf(x), np.ones(2, complex))
