"""Merges elementwise nodes into the ones that consume their results."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import dace
from dace.sdfg.nodes import AccessNode
from dace.transformation.pass_pipeline import Modifies, Pass

from ...ir.formulas import Apply, Formula, Leaf, Load, Position
from ...nodes.arrangement import Arranged
from ...nodes.elementwise import Elementwise
from ...nodes.formula_property import rewritten
from ...planning.extents import estimate
from ...sdfg.printing import parts_of
from ..assignments import Assignment, end_of, is_overwritten, load_key
from ..axis_maps import AxisMap, AxisOrigin, between, remapped, remapped_position, wide_axes
from ..dataflow import Flow
from ..maps import lift_maps
from ..unused import remove_unused
from .rematerialisation import with_rematerialised

# These limit a fused formula. Compile time grows faster than its length, and a kernel's arguments are limited.
_MOST_OPERATIONS, _MOST_INPUTS = 200, 64
_LEAST_BROADCAST = 16  # An input counts as broadcast if it is at least this many times smaller than the result.


def fuse(sdfg: dace.SDFG) -> int:
    """Merge Elementwise nodes, and remove the nodes whose results nobody reads. Return how many nodes that saves."""
    count = 0
    for flow in Flow.all_of(sdfg):
        count += remove_unused(flow, flow.in_order())
        assignments = _assignments(flow)
        for group in _groups(flow, assignments):
            if len(group.members) > 1 or group.root is not flow.assignment(group.root.nodes[0]):
                group.merged().add_node(flow.state)
                count += len(group.members) - 1
                flow.remove([member.assignment.nodes[0] for member in group.members])
        count += remove_unused(flow, flow.in_order())
    return count


class FuseElementwise(Pass):
    """A DaCe pass that lifts elementwise maps and scalar tasklets to Elementwise nodes, and fuses those."""

    def modifies(self) -> Modifies:
        return Modifies.Nodes | Modifies.Memlets | Modifies.Descriptors

    def should_reapply(self, modified: Modifies) -> bool:
        return bool(modified & Modifies.Nodes)

    def apply_pass(self, sdfg: dace.SDFG, pipeline_results: Mapping[str, Any]) -> int | None:
        return lift_maps(sdfg) + fuse(sdfg) or None


@dataclass
class _Member:
    assignment: Assignment
    axis_map: AxisMap  # Maps the member's axes to the root's.
    loads: dict[Any, Arranged]  # These are arranged along the root's axes.


@dataclass
class _Group:
    """Nodes that are fused into one. The first member is the root, and each other follows all that read its result."""

    root: Assignment
    members: list[_Member] = field(default_factory=list)
    inputs: dict[Hashable, Arranged] = field(default_factory=dict)
    operations: int = 0

    def add(self, assignment: Assignment, axis_map: AxisMap) -> _Member | None:
        """Add an assignment and return it as a member, or return None if the group would grow too large."""
        loads = {source: remapped(load, axis_map) for source, load in assignment.loads.items()}
        result = end_of(assignment.store)
        inputs = {key: load for key, load in self.inputs.items() if end_of(load) is not result}
        inputs.update((load_key(load), load) for load in loads.values())
        operations = self.operations + sum(isinstance(part, Apply) for part in parts_of(assignment.formula))
        if self.members and (operations > _MOST_OPERATIONS or len(inputs) > _MOST_INPUTS):
            return None
        self.inputs, self.operations = inputs, operations
        self.members.append(_Member(assignment, axis_map, loads))
        return self.members[-1]

    @property
    def overwrites_an_input(self) -> bool:
        """Whether the result overwrites a large input. A broadcast input does not count, as it is cheap to copy."""
        points = estimate(math.prod(self.root.shape))
        large = (x for x in self.inputs.values() if _LEAST_BROADCAST * estimate(math.prod(x.shape)) > points)
        return any(is_overwritten(load, self.root.store) for load in large)

    def merged(self) -> Assignment:
        values: dict[AccessNode, Formula] = {}
        for member in reversed(self.members):
            formula = values[end_of(member.assignment.store)] = _along_the_root(member, values)
        is_checked = all(member.assignment.is_checked for member in self.members)
        return replace(self.root, formula=formula, loads=self.inputs, is_checked=is_checked)


def _along_the_root(member: _Member, values: Mapping[AccessNode, Formula]) -> Formula:
    def leaf(old: Leaf) -> Formula:
        if isinstance(old, Load):
            load = member.loads[old.source]
            return values.get(end_of(load)) or Load(load_key(load), old.dtype)
        return remapped_position(old, member.axis_map, member.assignment.shape) if isinstance(old, Position) else old

    return rewritten(member.assignment.formula, leaf)


def _assignments(flow: Flow) -> dict[Elementwise, Assignment]:
    """The assignments of a state in the graph's order, with cheap formulas that read no memory inlined."""
    found: dict[Elementwise, Assignment] = {}
    writers: dict[AccessNode, Assignment] = {}
    for node in flow.in_order():
        if isinstance(node, Elementwise) and (assignment := flow.assignment(node)):
            found[node] = with_rematerialised(assignment, writers.get)
            result = end_of(assignment.store)
            if flow.uses.is_private(result.data) and flow.is_link(result):
                writers[result] = found[node]
    return found


