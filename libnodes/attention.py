"""Attention, without its matrix of scores."""

from typing import TYPE_CHECKING, Any

from .nodes.attention import ATTENTION as _ATTENTION
from .nodes.attention import Attention

__all__ = ["Attention"]

if TYPE_CHECKING:
    default_implementation: str | None
    environments: Any

_ATTENTION.publish(__name__)
