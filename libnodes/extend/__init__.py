"""What the author of an expansion, an environment or a node needs. docs/extending.md shows each in use."""

from __future__ import annotations

from typing import Any

from ..engines.expansion import INCLUDE, HostBlasEnvironment, HostBlasExpansion, PlannedExpansion
from ..errors import MissingLibraryError
from ..gradients import differentiates
from ..nodes.node import Node
from ..planning.contraction import Contraction, Tensor
from ..planning.extents import Requirement
from ..planning.steps import Strided
from ..planning.systems import Systems
from ..planning.traversal import Reduction, Scanning, Selection, Sorting
from ..registry.environment import Environment, Installation
from ..registry.expansion import Expansion, Work
from ..registry.library import Library
from ..sdfg.cpp import ctype as cpp_type
from ..sdfg.cpp import index as cpp_index
from ..sdfg.cpp import literal as cpp_literal
from ..sdfg.site import Place, Site
from ..spellings.namespace import compiles

__all__ = [
    "INCLUDE",
    "Contraction",
    "Environment",
    "Expansion",
    "HostBlasEnvironment",
    "HostBlasExpansion",
    "Installation",
    "Library",
    "MissingLibraryError",
    "Node",
    "Place",
    "PlannedExpansion",
    "Reduction",
    "Requirement",
    "Scanning",
    "Selection",
    "Site",
    "Sorting",
    "Strided",
    "Systems",
    "Tensor",
    "Work",
    "compiles",
    "cpp_index",
    "cpp_literal",
    "cpp_type",
    "differentiates",
    "register",
]


def register(library: Any, expansion: Expansion, *nodes: type[Node]) -> None:
    """Offer an expansion to the nodes of a library.

    Args:
        library: A library of nodes, such as `libnodes.blas`.
        expansion: An instance of a subclass of `Expansion`.
        *nodes: The node classes that it implements. With none given, it implements all of the library's.
    """
    if not isinstance(expansion, Expansion) or not isinstance(getattr(expansion, "name", None), str):
        raise TypeError(f"expected an instance of a subclass of Expansion that has a name, but got {expansion!r}")
    if not isinstance(library, Library) or not all(getattr(node, "library", None) is library for node in nodes):
        raise TypeError("expected a library of libnodes, such as libnodes.blas, and node classes of that library")
    library.register(expansion, *nodes)
