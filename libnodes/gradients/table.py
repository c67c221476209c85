"""The table of gradient rules, by the class of the node."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeVar

from ..nodes.node import Node

Arrays: TypeAlias = Mapping[str, Any]  # By connector.
Rule: TypeAlias = Callable[[Any, Any, Arrays, Arrays], Arrays]
R = TypeVar("R", bound=Rule)

_RULES: dict[type, Rule] = {}


def differentiates(*nodes: type[Node]) -> Callable[[R], R]:
    """Register `rule(xp, site, inputs, gradients)`, which returns the inputs' gradients from those of the outputs.

    `inputs`, `gradients` and the result are dicts by connector. A gradient is broadcast or summed to its input's shape,
    and a missing one is zero.
    """
    if not all(isinstance(node, type) and issubclass(node, Node) for node in nodes):
        raise TypeError(f"expected subclasses of Node, but got {nodes!r}")

    def register(rule: R) -> R:
        _RULES.update(dict.fromkeys(nodes, rule))
        return rule

    return register


def rule_for(node: Node) -> Rule | None:
    return next((_RULES[kind] for kind in type(node).__mro__ if kind in _RULES), None)
