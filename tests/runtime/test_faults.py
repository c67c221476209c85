"""What goes wrong around a program ends in an exception that names the cause, and the process goes on."""

import ctypes
import errno
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import warnings
from importlib import metadata
from pathlib import Path

import dace
import numpy as np
import pytest
from graphs import K, M, N, graph_of, product_program, random
from libnodes_expansions.scalapack import ScaLAPACK, which_mpi
from test_cache import store

from libnodes import (
    FallbackError,
    MissingLibraryError,
    available,
    blas,
    change_default,
    explain,
    extend,
    jit,
    linalg,
    primitives,
    tune,
)
from libnodes.build import cache, toolchain
from libnodes.cli import main
from libnodes.registry import discovery
from libnodes.tuning import stand_in
from libnodes.tuning import store as tuning_store

ODD = "é'\"$HOME;\n"  # Names with it must stay text in a shell, CMake and C++.
forks = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LIBNODES_CACHE_DIR", str(tmp_path / f"cache {ODD}"))


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def in_child(function):
    """What it returns or raises in a forked process."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def run():
        try:
            theirs.send(function())
        except Exception as error:
            theirs.send(error)

    child = context.Process(target=run)
    child.start()
    theirs.close()
    try:
        assert ours.poll(120), "the child hangs"
        return ours.recv()
    finally:
        child.kill()
        child.join()


# Memory


def test_every_kind_of_scratch_space_can_run_out(target, thorough):
    """Strides of zero make operands that cost nothing, and whose scratch space no machine has."""
    name, on_gpu = target
    xp, sdfg = pytest.importorskip("cupy") if on_gpu else np, dace.SDFG("greedy")
    nodes = {"P": (blas.Einsum("network", "ij,jk,ki->", path=[(0, 1), (0, 1)]), ["_x", "_y", "_z"], (1,))}
    if name in linalg.expansions() and (thorough or name == "pure"):  # The others take seconds to build.
        nodes["I"] = linalg.Inv("inverse"), ["_a"], None
    for symbol, (node, connectors, shape) in nodes.items():
        square = (dace.symbol(symbol),) * 2
        part = graph_of(node, dict.fromkeys(connectors, ("a", square)), {"_c": ("c", shape or square)}, name=node.name)
        node.implementation = name
        state = sdfg.add_state_after(sdfg.nodes()[-1]) if sdfg.nodes() else sdfg.add_state()
        nested = state.add_nested_sdfg(part, {"a"}, {"c"})
        for inner, array in part.arrays.items():
            array.strides = [0] * len(array.shape)
            array.storage = dace.StorageType.GPU_Global if on_gpu else array.storage
            sdfg.add_datadesc(inner + symbol, array.clone())
        state.add_edge(state.add_read(f"a{symbol}"), None, nested, "a", sdfg.make_array_memlet(f"a{symbol}"))
        state.add_edge(nested, "c", state.add_write(f"c{symbol}"), None, sdfg.make_array_memlet(f"c{symbol}"))
    binary, sizes = sdfg.compile(), dict.fromkeys(nodes, 1)
    arrays = {name: xp.full(1, 2.0) for name, array in sdfg.arrays.items() if not array.transient}
    for symbol in nodes:
        with pytest.raises(MemoryError, match="out of memory"):
            binary(**arrays, **{**sizes, symbol: 1 << 25})
    binary(**arrays, **sizes)
    assert [float(arrays[name][0]) for name in ("aP", "cP")] == [2, 8]


class Mallinfo(ctypes.Structure):
    _fields_ = [("before", ctypes.c_size_t * 4), ("mapped", ctypes.c_size_t), ("after", ctypes.c_size_t * 5)]


def bytes_in_use(xp):
    """In large blocks, which the C library maps one by one."""
    if xp is not np:
        xp.cuda.Device().synchronize()
        return -xp.cuda.Device().mem_info[0]
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Mallinfo
    return mallinfo().mapped


def test_a_program_that_returns_early_or_fails_frees_its_temporaries(xp):
    @jit
    def program(a: dace.float64[N], b: dace.float64[M], c: dace.float64[K], out: dace.float64[1], stop):
        t = np.cumsum(a)
        if stop:
            return
        out[0] = b @ c
        out[0] += t @ t

    a, out = xp.zeros(5 << 20), xp.zeros(1)

    def leave_early():
        program(a, a[:2], a[:2], out, 1)
        with pytest.raises(ValueError, match="must match"):
            program(a, a[:2], a[:3], out, 0)

    leave_early()
    before = bytes_in_use(xp)
    for _ in range(1 if xp is np else 10):
        leave_early()
    assert bytes_in_use(xp) - before < a.nbytes // (2 if xp is np else 1)
    program(a[:3] + 1, a[:2] + 1, a[:2] + 3, out, 0)
    assert out[0] == 6 + 1 + 4 + 9


# Libraries

STUB = """
#include <new>
#define ABSENT(name) extern "C" void name() {}
#define OF_TYPE(t, dot) ABSENT(cblas_##t##gemm_64) ABSENT(cblas_##t##gemv_64) ABSENT(cblas_##t##dot##_64)
OF_TYPE(s, dot) OF_TYPE(d, dot) OF_TYPE(c, dotu_sub) OF_TYPE(z, dotu_sub)
ABSENT(cblas_cdotc_sub_64) ABSENT(cblas_zdotc_sub_64) ABSENT(MKL_Set_Threading_Layer)
"""


@pytest.fixture
def mock_mkl(tmp_path, monkeypatch):
    """Its files, in a version that no real one has."""
    (folder := tmp_path / "lib").mkdir()
    first, *others = (folder / f"libmkl_{x}.so.0" for x in ("rt", "core", "intel_lp64", "gnu_thread", "def"))
    subprocess.run([toolchain.cxx_compiler(), "-shared", "-xc++", "-", "-o", first], input=STUB.encode(), check=True)
    monkeypatch.setenv("MKLROOT", str(tmp_path))
    return [first, *(shutil.copy(first, other) for other in others)]


def test_a_library_that_vanishes_after_the_build_or_lacks_a_routine(mock_mkl):
    with change_default(linalg, "MKL"):
        binary = graph_of(linalg.Inv("inverse"), {"_a": (70, 70)}, {"_c": (70, 70)}).compile()
    a, c = np.eye(70), np.zeros((70, 70))
    for file in mock_mkl:
        file.rename("gone")
        with pytest.raises(RuntimeError, match=f"Inv 'inverse': cannot load the BLAS library: {file}: .*No such file"):
            binary(a=a, c=c)
        binary.finalize()
        Path("gone").rename(file)
    with pytest.raises(RuntimeError, match="Inv 'inverse': this BLAS library was built without LAPACK"):
        binary(a=a, c=c)
    np.testing.assert_equal((a, c.any()), (np.eye(70), False))


@pytest.mark.parametrize(("which", "length"), [(0, 0), (1, None), (1, 4000), (2, 9), (3, None), (4, None)])
def test_an_incomplete_mkl_is_passed_over_and_named(mock_mkl, which, length, capsys):
    """MKL ends the process when it cannot load a part."""
    file = mock_mkl[which]
    file.unlink() if length is None else os.truncate(file, length)
    sdfg = graph_of(blas.MatMul("product"), {"_a": (900, 900), "_b": (900, 900)}, {"_c": (900, 900)})
    assert "MKL" not in available(blas) and f"{file} is missing or damaged" in explain(sdfg)[0].rejected["MKL"]
    with change_default(blas, "MKL"), pytest.raises(MissingLibraryError, match="reinstall MKL"):
        sdfg.compile()
    main(["doctor"])
    assert ["IntelMKL", "broken"] in (line.split()[:2] for line in capsys.readouterr().out.splitlines())


def test_doctor_blames_a_bad_path_to_scalapack(monkeypatch, capsys):
    monkeypatch.setattr(which_mpi, "in_use", lambda: which_mpi.Mpi("an MPI", "mpich"))
    monkeypatch.setenv("LIBNODES_SCALAPACK", "no such.so")
    main(["doctor"])
    (row,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith(ScaLAPACK.__name__))
    assert "missing" in row and "LIBNODES_SCALAPACK is no such.so" in row


def test_without_a_compiler_the_error_says_what_to_install(own_cache, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    for program in (product_program(), jit(product_program())):
        for name in ("pure", "native"):
            with change_default(blas, name), pytest.raises(MissingLibraryError, match=r"apt install g\+\+"):
                program(random(30, 30), random(30, 30))
    with pytest.raises(MissingLibraryError, match=r"^no C\+\+ compiler"):
        tune(graph_of(primitives.Scan("scan"), {"_a": (5,)}, {"_c": (5,)}))


def test_an_error_is_not_hidden_when_dace_cannot_save_the_failing_graph():
    Path("_dacegraphs").touch()
    sdfg = graph_of(blas.MatMul("product"), {"_a": (3, 4), "_b": (4, 5)}, {"_c": (3, 5)}, dace.int32)
    with change_default(blas, "OpenBLAS", strict=True), pytest.raises(FallbackError, match="no routine for int32"):
        sdfg.compile()


# The cache

SOURCE = cache.Source("the kernels", "cpp", "", [])


@forks
def test_a_read_only_cache_serves_what_it_has_and_says_why_it_cannot_build(own_cache):
    def use():
        if os.getuid() == 0:
            os.chroot(cache.folder())  # The folders above it are closed to other users.
            os.environ["LIBNODES_CACHE_DIR"] = "/"
            os.setuid(65534)
        assert store(0).name == entry.name
        store(1)

    entry = store(0)
    cache.folder().chmod(0o555)
    error = in_child(use)
    cache.folder().chmod(0o755)
    assert isinstance(error, PermissionError) and "set LIBNODES_CACHE_DIR" in str(error)


def test_a_full_disk_is_named_whoever_meets_it(own_cache, tmp_path):
    def write(*_):
        Path("/dev/full").write_text("x")

    compiler = script(tmp_path / "c++", "echo 'ld: final link failed: No space left on device'; exit 1")
    for attempt in (
        lambda: cache.fetch(cache.digest(), None, write, "a test"),
        lambda: cache.compiled(SOURCE, compiler, [], ""),
        lambda: tuning_store.fetch({}, bool, write),
    ):
        with pytest.raises(OSError, match=r"No space left.*free space.*LIBNODES_CACHE_DIR") as raised:
            attempt()
        assert raised.value.errno == errno.ENOSPC
    assert not list(cache.folder().glob("*.build-*")) and store(0).exists()


def test_a_small_cache_keeps_the_kernels_that_a_program_will_open(own_cache, monkeypatch):
    monkeypatch.setenv("LIBNODES_CACHE_SIZE", "0")
    kernels = cache.compiled(SOURCE, toolchain.cxx_compiler(), ["-shared"], "")
    first, second = store(0), store(1)
    assert [path.exists() for path in (kernels, first, second)] == [True, False, True]


def test_a_compilers_complaint_need_not_be_utf8(own_cache, tmp_path):
    with pytest.raises(RuntimeError, match="the kernels could not be compiled: caf"):
        cache.compiled(SOURCE, script(tmp_path / "c++", r"printf 'error: caf\351'; exit 1"), [], "")


@pytest.mark.parametrize("seconds", ["0", "NaN", "-1", "1" + "0" * 400, "[]"])
def test_a_tuning_result_with_an_impossible_time_is_set_aside(own_cache, seconds):
    (path := tuning_store.path_of({})).parent.mkdir(parents=True)
    path.write_text('{"libnodes_tuning": 1, "chosen": "a", "faults": {}, "seconds": {"a": ' + seconds + "}}")
    with pytest.warns(UserWarning, match="damaged"):
        assert tuning_store.fetch({}, bool, lambda: {"chosen": "b"}) == {"chosen": "b"}


# Ctrl-C

INTERRUPTED = """
import os, signal, numpy as np
from libnodes import blas, jit
from libnodes.build import cache
signal.signal(signal.SIGINT, signal.default_int_handler)
blas.default_implementation = "pure"
@jit
def square(a):
    return a @ a
