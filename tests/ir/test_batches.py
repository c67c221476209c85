"""Within a batch, only the flow of data orders the work."""

import re

import numpy as np
import pytest

from libnodes.ir.aliases import Aliases
from libnodes.ir.batches import Batcher
from libnodes.ir.formulas import Load
from libnodes.ir.memory import Buffer
from libnodes.ir.operations import Compute, IrProgram, Line, Routine

#: The letters up to d are arguments, and the others temporaries.
BUFFERS = {x: Buffer(x, "argument" if x <= "d" else "temporary", np.dtype(float), (2, 2), (2, 1)) for x in "abcdstu"}


def view_of(text):
    whole = BUFFERS[text[0]].whole
    return whole.at(int(":" in text), int(text[-1])) if text[1:] else whole


def work_of(text):
    """`t=a` copies, and `t/a` inverts, which may raise. `t0` is a row of t, and `t:0` a column."""
    target, source, line = *map(view_of, re.split("[=/]", text)), Line(text, 0)
    if "/" in text:
        return Routine("Inv", "inv", {}, {"_a": source}, target, line, may_raise=True)
    return Compute(target, Load(source, source.dtype), line)


def batches_of(text, overlapping="", finish=Batcher.finish):
    body, found = list(map(work_of, text.split())), []
    aliases = Aliases(IrProgram(body, [], [], []), [BUFFERS[name] for name in overlapping])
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
        pytest.param(["a0=b0 a1=b1"], id="disjoint parts need no order"),
        pytest.param(["a0=b0", "a:1=b1"], id="a row and a column meet"),
        pytest.param(["a0=b0 a1=b1", "a0=c0"], id="a write follows any part that it meets"),
        pytest.param(["t0=b0 t1=b1", "a=t"], id="a read follows all the parts"),
        pytest.param(["t0=b0 t1=t0 a=t"], id="parts in a chain stay with their reader"),
        pytest.param(["a0=b0", "t/c", "a1=b1"], id="a failure comes between two parts"),
        pytest.param(["a0=b0 t=a", "a1=b1"], id="a part follows a read"),
    ],
)
def test_batches(expected):
    assert batches_of(" ".join(expected)) == expected


def test_work_that_nothing_needs_yet_stays_with_its_reader():
    assert batches_of("s=c t=a a=b d=s") == ["t=a", "s=c a=b d=s"]


def test_two_names_for_one_memory_never_share_a_batch():
    assert batches_of("a=c t=b") == ["a=c t=b"]
    assert batches_of("a=c t=b", overlapping="ab") == ["a=c", "t=b"]
    assert batches_of("a0=b1 a1=b0", overlapping="ab") == ["a0=b1", "a1=b0"]


def test_a_read_from_outside_releases_only_what_it_needs():
    def read(batcher):
        batcher.finish_writing([BUFFERS["s"]], and_visible=False)

    def check(batcher):
        batcher.finish_writing([], and_visible=True)

    assert batches_of("t=a u=b s=t", finish=read) == ["t=a s=t"]
    assert batches_of("t=a u=b c=t", finish=check) == ["t=a c=t"]
