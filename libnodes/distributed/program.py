"""Runs a graph that has distributed operands, on all ranks."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import dace
from dace.frontend.python.parser import DaceProgram

from ..compat.parser.calls import taking_over
from ..nodes.matmul import Gemm, MatMul
from ..runtime.jit import jit
from ..sdfg.distribution import is_distributed
from ..sdfg.graphs import read_by_control_flow
from ..transformations.lift import lift
from .agreement import agree, together
from .blocks import Blocks, Consent
from .grid import Grid, communicator

_IMPLEMENTATION, _ENVIRONMENT = "PBLAS", "ScaLAPACK"


class Program:
    """A graph with distributed operands, which all ranks of a grid make and call together.

    A call takes the graph's arguments, and its keywords may also give values to symbols.

    Args:
        grid: The ranks that run it.
        sdfg: An SDFG or a `dace.program`, whose distributed arguments have a `descriptor`.
    """

    def __init__(self, grid: Grid, sdfg: dace.SDFG | DaceProgram) -> None:
        with together(communicator(grid), "Program") as facts:
            if isinstance(sdfg, DaceProgram):
                with taking_over():
                    sdfg = sdfg.to_sdfg(simplify=True)
            self._grid, self._graph = grid, DistributedGraph(sdfg)
            facts["sdfg"] = sdfg.name

    def __call__(self, /, *positional: Any, **arguments: Any) -> Any:
        return self._graph.run(self._grid, positional, arguments)


class DistributedGraph:
    """A graph whose distributed products are pinned to PBLAS, and which can run on any grid.

    It is compiled by `jit`, so one rank builds it while the ranks that share its cache wait.
    """

    def __init__(self, sdfg: dace.SDFG) -> None:
        if not isinstance(sdfg, dace.SDFG):
            raise TypeError(f"expected an SDFG or a dace.program, not {type(sdfg).__name__}")
        lift(sdfg := copy.deepcopy(sdfg))
        self._distributed = {name for name, data in sdfg.arrays.items() if is_distributed(data)}
        for name, user in _users(sdfg):
            if isinstance(user, Gemm | MatMul):
                _pin(user, name)
            elif _ENVIRONMENT not in getattr(user, "environments", ()):
                raise ValueError(f"{name} is distributed, so only PBLAS can use it, in a Gemm or MatMul; not {user}")
        self._positional = [name for name in sdfg.arg_names if name in sdfg.arrays]
        self._function = jit(sdfg)

    def run(self, grid: Grid, positional: tuple[Any, ...], arguments: Mapping[str, Any]) -> Any:
        """Call the graph. All ranks must agree before each product, and again at the end of the call.

        So a rank that fails anywhere meets the others at their next such agreement, and all of them raise.
        """
        comm = grid.comm
        refusals: list[BaseException] = []

        def ask(intent: bytes) -> bool:
            try:
                agree(comm, intent.decode(errors="replace"))
            except BaseException as refusal:  # An exception cannot pass through C++, so it is raised after the call.
                refusals.append(refusal)
            return not refusals

        consent, result, failure = Consent(ask), None, None
        try:
            if len(positional) > len(self._positional):
                raise TypeError(f"the program takes {len(self._positional)} arguments by position; name the others")
            result = self._function(
                *(self._passed(grid, name, x, consent) for name, x in zip(self._positional, positional)),
                **{name: self._passed(grid, name, x, consent) for name, x in arguments.items()},
            )
        except BaseException as error:
            failure = error
        if refusals:
            raise refusals[0]
        agree(comm, "the end of the program", failure)
        return result

    def _passed(self, grid: Grid, name: str, value: Any, consent: Any) -> Any:
        if name in self._distributed:
            return on_grid(grid, name, value)._argument(consent)
        if isinstance(value, Blocks):
            raise TypeError(f"{name} is a distributed matrix, but the graph does not declare it as one")
        return value


def on_grid(grid: Grid, name: str, value: Any) -> Any:
    if not isinstance(value, Blocks):
        raise TypeError(f"{name} must be a distributed matrix, not {type(value).__name__}")
    if value.grid is not grid:
        raise ValueError(f"{name} is on another grid; all operands must be made on the same Grid object")
    return value


def _users(sdfg: dace.SDFG) -> list[tuple[str, Any]]:
    """Each distributed matrix's name, paired with each node that reads or writes it."""
    found: list[tuple[str, Any]] = []
    for part in sdfg.all_sdfgs_recursive():
        names = {name for name, data in part.arrays.items() if is_distributed(data)}
        for name in names:
            if part is not sdfg or part.arrays[name].transient or name.startswith("__return"):
                raise ValueError(f"{name} is distributed, so it must be an argument of the outermost SDFG")
        found += [(name, "control flow") for name in names & read_by_control_flow(part)]
        for state in part.states():
            for node in state.data_nodes():
                edges = [e for e in state.all_edges(node) if node.data in names and not e.data.is_empty()]
                found += [(node.data, edge.src if edge.dst is node else edge.dst) for edge in edges]
    return found


def _pin(node: Any, name: str) -> None:
    """Pin a product of distributed matrices to PBLAS, since a default applies only to ordinary arrays."""
    if (node.implementation or "auto").lower() not in ("auto", "specialize", _IMPLEMENTATION.lower()):
        raise ValueError(f"{name} is distributed, so {node.implementation} cannot access it; only PBLAS can")
    node.implementation = _IMPLEMENTATION
