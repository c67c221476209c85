"""A compiled function follows whatever changes between its calls, or refuses to read it."""

import functools
import types
import weakref

import numpy as np
import pytest
from support.oracle import assert_same

from libnodes import explain, jit
from libnodes.interpreter.emulation import emulate, translation_of
from libnodes.interpreter.outside import MISSING

X = np.arange(1.0, 4.0)


class Stepper:
    def __init__(self):
        self.state, self.rate, self.steps = np.ones(3), 0.5, 0

    def __call__(self, x):
        self.state = self.state + self.rate * x
        self.steps += 1
        return self.state


def test_a_callable_object_is_read_and_written_in_each_call():
    ours, theirs = Stepper(), Stepper()
    compiled = jit(ours)
    for rate in (0.5, 2.0, 3.0):
        ours.rate = theirs.rate = rate
        assert_same(compiled(X), theirs(X))
        assert_same(vars(ours), vars(theirs))
    assert len(explain(compiled, X)) == 1


@pytest.mark.parametrize("wrap", [functools.partial, functools.lru_cache])
def test_a_callable_object_inside_a_wrapper_is_never_changed_by_compiling(wrap):
    stepper = Stepper()
    with pytest.raises(NotImplementedError, match="from outside the function cannot be changed"):
        jit(wrap(stepper))(X)
    assert_same(vars(stepper), vars(Stepper()))


def test_new_defaults_and_new_code_are_followed():
    def scale(x, by=2.0, *, plus=0.0):
        return x * by + plus

    def divide(x, by=2.0, *, plus=0.0):
        return x / by + plus

    bound = functools.partial(scale, plus=1.0)
    pairs = [(jit(function), function) for function in (scale, bound)]
    for change in (
        lambda: None,
        lambda: setattr(scale, "__defaults__", (4.0,)),
        lambda: scale.__kwdefaults__.update(plus=5.0),
        lambda: bound.keywords.update(plus=7.0),
        lambda: setattr(scale, "__code__", divide.__code__),
    ):
        change()
        for compiled, function in pairs:
            assert_same(compiled(X), function(X))


def indirect_reads():
    """For each indirect way to read `table["k"]`, a function that does."""
    table, module = {"k": 2.0}, types.ModuleType("computing")
    values, get, cached = table.values(), table.get, functools.lru_cache(lambda: table["k"])
    module.__getattr__ = lambda name: table[name] if name in table else getattr(object(), name)

    class Meta(type):
        k = property(lambda cls: table["k"])

    class Computed:
        def __get__(self, instance, owner):
            return table["k"]

    class WithMeta(metaclass=Meta):
        pass

    class WithDescriptor:
        k = Computed()

    def marked():
        pass

    def change():
        table["k"] = marked.k = 3.0
        cached.cache_clear()

    return change, {
        "view": lambda x: x * sum(values),
        "method": lambda x: x * get("k"),
        "cache": lambda x: x * cached(),
        "module": lambda x: x * module.k,
        "metaclass": lambda x: x * WithMeta.k,
        "descriptor": lambda x: x * WithDescriptor.k,
        "absent attribute": lambda x: x * getattr(marked, "k", 2.0),
    }


@pytest.mark.parametrize("way", indirect_reads()[1])
def test_an_indirect_read_leaves_a_guard(way):
    change, functions = indirect_reads()
    guards = translation_of(functions[way], X)[0].guards
    assert all(place.get(name, MISSING) is value for place, name, value in guards)
    change()
    assert not all(place.get(name, MISSING) is value for place, name, value in guards)
    assert_same(emulate(functions[way], X), 3 * X)


def test_a_cache_that_recomputes_an_equal_result_keeps_its_guard():
    window = functools.lru_cache(maxsize=0)(lambda n: (np.hanning(n), 0.5 * n))
    guards = translation_of(lambda x: x * window(3)[0], X)[0].guards
    assert all(place.get(name, MISSING) is value for place, name, value in guards)


def test_a_bound_method_of_a_global_acts_on_the_global():
    items, weights = [], np.ones(3)
    append, dot = items.append, weights.dot
    assert emulate(lambda x: dot(x), X) == 6
    with pytest.raises(NotImplementedError, match="cannot be changed"):
        emulate(lambda x: append(1), X)
    assert not items


@pytest.mark.parametrize(
    ("value", "read"),
    [
        (np.ones(1, [("k", "f8")])[0], lambda record: record["k"]),
        (memoryview(bytearray(1)), lambda memory: memory[0]),
        (weakref.ref(X), lambda reference: reference()),
    ],
)
def test_an_object_that_shows_the_contents_of_another_is_refused(value, read):
    with pytest.raises(NotImplementedError, match="only the attributes of"):
        jit(lambda x, value: x * read(value))(X, value)


def test_a_subclass_with_its_own_arithmetic_is_refused():
    class Modular(int):
        def __mul__(self, other):
            return int(self) * other % 5

    class Quantity(np.ndarray):
        def __array_ufunc__(self, *args, **kwargs):
            return NotImplemented

    for value in (Modular(3), X.view(Quantity)):
        with pytest.raises(TypeError, match=f"argument a is a {type(value).__name__}, whose arithmetic differs"):
            jit(lambda a: a * 2)(value)
