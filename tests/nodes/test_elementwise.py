"""The nodes of `libnodes.elementwise` in graphs that are built by hand."""

import copy
import re
import shutil

import dace
import numpy as np
import pytest
from dace.symbolic import int_floor
from support.arrays import random
from support.backends import targets
from support.graphs import graph_of, only_node

from libnodes import elementwise, explain, jit
from libnodes.elementwise import Elementwise, Gather, Scatter
from libnodes.ir.formulas import BOOL, INDEX, Apply, Constant, Integer, Load, Position, cast, same_type
from libnodes.nodes.arrangement import Arrangement
from libnodes.planning.dtypes import ALL_TYPES
from libnodes.sdfg.site import Site
from libnodes.testing import assert_conforms, conformance, elementwise_cases

F64 = np.dtype(np.float64)
X, Y = Load("_x0", F64), Load("_x1", F64)
SUM = same_type("add", X, Y)
N, K, I = (dace.symbol(name, dace.int64) for name in ("N", "K", "i"))  # noqa: E741
GPU = dace.StorageType.GPU_Global
TARGETS = targets(elementwise.expansions())


def place(state, node, inputs, output, scope=None, **arrangements):
    """The operands are the texts of memlets."""
    node.arrangements, (entry, exit_) = arrangements, ([x] for x in scope) if scope else ([], [])
    state.add_node(node)
    for connector, text in inputs.items():
        memlet = dace.Memlet(text) if "[" in text else state.sdfg.make_array_memlet(text)
        state.add_memlet_path(state.add_read(memlet.data), *entry, node, dst_conn=connector, memlet=memlet)
    memlet = dace.Memlet(output) if "[" in output else state.sdfg.make_array_memlet(output)
    state.add_memlet_path(node, *exit_, state.add_write(memlet.data), src_conn="_c", memlet=memlet)
    return node


def then(sdfg):
    return sdfg.add_state_after(sdfg.sink_nodes()[0]) if sdfg.nodes() else sdfg.add_state()


def site_of(sdfg):
    return Site(only_node(sdfg), sdfg.start_block)


def code_of(sdfg):
    with dace.config.set_temporary("compiler", "cuda", "backend", value="cuda"):
        return "".join(file.clean_code for file in copy.deepcopy(sdfg).generate_code())


@pytest.mark.parametrize(("name", "on_gpu"), TARGETS)
@pytest.mark.in_parts(4)
def test_matrix(name, on_gpu, thorough, part):
    """The sampling steps share no factor with the numbers of nodes, layouts and types, so all combinations occur."""
    windows = [case for case in elementwise_cases([np.float32]) if "windows" in case.name]
    cases = windows + elementwise_cases(ALL_TYPES)[:: 5 if thorough else 17]
    assert_conforms(name, cases[part], gpu=on_gpu)


def test_emulation_gives_what_the_cases_expect():
    for case in elementwise_cases([np.complex128]):
        graph = conformance._Graph("pure", False)
        graph._expand = lambda node, state: None
        graph._add(case, "case")
        site = Site(only_node(graph.sdfg), graph.state)
        given = {**case.inputs, **case.outputs}
        arrays = {x.pointer: np.atleast_1d(given[x.connector].within(graph.memory[x.data])) for x in site.operands}
        assert site.node.emulate(site, arrays, graph.symbols)
        for name, (_, expected) in graph.expected.items():
            np.testing.assert_array_equal(graph.memory[name], expected, case.name)


@pytest.mark.parametrize(
    ("formula", "shape", "message"),
    [
        (Apply("plus", (X, X), F64), (3,), "no operation 'plus'"),
        (Apply("add", (X, Position(0)), F64), (3,), r"add does not take \(float64, int64\)"),
        (Apply("add", (X,), F64), (3,), r"add does not take \(float64\)"),
        (cast(Apply("sin", (cast(X, INDEX),), INDEX), F64), (3,), r"sin does not take \(int64\)"),
        (Apply("less", (X, X), F64), (3,), "gives bool, not float64"),
        (cast(X, BOOL), (3,), "the formula gives bool, but the output _c holds float64"),
        (cast(Load("_x0", INDEX), F64), (3,), "loads int64 from _x0, which holds float64"),
        (same_type("add", X, cast(Position(1), F64)), (3,), "along axis 1, but there are 1 axes"),
        (SUM, (3,), "nothing is connected to _x1"),
        (X, (4,), "axis 0 of _x0 has size 4, but must match 3"),
        (X, (2, 3), r"\(2, 3\), which does not broadcast to \(3,\)"),
    ],
)
def test_an_unfit_formula_is_named(formula, shape, message):
    sdfg = graph_of(Elementwise("e", formula), {"_x0": shape}, {"_c": (3,)})
    with pytest.raises((TypeError, ValueError), match=message):
        only_node(sdfg).validate(sdfg, sdfg.start_block)


