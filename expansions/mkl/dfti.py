"""The nodes of `fft` as calls of dfti.h."""

from __future__ import annotations

from pathlib import Path

from libnodes.extend import Expansion, Site, Work, cpp_type
from libnodes.extend.cpp import guarded

from ..shared import fourier
from ..shared.cblas.base import PartEnvironment, wrapper_call


class DftiEnvironment(PartEnvironment, abstract=True):
    wrapper = "libnodes::fourier::Dfti"
    headers = [*fourier.STAGING, str(Path(__file__).with_name("dfti.h"))]


class DftiExpansion(Expansion):
    def preference(self) -> tuple[float, str]:
        return 10, "MKL takes only dense operands as they are, and is tuned only for Intel CPUs"

    def code(self, site: Site) -> str:
        transform = site.problem.traversal
        return guarded(
            wrapper_call(self, f"run<{cpp_type(transform.precision)}>", fourier.job(transform)) + ";", site.where
        )

    def work(self, site: Site) -> Work:
        return fourier.staged_work(site.problem.traversal)
