"""A refusal names the line, the construct and what to write instead. The marked line of each function is refused."""

import inspect
import os
import re

import numpy as np
import pytest

from libnodes.interpreter.emulation import emulate

CASES = []
COUNT = 0
LOG = []
GENERATOR = np.random.default_rng(0)


def refused(message):
    def register(function):
        CASES.append(pytest.param(function, message, id=function.__name__))
        return function

    return register


def numbers():
    yield 1


@refused("`try` cannot be compiled; test the condition with `if`")
def with_try(x):
    try:  # refused
        return x[5]
    except IndexError:
        return 0


@refused("`match` cannot be compiled; write it with `if`")
def with_match(x):
    match x.ndim:  # refused
        case 1:
            return x


@refused("a class cannot be defined here; define it outside")
def with_class(x):
    class Local:  # refused
        pass


@refused("`with` supports only a silencing np.errstate; put others around the call")
def with_with(x):
    with np.errstate(divide="raise"):  # refused
        return 1 / x


@refused("numbers is a generator function, .*; let it return a list")
def with_generator_function(x):
    return sum(numbers())  # refused


@refused("COUNT is defined outside the function .*; return the new value")
def with_global(x):
    global COUNT
    COUNT = 1  # refused


@refused("an object from outside the function cannot be changed; pass it as an argument")
def with_global_list(x):
    LOG.append(x)  # refused


@refused(r"numpy\.random\.rand; use libnodes\.callback")
def with_random(x):
    return x + np.random.rand()  # refused


@refused(r"numpy\.linalg\.eig; use libnodes\.callback")
def with_unknown_call(x):
    return np.linalg.eig(x[:, None] * x)  # refused


@refused("os.environ can change without jit noticing; pass its value")
def with_environment(x):
    return os.environ["HOME"]  # refused


@refused("the length of a list must be known .*; its arrays are returned, and may share memory .* preallocate")
def with_list_of_unknown_length(x):
    found = []
    if x[0] > 0:  # refused
        found.append(x)
    return found


@refused("can hold only numbers, or only arrays of one shape and type, so work on arrays")
def with_list_of_tuples(x):
    return [(i, x[i]) for i in range(len(x)) if x[i] > 0]  # refused


@refused(r"call of numpy\.polynomial\.polynomial\.Polynomial; use libnodes\.callback")
def with_unhashable_callable(x):
    return np.polynomial.Polynomial([1, 2])(x)  # refused


@refused(r"call of numpy\.poly1d; use libnodes\.callback")
def with_poly1d(x):
    return np.poly1d([1, 2])(x)  # refused


@refused(r"call of numpy\.random\.Generator\.random; use libnodes\.callback")
def with_generator_of_numbers(x):
    return GENERATOR.random(2)  # refused


@refused("1999 iterations, and at most 1024 can be unrolled, but the step of a slice on line .* must be known")
def with_long_loop_over_steps(x):
    for step in range(1, 2000):  # refused
        np.outer(x, x)[:, ::step] = 0


@refused("the number of items must be known")
def with_unpacking_of_unknown_length(x):
    items = (1, 2) if x[0] > 0 else (3,)
    return [*items]  # refused


@refused("the step of a slice must be known")
def with_step_from_the_data(x):
    return np.outer(x, x)[:, :: int(x[0])]  # refused


@refused("a set cannot be changed; make a new one")
def with_change_of_a_set(x):
    seen = {1}
    if x[0] > 0:
        seen |= {2}  # refused
    return seen


@refused("a list changes its length under enumerate.*; loop over a copy")
def with_list_that_grows_under_enumerate(x):
    work = [x]
    for depth, item in enumerate(work):  # refused
        if depth < 2:
            work.append(item * 2)
    return work


@refused("zip can take only one generator; make lists")
def with_two_generators(x):
    return list(zip((y for y in x), (y for y in x)))  # refused


@refused("an iterator is used a second time; make a list")
def with_spent_iterator(x):
    pairs = zip(x, x)
    return list(pairs), list(pairs)  # refused


@refused("whether these are the same array is known only at run time; pass a flag")
def with_identity(x):
    y = x if x[0] > 0 else x + 1
    return y is x  # refused


@refused("a negative Python float to a fractional power is complex; write complex")
def with_complex_root(x):
    return float(-x[0]) ** 0.5  # refused


@refused("a container that a loop has made and given several names is changed here; change a copy")
def with_container_made_in_a_loop(x):
    first, second = [0], [0]
    for i in range(int(x[1])):
        first = second = [i]
    first[0] = 5  # refused
    return second


@refused("calls nest more than 200 deep, which is the limit; write the recursion as a loop")
def with_endless_recursion(x):
    return x if x[0] < 0 else with_endless_recursion(x - 1)  # refused


@refused("has 1000000 iterations, .* but it changes the length of a list, and .* only numbers.* preallocate")
def with_long_list(x):
    found = []
    for i in range(10**6):  # refused
        found.append((i, x))
    return found


@refused("a function or an iterator cannot leave compiled code; return its values instead")  # refused
def with_function_as_result(x):
    return lambda: x


@pytest.mark.parametrize(("function", "message"), CASES)
def test_a_refusal_names_its_line_its_construct_and_a_way_out(function, message):
    lines, first = inspect.getsourcelines(function)
    line = first + next(offset for offset, text in enumerate(lines) if text.endswith("# refused\n"))
    with pytest.raises(NotImplementedError, match=f"^{re.escape(__file__)}:{line}: .*{message}") as refusal:
        emulate(function, np.array([1.0, 2.0]))
    assert not re.search(r"__[a-z]+\d|TaggedUnion|Scalar|Array|Opaque|(?i:sympy)", str(refusal.value))


def test_a_change_of_an_argument_container_before_a_failure_is_refused():
    def change(table, x, k):
        table["k"] = k
        return x[k]

    assert emulate(change, table := {}, np.arange(2.0), 1) == 1 and table == {"k": 1}
    line = change.__code__.co_firstlineno + 1
    with pytest.raises(NotImplementedError, match=rf":{line}: .*change it last \(IndexError: .*index 2 is out of"):
        emulate(change, {}, np.ones(2), 2)


def test_a_ufunc_of_scipy_has_its_full_name():
    special = pytest.importorskip("scipy.special")
    with pytest.raises(NotImplementedError, match=r"call of scipy\.special\.j0"):
        emulate(lambda x: special.j0(x), np.ones(2))


def test_a_function_without_source_is_refused():
    with pytest.raises(NotImplementedError, match=r"the source of <lambda> cannot be found; define it in a file"):
        emulate(eval("lambda x: x"), np.ones(2))


@pytest.mark.parametrize("owner", [np.ones(2), 1j, np.float32(1), None, "text", [1]])
def test_what_has_no_attributes_raises_as_in_python(owner):
    def assign(owner):
        owner.u = 1

    with pytest.raises(AttributeError):
        emulate(assign, owner)
