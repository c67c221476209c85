"""Prints a kernel as CUDA C++. Apart from scalar operations, it calls only tiles.cuh and folds.cuh."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from libnodes.extend import cpp_type
from libnodes.extend.extents import is_fixed
from libnodes.extend.formulas import Leaf, Load, Position, Stage, printing

from ...shared.regions import RegionTensor
from .accesses import Accesses, compared, ctype
from .mappings import WARP
from .nests import Item, KernelStep, TileLoop
from .plans import PlannedKernel
from .regions import Scattering
from .tasks import Dimension

_SCALAR = printing.NAMESPACE
_BLOCK = 16  # The number of terms in a block of a sum, as in NumPy's pairwise summation.
_MOST_PLAIN_TERMS, _MOST_UNCOMPENSATED_TERMS = 32, 256  # For each thread.
_LARGEST_SHORT_INDEX = 2**31 - 2**20  # A tile may reach beyond the end.

_Lines = Callable[[bool], Iterable[str]]  # The argument says whether the vectors are aligned.


class KernelWriter(Accesses):
    """Prints one kernel. `by_value` names the inputs that are scalars on the host."""

    def __init__(self, kernel: PlannedKernel, by_value: Collection[str]) -> None:
        super().__init__(kernel)
        self.task, self.by_value = self.mapping.task, by_value
        self.names = {name: f"x{number}" for number, name in enumerate((*self.task.loads, *self.task.stages))}
        tensors = (*self.task.loads.values(), *kernel.stores.values())
        in_runs = [*self.task.loads.values(), *(x for x in kernel.stores.values() if not x.indexed)]
        vectors = set(map(self.mapping.vector_dimension, in_runs))
        #: The dimensions along which a thread's points are neighbours only if the vectors are aligned.
        self.vectors = [x for x in self.mapping.dimensions if x in vectors]
        self.index = "int" if self._has_short_indices(tensors) else "int64_t"
        self._shared_bytes = 0

    def source(self) -> tuple[str, list[str]]:
        """Return the kernel's text after its name, and the host's expression for each argument."""
        body = [*self._tiles_of_the_block(), *self._body(self.kernel.body)]
        parameters = dict(self.parameters)
        if self.vectors:
            parameters[f"bool({' && '.join(self.alignments)})"] = "bool", "is_aligned"
        shared = [f"__shared__ Word<16> shared[{-(-self._shared_bytes // 16)}];"] * bool(self._shared_bytes)
        head = f"({', '.join(map(' '.join, parameters.values()))}) {{"
        return "\n".join([head, f"using Index = {self.index};", *shared, *body, "}"]), list(parameters)

    def _has_short_indices(self, tensors: Iterable[RegionTensor]) -> bool:
        """Whether all positions and offsets are known to fit 32 bits."""
        reaches = [x.extent for x in self.mapping.dimensions]
        reaches += [
            sum(self.axes[a].extent * abs(s) if is_fixed(s) else s for a, s in x.strides.items()) for x in tensors
        ]
        return all(is_fixed(reach) and reach < _LARGEST_SHORT_INDEX for reach in reaches)

    # Tiles and loops.

    def _tiles_of_the_block(self) -> Iterator[str]:
        """Print the statements that find the block's tile or part along each dimension, from the block's index."""
        yield "[[maybe_unused]] unsigned block = blockIdx.x;"
        for position, (dimension, count) in enumerate(grid := self.kernel.grid.items()):
            which = "block" if position + 1 == len(grid) else f"take(block, {self.integer(count)})"
            if dimension.role == "split":
                yield f"const Index part{self.number(dimension)} = {which};"
                continue
            yield self._tile(dimension, f"Index({which}) * {dimension.tile}")
            if self._is_all_or_nothing(dimension):
                yield f"if (!d{self.number(dimension)}.has(0)) return;"
        yield from (self._tile(dimension, "0") for dimension in self.mapping.with_role("held"))

    def _is_all_or_nothing(self, dimension: Dimension) -> bool:
        """Whether a thread's points are all in bounds or all out.

        The thread then needs only one test at its start, which lets the compiler share loads between its points.
        """
        extent, width = dimension.extent, dimension.width
        is_one_run = width == 1 or (dimension not in self.vectors and is_fixed(extent) and extent % width == 0)
        is_alone = not any(stage.reducer for stage in self.task.sources)
        return is_alone and is_one_run and dimension.role == "grid" and dimension.steps == 1

    def is_inside(self, dimensions: Iterable[Dimension]) -> str:
        tested = (x for x in dimensions if not self._is_all_or_nothing(x))
        return " && ".join(f"d{self.number(x)}.has({self.register(x)})" for x in tested) or "true"

    def _tile(self, dimension: Dimension, start: str) -> str:
        extent, is_scanned = dimension.extent, any(dimension.is_in(x.scanned) for x in self.task.sources)
        always_has_runs = dimension not in self.vectors or is_scanned
        is_whole = bool(is_fixed(extent) and extent and extent % dimension.tile == 0)
        shape = (
            f"{dimension.threads}, {dimension.stride}, {dimension.width}, {dimension.steps}, {str(is_whole).lower()}"
        )
        arguments = f"{start}, {self.integer(extent)}, {'true' if always_has_runs else 'is_aligned'}"
        return f"const Tile<Index, {shape}> d{self.number(dimension)}({arguments});"

    def _body(self, body: Sequence[Item]) -> Iterator[str]:
        for kind, group in itertools.groupby(body, lambda item: getattr(item, "kind", None)):
            items = list(group)
            names = [item.name for item in items if isinstance(item, KernelStep)]
            if kind == "load":
                yield from (self._declared(name, ctype(self.task.loads[name].dtype)) for name in names)
                yield from self._by_alignment([functools.partial(self._load, name) for name in names])
            elif kind == "store":
                yield from self._by_alignment([functools.partial(self._store, name) for name in names])
            else:
                for item in items:
                    yield from self._loop(item) if isinstance(item, TileLoop) else self._step(item)

    def _loop(self, loop: TileLoop) -> Iterator[str]:
        dimension, number = loop.dimension, self.number(loop.dimension)
        computed = [self.task.stages[x.name] for x in loop.body if isinstance(x, KernelStep) and x.kind == "compute"]
        first, step = "0", str(dimension.tile)
        if dimension.role == "split":
            first, step = f"part{number} * {step}", f"Index({self.integer(self.kernel.grid[dimension])}) * {step}"
        # A split loop's last increment goes far beyond the extent.
        counter = "int64_t" if dimension.role == "split" else "Index"
        yield from ("{", *(self._carry(stage) for stage in computed if dimension.is_in(stage.scanned)))
        extent = self.integer(dimension.extent)
        yield f"LIBNODES_ROLLED for ({counter} t{number} = {first}; t{number} < {extent}; t{number} += {step}) {{"
        yield self._tile(dimension, f"Index(t{number})")
        yield from (*self._body(loop.body), "}", "}")

    # Memory.

    def _by_alignment(self, parts: Sequence[_Lines]) -> Iterator[str]:
        """Print accesses with vectors and without, under a run-time test if the two versions differ."""
        aligned, other = ([line for part in parts for line in part(is_aligned)] for is_aligned in (True, False))
        yield from aligned if aligned == other else ("if (is_aligned) {", *aligned, "} else {", *other, "}")

    def _load(self, name: str, is_aligned: bool) -> Iterator[str]:
        tensor = self.task.loads[name]
        if name in self.by_value:
            value = self.parameter(ctype(tensor.dtype), f"*({tensor.pointer})")
            return self.over(self._dimensions(name), [f"{self._value(name)} = {value};"])
        return self._read(name, tensor, is_aligned)

    def _read(self, name: str, tensor: RegionTensor, is_aligned: bool, indices: Sequence[Load] = ()) -> Iterator[str]:
        """Load a tensor into the registers of the value `name`."""
        dimensions = self._dimensions(name)
        runs = self.mapping.vector_dimension(tensor) if is_aligned else None
        lines, is_found, terms = self._located(tensor, indices)
        if is_aligned and not runs and not indices:  # The points of a run share the divisions of their address.
            runs = next((x for x in dimensions if x in self.vectors), None)
        address, kind = self.address(tensor, False, *terms), ctype(tensor.dtype)
        if runs is None:
            read = f"{self._value(name)} = *{address};"
        else:
            if runs is self.mapping.vector_dimension(tensor):
                self.require_alignment(tensor, runs)
                first, element = f"const auto run = load_run<{runs.width}>({address});", "run.at[v]"
            else:
                step = self.integer(tensor.strides.get(runs.axes[-1], 0))
                first, element = f"const {kind}* const run = {address};", f"run[v * {step}]"
            each = f"LIBNODES_UNROLLED for (int v = 0; v < {runs.width}; ++v)"
            read = f"{first} {each} {self.names[name]}{self.subscript(dimensions, runs)} = {element};"
        return self.over(dimensions, [*lines, f"if ({self.is_inside(dimensions)}{is_found}) {{ {read} }}"], runs)

    def _store(self, name: str, is_aligned: bool) -> Iterator[str]:
        tensor, dimensions = self.kernel.stores[name], self._dimensions(name)
        runs, address = self.mapping.vector_dimension(tensor) if is_aligned else None, self.address(tensor, True)
        if runs is None:
            write = f"*{address} = {self._value(name)};"
        else:
            self.require_alignment(tensor, runs)
            each = f"LIBNODES_UNROLLED for (int v = 0; v < {runs.width}; ++v)"
            element = f"{self.names[name]}{self.subscript(dimensions, runs)}"
            run = f"Run<{ctype(tensor.dtype)}, {runs.width}> run;"
            write = f"{run} {each} run.at[v] = {element}; store_run({address}, run);"
        return self.over(dimensions, [f"if ({self._writes(dimensions)}) {{ {write} }}"], runs)

    def _writes(self, dimensions: Sequence[Dimension]) -> str:
        """Return the condition for a store. If several threads hold the same point, only the first writes it."""
        spare = (self.mapping.threads - 1) & ~sum(x.bits for x in dimensions)
        return self.is_inside(dimensions) + f" && (threadIdx.x & {spare}) == 0" * bool(spare)

    def _located(self, tensor: RegionTensor, indices: Sequence[Load]) -> tuple[list[str], str, list[str]]:
        """Return statements that compute an entry's positions, the bounds test, and the terms of its address."""
        names = [f"entry{position}" for position in range(len(indices))]
        lines = [
            f"const int64_t {name} = {_SCALAR}::position({self._leaf(index)}, {self.integer(extent)});"
            for name, index, (extent, _) in zip(names, indices, tensor.indexed)
        ]
        terms = [f"{name} * {self.integer(stride)}" for name, (_, stride) in zip(names, tensor.indexed)]
        return lines, f" && ({' | '.join(names)}) >= 0" * bool(names), terms

    # Values.

    def _dimensions(self, name: str) -> list[Dimension]:
        stage = self.task.stages.get(name)
        return self.mapping.along(stage.axes if stage else self.task.loads[name].strides)

    def _declared(self, name: str, kind: str) -> str:
        return self.declaration(kind, self.names[name], self._dimensions(name))

    def _value(self, name: str, suffix: str = "") -> str:
        return self.names[name] + suffix + self.subscript(self._dimensions(name))

    def _leaf(self, leaf: Leaf) -> str:
        if isinstance(leaf, Load):
            return self._value(leaf.source)
        return self.position([leaf.axis]) if isinstance(leaf, Position) else self.integer(leaf.value)

    def _step(self, step: KernelStep) -> Iterable[str]:
        stage = self.task.stages[step.name]
        if step.kind != "compute":
            return {"start": self._start, "accumulate": self._accumulate, "finish": self._finish}[step.kind](stage)
        if isinstance(stage, Scattering):
            return self._scatter(stage)
        declared = self._declared(stage.name, ctype(stage.dtype))
        if stage.indices:
            table = self.task.loads[stage.reads[0]]
            return declared, *self._by_alignment([lambda x: self._read(stage.name, table, x, stage.indices)])
        if stage.scanned:
            return declared, *self._scan(stage)
        lines, value = printing.statements(stage.formula, self._leaf)
        return declared, *self.over(self._dimensions(stage.name), [*lines, f"{self._value(stage.name)} = {value};"])

    def _scatter(self, stage: Scattering) -> Iterator[str]:
        tensor, dimensions = self.kernel.stores[stage.name], self._dimensions(stage.name)
        lines, is_found, terms = self._located(tensor, stage.indices)
        old = Load(stage.name, tensor.dtype)
        defined, value = printing.statements(stage.formula, lambda leaf: "(*to)" if leaf == old else self._leaf(leaf))
        write = f"{_SCALAR}::add_atomically(to, {value});" if stage.is_atomic else f"*to = {value};"
        inner = [f"auto* const to = {self.address(tensor, True, *terms)};", *defined, write]
        return self.over(dimensions, [*lines, f"if ({self._writes(dimensions)}{is_found}) {{", *inner, "}"])

    # Reductions and scans.

    def _operator(self, stage: Stage) -> str:
        name, dtype = str(stage.reducer).removeprefix("arg").title(), stage.formula.dtype
        if not stage.finds_position:
            return f"{name}<{cpp_type(dtype)}>"
        return f"ArgExtreme<{name}<{cpp_type(compared(dtype))}>, {'int64_t' if dtype.names else 'Index'}>"

    def _summation(self, stage: Stage) -> str:
        """Choose how one thread adds its terms, so that the sum is as accurate as NumPy's pairwise summation."""
        if stage.reducer != "sum" or stage.formula.dtype.kind in "biu":
            return "plain"
        count = 1.0
        for x in self.mapping.along(stage.reduced):
            parts = self.kernel.grid.get(x, 1)
            is_known = x.most is not None and is_fixed(parts)
            count *= x.registers * -(-(x.most or 0) // (x.tile * int(parts))) if is_known else math.inf
        return (
            "plain" if count <= _MOST_PLAIN_TERMS else "blocks" if count <= _MOST_UNCOMPENSATED_TERMS else "compensated"
        )

    def _start(self, stage: Stage) -> Iterator[str]:
        name, kind = self.names[stage.name], f"Fold<{self._operator(stage)}, Summation::{self._summation(stage)}>"
        yield self.declaration(kind, f"{name}_fold", self._dimensions(stage.name))
        yield f"[[maybe_unused]] unsigned {name}_tiles = 0;"

    def _accumulate(self, stage: Stage) -> Iterator[str]:
        kept, reduced = self._dimensions(stage.name), self.mapping.along(stage.reduced)
        lines, term = printing.statements(stage.formula, self._leaf)
        if stage.finds_position and not stage.formula.dtype.names:
            term = f"{term}, {self.point(reduced[0]) if reduced else 'Index(0)'}"
        fold = self._value(stage.name, "_fold")
        yield from self.over([*kept, *reduced], [*lines, f"if ({self.is_inside(reduced)}) {fold}.take({term});"])
        if self._summation(stage) != "plain":
            period = 1 << max(0, (_BLOCK // math.prod(x.registers for x in reduced)).bit_length() - 1)
            yield f"if (++{self.names[stage.name]}_tiles % {period} == 0)"
            yield from self.over(kept, [f"{fold}.flush();"])

    def _finish(self, stage: Stage) -> Iterator[str]:
        """Print the end of a reduction, which combines the results of the threads that share it."""
        bits, threads = sum(x.bits for x in self.mapping.along(stage.reduced)), self.mapping.threads
        dtype = self.kernel.stores[stage.name].dtype if stage.name in self.kernel.partial else stage.dtype
        if bits >= WARP:
            size = stage.formula.dtype.itemsize
            size = max(8, size) + 16 if stage.finds_position else size
            self._shared_bytes = max(self._shared_bytes, size * threads >> (bits % WARP).bit_count())
        operator, fold = self._operator(stage), self._value(stage.name, "_fold")
        value = f"across<{operator}, {bits}, {threads}>({fold}.result(), {'shared' if bits >= WARP else 'nullptr'})"
        if not stage.finds_position:
            value = f"{_SCALAR}::cast<{ctype(dtype)}>({value})"
        else:
            value = f"widened({value})" if dtype.names else f"{ctype(dtype)}({value}.position)"
        yield self._declared(stage.name, ctype(dtype))
        yield from self.over(self._dimensions(stage.name), [f"{self._value(stage.name)} = {value};"])

    def _carry(self, stage: Stage) -> str:
        others = [x for x in self._dimensions(stage.name) if not x.is_in(stage.scanned)]
        return self.declaration(f"Carry<{self._operator(stage)}>", f"{self.names[stage.name]}_carry", others)

    def _scan(self, stage: Stage) -> Iterator[str]:
        line, name = self.mapping.dimension_of(stage.scanned[0]), self.names[stage.name]
        others, at = [x for x in self._dimensions(stage.name) if x is not line], f"line[{self.register(line)}]"
        lines, term = printing.statements(stage.formula, self._leaf)
        work = [
            f"{ctype(stage.formula.dtype)} line[{line.registers}];",
            *self.over([line], [*lines, f"{at} = {term};"]),
            f"{name}_carry{self.subscript(others)}.scan(line, d{self.number(line)});",
            *self.over([line], [f"{self._value(stage.name)} = {_SCALAR}::cast<{ctype(stage.dtype)}>({at});"]),
        ]
        yield from [self._carry(stage)] * (line.role == "held")
        yield from self.over(others, work)
