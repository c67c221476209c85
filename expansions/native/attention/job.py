"""The C++ of one Job of job.h, with the node's formulas as its callbacks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import numpy as np

from libnodes.extend import Strided, cpp_index, cpp_type
from libnodes.extend.cpp import pointer
from libnodes.extend.dtypes import accumulator
from libnodes.extend.formulas import (
    INDEX,
    Apply,
    Constant,
    Formula,
    Leaf,
    Load,
    Position,
    cast,
    leaves,
    printing,
    same_type,
    sources,
)
from libnodes.extend.problems import MAXIMUM, PRODUCT, TOTAL, Attending

_SPACE = "libnodes::native::attention"
_TILE = f"const {_SPACE}::Tile& __ln_tile"
_REAL, _WORD = np.dtype(np.float64), np.dtype(np.uint64)


class Job:
    """Prints the initialiser of a C++ Job. The label i runs over rows, j over keys, d over depth and e over width."""

    def __init__(self, work: Attending) -> None:
        self.work, self.real = work, work.dtype
        self.wide = np.promote_types(self.real, accumulator(work.score.dtype))
        self.types = f"{cpp_type(self.real)}, {cpp_type(self.wide)}"
        shared = [x for x in work.batch if x not in work.k.strides and x not in work.v.strides]
        self.shared = math.prod(work.extents[label] for label in shared)
        self.batch = [*(label for label in work.batch if label not in shared), *shared]
        #: The operands of the score that vary within one matrix, such as a mask.
        self.varying = [x for x in sources(work.score) if x != PRODUCT and {"i", "j"} & {*work.operands[x].strides}]
        #: Whether each score that is not masked is just its product times a scale.
        self.is_scaled = bool(work.simple and not work.simple.bias)
        self.is_unmasked = bool(work.simple and self.is_scaled and work.simple.fill is None)
        # Only an operand or a position can set the scores of one tile far below those of another.
        has_positions = any(isinstance(leaf, Position) for leaf in leaves(work.score))
        self.may_skip = bool(self.varying) or has_positions or (self.is_scaled and not self.is_unmasked)

    def text(self) -> str:
        work = self.work
        loops = (
            self._list(work.extents[x], *(y.strides.get(x, 0) for y in (work.q, work.k, work.v))) for x in self.batch
        )
        fields = [
            f"{{{', '.join(f'{{{loop}}}' for loop in loops)}}}",
            self._list(self.shared, *map(work.extents.get, "ijde")),
        ]
        for matrix, labels in ((work.q, "id"), (work.k, "jd"), (work.v, "je")):
            fields.append(
                f"{_SPACE}::matrices<{cpp_type(self.real)}>({pointer(matrix)}, {self._strides(matrix, labels)})"
            )
        scale = self._value(cast(self._scale, self.real))
        is_open = f"{self._value(self._scale_fits)}" if self.is_unmasked else "false"
        fields += [scale, is_open, str(self.may_skip).lower(), self._judge(), self._score(), self._finish()]
        return "{" + ",\n".join(fields) + "}"

    @property
    def _scale(self) -> Formula:
        scale: Formula = self.work.simple.scale if self.work.simple else Constant.of(1, _REAL)
        return scale

    @property
    def _scale_fits(self) -> Formula:
        """The condition under which a scaled product that is finite in the score's type is so in the kernel's."""
        limit = Constant.of(np.finfo(self.real).max if self.wide == self.real else 1, _REAL)
        return Apply("less_equal", (same_type("absolute", self._scale), limit), np.dtype(bool))

    def _judge(self) -> str:
        """Print the callback that bounds a tile's scores, from the ranges of its products, positions and operands."""
        head = f"[&]({_TILE}, double __ln_size, {_SPACE}::Verdict& __ln_verdict)"
        if not self.may_skip:
            return f"{head} {{}}"
        lines = list(self._positions("__ln_tile.batch"))
        known = {f"{PRODUCT}_low": "(-__ln_size)", f"{PRODUCT}_high": "__ln_size"}
        for label, field in (("i", "row"), ("j", "key")):
            known[f"{label}_low"] = f"double(__ln_tile.{field})"
            known[f"{label}_high"] = f"double(__ln_tile.{field} + __ln_tile.{field}s - 1)"
        for number, name in enumerate(self.varying):
            lines.append(f"const auto __ln_range{number} = {_SPACE}::range_of({self._operand(name)}, __ln_tile);")
            known |= {f"{name}_{end}": f"__ln_range{number}.{end}" for end in ("low", "high")}
        is_open = same_type("logical_and", self.work.is_open, self._scale_fits)
        verdict = self._value(self.work.ceiling, known), self._value(is_open, known) if self.is_scaled else "false"
        return _function(head, *lines, f"__ln_verdict = {{{', '.join(verdict)}}};")

    def _score(self) -> str:
        """Print the callback that computes a tile's scores from its products."""
        work, real, wide = self.work, cpp_type(self.real), cpp_type(self.wide)
        head = f"[&]({_TILE}, {_SPACE}::Places __ln_places, const {real}* __ln_from, {wide}* __ln_to)"
        loaded = [name for name in sources(work.score) if name != PRODUCT]
        known = {name: f"__ln_x{number}" for number, name in enumerate(loaded)}
        lines = [f"const auto {known[x]} = {self._element(work.operands[x])};" for x in loaded if x not in self.varying]
        parameters = [f"{real} __ln_product", "int64_t __ln_i", "int64_t __ln_j"]
        parameters += [f"{cpp_type(work.operands[name].dtype)} {known[name]}" for name in self.varying]
        known[PRODUCT] = f"{printing.NAMESPACE}::cast<{cpp_type(work.product_type)}>(__ln_product)"
        defined, score = self._statements(cast(_for_vectors(work.score), self.wide), known)
        formula = _function(
            f"[=]({', '.join(parameters)}) __attribute__((always_inline))", *defined, f"return {score};"
        )
        arguments = ["__ln_tile, __ln_places, __ln_from, __ln_to", formula, *map(self._operand, self.varying)]
        call = f"{_SPACE}::score_tile({', '.join(arguments)});"
        return _function(head, *self._positions("__ln_tile.batch"), *lines, call)

    def _finish(self) -> str:
        """Print the callback that multiplies finished rows by their factors, and stores them in the output."""
        work, output, convert = self.work, self.work.output, f"{printing.NAMESPACE}::cast<{{}}>({{}})".format
        known = {name: self._element(operand, "i") for name, operand in work.operands.items()}
        known[MAXIMUM] = convert(cpp_type(work.score.dtype), "__ln_rows.maxima[__ln_n]")
        known[TOTAL] = convert(cpp_type(accumulator(work.score.dtype)), "__ln_rows.totals[__ln_n]")
        factor = "1 / __ln_rows.totals[__ln_n]"
        if work.factor:
            factor = self._value(cast(work.factor, accumulator(work.factor.dtype)), known)
        row = f"{self._list(work.extents['e'])}, &{self._element(output, 'i')}, {self._strides(output, 'e')}"
        return _function(
            f"[&](const {_SPACE}::Finished<{self.types}>& __ln_rows)",
            *self._positions("__ln_rows.batch"),
            "for (int64_t __ln_n = 0, __ln_i = __ln_rows.row; __ln_n < __ln_rows.rows; ++__ln_n, ++__ln_i)",
            f"{_SPACE}::store_row(__ln_rows.sums + __ln_n * __ln_rows.pitch, {factor}, __ln_rows.gain, {row});",
        )

    def _positions(self, point: str) -> Iterator[str]:
        """Declare an index for each label of the batch, from the flat position `point`. The last label is fastest."""
        for number, label in enumerate(self.batch):
            later = math.prod(self.work.extents[x] for x in self.batch[number + 1 :])
            at = "0" if 0 in (later, self.work.extents[label]) else f"{point} / ({{}}) % ({{}})"
            yield f"const int64_t __ln_{label} = {at.format(cpp_index(later), cpp_index(self.work.extents[label]))};"

    def _element(self, operand: Strided, labels: str = "") -> str:
        """Print an operand's element at the current indices of the batch and of `labels`."""
        moved = (x for x in (*self.batch, *labels) if x in operand.strides)
        terms = [cpp_index(operand.offset), *(f"__ln_{x} * ({cpp_index(operand.strides[x])})" for x in moved)]
        return f"{operand.name}[{' + '.join(terms)}]"

    def _operand(self, name: str) -> str:
        operand = self.work.operands[name]
        return f"{_SPACE}::Operand{{&{self._element(operand)}, {self._strides(operand, 'ij')}}}"

    def _strides(self, operand: Strided, labels: str) -> str:
        return self._list(*(operand.strides.get(label, 0) for label in labels))

    @staticmethod
    def _list(*extents: object) -> str:
        return ", ".join(f"int64_t({cpp_index(extent)})" for extent in extents)

    def _statements(self, formula: Formula, known: Mapping[str, str]) -> tuple[list[str], str]:
        def text(leaf: Leaf) -> str:
            if isinstance(leaf, Load):
                return known.get(leaf.source) or self._element(self.work.operands[leaf.source])
            return f"__ln_{self.work.points[leaf.axis]}" if isinstance(leaf, Position) else printing.extent(leaf.value)

        return printing.statements(formula, text)

    def _value(self, formula: Formula, known: Mapping[str, str] | None = None) -> str:
        lines, result = self._statements(formula, known or {})
        return _function("[&]", *lines, f"return {result};") + "()" if lines else result


