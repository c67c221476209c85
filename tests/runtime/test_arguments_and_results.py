"""The arguments and results of compiled functions, other than plain arrays."""

import dataclasses
import functools
import typing

import dace
import numpy as np
import pytest
from support.arrays import random
from support.oracle import agree, assert_same

from libnodes import explain, jit
from libnodes.interpreter.emulation import emulate
from libnodes.runtime.functions import CompilableFunction


@dataclasses.dataclass
class Layer:
    weights: np.ndarray
    scale: float
    calls: int = 0

    def plain(self, x):
        self.weights[0] += x
        self.calls += 1
        return self.weights * x * self.scale

    forward = jit(plain)


class Pair(typing.NamedTuple):
    low: np.ndarray
    high: np.ndarray


def test_a_method_reads_and_changes_its_object(xp):
    calls = [(Layer(random(2, 3), scale), random(3)) for scale in (2.0, 3.0)]
    agree(Layer.plain, *calls, xp=xp, run=lambda _, layer, x: layer.forward(x))


def test_a_bound_method_follows_its_object():
    ours, theirs, x = Layer(random(2, 3), 2.0), Layer(random(2, 3), 2.0), random(3)
    bound = jit(ours.plain)
    for _ in range(3):
        assert_same((bound(x), ours), (theirs.plain(x), theirs))
        ours.scale = theirs.scale = ours.scale + 1
    assert {row.node for row in explain(bound, x)} == {"Elementwise"}


def test_lambdas_partials_and_any_number_of_arguments():
    total = lambda *arrays, **weights: sum(arrays) * weights.get("by", 1) + len(weights)  # noqa: E731
    compiled, a = jit(total), random(3)
    for by in (2.0, 3.0):
        assert_same(compiled(a, a + 1, by=by, name="x"), total(a, a + 1, by=by, name="x"))
    assert_same(compiled(a), total(a))
    assert_same(jit(functools.partial(total, a, by=2.0))(a), total(a, a, by=2.0))


def test_containers_are_updated_and_returned(xp):
    def step(state, history, pair, rate):
        state["w"] -= rate * pair.low
        state["m"] = state["m"] + pair.high
        state["steps"] += 1
        history.append(state["w"] * 2)
        return {"pair": Pair(pair.high, state["m"]), "all": [state, len(history), rate * 2]}

    def call(steps):
        return {"w": random(3), "m": np.zeros(3), "steps": steps}, [random(3)], Pair(random(3), np.ones(3)), 0.5

    agree(step, call(0), call(7), xp=xp)


def test_a_list_is_a_list():
    def function(short, long, x):
        return short * 2, np.asarray(short) * 2, x[: len(long)] * long, long[-1]

    agree(function, ([1.0, 2.0], [*range(40)], random(50)))


def test_a_write_to_a_long_list_of_numbers_is_refused():
    def clear(numbers):
        numbers[0] = 0.0

    with pytest.raises(NotImplementedError, match=r"results\.py:\d+: .*array"):
        jit(clear)([1.0] * 40)


def test_arrays_without_axes_are_read_and_written(xp):
    def function(a, scale, out):
        out[...] = a @ a * scale
        scale += 1
        return out, scale * 2, scale[...]

    agree(function, *((random(3), np.array(scale), np.zeros(())) for scale in (2.0, 3.0)), xp=xp)


def views(a, b, k):
    fresh = a * 2
    return a, a.T[1:], a[k], a.reshape(-1)[::-2], (a if k else b)[0], fresh, fresh[:, k]


def test_results_share_memory_as_in_numpy(xp):
    agree(views, *((random(3, 4), np.ones((3, 4)), k) for k in (0, 1, -1, 3)), xp=xp)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_results_share_memory_with_tensors(device):
    torch = pytest.importorskip("torch")

    def function(a, b, k):
        return a, a.T[1:], a[k], (a if k else b)[0]

    compiled = jit(function)
    for k in (0, 1):
        a, b = torch.rand(2, 3, 4, dtype=torch.float64, device=device).unbind()
        found = compiled(a, b, k)
        assert found[0] is a
        for ours, theirs in zip(found, function(a, b, k), strict=True):
            assert (ours.data_ptr(), ours.shape, ours.stride()) == (theirs.data_ptr(), theirs.shape, theirs.stride())
        version = a._version
        found[1].add_(1)
        assert a._version > version, "autograd must notice a write through a view"


def test_global_arrays_are_read_written_and_returned(xp):
    table, settings = xp.arange(4.0), {"by": [2.0]}

    @jit
    def function(x):
        table[1:] += x * settings["by"][0]
        return table, table[::2]

    x = xp.ones(3)
    function(x)
    table[0], settings["by"][0] = 7, 3.0
    whole, part = function(x)
    part += 100
    assert whole is table
    assert_same(table, np.array([107.0, 6, 107, 8]))
    assert_same(function(table[:3])[0], np.array([107.0, 327, 125, 329]))


