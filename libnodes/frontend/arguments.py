"""The arguments of a `dace.program`: DaCe takes it on trust that they match their annotations and do not overlap."""

from __future__ import annotations

import copy
import itertools
import types
from collections.abc import Callable, Mapping
from typing import Any

import dace
import numpy as np

from .. import dace_hooks
from ..graph.site import Site
from ..nodes.node import nodes_of
from ..planning.extents import is_fixed
from ..registry.library import is_active


@dace_hooks.hook("argument types", when=is_active)
def _mark_shared_memory(annotate: Callable[..., Any], program: Any, args: Any, kwargs: Any) -> Any:
    """DaCe assumes that arguments do not overlap. The mark also gives such a call a binary of its own."""
    described, *rest = annotate(program, args, kwargs)
    names = [name for name in program.argnames if name != program.objname]
    given = {**dict(zip(names, args)), **kwargs}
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


@dace_hooks.hook("symbol values", when=is_active)
def _infer_and_check(infer: Callable[..., Any], sdfg: dace.SDFG, args: Mapping[str, Any], *rest: Any) -> Any:
    arrays = {
        name: value
        for name, value in args.items()
        if type(sdfg.arrays.get(name)) is dace.data.Array and isinstance(getattr(value, "dtype", None), np.dtype)
    }
    sizes: dict[str, tuple[Any, str]] = {name: (args[name], "the call") for name in sdfg.symbols if name in args}
    for name, value in arrays.items():
        if fault := _mismatch(name, sdfg.arrays[name], value, sizes):
            raise type(fault)(f"{_first_use(sdfg, name)}: {fault}")
    # The strides of an empty array say nothing, but DaCe would solve for them.
    empty = {name: types.SimpleNamespace(shape=value.shape) for name, value in arrays.items() if value.size == 0}
    return infer(sdfg, {**args, **empty}, *rest)


def _mismatch(name: str, declared: dace.data.Array, value: Any, sizes: dict[str, tuple[Any, str]]) -> Exception | None:
    """`sizes` gathers each symbol's value, and which argument gave it."""
    if type(declared.dtype) is not dace.typeclass:
        return None
    if value.dtype != declared.dtype.as_numpy_dtype():
        return TypeError(
            f"argument {name} has the type {value.dtype}, but is declared as {declared.dtype.as_numpy_dtype()}"
        )
    shape = value.shape or (1,)
    fault = f"argument {name} has the shape {value.shape}, but is declared as {declared.shape}"
    if len(shape) != len(declared.shape) or any(is_fixed(a) and a != b for a, b in zip(declared.shape, shape)):
        return ValueError(fault)
    for extent, size in zip(declared.shape, shape):
        known, origin = sizes.setdefault(extent.name, (size, name)) if isinstance(extent, dace.symbol) else (size, name)
        if known != size:
            return ValueError(f"{fault}, and {extent} is {known} in {origin}")
    strides = zip(declared.strides, value.strides, shape if value.size else ())
    if any(size > 1 and is_fixed(wanted) and wanted * value.itemsize != stride for wanted, stride, size in strides):
        return ValueError(f"argument {name} is not laid out as declared, with strides {declared.strides}; pass a copy")
    return None


def _first_use(sdfg: dace.SDFG, name: str) -> str:
    sites = (Site(node, state) for node, state in nodes_of(sdfg))
    lines = [site.source for site in sites if any(operand.owners[-1] == (sdfg, name) for operand in site.operands)]
    return lines[0] if lines else sdfg.name
