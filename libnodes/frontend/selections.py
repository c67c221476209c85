"""NumPy's selections by a mask. Each counts first, so that its result takes no more memory than it needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import dace
import numpy as np
import sympy
from dace.symbolic import symstr

from .. import dace_hooks
from ..nodes.select import Select
from ..planning.extents import Extent, Requirement, at_least, dense_strides, equal, is_fixed, plain, same
from . import lengths, slices
from .program import Program, Value, unwrap
from .spellings import as_axes, as_integer, as_target, spells

_INDEX = np.dtype(np.int64)


def mask_in(program: Program, index: Any) -> int | None:
    """The position of the one array of bools in an index, as DaCe parsed it."""
    found = [i for i, entry in enumerate(_entries(index)) if _is_mask(program, entry)]
    return found[0] if len(found) == 1 else None


def masked(program: Program, array: str, index: Any) -> Value:
    """`array[index]`, where the index holds one mask and is otherwise basic."""
    entries, position = list(_entries(index)), mask_in(program, index)
    assert position is not None
    value, mask = program.unconjugated(array), _mask(program, entries[position])
    entries[position : position + 1] = [slice(None)] * mask.ndim
    selection = slices.select(program, value.shape, tuple(entries))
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


def assign(program: Program, array: str, index: Any, values: Value) -> None:
    """`array[mask] = values`, for values that are themselves selected."""
    (entry, *others), target = _entries(index), program.stored(array)
    if others:
        raise NotImplementedError("selected values can be assigned only through a mask that is the whole index")
    mask = _mask(program, entry)
    if mask.ndim > target.ndim:
        raise IndexError(f"too many indices: a mask of shape {mask.shape} for an array of shape {target.shape}")
    for sizes in zip(mask.shape, target.shape):
        program.require(Requirement(equal(*sizes), "a boolean index of size {} does not match {}", sizes, IndexError))
    places = flatnonzero(program, mask)
    items = program.temporary((*places.shape, *target.shape[mask.ndim :]), target.dtype, [target])
    program.copy(values, items)
    at = [f"__i{axis}" for axis in range(items.ndim)]
    indices = [index for index, n in zip([*_unravelled(mask.shape), *at[1:]], target.shape) if n != 1]
    written = f"__y[{', '.join(indices)}]" if indices else "__y"
    whole = program.sdfg.make_array_memlet(array)
    whole.dynamic = True
    _map(
        program,
        items.shape,
        {"__x": f"{places.name}[__i0]", "__v": f"{items.name}[{', '.join(at)}]"},
        f"{written} = __v",
        whole,
    )


@spells("flatnonzero")
def flatnonzero(program: Program, a: Any) -> Value:
    mask = _mask(program, a)
    return program.apply(Select("nonzero"), {"_mask": mask}, (lengths.count_nonzero(program, mask),), _INDEX)


@spells("nonzero", methods=["nonzero"])
def nonzero_out_of_place(program: Program, a: Any) -> Value:
    """See index_tuples.py."""
    raise NotImplementedError("nonzero can be compiled only in an assignment or a return; assign its result first")


def nonzero(program: Program, a: Any) -> list[Value]:
    mask = _mask(program, a)
    if mask.ndim == 0:
        raise ValueError("calling nonzero on an array without axes is not allowed")
    flat = flatnonzero(program, mask)
    if mask.ndim == 1:
        return [flat]
    results = [program.temporary(flat.shape, _INDEX, [mask]) for _ in mask.shape]
    for result, index in zip(results, _unravelled(mask.shape)):
        _map(program, flat.shape, {"__x": f"{flat.name}[__i0]"}, f"__y = {index}", dace.Memlet(f"{result.name}[__i0]"))
    return results


@spells("extract")
def extract(program: Program, condition: Any, arr: Any) -> Value:
    mask, value = _mask(program, condition), program.unconjugated(arr)
    if mask.ndim == value.ndim and all(map(same, mask.shape, value.shape)):
        return _select(program, value, mask, 0)
    return compress(program, program.flattened(mask), value)


@spells("compress")
def compress(program: Program, condition: Any, a: Any, axis: Any = None, out: Any = None) -> Value:
    mask, value, target = _mask(program, condition), program.unconjugated(a), as_target(program, out)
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


def _entries(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def _is_mask(program: Program, entry: Any) -> bool:
    if isinstance(entry, list) and entry and all(isinstance(item, bool | np.bool_) for item in entry):
        return True
    name = unwrap(entry)
    array = program.sdfg.arrays.get(name) if isinstance(name, str) else None
    return isinstance(array, dace.data.Array) and array.dtype.as_numpy_dtype() == np.bool_


def _mask(program: Program, given: Any) -> Value:
    given = unwrap(given)
    return program.literal(np.array(given, bool)) if isinstance(given, list | tuple) else program.unconjugated(given)


def _unravelled(shape: Sequence[Extent]) -> list[str]:
    """The indices of the flat index `__x`."""
    sizes = [max(1, n) if is_fixed(n) else n for n in shape]
    return [f"__x // ({symstr(stride)}) % ({symstr(n)})" for n, stride in zip(sizes, dense_strides(sizes))]


def _map(program: Program, shape: Sequence[Extent], inputs: dict[str, str], code: str, output: dace.Memlet) -> None:
    ranges = {f"__i{axis}": f"0:{symstr(extent)}" for axis, extent in enumerate(shape)}
    memlets = {connector: dace.Memlet(text) for connector, text in inputs.items()}
    state = dace_hooks.add_state(program.visitor, "selected")
    state.add_mapped_tasklet("selected", ranges, memlets, code, {"__y": output}, external_edges=True)
    dace_hooks.add_state(program.visitor, "after_selected")
