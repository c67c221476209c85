"""Removes a copy after a node, by writing to the copy's target, and a copy before a product, by reading its source."""

from __future__ import annotations

from dataclasses import replace

from ...ir.formulas import Apply, Load
from ...nodes.arrangement import Arranged
from ...nodes.primitive import Primitive
from ...nodes.product import BLAS, Product
from ...nodes.select import Select
from .inputs import bypassing_load, replace_input
from .link import Edit, Fold, Link, absorb
from .outputs import Redirection, axis_map_to_result, result_of


class FoldCopy(Fold):
    """`C[:] = (A @ B).T` writes C itself, as does a scan or a reduction, and `A.conj() @ B` reads A itself."""

    @staticmethod
    def edit(link: Link) -> Edit | None:
        return _of_result(link) or _of_factor(link)


def _of_result(link: Link) -> Edit | None:
    flow, writer = link.flow, link.written.src
    if not isinstance(writer, Product | Primitive) or isinstance(writer, Select):
        return None
    copy = flow.assignment(link.read.dst)
    if not copy or not isinstance(copy.formula, Load) or not (site := link.site(writer, Product | Primitive)):
        return None
    if (
        isinstance(writer, Primitive)
        and writer.has_side_effects(site.sdfg)
        and not flow.uses.is_private(copy.store.operand.data)
    ):
        return None  # A node that fails may have written a part of its output, which must not be visible.
    redirection = Redirection.of(flow, site, copy, axis_map_to_result(result_of(site), copy))
    if not redirection:
        return None

    def edit() -> None:
        redirection.apply(flow)
        absorb(flow, writer, [copy], "a copy of the result")

    return edit


def _of_factor(link: Link) -> Edit | None:
    reader, connector = link.read.dst, link.read.dst_conn
    is_candidate = isinstance(reader, Product) and reader.library is BLAS
    copy = link.flow.assignment(link.written.src) if is_candidate else None
    match copy and copy.formula:
        case Load():
            is_conjugated = False
        case Apply("conjugate", (Load(),)):
            is_conjugated = True
        case _:
            return None
    site = link.site(reader, Product)
    if not (copy and site) or connector not in reader.factors(site) or getattr(copy.nodes[0], "implementation", None):
        return None
    factor = bypassing_load(link, site, copy)
    if not factor or not link.may_delay([factor.operand], result_of(site).operand):
        return None
    arrangement = replace(factor.arrangement, conjugate=factor.arrangement.conjugate != is_conjugated)

    def edit() -> None:
        replace_input(link, Arranged(factor.operand, arrangement))
        absorb(link.flow, reader, [copy], f"a {'conjugation' if is_conjugated else 'copy'} of {connector}")

    return edit
