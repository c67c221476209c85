"""`np.maximum`, `np.minimum` and `np.clip` pass NaN on. DaCe's do so only from their last operand."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

import dace
from dace.frontend.common.op_repository import Replacements
from dace.properties import CodeBlock

from ....planning.dtypes import REAL_FLOATS
from ....sdfg.operand import Operand
from ... import hooks
from ..core import python_numbers
from ..core.program import Program
from ..core.spellings import spells

_TASKLETS = ("_numpy_maximum_", "_numpy_minimum_")


@hooks.hook("ufunc", when=python_numbers.is_on)
def _ufunc(lookup: Callable[..., Any], ufunc_method: str | None = None) -> Any:
    theirs = lookup(ufunc_method)
    return theirs and _keeping_nan(theirs)


@hooks.hook("function", when=python_numbers.is_on)
def _function(lookup: Callable[..., Any], name: str) -> Any:
    theirs = lookup(name)
    if not theirs or name != "numpy.clip":
        return theirs
    one_sided = _keeping_nan(theirs)

    def clip(visitor: Any, sdfg: Any, state: Any, a: Any, a_min: Any = None, a_max: Any = None, **kwargs: Any) -> Any:
        """In two steps: DaCe's code for both bounds does not parse if the lower is an array."""
        a_min, a_max = kwargs.pop("min", a_min), kwargs.pop("max", a_max)
        if a_min is not None and a_max is not None:
            a, a_min = one_sided(visitor, sdfg, state, a, a_min), None
            state = hooks.add_state(visitor, "clip")
        return one_sided(visitor, sdfg, state, a, a_min, a_max, **kwargs)

    return clip


@spells(methods=["clip"])
def clip(program: Program, a: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
    visitor, options = program.visitor, {} if out is None else {"out": out}
    return Replacements.get("numpy.clip")(visitor, program.sdfg, visitor.last_block, a, min, max, **options)


def _keeping_nan(theirs: Callable[..., Any]) -> Callable[..., Any]:
    def call(visitor: Any, *args: Any, **kwargs: Any) -> Any:
        region = visitor.cfg_target
        earlier = set(region.nodes()) - {x for x in args if isinstance(x, dace.SDFGState)}
        result = theirs(visitor, *args, **kwargs)
        for block in set(region.nodes()) - earlier:
            for node, state in block.all_nodes_recursive():
                if isinstance(node, dace.nodes.Tasklet) and node.label in _TASKLETS:
                    _mend(state, node)
        return result

    return call


def _mend(state: dace.SDFGState, tasklet: dace.nodes.Tasklet) -> None:
    (statement,), dtype = tasklet.code.code, Operand(state, state.out_edges(tasklet)[0], True).dtype
    if dtype not in REAL_FLOATS or not isinstance(statement.value, ast.Call):
        return
    cast, first = f"dace.{dtype.name}", ast.unparse(statement.value.args[0])
    tasklet.code = CodeBlock(
        f"__out = {cast}({first}) if {first} != {first} else {cast}({ast.unparse(statement.value)})"
    )
