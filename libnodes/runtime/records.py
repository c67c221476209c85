"""Cache records, which let a process find a program's binary without lowering, planning or expanding it."""

from __future__ import annotations

import json
import os
import site
import sys
import warnings
from collections.abc import Collection
from types import ModuleType

import dace
from dace.codegen.compiler import host_isa_id

from ..build import cache
from ..build.binaries import FLAG_VARIABLES
from ..build.toolchain import cxx_compiler, gpu_platform
from ..errors import FallbackWarning
from ..ir.fingerprint import Fingerprint
from ..ir.memory import Buffer
from ..ir.operations import IrProgram
from ..registry.discovery import ask, broken, packages
from ..registry.environment import Environment
from ..registry.library import defaults_key, is_tuning, offers
from ..transformations.from_ir import Interface
from .binary import Binary
from .prepared_graphs import PreparedGraph

_PATH_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "ROCM_PATH", "HIP_PATH", "LD_LIBRARY_PATH")


class CacheRecord:
    """The record of one program, under a digest of its ir and of the machine, settings and backends.

    `options` are everything else that its SDFG depends on.
    """

    def __init__(self, program: IrProgram, on_gpu: bool, *options: object) -> None:
        self._fingerprint, self._key = Fingerprint(program), None
        if self._fingerprint.text and (backends := _backends()):
            variables = [os.environ.get(name) for name in FLAG_VARIABLES]
            settings = json.dumps(dace.Config.get(), sort_keys=True, default=repr), variables
            machine = cache.tool_digest(cxx_compiler()), host_isa_id(), sys.version, dace.__file__, dace.__version__
            world = cache.digest(backends, settings, machine, on_gpu and _gpu_tools())
            self._key = cache.digest(self._fingerprint.text, options) + world

    def recall(self) -> tuple[Interface, Binary] | None:
        """Load the recorded binary and repeat its build's warnings. None if the record is missing or out of date."""
        if not (found := self._key and cache.recall(self._key)) or not all(map(cache.retain, found["files"])):
            return None
        if found["stamp"] != cache.stamp(found["headers"]):
            return None
        if found["gpu_libraries"] != _gpu_libraries(found["gpu_libraries"]):
            return None
        for message in found["fallbacks"]:
            warnings.warn(message, FallbackWarning, stacklevel=2)
        on_device, errors, requests = (
            [self._fingerprint.parts[i] for i in found[name]] for name in ("on_device", "errors", "requests")
        )
        binary = Binary(cache.folder() / found["files"][0], range(found["slots"]))
        return Interface(found["constants"], set(on_device), errors, requests), binary

    def keep(self, interface: Interface, binary: Binary, graph: PreparedGraph) -> None:
        """Store the record of a graph's only binary."""
        errors, requests = (list(map(self._fingerprint.position, x)) for x in (interface.errors, interface.requests))
        if self._key and None not in (*errors, *requests):
            files = [path.name for path in (binary.path, *cache.opened_by_path())]
            found = {"files": files, "slots": binary.slots, "constants": interface.constants}
            found |= {"fallbacks": graph.fallbacks, "headers": graph.headers, "stamp": cache.stamp(graph.headers)}
            parts = enumerate(self._fingerprint.parts)
            found["on_device"] = [i for i, part in parts if isinstance(part, Buffer) and part in interface.on_device]
            found["gpu_libraries"] = _gpu_libraries(graph.environments)
            cache.remember(self._key, {**found, "errors": errors, "requests": requests})


def _gpu_tools() -> object:
    """Identify the GPU and its tools. Finding a library loads it, which is slow, so use the search paths instead."""
    platform = gpu_platform()
    places = [os.environ.get(name) for name in _PATH_VARIABLES], cache.stamp(site.getsitepackages())
    return platform.name, cache.tool_digest(platform.compiler()), platform.architectures(), platform.gpu(), places


def _gpu_libraries(names: Collection[str]) -> dict[str, str]:
    """The installations of these environments. Finding one also loads the libraries that it depends on."""
    used = {e for _, x in offers() if x.memory == "gpu" for e in x.environments if e.__name__ in names}
    return {x.__name__: _installation(x) for x in used if issubclass(x, Environment)}


def _backends() -> object:
    """Everything that the choice of expansions and their code depend on, or None if that cannot be known."""
    offered = offers()
    if broken or is_tuning() or any(type(x).__module__.partition(".")[0] not in packages() for _, x in offered):
        return None
    on_host = {e for _, x in offered if x.memory != "gpu" and not x.is_distributed for e in x.environments}
    return (
        sorted(f"{library.__name__} {default}" for library, default in defaults_key() if default),
        [(node.__name__, node.default_implementation, expansion.name) for node, expansion in offered],
        sorted(_installation(x) for x in on_host if issubclass(x, Environment)),
        cache.stamp(file for name in sorted({*packages(), "libnodes"}) for file in _files_of(sys.modules[name])),
    )


def _installation(environment: type[Environment]) -> str:
    name = environment.__name__
    return ask(name, lambda: f"{name} {environment.find()} {environment.missing()}", "")


def _files_of(package: ModuleType) -> list[str]:
    folders = (found for root in getattr(package, "__path__", ()) for found in os.walk(root))
    inside = [f"{folder}/{name}" for folder, _, names in folders if "__pycache__" not in folder for name in names]
    return sorted([package.__file__ or "", *inside])
