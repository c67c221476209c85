"""Nodes placed by hand, and their life in a graph."""

import copy
import json
import pathlib
import subprocess
import sys

import dace
import numpy as np
import pytest
from dace.transformation.dataflow import MapTiling
from support.arrays import random
from support.backends import EXPANSIONS, need
from support.graphs import K, M, N, graph_of, only_node, product_program
from support.places import STORED

from libnodes import available, blas, change_default, explain, used_environments
from libnodes.cli import main


def run(sdfg, target, **arguments):
    name, gpu = target
    if gpu:
        sdfg.apply_gpu_transformations()
    with change_default(blas, name, strict=True):
        sdfg(**arguments)


@pytest.mark.one_implementation
def test_gemm_with_symbolic_and_complex_coefficients(target):
    alpha, beta = dace.symbol("alpha", dace.float64), dace.symbol("beta", dace.float64)
    node = blas.Gemm("gemm", transA=True, alpha=(1 + 2j) * alpha / N, beta=beta)
    sdfg = graph_of(node, {"_a": (K, M), "_b": (K, N), "_c": ("bias", (M, 1))}, {"_c": (M, N)}, dace.complex128)
    a, b, bias, c = (random(*shape, dtype=complex) for shape in ((4, 3), (4, 5), (3, 1), (3, 5)))
    run(copy.deepcopy(sdfg), target, a=a, b=b, bias=bias, c=c, M=3, K=4, N=5, alpha=0.3, beta=-2.0)
    np.testing.assert_allclose(c, (1 + 2j) * 0.3 / 5 * a.T @ b - 2 * bias)
    run(sdfg, target, a=a, b=b, bias=bias * np.nan, c=c, M=3, K=4, N=5, alpha=5.0, beta=0.0)
    np.testing.assert_allclose(c, (1 + 2j) * a.T @ b)


@pytest.mark.one_implementation
def test_beta_without_an_input_adds_to_the_output(target):
    node = blas.Gemm("gemm", alpha=0.1 + 0.2, beta=-3, cin=False)
    sdfg = graph_of(node, {"_a": (3, 4), "_b": (4, 5)}, {"_c": (3, 5)})
    a, b, c = random(3, 4), random(4, 5), random(3, 5)
    expected = (0.1 + 0.2) * a @ b - 3 * c
    run(sdfg, target, a=a, b=b, c=c)
    np.testing.assert_allclose(c, expected)


@pytest.mark.one_implementation
def test_conflict_resolution_on_the_output(target):
    sdfg = graph_of(blas.MatMul("mm"), {"_a": (3, 4), "_b": (4, 5)}, {"_c": (3, 5)}, wcr="lambda x, y: x + y")
    a, b, c = random(3, 4), random(4, 5), random(3, 5)
    expected = c + a @ b
    run(sdfg, target, a=a, b=b, c=c)
    np.testing.assert_allclose(c, expected)


@pytest.mark.parametrize(
    ("node", "a", "b", "c", "operation"),
    [
        (blas.Gemm, "a[2, 0:3, 0:4]", "b[0:4, 1, 0:5]", "c[0:3, 0:5, 0]", "ik,kj->ij"),
        (blas.Gemm, "a[2, 0, 0:4]", "b[0:4, 1, 0:5]", "c[0, 0:5, 0]", "ik,kj->ij"),
        (blas.MatMul, "a[2, 0:3, 0:4]", "b[1, 1, 0:4]", "c[0:3, 0, 0]", "aik,k->ai"),
        (blas.MatMul, "a[0:2, 0:3, 0:4]", "b[0:4, 1, 0:5]", "c[0:2, 0:3, 0:5]", "aik,kj->aij"),
        (blas.BatchedMatMul, "a[0:2, 0:3, 0]", "b[0:2, 0, 0:5]", "c[0:2, 0:3, 0:5]", "aik,akj->aij"),
    ],
)
def test_axes_of_extent_one_in_memlets(node, a, b, c, operation):
    shape = (6, 6, 6)
    (row,) = explain(graph_of(node("node"), {"_a": (a, shape), "_b": (b, shape)}, {"_c": (c, shape)}))
    assert row.operation == operation


