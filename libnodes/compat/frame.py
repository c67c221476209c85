"""Patches the part of DaCe's code generator that all targets share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import dace

from ..build.kernels import flatten_our_kernels
from ..sdfg.cpp import has_our_code
from ..sdfg.operand import MEMORY
from ..sdfg.sizes import widen_symbols
from . import hooks


@hooks.hook("code generator")
def _prepare_our_code(initialize: Callable[..., None], generator: Any, sdfg: dace.SDFG) -> None:
    flatten_our_kernels(sdfg)
    if has_our_code(sdfg):
        widen_symbols(sdfg)
    initialize(generator, sdfg)


@hooks.hook("late size")
def _never_for_our_references(is_dependent: Callable[..., bool], node: Any, desc: Any, *args: Any) -> bool:
    """Say that the size of our references does not depend on a later symbol, so that they are declared early.

    DaCe would declare one in the scope of its first use, as if it had to allocate it.
    """
    return not _is_our_reference(desc) and is_dependent(node, desc, *args)


@hooks.hook("gpu release")
def _never_of_our_references(release: Callable[..., None], target: Any, *args: Any) -> None:
    """Never free our references. DaCe would free the memory that they point to."""
    if not any(map(_is_our_reference, args)):
        release(target, *args)


def _is_our_reference(desc: Any) -> bool:
    return isinstance(desc, dace.data.Reference) and MEMORY in desc.location
