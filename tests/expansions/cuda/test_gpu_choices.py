"""Which of the GPU's backends takes a primitive or a solver, and what it builds. None of this needs a GPU."""

import ctypes
import re
from pathlib import Path

import dace
import pytest
from libnodes_expansions.cub import CUB
from libnodes_expansions.cuda import CUDA
from libnodes_expansions.cusolver import cuSOLVER
from libnodes_expansions.shared.gpu import CudaRuntime
from support.graphs import graph_of

from libnodes import FallbackWarning, change_default, explain, linalg, primitives, used_environments


def need_installed(environment):
    if not environment.is_installed():
        pytest.skip(environment.not_found())


def test_cub_has_no_permute():
    need_installed(CUB)
    sdfg = graph_of(primitives.Permute("permute"), {"_a": (3, 4)}, {"_c": (4, 3)})
    with change_default(primitives, "CUB"), pytest.warns(FallbackWarning, match="does not implement Permute"):
        assert "CUB" not in used_environments(sdfg)


@pytest.mark.parametrize(("environment", "step"), [(CUDA, "scan 3 lines of 4"), (CUB, "InclusiveScanByKey")])
def test_expanding_builds_nothing(environment, step, monkeypatch):
    need_installed(environment)
    monkeypatch.setenv("LIBNODES_CACHE_DIR", "unused")
    sdfg = graph_of(primitives.Scan("scan", axis=1), {"_a": (3, 4)}, {"_c": (3, 4)})
    with change_default(primitives, environment.__name__):
        assert step in " ".join(str(explain(sdfg)).split())
        assert used_environments(sdfg) == {environment.__name__}
    assert not Path("unused").exists()


@pytest.mark.extended
def test_a_program_builds_and_only_its_routines_pass_through_nvcc():
    need_installed(CUB)
    n, sdfg = dace.symbol("n"), dace.SDFG("on_the_gpu")
    for node, name, dtype, shape in [
        (primitives.Scan("scan", axis=0), "CUDA", dace.float32, (n, 5)),
        (primitives.Reduce("reduce", axes=1), "CUB", dace.float32, (n,)),
        (primitives.Permute("permute"), "CUDA", dace.bool_, (5, n)),
    ]:
        node.implementation, state = name, sdfg.add_state_after(sdfg.nodes()[-1]) if sdfg.nodes() else sdfg.add_state()
        a, c = (
            sdfg.add_array(node.name + x, s, dtype, dace.StorageType.GPU_Global)[0]
            for x, s in zip("ac", [(n, 5), shape])
        )
        state.add_edge(state.add_read(a), None, node, "_a", sdfg.make_array_memlet(a))
        state.add_edge(node, "_c", state.add_write(c), None, sdfg.make_array_memlet(c))
    with (
        dace.config.set_temporary("compiler", "cuda", "backend", value="cuda"),
        dace.config.set_temporary("compiler", "cuda", "cuda_arch", value="90"),
    ):
        sdfg.compile(return_program_handle=False)

    assert not list(Path(sdfg.build_folder, "src").rglob("*.cu"))
    code = "".join(path.read_text() for path in Path(sdfg.build_folder, "src").rglob("*.cpp"))
    paths = [text.encode().decode("unicode_escape") for text in re.findall(r'>", "([^"]+\.so)"', code)]
    assert len(paths) == 2
    assert all(ctypes.CDLL(path).libnodes_routine for path in paths)


@pytest.fixture
def nvidia(monkeypatch):
    """As on a machine with an NVIDIA GPU and all its libraries."""
    for environment in (CudaRuntime, CUDA, CUB, cuSOLVER):
        monkeypatch.setattr(environment, "is_present", lambda: True)
        monkeypatch.setattr(environment, "devices", dict)


def on_gpu(node, shape, dtype=dace.float64):
    sdfg = graph_of(node, {"_a": shape}, {"_c": shape}, dtype)
    for array in sdfg.arrays.values():
        array.storage = dace.StorageType.GPU_Global
    return sdfg


def test_auto_chooses_a_solver_by_size(nvidia, monkeypatch):
    def choice(order):
        (row,) = explain(on_gpu(linalg.Inv("inv"), (9, order, order)))
        return row.implementation, "CUDA's kernels instead" in str(row.steps)

    assert [choice(x) for x in (600, 1100, dace.symbol("n"))] == [
        ("CUDA", False),
        ("cuSOLVER", False),
        ("cuSOLVER", True),
    ]
    monkeypatch.setattr(cuSOLVER, "is_present", lambda: False)
    assert choice(300) == ("CUDA", False)


def test_auto_gives_a_decomposition_to_single_threads_only_if_they_are_many_or_it_is_tiny(nvidia):
    def choice(count, order):
        sdfg = graph_of(linalg.Eigh("eigh"), {"_a": (count, order, order)}, {"_c": (count, order)})
        for array in sdfg.arrays.values():
            array.storage = dace.StorageType.GPU_Global
        return explain(sdfg)[0].implementation

    sizes = [(1, 3), (1, 40), (1000, 16), (200_000, 16), (200_000, 40)]
    assert [choice(*size) for size in sizes] == ["CUDA", "cuSOLVER", "cuSOLVER", "CUDA", "cuSOLVER"]


def test_auto_sorts_with_cub_except_for_complex_numbers(nvidia):
    assert used_environments(on_gpu(primitives.Sort("sort"), (3, 4))) == {"CUB"}
    with change_default(primitives, "CUB"), pytest.warns(FallbackWarning, match="no routine for complex64"):
        assert "CUB" not in used_environments(on_gpu(primitives.Sort("sort"), (3, 4), dace.complex64))
