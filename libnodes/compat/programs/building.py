"""Keeps a `dace.program` from reusing a binary that was built under other defaults, and lets it build and load."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import dace

from ...build.settings import exact_flags, is_jitting
from ...build.toolchain import NO_COMPILER, cxx_compiler, tools_on_path
from ...errors import MissingLibraryError
from ...nodes.pointwise import Pointwise
from ...registry.library import Library, defaults_key, is_active
from ...sdfg import cpp, sizes
from ...sdfg.elementwise import mark_of
from .. import hooks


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
        with tools_on_path():
            return compile_(sdfg, *args, **kwargs)
    except OSError as error:
        cause = _behind_a_failed_save(error)
    raise cause


def _behind_a_failed_save(error: BaseException) -> BaseException:
    """After an error DaCe saves the graph in the working directory, which may be read-only."""
    while str(getattr(error, "filename", "")).startswith("_dacegraphs") and error.__context__:
        error = error.__context__
    return error


@hooks.hook("compile")
def _with_exact_flags(compile_: Callable[..., Any], sdfg: dace.SDFG, *args: Any, **kwargs: Any) -> Any:
    """scalar_operations.h would undo those flags by a pragma, but then GCC no longer inlines the standard library."""
    if not any(isinstance(node, Pointwise) or mark_of(node) for node, _ in sdfg.all_nodes_recursive()):
        return compile_(sdfg, *args, **kwargs)
    with dace.config.set_temporary("compiler", "cpu", "args", value=exact_flags()):
        return compile_(sdfg, *args, **kwargs)


@hooks.hook("save", when=is_jitting)
def _keep_the_working_directory(save: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """DaCe saves there each graph that it finds invalid."""
    return None if kwargs.get("exception") else save(*args, **kwargs)


@hooks.hook("load")
def _load_as_built(load: Callable[..., Any], library_path: Any, sdfg: dace.SDFG, *args: Any, **kwargs: Any) -> Any:
    """To reuse a binary, DaCe takes its arguments' types from the graph as it was before its code was generated."""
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
