"""`tuned` and `tune`. Nothing here depends on a real time: a fake timer charges each implementation its price."""

import json
import subprocess
import sys

import dace
import numpy as np
import pytest
from support.graphs import graph_of
from support.places import STORED

from libnodes import blas, change_default, explain, extend, jit, primitives, tune, used_environments
from libnodes.bench import Timer
from libnodes.build import cache
from libnodes.registry import choice
from libnodes.tuning import stand_in, store, tuner

N = dace.symbol("N")


class Priced(Timer):
    prices, built, clock = {}, [], 0.0

    def time(self, run, count=1):
        seconds = count * self.prices.get(self.built[-1], 1e-3)
        Priced.clock += seconds
        return seconds

    def warm_up(self, run):
        self.time(run)

    def now(self):
        return Priced.clock


@pytest.fixture
def timer(monkeypatch, tmp_path):
    running = stand_in.StandIn.running

    def noted(self, implementation, candidate):
        Priced.built.append(candidate)
        return running(self, implementation, candidate)

    monkeypatch.setattr(Priced, "prices", {})
    monkeypatch.setattr(Priced, "built", [])
    monkeypatch.setattr(tuner, "HostTimer", Priced)
    monkeypatch.setattr(stand_in.StandIn, "running", noted)
    monkeypatch.setattr(store, "path_of", lambda key, path=store.path_of: tmp_path / "tuning" / path(key).name)
    return Priced


def product(a: dace.float64[N, 5], b: dace.float64[5, 3], c: dace.float64[N, 3]):
    c[::-1] += a @ b


def running_sum(a: dace.int32[6, 5]):
    return np.cumsum(a, axis=1)


def parsed(function):
    with change_default(blas, "auto"):
        return dace.program(function).to_sdfg()


def test_tune_pins_the_quickest_and_the_pin_survives_saving(timer):
    timer.prices = {"OpenBLAS": 1e-4}
    sdfg = parsed(product)
    (row,) = tune(sdfg, N=4)
    assert row.implementation == "OpenBLAS" and row.timings["OpenBLAS"] == pytest.approx(1e-4)
    assert row.rejected["pure"] == "it took 10.00 times as long"
    loaded = dace.SDFG.from_json(json.loads(json.dumps(sdfg.to_json())))
    assert "timed OpenBLAS: 100.0 us" in str(explain(loaded)) and used_environments(loaded) == {"OpenBLAS"}


def test_tuned_measures_once_and_leaves_the_users_data_alone(timer):
    timer.prices = {"pure": 1e-4}
    a = np.arange(30, dtype=np.int32).reshape(6, 5)
    with change_default(primitives, "tuned"):
        np.testing.assert_array_equal(jit(running_sum)(a), np.arange(30).reshape(6, 5).cumsum(1))
        built = list(timer.built)
        (row,) = explain(running_sum, a)
    assert (row.implementation, set(row.timings)) == ("pure", {"native", "pure"})
    assert timer.built == built


def test_a_tie_goes_to_the_choice_of_auto(timer):
    timer.prices = {"native": 1e-3, "pure": 0.995e-3}
    assert tune(parsed(running_sum))[0].implementation == "native"


def test_the_budget_stops_the_sweep(timer):
    timer.prices = {"pure": 1e-4}
    (row,) = tune(parsed(running_sum), budget=0)
    assert (timer.built, row.rejected["pure"]) == (["native"], "the time budget was spent")
    with pytest.raises(ValueError, match="number of seconds"):
        tune(parsed(running_sum), budget=-1)


def test_only_a_larger_budget_repeats_a_sweep_that_was_cut_short(timer):
    timer.prices, chosen, repeated = {"pure": 1e-4}, [], []
    for budget in (0, 0, 30, 0, 600):
        timer.built.clear()
        chosen.append(tune(parsed(running_sum), budget=budget)[0].implementation)
        repeated.append(bool(timer.built))
    assert (chosen, repeated) == (["native"] * 2 + ["pure"] * 3, [True, False, True, False, False])


def test_a_wrong_candidate_loses_however_quick_and_a_variant_can_win(timer, monkeypatch):
    class Loop(extend.Expansion):
        name, slip = "loop", 1

        def preference(self):
            return 99, "it says so"

        def variants(self, site):
            return {"corrected": self.varied(slip=0)}

        def code(self, site):
            a, c = site.inputs["_a"].pointer, site.outputs["_c"].pointer
            return f"for (int i = 0; i < 30; ++i) {c}[i] = {a}[i] + (i % 5 ? {c}[i - 1] : {self.slip});"

    monkeypatch.setattr(primitives, "_expansions", [*primitives._expansions, (Loop(), (primitives.Scan,))])
    timer.prices = {"loop": 1e-6, "loop/corrected": 1e-5}
    sdfg = parsed(running_sum)
    (row,) = tune(sdfg)
    assert "corrected" in row.reason and "loop" not in row.timings
    a = np.arange(30, dtype=np.int32).reshape(6, 5).copy()
    np.testing.assert_array_equal(jit(sdfg)(a), a.cumsum(1))


