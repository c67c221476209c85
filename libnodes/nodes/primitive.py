"""The base classes of the nodes that have arranged operands, and the Reader that collects those operands."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..planning.contraction import Shape
from ..planning.dtypes import ALL_TYPES
from ..planning.extents import Extent, Requirement, equal, needs_check
from ..planning.steps import Strided
from ..planning.subscripts import labels
from ..planning.traversal import Traversal
from ..registry.library import Library
from ..sdfg.operand import Operand
from ..sdfg.site import Site
from .arrangement import Arranged, Arrangement
from .node import Node
from .properties import ArrangementsProperty

PRIMITIVES = Library("libnodes.primitives")


@dataclass(frozen=True)
class TraversalProblem:
    traversal: Traversal
    operands: dict[str, Arranged]  # The keys are connectors.
    requirements: Sequence[Requirement]


class ArrangedNode(Node):
    """A node with the output `_c`, whose problem has `operands` by connector and `requirements`."""

    arrangements = ArrangementsProperty(desc="Transpositions, reversals, conjugations and windows, by connector")

    def requirements(self, site: Site) -> Iterable[Requirement]:
        return list(site.problem.requirements)

    def dtype(self, site: Site) -> np.dtype:
        return site.outputs["_c"].dtype

    def signature(self, site: Site) -> list[tuple[Shape, np.dtype]]:
        return [(arranged.shape, arranged.operand.dtype) for arranged in site.problem.operands.values()]

    def overwritten(self, site: Site) -> list[Operand]:
        return [read for read in site.inputs.values() if any(x.may_overlap(read) for x in site.outputs.values())]


class Primitive(ArrangedNode):
    """A node that reads its edges as one Traversal.

    Its axes are those of the input's memlet. An output may have more or fewer axes of extent 1.
    """

    library = PRIMITIVES
    required: ClassVar[Collection[str]] = ("_a", "_c")
    optional: ClassVar[Collection[str]] = ()

    def read(self, reader: Reader) -> Traversal:
        raise NotImplementedError

    @property
    def needed(self) -> set[str]:
        """The connectors that must have an edge."""
        return set(self.required)

    def problem(self, site: Site) -> TraversalProblem:
        check_connectors(site, self.needed, self.optional)
        check_element_types(site.operands)
        reader = Reader(site)
        return TraversalProblem(self.read(reader), reader.operands, reader.requirements)


class Reader:
    """Collects a node's operands, and the requirements on them that must be checked at run time."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.operands: dict[str, Arranged] = {}
        self.requirements: list[Requirement] = []

    def operand(self, connector: str, shape: Shape | None = None) -> Arranged:
        """Read the operand at a connector. With `shape`, it is read as having that many axes."""
        operand = {**self.site.inputs, **self.site.outputs}[connector]
        usual = Arrangement.plain(operand.shape if shape is None else shape)
        self.operands[connector] = Arranged(operand, self.site.node.arrangements.get(connector, usual))
        return self.operands[connector]

    def output(self, connector: str, shape: Shape) -> Arranged:
        found = self.operand(connector, shape)
        self.require_shape(f"the output {connector}", found.shape, shape)
        return found

    def with_other_length(self, connector: str, shape: Shape, axis: int) -> tuple[Arranged, Extent]:
        """Read an operand that has this shape except along one axis. Returns it, and its length along that axis."""
        own = {**self.site.inputs, **self.site.outputs}[connector].shape
        found = self.operand(connector, own if len(own) == len(shape) else (*shape[:axis], -1, *shape[axis + 1 :]))
        length = found.shape[axis] if len(found.shape) == len(shape) else -1
        self.require_shape(connector, found.shape, (*shape[:axis], length, *shape[axis + 1 :]))
        return found, length

    def require_shape(self, what: str, found: Shape, wanted: Shape, error: type[Exception] = ValueError) -> None:
        if len(found) != len(wanted):
            raise error(f"{what} has the shape {found}, but must have {len(wanted)} axes")
        for axis, sizes in enumerate(zip(found, wanted)):
            message = f"axis {axis} of {what} has size {{}}, but must match {{}}"
            self.require(Requirement(equal(*sizes), message, sizes, error))

    def require(self, requirement: Requirement) -> None:
        if needs_check(requirement):
            self.requirements.append(requirement)


def check_connectors(site: Site, needed: Collection[str], optional: Collection[str]) -> None:
    connected = {*site.inputs, *site.outputs}
    if missing := sorted({*needed} - connected):
        raise ValueError(f"nothing is connected to {', '.join(missing)}")
    if extra := sorted(connected - {*needed, *optional}):
        raise ValueError(f"the node has no use for {', '.join(extra)}")


def check_element_types(operands: Iterable[Operand], allowed: Collection[np.dtype] = ALL_TYPES) -> None:
    for operand in operands:
        if operand.dtype not in allowed or operand.descriptor.dtype.veclen != 1:
            raise TypeError(f"arrays of {operand.descriptor.dtype} are not supported")


def strided(arranged: Arranged, names: str | None = None) -> Strided:
    """An operand as a Strided with the labels `names`, which are "abc..." by default."""
    tensor = arranged.tensor(labels(len(arranged.shape)) if names is None else names)
    if tensor.conjugate:
        raise ValueError("this node cannot conjugate an operand")
    return Strided(tensor.name, tensor.dtype, dict(zip(tensor.labels, tensor.strides)), tensor.offset)


def is_in_place(site: Site) -> bool:
    """Whether `_c` is `_a`, element for element."""
    source, output = site.problem.traversal.source, site.problem.traversal.output
    return site.inputs["_a"].is_same_memory(site.outputs["_c"]) and replace(source, name=output.name) == output


def labels_of(axes: int | Sequence[int] | None, rank: int) -> str:
    """The labels of these axes, or of all, in rising order."""
    names = labels(rank)
    return names if axes is None else "".join(names[axis] for axis in sorted(normalize_axis_tuple(axes, rank)))
