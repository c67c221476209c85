"""Patches DaCe's library nodes: lifts them under a default, keeps our choice in auto_optimize, finds environments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import dace

from ..nodes.node import nodes_of
from ..registry.discovery import load_backends
from ..registry.library import is_active
from ..transformations.lift import lift, lift_node
from . import hooks


@hooks.hook("expand", when=is_active)
def _lift_and_expand(expand: Callable[..., Any], node: Any, *args: Any, **kwargs: Any) -> Any:
    state = next(arg for arg in (*args, *kwargs.values()) if isinstance(arg, dace.SDFGState))
    if "specialize" in (*args, *kwargs.values()) or (ours := lift_node(node, state)) is None:
        return expand(node, *args, **kwargs)
    return ours.expand(*args, **kwargs)


@hooks.hook("neighbours", when=is_active)
def _without_repeats(_: Callable[..., Any], nodes: Any) -> Any:
    """Remove duplicates in linear time. DaCe's version is quadratic, and is called for each operand of a node."""
    return type(nodes)(dict.fromkeys(nodes))


@hooks.hook("fast implementations")
def _keep_our_choice(choose: Callable[..., Any], sdfg: dace.SDFG, *args: Any, **kwargs: Any) -> Any:
    """Keep our nodes' pins. DaCe pins each node to the first library that it finds, and it finds none in a wheel."""
    if is_active():
        lift(sdfg)
    pins = [(node, node.implementation) for node, _ in nodes_of(sdfg)]
    result = choose(sdfg, *args, **kwargs)
    for node, pin in pins:
        node.implementation = pin
    return result


@hooks.hook("environment")
def _look_in_backends(get: Callable[[str], type], name: str) -> type:
    """Load the backends if an environment is unknown.

    A node loads them when it expands, but a graph that was saved after its expansion has no nodes left.
    """
    try:
        return get(name)
    except KeyError:
        load_backends()
        return get(name)
