"""Builds a program without CMake, which takes longer than the compiler itself."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import dace
from dace.codegen import compiler, compiler_family

from . import cache, cuda_toolkit
from .host_compiler import HostCompiler
from .includes import header_names, listed
from .toolchain import cxx_compiler

_DACE = Path(dace.__file__).parent
# These include guards skip DaCe's streams, instrumentation and serialisation: a third of the time to parse its headers.
_LEAN = "".join(f"#define __DACE_{name}_H\n" for name in ("STREAM", "PERF_REPORTING", "SERIALIZATION"))
_HASH_HEADER = '#include "../../include/hash.h"\n'  # Only instrumentation needs it.
_DACE_HEADERS = f"-I{_DACE / 'runtime' / 'include'}"
_DACE_HEADER = "#include <dace/dace.h>\n"
_USED_BY_GPU_BACKENDS = "".join(f"#include <{x}>\n" for x in ("algorithm", "list", "map", "memory", "mutex", "string"))
_END_OF_SHARED = "//\n"  # A comment ends the lines that are precompiled.
_FIRST_GPU_FUNCTION = "DACE_EXPORTED int __dace_init_cuda("


@dataclass(frozen=True)
class File:
    """A file that DaCe has generated. `target` is "cpu" or "cuda", and `suffix` is "cpp" or "cu"."""

    target: str
    suffix: str
    text: str


def library_of(
    files: Sequence[File], environments: Iterable[Any], kernels: Sequence[str], scratch: Path, shared: str = ""
) -> Path | None:
    """Build the library of a program in `scratch`, or return None to leave the build to CMake.

    None means that the program needs CMake's features, or that it did not compile here. It may then need the headers
    of DaCe that we skip; if it has a real error, CMake's build reports that.

    `kernels` are the shared kernels that the tasklets declare. `shared` are includes to precompile, which may depend
    only on DaCe's headers.
    """
    if [file.target for file in files] not in (["cpu"], ["cpu", "cuda"]):
        return None
    if (options := _options(list(environments), kernels)) is None:
        return None
    frame = _LEAN + files[0].text.replace(_HASH_HEADER, "", 1)
    try:
        if len(files) == 1:
            return _host_compiler(options).link(frame, scratch)
        return _with_cuda(frame, files[1], options, scratch, shared)
    except cache.CompilerError:
        return None


@dataclass(frozen=True)
class _Options:
    """The compiler options that a program's environments and DaCe's settings ask for."""

    compiler: str
    includes: Sequence[str]
    flags: Sequence[str]
    link_flags: Sequence[str]
    kernels: Sequence[str]


def _options(environments: list[Any], kernels: Sequence[str]) -> _Options | None:
    """Collect the options, or return None if there is no compiler or any option has a meaning only to CMake."""

    def of_all(field: str) -> list[str]:
        return list(dict.fromkeys(x for environment in environments for x in listed(environment, field)))

    path, libraries = cxx_compiler(), [*of_all("cmake_libraries"), *_setting("cpu", "libs")]
    includes, flags, link_flags = map(of_all, ("cmake_includes", "cmake_compile_flags", "cmake_link_flags"))
    needs_cmake = any(map(of_all, ("cmake_packages", "cmake_variables", "cmake_files")))
    has_cmake_names = any(re.search(r"\$|::", text) for text in (*libraries, *includes, *flags, *link_flags))
    has_cmake_settings = _setting("extra_cmake_args") or _setting("linker", "executable")
    if path is None or needs_cmake or has_cmake_names or has_cmake_settings:
        return None
    includes += [folder for environment in environments for folder in _folders_of_headers(environment)]
    return _Options(
        path,
        [f"-I{folder}" for folder in sorted(set(includes))],
        flags,
        [
            *shlex.split(" ".join([*link_flags, os.environ.get("LDFLAGS", "")])),
            *_setting("linker", "args"),
            *(flag for library in libraries for flag in _linking(library)),
        ],
        kernels,
    )


def _setting(*path: str) -> list[str]:
    return shlex.split(dace.Config.get("compiler", *path) or "")


def _host_compiler(options: _Options) -> HostCompiler:
    """The host's compiler, with the flags that DaCe's CMakeLists.txt would give it."""
    flags = [
        _DACE_HEADERS,
        *options.includes,
        *shlex.split(" ".join([compiler_family.cpu_args(), *options.flags])),
        *compiler.build_type_flags(),
        f"-std=c++{dace.Config.get('compiler', 'cpp_standard')}",
        "-fPIC",
        "-fopenmp",
    ]
    may_precompile = dace.Config.get_bool("compiler", "precompiled_header")
    return HostCompiler(options.compiler, flags, options.link_flags, may_precompile, shared_kernels=options.kernels)


def _with_cuda(frame: str, file: File, options: _Options, scratch: Path, shared: str) -> Path | None:
    """Build a program that has a GPU file. That file goes to nvcc only if it has kernels."""
    if (toolkit := cuda_toolkit.toolkit()) is None:
        return None
    libraries = [flag for library in (*_setting("cuda", "libs"), toolkit.runtime, "dl") for flag in _linking(library)]
    options = replace(options, flags=[*options.flags, *map(shlex.quote, toolkit.flags)])
    host = _host_compiler(options)
    if not options.kernels:
        # The environments' headers are short, and come in too many combinations to precompile each.
        start, rest = _cut_before(_DACE_HEADER, frame)
        frame = start + _DACE_HEADER + _USED_BY_GPU_BACKENDS + shared + _END_OF_SHARED + rest.removeprefix(_DACE_HEADER)
        host = replace(_host_compiler(replace(options, includes=[])), body_flags=options.includes)
    if file.suffix == "cpp":
        whole = _as_one_file(frame, file.text)
        return replace(host, link_flags=[*host.link_flags, *libraries]).link(whole, scratch) if whole else None
    if (nvcc := cuda_toolkit.kernel_compiler(toolkit, [_DACE_HEADERS, *options.includes])) is None:
        return None
    host = replace(host, link_flags=[*host.link_flags, *libraries, *toolkit.kernel_libraries])
    return host.link(frame, scratch, lambda: nvcc.objects(file.text, scratch))


def _as_one_file(frame: str, gpu_code: str) -> str | None:
    """Join the host's file and a GPU file without kernels, or return None if the latter has global code of its own.

    Both start with the program's types, constants and global code, which must appear only once.
    """
    start, rest = _cut_before(_FIRST_GPU_FUNCTION, gpu_code)
    known = set(map(str.strip, frame.splitlines()))
    own = [line for line in map(str.strip, start.splitlines()) if line and line not in known]
    return "\n".join([frame, *own, rest]) if all(line.startswith("#include") for line in own) else None


def _cut_before(text: str, code: str) -> tuple[str, str]:
    if (position := code.find(text)) < 0:
        raise RuntimeError(f"libnodes cannot find {text!r} in DaCe's generated code; it needs dace==2.0.0b2")
    return code[:position], code[position:]


def _folders_of_headers(environment: Any) -> list[str]:
    """The include folders that DaCe would add for an environment's headers."""
    names = header_names(environment)
    paths = [Path(environment._dace_file_path).parent / name for name in names]
    beside = [Path(environment._dace_file_path).parent] if any(path.is_file() for path in paths) else []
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
