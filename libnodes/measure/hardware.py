"""Identifies the parts of this machine that affect a timing."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
import re
from pathlib import Path

_USUAL_CACHE = 32 << 20


@functools.cache
def cpu() -> str:
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as info:
        fields = dict(re.findall(r"^(.+?)\s*: (.*)$", info.read(4096).partition("\n\n")[0], re.MULTILINE))
        # Virtual machines give many CPU generations the same name, so add the family and the model.
        if "model name" in fields:
            return f"{fields['model name']} (family {fields.get('cpu family')}, model {fields.get('model')})"
    return platform.processor() or platform.machine()


def cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_pools() -> dict[str, int]:
    """The number of threads of each BLAS and OpenMP library that is loaded."""
    from threadpoolctl import threadpool_info

    return {pool["prefix"]: pool["num_threads"] for pool in threadpool_info()}


@functools.cache
def cache_bytes() -> int:
    """The size of the CPU's largest cache."""
    sizes = (path.read_text() for path in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"))
    found = filter(None, (re.match(r"(\d+)([KM])", size) for size in sizes))
    return max((int(size[1]) << (10 if size[2] == "K" else 20) for size in found), default=_USUAL_CACHE)
