"""Describes the machine that a record was measured on."""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import platform
import sys
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..measure import hardware, peaks
from ..registry.environment import Environment
from ..registry.library import libraries
from . import devices
from .results import Result

_PACKAGES = ("libnodes", "dace", "numpy", "opt_einsum", "torch", "pytblis", "jax", "cupy-cuda12x", "cupy-cuda13x")
#: With these variables cuBLAS may compute in another precision, or on other units, than the type suggests.
_EMULATION = (
    "CUBLAS_EMULATE_SINGLE_PRECISION",
    "CUBLAS_EMULATE_DOUBLE_PRECISION",
    "CUBLAS_EMULATION_STRATEGY",
    "NVIDIA_TF32_OVERRIDE",
    "CUPY_TF32",
)
_PREFIXES = ("CUBLAS_", "OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "TBLIS_", "BLIS_", "CUDA_VISIBLE_DEVICES")


def describe(results: Iterable[Result]) -> dict[str, dict[str, Any]]:
    """The hardware, libraries, threads and variables. Call it after measuring, when the libraries have been loaded."""
    parts: dict[str, Any] = {"cpu": hardware.cpu(), "cores": hardware.cores()}
    if any(result.device == "gpu" for result in results) and not devices.missing("gpu"):
        with contextlib.suppress(RuntimeError):  # After a kernel has failed, every later call of CUDA fails too.
            parts["gpu"] = devices.gpu_name()
    threads = hardware.thread_pools()
    threads.update(
        {name: sys.modules[name].get_num_threads() for name in ("torch", "pytblis") if sys.modules.get(name)}
    )
    names = [*_EMULATION, *sorted(name for name in os.environ if name.startswith(_PREFIXES))]
    variables = {name: os.environ.get(name) for name in names}
    return {"hardware": parts, "libraries": _versions(), "threads": threads, "variables": variables}


def peaks_for(results: Iterable[Result]) -> dict[str, dict[str, float]]:
    """Measure the peak rates that the results' counts need."""
    needed = dict.fromkeys(
        (result.device, name)
        for result in results
        for name, amount in (("bytes", result.counts.bytes), (result.counts.dtype, result.counts.flops))
        if amount and result.timings
    )
    found: dict[str, dict[str, float]] = {}
    for device, name in needed:
        try:
            if rate := peaks.bandwidth(device) if name == "bytes" else peaks.flop_rate(device, np.dtype(name)):
                found.setdefault(device, {})[name] = rate
        except RuntimeError as error:
            warnings.warn(f"the {device}'s peak for {name} is unknown: {error}", RuntimeWarning, stacklevel=2)
    return found


def _versions() -> dict[str, str]:
    versions = {"Python": platform.python_version()}
    for name in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    used = (e for library in libraries() for x in library.expansions().values() for e in x.environments)
    found = {e.__name__: e.find() for e in dict.fromkeys(used) if issubclass(e, Environment)}
    return versions | {name: x.version for name, x in found.items() if x and x.version != "unknown"}
