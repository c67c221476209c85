"""`pure`: maps and tasklets only, for any type on any device.

This file has the registered expansions. Each hands a site to a builder from another file, which replaces the node by
maps: `PureProducts` to `PureProduct`, for example.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from libnodes import attention, blas, elementwise, fft, fusion, linalg, primitives, sparse
from libnodes.extend import Expansion, Place, Site, Work, register
from libnodes.extend.building import cores
from libnodes.extend.extents import estimate, substitute
from libnodes.extend.graphs import Operand, disconnect, flatten_windows, is_named, read_from_a_copy, unfold_attention
from libnodes.extend.problems import Decomposer, Solver

from .counting import PureHistogram, PurePick, sort_a_copy
from .decompositions import PureDecomposition
from .eager import PureSteps
from .fourier import PureTransform
from .fused import Unfused, UnfusedSelect
from .pointwise import PureElementwise, PureGather, PureScatter, is_download
from .products import PureProduct
from .solvers import PureSolver
from .sorting import PureSort
from .sparse_matrices import PureSparse
from .traversals import PureTraversal

# These rates are optimistic, so that `tuned` tries `pure` wherever it has a chance.
_FLOPS_OF_A_CORE, _FLOPS_OF_A_GPU = 8e9, 2e12


class Pure(Expansion):
    name = "pure"
    memory = "any"

    def preference(self) -> tuple[float, str]:
        return 0, "plain loops, for when nothing else can run the node"

    def seconds(self, site: Site, sizes: Mapping[str, Any]) -> float:
        rate = _FLOPS_OF_A_CORE * cores() if site.place is Place.HOST else _FLOPS_OF_A_GPU
        return estimate(substitute(site.node.flops(site) or 0, sizes)) / rate


class PureProducts(Pure):
    def for_eager_calls(self, site: Site) -> Expansion | None:
        return PureSteps() if site.place is Place.HOST else None

    def work(self, site: Site) -> Work:
        return PureProduct(site).work()

    def expand(self, site: Site) -> None:
        PureProduct(flatten_windows(site)).build()


class PureTraversals(Pure):
    def applies_folds(self, site: Site) -> bool:
        return True

    def work(self, site: Site) -> Work:
        traversal = site.problem.traversal
        return Work((f"map over [{traversal.outer}] of a loop over [{traversal.inner}]",), 0)

    def expand(self, site: Site) -> None:
        PureTraversal(flatten_windows(site)).build()


class PureSolvers(Pure):
    def work(self, site: Site) -> Work:
        return PureSolver(site).work()

    def expand(self, site: Site) -> None:
        PureSolver(flatten_windows(site)).build()


class PureTransforms(Pure):
    def work(self, site: Site) -> Work:
        return PureTransform(site).work()

    def expand(self, site: Site) -> None:
        PureTransform(flatten_windows(site)).build()


class PureDecompositions(Pure):
    def work(self, site: Site) -> Work:
        return PureDecomposition(site).work()

    def expand(self, site: Site) -> None:
        PureDecomposition(site).build()


class PureSorts(Pure):
    def work(self, site: Site) -> Work:
        sorting = site.problem.traversal
        return Work((f"map over [{sorting.outer}] of a heapsort along [{sorting.inner}]",), 0)

    def expand(self, site: Site) -> None:
        if "_a" in site.node.windows:  # A memlet cannot describe a line whose stride is zero or has an unknown sign.
            read_from_a_copy(site, site.inputs["_a"])
        PureSort(Site(site.node, site.state)).build()


class PurePartitions(PureSorts):
    """Sorts each line, since a sorted line is partitioned at every rank."""

    def expand(self, site: Site) -> None:
        if "_a" in site.node.windows:
            read_from_a_copy(site, site.inputs["_a"])
        sort = PureSort(site := Site(site.node, site.state))
        disconnect(site, site.inputs["_ranks"])
        sort.build()


class PureOrderStatistics(PureSorts):
    def expand(self, site: Site) -> None:
        if 0 not in site.problem.operands["_a"].shape:
            sort_a_copy(site)
        PurePick(Site(site.node, site.state)).build()


class PureHistograms(PureTraversals):
    def expand(self, site: Site) -> None:
        PureHistogram(site).build()


class PureSparseNodes(Pure):
    def work(self, site: Site) -> Work:
        return PureSparse(site).work()

    def expand(self, site: Site) -> None:
        PureSparse(site).build()


class PurePoints(Pure):
    def preference(self) -> tuple[float, str]:
        return 0, "a plain map, which the compiler vectorises on the host"

    def work(self, site: Site) -> Work:
        return Work((f"map over {site.problem.shape}",) if site.problem.shape else ("one tasklet",), 0)

    def leaves_on_host(self, site: Site, operand: Operand) -> bool:
        """Scalar inputs stay on the host, since a kernel takes them by value. So does a downloaded scalar."""
        if operand.is_output:
            return self.answers_on_host(site)
        return operand.is_host_scalar and operand.connector != "_cin"

    def answers_on_host(self, site: Site) -> bool:
        return is_download(site)

    def expand(self, site: Site) -> None:
        if isinstance(site.node, elementwise.Gather):
            PureGather(flatten_windows(site, but=["_a"])).build()
        elif isinstance(site.node, elementwise.Scatter):
            PureScatter(flatten_windows(site, but=["_c", "_cin"])).build()
        else:
            PureElementwise(flatten_windows(site)).build()


class PureFused(Pure):
    def work(self, site: Site) -> Work:
        return Work(("a node for each stage, with arrays between them",))

    def leaves_on_host(self, site: Site, operand: Operand) -> bool:
        """No operand is moved here, since the nodes that replace this one transfer their own operands."""
        return True

    def expand(self, site: Site) -> None:
        Unfused(site).build()


class PureFusedSelect(PureFused):
    def applies_folds(self, site: Site) -> bool:
        return True

    def work(self, site: Site) -> Work:
        return Work(("the formula at every point, and a selection from its array",))

    def expand(self, site: Site) -> None:
        UnfusedSelect(site).build()


class PureAttention(PureFused):
    """Unfolds attention into its parts. Unless `pure` was named, each part chooses its own expansion."""

    def outbid(self, site: Site, leader: Expansion) -> tuple[Expansion, str] | None:
        if (name := blas.default_implementation or "auto").lower() not in ("auto", "tuned", leader.name.lower()):
            return self, f"the default for products is {name}"
        why = leader.loses_to_parts(site)
        return (self, why) if why else None

    def work(self, site: Site) -> Work:
        return Work(("two products and a softmax, with the scores in memory between them",))

    def expand(self, site: Site) -> None:
        unfold_attention(site, "pure" if is_named(site) else None)


register(attention, PureAttention())
register(blas, PureProducts())
register(elementwise, PurePoints())
register(fft, PureTransforms())
register(fusion, PureFused(), fusion.Fused)
register(fusion, PureFusedSelect(), fusion.FusedSelect)
register(linalg, PureSolvers(), Solver)
register(linalg, PureDecompositions(), Decomposer)
register(primitives, PureProducts(), primitives.Permute)
register(primitives, PureTraversals(), primitives.Scan, primitives.Reduce, primitives.Select)
register(primitives, PureSorts(), primitives.Sort)
register(primitives, PurePartitions(), primitives.Partition)
register(primitives, PureOrderStatistics(), primitives.OrderStatistics)
register(primitives, PureHistograms(), primitives.Histogram)
register(sparse, PureSparseNodes())
