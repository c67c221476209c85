"""Tuples, lists, dicts and objects, and their identities."""

import collections
import copy
import dataclasses
import enum
import types

import numpy as np
import pytest
from support.oracle import agree
from support.python_cases import case

from libnodes.interpreter.emulation import emulate

Pair = collections.namedtuple("Pair", "u s")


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


@case
def test_containers(x, k):
    table = {"a": [x, (x[1:], k)], 2: None}
    table["b"] = table.pop("a")
    first, (rest, *others) = table["b"]
    table.update(c=first * 2)
    table.update({"d": 1})
    return table, rest, others, list(table), [*table.values()], table.get("z", x), "b" in table


@case
def test_named_tuples(x, k):
    pair = Pair(x, s=k)._replace(s=k + 1)
    return pair, pair._asdict(), Pair._make([x, 1]), pair[1], pair._fields, pair + (1,)  # noqa: RUF005


@case
def test_objects(x, k):
    state, space = State(x.copy()), types.SimpleNamespace(a=k)
    for _ in range(k):
        state.u += 1
        state.t += 0.5
        space.a += 1
    state.history.append(state.t)
    return state, space, dataclasses.replace(state, t=1.0), Kind.FIRST, hasattr(state, "v")


@case
def test_change_of_one_of_two_containers(x, k):
    first, second = [x, 1], [x[::-1], 2]
    chosen = first if k > 0 else second
    chosen[1] += 10
    chosen[0][0] = 9
    return first, second, chosen


@case
def test_swap_of_objects_that_others_hold(x, k):
    states = State(x), State(x * 2)
    old, new = states
    for _ in range(k):
        new.t = old.t + 1
        new.u = old.u + 1
        old, new = new, old
    return states, old


@case
def test_unpacking_of_one_of_two_dicts(x, k):
    first, second = {"a": x}, {"a": k}
    chosen = first if k > 1 else second
    merged = {**chosen}
    merged.update(chosen)
    return first, second, merged, dict(**chosen)


@case
def test_update_of_a_field_that_cannot_be_assigned(x, k):
    holder = Pair(x, 0) if k > 0 else Frozen(x)
    holder.u += 1


@case
def test_container_being_evaluated_while_its_name_is_rebound(x, k):
    first, second = [0], [1]

    def swap():
        nonlocal first, second
        for _ in range(k):
            first, second = second, first

    held = first, swap()
    held[0][0] += 100
    return first, second


@case
def test_views_of_a_dict_stay_live(x, k):
    table, total = {"a": k, "b": x}, 0
    values = table.values()
    for _, value in table.items():
        table["b"] = 7
        total += value
    return total, list(values), table.keys() & {"a"}


@case
def test_containers_kept_apart_are_joined_with_another(x, k):
    first, second = [x, k], [x * 2, 1]
    chosen = first if k > 0 else second
    first[1] += second[1]
    if k > 1:
        chosen = [x * 3, 2]
    return chosen


def test_containers_among_the_arguments_get_their_new_contents():
    def step(state, table, items):
        state.u = state.u * 2
        state.t += 0.5
        table["u"] = state.u
        items.append(table)
        return items

    agree(step, (State(np.ones(2)), {"u": None}, [1.0]), run=emulate)


class Token:
    pass


@case
def test_two_names_of_a_container_that_a_loop_makes(x, k):
    first, second = [0, [x]], [0, [x]]
    for i in range(k):
        first = second = [i, [x]]
    return first, second, first is second, first[1] is second[1]


@case
def test_a_container_of_an_earlier_iteration_is_a_different_object(x, k):
    best, last = Token(), Token()
    for item in x:
        last = Token()
        if item < 2 * k:
            best = last
    other = best if k else Token()
    return best, last, other, best is last, best == last, other != last, last in [best]


@case
def test_such_a_container_can_be_changed_while_it_has_one_name(x, k):
    best, last = [0], [0]
    for i in range(len(x)):
        last = [i]
        if x[i] < k:
            best = last
    last[0] += 10
    return best, last


@case
def test_a_container_that_some_iterations_replace(x, k):
    state = other = State(x)
    for item in x:
        state = state if item > k else State(x * item)
        state.t += 1
    for item in [*x, *x, *x, *x]:
        other = other if item > k else State(x * item)
    return state, other


@case
def test_a_container_that_only_one_branch_makes_and_shares(x, k):
    first = second = State(x)
    third = None
    if k > 0:
        first = x
    else:
        second = third = State(x * 2, k)
        first = None
    if k > 1:
        first = second = State(x + k)
        third = first
        first = x
    second.t += 1
    return first, second, third


def test_compiled_code_tells_which_containers_are_identical():
    def best_and_last(x):
        best, last, kept = State(x), State(x), State(x)
        for item in x:
            last = State(x * item, item)
            kept = kept if item > 0 else State(x + item)
            if item > best.t:
                best = last
        return best, last, kept

    agree(best_and_last, (np.array([1.0, -1, 2]),), (np.array([2.0, 3, 1]),), (-np.ones(3),))


@pytest.mark.parametrize(
    "use", [lambda a, b: a.append(1), lambda a, b: copy.deepcopy([a, b]), lambda a, b: [b].index(a)]
)
def test_what_would_treat_one_container_as_two_is_refused(use):
    def named_twice(k):
        first, second = [0], [0]
        for i in range(k):
            first = second = [i]
        first = first if k else [5]
        use(first, second)

    with pytest.raises(NotImplementedError, match="that a loop has made"):
        emulate(named_twice, 2)
