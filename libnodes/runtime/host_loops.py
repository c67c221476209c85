"""How jit's elementwise maps run on the host: on the thread pool only if they are large, and then on all of it."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

from .. import dace_hooks
from ..sdfg import cpp
from ..sdfg.elementwise import tasklets_of

_PRAGMA = "#pragma omp parallel for"
_LEAST_WORK = 1 << 15  # Operations, below which waking the threads costs more than it saves.
_FUNCTION_COST = 8  # In such operations.
_FUNCTION = re.compile(r"\b(exp|log|sin|cos|tan|pow|erf|arc|sqrt)\w*\(|\*\*|/")

scheduled = dace_hooks.Switch()  # On around the generation of code.


class _WithClauses:
    """A stream of code that adds to the pragma of a parallel loop."""

    def __init__(self, stream: Any, clauses: str) -> None:
        self.stream, self.clauses = stream, clauses

    def write(self, text: str, *args: Any, **kwargs: Any) -> None:
        self.stream.write(text + self.clauses if text == _PRAGMA else text, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@dace_hooks.hook("map entry", when=scheduled.is_on)
def _add_clauses(generate: Callable[..., Any], target: Any, *args: Any) -> Any:
    *arguments, stream = args
    _, region, _, state_id, entry, _ = arguments
    tasklets, sizes = tasklets_of(region.state(state_id), entry), entry.map.range.size()
    if tasklets and not entry.map.range.free_symbols & set(entry.map.params):
        cost = sum(1 + _FUNCTION_COST * len(_FUNCTION.findall(tasklet.code.as_string)) for tasklet in tasklets)
        clauses = f" if({cpp.index(math.prod(sizes))} >= {_LEAST_WORK // cost})"
        # The outermost extent may be less than the number of cores.
        stream = _WithClauses(stream, clauses + f" collapse({len(sizes) - 1})" * (len(sizes) > 2))
    return generate(target, *arguments, stream)
