"""Fusion, folding and the reuse of temporaries on graphs of nodes: where they apply, and where they must not."""

import copy
import dataclasses
import functools
import operator
import random

import dace
import numpy as np
import pytest
from dataflows import Graph, Part, emulate, kinds, temporaries, traced

from libnodes import blas, change_default, linalg, primitives
from libnodes.folding import FuseElementwise, fold
from libnodes.ir.formulas import Apply, Constant, Load, Position, same_type, where
from libnodes.nodes.node import nodes_of
from libnodes.transformations.fusion import fuse
from libnodes.transformations.maps import lift_maps
from libnodes.transformations.pipeline import optimise
from libnodes.transformations.rounding import order_deciding_scans

DOUBLE, GPU = np.dtype(float), dace.StorageType.GPU_Global
E, M = "Elementwise", "MatMul"


def arguments(dtype=float, shared=""):
    """The matrices A, B and C, and the vector v. Those that `shared` names are one array."""
    real, imaginary = np.random.default_rng(0).integers(-3, 4, (2, 4, 5, 5))
    A, B, C, rows = (real + 1j * imaginary if dtype is complex else real).astype(dtype)
    found = {"A": A, "B": B, "C": C, "v": rows[0]}
    return found | dict.fromkeys(shared, found.get(shared[:1]))


def checked(function, *passes, dtype=float, shared="", reference=None):
    """The graph after the passes, which must still do what the function does."""
    sdfg = traced(function, arguments(dtype), memory=dict.fromkeys(shared, "buffer"))
    for improve in passes or [optimise]:
        improve(sdfg)
    sdfg.validate()
    expected = arguments(dtype, shared)
    (reference or function)(*expected.values())
    for seed in range(3):
        emulate(sdfg, found := arguments(dtype, shared), seed)
        for name, array in found.items():
            np.testing.assert_allclose(array, expected[name], 1e-12, 1e-12, err_msg=name)
    return sdfg


def statement(text):
    """A function of A, B, C and v."""
    return lambda A, B, C, v: exec(text, {"np": np, "A": A, "B": B, "C": C, "v": v, "cumsum": cumsum, "gelu": gelu})


def cumsum(x):
    if not isinstance(x, Part):
        return np.cumsum(x, 0)
    return x.graph.add(primitives.Scan("scan", "sum", 0), {"_a": x}, x.shape)


def gelu(h):
    return 0.5 * h * (1 + np.tanh(0.7978845608028654 * (h + 0.044715 * h**3)))


@pytest.mark.parametrize(
    ("text", "nodes"),
    [
        ("C[:] = np.exp(A) * B + v", 1),
        ("C[:] = gelu(A + v)", 1),
        ("C[::-1] = ((A + v).T[:, ::-1] * B)[::-1].T - v", 1),
        ("C += A * C", 1),
        ("t = A * B; t += v; t *= t; C[:] = t", 1),
        ("C[:] = A * B; C += v", 1),
        ("C[:2] = C[2:4] * 2 + 1", 1),
        ("A * 2 + B", 0),
        ("C[:] = np.exp(v) + A", 2),  # It would be computed again for each row.
        ("t = A * B; C[:] = t + t.T", 2),
        ("t = A * B; C[:] = t + t[::-1]", 2),
        ("t = A * B; C[1:] = t[1:] + 1", 2),
        ("t = A * B; C[:] = t + 1; B[:] = t + 2", 3),
        ("t = A * B; A[:] = C; C[:] = t + A", 3),
        ("C[:] = A * B; v[:] = C @ v; C += 1", 4),
        ("C[1:-1] = C[:-2] * 2 + C[2:] * 3", 2),
        ("C[:] = C.T * 2 + A", 2),
        ("C[::-1] = C * 2", 2),
    ],
)
def test_fusion(text, nodes):
    sdfg = checked(statement(text), fuse)
    assert len(kinds(sdfg)) == nodes and (nodes > 1 or temporaries(sdfg) == 0)


def test_equal_loads_share_a_connector():
    ((node, state),) = nodes_of(checked(statement("C[:] = A * A + (A.T * B).T + A.T"), fuse))
    assert sorted(edge.data.data for edge in state.in_edges(node)) == ["A", "A", "B"]


@pytest.mark.parametrize(("shared", "nodes"), [("AB", 1), ("AC", 2)])
def test_fusion_respects_shared_memory(shared, nodes):
    assert len(kinds(checked(statement("C[:] = A[::-1] * 2 + B"), fuse, shared=shared))) == nodes


