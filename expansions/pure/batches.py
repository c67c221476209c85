"""The base class of maps over a batch of matrices, which gives each matrix a workspace."""

from __future__ import annotations

from collections.abc import Mapping

import dace
import numpy as np
from dace.sdfg.nodes import AccessNode

from libnodes.extend import Place, Site, cpp
from libnodes.extend.extents import Extent

from .failures import Fallible


class PerMatrix(Fallible):
    def __init__(self, site: Site, extents: Mapping[str, Extent], count: Extent, dtype: np.dtype) -> None:
        super().__init__(site, extents)
        self.count, self.dtype = count, dtype

    def scratch(self, size: Extent) -> AccessNode:
        """Add a workspace with a row for each matrix.

        Each row has a spare element, since DaCe would pass a row of one element as a scalar.
        """
        count = self.count
        strides = (1, count) if self.site.place is Place.GPU else (size + 1, 1)
        storage = self.scratch_storage(count * size)
        name, _ = self.site.sdfg.add_transient(
            *("__ln_matrices", (count, size + 1), cpp.typeclass(self.dtype), storage),
            strides=strides,
            total_size=count * (size + 1),
            find_new_name=True,
        )
        return self.state.add_access(name)

    def of_matrix(self, scratch: AccessNode, matrix: Extent, index: Extent | None = None) -> dace.Memlet:
        """Return the memlet for one element of a matrix's workspace, or for all of it."""
        first, last = (0, scratch.desc(self.site.sdfg).shape[1] - 1) if index is None else (index, index)
        return dace.Memlet(data=scratch.data, subset=dace.subsets.Range([(matrix, matrix, 1), (first, last, 1)]))
