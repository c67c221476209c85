"""DaCe's symbolic expressions and subsets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import dace
import sympy

from ..sdfg import flat_views
from ..sdfg.cpp import printable
from . import hooks


@hooks.hook("printed division")
def _mend_ceilings(mend: Callable[..., Any], expression: Any) -> Any:
    """Or a result that has the length of a slice with a step would be allocated, or copied, too small."""
    expression = mend(expression)
    is_extent = isinstance(expression, sympy.Expr) and all(symbol.is_integer for symbol in expression.free_symbols)
    return printable(expression) if is_extent and not expression.has(sympy.Float) else expression


@hooks.hook("propagation")
def _anywhere_in_the_view(
    propagate: Callable[..., Any], memlets: Sequence[Any], arr: Any, *args: Any, **kwargs: Any
) -> Any:
    """DaCe cannot bound an index that has several terms, or a stride of unknown sign."""
    name = memlets[0].data if memlets else None
    if not name or not name.startswith(flat_views.PREFIX):
        return propagate(memlets, arr, *args, **kwargs)
    return dace.Memlet(data=name, subset=dace.subsets.Range.from_array(arr), dynamic=True, wcr=memlets[0].wcr)
