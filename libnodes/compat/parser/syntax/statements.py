"""What is done before and after DaCe parses each statement, in order."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

import dace
import sympy

from ....planning.extents import symbols_in
from ....registry.library import is_active
from ... import hooks
from ..core import constants, python_numbers, quotients
from ..core.program import Program
from ..indices import lengths
from . import aliases, index_tuples, naming, rebinding, returns, scalars, unpacking


@hooks.hook("statement", when=is_active)
def _statement(visit: Callable[..., Any], visitor: Any, statement: ast.stmt) -> Any:
    program, region = Program.of(visitor), visitor.cfg_target
    lengths.note_statement(program)
    if python_numbers.is_on():
        if isinstance(visitor.program_ast, ast.FunctionDef) and statement is visitor.program_ast.body[0]:
            returns.require_on_every_path(visitor.program_ast)
        if constants.substituted(program, statement):
            return None
        quotients.prepare(program, statement)
        statement = scalars.spelt_out(program, statement)
    rebinding.prepare(program, statement)
    rebinding.keep_old_values(program, statement)
    if index_tuples.spelt_out(program, statement) is None:
        return None
    returns.copy_repeats(program, statement)
    before = region.number_of_nodes()
    if python_numbers.is_on():
        unpacking.spell_out(program, statement)
    result = visit(visitor, statement)
    if isinstance(statement, ast.Return):
        lengths.check_results(program)
    aliases.settle(program, statement, region.nodes()[before:])
    for block in region.nodes()[before:]:
        if isinstance(block, dace.SDFGState):
            _share_symbols_in_copies(block)
    naming.withhold(program, statement)
    return result


def _share_symbols_in_copies(state: dace.SDFGState) -> None:
    """DaCe knows the sign of a loop's variable and our shapes do not, so SymPy sees two symbols of one name.

    Simplification would take a copy between the two for a reshape, and write the slice as if it were dense.
    """
    for edge in state.edges():
        if all(isinstance(node, dace.nodes.AccessNode) for node in (edge.src, edge.dst)):
            known = {x.name: x for n in edge.src.desc(state.sdfg).shape for x in symbols_in(n)}
            for subset in (edge.data.subset, edge.data.other_subset):
                if known and isinstance(subset, dace.subsets.Range):
                    subset.ranges = [tuple(_in_terms_of(known, x) for x in span) for span in subset.ranges]


def _in_terms_of(known: dict[str, sympy.Symbol], bound: Any) -> Any:
    if not isinstance(bound, sympy.Basic):
        return bound
    return bound.xreplace({x: known.get(x.name, x) for x in bound.free_symbols})