def test_a_window_is_fused_only_if_it_holds_each_element_once():
    def windows(A, B, C, v):
        C[:] = (A.window(4, (5, 5), (5, -1)) * 2).window(20, (5, 5), (-5, 1)) + 1
        v[:] = (B * 3).window(0, (5,), (6,)) + 1

    reference = statement("C[:] = 2 * A[::-1, ::-1] + 1; v[:] = 3 * B.diagonal() + 1")
    assert kinds(checked(windows, fuse, reference=reference)) == [E] * 3


@pytest.mark.parametrize(("operation", "nodes"), [("negative", 2), ("sqrt", 3)])
def test_only_a_cheap_generator_is_repeated(operation, nodes):
    def ramps(A, B, C, v):
        ramp = A.graph.formula(same_type(operation, Apply("cast", (Position(0),), DOUBLE)), shape=(5,))
        C[:] = (A + ramp[::-1]).T
        B[:] = B * ramp

    reference = statement(f"r = np.{operation}(np.arange(5.0)); C[:] = (A + r[::-1]).T; B *= r")
    assert len(kinds(checked(ramps, fuse, reference=reference))) == nodes


def test_long_formulas_are_cut_and_still_compile():
    arrays = {f"x{i}": np.full(3, float(i)) for i in range(100)}

    def long(*x):
        x[0][:] = functools.reduce(operator.add, x * 4)
        x[1][:] = functools.reduce(lambda t, _: t * t, range(450), x[1])

    sdfg = traced(long, arrays)
    fuse(sdfg)
    assert 4 < len(kinds(sdfg)) < 16 and max(state.in_degree(node) for node, state in nodes_of(sdfg)) <= 64
    dace.SDFG.from_json(copy.deepcopy(sdfg).to_json())(**arrays)
    assert (arrays["x0"] == 4 * sum(range(100))).all() and (arrays["x1"] == 1).all()


def test_no_pass_searches_the_graph_for_each_node(monkeypatch):
    def steps(A, B, C, v, count):
        for _ in range(count):
            v += np.tanh(2 * (A @ v)) * 3

    calls, nodes = [], dace.SDFGState.nodes
    monkeypatch.setattr(dace.SDFGState, "nodes", lambda state: calls.append(1) or nodes(state))
    counts = []
    for count in (5, 50):
        sdfg = traced(functools.partial(steps, count=count), arguments())
        calls.clear()
        optimise(sdfg)
        counts.append(len(calls))
    assert counts[0] == counts[1] and len(kinds(sdfg)) == 100


@pytest.mark.parametrize("use", ["state", "condition", "reference"])
def test_a_temporary_that_is_named_elsewhere_stays(use):
    graph = Graph(arguments())
    _, _, _, v = graph.arguments
    number = graph.formula(same_type("exp", Load("_x0", DOUBLE)), v.window(0, (), ()))
    graph.formula(same_type("exp", Load("_x0", DOUBLE)), number, out=v.window(1, (), ()))
    if use == "reference":
        graph.sdfg.add_reference("r", [1], dace.float64)
        graph.state.add_edge(graph.latest[number.name], None, graph.state.add_access("r"), "set", number.memlet)
    else:
        graph.next_state(condition=f"{number.name} > 0" if use == "condition" else None)
    if use == "state":
        v += number
    optimise(graph.sdfg)
    assert number.name in graph.sdfg.arrays and len(kinds(graph.sdfg)) == 2 + (use == "state")


@pytest.mark.parametrize(("storages", "nodes"), [("hhhh", 1), ("gggg", 1), ("hhhg", 2), ("ghhh", 2)])
def test_scalars_fuse_without_another_transfer(storages, nodes):
    graph = Graph({name: np.ones(()) for name in "abc"})
    a, b, c = graph.arguments
    between = a * b
    np.negative(between, out=(c,))
    for part, where_ in zip((a, b, between, c), storages):
        graph.sdfg.arrays[part.name].storage = GPU if where_ == "g" else dace.StorageType.CPU_Heap
    fuse(graph.sdfg)
    assert len(kinds(graph.sdfg)) == nodes


