"""Runs a contraction of NumPy or CuPy arrays: it finds the plan, makes the copies that it needs, and calls it."""

from __future__ import annotations

import inspect
import numbers
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import FallbackWarning
from ..planning.dtypes import accumulator
from ..registry.library import defaults_key
from ..runtime import gpu, tensors, values
from ..runtime.foreign import hidden_from_dynamo
from .plans import Planned, is_in_elements, kept_plan, plan_call
from .requests import EagerFunction, Request
from .short import short_call
from .sites import is_explaining

ONE, ZERO = 1, 0  # These are compared by identity for speed; an equal value only takes a slower path.
_HOST_ARRAY, _empty = np.ndarray, np.empty


def contract(
    function: EagerFunction, options: Any, arrays: Sequence[Any], out: Any = None, alpha: Any = ONE, beta: Any = ZERO
) -> Any:
    """Compute `alpha * product + beta * out`, for any kind of arrays.

    A small call on one or two NumPy arrays takes the fast path of short.py. All others go to the planner.
    """
    a, b = arrays[0], arrays[-1]
    are_numpys = type(a) is type(b) is _HOST_ARRAY and (out is None or type(out) is _HOST_ARRAY)
    if not are_numpys or len(arrays) > 2 or is_explaining():
        return _planned(function, options, arrays, out, alpha, beta)
    defaults = function.node.default_implementation, defaults_key()
    target = None if out is None else (out.ndim, out.dtype)
    if len(arrays) == 2:
        call = short_call(function, options, defaults, target, a.ndim, a.dtype, b.ndim, b.dtype)
        sizes = a.shape + b.shape
    else:
        call, sizes = short_call(function, options, defaults, target, a.ndim, a.dtype), a.shape
    if call is None:
        return _planned(function, options, arrays, out, alpha, beta)
    runner = call.runner
    scaling = runner.plain if alpha is ONE and beta is ZERO else coefficients(call.dtype, alpha, beta, out is not None)
    try:
        result = _empty(call.shape_of(sizes), call.dtype) if out is None else out
    except MemoryError:  # The shapes have not been checked yet.
        return _planned(function, options, arrays, out, alpha, beta)
    if not runner.on_host(0, scaling, (result, a, b), call.terms):
        del result
        return _planned(function, options, arrays, out, alpha, beta)
    return result if result.ndim or out is not None or not function.gives_scalars else result[()]


def _planned(function: EagerFunction, options: Any, arrays: Sequence[Any], out: Any, alpha: Any, beta: Any) -> Any:
    """The general path: convert the arrays if they are not plain NumPy arrays, and run a cached plan."""
    everything = arrays if out is None else (*arrays, out)
    for x in everything:
        if type(x) is not _HOST_ARRAY or not x.flags.aligned:
            break
    else:
        result = _run(function, options, arrays, out, alpha, beta, np)
        return result[()] if out is None and function.gives_scalars and not result.ndim else result
    if any(map(tensors.is_tensor, everything)):
        from .autograd import contract_tensors  # It imports PyTorch.

        return hidden_from_dynamo(contract_tensors)(function, options, arrays, out, alpha, beta)
    if not (out is None or isinstance(out, np.ndarray) or values.is_on_gpu(out)):
        raise TypeError("`out` must be an array")
    target = None if out is None else as_array("out", out)
    result = on_their_device(
        function, options, [as_array(str(i), x) for i, x in enumerate(arrays)], target, alpha, beta
    )
    if out is not None:
        return out
    return result[()] if function.gives_scalars and type(result) is _HOST_ARRAY and not result.ndim else result


def as_array(name: str, value: Any) -> Any:
    """The value as a NumPy or CuPy array."""
    value = value if values.is_array(value) else values.convert(name, value)
    return value if values.is_on_gpu(value) else np.asarray(value)


def on_their_device(
    function: EagerFunction, options: Any, arrays: Sequence[Any], out: Any, alpha: Any, beta: Any
) -> Any:
    """Run the contraction on the device of its arrays. Only single numbers are moved to a GPU."""
    devices = {values.device_of(x) for x in arrays if x.ndim or values.is_on_gpu(x)}
    devices |= set() if out is None else {values.device_of(out)}
    if len(devices) > 1:
        raise TypeError(f"{function.name} needs all its arrays on one device; move them there first")
    if (device := next(iter(devices), None)) is None:
        return _run(function, options, [_aligned(x) for x in arrays], out, alpha, beta, np)
    with gpu.on_device(device):
        cupy = gpu.cupy()
        return _run(function, options, [_aligned(cupy.asarray(x)) for x in arrays], out, alpha, beta, cupy)