def test_indices_must_be_integers_of_one_rank():
    sdfg = graph_of(Gather("g", 2), {"_a": (5, 5), "_i0": (3,), "_i1": (3, 3)}, {"_c": (3, 3)})
    with pytest.raises(ValueError, match="must have one rank"):
        only_node(sdfg).validate(sdfg, sdfg.start_block)
    sdfg = graph_of(Scatter("s"), {"_values": (3,), "_i0": (3,)}, {"_c": (5,)})
    with pytest.raises(TypeError, match="_i0 must hold integers, not float64"):
        only_node(sdfg).validate(sdfg, sdfg.start_block)


def test_symbolic_extents_are_guarded_unless_the_node_is_checked():
    sdfg = graph_of(Elementwise("e", X), {"_x0": (K,)}, {"_c": (N,)})
    with pytest.raises(ValueError, match="axis 0 of _x0 has size 1, but must match 3"):
        sdfg(x0=np.ones(1), c=np.ones(3), K=1, N=3)
    assert "must match" in code_of(sdfg)
    only_node(sdfg).is_checked = True
    assert "must match" not in code_of(sdfg)


def test_symbols_are_tracked_saved_replaced_and_inlined():
    shared = same_type("add", X, cast(Integer(int_floor(K, 2) + dace.symbolic.pystr_to_symbolic("Max(K, 1)")), F64))
    formula = same_type("maximum", same_type("multiply", shared, shared), Constant.of(-np.inf, F64))
    inner = graph_of(Elementwise("e", formula), {"_x0": (8,)}, {"_c": (3,)})
    only_node(inner).arrangements = {"_x0": Arrangement.through(N, (3,), (K,))}
    for name in "KN":
        inner.add_symbol(name, dace.int64)
    assert inner.used_symbols(all_symbols=False) == {"K", "N"}
    inner = dace.SDFG.from_json(inner.to_json())
    first, second = only_node(inner).formula.arguments[0].arguments
    assert first is second
    kept = copy.deepcopy(inner)
    inner.replace_dict({"K": "L"})
    assert (only_node(inner).free_symbols, only_node(kept).free_symbols) == ({"L", "N"}, {"K", "N"})

    sdfg = dace.SDFG("outer")
    state, _ = sdfg.add_state(), [sdfg.add_array("a", (8,), dace.float64), sdfg.add_array("b", (3,), dace.float64)]
    sdfg.add_symbol("K", dace.int64)
    nested = state.add_nested_sdfg(inner, {"x0"}, {"c"}, {"L": -K, "N": 2 * K + 1})
    state.add_edge(state.add_read("a"), None, nested, "x0", sdfg.make_array_memlet("a"))
    state.add_edge(nested, "c", state.add_write("b"), None, sdfg.make_array_memlet("b"))
    sdfg.simplify()
    assert len(list(sdfg.all_sdfgs_recursive())) == 1 and only_node(sdfg).free_symbols == {"K"}
    a, b = random(8), np.zeros(3)
    sdfg(a=a, b=b, K=3)
    np.testing.assert_array_equal(b, (a[7::-3] + (-3 // 2 + 1)) ** 2)


def test_a_deep_formula_is_copied_saved_and_explained():
    formula = X
    for _ in range(2000):
        formula = same_type("add", formula, X)
    sdfg = dace.SDFG.from_json(
        copy.deepcopy(graph_of(Elementwise("e", formula), {"_x0": (3,)}, {"_c": (3,)})).to_json()
    )
    assert only_node(sdfg).flops(site_of(sdfg)) == 6000
    assert len(only_node(sdfg).operation(site_of(sdfg))) <= 160


def test_explain_shows_the_formula():
    formula = same_type("multiply", SUM, same_type("exp", Constant.of(2, F64)))
    assert "(_x0 + _x1) * exp(2.0)" in str(
        explain(graph_of(Elementwise("e", formula), {"_x0": (3,), "_x1": (1,)}, {"_c": (3,)}))
    )


@pytest.mark.parametrize(
    ("read", "written", "is_copied"),
    [
        ((0, (4,), (1,)), (0, (4,), (1,)), False),
        ((0, (4,), (1,)), (1, (4,), (1,)), True),
        ((3, (4,), (-1,)), (0, (4,), (1,)), True),
        ((0, (), ()), (0, (4,), (1,)), True),
        ((K * N, (N,), (1,)), (K * N + N, (N,), (1,)), False),
        ((0, (4,), (K,)), (4, (4,), (1,)), True),
        ((K, (), ()), (N, (), ()), False),
    ],
)
def test_only_an_input_that_the_output_may_clobber_is_copied(read, written, is_copied):
    sdfg = graph_of(Elementwise("e", X), {"_x0": ("a", (9,))}, {"_c": ("a", (9,))})
    only_node(sdfg).arrangements = {"_x0": Arrangement.through(*read), "_c": Arrangement.through(*written)}
    assert bool(only_node(sdfg).overwritten(site_of(sdfg))) == is_copied


@pytest.mark.parametrize(
    ("read", "written", "is_copied"),
    [("a,b", "b", True), ("a,b", "c,d", False), (None, "c", True), ("c", "array", True), ("a", "array", False)],
)
def test_references_overlap_if_their_memories_meet(read, written, is_copied):
    sdfg = dace.SDFG("references")
    for name, memory in (("r", read), ("c", written)):
        _, descriptor = (sdfg.add_array if memory == "array" else sdfg.add_reference)(name, (N,), dace.float64)
        descriptor.location = {"memory": memory} if memory not in (None, "array") else {}
    node = place(sdfg.add_state(), Elementwise("e", X), {"_x0": "r"}, "c")
    assert bool(node.overwritten(site_of(sdfg))) == is_copied


def mixed_graph(storage):
    """Scalars, references, loops and maps around the nodes."""
    sdfg = dace.SDFG("mixed")
    for name in ("a", "b", "rows", "looped", "sums"):
        sdfg.add_array(name, (N, 5), dace.float64, storage)
    sdfg.add_array("at", (N,), dace.int64, storage)
    sdfg.add_array("out", (2,), dace.float64)
    sdfg.add_array("on_host", (N, 5), dace.float64)
    sdfg.add_scalar("factor", dace.float64)
    for name in ("element", "twice"):
        sdfg.add_scalar(name, dace.float64, transient=True)
    sdfg.add_reference("r", (N, 5), dace.float64, storage)[1].location = {"memory": "a"}
    state = then(sdfg)
    pointer = dace.pointer(dace.float64)  # On a GPU, DaCe would take an edge from an array to "set" for a copy.
    point = state.add_tasklet("point", {"__from": pointer}, {"__to": pointer}, "__to = __from;", dace.Language.CPP)
    state.add_edge(state.add_read("a"), None, point, "__from", sdfg.make_array_memlet("a"))
    state.add_edge(point, "__to", state.add_write("r"), "set", sdfg.make_array_memlet("r"))

    last = Arrangement.through(5 * N - 1, (), ())
    place(then(sdfg), Elementwise("download", X), {"_x0": "r"}, "element", _x0=last)
    place(then(sdfg), Elementwise("one", SUM), {"_x0": "r", "_x1": "element"}, "twice", _x0=last)
    for position, name in enumerate(("element", "twice")):
        place(then(sdfg), Elementwise("keep", X), {"_x0": name}, f"out[{position}]")
    product = same_type("multiply", X, Y)
    place(then(sdfg), Elementwise("scale", product), {"_x0": "r", "_x1": "factor"}, "b")

    add, backwards = same_type("add", Load("_c", F64), Load("_values", F64)), Arrangement.through(4, (N, 5), (5, -1))
    place(then(sdfg), Scatter("sums", add), {"_i0": "at", "_values": "a"}, "sums")
    place(then(sdfg), Scatter("staged", add), {"_i0": "at", "_values": "a"}, "on_host", _c=backwards)

    state, shifted = then(sdfg), same_type("add", X, cast(Integer(I), F64))
    row, reversed_row = Arrangement.through(5 * I, (5,), (1,)), Arrangement.through(5 * I + 4, (5,), (-1,))
    place(
        state,
        Elementwise("rows", shifted),
        {"_x0": "a"},
        "rows",
        state.add_map("m", {"i": "0:N"}),
        _x0=reversed_row,
        _c=row,
    )
    counted = same_type("add", X, cast(Integer(K), F64))
    loop = dace.sdfg.state.LoopRegion("loop", "K < 3", "K", "K = 0", "K = K + 1")
    sdfg.add_edge(state, loop, dace.InterstateEdge())
    place(loop.add_state(is_start_block=True), Elementwise("looped", counted), {"_x0": "looped"}, "looped")
    return sdfg


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)], ids=["host", "gpu"])
def test_among_scalars_references_loops_and_maps(on_gpu):
    xp, n = pytest.importorskip("cupy") if on_gpu else np, 70_000
    a, at = np.arange(5.0 * n).reshape(n, 5).copy(), np.arange(n) % 7 - 3
    arrays = {name: xp.ones((n, 5)) for name in ("b", "rows", "looped", "sums")}
    out, on_host = np.zeros(2), np.ones((n, 5))
    sdfg = mixed_graph(GPU if on_gpu else dace.StorageType.Default)
    sdfg(a=xp.asarray(a), at=xp.asarray(at), out=out, on_host=on_host, factor=3.0, N=n, **arrays)
    sums = np.ones((n, 5))
    np.add.at(sums, at, a)
    expected = {"b": 3 * a, "rows": a[:, ::-1] + np.arange(n)[:, None], "looped": np.full((n, 5), 4), "sums": sums}
    for name, array in arrays.items():
        np.testing.assert_array_equal(array.get() if on_gpu else array, expected[name], name)
    np.testing.assert_array_equal(on_host, sums[:, ::-1])
    assert list(out) == [a[-1, -1], 2 * a[-1, -1]]


