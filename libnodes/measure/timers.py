"""One interface over the host's clock and a device's events."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from . import hardware

Run = Callable[[], object]


class Timer:
    """The base class of timers. A subclass defines `time`, and any other method that its device needs."""

    def time(self, run: Run, count: int = 1) -> float:
        """The seconds that `count` calls of `run` take, back to back."""
        raise NotImplementedError

    def warm_up(self, run: Run) -> None:
        """Call `run` once, untimed, so that it can load code, allocate and synchronise."""
        run()

    def flush(self) -> None:
        """Push earlier work's data out of the cache."""

    def settle(self) -> None:
        """Wait until earlier work can no longer disturb what follows."""

    def now(self) -> float:
        """The wall clock, for time-outs."""
        return time.perf_counter()


class HostTimer(Timer):
    """Times work on the CPU with the wall clock."""

    _POLL_SECONDS, _MOST_WAIT_SECONDS = 0.01, 1.0

    def time(self, run: Run, count: int = 1) -> float:
        """The seconds that `count` calls of `run` take, back to back."""
        start = time.perf_counter()
        for _ in range(count):
            run()
        return time.perf_counter() - start

    def flush(self) -> None:
        """Read a buffer of twice the size of the largest cache."""
        self._filler.max()  # It is only read, or the next run would pay for writing it back.

    def settle(self) -> None:
        """Wait until this process is idle. Threads of a BLAS or of OpenMP spin after their work, and occupy cores."""
        deadline = self.now() + self._MOST_WAIT_SECONDS
        while self.now() < deadline:
            used = time.process_time()
            time.sleep(self._POLL_SECONDS)
            if time.process_time() - used < self._POLL_SECONDS / 4:
                return

    @functools.cached_property
    def _filler(self) -> np.ndarray:
        return np.ones(2 * hardware.cache_bytes(), np.uint8)


_HOLD = """
extern "C" __global__ void hold(volatile int* flags, long long ticks) {
  const long long start = clock64();
  while (!flags[0])
    if (clock64() - start > ticks) {
      flags[1] = 1;
      return;
    }
}
"""


class DeviceTimer(Timer):
    """Times work on a GPU with CuPy's events.

    A kernel blocks the stream until the host has queued the work, so the gaps between launches are not timed.

    Args:
        stream: The CuPy stream, by default the current one. It is current while the work is launched.
        synchronises: Whether the work waits for the device. Such work would wait for the blocking kernel for ever, so
            that kernel is left out and the gaps are timed too.
    """

    # The runs that are queued behind the blocking kernel. More might fill the driver's queue and block the host.
    _HELD_RUNS = 2
    _MOST_WAIT_TICKS = 10**10  # The blocking kernel gives up after this many clock ticks, which is several seconds.

    def __init__(self, stream: Any = None, *, synchronises: bool = False) -> None:
        try:
            import cupy
        except ImportError as error:
            raise ImportError("timing a GPU needs CuPy: `pip install cupy-cuda13x` or `cupy-cuda12x`") from error
        self._cupy, self.synchronises = cupy, synchronises
        self.stream = cupy.cuda.get_current_stream() if stream is None else stream
        self._start, self._stop = cupy.cuda.Event(), cupy.cuda.Event()
        self._hold = cupy.RawKernel(_HOLD, "hold")
        self._pinned = cupy.cuda.alloc_pinned_memory(8)
        # The host sets the first flag to release the kernel, and the kernel sets the second if it gives up.
        self._flags = np.frombuffer(self._pinned, np.int32, 2)

    def time(self, run: Run, count: int = 1) -> float:
        """The seconds that the device takes for `count` calls of `run`."""
        self.stream.synchronize()
        self._flags[:] = 0
        with self.stream:
            try:
                if not self.synchronises:
                    self._hold((1,), (1,), (np.uint64(self._pinned.ptr), np.int64(self._MOST_WAIT_TICKS)))
                self._start.record(self.stream)
                for done in range(count):
                    if done == self._HELD_RUNS:
                        self._flags[0] = 1
                    run()
                self._stop.record(self.stream)
            finally:
                self._flags[0] = 1
        self._stop.synchronize()
        if self._flags[1]:
            raise RuntimeError("the work waits for the device, so it must be timed with synchronises=True")
        return float(self._cupy.cuda.get_elapsed_time(self._start, self._stop)) / 1e3

    def warm_up(self, run: Run) -> None:
        """Call `run` once, untimed, and wait for the stream."""
        with self.stream:
            run()
        self.stream.synchronize()

    def flush(self) -> None:
        """Overwrite a buffer of the size of the L2 cache."""
        self._filler.data.memset_async(0, self._filler.nbytes, self.stream)

    def settle(self) -> None:
        """Wait for all work on the device."""
        self._cupy.cuda.Device().synchronize()

    @functools.cached_property
    def _filler(self) -> Any:
        return self._cupy.empty(max(1, self._cupy.cuda.Device().attributes["L2CacheSize"]), np.uint8)
