"""The formulas before and after a selection are computed only at the selected points, as it stores them."""

import dace
import numpy as np
import pytest
from support.graphs import graph_of
from support.oracle import agree
from support.places import ROOT
from support.processes import run_python
from support.selections import check_formulas, whole

from libnodes import change_default, elementwise, explain, fusion, jit, primitives
from libnodes.build import cache, toolchain
from libnodes.folding import FuseReductions
from libnodes.fusion import FusedSelect
from libnodes.ir.formulas import Load

X, Y = whole(50, 40), whole(50, 40, seed=1)
ON_GPU = dace.data.Array(dace.float64, X.shape, storage=dace.StorageType.GPU_Global)


def kinds(rows):
    return sorted(row.node for row in rows)


def around(x, y):
    return np.sqrt((x * x + 1)[y > 0])


def in_place(x, y):
    kept = x[0][y[0] > 0]
    x[0, : len(kept)] = kept * 2


@pytest.mark.parametrize("arguments", [(X, Y), (ON_GPU, ON_GPU)], ids=["host", "gpu"])
@pytest.mark.parametrize(
    ("function", "masks"),
    [
        (lambda x, y: (x * y + 1)[x > y], 1),
        (lambda x, y: np.sqrt(x[x > y]), 1),
        (lambda x, y: x[m := x > y] * (y + 1)[m], 1),
        (lambda x, y: (x * y[0]).T[x.T > y.T], 1),
        (around, 0),
    ],
)
def test_only_the_mask_is_stored(function, masks, arguments):
    sdfg, _ = jit(function).graph_of_call(*arguments)
    assert kinds(explain(function, *arguments)).count("FusedSelect") == 1
    arrays = [x for x in sdfg.arrays.values() if x.transient and type(x) is dace.data.Array and x.total_size != 1]
    assert [array.dtype for array in arrays] == [dace.bool_] * masks


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, y: ((t := x * y)[x > y], t), "its result has another use"),
        (lambda x, y: ((s := x[x > y]) * 2, np.sort(s)), "the selection has another use"),
        (lambda x, y: (x * y)[y[:, 0] > 0], "whole rows"),
        (lambda x, y: (x * y)[1:][y[1:] > 0], "in part"),
        (lambda x, y: x[x > y][::-1] * 2, "in reverse"),
        (lambda x, y: (s := x[x > y])[:, None] * s, "in another shape"),
        (in_place, "overwritten"),
    ],
)
def test_explain_says_why_a_formula_stays(function, reason):
    rows = explain(function, X, Y)
    assert "FusedSelect" not in kinds(rows) and any(reason in step for row in rows for step in row.steps)


@pytest.mark.parametrize(
    ("library", "name", "array", "is_fused"),
    [
        (primitives, "CUB", ON_GPU, False),
        (primitives, "CUDA", ON_GPU, True),
        (primitives, "pure", X, False),
        (primitives, "native", X, True),
        (elementwise, "pure", X, False),
    ],
)
def test_a_named_library_is_obeyed(library, name, array, is_fused):
    with change_default(library, name):
        sdfg, _ = jit(around).graph_of_call(array, array)
    nodes = [node for node, _ in sdfg.all_nodes_recursive()]
    assert any(isinstance(node, FusedSelect) for node in nodes) == is_fused
    assert any(f"{name} was asked for" in text for x in nodes for text in getattr(x, "not_fused", ())) != is_fused


def test_values_layouts_and_writes():
    check_formulas()
    agree(in_place, (X, Y))


def test_a_node_that_is_taken_apart_again():
    with change_default(fusion, "pure"):
        agree(around, (X, Y))


def test_a_saved_graph_keeps_its_formula():
    def filled(x, y, out):
        kept = (x * x + 1)[y > 0]
        out[: len(kept)] = kept

    got, expected = np.zeros(X.size), np.zeros(X.size)
    FuseReductions().apply_pass(sdfg := jit(filled).to_sdfg(X, Y, got), {})
    sdfg.save("saved.sdfg")
    sdfg = dace.SDFG.from_file("saved.sdfg")
    assert "FusedSelect" in kinds(explain(sdfg))
    jit(sdfg)(x=X, y=Y, out=got)
    filled(X, Y, expected)
    assert np.array_equal(got, expected)


@pytest.mark.parametrize(("source", "shape", "message"), [("_x", (4,), "must match"), ("_a", (5,), "cannot load _a")])
def test_unfit_operands_are_refused(source, shape, message):
    node = FusedSelect("select", Load(source, np.dtype(float)))
    with pytest.raises(Exception, match=message):
        graph_of(node, {"_mask": (5,), source: shape}, {"_c": (5,)}).validate()


def test_in_the_emulator():
    script = """
import support.emulator.generated
from libnodes_expansions.cuda.generated import selections
from support.selections import check_formulas

selections._MOST_BLOCKS = 3  # Each warp then has several tiles.
check_formulas(shapes=[(130, 170), (1, 1), (0, 3)])
"""
    run_python("-c", script, PYTHONPATH=str(ROOT / "tests"))


def test_nvrtc_builds_the_kernels(own_cache):
    if toolchain.gpu_backend() != "cuda":
        pytest.skip("DaCe's GPU backend is not CUDA")
    array = dace.data.Array(dace.float16, [dace.symbol("n"), dace.symbol("m")], storage=dace.StorageType.GPU_Global)
    with change_default(fusion, "CUDA"), dace.config.set_temporary("compiler", "cuda", "cuda_arch", value="90"):
        sdfg, _ = jit(lambda x: np.sqrt((x * x[::-1])[x > 0])).graph_of_call(array)
        ((node, state),) = (pair for pair in sdfg.all_nodes_recursive() if isinstance(pair[0], FusedSelect))
        node.expand(state)
        (environment,) = fusion.expansions(FusedSelect)["CUDA"].environments
        environment.init_code(sdfg)
    assert len(list(cache.folder().glob("*.cubin"))) == 2


@pytest.mark.gpu
def test_on_the_gpu(cupy):
    check_formulas(cupy, [(300, 270), (1, 1), (0, 3), (3001, 2999)])
