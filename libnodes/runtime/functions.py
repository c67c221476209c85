"""Compiles a Python function, with one translation for each combination of kinds of argument."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import dace
import numpy as np
import sympy

from ..interpreter.translation import (
    ArgumentKind,
    ArrayKind,
    Finisher,
    KnownNumber,
    NeedsArguments,
    NeedsSizes,
    NumberKind,
    Translation,
    is_small,
    translate,
)
from ..ir.operations import Check, walk
from ..planning.extents import dense_strides, may_overlap_itself, typically
from ..registry.library import defaults_key, is_tuning
from ..sdfg.distribution import is_distributed
from . import binding, layouts, nesting, values
from .binary import Call, Irregularities
from .compilable import Arguments, Compilable
from .rebuilds import Rebuilds
from .sizes import Family, Pattern, Shapes, with_required_equalities
from .specialisation import Specialisation

# The errors that mean a translation cannot do something. A function that takes a number but not a symbol raises
# TypeError or AttributeError.
_REFUSALS = NotImplementedError, TypeError, AttributeError
_ANY_SIGNATURE = inspect.signature(lambda *args, **kwargs: None)


@dataclass
class Kinds:
    """The kinds of a call's leaves, for which a program is translated, and the values of its symbols."""

    kinds: list[ArgumentKind]
    symbols: dict[str, Any]
    staged: list[int] = field(default_factory=list)  # The leaves that are passed as copies.


