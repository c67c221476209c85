"""The nodes of `linalg` that decompose matrices. Each reads its edges as one Decomposition."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import sympy
from dace.properties import Property

from ..planning import decompositions as methods
from ..planning.contraction import Shape
from ..planning.decompositions import Decomposition, Method, result_shapes, result_types
from ..planning.extents import Extent, plain
from ..planning.steps import Strided
from ..planning.subscripts import labels
from ..planning.systems import result_shape, result_type
from ..sdfg.site import Site
from .primitive import Primitive, Reader, strided
from .solvers import LINALG, order_of

Arrays = Mapping[str, np.ndarray]  # The keys are connectors.


class Decomposer(Primitive):
    """The base of the decompositions.

    The last two axes of `_a` hold matrices; any others are a batch, as in each output.
    """

    library = LINALG
    results: ClassVar[tuple[str, ...]] = ("_c",)  # The output connectors, in the method's order.
    is_square: ClassVar[bool] = False

    def __init__(self, name: str, **options: Any) -> None:
        inputs = dict.fromkeys(connector for connector in self.required if connector not in self.results)
        outputs = dict.fromkeys(connector for connector in self.required if connector in self.results)
        super().__init__(name, **{"inputs": inputs, "outputs": outputs, **options})

    def method(self, outputs: Collection[str]) -> Method:
        """The method that computes the connected outputs."""
        raise NotImplementedError

    def error(self, arrays: Arrays) -> float:
        """The error of the outputs, relative to the size of the operands."""
        raise NotImplementedError

    def read(self, reader: Reader) -> Decomposition:
        a = reader.operand("_a")
        *batch, rows, columns = result_shape(a.shape)
        if self.is_square:
            rows = columns = order_of(reader, a)
        extents = dict(zip(labels(len(a.shape)), (*batch, rows, columns)))
        return self._with_outputs(reader, extents, [strided(a)], result_type([a.operand.dtype]))

    def _with_outputs(
        self, reader: Reader, extents: dict[str, Extent], inputs: list[Any], dtype: np.dtype, rank: int = 2
    ) -> Decomposition:
        """Read the outputs and complete the description.

        `rank` is the most axes that an output has beside the batch.
        """
        (*batch, rows, columns), names = extents.values(), "".join(extents)
        method, outputs = self.method(reader.site.outputs), dict[str, Strided]()
        shapes = result_shapes(method, rows, columns, _smaller)
        for connector, shape, wanted in zip(self.results, shapes, result_types(method, dtype)):
            if connector in reader.site.outputs:
                whole: Shape = (*batch, *shape[:rank])
                outputs[connector] = strided(reader.output(connector, whole), names[: len(whole)])
                if (found := outputs[connector].dtype) != wanted:
                    raise TypeError(f"the output {connector} has the type {found}, but must have {wanted}")
        operands = (*inputs, *map(outputs.get, self.results))
        return Decomposition(extents, names[-2:], inputs[0], outputs["_c"], method, operands)

    def dtype(self, site: Site) -> np.dtype:
        return result_type([site.inputs[connector].dtype for connector in ("_a", "_b") if connector in site.inputs])

    def flops(self, site: Site) -> Extent:
        """The leading term of the usual count for a square matrix, scaled in proportion for other shapes."""
        work: Decomposition = site.problem.traversal
        match work.method:
            case methods.Substitution(lower, upper):
                each = work.rows**2 * work.columns * (1 + ("unused" not in (lower, upper)))
                return work.count * each * (4 if work.dtype.kind == "c" else 1)
            case methods.Eigh(has_vectors):
                thirds = 27 if has_vectors else 4
            case methods.Svd(basis):
                thirds = 8 if basis == "none" else 63
            case methods.Qr(basis):
                thirds = 4 if basis == "none" else 8
            case _:
                thirds = 2
        each = thirds * work.rows * work.columns * _smaller(work.rows, work.columns) // 3
        return work.count * each * (4 if work.dtype.kind == "c" else 1)

    def accepts(self, site: Site, given: Arrays, found: Arrays, symbols: Mapping[str, Any]) -> bool:
        arrays = {c: x.view(found if c in self.results else given, symbols) for c, x in site.problem.operands.items()}
        return self.error(arrays) <= float(np.finfo(self.dtype(site)).eps) ** 0.5


class Eigh(Decomposer):
    """`_c` gets the ascending eigenvalues of the Hermitian matrices `_a`, and `_v`, if connected, the eigenvectors.

    Args:
        name: The node's label.
        upper: Whether to read the upper triangle instead of the lower.
    """

    results, optional, is_square = ("_c", "_v"), ("_v",), True

    upper = Property(dtype=bool, default=False, desc="Whether it reads the upper triangle in place of the lower")

    def __init__(self, name: str, *, upper: bool = False, **options: Any) -> None:
        super().__init__(name, **options)
        self.upper = upper

    def has_side_effects(self, sdfg: Any) -> bool:
        return True  # It may raise.

    def method(self, outputs: Collection[str]) -> Method:
        return methods.Eigh("_v" in outputs)

    def read(self, reader: Reader) -> Decomposition:
        work = super().read(reader)
        return with_transposed_source(work, conjugate=True) if self.upper else work

    def error(self, arrays: Arrays) -> float:
        a, w = _precise(arrays["_a"]), arrays["_c"]
        below = np.tril(adjoint(a) if self.upper else a, -1)
        a = below + adjoint(below) + a.real * np.eye(a.shape[-1])
        errors = [distance(w[..., None], np.linalg.eigvalsh(a)[..., None])]
        if (v := arrays.get("_v")) is not None:
            errors += [_orthogonality_error(v), distance(_precise(v) * w[..., None, :] @ adjoint(v), a)]
        return float(np.max(errors))

    def operation(self, site: Site) -> str:
        return f"eigenvalues{' and eigenvectors' * ('_v' in site.outputs)} of a Hermitian matrix"


class Svd(Decomposer):
    """`_c` gets the descending singular values of `_a`, and `_u` and `_vh`, if they are connected, the factors.

    Args:
        name: The node's label.
        full_matrices: Whether both factors are square, as in `np.linalg.svd`.
    """

    results, optional = ("_c", "_u", "_vh"), ("_u", "_vh")

    full_matrices = Property(dtype=bool, default=True, desc="Whether both factors are square")

    def __init__(self, name: str, *, full_matrices: bool = True, **options: Any) -> None:
        super().__init__(name, **options)
        self.full_matrices = full_matrices

    def has_side_effects(self, sdfg: Any) -> bool:
        return True  # It may raise.

    def method(self, outputs: Collection[str]) -> Method:
        return methods.Svd("none" if len(outputs) == 1 else "complete" if self.full_matrices else "reduced")

    def error(self, arrays: Arrays) -> float:
        a, s = _precise(arrays["_a"]), arrays["_c"]
        errors = [distance(s[..., None], np.linalg.svdvals(a)[..., None])]
        errors += [_orthogonality_error(arrays[c] if c == "_u" else arrays[c].mT) for c in self.optional if c in arrays]
        if {"_u", "_vh"} <= arrays.keys():
            u, vh = _precise(arrays["_u"][..., : s.shape[-1]]), arrays["_vh"][..., : s.shape[-1], :]
            errors.append(distance(u * s[..., None, :] @ vh, a))
        return float(np.max(errors))

    def operation(self, site: Site) -> str:
        return "singular values" if len(site.outputs) == 1 else "singular value decomposition"


class Qr(Decomposer):
    """`_c` gets the factor R of `_a`, and `_q`, if it is connected, Q.

    Args:
        name: The node's label.
        mode: "reduced", "complete" or "raw". A raw R has the shape of `_a`, with the reflectors below its diagonal, and
            `_tau` gets their scalars.
    """

    results, optional = ("_c", "_q", "_tau"), ("_q", "_tau")

    mode = Property(dtype=str, default="reduced", choices=["reduced", "complete", "raw"], desc="As in NumPy")

    def __init__(self, name: str, mode: str = "reduced", **options: Any) -> None:
        super().__init__(name, **options)
        self.mode = mode

    def method(self, outputs: Collection[str]) -> Method:
        basis: methods.Basis = "complete" if self.mode == "complete" else "reduced" if "_q" in outputs else "none"
        return methods.Qr(basis, self.mode == "raw")

    def error(self, arrays: Arrays) -> float:
        a, r = _precise(arrays["_a"]), arrays["_c"]
        errors = [] if self.mode == "raw" else [distance(r, np.triu(r))]
        if (q := arrays.get("_q")) is not None:
            errors += [_orthogonality_error(q), distance(_precise(q) @ np.triu(r)[..., : q.shape[-1], :], a)]
        if (tau := arrays.get("_tau")) is not None and self.mode == "raw":
            product = _precise(np.triu(r))
            for k in reversed(range(tau.shape[-1])):
                v = (np.tril(r, -1) + np.eye(*r.shape[-2:]))[..., k, None]
                product -= v * tau[..., k, None, None] * (adjoint(v) @ product)
            errors.append(distance(product, a))
        size = _sizes(a)  # Without Q, R is checked by its Gram matrix. Scaling keeps that matrix's elements in range.
        r, a = _divided(np.triu(r), size), _divided(a, size)
        return float(np.max([*errors, distance(adjoint(r) @ r, adjoint(a) @ a)]))

    def operation(self, site: Site) -> str:
        return f"{self.mode} QR factorisation, by Householder reflections"


class Lu(Decomposer):
    """`_c` and `_pivots` get the results of `scipy.linalg.lu_factor(_a)`. A zero pivot is not an error.

    Args:
        name: The node's label.
    """

    results, required = ("_c", "_pivots"), ("_a", "_c", "_pivots")

    def method(self, outputs: Collection[str]) -> Method:
        return methods.Lu()

    def error(self, arrays: Arrays) -> float:
        a, factors, pivots = _precise(arrays["_a"]), _precise(arrays["_c"]), arrays["_pivots"]
        (*batch, m, _), k = a.shape, pivots.shape[-1]
        if ((pivots < np.arange(k)) | (pivots >= m)).any():
            return np.inf
        for *index, step in np.ndindex(*batch, k):
            matrix, row = a[tuple(index)], pivots[(*index, step)]
            matrix[[step, row]] = matrix[[row, step]]
        lower = np.tril(factors[..., :k], -1) + np.eye(m, k)
        # The bound exceeds 1 because complex pivots are chosen by |real| + |imag|.
        is_pivoted = (abs(lower) <= 1.5).all()
        return distance(lower @ np.triu(factors[..., :k, :]), a) if is_pivoted else np.inf

    def operation(self, site: Site) -> str:
        return "LU factorisation with partial pivoting"


class Det(Decomposer):
    """`_c` gets the determinant of `_a`. If `_sign` is connected, the two get the results of `np.linalg.slogdet`.

    Args:
        name: The node's label.
    """

    results, optional, is_square = ("_c", "_sign"), ("_sign",), True

    def method(self, outputs: Collection[str]) -> Method:
        return methods.Det("_sign" in outputs)

    def error(self, arrays: Arrays) -> float:
        a, found = _precise(arrays["_a"]), arrays["_c"]
        if "_sign" in arrays:
            sign, logarithm = np.linalg.slogdet(a)
            gaps = [abs(arrays["_sign"] - sign), _gap(found, logarithm) / np.fmax(1, abs(logarithm))]
            return float(np.max(gaps, initial=0))
        with np.errstate(all="ignore"):
            expected = np.linalg.det(a).astype(found.dtype)
            return float(np.max(_gap(found, expected) / np.fmax(abs(expected), np.finfo(found.dtype).tiny), initial=0))

    def operation(self, site: Site) -> str:
        return f"{'sign and logarithm of the ' * ('_sign' in site.outputs)}determinant, by LU with partial pivoting"


def with_transposed_source(work: Decomposition, conjugate: bool) -> Decomposition:
    """The same method on the transpose or the adjoint of a square matrix."""
    row, column, strides = work.inner[0], work.inner[1], work.source.strides
    source = replace(work.source, strides={**strides, row: strides[column], column: strides[row]}, conjugate=conjugate)
    return replace(work, source=source, operands=(source, *work.operands[1:]))


def adjoint(matrices: np.ndarray) -> np.ndarray:
    return matrices.mT.conj()


def distance(found: np.ndarray, expected: np.ndarray) -> float:
    """The largest relative error of any matrix: its greatest difference, divided by its greatest element."""
    return float(np.max(abs(_divided(found - expected, _sizes(expected))), initial=0))


def _sizes(matrices: np.ndarray) -> np.ndarray:
    return np.asarray(np.max(abs(_precise(matrices)), (-2, -1), keepdims=True, initial=np.finfo(float).tiny))


def _divided(matrices: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Divide the real and imaginary parts separately, since NumPy's complex division overflows sooner."""
    return np.asarray(matrices.real / sizes + 1j * (matrices.imag / sizes))


def _orthogonality_error(columns: np.ndarray) -> float:
    return distance(adjoint(columns) @ _precise(columns), np.eye(columns.shape[-1]))


def _gap(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The absolute difference, which is 0 between equal infinities."""
    return np.asarray(abs(np.where(found == expected, 0, found) - np.where(found == expected, 0, expected)))


def _precise(array: np.ndarray) -> np.ndarray:
    return np.array(array, np.result_type(array, np.float64))


def _smaller(a: Extent, b: Extent) -> Extent:
    return plain(sympy.Min(a, b))
