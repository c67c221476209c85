"""`OpenBLAS`: BLAS and LAPACK, by default from the library that NumPy has loaded, so that both share its threads."""

from __future__ import annotations

import ctypes
import functools
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from threadpoolctl import threadpool_info

from libnodes import blas
from libnodes.extend import Installation, cpp_literal, register

from ..shared.cblas.base import CblasEnvironment, CblasExpansion, cpu_description, in_folders, in_wheel, usual_folders
from ..shared.cblas.lapack import register_lapack


@dataclass(frozen=True)
class _Build(Installation):
    """One build of OpenBLAS. Wheels rename the functions, and may widen their integers."""

    prefix: str = ""
    suffix: str = ""
    wide: bool = False
    core: str = ""  # The name of the CPU whose kernels OpenBLAS has chosen.
    most_callers: int = 1  # How many threads may call it at once.


class OpenBLAS(CblasEnvironment):
    advice = "install it with `pip install scipy-openblas64`, `apt install libopenblas0` or `conda install openblas`"
    has_own_threads = True

    @classmethod
    def find(cls) -> _Build | None:
        return _find()

    @classmethod
    def opener(cls) -> str:
        build = cls.require()
        assert isinstance(build, _Build)
        names = ", ".join(map(cpp_literal, (build.path, build.prefix, build.suffix)))
        return f"new libnodes::Cblas({names}, {str(build.wide).lower()}, {build.most_callers})"


class OpenBLASExpansion(CblasExpansion):
    name = "OpenBLAS"
    environments = [OpenBLAS]
    threads = "own_pool"

    def uses_all_lanes(self) -> bool:
        """False on an AVX-512 CPU that OpenBLAS does not know, where it falls back to its AVX2 kernels."""
        found = _find()
        return not (found and found.core in ("Haswell", "Zen") and "avx512f" in cpu_description())

    def packs_slowly(self) -> bool:
        """True with AVX-512, which halves the time of OpenBLAS's arithmetic, but not of its packing."""
        return "avx512f" in cpu_description()

    def preference(self) -> tuple[float, str]:
        return 20, "OpenBLAS is a BLAS that is tuned for most CPUs"


@functools.cache
def _find() -> _Build | None:
    return next(filter(None, map(_inspect, _candidates())), None)


def _candidates() -> Iterator[str | Path]:
    loaded = [pool["filepath"] for pool in threadpool_info() if pool["internal_api"] == "openblas"]
    yield from sorted(loaded, key=lambda path: "numpy" not in Path(path).parent.name)
    for wheel in ("scipy-openblas64", "scipy-openblas32"):
        yield from in_wheel(wheel, "libscipy_openblas*.so")
    yield from in_folders(usual_folders(), "libopenblas*.so*")


def _inspect(path: str | Path) -> _Build | None:
    """Load a library, and return its description if it is an OpenBLAS with CBLAS."""
    try:
        library = ctypes.CDLL(str(path))
    except OSError:
        return None
    for prefix, suffix in itertools.product(("scipy_", ""), ("64_", "_64", "")):
        configuration = getattr(library, f"{prefix}openblas_get_config{suffix}", None)
        if configuration and hasattr(library, f"{prefix}cblas_dgemm{suffix}"):
            configuration.restype = ctypes.c_char_p
            words = configuration().decode().split()
            core = next((word for word in reversed(words) if word.isalnum()), "")
            return _Build(
                str(path), words[1], prefix, suffix, "USE64BITINT" in words, core, _most_callers(" ".join(words))
            )
    return None


def _most_callers(configuration: str) -> int:
    """Return how many threads may call OpenBLAS at once.

    That is its number of buffers, less one for each of its own threads and a few for NumPy's calls.
    """
    found = re.search(r"MAX_THREADS=(\d+)", configuration)
    if not found:  # A build without threads may have no locks either.
        return 1
    threads = int(found[1])
    return max(50, 2 * threads) - threads - max(2, threads // 8)


register(blas, OpenBLASExpansion())
register_lapack(OpenBLASExpansion())
