"""NVIDIA's cuFFT. Our kernels copy the operands that it cannot take, and scale."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import sympy

from libnodes import fft
from libnodes.extend import Expansion, Installation, Site, Work, cpp_literal, cpp_type, needs, register
from libnodes.extend.cpp import guarded
from libnodes.extend.extents import is_fixed
from libnodes.extend.problems import Transform

from ..shared import fourier
from ..shared.gpu import RUNTIME, CudaRuntime, GpuEnvironment, nvidia_advice, nvidia_library

_PLANS = "static_cast<libnodes::cuda::Cufft*>(__state->libnodes_cufft)"


class cuFFT(GpuEnvironment):
    headers = [*fourier.STAGING, *(str(Path(__file__).with_name(name)) for name in ("real_lines.h", "cufft.h"))]
    dependencies = [CudaRuntime]
    state_fields = ["void* libnodes_cufft;"]
    finalize_code = f"delete {_PLANS};"
    advice = nvidia_advice("nvidia-cufft")

    @classmethod
    def find(cls) -> Installation | None:
        return nvidia_library("cufft")

    @classmethod
    def init_code(cls, sdfg: Any) -> str:
        return f"__state->libnodes_cufft = new libnodes::cuda::Cufft({cpp_literal(cls.require().path)});"


class CufftExpansion(Expansion):
    name = "cuFFT"
    environments = [cuFFT]
    memory = "gpu"

    def preference(self) -> tuple[float, str]:
        return 40, "cuFFT is the library of transforms for operands on an NVIDIA GPU"

    def code(self, site: Site) -> str:
        transform = site.problem.traversal
        site.declare(needs.PLAIN_LOOPS, *plain_loops(transform))
        arguments = f"{RUNTIME}, __dace_current_stream, {fourier.job(transform)}"
        return guarded(f"{_PLANS}->run<{cpp_type(transform.precision)}>({arguments});", site.where)

    def work(self, site: Site) -> Work:
        return fourier.staged_work(site.problem.traversal)


def plain_loops(transform: Transform) -> list[str]:
    """Return the libraries of our kernels that staging.h and real_lines.h may need for their copies."""
    real, length = transform.precision, transform.lengths[-1]
    is_real_in_cufft = is_fixed(length) and length > 1 and not _may_pair_lines(int(length))
    keeps_reals = transform.kind == "rfft" and is_real_in_cufft
    converts = transform.source.dtype == real and not keeps_reals
    if transform.kind == "irfft":
        return ["permute", real.name, *[np.result_type(real, 1j).name] * (len(transform.inner) > 1)]
    return ["permute", *[transform.output.dtype.name] * bool(converts or transform.power)]


def _may_pair_lines(length: int) -> bool:
    """Whether real_lines.h runs a batch of real transforms of this length as complex ones."""
    return length % 2 == 1 or max(sympy.primefactors(length)) > 127


register(fft, CufftExpansion())
