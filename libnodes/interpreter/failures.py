"""Turns a failure into a refusal if it can follow a change to a list, dict or object among the arguments.

The caller's containers get their new contents only if the call succeeds, whereas Python would keep the change.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..ir.operations import Callback, Check, Loop, Operation, may_raise, regions, walk
from ..spellings.numbers import TOO_LARGE
from .flow import Interpreter, Refusal


def refuse_failures_after_changes(it: Interpreter) -> str | None:
    """Make the checks and callbacks after a change raise a Refusal.

    If a routine or an SDFG can also fail after a change, return the start of the message for that failure.
    """
    line, refusing, for_others = None, dict[Operation, Operation](), None
    for operation in walk(it.body) if it.changes else ():
        inside = walk(operation.body) if isinstance(operation, Loop) else [operation]
        line = line or next((it.changes[x] for x in inside if x in it.changes), None)
        if not (line and may_raise(operation)):
            continue
        start = f"{line}: a container among the arguments is changed here, but the call then fails, so change it last"
        if isinstance(operation, Callback):
            refusing[operation] = replace(operation, function=functools.partial(_called, start, operation.function))
        elif not isinstance(operation, Check):
            for_others = start
        elif not any(TOO_LARGE in str(text) for text in operation.error.args):  # Python would not raise this one.
            start = start.replace("{", "{{").replace("}", "}}") if operation.values else start
            refusing[operation] = replace(operation, error=refusal(start, operation.error))
    for region in (it.body, *(x for operation in walk(it.body) for x in regions(operation))) if refusing else ():
        region[:] = [refusing.get(operation, operation) for operation in region]
    return for_others


def refusal(start: str, error: BaseException) -> Refusal:
    return Refusal(f"{start} ({type(error).__name__}: {error})")


def _called(start: str, function: Callable[..., Any], *arrays: Any) -> Any:
    try:
        return function(*arrays)
    except Exception as error:
        raise refusal(start, error) from error
