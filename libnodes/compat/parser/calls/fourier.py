"""DaCe's Fourier transforms, with operands that they get right."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import dace
import numpy as np

from ....registry.library import is_active
from ... import hooks
from ..core.program import Program
from .elements import astype


@hooks.hook("function", when=is_active)
def _function(lookup: Callable[..., Any], name: str) -> Any:
    theirs = lookup(name)

    def transform(visitor: Any, sdfg: dace.SDFG, state: dace.SDFGState, a: Any, *args: Any, **kwargs: Any) -> Any:
        """Of a view they give zeros, and for integers they do not compile."""
        program = Program.of(visitor)
        if program.is_array(a):
            value = program.stored(a)
            if (is_whole := value.dtype.kind in "biu") or isinstance(sdfg.arrays[a], dace.data.View):
                a = astype(program, value, np.float64 if is_whole else value.dtype).name
        return theirs(visitor, sdfg, visitor.last_block, a, *args, **kwargs)

    return transform if theirs and name.startswith("numpy.fft.") else theirs
