"""Under `jit` a scalar variable may change its type, as after `total = 0`. DaCe keeps the first one, and truncates."""

from __future__ import annotations

import ast
import numbers
from typing import Any

import dace
import numpy as np

from ....planning.dtypes import can_cast
from ....sdfg import cpp
from ..core import python_numbers
from ..core.program import Program


def spelt_out(program: Program, statement: ast.stmt) -> ast.stmt:
    """`s += x` as `s = s + x`, which it means for a scalar."""
    if not isinstance(statement, ast.AugAssign) or variable(program, statement.target) is None:
        return statement
    assert isinstance(statement.target, ast.Name)
    value = ast.BinOp(ast.Name(statement.target.id, ast.Load()), statement.op, statement.value)
    assignment = ast.fix_missing_locations(ast.copy_location(ast.Assign([statement.target], value), statement))
    body = program.visitor.program_ast.body
    if statement in body:
        body[body.index(statement)] = assignment
    return assignment


def widen(program: Program, assignment: Any) -> None:
    """Let a variable hold what a loop or a branch assigns to it, if nothing so far relies on its narrower type."""
    name = variable(program, assignment.targets[0])
    if name is None:
        return
    sdfg = program.sdfg
    value = program.right_side(assignment)
    if isinstance(value, str) and value in sdfg.arrays:
        dtype = sdfg.arrays[value].dtype
    elif isinstance(value, numbers.Complex):
        dtype = cpp.typeclass(np.asarray(value).dtype)
    else:
        return
    held = sdfg.arrays[name].dtype
    gains_bits = _is_wider(dtype, held) and isinstance(value, str) and _is_from_wider_data(sdfg, value, held)
    if _rank(dtype) <= _rank(held) and not gains_bits:
        return
    derived = [
        sdfg.arrays[write.data.data].dtype
        for state in sdfg.states()
        for node in state.data_nodes()
        if node.data == name
        for read in state.out_edges(node)
        for write in state.out_edges(state.memlet_path(read)[-1].dst)
        if write.data.data not in (None, name)
    ]
    is_relied_on = held in derived if gains_bits else any(0 < _rank(found) < _rank(dtype) for found in derived)
    if is_relied_on or not sdfg.arrays[name].transient:
        old, new = held.to_string(), dtype.to_string()
        raise TypeError(
            f"{assignment.targets[0].id} changes from {old} to {new} in a loop or a branch; start it as {new}"
        )
    _retype(sdfg, name, dtype)


def _retype(sdfg: dace.SDFG, name: str, dtype: dace.typeclass) -> None:
    """A copy cannot convert and a node computes in its output's type, so these keep a scalar of the old one."""
    accesses = [(state, node) for state in sdfg.states() for node in state.data_nodes() if node.data == name]
    for state, node in accesses:
        for edge in state.in_edges(node):
            if isinstance(edge.src, dace.nodes.AccessNode | dace.nodes.LibraryNode) and not edge.data.is_empty():
                old = sdfg.add_datadesc(name, sdfg.arrays[name].clone(), find_new_name=True)
                edge.data.data = old if edge.data.data == name else edge.data.data
                narrow, cast = state.add_access(old), state.add_tasklet("widen", {"__x"}, {"__y"}, "__y = __x")
                state.remove_edge(edge)
                state.add_edge(edge.src, edge.src_conn, narrow, None, edge.data)
                state.add_edge(narrow, None, cast, "__x", dace.Memlet(f"{old}[0]"))
                state.add_edge(cast, "__y", node, None, dace.Memlet(f"{name}[0]"))
    sdfg.arrays[name].dtype = dtype


def variable(program: Program, target: ast.expr) -> str | None:
    """The scalar that a name stands for, unless its type is declared or a map's iterations may share it."""
    visitor = program.visitor
    if not isinstance(target, ast.Name) or visitor.map_symbols or target.id in visitor.annotated_types:
        return None
    name = program.bound_to(target.id)
    return name if isinstance(name, str) and type(program.sdfg.arrays.get(name)) is dace.data.Scalar else None


def _is_wider(dtype: dace.typeclass, other: dace.typeclass) -> bool:
    """Within one kind, as int64 is than int32."""
    return _rank(dtype) == _rank(other) and dtype != other and can_cast(other.as_numpy_dtype(), dtype.as_numpy_dtype())


def _is_from_wider_data(sdfg: dace.SDFG, name: str, held: dace.typeclass) -> bool:
    """Whether it is wide in NumPy too, and not only because DaCe keeps a Python number in 64 bits."""
    names = [name]
    for name in names:
        data = sdfg.arrays[name]
        if python_numbers.example(data) is not None or can_cast(data.dtype.as_numpy_dtype(), held.as_numpy_dtype()):
            continue
        if not data.transient or not isinstance(data, dace.data.Scalar):
            return True
        for state in sdfg.states():
            for writer in (x for node in state.data_nodes() if node.data == name for x in state.predecessors(node)):
                if isinstance(writer, dace.nodes.LibraryNode):
                    return True
                is_copy = isinstance(writer, dace.nodes.AccessNode)
                sources = {writer.data} if is_copy else {edge.data.data for edge in state.in_edges(writer)}
                names += sources - {None, *names}
    return False


def _rank(dtype: dace.typeclass) -> int:
    return {"b": 0, "i": 1, "u": 1, "c": 3}.get(np.dtype(dtype.as_numpy_dtype()).kind, 2)
