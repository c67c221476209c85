"""Runs cases, many to an SDFG, and checks their numbers and their environments."""

from __future__ import annotations

import math
import tempfile
import uuid
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import dace
import ml_dtypes
import numpy as np

from ..errors import FallbackWarning
from ..nodes.fused import FUSION, Fused
from ..nodes.pointwise import ELEMENTWISE
from ..planning.dtypes import accumulator
from ..planning.extents import dense_strides
from ..registry.choice import choose
from ..registry.library import STRATEGIES, change_default, libraries
from ..reports.environments import used_environments
from ..sdfg import cpp
from ..sdfg.graphs import environment_names
from ..sdfg.site import Site
from .cases import Array, Case
from .products import product_cases

_CASES_PER_GRAPH = 90  # A call through ctypes takes at most 1,024 arguments.


def assert_used_environment(sdfg: dace.SDFG, implementation: str) -> None:
    """Assert that a graph uses an implementation's environments; for `pure`, that it uses no other's.

    Args:
        sdfg: The graph. Nodes that are not yet expanded count as they would expand now.
        implementation: The implementation's name, such as "MKL".
    """
    offered = [(library, e) for library in libraries() for e in library.expansions().values()]
    if not (named := [e for _, e in offered if e.name.lower() == implementation.lower()]):
        known = ", ".join(dict.fromkeys(expansion.name for _, expansion in offered))
        raise ValueError(f"no environment belongs to an implementation {implementation!r}; there are {known}")
    used = used_environments(sdfg)
    sets = [{environment.full_class_path() for environment in expansion.environments} for expansion in named]
    wanted = next((x for x in sets if x <= used), sets[0])
    # A default for products or primitives says nothing of the formulas around them.
    known_names = {x.__name__ for library, e in offered if library not in (ELEMENTWISE, FUSION) for x in e.environments}
    if not wanted <= used or (not wanted and any(name in known_names or _is_of_a_blas(name) for name in used)):
        raise AssertionError(
            f"{implementation} means the environments {sorted(wanted)}, but the graph has {sorted(used)}"
        )


def _is_of_a_blas(environment: str) -> bool:
    return environment.startswith(tuple(f"dace.libraries.{name}." for name in ("blas", "lapack", "linalg")))


def assert_conforms(implementation: str, cases: Sequence[Case] | None = None, *, gpu: bool | None = None) -> None:
    """Assert that `failures` finds none, and that some case ran on the implementation.

    Args:
        implementation: The implementation's name.
        cases: The cases to run. By default it is the whole matrix of `blas`.
        gpu: As for `failures`.
    """
    cases = product_cases() if cases is None else cases
    found, taken = _run(implementation, cases, gpu)
    if not found and not taken:
        raise AssertionError(f"{implementation} refuses every case, so none of its code ran")
    if found:
        lines = [f"{name}: {fault}" for name, fault in found.items()]
        raise AssertionError("\n".join([f"{implementation} fails {len(found)} of {len(cases)} cases", *lines[:20]]))


def failures(implementation: str, cases: Sequence[Case], *, gpu: bool | None = None) -> dict[str, str]:
    """Run cases on an implementation, and return what went wrong by the name of each case that fails.

    The output is filled with wrong values first. The inputs, and the memory around a slice, must stay unchanged. A node
    must use the implementation's environments, or else warn once if the implementation refuses it.

    Args:
        implementation: The implementation's name.
        cases: The cases to run, which are all of one library.
        gpu: Whether to put the operands in GPU memory, through CuPy. By default they go where the implementation runs.
    """
    return _run(implementation, cases, gpu)[0]


def _run(implementation: str, cases: Sequence[Case], gpu: bool | None) -> tuple[dict[str, str], int]:
    """The failures, and the number of cases that the implementation took."""
    if not cases:
        raise ValueError("there are no cases to run")
    library = cases[0].node().library
    name = library.resolve(implementation)
    on_gpu = (name not in STRATEGIES and library.expansions()[name].memory == "gpu") if gpu is None else gpu
    found: dict[str, str] = {}
    taken = 0
    with change_default(library, name):
        for start in range(0, len(cases), _CASES_PER_GRAPH):
            graph = _Graph(name, on_gpu)
            found.update(graph.run(cases[start : start + _CASES_PER_GRAPH]))
            taken += graph.taken
    return found, taken