def _groups(flow: Flow, assignments: Mapping[Elementwise, Assignment]) -> list[_Group]:
    """Group the assignments, from the last to the first, by adding each to the group of its readers.

    If a group would overwrite its own input, its root stays alone, and the other members write a temporary.
    """
    alone: set[Assignment] = set()
    while True:
        groups: list[_Group] = []
        placed: dict[Elementwise, tuple[_Group, _Member]] = {}
        for node, assignment in reversed(list(assignments.items())):
            joined = _join(flow, assignment, placed, alone)
            if joined is None:
                groups.append(group := _Group(assignment))
                group.add(assignment, tuple(map(AxisOrigin, range(len(assignment.shape)))))
                joined = group, group.members[0]
            placed[node] = joined
        unfit = {group.root for group in groups if len(group.members) > 1 and group.overwrites_an_input}
        if not unfit:
            return groups
        alone |= unfit


def _join(
    flow: Flow, producer: Assignment, placed: Mapping[Any, tuple[_Group, _Member]], alone: set[Assignment]
) -> tuple[_Group, _Member] | None:
    """Add a producer to the group that reads each element of its result exactly once, if there is such a group."""
    result = end_of(producer.store)
    readers = [placed.get(node) for node in flow.state.successors(result)]
    if not readers or None in readers or not flow.is_link(result):
        return None
    reads = [
        (group, member, source)
        for group, member in filter(None, readers)
        for source in member.assignment.loads_from(result)
    ]
    if not reads:  # The producer has been rematerialised in all its readers already.
        return None
    group = reads[0][0]
    axis_maps = {between(producer.store, member.loads[source]) for _, member, source in reads}
    if any(other is not group for other, _, _ in reads) or group.root in alone or len(axis_maps) > 1:
        return None
    if not all(member.assignment.reads_once(member.assignment.loads[source]) for _, member, source in reads):
        return None
    (axis_map,) = axis_maps
    if axis_map is None or len(wide_axes(producer.shape)) != len(wide_axes(group.root.shape)):
        return None
    if _adds_a_transfer(producer, group.root) or producer.nodes[0].implementation != group.root.nodes[0].implementation:
        return None
    if not flow.may_delay((load.operand for load in producer.loads.values()), result):
        return None
    member = group.add(producer, axis_map)
    return (group, member) if member else None


def _adds_a_transfer(producer: Assignment, consumer: Assignment) -> bool:
    """Whether fusing would add a transfer. A node with any operand on the GPU runs there, and uploads the others."""
    return producer.on_gpu != consumer.on_gpu and (producer.on_gpu or len(producer.loads) > 1)
