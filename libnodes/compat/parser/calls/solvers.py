"""NumPy's solve, inv and cholesky."""

from __future__ import annotations

from typing import Any

from ....nodes.solvers import Cholesky, Inv, Solve, Solver
from ....planning.systems import result_shape, result_type
from ..core.program import Program, Value
from ..core.spellings import as_flag, spells


def _apply(program: Program, node: Solver, *operands: Any) -> Value:
    values = [program.unconjugated(operand) for operand in operands]
    shape = result_shape(*(value.shape for value in values))
    return program.apply(node, values, shape, result_type(value.dtype for value in values))


@spells("linalg.solve")
def solve(program: Program, a: Any, b: Any) -> Value:
    return _apply(program, Solve("solve"), a, b)


@spells("linalg.inv")
def inv(program: Program, a: Any) -> Value:
    return _apply(program, Inv("inv"), a)


@spells("linalg.cholesky")
def cholesky(program: Program, a: Any, /, *, upper: Any = False) -> Value:
    return _apply(program, Cholesky("cholesky", upper=as_flag(upper, "upper")), a)


#: The last part of each name above, by which one is known before it is parsed.
NAMES = {"solve", "inv", "cholesky"}
