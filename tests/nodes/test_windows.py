"""Windows onto the inputs of products, primitives and solvers, under every implementation."""

import functools

import numpy as np
import pytest
from support.backends import need, targets
from support.graphs import graph_of, only_node

from libnodes import blas, linalg, primitives
from libnodes.nodes.arrangement import Arrangement
from libnodes.planning.windows import Window
from libnodes.testing import Array, Case, assert_conforms
from libnodes.testing.windows import seen_through, through

#: Onto an array of 6 x 8: a reshape, a transposition with an offset, reversals, a broadcast and overlapping rows.
MATRICES = [Window(0, (4, 4), (4, 1)), Window(9, (4, 4), (1, 8)), Window(47, (4, 4), (-8, -2))]
SINGULAR = [Window(3, (4, 4), (0, 9)), Window(3, (4, 4), (9, 0)), Window(5, (4, 4), (1, 1))]
DIAGONAL = Window(0, (4,), (9,))


def cases(make, windows, shape, reference, dtype=np.float64, prepare=None):
    inputs = {connector: Array((6, 8)) for connector in windows}
    case = Case(f"{make} {windows}", make, inputs, {"_c": Array(shape, dtype)}, reference, prepare=prepare)
    return [through(case, windows, symbolic) for symbolic in (False, True)]


@pytest.mark.parametrize(("name", "on_gpu"), targets(blas.expansions(blas.Einsum), staged=True))
def test_products(name, on_gpu):
    found, every = [], [*MATRICES, *SINGULAR]
    product = functools.partial(blas.Einsum, "product", "ik,kj->ij")
    for first, second in zip(every, every[1:] + every[:1]):
        found += cases(product, {"_x0": first, "_x1": second}, (4, 4), np.matmul)
    found += cases(functools.partial(blas.MatMul, "product"), {"_a": every[1], "_b": DIAGONAL}, (4,), np.matmul)
    windows = {"_x0": every[0], "_x1": every[1], "_cin": every[2]}
    found += cases(functools.partial(product, beta=2), windows, (4, 4), lambda a, b, c: a @ b + 2 * c)

    def with_bias():
        node = product()
        node.bias_axis = 1
        return node

    found += cases(with_bias, {"_x0": every[0], "_x1": every[1], "_bias": DIAGONAL}, (4, 4), lambda a, b, c: a @ b + c)
    assert_conforms(need(name, blas), found, gpu=on_gpu)


@pytest.mark.parametrize(("name", "on_gpu"), targets(primitives.expansions(primitives.Reduce), staged=True))
def test_primitives(name, on_gpu):
    found = []
    for turn, window in enumerate([*MATRICES, *SINGULAR]):
        axis, given = turn // 2 % 2, {"_a": window}
        for make, shape, reference, dtype in [
            (functools.partial(primitives.Reduce, "sum", "sum", axis), (4,), np.sum, float),
            (functools.partial(primitives.Reduce, "argmax", "argmax", axis), (4,), np.argmax, int),
            (functools.partial(primitives.Scan, "scan", axis=axis), (4, 4), np.cumsum, float),
            (functools.partial(primitives.Sort, "sort", axis), (4, 4), np.sort, float),
        ]:
            found += cases(make, given, shape, functools.partial(reference, axis=axis), dtype)
        found += cases(functools.partial(primitives.Permute, "permute"), given, (4, 4), np.transpose)

    def select():
        node = primitives.Select("select")
        node.relation = "<"
        return node

    windows = {"_a": MATRICES[2], "_mask": MATRICES[1], "_bound": Window(7, (), ())}
    found += cases(select, windows, (16,), lambda a, mask, bound: a[mask < bound])
    assert_conforms(need(name, primitives), found, gpu=on_gpu)


@pytest.mark.parametrize(("name", "on_gpu"), targets(linalg.expansions(linalg.Solve), staged=True))
def test_solvers(name, on_gpu):
    def make_regular(window, a, *sides):
        seen_through(a, window)[...] += 40 * np.eye(4)

    found = []
    for matrix, sides in zip(MATRICES, [*SINGULAR[:2], DIAGONAL]):
        prepare, solve = functools.partial(make_regular, matrix), functools.partial(linalg.Solve, "solve")
        found += cases(solve, {"_a": matrix, "_b": sides}, sides.shape, np.linalg.solve, prepare=prepare)
        found += cases(functools.partial(linalg.Inv, "inv"), {"_a": matrix}, (4, 4), np.linalg.inv, prepare=prepare)
    assert_conforms(need(name, linalg), found, gpu=on_gpu)


def test_an_arrangement_without_a_window_is_stored_as_before():
    sdfg = graph_of(primitives.Reduce("sum", axes=0), {"_a": (3, 4)}, {"_c": (4,)})
    only_node(sdfg).arrangements = {"_a": Arrangement((0, 1))}
    stored = only_node(sdfg).to_json(sdfg.start_block)["attributes"]["arrangements"]
    assert stored == {"_a": {"axes": (0, 1), "flipped": (), "conjugate": False, "units": ()}}
