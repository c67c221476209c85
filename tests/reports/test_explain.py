"""explain, and the command line."""

import json
import subprocess
import sys

import dace
import numpy as np
import pytest
from support.arrays import random
from support.graphs import graph_of, only_node, product_program

from libnodes import blas, change_default, explain, extend, jit, primitives
from libnodes.cli import main


def two_products(a, b, whole):
    reversed_product = a[::-1] @ b
    return reversed_product, np.einsum("ij,kj", whole, whole)


def test_a_row_for_each_node():
    with change_default(blas, "OpenBLAS"):
        first, second = explain(two_products, random(300, 40), random(40, 500), np.ones((2, 6), np.int32))
    assert first.source == f"{__file__}:{two_products.__code__.co_firstlineno + 1}"
    assert (first.node, first.operation, first.shapes) == ("MatMul", "ik,kj->ij", [(300, 40), (40, 500), (300, 500)])
    assert (first.types, first.flops, first.scratch_bytes) == (["float64"] * 3, 2 * 300 * 40 * 500, 8 * 300 * 40)
    assert (first.implementation, first.reason) == ("OpenBLAS", "the current default")
    assert [step.split()[0] for step in first.steps] == ["permute", "gemm"]
    assert set(first.rejected) == set(blas.expansions()) - {"OpenBLAS"}
    assert (second.implementation, second.reason) == ("native", "fallback: OpenBLAS has no routine for int32")
    assert "host" in second.rejected["cuBLAS"] and "int32" in second.rejected["OpenBLAS"]


def test_symbols_stay_unless_they_are_given():
    program = product_program()
    assert explain(program)[0].flops == "2*K*M*N"
    assert explain(program, random(3, 4), random(4, 5))[0].flops == 120
    assert explain(program, M=3)[0].shapes[0] == (3, "K")
    assert blas.default_implementation is None


def test_a_graph_is_left_as_it_was_and_a_pin_is_shown():
    with change_default(blas, "OpenBLAS"):
        sdfg = product_program().to_sdfg()
    only_node(sdfg).implementation = "pure"
    before = sdfg.hash_sdfg()
    assert [(row.implementation, row.reason) for row in explain(sdfg)] == [("pure", "pinned on the node")]
    assert sdfg.hash_sdfg() == before


def test_a_choice_that_would_fail_is_a_row():
    with change_default(blas, "MKL"):
        sdfg = product_program().to_sdfg()
    sdfg.apply_gpu_transformations()
    (row,) = explain(sdfg)
    assert row.implementation is None and "cannot access" in row.reason


def test_a_misshapen_node_is_a_row():
    (row,) = explain(graph_of(blas.MatMul("n"), {"_a": (3, 4), "_b": (5, 6)}, {"_c": (3, 6)}))
    assert row.implementation is None and "must match" in row.reason


def test_an_unknown_symbol_is_refused():
    with pytest.raises(TypeError, match="no symbol Q; it has K, M, N"):
        explain(product_program(), Q=3)


def test_annotations_for_type_checkers_do_not_count():
    def gram(a: object, b: dace.float64[3, 4], scale: float = 2.0) -> np.ndarray:
        return scale * (a @ b)

    assert explain(gram, np.ones((2, 3)))[0].shapes == [(2, 3), (3, 4), (2, 4)]


def test_names_stay_text():
    name = "<script>[bold]x[/bold]\x1b[2J"
    explanation = explain(graph_of(blas.MatMul(name), {"_a": (3, 4), "_b": (4, 5)}, {"_c": (3, 5)}))
    assert "<script>[bold]x[/bold]\\x1b[2J" in str(explanation)
    assert "<script>" not in explanation._repr_html_() and "&lt;script&gt;" in explanation._repr_html_()
    assert json.loads(explanation.to_json())[0]["name"] == name