@pytest.mark.filterwarnings("ignore:No `gpu_block_size`")
def test_on_a_gpu_scalars_go_by_value_and_one_element_comes_back_without_a_kernel():
    steps = {row.name: row.steps for row in explain(mixed_graph(GPU))}
    assert not any("copy" in step for step in steps["scale"]) and "copy _c to the host" in steps["one"]
    code = code_of(mixed_graph(GPU))
    kernels = re.findall(r"__global__ void .*", code)
    assert len(kernels) == 6 and sum("const double factor" in kernel for kernel in kernels) == 1
    assert code.count("add_atomically") == 2 and code.count("dim3(1, 1, 1), dim3(1, 1, 1)") == 1


@pytest.mark.filterwarnings("ignore:No `gpu_block_size`")
@pytest.mark.extended
def test_the_kernels_compile_with_nvcc(thorough):
    if not thorough or not shutil.which("nvcc"):
        pytest.skip("it takes most of a minute, so it needs --thorough, and nvcc")
    graph = conformance._Graph("pure", True)
    for number, case in enumerate(elementwise_cases(ALL_TYPES)[::17]):
        assert graph._add(case, f"case{number}") is None
    with (
        dace.config.set_temporary("compiler", "cuda", "backend", value="cuda"),
        dace.config.set_temporary("compiler", "cuda", "cuda_arch", value="90"),
    ):
        for sdfg in (mixed_graph(GPU), indexing_in_maps(GPU), graph.sdfg):
            sdfg.compile(return_program_handle=False)


