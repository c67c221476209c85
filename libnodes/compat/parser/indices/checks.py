"""Keeps a run-time check right when DaCe replaces a symbol in it, as it does with one that stands for an index."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from typing import Any

from dace.codegen.cppunparse import pyexpr2cpp

from ....sdfg import cpp
from ... import hooks

_STRING_OR_WORD = re.compile(r'"(?:\\.|[^"\\])*"|\w+')


@hooks.hook("replacement in code")
def _in_place(replace: Callable[..., None], block: Any, values: Any, node: Any = None, sdfg: Any = None) -> None:
    """DaCe would declare the symbol in front of the code, and once more at each later pass."""
    if not cpp.is_ours(node) or not node.label.endswith("check_shapes") or block is not node.code:
        return replace(block, values, node, sdfg)
    used = set(_STRING_OR_WORD.findall(block.code)) - node.ignored_symbols
    new = {name: str(value) for name, value in values.items() if name in used}
    block.code = _STRING_OR_WORD.sub(lambda x: f"({pyexpr2cpp(new[x[0]])})" if x[0] in new else x[0], block.code)
    brought = {x.id for value in new.values() for x in ast.walk(ast.parse(value)) if isinstance(x, ast.Name)}
    node.ignored_symbols = (node.ignored_symbols | set(new)) - brought
    return None
