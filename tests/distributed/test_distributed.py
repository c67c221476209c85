"""Distributed products: on real ranks of this machine, and what needs no MPI."""

import pathlib
import re
import subprocess
import sys

import dace
import pytest
from libnodes_expansions.pblas import which_mpi
from support.graphs import product_program

from libnodes import FallbackError, blas, change_default, explain, jit, used_environments
from libnodes.cli import main
from libnodes.distributed import descriptor
from libnodes.distributed.program import DistributedGraph
from libnodes.reports.doctor import diagnose

ON_RANKS = pathlib.Path(__file__).with_name("on_ranks.py")
ScaLAPACK = blas.environments.ScaLAPACK


def test_on_2_1_and_4_ranks_with_one_build_of_each_program(mpiexec, tmp_path, monkeypatch):
    monkeypatch.setenv("LIBNODES_CACHE_DIR", str(tmp_path / "cache"))
    checks = sorted(re.findall(r"^def (check_\w+)", ON_RANKS.read_text(), re.MULTILINE))
    for ranks in (2, 1, 4):
        assert mpiexec(ranks, ON_RANKS).split() == checks
    builds = (tmp_path / "builds").read_text().split()
    assert len(builds) == len(set(builds)) == 5


def test_doctor_names_the_libraries_and_neither_it_nor_a_parse_loads_them(mpiexec, tmp_path):
    script = """
import sys, numpy, libnodes.distributed
from libnodes.reports.doctor import diagnose
def square(a):
    return a @ a
print(diagnose()[0], libnodes.explain(square, numpy.ones((2, 2))))
assert "mpi4py.MPI" not in sys.modules
assert not [line for line in open("/proc/self/maps") if "/libmpi" in line or "scalapack_" in line]
"""
    (tmp_path / "script.py").write_text(script)
    report = subprocess.check_output([sys.executable, "script.py"], text=True)
    assert re.search(r"ScaLAPACK +ok .*scalapack.*\nMPI +ok .*through mpi4py", report)


def test_without_mpi_the_advice_is_to_install_it(monkeypatch):
    monkeypatch.setattr(which_mpi, "in_use", lambda: None)
    assert "extra `mpi`" in blas.expansions()["PBLAS"].missing()
    assert re.search(r"MPI +missing .*pip install mpich", diagnose()[0])


@pytest.mark.parametrize(("interface", "blacs"), [("mpich", "intelmpi"), ("openmpi", "openmpi")])
def test_the_blacs_matches_the_mpi(interface, blacs, tmp_path, monkeypatch):
    folder = tmp_path / "lib"
    folder.mkdir()
    for name in ("rt", "scalapack_lp64", "blacs_intelmpi_lp64", "blacs_openmpi_lp64"):
        (folder / f"libmkl_{name}.so.2").touch()
    for name, symbols in {"mpich": b"", "openmpi": b"ompi_mpi_comm_world\0"}.items():
        (folder / f"libscalapack-{name}.so.2.2").write_bytes(b"\x7fELF\0MPI_Comm_split\0" + symbols)
    monkeypatch.setattr(which_mpi, "in_use", lambda: which_mpi.Mpi("an MPI", interface))
    monkeypatch.delenv("LIBNODES_SCALAPACK", raising=False)
    monkeypatch.setenv("MKLROOT", str(tmp_path))
    monkeypatch.setattr("libnodes_expansions.pblas.environment.usual_folders", lambda: [folder])
    assert ScaLAPACK.find().blacs == str(folder / f"libmkl_blacs_{blacs}_lp64.so.2")
    with pytest.raises(RuntimeError, match="missing or damaged"):  # Loading these would end the process.
        ScaLAPACK.load()
    monkeypatch.setenv("MKL_INTERFACE_LAYER", "ILP64")
    assert ScaLAPACK.find().path == str(folder / f"libscalapack-{interface}.so.2.2")
    monkeypatch.setenv("LIBNODES_SCALAPACK", str(folder / "libscalapack-mpich.so.2.2"))
    assert ScaLAPACK.missing() is None if interface == "mpich" else "not one for the MPI" in ScaLAPACK.missing()


@pytest.fixture
def found(monkeypatch):
    """Pretend that ScaLAPACK is installed, which is all that expanding needs."""
    monkeypatch.setattr(ScaLAPACK, "find", lambda: True)
    monkeypatch.setattr(ScaLAPACK, "devices", dict)


def square(b=None, subset="A[0:4, 0:4]"):
    sdfg, node = dace.SDFG("square"), blas.Gemm("product")
    for name in "ABC":
        sdfg.add_datadesc(name, b if name == "B" and b is not None else descriptor((4, 4)))
    state = sdfg.add_state()
    state.add_edge(state.add_read("A"), None, node, "_a", dace.Memlet(subset))
    state.add_edge(state.add_read("B"), None, node, "_b", dace.Memlet("B[0:4, 0:4]"))
    state.add_edge(node, "_c", state.add_write("C"), None, dace.Memlet("C[0:4, 0:4]"))
    return sdfg, node


def test_auto_takes_pblas_for_distributed_matrices_alone(found):
    (row,) = explain(square()[0])
    assert (row.implementation, row.steps, row.flops) == ("PBLAS", ["pdgemm"], 128)
    assert used_environments(square()[0]) == {"ScaLAPACK"}
    with change_default(blas, "auto"):
        ordinary = product_program().to_sdfg()
    assert "libnodes.distributed" in explain(ordinary)[0].rejected["PBLAS"]
    with change_default(blas, "PBLAS", strict=True), pytest.raises(FallbackError, match=r"libnodes\.distributed"):
        ordinary.expand_library_nodes()


@pytest.mark.parametrize(
    ("options", "kind", "text"),
    [
        ({"b": dace.float64[4, 4]}, ValueError, "B is an ordinary array"),
        ({"b": descriptor((4, 4), "float32")}, TypeError, "one type"),
        ({"b": descriptor((8, 8))}, ValueError, "used whole"),
        ({"subset": "A[1:5, 0:4]"}, ValueError, "used whole"),
    ],
)
def test_operands_that_pblas_cannot_take(found, options, kind, text):
    with pytest.raises(kind, match=text):
        square(**options)[0].expand_library_nodes()


def test_nothing_else_may_touch_a_distributed_matrix():
    sdfg, node = square()
    node.implementation = "pure"
    with pytest.raises(ValueError, match="pure cannot access"):
        DistributedGraph(sdfg)
    with pytest.raises(ValueError, match="pure cannot access"):
        sdfg.expand_library_nodes()
    sdfg, node = square()
    sdfg.arrays["C"].transient = True
    with pytest.raises(ValueError, match="must be an argument"):
        DistributedGraph(sdfg)


def test_jit_does_not_take_a_distributed_matrix_for_an_array():
    def double(a: descriptor((4, 4))):
        a[:] = 2 * a

    with pytest.raises(TypeError, match=r"distributed\.Program"):
        jit(double)


def test_doctor_blames_a_bad_path_to_scalapack(monkeypatch, capsys):
    monkeypatch.setattr(which_mpi, "in_use", lambda: which_mpi.Mpi("an MPI", "mpich"))
    monkeypatch.setenv("LIBNODES_SCALAPACK", "no such.so")
    main(["doctor"])
    (row,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith(ScaLAPACK.__name__))
    assert "missing" in row and "LIBNODES_SCALAPACK is no such.so" in row
