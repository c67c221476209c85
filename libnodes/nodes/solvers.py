"""The nodes of `linalg` that solve or invert in one step, and Cholesky. The problem of each is a `Systems`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import sympy
from dace.properties import Property

from ..planning.contraction import Shape
from ..planning.extents import Extent, Requirement, any_of, equal, is_fixed, plain, same
from ..planning.steps import Strided
from ..planning.subscripts import labels
from ..planning.systems import Systems, result_shape, result_type
from ..registry.library import Library
from ..sdfg.operand import Operand
from ..sdfg.site import Site
from .arrangement import Arranged
from .primitive import Primitive, Reader, strided

LINALG = Library("libnodes.linalg")


class Solver(Primitive):
    """The base of the solvers. The last two axes of `_a` hold square matrices, and any others are a batch."""

    library = LINALG

    def __init__(self, name: str, **options: Any) -> None:
        inputs = dict.fromkeys(connector for connector in self.required if connector != "_c")
        super().__init__(name, **{"inputs": inputs, "outputs": {"_c": None}, **options})

    def has_side_effects(self, sdfg: Any) -> bool:
        return True  # It may raise, so it must run even if nothing reads its result.

    def sides(self, reader: Reader, order: Extent) -> Arranged | None:
        """Read the right-hand sides, if the node has any."""
        return None

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def read(self, reader: Reader) -> Systems:
        a = reader.operand("_a")
        order = order_of(reader, a)
        b = self.sides(reader, order)
        shape = result_shape(a.shape, b.shape if b else None)
        is_vector = b is not None and len(b.shape) == 1
        batch, width = (shape[:-1], 1) if is_vector else (shape[:-2], shape[-1] if b else order)
        names = labels(len(batch) + 2)
        extents, inner = dict(zip(names, (*batch, order, width))), names[-2:]
        source, sides = stacked(reader, a, extents, inner), None
        if b:
            sides = stacked(reader, b, extents, inner[0] if is_vector else inner)
        output = strided(reader.output("_c", shape), names[: len(shape)])
        dtype = result_type(operand.dtype for operand in reader.site.inputs.values())
        if not np.can_cast(dtype, output.dtype, "same_kind") or result_type([output.dtype]) != output.dtype:
            raise TypeError(f"the output has the type {output.dtype}, which cannot hold a result of {dtype}")
        return Systems(extents, inner, source, output, "LU", sides)

    def overwritten(self, site: Site) -> list[Operand]:
        systems = site.problem.traversal
        in_place = [x.name for x in systems.tensors[1:] if replace(x, name=systems.output.name) == systems.output]
        output = site.outputs["_c"]
        return [x for x in super().overwritten(site) if not (x.pointer in in_place and x.is_same_memory(output))]

    def flops(self, site: Site) -> Extent:
        systems = site.problem.traversal
        cubes = 2 if systems.method == "LU" else 1
        each = cubes * systems.order**3 // 3 + 2 * systems.order**2 * systems.columns
        return systems.count * each * (4 if systems.dtype.kind == "c" else 1)

    def make_valid(self, site: Site, arrays: Mapping[str, np.ndarray]) -> None:
        make_definite(site.problem.operands["_a"].view(arrays))

    def emulate(self, site: Site, arrays: Mapping[str, np.ndarray], symbols: Mapping[str, Any]) -> bool:
        *inputs, output = (arranged.view(arrays, symbols) for arranged in site.problem.operands.values())
        output[...] = self.reference(*inputs)
        return True


class Solve(Solver):
    """`_c` is `np.linalg.solve(_a, _b)`. `_b` is a vector if it has one axis, and else a batch of matrices.

    Args:
        name: The node's label.
    """

    required = ("_a", "_b", "_c")

    def sides(self, reader: Reader, order: Extent) -> Arranged:
        return sides_of(reader, order)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        return np.linalg.solve(*inputs)

    def operation(self, site: Site) -> str:
        return "solution, by LU with partial pivoting"


class Inv(Solver):
    """`_c` is `np.linalg.inv(_a)`.

    Args:
        name: The node's label.
    """

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        return np.linalg.inv(*inputs)

    def operation(self, site: Site) -> str:
        return "inverse, by LU with partial pivoting"


class Cholesky(Solver):
    """`_c` is `np.linalg.cholesky(_a, upper=upper)`.

    Args:
        name: The node's label.
        upper: Whether to read and write the upper triangle instead of the lower.
    """

    upper = Property(dtype=bool, default=False, desc="Whether it reads and writes the upper triangle")

    def __init__(self, name: str, *, upper: bool = False, **options: Any) -> None:
        super().__init__(name, **options)
        self.upper = upper

    def read(self, reader: Reader) -> Systems:
        """Describe the work. For the upper factor, rows and columns swap: it is the transpose's lower factor."""
        systems = super().read(reader)
        return replace(systems, method="Cholesky", inner=systems.inner[:: -1 if self.upper else 1])

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        return np.linalg.cholesky(*inputs, upper=self.upper)

    def operation(self, site: Site) -> str:
        return f"{'upper' if self.upper else 'lower'} Cholesky factor"


def make_definite(matrices: np.ndarray) -> None:
    """Change square matrices so that they are well conditioned, and positive definite by either triangle."""
    order = matrices.shape[-1]
    diagonal = 2 * order * (1 + float(np.max(np.abs(matrices), initial=0)))
    if matrices.dtype.kind == "b" or (matrices.dtype.kind in "iu" and diagonal > np.iinfo(matrices.dtype).max):
        matrices[...], diagonal = 0, 1
    matrices[..., range(order), range(order)] = diagonal


def order_of(reader: Reader, a: Arranged) -> Extent:
    """The order of the matrices `a`, which are required to be square."""
    *_, rows, columns = result_shape(a.shape)
    message = "Last 2 dimensions of the array must be square, but have the sizes {} and {}"
    reader.require(Requirement(equal(rows, columns), message, (rows, columns), np.linalg.LinAlgError))
    return rows if is_fixed(rows) else columns


def sides_of(reader: Reader, order: Extent) -> Arranged:
    """Read the right-hand sides `_b`: a vector if it has one axis, and else a batch of matrices."""
    shape = reader.site.inputs["_b"].shape
    is_row = order != 1 and all(extent == 1 for extent in shape[:-1])  # The memlet b[i, :] is an example.
    b = reader.operand("_b", shape[-1:] if is_row else shape)
    if not b.shape:
        raise ValueError("the right-hand side must have at least one axis")
    sizes = b.shape[-2:][0], order
    reader.require(Requirement(equal(*sizes), "the right-hand side has {} rows, but the matrix has {}", sizes))
    return b


def stacked(reader: Reader, arranged: Arranged, extents: Mapping[str, Extent], core: str) -> Strided:
    """An input whose last axes have the labels `core`, with a stride for each batch label. It may broadcast there."""
    batch = "".join(extents)[:-2]
    shape: Shape = arranged.shape[: -len(core)]
    own = batch[len(batch) - len(shape) :]
    tensor = strided(arranged, own + core)
    strides = {**dict.fromkeys(batch, 0), **tensor.strides}
    for axis, (label, extent) in enumerate(zip(own, shape)):
        if not same(extent, extents[label]):
            message = f"axis {axis} of {arranged.operand.connector} has size {{}}, which does not broadcast to {{}}"
            fits = any_of([equal(extent, extents[label]), equal(extent, 1)])
            reader.require(Requirement(fits, message, (extent, extents[label])))
            strides[label] *= plain(sympy.Min(1, extent - 1))
    return replace(tensor, strides=strides)
