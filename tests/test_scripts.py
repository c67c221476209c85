"""The samples, the examples of the manual, and the benchmark."""

import re
import runpy
import subprocess
import sys

import dace
import pytest
from support.places import ROOT
from support.processes import run_preloaded

from libnodes import blas, change_default

PAGES = [page for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]) if "```python" in page.read_text()]

#: The first two are what a newcomer runs first, and MPI must end with its process.
IN_A_FRESH_PROCESS = {"quickstart.py", "README.md", "distributed_gemm.py", "distributed.md"}


def checked(code, output):
    if "was not found" in output and code == 3:
        pytest.skip(output.strip())
    assert code == 0, output
    return output


def run(*command):
    result = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True)
    checked(result.returncode, result.stdout + result.stderr)
    return result.stdout


def run_script(path, origin):
    return run(path) if origin.name in IN_A_FRESH_PROCESS else checked(*run_preloaded(path))


@pytest.mark.parametrize("sample", sorted(ROOT.glob("samples/*.py")), ids=lambda path: path.name)
@pytest.mark.extended
@pytest.mark.optimised
def test_sample(sample):
    """Each checks its own results."""
    assert run_script(sample, sample)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_the_examples_of_a_page(page, tmp_path, request):
    if page.name == "distributed.md":
        request.getfixturevalue("mpiexec")  # It skips without MPI and ScaLAPACK.
    (tmp_path / "examples.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)))
    run_script("examples.py", page)


def test_the_benchmark_checks_and_reports_a_row():
    axes = ["row=bilinear_form", "device=cpu", "contender=[auto,yardstick]"]
    output = run("-m", "libnodes", "bench", "networks", "--quick", *(f"--axis={axis}" for axis in axes))
    assert re.search(r"Yardstick +auto\nbilinear_form .*\nGeometric mean +\d", output)


def test_the_page_of_what_is_supported_follows_the_registry_and_the_spellings():
    assert run("-m", "libnodes.reports.support") == (ROOT / "docs" / "supported.md").read_text()


def test_the_limits_script_can_make_a_graph_of_each_suite_that_it_offers():
    limits = runpy.run_path(str(ROOT / "benchmarks" / "limits.py"), run_name="limits")
    with change_default(blas, "auto"):
        for name in limits["SUITES"]:
            assert isinstance(next(limits["suite"](name, 1)), dace.SDFG), name
