"""The libraries that an expansion declares stay with its tasklet."""

import copy

import dace
import pytest
from libnodes_expansions.native.environment import native
from libnodes_expansions.native.fourier import native_fft
from support.graphs import graph_of

from libnodes import blas, change_default
from libnodes.sdfg import needs


@pytest.fixture
def product():
    sdfg = graph_of(blas.MatMul("product"), {"_a": (90, 90), "_b": (90, 90)}, {"_c": (90, 90)})
    with change_default(blas, "native", strict=True):
        sdfg.expand_library_nodes()
    return sdfg


def only_tasklet(sdfg):
    (tasklet,) = (node for node, _ in sdfg.all_nodes_recursive() if isinstance(node, dace.nodes.Tasklet))
    return tasklet


def test_needs_survive_a_copy_and_a_file(product, tmp_path):
    tasklet, kernel = only_tasklet(product), "void a::b<int, 2>(const int*)"
    needs.declare(tasklet, [(needs.SHARED_KERNEL, kernel)])
    tasklet.code.code = "// The code is not read."
    product.save(tmp_path / "saved.sdfg")
    for sdfg in (copy.deepcopy(product), dace.SDFG.from_file(tmp_path / "saved.sdfg")):
        assert needs.declared(sdfg, needs.CONTRACTION) == ["float64"]
        assert needs.declared(sdfg, needs.SHARED_KERNEL) == [kernel]


def test_needs_enter_the_hash_by_which_a_binary_is_cached(product):
    before = product.hash_sdfg()
    needs.declare(only_tasklet(product), [(needs.CONTRACTION, "float32")])
    assert product.hash_sdfg() != before


def test_an_environment_is_told_only_of_its_own_tasklets(product):
    assert needs.declared(product, needs.CONTRACTION, native) == ["float64"]
    assert needs.declared(product, needs.CONTRACTION, native_fft) == []
