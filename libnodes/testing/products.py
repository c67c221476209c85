"""The conformance matrix of `blas`: node x type x layout x fixed or symbolic size."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from ..nodes.einsum import Einsum
from ..nodes.matmul import BatchedMatMul, Gemm, MatMul
from ..nodes.node import Node
from ..planning.dtypes import BLAS_TYPES
from .cases import Case, laid_out

Shape = tuple[int, ...]

#: Row- or column-major for each of three operands; then slices with gaps, with steps, and reversed.
LAYOUTS = (*map("".join, itertools.product("CF", repeat=3)), "gaps", "steps", "reversed")


def product_cases(dtypes: Iterable[Any] = (np.float16, *BLAS_TYPES), nodes: Iterable[type] | None = None) -> list[Case]:
    """Cases for each kind of product in each layout, at fixed and at symbolic sizes.

    Args:
        dtypes: The element types to make cases for.
        nodes: The node classes to make cases for. By default it is all of them.
    """
    cases = []
    for dtype, layout, symbolic in itertools.product(map(np.dtype, dtypes), LAYOUTS, (False, True)):
        for label, make, shapes, reference in _products(dtype):
            if nodes is None or type(make()) in nodes:
                *inputs, output = (laid_out(shape, dtype, layout, i, len(shapes)) for i, shape in enumerate(shapes))
                name = f"{label}-{dtype}-{layout}-{'symbolic' if symbolic else 'fixed'}"
                cases.append(
                    Case(name, make, dict(zip(("_a", "_b", "_c"), inputs)), {"_c": output}, reference, symbolic)
                )
    return cases


def _products(dtype: np.dtype) -> Iterator[tuple[str, Callable[[], Node], list[Shape], Callable[..., Any]]]:
    alpha, beta = {"c": (2 - 1j, 1j), "b": (1, 1)}.get(dtype.kind, (2, 3))

    def gemm(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
        return np.asarray(alpha * (a.T @ b) + beta * c)

    def einsum(text: str, *shapes: Shape) -> Any:
        return f"Einsum({text})", lambda: Einsum("einsum", text), list(shapes), lambda *x: np.einsum(text, *x)

    yield "Gemm", lambda: Gemm("gemm", transB=True), [(3, 4), (5, 4), (3, 5)], lambda a, b: a @ b.T
    yield "Gemm(beta)", lambda: Gemm("gemm", None, True, False, alpha, beta), [(4, 3), (4, 5), (5,), (3, 5)], gemm
    yield "BatchedMatMul", lambda: BatchedMatMul("batch"), [(2, 3, 4), (2, 4, 5), (2, 3, 5)], np.matmul
    yield "MatMul(broadcast)", lambda: MatMul("matmul"), [(2, 1, 3, 4), (6, 4, 5), (2, 6, 3, 5)], np.matmul
    yield "MatMul(vector)", lambda: MatMul("matmul"), [(3, 4), (4,), (3,)], np.matmul
    yield "MatMul(dot)", lambda: MatMul("matmul"), [(4,), (4,), ()], np.matmul
    yield einsum("akbl,lcke->eabc", (2, 3, 4, 5), (5, 6, 3, 7), (7, 2, 4, 6))
    yield einsum("iij,jk,kl->li", (2, 2, 3), (3, 4), (4, 5), (5, 2))
