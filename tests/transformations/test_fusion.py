"""Fusion on graphs of nodes: where it applies, and where it must not."""

import copy
import functools
import operator

import dace
import numpy as np
import pytest
from support.dataflows import Graph, kinds, temporaries, traced
from support.statements import DOUBLE, GPU, E, arguments, checked, statement

from libnodes import explain, jit
from libnodes.ir.formulas import Apply, Load, Position, same_type
from libnodes.nodes.node import nodes_of
from libnodes.transformations.fusion.formulas import fuse
from libnodes.transformations.pipeline import optimise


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


@pytest.mark.parametrize(("length", "is_parallel"), [(2, False), (20_000, True)])
def test_merged_axes_count_once_in_the_size_of_a_nest(length, is_parallel):
    """Counted again and again, the large nest's size would exceed 64 bits."""

    def scaled(a, b, c):
        return (a * b + c).max()

    arrays = [dace.data.Array(dace.float64, (length, 8, 8, 8))] * 3
    (row,) = explain(scaled, *arrays)
    assert (row.node, "on threads" in row.steps[0]) == ("Fused", is_parallel)
    jit(scaled).graph_of_call(*arrays)[0].expand_library_nodes()
