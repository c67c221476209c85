"""The nodes of `fft` against NumPy: the matrix, lengths that reach each path, programs, and threads."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import dace
import numpy as np
import pytest
from support.arrays import noise
from support.backends import need, paired, targets
from support.graphs import graph_of
from support.oracle import agree, assert_same

from libnodes import change_default, explain, fft, jit, lift, tune
from libnodes.testing import assert_conforms, assert_used_environment, fft_cases

K, M, N = (dace.symbol(name) for name in "KMN")
f32, f64, c128 = dace.float32, dace.float64, dace.complex128
EXPANSIONS = fft.expansions()


@pytest.fixture(params=paired(targets(EXPANSIONS)))
def backend(request):
    need(request.param[0], fft)
    return request.param


@pytest.fixture
def run(backend):
    name, on_gpu = backend
    xp = pytest.importorskip("cupy") if on_gpu else np

    def call(compiled, *arrays):
        with change_default(fft, name, strict=True):
            return compiled(*map(xp.asarray, arrays))

    return call


def host(array):
    return array.get() if hasattr(array, "get") else array


@pytest.mark.long
def test_matrix(backend, every_cell):
    """The steps have no factor in common with the numbers of problems, layouts and types."""
    name, on_gpu = backend
    step = 1 if every_cell else {"pure": 101, "cuFFT": 11}.get(name, 29)
    assert_conforms(name, fft_cases()[list(EXPANSIONS).index(name) % step :: step], gpu=on_gpu)


@jit
def every_node(x: f64[K, N], z: c128[K, N], columns: f32[N, K]):
    n = x.shape[1]
    along = np.fft.fft(z), np.fft.ifft(x), np.fft.rfft(x), np.fft.irfft(z, n)
    return *along, np.fft.irfft2(np.fft.rfft2(columns, axes=(1, 0)) * 1j + columns[:1], (len(x), n), (1, 0))


def operands(count, n):
    return noise(count, n), noise(count, n, dtype=complex), noise(n, count).astype(np.float32)


@pytest.mark.optimised
def test_lengths_that_take_each_path_are_as_accurate_as_numpys(run, backend):
    """Each radix and Bluestein's algorithm; full and ragged vectors; one line at a time; and threads."""
    lengths = [*range(1, 20), 32, 49, 59, 61, 67, 2 * 67, 121, 128, 360, 1009, 1024, 2 * 1031, 67 * 71]
    sizes = [*itertools.product((1, 2, 19), lengths), (300, 256), (21, 1000), (1, 3**9), (3, 2**16), (1, 2 * 20_011)]
    for size in sizes[:: 3 if backend[0] in ("pure", "cuFFT") else 1]:
        arrays = operands(*size)
        exact = every_node.f(*(array.astype(np.result_type(array, np.longdouble)) for array in arrays))
        for got, wanted in zip(map(host, run(every_node, *arrays)), exact, strict=True):
            error = np.linalg.norm(got - wanted) / np.linalg.norm(wanted) / np.finfo(got.dtype).eps
            assert got.shape == wanted.shape and error < (5 if backend[0] == "native" else 12), size


def test_special_values_stay_in_their_lines(run):
    for count, n in [(9, 8), (9, 7), (3, 67), (2, 4096), (2, 1009), (3, 243), (3, 262), (6, 39), (6, 75), (6, 78)]:
        x, z, columns = operands(count, n)
        x[0, 1] = z[0, 1] = np.nan
        x[1] *= 1e-300
        z[1] *= 1e300
        for got, wanted in zip(map(host, run(every_node, x, z, columns)[:4]), every_node.f(x, z, columns)):
            assert np.isnan(got[0, 0])
            for line in range(1, count):
                assert_same(got[line], wanted[line], 1e-13)


def test_irfft_ignores_the_imaginary_parts_that_a_real_signal_cannot_have(run):
    for count, n in [(9, 8), (9, 7), (1, 4096), (1, 3**7)]:
        x, z, columns = operands(count, n)
        z.imag[:, [0, n // 2 * (n % 2 == 0)]] = np.nan
        assert_same(run(every_node, x, z, columns)[3], np.fft.irfft(z, n))


def test_an_empty_line_raises(run):
    with pytest.raises(ValueError, match=r"data points \(0\)"):
        run(every_node, *operands(3, 0))


def test_plans_are_safe_among_threads_while_the_cache_drops_them(run, backend):
    if backend[0] == "pure":
        pytest.skip("it has no plans")

    def work(first):
        for n in range(first, 400, 7):
            arrays = operands(2, n)
            assert_same(run(every_node, *arrays), every_node.f(*arrays))

    run(every_node, *operands(2, 5))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [1, 1, 2, 3]))


@pytest.mark.extended
def test_a_plain_program_with_transforms_in_a_map(backend):
    @dace.program
    def program(x: f64[K, N], z: c128[K, N], whole: dace.int32[6, 5], out: f64[K, N]):
        for k in dace.map[0:K]:
            out[k] = np.fft.irfft(np.fft.rfft(x[k]), N)
        z[:] = np.fft.fftshift(np.fft.fft(z, axis=0, norm="ortho"))
        return np.fft.ifft2(whole[::2], (4, 3)) * np.fft.fftfreq(3)

    name, on_gpu = backend
    if on_gpu:
        pytest.skip("its arrays are on the host")
    x, z, whole, out = (
        noise(50, 21),
        noise(50, 21, dtype=complex),
        np.arange(30, dtype=np.int32).reshape(6, 5),
        noise(50, 21),
    )
    wanted = (
        np.fft.ifft2(whole[::2], (4, 3)) * np.fft.fftfreq(3),
        x,
        np.fft.fftshift(np.fft.fft(z, axis=0, norm="ortho")),
    )
    with change_default(fft, name, strict=True):
        compiled = program.to_sdfg().compile()
    assert_used_environment(compiled.sdfg, name)
    assert_same((compiled(x=x, z=z, whole=whole.copy(), out=out, K=50, N=21), out, z), wanted)


