"""The alias analysis: which buffers may share memory."""

import numpy as np
import sympy

from libnodes.ir.aliases import Aliases
from libnodes.ir.formulas import Load
from libnodes.ir.memory import Buffer
from libnodes.ir.operations import Allocate, Block, Branch, Compute, Exit, IrProgram, Line, Loop, Point


def buffers(kind, names):
    return [Buffer(name, kind, np.dtype(float), (4,), (1,)) for name in names]


a, b = buffers("argument", "ab")
t, other = buffers("temporary", "to")
u, v, w = buffers("reference", "uvw")
FLAG = Load(Buffer("flag", "variable", np.dtype(bool)).whole, np.dtype(bool))


def copy(target, source):
    return Compute(target.whole, Load(source.whole, source.dtype), Line("", 0))


def loop(*body):
    return Block([Loop(sympy.Symbol("i"), 0, 9, 1, list(body))])


def aliases(*body, overlapping=()):
    return Aliases(IrProgram(list(body), [a, b], [], []), overlapping)


def test_a_swap_keeps_two_references_apart():
    swap = Point(w, u.whole), Point(u, v.whole), Point(v, w.whole)
    found = aliases(Point(u, a.whole), Point(v, b.whole), loop(copy(u, v), *swap))
    assert found.partners[u] == set() and found.written == {a, b}
    assert set(found.references_to(a)) == {u, v, w}


def test_a_reference_may_be_what_either_side_of_a_branch_made_it():
    found = aliases(Branch(FLAG, [Point(u, a.whole)], [Point(u, t.whole)]), copy(u, a), copy(t, b))
    assert found.partners[u] == {a, t} and found.partners[a] == {u} and found.written == {a}


def test_a_reference_forgets_its_old_target():
    assert aliases(Point(u, a.whole), Point(u, b.whole), copy(u, a)).written == {b}


def test_a_jump_carries_its_pairs_past_the_rest_of_the_block():
    block = Block()
    block.body.extend([Point(u, a.whole), Branch(FLAG, [Exit(block)]), Point(u, b.whole)])
    assert aliases(block, copy(u, t)).written == {a, b}


def test_a_temporary_is_outlived_only_if_a_reference_holds_it_into_the_next_iteration():
    found = aliases(Point(u, a.whole), loop(Allocate(t), Allocate(other), copy(t, u), Point(u, t.whole)))
    assert found.outlived == {t} and found.partners[t] == set()


def test_arguments_are_partners_only_if_they_overlap():
    assert aliases(copy(a, b)).partners[a] == set()
    found = aliases(copy(a, b), overlapping=[a, b])
    assert found.partners[a] == {b} and found.written == {a}
