"""Ordinary Python means what it means in Python. Each function runs on the ir, with each of a few arguments."""

import collections
import dataclasses
import enum
import functools
import itertools
import math
import operator
import types

import dace
import numpy as np
import pytest
from oracle import agree

from libnodes.interpreter.emulation import emulate

N = dace.symbol("N")
Pair = collections.namedtuple("Pair", "u s")
CASES = []


def case(function):
    CASES.append(function)
    return function


@dataclasses.dataclass
class State:
    u: np.ndarray
    t: float = 0.0
    history: list = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Frozen:
    u: np.ndarray


class Kind(enum.Enum):
    FIRST = 1
    SECOND = 2


class Vector:
    __slots__ = ("data",)
    unit = 2

    def __init__(self, data):
        self.data = data

    def __add__(self, other):
        return Vector(self.data + other.data)

    def __rmul__(self, factor):
        return Vector(factor * self.data)

    def __getitem__(self, index):
        return self.data[index]

    def __len__(self):
        return len(self.data)

    def __call__(self, by):
        return self.data * by

    @classmethod
    def of_ones(cls, n):
        return cls(np.ones(n) * cls.unit)

    @staticmethod
    def halved(x):
        return x / 2


class Shifted(Vector):
    def __init__(self, data, by=1):
        super().__init__(data + by)
        self.__hidden = by

    @property
    def by(self):
        return self.__hidden

    @by.setter
    def by(self, value):
        self.__hidden = 2 * value


class Lazy:
    def __init__(self, data):
        self.data = data

    def __iter__(self):
        return (y for y in self.data)

    @functools.cached_property
    def doubled(self):
        return self.data * 2


@functools.cache
def weights(n):
    return np.arange(n) * 2