@pytest.mark.parametrize(
    ("node", "inputs", "output", "error", "message"),
    [
        (blas.Gemm("n"), {"_a": (3, 4), "_b": (5, 6)}, (3, 6), ValueError, "size 5, but must match 4"),
        (blas.Gemm("n"), {"_a": (3, 4), "_b": (4, 6)}, (3, 5), ValueError, "size 6, but must match 5"),
        (blas.Gemm("n"), {"_a": (2, 3, 4), "_b": (4, 6)}, (3, 6), ValueError, "2 axes are expected"),
        (blas.Gemm("n", beta=1), {"_a": (3, 4), "_b": (4, 6), "_c": ("d", (3,))}, (3, 6), ValueError, "addend"),
        (blas.Gemm("n", alpha=1j), {"_a": (3, 4), "_b": (4, 6)}, (3, 6), TypeError, "cannot scale"),
        (blas.Einsum("n", "i,i,i"), {"_a": (3,), "_b": (3,)}, (1,), ValueError, "3 operands"),
        (blas.Einsum("n", "i,i", path=[(0, 2)]), {"_a": (3,), "_b": (3,)}, (1,), ValueError, "path"),
    ],
)
def test_unfit_operands_are_named(node, inputs, output, error, message):
    with pytest.raises(error, match=rf"test_nodes.py:\d+: \w+ 'n': .*{message}"):
        graph_of(node, inputs, {"_c": output}).expand_library_nodes()


def test_which_axis_of_extent_one_is_meant():
    shapes = {"a": (4, 1, 3), "b": (1, 4, 3), "d": (1, 4, 3)}
    arrays = {name: random(*shape) + len(name) for name, shape in shapes.items()}
    inputs = {"_a": ("a[0:4, 0, 1]", shapes["a"]), "_b": ("b[0, 0:4, 1]", shapes["b"])}
    expected, c = arrays["a"][..., 1] @ arrays["b"][..., 1], np.empty((4, 4))
    graph_of(blas.Einsum("n", "ij,jk->ik"), inputs, {"_c": (4, 4)})(**arrays, c=c)
    np.testing.assert_allclose(c, expected)
    graph_of(blas.Gemm("n", beta=1), {**inputs, "_c": ("d[0, 0:4, 2]", shapes["d"])}, {"_c": (4, 4)})(**arrays, c=c)
    np.testing.assert_allclose(c, expected + arrays["d"][..., 2])
    with pytest.raises(ValueError, match="may mean the shape"):
        graph_of(
            blas.Gemm("n", beta=1), {**inputs, "_c": ("d[0, 0:4, 2]", (3, 4, 3))}, {"_c": (4, 4)}
        ).expand_library_nodes()


@pytest.mark.parametrize("name", ["pure", "OpenBLAS"])
def test_coefficients_of_any_form(name):
    z = dace.symbol("z", dace.complex128)
    node = blas.Gemm("n", alpha=z * (N % 2 + dace.symbolic.int_floor(N, 2)), beta="scale", cin=False)
    a, c = random(5, 5, dtype=complex), np.ones((5, 5), complex)
    run(
        graph_of(node, {"_a": (N, N), "_b": ("a", (N, N))}, {"_c": (N, N)}, dace.complex128),
        (name, False),
        a=a,
        c=c,
        N=5,
        z=2 + 1j,
        scale=2.5,
    )
    np.testing.assert_allclose(c, (2 + 1j) * 3 * a @ a + 2.5)


def test_a_transposing_copy_is_a_copy_node_that_follows_blas_and_survives_saving():
    @dace.program
    def transpose(a: dace.float64[M, N], b: dace.float64[N, M]):
        b[:] = a.T

    with change_default(blas, "OpenBLAS"):
        sdfg = dace.SDFG.from_json(transpose.to_sdfg().to_json())
    assert [(row.node, row.implementation) for row in explain(sdfg)] == [("Copy", "OpenBLAS")]
    a, b = random(3, 4), np.zeros((4, 3))
    sdfg(a=a, b=b, M=3, N=4)
    np.testing.assert_array_equal(b, a.T)


