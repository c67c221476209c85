"""Mends the tasklets of `x op= y`, in which DaCe leaves both the types and the operator to C++."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

import dace
import numpy as np
from dace.frontend.python.preprocessing import ModuloConverter

from ..core import python_numbers

_FLOORED = (ast.Mod, ast.FloorDiv)


def mended(visit: Callable[..., Any], visitor: Any, statement: ast.AugAssign) -> None:
    """Parse the statement with DaCe's `visit`."""
    region = visitor.cfg_target
    before = region.number_of_nodes()
    visit(visitor, statement)
    for state in (block for block in region.nodes()[before:] if isinstance(block, dace.SDFGState)):
        for node in state.nodes():
            if isinstance(node, dace.nodes.Tasklet) and node.label.startswith("augassign"):
                _convert_operand(state, node)
                # C's `%` takes no floats, and keeps the sign of the dividend.
                node.code.code = [ModuloConverter().visit(line) for line in node.code.code]


def _convert_operand(state: dace.SDFGState, tasklet: dace.nodes.Tasklet) -> None:
    """C++ has no arithmetic between a complex number and most other types, and would divide a float32 as a double."""
    arrays = {edge.dst_conn: state.sdfg.arrays.get(edge.data.data) for edge in state.in_edges(tasklet)}
    dtype, operand = state.sdfg.arrays[state.out_edges(tasklet)[0].data.data].dtype, arrays.get("__in2")
    if type(dtype) is not dace.typeclass or (target := np.dtype(dtype.type)).kind not in "fc":
        return
    is_number = operand is None or python_numbers.example(operand) is not None
    is_foreign = target.kind == "c" and (operand is None or operand.dtype.type not in (target, np.finfo(target).dtype))
    for line in (x for statement in tasklet.code.code for x in ast.walk(statement) if isinstance(x, ast.Assign)):
        update = line.value
        if isinstance(update, ast.BinOp) and (is_foreign or (is_number and isinstance(update.op, _FLOORED))):
            update.right = ast.parse(f"dace.{target.name}({ast.unparse(update.right)})", mode="eval").body
