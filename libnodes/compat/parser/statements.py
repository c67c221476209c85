"""The steps that run before and after DaCe parses each statement."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

import dace
import sympy

from ...planning.extents import symbols_in
from ...registry.library import is_active
from .. import hooks
from . import mirrors, naming, rebinding
from .adapter import Adapter
from .containers import is_data_dependent
from .states import place_steps


@hooks.hook("statement", when=is_active)
def _statement(visit: Callable[..., Any], visitor: Any, statement: ast.stmt) -> Any:
    adapter, region = Adapter.of(visitor), visitor.cfg_target
    rebinding.prepare(adapter, statement)
    place_steps(adapter)  # These steps come from the condition or the range of the enclosing statement.
    before = region.number_of_nodes()
    result = visit(visitor, statement)
    blocks = region.nodes()[before:]
    written = mirrors.written(adapter, blocks) if adapter.mirrors and not isinstance(statement, ast.Return) else set()
    place_steps(adapter)
    mirrors.synchronise(adapter, written)
    place_steps(adapter)
    if isinstance(statement, ast.Return):
        _check_results(adapter)
    for block in blocks:
        if isinstance(block, dace.SDFGState):
            _share_symbols_in_copies(block)
    naming.withhold(adapter, statement)
    return result


def _check_results(adapter: Adapter) -> None:
    """Refuse a result whose length depends on the data, since the caller allocates the results before the run."""
    given = [n for data in adapter.visitor.scope_arrays.values() for n in data.shape]
    known = {symbol.name for extent in given for symbol in symbols_in(extent)}
    for variable, name in adapter.visitor.variables.items():
        shape = adapter.sdfg.arrays[name].shape if variable.startswith("__return") else ()
        if is_data_dependent(
            *(symbol for extent in shape for symbol in symbols_in(extent) if symbol.name not in known)
        ):
            message = "the length of this result depends on the data; only libnodes.jit can return it"
            raise TypeError(f"{adapter.line}: {message}")


def _share_symbols_in_copies(state: dace.SDFGState) -> None:
    """Use the source's own symbols in the memlets of copies.

    DaCe knows the sign of a loop's variable and our shapes do not, so SymPy sees two symbols of one name.
    Simplification would then take the copy for a reshape, and write the slice as if it were dense.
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
