"""`jit(f).to_sdfg` and `explain`: the graph that a script gets."""

import dace
import numpy as np
import pytest
from support.arrays import random
from support.graphs import M, N
from support.oracle import assert_same

from libnodes import blas, explain, jit, used_environments
from libnodes.sdfg import cpp

OFFSETS = random(4)


def layer(x, w, scale, mode="relu"):
    y = scale * (x[::-1] @ w)
    for i in range(len(y)):
        y[i] += i * np.array([1.0, 2, 3, 4])
    return (np.maximum(y, 0) if mode == "relu" else y), y.sum()


def declared(x: dace.float64[M, N], w: dace.float64[N, 4]):
    return x @ w


def test_a_graph_is_pinned_saved_simplified_run_and_jitted(tmp_path):
    x, w = random(3, 5), random(5, 4)
    sdfg = jit(layer).to_sdfg(x, w, 2.0)
    (product,) = (node for node, _ in sdfg.all_nodes_recursive() if isinstance(node, blas.MatMul))
    product.implementation = "OpenBLAS"
    sdfg.save(path := str(tmp_path / "layer.sdfg"))
    loaded = dace.SDFG.from_file(path)
    assert loaded.arg_names == ["x", "w", "scale"] and "OpenBLAS" in used_environments(loaded)
    matrix, total = layer(x, w, -0.5)
    assert_same(jit(loaded)(x, w, -0.5), (matrix, np.array([total])))
    loaded.simplify()
    assert_same(loaded(x, w, -0.5), (matrix, np.array([total])))


def test_descriptors_and_annotations_stand_for_arguments():
    x, w = random(3, 5), random(5, 4)
    by_annotations = jit(declared).to_sdfg()
    by_descriptors = jit(lambda x, w: x @ w).to_sdfg(dace.float64[M, N], dace.float64[N, 4])
    assert by_annotations.free_symbols == by_descriptors.free_symbols == {"M", "N"}
    assert_same(by_annotations(x, w, M=3, N=5), x @ w)
    assert_same(jit(by_descriptors)(x, w), x @ w)


def test_literal_arrays_are_embedded_and_global_ones_are_arguments(tmp_path):
    table = [float(i * i) for i in range(100)]

    def function(x, at):
        return np.array(table)[at] * x + OFFSETS

    x, at = random(4), np.array([99, 0, -2, 5])
    jit(function).to_sdfg(x, at).save(path := str(tmp_path / "graph.sdfg"))
    compiled = dace.SDFG.from_file(path).compile()
    assert_same(compiled(x=x, at=at, OFFSETS=OFFSETS), function(x, at))
    with pytest.raises(IndexError, match=r"graphs\.py:\d+: .*out of bounds"):
        compiled(x=x, at=at + 1, OFFSETS=OFFSETS)


def test_a_graph_with_references_and_sizes_of_its_own_survives_simplify():
    def function(u, v, steps):
        for _ in range(steps):
            v[1:] = u[:-1] + u[u > 0.5].sum()
            u, v = v, u
        return u * 2

    sdfg = jit(function).to_sdfg(random(5), np.ones(5), 3)
    sdfg.simplify()
    ours, theirs = (random(5), np.ones(5)), (random(5), np.ones(5))
    assert_same((sdfg(*ours, 3), ours), (function(*theirs, 3), theirs))


