"""Maps that only do arithmetic on elements."""

from __future__ import annotations

import dace


def tasklets_of(state: dace.SDFGState, entry: dace.nodes.MapEntry) -> list[dace.nodes.Tasklet]:
    """Empty if the map holds anything but tasklets in Python and the scalars between them."""
    inside = [node for node in state.scope_children()[entry] if not isinstance(node, dace.nodes.MapExit)]
    code = [node for node in inside if not isinstance(node, dace.nodes.AccessNode)]
    is_plain = all(isinstance(x, dace.nodes.Tasklet) and x.language == dace.Language.Python for x in code)
    is_scalar = all(x.desc(state.sdfg).total_size == 1 for x in inside if x not in code)
    return code if is_plain and is_scalar else []
