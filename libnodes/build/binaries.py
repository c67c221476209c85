"""Compiles a graph for `jit`, or finds its binary in the cache."""

from __future__ import annotations

import functools
import json
import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import dace
from dace.codegen import codegen, compiler
from dace.codegen.codeobject import CodeObject
from dace.codegen.exceptions import CompilationError, CompilerConfigurationError

from ..errors import MissingLibraryError
from ..sdfg import needs
from ..sdfg.graphs import environments_of
from ..sdfg.operand import GPU_STORAGE
from ..sdfg.sizes import widen_symbols
from . import cache, direct, kernels
from .entry_point import GPU_PREAMBLE, PREAMBLE, Slot, enqueue_from_one_thread, entry_point, on_current_device
from .includes import header_names, included_files
from .settings import generating
from .toolchain import NO_COMPILER, cxx_compiler, gpu_platform, tools_on_path

_PACKAGE = Path(__file__).parents[1]
FLAG_VARIABLES = ("CXXFLAGS", "LDFLAGS", "CUDAFLAGS", "CUDAHOSTCXX", "HIPFLAGS", "HIPCXX", "CPATH", "LIBRARY_PATH")
# DaCe's warnings that start like this do not apply to our graphs.
_NEEDLESS_WARNINGS = (
    "No `gpu_block_size` property",
    'WARNING: Use of uninitialized transient "__ir_',  # A variable may be copied on a path where it has no value yet.
    'Callback "libnodes_',  # A tasklet that only takes addresses, or that waits by itself, needs no stream.
    "Variable-length array __(ir|ln)_",
)


class Built(NamedTuple):
    path: Path
    headers: list[Path]  # The files outside libnodes that it was built from.


def binary_for(sdfg: dace.SDFG, slots: Sequence[Slot | None], on_stream: bool) -> Built:
    """Expand a graph in place, and find or build its binary. With `on_stream` it runs on the caller's GPU stream."""
    title, sdfg.name = sdfg.name, "jitted"
    sdfg.expand_library_nodes()
    widen_symbols(sdfg)
    on_gpu, platform, headers = uses_gpu(sdfg), gpu_platform(), included_files(sdfg)
    tools = [cxx_compiler(), *([platform.compiler()] if on_gpu else [])]
    contents = cache.digest(
        sdfg.hash_sdfg(),
        [(name, str(array), array.strides) for name, array in sdfg.arrays.items()],
        (slots, on_stream, object.__basicsize__),
        _environments(sdfg),
        sorted((path.name, cache.file_digest(path)) for path in headers),
        _own_sources(),
        (dace.__version__, _compiler_settings(), [os.environ.get(name) for name in FLAG_VARIABLES]),
        (compiler.host_isa_id(), platform.architectures() if on_gpu else None),
    )

    def build(folder: Path) -> Path:
        if tools[0] is None:
            raise MissingLibraryError(NO_COMPILER)
        if not all(tools):
            raise MissingLibraryError(f"no {platform.name} compiler was found; {platform.advice}")
        return _compile(sdfg, slots, on_stream, folder, title)

    return Built(cache.fetch(contents, cache.tool_digest(*tools), build, title), headers)


def uses_gpu(sdfg: dace.SDFG) -> bool:
    return any(array.storage in GPU_STORAGE for _, _, array in sdfg.arrays_recursive())


def _compile(sdfg: dace.SDFG, slots: Sequence[Slot | None], on_stream: bool, folder: Path, title: str) -> Path:
    """Generate the code, add our entry point, and build it in `folder`: directly if possible, and else with CMake."""
    sdfg.build_folder = str(folder)
    sdfg.append_global_code(PREAMBLE, "frame")
    sdfg.append_global_code(GPU_PREAMBLE, "cuda")
    sdfg.fill_scope_connectors()
    kernels.flatten_kernels(sdfg)
    if on_stream:
        enqueue_from_one_thread(sdfg)
    with warnings.catch_warnings(), generating():
        for start in _NEEDLESS_WARNINGS:
            warnings.filterwarnings("ignore", start)
        files = codegen.generate_code(sdfg)
    files[0].code = entry_point(sdfg, files[0].clean_code, slots, on_stream)
    for file in files[1:]:
        if on_stream and "int __dace_init_cuda(" in file.code:
            file.code = on_current_device(file.code)
    if library := _without_cmake(sdfg, [file for file in files if file.linkable], folder):
        return library
    compiler.generate_program_folder(sdfg, files, str(folder), folder_mode="production")
    try:
        with tools_on_path():
            return Path(compiler.configure_and_compile(str(folder), sdfg.name, folder_mode="production"))
    except (CompilationError, CompilerConfigurationError) as error:
        raise cache.report_failure(folder, title, str(error)) from None


def _without_cmake(sdfg: dace.SDFG, files: Sequence[CodeObject], folder: Path) -> Path | None:
    """Build the generated files directly, or return None if they need CMake."""
    if any(file.target_type for file in files):
        return None
    frame, *others = (direct.File(file.target.target_name, file.language, file.clean_code) for file in files)
    state = f"struct {sdfg.name}_state_t {{"  # Put our includes among the first ones, so that they are precompiled too.
    frame = replace(frame, text=frame.text.replace(state, PREAMBLE + state, 1))
    names = {name for file in files for name in file.environments}
    environments = dace.library.get_environments_and_dependencies(names)
    return direct.library_of(
        [frame, *others], environments, needs.declared(sdfg, needs.SHARED_KERNEL), folder, PREAMBLE
    )


def _environments(sdfg: dace.SDFG) -> list[object]:
    """What the environments add to the cache key: names of headers, flags, and the code that opens libraries."""
    parts: dict[str, list[object]] = {}
    for environment in environments_of(sdfg):  # Each comes after its dependencies, as in DaCe.
        found = parts[environment.full_class_path()] = []
        found += map(os.path.basename, header_names(environment))
        found += [code(sdfg) if callable(code) else code for code in (environment.init_code, environment.finalize_code)]
        flags, link_flags = compiler.get_environment_flags([environment])
        found += [environment.state_fields, [sorted(flag.split()) for flag in flags], sorted(link_flags)]
    return [parts[name] for name in sorted(parts)]


@functools.cache
def _own_sources() -> str:
    """A digest of all files of libnodes that act on a graph after its expansion."""
    patterns = ("**/*.h", "sdfg/*.py", "build/*.py", "compat/**/*.py", "transformations/*.py")
    files = [path for pattern in patterns for path in _PACKAGE.glob(pattern)]
    return cache.digest([cache.file_digest(path) for path in sorted(files)])


def _compiler_settings() -> str:
    return json.dumps(dace.Config.get("compiler"), sort_keys=True, default=repr)
