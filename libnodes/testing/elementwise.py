"""The conformance matrix of `elementwise`: node x type x layout x fixed or symbolic size, and windows."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ..ir.formulas import BOOL, INDEX, Formula, Load, Position, cast, same_type, test, where
from ..nodes.arrangement import Arrangement
from ..nodes.elementwise import Elementwise
from ..nodes.indexing import Gather, Scatter
from ..nodes.node import Node
from ..planning.windows import Window
from .cases import USUAL_LAYOUTS, USUAL_TYPES, Array, Case, laid_out
from .windows import seen_through, through

_INDEX_TYPES = tuple(map(np.dtype, ("int64", "uint8", "int32", "uint64", "int8")))
_SHAPE = (2, 3, 4)

_Operands = Mapping[str, tuple[tuple[int, ...], np.dtype]]
_Kind = tuple[str, Callable[[], Node], _Operands, tuple[int, ...], Callable[..., Any]]


def elementwise_cases(dtypes: Iterable[Any] = USUAL_TYPES, nodes: Iterable[type] | None = None) -> list[Case]:
    """Cases for each node of `elementwise` in each layout and through windows, at fixed and at symbolic sizes.

    Args:
        dtypes: The element types to make cases for.
        nodes: The node classes to make cases for. By default it is all of them.
    """
    cases = []
    for dtype in map(np.dtype, dtypes):
        for turn, (layout, symbolic) in enumerate(itertools.product(USUAL_LAYOUTS, (False, True))):
            for label, make, inputs, shape, reference in _kinds(dtype, turn, symbolic):
                arrays = {x: laid_out(*inputs[x], layout, i, len(inputs) + 1) for i, x in enumerate(inputs)}
                output = arrays.get("_cin") or laid_out(shape, dtype, layout, len(inputs), len(inputs) + 1)
                name = f"{label}-{dtype}-{layout}-{'symbolic' if symbolic else 'fixed'}"
                prepare = _without_repeats if label == "Scatter" else None
                numbers = [x for x, array in {**arrays, "_c": output}.items() if not array.shape]
                node = functools.partial(_without_axes, make, numbers)
                cases.append(Case(name, node, arrays, {"_c": output}, reference, symbolic, prepare=prepare))
        for symbolic in (False, True):
            cases += [through(case, windows, symbolic) for case, windows in _windowed(dtype)]
    return [case for case in cases if nodes is None or type(case.node()) in nodes]


def _kinds(dtype: np.dtype, turn: int, symbolic: bool) -> Iterator[_Kind]:
    x, y, z = (Load(f"_x{position}", dtype) for position in range(3))
    stretched = _SHAPE[1:] if symbolic else (2, 1, 4)  # A symbolic extent never stretches.
    inputs: _Operands = {"_x0": (_SHAPE, dtype), "_x1": (stretched, dtype), "_x2": ((), dtype)}
    formula = same_type("add", same_type("multiply", x, y), z)
    yield "Elementwise(broadcast)", _elementwise(formula), inputs, _SHAPE, lambda a, b, c: a * b + c
    formula = where(test("less", Position(1), Position(2)), x, cast(Position(0), dtype))
    yield "Elementwise(positions)", _elementwise(formula), {"_x0": (_SHAPE, dtype)}, _SHAPE, _upper_triangles
    if turn < 2:
        formula = where(Load("_x1", BOOL), x, z)
        single = {"_x1": ((), BOOL), "_x0": ((), dtype), "_x2": ((), dtype)}
        yield "Elementwise(rank 0)", _elementwise(formula), single, (), np.where

    count, entries = ((1, (5,)), (2, (5, 6)), (3, (6,)), (1, ()))[turn // 2 % 4]
    indices = {f"_i{axis}": (entries, _INDEX_TYPES[(turn + axis) % 5]) for axis in range(count)}
    if count == 2 and not symbolic:
        indices["_i0"] = (5, 1), INDEX
    selected, whole = (*entries, *_SHAPE[count:]), (_SHAPE, dtype)
    yield "Gather", functools.partial(Gather, "gather", count), {"_a": whole, **indices}, selected, _gather
    inputs = {"_cin": whole, "_values": (selected[turn % 2 :], dtype), **indices}
    for operation in ("add", "maximum"):
        reference = functools.partial(_scatter, getattr(np, operation))
        yield f"Scatter({operation})", _combining(operation, dtype, count), inputs, _SHAPE, reference
    inputs = {"_cin": whole, "_values": (_SHAPE[turn % 2 :], dtype), "_i0": ((2,), INDEX)}
    yield "Scatter", functools.partial(Scatter, "scatter"), inputs, _SHAPE, functools.partial(_scatter, None)


def _windowed(dtype: np.dtype) -> Iterator[tuple[Case, dict[str, Window]]]:
    """Cases with their windows. Each output is also an input, so that the reference sees what is outside its window."""
    x, y = Load("_x0", dtype), Load("_x1", dtype)
    source, output, index = Array((4, 6), dtype, "F"), Array((5, 6), dtype), Array((2, 3), INDEX)
    add, written = _elementwise(same_type("add", x, y)), Window(27, (3, 4), (1, -6))

    def case(label: str, make: Any, inputs: Mapping[str, Array], compute: Any) -> Case:
        def reference(old: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
            result = old.copy()
            target = seen_through(result, written)
            target[...] = compute(target, *arrays)
            return result

        return Case(f"{label}-{dtype}", make, {"_cin": output, **inputs}, {"_c": output}, reference)

    for label, arrays, first, second in (
        ("apart", (source, source), Window(1, (3, 4), (5, 2)), Window(23, (3, 4), (0, -5))),
        ("in place", (output, source), written, Window(7, (), ())),
        ("overlapping", (output, output), Window(26, (3, 4), (1, -6)), Window(21, (4,), (1,))),
    ):
        windows = {"_x0": first, "_x1": second, "_c": written}
        yield case(f"Elementwise({label})", add, dict(zip(windows, arrays)), lambda _, a, b: a + b), windows
    windows = {"_a": Window(20, (5, 4), (-4, 1)), "_i0": Window(4, (3,), (-2,)), "_c": written}
    make = functools.partial(Gather, "gather")
    yield case("Gather", make, {"_a": output, "_i0": index}, lambda _, a, i: _gather(a, i)), windows
    windows = {"_values": Window(21, (6, 4), (-2, 1)), "_i0": Window(0, (6,), (1,)), "_c": written}
    inputs = {"_values": output, "_i0": index}
    yield case("Scatter(add)", _combining("add", dtype, 1), inputs, functools.partial(_scatter, np.add)), windows


def _without_axes(make: Callable[[], Node], connectors: Iterable[str]) -> Node:
    """Make a node that treats these operands as having rank 0. In the graph each is an array of one element."""
    node = make()
    node.arrangements = dict.fromkeys(connectors, Arrangement(()))
    return node


def _elementwise(formula: Formula) -> Callable[[], Node]:
    return functools.partial(Elementwise, "elementwise", formula)


def _combining(operation: str, dtype: np.dtype, indices: int) -> Callable[[], Node]:
    return functools.partial(
        Scatter, "scatter", same_type(operation, Load("_c", dtype), Load("_values", dtype)), indices
    )


def _upper_triangles(a: np.ndarray) -> np.ndarray:
    first, row, column = np.indices(a.shape)
    return np.where(row < column, a, first.astype(a.dtype))


def _without_repeats(old: np.ndarray, values: np.ndarray, index: np.ndarray) -> None:
    """Make the indices distinct, since on a GPU any of several writes to one element may win."""
    index[...] = -1, 0


def _entries(shape: tuple[int, ...], indices: tuple[np.ndarray, ...]) -> Iterator[tuple[Any, Any]]:
    """Each point of the indices whose entry is in bounds, with that entry."""
    spread = np.broadcast_arrays(*indices)
    for point in np.ndindex(spread[0].shape):
        entry = tuple(int(index[point]) for index in spread)
        if all(-size <= position < size for position, size in zip(entry, shape)):
            yield point, entry


def _gather(a: np.ndarray, *indices: np.ndarray) -> np.ndarray:
    result = np.zeros(np.broadcast(*indices).shape + a.shape[len(indices) :], a.dtype)
    for point, entry in _entries(a.shape, indices):
        result[point] = a[entry]
    return result


def _scatter(combine: Any, old: np.ndarray, values: np.ndarray, *indices: np.ndarray) -> np.ndarray:
    result, values = old.copy(), np.broadcast_to(values, np.broadcast(*indices).shape + old.shape[len(indices) :])
    for point, entry in _entries(old.shape, indices):
        result[entry] = combine(result[entry], values[point]) if combine else values[point]
    return result
