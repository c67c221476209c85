"""NVIDIA's cuDNN, for attention in half types. Our own kernel checks its result, and runs the cases that it refuses."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np

from libnodes import attention
from libnodes.extend import Installation, Site, Work, cpp_literal, cpp_type, register
from libnodes.extend.building import toolchain
from libnodes.extend.cpp import condition, pointer
from libnodes.extend.dtypes import HALVES
from libnodes.extend.extents import Condition, all_of, any_of, at_least, is_fixed
from libnodes.extend.formulas import Apply, Formula, Leaf, Load, integer, printing, sources
from libnodes.extend.problems import TOTAL, Attending, SimpleScore

from ..cuda.attention import KernelAttention
from ..cuda.attention.calls import CALL, Calls, axes_of, multiplied_as
from ..cuda.attention.scores import band
from ..cuda.generated.environments import NVRTC
from ..shared import fourier, gpu

_FOLDER = Path(__file__).parent
_PLANS = "static_cast<libnodes::cudnn::Cudnn*>(__state->libnodes_cudnn)"
_OLDEST = 9, 11  # Earlier versions have known faults in attention.
_WIDEST = 256
_HIGHEST_FILL = -1000  # With a higher fill, hidden points would often have a nonzero weight.
_LEAST_QUERIES, _MANY_ROWS = 64, 8192
_MOST_IN_DECODING = 16  # As in cudnn.h.
# With less work, the time of cuDNN's call and of our check outweighs what its faster kernel saves.
_LEAST_FLOPS, _LEAST_FLOPS_IN_DECODING = 10**9, 10**8


class cuDNN(gpu.GpuEnvironment):
    headers = [
        *NVRTC.headers,
        *map(str, (gpu.FOLDER / "device.h", Path(fourier.__file__).with_name("plans.h"))),
        *(str(_FOLDER / name) for name in ("descriptors.h", "plan.h", "cudnn.h")),
    ]
    state_fields = ["void* libnodes_cudnn;"]
    finalize_code = f"delete {_PLANS};"
    advice = f"install it with `pip install 'nvidia-cudnn-cu13>={_OLDEST[0]}.{_OLDEST[1]}'`, or nvidia-cudnn-cu12"

    @classmethod
    def find(cls) -> Installation | None:
        found = gpu.nvidia_library("cudnn")
        return found if found and tuple(map(int, found.version.split(".")))[:2] >= _OLDEST else None

    @classmethod
    def init_code(cls, sdfg: Any) -> str:
        return f"__state->libnodes_cudnn = new libnodes::cudnn::Cudnn({cpp_literal(cls.require().path)});"


class CudnnAttention(KernelAttention):
    name = "cuDNN"
    environments = [NVRTC, cuDNN]
    condition: Condition = True  # Under `auto`, our kernel runs where this fails.

    def preference(self) -> tuple[float, str]:
        return 60, "cuDNN has the quickest attention in half types on an NVIDIA GPU"

    def refusal(self, site: Site) -> str | None:
        work: Attending = site.problem.attending
        if multiplied_as(work) not in HALVES:
            return f"cuDNN has no attention in {multiplied_as(work)}"
        if not (simple := work.simple) or not _divides_by_total(work):
            return "cuDNN takes only the usual softmax of a scaled product, with a bias, a band and a mask"
        if any(is_fixed(work.extents[label]) and work.extents[label] > _WIDEST for label in "de"):
            return f"cuDNN takes heads of at most {_WIDEST} elements"
        if simple.fill is not None and simple.fill > _HIGHEST_FILL:
            return f"cuDNN cannot give hidden points the score {simple.fill}"
        if simple.bias and simple.adds_fill and (simple.lower or simple.upper or simple.fill != -math.inf):
            return "cuDNN would pass over the hidden part of the bias, which counts under an added mask"
        if any(not site.inputs[name].is_host_scalar for x in (simple.scale, *band(simple)) for name in sources(x)):
            return "cuDNN needs the scale and the bounds of a band on the host"
        if any(int(number.rstrip("a")) < 80 for number in toolchain.architectures()):
            return "cuDNN's attention needs a GPU of compute capability 8.0 or later"
        return super().refusal(site)

    def beats_our_kernel(self, site: Site) -> Condition:
        work, flops = site.problem.attending, site.node.flops(site)
        queries, keys = work.extents["i"], work.extents["j"]
        if queries == 1 or (at_least(_MOST_IN_DECODING, queries) is True and axes_of(work)[0] is None):
            # A growing cache, or a moving band, would need a new plan at each step.
            is_steady = is_fixed(keys) and work.simple.fill is None and not work.simple.bias
            return is_steady and at_least(flops, _LEAST_FLOPS_IN_DECODING)
        # Unlike our kernel, cuDNN does not split the keys of a few rows among the multiprocessors.
        rows = math.prod(work.extents[label] for label in f"{work.batch}i")
        fills = any_of([at_least(rows, _MANY_ROWS), at_least(4 * queries, keys)])
        return all_of([at_least(queries, _LEAST_QUERIES), at_least(flops, _LEAST_FLOPS), fills])

    def work(self, site: Site) -> Work:
        return Work(
            ("both products and the softmax in cuDNN's kernel", "check each row, and repair it if it is not finite")
        )

    def statement(self, site: Site, calls: Calls) -> str:
        work, own = calls.work, cpp_type(calls.dtype)
        simple: SimpleScore = site.problem.attending.simple
        scale, lower, upper = (_on_host(x, work) for x in (simple.scale, *band(simple)))
        fill = "-INFINITY" if simple.fill in (None, -math.inf) else repr(simple.fill)
        numbers = f"{_type(calls.dtype)}, {scale}, {fill}, {str(simple.adds_fill).lower()}, {lower}, {upper}"
        copies = calls.copy(own, own), calls.copy(cpp_type(work.output.dtype), own)
        addends = _addend(calls, simple.bias, None), _addend(calls, simple.mask, simple.hides)
        run = f"{_PLANS}->run({CALL}, {{{numbers}, {', '.join((*addends, *copies))}}});"
        return run if self.condition is True else f"if ({condition(self.condition)}) {run} else {CALL}.run();"


def _divides_by_total(work: Attending) -> bool:
    """Whether each row is divided by its sum of weights whenever there are keys. Without keys, our kernel runs."""
    match work.factor:
        case Apply("where", (Apply("equal", tested), _, Apply("reciprocal", (Load(source),)))):
            return source == TOTAL and tested == (integer(work.extents["j"]), integer(0))
    return work.factor is None


def _addend(calls: Calls, name: str | None, hides: bool | None) -> str:
    """Return the initialiser of an Addend of cudnn.h: a bias if `hides` is None, and otherwise a mask."""
    if not name:
        return "{}"
    operand = calls.work.operands[name]
    dtype = calls.dtype if hides is not None or operand.dtype == calls.dtype else np.dtype(np.float32)
    given = cpp_type(operand.dtype) if hides is None else f"Mask<{str(hides).lower()}>"
    return f"{{{calls.matrices(operand, 'ij')}, {_type(dtype)}, {calls.copy(cpp_type(dtype), given)}}}"


def _type(dtype: np.dtype) -> str:
    return f"libnodes::cudnn::Type::{dtype.name}"


def _on_host(formula: Formula, work: Attending) -> str:
    """Return a C++ expression that evaluates a formula of host scalars and extents."""

    def text(leaf: Leaf) -> str:
        if isinstance(leaf, Load):
            return f"(*({pointer(work.operands[leaf.source])}))"
        return printing.extent(getattr(leaf, "value"))  # noqa: B009 (these formulas have no positions)

    lines, value = printing.statements(formula, text)
    return " ".join(["[&] {", *lines, f"return {value}; }}()"])


register(attention, CudnnAttention())
