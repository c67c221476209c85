"""All suites, by name."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from pathlib import Path

from .rows import Suite


@functools.cache
def suites() -> dict[str, Suite]:
    names = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    modules = (importlib.import_module(f"{__package__}.{name}") for name in names)
    return {suite.name: suite for module in modules for suite in getattr(module, "SUITES", ())}