def test_a_kernel_runs_through_dense_operands_without_dividing():
    sdfg = graph_of(Elementwise("e", SUM), {"_x0": (N, K), "_x1": (N, K)}, {"_c": (N, K)})
    for array in sdfg.arrays.values():
        array.storage = GPU
    assert "dim3(256, 1, 1)" in code_of(sdfg) and "libnodes_quotient" not in code_of(sdfg)
    only_node(sdfg).formula = same_type("add", SUM, cast(Position(1), F64))
    assert "libnodes_quotient" in code_of(sdfg)


@pytest.mark.parametrize(
    ("shape", "pragmas"),
    [
        ((1,), []),
        ((30, 40), ["LIBNODES_INDEPENDENT"]),
        ((N,), ["int64_t(N) >= 32768", "LIBNODES_INDEPENDENT"]),
        ((300, 400), ["120000 >= 32768", "LIBNODES_INDEPENDENT"]),
    ],
)
def test_only_large_loops_get_threads(shape, pragmas):
    code = code_of(graph_of(Elementwise("e", SUM), {"_x0": shape, "_x1": shape}, {"_c": shape}))
    assert re.findall(r"#pragma omp.*|\S+ >= 32768|LIBNODES_INDEPENDENT", code) == pragmas
    assert code.count("for (int64_t __ln_at") == sum(extent != 1 for extent in shape)


