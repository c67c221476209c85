"""Bad input raises NumPy's kind of exception, with the source line, and changes nothing."""

import inspect

import dace
import numpy as np
import pytest
from support.arrays import random
from support.graphs import K, M, N, graph_of, product_program

from libnodes import blas, change_default

B, C, L = (dace.symbol(name) for name in "BCL")
f64 = dace.float64

BAD_EXPRESSIONS = [
    "a @ a",
    "a @ 2.0",
    "a[:, :1] @ b",
    "s @ np.ones((3, 4, 5))",
    "np.matmul(a, b, out=a)",
    "np.matmul(a, b, out=whole)",
    "np.matmul(a[:1], b, out=c)",
    "np.matmul(a, b, dtype=np.int64)",
    "np.dot(a, v[:1])",
    "np.dot(a, b, whole)",
    "np.dot(a)",
    "np.inner(a, b)",
    "np.vdot(a, b)",
    "np.vecdot(a, v[:1])",
    "np.matvec(v, v)",
    "np.outer(v, v, out=c)",
    "np.tensordot(a, b, 2)",
    "np.tensordot(a, b, ([0, 1], [0]))",
    "np.trace(v)",
    "np.trace(a, 0, 1, 2)",
    "np.linalg.multi_dot([a, s, b])",
    "np.linalg.multi_dot([a, a, b])",
    "np.linalg.multi_dot([a])",
    "np.einsum('ij,ij', a, b)",
    "np.einsum('ii', a)",
    "np.einsum('ii', a[:1])",
    "np.einsum('ijk', a)",
    "np.einsum('ij->ik', a)",
    "np.einsum('ij->ii', a)",
    "np.einsum('i;j', a)",
    "np.einsum('...j->j', a)",
    "np.einsum('ij,jk', a)",
    "np.einsum('ij,jk', a, b, out=s)",
    "np.einsum('ij,jk', a, b, out=whole)",
    "np.einsum('ij,jk', a, b, dtype=np.float32)",
    "np.einsum(a, [0, 52])",
    "v.mT @ b",
    "np.swapaxes(a, 0, 2) @ b",
    "np.moveaxis(a, 0, -3) @ b",
    "np.transpose(s, (0, 1)) @ b",
    "a[3] @ b",
]


@pytest.mark.parametrize(
    "line",
    [
        *(f"return {text}" for text in BAD_EXPRESSIONS),
        "a @= b",
        "a @= v",
        "a[:] = a @ b",
        "a += a @ b",
        "whole += a @ b",
        "return a.reshape(5, -1)",
    ],
)
def test_errors_of_fixed_shapes_are_those_of_numpy(line, tmp_path):
    path, scope = tmp_path / "bad.py", {"np": np, "__name__": "bad"}
    path.write_text(f"def bad(a, b, c, s, v, whole):\n    {line}\n")
    exec(compile(path.read_text(), path, "exec"), scope)
    arguments = [random(3, 4), random(4, 5), random(3, 5), random(2, 3, 4), random(4), np.ones((3, 5), int)]
    with pytest.raises((ValueError, TypeError, IndexError)) as expected:
        scope["bad"](*arguments)
    kind = next(cls for cls in type(expected.value).__mro__ if not cls.__name__.startswith(("_", "UFunc")))
    with change_default(blas, "auto"), pytest.raises(kind, match=r"bad\.py:2: "):
        dace.program(scope["bad"]).to_sdfg(*arguments)


def line_of(program, text):
    lines, first = inspect.getsourcelines(program.f)
    return rf"test_errors\.py:{first + next(i for i, line in enumerate(lines) if text in line)}: "


def compiled(program, target):
    with change_default(blas, target[0]):
        sdfg = program.to_sdfg()
        if target[1]:
            sdfg.apply_gpu_transformations()
        return sdfg.compile()


