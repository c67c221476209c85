"""DaCe's own nodes become ours."""

import dace
import numpy as np
import pytest
from dace.libraries import blas as theirs
from dace.libraries.linalg import TensorDot
from dace.transformation.auto.auto_optimize import auto_optimize
from support.arrays import numbers, random
from support.graphs import K, M, N, graph_of, only_node, product_program
from support.oracle import assert_same

from libnodes import blas, change_default, explain, lift, used_environments
from libnodes.nodes.node import nodes_of


def their_einsum():
    node = theirs.Einsum("node")
    node.einsum_str, node.alpha, node.beta = "ik,jk->ji", 2, 3
    return node


def their_batch():
    node = theirs.BatchedMatMul("node")
    node.transB, node.alpha = True, 2
    return node


NODES = {
    "MatMul": (
        lambda: theirs.MatMul("node"),
        {"_a": (2, 3, 4), "_b": (1, 4, 5)},
        {"_c": (2, 3, 5)},
        lambda a, b, _: a @ b,
    ),
    "Gemm": (
        lambda: theirs.Gemm("node", transA=True, alpha=2j, beta=3),
        {"_a": (4, 3), "_b": (4, 5), "_c": ("bias", (5,))},
        {"_c": (3, 5)},
        lambda a, b, bias, _: 2j * a.T @ b + 3 * bias,
    ),
    "Gemv": (
        lambda: theirs.Gemv("node", transA=True, alpha=2, beta=3),
        {"_A": (4, 3), "_x": (4,), "_y": (3,)},
        {"_y": (3,)},
        lambda a, x, y: 2 * x @ a + 3 * y,
    ),
    "Dot": (
        lambda: theirs.Dot("node", conjugate=True),
        {"_x": (4,), "_y": (4,)},
        {"_result": (1,)},
        lambda x, y, _: [np.vdot(x, y)],
    ),
    "BatchedMatMul": (their_batch, {"_a": (2, 3, 4), "_b": (2, 5, 4)}, {"_c": (2, 3, 5)}, lambda a, b, _: 2 * a @ b.mT),
    "Einsum": (their_einsum, {"_p": (3, 4), "_q": (5, 4)}, {"_r": (5, 3)}, lambda p, q, r: 2 * q @ p.T + 3 * r),
    "TensorDot": (
        lambda: TensorDot("node", [2, 0], [0, 2], [1, 0]),
        {"_left_tensor": (2, 3, 4), "_right_tensor": (4, 5, 2)},
        {"_out_tensor": (5, 3)},
        lambda a, b, _: np.tensordot(a, b, ([2, 0], [0, 2])).T,
    ),
}


@pytest.mark.parametrize("kind", NODES)
def test_each_kind_of_node_in_a_saved_graph(kind):
    make, inputs, output, reference = NODES[kind]
    graph_of(make(), inputs, output, dace.complex128).save("theirs.sdfg")
    sdfg = dace.SDFG.from_file("theirs.sdfg")
    assert (lift(sdfg), lift(sdfg)) == (1, 0)
    only_node(sdfg).implementation = "OpenBLAS"
    rng = np.random.default_rng(0)
    names = dict.fromkeys(
        given[0] if isinstance(given[0], str) else c[1:] for c, given in [*inputs.items(), *output.items()]
    )
    arrays = {name: rng.random(sdfg.arrays[name].shape) + 1j * rng.random(sdfg.arrays[name].shape) for name in names}
    expected = reference(*arrays.values())
    sdfg(**arrays)
    np.testing.assert_allclose(arrays[list(names)[-1]], expected)
    assert used_environments(sdfg) == {"OpenBLAS"}


@pytest.mark.parametrize(("pin", "lifted"), [("MKL", ["MKL"]), ("PBLAS", [])])
def test_a_pin_is_kept(pin, lifted):
    node = theirs.Gemm("node")
    node.implementation = pin
    sdfg = graph_of(node, {"_a": (3, 4), "_b": (4, 5)}, {"_c": (3, 5)})
    lift(sdfg)
    assert [node.implementation for node, _ in nodes_of(sdfg)] == lifted


def test_a_graph_parsed_outside_a_block_is_lifted_when_compiled_inside():
    @dace.program
    def outside(s: dace.float64[2, M, K], b: dace.float64[K, N], v: dace.float64[N]):
        w = np.einsum("aik,kj->aij", s, b)
        r = np.empty((2, M), np.float64)
        for j in dace.map[0:2]:
            r[j] = w[j] @ v
        return r * np.dot(v, v)

    sdfg, s, b, v = outside.to_sdfg(), random(2, 3, 4), random(4, 5), random(5)
    with change_default(blas, "OpenBLAS"):
        compiled = sdfg.compile()
    np.testing.assert_allclose(compiled(s, b, v, M=3, K=4, N=5), s @ b @ v * (v @ v))
    assert used_environments(compiled.sdfg) == {"OpenBLAS"}
    assert not nodes_of(sdfg)


def test_auto_optimize_keeps_the_library(target):
    @dace.program
    def layer(a: dace.float64[M, K], b: dace.float64[K, N], c: dace.float64[M, N]):
        for _ in range(2):
            c[:] = np.maximum(c + (a * 2) @ b, 3) + np.einsum("ik,kj,ij->j", a, b, c)

    name, gpu = target
    with change_default(blas, name):
        sdfg = layer.to_sdfg()
    auto_optimize(sdfg, dace.DeviceType.GPU if gpu else dace.DeviceType.CPU)
    assert used_environments(sdfg) >= {environment.__name__ for environment in blas.expansions()[name].environments}
    a, b, c, expected = random(3, 4), random(4, 5), random(3, 5), random(3, 5)
    sdfg(a=a, b=b, c=c, M=3, K=4, N=5)
    layer.f(a, b, expected)
    np.testing.assert_allclose(c, expected)


def test_lift_needs_a_graph():
    with pytest.raises(TypeError, match="to_sdfg"):
        lift(product_program())


def test_daces_reductions_and_transpositions_are_lifted():
    @dace.program
    def theirs(a: dace.float64[5, 4], b: dace.float64[2, 3, 4]):
        return np.max(a, axis=0), np.sum(b, axis=(0, 2)), np.transpose(a), np.transpose(b, (2, 0, 1))

    sdfg = theirs.to_sdfg()
    assert lift(sdfg) == 4
    assert sorted(row.node for row in explain(sdfg)) == ["Permute", "Permute", "Reduce", "Reduce"]
    a, b = numbers(5, 4), numbers(2, 3, 4)
    a[2, 1] = np.nan
    assert_same(sdfg(a=a, b=b), theirs.f(a, b))


def test_a_reduction_that_starts_from_another_value_is_not_lifted():
    @dace.program
    def floor(a: dace.float64[5]):
        return dace.reduce(lambda x, y: max(x, y), a, identity=3)

    assert lift(floor.to_sdfg()) == 0
