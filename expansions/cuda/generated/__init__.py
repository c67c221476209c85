"""Formulas, gathers, scatters and fused nodes on a GPU, as kernels that are generated for each node.

A node passes through these modules in turn. `regions` converts it to stages over numbered axes. `cases` picks the
ranges of symbolic sizes that get a plan of their own, and `plans` splits the stages into kernels. For each kernel,
`mappings` assigns the points to threads, `nests` orders the work in loops, and `writer` prints the source. `launches`
prints the host code, and `environments` compiles the kernels. A FusedSelect has its own module, `selections`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from libnodes.extend import Expansion, Site, Work
from libnodes.extend.cpp import guarded
from libnodes.extend.formulas import printing
from libnodes.extend.graphs import Operand, flatten_windows
from libnodes.fusion import Fused, FusedSelect

from ...pure.pointwise import PureElementwise, is_download
from .cases import cases_of
from .environments import NVRTC, HipKernels, KernelCompiler
from .launches import Launches
from .regions import region_of
from .selections import SelectionLaunches


class Generated(Expansion):
    environments: ClassVar[Sequence[type[KernelCompiler]]]
    memory = "gpu"
    unrolling = 1.0

    def preference(self) -> tuple[float, str]:
        return 50, "a kernel that is written for the node makes one pass over GPU memory"

    def variants(self, site: Site) -> dict[str, Expansion]:
        return {"fewer registers": self.varied(unrolling=0.5), "more registers": self.varied(unrolling=2.0)}

    def refusal(self, site: Site) -> str | None:
        ordered = next((stage for stage in getattr(site.problem, "stages", ()) if stage.keeps_order), None)
        return ordered and f"{self.name} cannot keep the order of the terms of a fused {ordered.reducer}"

    def applies_folds(self, site: Site) -> bool:
        return True

    def answers_on_host(self, site: Site) -> bool:
        return is_download(site)

    def leaves_on_host(self, site: Site, operand: Operand) -> bool:
        """Host scalars stay on the host, since a kernel takes them by value, unless the node indexes into them."""
        if operand.is_output:
            return is_download(site)
        stages = site.problem.stages if isinstance(site.node, Fused) else ()
        tables = {"_a", "_cin"} if getattr(site.problem, "indices", ()) else {x.reads[0] for x in stages if x.indices}
        return operand.is_host_scalar and operand.connector not in tables

    def work(self, site: Site) -> Work:
        if is_download(site):
            return Work(("copy one element to the host",), 0)
        if isinstance(site.node, FusedSelect):
            return SelectionLaunches.WORK
        cases = cases_of(region_of(site), self.unrolling)
        steps = [*cases[0].plan.described(), *[f"or one of {len(cases) - 1} plans for other sizes"] * bool(cases[1:])]
        scratch = sum(dtype.itemsize * count for dtype, count in cases[0].plan.scratch.values())
        return Work(tuple(steps), scratch if isinstance(scratch, int) else None)

    def expand(self, site: Site) -> None:
        if is_download(site):
            PureElementwise(flatten_windows(site)).build()
            return
        by_value = [name for name, operand in site.inputs.items() if self.leaves_on_host(site, operand)]
        launches: Launches | SelectionLaunches
        if isinstance(site.node, FusedSelect):
            launches = SelectionLaunches(site, by_value, self.unrolling)
        else:
            launches = Launches(region_of(site), by_value, self.unrolling)
        (environment,) = self.environments
        environment.declare(site.sdfg, launches.kernels)
        code = guarded(f"const auto __ln_queue = {environment.queue()};\n{launches.code}", site.where)
        site.replace_by_tasklet(code, self.environments).code_global.code += printing.INCLUDE_LINE


class CudaGenerated(Generated):
    name = "CUDA"
    environments = [NVRTC]


class HipGenerated(Generated):
    name = "HIP"
    environments = [HipKernels]
