"""A third party's expansion, environment and node."""

import os
import subprocess
import sys

import dace
import numpy as np
import pytest

from libnodes import available, blas, change_default, explain, extend
from libnodes.testing import Array, Case, assert_conforms, failures, product_cases

extras = extend.Library("extras")


class Negate(extend.Node):
    library = extras


class Standard(extend.Environment):
    headers = ["algorithm", "functional"]


class Transform(extend.Expansion):
    name = "transform"
    environments = [Standard]
    dtypes = [np.float64]
    functor = "std::negate<>()"

    def preference(self):
        return 1, "it is short"

    def code(self, site):
        x, y = site.inputs["_x"], site.outputs["_y"]
        return (
            f"std::transform({x.pointer}, {x.pointer} + {extend.cpp_index(x.shape[0])}, {y.pointer}, {self.functor});"
        )


class Faulty(Transform):
    name = "faulty"
    functor = "std::identity()"

    def preference(self):
        return -1, "it is wrong"


extend.register(extras, Transform())
extend.register(extras, Faulty(), Negate)
CASES = [
    Case(
        f"negate {symbolic}", lambda: Negate("negate"), {"_x": Array((7,))}, {"_y": Array((7,))}, np.negative, symbolic
    )
    for symbolic in (False, True)
]


def test_a_new_node_passes_the_conformance_check():
    assert available(extras) == ["transform", "faulty"]
    assert_conforms("auto", CASES)


def test_a_wrong_expansion_fails_it():
    assert set(failures("faulty", CASES)) == {case.name for case in CASES}


def test_a_new_node_is_explained():
    sdfg = dace.SDFG("negating")
    state, node = sdfg.add_state(), Negate("negate", inputs={"_x": None}, outputs={"_y": None})
    sdfg.add_array("x", [7], dace.float64)
    state.add_edge(state.add_read("x"), None, node, "_x", sdfg.make_array_memlet("x"))
    state.add_edge(node, "_y", state.add_write("x"), None, sdfg.make_array_memlet("x"))
    with change_default(blas, "pure"):
        (row,) = explain(sdfg)
    assert (row.node, row.reason, row.rejected) == (
        "Negate",
        "auto: it is short",
        {"faulty": "ranks below transform: it is wrong"},
    )


def test_an_expansion_that_refuses_everything_does_not_conform():
    with pytest.raises(AssertionError, match="refuses every case"):
        assert_conforms("OpenBLAS", product_cases([np.int32])[:1])


def test_an_expansion_in_the_manner_of_dace():
    class Copy(extend.Node):
        library = extend.Library("copies")

    @dace.library.register_expansion(Copy, "tasklet")
    class ExpandCopy(dace.transformation.ExpandTransformation):
        environments = []

        @staticmethod
        def expansion(node, state, sdfg):
            return dace.nodes.Tasklet("copy", {"_x"}, {"_y"}, "_y = _x")

    assert_conforms("tasklet", [Case("copy", lambda: Copy("copy"), {"_x": Array((1,))}, {"_y": Array((1,))}, np.copy)])


def test_a_name_is_taken_once():
    with pytest.raises(ValueError, match="already has"):
        extend.register(extras, Transform())


def test_backends_are_found_by_entry_point_and_a_broken_one_stops_no_other(tmp_path):
    (tmp_path / "plugin-1.0.dist-info").mkdir()
    (tmp_path / "plugin-1.0.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 1.0\n")
    (tmp_path / "plugin-1.0.dist-info/entry_points.txt").write_text(
        "[libnodes.expansions]\nbad = absent\ngood = plugin\n"
    )
    (tmp_path / "plugin.py").write_text(
        "from libnodes import blas, extend\n"
        "class Mine(extend.Expansion):\n    name = 'mine'\n"
        "extend.register(blas, Mine())\n"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}
    result = subprocess.run(
        [sys.executable, "-m", "libnodes", "doctor"], capture_output=True, text=True, env=environment
    )
    (usable,) = (line for line in result.stdout.splitlines() if line.startswith("libnodes.blas"))
    assert "mine" in usable and "OpenBLAS" in usable
    assert "No module named 'absent'" in result.stdout
