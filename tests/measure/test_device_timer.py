"""The timer of a GPU, on a stand-in for CuPy and on a real device."""

import math
import sys
import types

import numpy as np
import pytest

from libnodes.bench import DeviceTimer
from libnodes.measure import peaks


def broken():
    raise MemoryError("no room")


class FakeCupy:
    """Logs what reaches the stream, and whether the stream is held at that moment."""

    def __init__(self):
        self.log, self.memory, self.is_held = [], (np.ctypeslib.ctypes.c_int32 * 2)(), False
        self.memory.ptr = 4096
        names = iter(["start", "stop"])
        self.cuda = types.SimpleNamespace(
            get_current_stream=lambda: self,
            Event=lambda: self.event(next(names)),
            alloc_pinned_memory=lambda size: self.memory,
            get_elapsed_time=lambda start, stop: 250.0,
            Device=lambda: types.SimpleNamespace(attributes={"L2CacheSize": 99}),
        )

    def note(self, what):
        self.log.append(what + " (held)" * (self.is_held and not self.memory[0]))

    def event(self, name):
        return types.SimpleNamespace(record=lambda stream: stream.note(name), synchronize=self.synchronize)

    def RawKernel(self, source, name):
        return lambda grid, block, arguments: setattr(self, "is_held", True)

    def empty(self, size, dtype):
        data = types.SimpleNamespace(memset_async=lambda value, size, stream: stream.note(f"clear {size}"))
        return types.SimpleNamespace(data=data, nbytes=size)

    def synchronize(self):
        self.memory[1] |= self.is_held and not self.memory[0]  # The kernel gives up.
        self.is_held = False
        self.note("wait")

    def __enter__(self):
        self.note("enter")

    def __exit__(self, *error):
        self.note("leave")


@pytest.fixture
def fake(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", fake := FakeCupy())
    return fake


def test_the_stream_is_held_until_the_work_is_queued(fake):
    timer = DeviceTimer()
    for _ in range(2):
        timer.flush()
        assert timer.time(lambda: fake.note("run")) == 0.25
    assert fake.log == ["clear 99", "wait", "enter", "start (held)", "run (held)", "stop (held)", "leave", "wait"] * 2


def test_a_long_batch_is_released_early(fake):
    DeviceTimer().time(lambda: fake.note("run"), 4)
    assert fake.log[2:-2] == ["start (held)", "run (held)", "run (held)", "run", "run", "stop"]


def test_a_warm_up_is_not_held(fake):
    DeviceTimer().warm_up(lambda: fake.note("run"))
    assert fake.log == ["enter", "run", "leave", "wait"]


def test_work_that_synchronises_must_be_declared(fake):
    with pytest.raises(RuntimeError, match="synchronises=True"):
        DeviceTimer().time(fake.synchronize)


def test_declared_work_is_not_held(fake):
    DeviceTimer(synchronises=True).time(fake.synchronize)
    assert fake.log == ["wait", "enter", "start", "wait", "stop", "leave", "wait"]


def test_an_error_releases_the_stream(fake):
    with pytest.raises(MemoryError):
        DeviceTimer().time(broken)
    assert fake.log[-2:] == ["start (held)", "leave"]


def test_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match="pip install cupy"):
        DeviceTimer()


@pytest.mark.gpu
@pytest.mark.parametrize("own_stream", [False, True])
def test_a_real_device_runs_the_work_on_the_stream(own_stream):
    import cupy

    timer = DeviceTimer(cupy.cuda.Stream(non_blocking=True) if own_stream else None)
    total, streams = cupy.zeros(1 << 20), set()

    def run():
        streams.add(cupy.cuda.get_current_stream().ptr)
        cupy.add(total, 1, out=total)

    timer.settle()
    timer.warm_up(run)
    timer.flush()
    assert 0 < timer.time(run, 5000) < math.inf
    assert streams == {timer.stream.ptr}
    assert (total == 5001).all()


@pytest.mark.gpu
def test_a_real_device_reports_work_that_synchronises(monkeypatch):
    import cupy

    monkeypatch.setattr(DeviceTimer, "_MOST_WAIT_TICKS", 10**8)
    wait = cupy.cuda.Device().synchronize
    with pytest.raises(RuntimeError, match="synchronises=True"):
        DeviceTimer().time(wait)
    assert DeviceTimer(synchronises=True).time(wait) >= 0


@pytest.mark.gpu
def test_a_real_device_has_peaks():
    assert peaks.bandwidth("gpu") > 0
    assert peaks.flop_rate("gpu", np.dtype("float16")) > 0
