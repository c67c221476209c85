"""The conformance matrix of `fusion`: kind of region x type x layout x fixed or symbolic size."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import dace
import numpy as np

from ..ir.formulas import BOOL, INDEX, Load, Position, cast, same_type
from ..ir.stages import Stage
from ..nodes.fused import Fused
from ..nodes.fused_select import FusedSelect
from ..planning.traversal import Reducer, result_type
from .cases import USUAL_LAYOUTS, USUAL_TYPES, Case, laid_out

_SHAPE = (2, 7, 20)  # An axis that is always unrolled, one that may be, and one that never is.
_REDUCERS: tuple[Reducer, ...] = ("sum", "max", "argmin", "any", "min", "count_nonzero", "argmax", "all")

_Inputs = Mapping[str, tuple[tuple[int, ...], np.dtype]]
_Kind = tuple[str, _Inputs, Sequence[Stage], Sequence[str], Callable[..., Any]]


def fusion_cases(dtypes: Iterable[Any] = USUAL_TYPES) -> list[Case]:
    """Cases for each kind of fused region in each layout, at fixed and at symbolic sizes.

    Args:
        dtypes: The element types to make cases for.
    """
    cases = []
    for dtype in map(np.dtype, dtypes):
        for turn, (layout, symbolic) in enumerate(itertools.product(USUAL_LAYOUTS, (False, True))):
            for label, inputs, stages, results, reference in _kinds(dtype, turn):
                outputs = {x.name: (_spanning(x.axes), x.dtype) for x in stages if x.name in results}
                operands = {**inputs, **outputs}
                arrays = {x: laid_out(*operands[x], layout, i, len(operands)) for i, x in enumerate(operands)}
                name = f"Fused({label})-{dtype}-{layout}-{'symbolic' if symbolic else 'fixed'}"
                sizes = {f"extent{n}": n for n in _SHAPE} if symbolic else {}
                node = functools.partial(Fused, "fused", tuple(map(dace.symbol, sizes)) or _SHAPE, stages, results)
                read, written = ({x: arrays[x] for x in names} for names in (inputs, outputs))
                cases.append(Case(name, node, read, written, reference, symbolic, sizes, has_fixed_units=True))
            cases.append(_selection(dtype, layout, symbolic, capacity=(50, 300)[turn // 2 % 2]))
    return cases


def _selection(dtype: np.dtype, layout: str, symbolic: bool, capacity: int) -> Case:
    """A case of FusedSelect. The mask selects about 80 items, and the output has room for `capacity`."""
    operands = {"_mask": (_SHAPE, BOOL), "_x": (_SHAPE, dtype), "_y": (_spanning((0, 2)), dtype)}
    inputs = {x: laid_out(*operands[x], layout, i, 4) for i, x in enumerate(operands)}
    product = same_type("multiply", Load("_x", dtype), Load("_y", dtype))
    node = functools.partial(FusedSelect, "fused", same_type("add", product, cast(Position(1), dtype)))

    def reference(mask: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.asarray((x * y + np.arange(_SHAPE[1]).astype(x.dtype)[:, None])[mask][:capacity])

    name = f"FusedSelect-{dtype}-{layout}-{'symbolic' if symbolic else 'fixed'}"
    outputs = {"_c": laid_out((capacity,), dtype, layout, 3, 4)}
    return Case(name, node, inputs, outputs, reference, symbolic, has_fixed_units=True)


def _spanning(axes: Sequence[int]) -> tuple[int, ...]:
    """The shape with these axes of `_SHAPE`, and the extent 1 along the others."""
    return tuple(extent if axis in axes else 1 for axis, extent in enumerate(_SHAPE))


def _kinds(dtype: np.dtype, turn: int) -> Iterator[_Kind]:
    """The kinds of region. `turn` rotates the reducer and the axis, so that each meets every type and most layouts."""
    axis, reducer = turn % 3, _REDUCERS[turn % len(_REDUCERS)]
    every, kept = (0, 1, 2), tuple(other for other in range(3) if other != axis)
    x, y, wide = Load("_x", dtype), Load("_y", dtype), result_type("sum", dtype)
    both = {"_x": (_SHAPE, dtype), "_y": (_spanning((1, 2)), dtype)}

    top = Stage("_top", x, kept, "max", (axis,))
    shifted = Stage("_c", same_type("add", same_type("multiply", Load("_top", dtype), y), x), every)
    yield "rows", both, [top, shifted], ["_c"], lambda a, b: a.max(axis, keepdims=True) * b + a

    product = Stage("_product", same_type("multiply", x, y), every)
    total = Stage("_total", Load("_product", dtype), (), "sum", every, wide)
    other = Stage("_other", Load("_product", dtype), kept, reducer, (axis,), result_type(reducer, dtype))

    def several(a: np.ndarray, b: np.ndarray) -> tuple[Any, ...]:
        return (a * b).sum(keepdims=True), getattr(np, reducer)(a * b, axis=axis, keepdims=True)

    yield f"sum and {reducer}", both, [product, total, other], ["_total", "_other"], several

    apart = {"_x": (_spanning((0, 2)), dtype), "_y": both["_y"]}
    inner = Stage("_inner", same_type("maximum", x, y), (0, 1), "sum", (2,), wide)
    place = Stage("_c", same_type("add", Load("_inner", wide), cast(Position(1), wide)), (0,), "argmax", (1,), INDEX)

    def nested(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        sums = np.maximum(a, b).sum(axis=2, keepdims=True) + np.arange(_SHAPE[1])[:, None]
        return np.asarray(sums.argmax(axis=1, keepdims=True))

    yield "nested", apart, [inner, place], ["_c"], nested

    running = Stage("_running", product.formula, every, "sum", result=wide, scanned=(axis,))
    peak = Stage("_c", Load("_running", wide), kept, "max", (axis,))
    yield "scan", both, [running, peak], ["_c"], lambda a, b: np.cumsum(a * b, axis).max(axis, keepdims=True)

    indexed = {"_x": ((3, *_spanning((2,))), dtype), "_i": (_spanning((0, 1)), INDEX)}
    rows = Stage("_rows", x, every, indices=(Load("_i", INDEX),))
    least = Stage("_c", Load("_rows", dtype), kept, "min", (axis,))

    def gathered(a: np.ndarray, i: np.ndarray) -> np.ndarray:
        found = np.where((i >= -3) & (i < 3), a[i[..., 0] % 3, 0, 0], np.zeros((), a.dtype))
        return np.asarray(found.min(axis, keepdims=True))

    yield "gather", indexed, [rows, least], ["_c"], gathered