def test_spellings(xp):
    def spellings(a, z, out, n):
        np.fft.fft2(a, out=out[::-1])
        np.fft.ifft(z, axis=0, out=z)
        rows = np.zeros_like(z)
        for i in range(len(a)):
            rows[i] = np.fft.fft(a[i] * np.fft.fftfreq(a.shape[1]))
        found = np.fft.hfft(z.T, n), np.fft.ihfft(a[::-1, 1:]), np.fft.fftn(a[None, None], axes=(0, 3, 2, 1, 3))
        return *found, rows, np.fft.rfft(a[a > 0]), np.fft.fft(a[:0]), np.fft.ifft(np.broadcast_to(a[0, 0], (5, 3)))

    agree(spellings, (noise(6, 10), noise(6, 10, dtype=complex), noise(6, 10, dtype=complex), 15), xp=xp)


def test_daces_transforms_are_lifted():
    @dace.program
    def theirs(x: f64[N], z: c128[12]):
        return np.fft.fft(x), np.fft.fft(x, norm="ortho"), np.fft.ifft(z), np.fft.ifft(z, norm="ortho")

    sdfg, x, z = theirs.to_sdfg(), noise(9), noise(12, dtype=complex)
    assert lift(sdfg) == 4
    assert {(row.node, row.implementation) for row in explain(sdfg)} == {("FFT", "native"), ("IFFT", "native")}
    sdfg.save("lifted.sdfg")
    assert_same(tuple(dace.SDFG.from_file("lifted.sdfg")(x=x, z=z, N=9)), theirs.f(x, z))

    sdfg = theirs.to_sdfg()
    next(node for node, _ in sdfg.all_nodes_recursive() if hasattr(node, "factor")).factor = 3
    assert lift(sdfg) == 3


@pytest.mark.parametrize(
    ("node", "shapes", "dtype", "error", "message"),
    [
        (fft.FFT("f", (0, 0)), [(4, 4), (4, 4)], c128, ValueError, "repeated axis"),
        (fft.FFT("f", range(4)), [(2,) * 4] * 2, c128, ValueError, "1 to 3 axes"),
        (fft.FFT("f", norm="none"), [(4,), (4,)], c128, ValueError, "the norm"),
        (fft.FFT("f"), [(4,), (5,)], c128, ValueError, "must match 4"),
        (fft.FFT("f"), [(4,), (4,)], f64, TypeError, "must have complex128"),
        (fft.RFFT("f"), [(4,), (3,)], c128, TypeError, "one of float32, float64"),
        (fft.IRFFT("f"), [(4,), (8,)], c128, ValueError, "must match 5"),
    ],
)
def test_unfit_operands_are_refused(node, shapes, dtype, error, message):
    with pytest.raises(error, match=message):
        graph_of(node, {"_a": shapes[0]}, {"_c": shapes[1]}, dtype).expand_library_nodes()


@pytest.mark.extended
def test_tune():
    sdfg = graph_of(fft.IFFT("f", (0, 1)), {"_a": (64, 48)}, {"_c": (64, 48)}, c128)
    tune(sdfg)
    (node,) = (node for node, _ in sdfg.all_nodes_recursive() if isinstance(node, fft.IFFT))
    assert "native" in node.tuning["seconds"] and not node.tuning["faults"]


def test_a_power_spectrum_takes_no_square_root(xp):
    def power(z, single):
        size = np.abs(z)
        return np.abs(single) ** 2, np.square(size) + size

    parts = np.array([0, -3, 4, 1e-30, 1e19, 1e30, 1e200, np.inf, -np.inf, np.nan])
    z = np.stack(np.meshgrid(parts, parts), -1).view(complex).ravel()
    with np.errstate(all="ignore"):
        arrays = z, z.astype(np.complex64)
        for got, wanted in zip(jit(power)(*map(xp.asarray, arrays)), power(*arrays), strict=True):
            np.testing.assert_allclose(host(got), wanted, rtol=4 * np.finfo(wanted.dtype).eps)


def test_a_loop_of_transforms_becomes_one_node(on_ir):
    def frames(signal, window):
        result = np.empty((40, 33), complex)
        for i in range(40):
            result[i] = np.fft.rfft(signal[16 * i : 16 * i + 64] * window)
        return result

    arrays = noise(700), noise(64)
    assert [row.shapes for row in explain(jit(frames), *arrays) if row.node == "RFFT"] == [[(40, 64), (40, 33)]]
    agree(frames, arrays, run=on_ir)


def test_a_plain_program_takes_scipys_transforms():
    scipy_fft = pytest.importorskip("scipy.fft")
    irfft = scipy_fft.irfft

    @dace.program
    def program(a: f32[N, 6]):
        return scipy_fft.rfft2(a, norm="ortho"), irfft(a, 5), scipy_fft.fftshift(a)

    with change_default(fft, "auto"):
        sdfg = program.to_sdfg()
    assert not sdfg.callback_mapping and {"RFFT", "IRFFT"} <= {row.node for row in explain(sdfg)}
    assert_same(tuple(sdfg(a=(a := noise(5, 6).astype(np.float32)), N=5)), program.f(a))
