"""The functions of numpy.fft and scipy.fft, on the ir."""

import numpy as np
import pytest
from support.oracle import agree
from support.spelling_cases import SETTINGS, Setting, cases, check

from libnodes.interpreter.emulation import emulate

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@cases("""
    np.fft.fft(v), np.fft.ifft(a), np.fft.fft(t, axis=1), np.fft.fft(a, 7, 0), np.fft.ifft(v, n), np.fft.fft([1, n])
    np.fft.rfft(a), np.fft.rfft(t, 7, 1), np.fft.rfft(v, n + 1), np.fft.ihfft(a), np.fft.ihfft(a, 5, 0)
    np.fft.irfft(a), np.fft.irfft(t, 7), np.fft.irfft(v, n + 1), np.fft.irfft(v, 1), np.fft.hfft(a), np.fft.hfft(a, 9)
    [f(v, 6, norm=norm) for f in (np.fft.fft, np.fft.ifft, np.fft.ihfft) for norm in ("ortho", "forward", "backward")]
    [f(v, norm=norm) for f in (np.fft.irfft, np.fft.hfft) for norm in ("ortho", "forward", "backward")]
    np.fft.fft2(t), np.fft.ifft2(a, (5, 2)), np.fft.fftn(t, norm="ortho"), np.fft.ifftn(t, (n, back), (0, 2))
    np.fft.rfft2(t), np.fft.rfftn(t, (3, 7), (2, 0)), np.fft.rfftn(t[None], norm="forward"), np.fft.rfftn(t, (2, 6))
    np.fft.irfft2(t), np.fft.irfftn(t, (3, 5), (1, 2)), np.fft.irfftn(t[None]), np.fft.irfftn(a, (-1, -1), (0, 1))
    np.fft.fftn(a, axes=(0, 0, 1)), np.fft.ifftn(a, (2, 5), (1, 1)), np.fft.fftn(a, (None, 6), (1, 1))
    np.fft.rfftn(a, axes=(1, 1)), np.fft.irfftn(a, axes=(1, 0, 1)), np.fft.irfftn(a, (3, None), (0, 1))
    np.fft.fftn(a, axes=()), np.fft.fftn(z)
    np.fft.fft(v[keep], 3), np.fft.irfft(np.fft.rfft(a.real, at[0] + 4), at[0] + 4), np.fft.fft(mask)
    np.fft.fft(v[keep])
    np.fft.fft(np.broadcast_to(v, (2, len(v))).T), np.fft.ifft(a.imag[::-1, ::-1])
    np.fft.fft(v, 0)
    np.fft.fft(v, back)
    np.fft.fft(v, x)
    np.fft.fft(z)
    np.fft.fft(a, axis=2)
    np.fft.irfft(v[:1])
    np.fft.fft(v, norm="none")
    np.fft.fft2(v)
    np.fft.fftn(a, 3)
    np.fft.fftn(a, axes=1)
    np.fft.fftn(a, (2, 3), (0,))
    np.fft.fftn(a, (2, 0), (0, 1))
    np.fft.rfftn(a, axes=())
""")
def test_transforms(case):
    check(case)


@cases("""
    c = a * 1j; np.fft.fft(a, out=c) is c, c
    c = a * 1j; np.fft.ifft(c, axis=0, out=c)
    c = a * 1j; np.fft.fft(c[:, ::-1], out=c)
    c = np.zeros(a.shape, np.complex64); np.fft.fftn(a, out=c), c
    c = a * 1j; np.fft.fft(a[:1], out=c)
    c = a * 1j; np.fft.ifft2(a, out=c), c
    c = np.zeros((len(a), 3), complex); np.fft.rfftn(a.real, (len(a), 4), (0, 1), out=c), np.fft.ihfft(a.real, 5, out=c)
    c = np.zeros((5, 6)); np.fft.irfftn(a, (5, 6), (0, 1), out=c), np.fft.irfft2(b, (5, 6), out=c), c
    c = np.zeros(6); np.fft.hfft(v, 6, out=c), c
    np.fft.fftn(a, (7, 7), (0, 1), out=np.zeros((7, 7), complex))
    np.fft.fft(v, out=np.zeros(9, complex))
    np.fft.fft(v, out=a * 1j)
    np.fft.fft(v, out=np.zeros(len(v)))
""")
def test_out(case):
    check(case, SETTINGS[:4], tolerance=1e-5)


@cases("""
    np.fft.fftfreq(len(v)), np.fft.fftfreq(5, x), np.fft.fftfreq(n, d=np.float32(0.1)), np.fft.fftfreq(len(u), u)
    np.fft.rfftfreq(len(v)), np.fft.rfftfreq(5, x), np.fft.rfftfreq(n, 3), np.fft.rfftfreq(back), np.fft.rfftfreq(-3)
    np.fft.fftfreq(back)
    np.fft.fftfreq(x)
    np.fft.fftfreq(n, 0)
    np.fft.fftfreq(n, device="gpu")
    np.fft.fftshift(t), np.fft.ifftshift(t), np.fft.fftshift(a, 0), np.fft.ifftshift(t, (1, -1, 1))
    np.fft.fftshift([1, n, 3])
    np.fft.fftshift(a, 2)
""")
def test_frequencies(case):
    check(case)


def test_halves_are_transformed_in_single_precision():
    check("np.fft.fft(a), np.fft.irfft(a), np.fft.hfft(v), np.fft.irfft2(a)", [Setting("float16")], tolerance=2e-3)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float64", "complex64"])
def test_scipy(dtype):
    fft = pytest.importorskip("scipy.fft")
    functions = [
        lambda t: (fft.fft(t, 5, 1, "ortho", workers=-1), fft.ifft(x=t), fft.irfft(t), fft.hfft(t, 5, norm="forward")),
        lambda t: (fft.rfft(t, 7), fft.ihfft(t), fft.rfft2(t), fft.rfftn(t, 5), fft.ihfftn(t), fft.ihfft2(t, (2, 7))),
        lambda t: (fft.fft2(t), fft.ifftn(t, axes=1), fft.irfft2(t, (-1, 5)), fft.hfftn(t), fft.fftn(t, axes=())),
        lambda t: (fft.fftshift(t), fft.ifftshift(t, 1), fft.fftfreq(5, 0.1), fft.rfftfreq(fft.next_fast_len(13))),
        lambda t: fft.fftn(t, axes=(0, 0)),
        lambda t: fft.fftn(t, axes=3),
        lambda t: fft.fftn(t, (None, 2)),
        lambda t: fft.rfftn(t.real, axes=()),
        lambda t: fft.fft(t, workers=0),
        lambda t: fft.fft(t, plan=1),
    ]
    values = np.random.default_rng(0).normal(0, 9, (2, 3, 4)) * (1 + 2j if dtype == "complex64" else 1)
    for function in functions:
        agree(function, (values.astype(dtype),), run=emulate)
