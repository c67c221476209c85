"""`eigh`, `svd`, `qr` and the determinants of `np.linalg`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir.builder import Builder
from ..ir.memory import View
from ..planning import decompositions as methods
from ..planning.decompositions import Method, result_shapes, result_types
from ..planning.systems import result_shape, result_type
from .broadcasting import stored
from .conversion import as_array, as_flag, as_result, new_result
from .pointwise import either, pointwise
from .solvers import square
from .table import call, compiles
from .values import Array, known


def decomposed(
    builder: Builder, method: Method, a: View, outputs: Sequence[str | None], **properties: Any
) -> list[Array]:
    """Run the node that is named after the method. `outputs` has each result's connector, or None to leave it out."""
    *batch, rows, columns = result_shape(a.shape)
    shapes, types = result_shapes(method, rows, columns, builder.facts.smaller), result_types(method, _type_of(a))
    results = {c: new_result(builder, (*batch, *shape), dtype) for c, shape, dtype in zip(outputs, shapes, types) if c}
    further = {connector: result.view for connector, result in results.items()}
    if any(0 not in view.shape for view in further.values()):
        node, may_raise = type(method).__name__, isinstance(method, methods.Eigh | methods.Svd)
        output = further.pop("_c")
        builder.routine(node, node.lower(), {"_a": a}, output, further=further, may_raise=may_raise, **properties)
    return list(results.values())


def _type_of(matrices: View) -> np.dtype:
    return result_type([matrices.dtype])


def adjoint(builder: Builder, matrices: Any) -> Any:
    transposed = call(builder, np.matrix_transpose, matrices)
    return call(builder, np.conjugate, transposed) if matrices.dtype.kind == "c" else transposed


@functools.cache
def _named_tuple(function: Any) -> Any:
    """The class of the function's result, which NumPy does not export."""
    return type(function(np.ones((1, 1))))


def _is_upper(triangle: Any) -> bool:
    if (letter := known(triangle, "`UPLO`").upper()) not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    return bool(letter == "U")


@compiles(np.linalg.eigh)
def eigh(builder: Builder, a: Any, UPLO: Any = "L") -> Any:
    upper = _is_upper(UPLO)
    results = decomposed(builder, methods.Eigh(True), square(builder, a), ["_c", "_v"], upper=upper)
    return _named_tuple(np.linalg.eigh)(*results)


@compiles(np.linalg.eigvalsh)
def eigvalsh(builder: Builder, a: Any, UPLO: Any = "L") -> Any:
    upper = _is_upper(UPLO)
    return decomposed(builder, methods.Eigh(False), square(builder, a), ["_c"], upper=upper)[0]


@compiles(np.linalg.svd)
def svd(builder: Builder, a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Any:
    is_full, has_vectors = as_flag(full_matrices, "full_matrices"), as_flag(compute_uv, "compute_uv")
    if as_flag(hermitian, "hermitian"):
        return _hermitian_svd(builder, a, has_vectors)
    matrices = stored(as_array(builder, a))
    if not has_vectors:
        return decomposed(builder, methods.Svd("none"), matrices, ["_c"], full_matrices=False)[0]
    method = methods.Svd("complete" if is_full else "reduced")
    s, u, vh = decomposed(builder, method, matrices, ["_c", "_u", "_vh"], full_matrices=is_full)
    return _named_tuple(np.linalg.svd)(u, s, vh)


def _hermitian_svd(builder: Builder, a: Any, has_vectors: bool) -> Any:
    """The SVD by `eigh`. The singular values are the moduli of the eigenvalues, whose signs go to V."""
    if not has_vectors:
        return call(builder, np.sort, abs(eigvalsh(builder, a)))[..., ::-1]
    values, vectors = eigh(builder, a)
    falling = call(builder, np.argsort, abs(values))[..., ::-1]
    values = call(builder, np.take_along_axis, values, falling, -1)
    u = call(builder, np.take_along_axis, vectors, falling[..., None, :], -1)
    v = pointwise(builder, lambda x, value: either(np.signbit(value), -x, x), u, values[..., None, :])
    return _named_tuple(np.linalg.svd)(u, abs(values), adjoint(builder, v))


@compiles(np.linalg.svdvals)
def svdvals(builder: Builder, x: Any, /) -> Any:
    return svd(builder, x, compute_uv=False)


@compiles(np.linalg.qr)
def qr(builder: Builder, a: Any, mode: Any = "reduced") -> Any:
    if known(mode, "`mode`") in ("f", "full", "e", "economic"):
        raise NotImplementedError(f"NumPy has deprecated the mode {mode!r}; use 'reduced' or 'raw'")
    if mode not in ("reduced", "complete", "r", "raw"):
        raise ValueError(f"Unrecognized mode '{mode}'")
    matrices = stored(as_array(builder, a))
    if mode == "r":
        return decomposed(builder, methods.Qr("none", False), matrices, ["_c"], mode="reduced")[0]
    if mode == "raw":
        reflectors, tau = decomposed(builder, methods.Qr("none", True), matrices, ["_c", None, "_tau"], mode=mode)
        return call(builder, np.matrix_transpose, reflectors), tau
    r, q = decomposed(builder, methods.Qr(mode, False), matrices, ["_c", "_q"], mode=mode)
    return _named_tuple(np.linalg.qr)(q, r)


@compiles(np.linalg.det)
def det(builder: Builder, a: Any) -> Any:
    return as_result(decomposed(builder, methods.Det(False), square(builder, a), ["_c"])[0])


@compiles(np.linalg.slogdet)
def slogdet(builder: Builder, a: Any) -> Any:
    logarithm, sign = decomposed(builder, methods.Det(True), square(builder, a), ["_c", "_sign"])
    return _named_tuple(np.linalg.slogdet)(as_result(sign), as_result(logarithm))
