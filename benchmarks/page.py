"""Store the results of suites in docs/performance/, and make the manual's summary tables and plots from that folder.

    python benchmarks/page.py                       # run every suite whose summary is stored
    python benchmarks/page.py tccg -a device=cpu    # run one; the options go to `libnodes bench`
    python benchmarks/page.py cpu.json h100.json    # take what `libnodes bench --json` or in_parallel.py saved
    python benchmarks/page.py --no-run              # only make the tables and plots again

A data file is named NAME-DEVICE.csv. It starts with comments, `# key: value`, that say where and how it was measured.

- A file with the comment `suite` is the summary of that suite. New results replace the file of their name and device.
- Any other file is plain, and is filled in from the output of the command that it names. Its first column is `Row`, and
  its comment `against` lists the columns of the peers. If it has a column `libnodes`, that column and the peers' hold
  times in one unit. Otherwise each peer's column holds our time divided by that peer's. A range such as `1.0 to 1.2`
  counts as its upper end. Empty cells of peers and all further columns are ignored.

The script rewrites the text between the lines `<!-- table NAME -->` and `<!-- end -->` in docs/performance.md and
README.md.
"""

import argparse
import csv
import os
import re
import shlex
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from libnodes.bench import devices, plots
from libnodes.bench.results import Record
from libnodes.bench.suites.catalogue import suites
from libnodes.bench.suites.contenders import PEERS
from libnodes.bench.suites.summary import Summary

ROOT = Path(__file__).resolve().parents[1]
#: What each data file measures, in the order of the tables. Any other file follows under its name.
WORK = {
    "gemm": "Large GEMMs",
    "tccg": "Tensor contractions",
    "bert": "BERT's einsums",
    "deepbench": "DeepBench's GEMMs",
    "networks": "Tensor networks",
    "narrow": "Products in bfloat16",
    "bfloat16": "Eager products in bfloat16",
    "small": "Batches of small products",
    "threads": "Products on many threads",
    "eager-calls": "Eager contractions",
    "sparse": "Sparse products",
    "attention": "Attention",
    "scan": "Scans",
    "select": "Selections",
    "sort": "Sorts",
    "reduce": "Reductions",
    "permute": "Permutes",
    "counting": "Histograms and quantiles",
    "solve": "Linear systems",
    "decompose": "Decompositions",
    "decompose-programs": "Programs with decompositions",
    "fft": "Fourier transforms",
    "functions": "Elementwise functions",
    "fusion": "Softmax, norms and stencils",
    "fused-programs": "Fused programs",
    "loops": "Python loops",
    "programs": "Whole programs",
}
HEADLINES = ("tccg", "deepbench", "attention", "reduce", "fusion", "programs")
ARCHITECTURES = {"(family 25, model 1)": "(Zen 3)", "(family 25, model 17)": "(Zen 4)"}
OVER_PEER = "auto over the peer"
OURS = "libnodes"
ARRAY_MODULES = {"cpu": "NumPy", "gpu": "CuPy"}


@dataclass(frozen=True)
class DataFile:
    """One file of docs/performance/. A subclass for each format gives `against`, `ratios`, `totals` and `yardstick`."""

    path: Path
    notes: dict
    rows: dict  # The cells of each row, by the row's name and the column's heading.

    @property
    def name(self):
        return self.path.stem.rpartition("-")[0]

    @property
    def work(self):
        return WORK.get(self.name, self.name)


class SuiteFile(DataFile):
    """The summary of a suite. Its means were taken before the rows were rounded, so they are read, not computed."""

    @property
    def peers(self):
        return [name for name in next(iter(self.rows.values())) if name in PEERS]

    @property
    def against(self):
        """What `auto` is compared with: the best peer of each row, or the yardstick if no peer was timed."""
        return ", ".join(self.peers) or self.notes["yardstick"]

    def ratios(self):
        """For each row, the time of `auto` divided by that of what it is compared with."""
        cases = (row for name, row in self.rows.items() if not name.startswith(("Geometric mean", "Worst")))
        cells = (row.get(OVER_PEER if self.peers else "auto", "") for row in cases)
        return [float(cell) for cell in cells if re.fullmatch(r"[\d.]+", cell)]

    def totals(self):
        """The geometric mean and the worst of the ratios, as text."""
        return [self._auto(name + ", over the best peer" * bool(self.peers)) for name in ("Geometric mean", "Worst")]

    def yardstick(self):
        """The yardstick and the mean ratio to it, unless the totals already refer to it."""
        return [self.notes["yardstick"], self._auto("Geometric mean")] if self.peers else ["", ""]

    def _auto(self, row):
        return self.rows.get(row, {}).get("auto") or "-"


