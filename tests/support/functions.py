"""Small functions under `jit`, whose binaries the tests of other libraries' arrays share."""

from libnodes import jit


@jit
def product(a, b):
    return a @ b


@jit
def scale(x):
    x *= 10


@jit
def add_one_into(x, out):
    out[:] = x + 1
