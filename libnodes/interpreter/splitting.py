"""Splits the Eithers that hold several containers of the same form, so that a join can merge the containers.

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
from .objects import Either

_MOST_STATES = 128


def split(
    it: Interpreter, state: PathState, is_wanted: Callable[[Either], bool], most: int = _MOST_STATES
) -> list[PathState]:
    """Branch over the options of the wanted Eithers, and return the state on each path."""
    held = (either for _, items in state.heap.values() for item in items.values() for either in _eithers(item))
    either = next((x for x in held if len(x.options) <= most and _has_same_forms(x, state) and is_wanted(x)), None)
    if either is None:
        return [state]
    builder, states, rest = it.builder, [], state.place
    for position, (key, option) in enumerate(either.options.items(), 1):
        builder.place = place = rest
        if position < len(either.options):
            builder.emit(branch := Branch(builder.equal(either.tag, key)))
            place, rest = rest.inside(branch.then), rest.inside(branch.otherwise)
        for container, items in state.heap.values():
            heap.fill(container, {name: _replaced(item, either, option) for name, item in items.items()})
        states += split(it, PathState(place, it.heap.capture()), is_wanted, most // len(either.options))
    return states


def merge_options(it: Interpreter, either: Either) -> None:
    """Merge the options that nothing else refers to any more into one stand-in."""
    outer = it.builder.place
    if len(states := split(it, it.state(), lambda other: other is either)) > 1:
        it.conditions.append(it.builder.equal(either.tag, 0))
        it.join_paths(states, outer, len(it.conditions) - 1)


def _has_same_forms(either: Either, state: PathState) -> bool:
    containers = (x for x in either.options.values() if heap.is_container(x) and id(x) in state.heap)
    forms = [(type(x), *state.heap[id(x)][1]) for x in containers]
    return len(set(forms)) < len(forms)


def _eithers(value: Any) -> Iterator[Either]:
    if isinstance(value, Either):
        yield value
    for part in heap.parts(value) or ():
        yield from _eithers(part)


def _replaced(value: Any, either: Either, option: Any) -> Any:
    if value is either or not any(x is either for x in _eithers(value)):
        return option if value is either else value
    return heap.rebuilt(value, [_replaced(part, either, option) for part in heap.parts(value) or ()])
