"""The suites: their rows, the contest, the summary, and the performance page."""

import dataclasses
import functools
import json
import pathlib
import re
import runpy
import shutil

import numpy as np
import pytest
from support.places import ROOT

from libnodes import blas
from libnodes.bench import Timer, devices
from libnodes.bench.axes import Override
from libnodes.bench.results import Counts, Record, Result, Timing
from libnodes.bench.state import Settings
from libnodes.bench.suites import contenders, products
from libnodes.bench.suites.catalogue import suites
from libnodes.bench.suites.contest import contests
from libnodes.bench.suites.einsums import einsum_row
from libnodes.bench.suites.row_data import RowData, WrongResult
from libnodes.bench.suites.rows import Suite
from libnodes.bench.suites.summary import Summary
from libnodes.cli import main
from libnodes.interpreter.emulation import emulate

F64 = np.dtype(float)


class Logging(Timer):
    def __init__(self):
        self.log, self.seconds = [], 1.0

    def time(self, run, count=1):
        self.log.append("time")
        run()
        return self.seconds * count

    def settle(self):
        self.log.append("settle")


@pytest.fixture
def timer(monkeypatch):
    monkeypatch.setattr(devices, "_HOST_TIMER", timer := Logging())
    return timer


def product(dtype=F64, **changes):
    return dataclasses.replace(einsum_row("ik,kj->ji", {"i": 4, "j": 4, "k": 3}, "cpu", np.dtype(dtype)), **changes)


def right(_, a, b, out):
    out[:] = (a @ b).T


def contest(row, names, results=None):
    suite = Suite("mine", blas, "a product", ["one"], lambda *_: row, ["float64"])
    (benchmark,) = contests(suite, [Override.parse("device=cpu"), Override.parse(f"contender=[{names}]")])
    results = [] if results is None else results
    benchmark.run(Settings(), results.append)
    return results


@pytest.mark.parametrize("name", ["tccg", "bert", "deepbench", "networks"])
def test_numpys_spellings_of_each_stored_row_agree_at_small_sizes(name):
    stored = json.loads((ROOT / f"libnodes/bench/suites/{name}.json").read_text())
    assert [row["name"] for row in stored] == suites()[name].rows
    for subscripts, labels in {row["subscripts"]: row["sizes"] for row in stored}.items():
        row = einsum_row(subscripts, {label: 2 + i % 3 for i, label in enumerate(labels)}, "cpu", F64)
        data = RowData(row, "cpu")
        for peer in ("NumPy", "opt_einsum"):
            data.poison()
            data.check(contenders.prepare(peer, blas, data)())
        contenders.prepare("yardstick", blas, data)()


def test_the_equal_gemm_has_the_fused_extents_and_the_counts_are_right():
    row = einsum_row("xbky,nkb->ynbx", {"b": 2, "x": 3, "y": 5, "k": 7, "n": 11}, "cpu", F64)
    gemm = contenders.prepare("yardstick", blas, RowData(row, "cpu"))
    assert [x.shape for x in (*gemm.args, gemm.keywords["out"])] == [(2, 15, 7), (2, 7, 11), (2, 15, 11)]
    assert row.counts == Counts(0, 8 * (210 + 154), 8 * 330, 2 * 330 * 7)


@pytest.mark.parametrize("name", ["weighted:90:7", "uneven:90:7", "unique:90:7", "argpartition:3x9:4", "median:3x9:0"])
def test_a_row_of_counts_gives_numpys_result_in_the_type_that_it_states(name):
    row = suites()["counting"].make(name, "cpu", F64)
    inputs = row.inputs(np.random.default_rng(0))
    np.testing.assert_allclose(emulate(row.ours, *inputs), row.reference(np, *inputs).astype(row.dtype), strict=True)


def test_the_add_of_a_small_row_moves_as_many_bytes(monkeypatch):
    monkeypatch.setitem(products._SMALL_BYTES, "cpu", 41 * 8 * 30)
    row = suites()["small"].make("2x7x3", "cpu", F64)
    data = RowData(row, "cpu")
    assert [x.shape for x in (*data.inputs, data.out)] == [(30, 2, 3), (30, 3, 7), (30, 2, 7)]
    (add := contenders.prepare("yardstick", blas, data))()
    assert sum(x.nbytes for x in add.args) == row.counts.bytes
    assert (add.args[2] == 2).all()


