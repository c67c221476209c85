"""Passes complex and half-precision scalars to a compiled program. DaCe would pass a wrong number without an error."""

from __future__ import annotations

import ctypes
import numbers
from collections.abc import Callable
from typing import Any

import dace
import numpy as np

from .. import hooks
from .calling import runs_our_code


def _pair(part: Any) -> Any:
    return type("Complex", (ctypes.Structure,), {"_fields_": [("real", part), ("imag", part)]})


_BY_VALUE = {
    dace.complex64: _pair(ctypes.c_float),
    dace.complex128: _pair(ctypes.c_double),
    dace.float16: ctypes.c_uint16,
    dace.bfloat16: ctypes.c_uint16,
}
_for_our_code = hooks.Switch()


@hooks.hook("argument conversion")
def _note_whose(construct: Callable[..., Any], program: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Turn `_convert` on only while the arguments of a program with our code are converted."""
    with _for_our_code(runs_our_code(program)):
        return construct(program, *args, **kwargs)


@hooks.hook("one argument", when=_for_our_code.is_on)
def _convert(convert: Callable[..., Any], value: Any, declared: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(declared, dace.data.Scalar) and isinstance(value, numbers.Number | np.generic):
        if declared.dtype in _BY_VALUE:
            return _BY_VALUE[declared.dtype].from_buffer_copy(np.array(value, declared.dtype.type).tobytes())
        # The symbol may have been declared with 32 bits, and widened since.
        if declared.dtype == dace.int64 and isinstance(value, np.integer):
            value = int(value)
    return convert(value, declared, *args, **kwargs)
