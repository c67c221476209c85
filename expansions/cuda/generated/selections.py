"""Prints the two kernels of a FusedSelect, which call selection.cuh, and the host code that launches them."""

from __future__ import annotations

from collections.abc import Collection

from libnodes.extend import Site, Work, cpp_type
from libnodes.extend.building import cache
from libnodes.extend.extents import Extent, is_fixed
from libnodes.extend.formulas import Stage, printing

from ...shared.regions import RegionTensor
from ...shared.selections import POINT, SelectedPoints

_THREADS, _WARPS = 256, 8  # The threads and warps of a block.
_ROWS = 8  # The points of a thread whose loads are in flight together.
_MOST_BLOCKS = 2048  # Each block adds up the counts of all blocks before it.


class SelectionLaunches:
    """A FusedSelect's launches. `code` expects a Queue named `__ln_queue`, and `kernels` maps names to sources."""

    WORK = Work(
        ("a kernel that counts what each warp selects", "a kernel that computes the formula at the selected points"),
        8 * _MOST_BLOCKS * (1 + _WARPS),
    )

    def __init__(self, site: Site, by_value: Collection[str], unrolling: float) -> None:
        self.kernels: dict[str, str] = {}
        selection, rows = site.problem.traversal, int(_ROWS * unrolling)
        output, numbers = selection.output, {site.inputs[name].pointer for name in by_value}
        counting, writing = (_Arguments(SelectedPoints(site), numbers) for _ in range(2))
        items = (
            writing.add(f"{cpp_type(output.dtype)}*", f"(void*)({output.name} + {printing.extent(output.offset)})"),
            *map(writing.integer, (selection.step, selection.capacity)),
            writing.function(writing.points.item),
        )
        extents = (f"libnodes_scalar::maximum(int64_t(0), {printing.extent(x)})" for x in site.problem.shape)
        tiles = f"(__ln_size + {_THREADS * rows - 1}) / {_THREADS * rows}"
        self.code = "\n".join(
            [
                f"const int64_t __ln_size = {' * '.join(extents) or 1};",
                f"if (__ln_size == 0 || {printing.extent(selection.capacity)} <= 0) return;",
                f"const int64_t __ln_blocks = libnodes_scalar::minimum({tiles}, int64_t({_MOST_BLOCKS}));",
                f"const libnodes::generated::Scratch __ln_counts(__ln_queue, __ln_blocks * {1 + _WARPS}, 8);",
                self._launch(f"count_selected<{rows}>", counting),
                self._launch(f"write_selected<{rows}>", writing, *items),
            ]
        )

    def _launch(self, routine: str, arguments: _Arguments, *further: str) -> str:
        shared = arguments.add("int64_t", "__ln_size"), arguments.add("int64_t*", "__ln_counts.memory")
        call = f"{routine}({', '.join([*shared, arguments.function(arguments.points.condition), *further])});"
        text = f"({', '.join(map(' '.join, arguments.parameters.values()))}) {{\n{call}\n}}"
        name = f"libnodes_{cache.digest(text, _THREADS)}"
        head = f'#include "selection.cuh"\nextern "C" __global__ void __launch_bounds__({_THREADS})'
        self.kernels[name] = f"{head} {name}{text}\n"
        return f'__ln_queue.launch("{name}", __ln_blocks, {_THREADS}, {", ".join(arguments.parameters)});'


class _Arguments:
    """The arguments of one kernel. `numbers` has the pointers of the inputs that are passed by value."""

    def __init__(self, points: SelectedPoints, numbers: Collection[str]) -> None:
        self.points, self._numbers = points, numbers
        #: The type and the name of each parameter, by the host's expression for it.
        self.parameters: dict[str, tuple[str, str]] = {}

    def add(self, kind: str, value: str) -> str:
        return self.parameters.setdefault(value, (kind, f"p{len(self.parameters)}"))[1]

    def integer(self, value: Extent) -> str:
        return printing.extent(value) if is_fixed(value) else self.add("int64_t", f"int64_t({printing.extent(value)})")

    def function(self, stage: Stage) -> str:
        """Return a C++ lambda that computes a stage at a flat position."""
        lines, value = self.points.statements(stage, self.integer, self._divisor, self._element)
        return "\n".join([f"[=](int64_t {POINT}) {{", *lines, f"return {value};", "}"])

    def _divisor(self, value: Extent) -> str:
        text = printing.extent(value)
        return text if is_fixed(value) else self.add("Divisor", f"libnodes::generated::Divisor({text})")

    def _element(self, tensor: RegionTensor, offset: str) -> str:
        kind = cpp_type(tensor.dtype)
        if tensor.pointer in self._numbers:
            return self.add(kind, f"*({tensor.pointer})")
        first = f"(const void*)({tensor.pointer} + {printing.extent(tensor.offset)})"
        return f"{self.add(f'const {kind}*', first)}[{offset}]"
