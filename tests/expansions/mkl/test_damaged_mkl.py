"""An MKL that is incomplete, or that vanishes, is named and does not end the process."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.graphs import graph_of

from libnodes import MissingLibraryError, available, blas, change_default, explain, linalg
from libnodes.build import toolchain
from libnodes.cli import main

STUB = """
#include <new>
#define ABSENT(name) extern "C" void name() {}
#define OF_TYPE(t, dot) ABSENT(cblas_##t##gemm_64) ABSENT(cblas_##t##gemv_64) ABSENT(cblas_##t##dot##_64)
OF_TYPE(s, dot) OF_TYPE(d, dot) OF_TYPE(c, dotu_sub) OF_TYPE(z, dotu_sub)
ABSENT(cblas_cdotc_sub_64) ABSENT(cblas_zdotc_sub_64) ABSENT(MKL_Set_Threading_Layer)
"""


@pytest.fixture
def mock_mkl(tmp_path, monkeypatch):
    """Build a mock MKL with a version that no real one has, and return its files."""
    (folder := tmp_path / "lib").mkdir()
    first, *others = (folder / f"libmkl_{x}.so.0" for x in ("rt", "core", "intel_lp64", "gnu_thread", "def"))
    subprocess.run([toolchain.cxx_compiler(), "-shared", "-xc++", "-", "-o", first], input=STUB.encode(), check=True)
    monkeypatch.setenv("MKLROOT", str(tmp_path))
    return [first, *(shutil.copy(first, other) for other in others)]


def test_a_library_that_vanishes_after_the_build_or_lacks_a_routine(mock_mkl):
    with change_default(linalg, "MKL"):
        binary = graph_of(linalg.Inv("inverse"), {"_a": (70, 70)}, {"_c": (70, 70)}).compile()
    a, c = np.eye(70), np.zeros((70, 70))
    for file in mock_mkl:
        file.rename("gone")
        with pytest.raises(RuntimeError, match=f"Inv 'inverse': cannot load the BLAS library: {file}: .*No such file"):
            binary(a=a, c=c)
        binary.finalize()
        Path("gone").rename(file)
    with pytest.raises(RuntimeError, match="Inv 'inverse': this BLAS library was built without LAPACK"):
        binary(a=a, c=c)
    np.testing.assert_equal((a, c.any()), (np.eye(70), False))


@pytest.mark.parametrize(("which", "length"), [(0, 0), (1, None), (1, 4000), (2, 9), (3, None), (4, None)])
def test_an_incomplete_mkl_is_passed_over_and_named(mock_mkl, which, length, capsys):
    """MKL ends the process when it cannot load a part."""
    file = mock_mkl[which]
    file.unlink() if length is None else os.truncate(file, length)
    sdfg = graph_of(blas.MatMul("product"), {"_a": (900, 900), "_b": (900, 900)}, {"_c": (900, 900)})
    assert "MKL" not in available(blas) and f"{file} is missing or damaged" in explain(sdfg)[0].rejected["MKL"]
    with change_default(blas, "MKL"), pytest.raises(MissingLibraryError, match="reinstall MKL"):
        sdfg.compile()
    main(["doctor"])
    assert ["IntelMKL", "broken"] in (line.split()[:2] for line in capsys.readouterr().out.splitlines())
