"""Prints a formula as C++. Each operation calls the function of the same name in scalar_operations.h."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import sympy

from ..ir.formulas import Apply, Constant, Formula, Leaf
from ..planning.dtypes import HALVES, accumulator
from ..planning.extents import Extent, is_fixed
from . import cpp

INCLUDE_LINE = f'#include "{Path(__file__).with_name("scalar_operations.h")}"'
NAMESPACE = "libnodes_scalar"

_CONVERSIONS = ("cast", "bitcast")
_TAKE_HALVES = (*_CONVERSIONS, "where", "nextafter", "spacing", "add", "subtract", "multiply")
# An expression with more characters is assigned to a variable, since compilers limit the depth of brackets.
_LONGEST_EXPRESSION = 200
_LARGEST_CONSTANT_POWER = 16  # For larger exponents, repeated products cost about as much as the general function.
_OF_SYMBOLS = {"Max": "maximum", "Min": "minimum", "int_floor": "floor_divide", "Mod": "remainder", "Abs": "absolute"}


def statements(formula: Formula, leaf: Callable[[Leaf], str], prefix: str = "__ln_v") -> tuple[list[str], str]:
    """Lines that define variables for the shared parts, and the expression for the result.

    `leaf` gives the text of each leaf that is not a constant. The names of the variables begin with `prefix`.
    """
    parts = parts_of(formula)
    uses = collections.Counter(id(x) for part in parts if isinstance(part, Apply) for x in part.arguments)
    lines: list[str] = []
    texts: dict[int, str] = {}
    for part in parts:
        if isinstance(part, Apply):
            if (number := _in_squared_magnitude(part)) is not None:
                text = _call("squared_magnitude", texts[id(number)])
            else:
                text = _applied(part, [texts[id(argument)] for argument in part.arguments])
            if uses[id(part)] > 1 or (part is not formula and len(text) > _LONGEST_EXPRESSION):
                name = f"{prefix}{len(lines)}"
                lines.append(f"const {cpp.ctype(part.dtype)} {name} = {text};")
                text = name
        elif isinstance(part, Constant):
            text = _constant(part.value)
        elif part.dtype.kind == "b":
            text = _call("loaded", leaf(part))
        else:  # C++ has several types for an integer of one width.
            text = f"{cpp.ctype(part.dtype)}({leaf(part)})" if part.dtype.kind in "iu" else leaf(part)
        texts[id(part)] = text
    return lines, texts[id(formula)]


def extent(value: Extent, names: Mapping[str, str] | None = None) -> str:
    """The C++ for a symbolic integer. `names` renames symbols. Quotients round down, where DaCe's would truncate."""
    if is_fixed(value):
        return _constant(np.int64(int(value)))
    if value.is_Symbol:
        return f"int64_t({(names or {}).get(value.name, value.name)})"
    value = cpp.printable(value)
    kind = type(value).__name__
    if value.is_Pow and value.exp.is_Integer and value.exp > 0:
        return f"({' * '.join([extent(value.base, names)] * int(value.exp))})"
    if (kind in ("Add", "Mul", "int_ceil") or kind in _OF_SYMBOLS) and not _has_fractions(value):
        terms = [extent(argument, names) for argument in value.args]
        if kind == "int_ceil":
            return f"(-{_call('floor_divide', f'-{terms[0]}', terms[1])})"
        if kind in ("Max", "Min"):
            return functools.reduce(functools.partial(_call, _OF_SYMBOLS[kind]), terms)
        if kind in _OF_SYMBOLS:
            return _call(_OF_SYMBOLS[kind], *terms)
        return f"({(' + ' if value.is_Add else ' * ').join(terms)})"
    renamed = {x: sympy.Symbol(names[x.name], integer=True) for x in value.free_symbols if names and x.name in names}
    return f"int64_t({cpp.index(value.xreplace(renamed))})"


def parts_of(formula: Formula) -> list[Formula]:
    """The subexpressions of a formula, each listed once and after its arguments.

    The walk is iterative, since a long sum is too deep for recursion.
    """
    found: dict[int, Formula] = {}
    pending = [formula]
    while pending:
        arguments = pending[-1].arguments if isinstance(pending[-1], Apply) else ()
        if missing := [argument for argument in arguments if id(argument) not in found]:
            pending += reversed(missing)
        else:
            part = pending.pop()
            found.setdefault(id(part), part)
    return list(found.values())


def _has_fractions(value: sympy.Expr) -> bool:
    return any(not number.is_Integer for number in value.atoms(sympy.Number))


def _applied(part: Apply, texts: Sequence[str]) -> str:
    if part.operation in _TAKE_HALVES:
        return _call(part.operation + f"<{cpp.ctype(part.dtype)}>" * (part.operation in _CONVERSIONS), *texts)
    widened = [_call("cast<float>", text) if x.dtype in HALVES else text for x, text in zip(part.arguments, texts)]
    if (halves := _halves_in_exponent(part)) is not None:
        text = _call(f"constant_power<{halves}>", widened[0])
    else:
        text = _call(part.operation, *widened)
    return text if accumulator(part.dtype) == part.dtype else _call(f"cast<{cpp.ctype(part.dtype)}>", text)


def _in_squared_magnitude(part: Apply) -> Formula | None:
    """The complex z if this part is `abs(z) ** 2`, which can be computed without a square root."""
    match part:
        case Apply("square", (Apply("absolute", (number,)),)) if number.dtype.kind == "c":
            return number
    return None


def _halves_in_exponent(part: Apply) -> int | None:
    """Twice the exponent of a real power that products and a square root can compute."""
    exponent = part.arguments[-1]
    if part.operation != "power" or accumulator(part.dtype).kind != "f" or not isinstance(exponent, Constant):
        return None
    halves = 2 * float(exponent.value.item())
    return int(halves) if halves.is_integer() and abs(halves) <= 2 * _LARGEST_CONSTANT_POWER else None


def _constant(value: np.generic) -> str:
    dtype, ctype = value.dtype, cpp.ctype(value.dtype)
    if isinstance(value, np.complexfloating):
        return f"{ctype}({_constant(value.real)}, {_constant(value.imag)})"
    if dtype.kind == "b":
        return "true" if value else "false"
    if dtype.kind in "iu":  # No signed literal holds the least int64, or the larger uint64s.
        return f"{ctype}({value if abs(value.item()) < 2**63 else f'{value.item() % 2**64}u'})"
    if dtype not in HALVES and np.isfinite(value) and (value != 0 or not np.signbit(value)):
        return f"{ctype}({value.item()!r})"
    bits = value.view(f"u{dtype.itemsize}")
    return _call(f"bitcast<{ctype}>", f"{cpp.ctype(bits.dtype)}({bits:#x}u)")


def _call(function: str, *arguments: str) -> str:
    return f"{NAMESPACE}::{function}({', '.join(arguments)})"
