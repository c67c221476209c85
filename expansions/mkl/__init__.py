"""`MKL`: BLAS, LAPACK, Fourier transforms and sparse products with Intel's oneMKL."""

from __future__ import annotations

import functools
import importlib.metadata
import itertools
import os
import re
import struct
from pathlib import Path

from libnodes import MissingLibraryError, blas, fft, sparse
from libnodes.extend import Installation, cpp_literal, register

from ..shared.cblas.base import (
    CblasEnvironment,
    CblasExpansion,
    cpu_description,
    in_folders,
    in_wheel,
    searched_folders,
    usual_folders,
)
from ..shared.cblas.lapack import register_lapack
from .dfti import DftiEnvironment, DftiExpansion
from .spblas import SpblasEnvironment, SpblasExpansion

_LIBRARY = "libmkl_rt.so*"  # Wheels have only the name with a version.
#: On its first call, libmkl_rt loads one library from each of these groups, and ends the process if it cannot.
_PARTS = (
    ("core",),
    ("intel_lp64", "intel_ilp64"),
    ("gnu_thread", "sequential", "intel_thread", "tbb_thread"),
    ("def", "avx2", "avx512", "mc3"),
)


class IntelMKL(CblasEnvironment):
    advice = "install it with `pip install mkl` (x86-64 only), or set MKLROOT"

    @classmethod
    def find(cls) -> Installation | None:
        return _find(os.environ.get("MKLROOT"))

    @classmethod
    def damage(cls) -> str | None:
        found = cls.find()
        if found and (lost := [path for path in _files(found.path) if not _is_whole(path)]):
            return f"cannot load the BLAS library: {lost[0]} is missing or damaged; reinstall MKL, or set MKLROOT"
        return None

    @classmethod
    def opener(cls) -> str:
        if damage := cls.damage():
            raise MissingLibraryError(damage)
        library, *parts = (cpp_literal(str(path)) for path in _files(cls.require().path))
        return f"libnodes::Cblas::open_mkl({library}, {{{', '.join(parts)}}})"


class MKL(CblasExpansion):
    name = "MKL"
    environments = [IntelMKL]
    threads = "openmp"

    def uses_all_lanes(self) -> bool:
        return _is_intel()

    def preference(self) -> tuple[float, str]:
        if _is_intel():
            return 30, "MKL is tuned for this Intel CPU"
        return 10, "MKL is a BLAS, though it is tuned only for Intel CPUs"


class IntelMKLTransforms(DftiEnvironment):
    dependencies = [IntelMKL]

    @classmethod
    def library(cls) -> Path:
        return _files(IntelMKL.require().path)[0]


class MKLTransform(DftiExpansion):
    name = "MKL"
    environments = [IntelMKL, IntelMKLTransforms]


class IntelMKLSparse(SpblasEnvironment):
    dependencies = [IntelMKL]

    @classmethod
    def library(cls) -> Path:
        return _files(IntelMKL.require().path)[0]


class MKLSparse(SpblasExpansion):
    name = "MKL"
    environments = [IntelMKL, IntelMKLSparse]


@functools.cache
def _find(root: str | None) -> Installation | None:
    """Find MKL below the root that the user names, else in the wheel, else in the usual folders."""
    wheel = list(in_wheel("mkl", _LIBRARY))
    named = in_folders(_below(root) if root else (), _LIBRARY)
    others = in_folders([*usual_folders(), *_below("/opt/intel/oneapi/mkl/latest")], _LIBRARY)
    path = next(itertools.chain(named, wheel, others), None)
    if path is None:
        return None
    return Installation(str(path), importlib.metadata.version("mkl") if path.resolve() in wheel else _version(path))


@functools.cache
def _files(library: str) -> list[Path]:
    """Return the file to open, followed by the files that it will load. A missing file gets its expected path."""
    given, real = Path(library), Path(library).resolve()
    opened = given if any(given.parent.glob("libmkl_core.so*")) else real  # MKL looks beside a link, not its target.
    folders, files = [str(opened.parent), *searched_folders()], [opened]
    for kinds in _PARTS:
        names = [real.name.replace("mkl_rt", f"mkl_{kind}") for kind in kinds]
        places = [Path(folder, name) for name in names for folder in folders]
        renumbered = (path for kind in kinds for path in in_folders([opened.parent], f"libmkl_{kind}.so*"))
        files.append(next(itertools.chain(filter(Path.is_file, places), renumbered), places[0]))
    return files


def _is_whole(library: Path) -> bool:
    """Whether a file is ELF and not truncated. Its section table comes last, so that must be complete."""
    try:
        with library.open("rb") as file:
            magic, start, size, count = struct.unpack("<4s36xQ10xHH", file.read(62))
        return bool(magic == b"\x7fELF" and start + size * count <= library.stat().st_size)
    except (OSError, struct.error):
        return False


def _below(root: str) -> list[Path]:
    return [Path(root, "lib"), Path(root, "lib", "intel64")]


def _version(library: Path) -> str:
    """Read the version from MKL's header or conda's records. Loading MKL to ask would fix its threading layer."""
    for prefix in library.parents[1:3]:
        for header in in_folders([prefix / "include", prefix / "include" / "mkl"], "mkl_version.h"):
            if parts := re.findall(r"__INTEL_MKL(?:_UPDATE)?__\s+(\d+)", header.read_text(errors="replace")):
                return ".".join(parts)
        for record in in_folders([prefix / "conda-meta"], "mkl-[0-9]*.json"):
            return record.name.split("-")[1]
    return "unknown"


def _is_intel() -> bool:
    return "GenuineIntel" in cpu_description()


register(blas, MKL())
register(fft, MKLTransform())
register_lapack(MKL())
register(sparse, MKLSparse(), sparse.SparseMatMul)