@pytest.mark.parametrize("form", ["plain", "compressed", "windows"])
def test_explain_on_the_command_line(form, tmp_path, capsys):
    path = tmp_path / "saved graph.sdfg"
    product_program().to_sdfg().save(str(path), compress=form == "compressed")
    if form == "windows":
        path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert main(["explain", str(path), "--implementation", "pure", "--size", "M=3", "--json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)
    assert (row["implementation"], row["flops"]) == ("pure", "6*K*N")


def test_the_command_line_names_an_implementation_for_every_library_that_has_it(capsys):
    jit(lambda a: np.linalg.cholesky(a @ a)).to_sdfg(np.eye(4)).save("both.sdfg")
    assert main(["explain", "both.sdfg", "--implementation", "openblas", "--json"]) == 0
    found = {row["node"]: row["implementation"] for row in json.loads(capsys.readouterr().out)}
    assert found["MatMul"] == found["Cholesky"] == "OpenBLAS"
    assert main(["explain", "both.sdfg", "--implementation", "cuFFT"]) == 0
    assert main(["explain", "both.sdfg", "--implementation", "nonesuch"]) == 2
    assert "no library has an implementation 'nonesuch'" in capsys.readouterr().err


def test_the_table_gives_a_shared_reason_once():
    assert str(explain(lambda a: a @ a, np.eye(4))).count("the operands are on the host") == 1


@pytest.mark.filterwarnings("ignore:Could not find class")
def test_a_node_of_unknown_class_is_a_row_and_a_failure(tmp_path, capsys):
    with change_default(blas, "auto"):
        text = json.dumps(product_program().to_sdfg().to_json())
    (tmp_path / "newer.sdfg").write_text(text.replace(".MatMul", ".Novel"))
    assert main(["explain", "newer.sdfg", "--json"]) == 1
    (row,) = json.loads(capsys.readouterr().out)
    assert (row["node"], row["implementation"]) == ("Novel", None) and "Novel is unknown" in row["reason"]


@pytest.mark.parametrize("content", [None, b"", b"[1]", b"{}", b"\x1f\x8b\x00", b"\xff"])
def test_a_file_that_is_no_graph(content, tmp_path, capsys):
    if content is not None:
        (tmp_path / "bad.sdfg").write_bytes(content)
    assert main(["explain", "bad.sdfg"]) == 2
    assert "bad.sdfg" in capsys.readouterr().err


def test_doctor():
    report = subprocess.check_output([sys.executable, "-m", "libnodes", "doctor"], text=True)
    found = blas.environments.OpenBLAS.find()
    assert all(part in report for part in (found.path, found.version, "C++ compiler", "GPU", dace.__version__))


def test_doctor_says_how_to_get_what_is_missing(monkeypatch, capsys):
    monkeypatch.setattr(blas.environments.IntelMKL, "find", lambda: None)
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert main(["doctor"]) == 1
    report = capsys.readouterr().out
    assert "pip install mkl" in report and "apt install g++" in report


def test_a_jit_function_is_explained_as_the_call_would_be_compiled():
    @jit
    def layer(x, w, b, out, axis):
        out[:] = np.maximum(x @ w + b, 0)
        return out.sum(axis=axis)

    x, w, b = np.ones((4, 4)), np.ones((4, 4)), np.ones(4)
    for out, is_folded in ((np.empty((4, 4)), True), (x, False)):
        product, *_, total = explain(layer, x, w, b, out, 1)
        assert any("folded" in step for step in product.steps) == is_folded
        assert total.node == ("Reduce" if is_folded else "Fused")


@pytest.mark.parametrize("answers", [False, True])
def test_an_answer_on_the_host_is_not_copied(answers, monkeypatch):
    class Counting(extend.Expansion):
        name, memory = "counting", "gpu"

        def answers_on_host(self, site):
            return answers

    def count(a):
        return np.count_nonzero(a)

    primitives.expansions()  # Loads the backends into the list that is restored.
    monkeypatch.setattr(primitives, "_expansions", [*primitives._expansions, (Counting(), ())])
    with change_default(primitives, "counting"):
        (row,) = explain(count, random(3))
    copies = [step for step in row.steps if step.startswith("copy")]
    assert copies == ["copy _a to the GPU"] + ["copy _c to the host"] * (not answers)
