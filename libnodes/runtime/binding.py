"""Derives the device and the values of the symbols from the arrays of a call."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

import sympy

from ..planning.extents import Extent, is_fixed, substitute
from ..sdfg.operand import GPU_STORAGE
from . import values


def device(arrays: Mapping[str, Any], declared: Mapping[str, Any]) -> int | None:
    """The GPU that all the arrays are on, or None for the host. An array without axes follows the others."""
    devices = {name: values.device_of(array) for name, array in arrays.items() if array.ndim}
    if len(set(devices.values())) > 1:
        places = {name: "the host" if number is None else f"GPU {number}" for name, number in devices.items()}
        listed = ", ".join(f"{name} is on {place}" for name, place in places.items())
        raise ValueError(f"all arrays must be on one device, but {listed}")
    numbers = (values.device_of(array) for array in arrays.values() if values.is_on_gpu(array))
    found = next(iter(devices.values()), next(numbers, None))
    for name in arrays:
        if getattr(declared.get(name), "storage", None) in GPU_STORAGE and found is None:
            raise ValueError(f"argument {name} is on the host, but is declared in GPU memory")
    return found


def require_known(named: Iterable[str], symbols: Container[str], function: str) -> None:
    """Raise Python's usual TypeError for a keyword that names no symbol."""
    for name in named:
        if name not in symbols:
            raise TypeError(f"{function}() got an unexpected keyword argument {name!r}")


def symbol_values(
    declared: Mapping[str, Any], arrays: Mapping[str, Any], named: Mapping[str, Any], where: Callable[[str], str]
) -> dict[str, Any]:
    """Solve for each symbol from the shapes and strides. `where` gives the start of a message about an argument."""
    symbols = dict(named)
    equations = [pair for name, array in arrays.items() for pair in zip(declared[name].shape, array.shape)]
    for name, array in arrays.items():
        equations += [
            (s, max(0, t // array.itemsize))
            for s, t in zip(declared[name].strides, array.strides)
            if _is_own_stride(s, equations)
        ]
    # Plain symbols come first. The second pass solves an extent such as M + N once one of its symbols is known.
    equations.sort(key=lambda pair: not isinstance(pair[0], sympy.Symbol))
    for expression, value in equations * 2:
        rest = substitute(expression, symbols)
        if not is_fixed(rest) and len(rest.free_symbols) == 1:
            (symbol,) = rest.free_symbols
            with contextlib.suppress(NotImplementedError):
                solutions = [value] if rest == symbol else sympy.solve(rest - value, symbol)
                symbols.update((symbol.name, int(x)) for x in solutions if is_fixed(x) and x >= 0)
    for name, array in arrays.items():
        shape = tuple(substitute(extent, symbols) for extent in declared[name].shape)
        if shape != array.shape:
            here = f", which is {shape} in this call" if shape != declared[name].shape else ""
            fault = f"has the shape {array.shape}, but is declared as {declared[name].shape}{here}"
            raise ValueError(f"{where(name)}: argument {name} {fault}")
    return symbols


def _is_own_stride(stride: Extent, equations: Sequence[tuple[Extent, int]]) -> bool:
    """Whether a stride is a symbol that no extent determines."""
    return isinstance(stride, sympy.Symbol) and not any(stride in sympy.sympify(e).free_symbols for e, _ in equations)
