"""Finds the sparse matrices that a program never changes, so that a library checks each once for all products."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from .aliases import Aliases
from .formulas import Apply, Load
from .memory import Buffer, View
from .operations import Callback, Compute, IrProgram, Operation, Routine, Subgraph, regions, walk, writes
from .passes import without_unused


def with_fixed_patterns(program: IrProgram, overlapping: Collection[Buffer]) -> IrProgram:
    """Mark the sparse products whose pattern is fixed. The regions are changed in place.

    A product of a copy or the conjugate of such a matrix reads the matrix itself instead.
    """
    operations = list(walk(program.body))
    if not any(map(_is_a_product, operations)) or any(isinstance(x, Callback | Subgraph) for x in operations):
        return program  # A callback or an SDFG can write memory that the analysis cannot see.
    aliases = Aliases(program, overlapping)
    written = Counter(view.buffer for operation in operations for view in writes(operation))
    originals: dict[Buffer, tuple[View, bool]] = {}  # Each copy's original, and whether it is conjugated.

    def is_fixed(buffer: Buffer) -> bool:
        return buffer.kind == "argument" and aliases.written.isdisjoint({buffer, *aliases.partners[buffer]})

    def original(view: View) -> tuple[View, bool]:
        return originals.get(view.buffer, (view, False)) if view == view.buffer.whole else (view, False)

    for copy in (x for x in operations if isinstance(x, Compute) and x.target == x.target.buffer.whole):
        buffer, formula = copy.target.buffer, copy.formula
        load = formula.arguments[0] if isinstance(formula, Apply) and formula.operation == "conjugate" else formula
        is_only_writer = buffer.kind == "temporary" and written[buffer] == 1 and not aliases.references_to(buffer)
        if is_only_writer and isinstance(load, Load) and load.source == load.source.buffer.whole:
            source, is_conjugated = original(load.source)
            if is_fixed(source.buffer) and (source.shape, source.dtype) == (buffer.shape, buffer.dtype):
                originals[buffer] = source, is_conjugated != (load is not formula)

    def improved(operation: Operation) -> Operation:
        if not (isinstance(operation, Routine) and _is_a_product(operation)):
            return operation
        found = {connector: original(operation.inputs[connector]) for connector in ("_data", "_indices", "_indptr")}
        inputs = {**operation.inputs, **{connector: view for connector, (view, _) in found.items()}}
        # Any other view may be passed as a copy, whose address does not identify its contents.
        has_fixed_pattern = all(
            is_fixed(view.buffer) and view.is_whole for view in (inputs["_indices"], inputs["_indptr"])
        )
        options = {"conjugate": found["_data"][1], "has_fixed_pattern": has_fixed_pattern}
        return replace(operation, inputs=inputs, properties={**operation.properties, **options})

    for region in (program.body, *(region for operation in operations for region in regions(operation))):
        region[:] = map(improved, region)
    return replace(program, body=without_unused(program.body, program))


def _is_a_product(operation: Operation) -> bool:
    return isinstance(operation, Routine) and operation.node == "SparseMatMul"
