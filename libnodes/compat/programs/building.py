"""Patches how DaCe builds and loads a plain program: its cache key, its flags, and a build without CMake."""

from __future__ import annotations

import contextlib
import copy
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dace
from dace.codegen import compiler

from ...build import direct
from ...build.settings import exact_flags, is_jitting, portable_flags
from ...build.toolchain import NO_COMPILER, cxx_compiler, tools_on_path
from ...errors import MissingLibraryError
from ...nodes.fused import Fused
from ...nodes.pointwise import Pointwise
from ...registry.library import Library, defaults_key, is_active
from ...sdfg import cpp, needs, sizes
from ...sdfg.elementwise import mark_of
from .. import hooks

# These build types keep CMake, since a debugger must find the sources where DaCe has put them.
_DEBUGGED = ("Debug", "RelWithDebInfo")
_SHARED_KERNELS = "libnodes_kernels.txt"
_compiling_ours = hooks.Switch()


@hooks.hook("cache key", when=is_active)
def _key_by_defaults(initialize: Callable[..., None], key: Any, *args: Any, **kwargs: Any) -> None:
    initialize(key, *args, **kwargs)
    key._tuple += (defaults_key(),)


@hooks.hook("compile")
def _compile_with_tools(compile_: Callable[..., Any], sdfg: dace.SDFG, *args: Any, **kwargs: Any) -> Any:
    if not _concerns_us(sdfg):
        return compile_(sdfg, *args, **kwargs)
    if cxx_compiler() is None:
        raise MissingLibraryError(NO_COMPILER)
    try:
        flags = dace.config.set_temporary("compiler", "cpu", "args", value=portable_flags())
        with tools_on_path(), flags, _compiling_ours():
            return compile_(sdfg, *args, **kwargs)
    except OSError as error:
        cause = _behind_a_failed_save(error)
    raise cause


@hooks.hook("program folder", when=_compiling_ours.is_on)
def _list_shared_kernels(generate: Callable[..., Any], sdfg: dace.SDFG, *args: Any, **kwargs: Any) -> Any:
    """Write the graph's shared kernels to a file in the program's folder, which is all that the build gets."""
    folder = generate(sdfg, *args, **kwargs)
    Path(folder, _SHARED_KERNELS).write_text("\n".join(needs.declared(sdfg, needs.SHARED_KERNEL)))
    return folder


@hooks.hook("build", when=_compiling_ours.is_on)
def _without_cmake(build: Callable[..., Path], folder: str, name: str, *args: Any, **kwargs: Any) -> Path:
    """Build without CMake if possible.

    DaCe has written the sources into the folder, and expects two libraries there.
    """
    root = Path(folder).absolute()
    listed = [line.split(",") for line in (root / "dace_files.csv").read_text().splitlines()]
    is_plain = not any(target_type for _, target_type, _ in listed)
    is_usual = compiler.get_folder_mode(root) == "development" and not dace.Config.get_bool("debugprint")
    if is_plain and is_usual and dace.Config.get("compiler", "build_type") not in _DEBUGGED:
        environments = dace.library.get_environments_and_dependencies(
            set((root / "dace_environments.csv").read_text().split())
        )
        paths = [root / "src" / target / file for target, _, file in listed]
        files = [direct.File(path.parent.name, path.suffix[1:], path.read_text()) for path in paths]
        target = compiler.get_binary_name(root, name)
        # If the cache cannot be written, CMake still builds the program.
        with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=root) as scratch:
            kernels = (root / _SHARED_KERNELS).read_text().splitlines()
            if library := direct.library_of(files, environments, kernels, Path(scratch)):
                target.parent.mkdir(exist_ok=True)
                stub = Path(shutil.copy(direct.loader_stub(), scratch))
                stub.replace(target.with_name(f"libdacestub_{name}.so"))
                return library.replace(target)
    return build(folder, name, *args, **kwargs)


def _behind_a_failed_save(error: BaseException) -> BaseException:
    """The original error, if DaCe then failed to save the graph in a read-only working directory."""
    while str(getattr(error, "filename", "")).startswith("_dacegraphs") and error.__context__:
        error = error.__context__
    return error


@hooks.hook("compile")
def _with_exact_flags(compile_: Callable[..., Any], sdfg: dace.SDFG, *args: Any, **kwargs: Any) -> Any:
    """Compile a graph that has our formulas without DaCe's flags that change floating-point results.

    A pragma could undo those flags, but GCC would then not inline the standard library.
    """
    if not any(isinstance(node, Pointwise | Fused) or mark_of(node) for node, _ in sdfg.all_nodes_recursive()):
        return compile_(sdfg, *args, **kwargs)
    with dace.config.set_temporary("compiler", "cpu", "args", value=exact_flags()):
        return compile_(sdfg, *args, **kwargs)


@hooks.hook("save", when=is_jitting)
def _keep_the_working_directory(save: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Keep DaCe from saving each invalid graph in the working directory."""
    return None if kwargs.get("exception") else save(*args, **kwargs)


@hooks.hook("load")
def _load_as_built(load: Callable[..., Any], library_path: Any, sdfg: dace.SDFG, *args: Any, **kwargs: Any) -> Any:
    """Load a binary with its expanded graph. DaCe would take the argument types from before the sizes were widened."""
    return load(library_path, _as_built(sdfg) if _concerns_us(sdfg) else sdfg, *args, **kwargs)


def _as_built(sdfg: dace.SDFG) -> dace.SDFG:
    is_unexpanded = any(isinstance(node, dace.nodes.LibraryNode) for node, _ in sdfg.all_nodes_recursive())
    if not is_unexpanded and not sizes.narrow_sizes(sdfg):
        return sdfg
    built = copy.deepcopy(sdfg)
    built.expand_library_nodes()
    if not cpp.has_our_code(built):
        return sdfg
    sizes.widen_symbols(built)
    return built


def _concerns_us(sdfg: dace.SDFG) -> bool:
    return is_active() or any(_is_ours(node) for node, _ in sdfg.all_nodes_recursive())


def _is_ours(node: Any) -> bool:
    return cpp.is_ours(node) or isinstance(getattr(node, "library", None), Library)
