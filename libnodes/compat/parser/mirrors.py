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
from .program import Program


def forget(program: Program, variables: Collection[str]) -> None:
    """DaCe turns a second `x = ...` into a write to the first array, which must not reach through a mirror."""
    for name, array in list(program.mirrors.items()):
        root = _root(program, array)
        if any(variable in variables for variable in (*program.variables(name), *program.variables(root), root)):
            del program.mirrors[name]


def written(program: Program, blocks: Iterable[Any]) -> set[str]:
    """By a statement whose steps still wait. Those of its loops and branches have been settled one by one."""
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
    operations = [operation for step in program.steps for operation in walk(step.body)]
    new = {operation.buffer for operation in operations if isinstance(operation, Allocate)}
    changed = {view.buffer for operation in operations for view in writes(operation)} - new
    names.update(program.containers.names[buffer] for buffer in changed if buffer in program.containers.names)
    return set(map(program.root, names))


def settle(program: Program, names: set[str]) -> None:
    """After a statement that has written these arrays, copy them to the other side of each mirror."""
    views = {name: array for name, array in program.mirrors.items() if array.is_writable}
    through = [_root(program, array) for name, array in views.items() if name in names]
    if len({*through} - names) < len(through):
        raise NotImplementedError(
            f"{program.line}: this statement writes one array through two views, at least one of "
            "them transposed or reversed; write through one at a time"
        )
    for name in sorted(names.intersection(views)):
        _copy(program, Array(program.builder, program.containers.buffer(name).whole), views[name])
    program.mirrors = {name: array for name, array in views.items() if program.variables(name)}
    for name, array in program.mirrors.items():
        if _root(program, array) in {*names, *through} and name not in names:
            _copy(program, array, Array(program.builder, program.containers.buffer(name).whole))


def _root(program: Program, array: Array) -> str:
    buffer = array.view.buffer
    return program.root(program.containers.name(program.builder.conjugates.get(buffer, buffer)))


def _copy(program: Program, source: Array, target: Array) -> None:
    program.run(lambda: target.store(source.element))
