"""The written order of a chain, when one of its factors is replaced by a chain."""

from __future__ import annotations

from collections.abc import Iterator

from ...planning.contraction import Path

_Step = list[frozenset[int]]  # The factors in each of its operands.


def spliced(outer: Path, position: int, inner: Path, counts: tuple[int, int]) -> Path:
    """`counts` are the numbers of factors of the outer and the inner chain.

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
