"""Keeps a mirror and its original equal, as a view and its base are in NumPy.

A mirror is the copy that DaCe gets in place of a view that it cannot make, such as `a.T`, `a[::-1]` or `z.real`.
Spellings use the original, and DaCe's simplification drops a copy that nothing reads.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

import dace
from dace.sdfg.state import ConditionalBlock, LoopRegion

from ...ir.operations import Allocate, walk, writes
from ...spellings.values import Array
from .adapter import Adapter


def forget(adapter: Adapter, variables: Collection[str]) -> None:
    """Unlink the mirrors of variables that are assigned again.

    DaCe turns a second `x = ...` into a write to the old array, which must not reach the other side of a mirror.
    """
    for name, array in list(adapter.mirrors.items()):
        root = _root(adapter, array)
        if any(variable in variables for variable in (*adapter.variables(name), *adapter.variables(root), root)):
            del adapter.mirrors[name]


def written(adapter: Adapter, blocks: Iterable[Any]) -> set[str]:
    """The arrays that a statement writes, including by its pending steps.

    Loops and branches are skipped, since each statement in them has been synchronised already.
    """
    states: list[dace.SDFGState] = []
    for block in blocks:
        if not isinstance(block, LoopRegion | ConditionalBlock):
            states += [block] if isinstance(block, dace.SDFGState) else getattr(block, "states", list)()
    names = {
        node.data
        for state in states
        for node in state.data_nodes()
        if any(edge.dst_conn != "views" and not edge.data.is_empty() for edge in state.in_edges(node))
    }
    operations = [operation for step in adapter.steps for operation in walk(step.body)]
    new = {operation.buffer for operation in operations if isinstance(operation, Allocate)}
    changed = {view.buffer for operation in operations for view in writes(operation)} - new
    names.update(adapter.containers.names[buffer] for buffer in changed if buffer in adapter.containers.names)
    return set(map(adapter.root, names))


def synchronise(adapter: Adapter, names: set[str]) -> None:
    """After a statement that has written these arrays, copy them to the other side of each mirror."""
    views = {name: array for name, array in adapter.mirrors.items() if array.is_writable}
    through = [_root(adapter, array) for name, array in views.items() if name in names]
    if len({*through} - names) < len(through):
        raise NotImplementedError(
            f"{adapter.line}: this statement writes one array through two views, at least one of "
            "them transposed or reversed; write through one at a time"
        )
    for name in sorted(names.intersection(views)):
        _copy(adapter, Array(adapter.builder, adapter.containers.buffer(name).whole), views[name])
    adapter.mirrors = {name: array for name, array in views.items() if adapter.variables(name)}
    for name, array in adapter.mirrors.items():
        if _root(adapter, array) in {*names, *through} and name not in names:
            _copy(adapter, array, Array(adapter.builder, adapter.containers.buffer(name).whole))


def _root(adapter: Adapter, array: Array) -> str:
    buffer = array.view.buffer
    return adapter.root(adapter.containers.name(adapter.builder.conjugates.get(buffer, buffer)))


def _copy(adapter: Adapter, source: Array, target: Array) -> None:
    adapter.run(lambda: target.store(source.element))