def test_shapes_that_do_not_fit_at_run_time(target):
    @dace.program
    def adds(a: f64[B, M, K], b: f64[C, L, N], c: f64[B, M, N]):
        c[:] = a @ b
        c += 1

    def call(a, b):
        c = np.zeros((*a.shape[:2], b.shape[2]))
        try:
            binary(a=a, b=b, c=c, **dict(zip("BMKCLN", a.shape + b.shape)))
        except ValueError:
            assert not c.any()
            raise
        np.testing.assert_allclose(c, a @ b + 1)

    binary = compiled(adds, target)
    for shape, sizes in (((2, 7, 5), "7, but must match 4"), ((2, 1, 5), "1, but must"), ((3, 4, 5), "2, but must")):
        with pytest.raises(ValueError, match=line_of(adds, "@ b") + f".*size {sizes}"):
            call(random(2, 3, 4), random(*shape))
    call(random(2, 3, 4), random(1, 4, 5))


def test_shapes_that_do_not_fit_inside_a_map(target):
    @dace.program
    def mapped(a: f64[B, 3, K], b: f64[C, L, 5], c: f64[3, 5]):
        for j in dace.map[0:B]:
            c += a[j] @ b[j]

    binary, c = compiled(mapped, target), np.zeros((3, 5))
    with pytest.raises(ValueError, match=line_of(mapped, "@ b")):
        binary(a=random(4, 3, 2), b=random(4, 6, 5), c=c, B=4, K=2, C=4, L=6)
    with pytest.raises(IndexError, match=line_of(mapped, "@ b") + ".*3 to 3 are out of bounds"):
        binary(a=random(4, 3, 2), b=random(3, 2, 5), c=c, B=4, K=2, C=3, L=2)
    assert not c.any()


@pytest.mark.parametrize("name", ["pure", "OpenBLAS"])
def test_a_product_that_does_not_run_is_not_checked(name):
    @dace.program
    def guarded(a: f64[B, 3, K], b: f64[L, 5], c: f64[B, 3, 5]):
        for j in dace.map[0:B]:
            if j >= 2:
                c[j] = a[j] @ b

    binary, c = compiled(guarded, (name, False)), np.zeros((4, 3, 5))
    binary(a=random(2, 3, 2), b=random(6, 5), c=c, B=2, K=2, L=6)
    with pytest.raises(ValueError, match=line_of(guarded, "@ b")):
        binary(a=random(4, 3, 2), b=random(6, 5), c=c, B=4, K=2, L=6)
    assert not c.any()
    binary(a=random(4, 3, 6), b=random(6, 5), c=c, B=4, K=6, L=6)
    np.testing.assert_allclose(c[2:], random(4, 3, 6)[2:] @ random(6, 5))


@pytest.mark.parametrize(
    ("a", "error", "message"),
    [
        (random(3, 5), ValueError, r"which is \(5, 5\)"),
        (random(4), ValueError, "declared as"),
        (random(3, 4).astype(np.float32), TypeError, "float32"),
        (np.asfortranarray(random(3, 4)), ValueError, "laid out"),
    ],
)
def test_arguments_that_contradict_their_annotations(a, error, message):
    with change_default(blas, "pure"), pytest.raises(error, match=rf"graphs\.py:\d+: argument .*{message}"):
        product_program()(a, random(4, 5))


def test_empty_arguments_give_their_sizes():
    with change_default(blas, "OpenBLAS"):
        np.testing.assert_array_equal(product_program()(np.empty((3, 0)), np.empty((0, 5))), np.zeros((3, 5)))


def test_running_out_of_scratch_memory(implementation):
    """Strides of zero make an operand that is too large to copy."""
    if implementation in ("pure", "native", "CUDA", "HIP"):
        pytest.skip(f"{implementation} copies nothing")
    on_gpu = blas.expansions()[implementation].memory == "gpu"
    xp = pytest.importorskip("cupy") if on_gpu else np
    sdfg = graph_of(blas.Einsum("huge", "ij,ij->"), {"_a": (N, N), "_b": (N, N)}, {"_c": (1,)})
    for array in sdfg.arrays.values():
        array.strides = [0] * len(array.shape) if len(array.shape) > 1 else array.strides
        array.storage = dace.StorageType.GPU_Global if on_gpu else array.storage
    with change_default(blas, implementation):
        binary, c = sdfg.compile(), xp.zeros(1)
    with pytest.raises(MemoryError, match="Einsum 'huge'"):
        binary(a=xp.ones(1), b=xp.ones(1), c=c, N=1 << 25)
    binary(a=xp.ones(1), b=xp.ones(1), c=c, N=3)
    assert c[0] == 9
