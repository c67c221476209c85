"""Parses einsum subscripts into one label for each axis."""

from __future__ import annotations

import functools
import itertools
import operator
import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from opt_einsum import get_symbol

ELLIPSIS = "..."
_SUBLIST_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # NumPy's numbering
_EXPLICIT = re.compile("[A-Za-z,]*->[A-Za-z]*")

# NumPy's einsum takes 63 operands, and its arrays have at most 64 axes.
_MOST_OPERANDS = 1000
_MOST_AXES = 64


@dataclass(frozen=True)
class Subscripts:
    """A letter for each axis of each operand and of the result."""

    inputs: tuple[str, ...]
    output: str
    exact: str = ""  # Labels along which an extent of 1 does not broadcast.

    def __str__(self) -> str:
        return f"{','.join(self.inputs)}->{self.output}"


def fresh_labels(taken: str = "") -> Iterator[str]:
    return (label for label in map(get_symbol, itertools.count()) if label.isalpha() and label not in taken)


def split(text: str) -> tuple[list[str], str | None]:
    """The operands' terms, and the result's if it is given.

    >>> split("...ik, kj")
    (['...ik', 'kj'], None)
    """
    left, arrow, right = text.partition("->")
    terms = left.split(",")
    for term in [*terms, right]:
        stray = next((c for c in term.replace(ELLIPSIS, "", 1) if not c.isalpha() and c != " "), None)
        if stray == ".":
            raise ValueError(f"einsum subscripts {text!r} hold a '.' that is not part of one ellipsis ('...')")
        if stray:
            raise ValueError(f"einsum subscripts {text!r} hold {stray!r}, but subscripts must be letters")
    return [term.replace(" ", "") for term in terms], right.replace(" ", "") if arrow else None


def parse(text: str, ranks: Sequence[int]) -> Subscripts:
    """Expand the ellipses and an implicit result, for operands of these ranks.

    >>> str(parse("...ik,kj", [3, 2]))
    'aik,kj->aij'
    """
    # This is a fast path. Without it, an eager call with new subscripts would spend most of its time parsing.
    if _EXPLICIT.fullmatch(text):
        left, _, right = text.partition("->")
        given = tuple(left.split(","))
        is_valid = tuple(map(len, given)) == tuple(ranks) and len(set(right).intersection(left)) == len(right)
        if is_valid and len(given) <= _MOST_OPERANDS and max(ranks) <= _MOST_AXES:
            return Subscripts(given, right)
    terms, output = split(text)
    if len(terms) != len(ranks):
        raise ValueError(f"einsum subscripts {text!r} name {len(terms)} operands, but {len(ranks)} were given")
    if len(terms) > _MOST_OPERANDS:
        raise ValueError(f"a product may have at most {_MOST_OPERANDS} operands, but has {len(terms)}")
    spare = [rank - len(term.replace(ELLIPSIS, "")) for term, rank in zip(terms, ranks)]
    for position, (term, rank, count) in enumerate(zip(terms, ranks, spare)):
        if count < 0 or (count and ELLIPSIS not in term):
            raise ValueError(f"einsum operand {position} has {rank} axes, which does not fit its subscripts {term!r}")
    hidden = "".join(itertools.islice(fresh_labels(text), max(spare)))
    counts = Counter("".join(terms).replace(ELLIPSIS, ""))
    if output is None:
        output = ELLIPSIS + "".join(sorted(label for label, count in counts.items() if count == 1))
    if hidden and ELLIPSIS not in output:
        raise ValueError(f"einsum subscripts {text!r} need '...' in the output for the operands' further axes")
    for label, count in Counter(output.replace(ELLIPSIS, "")).items():
        if count > 1:
            raise ValueError(f"einsum subscripts {text!r} hold the output subscript {label!r} more than once")
        if label not in counts:
            raise ValueError(f"einsum subscripts {text!r} hold the output subscript {label!r}, which is in no input")
    inputs = (term.replace(ELLIPSIS, hidden[len(hidden) - count :]) for term, count in zip(terms, spare))
    parsed = Subscripts(tuple(inputs), output.replace(ELLIPSIS, hidden))
    if (rank := max(map(len, (*parsed.inputs, parsed.output)))) > _MOST_AXES:
        raise ValueError(f"an operand or result of a product may have at most {_MOST_AXES} axes, but one has {rank}")
    return parsed


def from_sublists(inputs: Sequence[Sequence[Any]], output: Sequence[Any] | None) -> str:
    """The text for `einsum(A, [0, 1], B, [1, 2], [0, 2])`.

    >>> from_sublists([[0, 1], [1, ...]], None)
    'AB,B...'
    """

    def letter(entry: Any) -> str:
        if entry is Ellipsis:
            return ELLIPSIS
        if not 0 <= operator.index(entry) < len(_SUBLIST_LETTERS):
            raise ValueError(f"einsum subscript {entry} is not within the valid range [0, {len(_SUBLIST_LETTERS)})")
        return _SUBLIST_LETTERS[entry]

    text = ",".join("".join(map(letter, sublist)) for sublist in inputs)
    return text if output is None else f"{text}->{''.join(map(letter, output))}"


def for_matmul(rank_a: int, rank_b: int, trans_a: bool = False, trans_b: bool = False) -> Subscripts:
    """The subscripts of `a @ b`, for operands of these ranks.

    >>> str(for_matmul(4, 1))
    'abik,k->abi'
    """
    for position, rank in enumerate((rank_a, rank_b)):
        if rank == 0:
            raise ValueError(f"matmul operand {position} is a scalar, but it needs at least one axis")
    a = "k" if rank_a == 1 else "...ki" if trans_a else "...ik"
    b = "k" if rank_b == 1 else "...jk" if trans_b else "...kj"
    parsed = parse(f"{a},{b}->...{'i' * (rank_a > 1)}{'j' * (rank_b > 1)}", (rank_a, rank_b))
    return Subscripts(parsed.inputs, parsed.output, exact="".join(sorted(set(a + b) - {"."})))


def for_tensordot(rank_a: int, rank_b: int, a_axes: Sequence[int], b_axes: Sequence[int]) -> Subscripts:
    """A sum over pairs of axes; the result has the other axes of `a` and then those of `b`.

    >>> str(for_tensordot(2, 3, [0], [1]))
    'ab,cae->bce'
    """
    letters = labels(rank_a + rank_b)
    left, right, kept = letters[:rank_a], list(letters[rank_a:]), list(letters)
    for a_axis, b_axis in zip(a_axes, b_axes):
        right[b_axis] = left[a_axis]
        kept[a_axis] = kept[rank_a + b_axis] = ""
    return Subscripts((left, "".join(right)), "".join(kept), left + "".join(kept[rank_a:]))


@functools.cache
def labels(count: int) -> str:
    """A string of `count` different labels, starting with "abc"."""
    return "".join(itertools.islice(fresh_labels(), count))