@pytest.mark.parametrize(
    ("name", "dtype", "shapes"),
    [("3x4x500_TN", "int8", [(500, 3), (500, 4)]), ("2x3x4x5_NT", "bfloat16", [(2, 3, 5), (2, 4, 5)])],
)
def test_a_narrow_row_has_the_layout_that_it_names(name, dtype, shapes):
    data = RowData(suites()["narrow"].make(name, "cpu", np.dtype(dtype)), "cpu")
    assert [x.shape for x in data.inputs] == shapes
    wide = [x.astype(np.float32) if dtype == "bfloat16" else x for x in (*data.inputs, data.out)]
    data.row.ours(*wide)
    data.check(wide[-1])


@pytest.mark.parametrize(
    ("suite", "name", "shape", "moved"),
    [("solve", "5x3", (5, 3, 1), 75), ("solve", "5x3x2", (5, 3, 2), 105), ("sort", "argsort:4x6:0", (4, 6), 48)],
)
def test_a_row_of_solves_or_sorts_has_the_shape_that_it_names(suite, name, shape, moved):
    row = suites()[suite].make(name, "cpu", F64)
    data = RowData(row, "cpu")
    data.check(row.ours(*data.inputs))
    assert (data.out.shape, row.counts.bytes) == (shape, 8 * moved)


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128", "int32", "bool"])
def test_one_element_that_is_left_alone_is_found(dtype):
    data = RowData(product(dtype), "cpu")
    data.poison()
    poison = data.out[1, 2]
    right(np, *data.inputs, data.out)
    data.check(None)
    data.out[1, 2] = poison
    with pytest.raises(WrongResult):
        data.check(None)


@pytest.mark.parametrize(
    "wrong",
    [
        lambda _, a, b, out: None,
        lambda _, a, b, out: a @ b,
        lambda _, a, b, out: (a @ b).T,
        lambda _, a, b, out: (b.T @ a.T).astype(np.float32),
    ],
    ids=["leaves the last result", "transposed", "only a view", "imprecise"],
)
def test_a_wrong_contender_is_caught_before_timing(timer, wrong):
    calls = []
    peers = {"NumPy": right, "opt_einsum": lambda *arguments: calls.append(1) or wrong(*arguments)}
    good, bad = contest(product(peers=peers), "NumPy,opt_einsum")
    assert (good.seconds, bad.seconds, bad.status, len(calls)) == (1, None, "wrong", 1)
    assert "not timed" in bad.reason


def test_a_wrong_result_of_ours_is_a_failure(timer, monkeypatch):
    monkeypatch.setattr(contenders, "jit", lambda _: lambda *arrays: None)
    assert [result.status for result in contest(product(), "auto")] == ["failed"]
    assert not timer.log


def test_all_are_checked_against_one_reference_and_then_timed_in_rounds(timer):
    def logged(name, function):
        return lambda *arguments: timer.log.append(name) or function(*arguments)

    timer.seconds = 0.3  # A run is so long that each round has only one.
    peers = {"NumPy": logged("a", right), "opt_einsum": logged("b", right)}
    results = contest(product(peers=peers, reference=logged("reference", product().reference)), "NumPy,opt_einsum")
    assert timer.log == ["reference", "a", "b", *["settle", "time", "a", "settle", "time", "b"] * 9]
    assert [result.timings["batched"].samples for result in results] == [3, 3]


def test_a_very_slow_contender_gets_one_round(timer):
    timer.seconds = 10
    assert contest(product(), "NumPy")[0].timings["batched"].samples == 1


def test_slow_spells_of_the_host_do_not_count(timer, monkeypatch):
    seconds = iter([0.3, 0.3, 0.21, 0.3, 0.3, 0.2, 0.3, 0.22, 0.3])
    monkeypatch.setattr(timer, "time", lambda run, count=1: next(seconds))
    assert contest(product(), "NumPy")[0].timings["batched"].median == 0.21


def test_ctrl_c_keeps_the_rounds_so_far(timer):
    def interrupted(*arguments):
        if "time" in timer.log:
            raise KeyboardInterrupt
        right(*arguments)

    with pytest.raises(KeyboardInterrupt):
        contest(product(peers={"NumPy": right, "opt_einsum": interrupted}), "NumPy,opt_einsum", results := [])
    assert [result.axes["contender"] for result in results] == ["NumPy"]


