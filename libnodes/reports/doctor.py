"""`libnodes doctor`: lists the compilers, libraries and GPUs of this machine, and how to get the missing ones."""

from __future__ import annotations

import importlib.metadata
import platform
import shutil
import subprocess
from functools import partial

from ..build.toolchain import COMPILER_ADVICE, cxx_compiler, gpu_backend, tools_on_path
from ..registry import discovery
from ..registry.environment import Environment
from ..registry.library import available, libraries
from .tables import render


def diagnose() -> tuple[str, bool]:
    """The report, and whether programs can be built at all."""
    with tools_on_path():
        tools = {
            "C++ compiler": (cxx_compiler(), COMPILER_ADVICE),
            "CMake": (shutil.which("cmake"), "pip install cmake"),
        }
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("libnodes", "dace", "numpy"))
    rows = [
        (name, "ok", _version(path), path) if path else (name, "missing", "", how)
        for name, (path, how) in tools.items()
    ]
    rows += dict.fromkeys(row for e in _environments() for row in discovery.ask(e.__name__, partial(_rows, e), ()))
    usable = [f"{library.__name__} can run on: {', '.join(available(library))}" for library in libraries()]
    rows += [(name, "broken", "", error) for name, error in discovery.broken.items()]
    heading = f"{versions}, Python {platform.python_version()} on {platform.machine()}"
    table = render(("", "State", "Version", "Path, or how to get it"), rows)
    caveats = [environment.caveat for environment in _environments() if environment.caveat]
    notes = [f"DaCe's GPU backend is {gpu_backend()}.", *caveats]
    report = "\n\n".join([heading, table, "\n".join(notes), "\n".join(usable)])
    return report, all(path for path, _ in tools.values())


def _environments() -> list[type[Environment]]:
    expansions = (expansion for library in libraries() for expansion in library.expansions().values())
    used = dict.fromkeys(e for x in expansions for own in x.environments for e in (own, *own.dependencies))
    return [environment for environment in used if issubclass(environment, Environment)]


def _rows(environment: type[Environment]) -> list[tuple[str, str, str, str]]:
    found, name = environment.find(), environment.label or environment.__name__
    if found and (damage := environment.damage()):
        rows = [(name, "broken", found.version, damage)]
    elif found:
        rows = [(name, "ok", found.version, found.path)]
    else:
        rows = [(name, "missing", "", environment.not_found().removeprefix(f"{name} was not found").lstrip(";: "))]
    for device, (description, is_present) in environment.devices().items():
        rows.append((device, "ok" if is_present else "missing", "", description))
    return rows


def _version(program: str) -> str:
    lines = subprocess.run([program, "--version"], capture_output=True, text=True).stdout.splitlines()
    return next((word for word in reversed(lines[0].split()) if word[0].isdigit()), "unknown") if lines else "unknown"
