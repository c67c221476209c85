"""The suites of the eager functions.

eager       Lists of pairwise contractions, no two of one shape. Our plans are dropped before each run of a list.
eager-tccg  The rows of `tccg`, against the same call under `jit`.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ... import blas
from ...eager import einsum, plans, requests, short
from ...runtime.jit import jit
from ..results import Counts
from .einsums import einsum_row, random
from .products import stored_rows
from .rows import Row, Suite

# a, b, x and y are bonds of the state, v and w those of the operator, and s, t and u are sites.
_DMRG = ("awx,xty->awty", "awty,wvst->avsy", "avsy,bvy->asb", "asx,xtb->astb", "awx,xtuy->awtuy", "asb,asy->by")
# i to l are occupied orbitals, and a to d virtual ones.
_CCSD: tuple[str, ...] = (
    "ijcd,abcd->ijab",
    "klab,klij->ijab",
    "ikac,kbcj->ijab",
    "kcld,ilcd->ki",
    "kcld,klad->ac",
    "kdac,ikcd->ia",
)
_CCSD += ("kcld,ijcd->klij", "iacb,jc->ijab", "ldkc,ilda->akic", "ac,ijcb->ijab")
_RANGES = {
    "dmrg": (_DMRG, {"abxy": (16, 256), "vw": (3, 8), "stu": (2, 4)}),
    "ccsd": (_CCSD, {"ijkl": (4, 16), "abcd": (16, 56)}),
}
_CONTRACTIONS, _TINY_CALLS = 300, 1000

_Call = tuple[str, list[tuple[int, ...]]]


def _drawn(kind: str, rng: np.random.Generator) -> Iterator[_Call]:
    """Random contractions of one kind. The logarithm of each extent is uniform in its range."""
    texts, ranges = _RANGES[kind]
    while True:
        text = texts[rng.integers(len(texts))]
        sizes = {x: round(np.exp(rng.uniform(*np.log(bounds)))) for labels, bounds in ranges.items() for x in labels}
        yield text, [tuple(sizes[label] for label in term) for term in text.partition("->")[0].split(",")]


@functools.cache
def _calls(row: str) -> list[_Call]:
    if row == "tiny":
        return [("ij,jk->ik", [(4, 4), (4, 4)])] * _TINY_CALLS
    sources, found = [_drawn(kind, np.random.default_rng(0)) for kind in row.split("+")], list[_Call]()
    while len(found) < _CONTRACTIONS:
        call = next(sources[len(found) % len(sources)])
        found += [call] * (call not in found)
    return found


def _list_row(row: str, device: str, dtype: np.dtype) -> Row:
    calls = _calls(row)
    sizes = [max(math.prod(shapes[side]) for _, shapes in calls) for side in range(2)]

    def run(function: Callable[..., Any], a: Any, b: Any, out: Any, **options: Any) -> None:
        """Run the list. The operands of each call are the leading elements of `a` and `b`."""
        if row == "tiny":
            x, y = a.reshape(4, 4), b.reshape(4, 4)
            for text, _ in calls:
                result = function(text, x, y)
            out[...] = result[0, 0]
            return
        for position, (text, shapes) in enumerate(calls):
            x, y = (whole[: math.prod(shape)].reshape(shape) for whole, shape in zip((a, b), shapes))
            result = function(text, x, y, **options)
            out[position] = result[tuple(n // 3 for n in result.shape)]

    def ours(a: Any, b: Any, out: Any) -> None:
        if row != "tiny":
            for cache in (plans.kept_plan, short.short_call, requests.parsed):
                cache.cache_clear()
        run(einsum, a, b, out)

    def by_module(xp: Any, *arrays: Any) -> None:
        run(xp.einsum, *arrays, optimize=True)

    def reference(xp: Any, a: Any, b: Any) -> Any:
        by_module(xp, a, b, out := xp.empty(len(calls), dtype))
        return out

    return Row(
        inputs=lambda rng: [random(rng, (size,), dtype) for size in sizes],
        reference=reference,
        ours=ours,
        peers=dict.fromkeys(("PyTorch", "pytblis"), lambda module, *arrays: run(module.einsum, *arrays)),
        yardstick=lambda *arguments: functools.partial(by_module, *arguments),
        counts=Counts(len(calls), 0, 0, sum(map(_flops, calls)) * (4 if dtype.kind == "c" else 1), dtype.name),
        is_eager=True,
    )


def _flops(call: _Call) -> int:
    text, (first, second) = call
    return 2 * math.prod(dict(zip(text.replace(",", ""), first + second)).values())


def _tccg_row(row: str, device: str, dtype: np.dtype) -> Row:
    stored = stored_rows("tccg")[row]
    compiled = einsum_row(stored["subscripts"], stored["sizes"], device, dtype)

    def ours(a: Any, b: Any, out: Any) -> None:
        einsum(stored["subscripts"], a, b, out=out)

    def under_jit(_: Any, *arrays: Any) -> Any:
        return functools.partial(jit(compiled.ours), *arrays)

    return dataclasses.replace(compiled, ours=ours, peers={}, yardstick=under_jit, is_eager=True)


SUITES = [
    Suite("eager", blas, "einsum of NumPy or CuPy", ["dmrg+ccsd", "dmrg", "ccsd", "tiny"], _list_row, ["float64"]),
    Suite("eager-tccg", blas, "the same call under jit", list(stored_rows("tccg")), _tccg_row, ["float64"]),
]
