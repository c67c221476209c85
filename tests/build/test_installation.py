"""libnodes works as a newcomer installs it."""

import os
import pathlib
import shutil
import subprocess
import sys
import zipfile

import pytest

ROOT = pathlib.Path(__file__).parents[2]
PROGRAM = """
import numpy as np, libnodes, libnodes_expansions

def program(a):
    return np.cumsum(a @ a, axis=0), np.linalg.inv(a[:3, :3] + np.eye(3))

a = np.arange(1600.0).reshape(40, 40) % 7
for pair in zip(libnodes.jit(program)(a), program(a)):
    np.testing.assert_allclose(*pair)
print(libnodes.__file__, libnodes_expansions.__file__, sep="\\n")
"""


def python(*arguments, **variables):
    run = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env={**os.environ, **variables})
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


@pytest.mark.extended
def test_the_wheel_holds_every_file_and_works_under_a_path_with_a_space(tmp_path):
    for name in ("libnodes", "expansions"):
        shutil.copytree(ROOT / name, tmp_path / "source" / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    files = [path.relative_to(tmp_path / "source") for path in (tmp_path / "source").rglob("*") if path.is_file()]
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path / "source")
    python("-m", "pip", "wheel", "--quiet", "--no-deps", "./source")
    place = tmp_path / "site packages"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(place)
        assert {str(path) for path in files} <= {name.removeprefix("libnodes_") for name in wheel.namelist()}
    pathlib.Path("program.py").write_text(PROGRAM)
    loaded = python("program.py", PYTHONPATH=str(place), PATH=os.defpath).splitlines()
    assert [pathlib.Path(path).parents[1] for path in loaded] == [place, place]


def test_importing_loads_no_library_of_a_gpu_or_of_mpi():
    mapped = python("-c", "import libnodes; print(open('/proc/self/maps').read())")
    assert "numpy" in mapped
    assert not [word for word in ("libcuda", "libcublas", "cupy", "libamdhip", "libmpi", "mpi4py") if word in mapped]
