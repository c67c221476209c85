"""Functions, closures, methods and builtins."""

import functools
import math
import operator

import numpy as np
from support.python_cases import case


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


class Cached:
    def __init__(self, data):
        self.data = data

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
def test_methods(x, k):
    v = 2 * Shifted(x, by=k) + Vector.of_ones(len(x))
    shifted = Shifted(x)
    shifted.by += k
    return v, v[k], len(v), v(3), Vector.halved(x), shifted.by, isinstance(shifted, Vector)


@case
def test_functions(x, k):
    def spread(first, /, *terms, scale=2, **named):
        return (first + sum(terms) + sum(named.values())) * scale

    add = functools.partial(operator.add, x)
    return spread(x, *(1, k), z=x, **{"scale": k}), incremented(x, by=k), add(k), fibonacci(7), math.prod([k, 2])


@case
def test_closures(x, k):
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
def test_late_binding_in_a_comprehension(x, k):
    return [f() for f in [lambda: x[i] for i in range(3) if i != 1]]  # noqa: B023


@case
def test_builtins(x, k):
    extremes = max(x, key=abs), min((y for y in x if y > 5), default=None), sorted([2, 1], reverse=True)
    return extremes, list(map(operator.mul, x, x)), sum(filter(None, x)), all(y > k for y in x), pow(k, 2)


@case
def test_functions_defined_in_a_loop(x, k):
    while x[0] < k + 2:

        def bump():
            x[0] += 1

        def again():
            bump()

        again()


@case
def test_cached_property_is_computed_once(x, k):
    lazy = Cached(x)
    first = lazy.doubled
    x[0] = 100
    return first, lazy.doubled, weights(3) * x
