"""The base class of all nodes: how a node is expanded, saved and loaded."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import dace
import numpy as np
from dace.properties import ListProperty, Property, make_properties

from ..planning.dtypes import promote
from ..planning.extents import Extent, Requirement
from ..planning.windows import Window
from ..registry.choice import choose, warn_of
from ..registry.expansion import DaceExpansion
from ..registry.library import STRATEGIES, Library
from ..sdfg import guards, rewiring
from ..sdfg.operand import Operand
from ..sdfg.site import Place, Site
from .arrangement import Arrangement
from .properties import DataProperty

FORMAT_VERSION = 1
_FRAMEWORKS = tuple(os.path.dirname(path) + os.sep for path in (os.path.dirname(__file__), dace.__file__))


class _Implementations:
    """DaCe's table of a node class's implementations, read from the registry."""

    def __get__(self, node: Node | None, owner: type[Node]) -> dict[str, Any]:
        return {**dict.fromkeys(STRATEGIES), **owner.library.expansions(owner)} if hasattr(owner, "library") else {}


@make_properties
class Node(dace.nodes.LibraryNode):
    """A DaCe library node whose expansions come from the registry of its `library`.

    A subclass sets `library`, and overrides the methods that describe its work. Each takes the node's `Site`.

    Args:
        name: The node's label.
        *args: Further arguments of DaCe's `LibraryNode`.
        **kwargs: Its keywords, such as `inputs` and `outputs`.
    """

    library: ClassVar[Library]
    implementation: str | None
    implementations = _Implementations()
    default_implementation = None
    # This tells DaCe that host operands are allowed, since `expand` copies them for a GPU expansion.
    bridges_storage = True
    #: Whether it leaves some of its output unchanged. It then reads the old output through the input `_cin`.
    writes_part_of_output: ClassVar[bool] = False

    made_under = Property(dtype=str, allow_none=True, default=None, desc="The default when the node was made")
    made_strictly = Property(dtype=bool, default=False, desc="Whether that default was strict")
    tuning: Any = DataProperty(desc="What tune measured and chose. It holds while the node is pinned to that choice")
    folded = ListProperty(element_type=str, desc="The work that was folded into it, for explain")
    not_fused = ListProperty(element_type=str, desc="Why its inputs were not fused into it, for explain")
    is_checked = Property(dtype=bool, default=False, desc="Bounds and shapes are known to be right, so need no guards")

    def __init_subclass__(cls) -> None:
        make_properties(cls)

    def __init__(self, name: str, *args: Any, **kwargs: Any) -> None:
        super().__init__(name, *args, **kwargs)
        if default := self.library.default:
            self.made_under, self.made_strictly = default.name, default.strict
        self.debuginfo = _caller()

    @property
    def windows(self) -> dict[str, Window]:
        """The windows through which it sees its operands, by connector."""
        arrangements = getattr(self, "arrangements", {})
        return {connector: arranged.window for connector, arranged in arrangements.items() if arranged.window}

    def forget_window(self, connector: str) -> None:
        """Drop the window of a connector, after that connector has been given a dense copy of the window."""
        window, old = self.windows[connector], self.arrangements[connector]
        self.arrangements[connector] = replace(Arrangement.plain(window.shape), conjugate=old.conjugate)

    @property
    def free_symbols(self) -> set[str]:
        return set(super().free_symbols).union(*(window.symbols for window in self.windows.values()))

    def has_side_effects(self, sdfg: Any) -> bool:
        """Whether DaCe must keep the node and all its outputs, even if nothing reads them."""
        return len(self.out_connectors) > 1  # Otherwise DaCe would disconnect an output that nothing reads.

    def problem(self, site: Site) -> Any:
        """Describe the work as plain data, which expansions get as `site.problem`.

        Raises ValueError or TypeError if the operands do not fit.
        """
        return None

    def requirements(self, site: Site) -> Iterable[Requirement]:
        """The conditions on symbolic shapes that must be checked when the program runs."""
        return ()

    def dtype(self, site: Site) -> np.dtype:
        """The type of the arithmetic."""
        return promote(operand.dtype for operand in site.operands)

    def operation(self, site: Site) -> str:
        """A short description of the work, for `explain`."""
        return type(self).__name__

    def signature(self, site: Site) -> list[tuple[tuple[Extent, ...], np.dtype]]:
        """The shape and type of each input, and then of each output."""
        return [(operand.shape, operand.dtype) for operand in site.operands]

    def flops(self, site: Site) -> Extent | None:
        """The number of arithmetic operations for `explain`, or None if it is unknown."""
        return None

    def overwritten(self, site: Site) -> Iterable[Operand]:
        """The inputs that an output may overwrite before they are read. An expansion is given copies of them."""
        return ()

    def make_valid(self, site: Site, arrays: Mapping[str, np.ndarray]) -> None:
        """Change the tuner's random inputs in place into valid ones.

        `arrays` holds the operands by `operand.pointer`.
        """

    def emulate(self, site: Site, arrays: Mapping[str, np.ndarray], symbols: Mapping[str, Any]) -> bool:
        """Do the work with NumPy, so that the tuner can check its candidates. Returns False if the node cannot.

        Args:
            site: The node in its graph.
            arrays: The operands by `operand.pointer`. The outputs are written in place.
            symbols: The values of the symbols, by name.
        """
        return False

    def accepts(
        self, site: Site, given: Mapping[str, np.ndarray], found: Mapping[str, np.ndarray], symbols: Mapping[str, Any]
    ) -> bool | None:
        """Judge a result for the tuner, if several results are right. Returns None to compare it with `emulate`'s.

        Args:
            site: The node in its graph.
            given: The operands before the run, by `operand.pointer`.
            found: The operands after the run.
            symbols: The values of the symbols, by name.
        """
        return None

    @property
    def has_folds(self) -> bool:
        """Whether elementwise work has been folded into it. A map does that work for an expansion that cannot."""
        return False

    def _unfold(self, site: Site) -> None:
        """Move the folded work out of the node, into a map."""
        raise NotImplementedError

    def declare_reads(self, state: dace.SDFGState) -> None:
        """Add or remove input edges in `state`, so that they say exactly what the node reads."""

    def validate(self, sdfg: dace.SDFG, state: dace.SDFGState) -> None:
        """Raise ValueError or TypeError if the operands do not fit. DaCe calls this when it validates the graph."""
        Site(self, state).problem  # noqa: B018 (raises if the operands are unfit)

    def expand(self, state_or_sdfg: Any, state_or_impl: Any = None, implementation: str | None = None) -> str:
        """Replace the node by an expansion, and return the expansion's name.

        It takes both of DaCe's signatures, `expand(state, implementation)` and `expand(sdfg, state)`. A given
        `implementation` overrides the node's own.
        """
        is_state = isinstance(state_or_sdfg, dace.SDFGState)
        state = state_or_sdfg if is_state else state_or_impl
        pinned = self.implementation
        self.implementation = implementation or (state_or_impl if is_state else None) or pinned
        try:
            self.declare_reads(state)
            site = Site(self, state)
            bounds = (requirement for operand in site.operands for requirement in operand.bounds())
            requirements = [] if self.is_checked else [*self.requirements(site), *bounds]
            choice = choose(site)
        finally:
            self.implementation = pinned
        if choice.fallback:
            warn_of(choice.fallback)
        guards.guard(site, requirements)
        for operand in self.overwritten(site):
            rewiring.read_from_a_copy(site, operand)
        rewiring.isolate_conflict_resolution(site)
        if self.has_folds and not choice.expansion.applies_folds(Site(self, state)):
            self._unfold(Site(self, state))
        if choice.expansion.memory == "gpu" or site.place is Place.GPU:
            site = Site(self, state)
            rewiring.stage_on_gpu(site, [x for x in site.operands if not choice.expansion.leaves_on_host(site, x)])
        choice.expansion.expand(Site(self, state))
        return choice.expansion.name

    @classmethod
    def register_implementation(cls, name: str, transformation_type: Any) -> None:
        """Register a DaCe transformation as an expansion. `dace.library.register_expansion` calls this."""
        cls.library.register(DaceExpansion.of(name, transformation_type, cls), cls)

    def to_json(self, parent: Any) -> dict[str, Any]:
        """The node as DaCe saves it, with the version of the format and the public name of its class."""
        stored = {**super().to_json(parent), "libnodes_format": FORMAT_VERSION}
        # Save the public name, which stays valid when the class moves to another file.
        if getattr(self.library, type(self).__name__, None) is type(self):
            stored["classpath"] = f"{self.library.__name__}.{type(self).__name__}"
        return stored

    @classmethod
    def from_json(cls, json_obj: dict[str, Any], context: Any = None) -> Node:
        if json_obj.get("libnodes_format", FORMAT_VERSION) > FORMAT_VERSION:
            raise ValueError(f"this {cls.__name__} node was saved by a newer libnodes; upgrade to open it")
        node: Node = super().from_json(json_obj, context)
        return node


def nodes_of(sdfg: dace.SDFG) -> list[tuple[Node, dace.SDFGState]]:
    return [(node, state) for node, state in sdfg.all_nodes_recursive() if isinstance(node, Node)]


def note_kept_apart(node: Node, reason: str) -> None:
    """Record for `explain`, once, why a node was not merged with its neighbours."""
    if reason not in node.not_fused:
        node.not_fused = [*node.not_fused, reason]


def _caller() -> dace.dtypes.DebugInfo | None:
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(_FRAMEWORKS):
        frame = frame.f_back
    return dace.dtypes.DebugInfo(frame.f_lineno, filename=frame.f_code.co_filename) if frame else None
