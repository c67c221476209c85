"""Prints a planned loop nest as C++, which uses the accumulators, buffers and parallel loops of runtime.h."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from libnodes.extend import cpp_type
from libnodes.extend.dtypes import HALVES, accumulator
from libnodes.extend.extents import Extent, is_fixed
from libnodes.extend.formulas import LEAST_PARALLEL_WORK, Leaf, Load, Position, Stage, printing

from ...shared.regions import RegionTensor
from .nests import AxisLoop, Item, Path, walk
from .plan import Accumulation, LocalBuffer, NestPlan, is_in_lanes, is_scanned
from .statements import Statement

_FUSED, _INDEX = "libnodes::native::fused", "libnodes::Index"
_LANE = "__ln_lane"
_MOST_ON_THE_STACK = 64 << 10  # Bytes of one buffer.
_BLOCK = 16  # The number of terms in a block of a sum, as in NumPy's pairwise summation.


class NestWriter:
    """Prints the nest. Axis 0 has the index `__ln_i0` and the extent `__ln_n0`.

    Its current tile starts at `__ln_first0` and has `__ln_count0` points.
    """

    def __init__(self, plan: NestPlan) -> None:
        self.plan, self.region = plan, plan.region
        self.names = {buffer: f"__ln_b{number}" for number, buffer in enumerate(plan.buffers)}
        self.stages = {stage.name: stage for stage in self.region.stages}

    def code(self) -> str:
        axes = sorted({axis for stage in self.region.stages for axis in stage.looped})
        lines = [self._extent_defined(axis) for axis in axes]
        lines += [f"using {self._kind(name)} = {self._accumulator(name)};" for name in self.plan.reductions]
        return "\n".join([*lines, *self._heap(None), *self._body(self.plan.body, ())])

    def _extent_defined(self, axis: int) -> str:
        if is_fixed(extent := self.region.extents[axis]):
            return f"constexpr {_INDEX} __ln_n{axis} = {max(0, extent)};"
        factors = [f"{_FUSED}::at_least_zero({printing.extent(x)})" for x in extent.as_ordered_factors()]
        return f"const {_INDEX} __ln_n{axis} = {' * '.join(factors)};"

    # Memory.

    def _pitch(self, tiles: AxisLoop) -> str:
        width = self.plan.widths[tiles]
        return (
            str(width) if is_fixed(self.region.extents[tiles.axis]) else f"{_FUSED}::least({width}, __ln_n{tiles.axis})"
        )

    def _size(self, buffer: LocalBuffer) -> str:
        if self._is_on_the_stack(buffer):
            return str(self.plan.size(buffer))
        return " * ".join(
            [*(f"__ln_n{axis}" for axis in buffer.axes), *([self._pitch(buffer.tiles)] if buffer.tiles else [])]
        )

    def _position(self, buffer: LocalBuffer, lane: str = _LANE) -> str:
        position = "0"
        for axis in buffer.axes:
            position = f"({position}) * __ln_n{axis} + __ln_i{axis}" if position != "0" else f"__ln_i{axis}"
        if not buffer.tiles:
            return position
        pitch = self.plan.widths[buffer.tiles] if self._is_on_the_stack(buffer) else self._pitch(buffer.tiles)
        return f"({position}) * {pitch} + {lane}"

    def _is_on_the_stack(self, buffer: LocalBuffer) -> bool:
        size = self.plan.size(buffer)
        return is_in_lanes(buffer.home) or (is_fixed(size) and 0 < size * buffer.dtype.itemsize <= _MOST_ON_THE_STACK)

    def _arrays(self, buffer: LocalBuffer) -> dict[str, str]:
        """Return the name and the C++ type of each array that a buffer consists of."""
        name = self.names[buffer]
        for stage, reduction in self.plan.reductions.items():
            kind = self._kind(stage)
            if buffer is reduction.terms:
                return {name: f"{kind}::Term"}
            if buffer is reduction.totals:
                has_lanes, finds = reduction.strategy != "along", self.stages[stage].finds_position
                parts = {"partial": has_lanes, "position": has_lanes and finds, "total": reduction.strategy != "plain"}
                types = {"partial": f"{kind}::Term", "position": _INDEX, "total": f"{kind}::Total"}
                return {f"{name}_{part}": types[part] for part, is_used in parts.items() if is_used}
        return {name: cpp_type(buffer.dtype)}

    def _heap(self, team: AxisLoop | None) -> Iterator[str]:
        """Allocate all of a thread's large buffers once. `team` is the parallel loop, or None for serial code."""
        for buffer in self.names:
            owner = next((loop for loop in buffer.home if loop in self.plan.parallel), None)
            if owner is team and not self._is_on_the_stack(buffer):
                for name, ctype in self._arrays(buffer).items():
                    yield f"const auto {name}_memory = {_FUSED}::allocate<{ctype}>({self._size(buffer)});"
                    yield f"{ctype}* const {name} = {name}_memory.get();"

    def _declarations(self, home: Path) -> Iterator[str]:
        """Declare the small buffers that live in the last loop of `home`, and start its accumulators."""
        for buffer in (x for x in self.names if x.home == home):
            for name, ctype in self._arrays(buffer).items() if self._is_on_the_stack(buffer) else ():
                size = self._size(buffer)
                if is_in_lanes(home):
                    yield f"{ctype} {name}[{size}];"
                else:  # Threads capture by value, which would copy an array, so they get a pointer.
                    yield f"libnodes::native::Buffer<{ctype}, {size}> {name}_memory;"
                    yield f"{ctype}* const {name} = {name}_memory.at;"
        for stage, reduction in self.plan.reductions.items():
            if (totals := reduction.totals).home == home:
                name, arrays = self.names[totals], self._arrays(totals)
                parts = (
                    f"{name}_{x}" if f"{name}_{x}" in arrays else "nullptr" for x in ("partial", "position", "total")
                )
                yield f"const {self._kind(stage)} {name}{{{', '.join(parts)}, {self._size(totals)}}};"
                yield f"{name}.start{f'_unrolled<{self._size(totals)}>' * is_in_lanes(home)}();"

    def _kind(self, stage: str) -> str:
        return f"__ln_Reduction{list(self.plan.reductions).index(stage)}"

    def _accumulator(self, name: str) -> str:
        stage = self.stages[name]
        operator = "Sum" if stage.reducer == "mean" else str(stage.reducer).removeprefix("arg").title()
        kind, dtype = (
            ("Positions", stage.formula.dtype) if stage.finds_position else ("Values", accumulator(stage.dtype))
        )
        strategy = self.plan.reductions[name].strategy
        return f"{_FUSED}::{kind}<libnodes::native::{operator}, {cpp_type(dtype)}, {_FUSED}::Strategy::{strategy}>"

    # Loops.

    def _body(self, body: Sequence[Item], path: Path) -> Iterator[str]:
        yield from self._declarations(path)
        for name, tensor in path[-1].packed.items() if path else ():
            buffer = self.plan.packed[path[-1], name]
            copy = f"{self.names[buffer]}[{self._position(buffer)}] = {_element(tensor)};"
            yield from self._over(buffer.axes, self._lanes(path[-1].axis, [copy]))
        for item in body:
            yield from self._loop(item, path) if isinstance(item, AxisLoop) else self._statement(item, path)

    def _loop(self, loop: AxisLoop, path: Path) -> Iterator[str]:
        if loop in self.plan.parallel:
            yield from self._on_threads(self.plan.parallel[loop], path)
        elif loop.kind == "lanes":
            yield from self._lanes(loop.axis, self._body(loop.body, (*path, loop)), is_scanned(loop))
            yield from self._folds(loop, path)
        elif loop.kind == "unrolled":
            yield f"libnodes::native::unrolled<__ln_n{loop.axis}>([&]({_INDEX} __ln_i{loop.axis}) LIBNODES_INLINED {{"
            yield from self._body(loop.body, (*path, loop))
            yield "});"
        else:
            step, inner = f"__ln_step{loop.axis}", (*path, loop)
            yield f"for ({_INDEX} {step} = 0; {step} < {self._trips(loop)}; ++{step}) {{"
            yield from self._point(loop, step)
            yield from self._body(loop.body, inner)
            yield from self._flushes(inner, f"{step} % {_BLOCK} == {_BLOCK - 1} || {step} + 1 == __ln_n{loop.axis}")
            yield "}"

    def _trips(self, loop: AxisLoop) -> str:
        extent, width = f"__ln_n{loop.axis}", self.plan.widths.get(loop)
        return f"(({extent} + {width - 1}) / {width})" if width else extent

    def _point(self, loop: AxisLoop, step: str) -> Iterator[str]:
        """Declare a loop's index, or its tile's start and length, for the iteration number `step`."""
        axis, extent = loop.axis, self.region.extents[loop.axis]
        if width := self.plan.widths.get(loop):
            yield f"const {_INDEX} __ln_first{axis} = {step} * {width};"
            rest = f"{_FUSED}::least({width}, __ln_n{axis} - __ln_first{axis})"
            yield f"const {_INDEX} __ln_count{axis} = {width if is_fixed(extent) and extent % width == 0 else rest};"
        else:
            yield f"const {_INDEX} __ln_i{axis} = {step};"

    def _lanes(self, axis: int, lines: Iterable[str], in_order: bool = False) -> Iterator[str]:
        loop = "in_order" if in_order else "in_lanes"
        yield f"{_FUSED}::{loop}(__ln_count{axis}, [&]({_INDEX} {_LANE}) LIBNODES_INLINED {{"
        yield f"[[maybe_unused]] const {_INDEX} __ln_i{axis} = __ln_first{axis} + {_LANE};"
        yield from lines
        yield "});"

    def _over(self, axes: Sequence[int], lines: Iterable[str]) -> Iterator[str]:
        yield from (f"for ({_INDEX} __ln_i{x} = 0; __ln_i{x} < __ln_n{x}; ++__ln_i{x}) {{" for x in axes)
        yield from lines
        yield from "}" * len(axes)

    def _on_threads(self, loops: Sequence[AxisLoop], path: Path) -> Iterator[str]:
        """Print collapsed parallel loops. Each thread gets its own copy of the totals that outlive the loops."""
        inner, first = (*path, *loops), loops[0]
        totals = [x.totals for _, x in self._reductions_in(first) if first not in x.totals.home]
        names = [self.names[buffer] for buffer in totals]
        is_large = f"{printing.extent(self.plan.work(first, path))} >= {LEAST_PARALLEL_WORK}"
        is_large += f" || libnodes::host::suits_the_team({printing.extent(self.plan.points(first, path))})"
        parameters = ", ".join([f"{_INDEX} __ln_task", f"{_INDEX} __ln_end", *(f"const auto {x}" for x in names)])
        yield f"{_FUSED}::on_threads({' * '.join(map(self._trips, loops))}, {is_large}, [=]({parameters}) {{"
        yield from self._heap(first)
        yield "for (; __ln_task < __ln_end; ++__ln_task) {"
        for position, loop in enumerate(loops):
            step = " / ".join(["__ln_task", *map(self._trips, loops[position + 1 :])])
            yield from self._point(loop, f"({step} % {self._trips(loop)})" if position else f"({step})")
        yield from self._body(loops[-1].body, inner)
        for position, loop in enumerate(loops):  # A flush needs the end of each block, and of the thread's range.
            is_last = f"__ln_i{loop.axis} % {_BLOCK} == {_BLOCK - 1} || __ln_i{loop.axis} + 1 == __ln_n{loop.axis}"
            when = f"{is_last} || __ln_task + 1 == __ln_end" if position + 1 == len(loops) else "true"
            yield from self._flushes(inner, when, loop)
        yield "}"
        yield f"}}{''.join(f', {name}' for name in names)});"

    # Statements.

    def _reductions_in(self, loop: AxisLoop) -> list[tuple[Statement, Accumulation]]:
        found = (statement for statement, _ in walk([loop]) if statement.kind == "accumulate")
        return [(statement, self.plan.reductions[statement.stage.name]) for statement in found]

    def _folds(self, lanes: AxisLoop, path: Path) -> Iterator[str]:
        """Fold into the totals the terms that a loop over the lanes has stored."""
        folded = [(x.totals, x.terms) for _, x in self._reductions_in(lanes) if x.terms]
        for part, (totals, terms) in enumerate(folded):
            start, axis = f"{self.names[terms]} + {self._position(terms, '0')}", lanes.axis
            arguments = f"{self._position(totals)}, {start}, __ln_count{axis}, __ln_first{axis}"
            yield from self._prefetches(lanes, path, part, len(folded)) if len(folded) > 1 else ()
            yield from self._over(terms.axes, [f"{self.names[totals]}.fold({arguments});"])

    def _prefetches(self, lanes: AxisLoop, path: Path, part: int, parts: int) -> Iterator[str]:
        """Prefetch one part of the next tile, since memory would otherwise be idle while several folds run."""
        axis, bound = lanes.axis, {loop.axis for loop in path}
        names = dict.fromkeys(name for statement, _ in walk([lanes]) for name in statement.loads)
        for tensor in (self.region.inputs[name] for name in names if name in self.region.inputs):
            if tensor.strides.get(axis) == 1 and tensor.strides.keys() == bound and not tensor.indexed:
                yield f"{{ const {_INDEX} __ln_i{axis} = __ln_first{axis};"
                yield f"{_FUSED}::fetch_after(&{_element(tensor)}, __ln_count{axis}, {part}, {parts}); }}"

    def _flushes(self, path: Path, when: str, loop: AxisLoop | None = None) -> Iterator[str]:
        """Add to the totals the partial sums that the innermost loop of `path` has updated."""
        for statement, reduction in self._reductions_in(path[-1]):
            if reduction.flushed is (loop or path[-1]):
                totals, inner = reduction.totals, self.plan.paths[statement][len(path) :]
                lines: Iterable[str] = [f"{self.names[totals]}.flush({self._position(totals)});"]
                is_tiled_outside = any(x.kind == "tiles" for x in path)
                for x in reversed(inner):
                    if x.kind == "lanes" and is_tiled_outside:
                        lines = self._lanes(x.axis, lines)
                    elif x.kind != "tiles" and x.axis in statement.stage.axes:
                        lines = self._over([x.axis], lines)
                yield from (f"if ({when}) {{", *lines, "}")

    def _statement(self, statement: Statement, path: Path) -> Iterator[str]:
        stage, reduction = statement.stage, self.plan.reductions.get(statement.stage.name)
        lines: list[str] = []
        if statement.kind == "finish" and reduction:
            value = self._finished(stage, reduction.totals)
        elif stage.indices:
            lines, value = self._gathered(stage, path)
        else:
            lines, value = printing.statements(stage.formula, self._leaves(path))
        if statement.kind == "scan" and reduction:
            at = f"__ln_i{stage.scanned[0]}"
            lines.append(f"{self.names[reduction.totals]}.extend({self._position(reduction.totals)}, {value}, {at});")
            value = self._finished(stage, reduction.totals)
        yield from ("{", *lines)
        if statement.kind == "accumulate" and reduction:
            if terms := reduction.terms:
                yield f"{self.names[terms]}[{self._position(terms)}] = {self._kind(stage.name)}::term({value});"
            else:
                position = f"__ln_i{stage.reduced[0]}" if stage.finds_position and stage.reduced else "0"
                yield f"{self.names[reduction.totals]}.take({self._position(reduction.totals)}, {value}, {position});"
        else:
            yield f"const {cpp_type(stage.dtype)} __ln_value = {value};"
            if buffer := self.plan.values.get(stage.name):
                yield f"{self.names[buffer]}[{self._position(buffer)}] = __ln_value;"
            if tensor := self.region.outputs.get(stage.name):
                yield f"{_element(tensor)} = __ln_value;"
        yield "}"

    def _gathered(self, stage: Stage, path: Path) -> tuple[list[str], str]:
        """Print a gather. An index out of bounds loads the first element and discards it, to avoid a branch."""
        table, ctype, text = self.region.inputs[stage.reads[0]], cpp_type(stage.dtype), self._leaves(path)
        names = [f"__ln_p{position}" for position in range(len(stage.indices))]
        lines = [
            f"const {_INDEX} {name} = {printing.NAMESPACE}::position({text(index)}, {printing.extent(extent)});"
            for name, index, (extent, _) in zip(names, stage.indices, table.indexed)
        ]
        start = " + ".join(f"{name}{_times(stride)}" for name, (_, stride) in zip(names, table.indexed))
        lines.append(f"const bool __ln_is_inside = ({' | '.join(names)}) >= 0;")
        element = _element(table, f"(__ln_is_inside ? {start} : 0)")
        if may_be_empty := [f"{printing.extent(x)} > 0" for x, _ in table.indexed if not is_fixed(x) or x < 1]:
            element = f"{' && '.join(may_be_empty)} ? {element} : {ctype}(0.0f)"
        lines.append(f"const {ctype} __ln_entry = {element};")
        return lines, f"{printing.NAMESPACE}::where(__ln_is_inside, __ln_entry, {ctype}(0.0f))"

    def _finished(self, stage: Stage, totals: LocalBuffer) -> str:
        result, wide = f"{self.names[totals]}.result({self._position(totals)})", cpp_type(accumulator(stage.dtype))
        if stage.reducer == "mean":
            value = f"{_FUSED}::mean<{wide}>({result}, {' * '.join(f'__ln_n{x}' for x in stage.reduced) or 1})"
        else:
            value = f"libnodes::host::convert<{wide}>({result})"
        return f"{printing.NAMESPACE}::cast<{cpp_type(stage.dtype)}>({value})" if stage.dtype in HALVES else value

    def _leaves(self, path: Path) -> Callable[[Leaf], str]:
        def text(leaf: Leaf) -> str:
            if not isinstance(leaf, Load):
                return f"__ln_i{leaf.axis}" if isinstance(leaf, Position) else printing.extent(leaf.value)
            packed = (self.plan.packed.get((loop, leaf.source)) for loop in path)
            if buffer := self.plan.values.get(leaf.source) or next(filter(None, packed), None):
                return f"{self.names[buffer]}[{self._position(buffer)}]"
            return _element(self.region.inputs[leaf.source])

        return text


def _element(tensor: RegionTensor, *further: str) -> str:
    terms = [f"__ln_i{axis}{_times(stride)}" for axis, stride in tensor.strides.items()]
    return f"{tensor.pointer}[{' + '.join([*terms, *further, printing.extent(tensor.offset)])}]"


def _times(factor: Extent) -> str:
    return "" if factor == 1 else f" * {printing.extent(factor)}"
