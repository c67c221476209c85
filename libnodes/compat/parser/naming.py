"""Gives temporaries the names of their variables."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

import dace
from dace.frontend.python.newast import FORBIDDEN_ARRAY_NAMES

from ...registry.library import is_active
from .. import hooks
from .program import Program


def withhold(program: Program, statement: ast.stmt) -> None:
    """After a function's last statement, take its variables from DaCe, which would go through the graph for each."""
    function, variables = program.visitor.program_ast, program.visitor.variables
    if isinstance(function, ast.FunctionDef) and statement is function.body[-1]:
        for variable, name in list(variables.items()):
            is_array = isinstance(program.sdfg.arrays.get(name), dace.data.Array | dace.data.Scalar)
            if is_array and not variable.startswith("__return"):
                program.withheld[variable] = variables.pop(variable)


@hooks.hook("program", when=is_active)
def _parse_and_name(parse: Callable[..., Any], visitor: Any, *args: Any, **kwargs: Any) -> Any:
    parsed = parse(visitor, *args, **kwargs)
    withheld, arrays = Program.of(visitor).withheld, visitor.sdfg.arrays
    visitor.variables.update(withheld)
    new_names: dict[str, str] = {}
    for variable, name in withheld.items():
        is_free = variable not in arrays and variable not in FORBIDDEN_ARRAY_NAMES
        if is_free and dace.dtypes.validate_name(variable) and name in arrays and arrays[name].transient:
            new_names.setdefault(name, variable)
    if new_names:
        visitor.sdfg.replace_dict(new_names)
    return parsed


@hooks.hook("result name", when=is_active)
def _unused_name(suggest: Callable[..., str], visitor: Any, *args: Any, **kwargs: Any) -> str:
    """DaCe names the result in `v = b / u` after `v`, and then refuses it if `v` stands for another array."""
    name = suggest(visitor, *args, **kwargs)
    return visitor.sdfg.temp_data_name() if name in visitor.variables and name not in visitor.sdfg.arrays else name
