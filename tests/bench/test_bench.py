"""The harness, through the command line, with a timer that reads each run's time from its result."""

import csv
import io
import json
import pathlib
import re
import subprocess
import sys

import numpy as np
import pytest
from support import places

from libnodes.bench import Timer, benchmark, devices
from libnodes.bench.axes import BenchmarkAxis, Override
from libnodes.bench.results import Record
from libnodes.cli import main
from libnodes.measure import peaks

STORED = places.STORED / "benchmark_1.json"
COPY = """
@benchmark(N=powers_of_two([10, 11]), T=[np.float32, np.int8])
def copy(state):
    if state["T"] == np.int8 and state["N"] > 1024:
        state.skip("=too|big")
    state.count(elements=np.int64(state["N"]), bytes_read=3000, flops=500)
    state.count(bytes_written=1000)
    state.measure(lambda: state["N"] / 1024e3)
"""


class Told(Timer):
    """A cold run takes twice as long."""

    seconds, factor = 0.0, 1

    def time(self, run, count=1):
        seconds, self.factor = run() * count * self.factor, 1
        self.seconds += seconds
        return seconds

    def flush(self):
        self.factor = 2

    def now(self):
        return self.seconds


@pytest.fixture(autouse=True)
def asked(monkeypatch):
    """A list of the peak rates that the harness asks for."""
    asked = set()
    monkeypatch.setattr(devices, "_HOST_TIMER", Told())
    monkeypatch.setattr(peaks, "bandwidth", lambda device: asked.add("bytes") or 8e6)
    monkeypatch.setattr(peaks, "flop_rate", lambda _, dtype: asked.add(dtype.name) or (dtype.kind == "f") * 2e6)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return asked


def bench(source, *options):
    imports = "import numpy as np\nfrom libnodes.bench import *\n"
    pathlib.Path("mine.py").write_text(imports + source)
    return main(["bench", "mine.py", *options])


def results(path="out.json"):
    return Record.load(pathlib.Path(path)).results


@pytest.mark.parametrize(
    ("given", "text", "values"),
    [
        (1, "N=5", [5]),
        (1, " N = [3, -1, 3] ", [3, -1]),
        (1, "N=[0:10:5,7]", [0, 5, 10, 7]),
        (1, "N=[3:1:-1]", [3, 2, 1]),
        (1, "N=[1:3]", [1, 2, 3]),
        (range(2), "N[pow2]=[10:15:2]", [1024, 4096, 16384]),
        ([1, 0.5], "N=[0.1:0.3:0.1]", [0.1, 0.2, 0.3]),
        ("a", "N=[x:y,12]", ["x:y", "12"]),
        ([float], "N=[int8,bfloat16]", [np.dtype("int8"), np.dtype("bfloat16")]),
    ],
)
def test_an_override(given, text, values):
    found = BenchmarkAxis.of("N", given).overridden(Override.parse(text)).values
    assert [(value, type(value)) for value in found] == [(value, type(value)) for value in values]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-a N", "expected NAME=VALUE"),
        ("-a N=[1,2", "expected NAME=VALUE"),
        ("-a N=[]", "a value is missing"),
        ("-a N=1.5", "the axis N: it holds integers, and '1.5' is not one"),
        ("-a N=[5:1]", "not a range"),
        ("-a N=[1:5:0]", "not a range"),
        ("-a N=[0:999999999999]", "not a range"),
        ("-a N[pow2]=1024", "from 0 to 62, not 1024"),
        ("-a T[pow2]=int8", "needs integers"),
        ("-a T=float33", "holds types"),
        ("-a T=object", "holds types"),
        ("-a M=1", "no axis M; there are: N, T"),
        ("-b paste", "no benchmark paste; there are: copy"),
        ("--timeout nan", "not negative"),
        ("--rounds 0", "1 or more"),
        ("--json no/such/folder.json", "cannot be written"),
        ("--csv .", "cannot be written"),
        ("--json x --csv x", "named twice"),
        ("--json mine.py", "named twice"),
        ("--plot out.txt", "must end in .png"),
    ],
)
def test_bad_options_are_refused_before_measuring(options, message, capsys):
    assert bench(COPY, *options.split()) == 2
    printed = capsys.readouterr()
    assert message in printed.err
    assert not printed.out
    assert [path.name for path in pathlib.Path().iterdir()] == ["mine.py"]


