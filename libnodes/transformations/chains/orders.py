"""Combines the written orders of two chains, when one chain is a factor of the other."""

from __future__ import annotations

from collections.abc import Iterator

from ...planning.contraction import Path

_Step = list[frozenset[int]]  # For each operand of a step, the original factors that it contains.


def spliced(outer: Path, position: int, inner: Path, counts: tuple[int, int]) -> Path:
    """The path of `outer` with the factor at `position` replaced by `inner`. `counts` are their numbers of factors.

    >>> spliced(((0, 1),), 1, ((0, 1),), (2, 2))  # a @ (b @ c)
    ((1, 2), (0, 1))
    """
    factors = [frozenset([x]) for x in range(sum(counts) - 1)]
    end = position + counts[1]
    around = [*factors[:position], frozenset(range(position, end)), *factors[end:]]
    path = []
    for step in (*_steps(inner, factors[position:end]), *_steps(outer, around)):
        path.append(tuple(sorted(map(factors.index, step))))
        factors = [*(x for x in factors if x not in step), frozenset().union(*step)]
    return tuple(path)


def _steps(path: Path, operands: list[frozenset[int]]) -> Iterator[_Step]:
    for positions in path:
        step = [operands[position] for position in positions]
        operands = [*(x for x in operands if x not in step), frozenset().union(*step)]
        yield step
