"""A digest of a program that is the same in every process, for finding its binary without making its graph."""

from __future__ import annotations

import dataclasses
import hashlib
from typing import Any

import numpy as np
import sympy

from .operations import Callback, Program, Subgraph

_PLAIN = (type(None), bool, int, float, complex, str, bytes, np.dtype, np.generic)


class Fingerprint:
    """`text` is None if the program holds something that has no such digest, as a graph of DaCe's."""

    def __init__(self, program: Program) -> None:
        #: All objects in the program. Another program with the same digest has its own at the same positions.
        self.parts: list[Any] = []
        self._positions: dict[int, int] = {}
        self.text: str | None = None
        digest, pending = hashlib.sha256(), list[Any]([program])
        while pending:  # Formulas nest too deeply for recursion.
            if (found := self._describe(pending.pop())) is None:
                return
            digest.update(f"{found[0]}\n".encode(errors="backslashreplace"))
            pending += found[1]
        self.text = digest.hexdigest()

    def position(self, part: Any) -> int | None:
        return self._positions.get(id(part))

    def _describe(self, part: Any) -> tuple[str, list[Any]] | None:
        """A line for the part itself, and the parts that it holds."""
        kind = type(part).__name__
        if isinstance(part, _PLAIN):
            return f"{kind} {part!r}", []
        if isinstance(part, sympy.Basic):
            return f"{kind} {len(part.args) or part}", list(part.args)
        if isinstance(part, tuple | list | dict):
            return f"{kind} {len(part)}", list(part.items() if isinstance(part, dict) else part)
        if isinstance(part, Subgraph) or not (dataclasses.is_dataclass(part) or isinstance(part, BaseException)):
            return None
        if id(part) in self._positions:
            return f"again {self._positions[id(part)]}", []
        self._positions[id(part)] = len(self.parts)
        self.parts.append(part)
        if isinstance(part, BaseException):  # A binary knows an error, as it does a callback, only by its number.
            return "error", []
        if isinstance(part, Callback):
            return kind, [part.inputs, part.outputs]
        return kind, [getattr(part, field.name) for field in dataclasses.fields(part)]
