"""Sampling and the sweep on a fake clock, and the host's timer."""

import contextlib
import itertools
import math
import types
import weakref

import numpy as np
import pytest

from libnodes.bench import Candidate, HostTimer, Stopping, Timer, sweep
from libnodes.measure import peaks, sampling, timers
from libnodes.measure.sampling import BATCH_SECONDS, Measurement


class Clock(Timer):
    """A run returns its name and the seconds that it is to take."""

    def __init__(self):
        self.seconds, self.log = 0.0, []

    def time(self, run, count=1):
        name, seconds = run()
        self.log.append(("time", name, count))
        self.seconds += seconds * count if 0 < seconds < math.inf else 1
        return seconds * count

    def warm_up(self, run):
        name, seconds = run()
        self.log.append(("warm", name, 1))
        self.seconds += seconds if math.isfinite(seconds) else 1

    def flush(self):
        self.log.append(("flush", None, 0))

    def settle(self):
        self.log.append(("settle", None, 0))

    def now(self):
        return self.seconds

    def counts(self, kind, name):
        return [count for *event, count in self.log if event == [kind, name]]


def taking(*seconds, name="run"):
    cycle = itertools.cycle(seconds)
    return lambda: (name, next(cycle))


def candidate(name, *seconds, work=1.0):
    return Candidate(name, lambda: taking(*seconds, name=name), work)


def broken():
    raise MemoryError("no room")


@pytest.fixture
def clock():
    return Clock()


def test_the_median_and_the_spread_ignore_an_outlier():
    found = Measurement((9, 10, 10, 11, 1000))
    assert (found.median, found.spread) == (10, pytest.approx(0.1))
    assert Measurement((3.0,)).spread == 0


@pytest.mark.parametrize(("seconds", "samples"), [(1 / 8, 10), (1 / 256, 26)], ids=["samples", "seconds"])
def test_quiet_samples_stop_at_the_later_minimum(clock, seconds, samples):
    assert len(sampling.cold(taking(seconds), clock, Stopping()).samples) == samples


def test_noisy_samples_go_on_until_the_median_is_known(clock):
    found = sampling.cold(taking(0.0095, 0.0105), clock, Stopping(timeout=100))
    assert 350 < len(found.samples) < 450  # A spread of 10%, over the root of 400, is 0.5%.


@pytest.mark.parametrize("mode", [sampling.cold, sampling.batched])
@pytest.mark.parametrize(("timeout", "samples"), [(0, 1), (0.9, 1), (2.5, 3)])
def test_the_time_out_beats_the_minimum_but_leaves_a_sample(clock, mode, timeout, samples):
    assert len(mode(taking(1.0), clock, Stopping(timeout=timeout)).samples) == samples


def test_only_cold_runs_are_flushed_and_single(clock):
    sampling.cold(taking(1e-4), clock, Stopping(3, 0))
    assert clock.log == [("flush", None, 0), ("time", "run", 1)] * 3
    sampling.batched(taking(1e-4), clock, Stopping(3, 0))
    assert len(clock.counts("flush", None)) == 3


@pytest.mark.parametrize("start", [1, 2000, 10**6])
def test_a_batch_finds_its_length_and_reports_one_run(clock, start):
    found = sampling.batched(taking(1e-6), clock, Stopping(), start)
    assert found.median == pytest.approx(1e-6)
    assert BATCH_SECONDS / 2 <= found.runs * 1e-6 <= BATCH_SECONDS * 1.01


@pytest.mark.parametrize("limits", [{"min_samples": 0}, {"noise": -1}, {"timeout": math.nan}, {"min_seconds": -1}])
def test_bad_limits(limits):
    with pytest.raises(ValueError, match="1 or more"):
        Stopping(**limits)


def test_the_highest_rate_wins_and_alone_is_measured_in_full(clock):
    candidates = [candidate("quick", 0.002), candidate("big", 0.004, work=4), candidate("slow", 0.008)]
    ranking = sweep(candidates, clock, stopping=Stopping(min_samples=50))
    assert (ranking.winner.name, len(ranking.winner.measurement.samples)) == ("big", 50)
    assert [trial.rate for trial in ranking.trials] == pytest.approx([500, 1000, 125])
    assert len(clock.counts("time", "quick")) < 20 > len(clock.counts("time", "slow"))


@pytest.mark.parametrize(
    ("second", "winner"),
    [((0.00995,), "a"), ((0.0098,), "b"), ((0.0096, 0.0098, 0.01), "a"), ((0.004, 0.009, 0.014), "b")],
    ids=["tied", "apart", "tied by its spread", "wild but apart"],
)
def test_a_tie_within_noise_goes_to_the_earliest(clock, second, winner):
    assert sweep([candidate("a", 0.01), candidate("b", *second)], clock).winner.name == winner