def test_a_global_array_that_changes_its_shape_is_followed():
    table = np.arange(4.0)
    function = jit(lambda: table + 1)
    function()
    table.resize(6, refcheck=False)
    assert_same(function(), table + 1)
    table.resize(100_000, refcheck=False)
    table.resize(6, refcheck=False)
    table[:] = 5
    assert_same(function(), table + 1)


def test_the_writes_before_a_failure_reach_a_staged_argument():
    def function(a, k):
        a[0] = 5
        a[k] += 1
        a[1] = 6

    agree(function, *((np.zeros(3, ">f8"), k) for k in (2, 3)))


def test_results_whose_size_depends_on_the_data(xp):
    def function(x, counts):
        kept, n = x[x > 0.3], counts[0]
        return kept, kept[1:], np.zeros((n, 2)), np.outer(kept, np.arange(n)), len(kept)

    agree(function, *((random(6) * n, np.array([n])) for n in (3, 1, 0, -1)), xp=xp)


def test_arrays_are_swapped_replaced_and_grown_in_a_loop(xp):
    def function(u, v, counts):
        grown, latest = np.zeros(0), u
        for i in range(counts[0]):
            v[1:] = u[:-1] + i
            u, v = v, u
            before, latest = latest, latest * 2
            grown = np.concatenate([grown, before[before > 0.5]])
        return u, latest, grown

    agree(function, *((random(5), np.ones(5), np.array([n])) for n in (0, 1, 4)), xp=xp)


def test_an_array_is_not_allocated_for_the_sizes_at_which_it_is_not_made(xp):
    def tail(a: dace.float64[dace.symbol("N")]):
        total = a[0]
        if len(a) > 5:
            rest = np.ones((len(a) - 5, 3))
            for i in range(2):
                rest *= a[i]
            total = rest.sum()
        return total

    agree(tail, (np.arange(2.0, 4),), (np.arange(2.0, 11),), xp=xp)


def test_an_integer_of_any_size_is_an_index_or_an_addend():
    def shifted(a, k):
        return a[k % 3] + (k + 1) // 2**20

    agree(shifted, *((np.arange(3), kind(k)) for kind in (int, np.int64) for k in (2, -(2**31), 2**31 + 1, 2**62)))


@pytest.mark.parametrize("run", [emulate, None], ids=["ir", "compiled"])
def test_a_reshape_after_a_join_is_a_view_where_the_elements_are_evenly_spaced(run):
    def flat(row, matrix, k):
        chosen = row[None] if k == 0 else row[::-1, None] if k == 1 else matrix
        result = chosen.reshape(1, -1)
        result += 1
        return result

    agree(flat, *[(np.arange(6.0)[::2], np.arange(12.0).reshape(3, 4)[:, :3], k) for k in range(3)], run=run)


def test_a_call_with_overlapping_arrays_in_a_list_is_prepared_once(monkeypatch):
    def shift(pair):
        pair[0][:] = pair[1] + 1

    compiled, memory = jit(shift), np.zeros(4)
    compiled([memory[1:], memory[:-1]])
    monkeypatch.delattr(CompilableFunction, "prepare")
    compiled([memory[1:], memory[:-1]])
    assert_same(memory, np.array([0.0, 1.0, 2.0, 2.0]))


@pytest.mark.parametrize(
    "constants", [(range(1, 1), range(2, 2)), (frozenset([(1,)]), frozenset([(1.0,)])), ({(1,): None}, {(1.0,): None})]
)
def test_constants_that_are_equal_but_not_interchangeable_get_their_own_programs(constants):
    def function(x, constant):
        return x * (constant.start if isinstance(constant, range) else min(constant)[0])

    compiled, x = jit(function), np.arange(3)
    for constant in constants:
        assert_same(compiled(x, constant), function(x, constant))


@pytest.mark.parametrize("part", [lambda a: a, lambda a: a[1:], lambda a: a.copy()], ids=["whole", "slice", "copy"])
def test_a_view_of_a_byte_swapped_argument_is_refused(part):
    compiled, native = jit(lambda a: part(a).view(np.uint32)), np.array([1.0, 2], np.float32)
    assert_same(compiled(native), part(native).view(np.uint32))
    with pytest.raises(NotImplementedError, match="byte-swapped argument"):
        compiled(native.astype(native.dtype.newbyteorder()))


def test_an_empty_array_must_be_writable_to_be_updated():
    def update(a):
        a += 1

    (frozen := np.ones(0)).flags.writeable = False
    agree(update, (np.ones(0),), (frozen,))
