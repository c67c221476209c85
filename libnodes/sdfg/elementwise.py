"""Recognises the maps that only do arithmetic on elements, and estimates their cost."""

from __future__ import annotations

import dataclasses
from typing import Any

import dace

from ..ir.formulas import Apply, Formula
from .printing import parts_of

LEAST_PARALLEL_WORK = 1 << 15  # With fewer operations than this, waking the threads costs more than it saves.
LEAST_POINTS_IN_A_TEAM = 1 << 13  # A waiting team shares a map of this many points. threads.h has the same limit.
FUNCTION_COST = 8  # A function such as exp counts as this many operations.
#: The operations that take an instruction or two.
_CHEAP = frozenset(
    """absolute add bitcast bitwise_and bitwise_or bitwise_xor cast ceil complex conjugate copysign equal fabs floor
    fmax fmin greater greater_equal imag invert isfinite isinf isnan left_shift less less_equal logical_and logical_not
    logical_or logical_xor maximum minimum multiply negative not_equal real right_shift rint sign signbit square
    subtract trunc where""".split()  # noqa: SIM905 (a list would take a line for each name)
)
#: The parameters of the maps of `libnodes.elementwise` start with this prefix, and have 64 bits.
INDEX_PREFIX = "__ln_at"
# A mark is stored under these keys of a node's `location`, whose values DaCe requires to be numbers.
_KEYS = ("libnodes_cost", "libnodes_names_indices", "libnodes_is_independent")


@dataclasses.dataclass(frozen=True)
class Mark:
    """Describes the C++ tasklet or nested graph inside a map, for the code that schedules that map."""

    cost: int = 1  # The approximate number of operations in one iteration.
    names_indices: bool = False  # Whether the code itself uses the map's parameters, and not only its memlets.
    is_independent: bool = True  # Whether the iterations along the map's last axis share no memory.

    def put_on(self, code: dace.nodes.CodeNode) -> None:
        code.location = code.location | {key: str(int(value)) for key, value in zip(_KEYS, dataclasses.astuple(self))}


def cost_of(formula: Formula) -> int:
    """The approximate number of operations in a formula."""
    return sum(1 if x.operation in _CHEAP else FUNCTION_COST for x in parts_of(formula) if isinstance(x, Apply))


def mark_of(node: Any) -> Mark | None:
    if not isinstance(node, dace.nodes.CodeNode) or _KEYS[0] not in node.location:
        return None
    cost, *flags = (int(node.location[key]) for key in _KEYS)
    return Mark(cost, *map(bool, flags))


def mark_in(state: dace.SDFGState, entry: dace.nodes.MapEntry) -> Mark | None:
    """The mark of the tasklet directly inside a map, if it has one."""
    return next(filter(None, (mark_of(edge.dst) for edge in state.out_edges(entry))), None)


def tasklets_of(state: dace.SDFGState, entry: dace.nodes.MapEntry) -> list[dace.nodes.Tasklet]:
    """The tasklets of an elementwise map, or an empty list for any other map.

    An elementwise map holds only Python tasklets, code with a mark, and the scalars between them.
    """
    inside = [node for node in state.scope_children()[entry] if not isinstance(node, dace.nodes.MapExit)]
    code = [node for node in inside if not isinstance(node, dace.nodes.AccessNode)]
    is_plain = all(
        mark_of(x) or (isinstance(x, dace.nodes.Tasklet) and x.language == dace.Language.Python) for x in code
    )
    is_scalar = all(x.desc(state.sdfg).total_size == 1 for x in inside if x not in code)
    return code if is_plain and is_scalar else []
