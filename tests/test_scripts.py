"""The samples, the examples of the manual, and the benchmark."""

import re
import subprocess
import sys

import pytest
from support.places import ROOT

PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()]


def run(*command):
    result = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True)
    if "was not found" in result.stderr and result.returncode == 3:
        pytest.skip(result.stderr.strip())
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("sample", sorted(ROOT.glob("samples/*.py")), ids=lambda path: path.name)
@pytest.mark.optimised
def test_sample(sample):
    """Each checks its own results."""
    assert run(sample)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_the_examples_of_a_page(page, tmp_path, request):
    if page.name == "distributed.md":
        request.getfixturevalue("mpiexec")  # It skips without MPI and ScaLAPACK.
    (tmp_path / "examples.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)))
    run("examples.py")


def test_the_benchmark_checks_and_reports_a_row():
    axes = ["row=bilinear_form", "device=cpu", "contender=[auto,yardstick]"]
    output = run("-m", "libnodes", "bench", "networks", "--quick", *(f"--axis={axis}" for axis in axes))
    assert re.search(r"Yardstick +auto\nbilinear_form .*\nGeometric mean +\d", output)


def test_the_page_of_supported_nodes_follows_the_registry():
    assert run("-m", "libnodes.reports.support") == (ROOT / "docs" / "supported.md").read_text()
