"""A node together with its state and operands, as an expansion sees it."""

from __future__ import annotations

import contextlib
import enum
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import dace
from dace.sdfg.state import LoopRegion

from . import cpp, needs
from .operand import Operand


class Place(enum.Enum):
    """Where a node runs, which follows from the storage of its operands and from the maps around it."""

    HOST = "host memory"
    GPU = "GPU memory"  # The node is called from the host, with operands on the GPU.
    KERNEL = "a GPU map"


class Site:
    """A node in its graph. Every method of an expansion is given one.

    `inputs` and `outputs` hold the operands by connector, and `sdfg` is the graph of the state.

    Args:
        node: The library node.
        state: The state that holds the node.
    """

    #: Whether the site stands for a call of an eager function, which has no graph and no `operands`.
    is_eager = False

    def __init__(self, node: Any, state: dace.SDFGState) -> None:
        self.node, self.state, self.sdfg = node, state, state.sdfg
        self.inputs = {e.dst_conn: Operand(state, e, False) for e in state.in_edges(node) if not e.data.is_empty()}
        self.outputs = {e.src_conn: Operand(state, e, True) for e in state.out_edges(node) if not e.data.is_empty()}

    @property
    def operands(self) -> list[Operand]:
        """The inputs, followed by the outputs."""
        return [*self.inputs.values(), *self.outputs.values()]

    @functools.cached_property
    def problem(self) -> Any:
        """The node's work as plain data, from `Node.problem`. For a product it holds a `contraction`."""
        with self.naming_the_node():
            return self.node.problem(self)

    @contextlib.contextmanager
    def naming_the_node(self) -> Iterator[None]:
        """A context in which a ValueError, TypeError or IndexError gets `where` in front of its message."""
        try:
            yield
        except (ValueError, TypeError, IndexError) as error:
            raise type(error)(f"{self.where}: {error}") from None

    @functools.cached_property
    def place(self) -> Place:
        """Where the node runs."""
        on_gpu = any(operand.on_gpu for operand in self.operands)
        schedules = [entry.schedule for entry in enclosing_maps(self.state, self.node)]
        if any(schedule in dace.dtypes.GPU_SCHEDULES for schedule in schedules):
            return Place.KERNEL
        if on_gpu and schedules and schedules[-1] == dace.ScheduleType.Default:
            return Place.KERNEL  # DaCe will infer a GPU schedule for a map over GPU memory.
        return Place.GPU if on_gpu else Place.HOST

    @property
    def source(self) -> str:
        """The file and line that made the node."""
        info = self.node.debuginfo
        return f"{info.filename}:{info.start_line}" if info and info.filename else ""

    @property
    def where(self) -> str:
        """The node's source line, class and name, for the start of a message."""
        name = f"{type(self.node).__name__} {self.node.name!r}"
        return f"{self.source}: {name}" if self.source else name

    @functools.cached_property
    def declared_needs(self) -> set[needs.Need]:
        """The kinds and names that were given to `declare`."""
        return set()

    def declare(self, kind: str, *names: str) -> None:
        """Note that the code for this node calls the compiled libraries `names`, which are of one `kind`.

        `replace_by_tasklet` puts them on the tasklet, where an environment finds them with `extend.needs.declared`.
        """
        self.declared_needs.update((kind, name) for name in names)

    def replace_by_tasklet(
        self, code: str, environments: Iterable[Any] = (), kernels: Iterable[str] = ()
    ) -> dace.nodes.Tasklet:
        """Replace the node by a C++ tasklet, and return the tasklet.

        Args:
            code: C++ statements. They find each operand's first element at `operand.pointer`.
            environments: The environments that the code needs.
            kernels: Declarations of template instances to compile once, as from `Expansion.shared_kernels`.
        """
        symbols = set(self.node.free_symbols)
        for operand in self.operands:
            symbols |= {str(s) for s in (*operand.descriptor.free_symbols, *operand.edge.data.free_symbols)}
        inputs, outputs = (
            {operand.pointer: dace.pointer(operand.descriptor.dtype) for operand in operands.values()}
            for operands in (self.inputs, self.outputs)
        )
        self.declare(needs.SHARED_KERNEL, *kernels)
        tasklet = cpp.tasklet(self.node.name, code, symbols, self.declared_needs, inputs=inputs, outputs=outputs)
        tasklet.environments = {environment.full_class_path() for environment in environments}
        tasklet.instrument = self.node.instrument
        self.state.add_node(tasklet)
        tasklet.debuginfo = self.node.debuginfo
        for edge in self.state.in_edges(self.node):
            connector = edge.dst_conn and self.inputs[edge.dst_conn].pointer
            self.state.add_edge(edge.src, edge.src_conn, tasklet, connector, edge.data)
        for edge in self.state.out_edges(self.node):
            connector = edge.src_conn and self.outputs[edge.src_conn].pointer
            self.state.add_edge(tasklet, connector, edge.dst, edge.dst_conn, edge.data)
        self.state.remove_node(self.node)
        return tasklet


def maps_in_state(state: dace.SDFGState, node: dace.nodes.Node) -> Iterator[dace.nodes.MapEntry]:
    """The maps of this state around a node, innermost first.

    They lie on every path to the node, so one path is walked backwards. DaCe's `entry_node` would recompute all scopes
    of the state after each edit.
    """
    graph, passed = state.nx, 0  # `passed` counts the scopes that the walk has entered through their exits.
    while graph.pred[node]:
        node = min(graph.pred[node], key=lambda before: len(graph.pred[before]))
        if isinstance(node, dace.nodes.ExitNode):
            passed += 1
        elif isinstance(node, dace.nodes.EntryNode) and passed:
            passed -= 1
        elif isinstance(node, dace.nodes.EntryNode):
            yield node


def enclosing_maps(state: dace.SDFGState | None, node: dace.nodes.Node) -> Iterator[dace.nodes.MapEntry]:
    """The maps around a node, innermost first, including those of the enclosing SDFGs."""
    while state is not None:
        yield from maps_in_state(state, node)
        state, node = state.sdfg.parent, state.sdfg.parent_nsdfg_node


def outermost_loop(state: dace.SDFGState) -> LoopRegion | None:
    """The outermost loop around a state, including the loops of the enclosing SDFGs."""
    region, outermost = state.parent_graph, None
    while region is not None:
        outermost = region if isinstance(region, LoopRegion) else outermost
        region = region.parent if isinstance(region, dace.SDFG) else region.parent_graph
    return outermost
