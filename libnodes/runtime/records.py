"""Records in the cache, by which a process finds a program's binary without lowering, planning or expanding it."""

from __future__ import annotations

import functools
import json
import os
import sys
import warnings
from collections.abc import Sequence
from types import ModuleType

import dace
from dace.codegen.compiler import host_isa_id

from ..build import cache
from ..build.binaries import FLAG_VARIABLES
from ..build.toolchain import cxx_compiler
from ..errors import FallbackWarning
from ..ir.fingerprint import Fingerprint
from ..ir.operations import Program
from ..registry.discovery import ask, broken, packages
from ..registry.environment import Environment
from ..registry.library import defaults_key, is_tuning, offers
from ..transformations.from_ir import Interface
from .binary import Binary


class Record:
    """Of a program for the host. `options` are all else that its graph depends on."""

    def __init__(self, program: Program, *options: object) -> None:
        self._fingerprint, self._key = Fingerprint(program), None
        if self._fingerprint.text and (backends := _backends()):
            variables = [os.environ.get(name) for name in FLAG_VARIABLES]
            settings = json.dumps(dace.Config.get(), sort_keys=True, default=repr), variables
            machine = cache.tool_digest(cxx_compiler()), host_isa_id(), sys.version, dace.__file__, dace.__version__
            self._key = cache.digest(self._fingerprint.text, options) + cache.digest(backends, settings, machine)

    def recall(self) -> tuple[Interface, Binary] | None:
        if not (found := self._key and cache.recall(self._key)) or not all(map(cache.retain, found["files"])):
            return None
        for message in found["fallbacks"]:
            warnings.warn(message, FallbackWarning, stacklevel=2)
        errors, requests = ([self._fingerprint.parts[i] for i in found[name]] for name in ("errors", "requests"))
        binary = Binary(cache.folder() / found["files"][0], range(found["slots"]))
        return Interface(found["constants"], (), errors, requests), binary

    def keep(self, interface: Interface, binary: Binary, fallbacks: Sequence[str]) -> None:
        errors, requests = (list(map(self._fingerprint.position, x)) for x in (interface.errors, interface.requests))
        if self._key and None not in (*errors, *requests):
            files = [path.name for path in (binary.path, *cache.opened_by_path())]
            found = {"files": files, "slots": binary.slots, "fallbacks": fallbacks, "constants": interface.constants}
            cache.remember(self._key, {**found, "errors": errors, "requests": requests})


def _backends() -> object:
    """All that the choice of expansions, and their code, depend on. None if that cannot be known."""
    offered = offers()
    if broken or is_tuning() or any(type(x).__module__.partition(".")[0] not in packages() for _, x in offered):
        return None
    on_host = {e for _, x in offered if x.memory != "gpu" and not x.is_distributed for e in x.environments}
    return (
        sorted(f"{library.__name__} {default}" for library, default in defaults_key() if default),
        [(node.__name__, node.default_implementation, expansion.name) for node, expansion in offered],
        sorted(ask(x.__name__, functools.partial(_installation, x), "") for x in on_host if issubclass(x, Environment)),
        cache.stamp(file for name in sorted({*packages(), "libnodes"}) for file in _files_of(sys.modules[name])),
    )


def _installation(environment: type[Environment]) -> str:
    return f"{environment.__name__} {environment.find()} {environment.missing()}"


def _files_of(package: ModuleType) -> list[str]:
    folders = (found for root in getattr(package, "__path__", ()) for found in os.walk(root))
    inside = [f"{folder}/{name}" for folder, _, names in folders if "__pycache__" not in folder for name in names]
    return sorted([package.__file__ or "", *inside])