def test_loops_follow_the_outputs_memory():
    sdfg = graph_of(Elementwise("e", X), {"_x0": (3, 4, 5)}, {"_c": (5, 3, 4)})
    only_node(sdfg).arrangements = {"_c": Arrangement((1, 2, 0))}
    assert re.findall(r"for \(.* < (\d+);", code_of(sdfg)) == ["5", "3", "4"]


def test_the_last_of_repeated_entries_wins_under_jit():
    sdfg = graph_of(Scatter("s"), {"_values": (N,), "_i0": (N,)}, {"_c": (3,)}, dace.int64)
    c = np.full(3, -1)
    jit(sdfg)(values=np.arange(100_000), i0=np.arange(100_000) % 2 - 1, c=c)
    assert list(c) == [99_999, -1, 99_998]


def indexing_in_maps(storage):
    sdfg = dace.SDFG("in_maps")
    for name, dtype in (("a", dace.float64), ("taken", dace.float64), ("most", dace.float64), ("at", dace.int64)):
        sdfg.add_array(name, (N, 4), dtype, storage)
    sdfg.add_array("counted", (N,), dace.int64, storage)
    row = Arrangement((0,))
    combine = same_type("maximum", Load("_c", F64), Load("_values", F64))
    for node, source, output in ((Gather("gather"), "_a", "taken"), (Scatter("scatter", combine), "_values", "most")):
        state, inputs = then(sdfg), {source: "a[i, 0:4]", "_i0": "at[i, 0:4]"}
        rows = dict.fromkeys([*inputs, "_c"], row)
        place(state, node, inputs, f"{output}[i, 0:4]", state.add_map("rows", {"i": "0:N"}), **rows)
    state, node = then(sdfg), Elementwise("count", Integer(2 * I))
    scope = state.add_map("rows", {"i": "0:N"})
    state.add_nedge(scope[0], node, dace.Memlet())
    state.add_memlet_path(node, scope[1], state.add_write("counted"), src_conn="_c", memlet=dace.Memlet("counted[i]"))
    return sdfg


def test_gathers_scatters_and_a_node_without_inputs_inside_maps(xp):
    a, at = random(50, 4), np.random.default_rng(0).integers(-4, 4, (50, 4))
    taken, most, counted = xp.zeros((50, 4)), xp.zeros((50, 4)), xp.zeros(50, int)
    sdfg = indexing_in_maps(dace.StorageType.Default if xp is np else GPU)
    sdfg(a=xp.asarray(a), at=xp.asarray(at), taken=taken, most=most, counted=counted, N=50)
    expected = np.zeros((50, 4))
    np.maximum.at(expected, (np.arange(50)[:, None], at), a)
    assert (taken.tolist(), most.tolist()) == (np.take_along_axis(a, at, 1).tolist(), expected.tolist())
    assert counted.tolist() == list(range(0, 100, 2))


@pytest.mark.optimised
def test_a_plain_program_keeps_numpys_rounding_on_all_threads():
    quotient = same_type("divide", X, Constant.of(10, F64))
    formula = same_type("subtract", same_type("multiply", quotient, Y), X)
    a, b, c = random(100_003), random(100_004)[1:].copy(), np.zeros(100_003)
    graph_of(Elementwise("e", formula), {"_x0": (N,), "_x1": (N,)}, {"_c": (N,)})(x0=a, x1=b, c=c, N=len(c))
    np.testing.assert_array_equal(c, a / 10 * b - a)
