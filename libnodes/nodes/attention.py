"""The Attention node."""

from __future__ import annotations

import math
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dace.properties import Property

from ..ir import arithmetic
from ..ir.formulas import Formula, Integer, Leaf, Load, Position, leaves, sources
from ..ir.scores import Score
from ..planning.attention import MAXIMUM, PRODUCT, TOTAL, Attending
from ..planning.dtypes import REAL_FLOATS, accumulator, can_cast, promote
from ..planning.extents import Extent, Requirement, at_least, equal, substitute
from ..planning.steps import Strided
from ..registry.library import Library
from ..sdfg.operand import canonical
from ..sdfg.site import Site
from .arrangement import Arranged
from .formula_property import FormulaProperty, rewritten, symbols_of, text
from .formula_types import check_types
from .primitive import ArrangedNode, Reader, check_element_types, strided

ATTENTION = Library("libnodes.attention")

_MATRICES = {"_q": "id", "_k": "jd", "_v": "je", "_c": "ie"}
_EMULATED_SCORES = 1 << 22  # The most scores that `emulate` holds in memory at once.


@dataclass(frozen=True)
class AttentionProblem:
    attending: Attending
    operands: dict[str, Arranged]  # The keys are connectors.
    labels: dict[str, str]  # The labels of each operand's axes.
    requirements: Sequence[Requirement]


