"""Arranges the CUDA compiler that pip installs as the toolkit that nvcc and CMake expect."""

from __future__ import annotations

import functools
import importlib.metadata
import tempfile
from pathlib import Path

from . import cache


def nvcc() -> str | None:
    """The path of nvcc in a folder of links in the cache.

    The wheels lack libcudart.so, and the lib64 folder that nvcc 13.0 asks for.
    """
    if (root := _root()) is None:
        return None
    if not (toolkit := cache.folder() / "toolkits" / cache.digest(str(root))).exists():
        try:
            with cache.locked(toolkit.with_suffix(".lock")), tempfile.TemporaryDirectory(dir=toolkit.parent) as scratch:
                if not toolkit.exists():
                    _linked(root, Path(scratch, "toolkit")).rename(toolkit)
        except OSError:  # A build will report that the cache cannot be written.
            toolkit = root
    return str(toolkit / "bin" / "nvcc")


@functools.cache
def _root() -> Path | None:
    try:
        found = Path(str(importlib.metadata.distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13/bin/nvcc")))
    except importlib.metadata.PackageNotFoundError:
        return None
    return found.resolve().parents[1] if found.is_file() else None


def _linked(root: Path, toolkit: Path) -> Path:
    """Make the folder of links. nvcc finds the rest through `bin/..`, so `bin` must be a real folder."""
    for name in ("bin", "lib"):
        (toolkit / name).mkdir(parents=True)
        for path in (root / name).iterdir():
            (toolkit / name / path.name).symlink_to(path)
    for name, target in (("include", root / "include"), ("nvvm", root / "nvvm"), ("lib64", Path("lib"))):
        (toolkit / name).symlink_to(target)
    if not (library := toolkit / "lib64" / "libcudart.so").exists():
        library.symlink_to("libcudart.so.13")
    return toolkit
