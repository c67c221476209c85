"""NumPy's selections by a mask. Each counts first, so that its result takes no more memory than it needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import dace
import numpy as np
import sympy
from dace.symbolic import symstr

from ....nodes.select import Select
from ....planning.extents import Extent, Requirement, at_least, dense_strides, equal, is_fixed, plain, same
from ... import hooks
from ..core.program import Program, Value, unwrap
from ..core.spellings import as_axes, as_integer, as_target, spells
from . import bounds, lengths, slices

_INDEX = np.dtype(np.int64)


def mask_in(program: Program, index: Any) -> int | None:
    """The position of the one array of bools in an index, as DaCe parsed it."""
    found = [i for i, entry in enumerate(entries_in(index)) if is_mask(program, entry)]
    return found[0] if len(found) == 1 else None


def masked(program: Program, array: str, index: Any) -> Value:
    """`array[index]`, where the index holds one mask and is otherwise basic."""
    entries, position = list(entries_in(index)), mask_in(program, index)
    assert position is not None
    value, mask = program.unconjugated(array), as_mask(program, entries[position])
    entries[position : position + 1] = [slice(None)] * mask.ndim
    selection = slices.select(program, value.shape, bounds.resolved(program, value.shape, tuple(entries)))
    if selection is None:
        raise NotImplementedError("a mask cannot be combined with an array of indices")
    if any(getattr(entry, "id", entry) is Ellipsis for entry in entries[:position]):
        position += len(selection) - len(entries)
    axis = sum(run is None or run.count is not None for run in selection[:position])
    result = _select(program, slices.apply(program, value, selection), mask, axis)
    # Integers count as advanced indices too, and ones that a slice parts from the mask put its axis first.
    advanced = sorted(
        {*range(position, position + mask.ndim), *(i for i, x in enumerate(selection) if x and x.count is None)}
    )
    if advanced[-1] - advanced[0] >= len(advanced):
        return result.transposed([axis, *(other for other in range(result.ndim) if other != axis)])
    return result


@spells("flatnonzero")
def flatnonzero(program: Program, a: Any) -> Value:
    mask = as_mask(program, a)
    return program.apply(Select("nonzero"), {"_mask": mask}, (lengths.count_nonzero(program, mask),), _INDEX)


@spells("nonzero", methods=["nonzero"])
def nonzero_out_of_place(program: Program, a: Any) -> Value:
    """See index_tuples.py."""
    raise NotImplementedError("nonzero can be compiled only in an assignment or a return; assign its result first")


def nonzero(program: Program, a: Any) -> list[Value]:
    mask = as_mask(program, a)
    if mask.ndim == 0:
        raise ValueError("calling nonzero on an array without axes is not allowed")
    flat = flatnonzero(program, mask)
    if mask.ndim == 1:
        return [flat]
    results = [program.temporary(flat.shape, _INDEX, [mask]) for _ in mask.shape]
    for result, index in zip(results, unravelled("__x", mask.shape)):
        _map(program, flat.shape, {"__x": f"{flat.name}[__i0]"}, f"__y = {index}", dace.Memlet(f"{result.name}[__i0]"))
    return results


@spells("extract")
def extract(program: Program, condition: Any, arr: Any) -> Value:
    mask, value = as_mask(program, condition), program.unconjugated(arr)
    if mask.ndim == value.ndim and all(map(same, mask.shape, value.shape)):
        return _select(program, value, mask, 0)
    return compress(program, program.flattened(mask), value)


@spells("compress")
def compress(program: Program, condition: Any, a: Any, axis: Any = None, out: Any = None) -> Value:
    mask, value, target = as_mask(program, condition), program.unconjugated(a), as_target(program, out)
    if mask.ndim != 1:
        raise ValueError("condition must be a 1-d array")
    value = program.flattened(value) if axis is None else value
    (axis,) = as_axes(as_integer(axis or 0, "the axis"), value)
    given, size = mask.shape[0], value.shape[axis]
    # A short condition selects from the start, and a long one may only go on with zeros.
    common = given if at_least(size, given) is True else plain(sympy.Min(given, size))
    part = slices.apply(program, mask, [slices.Run(0, common)])
    runs = [slices.Run(0, common if i == axis else extent) for i, extent in enumerate(value.shape)]
    count = lengths.count_nonzero(program, part)
    if not same(common, given):
        message = f"the condition selects an index that is out of bounds for axis {axis} with size {{}}"
        is_inside = equal(lengths.count_nonzero(program, mask), count)
        program.require(Requirement(is_inside, message, (size,), IndexError))
    result = _select(program, slices.apply(program, value, list(runs)), part, axis, count)
    if target is not None:
        program.write_out(result, target)
    return target or result


@spells(methods=["compress"])
def compress_method(program: Program, a: Any, condition: Any, axis: Any = None, out: Any = None) -> Value:
    return compress(program, condition, a, axis, out)


def _select(program: Program, value: Value, mask: Value, axis: int, count: Extent | None = None) -> Value:
    count = lengths.count_nonzero(program, mask) if count is None else count
    shape = (*value.shape[:axis], count, *value.shape[axis + mask.ndim :])
    return program.apply(Select("select", axis), {"_a": value, "_mask": mask}, shape, value.dtype)


def entries_in(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def is_mask(program: Program, entry: Any) -> bool:
    if isinstance(entry, list) and entry and all(isinstance(item, bool | np.bool_) for item in entry):
        return True
    name = unwrap(entry)
    array = program.sdfg.arrays.get(name) if isinstance(name, str) else None
    return isinstance(array, dace.data.Array) and array.dtype.as_numpy_dtype() == np.bool_


def as_mask(program: Program, given: Any) -> Value:
    given = unwrap(given)
    return program.literal(np.array(given, bool)) if isinstance(given, list | tuple) else program.unconjugated(given)


def unravelled(flat: str, shape: Sequence[Extent]) -> list[str]:
    """The indices of a flat index, as code."""
    sizes = [max(1, n) if is_fixed(n) else n for n in shape]
    return [f"{flat} // ({symstr(stride)}) % ({symstr(n)})" for n, stride in zip(sizes, dense_strides(sizes))]


def _map(program: Program, shape: Sequence[Extent], inputs: dict[str, str], code: str, output: dace.Memlet) -> None:
    ranges = {f"__i{axis}": f"0:{symstr(extent)}" for axis, extent in enumerate(shape)}
    memlets = {connector: dace.Memlet(text) for connector, text in inputs.items()}
    state = hooks.add_state(program.visitor, "selected")
    state.add_mapped_tasklet("selected", ranges, memlets, code, {"__y": output}, external_edges=True)
    hooks.add_state(program.visitor, "after_selected")
