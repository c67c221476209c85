"""The library of fused nodes, which run elementwise work together with reductions or selections in one pass."""

from typing import TYPE_CHECKING, Any

from .ir.stages import Stage
from .nodes.fused import FUSION as _FUSION
from .nodes.fused import Fused
from .nodes.fused_select import FusedSelect

__all__ = ["Fused", "FusedSelect", "Stage"]

if TYPE_CHECKING:
    default_implementation: str | None
    environments: Any

_FUSION.publish(__name__)
