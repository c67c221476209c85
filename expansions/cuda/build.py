"""Builds runtime.cu into the user's cache folder, once for each compiler, GPU and version of the sources."""

from __future__ import annotations

import hashlib
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from libnodes.extend import INCLUDE, Installation, cache_folder

FOLDER = Path(__file__).parent


def runtime_library(nvcc: Installation, architectures: Sequence[str]) -> Path:
    flags = ["-std=c++17", "-O3", "-shared", "-Xcompiler=-fPIC,-fvisibility=hidden", "-lineinfo"]
    flags += [f"-gencode=arch=compute_{a},code=[sm_{a},compute_{a}]" for a in architectures]
    sources = sorted([*FOLDER.glob("*.cu*"), *FOLDER.glob("*.h"), *INCLUDE.glob("*.h")])
    key = hashlib.sha256(repr((nvcc, flags, [source.read_bytes() for source in sources])).encode()).hexdigest()[:16]
    library = cache_folder() / f"libnodes_cuda_{key}.so"
    if library.exists():
        return library
    with FileLock(library.with_suffix(".lock")), tempfile.TemporaryDirectory(dir=library.parent) as scratch:
        if not library.exists():
            built = Path(scratch, library.name)  # Moved into place when whole, so a killed build leaves no entry.
            command = [nvcc.path, *flags, "-I", str(INCLUDE), str(FOLDER / "runtime.cu"), "-o", str(built)]
            result = subprocess.run(command, capture_output=True, text=True)
            if result.returncode:
                log = library.with_suffix(".log")
                log.write_text(result.stdout + result.stderr)
                cause = next((line for line in result.stderr.splitlines() if "error" in line or "fatal" in line), "")
                raise RuntimeError(f"nvcc could not build the GPU kernels of libnodes: {cause} (all of it is in {log})")
            os.replace(built, library)
    return library
