"""The steps of a product's plan, and the cost models that choose among plans."""

from ..engines.expansion import FinishingExpansion
from ..planning.cost import (
    GPU,
    GPU_KERNELS,
    GPU_WITH_KERNELS,
    GPU_WITH_MATRIX_UNITS,
    MATRIX_UNITS,
    NATIVE,
    WORTH_COMPARING,
)
from ..planning.paths import PathOperand, PathStage, stages
from ..planning.steps import Allocate, Contract, ContractOrGemm, DenseBatch, Gemm, Loop, Release

__all__ = [
    "GPU",
    "GPU_KERNELS",
    "GPU_WITH_KERNELS",
    "GPU_WITH_MATRIX_UNITS",
    "MATRIX_UNITS",
    "NATIVE",
    "WORTH_COMPARING",
    "Allocate",
    "Contract",
    "ContractOrGemm",
    "DenseBatch",
    "FinishingExpansion",
    "Gemm",
    "Loop",
    "PathOperand",
    "PathStage",
    "Release",
    "stages",
]
