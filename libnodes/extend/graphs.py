"""For an expansion that edits the SDFG itself instead of writing one tasklet."""

from ..registry.choice import choose, is_named
from ..sdfg.distribution import is_distributed
from ..sdfg.flat_views import flatten_windows
from ..sdfg.graphs import environments_of
from ..sdfg.operand import Operand
from ..sdfg.rewiring import disconnect, read_from_a_copy
from ..sdfg.site import enclosing_maps, outermost_loop
from ..sdfg.tasklets import convert, typed_number
from ..transformations.axis_maps import AxisOrigin, remapped
from ..transformations.unfolding import unfold_attention

__all__ = [
    "AxisOrigin",
    "Operand",
    "choose",
    "convert",
    "disconnect",
    "enclosing_maps",
    "environments_of",
    "flatten_windows",
    "is_distributed",
    "is_named",
    "outermost_loop",
    "read_from_a_copy",
    "remapped",
    "typed_number",
    "unfold_attention",
]
