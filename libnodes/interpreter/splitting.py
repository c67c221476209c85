"""Splits the TaggedUnions that hold several containers of the same form, so that a join can merge the containers.

`v = v if c else Record(x)` keeps the two records apart, because `v` still holds the old one where the paths meet.
Without splitting, each repetition would add an option.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ..ir.operations import Branch
from . import heap
from .flow import Interpreter
from .joins import PathState
from .objects import TaggedUnion

_MOST_STATES = 128


def split(
    it: Interpreter, state: PathState, is_wanted: Callable[[TaggedUnion], bool], most: int = _MOST_STATES
) -> list[PathState]:
    """Branch over the options of the wanted TaggedUnions, and return the state on each path."""
    held = (union for _, items in state.heap.values() for item in items.values() for union in _unions(item))
    union = next((x for x in held if len(x.options) <= most and _has_same_forms(x, state) and is_wanted(x)), None)
    if union is None:
        return [state]
    builder, states, rest = it.builder, [], state.place
    for position, (key, option) in enumerate(union.options.items(), 1):
        builder.place = place = rest
        if position < len(union.options):
            builder.emit(branch := Branch(builder.equal(union.tag, key)))
            place, rest = rest.inside(branch.then), rest.inside(branch.otherwise)
        for container, items in state.heap.values():
            heap.fill(container, {name: _replaced(item, union, option) for name, item in items.items()})
        states += split(it, PathState(place, it.heap.capture()), is_wanted, most // len(union.options))
    return states


def merge_options(it: Interpreter, union: TaggedUnion) -> None:
    """Merge the options that nothing else refers to any more into one stand-in."""
    outer = it.builder.place
    if len(states := split(it, it.state(), lambda other: other is union)) > 1:
        it.conditions.append(it.builder.equal(union.tag, 0))
        it.join_paths(states, outer, len(it.conditions) - 1)


def _has_same_forms(union: TaggedUnion, state: PathState) -> bool:
    containers = (x for x in union.options.values() if heap.is_container(x) and id(x) in state.heap)
    forms = [(type(x), *state.heap[id(x)][1]) for x in containers]
    return len(set(forms)) < len(forms)


def _unions(value: Any) -> Iterator[TaggedUnion]:
    if isinstance(value, TaggedUnion):
        yield value
    for part in heap.parts(value) or ():
        yield from _unions(part)


def _replaced(value: Any, union: TaggedUnion, option: Any) -> Any:
    if value is union or not any(x is union for x in _unions(value)):
        return option if value is union else value
    return heap.rebuilt(value, [_replaced(part, union, option) for part in heap.parts(value) or ()])
