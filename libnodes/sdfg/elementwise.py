"""Maps that only do arithmetic on elements."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

import dace

LEAST_PARALLEL_WORK = 1 << 15  # Operations, below which waking the threads costs more than it saves.
FUNCTION_COST = 8  # In such operations.
#: Starts the names of the parameters of the maps of `libnodes.elementwise`, which have 64 bits.
INDEX_PREFIX = "__ln_at"
_KEY = "libnodes"


@dataclasses.dataclass(frozen=True)
class Mark:
    """What those who schedule a map must know of the C++ tasklet in it."""

    cost: int = 1  # Roughly its number of operations.
    names_indices: bool = False  # Whether its code uses the map's parameters, beside any use in its memlets.
    is_independent: bool = True  # Whether the iterations along the map's last axis share no memory.

    def put_on(self, tasklet: dace.nodes.Tasklet) -> None:
        tasklet.location = {_KEY: json.dumps(dataclasses.astuple(self))}


def mark_of(node: Any) -> Mark | None:
    stored = node.location.get(_KEY) if isinstance(node, dace.nodes.Tasklet) else None
    return Mark(*json.loads(stored)) if stored else None


def mark_in(state: dace.SDFGState, entry: dace.nodes.MapEntry) -> Mark | None:
    """That of the tasklet directly inside a map."""
    return next(filter(None, (mark_of(edge.dst) for edge in state.out_edges(entry))), None)


def tasklets_of(state: dace.SDFGState, entry: dace.nodes.MapEntry) -> list[dace.nodes.Tasklet]:
    """Empty if the map holds anything but tasklets, in Python or with a mark, and the scalars between them."""
    inside = [node for node in state.scope_children()[entry] if not isinstance(node, dace.nodes.MapExit)]
    code = [node for node in inside if not isinstance(node, dace.nodes.AccessNode)]
    is_plain = all(
        isinstance(x, dace.nodes.Tasklet) and (x.language == dace.Language.Python or mark_of(x)) for x in code
    )
    is_scalar = all(x.desc(state.sdfg).total_size == 1 for x in inside if x not in code)
    return code if is_plain and is_scalar else []