def test_each_contender_of_ours_is_called_under_its_strict_default(timer, monkeypatch):
    seen = set()
    monkeypatch.setattr(contenders, "jit", lambda _: lambda *arrays: seen.add(blas.default) or right(np, *arrays))
    huge = product(counts=Counts(flops=1e12))
    assert [result.status for result in contest(huge, "auto,PURE")] == ["ok", "ok"]
    assert seen == {("auto", True), ("pure", True)}
    assert "name it" in contest(huge, "pur*")[0].reason


def test_a_peer_that_cannot_run_is_skipped_but_ours_fails(timer, monkeypatch):
    monkeypatch.setattr(contenders, "jit", lambda _: lambda *arrays: 1 / 0)
    results = contest(product(peers={"NumPy": lambda *_: 1 / 0, "CuPy": right}), "NumPy,CuPy,cuBLAS,auto")
    assert [result.status for result in results] == ["skipped", "skipped", "skipped", "failed"]
    assert "ZeroDivisionError" in results[0].reason
    assert "does not run on the cpu" in results[2].reason


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("tccg -a row=x", "ccsd_ab-ac-cb"), ("small -a row=0x2x2", "2x2x2"), ("bert -a contender=x", "auto")],
)
def test_an_unknown_name_lists_the_known_ones(arguments, message, capsys):
    assert main(["bench", *arguments.split()]) == 2
    assert re.search(f"has no value .*{message}", capsys.readouterr().err)


def test_types_and_contenders_follow_the_device(capsys):
    assert main(["bench", "bert", "--list", "-a", "device=[cpu,gpu]"]) == 0
    cpu, gpu = capsys.readouterr().out.split("\n\n")
    assert re.search("float32.*pure.*NumPy", cpu, re.DOTALL)
    assert "float16" in gpu
    assert "NumPy" not in gpu


def test_a_row_runs_through_jit(xp, capsys):
    device, peer = ("cpu", "NumPy") if xp is np else ("gpu", "CuPy")
    axes = ["row=3x5x2", "T=float32", f"device={device}", f"contender=[yardstick,auto,{peer}]"]
    assert main(["bench", "gemm", "--quick", "--timeout=0", *(f"--axis={axis}" for axis in axes)]) == 0
    assert re.search(rf"\n3x5x2 +\S+ .s +[\d.]+ +[\d.]+ +{peer} +[\d.]+\n", capsys.readouterr().out)


def measured(device="cpu"):
    times = {"yardstick": (1, 2), "auto": (2, 16), "pure": (3, None), "NumPy": (4, 8), "JAX": (8, 4)}
    return [
        Result("tccg", {"device": device, "T": "float64", "row": row, "contender": name}, **fields)
        for name, pair in times.items()
        for row, seconds in zip("ab", pair)
        for fields in [{"timings": {"batched": Timing(seconds, 0, 1, 1)}} if seconds else {"status": "failed"}]
    ]


def test_the_summary():
    table = Summary(suites()["tccg"], measured()).table()
    assert table.headings == ["Row", "Yardstick", "auto", "pure", "NumPy", "JAX", "Best peer", "auto over the peer"]
    assert [[cell for cell in row if cell] for row in table.rows[:6]] == [
        ["a", "1 s", "2.00", "3.00", "4.00", "8.00", "NumPy", "0.50"],
        ["b", "2 s", "8.00", "failed", "4.00", "2.00", "JAX", "4.00"],
        ["Geometric mean", "4.00", "3.00 (1 of 2)", "4.00", "4.00"],
        ["Worst", "8.00", "3.00", "4.00", "8.00"],
        ["Geometric mean, over the best peer", "1.41", "0.75 (1 of 2)"],
        ["Worst, over the best peer", "4.00", "0.75"],
    ]


def test_without_the_yardstick_the_summary_has_times():
    assert Summary(suites()["tccg"], measured()[2:4]).table().rows == [["a", "-", "2 s"], ["b", "-", "16 s"]]


