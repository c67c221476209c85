"""Rewrites a formula of selections by one mask as the selection of a formula: `x[m] * y[m]` is `(x * y)[m]`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from dace.sdfg.nodes import AccessNode

from ...ir.formulas import Formula, Load, Position, leaves
from ...nodes.arrangement import Arranged
from ...nodes.formula_property import rewritten
from ...nodes.select import Select
from ...planning.contraction import Shape
from ...planning.extents import same
from ...sdfg.site import Site
from ..assignments import Assignment, end_of, load_key, replaceable_site
from ..axis_maps import between, remapped, wide_axes
from ..dataflow import Flow
from .pieces import obstacle


@dataclass(frozen=True, eq=False)
class Selected:
    """The values of a formula at the points that a mask selects. Each load has the axes of the mask."""

    selects: tuple[Site, ...]  # All of them have the same mask.
    formula: Formula
    loads: Mapping[Hashable, Arranged]

    @property
    def shape(self) -> Shape:
        shape: Shape = self.selects[0].problem.operands["_mask"].shape
        return shape

    @property
    def tested(self) -> dict[str, Arranged]:
        return tested_by(self.selects[0])

    def may_be_read_for(self, flow: Flow, result: AccessNode) -> bool:
        """Whether all its inputs stay unchanged until the result has been written."""
        order, loads = flow.order, (*self.loads.values(), *self.tested.values())
        return not any(
            x.operand.views or order.writes[x.operand.data] & ~(order.before[end_of(x)] | order.after[result])
            for x in loads
        )


def tested_by(select: Site) -> dict[str, Arranged]:
    """The operands of a Select's condition, arranged along the axes of its mask."""
    operands = select.problem.operands
    bound = {"_bound": _everywhere(operands["_bound"], operands["_mask"].shape)} if "_bound" in operands else {}
    return {"_mask": operands["_mask"], **bound}


def has_selections(flow: Flow) -> bool:
    return any(map(selects_values, flow.state.nodes()))


def selects_values(node: Any) -> bool:
    return isinstance(node, Select) and "_a" in node.in_connectors


def select_obstacle(site: Site) -> str | None:
    """The reason why nothing can be fused with a Select, or None."""
    source, mask = (site.problem.operands[name] for name in ("_a", "_mask"))
    if len(source.shape) != len(mask.shape) or not wide_axes(mask.shape):
        return "the mask selects whole rows, and the others need not be read"
    if len({operand.on_gpu for operand in site.operands}) > 1:
        return "some of its operands are on the host, and others on a GPU"
    return obstacle(site)


def through_selections(flow: Flow, reader: Assignment) -> Selected | str | None:
    """A formula as one selection, or the reason why it is not one, or None if it reads no selection in its state."""
    writers = {key: [*flow.state.predecessors(end_of(load))] for key, load in reader.loads.items()}
    sites = {
        key: site
        for key, found in writers.items()
        if len(found) == 1 and selects_values(found[0]) and (site := replaceable_site(flow.state, found[0]))
    }
    if not sites:
        return None
    for key, site in sites.items():
        if reason := select_obstacle(site) or _unfit_use(flow, site, reader, reader.loads[key]):
            return reason
    first = next(iter(sites.values()))
    if any(_mask_of(site) != _mask_of(first) for site in sites.values()):
        return "the selections have different masks"
    others = {key: load for key, load in reader.loads.items() if key not in sites}
    has_positions = any(isinstance(leaf, Position) for leaf in leaves(reader.formula))
    if has_positions or any(wide_axes(load.shape) for load in others.values()):
        return "the selection is combined with an array that is not selected by the same mask"
    loads = {key: _everywhere(load, first.problem.operands["_mask"].shape) for key, load in others.items()}
    loads |= {key: site.problem.operands["_a"] for key, site in sites.items()}
    formula = rewritten(
        reader.formula, lambda x: Load(load_key(loads[x.source]), x.dtype) if isinstance(x, Load) else x
    )
    selects = tuple({site.node: site for site in sites.values()}.values())
    return Selected(selects, formula, {load_key(load): load for load in loads.values()})


def _unfit_use(flow: Flow, select: Site, reader: Assignment, load: Arranged) -> str | None:
    store = select.problem.operands["_c"]
    if not select.node.is_counted:
        return "its result may have more or fewer items than the mask selects"
    if not (flow.is_link(end_of(store)) and flow.uses.is_local(end_of(store).data)):
        return "the selection has another use"
    axis_map = between(store, load)
    is_in_step = axis_map is not None and not any(origin and origin.is_reversed for origin in axis_map)
    if not is_in_step or not wide_axes(load.shape) or not all(map(same, load.shape, reader.shape)):
        return "the selection is read in part, in reverse or in another shape"
    return None


def _mask_of(select: Site) -> Hashable:
    """A key that is equal for equal masks."""
    return select.node.relation, *((load_key(load), load.shape) for load in tested_by(select).values())


def _everywhere(number: Arranged, shape: Shape) -> Arranged:
    """Arrange one number so that it broadcasts to this shape."""
    return remapped(number, (None,) * len(shape))
