"""The nodes of `sparse` on each implementation, placed by hand or lifted from DaCe's."""

import dace
import numpy as np
import pytest
from dace.libraries.sparse import CSRMM, CSRMV
from support.backends import need, targets
from support.graphs import only_node
from support.marks import extended_after
from support.sparse_matrices import FAULTS, numbers, untidy

from libnodes import change_default, explain, jit, lift, sparse, tune
from libnodes.sparse import SparseDiagonal, SparseMatMul
from libnodes.testing import assert_conforms, sparse_cases

every_target = pytest.mark.parametrize(("name", "on_gpu"), targets(sparse.expansions(SparseMatMul), staged=True))
CONNECTORS = {"_data": "data", "_indices": "indices", "_indptr": "indptr", "_b": "b"}
OF_DACE = {"_a_vals": "data", "_a_cols": "indices", "_a_rows": "indptr", "_b": "b"}


def arrays_of(matrix, **others):
    matrix.data = matrix.data.copy()  # DaCe takes no view.
    return {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr, **others}


def graph(arrays, *nodes, rows=None):
    """Each node comes with the memlets of its connectors. With `rows` it lies in a map over `i`."""
    sdfg, state = dace.SDFG("sparse"), None
    for name, array in arrays.items():
        sdfg.add_array(name, array.shape, dace.dtype_to_typeclass(array.dtype.type))
    for node, memlets in nodes:
        state = sdfg.add_state_after(state) if state else sdfg.add_state()
        entry, exit_ = ([x] for x in state.add_map("each", {"i": f"0:{rows}"})) if rows else ([], [])
        for connector, text in memlets.items():
            memlet = dace.Memlet(text) if "[" in text else sdfg.make_array_memlet(text)
            if connector == "_c":
                state.add_memlet_path(node, *exit_, state.add_write(memlet.data), src_conn="_c", memlet=memlet)
            else:
                node.add_in_connector(connector)
                state.add_memlet_path(state.add_read(memlet.data), *entry, node, dst_conn=connector, memlet=memlet)
    return sdfg


@every_target
def test_the_conformance_matrix(name, on_gpu, every_cell):
    cases = sparse_cases() if every_cell else sparse_cases(["bool", "int8", "float32", "complex128"])[::23]
    assert_conforms(need(name, sparse), cases, gpu=on_gpu)


@pytest.mark.parametrize("name", extended_after(1, ["native", "pure", "MKL"]))
def test_a_saved_node_runs_in_a_parallel_map_and_in_place(name, tmp_path):
    matrix, b = untidy((6, 6), dtype=np.complex128), numbers((5, 6), np.complex128)
    arrays = arrays_of(matrix, b=b.copy())
    node = SparseMatMul("adjoint", "csc", conjugate=True, has_fixed_pattern=True)
    graph(arrays, (node, {**CONNECTORS, "_b": "b[i, 0:6]", "_c": "b[i, 0:6]"}), rows=5).save(tmp_path / "saved.sdfg")
    with change_default(sparse, need(name, sparse), strict=True):
        program = dace.SDFG.from_file(tmp_path / "saved.sdfg").compile()
    program(**arrays)
    np.testing.assert_array_equal(arrays["b"], b @ matrix.conj())
    FAULTS["the last index far too large"](matrix)
    with pytest.raises(ValueError, match=r"adjoint.*malformed"):
        program(**arrays)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"indices": np.zeros(3, np.int32)}, ValueError, "axis 0 of _indices has size 3"),
        ({"indptr": np.zeros(5, np.int64)}, TypeError, "both be int32 or both int64"),
        ({"data": np.zeros((2, 3))}, ValueError, "must be a vector"),
        ({"b": np.zeros(5, np.float16)}, TypeError, "not supported"),
        ({"c": np.zeros(4, np.float32)}, TypeError, "cannot hold a result of float64"),
        ({"c": np.zeros(5)}, ValueError, "the output _c has size 5"),
    ],
)
def test_unfit_operands_are_named(changes, error, message):
    arrays = arrays_of(untidy((4, 5)), b=np.zeros(5), c=np.zeros(4)) | changes
    with pytest.raises(error, match=message):
        graph(arrays, (SparseMatMul("product"), {**CONNECTORS, "_c": "c"})).expand_library_nodes()


def test_a_diagonal_that_is_too_long_is_refused():
    memlets = {"_data": "data", "_indices": "indices", "_indptr": "indptr", "_c": "c"}
    with pytest.raises(ValueError, match="has 4 elements, but the diagonal has at most 3"):
        graph(arrays_of(untidy((4, 5)), c=np.zeros(4)), (SparseDiagonal("low", k=-1), memlets)).expand_library_nodes()


def test_daces_nodes_are_lifted_with_their_coefficients():
    matrix, b, x, added = untidy((4, 5)), numbers((3, 5)), numbers(5), numbers(4)
    arrays = arrays_of(matrix, b=b, x=x, added=added, plain=np.zeros((4, 3)), old=np.ones((4, 3)), y=np.zeros(4))
    sdfg = graph(
        arrays,
        (CSRMM("plain", transB=True), {**OF_DACE, "_c": "plain"}),
        (CSRMM("update", transB=True, alpha=2, beta=1), {**OF_DACE, "_cin": "old", "_c": "old"}),
        (CSRMV("vector", alpha=-1, beta=0.5), {**OF_DACE, "_b": "x", "_cin": "added", "_c": "y"}),
    )
    assert lift(sdfg) == 3
    assert [row.implementation for row in explain(sdfg) if row.node == "SparseMatMul"] == ["native"] * 3
    jit(sdfg)(**arrays)
    np.testing.assert_array_equal(arrays["plain"], matrix @ b.T)
    np.testing.assert_array_equal(arrays["old"], 2 * matrix @ b.T + 1)
    np.testing.assert_array_equal(arrays["y"], added / 2 - matrix @ x)


def test_a_default_lifts_them_and_one_with_other_indices_stays():
    matrix = untidy((4, 5))
    arrays = arrays_of(matrix, b=numbers(5), c=np.zeros(4))
    with change_default(sparse, "pure"):
        graph(arrays, (CSRMV("vector", alpha=3), {**OF_DACE, "_c": "c"}))(**arrays)
    np.testing.assert_array_equal(arrays["c"], 3 * matrix @ arrays["b"])
    arrays["indices"] = matrix.indices.astype(np.uint32)
    assert lift(graph(arrays, (CSRMV("vector"), {**OF_DACE, "_c": "c"}))) == 0


@pytest.mark.extended
def test_the_tuner_gives_each_candidate_a_valid_matrix(own_cache):
    arrays = arrays_of(untidy((40, 50)), b=numbers(50), c=np.zeros(40))
    sdfg = graph(arrays, (SparseMatMul("product"), {**CONNECTORS, "_c": "c"}))
    tune(sdfg)
    assert {"native", "pure"} <= only_node(sdfg).tuning["seconds"].keys()
