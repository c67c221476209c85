"""Graphs with a node for each NumPy operation, as jit makes them, and a way to run one without a compiler."""

import dataclasses
import random

import dace
import networkx
import numpy as np

from libnodes import blas, elementwise
from libnodes.ir.formulas import Apply, Constant, Load, cast
from libnodes.nodes.arrangement import Arrangement
from libnodes.nodes.node import Node, nodes_of
from libnodes.sdfg import cpp
from libnodes.sdfg.site import Site


@dataclasses.dataclass(frozen=True)
class Part(np.lib.mixins.NDArrayOperatorsMixin):
    """A traced array in a NumPy function. Each operation on it adds a node."""

    graph: "Graph"
    name: str
    ranges: tuple  # The range on each stored axis.
    arrangement: Arrangement

    __hash__ = object.__hash__

    @property
    def shape(self):
        window = self.arrangement.window
        return window.shape if window else tuple(len(self.ranges[axis]) for axis in self.arrangement.axes)

    @property
    def dtype(self):
        return self.graph.sdfg.arrays[self.name].dtype.as_numpy_dtype()

    @property
    def memlet(self):
        bounds = [(r[0], r[-1], r.step) for r in self.ranges] or [(0, 0, 1)]
        return dace.Memlet(data=self.name, subset=dace.subsets.Range(bounds))

    @property
    def T(self):
        return dataclasses.replace(self, arrangement=self.arrangement.transposed(range(len(self.shape))[::-1]))

    def window(self, offset, shape, strides):
        return dataclasses.replace(self, arrangement=Arrangement.through(offset, shape, strides))

    def __getitem__(self, slices):
        ranges, flipped = list(self.ranges), set(self.arrangement.flipped)
        for axis, part in zip(self.arrangement.axes, np.index_exp[slices]):
            taken = (ranges[axis][::-1] if axis in flipped else ranges[axis])[part]
            ranges[axis] = taken[::-1] if taken.step < 0 else taken
            flipped = flipped | {axis} if taken.step < 0 else flipped - {axis}
        arrangement = dataclasses.replace(self.arrangement, flipped=tuple(sorted(flipped)))
        return Part(self.graph, self.name, tuple(ranges), arrangement)

    def __setitem__(self, slices, value):
        target = self[slices]
        is_itself = (value.name, value.ranges, value.arrangement) == (target.name, target.ranges, target.arrangement)
        if not is_itself:
            self.graph.formula(cast(Load("_x0", value.dtype), self.dtype), value, out=target)

    def __array_ufunc__(self, ufunc, method, *arguments, out=(None,)):
        parts = [x for x in arguments if isinstance(x, Part)]
        if ufunc is np.matmul:
            shape = (np.zeros(parts[0].shape) @ np.zeros(parts[1].shape)).shape
            return self.graph.add(blas.MatMul("product"), dict(zip(("_a", "_b"), parts)), shape)
        *_, dtype, result = ufunc.resolve_dtypes((*(getattr(x, "dtype", type(x)) for x in arguments), None))
        loads = (cast(Load(f"_x{position}", x.dtype), dtype) for position, x in enumerate(parts))
        terms = tuple(next(loads) if isinstance(x, Part) else Constant.of(x, dtype) for x in arguments)
        return self.graph.formula(Apply(ufunc.__name__, terms, result), *parts, out=out[0])

    def copy(self):
        return self.graph.formula(Load("_x0", self.dtype), self)

    def conj(self):
        return np.conjugate(self)


