"""Scans, reductions and selections as maps: a parallel one around a sequential one that carries a few scalars."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import dace
import numpy as np
from dace.symbolic import symstr

from libnodes.extend import Reduction, Scanning, Selection, Site, cpp
from libnodes.extend.dtypes import accumulator
from libnodes.extend.extents import Extent, dense_strides, estimate
from libnodes.extend.graphs import convert, disconnect
from libnodes.extend.problems import Arranged

from . import arithmetic
from .maps import Indices, Maps, Storage

_BOOL, _INDEX = np.dtype(bool), np.dtype(np.int64)


@dataclass(frozen=True)
class _Walk:
    """A sequential loop that carries scalars.

    Its code reads the operand `_a` as `__a` and writes `__y`. It reads a carried `__s` and must set `__s_next`.
    """

    outer: str
    carried: Mapping[str, tuple[np.dtype, str]]  # The type and the first value.
    step: Callable[[Indices], str]
    reads: tuple[str, ...]
    target: str
    element: Callable[[Indices], dace.Memlet]
    result: str | None = None  # The value to write after the loop. If it is None, each step writes.


class PureTraversal(Maps):
    def __init__(self, site: Site) -> None:
        self.traversal = site.problem.traversal
        super().__init__(site, self.traversal.extents)
        self.operands: Mapping[str, Arranged] = site.problem.operands
        self.inner = self.traversal.inner
        self.length = math.prod(self.extents[label] for label in self.inner)

    def build(self) -> None:
        match self.traversal:
            case Scanning():
                walks = [self._scan(self.traversal)]
            case Reduction():
                walks = [self._reduce(self.traversal)]
            case Selection():
                walks = [self._select(self.traversal)] if self.traversal.output.name else []
                walks += [self._count(self.traversal)] if self.traversal.count else []
        walks = [w for w in walks if 0 not in self.operands[w.target].shape and (w.result or self.length != 0)]
        if not walks:
            self.site.replace_by_tasklet("")
            return
        last_nodes = [self._add(walk) for walk in walks]
        for connector, operand in self.site.inputs.items():
            if self.length == 0 or not any(connector in walk.reads for walk in walks):
                disconnect(self.site, operand)
        for connector, operand in self.site.outputs.items():
            if not any(connector == walk.target for walk in walks):
                self.state.remove_memlet_path(operand.edge)
        self.remove_node(*last_nodes)

    def _scan(self, scan: Scanning) -> _Walk:
        kept, dtype = scan.output.dtype, accumulator(scan.output.dtype)
        # NumPy starts with the first element. The identity would lose the sign of a zero, or a complex infinity.
        first = "__x if {} == 0 else " * (not scan.exclusive and dtype.kind in "fc")
        code = (
            f"__x = {convert(convert('__a', scan.source.dtype, kept), kept, dtype)}\n"
            f"__new = {first}{arithmetic.combined(scan.operator, '__s', '__x', dtype)}\n"
            f"__y = {convert('__s' if scan.exclusive else '__new', dtype, kept)}\n"
            "__s_next = __new"
        )
        output = self.operands["_c"]

        def element(at: Indices) -> Any:
            return output.element([at[x] for x in self.extents] if len(self.inner) == 1 else [self._flat(at)])

        carried = {"__s": (dtype, arithmetic.identity(scan.operator, dtype))}
        return _Walk(scan.outer, carried, lambda at: code.format(self._flat(at)), ("_a",), "_c", element)

    def _reduce(self, reduction: Reduction) -> _Walk:
        given, kept, output = reduction.source.dtype, reduction.output.dtype, self.operands["_c"]
        outer, reducer = reduction.outer, reduction.reducer

        def element(at: Indices) -> Any:
            return output.element([at.get(x, 0) for x in (outer if len(output.shape) == len(outer) else self.extents)])

        if reducer in ("argmax", "argmin"):
            dtype, operator = accumulator(given), reducer.removeprefix("arg")
            carried = {"__s": (dtype, arithmetic.identity(operator, dtype)), "__at": (_INDEX, "0")}
            code = (
                f"__x = {convert('__a', given, dtype)}\n"
                f"__stays = {arithmetic.stays(operator, '__s', '__x', dtype)}\n"
                "__s_next = __s if __stays else __x\n"
                "__at_next = __at if __stays else dace.int64({})"
            )
            result = convert("__at", _INDEX, kept)
            return _Walk(outer, carried, lambda at: code.format(symstr(self._flat(at))), ("_a",), "_c", element, result)

        operator = {"any": "sum", "mean": "sum", "count_nonzero": "sum", "all": "prod"}.get(reducer, reducer)
        via, dtype = _BOOL if reducer == "count_nonzero" else kept, accumulator(kept)
        is_rounded = operator == "sum" and dtype.kind in "fc"
        dtype = np.promote_types(dtype, np.float64) if is_rounded else dtype
        carried = {"__s": (dtype, arithmetic.identity(operator, dtype))}
        code = f"__x = {convert(convert('__a', given, via), via, dtype)}\n"
        if is_rounded and dtype == kept:  # There is no wider type, so use Kahan summation to match NumPy's accuracy.
            zero = arithmetic.number(0, dtype)
            carried["__lost"] = dtype, zero
            code += (
                "__term = __x - __lost\n__new = __s + __term\n__error = (__new - __s) - __term\n"
                f"__lost_next = __error if __error - __error == {zero} else {zero}\n__s_next = __new"
            )
        else:
            code += f"__s_next = {arithmetic.combined(operator, '__s', '__x', dtype)}"
        result = "__s"
        if reducer == "mean":
            wide = np.promote_types(dtype, np.float64)
            result, dtype = f"({convert(result, dtype, wide)} / __n)", wide
            carried["__n"], code = (np.dtype(np.float64), "0.0"), f"{code}\n__n_next = __n + 1.0"
        return _Walk(outer, carried, lambda at: code, ("_a",), "_c", element, convert(result, dtype, kept))

    def _select(self, selection: Selection) -> _Walk:
        output, axis = self.operands["_c"], self.site.node.axis % max(1, len(self.extents))

        last, is_falling = selection.capacity - 1, estimate(selection.step) < 0
        place = f"{symstr(last)} - __k" if is_falling else "__k"

        def step(at: Indices) -> str:
            value = "__a" if selection.source.name else f"dace.int64({symstr(self._flat(at))})"
            return (
                f"__takes = {_test(selection)} and __k <= {symstr(last)}\n"
                f"if __takes:\n    {'__y' if last == 0 else f'__y[{place}]'} = {value}\n"
                "__k_next = __k + 1 if __takes else __k"
            )

        def element(at: Indices) -> dace.Memlet:
            indices = [at[label] for label in selection.outer]
            memlet = self.line(output, [*indices[:axis], None, *indices[axis:]], is_falling)
            memlet.dynamic = True
            return memlet

        return _Walk(selection.outer, {"__k": (_INDEX, "0")}, step, tuple(self.site.inputs), "_c", element)

    def _count(self, selection: Selection) -> _Walk:
        code, element = f"__k_next = __k + 1 if {_test(selection)} else __k", self.operands["_count"].element([])
        reads = tuple(connector for connector in self.site.inputs if connector != "_a")
        return _Walk("", {"__k": (_INDEX, "0")}, lambda at: code, reads, "_count", lambda at: element, "__k")

    def _flat(self, at: Indices) -> Extent:
        """Return the row-major position of a point along the inner labels."""
        strides = dense_strides([self.extents[label] for label in self.inner])
        return sum(at[label] * stride for label, stride in zip(self.inner, strides))

    def _add(self, walk: _Walk) -> dace.nodes.Node:
        """Add the maps of a walk, and return the exit of the outer map."""
        state = self.state
        entry, exit_, at = self.outer_map("each", walk.outer, self.inner)
        names = {
            variable: self.site.sdfg.add_scalar(
                "__ln_carried", cpp.typeclass(dtype), Storage.Register, True, find_new_name=True
            )[0]
            for variable, (dtype, _) in walk.carried.items()
        }
        start = self.tasklet("start", "\n".join(f"{x}_next = {first}" for x, (_, first) in walk.carried.items()))
        state.add_nedge(entry, start, dace.Memlet())
        carried = self._carry([start], names)
        if self.length != 0:
            entries, exits, inner = self.inner_map("walk", self.inner, at)
            step = self.tasklet("step", walk.step(inner))
            for variable, access in carried.items():
                self.read([access, *entries, step], variable, dace.Memlet(f"{access.data}[0]"))
            for connector in walk.reads:
                arranged = self.operands[connector]
                axes = {"_mask": self.inner, "_bound": ""}.get(connector, self.extents)
                memlet = arranged.element([inner[x] for x in axes])
                edge = arranged.operand.edge
                self.read([edge.src, entry, *entries, step], f"_{connector}", memlet, edge.src_conn)
            carried = self._carry([step, *exits], names)
            if walk.result is None:
                self._write(walk, [step, *exits, exit_], inner)
        # This tasklet reads every carried scalar, or DaCe would remove the steps' writes as dead.
        end = self.tasklet("end", f"__y = {walk.result}" if walk.result else "pass", side_effects=not walk.result)
        for variable, access in carried.items():
            self.read([access, end], variable, dace.Memlet(f"{access.data}[0]"))
        if walk.result:
            self._write(walk, [end, exit_], at)
        else:
            state.add_nedge(end, exit_, dace.Memlet())
        return exit_

    def _carry(self, path: list[Any], names: Mapping[str, str]) -> dict[str, dace.nodes.AccessNode]:
        accesses = {variable: self.state.add_access(name) for variable, name in names.items()}
        for variable, access in accesses.items():
            self.write([*path, access], f"{variable}_next", dace.Memlet(f"{access.data}[0]"))
        return accesses

    def _write(self, walk: _Walk, path: list[Any], at: Indices) -> None:
        edge = self.operands[walk.target].operand.edge
        self.write([*path, edge.dst], "__y", walk.element(at), edge.dst_conn)


def _test(selection: Selection) -> str:
    """Return the condition that the current point is selected."""
    if selection.bound is None:
        return convert("__mask", selection.mask.dtype, _BOOL)
    return f"({convert('__mask', selection.mask.dtype, selection.bound.dtype)} {selection.relation} __bound)"