class _Graph:
    """One SDFG with a state for each of many cases, so that they share one build."""

    def __init__(self, implementation: str, on_gpu: bool) -> None:
        self.implementation, self.on_gpu = implementation, on_gpu
        self.sdfg = dace.SDFG(f"conformance_{uuid.uuid4().hex}")
        self.state: dace.SDFGState | None = None
        self.memory: dict[str, np.ndarray] = {}
        self.expected: dict[str, tuple[Case, np.ndarray]] = {}
        self.judged: list[tuple[Case, dict[str, str]]] = []  # With the name of each connector's array.
        self.symbols: dict[str, Any] = {}
        self.taken = 0
        self.random = np.random.default_rng(0)

    def run(self, cases: Sequence[Case]) -> Iterator[tuple[str, str]]:
        """Build and run the cases, and yield the name and the fault of each that fails."""
        for number, case in enumerate(cases):
            if fault := self._add(case, f"case{number}"):
                yield case.name, fault
        with tempfile.TemporaryDirectory() as folder:
            self.sdfg.build_folder = folder
            self._call(self.sdfg.compile())
        for case, names in self.judged:
            arrays = {c: array.within(self.memory[names[c]]) for c, array in {**case.inputs, **case.outputs}.items()}
            if case.judge and (fault := case.judge(arrays)):
                yield case.name, fault
            for connector, array in case.outputs.items():  # What lies around them is compared below.
                array.within(self.expected[names[connector]][1])[...] = arrays[connector]
        for name, (case, expected) in self.expected.items():
            got = self.memory[name]
            if got.dtype.kind in "biu":
                wrong = got != expected
            else:
                tolerance = case.roundings * float(ml_dtypes.finfo(got.dtype).eps)
                wrong = ~np.isclose(got.astype(complex), expected.astype(complex), tolerance, tolerance, equal_nan=True)
            if wrong.any():
                yield case.name, f"{name.partition('_')[2]} holds {got[wrong][:4]} where {expected[wrong][:4]} is right"

    def _call(self, program: Any) -> None:
        if not self.on_gpu:
            program(**self.memory, **self.symbols)
            return
        import cupy

        copies = {name: cupy.asarray(flat.view(np.uint8)) for name, flat in self.memory.items()}
        cupy.cuda.Device().synchronize()
        program(**copies, **self.symbols)
        self.memory = {name: copies[name].get().view(flat.dtype) for name, flat in self.memory.items()}

    def _add(self, case: Case, prefix: str) -> str | None:
        """Add a case in a state of its own, and expand its node. Returns the fault that `_expand` finds, if any."""
        self.state = state = (
            self.sdfg.add_state_after(self.state, prefix) if self.state else self.sdfg.add_state(prefix)
        )
        node = case.node()
        state.add_node(node)
        self.symbols.update(case.symbols)
        named = node.free_symbols if isinstance(node, Fused) else set()
        for name in named.union(*(window.symbols for window in node.windows.values())) - set(self.sdfg.symbols):
            self.sdfg.add_symbol(name, dace.int64)
        names: dict[int, str] = {}
        for connector, array in case.inputs.items():
            name = names.setdefault(id(array), f"{prefix}_input{connector}")
            node.add_in_connector(connector, force=True)
            state.add_edge(state.add_read(name), None, node, connector, self._declare(name, array, case, prefix, False))
        inputs = [array.within(self.memory[names[id(array)]]) for array in case.inputs.values()]
        if case.prepare:
            case.prepare(*inputs)
            self.expected.update({name: (case, self.memory[name].copy()) for name in names.values()})
        precise = (array.astype(accumulator(array.dtype)) for array in inputs)
        results = case.reference(*precise) if case.reference else (0,) * len(case.outputs)
        for (connector, array), result in zip(
            case.outputs.items(), results if isinstance(results, tuple) else [results]
        ):
            name = names.setdefault(id(array), f"{prefix}_output{connector}")
            node.add_out_connector(connector, force=True)
            state.add_edge(node, connector, state.add_write(name), None, self._declare(name, array, case, prefix, True))
            start: Any = (..., *map(slice, np.shape(result)))
            array.within(self.expected[name][1])[start] = result
        if case.judge:
            self.judged.append((case, {c: names[id(array)] for c, array in {**case.inputs, **case.outputs}.items()}))
        return self._expand(node, state)

    def _expand(self, node: Any, state: dace.SDFGState) -> str | None:
        """Expand a node. Returns a fault if its implementation, fallback warnings or environments are wrong."""
        expansions = node.library.expansions(type(node))
        node.declare_reads(state)
        asked = expansions.get(self.implementation)
        is_refused = self.implementation not in STRATEGIES and (
            asked is None or asked.refusal(Site(node, state)) is not None
        )
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            environments = choose(Site(node, state)).expansion.environments
            chosen = node.expand(state)
        self.taken += not is_refused
        fallbacks = sum(issubclass(warning.category, FallbackWarning) for warning in caught)
        used = environment_names(state)
        if fallbacks != is_refused or (
            self.implementation not in STRATEGIES and (chosen != self.implementation) != is_refused
        ):
            return f"it ran on {chosen}, with {fallbacks} warnings of a fallback"
        wanted = {environment.full_class_path() for environment in environments}
        return None if used == wanted else f"it has the environments {sorted(used)}, not {sorted(wanted)}"

    def _declare(self, name: str, array: Array, case: Case, prefix: str, poisoned: bool) -> dace.Memlet:
        """Add an operand's array and fill it, unless it exists already. Returns the memlet of the operand."""
        shape: Sequence[Any] = array.shape
        if case.symbolic:
            shape = [1 if n == 1 and case.has_fixed_units else dace.symbol(f"{prefix}_n{n}") for n in array.shape]
            self.symbols.update({str(symbol): n for symbol, n in zip(shape, array.shape) if symbol != 1})
        if name not in self.memory:
            dtype, whole, order = np.dtype(array.dtype), array.whole(shape), array.memory_order
            strides = dict(zip(order, dense_strides([whole[axis] for axis in order])))
            storage = dace.StorageType.GPU_Global if self.on_gpu else dace.StorageType.Default
            layout = {"strides": [strides[axis] for axis in range(len(whole))], "total_size": math.prod(whole)}
            self.sdfg.add_array(name, whole, cpp.typeclass(dtype), storage, **layout)
            self.memory[name] = self._values(math.prod(array.whole(array.shape)), dtype, poisoned)
            self.expected[name] = case, self.memory[name].copy()
        return dace.Memlet(data=name, subset=dace.subsets.Range(array.ranges(shape)))

    def _values(self, size: int, dtype: np.dtype, poisoned: bool) -> np.ndarray:
        """Small whole numbers, so that every order of summing gives the same answer. If `poisoned`, NaN or 77."""
        if poisoned:
            return np.full(size, 77 if dtype.kind in "biu" else np.nan).astype(dtype)
        if dtype.kind == "b":
            return np.asarray(self.random.random(size) < 0.3)
        real, imaginary = self.random.integers(0 if dtype.kind == "u" else -4, 5, (2, size))
        return np.array(real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)
