"""A third party's node with a spelling and a gradient, and DaCe's analysis of work and depth."""

import dace
import numpy as np
import pytest
import scipy.special
from dace.properties import Property
from support.arrays import random
from support.graphs import N
from support.oracle import agree, assert_same
from support.processes import run_python

from libnodes import blas, change_default, explain, extend, jit
from libnodes.spellings import namespace, table

extras = extend.Library("authors")


class Powers(extend.Node):
    library = extras
    exponent = Property(dtype=int, default=2)

    def flops(self, site):
        return 7 * site.inputs["_x"].shape[0]


class Loop(extend.Expansion):
    name = "loop"

    def code(self, site):
        x, y, total = site.inputs["_x"], site.outputs["_y"], site.outputs["_total"]
        count, a, b = map(extend.cpp_index, (x.shape[0], x.strides[0], y.strides[0]))
        power = f"{y.pointer}[i * {b}] = std::pow({x.pointer}[i * {a}], {site.node.exponent})"
        return f"*{total.pointer} = 0; for (int64_t i = 0; i < {count}; ++i) *{total.pointer} += {power};"


extend.register(extras, Loop(), Powers)


def powers(x, exponent=2):
    return x**exponent, (x**exponent).sum()


@extend.compiles(powers)
def _(xp, x, exponent=2):
    y, total = xp.empty_like(x), xp.empty(1, x.dtype)
    xp.run(Powers, {"_x": x}, {"_y": y, "_total": total}, exponent=exponent)
    return y, total[0]


@extend.differentiates(Powers)
def _(xp, site, inputs, gradients):
    exponent = site.node.exponent
    return {"_x": (gradients["_y"] + gradients["_total"]) * exponent * xp.power(inputs["_x"], exponent - 1)}


def loss(a):
    y, total = powers(a[::-1, 1], 3)
    return y @ a[:, 0] + total + powers(a[0])[1]


def test_a_spelling_becomes_the_node_under_jit():
    assert [row.implementation for row in explain(loss, random(4, 3)) if row.node == "Powers"] == ["loop"] * 2
    agree(loss, (random(4, 3),), (random(9, 2),))


def test_a_function_of_numpy_and_a_ufunc_of_scipy_can_be_given_spellings(monkeypatch):
    for function in (np.polyder, scipy.special.cosm1):  # They are removed again after the test.
        monkeypatch.setitem(table.FUNCTIONS, function, None)
    monkeypatch.setitem(namespace.THIRD_PARTY, "numpy.polyder", None)
    extend.compiles(np.polyder)(lambda xp, p: p[:-1] * xp.arange(p.shape[0] - 1, 0, -1))
    extend.compiles(scipy.special.cosm1)(lambda xp, x: xp.cos(x) - 1)

    def slopes(a: dace.float64[5]):
        return scipy.special.cosm1(np.polyder(a))

    a = random(5)
    assert_same(jit(slopes)(a), slopes(a))
    with change_default(blas, "auto"):
        assert_same(dace.program(slopes)(a), slopes(a))
    with pytest.raises(TypeError, match="expected a function or a ufunc, but got 'polyder'"):
        extend.compiles("polyder")


def test_a_spelling_becomes_the_node_in_a_plain_program():
    @dace.program
    def plain(a: dace.float64[N, 3], out: dace.float64[N]):
        y, total = powers(a[:, 1], exponent=3)
        out[:] = y + total

    a, out = random(5, 3), np.zeros(5)
    with change_default(blas, "auto"):
        assert "Powers" in [row.node for row in explain(plain)]
        plain(a, out)
    assert_same(out, a[:, 1] ** 3 + (a[:, 1] ** 3).sum())


def test_a_function_of_the_main_script_has_its_spelling_in_a_plain_program(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import dace\nfrom libnodes import explain, extend\n"
        "def total(x): ...\n"
        "extend.compiles(total)(lambda xp, x: xp.cumsum(x))\n"
        "@dace.program\ndef plain(x: dace.float64[4]):\n    return total(x)\n"
        "assert 'Scan' in [row.node for row in explain(plain)]\n"
    )
    run_python(script)


def test_a_gradient_rule_is_used():
    from dace.autodiff import add_backward_pass

    a, gradient = random(4, 3), np.zeros((4, 3))
    add_backward_pass(sdfg := jit(loss).to_sdfg(a), outputs=["__return"], inputs=["a"])
    sdfg(a=a, gradient_a=gradient, gradient___return=np.ones(1))
    expected = np.stack([a[::-1, 1] ** 3, 3 * a[:, 1] ** 2 * (a[::-1, 0] + 1), np.zeros(4)], 1)
    expected[0] += 2 * a[0]
    assert_same(gradient, expected)


def test_a_property_that_the_node_lacks_is_named():
    def misspelt(x):
        return x

    extend.compiles(misspelt)(lambda xp, x: xp.run(Powers, {"_x": x}, {"_y": xp.empty_like(x)}, exponant=1))

    def function(x):
        return misspelt(x)

    with pytest.raises(TypeError, match="Powers has no property exponant"):
        jit(function)(np.ones(2))


def test_work_and_depth_are_counted():
    from dace.sdfg.performance_evaluation import work_depth

    def function(a: dace.float64[N, N], x: dace.float64[N]):
        return np.cumsum(a @ a, 0), powers(x)[0]

    sdfg, found = jit(function).to_sdfg(), {}
    work_depth.analyze_sdfg(sdfg, found, work_depth.get_tasklet_work_depth, [], False)
    counts = {
        type(node).__name__: found[work_depth.get_uuid(node, state)]
        for node, state in sdfg.all_nodes_recursive()
        if isinstance(node, extend.Node)
    }
    at_16 = {
        name: [x.subs({s: 16 for s in x.free_symbols if s.name == "N"}).simplify() for x in pair]
        for name, pair in counts.items()
    }
    assert (at_16["MatMul"], at_16["Scan"], at_16["Powers"][0]) == ([2 * 16**3, 5], [256, 4], 7 * 16)


@pytest.mark.parametrize("order", ["libnodes, {}", "{}, libnodes"])
def test_dace_s_tools_may_be_imported_before_or_after(order):
    tools = "dace.autodiff as ad, dace.sdfg.performance_evaluation.work_depth as wd"
    names = "[x['name'] for x in ad.BackwardImplementation.extensions().values()]"
    run_python(
        "-c", f"import {order.format(tools)}; assert 'libnodes' in {names} and wd.LIBNODES_TO_WORK[libnodes.blas.Dot]"
    )
