"""Intel's oneMKL."""

from __future__ import annotations

import functools
import importlib.metadata
import itertools
import os
import re
from pathlib import Path

from libnodes import blas, linalg
from libnodes.extend import Installation, cpp_literal, register

from .base import CblasEnvironment, CblasExpansion, cpu_description, in_folders, in_wheel, usual_folders
from .lapack import LapackExpansion

_LIBRARY = "libmkl_rt.so*"  # Wheels have only the name with a version.


class IntelMKL(CblasEnvironment):
    advice = "install it with `pip install mkl` (x86-64 only), or set MKLROOT"

    @classmethod
    def find(cls) -> Installation | None:
        return _find(os.environ.get("MKLROOT"))

    @classmethod
    def opener(cls) -> str:
        return f"libnodes::Cblas::open_mkl({cpp_literal(cls.require().path)})"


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


@functools.cache
def _find(root: str | None) -> Installation | None:
    """A root that the user names comes first, then the wheel."""
    wheel = list(in_wheel("mkl", _LIBRARY))
    named = in_folders(_below(root) if root else (), _LIBRARY)
    others = in_folders([*usual_folders(), *_below("/opt/intel/oneapi/mkl/latest")], _LIBRARY)
    path = next(itertools.chain(named, wheel, others), None)
    if path is None:
        return None
    return Installation(str(path), importlib.metadata.version("mkl") if path.resolve() in wheel else _version(path))


def _below(root: str) -> list[Path]:
    return [Path(root, "lib"), Path(root, "lib", "intel64")]


def _version(library: Path) -> str:
    """From its header or conda's records: loading MKL to ask would settle its threading layer."""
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
register(linalg, LapackExpansion.of(MKL()))
