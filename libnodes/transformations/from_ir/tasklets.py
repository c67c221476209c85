"""Writes the C++ tasklets for control: conditions, checks, pointers, and requests to the caller."""

from __future__ import annotations

import builtins
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import dace
import numpy as np

from ...ir import formulas
from ...ir.formulas import Formula, Integer, Load
from ...ir.memory import Buffer, View
from ...ir.operations import Check
from ...nodes.formula_property import rewritten
from ...nodes.properties import replaced
from ...planning.extents import Extent, symbols_in
from ...sdfg import cpp, needs, printing
from .containers import Containers
from .nodes import add_access

_HEADERS = Path(cpp.__file__).parent


@dataclass(frozen=True)
class Meaning:
    """What a tasklet of ours computes or checks, for `transform_loops`. Its loads name the tasklet's connectors."""

    formulas: tuple[Formula, ...]  # Either the value, or a condition followed by the values in the error's message.
    error: BaseException | None = None
    code: str = ""

    @staticmethod
    def of(node: Any) -> Meaning | None:
        """The meaning of a tasklet, or None if it has none or a transformation has changed its code."""
        meaning: Meaning | None = getattr(node, "libnodes_meaning", None)
        return meaning if meaning and meaning.code == node.code.as_string else None

    def substituted(self, values: Mapping[str, str], code: str) -> Meaning:
        """The meaning of `code`, in which these symbols have been replaced by Python expressions."""
        parsed = {name: dace.symbolic.pystr_to_symbolic(value) for name, value in values.items()}

        def leaf(old: Any) -> Formula:
            return formulas.integer(replaced(old.value, parsed)) if isinstance(old, Integer) else old

        return Meaning(tuple(rewritten(formula, leaf) for formula in self.formulas), self.error, code)


