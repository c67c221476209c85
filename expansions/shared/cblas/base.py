"""What the CBLAS backends share: the search for a library, and its place in a program's state."""

from __future__ import annotations

import functools
import importlib.metadata
import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar

from libnodes.extend import Environment, Expansion, HostBlasEnvironment, HostBlasExpansion, Site, cpp_literal

from ..dense import HOST_HEADERS

_FOLDER = Path(__file__).parent
_NATIVE = [
    _FOLDER.parents[1] / f"native/{x}.h"
    for x in ("vectors", "shuffles", "solvers/systems", "solvers/blocked", "solvers/factorise")
]
_HEADERS = [_FOLDER / "cblas.h", *_NATIVE, _FOLDER / "decompositions.h", _FOLDER / "lapack.h"]


class CblasEnvironment(HostBlasEnvironment, abstract=True):
    """Opens a CBLAS library when a program starts, and keeps its libnodes::Cblas in the program's state."""

    headers = [*HOST_HEADERS, *map(str, _HEADERS)]
    cmake_libraries = ["dl"]

    def __init_subclass__(cls) -> None:
        cls.state_fields = [f"void* libnodes_{cls.__name__};"]
        cls.finalize_code = f"delete static_cast<libnodes::Cblas*>({cls.field()});"
        cls.init_code = lambda sdfg: f"{cls.field()} = {cls.opener()};"
        super().__init_subclass__()

    @classmethod
    def field(cls) -> str:
        """Return the C++ expression for the state's pointer to the libnodes::Cblas."""
        return f"__state->libnodes_{cls.__name__}"

    @classmethod
    def opener(cls) -> str:
        """Return the C++ expression that creates a libnodes::Cblas."""
        raise NotImplementedError


class CblasExpansion(HostBlasExpansion):
    environments: ClassVar[list[type[CblasEnvironment]]]
    threads: ClassVar[str]  # A libnodes::host::Threads.

    def uses_all_lanes(self) -> bool:
        """Whether the library's kernels use the full width of this CPU's vectors."""
        raise NotImplementedError

    def packs_slowly(self) -> bool:
        """Whether the library spends a large part of a GEMM on packing the operands."""
        return False

    def library_and_threads(self) -> str:
        """Return the C++ arguments that name the opened library and its kind of threads."""
        return f"libnodes::Cblas::of({self.environments[0].field()}), libnodes::host::Threads::{self.threads}"

    def engine(self, site: Site) -> str:
        return f"libnodes::host::Engine<const libnodes::Cblas&>({self.library_and_threads()})"


@functools.cache
def cpu_description() -> str:
    """Return the start of /proc/cpuinfo, which has the first core's vendor and features."""
    try:
        with open("/proc/cpuinfo") as info:
            return info.read(4096)
    except OSError:
        return ""


def in_wheel(distribution: str, pattern: str) -> Iterator[Path]:
    """Yield the files of an installed Python package that match a glob pattern."""
    try:
        files = importlib.metadata.files(distribution) or []
    except importlib.metadata.PackageNotFoundError:
        return
    paths = (Path(str(file.locate())).resolve() for file in files if file.match(pattern))
    yield from filter(Path.is_file, paths)


def in_folders(folders: Iterable[str | Path], pattern: str) -> Iterator[Path]:
    for folder in folders:
        yield from sorted(filter(Path.is_file, Path(folder).glob(pattern)))


def searched_folders() -> Iterator[str]:
    return filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))


def usual_folders() -> Iterator[str | Path]:
    """Yield the library folders of the Python and conda environments, the loader's search path and the system."""
    prefixes = (sys.prefix, os.environ.get("CONDA_PREFIX"), site.getuserbase())
    yield from (Path(prefix, "lib") for prefix in prefixes if prefix)
    yield from searched_folders()
    yield from ("/usr/local/lib", f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}", "/usr/lib64", "/usr/lib")


class PartEnvironment(Environment, abstract=True):
    """Gives a program further routines, such as MKL's transforms, of a library that a CblasEnvironment opens."""

    wrapper: ClassVar[str]  # The C++ class that looks the routines up in the library's file.

    def __init_subclass__(cls, abstract: bool = False) -> None:
        cls.state_fields = [f"void* libnodes_{cls.__name__};"]
        cls.finalize_code = f"delete {cls.pointer()};"
        super().__init_subclass__(abstract)

    @classmethod
    def library(cls) -> Path:
        raise NotImplementedError

    @classmethod
    def pointer(cls) -> str:
        return f"static_cast<{cls.wrapper}*>(__state->libnodes_{cls.__name__})"

    @classmethod
    def init_code(cls, sdfg: Any) -> str:
        return f"__state->libnodes_{cls.__name__} = new {cls.wrapper}({cpp_literal(str(cls.library()))});"


def wrapper_call(expansion: Expansion, routine: str, job: str) -> str:
    """Return the C++ call of a wrapper's routine, for an expansion with a CblasEnvironment and a PartEnvironment."""
    opener, part = expansion.environments
    assert issubclass(opener, CblasEnvironment) and issubclass(part, PartEnvironment)
    return f"{part.pointer()}->{routine}(libnodes::Cblas::of({opener.field()}), {job})"
