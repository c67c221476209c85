"""The sequence of passes that optimises a graph of nodes before its expansion."""

from __future__ import annotations

from collections.abc import Callable

import dace

from .folding import fold
from .fusion.formulas import fuse
from .fusion.gathers import sink_gathers
from .fusion.masked_reductions import mask_reductions
from .fusion.regions import fuse_regions
from .fusion.selected_formulas import fuse_selections
from .fusion.stencils import fuse_stencils
from .maps import lift_maps
from .reuse import reuse_temporaries
from .rounding import order_deciding_scans
from .unfolding import unfold_where_slower


def optimise(sdfg: dace.SDFG, merges_regions: bool = False, place: Callable[[dace.SDFG], None] | None = None) -> None:
    """Fold and fuse a graph. Accesses to arrays that may overlap keep their order, so the result suits every call.

    `merges_regions` also fuses reductions, which a script can then no longer pin. `place` moves the graph to a GPU
    before that step.
    """
    lift_maps(sdfg)
    order_deciding_scans(sdfg)
    fold(sdfg)  # Fold first, since fusion would merge the scaling and addition of a product into larger formulas.
    if fuse(sdfg):
        fold(sdfg)
    if place:
        place(sdfg)
        unfold_where_slower(sdfg)
    if merges_regions:
        mask_reductions(sdfg)
        fuse_selections(sdfg)
        sink_gathers(sdfg)
        fuse_stencils(sdfg)
        fuse_regions(sdfg)
    reuse_temporaries(sdfg)
