"""The native kernels of attention through jit: ragged sizes, the threads, skipped tiles, and memory."""

import itertools
import subprocess

import dace
import numpy as np
import pytest
from support import attention_scores, attentions
from support.oracle import agree
from support.processes import run_python

from libnodes import attention, change_default, explain, jit

B, G, N, M, D, E = map(dace.symbol, "BGNMDE")
f32 = dace.float32


@pytest.fixture(autouse=True)
def _native():
    with change_default(attention, "native", strict=True):
        yield


def windowed(q: f32[B, G, N, D], k: f32[B, 1, M, D], v: f32[B, 1, M, E], before: int, after: int, fill: f32):
    gap = np.arange(k.shape[2]) - np.arange(q.shape[2])[:, None]
    replaced = np.where((gap >= -before) & (gap <= after), q @ k.mT * 0.3, fill)
    added = q @ k.mT / np.sqrt(9) + np.where(gap <= after, 0, -np.inf)
    terms = [np.exp(x - x.max(-1, keepdims=True)) for x in (replaced, added)]
    return [(x / x.sum(-1, keepdims=True) @ v).astype(np.float32) for x in terms]


def ragged_calls():
    """Few rows and many, one matrix whose keys the threads share, and empty axes."""
    rng = np.random.default_rng(0)
    sizes = [(2, 3, 1, 200, 16, 24), (1, 20, 2, 97, 7, 70), (1, 1, 1, 5000, 40, 9), (1, 1, 17, 3000, 8, 8)]
    sizes += [(3, 1, 50, 1, 3, 1), (1, 2, 401, 290, 128, 13), (40, 2, 7, 30, 5, 8), (1, 1, 20, 30, 0, 4)]
    sizes += [(0, 2, 9, 9, 4, 4), (2, 2, 0, 9, 4, 4), (2, 2, 9, 9, 4, 0), (2, 2, 9, 0, 4, 4)]
    for b, g, n, m, d, e in sizes:
        # The first rows are wholly hidden, and then the fill is too near the scores to leave a tile out.
        for turn, (before, after, fill) in enumerate([(30, 5, -np.inf), (2**62, -3, -1e9), (9, 2000, -3)] * 2):
            q, k, v = (rng.standard_normal(x, np.float32) for x in ((b, g, n, d), (b, 1, m, d), (b, 1, m, e)))
            if turn > 2 and k.size and v.size:
                k[0, 0, -1, 0], v[-1, 0, -1, 0], v[-1, 0, m // 2, -1] = np.nan, np.nan, np.nan
            yield q, k, v, before, after, np.float32(fill)


def test_ragged_sizes_and_special_values():
    calls = list(ragged_calls())
    assert [row.node for row in explain(windowed, *calls[0])].count("Attention") == 2
    agree(windowed, *calls)


def test_values_whose_sum_would_overflow():
    @jit
    def both(q: f32[B, 1, G, N, D], k: f32[B, 1, 1, M, D], v: f32[B, 1, 1, M, D]):
        return attention_scores.causal(q, k, v), attention_scores.full(q, k, v)

    for sizes, choice in itertools.product([(100, 130), (1, 5000)], (0, 1)):
        function = (attention_scores.causal, attention_scores.full)[choice]
        operands = attention_scores.drawn(np, np.float32, *sizes, 20, (1, 1, 2))
        attention_scores.assert_takes_huge_values(function, lambda at=choice, **x: both(**x)[at], operands)


@pytest.mark.parametrize("seeds", [range(200, 204), pytest.param(range(204, 214), marks=pytest.mark.extended)])
def test_random_programs(seeds):
    for function, arguments in map(attentions.drawn, seeds):
        attentions.check(function, arguments, jit(function)(*arguments))


def test_a_long_sequence_takes_little_memory(tmp_path):
    """Its scores would take 16 GiB. The window is narrow, so that nearly all tiles are left out."""
    script = """if True:
        import resource, numpy as np, libnodes

        @libnodes.jit
        def local(q, k, v):
            hidden = ~np.triu(np.tril(np.ones((len(q), len(k)), bool)), -3)
            scores = np.where(hidden, -np.inf, q @ k.T)
            terms = np.exp(scores - scores.max(1, keepdims=True))
            return terms / terms.sum(1, keepdims=True) @ v

        resource.setrlimit(resource.RLIMIT_DATA, (8 << 30, -1))
        v = np.arange(65536, dtype=np.float32)[:, None].repeat(8, 1)
        assert np.allclose(local(0 * v, v, v)[3:], v[3:] - 1.5)
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1 << 20
    """
    (path := tmp_path / "long_sequence.py").write_text(script)
    run_python(str(path))


@pytest.mark.extended
@pytest.mark.optimised
def test_the_kernels_are_clean_under_the_sanitizers(request):
    names = ("libasan.so", "libstdc++.so")
    preloaded = [subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip() for name in names]
    script = """if True:
        from test_native_attention import *
        from libnodes import testing

        attention.default_implementation = "native"
        test_ragged_sizes_and_special_values()
        testing.assert_conforms("native", testing.attention_cases(["float16"])[6::17])
    """
    run_python(
        *("-c", script),
        PYTHONPATH=f"{request.config.rootpath / 'tests'}:{request.path.parent}",
        LD_PRELOAD=" ".join(preloaded),
        ASAN_OPTIONS="detect_leaks=0",
        DACE_compiler_build_type="None",
        DACE_compiler_cpu_args="-march=native -O1 -fsanitize=address,undefined -fno-sanitize-recover=all",
    )
