"""Runs a function on the ir after its loops have been scheduled, in a way that exposes a wrong schedule."""

import contextlib
import copy
import inspect
import threading
from unittest import mock

import numpy as np

from libnodes import jit
from libnodes.interpreter import emulation
from libnodes.ir import arithmetic, evaluator
from libnodes.ir.aliases import Aliases
from libnodes.ir.formulas import Apply, Load
from libnodes.ir.loops import gains, kernels, scheduled, schedules, uses, uses_in
from libnodes.ir.operations import Barrier
from libnodes.ir.passes import copied, prepared

#: With these thresholds, even a test's small arrays get every transformation.
_EAGER = {
    schedules: dict.fromkeys(["_LEAST_SHARED_WORK", "_LEAST_GUESSED_WORK", "_LEAST_LAUNCHES", "_MOST_SERIAL"], 1)
    | dict.fromkeys(["_LEAST_VECTOR", "_CHUNKS", "_GPU_CHUNKS", "_GPU_ITERATIONS", "_GPU_ROWS"], 3),
    gains: {"strip_height": lambda *_: 3},
    kernels: {"_MOST_BLOCKS": 3, "_LEAST_BLOCKS": 1},
}


@contextlib.contextmanager
def eagerly():
    with contextlib.ExitStack() as stack:
        for module, values in _EAGER.items():
            stack.enter_context(mock.patch.multiple(module, **values))
        yield


class _Machine(evaluator._Machine):
    """A parallel loop runs backwards. Each thread of a team runs alone until it reaches a barrier."""

    team = uses = None

    def repeat(self, loop):
        if not loop.is_parallel:
            return super().repeat(loop)
        steps = range(self.number(loop.start), self.number(loop.stop), loop.step)[::-1]
        for first in range(0, len(steps), loop.block_threads or 1):
            if loop.block_threads:
                self._run_team(loop, steps[first : first + loop.block_threads])
            else:
                self.symbols[loop.variable] = steps[first]
                self.run(loop.body)
        return None

    def _run_team(self, loop, indices):
        turns, failures = [threading.Semaphore(0) for _ in indices], []
        values = [[None] * len(indices) for _ in range(2)]
        # Variables that are local to the body are private to each thread.
        for buffer, count in uses(loop.body).items():
            if getattr(buffer, "kind", None) == "variable" and count < self.uses[buffer]:
                self.array(buffer.whole)

        def run(lane):
            own = copy.copy(self)
            own.symbols, own.memory = {**self.symbols, loop.variable: indices[lane]}, dict(self.memory)
            own.team, own.barriers = (lane, turns, values), 0
            try:
                assert turns[lane].acquire(timeout=60)
                own.run(loop.body)
            except BaseException as error:
                failures.append(error)
            turns[(lane + 1) % len(turns)].release()

        threads = [threading.Thread(target=run, args=[lane]) for lane in range(len(indices))]
        turns[0].release()
        for action in ("start", "join"):
            for thread in threads:
                getattr(thread, action)()
        if failures:
            raise failures[0]

    def step(self, operation):
        if not isinstance(operation, Barrier):
            return super().step(operation)
        (lane, turns, values), variable = self.team, operation.variable
        self.barriers += 1
        offered = values[self.barriers % 2]
        offered[lane] = variable and self.array(variable).copy()
        turns[(lane + 1) % len(turns)].release()
        assert turns[lane].acquire(timeout=5), "the threads of a team do not all reach the barrier"
        for position, value in enumerate(offered if variable else ()):
            combined = Apply(operation.operation, (Load("a", value.dtype), Load("b", value.dtype)), value.dtype)
            known = {"a": self.array(variable), "b": value}
            self.array(variable)[...] = (
                arithmetic.evaluate(combined, lambda x, k=known: k[x.source]) if position else value
            )
        return None


def schedule_of(function, *args, on_gpu=False, overlap=False):
    """The program and its verdicts."""
    program = prepared(emulation.translation_of(function, *args)[0].program)
    return scheduled(program, Aliases(program, program.arguments[:2] if overlap else ()), on_gpu)


def through_its_graph(function, *args):
    """A `run` for the oracle's `agree`. It passes the function's SDFG to `jit`, which transforms that graph's loops."""
    sdfg = jit(function).to_sdfg(*args)
    given = {name: x for name, x in zip(inspect.signature(function).parameters, args) if name in sdfg.arg_names}
    results = jit(sdfg)(**given)
    return results and tuple(x[0] if x.shape == (1,) else x for x in results)


def on_a_schedule(on_gpu):
    """A `run` for the oracle's `agree`."""

    def run(function, *args):
        def scheduling(program, arguments, symbols):
            pairs = list(zip(program.arguments, arguments))
            overlapping = [x for x, a in pairs if any(x is not y and np.may_share_memory(a, b) for y, b in pairs)]
            with eagerly(), mock.patch.object(kernels, "_threads_for", lambda _: 3):
                program, _ = scheduled(program := copied(program), Aliases(program, overlapping), on_gpu)
            with mock.patch.object(evaluator, "_Machine", type("Machine", (_Machine,), {"uses": uses_in(program)})):
                return plainly(program, arguments, symbols)

        plainly = evaluator.run
        with mock.patch.object(evaluator, "run", scheduling):
            return emulation.emulate(function, *args)

    return run
