"""Makes a row from a contraction: our program, each peer's best way to write it, and the yardstick."""

from __future__ import annotations

import functools
import linecache
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import opt_einsum

from ...measure.timers import Run
from .. import devices
from ..results import Counts
from .rows import Row


def einsum_row(subscripts: str, sizes: Mapping[str, int], device: str, dtype: np.dtype) -> Row:
    *terms, result = subscripts.replace("->", ",").split(",")
    *shapes, shape = (tuple(sizes[label] for label in term) for term in (*terms, result))
    path, cost = opt_einsum.contract_path(subscripts, *shapes, shapes=True)
    # The peers get their order ahead of time, as we do.
    order = ["einsum_path", *path]
    expression, arrays = opt_einsum.contract_expression(subscripts, *shapes, optimize=path), devices.arrays

    def by_opt_einsum(_: Any, *operands: Any) -> Any:
        return arrays(device).ascontiguousarray(expression(*operands[:-1]))

    def reference(xp: Any, *inputs: Any) -> Any:
        wide = [x if dtype.kind in "biu" else x.astype(complex if dtype.kind == "c" else float) for x in inputs]
        return xp.einsum(subscripts, *wide, optimize=order)

    def into_output(module: Any, *x: Any) -> None:
        module.einsum(subscripts, *x[:-1], out=x[-1].reshape(shape), optimize=order)

    matmul = _as_matmul(terms, result)
    peers = {
        "NumPy": matmul or into_output,
        "CuPy": matmul or (lambda cupy, *x: cupy.ascontiguousarray(cupy.einsum(subscripts, *x[:-1], optimize=order))),
        "opt_einsum": by_opt_einsum,
        "PyTorch": matmul or (lambda torch, *x: torch.einsum(subscripts, *x[:-1]).contiguous()),
        "pytblis": into_output,
        "JAX": lambda jnp, *x: jnp.einsum(subscripts, *x[:-1], optimize=path),
        "DaCe": _program(len(terms), f"out[:] = np.einsum({subscripts!r}, {{}}, optimize={len(terms) > 2})"),
    }
    is_pair = len(terms) == 2
    elements = math.prod(shape)
    flops = int(cost.opt_cost) * (4 if dtype.kind == "c" else 1)
    return Row(
        inputs=lambda rng: [random(rng, shape, dtype) for shape in shapes],
        reference=reference,
        ours=_program(len(terms), f"np.einsum({subscripts!r}, {{}}, out={'out' if shape else 'out[0, ...]'})"),
        peers=peers,
        yardstick=functools.partial(_equal_gemm, terms, result, sizes)
        if is_pair
        else lambda *arguments: functools.partial(by_opt_einsum, *arguments),
        counts=Counts(0, sum(map(math.prod, shapes)) * dtype.itemsize, elements * dtype.itemsize, flops, dtype.name),
    )


def random(rng: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Random numbers of both signs. Sums of positive numbers all look alike, and would hide a misplaced result."""
    if dtype.kind in "biu":
        return rng.integers(-3, 4, shape, np.int8).astype(dtype)
    if dtype.kind == "c":
        return (random(rng, shape, np.dtype(float)) + 1j * random(rng, shape, np.dtype(float))).astype(dtype)
    return (rng.random(shape, np.float64 if dtype.itemsize > 4 else np.float32) - 0.5).astype(dtype, copy=False)


def _program(operands: int, statement: str) -> Callable[..., Any]:
    """Make a function of that many operands and `out`, whose body is `statement` with the operands in its braces.

    Its source goes into `linecache`, where parsers find it.
    """
    names = ", ".join(f"x{position}" for position in range(operands))
    source, file = f"def row({names}, out):\n    {statement.format(names)}\n", f"<{statement}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    scope: dict[str, Any] = {"np": np, "__name__": __name__}
    exec(compile(source, file, "exec"), scope)
    function: Callable[..., Any] = scope["row"]
    return function


def _as_matmul(terms: list[str], result: str) -> Callable[..., Any] | None:
    """The contraction as a `matmul`, if it is one. A user would write that, and it is quicker than `einsum`."""
    summed = "".join(set(terms[0]) - set(result))
    if len(terms) != 2 or len(result) < 2 or len(summed) != 1:
        return None
    batch, m, n = result[:-2], result[-2], result[-1]
    lefts, rights = (batch + m + summed, batch + summed + m), (batch + summed + n, batch + n + summed)
    if terms[0] not in lefts or terms[1] not in rights:
        return None
    transposes_a, transposes_b = terms[0] == lefts[1], terms[1] == rights[1]
    return lambda xp, a, b, out: xp.matmul(
        a.swapaxes(-1, -2) if transposes_a else a, b.swapaxes(-1, -2) if transposes_b else b, out=out
    )


def _equal_gemm(terms: list[str], result: str, sizes: Mapping[str, int], xp: Any, *arrays: Any) -> Run:
    """The yardstick: one contiguous matmul, batched if need be, with the same fused extents and in the same memory."""
    a, b, c = map(set, (*terms, result))
    groups = (a & b & c, (a & c) - b, (b & c) - a, (a & b) - c)
    count, m, n, k = (math.prod(sizes[label] for label in group) for group in groups)
    shapes = [(count,) * (count > 1) + sides for sides in ((m, k), (k, n), (m, n))]
    left, right, out = (array.reshape(-1)[: math.prod(shape)].reshape(shape) for array, shape in zip(arrays, shapes))
    if xp is not np and count > 1 and out.dtype == np.float16 and (torch := _torch_with_gpu()):
        # CuPy would widen the batch to float32, which is too easy to beat.
        xp, (left, right, out) = torch, map(torch.from_dlpack, (left, right, out))
    return functools.partial(xp.matmul, left, right, out=out)


def _torch_with_gpu() -> Any:
    try:
        import torch
    except ImportError:
        return None
    return torch if torch.cuda.is_available() else None
