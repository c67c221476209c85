"""Prints the formulas of an Attention node as the Score struct that kernel.cuh describes."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from libnodes.extend import cpp_type
from libnodes.extend.cpp import pointer
from libnodes.extend.dtypes import accumulator
from libnodes.extend.extents import Extent, is_fixed
from libnodes.extend.formulas import (
    BOOL,
    INDEX,
    Constant,
    Formula,
    Leaf,
    Load,
    Position,
    cast,
    integer,
    printing,
    rewritten,
    same_type,
    sources,
)
from libnodes.extend.problems import MAXIMUM, PRODUCT, TOTAL, Attending, SimpleScore

_FAR = 2**61  # No index is this large, and adding one to it cannot overflow.
_BOUNDS = {
    "i_low": "double(row.query)",
    "i_high": "double(box.last_query)",
    "j_low": "double(box.first_key)",
    "j_high": "double(box.last_key)",
    f"{PRODUCT}_low": "-bound",
    f"{PRODUCT}_high": "bound",
}


def may_skip(work: Attending) -> bool:
    """Whether the kernel may skip tiles, which requires the bound on the scores to depend on the tile's position."""
    return bool({"i_low", "i_high", "j_low", "j_high"} & {*sources(work.ceiling)})


def band(simple: SimpleScore) -> tuple[Formula, Formula]:
    """Return the least and the greatest offset j - i at which query i sees key j."""
    lower, upper = (
        same_type("maximum", same_type("minimum", given, integer(_FAR)), integer(-_FAR)) if given else integer(default)
        for given, default in ((simple.lower, -_FAR), (simple.upper, _FAR))
    )
    return lower, upper


class ScoreWriter:
    """Prints the `body` of a Score. `axes` labels the kernel's batch axes, and `by_value` names the host scalars."""

    def __init__(self, work: Attending, dtype: np.dtype, axes: Sequence[str | None], by_value: Collection[str]) -> None:
        self.work, self.axes, self.by_value = work, axes, by_value
        #: The type and the name of each member that is a kernel parameter, by the host's expression for it.
        self.parameters: dict[str, tuple[str, str]] = {}
        self._wide = accumulator(dtype)
        self._value = np.promote_types(self._wide, accumulator(work.score.dtype))
        members = list(self._members())
        self.body = "\n".join([*(f"{kind} {name};" for kind, name in self.parameters.values()), *members])

    def _members(self) -> Iterator[str]:
        work, simple, wide = self.work, self.work.simple, cpp_type(self._wide)
        has_band = bool(simple and (simple.lower or simple.upper))
        yield f"using Value = {cpp_type(self._value)}; using Out = {cpp_type(work.output.dtype)};"
        yield f"static constexpr int axes = {len(self.axes)};"
        yield f"static constexpr bool may_skip = {int(may_skip(work))}, has_band = {int(has_band)};"
        yield f"static constexpr bool adds_fill = {int(bool(simple and simple.adds_fill))};"
        lower, upper = band(simple) if simple else (integer(0), integer(0))
        yield f"int64_t lower = [&] {self._block(lower)}(), upper = [&] {self._block(upper)}();"
        if simple:
            yield f"{wide} scale = [&] {self._block(cast(simple.scale, self._wide))}();"
        point = f"const Row& row, Index key, {wide} {PRODUCT}"
        inside, outside = self._simple(simple) if simple else (self._general(), None)
        yield self._function("inside", point, inside)
        if outside and has_band:
            yield self._function("outside", point, outside)
        yield self._function("ceiling", "const Box& box, const Row& row, double bound", work.ceiling)
        one, total = Constant.of(1, self._wide), Load(TOTAL, self._wide)
        factor = work.factor and cast(work.factor, np.promote_types(self._wide, accumulator(work.factor.dtype)))
        summary = f"const Row& row, Value {MAXIMUM}, {wide} {TOTAL}"
        yield self._function("factor", summary, factor or same_type("divide", one, total))

    def _general(self) -> Formula:
        """Return the node's score formula, with the product loaded in the kernel's accumulator type."""
        product = Load(PRODUCT, self._wide)
        return cast(rewritten(self.work.score, lambda x: cast(product, x.dtype) if _is_product(x) else x), self._value)

    def _simple(self, simple: SimpleScore) -> tuple[Formula, Formula | None]:
        """Return the scores inside and outside the band. Only the additions are rounded as in the node's formula."""
        dtype = self.work.score.dtype
        visible = same_type("multiply", Load(PRODUCT, self._wide), Load("scale", self._wide))
        if simple.bias:
            bias = cast(Load(simple.bias, self.work.operands[simple.bias].dtype), dtype)
            visible = cast(same_type("add", cast(visible, dtype), bias), self._value)
        if simple.fill is None:
            return visible, None
        hidden: Formula = Constant.of(simple.fill, self._value)
        if simple.adds_fill:
            dtype = dtype if math.isfinite(simple.fill) else visible.dtype
            hidden = cast(same_type("add", cast(visible, dtype), Constant.of(simple.fill, dtype)), self._value)
        if not simple.mask:
            return visible, hidden
        choices = (hidden, cast(visible, self._value))[:: 1 if simple.hides else -1]
        return same_type("where", Load(simple.mask, BOOL), *choices), hidden

    def _function(self, name: str, parameters: str, formula: Formula) -> str:
        return f"LIBNODES_DEVICE {cpp_type(formula.dtype)} {name}({parameters}) const {self._block(formula)}"

    def _block(self, formula: Formula) -> str:
        lines, value = printing.statements(formula, self._leaf)
        return " ".join(["{", *lines, f"return {value}; }}"])

    def _leaf(self, leaf: Leaf) -> str:
        if isinstance(leaf, Position):
            return self._position(self.work.points[leaf.axis])
        if not isinstance(leaf, Load):
            return self._integer(leaf.value)
        if leaf.source in (MAXIMUM, TOTAL):
            return f"cast<{cpp_type(leaf.dtype)}>({leaf.source})"
        if leaf.source in (PRODUCT, "scale"):
            return str(leaf.source)
        if not (operand := self.work.operands.get(leaf.source)):
            return _BOUNDS.get(leaf.source, "(infinity<double>() * 0)")  # An array's bounds in a tile are unknown.
        if leaf.source in self.by_value:
            return self._parameter(cpp_type(operand.dtype), f"*({pointer(operand)})")
        terms = (f"{self._position(label)} * {self._integer(stride)}" for label, stride in operand.strides.items())
        return f"{self._parameter(f'const {cpp_type(operand.dtype)}*', pointer(operand))}[{' + '.join(terms) or 0}]"

    def _position(self, label: str) -> str:
        if label in self.axes:
            return f"row.batch[{self.axes.index(label)}]"
        return {"i": "row.query", "j": "key"}.get(label, "Index(0)")

    def _integer(self, value: Extent) -> str:
        """Print an extent or a stride. Any but 1 becomes a parameter, so that one kernel serves all sizes."""
        return "1" if is_fixed(value) and value == 1 else self._parameter(cpp_type(INDEX), printing.extent(value))

    def _parameter(self, kind: str, value: str) -> str:
        return self.parameters.setdefault(value, (kind, f"p{len(self.parameters)}"))[1]


def _is_product(leaf: Leaf) -> bool:
    return isinstance(leaf, Load) and leaf.source == PRODUCT
