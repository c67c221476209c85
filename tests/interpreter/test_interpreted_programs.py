"""A translation has its guards and no check that can be proved. These tests also cover the limits on its size."""

import importlib.util
import pathlib
import sys

import dace
import numpy as np
import pytest
from support.oracle import agree

from libnodes import jit
from libnodes.interpreter import flow
from libnodes.interpreter.emulation import emulate, translation_of
from libnodes.interpreter.heap import Heap
from libnodes.interpreter.outside import MISSING
from libnodes.ir.operations import Branch, Check, Loop, walk
from libnodes.ir.passes import prepared

N, M = dace.symbol("N"), dace.symbol("M")
WORLD = """
import numpy as np

SCALE, ITEMS, TABLE, ARRAY, UNREAD = 2, [1, [2]], {"a": 1}, np.ones(2), 0

class Settings:
    rate = 1
    def __init__(self):
        self.size = 1
    def method(self):
        return 1

class Slotted:
    __slots__ = ("size",)

SETTINGS, SLOTTED = Settings(), Slotted()
SLOTTED.size = 1

def helper(x, by=1, *, times=1):
    return (x + by) * times

def make():
    offset = 1
    return lambda: offset

CLOSURE = make()

def function(x):
    of_containers = ITEMS[1][0] + len(ITEMS) + TABLE["a"] + ARRAY.sum()
    of_objects = SETTINGS.size + SETTINGS.rate + SETTINGS.method() + SLOTTED.size
    return helper(abs(x)) * SCALE + of_containers + of_objects + CLOSURE()
"""


@pytest.fixture
def module_of(tmp_path, monkeypatch):
    def load(source):
        (path := tmp_path / "written.py").write_text(source)
        specification = importlib.util.spec_from_file_location("written", path)
        monkeypatch.setitem(sys.modules, "written", module := importlib.util.module_from_spec(specification))
        specification.loader.exec_module(module)
        return module

    return load


def holds(translation):
    return all(place.get(name, MISSING) is value for place, name, value in translation.guards)


@pytest.mark.parametrize(
    "change",
    [
        "SCALE = 3",
        "del SCALE",
        "abs = np.negative",
        "ITEMS.append(0)",
        "ITEMS[1][0] = 5",
        "TABLE['a'] = 5",
        "ARRAY = np.ones(2)",
        "ARRAY.dtype = np.int64",
        "SETTINGS.size = 5",
        "SETTINGS.rate = 5",
        "SETTINGS.__dict__ = {'size': 5}",
        "SETTINGS.__class__ = type('Other', (Settings,), {'rate': 5})",
        "Settings.rate = 5",
        "Settings.method = lambda self: 5",
        "SLOTTED.size = 5",
        "helper.__defaults__ = (5,)",
        "helper.__kwdefaults__['times'] = 5",
        "helper.__kwdefaults__ = {'times': 5}",
        "helper.__code__ = (lambda x, by=1, *, times=1: x).__code__",
        "CLOSURE.__closure__[0].cell_contents = 5",
    ],
)
def test_a_change_of_what_was_read_breaks_a_guard(module_of, change):
    module = module_of(WORLD)
    translation = translation_of(module.function, np.ones(2))[0]
    exec("UNREAD = 1; ARRAY[0] = 5; SETTINGS.other = 1", vars(module))
    assert holds(translation)
    exec(change, vars(module))
    assert not holds(translation)


def test_a_function_that_was_edited_after_its_import_is_refused(module_of):
    module = module_of("def function(x):\n    return x + 1\n")
    pathlib.Path(module.__file__).write_text("def function(x):\n    return x - 1\n")
    with pytest.raises(NotImplementedError, match=r"written\.py:1: function has been edited since it was imported"):
        emulate(module.function, np.ones(2))


def stencil(a, b):
    for i in range(1, a.shape[0] - 1):
        for j in range(1, a.shape[1] - 1):
            b[i, j] = a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1]


def stencil_of_slices(a, b):
    for _ in range(5):
        b[1:-1, 1:-1] = a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:]
        a, b = b, a


def triangular(a, b):
    for i in range(len(a)):
        for j in range(i):
            for k in range(j + 1, i):
                b[i, j] -= a[i, k] * a[k, j]
        b[i, :i] -= a[i, :i] * (a[i, :i] @ a[:i, i])
        b[i, i + 1 :] += a[i + 1 :, i]


