"""Prints the host code that launches a region's kernels through launch.h."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator

from libnodes.extend.building import cache
from libnodes.extend.formulas import printing

from ...shared.regions import FusedRegion
from .cases import SizeCase, cases_of, extent_names
from .plans import LaunchPlan
from .writer import KernelWriter


class Launches:
    """A region's launches. `code` expects a Queue named `__ln_queue`, and `kernels` maps names to sources."""

    def __init__(self, region: FusedRegion, by_value: Collection[str], unrolling: float) -> None:
        self.kernels: dict[str, str] = {}
        self._by_value = by_value
        lines = []
        for axis, name in extent_names(region).items():
            factors = (f"std::max<int64_t>(0, {printing.extent(x)})" for x in region.extents[axis].as_ordered_factors())
            lines.append(f"[[maybe_unused]] const int64_t {name} = {' * '.join(factors)};")
        *cases, last = cases_of(region, unrolling)
        for case in cases:
            lines += [f"if ({_condition(case)}) {{", *self._launches(case.plan), "} else"]
        self.code = "\n".join([*lines, "{", *self._launches(last.plan), "}"])

    def _launches(self, plan: LaunchPlan) -> Iterator[str]:
        yield from (f"const int64_t {name} = {printing.extent(value)};" for name, value in plan.definitions.items())
        for name, (dtype, count) in plan.scratch.items():
            arguments = f"__ln_queue, {printing.extent(count)}, {dtype.itemsize}"
            yield f"const libnodes::generated::Scratch {name}_({arguments});"
            yield f"void* const {name} = {name}_.memory;"
        for kernel in plan.kernels:
            text, values = KernelWriter(kernel, self._by_value).source()
            threads = kernel.mapping.threads
            name = f"libnodes_{cache.digest(text, threads)}"
            self.kernels[name] = f'extern "C" __global__ void __launch_bounds__({threads}) {name}{text}\n'
            blocks = printing.extent(math.prod(kernel.grid.values()))
            launch = [f'"{name}"', blocks, str(threads), *values]
            yield f"__ln_queue.launch({', '.join(launch)});"


def _condition(case: SizeCase) -> str:
    value = printing.extent(case.value)
    return f"{value} >= {case.least}" + ("" if case.most is None else f" && {value} <= {case.most}")
