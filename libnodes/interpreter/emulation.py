"""Translates a function to the ir and evaluates that with NumPy. This is `jit` without a compiler, for tests."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ir import evaluator
from ..ir.memory import Buffer
from ..ir.passes import prepared
from ..planning.extents import dense_strides, is_fixed, may_overlap_itself
from .arguments import Flattened
from .outside import is_array
from .results import FinishedRun
from .translation import (
    ArgumentKind,
    ArrayKind,
    KnownNumber,
    NeedsArguments,
    NumberKind,
    Translation,
    is_small,
    translate,
)


def emulate(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return _run(*translation_of(function, *args, **kwargs))


def translation_of(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Translation, Flattened]:
    """Translate the function for these arguments. Of DaCe's annotations it supports only extents that are symbols."""
    signature = inspect.signature(function, follow_wrapped=False)
    (bound := signature.bind(*args, **kwargs)).apply_defaults()
    call = Flattened(list(bound.arguments), list(bound.arguments.values()), lambda name, value: value)
    declared = {name: getattr(parameter.annotation, "shape", ()) for name, parameter in signature.parameters.items()}
    kinds = [_kind(leaf, declared.get(name)) for name, leaf in zip(call.names, call.leaves)]
    while True:
        try:
            translation = translate(function, signature, call.form, kinds, call.names, _inline)
        except NeedsArguments as need:
            for position in need.positions:
                kinds[position] = KnownNumber(repr(call.leaves[position]), call.leaves[position])
        else:
            return translation, call


def _inline(it: Any, callee: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    return it.call(callee.f, args, kwargs)


def _kind(leaf: Any, declared: Any) -> ArgumentKind:
    if not is_array(leaf):
        return NumberKind(np.asarray(leaf).dtype, not isinstance(leaf, np.generic), is_small(leaf))
    if isinstance(declared, tuple) and declared and leaf.flags.c_contiguous:
        return ArrayKind(leaf.dtype, declared, dense_strides(declared))
    strides = tuple(stride // leaf.itemsize for stride in leaf.strides)
    return ArrayKind(leaf.dtype, leaf.shape, strides, may_overlap_itself(leaf.shape, strides))


def _run(translation: Translation, call: Flattened) -> Any:
    program, given = prepared(translation.program), dict(zip(translation.leaves, call.leaves))
    arrays: dict[Any, Any] = {**given, **translation.captured, **translation.constants}
    arguments: Sequence[np.ndarray] = [np.asarray(arrays[buffer]) for buffer in program.arguments]
    symbols = {leaf: int(value) for leaf, value in given.items() if leaf is not None and not isinstance(leaf, Buffer)}
    for buffer, array in zip(program.arguments, arguments):
        symbols.update((extent, n) for extent, n in zip(buffer.shape, array.shape) if not is_fixed(extent))
    symbols.update((translation.symbols[name], length) for name, length in translation.lengths.items())
    outputs = evaluator.run(program, arguments, symbols)
    return translation.finish(FinishedRun(outputs, arguments, call.originals, call.containers))