class Graph:
    """A graph under construction. `memory` maps some arguments to the names of the buffers that they may lie in."""

    def __init__(self, arrays, memory=(), storage=dace.StorageType.Default):
        self.sdfg, self.storage = dace.SDFG("by_hand"), storage
        self.state, self.latest = self.sdfg.add_state(), {}
        self.arguments = [self.array(x.shape, x.dtype, name) for name, x in arrays.items()]
        for name, tokens in dict(memory).items():
            self.sdfg.arrays[name].location["memory"] = tokens

    def array(self, shape, dtype, name=None):
        options = {"dtype": cpp.typeclass(np.dtype(dtype)), "storage": self.storage, "transient": name is None}
        array = dace.data.Array(shape=shape, **options) if shape else dace.data.Scalar(**options)
        name = self.sdfg.add_datadesc(name or f"t{len(self.sdfg.arrays)}", array)
        return Part(self, name, tuple(map(range, shape)), Arrangement.plain(shape))

    def formula(self, formula, *parts, out=None, shape=None):
        shape = np.broadcast_shapes(*(part.shape for part in parts)) if shape is None else shape
        inputs = {f"_x{position}": part for position, part in enumerate(parts)}
        output = self.array(shape, formula.dtype) if out is None else out
        return self.add(elementwise.Elementwise("formula", formula), inputs, output)

    def add(self, node, inputs, output):
        """Add a node. `output` is a Part, or the shape of a new array."""
        if not isinstance(output, Part):
            output = self.array(output, np.result_type(*(part.dtype for part in inputs.values())))
        if not self._fits(inputs.values(), output):
            self.next_state()
        self.state.add_node(node)
        for connector, part in inputs.items():
            if part.name not in self.latest:
                self.latest[part.name] = self.state.add_access(part.name)
            node.add_in_connector(connector)
            self.state.add_edge(self.latest[part.name], None, node, connector, part.memlet)
        self.latest[output.name] = self.state.add_access(output.name)
        self.state.add_edge(node, "_c", self.latest[output.name], None, output.memlet)
        node.arrangements = {name: part.arrangement for name, part in {**inputs, "_c": output}.items()}
        node.is_checked = True
        return output

    def next_state(self, **options):
        self.state, self.latest = self.sdfg.add_state_after(self.state, **options), {}

    def _fits(self, inputs, output):
        """Whether dataflow alone would order the node after each access that it conflicts with."""
        state = self.state
        if any(state.in_degree(self.latest[x]) for part in inputs for x in self._aliases(part) - {part.name}):
            return False
        if not (names := self._aliases(output)):
            return True
        sources = [self.latest[part.name] for part in inputs if part.name in self.latest]
        before = set(sources).union(*(networkx.ancestors(state.nx, node) for node in sources))
        accesses = [node for node in state.data_nodes() if node.data in names]
        return all(before.issuperset([*state.predecessors(x), *state.successors(x)]) for x in accesses)

    def _aliases(self, part):
        token = self.sdfg.arrays[part.name].location.get("memory")
        found = (
            {name for name in self.latest if self.sdfg.arrays[name].location.get("memory") == token}
            if token
            else {part.name}
        )
        return {name for name in found if name in self.latest}


def traced(function, arrays, **options):
    graph = Graph(arrays, **options)
    function(*graph.arguments)
    return graph.sdfg


def kinds(sdfg):
    return sorted(type(node).__name__ for node, _ in nodes_of(sdfg))


def temporaries(sdfg):
    return sum(array.transient for array in sdfg.arrays.values())


def emulate(sdfg, arrays, seed=0, **symbols):
    """Run the nodes with NumPy, in a random order that the graph allows. The arguments change in place."""
    rng, memory = random.Random(seed), dict(arrays)
    for name, array in sdfg.arrays.items():
        if array.transient:
            memory[name] = np.full(array.shape, 77, array.dtype.as_numpy_dtype())
    for state in sdfg.bfs_nodes(sdfg.start_block):
        ranks = {node: rng.random() for node in state.nodes()}
        for node in networkx.lexicographical_topological_sort(state.nx, ranks.get):
            if isinstance(node, Node):
                site = Site(node, state)
                assert not list(node.overwritten(site)) or not node.folded
                parts = {x.pointer: np.atleast_1d(memory[x.data])[_slices(x.edge.data)] for x in site.operands}
                assert node.emulate(site, parts, symbols)


def _slices(memlet):
    return tuple(slice(int(first), int(last) + 1, int(step)) for first, last, step in memlet.subset.ranges)
