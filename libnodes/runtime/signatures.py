"""Finds the parts of a callable that decide its signature and its body, which Python lets a program replace."""

from __future__ import annotations

import functools
import types
from typing import Any


def _unchanging() -> None:
    """Stands in for a callable without Python code, such as a ufunc or an SDFG."""


def innermost(function: Any) -> Any:
    """The Python function that a callable runs."""
    if isinstance(function, functools.partial):
        return innermost(function.func)
    return function if isinstance(function, types.FunctionType) else _unchanging


def state_of(function: Any) -> tuple[Any, ...]:
    """The code and the defaults of a callable. While these are the same objects, its signature is the same."""
    if isinstance(function, functools.partial):
        return *function.keywords, *function.keywords.values(), *state_of(function.func)
    plain = innermost(function)
    named = plain.__kwdefaults__ or {}
    return plain.__code__, plain.__defaults__, *named, *named.values()