def backwards(a, b):
    for i in range(len(a) - 1, -1, -1):
        for j in reversed(range(i + 1, len(a))):
            b[i, len(a) - 1 - j] += a[j // 2, (j + 1) % len(a)]


def guarded(a, b):
    for i, row in enumerate(a):
        for j in dace.map[0 : len(a) : 2]:
            if j + 1 < len(a) and i > 0:
                b[i - 1, j + 1] = row[max(j - 1, 0)] + row[min(j + 2, len(a) - 1)]


@pytest.mark.parametrize("size", [6, N])
@pytest.mark.parametrize("function", [stencil, stencil_of_slices, triangular, backwards, guarded])
def test_a_check_that_can_be_proved_is_not_emitted(function, size, monkeypatch):
    monkeypatch.setattr(function, "__annotations__", dict.fromkeys("ab", dace.float64[size, size]))
    args = np.arange(36.0).reshape(6, 6) % 5, np.ones((6, 6))
    program = prepared(translation_of(function, *args)[0].program)
    assert [x.error for x in walk(program.body) if isinstance(x, Check)] == []
    agree(function, args, run=emulate)


def test_a_check_that_cannot_be_proved_is_hoisted_out_of_an_inner_loop():
    def shift(a: dace.float64[N], b: dace.float64[M]):
        for i in range(len(a)):
            a[i] = b[i + 1]

    body = prepared(translation_of(shift, np.ones(3), np.ones(4))[0].program).body
    (branch,) = [x for x in walk(body) if isinstance(x, Branch)]
    assert {type(x) for x in walk(branch.then)} & {Loop, Check} == {Loop}
    agree(shift, (np.ones(3), np.arange(4.0)), (np.ones(3), np.arange(3.0)), run=emulate)


def nested_helpers(depth):
    helpers = [f"def f{i}(x):\n    return f{i + 1}(x + 1) if x[0] > 0 else x\n" for i in range(depth)]
    return "".join(helpers) + f"def f{depth}(x):\n    return x\nfunction = f0\n"


def long_sum(term):
    return "def function(x):\n    return " + " + ".join(term.format(i % 2) for i in range(400))


def nested_loops(depth, start):
    lines = [f"{'    ' * level}for i{level} in range(len(x)):" for level in range(1, depth + 1)]
    inner = [f"{'    ' * (depth + 1)}{text}" for text in ("s += x[i1] * i2", "count += 1", "x = x + 1")]
    return "\n".join(["def function(x):", f"    s, count = {start}, 0", *lines, *inner, "    return s, count, x"])


def long_chain():
    return "def function(x):\n" + "".join(f"    if x[1] == {i}:\n        return x + {i}\n" for i in range(-200, 3))


@pytest.mark.parametrize(
    "source",
    [nested_helpers(25), long_sum("x"), long_sum("x[{}]"), nested_loops(8, "0"), nested_loops(8, "x[0]"), long_chain()],
    ids=["helpers", "sum of arrays", "sum of scalars", "loops that change a type", "loops", "returns"],
)
def test_a_large_function_takes_few_steps(module_of, monkeypatch, source):
    monkeypatch.setattr(flow, "MOST_STEPS", 5000)
    agree(module_of(source).function, (np.array([1.0, 2.0]),), run=emulate)


def test_unrolling_past_the_limit_is_refused(monkeypatch):
    def table(x):
        return [[x[0] + i * j for i in range(1000)] for j in range(1000)]

    monkeypatch.setattr(flow, "MOST_STEPS", 5000)
    with pytest.raises(NotImplementedError, match="more than 5,000 steps, which is the limit"):
        emulate(table, np.ones(2))


def test_too_many_arguments_are_refused():
    with pytest.raises(NotImplementedError, match="more than 10,000 arrays and numbers; stack some"):
        emulate(lambda items: items[0], [np.ones(1)] * 10_001)


def test_compiled_code_writes_parts_and_finds_an_overlap():
    def function(z, at, x, out):
        z.real[at] = x[:3]
        np.add.at(z.imag, at, 1)
        return np.less(x, 2, out=out, where=x > 0)

    z, at, x = np.arange(4) * (1 + 2j), np.array([0, -1, 0]), np.arange(9.0)
    compiled = jit(function)
    agree(function, (z, at, x[:4], x[4:8]), run=lambda _, *args: compiled(*args))
    with pytest.raises(NotImplementedError, match="may not overlap an operand"):
        compiled(z, at, x[:4], x[3:7])


def test_operators_on_values_of_several_types_do_not_walk_the_heap(monkeypatch):
    def mixed(x, table):
        a, b = (1, x[1]) if x[0] > 0 else (0.5, 2)
        return (a + b) * (a - b) < -a

    sizes, capture = [], Heap.capture
    monkeypatch.setattr(Heap, "capture", lambda *args: sizes.append(len(found := capture(*args))) or found)
    agree(mixed, (np.ones(2), [[1]]), run=emulate)
    assert sum(map(bool, sizes)) < len(sizes) / 2
