"""The GPU's decompositions without a GPU: their source runs under the emulator, beside a stand-in for cuSOLVER."""

import subprocess

import pytest
from support import emulator


@pytest.mark.extended
def test_the_kernels_and_the_calls_of_the_library_agree_with_the_host(tmp_path):
    # The program contains the stand-in library itself.
    program = emulator.build("decompositions.cpp", tmp_path, flags=["-rdynamic"])
    subprocess.run([program], env=emulator.QUIET, check=True)
