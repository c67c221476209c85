"""What `jit` wraps, and the arguments of one call of it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import dace
import numpy as np

from ..interpreter.arguments import Flattened
from ..interpreter.outside import Guard
from ..planning.dtypes import ALL_TYPES
from . import values
from .binary import Call, Irregularities


class Arguments(Flattened):
    """`given` is what a prepared call takes: the leaves, and in a flat call the constants between them too."""

    def __init__(self, names: Sequence[str], args: Sequence[Any], source: Source) -> None:
        #: A graph can be made for a descriptor. A number stands in for it among the leaves.
        self.described: dict[str, dace.data.Data] = {}
        passed = list(args)
        for position, name in enumerate(names):
            if type(value := args[position]) is np.ndarray and value.ndim:
                continue
            if dace.data.Data in type(value).__mro__:
                self.described[name], passed[position] = value, 0
            elif name in source.declared:
                passed[position] = source.as_declared(name, value)
        super().__init__(names, passed, values.convert)
        self.given, self.owners, self.labels = self.leaves, self.originals, self.names
        self.positions: Sequence[int] = range(len(self.leaves))  # Of the leaves among the given.
        positions = [position for position, form in enumerate(self.form) if form == ("leaf",)]
        self.is_flat = len(positions) == len(args) or len(positions) + sum(map(values.is_constant, passed)) == len(args)
        if self.is_flat:
            self.given, self.owners, self.labels, self.positions = passed, list(args), list(names), positions
            for position, leaf in zip(positions, self.leaves):
                passed[position] = leaf

    @functools.cached_property
    def arrays(self) -> dict[str, Any]:
        return {name: leaf for name, leaf in zip(self.names, self.leaves) if values.is_array(leaf)}


class Source:
    name: str
    signature: inspect.Signature
    declared: Mapping[str, Any]  # Descriptors, and dace.compiletime.

    def __init__(self) -> None:
        #: The numbers that are compiled in, by name and type.
        self.valued: set[tuple[str, type]] = set()
        #: What must hold for the graphs made so far to be right.
        self.guards: list[Guard] = []

    def prepare(self, call: Arguments, named: Mapping[str, Any], irregular: Irregularities | None) -> Call:
        """`named` holds the symbols that the caller gave. Until `irregular` is known, the call checks for it."""
        raise NotImplementedError

    def graph_for(self, call: Arguments, named: Mapping[str, Any]) -> tuple[dace.SDFG, dict[str, Any]]:
        """What the call would compile, before its expansion, and the values of its symbols."""
        raise NotImplementedError

    def forget(self, changed: object) -> None:
        """The guard of that name has failed."""

    def as_declared(self, name: str, value: Any) -> Any:
        """A list as the array, and a bool or an array without axes as the number, that an annotation asks for."""
        declared = self.declared[name]
        if isinstance(declared, dace.data.Array) and isinstance(value, list):
            return np.asarray(value)
        if isinstance(declared, dace.data.Scalar) and (type(value) is bool or getattr(value, "ndim", None) == 0):
            value = values.convert(name, value)
            return np.asarray(value.get() if values.is_on_gpu(value) else value)[()]
        return value

    def checked_type(self, name: str, value: Any) -> np.dtype:
        """The type in which the program takes an array or a number."""
        declared = self.declared.get(name)
        dtype: np.dtype = value.dtype.newbyteorder("=") if hasattr(value, "dtype") else np.dtype(type(value))
        if dtype not in ALL_TYPES:
            raise TypeError(f"argument {name} has the type {dtype}, which jit cannot compile")
        if not isinstance(declared, dace.data.Data):
            if declared is dace.compiletime and values.is_array(value):
                raise TypeError(f"argument {name} is declared as dace.compiletime, which an array cannot be")
            return dtype
        target: np.dtype = declared.dtype.as_numpy_dtype()
        if isinstance(declared, dace.data.Array):
            if not values.is_array(value) or dtype != target:
                given = f"an array of {dtype}" if values.is_array(value) else "a scalar"
                raise TypeError(f"argument {name} is {given}, but is declared as an array of {target}")
        elif values.is_array(value):
            raise TypeError(f"argument {name} is an array, but is declared as a scalar")
        elif not np.can_cast(dtype, target, "same_kind") and dtype.kind != "i":
            raise TypeError(f"argument {name} is a {dtype}, but is declared as {target}")
        return target