class CompilableFunction(Compilable):
    """A function under `jit`. `callee` is the function, or a `dace.program` of it."""

    def __init__(self, callee: Any) -> None:
        super().__init__()
        self.function: Callable[..., Any] = callee.f if isinstance(callee, nesting.DaceProgram) else callee
        if not callable(self.function):
            raise TypeError(f"jit needs a function, a dace.program or an SDFG, not {callee!r}")
        self._callee = callee if nesting.needs_dace(callee) else self.function
        self.name = getattr(self.function, "__name__", type(self.function).__name__)
        self.signature = _ANY_SIGNATURE
        with contextlib.suppress(ValueError):  # Some NumPy functions have no signature.
            self.signature = inspect.signature(self.function, follow_wrapped=not inspect.isfunction(self.function))
        self.declared = nesting.declarations(self.function, self.signature)
        if any(isinstance(data, dace.data.Array) and is_distributed(data) for data in self.declared.values()):
            raise TypeError(f"{self.name} takes distributed matrices; run it as a libnodes.distributed.Program")
        self._families: dict[Any, Family] = {}
        self._rebuilds = Rebuilds(self.name)

    def forget(self, changed: object) -> None:
        self._families, self.guards = {}, []
        self._rebuilds.note_change(changed)

    def prepare(self, call: Arguments, named: Mapping[str, Any], irregular: Irregularities | None) -> Call:
        specialisation, found = self._specialisation(call, named, irregular or Irregularities(), is_call=True)
        return specialisation.prepare(call, found.symbols, found.staged, irregular)

    def graph_for(self, call: Arguments, named: Mapping[str, Any]) -> tuple[dace.SDFG, dict[str, Any]]:
        specialisation, found = self._specialisation(call, named, Irregularities(), is_call=False)
        return specialisation.graph_for(call, found.symbols), found.symbols

    def _specialisation(
        self, call: Arguments, named: Mapping[str, Any], irregular: Irregularities, is_call: bool
    ) -> tuple[Specialisation, Kinds]:
        """Find the specialisation for exactly these sizes, or else one whose symbols fit them, or else make one.

        `is_call` is false when only a graph is wanted. A new specialisation is then not kept.
        """
        found = self.kinds(call, named, irregular)
        shapes, family = self._family(call, found)
        for pattern, specialisation in sorted(family.made, key=lambda made: made[0] != shapes.numbers):
            sizes = shapes.values(pattern, family.free)
            if sizes is not None and shapes.suits(sizes, specialisation.typical):
                found.symbols |= sizes
                break
        else:
            specialisation = self._new_specialisation(call, found, is_call)
        found.symbols |= specialisation.translation.lengths
        binding.require_known(named, specialisation.translation.symbols, self.name)
        return specialisation, found

    def _family(self, call: Arguments, found: Kinds) -> tuple[Shapes, Family]:
        """The call's sizes, and the family of earlier calls that differ from it only in those."""
        fixed = {*self.declared, *call.described}
        free = {position for position, name in enumerate(call.names) if name not in fixed}
        shapes = Shapes(found.kinds, free - call.lengths.keys())
        return shapes, self._families.setdefault((defaults_key(), call.form, shapes.family), Family())

    def _new_specialisation(self, call: Arguments, found: Kinds, is_call: bool) -> Specialisation:
        """Translate the function: for fixed sizes the first time, and with symbols once its family has other sizes."""
        translation = self.translated(call, found)  # This may compile numbers in, which changes the family.
        shapes, family = self._family(call, found)
        specialisation = Specialisation(translation, self.name, self.declared)
        specialisation.raise_if_certain()
        pattern: Pattern = shapes.numbers
        if family.seen and not is_tuning() and (general := self._generalised(call, shapes, family, translation)):
            pattern, translation = general
            found.symbols |= (sizes := shapes.values(pattern, family.free) or {})
            specialisation = Specialisation(translation, self.name, self.declared, shapes.typical(sizes))
        known = {(id(place), name) for place, name, _ in self.guards}
        self.guards = [*self.guards, *(x for x in translation.guards if (id(x[0]), x[1]) not in known)]
        if is_call:
            family.seen.append(shapes.numbers)
            family.made.append((pattern, specialisation))
            kinds = shapes.kinds(pattern)
            self._rebuilds.note_build(dict(zip(self.signature.parameters, call.form)), dict(zip(call.names, kinds)))
        return specialisation

    def _generalised(
        self, call: Arguments, shapes: Shapes, family: Family, exact: Translation
    ) -> tuple[Pattern, Translation] | None:
        """Translate with symbols for as many sizes as possible. None if symbols would make the program worse."""
        pattern = family.proposal(shapes.numbers)
        while sizes := shapes.values(pattern, family.free):
            try:
                with typically(shapes.typical(sizes)):
                    translation = self._translate(call, shapes.kinds(pattern), None, dict.fromkeys(sizes, family.free))
            except NeedsSizes as need:
                family.require(pattern, need.names)
                pattern = family.proposal(shapes.numbers)
                continue
            except Exception:  # Whatever went wrong with symbols, the exact translation is valid.
                break
            if (joined := with_required_equalities(pattern, sizes, translation.program)) != pattern:
                pattern = joined
            elif (narrower := family.with_fixed_repeats(pattern, shapes.numbers, translation.program)) != pattern:
                pattern = narrower
            elif not _failures(translation, _REFUSALS) <= _failures(exact, _REFUSALS):
                break
            elif _failures(translation, (OverflowError,)) <= _failures(exact, (OverflowError,)):
                return pattern, translation
            elif not family.narrow(sizes.values()):  # With fixed sizes, Python integers cannot overflow.
                break
        return None

    def translated(self, call: Arguments, found: Kinds, finisher: Finisher | None = None) -> Translation:
        """Translate the function. If it needs the value of a number, compile that in, for later calls too."""
        while True:
            try:
                return self._translate(call, found.kinds, finisher, {})
            except NeedsArguments as need:
                for position in need.positions:
                    name, number = call.names[position], call.leaves[position]
                    if name in call.described:
                        raise NotImplementedError(f"{self.name} needs the value of {name}; pass a number") from None
                    self.specialised_on = self.specialised_on | {(name, type(number))}
                    found.kinds[position] = self._number(name, number)

    def _translate(
        self, call: Arguments, kinds: Sequence[ArgumentKind], finisher: Finisher | None, free_sizes: Mapping[str, range]
    ) -> Translation:
        options = nesting.call_graph, finisher, values.convert, free_sizes
        return translate(self._callee, self.signature, call.form, kinds, call.names, *options)

    def kinds(
        self, call: Arguments, named: Mapping[str, Any], irregular: Irregularities, known: Collection[str] = ()
    ) -> Kinds:
        """The kinds of a call's leaves. The numbers that `known` names are compiled in."""
        for name, form in zip(self.signature.parameters, call.form):
            if form != ("leaf",) and isinstance(self.declared.get(name), dace.data.Data):
                raise TypeError(f"argument {name} is declared as an array or a scalar, but is neither")
        types = {name: self.checked_type(name, array) for name, array in call.arrays.items()}
        annotated = {name: array for name, array in call.arrays.items() if name in self.declared}
        found = Kinds([], binding.symbol_values(self.declared, annotated, named, lambda _: self._where))
        for position, (name, leaf) in enumerate(zip(call.names, call.leaves)):
            if name in call.described:
                found.kinds.append(_kind_of_descriptor(call.described[name]))
            elif name not in types:
                found.kinds.append(self._number(name, leaf, name in known))
            else:
                is_copied = layouts.needs_a_copy(name, leaf, call.positions[position], irregular)
                if is_copied:
                    found.staged.append(position)
                found.kinds.append(self._array(name, leaf, types[name], is_copied, found.symbols))
        if is_tuning():  # Tuning needs fixed sizes, so no length becomes a symbol.
            return found
        for position, symbol in call.lengths.items():
            found.symbols[symbol] = len(call.leaves[position])
            kind: Any = found.kinds[position]
            found.kinds[position] = replace(kind, shape=(sympy.Symbol(symbol, integer=True),))
        return found

    def _number(self, name: str, number: Any, is_known: bool = False) -> ArgumentKind:
        """The kind of a scalar argument: its value if that is compiled in, and otherwise its type."""
        dtype, declared = self.checked_type(name, number), self.declared.get(name)
        is_typed = isinstance(declared, dace.data.Scalar)
        if declared is dace.compiletime:
            self.specialised_on = self.specialised_on | {(name, type(number))}
        if is_known or (name, type(number)) in self.specialised_on:
            value = dtype.type(number) if is_typed else number
            return KnownNumber(f"{type(value)} {value!r}", value)
        return NumberKind(dtype, is_weak=not (is_typed or isinstance(number, np.generic)), is_small=is_small(number))

    def _array(self, name: str, array: Any, dtype: np.dtype, is_copied: bool, symbols: dict[str, Any]) -> ArgumentKind:
        """The kind of an array argument. An annotated array keeps its symbols, and may add some for its strides."""
        dtype = dtype if array.dtype.isnative else array.dtype
        overlaps = not is_copied and may_overlap_itself(array.shape, array.strides)
        if declared := self.declared.get(name):
            usual: Any = _kind_of_descriptor(declared)
            if not is_copied and layouts.has_strides(array, usual.strides, symbols):
                return ArrayKind(dtype, usual.shape, usual.strides, overlaps)
            strides = (
                dense_strides(usual.shape) if is_copied else layouts.strides_for(name, array, usual.shape, symbols)
            )
            return ArrayKind(dtype, usual.shape, strides, overlaps)
        if is_copied or array.flags.c_contiguous:
            return ArrayKind(dtype, array.shape, dense_strides(array.shape))
        steps = (stride // array.itemsize if n > 1 else 1 for n, stride in zip(array.shape, array.strides))
        return ArrayKind(dtype, array.shape, tuple(steps), overlaps)

    @property
    def _where(self) -> str:
        code = getattr(self.function, "__code__", None)
        return f"{code.co_filename}:{code.co_firstlineno}" if code else self.name


def _failures(translation: Translation, kinds: tuple[type[Exception], ...]) -> set[str | None]:
    """The messages of the errors of these kinds that the program may raise at run time."""
    errors = (operation.error for operation in walk(translation.program.body) if isinstance(operation, Check))
    return {None, translation.refusal, *(str(error) for error in errors if isinstance(error, kinds))}


def _kind_of_descriptor(data: dace.data.Data) -> ArgumentKind:
    if isinstance(data, dace.data.Scalar):
        return NumberKind(data.dtype.as_numpy_dtype(), is_weak=False)
    shape, strides = (tuple(map(nesting.extent_of, part)) for part in (data.shape, data.strides))
    return ArrayKind(data.dtype.as_numpy_dtype(), shape, strides)