def test_a_copy_node_converts_between_any_strides():
    sdfg = graph_of(blas.Copy(), {"_a": ("a[0:6:2, 1, 0:4]", (6, 2, 4))}, {"_c": ("c[0:3, 0:8:2]", (3, 8))})
    sdfg.arrays["a"].dtype = dace.int16
    a, c = np.arange(48, dtype=np.int16).reshape(6, 2, 4), np.zeros((3, 8))
    sdfg(a=a.copy(), c=c)
    np.testing.assert_array_equal(c[:, ::2], a[::2, 1])
    assert not c[:, 1::2].any()


def test_a_library_call_is_not_moved_into_a_kernel():
    with change_default(blas, "OpenBLAS"):
        sdfg = product_program().to_sdfg()
    sdfg.expand_library_nodes()
    with pytest.raises(ValueError, match="before expanding"):
        sdfg.apply_gpu_transformations()


def test_a_name_stays_text():
    name = 'x"); abort(); /* %s%n {é\n\\'
    sdfg = graph_of(blas.MatMul(name), {"_a": (M, K), "_b": (N, 2)}, {"_c": (M, 2)})
    with change_default(blas, "OpenBLAS"), pytest.raises(ValueError) as raised:
        sdfg(a=random(3, 4), b=random(5, 2), c=random(3, 2), M=3, K=4, N=5)
    assert repr(name) in str(raised.value)


def test_coefficients_survive_saving_and_the_replacing_of_symbols():
    sdfg = graph_of(
        blas.Gemm("n", alpha=0.1 + 0.2 + 1e-20j, beta=N / 3),
        {"_a": (M, 4), "_b": (4, 2), "_c": (M, 2)},
        {"_c": (M, 2)},
        dace.complex128,
    )
    sdfg.replace_dict({"N": "K"})
    node = only_node(dace.SDFG.from_json(json.loads(json.dumps(sdfg.to_json()))))
    assert (node.alpha, str(node.beta)) == (0.1 + 0.2 + 1e-20j, "K/3")


SAVED = """
import sys, dace, numpy as np
a, b, v = (np.random.rand(*s) + 1j * np.random.rand(*s) for s in [(4, 3), (4, 5), (5,)])
for name in sys.argv[1:]:
    sdfg = dace.SDFG.from_file(f"{name}.sdfg")
    sdfg.expand_library_nodes()
    assert np.allclose(sdfg(a=a, b=b, v=v, K=4, M=3, N=5), a.conj().T[::-1] @ b @ v), name
    print(sorted({e for n, _ in sdfg.all_nodes_recursive() for e in getattr(n, "environments", ())} - {""}))
"""
ON_THE_HOST = [name for name, expansion in EXPANSIONS.items() if expansion.memory != "gpu"]
ON_A_GPU = [pytest.param([name], id=name, marks=pytest.mark.gpu) for name in EXPANSIONS if name not in ON_THE_HOST]


@pytest.mark.parametrize("names", [pytest.param(ON_THE_HOST, id="host"), *ON_A_GPU])
def test_a_saved_graph_runs_in_a_process_that_only_imports_dace(names):
    """The host's implementations share a process, which takes longer to start than they do to build."""

    def saved(a: dace.complex128[K, M], b: dace.complex128[K, N], v: dace.complex128[N]):
        return np.einsum("ik,kj,j", a.conj().T[::-1], b, v, optimize=["einsum_path", (0, 1), (0, 1)])

    names = [name for name in names if name in available(blas)] or [need(names[0])]
    for name in names:
        with change_default(blas, name):
            sdfg = dace.program(saved).to_sdfg()
        sdfg.name = f"saved_under_{name}"
        sdfg.save(f"{name}.sdfg")
    lines = subprocess.check_output([sys.executable, "-c", SAVED, *names], text=True).splitlines()
    for name, line in zip(names, lines, strict=True):
        assert all(repr(environment.__name__) in line for environment in EXPANSIONS[name].environments)


