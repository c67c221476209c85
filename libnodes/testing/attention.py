"""The conformance matrix of `attention`: kind of score x type x shape x layout x fixed or symbolic size."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np

from ..ir.formulas import BOOL, INDEX, Constant, Formula, Load, Position, cast, integer, same_type, test
from ..nodes.attention import Attention
from ..planning.attention import MAXIMUM, PRODUCT, TOTAL
from ..planning.dtypes import REAL_FLOATS, accumulator
from .cases import Array, Case, laid_out

_LAYOUTS = ("CCC", "FCF", "CCC", "gaps", "CCC", "steps", "reversed")
#: The rows, the keys, and the widths of the keys and of the values. A half type's libraries want multiples of 8.
_SIZES = ((150, 210, 16, 24), (1, 300, 32, 16), (70, 37, 5, 7), (130, 130, 64, 64), (3, 45, 9, 33))
_BATCH = (2, 3)
_REAL = np.dtype(np.float64)


@dataclass(frozen=True)
class _Kind:
    name: str
    score: Formula
    #: The scores, from the product, the positions of the rows and of the keys, and the further operands.
    reference: Callable[..., Any]
    operands: Mapping[str, tuple[tuple[int, ...], np.dtype]] = field(default_factory=dict)
    prepare: Callable[..., None] = lambda *arrays: None
    is_shifted: bool = True  # Whether the softmax subtracts the maximum.


def attention_cases(dtypes: Iterable[Any] = REAL_FLOATS) -> list[Case]:
    """Cases for each kind of score at each size, which rotate through the layouts and shared key heads.

    Args:
        dtypes: The element types to make cases for.
    """
    cases = []
    for dtype, (turn, (rows, keys, depth, width)) in itertools.product(map(np.dtype, dtypes), enumerate(_SIZES)):
        for number, kind in enumerate(_kinds(dtype, rows, keys), turn):
            layout, symbolic = _LAYOUTS[number % len(_LAYOUTS)], number % 2 == 1
            heads = (_BATCH[0], 1) if number % 3 == 1 else _BATCH
            matrices = {"_q": (*_BATCH, rows, depth), "_k": (*heads, keys, depth), "_v": (*heads, keys, width)}
            operands = {name: (shape, dtype) for name, shape in matrices.items()} | dict(kind.operands)
            count = len(operands) + 1
            inputs = {name: _array(x[0], x[1], layout, i, count) for i, (name, x) in enumerate(operands.items())}
            output = _array((*_BATCH, rows, width), kind.score.dtype, layout, count - 1, count)
            name = f"Attention({kind.name})-{dtype}-{rows}x{keys}-{layout}-{'symbolic' if symbolic else 'fixed'}"
            node = functools.partial(Attention, "attention", kind.score, None if kind.is_shifted else _unshifted(dtype))
            roundings = 8 * float(ml_dtypes.finfo(dtype).eps) / float(ml_dtypes.finfo(kind.score.dtype).eps)
            options: Any = {"prepare": functools.partial(_prepare, kind), "has_fixed_units": True}
            options["roundings"] = roundings * (4 if dtype == accumulator(dtype) else 1)
            cases.append(
                Case(name, node, inputs, {"_c": output}, functools.partial(_attend, kind), symbolic, **options)
            )
    return cases


def _array(shape: tuple[int, ...], dtype: np.dtype, layout: str, position: int, count: int) -> Array:
    return laid_out(shape, dtype, layout, position, count) if shape else Array((), dtype)


def _prepare(kind: _Kind, q: np.ndarray, *others: np.ndarray) -> None:
    q[...] = q.astype(np.float64) / 8  # The products stay exact, and no weight swamps the others.
    kind.prepare(q, *others)


def _attend(kind: _Kind, q: np.ndarray, k: np.ndarray, v: np.ndarray, *operands: np.ndarray) -> np.ndarray:
    i, j = np.indices((q.shape[-2], k.shape[-2]), sparse=True)
    with np.errstate(all="ignore"):
        scores = kind.reference(q @ k.mT, i, j, *operands).astype(np.float64)
        terms = np.exp(scores - scores.max(-1, keepdims=True) * kind.is_shifted)
        return np.asarray(terms / terms.sum(-1, keepdims=True) @ v)


def _unshifted(dtype: np.dtype) -> Formula:
    """The `factor` of a softmax that does not subtract the maximum."""
    greatest = same_type("exp", cast(Load(MAXIMUM, dtype), wide := accumulator(dtype)))
    return same_type("divide", greatest, same_type("multiply", Load(TOTAL, wide), greatest))


def _kinds(dtype: np.dtype, rows: int, keys: int) -> Iterator[_Kind]:
    number = functools.partial(Constant.of, dtype=dtype)
    product, gap = Load(PRODUCT, dtype), same_type("subtract", Position(3), Position(2))
    scaled, far = same_type("multiply", product, number(0.25)), -np.inf
    least = number(ml_dtypes.finfo(dtype).min)

    def hidden(visible: Formula, fill: Formula) -> Formula:
        return same_type("where", visible, scaled, fill)

    def up_to(offset: int) -> Formula:
        return test("less_equal", gap, integer(offset))

    yield _Kind("scaled", scaled, lambda s, i, j: s / 4)
    causal = hidden(up_to(0), number(far)), lambda s, i, j: np.where(j <= i, s / 4, far)
    yield _Kind("causal", *causal)
    shift = keys - rows  # With more rows than keys, the first are wholly hidden.
    yield _Kind("aligned", hidden(up_to(shift), number(far)), lambda s, i, j: np.where(j - i <= shift, s / 4, far))
    yield _Kind("finite fill", hidden(up_to(-2), least), lambda s, i, j: np.where(j - i <= -2, s / 4, -1e30))
    added = same_type("add", scaled, same_type("where", up_to(1), number(0), number(far)))
    additive = added, lambda s, i, j: s / 4 + np.where(j - i <= 1, 0, far)
    yield _Kind("additive", *additive)

    def widen(q: np.ndarray, k: np.ndarray, v: np.ndarray, width: np.ndarray) -> None:
        width[...] = 20

    near = test("logical_and", up_to(0), test("less", same_type("negative", gap), Load("_width", INDEX)))
    window = hidden(near, number(far)), lambda s, i, j, w: np.where((j <= i) & (i - j < w), s / 4, far)
    yield _Kind("window", *window, {"_width": ((), INDEX)}, widen)

    def hide_a_row(q: np.ndarray, k: np.ndarray, v: np.ndarray, mask: np.ndarray) -> None:
        mask[0, :, -1], mask[1, ..., keys // 2 :] = False, False

    mask = {"_mask": ((_BATCH[0], 1, rows, keys), BOOL)}
    masked = hidden(Load("_mask", BOOL), least), lambda s, i, j, m: np.where(m, s / 4, -1e30)
    yield _Kind("mask", *masked, mask, hide_a_row)
    padded = same_type("where", Load("_mask", BOOL), number(far), scaled)
    padding = {"_mask": ((_BATCH[0], 1, 1, keys), BOOL)}
    yield _Kind("padding", padded, lambda s, i, j, m: np.where(m, far, s / 4), padding)
    bias = {"_bias": ((_BATCH[1], rows, keys), dtype)}
    yield _Kind("bias", same_type("add", scaled, Load("_bias", dtype)), lambda s, i, j, b: s / 4 + b, bias)

    capped = same_type("multiply", same_type("tanh", scaled), number(2))
    yield _Kind("capped", capped, lambda s, i, j: 2 * np.tanh(s / 4))
    distance = same_type("multiply", same_type("absolute", gap), Position(1))
    sloped = same_type(
        "subtract", scaled, cast(same_type("divide", cast(distance, _REAL), Constant.of(8, _REAL)), dtype)
    )
    if dtype == accumulator(dtype):  # A half type would round the scores coarsely.
        yield _Kind("sloped", sloped, lambda s, i, j: s / 4 - abs(j - i) * np.arange(_BATCH[1])[:, None, None] / 8)
    promoted = same_type("divide", cast(product, _REAL), Constant.of(3, _REAL))
    promoted = same_type("where", up_to(-1), promoted, Constant.of(-1e300, _REAL))
    yield _Kind("promoted", promoted, lambda s, i, j: np.where(j < i, s.astype(_REAL) / 3, -1e300))
    strict = hidden(up_to(-1), least), lambda s, i, j: np.where(j < i, s / 4, -1e30)
    yield _Kind("unshifted", *strict, is_shifted=False)

    def spoil(q: np.ndarray, k: np.ndarray, v: np.ndarray) -> None:
        v[0, 0, -1, 1], v[0, -1, -2, 2], k[1, 0, -1, 0], q[1, -1, 0, 0] = np.nan, np.inf, np.nan, np.nan

    yield _Kind("causal with NaN", *causal, prepare=spoil)
    yield _Kind("additive with NaN", *additive, prepare=spoil)
