"""NumPy's spellings, indices and views in a plain `dace.program`. Builds are slow, so each program has many cases."""

import textwrap
import warnings

import dace
import numpy as np
import pytest
from dace.transformation.auto.auto_optimize import auto_optimize
from support.marks import extended_after
from support.oracle import assert_same

from libnodes import blas, change_default, explain, primitives
from libnodes.compat.parser.arguments import symbol_values

K, M, N = (dace.symbol(name) for name in "KMN")
FIXED = "a, q, v, z, at, m"
SYMBOLIC = "a: f64[M, N], q: f64[N, N], v: f64[N], z: dace.complex128[M, N], at: dace.int64[3], m: dace.bool_[M, N]"

EXPRESSIONS = {
    "views": """
        a.T; a[::-1]; a[1:, ::-2]; a[:, 1:2]; a[None, 1]; a[..., None]; a.T[1:].T; np.flip(a, 1)[0]; a[0, ::2] + 1
        np.expand_dims(v, 0); np.swapaxes(a[None], 0, 2); a.reshape(-1); a.T.ravel(); a[:, 1:].flatten(); a.T[1, 2]
        np.diagonal(q) * 2; np.diag(v); z.real; z.imag.T; np.broadcast_to(v, (2, v.shape[0])); np.rot90(a)
        z.conj().T; z.conj()[0] * 2; np.conj(z).sum(0); np.where(m, z.conj(), 0); v[1:] - v[::-1][:-1]
    """,
    "indices": """
        a[at]; a[:, at]; a[at, at]; a[[0]]; a[[1, -1], 1:]; a[np.ix_(at, at)]; np.take(v, at); a.T[at]
        np.take_along_axis(a, np.argsort(a, axis=1), 1); a[m].sum(); (a[m] * z[m]).sum(); a[m[:, 0]].sum(0)
        a[m][0]; a[m][1:99].sum(); np.nonzero(m)[1].sum(); np.extract(m, a).max(); a[np.nonzero(m)].sum()
    """,
    "reductions": """
        a.sum(); a.max(0); np.argmin(a.T, axis=0); a.mean(1, keepdims=True); m.any(1); np.count_nonzero(m)
        a.cumsum(); np.maximum.accumulate(a, axis=1); np.add.reduce(a); np.sort(a[::-1]); a.var(0); np.std(v)
        np.linalg.norm(a, axis=1); np.trace(q); np.nansum(a); np.average(a, 1, v); np.searchsorted(np.sort(v), a)
    """,
    "others": """
        np.where(m, a, 0); np.tril(q); np.eye(v.shape[0]); np.full_like(at, 7); a.astype('float32'); np.arange(len(v))
        np.concatenate([a, q]); np.stack([v]); np.stack([v, np.cumsum(v)], 1); np.array([[1, v[0]], [0, 1]])
        np.roll(v, 2); np.tile(v, 2); np.pad(a, 1); np.diff(a); np.round(a, 1); a.clip(0, 0.5); np.linspace(0, 1, 5)
        np.sign(a); np.floor(at); np.isclose(a, 0); np.zeros(3, dtype=bool); np.zeros_like(v) + np.finfo(v.dtype).eps
        np.full(2, v.shape[0] ** -0.5); np.meshgrid(v, at)[1]; np.linalg.solve(q, v); np.outer(v, at); a @ q.T
        np.arange(1, len(v)) + v[1:]; np.diagonal(q, 1) * v[1:]; np.fft.fft(at); np.split(at, 3)[1] + 1
    """,
}