def halves(x, k):
    n = len(x)
    while n > 1:
        x[: n // 2] += 1
        n //= 2


def descends(x, k):
    j = 0
    for _ in range(len(k)):
        low = max(j - 1, 0)
        j = low + k[low : j + 2].argmin()
    x[j] = 1


def keeps_an_old_value(x, k):
    n = int(k[0])
    half = n // 2
    while n > 1:
        x[half] += n
        n = int(k[n]) - 2
    x[:half] += 1


def leaves_early(x, k):
    j = 0
    for i in range(4):
        x[j] += 1
        j = 1
        if k[i] == 3:
            break
        if k[i] > 3:
            continue
        j = 2
    x[j] += 5


@pytest.mark.filterwarnings("error:.*uninitialized")
@pytest.mark.parametrize("function", [halves, descends, keeps_an_old_value, leaves_early])
def test_simplify_keeps_the_values_of_symbols_before_and_after_the_expansion(function):
    ours, theirs, k = np.zeros(8), np.zeros(8), np.array([6, 1, 3, 0, 2, 1, 5, 1])
    sdfg = jit(function).to_sdfg(ours, k)
    for step in (sdfg.simplify, sdfg.simplify, sdfg.expand_library_nodes, sdfg.simplify):
        step()
    sdfg(ours, k)
    function(theirs, k)
    assert_same(ours, theirs)


def test_symbols_are_substituted_at_once_and_only_where_they_are_symbols():
    sdfg = dace.SDFG("substituted")
    sdfg.add_array("out", [1], dace.int64)
    code = 'Own own{1}; int64_t K = sizeof("M"); __out = 100 * M + 10 * N + own.M + K;'
    tasklet = cpp.tasklet("sum", code, "MN", outputs={"__out": dace.int64})
    tasklet.code_global = dace.properties.CodeBlock("struct Own { int64_t M; };", dace.Language.CPP)
    state = sdfg.add_state()
    state.add_edge(tasklet, "__out", state.add_write("out"), None, dace.Memlet("out[0]"))
    for values in ({"M": "N", "N": "M + 1", "K": "7"}, {"M": "M + 1"}, {"M": "2", "N": "5"}, {"M": "9"}):
        state.replace_dict(values)
    sdfg(out=(out := np.zeros(1, np.int64)))
    assert out[0] == 543


@pytest.mark.parametrize("function", [lambda x: {"x": x}, lambda x: x if x[0] else None])
def test_a_result_that_a_graph_cannot_give_is_refused(function):
    with pytest.raises(NotImplementedError, match="an SDFG must return an array, a number"):
        jit(function).to_sdfg(np.ones(3))


def test_a_graph_that_needs_its_function_says_so_when_it_runs():
    sdfg = jit(lambda x: x[x > 0]).to_sdfg(np.ones(3))
    assert "Select" in {row.node for row in explain(sdfg)}
    with pytest.raises(NotImplementedError, match="runs only through the jit function that made it"):
        jit(sdfg)(np.ones(3))


def test_a_size_that_is_computed_from_an_argument_is_named_in_the_refusal():
    with pytest.raises(NotImplementedError, match="size from its data or its integer arguments"):
        jit(lambda n: np.zeros(n + 1)).to_sdfg(3)(n=3)


def test_explain_takes_arguments_or_annotations():
    function = jit(declared)
    assert explain(function)[0].flops == "8*M*N"
    assert explain(function, M=3)[0].shapes[0] == (3, "N")
    assert explain(function, random(3, 5), random(5, 4))[0].flops == 120
    with pytest.raises(TypeError, match="missing a required argument: 'x'"):
        explain(jit(layer))


def test_symbols_can_be_swapped_and_fixed_in_code_that_has_a_variable_of_the_same_name():
    sdfg = dace.SDFG("substituted")
    sdfg.add_array("out", (1,), dace.int64)
    sdfg.add_symbol("M", dace.int64), sdfg.add_symbol("N", dace.int64)
    code = "__out = 100 * M + 10 * N; for (int N = 0; N < 3; ++N) ++__out;"
    (state := sdfg.add_state()).add_node(tasklet := cpp.tasklet("digits", code, "MN", outputs={"__out": None}))
    state.add_edge(tasklet, "__out", state.add_write("out"), None, dace.Memlet("out[0]"))
    for values in ({"M": "N", "N": "M"}, {"N": "N + 1"}, {"M": "7"}):
        state.replace_dict(values)
    assert state.free_symbols == {"N"}
    sdfg(out=(out := np.zeros(1, np.int64)), N=4)
    assert out[0] == 573
