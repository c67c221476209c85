"""Keeps the order of the work that DaCe spreads over streams."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import dace
from dace.sdfg.state import BreakBlock, ContinueBlock, ReturnBlock

from ...registry.library import is_active
from ...sdfg import cpp
from .. import hooks


@hooks.hook("next states")
def _none_across_a_jump(find: Callable[..., set[Any]], sdfg: dace.SDFG, state: dace.SDFGState) -> set[Any]:
    """Report no next state beside a `return`, `break` or `continue`, where DaCe's search fails.

    Without a next state, DaCe's code waits for the GPU, which is always safe.
    """
    has_jump = any(isinstance(block, ReturnBlock | BreakBlock | ContinueBlock) for block in state.parent_graph.nodes())
    return set() if has_jump else find(sdfg, state)


@hooks.hook("streams")
def _one_stream_with_views(assign: Callable[..., Any], target: Any, sdfg: dace.SDFG, *args: Any, **kwargs: Any) -> Any:
    """Use one stream if there are views. DaCe does not make a stream wait for a result that it reads through a view."""
    setting, whole = ("compiler", "cuda", "max_concurrent_streams"), sdfg.root_sdfg
    has_several = int(dace.Config.get(*setting)) not in (-1, 1)
    has_views = any(isinstance(array, dace.data.View | dace.data.Reference) for _, _, array in whole.arrays_recursive())
    if has_several and has_views and (is_active() or cpp.has_our_code(whole)):
        with dace.config.set_temporary(*setting, value=1):
            return assign(target, sdfg, *args, **kwargs)
    return assign(target, sdfg, *args, **kwargs)
