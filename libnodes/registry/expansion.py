"""Expansions: the ways to run a node."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np

from .. import dace_private
from ..planning.extents import Extent
from ..sdfg.operand import Operand
from ..sdfg.site import Site
from .environment import Environment


@dataclass(frozen=True)
class Work:
    """What an expansion would do, as `explain` shows it.

    Args:
        steps: A line of text for each step.
        scratch_bytes: The temporary memory that it needs, or None if that is unknown.
    """

    steps: tuple[str, ...] = ()
    scratch_bytes: Extent | None = None


class Expansion:
    """One implementation of one or more nodes. A subclass sets `name`, and defines either `code` or `expand`.

    Each method that takes a `site` answers for the node at that `Site`.
    """

    name: ClassVar[str]
    environments: ClassVar[Sequence[type[Environment]]] = ()
    #: Where its operands must be. Operands on the host are copied to the GPU and back for a "gpu" expansion.
    #: Only an "any" expansion is used inside a GPU map.
    memory: ClassVar[Literal["host", "gpu", "any"]] = "host"
    #: Whether its operands are the matrices of `libnodes.distributed`, which no other expansion can read.
    is_distributed: ClassVar[bool] = False
    #: The types that it computes in; None for all.
    dtypes: ClassVar[Sequence[np.dtype | type] | None] = None

    def preference(self) -> tuple[float, str]:
        """Its rank under `auto`, and the reason.

        The highest rank wins; `pure` has 0, so a lower one runs only by name.
        """
        return -1, "it runs only when asked for by name"

    def outbid(self, site: Site, leader: Expansion) -> tuple[Expansion, str] | None:
        """Override `auto`'s choice of `leader`, the usable expansion with the highest rank.

        Returns the expansion to run instead, which is this one or a variant of either, and the reason. Returns None to
        accept the leader.
        """
        return None

    def loses_to_parts(self, site: Site) -> str | None:
        """Why the nodes that an Attention stands for would be quicker, if they would. `auto` then keeps those."""
        return None

    def refusal(self, site: Site) -> str | None:
        """The reason why it cannot run this node, or None if it can. By default it checks `dtypes`."""
        dtype = site.node.dtype(site)
        if self.dtypes is not None and dtype not in map(np.dtype, self.dtypes):
            return f"{self.name} has no routine for {dtype}"
        return None

    def applies_folds(self, site: Site) -> bool:
        """Whether it applies a product's epilogue or a selection's comparison itself. If not, a separate map does."""
        return False

    def answers_on_host(self, site: Site) -> bool:
        """Whether a GPU expansion itself writes the outputs that are on the host. If not, they are copied there."""
        return False

    def leaves_on_host(self, site: Site, operand: Operand) -> bool:
        """Whether a GPU expansion takes this host operand where it is. If not, it is given a copy on the GPU."""
        return operand.is_output and self.answers_on_host(site)

    def seconds(self, site: Site, sizes: Mapping[str, Any]) -> float | None:
        """A rough run time for the symbols' values in `sizes`, or None. `tuned` skips a hopeless candidate."""
        return None

    def variants(self, site: Site) -> Mapping[str, Expansion]:
        """Copies of it that run the node in other ways, by name, for `tuned` to try."""
        return {}

    def for_eager_calls(self, site: Site) -> Expansion | None:
        """The PlannedExpansion that runs eager calls such as `libnodes.einsum` under this name, if there is one."""
        return None

    def varied(self, **attributes: Any) -> Self:
        """A copy of this expansion in which the given attributes are replaced."""
        variant = copy.copy(self)
        vars(variant).update(attributes)
        return variant

    def work(self, site: Site) -> Work:
        """The steps and the scratch memory that `explain` shows."""
        return Work()

    def code(self, site: Site) -> str:
        """The C++ statements that do the node's work. They find each operand at `operand.pointer`."""
        raise NotImplementedError(f"{type(self).__name__} must define code() or expand()")

    def shared_kernels(self, site: Site) -> Sequence[str]:
        """Declarations of the instances of function templates that `code` calls and that are worth compiling once."""
        return ()

    def expand(self, site: Site) -> None:
        """Replace the node in its state. By default it becomes a tasklet that holds `code`."""
        site.replace_by_tasklet(self.code(site), self.environments, self.shared_kernels(site))

    def missing(self) -> str | None:
        """The reason why it cannot run on this machine, with advice, or None if it can."""
        environments = [e for environment in self.environments for e in (*environment.dependencies, environment)]
        return next(filter(None, (e.missing() for e in environments if issubclass(e, Environment))), None)


class DaceExpansion(Expansion):
    """An expansion that is written as a DaCe transformation. It takes its operands wherever they are."""

    memory = "any"
    transformation: ClassVar[Any]

    @classmethod
    def of(cls, name: str, transformation: Any, node: type) -> Expansion:
        dace_private.match_node(transformation, node)
        fields = {"name": name, "transformation": transformation, "environments": transformation.environments}
        expansion: Expansion = type(transformation.__name__, (cls,), fields)()
        return expansion

    def expand(self, site: Site) -> None:
        dace_private.apply_expansion(self.transformation, site.node, site.state)
