"""Builds a program for the host without CMake, which takes longer than the compiler itself."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import dace
from dace.codegen import compiler, compiler_family

from . import cache
from .host_compiler import HostCompiler
from .toolchain import cxx_compiler

_DACE = Path(dace.__file__).parent
# DaCe's streams, instrumentation and serialisation take a third of the time to read its headers.
_LEAN = "".join(f"#define __DACE_{name}_H\n" for name in ("STREAM", "PERF_REPORTING", "SERIALIZATION"))
_HASH_HEADER = '#include "../../include/hash.h"\n'  # It is for instrumentation.


def library_of(frame: str, environments: Iterable[Any], scratch: Path) -> Path | None:
    """None if the program needs CMake or the rest of DaCe's headers, or has a fault for CMake's build to report."""
    if (found := _compiler_for(list(environments))) is None:
        return None
    try:
        return found.link(_LEAN + frame.replace(_HASH_HEADER, "", 1), scratch)
    except cache.CompilerError:
        return None


def _compiler_for(environments: list[Any]) -> HostCompiler | None:
    """With the flags that DaCe's CMakeLists.txt would give it."""

    def listed(field: str) -> list[str]:
        values = (getattr(environment, field) for environment in environments)
        return list(dict.fromkeys(x for value in values for x in (value() if callable(value) else value)))

    def setting(*path: str) -> list[str]:
        return shlex.split(dace.Config.get("compiler", *path) or "")

    path, libraries = cxx_compiler(), [*listed("cmake_libraries"), *setting("cpu", "libs")]
    includes, flags, link_flags = map(listed, ("cmake_includes", "cmake_compile_flags", "cmake_link_flags"))
    needs_cmake = any(map(listed, ("cmake_packages", "cmake_variables", "cmake_files")))
    has_cmake_names = any(re.search(r"\$|::", text) for text in (*libraries, *includes, *flags, *link_flags))
    has_cmake_settings = setting("extra_cmake_args") or setting("linker", "executable")
    if path is None or needs_cmake or has_cmake_names or has_cmake_settings:
        return None
    includes += [folder for environment in environments for folder in _folders_of_headers(environment)]
    return HostCompiler(
        path,
        [
            *(f"-I{folder}" for folder in (_DACE / "runtime" / "include", *sorted(set(includes)))),
            *shlex.split(" ".join([compiler_family.cpu_args(), *flags])),
            *compiler.build_type_flags(),
            f"-std=c++{dace.Config.get('compiler', 'cpp_standard')}",
            "-fPIC",
            "-fopenmp",
        ],
        [
            *shlex.split(" ".join([*link_flags, os.environ.get("LDFLAGS", "")])),
            *setting("linker", "args"),
            *(flag for library in libraries for flag in _linking(library)),
        ],
        dace.Config.get_bool("compiler", "precompiled_header"),
    )


def _folders_of_headers(environment: Any) -> list[str]:
    headers = environment.headers() if callable(environment.headers) else environment.headers
    names = [name for group in headers.values() for name in group] if isinstance(headers, dict) else headers
    paths = [Path(environment._dace_file_path).parent / name for name in names]
    beside = [Path(environment._dace_file_path).parent] * any(path.is_file() for path in paths)
    return [str(folder) for folder in (*(Path(name).parent for name in names if os.path.isabs(name)), *beside)]


def _linking(library: str) -> list[str]:
    if os.path.isabs(library):
        return [library, f"-Wl,-rpath,{os.path.dirname(library)}"]
    return [library if library.startswith("-") else f"-l{library}"]


def loader_stub() -> Path:
    """The library through which DaCe loads a plain program."""
    text = (_DACE / "codegen" / "tools" / "dacestub.cpp").read_text("utf-8")
    flags = ["-shared", "-fPIC", "-fopenmp", "-Wl,--no-as-needed", "-ldl"]
    return cache.compiled(cache.Source("DaCe's loader", "cpp", text, ()), cxx_compiler(), flags, "")