@pytest.mark.parametrize(
    ("text", "nodes"),
    [
        ("C[:] = A @ B", [M]),
        ("C[::-1] = (A @ B).T", [M]),
        ("C += A @ B", [M]),
        ("C -= 2 * (A @ B)", [M]),
        ("C[:] = 2 * (A @ B) - C / 4", [M]),
        ("C[:] = A @ B + B.T[::-1]", [M]),
        ("C[:] = A @ B; C += v", [M]),
        ("C[:] = (-A) @ B.copy().T", [M]),
        ("C[:] = np.maximum(2 * (A @ B) + v, 0).T", [M]),
        ("C[:] = gelu(A @ B + v)", [M]),
        ("C[:] = A @ B + B @ A + A @ A", [M] * 3),
        ("C[:] = cumsum(A)[::-1]", ["Scan"]),
        ("C[:1] = 2 * A[:1] @ A.T @ B", ["Chain", E]),
        ("C[:, :1] = 2 * A @ B @ A[:, :1]", ["Chain"]),
        ("C[:] = C @ B", [E, M]),
        ("C[:] = A @ B + C.T", [E, E, M]),
        ("C[:] = (2 * A) @ B", [E, M]),  # Checking the result would cost as much.
        ("C[:] = 1e-200 * (A @ B)", [E, M]),
        ("C[:] = 4 * (A @ B + B)", [E, M]),
        ("C[:] = A @ v", [E, M]),
        ("C[1:] = (A @ B)[1:]", [E, M]),
        ("t = A @ B; C[:] = t + t.T", [E, M]),
        ("t = A @ B; C[:] = np.maximum(t, 0); B[:] = t", [E, E, M]),
        ("t = A.copy(); A[:] = B; C[:] = t @ A", [E, E, M]),
        ("C[:] = A @ B + v[::-1]", [M]),
    ],
)
def test_folding(text, nodes):
    assert kinds(checked(statement(text))) == nodes


@pytest.mark.parametrize("text", ["C[:] = 2 * (A @ B) - C / 4", "C[:] = gelu(2 * (A @ B) + v)", "C -= (A @ B).T"])
def test_fused_formulas_are_folded_too(text):
    assert kinds(checked(statement(text), fuse, fold)) == [M]


@pytest.mark.parametrize("text", ["C[:] = A.conj().T @ B", "C[:] = (1j * A).conj() @ B.conj().conj()"])
def test_a_conjugation_moves_into_the_product(text):
    assert kinds(checked(statement(text), dtype=complex)) == [M]


@pytest.mark.parametrize("text", ["C[:] = A @ B", "C += A @ B", "C[:] = B @ B + A[::-1]", "C[:] = cumsum(A)"])
def test_nothing_is_folded_into_memory_that_an_operand_shares(text):
    assert E in kinds(checked(statement(text), shared="AC"))


@pytest.mark.parametrize(("memory", "nodes"), [("own", [E, M]), ("own, A", [E, E, E, M])])
def test_a_reference_is_written_directly_unless_it_may_be_an_operand(memory, nodes):
    graph = Graph(arguments())
    A, B, _, _ = graph.arguments
    graph.sdfg.add_reference("r", (5, 5), dace.float64)
    graph.sdfg.arrays["r"].location["memory"] = memory
    reference = dataclasses.replace(A, name="r")
    reference[:] = A @ B
    graph.next_state()
    reference[:] = A.T * 2 + 1
    optimise(graph.sdfg)
    assert kinds(graph.sdfg) == nodes and "r" in graph.sdfg.arrays


def test_a_solver_neither_writes_an_argument_nor_goes_unrun():
    def solve(A, B, C, v):
        C[:] = A.graph.add(linalg.Inv("inverse"), {"_a": A}, A.shape) * B
        B[:] = A.graph.add(linalg.Inv("inverse"), {"_a": A}, A.shape)
        A.graph.add(linalg.Inv("inverse"), {"_a": A}, A.shape)

    optimise(sdfg := traced(solve, arguments()))
    assert kinds(sdfg) == [E, E, "Inv", "Inv", "Inv"] and temporaries(sdfg) == 3


@pytest.mark.parametrize(
    ("text", "shared", "count"),
    [
        ("C[:] = np.tanh(A @ B) * A", "", 0),
        ("t = np.tanh(A @ B); C[:] = t * (t @ v)", "", 1),
        ("C[:] = np.tanh(A @ B) * A", "AC", 1),
        ("C[:] = np.tanh(A @ B) * C", "", 1),
        ("C[:] = np.tanh(A @ B).T * A", "", 1),
        ("t = A @ B; C[:] = t * A; v[:] = np.tanh(t @ v)", "", 2),
    ],
)
def test_reuse(text, shared, count):
    assert temporaries(checked(statement(text), shared=shared)) == count