def test_more_rounds_outlast_a_slow_spell_and_spare_the_hopeless(clock):
    def winner(rounds):
        spells, builds = itertools.chain([0.015], itertools.repeat(0.01)), []
        unlucky = Candidate("unlucky", lambda: taking(next(spells)))
        hopeless = Candidate("hopeless", lambda: builds.append(1) or taking(0.1))
        return sweep([candidate("steady", 0.012), unlucky, hopeless], clock, rounds=rounds).winner.name, len(builds)

    assert (winner(1), winner(3)) == (("steady", 1), ("unlucky", 1))


def test_one_candidate_is_alive_at_a_time(clock):
    alive, seen = weakref.WeakSet(), []

    def build(fails):
        seen.append(len(alive))
        alive.add(run := (lambda: broken()) if fails else taking(0.01))
        return run

    sweep([Candidate(str(i), lambda i=i: build(fails=i == 1)) for i in range(3)], clock)
    assert seen == [0] * 4
    assert not alive


def test_a_context_manager_is_left_before_the_next_is_built(clock):
    events = []

    @contextlib.contextmanager
    def build(name, run):
        events.append(f"+{name}")
        try:
            yield run
        finally:
            events.append(f"-{name}")

    sweep([Candidate("a", lambda: build("a", broken)), Candidate("b", lambda: build("b", taking(0.01)))], clock)
    assert events == ["+a", "-a", "+b", "-b", "+b", "-b"]


def test_the_device_is_warmed_once_and_settles_before_each(clock):
    sweep([candidate("a", 0.002), candidate("b", 0.004), candidate("c", 0.004)], clock)
    assert len(clock.counts("warm", "a")) >= 50
    assert clock.counts("warm", "b") == clock.counts("warm", "c") == [1]
    assert clock.log[clock.log.index(("warm", "b", 1)) - 1][0] == "settle"


def test_a_candidate_starts_from_the_last_ones_batch_unless_it_is_far_slower(clock):
    ranking = sweep([candidate("a", 1e-5), candidate("b", 1.1e-5), candidate("c", 1.0)], clock)
    assert clock.counts("time", "b")[0] == ranking.trials[0].measurement.runs >= 100
    assert clock.counts("time", "c") == [1]


def test_a_single_candidate_is_not_ranked(clock):
    ranking = sweep([candidate("only", 0.01)], clock, stopping=Stopping(min_samples=30))
    assert len(clock.counts("time", "only")) == len(ranking.winner.measurement.samples) == 30


@pytest.mark.parametrize(
    "bad",
    [*(candidate("bad", x) for x in (0.0, math.nan, math.inf)), candidate("bad", 0.01, work=math.inf)],
    ids=["no time", "nan", "endless", "endless work"],
)
def test_a_rate_that_is_not_finite_did_not_run(clock, bad):
    ranking = sweep([bad, candidate("good", 0.1)], clock)
    assert (ranking.winner.name, ranking.trials[0].fault) == ("good", "its rate is not finite")


def test_it_is_an_error_if_none_ran(clock):
    with pytest.raises(RuntimeError, match="no candidate ran: a: no room; b: its rate is not finite"):
        sweep([Candidate("a", broken), candidate("b", math.nan)], clock)
    with pytest.raises(RuntimeError, match="none was given"):
        sweep([], clock)


def test_a_winner_that_then_fails_gives_way(clock):
    builds = iter([taking(0.002), broken])
    ranking = sweep([Candidate("a", lambda: next(builds)), candidate("b", 0.01)], clock)
    assert (ranking.winner.name, ranking.trials[0].fault) == ("b", "no room")


def test_a_spent_budget_starts_no_more_once_one_has_run(clock):
    ranking = sweep([Candidate("a", broken), candidate("b", 0.01), candidate("c", 0.001)], clock, budget=0)
    assert [trial.fault for trial in ranking.trials] == ["no room", None, "the time budget was spent"]
    assert ranking.winner.name == "b"
    assert not clock.counts("warm", "c")


@pytest.mark.parametrize(("busy", "naps"), [(0, 1), (5, 6), (10**6, 100)])
def test_the_host_waits_for_spinning_threads_but_not_for_ever(monkeypatch, busy, naps):
    slept = []
    fake = types.SimpleNamespace(
        sleep=slept.append, perf_counter=lambda: len(slept) / 100, process_time=lambda: min(len(slept), busy) / 100
    )
    monkeypatch.setattr(timers, "time", fake)
    HostTimer().settle()
    assert len(slept) == naps


def test_peaks_count_the_work_of_their_candidates(monkeypatch):
    class Steady(Clock):
        def time(self, run, count=1):
            return super().time(taking(0.5), count)

        def warm_up(self, run):
            run()

    monkeypatch.setattr(peaks, "HostTimer", Steady)
    monkeypatch.setattr(peaks, "_COPIED_BYTES", 1000)
    monkeypatch.setattr(peaks.hardware, "cache_bytes", lambda: 1)
    monkeypatch.setitem(peaks._GEMM_SIZES, "cpu", (4, 10))
    assert peaks.bandwidth.__wrapped__("cpu") == 4000
    rates = [peaks.flop_rate.__wrapped__("cpu", np.dtype(name)) for name in ("float32", "complex128", "int32")]
    assert rates == [4000, 16000, None]
