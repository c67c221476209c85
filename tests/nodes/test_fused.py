"""The Fused node by itself: each expansion against NumPy, its checks, and its stored form."""

import dace
import numpy as np
import pytest
from support.backends import targets
from support.graphs import graph_of, only_node

from libnodes import FallbackWarning, change_default, fusion, jit, used_environments
from libnodes.fusion import Fused, Stage
from libnodes.ir.formulas import Integer, Load, cast, same_type
from libnodes.testing import assert_conforms, fusion_cases

F8 = np.dtype(float)
X = Load("_x", F8)


@pytest.mark.parametrize(("name", "gpu"), targets(fusion.expansions()))
@pytest.mark.in_parts(4)
def test_matrix(name, gpu, thorough, part, request):
    """On a GPU `pure` needs several nvcc kernels for each case, all from nodes that have test matrices of their own."""
    is_whole = request.config.getoption("--thorough") or (thorough and name != "pure")
    assert_conforms(name, fusion_cases()[:: 1 if is_whole else 7][part], gpu=gpu)


def centred(shape=(3, 5), result=(3, 5), **changes):
    mean = Stage("mean", X, (0,), "mean", (1,))
    stages = [Stage(**vars(mean) | changes), Stage("_c", same_type("subtract", X, Load("mean", F8)), (0, 1))]
    return graph_of(Fused("centre", shape, stages), {"_x": shape}, {"_c": result})


@pytest.mark.parametrize("name", ["native", "pure"])
def test_a_saved_node_runs_with_renamed_symbols(name):
    n = dace.symbol("n")
    centred((n, 5), (n, 5), formula=same_type("add", X, cast(Integer(n), F8))).save("saved.sdfg")
    sdfg = dace.SDFG.from_file("saved.sdfg")
    sdfg.replace_dict({"n": "rows"})
    only_node(sdfg).implementation = name
    x, c = np.arange(15.0).reshape(3, 5).copy(), np.empty((3, 5))
    sdfg(x=x, c=c, rows=3)
    assert c.tolist() == [[-5, -4, -3, -2, -1]] * 3
    sdfg.expand_library_nodes()
    assert used_environments(sdfg) == ({"native"} if name == "native" else set())


@pytest.mark.parametrize("name", ["native", "pure"])
@pytest.mark.parametrize("written", ["x[0:3, 0:5]", "x[1:4, 0:5]"], ids=["in place", "shifted"])
def test_all_reads_come_before_the_writes(name, written):
    node = only_node(centred())
    sdfg = graph_of(node, {"_x": ("x[0:3, 0:5]", (4, 5))}, {"_c": (written, (4, 5))})
    with change_default(fusion, name):
        jit(sdfg)(x=(x := np.arange(20.0).reshape(4, 5) ** 2))
    old = np.arange(15.0).reshape(3, 5) ** 2
    assert np.array_equal(x[int(written[2]) :][:3], old - old.mean(axis=1, keepdims=True))


def test_a_product_of_floats_keeps_its_order():
    node = Fused("product", (3,), [Stage("_c", X, (), "prod", (0,))])
    sdfg = graph_of(node, {"_x": (3,)}, {"_c": (1,)})
    with change_default(fusion, "native"), pytest.warns(FallbackWarning, match="order of the terms"):
        jit(sdfg)(x=np.array([1e200, 1e-200, 1e200]), c=(c := np.empty(1)))
    assert c.tolist() == [1e200]


@pytest.mark.parametrize(
    ("changes", "error", "text"),
    [
        ({"reducer": "median"}, ValueError, "the reducer must be one of"),
        ({"reducer": None}, ValueError, "mean has no reducer"),
        ({"reduced": ()}, ValueError, "mean depends on axis 1"),
        ({"reduced": (0,)}, ValueError, "must be distinct"),
        ({"name": "_x"}, ValueError, "the name _x is taken"),
        ({"name": "other"}, ValueError, "_c loads mean, which is neither"),
        ({"formula": Load("_x", np.dtype("f4"))}, TypeError, "loads float32 from _x, which holds float64"),
        ({"reducer": "argmax"}, TypeError, "cannot be kept in float64"),
        ({"indices": (X,)}, ValueError, "same number of indices"),
        ({"result": (3, 1)}, ValueError, "the output _c must hold float64, along the axes"),
        ({"result": (3, 6)}, ValueError, "axis 1 of _c has size 6"),
    ],
)
def test_an_unfit_node_is_named(changes, error, text):
    with pytest.raises(error, match=f"Fused 'centre': .*{text}"):
        centred(**changes).expand_library_nodes()
