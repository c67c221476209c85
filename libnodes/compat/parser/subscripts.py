"""Reads `x[index]` by NumPy's rules. DaCe refuses negative steps and masks, and drops every axis of extent 1."""

from __future__ import annotations

import ast
import contextlib
import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy

from ...planning.extents import Extent
from ...registry.library import is_active
from ...spellings.values import Array, Scalar
from .. import hooks
from .adapter import Adapter, NameTuple, SingleResult, unwrapped
from .containers import is_data_dependent

_FAR = 2**60  # No bound of a slice is larger in magnitude.

#: The fields of the named tuples that NumPy's functions return.
_FIELDS = {"eigenvalues", "eigenvectors", "U", "S", "Vh", "Q", "R", "sign", "logabsdet"}
_FIELDS |= {"values", "counts", "indices", "inverse_indices"}


class Index:
    """An index that has been parsed. Its entries are slices, lists, names, integers, None and Ellipsis."""

    def __init__(self, adapter: Adapter, node: ast.expr) -> None:
        self.adapter, visitor = adapter, adapter.visitor
        if isinstance(node, ast.List):  # DaCe would take `[0]` for `0`.
            self.parsed: Any = [visitor._parse_subscript_slice(item, multidim=True) for item in node.elts]
        else:
            self.parsed = visitor._parse_subscript_slice(node)
        self.entries = list(map(_entry, self.parsed if isinstance(self.parsed, tuple | NameTuple) else [self.parsed]))
        self.node = copy.copy(node)
        self.node.libnodes_parsed = self.parsed  # type: ignore[attr-defined]

    @property
    def arrays(self) -> list[Any]:
        return [x for x in self.entries if isinstance(x, list | np.ndarray) or self.adapter.is_array(x)]

    @property
    def has_mask(self) -> bool:
        return any(isinstance(x, str) and self.adapter.containers.buffer(x).dtype == bool for x in self.arrays)

    @property
    def has_ellipsis(self) -> bool:
        return any(entry is ... for entry in self.entries)

    @property
    def slices(self) -> list[slice]:
        return [entry for entry in self.entries if isinstance(entry, slice)]

    def is_element(self, rank: int) -> bool:
        is_integer = [not isinstance(x, slice) and x is not None and x is not ... for x in self.entries]
        return sum(is_integer) == rank == len(self.entries) and not self.arrays

    def value(self, array: Array) -> tuple[Any, ...]:
        """The index for a spelling.

        As in DaCe, symbolic positions are assumed to be in bounds, unless the axis's length depends on the data.
        """
        adapter = self.adapter
        is_array = [isinstance(x, list | np.ndarray) or adapter.is_array(x) for x in self.entries]
        values = [adapter.value(x) if flag else x for x, flag in zip(self.entries, is_array)]
        widths = list(map(_axes_of, values))
        axis = 0
        for position, (entry, width) in enumerate(zip(values, widths)):
            if width and not is_array[position] and axis < array.ndim:
                trust = _trusted_slice if isinstance(entry, slice) else _trusted_integer
                values[position] = trust(adapter, entry, array.shape[axis])
            axis += max(0, array.ndim - sum(widths)) if entry is ... else width
        return tuple(values)


def _entry(parsed: Any) -> Any:
    if isinstance(parsed, ast.Name):
        return parsed.id
    return slice(*map(_entry, parsed)) if isinstance(parsed, tuple) else unwrapped(parsed)


def _axes_of(entry: Any) -> int:
    """The number of axes that an entry indexes. An ellipsis counts as none."""
    if entry is None or entry is ...:
        return 0
    return entry.ndim if isinstance(entry, Array | np.ndarray) and entry.dtype.kind == "b" else 1