@pytest.mark.parametrize(("between", "is_folded"), [("", True), ("C", True), ("A", False), ("B", False)])
def test_a_comparison_is_folded_unless_its_array_may_change(between, is_folded):
    graph = Graph(arguments(), {"A": "buffer", "B": "buffer"})
    A, _, _, v = graph.arguments
    mask = np.less(v.window(0, (), ()) * 2, A.T[::-1])
    graph.add(primitives.Reduce("count", "count_nonzero"), {"_a": mask}, graph.array((), np.int64, "count"))
    graph.next_state()
    if between:
        graph.arguments["ABC".index(between)][:] = v
        graph.next_state()
    graph.add(primitives.Select("select"), {"_a": A, "_mask": mask.T}, graph.array((25,), float, "found"))
    results = []
    for _ in range(2):
        emulate(graph.sdfg, arrays := arguments(shared="AB") | {"count": np.zeros(1, int), "found": np.zeros(25)})
        results.append([*arrays["count"], *arrays["found"]])
        optimise(graph.sdfg)
    assert results[0] == results[1] and (mask.name not in graph.sdfg.arrays) == is_folded


@pytest.mark.parametrize("decides", [True, False])
def test_a_scan_is_kept_in_order_for_a_comparison_inside_a_formula(decides):
    def program(A, B, C, v):
        sums, other = (Load(name, DOUBLE) for name in ("_x0", "_x1"))
        test = Apply("less", (sums if decides else other, Constant.of(1, DOUBLE)), np.dtype(bool))
        A.graph.formula(where(test, sums, other), cumsum(A) * 2, B, out=C)

    order_deciding_scans(sdfg := traced(program, arguments()))
    assert [node.in_order for node, _ in nodes_of(sdfg) if isinstance(node, primitives.Scan)] == [decides]


def random_program(seed):
    rng, names, lines = random.Random(seed), ["A", "B", "C"], []

    def view(name):
        return name + rng.choice(["", "", "", "", ".T", "[::-1]", ".T[:, ::-1]"])

    def value(depth):
        if depth == 0 or rng.random() < 0.15:
            return view(rng.choice(names))
        forms = [
            "{} + {}",
            "{} - {}",
            "{} @ {}",
            "{} @ {}",
            "2 * {}",
            "{} / 4",
            "-{}",
            "{} + v",
            "{} * {}",
            "{}.copy()",
        ]
        forms += ["np.maximum({}, 0)", "cumsum({})", "{} + {} @ v", "{} - {}[1:2]"]
        return view(f"({rng.choice(forms).format(value(depth - 1), value(depth - 1))})")

    for position in range(rng.randint(1, 4)):
        target, part = view(rng.choice(names)), rng.choice([":", ":", ":", "1:"])
        lines.append(rng.choice([f"t{position} = {{}}", *(f"{target}[{part}] {x}= {{}}" for x in ("", "+", "-"))]))
        is_new = lines[-1].startswith(f"t{position} =")
        lines[-1] = lines[-1].format(value(rng.randint(1, 3)) + ("" if is_new or part == ":" else "[:-1]"))
        names += [f"t{position}"] * is_new
    return "\n".join(lines)


@pytest.mark.parametrize("first", range(0, 150, 50))
def test_random_programs_keep_their_meaning(first):
    for seed in range(first, first + 50):
        print(text := random_program(seed))
        checked(statement(text), *[fuse] * (seed % 2), optimise, shared=["", "", "AC"][seed % 3])


N = dace.symbol("N")


@pytest.mark.optimised
def test_a_script_lifts_and_fuses_maps():
    def program(x: dace.float32[N], i: dace.int8[N], A: dace.float64[N, N], y: dace.float64[N], s: dace.float64):
        y[:] = np.exp(x) * (s * 2) + (i + i > 100) * np.maximum(x, 0)
        for j, k in dace.map[1:N, 0:N]:
            with dace.tasklet:
                a << x[N - 1 - k]  # noqa: F821
                b >> A[k, j]  # noqa: F821
                b = a / 3 if j > k else N  # noqa: F821, F841

    sdfg, results = dace.program(program).to_sdfg(simplify=True), []
    for _ in range(2):
        x, A, y = np.float32([-1, 0.5, 2]), np.zeros((3, 3)), np.zeros(3)
        sdfg(x=x, i=np.int8([1, 60, 100]), A=A, y=y, s=1.5, N=3)
        results.append(np.append(A, y))
        FuseElementwise().apply_pass(sdfg, {})
    np.testing.assert_allclose(*results, 1e-6)
    assert kinds(sdfg) == [E] * 3 and not any(isinstance(x, dace.nodes.Tasklet) for x, _ in sdfg.all_nodes_recursive())