class Attention(ArrangedNode):
    """`_c = softmax(score(_q @ _k.mT)) @ _v`, with the softmax along the last axis. `Attending` has the exact rules.

    The score loads the product as `"product"`, and further inputs by their connectors. Those broadcast to the scores,
    and the matrices of `_q`, `_k` and `_v` to the batch of `_c`, along missing axes and fixed extents of 1.
    """

    library = ATTENTION

    score: Any = FormulaProperty(desc="What the softmax is taken of, if not the product itself")
    factor: Any = FormulaProperty(desc="What multiplies a row, if not the reciprocal of its total")
    weight_type = Property(dtype=str, allow_none=True, default=None, desc="By default that of the product and of _v")
    may_be_empty = Property(dtype=bool, default=False, desc="Whether it is no error to have no keys")

    def __init__(self, name: str, score: Formula | None = None, factor: Formula | None = None, **options: Any) -> None:
        inputs = dict.fromkeys(["_q", "_k", "_v", *_further_inputs(score, factor)])
        super().__init__(name, **{"inputs": inputs, "outputs": {"_c": None}, **options})
        self.score, self.factor = score, factor

    @property
    def free_symbols(self) -> set[str]:
        return super().free_symbols | symbols_of(self.score) | symbols_of(self.factor)

    def problem(self, site: Site) -> AttentionProblem:
        further = _further_inputs(self.score, self.factor)
        reader = _reader(site, further)
        *batch, rows, columns = reader.operands["_c"].shape
        names = string.ascii_uppercase[: len(batch)]
        keys, depth = reader.operands["_k"].shape[-2:]
        extents = {**dict(zip(names, batch)), "i": rows, "j": keys, "d": depth, "e": columns}
        labels = {x: _labels(reader, x, names + _MATRICES.get(x, "ij"), extents) for x in reader.operands}
        if not self.may_be_empty:
            reader.require(Requirement(at_least(keys, 1), "a zero-size array has no maximum: there are no keys"))
        q, k, v, output, *others = (_varying(reader.operands[x], labels[x]) for x in (*_MATRICES, *further))
        operands = dict(zip(further, others))

        written = self.score or Load(PRODUCT, promote([q.dtype, k.dtype]))
        product_type = _type_of_product(written, q, k)
        types = {x: operand.dtype for x, operand in operands.items()}
        score = Score(_checked(written, {**types, PRODUCT: product_type}, len(batch) + 2, site), operands, len(batch))
        dtype = score.formula.dtype
        of_rows = {x: types[x] for x in types if "j" not in operands[x].strides}
        of_rows |= {MAXIMUM: dtype, TOTAL: accumulator(dtype)}
        factor = self.factor and _checked(self.factor, of_rows, len(batch) + 1, site)
        weight_type = np.dtype(self.weight_type or promote([product_type, v.dtype]))
        if not all(x in REAL_FLOATS for x in (q.dtype, k.dtype, v.dtype, output.dtype, product_type, weight_type)):
            raise TypeError("its matrices, their product and the weights must have real floating-point types")
        if not can_cast(v.dtype, weight_type):
            raise TypeError(f"weights of {weight_type} cannot multiply values of {v.dtype}")
        formulas = score.formula, factor, product_type, weight_type
        proved = score.simple, score.ceiling, score.is_open
        attending = Attending(extents, q, k, v, output, operands, *formulas, self.may_be_empty, *proved)
        return AttentionProblem(attending, reader.operands, labels, reader.requirements)

    def dtype(self, site: Site) -> np.dtype:
        attending = site.problem.attending
        return promote(x.dtype for x in (attending.q, attending.k, attending.v))

    def operation(self, site: Site) -> str:
        attending = site.problem.attending
        factor = f"\nwith each row times {text(attending.factor)}" if attending.factor else ""
        return f"softmax({text(attending.score)}) @ _v{factor}"

    def flops(self, site: Site) -> Extent:
        """The flops of the two products, as if no tile were skipped."""
        attending = site.problem.attending
        extents = attending.extents
        return 2 * math.prod(extents[label] for label in attending.points) * (extents["d"] + extents["e"])

    def emulate(self, site: Site, arrays: Mapping[str, np.ndarray], symbols: Mapping[str, Any]) -> bool:
        attending: Attending = site.problem.attending
        views = {connector: arranged.view(arrays, symbols) for connector, arranged in site.problem.operands.items()}
        *batch, rows, keys = shape = [int(substitute(attending.extents[x], symbols)) for x in attending.points]
        given: dict[Any, np.ndarray] = {name: np.atleast_2d(views[name]) for name in attending.operands}
        given |= enumerate(np.indices(shape, sparse=True))
        k, v = (views[name].astype(attending.dtype) for name in ("_k", "_v"))
        step = max(1, _EMULATED_SCORES // max(1, math.prod(batch) * keys))
        for start in range(0, rows, step):
            part = (..., slice(start, start + step), slice(None))
            known = {name: x if x.shape[-2] == 1 else x[part] for name, x in given.items()}
            with np.errstate(all="ignore"):
                views["_c"][part] = _attended(attending, views["_q"][part], k, v, known, symbols)
        return True


def _attended(
    attending: Attending, q: np.ndarray, k: np.ndarray, v: np.ndarray, known: dict[Any, Any], symbols: Mapping[str, Any]
) -> np.ndarray:
    """Compute a block of rows of the result. `known` has the operands by name, and the positions by axis."""

    def value_of(leaf: Any) -> Any:
        if isinstance(leaf, Integer):
            return substitute(leaf.value, symbols)
        return known[leaf.source if isinstance(leaf, Load) else leaf.axis]

    known[PRODUCT] = q.astype(attending.dtype) @ k.mT
    scores = arithmetic.evaluate(attending.score, value_of)
    scores = np.broadcast_arrays(scores.astype(accumulator(scores.dtype)), known[PRODUCT])[0]
    known[MAXIMUM] = scores.max(-1, keepdims=True, initial=-np.inf)
    terms = np.where(scores == -np.inf, 0, np.exp(scores - known[MAXIMUM]))
    known[TOTAL] = terms.sum(-1, keepdims=True)
    factor = arithmetic.evaluate(attending.factor, value_of) if attending.factor else 1 / known[TOTAL]
    return np.asarray(terms @ v * factor)


def _further_inputs(*formulas: Formula | None) -> list[str]:
    """The connectors that the formulas load, beside the values that the node computes itself."""
    loaded = dict.fromkeys(source for formula in formulas if formula for source in sources(formula))
    return [source for source in loaded if source not in (PRODUCT, MAXIMUM, TOTAL)]


def _reader(site: Site, further: Sequence[str]) -> Reader:
    """Check the connectors and types, and return a Reader that holds the inputs followed by the output."""
    if taken := sorted({*further} & {*_MATRICES}):
        raise ValueError(f"its formulas cannot load {', '.join(taken)}")
    inputs = ["_q", "_k", "_v", *further]
    if missing := sorted({*inputs} - {*site.inputs} | {"_c"} - {*site.outputs}):
        raise ValueError(f"nothing is connected to {', '.join(missing)}")
    if extra := sorted({*site.inputs} - {*inputs} | {*site.outputs} - {"_c"}):
        raise ValueError(f"the node has no use for {', '.join(extra)}")
    reader = Reader(site)
    for connector in (*inputs, "_c"):
        arranged = reader.operand(connector)
        check_element_types([arranged.operand])
        if connector in _MATRICES and not 2 <= len(arranged.shape) <= 2 + len(string.ascii_uppercase):
            raise ValueError(f"{connector} has the shape {arranged.shape}, but must be a matrix or a batch of them")
    return reader


def _labels(reader: Reader, connector: str, labels: str, extents: Mapping[str, Extent]) -> str:
    """The last of `labels`, one for each axis of an operand. Each axis is required to match or to broadcast."""
    shape = reader.operands[connector].shape
    if len(shape) > len(labels):
        raise ValueError(f"{connector} has the shape {shape}, but may have only {len(labels)} axes")
    own = labels[len(labels) - len(shape) :]
    for axis, (label, extent) in enumerate(zip(own, shape)):
        if extent != 1 or label in _MATRICES.get(connector, ""):
            message = f"axis {axis} of {connector} has size {{}}, but must match {{}}"
            reader.require(Requirement(equal(extent, extents[label]), message, (extent, extents[label])))
    return own


def _varying(arranged: Arranged, labels: str) -> Strided:
    """An operand with strides only for the labels along which it varies."""
    found = strided(arranged, labels)
    axes = zip(found.strides.items(), arranged.shape)
    return replace(found, strides={label: stride for (label, stride), extent in axes if extent != 1 and stride != 0})


def _type_of_product(score: Formula, q: Strided, k: Strided) -> np.dtype:
    loads = (leaf.dtype for leaf in leaves(score) if isinstance(leaf, Load) and leaf.source == PRODUCT)
    dtype = next(loads, least := promote([q.dtype, k.dtype]))
    if not can_cast(least, dtype):
        raise TypeError(f"the score loads {dtype} from a product of {least}")
    return dtype


def _checked(formula: Formula, types: Mapping[str, np.dtype], rank: int, site: Site) -> Formula:
    """Validate a score or a factor, and return it with the graph's own symbols."""
    check_types(formula)
    if formula.dtype not in REAL_FLOATS:
        raise TypeError(f"its formulas must give a real floating-point type, not {formula.dtype}")

    def resolved(leaf: Leaf) -> Formula:
        if isinstance(leaf, Load) and leaf.source not in types:
            raise ValueError(f"{text(formula)} cannot load {leaf.source}")
        if isinstance(leaf, Load) and leaf.dtype != types[leaf.source]:
            raise TypeError(f"the formula loads {leaf.dtype} from {leaf.source}, which holds {types[leaf.source]}")
        if isinstance(leaf, Position) and leaf.axis not in range(rank):
            raise ValueError(f"the formula asks for the position along axis {leaf.axis}, but there are {rank} axes")
        return Integer(canonical(leaf.value, site.sdfg)) if isinstance(leaf, Integer) else leaf

    return rewritten(formula, resolved)
