"""Gives temporaries the names of their variables."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

import dace
from dace.frontend.python.newast import FORBIDDEN_ARRAY_NAMES

from ...registry.library import is_active
from .. import hooks
from .adapter import Adapter


def withhold(adapter: Adapter, statement: ast.stmt) -> None:
    """Hide a function's variables from DaCe after its last statement.

    DaCe would walk the whole graph once for each variable, to rename its container. `_parse_and_name` needs one walk.
    """
    function, variables = adapter.visitor.program_ast, adapter.visitor.variables
    if isinstance(function, ast.FunctionDef) and statement is function.body[-1]:
        for variable, name in list(variables.items()):
            is_array = isinstance(adapter.sdfg.arrays.get(name), dace.data.Array | dace.data.Scalar)
            if is_array and not variable.startswith("__return"):
                adapter.withheld[variable] = variables.pop(variable)


@hooks.hook("program", when=is_active)
def _parse_and_name(parse: Callable[..., Any], visitor: Any, *args: Any, **kwargs: Any) -> Any:
    """Parse a program, and then rename the temporaries of all withheld variables at once."""
    parsed = parse(visitor, *args, **kwargs)
    withheld, arrays = Adapter.of(visitor).withheld, visitor.sdfg.arrays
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
    """Avoid a clash. DaCe names the result of `v = b / u` after `v`, and then fails if `v` stands for another array."""
    name = suggest(visitor, *args, **kwargs)
    return visitor.sdfg.temp_data_name() if name in visitor.variables and name not in visitor.sdfg.arrays else name