class TaskletWriter:
    """Writes one tasklet, which gets a state of its own.

    The methods that return text give expressions for its lines.
    """

    def __init__(self, containers: Containers) -> None:
        self.containers = containers
        self.lines: list[str] = []
        self._symbols: set[str] = set()
        self._needs: set[needs.Need] = set()
        self._meaning: Meaning | None = None
        self._headers = {printing.INCLUDE_LINE: None}
        #: For each connector: its container, its type, and for an output the connector of the access node.
        self._inputs: dict[str, tuple[str, dace.typeclass]] = {}
        self._outputs: dict[str, tuple[str, dace.typeclass, str | None]] = {}

    def include(self, header: str) -> None:
        self._headers[f'#include "{_HEADERS / header}"'] = None

    def integer(self, value: Extent) -> str:
        value = self.containers.extent(value)
        self._symbols |= {symbol.name for symbol in symbols_in(value)}
        return printing.extent(value)

    def address(self, view: View, is_written: bool = False) -> str:
        """The address of a view's first element."""
        name, dtype = self.containers.name(view.buffer), cpp.typeclass(view.dtype)
        if is_written:
            return f"({self.output(name, dace.pointer(dtype))} + {self.integer(view.offset)})"
        return f"({self._input(name, dace.pointer(dtype))} + {self.integer(view.offset)})"

    def value(self, formula: Formula) -> str:
        lines, result = printing.statements(formula, self._leaf, prefix=f"__ln_v{len(self.lines)}_")
        self.lines += lines
        return result

    def _leaf(self, leaf: Any) -> str:
        if not isinstance(leaf, Load):
            return self.integer(leaf.value)
        view: Any = leaf.source
        name = self.containers.name(view.buffer)
        if isinstance(self.containers.sdfg.arrays[name], dace.data.Scalar):
            return self._input(name, cpp.typeclass(view.dtype))
        return f"(*{self.address(view)})"

    def _input(self, name: str, kind: dace.typeclass) -> str:
        known = (connector for connector, given in self._inputs.items() if given == (name, kind))
        self._inputs[connector := next(known, f"__in{len(self._inputs)}")] = name, kind
        return connector

    def output(self, name: str, kind: dace.typeclass, port: str | None = None) -> str:
        self._outputs[connector := f"__out{len(self._outputs)}"] = name, kind, port
        return connector

    def assign(self, variable: Buffer, value: str) -> None:
        self.lines.append(f"{self.output(self.containers.name(variable), cpp.typeclass(variable.dtype))} = {value};")

    def evaluate(self, variable: Buffer, formula: Formula) -> None:
        self.assign(variable, self.value(formula))
        self._note_meaning([formula], None)

    def _note_meaning(self, parts: Sequence[Formula], error: BaseException | None) -> None:
        def leaf(old: Any) -> Formula:
            if isinstance(old, Load):
                return Load(self._leaf(old), old.dtype)
            return formulas.integer(self.containers.extent(old.value)) if isinstance(old, Integer) else old

        if not any(isinstance(kind, dace.pointer) for _, kind in self._inputs.values()):
            self._meaning = Meaning(tuple(rewritten(part, leaf) for part in parts), error)

    def point(self, reference: Buffer, address: str) -> None:
        kind = dace.pointer(cpp.typeclass(reference.dtype))
        self.lines.append(f"{self.output(self.containers.name(reference), kind, 'set')} = ({kind.ctype})({address});")

    def check(self, check: Check, errors: list[BaseException] | None) -> None:
        """Add a check. It reports its position in `errors`, or if that is None, its own exception and message."""
        condition, values = self.value(check.condition), [f"(long long)({self.value(x)})" for x in check.values]
        if errors is None:
            message = str(check.error).replace("%", "%%")
            kind = _builtin_kind(check.error).__name__
            text = message.format(*["%lld"] * len(values)) if values else message
            self._note_meaning([check.condition, *check.values], _builtin_kind(check.error)(str(check.error)))
        else:
            kind, text = str(len(errors)), " ".join(["%lld"] * len(values)) or "-"
            errors.append(check.error)
        arguments = ", ".join([cpp.literal(kind), cpp.literal(text), *values])
        self._needs.add(needs.RAISES)
        self.lines.append(f"if (!({condition})) libnodes::fail(__state, {arguments});")

    def barrier(self, variable: View | None, operation: str) -> None:
        """Wait for the other threads of the GPU's block. With a `variable`, combine their values by `operation`."""
        self.include("teams.h")
        self._needs.add(needs.BARRIER)
        if variable is None:
            self.lines.append("__syncthreads();")
        else:
            combine = f"[](auto a, auto b) {{ return {printing.NAMESPACE}::{operation}(a, b); }}"
            self.assign(
                variable.buffer, f"libnodes::across_team({self.value(Load(variable, variable.dtype))}, {combine})"
            )

    def ask(self, request: int, words: Sequence[str]) -> str:
        """The call that sends a request to the Python caller, such as for a callback, and gives its answer."""
        self.include("requests.h")
        self._needs.add(needs.CALLS_PYTHON)
        return f"libnodes::ask({', '.join(['__state', str(request), *words])})"

    def described(self, view: View, is_written: bool = False) -> list[str]:
        """The words that describe a view in a request: its address, shape and strides."""
        return [self.address(view, is_written), *map(self.integer, (*view.shape, *view.strides))]

    def add_to(self, state: dace.SDFGState, name: str) -> None:
        sdfg = self.containers.sdfg
        inputs, outputs = ({connector: x[1] for connector, x in side.items()} for side in (self._inputs, self._outputs))
        options = {"inputs": inputs, "outputs": outputs, "code_global": "\n".join(self._headers), "side_effects": True}
        state.add_node(tasklet := cpp.tasklet(name, "\n".join(self.lines), self._symbols, self._needs, **options))
        if self._meaning:
            tasklet.libnodes_meaning = replace(self._meaning, code=tasklet.code.as_string)
        for connector, (data, _) in self._inputs.items():
            state.add_edge(add_access(state, data), None, tasklet, connector, sdfg.make_array_memlet(data))
        for connector, (data, kind, port) in self._outputs.items():
            memlet = _somewhere_in(sdfg, data) if isinstance(kind, dace.pointer) else sdfg.make_array_memlet(data)
            state.add_edge(tasklet, connector, add_access(state, data), port, memlet)


def _somewhere_in(sdfg: dace.SDFG, name: str) -> dace.Memlet:
    memlet = sdfg.make_array_memlet(name)
    memlet.dynamic = True
    return memlet


def _builtin_kind(error: BaseException) -> Any:
    known = (kind for kind in type(error).__mro__ if kind is np.linalg.LinAlgError or kind in vars(builtins).values())
    return next(known)
