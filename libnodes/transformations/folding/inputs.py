"""Lets a product bypass the writer of one of its inputs, and read that writer's source."""

from __future__ import annotations

from dataclasses import replace

from ...nodes.arrangement import Arranged
from ...sdfg.site import Site
from ..assignments import Assignment, connect
from ..axis_maps import between, remapped
from .link import Link, operand_of


def bypassing_load(link: Link, site: Site, writer: Assignment) -> Arranged | None:
    """The writer's only load, arranged so that the product can read it in place of the link. None if it cannot."""
    (load, *others), seen = writer.loads.values(), operand_of(site, link.read.dst_conn)
    axis_map = between(writer.store, seen)
    if others or axis_map is None or not writer.reads_once(load) or load.operand.on_gpu != seen.operand.on_gpu:
        return None
    return Arranged(load.operand, replace(remapped(load, axis_map).arrangement, conjugate=seen.arrangement.conjugate))


def replace_input(link: Link, factor: Arranged) -> None:
    link.flow.state.remove_edge(link.read)
    connect(link.read.dst, link.read.dst_conn, factor)
