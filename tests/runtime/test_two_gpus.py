"""jit on a machine with two GPUs."""

import subprocess
from pathlib import Path

import pytest
from support.processes import run_python

from libnodes.build import toolchain


@pytest.mark.extended
def test_two_gpus_on_a_stand_in(tmp_path):
    """No machine of ours has two, so the runtime and CuPy are stand-ins. The binaries are real."""
    if toolchain.gpu_backend() != "cuda" or not (nvcc := toolchain.nvcc()):
        pytest.skip("needs nvcc")
    folder, library = Path(__file__).with_name("two_gpus"), tmp_path / "runtime.so"
    options = ["-shared", "-Xcompiler=-fPIC", "-cudart=none", "--no-device-link"]
    subprocess.run([nvcc, *options, folder / "runtime.cpp", "-o", library], check=True)
    run_python(folder / "calls.py", library, DACE_compiler_cuda_cuda_arch="80")