def test_what_cannot_be_measured_follows_auto_and_says_why(timer):
    with change_default(blas, "tuned"):
        (row,) = explain(dace.program(product).to_sdfg())
    assert row.reason.startswith("not tuned, since the sizes are unknown (N); auto")
    assert "operand is empty" in tune(parsed(product), N=0)[0].reason
    assert not timer.built
    with pytest.raises(TypeError, match="no symbol M; it has N"):
        tune(parsed(product), M=3)
    with pytest.raises(ValueError, match=r"give a the shape \(-1, 5\)"):
        tune(parsed(product), N=-1)


def test_a_pin_of_the_users_stays(timer):
    sdfg = parsed(running_sum)
    (node,) = (node for node, _ in sdfg.all_nodes_recursive() if isinstance(node, primitives.Scan))
    node.implementation = "pure"
    assert tune(sdfg)[0].implementation == "pure" and not timer.built


def test_a_damaged_result_is_set_aside_and_a_newer_one_is_kept(timer, tmp_path):
    tune(parsed(running_sum))
    (path,) = tmp_path.glob("tuning/*.json")
    path.write_text(path.read_text()[:40])
    with pytest.warns(UserWarning, match="damaged"):
        assert tune(parsed(running_sum))[0].timings
    assert path.with_suffix(".damaged").exists()
    path.write_text('{"libnodes_tuning": 2}')
    with pytest.raises(ValueError, match="newer libnodes"):
        tune(parsed(running_sum))


def test_a_stored_result_of_format_1_is_found_and_used(timer, monkeypatch):
    text = (STORED / "tuning_1.json").read_text()
    key = json.loads(text)["key"]
    monkeypatch.setattr(tuner.hardware, "cores", lambda: 2)
    monkeypatch.setattr(tuner.hardware, "cpu", lambda: "a CPU")
    monkeypatch.setattr(tuner, "_THREAD_VARIABLES", ())
    store.path_of(key).parent.mkdir()
    store.path_of(key).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert tune(parsed(running_sum))[0].implementation == "pure" and not timer.built


SCRIPT = """
import sys
import numpy as np
from libnodes import change_default, explain, primitives
from libnodes.tuning import tuner

def total(a):
    return np.sum(a, axis=0)

if sys.argv[1] == "second":
    tuner.sweep = None
with change_default(primitives, "tuned"):
    print(explain(total, np.ones((7, 9)))[0].timings)
"""


def test_a_second_process_measures_nothing(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    first, second = (subprocess.check_output([sys.executable, "script.py", turn]) for turn in ("first", "second"))
    assert b"native" in first and first == second


def test_the_planners_variants_are_other_plans():
    @dace.program
    def contraction(a: dace.float64[40, 44, 8], b: dace.float64[24, 44]):
        return np.einsum("aeb,ce->acb", a, b)

    with change_default(blas, "auto"):
        sdfg = contraction.to_sdfg()
    ((node, state),) = (pair for pair in sdfg.all_nodes_recursive() if isinstance(pair[0], blas.Einsum))
    site = extend.Site(node, state)
    plans = {x.work(site).steps for name, x in choice.candidates(site).items() if name.startswith("OpenBLAS")}
    assert len(plans) > 1


@pytest.mark.parametrize("seconds", ["0", "NaN", "-1", "1" + "0" * 400, "[]"])
def test_a_tuning_result_with_an_impossible_time_is_set_aside(own_cache, seconds):
    (path := store.path_of({})).parent.mkdir(parents=True)
    path.write_text('{"libnodes_tuning": 1, "chosen": "a", "faults": {}, "seconds": {"a": ' + seconds + "}}")
    with pytest.warns(UserWarning, match="damaged"):
        assert store.fetch({}, bool, lambda: {"chosen": "b"}) == {"chosen": "b"}


def test_ctrl_c_during_a_sweep_stores_and_pins_nothing(own_cache, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(stand_in.StandIn, "running", interrupt)
    sdfg = graph_of(primitives.Scan("scan"), {"_a": (5,)}, {"_c": (5,)})
    before = sdfg.hash_sdfg()
    for _ in range(2):  # The second would wait for a lock that the first had kept.
        with pytest.raises(KeyboardInterrupt):
            tune(sdfg)
    assert sdfg.hash_sdfg() == before and not list(cache.folder().rglob("*.json"))
