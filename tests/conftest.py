import collections
import contextlib
import gc
import os
import shutil
import subprocess
import sys

import dace
import pytest
from support.backends import EXPANSIONS, GPU_BLAS, gpu_missing, lack_extra, need, paired, targets
from support.caches import ODD

from libnodes import blas
from libnodes.interpreter.emulation import emulate

with contextlib.suppress(ImportError):
    import mpi4py

    mpi4py.rc.initialize = False  # DaCe's parser would start MPI in this process, which forks.

# The workers share the cores, so a thread that spins while it waits takes time from another test.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail the tests that need a GPU instead of skipping")
    parser.addoption("--thorough", action="store_true", help="run every cell of each matrix, and optimise all")
    parser.addoption("--unoptimised", action="store_true", help="build even the tests marked `optimised` quickly")
    parser.addoption("--huge", action="store_true", help="also run the tests over more than 2^31 elements")


def _is_thorough(item):
    return item.config.getoption("--thorough") or bool(item.get_closest_marker("gpu"))


def _is_optimised(item):
    is_wanted = item.get_closest_marker("huge") or not item.config.getoption("--unoptimised")
    return bool(is_wanted and item.get_closest_marker("optimised"))


def _is_built_quickly(item):
    """Whether the host's code is built without optimisation. nvcc optimises the kernels in any build."""
    if item.get_closest_marker("gpu") and not item.config.getoption("--thorough"):
        return any(map(item.get_closest_marker, ("in_parts", "one_implementation")))
    return not (_is_thorough(item) or _is_optimised(item))


def _with_long_tests_first(items):
    """Order the tests so that each of xdist's workers starts with long ones, and no core idles at the end."""
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    ordered = sorted(items, key=lambda item: [not item.get_closest_marker(x) for x in ("long", "in_parts")])
    return [item for worker in reversed(range(workers)) for item in ordered[worker::workers]]


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """Drop the variants of a test that only a thorough run needs.

    A test marked `in_parts` keeps its first part. One marked `one_implementation` keeps one for each case, in rotation.
    """
    host = [name for name, expansion in EXPANSIONS.items() if expansion.memory != "gpu"]
    seen = collections.Counter()

    def is_kept(item):
        if _is_thorough(item):
            return True
        if item.get_closest_marker("in_parts"):
            return item.callspec.params["part"] == 0
        if not item.get_closest_marker("one_implementation"):
            return True
        name = item.callspec.params["target"][0]
        seen[name] += 1
        return seen[name] % len(host) == host.index(name)

    items[:] = filter(is_kept, items)
    result = yield  # By now -m and -k have selected the tests.
    if all(item.get_closest_marker("gpu") for item in items):
        items[:] = _with_long_tests_first(items)
    return result


def pytest_collection_finish():
    """Freeze the modules and tests, which live to the end. The garbage collector would walk them again and again."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_generate_tests(metafunc):
    """Give `implementation` each implementation, and `target` each pair of one and a place for its operands."""
    on_gpu = pytest.mark.gpu
    if in_parts := metafunc.definition.get_closest_marker("in_parts"):
        metafunc.parametrize("part", range(*in_parts.args), indirect=True, ids="part{}".format)
    if "implementation" in metafunc.fixturenames:
        names = [pytest.param(name, marks=[on_gpu] * (e.memory == "gpu")) for name, e in EXPANSIONS.items()]
        metafunc.parametrize("implementation", names, indirect=True)
    if "target" in metafunc.fixturenames:
        metafunc.parametrize("target", paired(targets(EXPANSIONS)), indirect=True)


def pytest_runtest_setup(item):
    if item.get_closest_marker("huge") and not item.config.getoption("--huge"):
        pytest.skip("needs --huge, and 10 GiB of memory")
    if item.get_closest_marker("gpu") and (reason := gpu_missing()):
        (pytest.fail if item.config.getoption("--require-gpu") else pytest.skip)(reason)


@pytest.fixture
def implementation(request):
    return need(request.param)


@pytest.fixture
def target(request):
    need(request.param[0])
    return request.param


@pytest.fixture(autouse=True)
def _quick_builds(request, monkeypatch):
    """Optimising takes most of a build's time, so only the tests that are about the kernels ask for it."""
    if not _is_built_quickly(request.node):
        yield
        return
    monkeypatch.setenv("DACE_compiler_build_type", "None")  # For child processes: DaCe reads it only when it starts.
    with dace.config.set_temporary("compiler", "build_type", value="None"):
        yield


@pytest.fixture
def thorough(request):
    return _is_thorough(request.node)


@pytest.fixture
def every_cell(request):
    """Whether to run all cells of a matrix in which each cell needs nvcc. Even a GPU's tests only sample those."""
    return request.config.getoption("--thorough")


@pytest.fixture
def part(request, thorough):
    """The slice of its cases that a test takes. Each part is a graph, so that xdist can build them side by side."""
    (count,) = request.node.get_closest_marker("in_parts").args
    return slice(request.param, None, count) if thorough else slice(None)


@pytest.fixture
def on_ir(thorough):
    """A `run` for `agree`, for a test of meaning alone. It compiles only with --thorough, and for a GPU."""
    return None if thorough else emulate


@pytest.fixture
def gpu_blas():
    return GPU_BLAS


@pytest.fixture
def mkl():
    return need("MKL")


@pytest.fixture
def mpiexec():
    found = shutil.which("mpiexec", path=os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]))
    if reason := blas.environments.ScaLAPACK.missing() or (not found and "mpiexec was not found"):
        lack_extra(reason)

    def run(ranks, *arguments):
        # Under mpi4py an exception on one rank ends all. Open MPI needs permission to start more ranks than cores.
        command = [found, "-n", str(ranks), sys.executable, "-m", "mpi4py", *map(str, arguments)]
        settings = {"MPIEXEC_TIMEOUT": "300", "OMP_NUM_THREADS": "1", "OMPI_MCA_rmaps_base_oversubscribe": "1"}
        result = subprocess.run(command, capture_output=True, text=True, env=os.environ | settings)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


@pytest.fixture(autouse=True, scope="session")
def _shared_cache(tmp_path_factory, worker_id):
    """One cache for all workers of a run, unless the caller has named one."""
    base = tmp_path_factory.getbasetemp()
    os.environ.setdefault("LIBNODES_CACHE_DIR", str((base if worker_id == "master" else base.parent) / "the cache"))
    # Precompiled headers would evict the kernels from a cache of the default size.
    os.environ.setdefault("LIBNODES_CACHE_SIZE", "4G")


@pytest.fixture(params=["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def xp(request):
    return pytest.importorskip(request.param)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """DaCe builds in the working directory, in a folder named after the program."""
    monkeypatch.chdir(tmp_path)
    with dace.config.set_temporary("progress", value=False):
        yield
    assert blas.default_implementation is None


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LIBNODES_CACHE_DIR", str(tmp_path / f"cache {ODD}"))


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param
