"""What `jit` takes and returns."""

import concurrent.futures
import os
import pickle
import signal
import subprocess
import sys
import types

import dace
import ml_dtypes
import numpy as np
import pytest
from support.arrays import random
from support.graphs import K, M, N, graph_of, product_program
from support.oracle import agree, assert_same
from support.programs import PROGRAMS, arguments

from libnodes import blas, change_default, explain, jit
from libnodes.build import cache

settings = types.SimpleNamespace(scale=2.0)
WEIGHTS = random(5, 4)


@pytest.fixture(autouse=True)
def _no_records(monkeypatch):
    """A cache record from an earlier test would skip making the graphs whose binaries these tests count."""
    monkeypatch.setattr("libnodes.runtime.records.CacheRecord.recall", lambda self: None)


def prepared_graphs(function):
    made = (x for family in function._compilable._families.values() for _, x in family.made)
    return [graph for x in made for _, graph in x._graphs.values()]


def binaries(function):
    return sum(len(graph._binaries) for graph in prepared_graphs(function))


@jit
def multiply(a, b, out):
    out[:] = a @ b


@jit
def symbolic(a: dace.float64[M, K], b: dace.float64[K, N]):
    return a @ b


@pytest.mark.parametrize(
    "name",
    [
        "matmul_of_all_ranks",
        "dot_of_all_ranks",
        "symbolic_slices",
        "batches_broadcast_at_run_time",
        "in_loops",
        "names_are_rebound",
        "complex_scalars",
    ],
)
def test_programs(name, xp):
    function, reference, calls, _ = PROGRAMS[name]
    compiled = jit(function)
    agree(reference, *(tuple(arguments(specs)) for specs in calls), xp=xp, run=lambda _, *args: compiled(*args))
    assert binaries(compiled) == 1
    assert not os.listdir()


def test_keywords_defaults_and_numbers():
    def function(a, /, b, scale=2.0, *, subscripts="ik,kj->ij", shift=0, flag=None):
        result = (scale * 2) * np.einsum(subscripts, a, b) + shift
        if flag is not None:
            result = -result
        return result

    compiled, a = jit(function), random(4, 4, dtype=np.float32)
    for args, kwargs in [((a, a), {}), ((a, a, 0.5), {}), ((a,), {"scale": 3.5, "b": a, "shift": 7})]:
        assert_same(compiled(*args, **kwargs), function(*args, **kwargs))
    assert binaries(compiled) == 1
    for kwargs in [{"scale": np.float64(2)}, {"scale": 1j}, {"subscripts": "ik,jk", "flag": True}]:
        assert_same(compiled(a, a, **kwargs), function(a, a, **kwargs))


def test_integers_are_compiled_in_only_where_they_must_be():
    def power(a, steps):
        x = a.copy()
        for _ in range(steps):
            x = x @ a
        return x

    def along(a, axis, count):
        return np.tensordot(a, a, (axis, axis)), np.zeros(count)

    a, looping, shaping = random(3, 3), jit(power), jit(along)
    for steps in (0, 1, 3):
        assert_same(looping(a, steps), power(a, steps))
    assert binaries(looping) == 1
    for values in ((0, 2), (1, 2), (0, 2)):
        assert_same(shaping(a, *values), along(a, *values))


def test_results_are_fresh_and_pointers_are_read_each_time(xp):
    a, b = xp.asarray(random(3, 4)), xp.asarray(random(4, 5))
    first = symbolic(a, b)
    second = symbolic(a * 2, b)
    assert type(first) is xp.ndarray
    assert_same((first, second), (a @ b, 2 * a @ b))


LAYOUTS = {
    "fortran": lambda xp, x: xp.asfortranarray(x),
    "gaps": lambda xp, x: xp.repeat(xp.repeat(x, 2, 0), 2, 1)[::2, ::2],
    "rows": lambda xp, x: xp.concatenate([x, x], 1)[:, : x.shape[1]],
    "reversed": lambda xp, x: x[::-1, ::-1].copy()[::-1, ::-1],
}


def test_any_layout(xp):
    def mixed(a: dace.float64[M, K], b: dace.float64[K, N], c: dace.float64[M, N]):
        c[1:] += a[1:] @ b

    compiled, a, b = jit(mixed), random(3, 4), random(4, 5)
    for name, layout in LAYOUTS.items():
        x, y, z = (layout(xp, xp.asarray(array)) for array in (a, b, np.ones((3, 5))))
        assert_same(symbolic(x, y), a @ b)
        if name != "rows":
            compiled(x, y, z)
            assert_same(z[1:], 1 + a[1:] @ b)
    assert_same(symbolic(xp.broadcast_to(xp.asarray(a[0]), (3, 4)), xp.asarray(b)), a[[0, 0, 0]] @ b)