class PlainFile(DataFile):
    """Times or ratios, in the plain format that the top of this file describes."""

    @property
    def against(self):
        return self.notes["against"]

    def ratios(self):
        """For each row in which a peer was timed, our time divided by that of the quickest peer."""
        found = []
        for name, row in self.rows.items():
            try:
                peers = [float(row[peer].split(" to ")[-1]) for peer in self.against.split(", ") if row[peer] != ""]
                if peers:
                    found.append(float(row[OURS]) / min(peers) if OURS in row else max(peers))
            except (KeyError, AttributeError, ValueError, ZeroDivisionError) as error:
                raise ValueError(f"{self.path}: cannot read the row {name!r}: {error!r}") from error
        return found

    def totals(self):
        return [f"{total(self.ratios()):.2f}" for total in (statistics.geometric_mean, max)]

    def yardstick(self):
        return ["", ""]


def load(path):
    lines = path.read_text("utf-8").splitlines()
    notes = dict(line[2:].split(": ", 1) for line in lines if line.startswith("# "))
    if "hardware" not in notes or not notes.keys() & {"suite", "against"}:
        raise ValueError(f"{path} needs the comments hardware, and suite or against")
    rows = csv.DictReader(line for line in lines if not line.startswith("# "))
    return (SuiteFile if "suite" in notes else PlainFile)(path, notes, {row["Row"]: row for row in rows})


def measure(name, options, root):
    """Run a suite in a process of its own, so that no suite inherits another's memory and threads."""
    path = root / "build" / "performance" / f"{name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    status = subprocess.call([sys.executable, "-m", "libnodes", "bench", name, "--json", path, *options])
    if status:
        raise ValueError(f"libnodes bench {name} ended with {status}, so its data files are unchanged; see {path}")
    return path


def conditions(record, results, command):
    """The hardware, versions and settings of one suite's results on one device."""
    hardware, versions, threads, variables = (
        record.machine.get(part, {}) for part in ("hardware", "libraries", "threads", "variables")
    )
    on_gpu = results[0].device == "gpu"
    where = str(hardware.get("gpu")) if on_gpu else f"{hardware.get('cores')} cores of {hardware.get('cpu')}"
    for model, architecture in ARCHITECTURES.items():
        where = where.replace(model, architecture)
    timings = [pair for result in results for pair in result.timings.items()]
    samples = [timing.samples for _, timing in timings]
    settings = [
        *command,
        f"{' and '.join(dict(timings))} runs, {min(samples)} to {max(samples)} samples for each time",
        *(f"{count} threads in {pool}" for pool, count in threads.items()),
        *(f"{name}={value}" for name, value in variables.items() if value is not None),
    ]
    shown = [f"{name} {x}" for name, x in versions.items() if on_gpu or not name.lower().startswith("cu")]
    return {"hardware": where, "versions": ", ".join(shown), "settings": "; ".join(settings)}


def store(path, folder, command=()):
    """Replace the data file of each suite and device that has timings in a saved record."""
    record = Record.load(path)
    if record.interrupted:
        raise ValueError(f"{path} is of a run that was interrupted")
    timed = dict.fromkeys((x.benchmark, x.device) for x in record.results if x.timings and x.benchmark in suites())
    if not timed:
        raise ValueError(f"{path} has no timings of a suite")
    for name, device in timed:
        results = [x for x in record.results if (x.benchmark, x.device) == (name, device)]
        table = Summary(suites()[name], results).table()
        if "auto" not in table.headings:
            raise ValueError(f"{path} has no timings of auto for {name} on the {device}")
        notes = {"suite": name, "device": device, "title": table.title, "yardstick": suites()[name].yardstick}
        notes = {key: text.replace("NumPy or CuPy", ARRAY_MODULES[device]) for key, text in notes.items()}
        with (folder / f"{name}-{device}.csv").open("w", encoding="utf-8", newline="") as file:
            file.writelines(f"# {key}: {x}\n" for key, x in (notes | conditions(record, results, command)).items())
            csv.writer(file, lineterminator="\n").writerows([table.headings, *table.rows])
        print(file.name)


