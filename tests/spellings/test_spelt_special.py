"""The functions of `scipy.special`."""

import numpy as np
import pytest
from support.oracle import agree

from libnodes.interpreter.emulation import emulate

special = pytest.importorskip("scipy.special")

VALUES = np.array([[0.5, -2.5, 30, 0], [np.inf, -np.inf, np.nan, -800], [-np.inf] * 4, [3, 3, -40, 1]])
CALLS = [(VALUES,), (VALUES[[0, 3]].astype(np.float32),), (np.arange(6).reshape(2, 3),), (VALUES[:1, :2].astype("f2"),)]


@pytest.mark.parametrize("name", ["erf", "erfc", "expit", "gammaln"])
def test_of_elements(name):
    function = getattr(special, name)
    agree(lambda x: function(x), *CALLS, (0.25,), run=emulate)


@pytest.mark.parametrize("axis", [None, 1, (0, 1)])
def test_along_axes(axis):
    def normalised(x):
        return special.softmax(x, axis), special.logsumexp(x, axis), special.logsumexp(x, axis, keepdims=True)

    agree(normalised, *CALLS, run=emulate)


def test_complex_numbers_are_refused():
    with pytest.raises(NotImplementedError, match="complex"):
        emulate(lambda x: special.erf(x), np.ones(2, complex))
