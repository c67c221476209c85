"""The limits that docs/limits.md states: right up to them, and refused beyond."""

import dace
import numpy as np
import pytest
import sympy
from support.graphs import graph_of

from libnodes import blas, change_default, explain, jit, primitives
from libnodes.planning import cost, pairs, subscripts
from libnodes.planning.contraction import Contraction, Tensor
from libnodes.planning.extents import at_least, dense_strides
from libnodes.planning.planner import plan
from libnodes.transformations.folding import FoldChain, fold

BATCH, ROWS, COLUMNS, STEP = (dace.symbol(name) for name in ("BATCH", "ROWS", "COLUMNS", "STEP"))


def test_operands_and_axes_are_counted_before_any_planning():
    assert len(subscripts.parse(",".join("i" * 1000), [1] * 1000).inputs) == 1000
    assert len(subscripts.parse("...", [64]).output) == 64
    with pytest.raises(ValueError, match="at most 1000 operands, but has 1001"):
        subscripts.parse(",".join("i" * 1001), [1] * 1001)
    names = subscripts.labels(65)
    outer = blas.Einsum("outer", f"{names[:32]},{names[32:]}->{names}")
    (row,) = explain(graph_of(outer, {"_a": (2,) * 32, "_b": (2,) * 33}, {"_c": (2,)}))
    assert "at most 64 axes, but one has 65" in row.reason


def count_calls(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: (calls.append(None), function(*arguments))[1])
    return calls


def test_the_mappings_that_are_tried_do_not_grow_with_the_rank(monkeypatch):
    calls, counts = count_calls(monkeypatch, pairs.Pair, "_mapping"), []
    for side in (8, 16):
        m, n, k = (subscripts.labels(3 * side)[i::3] for i in range(3))
        terms = ["".join(x + y for x, y in zip(*groups)) for groups in ((m, k), (k, n), (m, n))]
        shape = (2,) * 2 * side
        a, b, c = (Tensor(x, np.dtype(float), term, shape, dense_strides(shape)) for x, term in zip("abc", terms))
        plan(Contraction((a, b), c), cost.CPU)
        counts.append(len(calls) - sum(counts))
    assert counts[0] == counts[1] > 0


def test_a_product_of_many_extents_is_compared_without_expanding_it():
    *others, last = extents = sympy.symbols("n:40", integer=True)
    part = sympy.Mul(*others)
    assert at_least(2 * part * last, part, extents) is True
    for a, b, positive in ((part, part * last, extents), (part * last, 2 * part, extents), (part * last, part, others)):
        assert at_least(a, b, positive) == sympy.Ge(a, b, evaluate=False)


def test_folding_looks_at_each_temporary_a_few_times(monkeypatch):
    @dace.program
    def power(a: dace.float64[3, 3]):
        return a @ a @ a @ a @ a @ a @ a @ a @ a @ a @ a @ a @ a @ a @ a @ a @ a @ a @ a @ a @ a @ a @ a @ a @ a @ a

    with change_default(blas, "pure"):
        sdfg = power.to_sdfg()
    calls = count_calls(monkeypatch, FoldChain, "edit")
    assert fold(sdfg) == 22 and len(calls) <= 26


def test_temporaries_get_their_names_in_one_pass(monkeypatch):
    def named(a):
        b = a @ a
        c = d = np.cumsum(b, axis=0)
        e = c + d
        return e @ b

    calls = count_calls(monkeypatch, dace.SDFG, "replace_dict")
    with change_default(blas, "auto"):
        sdfg = dace.program(named).to_sdfg(np.ones((3, 3)), simplify=False)
    assert {"b", "c", "e"} <= set(sdfg.arrays) and len(calls) == 1


def on_device(sdfg, on_gpu):
    for array in sdfg.arrays.values():
        array.storage = dace.StorageType.GPU_Global if on_gpu else array.storage
    return pytest.importorskip("cupy") if on_gpu else np


@pytest.mark.one_implementation
def test_long_and_wide_batches_under_a_name_that_is_not_code(target, tmp_path):
    """70,000 matrices, and then five of which the last lies past element 2^32, in a file with holes."""
    name = 'say "hi"\\\n*/ %s {} é中\n#error'
    shapes = {"_a": (BATCH, 2, 3), "_b": (3, ROWS)}
    sdfg = graph_of(blas.MatMul(name), shapes, {"_c": (BATCH, 2, COLUMNS)}, dace.float32)
    sdfg.add_symbol("STEP", dace.int32)
    sdfg.arrays["a"].strides = [STEP, 3, 1]
    xp = on_device(sdfg, target[1])
    with change_default(blas, target[0], strict=True):
        binary = sdfg.compile()
    b, c = xp.arange(12, dtype=np.float32).reshape(3, 4).copy(), xp.zeros((70_000, 2, 4), np.float32)
    for count, step in [(70_000, 6), (5, 1 << 30)]:
        size = (count - 1) * step + 6
        memory = (
            xp.empty(size, np.float32) if target[1] else np.memmap(tmp_path / "holes", np.float32, "w+", shape=size)
        )
        a = xp.lib.stride_tricks.as_strided(memory, (count, 2, 3), (4 * step, 12, 4))
        a[...] = xp.arange(6 * count).reshape(count, 2, 3) % 1009
        with dace.config.set_temporary("compiler", "allow_view_arguments", value=True):
            binary(a=memory, b=b, c=c, BATCH=count, STEP=step, ROWS=4, COLUMNS=4)
        assert (c[:count] == (a[..., None] * b).sum(2)).all()
    with pytest.raises(ValueError) as raised:
        binary(a=c, b=b, c=c.copy(), BATCH=1, STEP=6, ROWS=4, COLUMNS=3)
    assert repr(name) in str(raised.value)


