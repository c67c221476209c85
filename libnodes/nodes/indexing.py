"""The Gather and Scatter nodes. Their indices are the inputs `_i0`, `_i1`, and so on."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import dace
import numpy as np

from ..ir.formulas import Apply, Formula, Load, sources
from ..planning.contraction import Shape
from ..planning.dtypes import BLAS_TYPES
from ..sdfg import rewiring
from ..sdfg.site import Site
from .formula_property import FormulaProperty, symbols_of, text
from .pointwise import Pointwise, PointwiseProblem, as_written, evaluate, mark_as_partly_written, require_broadcast
from .primitive import Reader

_HAVE_ATOMICS = (*BLAS_TYPES, *map(np.dtype, ("int32", "uint32", "int64", "uint64")))


class Gather(Pointwise):
    """`_c = _a[_i0, _i1, ...]`. A negative index counts from the end, and an index out of bounds reads zero.

    Args:
        name: The node's label.
        indices: The number of index inputs.
    """

    def __init__(self, name: str, indices: int = 1, **options: Any) -> None:
        super().__init__(name, **{"inputs": _connectors("_a", indices), "outputs": {"_c": None}, **options})

    def problem(self, site: Site) -> PointwiseProblem:
        reader = self.reader(site, ("_a", "_i0"), ignored=("_cin",))
        indices, shape = _read_indices(reader, "_a", others=("_a", "_cin"))
        reader.require_shape("the output _c", reader.operands["_c"].shape, shape)
        formula = as_written(Load("_a", site.inputs["_a"].dtype), reader, 0)
        return PointwiseProblem(shape, reader.operands, formula, reader.requirements, indices)

    def operation(self, site: Site) -> str:
        return f"_a[{', '.join(site.problem.indices)}]"

    def emulate(self, site: Site, arrays: Mapping[str, np.ndarray], symbols: Mapping[str, Any]) -> bool:
        views = {connector: arranged.view(arrays, symbols) for connector, arranged in site.problem.operands.items()}
        is_inside, entries = entries_inside([views[connector] for connector in site.problem.indices], views["_a"].shape)
        found = np.zeros_like(views["_c"])
        found[is_inside] = evaluate(site.problem.formula, {"_a": views["_a"][entries]}, (), symbols)
        views["_c"][...] = found
        return True


class Scatter(Pointwise):
    """`_c[_i0, _i1, ...] = _values`. A negative index counts from the end, and one out of bounds writes nothing.

    Args:
        name: The node's label.
        combine: A formula that loads `_c` and `_values`, and gives the new element as `ufunc.at` does. Without one, the
            last of repeated indices wins on the host, and any one of them on a GPU.
        indices: The number of index inputs.
    """

    writes_part_of_output = True

    combine: Any = FormulaProperty(desc="The new element, from the old one and the value; None assigns the value")

    def __init__(self, name: str, combine: Formula | None = None, indices: int = 1, **options: Any) -> None:
        super().__init__(name, **{"inputs": _connectors("_values", indices), "outputs": {"_c": None}, **options})
        self.combine = combine

    @property
    def free_symbols(self) -> set[str]:
        return super().free_symbols | symbols_of(self.combine)

    def problem(self, site: Site) -> PointwiseProblem:
        reader = self.reader(site, ("_values", "_i0"), ignored=("_cin",))
        indices, shape = _read_indices(reader, "_c", others=("_values", "_cin"))
        require_broadcast(reader, "_values", shape)
        formula = self.combine or Load("_values", site.inputs["_values"].dtype)
        if unknown := {*sources(formula)} - {"_c", "_values"}:
            raise ValueError(f"combine may load _c and _values, but not {', '.join(sorted(map(str, unknown)))}")
        return PointwiseProblem(shape, reader.operands, as_written(formula, reader, 0), reader.requirements, indices)

    def declare_reads(self, state: dace.SDFGState) -> None:
        site = Site(self, state)
        if "_c" in site.outputs and "_cin" not in site.inputs:
            rewiring.read_output_too(site, site.outputs["_c"], "_cin")
        if "_c" in self.windows:
            self.arrangements["_cin"] = self.arrangements["_c"]
        mark_as_partly_written(self, state)

    def operation(self, site: Site) -> str:
        return f"_c[{', '.join(site.problem.indices)}] = {text(self.combine) if self.combine else '_values'}"

    def emulate(self, site: Site, arrays: Mapping[str, np.ndarray], symbols: Mapping[str, Any]) -> bool:
        views = {connector: arranged.view(arrays, symbols) for connector, arranged in site.problem.operands.items()}
        output, indices = views["_c"], [views[connector] for connector in site.problem.indices]
        is_inside, entries = entries_inside(indices, output.shape)
        values = np.empty(is_inside.shape + output.shape[len(indices) :], views["_values"].dtype)
        values[...] = views["_values"]
        for entry, value in zip(zip(*entries), values[is_inside]):
            output[entry] = evaluate(site.problem.formula, {"_c": output[entry], "_values": value}, (), symbols)
        return True


def _connectors(first: str, indices: int) -> dict[str, None]:
    return dict.fromkeys([first, *(f"_i{axis}" for axis in range(indices))])


def _read_indices(reader: Reader, indexed: str, others: Collection[str]) -> tuple[tuple[str, ...], Shape]:
    """The connectors of the indices, and the shape of what they select from the operand `indexed`."""
    inputs, whole = reader.site.inputs, reader.operands[indexed].shape
    indices = tuple(itertools.takewhile(inputs.__contains__, map("_i{}".format, itertools.count())))
    if extra := sorted({*inputs} - {*indices, *others}):
        raise ValueError(f"the node has no use for {', '.join(extra)}")
    if len(indices) > len(whole):
        raise IndexError(f"too many indices: {len(indices)} for an array of shape {whole}")
    shapes = [reader.operands[connector].shape for connector in indices]
    if len({len(shape) for shape in shapes}) > 1:
        raise ValueError(f"the indices must have one rank, but have the shapes {', '.join(map(str, shapes))}")
    shape = tuple(next((extent for extent in extents if extent != 1), 1) for extents in zip(*shapes))
    for connector in indices:
        if inputs[connector].dtype.kind not in "iu":
            raise TypeError(f"the index {connector} must hold integers, not {inputs[connector].dtype}")
        require_broadcast(reader, connector, shape)
    return indices, (*shape, *whole[len(indices) :])


def entries_inside(indices: Sequence[np.ndarray], shape: Sequence[int]) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """A mask of the index tuples that are within bounds, and those tuples."""
    indices = np.broadcast_arrays(*indices)
    is_inside = np.asarray(np.all([(index >= -size) & (index < size) for index, size in zip(indices, shape)], axis=0))
    return is_inside, tuple(index[is_inside].astype(np.int64) for index in indices)


def atomic_addend(formula: Formula) -> Formula | None:
    """What the formula adds to the old element, if a GPU can add that atomically."""
    if isinstance(formula, Apply) and formula.operation == "add" and formula.dtype in _HAVE_ATOMICS:
        for old, addend in itertools.permutations(formula.arguments):
            if old == Load("_c", formula.dtype) and "_c" not in sources(addend):
                return addend
    return None