def test_an_expanded_graph_runs_in_a_new_process():
    with change_default(blas, "OpenBLAS"):
        sdfg = product_program().to_sdfg()
    sdfg.expand_library_nodes()
    sdfg.save("expanded.sdfg")
    script = (
        "import dace, libnodes, numpy as np; sdfg = dace.SDFG.from_file('expanded.sdfg');"
        "print(sdfg(a=np.ones((3, 4)), b=np.ones((4, 5)), M=3, K=4, N=5).sum())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "60.0"


def test_the_first_stored_format_still_opens():
    sdfg = dace.SDFG.from_file(STORED / "products_1.sdfg")
    a, b, s = (random(*shape, dtype=complex) for shape in ((4, 3), (4, 5), (2, 3, 4)))
    outputs = {"gemm": random(3, 5, dtype=complex), "batched": np.empty((2, 3, 5), complex)}
    outputs |= {"matmul": np.empty((3, 5), complex), "einsum": np.empty(2, complex)}
    expected = [
        (1 + 2j) * a.T @ b + 4 * outputs["gemm"],
        s @ b,
        a.conj().T[::-1] @ b,
        np.einsum("bik,ki,kj->b", s, a, b),
    ]
    assert used_environments(sdfg) == {"OpenBLAS"}
    sdfg(a=a, b=b, s=s, K=4, **outputs)
    for got, wanted in zip(outputs.values(), expected):
        np.testing.assert_allclose(got, wanted)


def test_a_newer_stored_format_is_refused(capsys):
    text = (STORED / "products_1.sdfg").read_text().replace('"libnodes_format":1', '"libnodes_format":2')
    with pytest.warns(UserWarning, match="newer libnodes"), pytest.raises(TypeError):  # That is how DaCe reports it.
        dace.SDFG.from_json(json.loads(text))
    pathlib.Path("newer.sdfg").write_text(text)
    with pytest.warns(UserWarning):
        assert main(["explain", "newer.sdfg"]) == 2 and "newer libnodes; upgrade" in capsys.readouterr().err


def test_pure_is_open_to_transformations():
    with change_default(blas, "pure"):
        sdfg = product_program().to_sdfg()
    sdfg.expand_library_nodes()
    sdfg.simplify()
    assert sdfg.apply_transformations(MapTiling, {"tile_sizes": (4,)}) == 1
    a, b = random(9, 7), random(7, 10)
    np.testing.assert_allclose(sdfg(a=a, b=b, M=9, K=7, N=10), a @ b)


@pytest.mark.parametrize("is_expanded", [False, True])
def test_a_binary_that_dace_reuses_gets_its_sizes_and_halves_whole(is_expanded):
    """Only the first few arguments go in registers, where 32 bits would pass for 64."""
    p, q, r, s, t = map(dace.symbol, "pqrst")

    @dace.program
    def chain(
        a: dace.float32[p, q], b: dace.float32[q, r], c: dace.float32[r, s], d: dace.float32[s, t], h: dace.float16
    ):
        return h * (a @ b @ c @ d)

    with change_default(blas, "pure"):
        sdfg = chain.to_sdfg()
    if is_expanded:
        sdfg.expand_library_nodes()
    sdfg.compile(return_program_handle=False)
    with dace.config.set_temporary("compiler", "use_cache", value=True):
        reused = sdfg.compile()
    arrays = {name: np.ones((side, side + 1), np.float32) for name, side in zip("abcd", range(2, 6))}
    assert {reused.sdfg.symbols[name] for name in "pqrst"} == {dace.int64}
    found = reused(**arrays, h=np.float16(0.5), p=2, q=3, r=4, s=5, t=6)
    np.testing.assert_array_equal(found, np.full((2, 6), 30))