def test_odd_memory():
    a, b = random(3, 4), random(4, 5)
    misaligned = np.zeros(a.nbytes + 1, np.uint8)[1:].view(np.float64).reshape(3, 4)
    field = np.zeros((3, 4), [("pad", np.int32), ("x", np.float64)])["x"]
    misaligned[:] = field[:] = a
    frozen = a.copy()
    frozen.flags.writeable = False
    for given in (misaligned, field, frozen, a.astype(">f8"), a.tolist()):
        assert_same(symbolic(given, b), a @ b)


def test_overlapping_arguments(xp):
    def shifts(a, b, m):
        a[:] = b
        a += b * 2
        a[:] = m @ b
        return a + b

    compiled, m = jit(shifts), random(6, 6)
    pairs = [
        (slice(6), slice(6, 12)),
        (slice(1, 7), slice(6)),
        (slice(6), slice(6)),
        (slice(0, 12, 2), slice(8, 2, -1)),
    ]
    for first, second in pairs:
        expected, memory = random(12), xp.asarray(random(12))
        assert_same(
            compiled(memory[first], memory[second], xp.asarray(m)), shifts(expected[first], expected[second], m)
        )
        assert_same(memory, expected)
    a, b = xp.asarray(random(150, 150)), xp.asarray(random(150, 150).T)
    expected = a @ b
    multiply(a, b, a)
    assert_same(a, expected)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: symbolic(a, a), ValueError, r"test_jit.py:\d+: argument b has the shape \(3, 4\)"),
        (lambda a: symbolic(a.astype(np.float32), a.T), TypeError, "float32, but is declared as"),
        (lambda a: symbolic(a), TypeError, "missing a required argument: 'b'"),
        (lambda a: symbolic(a, a.T, a), TypeError, "too many"),
        (lambda a: symbolic(a, a.T, b=a.T), TypeError, "multiple values"),
        (lambda a: symbolic(a, a.T, Q=1), TypeError, "unexpected keyword argument 'Q'"),
        (lambda a: symbolic(a, {}), TypeError, "argument b is declared as an array"),
        (lambda a: symbolic(a, np.ma.array(a.T)), TypeError, "MaskedArray"),
        (lambda a: multiply(a.astype(object), a.T, a), TypeError, "type object"),
        (lambda a: multiply(a, a, a), ValueError, r"test_jit.py:\d+: .*must match"),
        (lambda a: multiply(a, a.T, np.broadcast_to(np.zeros((3, 3)), (3, 3))), ValueError, "out is read-only"),
        (lambda a: jit(a), TypeError, "needs a function"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call(random(3, 4))


def test_what_cannot_be_compiled_is_named():
    @jit
    def spectrum(a):
        np.random.shuffle(a)

    with pytest.raises(NotImplementedError, match="shuffle"):
        spectrum(random(3))


def test_it_follows_the_defaults():
    function, a = jit(product_program()), np.ones((3, 3))
    for name in ("pure", "OpenBLAS", "pure"):
        with change_default(blas, name):
            assert_same(function(a, a), a @ a)
            assert explain(function, a, a)[0].implementation == name
    assert binaries(function) == 2


def test_an_sdfg():
    alpha = dace.symbol("alpha", dace.float64)
    sdfg = graph_of(blas.Gemm("n", alpha=alpha), {"_a": (M, K + 1), "_b": (K + 1, N)}, {"_c": (M, N)})
    a, b, c = random(3, 4), random(4, 5), np.empty((5, 3)).T
    jit(sdfg)(a=a, b=b, c=c, alpha=0.5)
    assert_same(c, 0.5 * a @ b)
    assert_same(jit(product_program().to_sdfg())(a, b), a @ b)
    with pytest.raises(TypeError, match="needs a value for alpha"):
        jit(sdfg)(a=a, b=b, c=c)


def test_globals_are_followed(monkeypatch):
    @jit
    def layer(x):
        return symbolic(x, WEIGHTS.T) * settings.scale

    x = random(3, 4)
    assert_same(layer(x), x @ WEIGHTS.T * 2)
    monkeypatch.setattr(settings, "scale", 3.0)
    assert_same(layer(x), x @ WEIGHTS.T * 3)
    monkeypatch.setitem(globals(), "WEIGHTS", WEIGHTS + 1)
    assert_same(layer(x), x @ WEIGHTS.T * 3)


def test_the_order_follows_the_sizes():
    size = dace.symbol("size")

    @jit
    def chain(a: dace.float64[M, K], b: dace.float64[K, N], c: dace.float64[N, size]):
        return np.einsum("ij,jk,kl->il", a, b, c)

    def orders():
        return [{*order[0][0]} for graph in prepared_graphs(chain) for order in graph._binaries]

    for sizes, expected in [
        ((2, 200, 200, 200), [{0, 1}]),
        ((210, 200, 200, 190), [{0, 1}]),
        ((200, 200, 200, 2), [{0, 1}, {1, 2}]),
        ((3, 300, 300, 300), [{0, 1}, {1, 2}]),
    ]:
        a, b, c = (random(*sizes[i : i + 2]) for i in range(3))
        assert_same(chain(a, b, c), a @ b @ c)
        assert orders() == expected


def test_threads(xp):
    function = jit(product_program())

    def work(seed):
        a = random(20 + seed % 3, 20)
        return all(xp.allclose(function(xp.asarray(a), xp.asarray(a.T.copy())), a @ a.T) for _ in range(50))

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(12)))
    assert binaries(function) == 1


