"""What every random program may use: modules, symbols, classes and helper functions."""

import collections
import dataclasses
import functools  # noqa: F401
import itertools  # noqa: F401
import math  # noqa: F401

import dace
import numpy as np

N, M = dace.symbol("N"), dace.symbol("M")
HALF = 0.5
WEIGHTS = (1, -2, 3)
Pair = collections.namedtuple("Pair", "u s")


@dataclasses.dataclass
class Record:
    u: np.ndarray
    s: float = 1.5

    def scaled(self, by=2):
        return self.u * by


class Plain:
    def __init__(self, u, s):
        self.u, self.s = u, s

    def scaled(self, by=1):
        return self.u[::-1] if by == 1 else self.u + self.s

    @property
    def head(self):
        return self.u[:2]


def interior(u):
    return u[1:]


def bump(u, by=1):
    u += by
    return u


def either(condition, first, second):
    if condition:
        return first
    return second


def swapped(first, second):
    return second, first


def total(*terms, start=0, **more):
    for term in (*terms, *more.values()):
        start = start + term
    return start


def doubled(value, times):
    return value if times == 0 else doubled(value + value, times - 1)


def find(vector, least):
    for position, item in enumerate(vector):
        if item >= least:
            return position
    return -1


def tail_from(vector, least):
    position = 0
    while position < len(vector):
        if vector[position] > least:
            return vector[position:]
        position += 1
    return vector
