"""Within a batch, only the flow of data orders the work."""

import numpy as np
import pytest

from libnodes.ir.aliases import Aliases
from libnodes.ir.batches import Batcher
from libnodes.ir.formulas import Load
from libnodes.ir.memory import Buffer
from libnodes.ir.operations import Compute, Line, Program, Routine

#: The letters up to d are arguments, and the others temporaries.
BUFFERS = {x: Buffer(x, "argument" if x <= "d" else "temporary", np.dtype(float), (2, 2), (2, 1)) for x in "abcdstu"}


def work_of(text):
    """`t=a` copies, and `t/a` inverts, which may raise."""
    target, source, line = BUFFERS[text[0]].whole, BUFFERS[text[2]].whole, Line(text, 0)
    if text[1] == "/":
        return Routine("Inv", "inv", {}, {"_a": source}, target, line)
    return Compute(target, Load(source, source.dtype), line)


def batches_of(text, overlapping="", finish=Batcher.finish):
    body, found = list(map(work_of, text.split())), []
    aliases = Aliases(Program(body, [], [], []), [BUFFERS[name] for name in overlapping])
    batcher = Batcher(aliases, lambda batch: found.append(" ".join(work.line.file for work in batch)))
    for work in body:
        batcher.add(work)
    finish(batcher)
    return found


@pytest.mark.parametrize(
    "expected",
    [
        pytest.param(["t=a s=t a=s"], id="a chain may overwrite its source"),
        pytest.param(["t=a", "a=b"], id="a write follows a read"),
        pytest.param(["a=b", "a=c"], id="a write follows a write"),
        pytest.param(["a=b", "t/c"], id="a failure follows a visible write"),
        pytest.param(["t/c", "a=b"], id="a visible write follows a failure"),
        pytest.param(["s=b t/c a=t"], id="a temporary needs no order with a failure"),
    ],
)
def test_batches(expected):
    assert batches_of(" ".join(expected)) == expected


def test_work_that_nothing_needs_yet_stays_with_its_reader():
    assert batches_of("s=c t=a a=b d=s") == ["t=a", "s=c a=b d=s"]


def test_two_names_for_one_memory_never_share_a_batch():
    assert batches_of("a=c t=b") == ["a=c t=b"]
    assert batches_of("a=c t=b", overlapping="ab") == ["a=c", "t=b"]


def test_a_read_from_outside_releases_only_what_it_needs():
    def read(batcher):
        batcher.finish_writing([BUFFERS["s"]], and_visible=False)

    def check(batcher):
        batcher.finish_writing([], and_visible=True)

    assert batches_of("t=a u=b s=t", finish=read) == ["t=a s=t"]
    assert batches_of("t=a u=b c=t", finish=check) == ["t=a c=t"]
