"""Catches failures in generated code at the program's entry point."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable
from typing import Any

from ...sdfg.cpp import has_our_code, includes_our_header
from ...sdfg.failures import HEADER
from .. import hooks
from . import parallel_maps, teams
from .leftovers import tracked


@hooks.hook("frame code")
def _catch_failures(generate: Callable[..., Any], generator: Any, sdfg: Any, *args: Any, **kwargs: Any) -> Any:
    """Wrap the body of a program that holds our code in a `try`, since a C++ exception would abort Python."""
    with parallel_maps.catching(_is_ours(sdfg)) if sdfg.parent is None else contextlib.nullcontext():
        declarations, body, *rest = generate(generator, sdfg, *args, **kwargs)
    if sdfg.parent is None and (includes_our_header(declarations) or has_our_code(sdfg)):
        call = re.compile(rf"^( *)(__program_{sdfg.name}_internal\(__state.*\);)", re.MULTILINE)
        run = r"libnodes::run(__state, [&] { \2 });"
        if is_wanted := teams.condition(sdfg, generator.arglist):
            run = f"libnodes::Team::lead({is_wanted}, [&] {{ {run} }});"
        body, count = call.subn(rf"\1{run}", body)
        if count != 1:
            raise hooks.unexpected("the entry point")
        declarations, body = f'#include "{HEADER}"\n{tracked(declarations)}', tracked(body)
    return declarations, body, *rest


def _is_ours(sdfg: Any) -> bool:
    return has_our_code(sdfg) or any(includes_our_header(code.as_string) for code in sdfg.global_code.values())
