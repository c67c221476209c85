"""Makes the plan and finds the runner for the layouts of a call's arrays, and caches both."""

from __future__ import annotations

import array
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..engines import runner
from ..engines.expansion import PlannedExpansion
from ..errors import FallbackError
from ..planning import cost
from ..planning.contraction import Contraction, Sizes, Tensor
from ..planning.dtypes import HALVES, accumulator
from ..planning.extents import dense_strides, may_overlap_itself
from ..planning.paths import stages
from ..planning.steps import Direct, Step
from ..planning.subscripts import Subscripts
from ..registry.choice import choose
from ..sdfg.site import Place
from .requests import EagerFunction, Request
from .runners import Runner, runner_for
from .sites import CallSite, Explained

MOST_PLANS = 8192

Shape = tuple[int, ...]


class Planned:
    """A call whose arrays the kernels can use in place. `words` is the address of its encoded plan."""

    __slots__ = ("_words", "dtype", "fallback", "order", "request", "runner", "shape", "words")

    def __init__(self, request: Request, shape: Shape, words: list[int], backend: _Backend) -> None:
        self.request, self.shape, self.dtype, self.order = request, shape, request.dtype, request.order
        _, self.runner, self.fallback = backend
        self._words = array.array("q", words)
        self.words = self._words.buffer_info()[0]


class Staged(NamedTuple):
    """A call that needs copies: of its operands in the type `working`, and of its result unless it `takes_out`."""

    request: Request
    working: np.dtype
    takes_out: bool


class _OutArray(NamedTuple):
    shape: Shape
    strides: Shape  # In bytes.
    dtype: np.dtype


class _Backend(NamedTuple):
    expansion: PlannedExpansion
    runner: Runner
    fallback: str | None


def plan_call(function: EagerFunction, options: Any, defaults: Any, on_gpu: bool, out: Any, *layouts: Any) -> Any:
    """Plan a call, and return a Planned or a Staged.

    `layouts` has each operand's shape, strides and type in turn, and `out` is None or has the same three.
    `defaults` is a cache key for all else that the choice depends on. If it is None, this raises Explained.
    """
    shapes, strides, dtypes = layouts[0::3], layouts[1::3], layouts[2::3]
    out = out and _OutArray(*out)
    request = function.request(options, tuple(map(len, shapes)), dtypes, out and (len(out.shape), out.dtype))
    found, dtype, order, _ = request
    if order == "A":
        request = request._replace(order="F" if all(map(_is_column_major, shapes, strides, dtypes)) else "C")
    takes_out = not out or (
        out.dtype == dtype and is_in_elements(out.strides, dtype) and not may_overlap_itself(out.shape, out.strides)
    )
    is_regular = dtypes.count(dtype) == len(dtypes) and is_in_elements(sum(strides, ()), dtype)
    shape = Sizes(found, shapes).shape
    if out and out.shape != shape:
        _check_out(found, shape, out.shape)
    if not takes_out or (out and out.shape != shape):
        return Staged(request, dtype, takes_out=False)
    result = out.strides if out else _dense(shape, dtype, request.order)
    contraction = _contraction(request, (*shapes, shape), (*strides, result))
    if dtype in HALVES and len(stages(contraction)) > 1:  # Partial results are not rounded to a half type.
        return Staged(request, accumulator(dtype), takes_out=False)
    if not is_regular:
        return Staged(request, dtype, takes_out=True)
    site = CallSite(function, contraction, on_gpu)
    if defaults is None:
        raise Explained(site)
    backend, steps = _backend_and_steps(function, site, defaults)
    words = runner.encode(steps, [tensor.name for tensor in (contraction.output, *contraction.inputs)])
    return Planned(request, shape, words, backend)


kept_plan = functools.lru_cache(MOST_PLANS)(plan_call)


def is_in_elements(strides: Sequence[int], dtype: np.dtype) -> bool:
    """Whether the strides are whole numbers of elements. Those of a field of records may not be."""
    return math.gcd(*strides) % dtype.itemsize == 0


def _check_out(subscripts: Subscripts, shape: Sequence[int], out: Sequence[int]) -> None:
    """Check the shape of `out`. A result broadcasts to it, except along the exact labels."""
    axes = zip(subscripts.output[::-1], shape[::-1], out[::-1])
    if len(out) < len(shape) or any(n != wanted and (n != 1 or x in subscripts.exact) for x, n, wanted in axes):
        raise ValueError(f"`out` has the shape {tuple(out)}, but the result of {subscripts} has {tuple(shape)}")


def _dense(shape: Shape, dtype: np.dtype, order: str) -> Shape:
    strides = dense_strides(shape) if order == "C" else dense_strides(shape[::-1])[::-1]
    return tuple(stride * dtype.itemsize for stride in strides)


def _is_column_major(shape: Shape, strides: Shape, dtype: np.dtype) -> bool:
    return 0 in shape or all(n == 1 or own == x for n, own, x in zip(shape, strides, _dense(shape, dtype, "F")))


def _contraction(request: Request, shapes: Sequence[Shape], strides: Sequence[Shape]) -> Contraction:
    """The contraction of a request. The last shape and strides are those of the result."""
    found, dtype = request.subscripts, request.dtype
    names = [*(f"x{position}" for position in range(len(found.inputs))), "out"]
    *inputs, output = (
        Tensor(name, dtype, term, shape, tuple(stride // dtype.itemsize for stride in own))
        for name, term, shape, own in zip(names, (*found.inputs, found.output), shapes, strides)
    )
    return Contraction(tuple(inputs), output, runner.ALPHA, runner.BETA, exact=found.exact, path=request.path)


def _backend_and_steps(function: EagerFunction, site: CallSite, defaults: Any) -> tuple[_Backend, Sequence[Step]]:
    """Choose the backend and plan on it. A small product on the host skips the choice, which would take longer."""
    dtype = site.problem.contraction.dtype
    if site.place is Place.HOST and (backend := for_short_calls(function, dtype, defaults)):
        steps = backend.expansion.plan(site).usual.steps
        nests = ((*step.loops, *step.sums) for step in steps if isinstance(step, Direct))
        products = sum(math.prod(loop.extent for loop in nest) for nest in nests)
        if products * cost.flops_of_a_product(dtype) < cost.WORTH_COMPARING:
            return backend, steps
    expansion, fallback = _chosen(site)
    return _Backend(expansion, runner_for(expansion, site), fallback), expansion.plan(site).usual.steps


def _chosen(site: CallSite) -> tuple[PlannedExpansion, str | None]:
    choice = choose(site)
    expansion = choice.expansion.for_eager_calls(site)
    assert isinstance(expansion, PlannedExpansion)
    return expansion, choice.fallback


@functools.lru_cache(256)
def for_short_calls(function: EagerFunction, dtype: np.dtype, defaults: Any) -> _Backend | None:
    """The backend for all short calls of this type on the host. None unless it takes operands of any strides."""
    number = Request(Subscripts(("",), ""), dtype)
    site = CallSite(function, _contraction(number, [(), ()], [(), ()]), on_gpu=False)
    try:
        expansion, fallback = _chosen(site)
    except FallbackError:  # A named library must accept or refuse each call separately.
        return None
    takes_all = expansion.machine == cost.NATIVE and not fallback
    return _Backend(expansion, runner_for(expansion, site), None) if takes_all else None
