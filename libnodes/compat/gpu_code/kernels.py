"""Gives the arguments and indices of kernels 64 bits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import dace

from ...build.kernels import BLOCK, POINT
from ...build.settings import is_generating
from ...sdfg.elementwise import INDEX_PREFIX
from .. import hooks


@hooks.hook("kernel arguments", when=is_generating)
def _as_declared(arguments_of: Callable[..., Any], scope: Any, *args: Any, **kwargs: Any) -> Any:
    """Pass each size with its symbol's present type. DaCe would use the 32 bits that it had in the annotation."""
    sdfg, found = scope.sdfg, arguments_of(scope, *args, **kwargs)
    return {name: dace.data.Scalar(sdfg.symbols[name]) if name in sdfg.symbols else x for name, x in found.items()}


@hooks.hook("map indices")
def _in_64_bits(types_of: Callable[..., Any], entry: dace.nodes.MapEntry, *args: Any, **kwargs: Any) -> Any:
    """Give our indices 64 bits.

    DaCe infers an index's type from its bounds, but offsets computed from it are larger.
    """
    is_ours = {BLOCK.name, POINT.name} & {*entry.map.params, *entry.map.range.free_symbols}
    wide = [name for name in entry.map.params if is_ours or name.startswith(INDEX_PREFIX)]
    return {**types_of(entry, *args, **kwargs), **dict.fromkeys(wide, dace.int64)}