def _position(adapter: Adapter, given: Any, size: Extent) -> tuple[Any, Extent | None]:
    """An index or a bound as a value, and its position from the start of the axis if it is assumed to be in bounds."""
    is_negative = isinstance(given, int | np.integer | sympy.Expr) and sympy.sympify(given).is_negative
    value = adapter.containers.integer(given) if isinstance(given, sympy.Expr) else adapter.value(given)
    value = getattr(value.formula, "value", value) if isinstance(value, Scalar) else value
    if not isinstance(value, int | np.integer | sympy.Expr) or is_data_dependent(adapter.containers.extent(size)):
        return value, None
    adapter.builder.trust(-1 - value if is_negative else value, _FAR - value, _FAR + value)
    return value, value + size if is_negative else value


def _trusted_integer(adapter: Adapter, given: Any, size: Extent) -> Any:
    """Convert an index, and let the builder assume that it is in bounds."""
    value, place = _position(adapter, given, size)
    if place is not None:
        adapter.builder.trust(place, size - 1 - place)
    return value


def _trusted_slice(adapter: Adapter, given: slice, size: Extent) -> slice:
    """Convert a slice, and let the builder assume that its bounds are in order and need no clipping."""
    step = adapter.value(given.step)
    falls = int(isinstance(step, int | np.integer) and step < 0)
    ends = (size - 1, -1) if falls else (0, size)
    bounds = zip((given.start, given.stop), ends)
    (start, first), (stop, end) = ((x, at) if x is None else _position(adapter, x, size) for x, at in bounds)
    if first is not None and end is not None:
        low, high = (end + 1, first + 1) if falls else (first, end)
        adapter.builder.trust(low, size - high, high - low)
    return slice(start, stop, step)


@hooks.hook("index", when=is_active)
def _parse_once(parse: Callable[..., Any], visitor: Any, index: Any, multidim: bool = False) -> Any:
    """Reuse an index that we have parsed already. A second parse would repeat the work and the checks in it."""
    return index.libnodes_parsed if hasattr(index, "libnodes_parsed") else parse(visitor, index, multidim)


@hooks.hook("name", when=is_active)
def _name(visit: Callable[..., Any], visitor: Any, node: ast.Name) -> Any:
    return Adapter.of(visitor).tuples.get(node.id) or visit(visitor, node)


@hooks.hook("field", when=is_active)
def _field(visit: Callable[..., Any], visitor: Any, node: ast.Attribute) -> Any:
    """Read a field of a named tuple, such as `np.linalg.qr(a).Q`."""
    owner: Any = node.value
    may_be_tuple = isinstance(owner, ast.Call) or getattr(owner, "id", None) in Adapter.of(visitor).tuples
    if not may_be_tuple or node.attr not in _FIELDS:
        return visit(visitor, node)
    node = copy.copy(node)
    node.value = owner = unwrapped(visitor.visit(owner))
    if not isinstance(owner, NameTuple):
        return visit(visitor, node)
    if node.attr not in owner.fields:
        raise AttributeError(f"{Adapter.of(visitor).line}: the tuple has no field {node.attr!r}")
    return SingleResult([owner[owner.fields.index(node.attr)]])


@hooks.hook("subscript", when=is_active)
def _subscript(visit: Callable[..., Any], visitor: Any, node: Any, inference: bool = False) -> Any:
    if inference or isinstance(getattr(node, "ctx", None), ast.Store):
        return visit(visitor, node, inference)
    adapter, node = Adapter.of(visitor), copy.copy(node)
    node.value = name = unwrapped(visitor.visit(node.value) if isinstance(node.value, ast.AST) else node.value)
    if isinstance(name, NameTuple) and isinstance(position := visitor.visit(node.slice), int):
        return SingleResult([name[position]])
    if not adapter.is_array(name):
        return visit(visitor, node)
    index = Index(adapter, node.slice)
    node.slice, shape = index.node, adapter.sdfg.arrays[name].shape
    if index.is_element(len(shape)):
        is_ours = name in adapter.mirrors or is_data_dependent(*shape)
    else:
        is_ours = index.has_mask or not (index.arrays and visitor.map_symbols)
    if is_ours:
        # What we refuse is left to DaCe, which takes a symbolic step for example.
        with contextlib.suppress(NotImplementedError):
            result = adapter.run(lambda: (array := adapter.value(name))[index.value(array)])
            visitor.variables.setdefault(result, result)
            return result
    return visit(visitor, node)
