"""The contenders that can run a row, which are our implementations and the peers, and how each is prepared."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import importlib.util
import inspect
import itertools
import os
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dace
from dace.codegen.exceptions import CompilerConfigurationError

from ...build.toolchain import tools_on_path
from ...measure.timers import Run
from ...planning.dtypes import BFLOAT16
from ...registry.library import AUTO, change_default
from ...runtime.jit import jit
from ...runtime.tensors import from_host
from ..state import Skipped
from .row_data import RowData

YARDSTICK, TUNED = "yardstick", "tuned"

_program_numbers = itertools.count()
_unlinkable: list[str] = []  # The libraries that DaCe has failed to link, and must not choose again.


def _on_our_arrays(module: Any, function: Callable[..., Any], data: RowData) -> Run:
    return functools.partial(function, module, *data.inputs, data.out)


def _torch(torch: Any, function: Callable[..., Any], data: RowData) -> Run:
    if data.device == "gpu" and not torch.cuda.is_available():
        raise Skipped("this build of PyTorch cannot use the GPU")

    def tensor(array: Any) -> Any:  # NumPy exports no bfloat16 through DLPack.
        return from_host(array) if data.device == "cpu" and array.dtype == BFLOAT16 else torch.from_dlpack(array)

    return functools.partial(function, torch, *map(tensor, [*data.inputs, data.out]))


def _torch_compile(torch: Any, function: Callable[..., Any], data: RowData) -> Run:
    """Compile a NumPy function that returns its result with `torch.compile`."""
    torch.compiler.reset()
    compiled = torch.compile(torch.compiler.wrap_numpy(function), fullgraph=True, dynamic=False)
    return _torch(torch, lambda _, *tensors: compiled(*tensors[:-1]), data)


def _jax(jax: Any, function: Callable[..., Any], data: RowData) -> Run:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Otherwise JAX takes most of a GPU's memory.
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")  # This rules out TF32.
    device = jax.devices(data.device)[0]
    inputs = [jax.device_put(array.get() if data.device == "gpu" else array, device) for array in data.inputs]
    compiled = jax.jit(lambda *inputs: function(jax.numpy, *inputs, None))
    return lambda: compiled(*inputs).block_until_ready()


def _numba(numba: Any, function: Callable[..., Any], data: RowData) -> Run:
    return functools.partial(numba.njit(function), *_arguments(function, data))


def _dace(_: Any, function: Callable[..., Any], data: RowData) -> Run:
    """Compile with DaCe alone and the best library that it can link. The arguments are converted only once."""
    arrays = _arguments(function, data)
    try:
        program = _dace_program(function, arrays, data.device == "gpu")
    except CompilerConfigurationError:  # DaCe may detect a library that its CMake script then fails to find.
        if data.device == "gpu" or _unlinkable:
            raise
        _unlinkable.extend(["MKL", "OpenBLAS"])
        program = _dace_program(function, arrays, on_gpu=False)
    arguments = program.construct_arguments(*arrays)
    return lambda: program.fast_call(*arguments)


def _dace_program(function: Callable[..., Any], arrays: list[Any], on_gpu: bool) -> Any:
    from dace.transformation.auto.auto_optimize import set_fast_implementations

    with tempfile.TemporaryDirectory() as folder, tools_on_path(), warnings.catch_warnings(action="ignore"):
        sdfg = dace.program(function).to_sdfg(*arrays)
        sdfg.name, sdfg.build_folder = f"peer_{next(_program_numbers)}", folder  # DaCe loads each name only once.
        if on_gpu:
            sdfg.apply_gpu_transformations()
        while any(isinstance(node, dace.nodes.LibraryNode) for node, _ in sdfg.all_nodes_recursive()):
            set_fast_implementations(sdfg, dace.DeviceType.GPU if on_gpu else dace.DeviceType.CPU, _unlinkable)
            sdfg.expand_library_nodes(recursive=False)
        return sdfg.compile()


@dataclass(frozen=True)
class Peer:
    """Another project that a suite times. `bind` takes its module, the row's function for it and the arrays."""

    module: str
    devices: tuple[str, ...] = ("cpu", "gpu")
    bind: Callable[[Any, Callable[..., Any], RowData], Run] = _on_our_arrays
    synchronises: bool = False  # Whether it works on streams of its own, so that a timing must wait for the device.


PEERS = {
    "NumPy": Peer("numpy", ("cpu",)),
    "CuPy": Peer("cupy", ("gpu",)),
    "opt_einsum": Peer("opt_einsum"),
    "PyTorch": Peer("torch", bind=_torch),
    "torch.compile": Peer("torch", bind=_torch_compile),
    "pytblis": Peer("pytblis", ("cpu",)),
    "JAX": Peer("jax", bind=_jax, synchronises=True),
    "Numba": Peer("numba", ("cpu",), _numba),
    "DaCe": Peer("dace", bind=_dace, synchronises=True),
}


def ours(library: Any) -> list[str]:
    """The names of our contenders for a library."""
    return list(dict.fromkeys([AUTO, TUNED, *(n for n, x in library.expansions().items() if not x.is_distributed)]))


def absence(name: str, library: Any, device: str) -> str | None:
    """Why a contender cannot run on this device, or None if it can."""
    if name in PEERS:
        if device not in PEERS[name].devices:
            return f"{name} does not run on the {device}"
        return None if importlib.util.find_spec(PEERS[name].module) else f"{name} is not installed"
    if expansion := library.expansions().get(name):
        is_misplaced = expansion.memory == ("host" if device == "gpu" else "gpu")
        return f"{name} does not run on the {device}" if is_misplaced else expansion.missing()
    with contextlib.suppress(ValueError):
        if name == YARDSTICK or library.resolve(name):
            return None
    return f"{library.__name__} has no implementation {name}"


def prepare(name: str, library: Any, data: RowData) -> Run:
    """The function to time. It returns its result, or else writes it to `data.out`."""
    row = data.row
    if name == YARDSTICK:
        return row.yardstick(data.xp, *data.inputs, data.out)
    if name in PEERS:
        if name not in row.peers:
            raise Skipped(f"{name} has no way to run this row")
        return PEERS[name].bind(importlib.import_module(PEERS[name].module), row.peers[name], data)
    with change_default(library, name, strict=True):
        # A copy of the context keeps the default for each call, at less cost than entering the block.
        function = row.ours if row.is_eager else jit(row.ours)
        return functools.partial(contextvars.copy_context().run, function, *_arguments(row.ours, data))


def _arguments(function: Callable[..., Any], data: RowData) -> list[Any]:
    return [*data.inputs, data.out][: len(inspect.signature(function).parameters)]
