"""Folding and the reuse of temporaries on graphs of nodes: where they apply, and where they must not."""

import dataclasses
import random

import dace
import numpy as np
import pytest
from support.dataflows import Graph, emulate, kinds, temporaries, traced
from support.statements import DOUBLE, E, M, arguments, checked, cumsum, statement

from libnodes import linalg, primitives
from libnodes.folding import fold
from libnodes.ir.formulas import Apply, Constant, Load, where
from libnodes.nodes.node import nodes_of
from libnodes.transformations.fusion.formulas import fuse
from libnodes.transformations.pipeline import optimise
from libnodes.transformations.rounding import order_deciding_scans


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
