"""The library of elementwise formulas, gathers and scatters."""

from typing import TYPE_CHECKING, Any

from .nodes.elementwise import Elementwise
from .nodes.indexing import Gather, Scatter
from .nodes.pointwise import ELEMENTWISE as _ELEMENTWISE

__all__ = ["Elementwise", "Gather", "Scatter"]

if TYPE_CHECKING:
    default_implementation: str | None
    environments: Any

_ELEMENTWISE.publish(__name__)