def twice(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(function(*args, **kwargs))

    return wrapper


@twice
def incremented(x, by=1):
    return x + by


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@case
def containers(x, k):
    table = {"a": [x, (x[1:], k)], 2: None}
    table["b"] = table.pop("a")
    first, (rest, *others) = table["b"]
    table.update(c=first * 2)
    table.update({"d": 1})
    return table, rest, others, list(table), [*table.values()], table.get("z", x), "b" in table


@case
def named_tuples(x, k):
    pair = Pair(x, s=k)._replace(s=k + 1)
    return pair, pair._asdict(), Pair._make([x, 1]), pair[1], pair._fields, pair + (1,)  # noqa: RUF005


@case
def objects(x, k):
    state, space = State(x.copy()), types.SimpleNamespace(a=k)
    for _ in range(k):
        state.u += 1
        state.t += 0.5
        space.a += 1
    state.history.append(state.t)
    return state, space, dataclasses.replace(state, t=1.0), Kind.FIRST, hasattr(state, "v")


@case
def methods(x, k):
    v = 2 * Shifted(x, by=k) + Vector.of_ones(len(x))
    shifted = Shifted(x)
    shifted.by += k
    return v, v[k], len(v), v(3), Vector.halved(x), shifted.by, isinstance(shifted, Vector)


@case
def functions(x, k):
    def spread(first, /, *terms, scale=2, **named):
        return (first + sum(terms) + sum(named.values())) * scale

    add = functools.partial(operator.add, x)
    return spread(x, *(1, k), z=x, **{"scale": k}), incremented(x, by=k), add(k), fibonacci(7), math.prod([k, 2])


@case
def closures(x, k):
    def counter():
        count = 0

        def step(by):
            nonlocal count
            count += by
            return count

        return step

    step = counter()
    for item in x:
        if item > 0:
            step(k)
    chosen = np.square if k > 0 else (lambda y: -y)
    return step(0), chosen(x)


@case
def late_binding_in_a_comprehension(x, k):
    return [f() for f in [lambda: x[i] for i in range(3) if i != 1]]  # noqa: B023


@case
def comprehensions(x, k):
    pairs = {(i, j): x[i] * x[j] for i in range(3) for j in range(i) if i + j != 2}
    return pairs, {i % 2 for i in range(4)}, frozenset([1]), [y := x[i] + k for i in range(2)], y


@case
def builtins(x, k):
    extremes = max(x, key=abs), min((y for y in x if y > 5), default=None), sorted([2, 1], reverse=True)
    return extremes, list(map(operator.mul, x, x)), sum(filter(None, x)), all(y > k for y in x), pow(k, 2)


@case
def itertools_and_slices(x, k):
    middle, total = slice(k, None), 0
    for i, j in itertools.product(range(2), range(k)):
        total += i * j
    for (i,) in np.ndindex(x.shape):
        total += i
    return x[middle], x[np.s_[::2]], total, list(itertools.pairwise([x, k, 1])), middle


@case
def annotations_are_not_evaluated(x, k):
    y: NoSuchType = x + k  # noqa: F821
    return y


@case
def loops_with_else(x, k):
    for i in range(len(x)):
        if x[i] < k:
            break
    else:
        i = None
    while k > 0:
        k -= 1
        if x[k] < 0:
            continue
        x[k] += 1
    else:
        k = "done"
    return i, k


@case
def unbound_on_one_path(x, k):
    for i in range(k):
        last = x[i]
    x[0] = 7
    return last


@case
def exception_with_a_value(x, k):
    x[0] = 1
    if k > 1:
        raise KeyError(f"{k} of {x[1]:.1f}")
    assert k > 0, ("k", k)


@case
def change_of_one_of_two_containers(x, k):
    first, second = [x, 1], [x[::-1], 2]
    chosen = first if k > 0 else second
    chosen[1] += 10
    chosen[0][0] = 9
    return first, second, chosen


@case
def swap_of_objects_that_others_hold(x, k):
    states = State(x), State(x * 2)
    old, new = states
    for _ in range(k):
        new.t = old.t + 1
        new.u = old.u + 1
        old, new = new, old
    return states, old


@case
def unpacking_of_one_of_two_dicts(x, k):
    first, second = {"a": x}, {"a": k}
    chosen = first if k > 1 else second
    merged = {**chosen}
    merged.update(chosen)
    return first, second, merged, dict(**chosen)


@case
def list_that_changes_under_its_loop(x, k):
    items = [1, 2, 3]
    seen = 0
    for item in items:
        if k > 0:
            items[-1] = 10
        seen += item
    return seen


@case
def enumerate_and_zip_take_from_a_generator_late(x, k):
    for i, y in enumerate((x[j] for j in range(2)), 1):
        x[i] += y
    for i, y, z in zip(range(1, k + 1), (x[j] for j in range(3)), [1, 2, 3]):
        x[i] += y * z


@case
def strict_zip(x, k):
    for i, y in zip(range(k), (y for y in x[1:]), strict=True):
        x[i] = y


@case
def zip_of_a_list_and_an_array_of_any_length(x: dace.float64[N], k):
    return sum(y * w for y, w in zip(x[k:], [1, 2.0]))


@case
def update_of_a_field_that_cannot_be_assigned(x, k):
    holder = Pair(x, 0) if k > 0 else Frozen(x)
    holder.u += 1


@case
def python_integers_of_any_origin(x, k):
    total = (k > 0).real
    for i in range(k):
        total += (3, 4, 5)[i]
    return total, (k, 2)[k > 1]


@case
def halving_only_where_it_is_natural(x, k):
    n = int(x[1]) % 7 - 6
    return n // 2 if n >= 0 else 1


@case
def results_that_overlap_after_a_loop(x, k):
    for _ in range(k):
        x = x * 2
    return x[1:], x[:-1], x[::-2], x[::-2]


@case
def many_results_whose_types_depend_on_the_path(x, k):
    return [x[i % 3] if x[i % 3] > i - 9 + k else (None, x) for i in range(24)]


@case
def conversion_of_one_of_two_constants(x, k):
    chosen = 2.5 if k > 0 else True
    return int(chosen), math.floor(chosen), np.float32(chosen)


@case
def zip_of_an_iterator_and_one_of_two_types(x, k):
    return sum(y * z for y, z in zip(x if k > 0 else x > 0, reversed(x)))


@case
def functions_defined_in_a_loop(x, k):
    while x[0] < k + 2:

        def bump():
            x[0] += 1

        def again():
            bump()

        again()


@case
def ravel_of_what_may_be_contiguous(x, k):
    y = x if k > 0 else x[::2]
    flat = y.ravel()
    flat[0] = 9
    return flat


@case
def container_in_hand_while_its_name_is_rebound(x, k):
    first, second = [0], [1]

    def swap():
        nonlocal first, second
        for _ in range(k):
            first, second = second, first

    held = first, swap()
    held[0][0] += 100
    return first, second


@case
def iterator_over_a_list_whose_name_is_rebound(x, k):
    items = [1, 2]
    pairs = zip(items, x)
    if k > 1:
        items = [3, 4]
    items[0] = 7
    return [a * b for a, b in pairs]


@case
def generator_whose_scope_has_ended(x, k):
    def counted():
        count = 0
        return (count := count + 1 for _ in range(3))

    items = counted()
    return sum(items) if k else max(items)


@case
def views_of_a_dict_stay_live(x, k):
    table, total = {"a": k, "b": x}, 0
    values = table.values()
    for _, value in table.items():
        table["b"] = 7
        total += value
    return total, list(values), table.keys() & {"a"}


@case
def lazy_iterables(x, k):
    for y in itertools.chain(Lazy(x), itertools.chain.from_iterable([x])):
        x[-1] += y
    return next((i for i in range(3) if x[i] > 2 * k), None), next(y for y in x if y < k - 3)


@case
def cached_property_is_computed_once(x, k):
    lazy = Lazy(x)
    first = lazy.doubled
    x[0] = 100
    return first, lazy.doubled, weights(3) * x


@case
def ranges_as_sequences(x, k):
    plain, stepped = range(k, 5), range(0, 9, int(x[0]) + k)
    return plain[-1], len(stepped), sum(stepped), stepped[k], next(reversed(stepped)), bool(stepped)


@case
def unsigned_indices_wrap(x, k):
    return x[np.arange(2, dtype=np.uint64) - np.uint64(2 * k)]


@case
def containers_kept_apart_meet_another(x, k):
    first, second = [x, k], [x * 2, 1]
    chosen = first if k > 0 else second
    first[1] += second[1]
    if k > 1:
        chosen = [x * 3, 2]
    return chosen


@case
def empty_mask(x, k):
    x[x[:0] > 0] += 1
    return x[np.zeros(k, bool)]


@pytest.mark.parametrize("function", CASES)
def test_it_means_what_python_means(function):
    agree(function, *[(np.array([1.5, -2.0, 3.0]), k) for k in (0, 1, 2)], run=emulate)


def test_containers_among_the_arguments_get_their_new_contents():
    def step(state, table, items):
        state.u = state.u * 2
        state.t += 0.5
        table["u"] = state.u
        items.append(table)
        return items

    agree(step, (State(np.ones(2)), {"u": None}, [1.0]), run=emulate)


def test_a_long_list_of_integers_gives_python_integers():
    def total(numbers, k):
        result = numbers[0]
        for number in numbers[k:]:
            result = number if number % 3 else result
        return result

    agree(total, (list(range(40)), 2), run=emulate)


def test_a_python_integer_raises_where_it_outgrows_64_bits():
    def doubled(n, times):
        for _ in range(times):
            n *= 2
        return n

    assert emulate(doubled, -1, 63) == -(2**63)
    with pytest.raises(OverflowError, match="64 bits"):
        emulate(doubled, 1, 63)
