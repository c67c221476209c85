"""Keeps the sizes and offsets that DaCe prints around our nodes right."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import dace
import sympy

from .. import dace_hooks
from .cpp import has_our_code, printable


@dace_hooks.hook("code generator")
def _widen_first(initialize: Callable[..., None], generator: Any, sdfg: dace.SDFG) -> None:
    if has_our_code(sdfg):
        widen_symbols(sdfg)
    initialize(generator, sdfg)


def widen_symbols(sdfg: dace.SDFG) -> None:
    """DaCe's symbols have 32 bits by default, and so has its arithmetic on them."""
    for nested, name in narrow_sizes(sdfg):
        nested.symbols[name] = dace.int64


def narrow_sizes(sdfg: dace.SDFG) -> list[tuple[dace.SDFG, str]]:
    sizes = {str(symbol) for _, _, array in sdfg.arrays_recursive() for symbol in array.free_symbols}
    return [(x, name) for x in sdfg.all_sdfgs_recursive() for name in sizes if x.symbols.get(name) == dace.int32]


@dace_hooks.hook("printed division")
def _mend_ceilings(mend: Callable[..., Any], expression: Any) -> Any:
    """Or a result that has the length of a slice with a step would be allocated, or copied, too small."""
    expression = mend(expression)
    is_extent = isinstance(expression, sympy.Expr) and all(symbol.is_integer for symbol in expression.free_symbols)
    return printable(expression) if is_extent and not expression.has(sympy.Float) else expression
