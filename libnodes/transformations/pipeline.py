"""The order in which a graph of nodes is improved before its expansion."""

from __future__ import annotations

import dace

from .folding import fold
from .fusion import fuse
from .maps import lift_maps
from .reuse import reuse_temporaries
from .rounding import order_deciding_scans


def optimise(sdfg: dace.SDFG) -> None:
    """It keeps the order of accesses to arrays that may overlap, so it suits every call."""
    lift_maps(sdfg)
    order_deciding_scans(sdfg)
    fold(sdfg)  # Before fusion, which would bury a product's share of a sum among the other terms.
    if fuse(sdfg):
        fold(sdfg)
    reuse_temporaries(sdfg)