@pytest.mark.parametrize(
    ("source", "message"),
    [("", "has no function marked"), ("1 / 0", "mine.py, line 3: ZeroDivision"), ("def", "Syntax"), (COPY * 2, "two")],
    ids=["empty", "raises", "syntax", "twice"],
)
def test_a_bad_file(source, message, capsys):
    assert bench(source) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(("targets", "message"), [([], "name a"), (["tcg"], "tccg"), (["absent.py"], "absent.py")])
def test_a_bad_target(targets, message, capsys):
    assert main(["bench", *targets]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("axes", [{"N": []}, {"N": [1, "a"]}, {"N": None}, {"device": "tpu"}])
def test_a_bad_axis(axes):
    with pytest.raises((TypeError, ValueError), match=f"the axis {next(iter(axes))}"):
        benchmark(**axes)


def test_the_table_has_times_rates_and_shares(capsys, asked):
    assert bench(COPY) == 0
    lines = [re.split("  +", line) for line in capsys.readouterr().out.splitlines()]
    times, rates = ["2 ms", "0.0%", "50", "1 ms", "0.0%"], ["1.024 M", "4 M", "50.0%", "500 k", "25.0%"]
    assert lines[2][:7] + lines[2][8:] == ["1024", "float32", *times, *rates]
    assert lines[3][-1] == "500 k"  # Integers have no peak.
    assert lines[5] == ["2048", "int8", "skipped: =too|big"]
    assert asked == {"bytes", "float32", "int8"}


def test_peaks_are_measured_only_when_needed(asked):
    assert bench(COPY, "--quick") == bench("@benchmark\ndef f(state): state.measure(lambda: 1)") == 0
    assert not asked


def test_the_files(monkeypatch):
    monkeypatch.setenv("CUBLAS_EMULATION_STRATEGY", "eager")
    assert bench(COPY, "--json", "out.json", "--csv", "out.csv", "--markdown", "out.md", "--plot", "out.svg") == 0
    machine = json.loads(pathlib.Path("out.json").read_text())["machine"]
    assert machine["libraries"]["numpy"] == np.__version__
    assert machine["variables"]["CUBLAS_EMULATION_STRATEGY"] == "eager"
    assert machine["hardware"]["cores"] >= 1 <= min(machine["threads"].values())
    rows = list(csv.DictReader(pathlib.Path("out.csv").read_text().splitlines()))
    assert float(rows[2]["share_of_peak_bandwidth"]) == pytest.approx(0.25)
    assert rows[3]["reason"] == "'=too|big"
    assert "| skipped: =too\\|big |" in pathlib.Path("out.md").read_text()
    assert "T=float32" in pathlib.Path("out.svg").read_text()


@pytest.mark.parametrize("text", ["=1", "+a", "-a", "@a"])
def test_csv_keeps_text_as_text_and_numbers_as_numbers(text):
    bench(f"@benchmark(S={text!r}, N=-1)\ndef f(state): state.skip('no')", "--csv", "out.csv")
    assert pathlib.Path("out.csv").read_text().splitlines()[1].startswith(f"f,'{text},-1,")


def test_plots_name_their_extra(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert bench(COPY, "--plot", "out.png") == 2
    assert "libnodes[plots]" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("state.measure(lambda: 1 / 0)", "ZeroDivisionError"),
        ("raise SystemExit(0)", "SystemExit"),
        ("pass", "called neither"),
        ("state.measure(3)", "needs a function"),
        ("state.measure(lambda: 1); state.measure(lambda: 1)", "measured once"),
        ("state.measure(lambda: np.nan)", "gave nan"),
        ("state.count(flops=-1)", "flops cannot be -1"),
        ("state['M']", "there is no axis M"),
    ],
)
def test_a_failing_state_loses_no_other(body, reason, capsys):
    source = f"@benchmark(N=[1, 2, 3])\ndef f(state):\n if state['N'] != 2: return state.measure(lambda: 1)\n {body}"
    assert bench(source, "--json", "out.json") == 1
    assert [(x.status, x.seconds) for x in results()] == [("ok", 1), ("failed", None), ("ok", 1)]
    assert re.search(f"f N=2 failed: .*{reason}", capsys.readouterr().err)


def test_ctrl_c_keeps_what_was_measured(capsys):
    source = "@benchmark(N=[1, 2, 3])\ndef f(state):\n if state['N'] == 2: raise KeyboardInterrupt\n"
    assert bench(source + " state.measure(lambda: 7)", "--json", "out.json") == 130
    assert [result.seconds for result in results()] == [7]
    assert "7 s" in capsys.readouterr().out


