"""Finds out which MPI mpi4py uses. It also runs as a script, so that the caller need not load an MPI."""

from __future__ import annotations

import functools
import importlib.util
import json
import subprocess
import sys
from typing import NamedTuple

_MPICH_WORLD = 0x44000000  # MPI_COMM_WORLD in every MPI with MPICH's binary interface: Intel's, Cray's, MVAPICH.


class Mpi(NamedTuple):
    description: str
    interface: str | None  # "mpich" or "openmpi": what a BLACS must have been compiled for.


def in_use() -> Mpi | None:
    """Return the MPI that mpi4py has loaded or would load, or None if there is none."""
    return _loaded() if sys.modules.get("mpi4py.MPI") else _in_another_process()


def _loaded() -> Mpi:
    import mpi4py
    from mpi4py import MPI

    vendor, version = MPI.get_vendor()
    interface = "mpich" if MPI.COMM_WORLD.handle == _MPICH_WORLD else "openmpi" if vendor == "Open MPI" else None
    return Mpi(f"{vendor} {'.'.join(map(str, version))}, through mpi4py {mpi4py.__version__}", interface)


@functools.cache
def _in_another_process() -> Mpi | None:
    if importlib.util.find_spec("mpi4py") is None:
        return None
    result = subprocess.run([sys.executable, "-P", __file__], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return None if result.returncode else Mpi(*json.loads(result.stdout.splitlines()[-1]))


if __name__ == "__main__":
    import mpi4py

    mpi4py.rc.initialize = False
    print(json.dumps(_loaded()))
