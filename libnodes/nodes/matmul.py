"""Matrix products: MatMul, and the narrower Gemm and BatchedMatMul."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from dace.properties import Property

from ..planning.contraction import Coefficient, Shape
from ..planning.subscripts import Subscripts, for_matmul
from .product import Product


class _MatrixProduct(Product):
    transA = Property(dtype=bool, default=False, desc="Whether to swap the last two axes of A")
    transB = Property(dtype=bool, default=False, desc="Whether to swap the last two axes of B")

    _least_rank = 1

    def __init__(self, name: str, location: Any, inputs: Sequence[str] = ("_a", "_b")) -> None:
        super().__init__(name, location=location, inputs=dict.fromkeys(inputs), outputs={"_c": None})

    def subscripts(self, ranks: Sequence[int]) -> Subscripts:
        return for_matmul(ranks[0], ranks[1], self.transA, self.transB)

    def ranks(self, position: int, shape: Shape) -> Iterable[int]:
        least = max(self._least_rank, sum(extent != 1 for extent in shape))
        return range(max(least, len(shape)), least - 1, -1)


class MatMul(_MatrixProduct):
    """`_c = alpha * (_a @ _b) + beta * _c`, for any ranks, as `np.matmul`.

    Args:
        name: The node's label.
        location: DaCe's location of the node.
        alpha: A number or symbolic expression that multiplies the product.
        beta: A number or symbolic expression that multiplies the old `_c`, which is not read if this is zero.
        transA: Whether to swap the last two axes of `_a`.
        transB: Whether to swap the last two axes of `_b`.
    """

    def __init__(
        self,
        name: str,
        location: Any = None,
        alpha: Coefficient = 1,
        beta: Coefficient = 0,
        transA: bool = False,
        transB: bool = False,
    ) -> None:
        super().__init__(name, location)
        self.alpha, self.beta, self.transA, self.transB = alpha, beta, bool(transA), bool(transB)


class BatchedMatMul(_MatrixProduct):
    """`_c = alpha * (_a @ _b) + beta * _c` for stacks of matrices, whose leading axes broadcast.

    `alpha`, `beta`, `transA` and `transB` are attributes, with the meanings that they have in `MatMul`.

    Args:
        name: The node's label.
        location: DaCe's location of the node.
    """

    _least_rank = 2

    def __init__(self, name: str, location: Any = None) -> None:
        super().__init__(name, location)


class Gemm(_MatrixProduct):
    """`_c = alpha * (_a @ _b) + beta * _c` for matrices. The input `_c` broadcasts to the product's shape.

    Args:
        name: The node's label.
        location: DaCe's location of the node.
        transA: Whether to transpose `_a`.
        transB: Whether to transpose `_b`.
        alpha: A number or symbolic expression that multiplies the product.
        beta: A number or symbolic expression that multiplies `_c`, which is not read if this is zero.
        cin: Whether a nonzero `beta` gives the node an input `_c`. Without one, it adds to its output.
    """

    cin = Property(dtype=bool, default=True, desc="Whether a nonzero beta gives the node an input _c")

    def __init__(
        self,
        name: str,
        location: Any = None,
        transA: bool = False,
        transB: bool = False,
        alpha: Coefficient = 1,
        beta: Coefficient = 0,
        cin: bool = True,
    ) -> None:
        super().__init__(name, location, ("_a", "_b", "_c") if cin and beta != 0 else ("_a", "_b"))
        self.alpha, self.beta, self.transA, self.transB, self.cin = alpha, beta, bool(transA), bool(transB), bool(cin)

    def ranks(self, position: int, shape: Shape) -> Iterable[int]:
        return [2]