@pytest.fixture
def make_pages(tmp_path):
    """benchmarks/page.py, working on a copy of the manual."""
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    shutil.copy(ROOT / "README.md", tmp_path)
    return functools.partial(runpy.run_path(ROOT / "benchmarks/page.py")["main"], root=tmp_path)


def changed_files(root):
    paths = [path.relative_to(root) for path in (root / "README.md", *root.glob("docs/**/*.*"))]
    return {x.name for x in paths if x.suffix != ".svg" and (root / x).read_bytes() != (ROOT / x).read_bytes()}


def test_the_tables_of_the_manual_follow_the_data_files(make_pages, tmp_path):
    assert make_pages(["--no-run"]) == 0
    assert not changed_files(tmp_path), "run benchmarks/page.py --no-run"


def test_new_results_replace_only_their_own_data_file(make_pages, tmp_path):
    machine = {"hardware": {"cpu": "Z80", "cores": 3}, "libraries": {"numpy": "9"}, "variables": {"OMP_A": "1"}}
    pathlib.Path("saved.json").write_text(Record(measured(), machine).to_json())
    assert make_pages(["saved.json"]) == 0
    assert changed_files(tmp_path) == {"README.md", "performance.md", "tccg-cpu.csv"}
    assert re.search("numpy 9\n.*OMP_A=1\n", (tmp_path / "docs/performance/tccg-cpu.csv").read_text())
    page = tmp_path / "docs/performance.md"
    assert "| 3 cores of Z80 | NumPy, JAX | 1.41 | 4.00 | an equal GEMM | 4.00 |" in page.read_text()
    page.write_text(page.read_text().replace("<!-- end -->", "", 1))
    assert "<!-- end -->" in make_pages(["--no-run"])


PLAIN = "# hardware: Z80\n# against: A, B\n"


@pytest.mark.parametrize(
    "rows",
    ["Row,libnodes,A,B,Other\nx,2,4,8,1\ny,8,,1,1\nz,9,,,1", "Row,A,B,Other\nx,0.5,0.25,9\ny,,7 to 8,9\nz,,,9"],
    ids=["times", "ratios"],
)
def test_a_plain_file_is_summarised_against_the_quickest_peer_of_each_row(make_pages, tmp_path, rows):
    (tmp_path / "docs/performance/new-work-gpu.csv").write_text(PLAIN + rows)
    assert make_pages(["--no-run"]) == 0
    row = "| [new-work](performance/new-work-gpu.csv) | Z80 | A, B | 2.00 | 8.00 |  |  |\n\n<!-- end -->"
    assert row in (tmp_path / "docs/performance.md").read_text()


@pytest.mark.parametrize(
    "text", ["Row,A\nx,1", *(PLAIN + x for x in ("Row,A\nx,1", "Row,A,B\nx,1", "Row,A,B\nx,1,1 ms"))]
)
def test_a_malformed_data_file_is_named(make_pages, tmp_path, text):
    (tmp_path / "docs/performance/bad-cpu.csv").write_text(text)
    assert "bad-cpu.csv" in make_pages(["--no-run"])


@pytest.mark.parametrize("name", [name for name in suites()["programs"].rows if name != "sem_laplace"])
def test_a_programs_yardstick_is_the_program_itself(name):
    row = suites()["programs"].make(name, "cpu", np.dtype(np.float32))
    data = RowData(row, "cpu")
    data.check(np.ascontiguousarray(row.ours(*data.inputs)))
    assert np.isfinite(contenders.prepare("yardstick", blas, data)()).all()


@pytest.mark.parametrize("name", suites()["fusion"].rows)
def test_a_fusion_rows_reference_is_the_program_itself(name):
    row = suites()["fusion"].make(name, "cpu", F64)
    inputs = [x[(slice(5),) * x.ndim] for x in row.inputs(np.random.default_rng(0))]
    assert np.array_equal(row.reference(np, *inputs), row.ours(*inputs))


@pytest.mark.parametrize(("name", "shape", "moved"), [("rfft_3x8", (3, 5), 54), ("irfft_2x3x5", (2, 3, 5), 66)])
def test_a_row_of_transforms_has_the_shape_that_it_names(name, shape, moved):
    row = suites()["fft"].make(name, "cpu", F64)
    data = RowData(row, "cpu")
    data.check(row.ours(*data.inputs))
    assert (data.out.shape, row.counts.bytes) == (shape, 8 * moved)
