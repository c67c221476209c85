"""Elementwise work and reductions that run in one pass."""

from typing import TYPE_CHECKING, Any

from .ir.stages import Stage
from .nodes.fused import FUSION as _FUSION
from .nodes.fused import Fused

__all__ = ["Fused", "Stage"]

if TYPE_CHECKING:
    default_implementation: str | None
    environments: Any

_FUSION.publish(__name__)
