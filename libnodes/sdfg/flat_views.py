"""Gives a map access to the elements of a window, through a one-dimensional view of the array's memory.

No memlet of the array itself can address those elements.
"""

from __future__ import annotations

from collections.abc import Collection

import dace

from ..planning.extents import is_fixed
from ..planning.windows import Window
from .operand import Operand, canonical
from .site import Site

PREFIX = "__ln_memory"


def window_of(site: Site, operand: Operand) -> Window | None:
    """The window through which the node sees an operand, in the graph's own symbols, or None if it has none."""
    window: Window | None = site.node.windows.get(operand.connector)
    return window and window.mapped(lambda extent: canonical(extent, site.sdfg))


def flatten_windows(site: Site, but: Collection[str] = ()) -> Site:
    """Prepare the node's operands for `Arranged.element`, except the connectors in `but`. Returns the new site."""
    windows = {x: window for x in site.operands if x.connector not in but and (window := window_of(site, x))}
    for operand, window in windows.items():
        flattened(site, operand, window)
    return Site(site.node, site.state) if windows else site


def flattened(site: Site, operand: Operand, window: Window) -> Operand:
    """Replace an operand by a flat view of stride 1 with the same first element, unless it is one already."""
    state, edge, array = site.state, operand.edge, operand.descriptor
    steps = [stride for extent, stride in zip(window.shape, window.strides) if extent != 1 and stride != 0]
    is_slice = len(steps) < 2 and all(is_fixed(step) and step > 0 for step in steps)
    if operand.strides == (1,) and (is_slice or operand.shape == (1,)):
        return operand
    is_inherited = operand.on_gpu and array.storage is dace.StorageType.Default
    storage = dace.StorageType.GPU_Global if is_inherited else array.storage
    name, _ = site.sdfg.add_view(PREFIX, [array.total_size], array.dtype, storage, find_new_name=True)
    view, whole = state.add_access(name), site.sdfg.make_array_memlet(name)
    whole.dynamic, whole.wcr = edge.data.dynamic, edge.data.wcr
    state.remove_edge(edge)
    if operand.is_output:
        state.add_edge(view, "views", edge.dst, edge.dst_conn, edge.data)
        return Operand(state, state.add_edge(site.node, edge.src_conn, view, None, whole), True)
    state.add_edge(edge.src, edge.src_conn, view, "views", edge.data)
    return Operand(state, state.add_edge(view, None, site.node, edge.dst_conn, whole), False)
