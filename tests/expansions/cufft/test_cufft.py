"""Tests transforms for a GPU without one. tests/nodes/test_fourier.py runs them on a real GPU."""

import subprocess
from pathlib import Path

import dace
import pytest
from libnodes_expansions.cufft import cuFFT
from support import rocm
from support.graphs import graph_of
from support.places import ROOT
from support.processes import run_python

from libnodes import change_default, fft
from libnodes.build import toolchain

pytestmark = pytest.mark.extended


@pytest.fixture
def nvcc():
    if toolchain.gpu_backend() != "cuda" or not (found := toolchain.nvcc()):
        pytest.skip("needs nvcc")
    return found


def test_the_calls_give_numpys_numbers_on_a_stand_in(nvcc, tmp_path, thorough):
    """The program is real, and our copies run on the emulator."""
    found = cuFFT.find()
    if not found or not (header := Path(found.path).parents[1] / "include/cufft.h").exists():
        pytest.skip("needs the header of cuFFT")
    folder, libraries = Path(__file__).with_name("stand_in"), [tmp_path / "runtime.so", tmp_path / "cufft.so"]
    options = ["-shared", "-Xcompiler=-fPIC", "-cudart=none", "--no-device-link", f"-I{header.parent}"]
    for source, library in zip([ROOT / "tests/runtime/two_gpus/runtime.cpp", folder / "cufft.cpp"], libraries):
        subprocess.run([nvcc, *options, source, "-o", library], check=True)
    arguments = *libraries, rocm.emulated_kernels(tmp_path), "1" if thorough else "23"
    run_python(folder / "calls.py", *arguments, DACE_compiler_cuda_cuda_arch="90")


@pytest.mark.filterwarnings("ignore:No `gpu_block_size`")
def test_pure_compiles_for_a_gpu(nvcc):
    n = dace.symbol("N")
    sdfg = graph_of(fft.IRFFT("irfft", (0, 1), norm="ortho"), {"_a": (n, 4)}, {"_c": (n, 6)}, dace.complex64)
    sdfg.arrays["c"].dtype = dace.float32
    for array in sdfg.arrays.values():
        array.storage = dace.StorageType.GPU_Global
    with dace.config.set_temporary("compiler", "cuda", "cuda_arch", value="90"), change_default(fft, "pure"):
        sdfg.compile(return_program_handle=False)
    (library,) = Path(sdfg.build_folder).rglob(f"lib{sdfg.name}.so")
    assert b".nv_fatbin" in library.read_bytes()