def _run(function: EagerFunction, options: Any, arrays: Sequence[Any], out: Any, alpha: Any, beta: Any, xp: Any) -> Any:
    """Run a contraction of aligned inputs. The result is an array, even without axes."""
    layouts: list[Any] = []
    for x in arrays:
        layouts += x.shape, x.strides, x.dtype
    target = None if out is None else (out.shape, out.strides, out.dtype)
    if is_explaining():
        call = plan_call(function, options, None, xp is not np, target, *layouts)
    else:
        defaults = function.node.default_implementation, defaults_key()
        call = kept_plan(function, options, defaults, xp is not np, target, *layouts)
    scaling = (
        None
        if alpha is ONE and beta is ZERO
        else coefficients(call.request.dtype, alpha, beta, has_out=out is not None)
    )
    if out is not None and xp is np and not out.flags.writeable:
        raise ValueError("output array is read-only")
    if type(call) is not Planned:  # It is Staged, so convert the operands and plan again.
        arrays = [_converted(x, call.request.dtype, call.working, xp) for x in arrays]
        request = call.request._replace(dtype=call.working)
        if call.takes_out:
            return _run(function, request, arrays, out, alpha, beta, xp)
        return _through_a_copy(function, request, arrays, out, alpha, beta, xp, call.request.dtype)
    if out is None:
        out = xp.empty(call.shape, call.dtype, call.order)
    elif _is_irregular(out, arrays, xp):
        return _through_a_copy(function, call.request, arrays, out, alpha, beta, xp, call.dtype)
    if call.fallback:
        _warn(call.fallback)
    run = call.runner.on_host if xp is np else call.runner.on_gpu
    run(call.words, call.runner.plain if scaling is None else scaling, (out, *arrays))
    return out


def _through_a_copy(
    function: EagerFunction, request: Request, arrays: Any, out: Any, alpha: Any, beta: Any, xp: Any, dtype: np.dtype
) -> Any:
    """Compute into a new array, for an `out` that the kernels cannot write or a result that is rounded last."""
    result = _run(function, request, arrays, None, alpha, 0, xp)
    with np.errstate(all="ignore"):
        if beta != 0:
            result = result + coefficient("beta", beta, dtype) * out.astype(result.dtype, copy=False)
        result = xp.asarray(result).astype(dtype, copy=False)
        if out is None:
            return result
        out[...] = result
    return out


def coefficients(dtype: np.dtype, alpha: Any, beta: Any, has_out: bool) -> np.ndarray:
    """The array `[0, 1, alpha, beta]`, as a runner takes it."""
    found = [0, 1, coefficient("alpha", alpha, dtype), coefficient("beta", beta, dtype)]
    if found[-1] != 0 and not has_out:
        raise ValueError("beta scales the old value of `out`, so it needs one")
    return np.array(found, accumulator(dtype))


def coefficient(name: str, value: Any, dtype: np.dtype) -> Any:
    """A coefficient as a Python number. It never changes the type of the result, and an integer wraps around."""
    if type(value) is float and dtype.kind in "fc":
        return value
    number: Any = value.item() if isinstance(value, np.generic | np.ndarray) and not value.ndim else value
    if not issubclass(type(number), numbers.Complex):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if dtype.kind == "c":
        return complex(number)
    if number.imag or (dtype.kind in "iu" and number.real % 1) or (dtype.kind == "b" and number not in (0, 1)):
        raise TypeError(f"{name} = {value} cannot scale a product of {dtype}")
    return np.uint64(int(number.real) % 2**64).astype(dtype).item() if dtype.kind in "biu" else float(number.real)


def _warn(fallback: str) -> None:
    """Issue the warning at the caller's line."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    warnings.warn(fallback, FallbackWarning, stacklevel=level)


def _is_irregular(out: Any, arrays: Sequence[Any], xp: Any) -> bool:
    """Whether `out` is misaligned, or may overlap an input."""
    if xp is not np:
        return not _is_aligned(out) or any(values.share_memory(out, x) for x in arrays)
    flags = out.flags
    for x in arrays:
        are_apart = flags.owndata and x is not out and x.flags.owndata
        if not are_apart and np.may_share_memory(out, x):
            return True
    return not flags.aligned


def _is_aligned(x: Any) -> bool:
    return bool(x.flags.aligned if type(x) is _HOST_ARRAY else x.data.ptr % x.itemsize == 0)


def _aligned(x: Any) -> Any:
    return x if _is_aligned(x) else x.copy()


def _converted(x: Any, dtype: np.dtype, working: np.dtype, xp: Any) -> Any:
    """The array rounded to `dtype` and stored as `working`. A broadcast axis stays broadcast."""
    if x.dtype == dtype == working and is_in_elements(x.strides, dtype):
        return x
    distinct = x[(*(slice(None if stride else 1) for stride in x.strides), ...)]
    with np.errstate(all="ignore"):
        copy = distinct.astype(dtype).astype(working, copy=False)
    return copy if copy.shape == x.shape else xp.broadcast_to(copy, x.shape)
