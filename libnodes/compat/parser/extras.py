"""The spellings that differ in a plain program: DaCe's extra keywords, and conjugates that make no copy."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import sympy

from ...ir.builder import as_extent
from ...ir.operations import Routine
from ...spellings import contractions, products, views
from ...spellings.conversion import as_array
from ...spellings.table import call
from ...spellings.values import Array, Scalar
from .builder import ParserBuilder

#: These keywords go to the node as DaCe's expressions, without conversion.
COEFFICIENTS = ("alpha", "beta")


def einsum(
    builder: ParserBuilder, *operands: Any, output: Any = None, alpha: Any = 1, beta: Any = 0, **options: Any
) -> Any:
    """`np.einsum` with DaCe's extra keywords, which give `alpha * product + beta * output`."""
    out = options.pop("out", output)
    if alpha == 1 and (beta == 0 or out is None):
        return contractions.einsum(builder, *operands, out=out, **options)
    factors = [as_array(builder, operand) for operand in operands[1:]]
    dtype = options.pop("dtype", None) or np.result_type(*(x.dtype for x in (*factors, out) if x is not None))
    result = contractions.einsum(builder, operands[0], *factors, dtype=dtype, **options)
    position, product = [(i, x) for i, x in enumerate(builder.place.body) if isinstance(x, Routine)][-1]
    if out is not None and out.ndim != result.ndim:
        raise ValueError(f"`out` has {out.ndim} axes, but the result has {result.ndim}")
    properties = {**product.properties, "alpha": alpha, "beta": 0 if out is None else beta}
    target = product.output if out is None else out.view
    builder.place.body[position] = replace(product, properties=properties, output=target)
    return result if out is None else out


def tensordot(builder: ParserBuilder, a: Any, b: Any, axes: Any = 2, out_axes: Any = None) -> Array:
    """`np.tensordot` with DaCe's `out_axes`, which permutes the result."""
    result = products.tensordot(builder, a, b, axes)
    if out_axes is None:
        return result
    if sorted(out_axes) != list(range(result.ndim)):
        raise ValueError("`out_axes` must be a permutation of the result's axes")
    permuted = Array(builder, builder.temporary([result.shape[axis] for axis in out_axes], result.dtype))
    views.transposed(permuted, np.argsort(out_axes).tolist()).store(result.element)
    return permuted


def arange(builder: ParserBuilder, *bounds: Any, **options: Any) -> Any:
    """`np.arange`, assuming as DaCe does that a symbolic range is not reversed. Its length then matches a slice's."""
    numbers: list[Any] = [as_extent(x.formula) if isinstance(x, Scalar) else x for x in bounds]
    if numbers and all(isinstance(x, int | sympy.Expr) for x in numbers):
        start, stop, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
        if isinstance(step, int):
            builder.trust((stop - start) * (1 if step > 0 else -1))
    return call(builder, np.arange, *bounds, **options)


def conjugate(builder: ParserBuilder, x: Any, /, *args: Any, **options: Any) -> Any:
    """`np.conjugate` as a view. In NumPy the result is a new array, so the view is read-only."""
    if args or options or not isinstance(x, Array) or x.part is not None or x.dtype.kind == "b":
        return call(builder, np.conjugate, x, *args, **options)
    return Array(builder, builder.conjugated(x.view) if x.dtype.kind == "c" else x.view, is_writable=False)


FUNCTIONS = {np.arange: arange, np.einsum: einsum, np.tensordot: tensordot, np.conjugate: conjugate}
METHODS = {"conj": conjugate, "conjugate": conjugate}
