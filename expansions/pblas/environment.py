"""Finds a ScaLAPACK whose BLACS suits the MPI in use, and loads it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
import os
import re
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from libnodes.extend import Environment, Installation, MissingLibraryError

from ..mkl import IntelMKL
from ..shared.cblas.base import in_folders, usual_folders
from . import which_mpi

_PATH_VARIABLE = "LIBNODES_SCALAPACK"
_NO_MPI = "MPI was not found; install libnodes with its extra `mpi`, and an MPI if there is none: `pip install mpich`"
_GNU_THREADS = 3


@dataclass(frozen=True)
class _Build(Installation):
    """One build of ScaLAPACK.

    MKL's comes in parts that are not linked to each other. Other builds contain their BLACS and link their BLAS.
    """

    mkl: str | None = None
    blacs: str | None = None


class ScaLAPACK(Environment):
    headers = [str(Path(__file__).with_name("pblas.h"))]
    cmake_libraries = ["dl"]
    advice = (
        "it must be built for the MPI in use: `pip install mkl` (x86-64 only), `apt install libscalapack-openmpi-dev` "
        f"or `libscalapack-mpich-dev`, or set {_PATH_VARIABLE} to the library's path"
    )

    @classmethod
    def find(cls) -> _Build | None:
        mpi = which_mpi.in_use()
        return next(_builds(mpi.interface), None) if mpi else None

    @classmethod
    def damage(cls) -> str | None:
        return IntelMKL.damage() if isinstance(build := cls.find(), _Build) and build.mkl else None

    @classmethod
    def devices(cls) -> dict[str, tuple[str, bool]]:
        mpi = which_mpi.in_use()
        return {"MPI": (mpi.description, True) if mpi else (_NO_MPI, False)}

    @classmethod
    def not_found(cls) -> str:
        if which_mpi.in_use() is None:
            return _NO_MPI
        if named := os.environ.get(_PATH_VARIABLE):
            return f"ScaLAPACK was not found: {_PATH_VARIABLE} is {named}, which is not one for the MPI in use"
        return super().not_found()

    @classmethod
    def load(cls) -> ctypes.CDLL:
        """Load the library in which a process grid and its programs look up the routines of BLACS and PBLAS."""
        build = cls.require()
        if damage := cls.damage():
            raise MissingLibraryError(damage)
        try:
            return _load(build)
        except (OSError, AttributeError) as error:
            raise MissingLibraryError(f"cannot load the ScaLAPACK {build.path}: {error}") from None


def _builds(interface: str | None) -> Iterator[_Build]:
    """Yield the candidates: only the build that the user names, or else MKL's first, since it brings a fast BLAS."""
    if named := os.environ.get(_PATH_VARIABLE):
        found = _interface_of(Path(named))
        if found and interface in (found, None):
            yield _standalone(Path(named))
    elif interface:
        yield from _of_mkl(interface)
        multiarch = f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}"
        folders = [*usual_folders(), f"/usr/lib64/{interface}/lib", f"{multiarch}/{interface}/lib"]
        paths = in_folders(folders, "libscalapack*.so*")
        yield from (_standalone(path) for path in paths if _interface_of(path) == interface)


def _of_mkl(interface: str) -> Iterator[_Build]:
    mkl = IntelMKL.find()
    if mkl is None or "ILP64" in os.environ.get("MKL_INTERFACE_LAYER", "").upper():  # We pass 32-bit integers.
        return
    folder, kind = Path(mkl.path).parent, "intelmpi" if interface == "mpich" else interface
    for blacs in in_folders([folder], f"libmkl_blacs_{kind}_lp64.so*"):
        for path in in_folders([folder], "libmkl_scalapack_lp64.so*"):
            yield _Build(str(path), f"MKL {mkl.version}, {kind} BLACS", mkl.path, str(blacs))


def _standalone(path: Path) -> _Build:
    version = re.search(r"\.so\.([\d.]+)$", path.resolve().name)
    return _Build(str(path.absolute()), version[1] if version else "unknown")


def _interface_of(path: Path) -> str | None:
    """Read a library's MPI interface from its symbol table. Loading it could bring another MPI into the process."""
    with contextlib.suppress(OSError, ValueError), path.open("rb") as file:
        contents = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if contents[:4] == b"\x7fELF" and contents.find(b"MPI_Comm_split\0") >= 0:
            return "openmpi" if contents.find(b"ompi_mpi_comm_world\0") >= 0 else "mpich"
    return None


@functools.cache
def _load(build: _Build) -> ctypes.CDLL:
    from mpi4py import MPI

    ctypes.CDLL(MPI.__file__, os.RTLD_GLOBAL)  # BLACS then calls this MPI, even if it is linked to a compatible one.
    if build.mkl:
        mkl = ctypes.CDLL(build.mkl, os.RTLD_GLOBAL)
        if "MKL_THREADING_LAYER" not in os.environ:  # As in cblas.h: a second OpenMP runtime would fight GCC's.
            with contextlib.suppress(OSError):
                ctypes.CDLL("libgomp.so.1", os.RTLD_GLOBAL)
                mkl.MKL_Set_Threading_Layer(_GNU_THREADS)
        mkl.MKL_Get_Max_Threads()  # Its first call loads its core, which its ScaLAPACK needs.
        ctypes.CDLL(build.blacs, os.RTLD_GLOBAL)
        ctypes.CDLL(build.path, os.RTLD_GLOBAL)
    library = ctypes.CDLL(None if build.mkl else build.path)
    for routine in ("blacs_gridinit_", "pdgemm_"):
        getattr(library, routine)
    return library