def _function(head: str, *lines: str) -> str:
    return "\n".join([f"{head} {{", *lines, "}"])


def _for_vectors(formula: Formula) -> Formula:
    """Rewrite a formula's conversions from int64 to floating point as bit operations.

    AVX2 has no instruction for such a conversion, so a single one would keep the whole loop from being vectorised.
    """
    done: dict[int, Formula] = {}
    for part in printing.parts_of(formula):
        if isinstance(part, Apply):
            arguments = tuple(done[id(x)] for x in part.arguments)
            converts = part.operation == "cast" and arguments[0].dtype == INDEX and accumulator(part.dtype).kind == "f"
            done[id(part)] = (
                cast(_as_real(*arguments), part.dtype) if converts else Apply(part.operation, arguments, part.dtype)
            )
        else:
            done[id(part)] = part
    return done[id(formula)]


def _as_real(number: Formula) -> Formula:
    """Convert an int64 to float64. Each half of its bits goes into the mantissa of a large constant, which cancels."""

    def with_word(operation: str, word: Formula, constant: int) -> Formula:
        return same_type(operation, word, Constant.of(np.uint64(constant), _WORD))

    word = cast(number, _WORD)
    low = with_word("bitwise_or", with_word("bitwise_and", word, 2**32 - 1), 0x433 << 52)
    high = with_word("bitwise_xor", with_word("right_shift", word, 32), 0x453 << 52 | 1 << 31)
    low, high = (Apply("bitcast", (half,), _REAL) for half in (low, high))
    return same_type("add", same_type("subtract", high, Constant.of(2.0**84 + 2.0**63 + 2.0**52, _REAL)), low)
