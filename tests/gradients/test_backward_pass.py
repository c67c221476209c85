"""DaCe's backward pass through our nodes, against finite differences."""

import dace
import numpy as np
import pytest
from dace.autodiff import AutoDiffException, add_backward_pass
from support.graphs import M, N

from libnodes import attention, blas, change_default, jit, lift, linalg, primitives, used_environments
from libnodes.nodes.node import nodes_of

random = np.random.default_rng(0)


def uniform(*shape):
    return random.uniform(0.2, 0.9, shape)


def differences(loss, arrays, name, step=1e-6):
    found = np.zeros_like(arrays[name])
    for index in np.ndindex(found.shape):
        for sign in (1, -1):
            moved = {key: array.copy() for key, array in arrays.items()}
            moved[name][index] += sign * step
            found[index] += sign * loss(**moved) / (2 * step)
    return found


def check(sdfg, loss, arrays, output="__return", symbols=None):
    names = [name for name, array in arrays.items() if array.dtype.kind == "f"]
    add_backward_pass(sdfg, outputs=[output], inputs=names)
    gradients = {f"gradient_{name}": np.zeros_like(arrays[name]) for name in names}
    given = {name: array.copy() for name, array in arrays.items()} | {f"gradient_{output}": np.ones(1)}
    sdfg(**given, **gradients, **({} if output == "__return" else {output: np.zeros(1)}), **(symbols or {}))
    for name in names:
        np.testing.assert_allclose(
            gradients[f"gradient_{name}"], differences(loss, arrays, name), 1e-5, 1e-6, err_msg=name
        )


def products(a, b, c, d):
    chain = np.tanh(a @ b @ c[:, ::-1].T) + np.einsum("iij,k->k", d, c[:, 0]) + np.einsum("ij,kl->k", a, c)
    layer = np.maximum(a @ b + b[0] - 1.5, 0) + (d[:1] @ d).sum()
    return (chain**2).sum() + (layer * a[:, :1]).sum() + np.tensordot(d, a.T.copy(), (0, 1)).var()


def reductions(a, b):
    extremes = a.max(1) * a.min(axis=(0, 2))[:2, None].sum() + a.prod(1, keepdims=True)[:, 0] + a.mean(-2) ** 2
    return (
        (extremes**2).sum() + (b - b[1] * (np.arange(4) == 1)).prod() + b.prod() + (np.sort(a, 1) * a).sum() + b.var()
    )


def scans(a):
    running = np.cumsum(a, 1) * np.cumprod(a[::-1], 0) + np.maximum.accumulate(a, 1) * np.minimum.accumulate(a, 0) ** 2
    return (running * a).sum() + (np.cumprod(a) * np.cumsum(a)).sum()


def functions(x, y):
    total = (
        np.sin(x) * np.cos(y)
        + np.tan(x) / np.sqrt(y)
        - np.cbrt(x) ** y
        + np.hypot(x, y)
        + np.arctan2(x, y) * abs(x - y)
    )
    total = total + np.exp(x) * np.exp2(y) + np.expm1(x) * np.log(y) + np.log2(x) * np.log10(y) + np.log1p(-x / 2)
    total = total + np.arcsin(x) * np.arccos(y) + np.arctan(x) * np.sinh(y) + np.cosh(x) * np.arcsinh(y) + np.arctanh(x)
    total = (
        total
        + np.arccosh(1 + y) * np.logaddexp(x, y)
        + np.logaddexp2(x, y)
        + np.reciprocal(x)
        + np.deg2rad(np.rad2deg(x) * y)
    )
    total = total + np.where(x > y, x * x, y) + np.minimum(x, y) + (9 * x) % y + np.fmod(7 * y, x) + np.floor(4 * x) * y
    return (total + np.copysign(x, y - 0.5) + np.ldexp(x, 3) + np.arange(3) * y).sum()


def solvers(a, b, v):
    a = a + 3 * np.eye(3)
    factors = np.linalg.cholesky(a) * np.linalg.inv(a) + np.linalg.cholesky(a, upper=True) ** 2
    return (np.linalg.solve(a, b) ** 2).sum() + (np.linalg.solve(a, v) ** 3).sum() + (factors * a).sum()


def views(a, at):
    t = a * a
    t[1::2] = np.sin(t[::2])
    t[:, 0] += t.reshape(-1)[2:10:2]
    return (t[at] ** 2).sum() + (np.broadcast_to(a[0], (5, 3)) @ t.reshape(3, 4)).max()


def steps(a, x):
    for _ in range(3):
        x[:] = np.tanh(a @ x)
    return x @ x


CASES = {
    products: {"a": uniform(3, 4), "b": uniform(4, 5), "c": uniform(2, 5), "d": uniform(3, 3, 3)},
    reductions: {"a": uniform(2, 3, 4), "b": uniform(4)},
    scans: {"a": uniform(3, 4) * (np.arange(4) != 2) + np.eye(3, 4)[::-1] / 7},
    functions: {"x": uniform(2, 1), "y": uniform(3)},
    solvers: {"a": uniform(2, 3, 3), "b": uniform(3, 2), "v": uniform(3)},
    views: {"a": uniform(4, 3), "at": np.array([3, 0, 3, -2])},
    steps: {"a": uniform(3, 3), "x": uniform(3)},
}


@pytest.mark.parametrize("loss", CASES, ids=lambda loss: loss.__name__)
def test_the_graph_of_a_function(loss):
    check(jit(loss).to_sdfg(**CASES[loss]), loss, CASES[loss])


