"""Splits a contraction into stages of one or two operands, in the order that opt_einsum finds."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import opt_einsum

from .contraction import Contraction, Path
from .extents import Extent, estimate, substitute

# The largest networks that each of opt_einsum's exact searches finishes in well under a second.
_MOST_FOR_OPTIMAL = 5
_MOST_FOR_DYNAMIC = 12
_MOST_FOR_DYNAMIC_IF_DENSE, _MOST_LABELS_IF_SPARSE = 9, 36


@dataclass(frozen=True)
class PathOperand:
    """An input, an intermediate or the output of a contraction, with its labels of extent other than 1."""

    name: str
    labels: str


@dataclass(frozen=True)
class PathStage:
    """One step of a path: the product of its inputs, summed over the labels that the output lacks."""

    inputs: tuple[PathOperand, ...]
    output: PathOperand

    @property
    def summed(self) -> str:
        return _unique(label for term in self.inputs for label in term.labels if label not in self.output.labels)

    def __str__(self) -> str:
        return f"{','.join(term.labels for term in self.inputs)}->{self.output.labels}"


def stages(contraction: Contraction) -> list[PathStage]:
    """The stages of a contraction, of which the last writes the output.

    Labels that only one operand has are summed away first. Then the operands are contracted in pairs.
    """
    output = PathOperand(contraction.output.name, contraction.output.spanned)
    terms = [PathOperand(tensor.name, tensor.spanned) for tensor in contraction.inputs]
    if len(terms) == 1:
        return [PathStage(tuple(terms), output)]
    sizes = {label: max(1, estimate(extent)) for label, extent in contraction.sizes.extents.items()}
    uses = Counter("".join(term.labels for term in [*terms, output]))
    found: list[PathStage] = []

    def contract(*inputs: PathOperand) -> PathOperand:
        labels = "".join(term.labels for term in inputs)
        uses.subtract(labels)
        result = PathOperand(f"t{len(found)}", _unique(label for label in labels if uses[label]))
        uses.update(result.labels)
        found.append(PathStage(inputs, result))
        return result

    def contract_all(group: list[PathOperand]) -> PathOperand:
        inside = Counter("".join(term.labels for term in group))
        for step in _search(group, {label for label in inside if uses[label] > inside[label]}, sizes):
            result, *others = _take(group, step)
            for other in others:
                result = contract(result, other)
            group.append(result)
        return group[0]

    terms = [contract(term) if any(uses[label] == 1 for label in term.labels) else term for term in terms]
    for step in contraction.path or [range(len(terms))]:
        terms.append(contract_all(_take(terms, step)))
    found[-1] = PathStage(found[-1].inputs, output)
    return found


def best_path(contraction: Contraction, symbols: Mapping[str, Extent]) -> Path:
    """The cheapest contraction order for these values of the symbols."""
    sizes = {label: max(1, estimate(substitute(e, symbols))) for label, e in contraction.sizes.extents.items()}
    uses = Counter("".join(tensor.spanned for tensor in (*contraction.inputs, contraction.output)))
    terms = [PathOperand(t.name, "".join(label for label in t.spanned if uses[label] > 1)) for t in contraction.inputs]
    kept = {label for term in terms for label in term.labels if label in contraction.output.spanned}
    return tuple(tuple(step) for step in _search(terms, kept, sizes))


def check_path(path: Path, count: int) -> None:
    """Refuse an explicit path that does not bring `count` operands down to one."""
    for step in path:
        if not step or len(set(step)) < len(step) or not all(0 <= position < count for position in step):
            raise ValueError(f"step {step} of the einsum path does not pick from the {count} operands then left")
        count -= len(step) - 1
    if count != 1:
        raise ValueError(f"the einsum path leaves {count} operands, but must leave one")


def flops(contraction: Contraction) -> Extent:
    """Multiplications and additions in the chosen order. A complex multiply-add counts as eight."""
    extents = contraction.sizes.extents
    total = 0
    for stage in stages(contraction):
        each = len(stage.inputs) - 1 + bool(stage.summed)
        total += each * math.prod(extents[label] for label in stage.output.labels + stage.summed)
    return total * (4 if contraction.dtype.kind == "c" else 1)


def _search(terms: Sequence[PathOperand], kept: set[str], sizes: Mapping[str, int]) -> Iterator[Iterable[int]]:
    """Ask opt_einsum for a path that keeps the labels `kept`. Larger networks get a cheaper search."""
    if len(terms) <= 2:
        return iter([range(len(terms))])
    # Numbers, unlike letters, hash alike in every process, so ties always fall the same way.
    inputs = [frozenset(map(ord, term.labels)) for term in terms]
    is_sparse = len(frozenset().union(*inputs)) <= _MOST_LABELS_IF_SPARSE
    most_for_dynamic = _MOST_FOR_DYNAMIC if is_sparse else _MOST_FOR_DYNAMIC_IF_DENSE
    method = "optimal" if len(terms) <= _MOST_FOR_OPTIMAL else "dp" if len(terms) <= most_for_dynamic else "greedy"
    search = opt_einsum.paths.get_path_fn(method)
    return iter(search(inputs, frozenset(map(ord, kept)), {ord(label): size for label, size in sizes.items()}))


def _take(terms: list[PathOperand], positions: Iterable[int]) -> list[PathOperand]:
    """Remove the operands at these positions from the list, and return them."""
    return [terms.pop(position) for position in sorted(positions, reverse=True)][::-1]


def _unique(labels: Iterable[str]) -> str:
    return "".join(dict.fromkeys(labels))
