"""Moves a graph to the GPU."""

from __future__ import annotations

import dace

from ..sdfg.operand import GPU_STORAGE
from .gpu_copies import keep_counts_on_host, narrow_copies_out, plan_strided_copies


def place_on_gpu(sdfg: dace.SDFG, simplify: bool = True) -> None:
    """Move a graph and its array arguments to the GPU, so that nothing is copied in or out."""
    given = [array for array in sdfg.arrays.values() if not array.transient and isinstance(array, dace.data.Array)]
    if not all(array.storage in GPU_STORAGE for array in given):
        for array in given:
            array.storage = dace.StorageType.GPU_Global
        sdfg.apply_gpu_transformations(simplify=False)
        narrow_copies_out(sdfg)
        if simplify:
            sdfg.simplify()
    keep_counts_on_host(sdfg)
    plan_strided_copies(sdfg)