@dace.program
def layer(a: dace.float64[M, N], w: dace.float64[N, 5], out: dace.float64[1]):
    t = a[1:] @ w
    out[0] = np.sum(np.sin(t * t) / N)


@pytest.mark.parametrize("route", ["parsed under a default", "lifted", "differentiated under a default"])
def test_a_plain_program_with_symbols_runs_backwards_on_the_chosen_library(route):
    with change_default(blas, "OpenBLAS"):
        sdfg = layer.to_sdfg() if route == "parsed under a default" else None
    sdfg = sdfg or layer.to_sdfg()
    if route == "lifted":
        with change_default(blas, "OpenBLAS"):
            lift(sdfg)
    arrays = {"a": uniform(4, 3), "w": uniform(3, 5)}
    with change_default(blas if route == "differentiated under a default" else linalg, "OpenBLAS"):
        check(sdfg, lambda a, w: np.sum(np.sin((a[1:] @ w) ** 2) / 3), arrays, "out", {"M": 4, "N": 3})
    products = [node for node, _ in nodes_of(sdfg) if node.library is blas]
    assert [node.made_under for node in products] == ["OpenBLAS"] * 3 and "OpenBLAS" in used_environments(sdfg)


def test_a_node_without_a_rule_is_refused_by_name_unless_no_gradient_passes_it():
    def loss(a, x):
        return np.linalg.eigvalsh(a) @ x

    arrays = {"a": np.diag([1.0, 2.0]), "x": uniform(2)}
    with pytest.raises(AutoDiffException, match=r"Eigh .* cannot be differentiated: it has no gradient rule"):
        add_backward_pass(jit(loss).to_sdfg(**arrays), outputs=["__return"], inputs=["a"])
    sdfg, gradient = jit(loss).to_sdfg(**arrays), np.zeros(2)
    add_backward_pass(sdfg, outputs=["__return"], inputs=["x"])
    sdfg(**arrays, gradient_x=gradient, gradient___return=np.ones(1))
    np.testing.assert_allclose(gradient, [1, 2])


def alternate(w):
    t = w * 1
    for i in range(4):
        if i % 2:
            t *= 2
    return t.sum()


def weak_start(w):
    total = 1.0
    for i in range(4):
        total = total * w[i]
    return total


def rebound(w):
    for _ in range(3):
        w = np.tanh(w)
    return w.sum()


@dace.program
def through_a_reshape(w: dace.float64[4]):
    t = w * w
    u = np.reshape(t, (2, 2))
    u[1] = w[:2]
    return np.sum(t * w)


@pytest.mark.parametrize(
    ("loss", "advice"),
    [(alternate, "np.where"), (weak_start, "np.float64"), (rebound, r"u\[:\] ="), (through_a_reshape, "a slice")],
)
def test_what_dace_would_reverse_wrongly_is_refused(loss, advice):
    with change_default(blas, "auto"):
        sdfg = loss.to_sdfg() if loss is through_a_reshape else jit(loss).to_sdfg(np.ones(4))
    with pytest.raises(AutoDiffException, match=advice):
        add_backward_pass(sdfg, outputs=["__return"], inputs=["w"])


def test_a_product_of_slices_inside_a_map_is_refused():
    @dace.program
    def mapped(a: dace.float64[4, 4], w: dace.float64[4, 4]):
        t = np.zeros((4, 4))
        for i in dace.map[0:4]:
            t[i] = w @ a[i]
        return np.sum(np.sin(t))

    with change_default(blas, "auto"), pytest.raises(AutoDiffException, match="`range` loop"):
        add_backward_pass(mapped.to_sdfg(), outputs=["__return"], inputs=["a", "w"])


def test_an_exclusive_scan_of_a_script_in_a_backward_graph_of_its_own():
    sdfg = dace.SDFG("forward")
    state, node = sdfg.add_state(), primitives.Scan("scan", "prod", exclusive=True)
    for name in "xy":
        sdfg.add_array(name, [4], dace.float64)
    state.add_edge(state.add_read("x"), None, node, "_a", dace.Memlet("x"))
    state.add_edge(node, "_c", state.add_write("y"), None, dace.Memlet("y"))
    backward = add_backward_pass(sdfg, outputs=["y"], inputs=["x"], separate_sdfgs=True)
    x, weights, gradient = np.array([2.0, 0.0, 3.0, 5.0]), uniform(4), np.zeros(4)
    backward(x=x, gradient_y=weights.copy(), gradient_x=gradient)
    expected = differences(lambda x: np.cumprod(np.r_[1, x[:-1]]) @ weights, {"x": x}, "x")
    np.testing.assert_allclose(gradient, expected, 1e-6, 1e-8)


def test_folded_attention_is_differentiated_as_its_parts():
    def attended(q, k, v):
        scores = np.where(np.tri(3, 4, dtype=bool), q @ np.repeat(k, 2, 0).mT / 2, -np.inf)
        terms = np.exp(scores - scores.max(-1, keepdims=True))
        return ((terms / terms.sum(-1, keepdims=True) @ np.repeat(v, 2, 0)) ** 2).sum()

    arrays = {"q": uniform(4, 3, 2), "k": uniform(2, 4, 2), "v": uniform(2, 4, 3)}
    with change_default(attention, "native"):
        sdfg = jit(attended).to_sdfg(**arrays)
    assert any(isinstance(node, attention.Attention) for node, _ in nodes_of(sdfg))
    check(sdfg, attended, arrays)