def test_run_once_and_list(capsys):
    source = "@benchmark(N=[1, 2])\ndef f(state): state.measure(lambda: print('call', state['N']))"
    assert bench(source, "--run-once") == 0
    assert re.findall("call .", capsys.readouterr().out) == ["call 1", "call 2"]
    assert bench(source, "--list", "-a", "N=[4:6]") == 0
    assert capsys.readouterr().out.splitlines()[::2] == ["f: 3 states", "N     integers  4, 5, 6"]


def test_a_bar_is_drawn_only_on_a_terminal(monkeypatch, capsys):
    bench(COPY)
    assert not capsys.readouterr().err
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    bench(COPY)
    assert "75%" in capsys.readouterr().err


def test_states_for_an_absent_gpu_are_skipped(monkeypatch):
    monkeypatch.setattr(devices, "missing", {"gpu": "no GPU"}.get)
    assert bench("@benchmark(device=['gpu', 'cpu'])\ndef f(s): s.measure(lambda: 1)", "--json", "out.json") == 0
    assert [(result.reason, result.seconds) for result in results()] == [("no GPU", None), ("", 1)]


@pytest.mark.gpu
def test_a_state_on_a_gpu():
    source = """
@benchmark(device="gpu", waits=[0, 1])
def f(state):
    x = state.xp.ones(1 << 20)
    state.measure(state.stream.synchronize if state["waits"] else x.sum, synchronises=bool(state["waits"]))
"""
    assert bench(source, "--timeout", "0.1", "--json", "out.json") == 0
    assert [list(result.timings) for result in results()] == [["cold", "batched"]] * 2


def changed(edit, encoding="utf-8"):
    data = json.loads(STORED.read_text())
    edit(data)
    pathlib.Path("b.json").write_text(json.dumps(data, indent=1), encoding, newline="\r\n")
    return main(["compare", str(STORED), "b.json"])


def test_a_stored_file_of_version_1_is_read():
    first, *_, last = results(STORED)
    assert (first.label, first.seconds, first.counts.bytes) == ("copy N=1024 T=float32", 1e-3, 4000)
    assert (last.status, last.reason) == ("skipped", "=too|big")


@pytest.mark.parametrize(
    ("median", "spread", "verdict"),
    [(0.9e-3, 0, "faster"), (1.1e-3, 0, "slower"), (1.01e-3, 0, "within noise"), (1.1e-3, 0.2, "within noise")],
)
def test_compare(median, spread, verdict, capsys):
    assert (
        changed(lambda x: x["results"][0]["timings"]["batched"].update(median=median, spread=spread), "utf-8-sig") == 0
    )
    printed = capsys.readouterr()
    assert re.search(f"N=1024 T=float32 +batched .*% +{verdict}\n", printed.out)
    assert not printed.err


def test_compare_tells_what_it_cannot_compare(capsys):
    def edit(data):
        data["machine"]["hardware"]["cpu"] = "another"
        data["results"][0].update(status="failed", timings={})
        data["results"][1]["axes"]["N"] = 7

    assert changed(edit) == 0
    printed = capsys.readouterr()
    assert re.search("warning: .* hardware: cpu .* another in B", printed.err)
    assert re.search("failed +not compared.*only in A.*N=7 .*only in B", printed.out, re.DOTALL)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda x: x.update(version=2), "b.json has version 2"),
        (lambda x: x.pop("format"), "b.json was not written by"),
        (lambda x: x.pop("results"), "b.json is damaged: it lacks 'results'"),
        (lambda x: x.update(results=[3]), "damaged"),
        (lambda x: x.update(machine=[]), "damaged"),
        (lambda x: x["results"][0]["axes"].update(N=[]), "damaged"),
        (lambda x: x["results"][0]["timings"]["cold"].update(median=0), "damaged"),
        (lambda x: x["results"][0]["timings"]["cold"].update(spread="1"), "damaged"),
        (lambda x: x.update(results=[]), "in common"),
    ],
)
def test_compare_refuses(edit, message, capsys):
    assert changed(edit) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("data", [b"", b'{"format": ', b"\xff\x00\x81"])
def test_compare_refuses_what_is_not_json(data, capsys):
    pathlib.Path("b.json").write_bytes(data)
    assert main(["compare", str(STORED), "b.json"]) == 2
    assert "b.json is not JSON" in capsys.readouterr().err


def test_a_terminal_that_lacks_a_letter_gets_its_escape(monkeypatch):
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    monkeypatch.setenv("LIBNODES_CACHE_DIR", "größe")
    assert main(["cache"]) == 0 and rb"gr\xf6\xdfe" in terminal.buffer.getvalue()


def test_other_commands_do_not_import_the_harness():
    code = "import sys, libnodes.cli; print({'libnodes.bench', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
