"""Make the tables and plots of the performance page.

    python benchmarks/page.py                       # run every suite that the page has a region for
    python benchmarks/page.py tccg -a device=cpu    # run one; other options go to `libnodes bench`
    python benchmarks/page.py cpu.json h100.json    # use what `libnodes bench --json` saved

A region lies between the lines `<!-- bench SUITE DEVICE -->` and `<!-- end -->`, where DEVICE is cpu or gpu. Regions
without new results, and all other text, are left alone.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

from libnodes.bench import devices, plots
from libnodes.bench.results import Record
from libnodes.bench.suites.catalogue import suites
from libnodes.bench.suites.summary import summaries

ROOT = Path(__file__).resolve().parents[1]
REGION = re.compile(r"^(<!-- bench (\S+) (\S+) -->\n)(?:(?!<!-- bench ).*\n)*?(<!-- end -->)", re.MULTILINE)


def regions(page):
    """The suite and the device of each region of the page."""
    text = page.read_text("utf-8")
    found = [(match[2], match[3]) for match in REGION.finditer(text)]
    if not found or len(found) != len(re.findall("^<!-- bench ", text, re.MULTILINE)):
        raise ValueError(f"{page} needs regions between the lines <!-- bench SUITE DEVICE --> and <!-- end -->")
    for name, device in found:
        if name not in suites() or device not in devices.DEVICES:
            raise ValueError(f"{page} has a region for {name} {device}, which is not a suite and a device")
    return found


def measure(name, options):
    """Run a suite in a process of its own, so that no suite inherits another's memory and threads."""
    path = ROOT / "build" / "performance" / f"{name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    status = subprocess.call([sys.executable, "-m", "libnodes", "bench", name, "--json", path, *options])
    if status:
        raise ValueError(f"libnodes bench {name} ended with {status}, so its regions are unchanged; see {path}")
    return path


def caption(record, device):
    hardware, versions = (record.machine.get(part, {}) for part in ("hardware", "libraries"))
    where = hardware.get("gpu") if device == "gpu" else f"{hardware.get('cores')} cores of {hardware.get('cpu')}"
    shown = {name: x for name, x in versions.items() if device == "gpu" or not name.lower().startswith("cu")}
    return f"{where}; {', '.join(f'{name} {version}' for name, version in shown.items())}."


def rewrite(page, path):
    record, bodies, wanted = Record.load(path), {}, regions(page)
    if record.interrupted:
        raise ValueError(f"{path} is of a run that was interrupted")
    for name, results in record.by_benchmark().items():
        for summary in summaries(suites()[name], results) if name in suites() else ():
            if (name, summary.device) not in wanted:
                print(f"{page} has no region for {name} {summary.device}", file=sys.stderr)
                continue
            picture = f"performance-{name}-{summary.device}.svg"
            plots.draw([summary.chart()], page.with_name(picture))
            parts = (summary.table().markdown(), f"![{name}]({picture})", caption(record, summary.device))
            bodies[name, summary.device] = "".join(f"\n{part}\n" for part in parts) + "\n"
            print(f"{page}: {name} {summary.device}")

    def filled(match):
        return match[1] + bodies[match[2], match[3]] + match[4] if (match[2], match[3]) in bodies else match[0]

    page.write_text(REGION.sub(filled, page.read_text("utf-8")), "utf-8")


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--page", type=Path, default=ROOT / "docs" / "performance.md")
    known, rest = parser.parse_known_args(arguments)
    first_option = next((position for position, word in enumerate(rest) if word.startswith("-")), len(rest))
    sources, options, faults = rest[:first_option], rest[first_option:], []
    try:
        plots.require(Path("plot.svg"))
        here = [name for name, device in regions(known.page) if not devices.missing(device)]
    except (OSError, ValueError) as error:
        return str(error)
    for source in dict.fromkeys(sources or here):
        try:
            rewrite(known.page, measure(source, options) if source in suites() else Path(source))
        except (OSError, ValueError) as error:
            faults.append(str(error))
    return "\n".join(faults) or 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
