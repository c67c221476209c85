"""Wraps the private names of DaCe 2.0.0b2 that are needed by packages which may not import compat/."""

from __future__ import annotations

from typing import Any

import dace
import dace.library


def register_environment(environment: type, name: str) -> None:
    """Make an environment known to DaCe, and to tasklets, by a short name instead of its class path."""
    registered = dace.library._DACE_REGISTERED_ENVIRONMENTS
    dace.library.environment(environment)
    del registered[dace.nodes.full_class_path(environment)]
    environment.full_class_path = staticmethod(lambda: name)  # type: ignore[attr-defined]
    registered[name] = environment


def match_node(transformation: Any, node_class: type) -> None:
    """Set the node class that a DaCe expansion transformation matches."""
    transformation._match_node = node_class


def apply_expansion(transformation: Any, node: dace.nodes.LibraryNode, state: dace.SDFGState) -> None:
    """Apply a DaCe expansion transformation to one node."""
    instance, match = transformation(), {transformation._match_node: state.node_id(node)}
    instance.setup_match(state.sdfg, state.parent_graph.cfg_id, state.block_id, match, 0)
    instance.apply(state, state.sdfg)
