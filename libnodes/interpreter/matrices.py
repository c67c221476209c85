"""The attributes, methods and operators of sparse matrices, as SciPy's and CuPy's classes define them."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..ir.builder import Builder
from ..spellings import sparse
from ..spellings.broadcasting import copied
from ..spellings.conversion import as_array, as_dtype, as_flag, as_shape
from ..spellings.numbers import extent_of
from ..spellings.table import call
from ..spellings.values import Array, is_scalar, known, number
from . import compressed
from .compressed import ARRAYS
from .flow import Interpreter
from .objects import Foreign, Method, NumberList, Opaque, SparseMatrix

#: The supported methods by name. Each takes the builder, the matrix and the method's own arguments.
METHODS: dict[str, Callable[..., Any]] = {}

_BY_PRODUCTS = "multiply by the dense operand first, as in `A @ x + B @ x`, or compute it before the call"
_ADVICE = {
    **dict.fromkeys(("toarray", "todense"), "write `A @ np.eye(A.shape[1])`, or convert it before the call"),
    **dict.fromkeys(("sum", "mean"), "multiply by a vector of ones, or sum `A.data`"),
    **dict.fromkeys(("multiply", "power", "real", "imag"), "make a matrix of new `data` and the same pattern"),
    "trace": "write `A.diagonal().sum()`",
}


def attribute(it: Interpreter, matrix: SparseMatrix, name: str) -> Any:
    def read(chosen: SparseMatrix) -> Any:
        if name not in ARRAYS and not hasattr(chosen.kind, name):
            raise AttributeError(f"'{chosen.kind.__name__}' object has no attribute {name!r}")
        if name in METHODS:
            return Method(call_method, (chosen, name))
        return _attribute(it.builder, chosen, name)

    return it.dispatch_nested(matrix, read)


def _attribute(builder: Builder, matrix: SparseMatrix, name: str) -> Any:
    match name:
        case "data" | "indices" | "indptr" | "shape":
            return getattr(matrix, name)
        case "nnz" | "size" if compressed.package_of(matrix.kind) == "scipy.sparse":
            return call(builder, int, matrix.indptr[-1])
        case "nnz" | "size":
            return number(builder, matrix.data.size)
        case "dtype":
            return matrix.data.dtype
        case "ndim":
            return 2
        case "format":
            return compressed.format_of(matrix.kind)
        case "__class__":
            return matrix.kind
        case "T":
            return _transpose(builder, matrix)
        case "H":
            return _adjoint(builder, matrix)
    advice = _ADVICE.get(name, "use it before the call, or through libnodes.callback")
    raise NotImplementedError(f"cannot compile {matrix.kind.__name__}.{name}; {advice}")


def call_method(it: Interpreter, bound: tuple[SparseMatrix, str], /, *args: Any, **kwargs: Any) -> Any:
    def run(given: Any) -> Any:
        matrix, positional, named = given
        arguments, options = (it.builder, matrix, *positional), dict(zip(kwargs, named))
        try:
            inspect.signature(METHODS[bound[1]]).bind(*arguments, **options)
        except TypeError as error:
            raise TypeError(f"{bound[1]}() {error}") from None
        return METHODS[bound[1]](*arguments, **options)

    return it.dispatch_nested((bound[0], args, tuple(kwargs.values())), run)


def binary(it: Interpreter, name: str, a: Any, b: Any) -> Any:
    """An operator with a sparse matrix on one side. `name` is the name of its function in `operator`."""
    return it.dispatch_nested((a, b), lambda pair: _binary(it.builder, name, *pair))


def _binary(builder: Builder, name: str, a: Any, b: Any) -> Any:
    matrix, other = (a, _dense(b)) if isinstance(a, SparseMatrix) else (b, _dense(a))
    is_number = is_scalar(other) or getattr(other, "ndim", None) == 0
    if name == "mul" and is_number:
        return _with_data(matrix, matrix.data * other)
    if name == "matmul" or (name == "mul" and matrix.kind.__name__.endswith("_matrix")):
        if is_number:
            raise ValueError("Scalar operands are not allowed, use '*' instead")
        if matrix is a:
            return sparse.product(builder, _described(builder, matrix), other)
        return sparse.reflected_product(builder, other, _described(builder, matrix))
    if name in ("imul", "itruediv") and matrix is a and is_number:
        advice = "write `A.data *= x`"
    elif name in ("imul", "imatmul"):
        advice = "assign the product, as in `x = x @ A`"
    elif name == "mul":
        advice = "a sparse array's `*` is elementwise, and its product is `@`"
    else:
        advice = "write `A * (1 / x)`" if name == "truediv" and is_number else _BY_PRODUCTS
    raise NotImplementedError(f"the operator {name} of a sparse matrix is not supported; {advice}")


def unary(it: Interpreter, function: Any, matrix: SparseMatrix) -> Any:
    if function is not operator.neg:
        matrix.refuse()
    return it.dispatch_nested(matrix, lambda chosen: _with_data(chosen, -chosen.data))


def constructed(it: Interpreter, kind: type, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Construct a matrix as `csr_array((data, indices, indptr), shape=...)` does."""

    def make(arg1: Any, shape: Any = None, dtype: Any = None, copy: Any = False) -> SparseMatrix:
        if not isinstance(arg1, tuple) or len(arg1) != 3 or shape is None:
            form = f"{kind.__name__}((data, indices, indptr), shape=...)"
            raise NotImplementedError(f"only {form} can be compiled; make any other sparse matrix before the call")
        builder = it.builder
        arrays = [as_array(builder, _dense(part)) for part in arg1]
        if len(extents := as_shape(builder, shape)) != 2 or any(x.dtype.kind not in "iu" for x in arrays[1:]):
            raise NotImplementedError("a sparse matrix must have two axes, and integers as its indices")
        arrays[0] = as_array(builder, arrays[0], None if dtype is None else as_dtype(dtype))
        data, indices, indptr = map(copied, arrays) if as_flag(copy, "copy") else arrays
        matrix = SparseMatrix(kind, data, indices, indptr, tuple(number(builder, n) for n in extents))
        sparse.require_fit(_described(builder, matrix))
        return matrix

    return it.dispatch_nested((tuple(args), tuple(kwargs.values())), lambda x: make(*x[0], **dict(zip(kwargs, x[1]))))