a = np.ones((3, 3))
try:
    square(a)
except KeyboardInterrupt:
    os.remove("stall")
    print("interrupted", [path.name for path in cache.folder().iterdir() if path.suffix != ".lock"])
print(square(a).sum(), a.sum())
"""


def test_ctrl_c_during_a_build_leaves_nothing_and_the_next_call_builds(own_cache, tmp_path, monkeypatch):
    stall = f'case "$*" in *jitted.cpp*) [ -e "{tmp_path}/stall" ] && touch "{tmp_path}/stalled" && sleep 100;; esac'
    compiler = script(tmp_path / "c++", f'{stall}\nexec {shutil.which("c++")} "$@"')
    monkeypatch.setenv("DACE_compiler_cpu_executable", compiler)
    monkeypatch.setenv("DACE_BUILD_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("DACE_compiler_precompiled_header", "0")
    Path("stall").touch()
    Path(ODD).write_text(INTERRUPTED)
    process = subprocess.Popen([sys.executable, ODD], stdout=subprocess.PIPE, text=True, start_new_session=True)
    while not Path("stalled").exists():
        assert process.poll() is None
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGINT)  # As a terminal does.
    assert process.communicate()[0].splitlines() == ["interrupted []", "27.0 9.0"]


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


def test_ctrl_c_on_the_command_line(monkeypatch, capsys):
    monkeypatch.setattr(cache, "entries", lambda: signal.default_int_handler(signal.SIGINT, None))
    assert main(["cache"]) == 130 and capsys.readouterr().err == "libnodes: interrupted\n"


# Other people's backends


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    """Makes modules with these sources the only entry points, not yet loaded."""
    discovery.load_backends()
    monkeypatch.setattr(discovery, "broken", {})
    monkeypatch.syspath_prepend(tmp_path)

    def install(*sources):
        names = [f"{tmp_path.name}_{number}" for number in range(len(sources))]
        for name, source in zip(names, sources):
            Path(f"{name}.py").write_text(source)
        entries = [metadata.EntryPoint(name, name, discovery.GROUP) for name in names]
        monkeypatch.setattr(metadata, "entry_points", lambda group: entries)
        monkeypatch.setattr(discovery, "_started", False)
        return names

    return install


@pytest.mark.parametrize(
    ("source", "stop"),
    [
        ("raise SystemExit('no licence')", UserWarning),
        ("import os\nif not os.path.exists('seen'):\n os.mkdir('seen'); raise KeyboardInterrupt", KeyboardInterrupt),
    ],
    ids=["exits", "interrupted"],
)
def test_loading_goes_on_after_it_was_stopped(plugins, source, stop):
    _, good = plugins(source, "")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(stop):
            discovery.load_backends()
        discovery.load_backends()
    assert good in sys.modules


@pytest.mark.parametrize("method", ["preference", "refusal", "missing", "outbid"])
def test_a_backend_that_raises_when_it_is_asked_stops_no_other(method, monkeypatch, capsys):
    def fail(*_):
        raise AttributeError("it is for another version")

    sdfg = graph_of(blas.MatMul("product"), {"_a": (3, 4), "_b": (4, 5)}, {"_c": (3, 5)}, dace.int32)
    (usual,) = explain(sdfg)
    members = {"name": "theirs", "preference": lambda _: (-1 if method == "outbid" else 99, ""), method: fail}
    theirs = type("Theirs", (extend.Expansion,), members)()
    monkeypatch.setattr(blas, "_expansions", [*blas._expansions, (theirs, ())])
    monkeypatch.setattr(discovery, "broken", {})
    with pytest.warns(UserWarning, match="'theirs' is broken: AttributeError: it is for another version") as caught:
        assert explain(sdfg)[0].implementation == usual.implementation
        assert "pure" in available(blas) and main(["doctor"]) == 0
    assert len(caught) == 1 and "it is for another version" in capsys.readouterr().out


def test_a_broken_backend_that_is_asked_for_is_named(monkeypatch):
    def fail():
        raise OSError("its files are locked")

    monkeypatch.setattr(blas.environments.OpenBLAS, "find", fail)
    sdfg = graph_of(blas.MatMul("product"), {"_a": (3, 4), "_b": (4, 5)}, {"_c": (3, 5)})
    message = "'product': the backend 'OpenBLAS' is broken: OSError: its files are locked"
    with change_default(blas, "OpenBLAS"), pytest.raises(MissingLibraryError, match=message):
        sdfg.expand_library_nodes()


# fork


@forks
@pytest.mark.parametrize("lock", [discovery._lock, toolchain._path_lock], ids=["backends", "PATH"])
def test_a_fork_while_another_thread_holds_a_lock(lock):
    def hold():
        with lock:
            is_held.set()
            time.sleep(0.1)

    is_held = threading.Event()
    threading.Thread(target=hold).start()
    is_held.wait()
    assert in_child(lambda: lock.acquire(blocking=False)) is True


@forks
@pytest.mark.in_turns
def test_a_forked_child_can_use_what_its_parent_ran_on_threads(target):
    name, on_gpu = target
    with change_default(blas, name):
        sdfg = product_program().to_sdfg()
    if on_gpu:
        sdfg.apply_gpu_transformations()
    a, binary = random(200, 200), sdfg.compile()

    def call():
        return binary(a=a, b=a, M=200, K=200, N=200)

    call()
    result = in_child(call)
    if on_gpu:
        assert isinstance(result, RuntimeError) and "spawn" in str(result)
    else:
        np.testing.assert_allclose(result, a @ a)
    np.testing.assert_allclose(call(), a @ a)


@forks
def test_a_child_of_a_process_that_used_cuda_is_told_to_spawn(monkeypatch):
    """A driver that has been initialised answers 3 in a forked child."""
    driver = type("Driver", (), {"cuInit": lambda flags: 3})
    monkeypatch.setattr(toolchain, "_loaded_driver", lambda: driver)
    assert toolchain.gpu_lost_by_fork() is None and "spawn" in in_child(toolchain.gpu_lost_by_fork)
