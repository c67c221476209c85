"""Adds temporaries and formulas to a state, for the transformations that rewrite it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import dace
import numpy as np
from dace.sdfg.graph import MultiConnectorEdge

from ...ir.formulas import Formula
from ...nodes.arrangement import Arranged, Arrangement
from ...nodes.elementwise import Elementwise
from ...planning.contraction import Shape
from ...sdfg import cpp
from ...sdfg.operand import Operand
from ..assignments import Assignment
from ..dataflow import Flow


def temporary(flow: Flow, stem: str, shape: Shape, dtype: np.dtype, on_gpu: bool) -> tuple[Arranged, Arranged]:
    """Add a dense temporary. Returns an operand that stores it and one that loads it, both not yet connected."""
    state, storage = flow.state, dace.StorageType["GPU_Global" if on_gpu else "Default"]
    name, _ = state.sdfg.add_transient(f"__ir_{stem}", shape or [1], cpp.typeclass(dtype), storage, find_new_name=True)
    array, code, memlet = flow.uses.add(state, name), dace.nodes.Tasklet(stem), state.sdfg.make_array_memlet(name)
    store = Operand(state, MultiConnectorEdge(code, "_c", array, None, memlet, 0), is_output=True)
    load = Operand(state, MultiConnectorEdge(array, None, code, "_x", memlet, 0), is_output=False)
    return Arranged(store, Arrangement.plain(shape)), Arranged(load, Arrangement.plain(shape))


def add_formula(flow: Flow, origin: Any, formula: Formula, loads: Mapping[Any, Arranged], store: Arranged) -> None:
    """Add an Elementwise node with the name and source line of the node `origin`.

    The pin and the default of `origin` are not copied, since it may belong to another library.
    """
    named = Elementwise(origin.name, formula)
    named.debuginfo = origin.debuginfo
    Assignment((named,), formula, loads, store).add_node(flow.state)
