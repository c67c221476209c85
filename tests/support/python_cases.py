"""Turns a function of an array and an integer into a test that it behaves on the ir as it does in Python."""

import numpy as np

from libnodes.interpreter.emulation import emulate
from support.oracle import agree


def case(function):
    def test():
        agree(function, *[(np.array([1.5, -2.0, 3.0]), k) for k in (0, 1, 2)], run=emulate)

    return test