@pytest.mark.parametrize(
    ("code", "read", "written", "is_lifted"),
    [
        ("b = a + 1", "x[i]", "y[i]", True),
        ("b = a / 2", "x[i]", "y[i]", False),  # C++ truncates, and NumPy does not.
        ("b = a % 2", "x[i]", "y[i]", False),
        ("b = a < dace.uint32(1)", "x[i]", "y[i]", False),
        ("b = unknown(a)", "x[i]", "y[i]", False),
        ("b = a + 1", "x[i * i]", "y[i]", False),
        ("b = a + 1", "x[i]", "y[0]", False),
        ("b = a + 1", "y[i + 1]", "y[i]", False),
    ],
)
def test_a_map_is_lifted_only_if_its_meaning_is_certain(code, read, written, is_lifted):
    sdfg = dace.SDFG("mapped")
    for name in "xy":
        sdfg.add_array(name, [20], dace.int32)
    edges = {"a": dace.Memlet(read)}, code, {"b": dace.Memlet(written)}
    sdfg.add_state().add_mapped_tasklet("map", {"i": "0:4"}, *edges, external_edges=True)
    assert lift_maps(sdfg) == is_lifted


def extreme_cases(dtype):
    """Factors for which only the written order stays within the type, beside some ordinary ones."""
    large = float(np.finfo(dtype).max) ** 0.65
    unit, ones = (1 + 1j if dtype is np.complex64 else 1), np.ones((6, 6))
    mixed, noise = np.array([1 / large, 1, large] * 2), np.random.default_rng(0).standard_normal((6, 6))
    yield ones / large, ones * large * unit, ones[0] * large
    yield ones * large, ones / large * unit, ones[0] / large
    yield np.diag(1 / mixed)[::-1], np.diag(mixed) * unit, mixed
    yield noise, np.triu(noise, 2) * unit, noise[0]
    yield noise, noise * unit, np.where(np.arange(6) == 2, np.nan, 1)
    yield ones, ones * np.finfo(dtype).max / 48, ones[0] / large


@pytest.mark.optimised
@pytest.mark.parametrize(("dtype", "name"), [(np.float64, "native"), (np.complex64, "pure")])
def test_a_reordered_chain_stays_in_range_where_the_written_order_does(dtype, name, xp):
    def chains(A, B, v, w, plain, scaled, added):
        plain[:] = A @ B.conj() @ v
        scaled[::-1] = (B / 64) @ w
        added -= A @ B @ v

    def given(A, B, v):
        vectors = {"w": np.full(6, 16), "plain": np.zeros(6), "scaled": np.zeros(6), "added": np.zeros(6)}
        return {key: np.array(x, dtype) for key, x in ({"A": A, "B": B, "v": v} | vectors).items()}

    cases = list(extreme_cases(dtype))
    with change_default(blas, name if xp is np else "auto"):
        sdfg = traced(chains, given(*cases[0]), storage=dace.StorageType.Default if xp is np else GPU)
        optimise(sdfg)
        assert kinds(sdfg) == ["Chain"] * 3
        compiled = dace.SDFG.from_json(sdfg.to_json()).compile()
    for case in cases:
        found, expected = {key: xp.asarray(x) for key, x in given(*case).items()}, given(*case)
        compiled(**found)
        chains(**expected)
        for key, array in expected.items():
            assert np.isfinite(array).all() or np.isnan(case[2]).any()
            xp.testing.assert_allclose(found[key], array, 100 * np.finfo(dtype).eps, err_msg=key)


@pytest.mark.parametrize(("text", "is_checked"), [("C[:] = A @ B @ A", False), ("C[:, :1] = A @ B @ A[:, :1]", True)])
def test_a_chain_in_its_written_order_is_not_checked(text, is_checked):
    optimise(sdfg := traced(statement(text), arguments()))
    assert kinds(sdfg) == ["Chain"]
    with change_default(blas, "native"):
        sdfg.expand_library_nodes()
    assert any(isinstance(node, dace.nodes.MapEntry) for node, _ in sdfg.all_nodes_recursive()) == is_checked
