"""Patches of DaCe's symbolic expressions and subsets."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence
from typing import Any

import dace
import sympy
from dace.codegen.cppunparse import pyexpr2cpp

from ..sdfg import cpp, flat_views
from . import hooks

_STRING_OR_WORD = re.compile(r'"(?:\\.|[^"\\])*"|\w+')


@hooks.hook("printed division")
def _round_ceilings_up(rewrite: Callable[..., Any], expression: Any) -> Any:
    """Round the length of a stepped slice up. DaCe rounds it down, and allocates or copies too little."""
    expression = rewrite(expression)
    is_extent = isinstance(expression, sympy.Expr) and all(symbol.is_integer for symbol in expression.free_symbols)
    return cpp.printable(expression) if is_extent and not expression.has(sympy.Float) else expression


@hooks.hook("propagation")
def _anywhere_in_the_view(
    propagate: Callable[..., Any], memlets: Sequence[Any], arr: Any, *args: Any, **kwargs: Any
) -> Any:
    """Let an access to a flat view cover the whole view.

    DaCe cannot bound a sum of terms, or a stride of unknown sign.
    """
    name = memlets[0].data if memlets else None
    if not name or not name.startswith(flat_views.PREFIX):
        return propagate(memlets, arr, *args, **kwargs)
    return dace.Memlet(data=name, subset=dace.subsets.Range.from_array(arr), dynamic=True, wcr=memlets[0].wcr)


@hooks.hook("replacement in code")
def _in_place(replace: Callable[..., None], block: Any, values: Any, node: Any = None, sdfg: Any = None) -> None:
    """Substitute symbols inside our checks. DaCe would declare each symbol before the code, and again at each pass."""
    if not cpp.is_ours(node) or not node.label.endswith("check_shapes") or block is not node.code:
        return replace(block, values, node, sdfg)
    used = set(_STRING_OR_WORD.findall(block.code)) - node.ignored_symbols
    new = {name: str(value) for name, value in values.items() if name in used}
    block.code = _STRING_OR_WORD.sub(lambda x: f"({pyexpr2cpp(new[x[0]])})" if x[0] in new else x[0], block.code)
    brought = {x.id for value in new.values() for x in ast.walk(ast.parse(value)) if isinstance(x, ast.Name)}
    node.ignored_symbols = (node.ignored_symbols | set(new)) - brought
    return None
