"""Patches of DaCe's symbolic expressions and subsets."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any

import dace
import sympy
from dace.codegen.cppunparse import pyexpr2cpp
from dace.sdfg.replace import declared_ctype

from ..sdfg import cpp, flat_views
from ..transformations.from_ir.tasklets import Meaning
from . import hooks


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


@hooks.hook("promotable scalars")
def _not_from_our_code(find: Callable[..., set[str]], sdfg: Any, *args: Any, **kwargs: Any) -> set[str]:
    """Keep the scalars that our C++ writes. DaCe would read that code as Python, and take `false` for a symbol."""
    if not (found := find(sdfg, *args, **kwargs)):
        return found
    edges = (edge for state in sdfg.states() for edge in state.edges() if _is_our_cpp(edge.src))
    return found - {edge.data.data for edge in edges}


def _is_our_cpp(node: Any) -> bool:
    return cpp.is_ours(node) and node.language is dace.Language.CPP


@hooks.hook("replacement in code")
def _in_a_new_scope(replace: Callable[..., None], block: Any, values: Any, node: Any = None, sdfg: Any = None) -> None:
    """Replace the symbols of our C++ tasklets all at once, by defining them in a scope around the code.

    DaCe defines them in the code's own scope, so that a second replacement does not compile. It also takes a word of
    an included path for a symbol.
    """
    if not _is_our_cpp(node):
        return replace(block, values, node, sdfg)
    if block is not node.code:
        return None if block is node.code_global else replace(block, values, node, sdfg)
    used = cpp.words_of(block.code) - node.ignored_symbols
    if new := {name: str(value) for name, value in values.items() if name in used and str(value) != name}:
        meaning = Meaning.of(node)
        # All values are computed before any name is hidden, since a value may use the name that it replaces.
        computed = (f"const {declared_ctype(x, sdfg) or 'auto'} __ln_new_{x} = {pyexpr2cpp(new[x])};" for x in new)
        named = (f"const auto {name} = __ln_new_{name};" for name in new)
        block.code = "\n".join(["{", *computed, "{", *named, "{", block.code, "}", "}", "}"])
        symbols = (used - new.keys()).union(*map(_variables_in, new.values()))
        node.ignored_symbols = cpp.words_of(block.code) - symbols
        if meaning:
            node.libnodes_meaning = meaning.substituted(new, block.code)
    return None


def _variables_in(value: str) -> set[str]:
    parts = list(ast.walk(ast.parse(value.strip())))
    callees = [part.func for part in parts if isinstance(part, ast.Call)]
    return {part.id for part in parts if isinstance(part, ast.Name) and part not in callees}