STATEMENTS = """
    a[::-1, 0] = v[0]
    a[at] += 1
    a[[0, 1]] = a[[1, 0]]
    v[at] = q[0, :3]
    np.add.at(v, at, 2.0)
    a[m] = 0
    z[m] = a[m] + 1
    t = q.T
    t[0] = v
    q[1, 2] = 5
    v += t[2]
    r = z.real
    r[0] = 3
    a.T[1][::-1] *= 2
    at[:] = v[:3] * 0.1
    np.fill_diagonal(q, 2)
    rows, columns = np.nonzero(m)
    found = np.where(m[0])
    v[0] = rows.sum() + columns.sum() + found[0].sum()
    np.cumsum(a, axis=0, out=a)
    v.sort()
    while np.max(v) > 1:
        v /= 2
    for i in range(1, 3):
        q[i, :i] = v[:i][::-1]
        if a[m].shape[0] > i:
            v[i] += np.sum(a[:i], axis=0)[i]
    return t + 0, r * 1
"""


def arguments(rows=4, columns=5):
    random = np.random.default_rng(1)
    a, q, v = (random.normal(size=shape) for shape in ((rows, columns), (columns, columns), columns))
    return [a, q, v, a[::-1] + 1j * a, np.array([2, -1, 0]), a > 0]


@pytest.fixture
def define(tmp_path):
    def function_of(parameters, body):
        path, scope = tmp_path / "plain.py", {"np": np, "dace": dace, "f64": dace.float64, "K": K, "M": M, "N": N}
        path.write_text(f"def plain({parameters}):\n{textwrap.indent(textwrap.dedent(body), '    ')}\n")
        exec(compile(path.read_text(), path, "exec"), scope | {"__name__": "plain"}, scope)
        return scope["plain"]

    return function_of


def parsed(function, *args):
    with change_default(blas, "pure"), change_default(primitives, "pure"), warnings.catch_warnings():
        warnings.filterwarnings("error", ".*callback.*")
        return dace.program(function).to_sdfg(*args)


def check(function, *calls, names=None):
    sdfg = parsed(function, *calls[0])
    compiled = sdfg.compile()
    for given in calls:
        theirs, named = [x.copy() for x in given], dict(zip(sdfg.arg_names, given))
        results, expected = compiled(**named, **symbol_values(sdfg, named)), function(*theirs)
        for name, got, wanted in zip(names or range(len(expected)), results, expected, strict=True):
            assert_same(got, np.atleast_1d(wanted), path=f"the result {name}")  # DaCe returns no scalars.
        assert_same(given, theirs, path="the arguments")


@pytest.mark.parametrize("parameters", extended_after(1, [SYMBOLIC, FIXED]), ids=["symbolic", "fixed"])
@pytest.mark.parametrize("kind", EXPRESSIONS)
def test_expressions(kind, parameters, define):
    texts = [text.strip() for line in EXPRESSIONS[kind].strip().splitlines() for text in line.split(";")]
    function = define(parameters, "return (\n" + "".join(f"    {text},\n" for text in texts) + ")")
    check(function, arguments(), *[arguments(3, 6)] * (parameters == SYMBOLIC), names=texts)


@pytest.mark.parametrize("parameters", [FIXED, SYMBOLIC], ids=["fixed", "symbolic"])
def test_statements(parameters, define):
    check(define(parameters, STATEMENTS), arguments())


def test_an_index_out_of_bounds_raises_before_anything_is_written(define):
    compiled, v = parsed(define("v, at", "v[at] = 1"), np.zeros(3), np.zeros(2, int)).compile(), np.zeros(3)
    with pytest.raises(IndexError, match=r"plain\.py:2: .*out of bounds"):
        compiled(v=v, at=np.array([0, 3]))
    assert not v.any()


def test_daces_additions_to_products():
    def additions(a: dace.float64[3, 4], b: dace.float64[4, 5], c: dace.float64[3, 5], total: dace.float64[1]):
        np.einsum("ik,kj->ij", a, b, output=c, alpha=2, beta=0.5)
        np.sum(a, out=total)
        return np.einsum("ik,kj", a, b, alpha=3), np.tensordot(a, b, ([1], [0]), out_axes=[1, 0])

    random = np.random.default_rng(0)
    a, b, c, total = random.random((3, 4)), random.random((4, 5)), np.ones((3, 5)), np.zeros(1)
    results = parsed(additions)(a=a, b=b, c=c, total=total)
    assert_same((*results, c, total[0]), (3 * a @ b, (a @ b).T, 2 * a @ b + 0.5, a.sum()))


