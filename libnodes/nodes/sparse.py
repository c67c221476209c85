"""The nodes of `sparse`. A matrix comes as SciPy keeps it: in `_data`, `_indices` and `_indptr`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from dace.properties import Property

from ..planning import sparse
from ..planning.contraction import Shape
from ..planning.extents import Extent, Requirement, at_least
from ..planning.sparse import FORMATS, INDEX_TYPES, VALUE_TYPES, Compressed, Diagonal, SparseProduct
from ..registry.library import Library
from ..sdfg.site import Site
from .arrangement import Arranged
from .primitive import ArrangedNode, Reader, check_connectors, check_element_types, strided

SPARSE = Library("libnodes.sparse")

_MATRIX = ("_data", "_indices", "_indptr")


@dataclass(frozen=True)
class SparseProblem:
    work: SparseProduct | Diagonal
    operands: dict[str, Arranged]  # The keys are connectors, and the output is last.
    requirements: Sequence[Requirement]


class SparseNode(ArrangedNode):
    """The base of the sparse nodes. A malformed matrix raises ValueError, perhaps after a part of `_c` was written."""

    library = SPARSE
    required: ClassVar[Sequence[str]] = _MATRIX
    optional: ClassVar[Sequence[str]] = ()

    format = Property(dtype=str, default="csr", desc="'csr' if indptr delimits the rows, 'csc' if the columns")

    def __init__(self, name: str, format: str = "csr", **options: Any) -> None:
        super().__init__(name, **{"inputs": dict.fromkeys(self.required), "outputs": {"_c": None}, **options})
        self.format = format

    def has_side_effects(self, sdfg: Any) -> bool:
        return True  # It may raise, so it must run even if nothing reads its result.

    def read(self, reader: Reader, matrix: Compressed) -> SparseProduct | Diagonal:
        raise NotImplementedError

    def reference(self, length: int, *inputs: np.ndarray) -> np.ndarray:
        """NumPy's answer, for an output whose first axis has this length."""
        raise NotImplementedError

    def problem(self, site: Site) -> SparseProblem:
        check_connectors(site, [*self.required, "_c"], self.optional)
        if self.format not in FORMATS:
            raise ValueError(f"the format must be 'csr' or 'csc', not {self.format!r}")
        check_element_types(site.operands, VALUE_TYPES)
        reader = Reader(site)
        work = self.read(reader, self._matrix(reader))
        values = sparse.result_type(site.inputs[x].dtype for x in ("_data", "_b") if x in site.inputs)
        if not np.can_cast(values, work.output.dtype):
            raise TypeError(f"the output has the type {work.output.dtype}, which cannot hold a result of {values}")
        return SparseProblem(work, reader.operands, reader.requirements)

    def _matrix(self, reader: Reader) -> Compressed:
        data, indices, indptr = (_vector(reader, connector) for connector in _MATRIX)
        types = indices.operand.dtype, indptr.operand.dtype
        if types[0] not in INDEX_TYPES or types[0] != types[1]:
            raise TypeError("_indices and _indptr must both be int32 or both int64, not {} and {}".format(*types))
        reader.require_shape("_indices", indices.shape, data.shape)
        reader.require(Requirement(at_least(indptr.shape[0], 1), "_indptr has {} elements", indptr.shape))
        return Compressed(self.format, indptr.shape[0] - 1, data.shape[0], *map(strided, (data, indices, indptr)))

    def emulate(self, site: Site, arrays: Mapping[str, np.ndarray], symbols: Mapping[str, Any]) -> bool:
        data, *others, output = (arranged.view(arrays, symbols) for arranged in site.problem.operands.values())
        output[...] = self.reference(len(output), data.astype(output.dtype), *others)
        return True


