"""Runners: one binary for each backend and type, which executes any plan."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import dace
import numpy as np

from ..build.binaries import binary_for
from ..build.entry_point import CAPTURED, Slot
from ..engines.expansion import INCLUDE, PlannedExpansion
from ..engines.runner import runner_code
from ..nodes.product import BLAS
from ..planning.dtypes import accumulator
from ..runtime import gpu
from ..runtime.binary import Binary
from ..runtime.jit import making_graphs
from ..sdfg import cpp, needs
from ..sdfg.failures import exception_for
from ..sdfg.site import Place, Site

_SLOTS = tuple(Slot(name, name != "coefficients") for name in ("words", "terms", "coefficients", "tensors", "result"))
# The offsets of the contents of a tuple and of a bytes object, which the binary reads directly.
_FIRST_ITEM, _FIRST_BYTE = tuple.__basicsize__, bytes.__basicsize__ - 1
_NO_SPANS = np.full(5, -1, np.int64)  # The caller has already dealt with overlap.
_SPANS = _NO_SPANS.ctypes.data


class Runner:
    """A loaded binary that runs any plan of one type on one backend.

    In each method, `words` is the address of an encoded plan, and `tensors` are the result and then the inputs.
    """

    def __init__(self, binary: Binary, dtype: np.dtype) -> None:
        self._binary, self._call, self._frame = binary, binary.call, binary.frame
        self._idle = binary.states(None).idle
        self.plain = np.array([0, 1, 1, 0], accumulator(dtype))  # The coefficients for an alpha of 1 and a beta of 0.

    def on_host(self, words: int, coefficients: np.ndarray, tensors: tuple[Any, ...], terms: bytes = b"") -> bool:
        """Run a plan on NumPy arrays, and return whether it ran.

        If `words` is 0, the binary plans one step from the subscripts in `terms`. That may fail; see one_step.h.
        """
        idle = self._idle
        try:
            state = idle.pop()
        except IndexError:
            state = self._binary.states(None).make((0, 0, id(coefficients), 0, 0))
        try:
            letters, items = id(terms) + _FIRST_BYTE, id(tensors) + _FIRST_ITEM
            failure = self._call(self._frame(state, 0, _SPANS, 0, 0, 0, 0, words, letters, id(coefficients), items, 0))
        finally:
            idle.append(state)
        if failure:
            raise exception_for(failure)
        return failure is None

    def on_gpu(self, words: int, coefficients: np.ndarray, tensors: Sequence[Any]) -> None:
        """Run a plan on the current stream of the current device, which must be that of the tensors."""
        addresses = np.array([tensor.data.ptr for tensor in tensors], np.uint64)
        slots = (words, 0, id(coefficients), addresses.ctypes.data, tensors[0].data.ptr)
        cuda = gpu.cupy().cuda
        states = self._binary.states(cuda.runtime.getDevice())
        try:
            state = states.idle.pop()
        except IndexError:
            state = states.make(slots)
        try:
            frame = self._frame(state, 0, _SPANS, cuda.get_current_stream().ptr, 0, 0, 0, *slots)
            if (failure := self._call(frame)) == CAPTURED:
                failure = self._binary.capture(frame, states, tensors)
        finally:
            states.idle.append(state)
        if failure is not None:
            raise exception_for(failure)


def runner_for(expansion: PlannedExpansion, site: Site) -> Runner:
    dtype, on_gpu = site.node.dtype(site), site.place is Place.GPU
    machine = expansion.machine if site.node.library is BLAS else None
    code = runner_code(expansion.engine(site), machine, site, expansion.name)
    environments = frozenset(x.full_class_path() for x in expansion.environments)
    return _built(code, environments, frozenset(site.declared_needs), dtype, on_gpu)


@functools.cache
def _built(
    code: str, environments: frozenset[str], declared: frozenset[needs.Need], dtype: np.dtype, on_gpu: bool
) -> Runner:
    """Build the runner as an SDFG of one tasklet, to get environments, a stream and caching like any program."""
    with making_graphs():
        sdfg = dace.SDFG(f"eager_{dtype.name}")
        state = sdfg.add_state()
        inputs = {"words": dace.int64, "terms": dace.uint8, "tensors": dace.uint64}
        inputs["coefficients"] = cpp.typeclass(accumulator(dtype))
        connectors = {f"__ln_{name}": dace.pointer(kind) for name, kind in inputs.items()}
        outputs = {"__ln_result": dace.pointer(cpp.typeclass(dtype))}
        header = "".join(f'#include "{INCLUDE / name}"\n' for name in ("runner.h", "one_step.h", "lasting_team.h"))
        tasklet = cpp.tasklet("eager", code, (), inputs=connectors, outputs=outputs, code_global=header)
        tasklet.environments = set(environments)
        needs.declare(tasklet, declared)
        state.add_node(tasklet)
        for name, kind in inputs.items():
            sdfg.add_array(name, (4,), kind)
            state.add_edge(state.add_read(name), None, tasklet, f"__ln_{name}", dace.Memlet(f"{name}[0:4]"))
        # The result's storage tells DaCe on which device the tasklet works.
        storage = dace.StorageType.GPU_Global if on_gpu else dace.StorageType.Default
        sdfg.add_array("result", (4,), cpp.typeclass(dtype), storage)
        state.add_edge(tasklet, "__ln_result", state.add_write("result"), None, dace.Memlet("result[0:4]"))
        return Runner(Binary(binary_for(sdfg, _SLOTS, on_gpu).path, _SLOTS), dtype)
