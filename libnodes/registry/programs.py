"""Keeps a `dace.program` from reusing a binary that was built under other defaults, and lets it build."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import dace

from .. import dace_hooks
from ..errors import MissingLibraryError
from ..graph import cpp
from ..toolchain import NO_COMPILER, cxx_compiler, tools_on_path
from .library import Library, defaults_key, is_active


@dace_hooks.hook("cache key", when=is_active)
def _key_by_defaults(initialize: Callable[..., None], key: Any, *args: Any, **kwargs: Any) -> None:
    initialize(key, *args, **kwargs)
    dace_hooks.extend_cache_key(key, defaults_key())


@dace_hooks.hook("compile")
def _compile_with_tools(compile_: Callable[..., Any], sdfg: dace.SDFG, *args: Any, **kwargs: Any) -> Any:
    if not is_active() and not any(_is_ours(node) for node, _ in sdfg.all_nodes_recursive()):
        return compile_(sdfg, *args, **kwargs)
    if cxx_compiler() is None:
        raise MissingLibraryError(NO_COMPILER)
    with tools_on_path():
        return compile_(sdfg, *args, **kwargs)


def _is_ours(node: Any) -> bool:
    return cpp.is_ours(node) or isinstance(getattr(node, "library", None), Library)