def _described(builder: Builder, matrix: SparseMatrix) -> sparse.CompressedMatrix:
    rows, columns = (extent_of(builder, extent) for extent in matrix.shape)
    return sparse.CompressedMatrix(
        compressed.format_of(matrix.kind), matrix.data, matrix.indices, matrix.indptr, rows, columns
    )


def _dense(operand: Any) -> Any:
    if isinstance(operand, SparseMatrix):
        raise NotImplementedError(f"an operation on two sparse matrices is not supported; {_BY_PRODUCTS}")
    if isinstance(operand, NumberList):
        return operand.array
    if isinstance(operand, Foreign):
        operand.refuse()
    if isinstance(operand, Opaque) or not (is_scalar(operand) or isinstance(operand, Array | list | tuple | range)):
        raise NotImplementedError("a sparse matrix can be combined only with arrays and numbers; use np.asarray")
    return operand


def _with_data(matrix: SparseMatrix, data: Array, copies: bool = True) -> SparseMatrix:
    """The same pattern with new data. Products read the original pattern, not the copy, unless either is written."""
    indices, indptr = (copied(x) if copies else x for x in (matrix.indices, matrix.indptr))
    return replace(matrix, data=data, indices=indices, indptr=indptr)


def _method(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        METHODS.update(dict.fromkeys(names, function))
        return function

    return register


@_method("dot")
def _dot(builder: Builder, matrix: SparseMatrix, other: Any) -> Any:
    return _binary(builder, "mul" if is_scalar(other) else "matmul", matrix, other)


@_method("diagonal")
def _diagonal(builder: Builder, matrix: SparseMatrix, k: Any = 0) -> Array:
    return sparse.diagonal(builder, _described(builder, matrix), k)


@_method("copy")
def _copy(builder: Builder, matrix: SparseMatrix) -> SparseMatrix:
    return _with_data(matrix, copied(matrix.data))


@_method("transpose")
def _transpose(builder: Builder, matrix: SparseMatrix, axes: Any = None, copy: Any = False) -> SparseMatrix:
    if known(axes, "`axes`") not in (None, (1, 0)):
        raise ValueError("the only permutation of a sparse matrix's axes is (1, 0)")
    source = _copy(builder, matrix) if as_flag(copy, "copy") else matrix
    return replace(source, kind=compressed.transposed_class(matrix.kind), shape=matrix.shape[::-1])


@_method("conj", "conjugate")
def _conjugate(builder: Builder, matrix: SparseMatrix, copy: Any = True) -> Any:
    if matrix.data.dtype.kind == "c":
        return _with_data(matrix, call(builder, np.conjugate, matrix.data), as_flag(copy, "copy"))
    return _copy(builder, matrix) if as_flag(copy, "copy") else matrix


@_method("getH")
def _adjoint(builder: Builder, matrix: SparseMatrix) -> Any:
    return _transpose(builder, _conjugate(builder, matrix))


def _converted(format: str, builder: Builder, matrix: SparseMatrix, copy: Any = False) -> Any:
    if format != compressed.format_of(matrix.kind):
        raise NotImplementedError(f"cannot compile a conversion to {format.upper()}; products take CSR and CSC alike")
    return _copy(builder, matrix) if as_flag(copy, "copy") else matrix


METHODS.update({f"to{format}": functools.partial(_converted, format) for format in ("csr", "csc")})