# These need --huge.

SIDE = 46_400  # Its square is a little above 2^31.
Tall, Wide = dace.float32[ROWS, 2], dace.float32[2, COLUMNS]


def need_memory(xp, size):
    if xp is np:
        with open("/proc/meminfo") as info:
            free = 1024 * next(int(line.split()[1]) for line in info if line.startswith("MemAvailable"))
    else:
        xp.get_default_memory_pool().free_all_blocks()
        free = xp.cuda.Device().mem_info[0]
    if free < 1.2 * size:
        pytest.skip(f"needs {1.2 * size / 2**30:.0f} GiB of memory")


@pytest.mark.huge
@pytest.mark.optimised
def test_products_over_more_than_2_to_the_31_elements(target):
    """One matrix is in turn the result, a factor that is read both ways, and both factors of one long sum."""

    @jit
    def products(u: Tall, v: Wide, big: dace.float32[ROWS, COLUMNS], left: Wide, right: Tall, total, sums_all):
        big[:] = u @ v
        left[:] = u.T @ big
        right[:] = big @ v.T
        if sums_all:
            total[0] = np.einsum("ij,ij->", big, big)

    xp = pytest.importorskip("cupy") if target[1] else np
    need_memory(xp, 4 * SIDE**2)
    sums_all = target != ("pure", True)  # With `pure` one GPU thread would do that whole sum.
    # Only a few elements are nonzero, so that all sums are exact. They include the first and the last.
    u, v = np.zeros((SIDE, 2), np.float32), np.zeros((2, SIDE), np.float32)
    places = np.linspace(0, SIDE - 1, 40).astype(int)
    u[places], v[:, places] = (np.random.default_rng(n).integers(1, 4, (n, 80 // n)) for n in (40, 2))
    big = xp.full((SIDE, SIDE), np.nan, np.float32)
    results = [xp.zeros(shape, np.float32) for shape in (v.shape, u.shape, 1)]
    with change_default(blas, target[0], strict=True):
        products(xp.asarray(u), xp.asarray(v), big, *results, sums_all)
    total = (u.T @ u * (v @ v.T)).sum() * sums_all
    for got, expected in zip([*results, big[-1]], [u.T @ u @ v, u @ (v @ v.T), total, u[-1] @ v]):
        assert (got == xp.asarray(expected)).all()


@pytest.mark.huge
@pytest.mark.optimised
@pytest.mark.parametrize("name", ["native", *(pytest.param(x, marks=pytest.mark.gpu) for x in ("CUDA", "CUB"))])
def test_a_scan_and_a_selection_over_more_than_2_to_the_32_elements(name):
    xp, length = np if name == "native" else pytest.importorskip("cupy"), 2**32 + 1005
    need_memory(xp, 2 * length)

    marks = [2, 2**31 - 1, 2**31 + 7, 2**32 - 1, 2**32 + 3, length - 1]
    arrays = {name: xp.zeros(length, np.uint8) for name in ("a", "sums")}
    arrays |= {"found": xp.zeros(len(marks), np.int64), "count": xp.zeros(1, np.int64)}
    arrays["a"][xp.asarray(marks)] = 1
    sdfg = dace.SDFG("long")
    for data, array in arrays.items():
        sdfg.add_array(data, array.shape, dace.dtype_to_typeclass(array.dtype.type))
    state = sdfg.add_state()
    for node, inputs, outputs in [
        (primitives.Scan("scan"), {"_a": "a"}, {"_c": "sums"}),
        (primitives.Select("few"), {"_mask": "a"}, {"_c": "found"}),
        (primitives.Select("all_but_two"), {"_a": "sums", "_mask": "sums"}, {"_c": "a", "_count": "count"}),
    ]:
        state = sdfg.add_state_after(state)
        for connector, data in inputs.items():
            node.add_in_connector(connector, force=True)
            state.add_edge(state.add_read(data), None, node, connector, sdfg.make_array_memlet(data))
        for connector, data in outputs.items():
            node.add_out_connector(connector, force=True)
            state.add_edge(node, connector, state.add_write(data), None, sdfg.make_array_memlet(data))
    on_device(sdfg, xp is not np)
    with change_default(primitives, name, strict=True):
        jit(sdfg)(**arrays)
    assert (arrays["found"].tolist(), arrays["count"].tolist()) == (marks, [length - 2])
    for total, (first, last) in enumerate(zip(marks, [*marks[1:], length]), 1):
        for part in (arrays["sums"][first:last], arrays["a"][first - 2 : last - 2]):
            assert part.min() == part.max() == total
