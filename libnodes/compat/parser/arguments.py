"""Checks the arguments of a `dace.program`. DaCe assumes that they match their annotations and do not overlap."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import dace
import numpy as np

from ...nodes.node import nodes_of
from ...planning.extents import is_fixed, substitute
from ...registry.library import is_active
from ...sdfg.site import Site
from .. import hooks


@hooks.hook("argument types", when=is_active)
def _mark_shared_memory(annotate: Callable[..., Any], program: Any, args: Any, kwargs: Any) -> Any:
    """Mark the arguments that may overlap. The mark also gives such a call a binary of its own."""
    described, *rest = annotate(program, args, kwargs)
    given = _by_name(program, args, kwargs)
    arrays = [(name, value) for name, value in given.items() if isinstance(described.get(name), dace.data.Array)]
    for (first, a), (second, b) in itertools.combinations(arrays, 2):
        if _may_share_memory(a, b):
            for name in (first, second):
                described[name] = copy.deepcopy(described[name])
                described[name].may_alias = True
    return described, *rest


def _may_share_memory(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return np.may_share_memory(a, b)
    if type(a) is type(b) and type(a).__module__.startswith("cupy"):
        import cupy

        return bool(cupy.may_share_memory(a, b))
    return a is b and dace.dtypes.is_array(a) and not isinstance(a, dace.data.Data)


@hooks.hook("call arguments", when=is_active)
def _check_arguments(gather: Callable[..., Any], program: Any, sdfg: dace.SDFG, args: Any, kwargs: Any) -> Any:
    """Check the arguments, and pass the values of their symbolic sizes.

    DaCe would solve for the sizes itself, which fails on an empty array's strides.
    """
    return gather(program, sdfg, args, {**symbol_values(sdfg, _by_name(program, args, kwargs)), **kwargs})


def symbol_values(sdfg: dace.SDFG, given: Mapping[str, Any]) -> dict[str, Any]:
    """The values of the symbols that are given or are extents of arguments. Raises if an array is not as declared."""
    arrays = {
        name: value
        for name, value in given.items()
        if type(sdfg.arrays.get(name)) is dace.data.Array
        and type(sdfg.arrays[name].dtype) is dace.typeclass
        and isinstance(getattr(value, "dtype", None), np.dtype)
    }
    named = {name: value for name, value in given.items() if name in sdfg.symbols}
    values = dict(named)
    for name, array in arrays.items():
        for extent, size in zip(sdfg.arrays[name].shape, array.shape):
            if isinstance(extent, dace.symbol):
                values.setdefault(extent.name, size)
    for name, array in arrays.items():
        if fault := _mismatch(sdfg.arrays[name], array, values, may_be_larger=bool(named)):
            raise type(fault)(f"{first_use(sdfg, name)}: argument {name} {fault}")
    return values


def _mismatch(declared: Any, array: Any, values: Mapping[str, Any], may_be_larger: bool) -> Exception | None:
    """The error for an array whose type, shape or strides are not as declared, or None."""
    if array.dtype != (dtype := declared.dtype.as_numpy_dtype()):
        return TypeError(f"has the type {array.dtype}, but is declared as {dtype}")
    shape, wanted = array.shape or (1,), tuple(substitute(extent, values) for extent in declared.shape)
    unfit = (is_fixed(a) and (a > b if may_be_larger else a != b) for a, b in zip(wanted, shape))
    if len(shape) != len(wanted) or any(unfit):
        here = f", which is {wanted} in this call" if wanted != declared.shape else ""
        return ValueError(f"has the shape {array.shape}, but is declared as {declared.shape}{here}")
    strides = zip((substitute(stride, values) for stride in declared.strides), array.strides, shape)
    if array.size and any(size > 1 and is_fixed(a) and a * array.itemsize != b for a, b, size in strides):
        return ValueError(f"is not laid out as declared, with the strides {declared.strides}; pass a copy that is")
    return None


def _by_name(program: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    return {**dict(zip(program.argnames, args)), **kwargs}


def first_use(sdfg: dace.SDFG, name: str) -> str:
    """The source line of the first node that uses an argument, or else the graph's name, for a message."""
    sites = (Site(node, state) for node, state in nodes_of(sdfg))
    lines = [site.source for site in sites if any(operand.owners[-1] == (sdfg, name) for operand in site.operands)]
    return lines[0] if lines else sdfg.name
