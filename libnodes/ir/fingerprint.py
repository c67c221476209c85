"""A digest of a program that is the same in every process. It finds a cached binary without building the SDFG."""

from __future__ import annotations

import dataclasses
import hashlib
from typing import Any

import numpy as np
import sympy

from .operations import Callback, IrProgram, Subgraph

_PLAIN = (type(None), bool, int, float, complex, str, bytes, np.dtype, np.generic)


class Fingerprint:
    """`text` is the digest. It is None if the program holds something that cannot be digested, such as an SDFG."""

    def __init__(self, program: IrProgram) -> None:
        #: All objects in the program. A program with the same digest has the corresponding ones at the same positions.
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
        """A line of text for the part itself, and the parts that it contains."""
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
        if isinstance(part, BaseException):  # A binary refers to an error, like a callback, only by its number.
            return "error", []
        if isinstance(part, Callback):
            return kind, [part.inputs, part.outputs]
        return kind, [getattr(part, field.name) for field in dataclasses.fields(part)]
