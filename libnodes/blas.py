"""The library of matrix and tensor products. A node that `dace.libraries.blas` has too takes the same arguments."""

import sys as _sys
import types as _types
from typing import TYPE_CHECKING, Any

from .nodes.einsum import Copy, Einsum
from .nodes.matmul import BatchedMatMul, Gemm, MatMul
from .nodes.product import BLAS as _BLAS
from .nodes.vectors import Axpy, Dot, Gemv, Ger

__all__ = ["Axpy", "BatchedMatMul", "Copy", "Dot", "Einsum", "Gemm", "Gemv", "Ger", "MatMul"]


def _module(name: str, **contents: Any) -> _types.ModuleType:
    """Make a submodule with these contents, and register it so that it can be imported."""
    vars(module := _types.ModuleType(f"{__name__}.{name}")).update(contents)
    return _sys.modules.setdefault(module.__name__, module)


# DaCe has a module for each node, such as `blas.nodes.gemm`. Scripts import from those modules, so we have them too.
_FILES = {"batched_matmul" if name == "BatchedMatMul" else name.lower(): name for name in __all__ if name != "Copy"}
nodes = _module(
    "nodes",
    **{name: globals()[name] for name in __all__},
    **{file: _module(f"nodes.{file}", **{name: globals()[name]}) for file, name in _FILES.items()},
)
globals().update({file: getattr(nodes, file) for file in _FILES})

if TYPE_CHECKING:
    default_implementation: str | None
    environments: Any

_BLAS.publish(__name__)