def test_pickle():
    def local(a):
        return a @ a.T * settings.scale

    a = random(3, 4)
    assert pickle.loads(pickle.dumps(symbolic)) is symbolic
    assert_same(pickle.loads(pickle.dumps(jit(local)))(a), local(a))
    assert_same(pickle.loads(pickle.dumps(jit(product_program().to_sdfg())))(a, a.T), a @ a.T)


def test_many_sizes_keep_few_prepared_calls():
    function = jit(product_program())
    for size in range(1, 600):
        assert function(np.ones((1, size)), np.ones((size, 1))) == size
    assert (len(function._calls), binaries(function)) == (512, 1)


def test_arrays_of_other_libraries_come_through_dlpack():
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    a, out = random(3, 3), np.zeros((3, 3))
    multiply(Foreign(a), a, Foreign(out))
    assert_same(out, a @ a)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_pytorch(device):
    torch = pytest.importorskip("torch")

    @jit
    def gram(a):
        return a @ a.T, a[0] @ a[1]

    for dtype in (torch.float32, torch.bfloat16):
        a = torch.arange(12, device=device).reshape(3, 4).to(dtype) % 5
        matrix, number = gram(a)
        assert matrix.device == a.device and torch.equal(matrix, a @ a.T) and torch.equal(number, a[0] @ a[1])
    with pytest.raises(TypeError, match="detach"):
        gram(a.requires_grad_())


def test_the_cache_is_not_in_the_working_directory(tmp_path):
    assert_same(multiply(*(np.ones((2, 2), ml_dtypes.bfloat16) for _ in range(3))), None)
    assert cache.entries() and not list(tmp_path.iterdir())


@pytest.mark.gpu
def test_arguments_on_two_devices():
    import cupy

    with pytest.raises(ValueError, match="a is on GPU 0, b is on the host"):
        symbolic(cupy.ones((2, 2)), np.ones((2, 2)))
    with change_default(blas, "OpenBLAS"), pytest.raises(ValueError, match="cannot access"):
        symbolic(cupy.ones((2, 2)), cupy.ones((2, 2)))


def test_a_first_build_shows_progress_on_a_terminal(tmp_path):
    script = "from libnodes.build import cache\n"
    script += "def build(folder):\n    (folder / 'x').write_text('x')\n    return folder / 'x'\n"
    script += "cache.fetch('0' * 16, '1' * 16, build, 'my_function')"
    ours, theirs = os.openpty()
    environment = {**os.environ, "LIBNODES_CACHE_DIR": str(tmp_path), "TERM": "xterm"}
    subprocess.run([sys.executable, "-c", script], stderr=theirs, env=environment, check=True)
    assert b"compiling my_function" in os.read(ours, 4096)


def test_a_call_like_the_last_is_still_checked():
    """The binary compares the arguments itself, so each difference must return control to Python."""

    def multiply(a, b, out, transposed=False):
        out[:] = (a.T if transposed else a) @ b

    compiled = jit(multiply)
    a, b = np.arange(32.0).reshape(2, 4, 4)
    frozen, shared = np.zeros((4, 4)), a.copy()
    frozen.flags.writeable = False
    others = [(a.T, b), (a, b, True), (a.astype(">f8"), b), (a.view(np.int64), b), (a.tolist(), b)]
    for x, y, *rest in others:
        out = np.empty((4, 4))
        compiled(a, b, out), compiled(a, b, out), compiled(x, y, out, *rest)
        np.testing.assert_allclose(out, (np.transpose(x) if rest else x) @ y)
    compiled(a, b, out), compiled(shared, b, shared)
    np.testing.assert_array_equal(shared, a @ b)
    with pytest.raises(ValueError, match="read-only"):
        compiled(a, b, out), compiled(a, b, frozen)
    with pytest.raises(ValueError):
        compiled(a, b, out), compiled(a[:3], b, out)


def test_a_signal_during_a_selection_raises_its_exception():
    def three(a):
        return a[a > 0.999], a[a > 0.5], a[a > 0.1]

    def interrupt(*_):
        raise KeyboardInterrupt

    compiled, a = jit(three), np.random.default_rng(0).random(1_000_000)
    compiled(a)
    before = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        for _ in range(5):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.001)
                for _ in range(1_000):
                    compiled(a)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    np.testing.assert_equal(compiled(a), three(a))
