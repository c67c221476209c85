"""`sort` and `argsort`, which is always stable."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir.builder import Builder
from ..ir.formulas import INDEX
from . import views
from .broadcasting import copy_into, like, stored
from .conversion import as_array, as_axis
from .table import spells
from .values import Array, known


def _check_options(kind: Any, order: Any, stable: Any) -> None:
    """Every kind of sort is served by the same node."""
    np.sort([], kind=known(kind, "`kind`"), order=known(order, "`order`"), stable=known(stable, "`stable`"))


def _sorted(builder: Builder, a: Any, axis: Any, indices: bool) -> Array:
    source = as_array(builder, a)
    source = views.ravel(builder, source) if axis is None or (indices and not source.ndim) else source
    axis = as_axis(-1 if axis is None else axis, source.ndim)
    view = stored(source)
    result = like(builder, [source] * (not indices), source.shape, INDEX if indices else source.dtype)
    builder.routine("Sort", "argsort" if indices else "sort", {"_a": view}, result.view, axis=axis, indices=indices)
    return result


@spells(np.sort)
def sort(builder: Builder, a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Array:
    _check_options(kind, order, stable)
    return _sorted(builder, a, axis, indices=False)


@spells(methods=["sort"])
def sort_in_place(
    builder: Builder, a: Array, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> None:
    copy_into(a, sort(builder, a, as_axis(axis, a.ndim), kind, order, stable=stable))


@spells(np.argsort, methods=["argsort"])
def argsort(
    builder: Builder, a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Array:
    _check_options(kind, order, stable)
    return _sorted(builder, a, axis, indices=True)
