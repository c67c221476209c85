"""An eager call as the registry, the expansions and `explain` see it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from ..nodes.product import ProductProblem
from ..planning.contraction import Contraction
from ..sdfg.site import Place, Site
from .requests import EagerFunction

_explaining = ContextVar("explaining", default=False)
is_explaining = _explaining.get


class CallSite(Site):
    """The site of an eager call. It has a problem and a place, but no graph."""

    is_eager = True

    def __init__(self, function: EagerFunction, contraction: Contraction, on_gpu: bool) -> None:
        self.node, self.inputs, self.outputs = _node_for(function), {}, {}
        self.problem, self.place = ProductProblem(contraction, {}), Place.GPU if on_gpu else Place.HOST

    @property
    def source(self) -> str:
        return ""

    @property
    def where(self) -> str:
        return f"libnodes.{self.node.name}"


class Explained(Exception):
    """Ends a call that is only being explained, before anything is built or written."""

    def __init__(self, site: CallSite) -> None:
        self.site = site


def sites_of(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[CallSite]:
    """The sites of a call, without running it. A call that returns a view has none."""
    with contextlib.ExitStack() as stack:
        stack.callback(_explaining.reset, _explaining.set(True))
        try:
            function(*args, **kwargs)
        except Explained as found:
            return [found.site]
    return []


@functools.cache
def _node_for(function: EagerFunction) -> Any:
    node = function.node(function.name)
    node.made_under = None  # The node is shared by calls under all defaults.
    return node
