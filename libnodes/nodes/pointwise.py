"""The base of the nodes of `elementwise`, each of which computes one formula at every point of a shape."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dace
import numpy as np

from ..ir import arithmetic
from ..ir.formulas import Apply, Formula, Integer, Leaf, Load, Position, leaves
from ..planning.contraction import Shape
from ..planning.extents import Extent, Requirement, equal, same, substitute
from ..registry.library import Library
from ..sdfg.operand import Operand, canonical
from ..sdfg.printing import parts_of
from ..sdfg.site import Site
from .arrangement import Arranged, Arrangement
from .formula_property import rewritten
from .formula_types import check_types
from .node import Node
from .primitive import ArrangedNode, Reader, check_element_types

ELEMENTWISE = Library("libnodes.elementwise")


@dataclass(frozen=True)
class PointwiseProblem:
    shape: Shape  # The shape of the points. For a gather or a scatter it begins with the shape of the indices.
    operands: dict[str, Arranged]  # The keys are connectors.
    formula: Formula  # The value that is written, including the conjugations of the arrangements.
    requirements: Sequence[Requirement]
    indices: tuple[str, ...] = ()  # The connectors of a gather's or a scatter's indices.


class Pointwise(ArrangedNode):
    """A node with the one output `_c`. Without an arrangement an operand has its memlet's axes, and a Scalar none."""

    library = ELEMENTWISE

    def flops(self, site: Site) -> Extent:
        return math.prod(site.problem.shape) * sum(isinstance(x, Apply) for x in parts_of(site.problem.formula))

    def overwritten(self, site: Site) -> list[Operand]:
        *inputs, output = site.problem.operands.values()
        if all(extent == 1 for extent in site.problem.shape):
            return []  # A single point reads all its inputs before it writes.
        return [read.operand for read in inputs if may_overlap(read, output)]

    def declare_reads(self, state: dace.SDFGState) -> None:
        if "_c" in self.windows:
            mark_as_partly_written(self, state)

    def reader(self, site: Site, required: Collection[str], ignored: Collection[str] = ()) -> Reader:
        """Check the connectors and types, and return a Reader that holds the inputs followed by the output."""
        if missing := sorted({*required} - {*site.inputs} | {"_c"} - {*site.outputs}):
            raise ValueError(f"nothing is connected to {', '.join(missing)}")
        if extra := sorted({*site.outputs} - {"_c"} | {*site.inputs} & {"_c"}):
            raise ValueError(f"the node has no use for {', '.join(extra)}")
        reader = Reader(site)
        check_element_types(site.operands)
        for operand in site.operands:
            if operand.connector not in ignored:
                is_scalar = isinstance(operand.descriptor, dace.data.Scalar)
                usual = Arrangement.plain(() if is_scalar else operand.shape)
                reader.operands[operand.connector] = Arranged(operand, self.arrangements.get(operand.connector, usual))
        return reader


def mark_as_partly_written(node: Node, state: dace.SDFGState) -> None:
    """Make the output's memlets dynamic. DaCe assumes that any other memlet writes all of its elements."""
    for edge in state.out_edges_by_connector(node, "_c"):
        for part in state.memlet_path(edge):
            part.data.dynamic = True


def require_broadcast(reader: Reader, connector: str, shape: Shape) -> None:
    """Require that an operand broadcasts to `shape`.

    Only a fixed extent of 1 broadcasts. The operand may have extra leading axes of extent 1, as in an assignment.
    """
    found = reader.operands[connector].shape
    spare = len(found) - len(shape)
    if any(extent != 1 for extent in found[: max(0, spare)]):
        raise ValueError(f"{connector} has the shape {found}, which does not broadcast to {shape}")
    for axis, extent in enumerate(found):
        if extent != 1:
            message = f"axis {axis} of {connector} has size {{}}, but must match {{}}"
            reader.require(Requirement(equal(extent, shape[axis - spare]), message, (extent, shape[axis - spare])))


def as_written(formula: Formula, reader: Reader, rank: int) -> Formula:
    """Check a formula against the operands, and return it with their conjugations and the graph's own symbols."""
    check_types(formula)
    operands, output = reader.operands, reader.operands["_c"]
    for leaf in leaves(formula):
        if isinstance(leaf, Load) and leaf.dtype != (held := operands[str(leaf.source)].operand.dtype):
            raise TypeError(f"the formula loads {leaf.dtype} from {leaf.source}, which holds {held}")
        if isinstance(leaf, Position) and leaf.axis not in range(rank):
            raise ValueError(f"the formula asks for the position along axis {leaf.axis}, but there are {rank} axes")
    if formula.dtype != output.operand.dtype:
        raise TypeError(f"the formula gives {formula.dtype}, but the output _c holds {output.operand.dtype}")

    def conjugated(part: Formula, arranged: Arranged) -> Formula:
        return Apply("conjugate", (part,), part.dtype) if arranged.is_conjugated else part

    def resolved(leaf: Leaf) -> Formula:
        if isinstance(leaf, Integer):
            return Integer(canonical(leaf.value, reader.site.sdfg))
        return conjugated(leaf, operands[str(leaf.source)]) if isinstance(leaf, Load) else leaf

    return conjugated(rewritten(formula, resolved), output)


def evaluate(formula: Formula, loaded: Mapping[Any, Any], shape: Sequence[int], symbols: Mapping[str, Any]) -> Any:
    """Compute a formula with NumPy at every point of `shape`. `loaded` has the array for each source."""

    def value_of(leaf: Leaf) -> Any:
        if isinstance(leaf, Position):
            return np.indices(shape, sparse=True)[leaf.axis]
        return loaded[leaf.source] if isinstance(leaf, Load) else substitute(leaf.value, symbols)

    return arithmetic.evaluate(formula, value_of)


def is_same_elements(first: Arranged, second: Arranged) -> bool:
    """Whether both operands address the same element at each point of the second."""
    if first.operand.data != second.operand.data:
        return False
    a, b = first.layout_in_array, second.layout_in_array
    steps = [[0 if extent == 1 else stride for extent, stride in zip(x.shape, x.strides)][::-1] for x in (a, b)]
    rank = max(map(len, steps))
    padded = [[*x, *[0] * (rank - len(x))] for x in steps]
    return same(a.offset, b.offset) and all(map(same, *padded))


def may_overlap(first: Arranged, second: Arranged) -> bool:
    """Whether two operands may share an element. Unlike `Operand.may_overlap`, this takes windows into account."""
    if not first.operand.may_overlap(second.operand):
        return False
    return first.operand.data != second.operand.data or not first.layout_in_array.is_apart_from(second.layout_in_array)
