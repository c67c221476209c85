"""The base class of what `jit` wraps, which is a function or an SDFG, and the arguments of one call."""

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
    """A call's arguments, flattened to leaves, which are its arrays and numbers.

    `given` is what a prepared call takes. If no argument is a container (`is_flat`), that is the arguments in their
    own positions, constants included. Otherwise it is the leaves. `owners` and `labels` hold the caller's original
    object and the name for each item of `given`.
    """

    def __init__(self, names: Sequence[str], args: Sequence[Any], compilable: Compilable) -> None:
        #: The arguments that are descriptors, from which only a graph can be made. Each leaf is a placeholder.
        self.described: dict[str, dace.data.Data] = {}
        passed = list(args)
        for position, name in enumerate(names):
            if type(value := args[position]) is np.ndarray and value.ndim:
                continue
            if dace.data.Data in type(value).__mro__:
                self.described[name], passed[position] = value, 0
            elif name in compilable.declared:
                passed[position] = compilable.as_declared(name, value)
        super().__init__(names, passed, values.convert)
        self.given, self.owners, self.labels = self.leaves, self.originals, self.names
        self.positions: Sequence[int] = range(len(self.leaves))  # The position of each leaf in `given`.
        positions = [position for position, form in enumerate(self.form) if form == ("leaf",)]
        self.is_flat = len(positions) == len(args) or len(positions) + sum(map(values.is_constant, passed)) == len(args)
        if self.is_flat:
            self.given, self.owners, self.labels, self.positions = passed, list(args), list(names), positions
            for position, leaf in zip(positions, self.leaves):
                passed[position] = leaf

    @functools.cached_property
    def arrays(self) -> dict[str, Any]:
        return {name: leaf for name, leaf in zip(self.names, self.leaves) if values.is_array(leaf)}


class Compilable:
    """A function or an SDFG, from which calls can be prepared."""

    name: str
    signature: inspect.Signature
    declared: Mapping[str, Any]  # The annotation of each parameter that has one: a descriptor, or dace.compiletime.

    def __init__(self) -> None:
        #: The numbers that are compiled in, by name and type.
        self.specialised_on: set[tuple[str, type]] = set()
        #: The guards that must hold for the graphs made so far to be valid.
        self.guards: list[Guard] = []

    def prepare(self, call: Arguments, named: Mapping[str, Any], irregular: Irregularities | None) -> Call:
        """Prepare a call. `named` holds the symbols that are given by keyword.

        If `irregular` is None, the call assumes regular arguments, and raises Irregular when it meets others.
        """
        raise NotImplementedError

    def graph_for(self, call: Arguments, named: Mapping[str, Any]) -> tuple[dace.SDFG, dict[str, Any]]:
        """The SDFG that the call would compile, before expansion, and the values of its symbols."""
        raise NotImplementedError

    def forget(self, changed: object) -> None:
        """Drop what was compiled, because the global or closure variable named `changed` has a new value."""

    def as_declared(self, name: str, value: Any) -> Any:
        """Convert to what the annotation declares: a list to an array, and a bool or a 0-d array to a number."""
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