class SparseMatMul(SparseNode):
    """`_c` is the sparse matrix in `_data`, `_indices` and `_indptr` times `_b`, a vector or a dense matrix.

    The first axes of `_c` and `_b` give the matrix's shape. The arrays of a CSR matrix, read as CSC, are those of its
    transpose.

    Args:
        name: The node's label.
        format: "csr" or "csc".
        conjugate: Whether to use the conjugates of `_data`.
        has_fixed_pattern: Whether `_indices` and `_indptr` are arguments that no run of the program changes.
    """

    required = (*_MATRIX, "_b")

    conjugate = Property(dtype=bool, default=False, desc="Whether it takes the conjugates of _data")
    has_fixed_pattern = Property(
        dtype=bool, default=False, desc="Whether _indices and _indptr are arguments that no run of the program changes"
    )

    def __init__(
        self,
        name: str,
        format: str = "csr",
        *,
        conjugate: bool = False,
        has_fixed_pattern: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(name, format, **options)
        self.conjugate, self.has_fixed_pattern = conjugate, has_fixed_pattern

    def read(self, reader: Reader, matrix: Compressed) -> SparseProduct:
        shapes = reader.site.inputs["_b"].shape, reader.site.outputs["_c"].shape
        are_rows = matrix.lines != 1 and all(map(_is_a_row, shapes))
        dense = _with_rank(reader, "_b", 1 if are_rows or any(len(shape) == 1 for shape in shapes) else 2)
        if len(dense.shape) not in (1, 2):
            raise ValueError(f"_b has the shape {dense.shape}, but must be a vector or a matrix")
        columns, *rest = dense.shape
        rows = matrix.lines if self.format == "csr" else _with_rank(reader, "_c", len(dense.shape)).shape[0]
        if self.format == "csc":
            reader.require_shape("_b", dense.shape, (matrix.lines, *rest))
        output = reader.output("_c", (rows, *rest))
        conjugate = self.conjugate and matrix.data.dtype.kind == "c"
        return SparseProduct(matrix, conjugate, rows, columns, rest[0] if rest else 1, strided(dense), strided(output))

    def reference(self, length: int, *inputs: np.ndarray) -> np.ndarray:
        data, *others = inputs
        return sparse.multiplied(self.format, length, data.conj() if self.conjugate else data, *others)

    def operation(self, site: Site) -> str:
        product = site.problem.work
        dense = "a vector" if product.width == 1 else "a matrix"
        return f"{'conjugate of a ' * product.conjugate}{self.format.upper()} matrix times {dense}"

    def flops(self, site: Site) -> Extent:
        product = site.problem.work
        return product.matrix.entries * product.width * (8 if product.output.dtype.kind == "c" else 2)

    def make_valid(self, site: Site, arrays: Mapping[str, np.ndarray]) -> None:
        views = {connector: arranged.view(arrays) for connector, arranged in site.problem.operands.items()}
        make_pattern(views["_indices"], views["_indptr"], len(views["_b" if self.format == "csr" else "_c"]))


class SparseDiagonal(SparseNode):
    """`_c` is the start of a diagonal of the sparse matrix in `_data`, `_indices` and `_indptr`.

    The optional `_extent` holds the number of columns of a CSR matrix, or of rows of a CSC one, to check the indices.

    Args:
        name: The node's label.
        format: "csr" or "csc".
        k: The number of the diagonal, which is positive above the main one.
    """

    optional = ("_extent",)

    k = Property(dtype=int, default=0, desc="Which diagonal it takes")

    def __init__(self, name: str, format: str = "csr", *, k: int = 0, **options: Any) -> None:
        super().__init__(name, format, **options)
        self.k = k

    def read(self, reader: Reader, matrix: Compressed) -> Diagonal:
        extent = strided(reader.operand("_extent", ())) if "_extent" in reader.site.inputs else None
        if extent and extent.dtype not in INDEX_TYPES:
            raise TypeError(f"_extent must be int32 or int64, not {extent.dtype}")
        output = _vector(reader, "_c")
        found = Diagonal(matrix, sparse.shift_of(self.format, self.k), output.shape[0], strided(output), extent)
        if found.length != 0:
            room = matrix.lines - found.first
            message = "the output _c has {} elements, but the diagonal has at most {}"
            reader.require(Requirement(at_least(room, found.length), message, (found.length, room)))
        return found

    def reference(self, length: int, *inputs: np.ndarray) -> np.ndarray:
        data, indices, indptr, *extent = inputs
        shift = sparse.shift_of(self.format, self.k)
        return sparse.diagonal(shift, length, data, indices, indptr, extent[0].item() if extent else None)

    def operation(self, site: Site) -> str:
        return f"diagonal {self.k} of a {self.format.upper()} matrix"

    def flops(self, site: Site) -> Extent:
        return site.problem.work.matrix.entries

    def make_valid(self, site: Site, arrays: Mapping[str, np.ndarray]) -> None:
        views = {connector: arranged.view(arrays) for connector, arranged in site.problem.operands.items()}
        make_pattern(views["_indices"], views["_indptr"], extent := len(views["_indptr"]))
        if "_extent" in views:
            views["_extent"][...] = extent


def make_pattern(indices: np.ndarray, indptr: np.ndarray, line_length: int) -> None:
    """Fill the arrays with a valid pattern: lines of uneven lengths, whose indices are unsorted and may repeat."""
    random, entries = np.random.default_rng(0), len(indices) * bool(line_length and len(indptr) > 1)
    indices[...] = random.integers(0, max(1, line_length), len(indices))
    indptr[...] = np.sort(random.integers(0, entries + 1, len(indptr)))
    indptr[0], indptr[-1] = 0, entries


def _is_a_row(shape: Shape) -> bool:
    """Whether a memlet is one row, such as b[i, :]."""
    return all(extent == 1 for extent in shape[:-1])


def _with_rank(reader: Reader, connector: str, rank: int) -> Arranged:
    """Read an operand, dropping axes of extent 1 until it has this rank."""
    shape = list({**reader.site.inputs, **reader.site.outputs}[connector].shape)
    while len(shape) > rank and 1 in shape:
        shape.remove(1)
    return reader.operand(connector, tuple(shape))


def _vector(reader: Reader, connector: str) -> Arranged:
    if len((found := _with_rank(reader, connector, 1)).shape) != 1:
        raise ValueError(f"{connector} has the shape {found.shape}, but must be a vector")
    return found