@pytest.mark.parametrize(
    "line",
    ["q[:] = a.T @ a", "q -= a[::-1].T @ a", "np.matmul(a.T, a, out=q.T)", "q[0] = a.sum(0)", "z[:] = z.conj() @ q"],
)
def test_a_node_writes_its_target_without_a_temporary(line, define):
    sdfg = parsed(define(SYMBOLIC, line))
    assert len(explain(sdfg)) == 1
    assert not [name for name, data in sdfg.arrays.items() if data.transient and not isinstance(data, dace.data.View)]


@pytest.mark.parametrize(
    ("line", "error"),
    [("return a[m]", TypeError), ("return np.cumsum(a, axis=at[0])", NotImplementedError), ("a[9] = 0", IndexError)],
)
def test_refusals_name_the_line(line, error, define):
    with pytest.raises(error, match=r"plain\.py:2: "):
        parsed(define(FIXED, line), *arguments())


def test_temporaries_lie_on_the_gpu_with_their_operands(define):
    function = define("a: f64[M, N] @ dace.StorageType.GPU_Global", "return np.tril(a.T @ a), np.sum(a[a > 0])")
    arrays = [data for data in parsed(function).arrays.values() if isinstance(data, dace.data.Array)]
    assert {data.storage for data in arrays} == {dace.StorageType.GPU_Global}


@pytest.mark.parametrize("kind", ["indices", "others"])
def test_the_gpu_transformation_takes_them(kind, define):
    texts = ", ".join(line.strip().replace(";", ",") for line in EXPRESSIONS[kind].strip().splitlines())
    sdfg = parsed(define(SYMBOLIC, f"return {texts}"))
    sdfg.apply_gpu_transformations()
    sdfg.expand_library_nodes()
    sdfg.validate()


IN_A_MAP = """
    for i in dace.map[0:M]:
        a[i] = np.cumsum(a[i][::-1]) / np.max(a[i])
        c[i] = np.where(m[i], a[i], i) @ q.T
        at[i] = np.argmin(a[i])
        at[i] = np.sum(a[i])
"""
MAPPED = "a: f64[M, N], q: f64[N, N], m: dace.bool_[M, N], c: f64[M, K], at: dace.int32[M]"


def test_calls_in_a_map_are_checked_before_it(define):
    a, q, *_, m = arguments()
    ours = {"a": a, "q": q, "m": m, "c": np.zeros((4, 5)), "at": np.zeros(4, np.int32)}
    theirs = {name: array.copy() for name, array in ours.items()}
    compiled = parsed(define(MAPPED, IN_A_MAP)).compile()
    with pytest.raises(ValueError, match=r"plain\.py:5: "):
        compiled(**{**ours, "c": np.zeros((4, 3))}, M=4, N=5, K=3)
    compiled(**ours, M=4, N=5, K=5)
    define(MAPPED, IN_A_MAP.replace("dace.map[0:M]", "range(4)"))(**theirs)
    assert_same(ours, theirs)


def test_no_check_of_a_call_in_a_map_stays_in_its_kernel(define):
    sdfg = parsed(define(MAPPED, IN_A_MAP))
    sdfg.apply_gpu_transformations()
    (kernels,) = (file.code for file in sdfg.generate_code() if "__global__" in file.code)
    assert "libnodes::fail" not in kernels


def test_auto_optimize_takes_them(define):
    function = define(FIXED, "v[at] = v[at[::-1]] * 2\nreturn np.where(m, a @ q.T, 0) + 1, np.sqrt(a.var(0))")
    sdfg, given, theirs = auto_optimize(parsed(function, *arguments()), dace.DeviceType.CPU), arguments(), arguments()
    assert_same((sdfg(**dict(zip(sdfg.arg_names, given))), given), (function(*theirs), theirs))
