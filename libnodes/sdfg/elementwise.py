"""Maps that only do arithmetic on elements."""

from __future__ import annotations

import dataclasses
from typing import Any

import dace

from ..ir.formulas import Apply, Formula
from .printing import parts_of

LEAST_PARALLEL_WORK = 1 << 15  # Operations, below which waking the threads costs more than it saves.
LEAST_POINTS_IN_A_TEAM = 1 << 13  # As in threads.h.
FUNCTION_COST = 8  # In such operations.
#: The operations that take an instruction or two.
_CHEAP = frozenset(
    """absolute add bitcast bitwise_and bitwise_or bitwise_xor cast ceil complex conjugate copysign equal fabs floor
    fmax fmin greater greater_equal imag invert isfinite isinf isnan left_shift less less_equal logical_and logical_not
    logical_or logical_xor maximum minimum multiply negative not_equal real right_shift rint sign signbit square
    subtract trunc where""".split()  # noqa: SIM905 (a list would take a line for each name)
)
#: Starts the names of the parameters of the maps of `libnodes.elementwise`, which have 64 bits.
INDEX_PREFIX = "__ln_at"
_KEYS = ("libnodes_cost", "libnodes_names_indices", "libnodes_is_independent")  # DaCe wants a number under each.


@dataclasses.dataclass(frozen=True)
class Mark:
    """What those who schedule a map must know of the C++ tasklet or the nested graph in it."""

    cost: int = 1  # Roughly its number of operations.
    names_indices: bool = False  # Whether its code uses the map's parameters, beside any use in its memlets.
    is_independent: bool = True  # Whether the iterations along the map's last axis share no memory.

    def put_on(self, code: dace.nodes.CodeNode) -> None:
        code.location = code.location | {key: str(int(value)) for key, value in zip(_KEYS, dataclasses.astuple(self))}


def cost_of(formula: Formula) -> int:
    """Roughly its number of operations."""
    return sum(1 if x.operation in _CHEAP else FUNCTION_COST for x in parts_of(formula) if isinstance(x, Apply))


def mark_of(node: Any) -> Mark | None:
    if not isinstance(node, dace.nodes.CodeNode) or _KEYS[0] not in node.location:
        return None
    cost, *flags = (int(node.location[key]) for key in _KEYS)
    return Mark(cost, *map(bool, flags))


def mark_in(state: dace.SDFGState, entry: dace.nodes.MapEntry) -> Mark | None:
    """That of the tasklet directly inside a map."""
    return next(filter(None, (mark_of(edge.dst) for edge in state.out_edges(entry))), None)


def tasklets_of(state: dace.SDFGState, entry: dace.nodes.MapEntry) -> list[dace.nodes.Tasklet]:
    """Empty if the map holds anything but tasklets in Python, code with a mark, and the scalars between them."""
    inside = [node for node in state.scope_children()[entry] if not isinstance(node, dace.nodes.MapExit)]
    code = [node for node in inside if not isinstance(node, dace.nodes.AccessNode)]
    is_plain = all(
        mark_of(x) or (isinstance(x, dace.nodes.Tasklet) and x.language == dace.Language.Python) for x in code
    )
    is_scalar = all(x.desc(state.sdfg).total_size == 1 for x in inside if x not in code)
    return code if is_plain and is_scalar else []
