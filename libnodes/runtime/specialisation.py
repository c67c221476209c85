"""One translation of a function, its graphs for each device and each overlap, and the calls prepared from them."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dace
import numpy as np

from ..build.entry_point import Slot
from ..interpreter.outside import MISSING, Guard
from ..interpreter.results import FinishedRun
from ..interpreter.translation import Translation
from ..ir import evaluator
from ..ir.aliases import Aliases
from ..ir.formulas import FALSE, INDEX
from ..ir.memory import Buffer, View
from ..ir.operations import Callback, Check, may_raise, walk, writes
from ..ir.passes import prepared
from ..planning.extents import symbols_in, typically
from ..sdfg.operand import GPU_STORAGE
from ..transformations.from_ir import Interface, Lowered, lower
from . import binding, gpu, values
from .binary import Allocation, Binary, Call, Caller, HostAllocation, Irregularities, States, irregularities_of
from .compilable import Arguments
from .prepared_graphs import PreparedGraph
from .records import CacheRecord
from .requests import Handler, LateResult, PassedArray, PythonCall


class Specialisation:
    """One translation of a function, with what has been lowered and loaded for it.

    A call passes its own arguments, then the global arrays, the constant arrays, the results and DaCe's symbols.
    """

    def __init__(
        self, translation: Translation, name: str, declared: Mapping[str, Any], typical: Mapping[str, int] | None = None
    ) -> None:
        """`typical` gives the values for which to plan the symbolic sizes."""
        self.translation, self.program, self._declared = translation, prepared(translation.program), declared
        self.typical = typical or {}
        self.name = name if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else "function"
        self._written = Aliases(self.program).written | translation.empty_targets
        #: The original object and the converted array of each global array.
        self._globals = {x: (owner, values.convert(x.name, owner)) for x, owner in translation.captured.items()}
        self._graphs: dict[tuple[bool, tuple[int, ...]], tuple[Lowered, PreparedGraph]] = {}
        self._recorded: dict[tuple[bool, tuple[int, ...]], tuple[Interface, Binary]] = {}
        self._constants: dict[int | None, list[Any]] = {}

    def prepare(
        self, call: Arguments, symbols: Mapping[str, Any], staged: Sequence[int], irregular: Irregularities | None
    ) -> Call:
        """Prepare a call. `staged` lists the leaves that must be copied on any device."""
        self.raise_if_certain()
        if missing := sorted(self.translation.symbols.keys() - symbols.keys()):
            raise TypeError(f"{self.name}() needs a value for {', '.join(missing)}; pass it as a keyword")
        device, receivers = self._device(call), self._receivers(call)
        with typically(self.typical):
            lowered, binary, states = self._loaded(receivers, symbols, device, irregular or Irregularities())
        module, sizes = np if device is None else gpu.cupy(), self.translation.symbols
        known = {symbol: symbols[name] for name, symbol in sizes.items()}
        results = [self._allocation(lowered, position, known, module) for position in range(len(self.program.results))]
        closure = [*(array for _, array in self._globals.values()), *self._constants_on(device)]
        arrays = {i: x for i, x in enumerate((*call.given, *closure)) if values.is_array(x)}
        copied = {call.positions[leaf] for leaf in staged} | {
            i for i in arrays if values.device_of(arrays[i]) != device
        }
        numbers = [(i, x) for i, x in enumerate(receivers) if x is not None and i not in arrays]
        owners = [*(owner for owner, _ in self._globals.values()), *self.translation.constants.values()]
        passed = [np.array(symbols[name], getattr(x, "dtype", INDEX)) for name, x in sizes.items()]
        return Call(
            binary,
            states,
            given=call.given,
            allows_irregular=irregular is not None,
            closure=tuple(closure),
            closure_owners=list(zip(self._labels(call)[len(call.given) :], owners)),
            symbols=(*passed, *(np.array(value, INDEX) for value in lowered.constants.values())),
            numbers=[(position, getattr(receiver, "dtype", INDEX)) for position, receiver in numbers],
            written=self._written_among(call),
            staged=[(i, Allocation(arrays[i].shape, receivers[i].dtype)) for i in sorted(copied)],
            results=results,
            finish=functools.partial(
                self._finish, call.positions, [_index(receivers, x) for x in self.program.arguments]
            ),
            shortcut=self.translation.shortcut,
            errors=lowered.errors,
            refusal=self.translation.refusal,
            handlers=[self._handler(request, lowered, results) for request in lowered.requests],
        )

    def graph_for(self, call: Arguments, symbols: Mapping[str, Any]) -> dace.SDFG:
        self.raise_if_certain()
        given = [*call.given, *(array for _, array in self._globals.values())]
        irregular = irregularities_of(given, self._written_among(call))
        with typically(self.typical):
            return self._graph(self._receivers(call), self.is_on_gpu(call), irregular)[1].sdfg_for(symbols)

    def raise_if_certain(self) -> None:
        """If the program always fails before it has any effect, raise that error now and save the build."""
        for operation in self.program.body:
            if isinstance(operation, Check) and operation.condition == FALSE and not operation.values:
                raise evaluator.filled(operation.error, [])
            for inner in walk([operation]):
                if may_raise(inner) or any(view.buffer.kind in ("argument", "reference") for view in writes(inner)):
                    return

    def is_on_gpu(self, call: Arguments) -> bool:
        return self._device(call) is not None or any(x.storage in GPU_STORAGE for x in call.described.values())

    def _receivers(self, call: Arguments) -> list[Any]:
        """The buffer or symbol that receives each argument, global array and constant array, or None."""
        receivers = dict(zip(call.positions, self.translation.leaves))
        return [*map(receivers.get, range(len(call.given))), *self._globals, *self.translation.constants]

    def _labels(self, call: Arguments) -> list[str]:
        """The name of each receiver, for messages."""
        names = [global_name(self.translation, owner) for owner, _ in self._globals.values()]
        return [*call.labels, *names, *["a constant"] * len(self.translation.constants)]

    def _written_among(self, call: Arguments) -> list[tuple[int, str]]:
        receivers, labels = self._receivers(call), self._labels(call)
        return [
            (position, labels[position]) for position, receiver in enumerate(receivers) if receiver in self._written
        ]

    def _device(self, call: Arguments) -> int | None:
        """The device of the call. Lists do not count, since they are copied to it."""
        lists = {name for name, owner in zip(call.names, call.originals) if isinstance(owner, list)}
        arrays = {name: array for name, array in call.arrays.items() if name not in lists}
        labels = self._labels(call)[len(call.given) :]
        arrays |= {f"the global {name}": array for name, (_, array) in zip(labels, self._globals.values())}
        return binding.device(arrays, self._declared)

    def _constants_on(self, device: int | None) -> list[Any]:
        if device not in self._constants:
            arrays = list(self.translation.constants.values())
            self._constants[device] = arrays if device is None else gpu.uploaded(arrays, device)
        return self._constants[device]

    def _loaded(
        self, receivers: Sequence[Any], symbols: Mapping[str, Any], device: int | None, irregular: Irregularities
    ) -> tuple[Interface, Binary, States]:
        """Load the binary. The SDFG is built only if the cache has no record of the program."""
        on_gpu, record = device is not None, None
        if (key := (on_gpu, irregular.overlapping)) not in self._recorded and key not in self._graphs:
            taken = [getattr(receiver, "name", None) for receiver in receivers]
            record = CacheRecord(self.program, on_gpu, taken, list(self.translation.symbols), self.typical, key)
            if found := record.recall():
                self._recorded[key] = found
        if key in self._recorded:
            interface, recorded = self._recorded[key]
            return interface, recorded, recorded.states(device)
        lowered, graph = self._graph(receivers, on_gpu, irregular)
        binary, states = graph.loaded(symbols, device)
        if record and graph.is_simple:
            record.keep(lowered, binary, graph)
        return lowered, binary, states

    def _graph(
        self, receivers: Sequence[Any], on_gpu: bool, irregular: Irregularities
    ) -> tuple[Lowered, PreparedGraph]:
        """Lower the program to an SDFG for this device and overlap, unless that has been done."""
        if (key := (on_gpu, irregular.overlapping)) not in self._graphs:
            sizes, overlapping = list(self.translation.symbols.values()), [receivers[i] for i in irregular.overlapping]
            lowered = lower(self.program, self.name, sizes, on_gpu, overlapping)
            slots = [
                Slot(lowered.names[x], x in lowered.on_device) if x is not None and not self._is_late(x) else None
                for x in (*receivers, *self.program.results, *sizes)
            ]
            self._graphs[key] = lowered, PreparedGraph(lowered.sdfg, [*slots, *map(Slot, lowered.constants)], on_gpu)
        return self._graphs[key]

    def _is_late(self, thing: Any) -> bool:
        """Whether the buffer is a result whose shape is known only at run time."""
        sizes = set(self.translation.symbols.values())
        return thing in self.program.results and not all(symbols_in(extent) <= sizes for extent in thing.shape)

    def _allocation(
        self, lowered: Interface, position: int, known: Mapping[Any, int], module: Any
    ) -> Allocation | LateResult:
        if self._is_late(result := self.program.results[position]):
            return LateResult(position, result.dtype, module)
        # A shape may be negative where a check fails before the result is made.
        shape = tuple(max(0, evaluator.value_of(extent, known)) for extent in result.shape)
        return (Allocation if module is np or result in lowered.on_device else HostAllocation)(shape, result.dtype)

    def _handler(self, request: Buffer | Callback, lowered: Interface, results: Sequence[Any]) -> Handler:
        if isinstance(request, Buffer):
            late: Handler = results[self.program.results.index(request)]
            return late

        def passed(view: View) -> PassedArray:
            return PassedArray(view.ndim, view.dtype, view.buffer in lowered.on_device)

        function = functools.partial(_without_rebinding, request.function, self.translation.guards)
        return PythonCall(function, list(map(passed, request.inputs)), list(map(passed, request.outputs)))

    def _finish(
        self,
        leaves: Sequence[int],
        places: Sequence[int | None],
        results: list[Any],
        arguments: Sequence[Any],
        caller: Caller | None = None,
    ) -> Any:
        """Build the function's return value after a run.

        `leaves` and `places` are the positions in `arguments` of the call's leaves and of the program's arguments.
        """
        owners, containers, wrap = caller or (arguments, (), None)
        arrays = [None if place is None else arguments[place] for place in places]
        return self.translation.finish(
            FinishedRun(results, arrays, [owners[leaf] for leaf in leaves], containers, wrap)
        )


def _without_rebinding(function: Callable[..., Any], guards: Sequence[Guard], *arrays: Any) -> Any:
    """Run a callback, and refuse if it rebinds a guarded variable, since the program would keep the old value."""
    result = function(*arrays)
    for place, name, value in guards:
        if isinstance(name, str) and place.get(name, MISSING) is not value:
            what = "a variable of an enclosing function" if name == "cell_contents" else name
            raise NotImplementedError(f"a callback has changed {what}, which the jit function reads; return the value")
    return result


def global_name(translation: Translation, array: Any) -> str:
    """The name by which the function reads a global array, if it has one."""
    names = (name for _, name, value in translation.guards if value is array and isinstance(name, str))
    return next((name for name in names if name != "cell_contents"), "array")


def _index(receivers: Sequence[Any], buffer: Buffer) -> int | None:
    return next((position for position, receiver in enumerate(receivers) if receiver is buffer), None)