def stored(folder, device):
    """The data files of a device, in the order of WORK."""
    files = [load(path) for path in sorted(folder.glob(f"*-{device}.csv"))]
    return sorted(files, key=lambda data: [*WORK, data.name].index(data.name))


def markdown(files, page, with_yardstick):
    lines = [["Work", "Hardware", "Against", "Mean ratio", "Worst ratio", "Yardstick", "Mean ratio to the yardstick"]]
    lines.append(["---"] * 3 + ["--:", "--:", "---", "--:"])
    for data in files:
        link = f"[{data.work}]({os.path.relpath(data.path, page.parent)})"
        lines.append([link, data.notes["hardware"], data.against, *data.totals(), *data.yardstick()])
    return "".join(f"| {' | '.join(cells if with_yardstick else cells[:5])} |\n" for cells in lines)


def plot(files, path):
    """Draw a line for each data file, with a dot for each of its rows."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    with rc_context({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "libnodes"}):
        figure = Figure((7.5, 1 + 0.28 * len(files)), layout="constrained")
        axes = figure.subplots()
        for line, data in enumerate(files):
            ratios = [max(ratio, 0.01) for ratio in data.ratios()]  # A smaller ratio is stored as 0.00.
            axes.scatter(ratios, [line] * len(ratios), 20, ["C3" if x > 1 else "C0" for x in ratios], alpha=0.6)
        names = [
            data.work + " (against the yardstick)" * (data.against == data.notes.get("yardstick")) for data in files
        ]
        axes.set(xscale="log", yticks=range(len(files)), yticklabels=names, ylim=(len(files) - 0.5, -0.5))
        axes.set_xlabel("Our time divided by the quickest peer's; lower is better")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.grid(alpha=0.3)
        figure.savefig(path, metadata={"Date": None})


def fill(page, name, text):
    """Replace the text of the table `name` in a page."""
    region = re.compile(rf"^(<!-- table {name} -->\n)(?:(?!<!-- table ).*\n)*?(<!-- end -->)", re.MULTILINE)
    filled, count = region.subn(lambda match: f"{match[1]}\n{text}\n{match[2]}", page.read_text("utf-8"))
    if not count:
        raise ValueError(f"{page} needs the lines <!-- table {name} --> and <!-- end -->")
    page.write_text(filled, "utf-8")


def make_pages(root, folder):
    page, readme, headlines = root / "docs" / "performance.md", root / "README.md", []
    for device in devices.DEVICES:
        if files := stored(folder, device):
            fill(page, device, markdown(files, page, with_yardstick=True))
            plot(files, folder / f"{device}.svg")
            headlines += [data for data in files if data.name in HEADLINES]
    fill(readme, "headlines", markdown(headlines, readme, with_yardstick=False))


def main(arguments, root=ROOT):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--no-run", action="store_true", help="run no suite unless it is named")
    known, rest = parser.parse_known_args(arguments)
    first_option = next((position for position, word in enumerate(rest) if word.startswith("-")), len(rest))
    sources, options, folder, faults = rest[:first_option], rest[first_option:], root / "docs" / "performance", []
    try:
        plots.require(Path("plot.svg"))
        if not sources and not known.no_run:
            here = [device for device in devices.DEVICES if not devices.missing(device)]
            sources = [data.name for device in here for data in stored(folder, device) if "suite" in data.notes]
        for source in dict.fromkeys(sources):
            try:
                if source in suites():
                    store(measure(source, options, root), folder, [shlex.join(["libnodes", "bench", source, *options])])
                else:
                    store(Path(source), folder)
            except (OSError, ValueError) as error:
                faults.append(str(error))
        make_pages(root, folder)
    except (OSError, ValueError) as error:
        faults.append(str(error))
    return "\n".join(faults) or 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
