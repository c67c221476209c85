"""Runs a plan with NumPy, holding it to the rules of BLAS, so that plans are tested without a compiler."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sympy
from numpy.lib.stride_tricks import as_strided

from .activations import activate
from .dtypes import accumulator
from .steps import Allocate, ContractOrGemm, Direct, Finish, Gemm, Plan, Release, Strided


class InvalidPlanError(Exception):
    """A step would reach outside its memory, or a BLAS library would refuse it."""


def interpret(plan: Plan, memory: Mapping[str, np.ndarray], symbols: Mapping[sympy.Symbol, Any]) -> None:
    """Run a plan. `memory` holds a flat array for each tensor of the contraction, and the output's is written."""
    _Interpreter(dict(memory), {symbol: sympy.sympify(value) for symbol, value in symbols.items()}).run(plan)


class _Interpreter:
    def __init__(self, memory: dict[str, np.ndarray], symbols: Mapping[sympy.Symbol, Any]) -> None:
        self.memory, self.symbols = memory, symbols

    def run(self, plan: Plan) -> None:
        for step in next(branch for branch in plan.branches if self.value(branch.condition)).steps:
            match step:
                case Allocate():
                    self.memory[step.name] = np.full(int(self.value(step.size)), np.nan, step.dtype)
                case Release():
                    del self.memory[step.name]
                case ContractOrGemm() if self.value(step.condition):
                    self.gemm(step.gemm)
                case Direct():
                    self.direct(step)
                case Gemm():
                    self.gemm(step)
            if isinstance(step, Direct | Gemm) and step.finish:
                self.finish(step.output, step.finish)

    def value(self, expression: Any) -> Any:
        return expression.xreplace(self.symbols) if isinstance(expression, sympy.Basic) else expression

    def view(self, tensor: Strided, shape: Sequence[Any], strides: Sequence[Any], shift: Any = 0) -> np.ndarray:
        flat = self.memory[tensor.name]
        extents, steps = ([int(self.value(v)) for v in values] for values in (shape, strides))
        if 0 in extents:
            return np.empty(extents, flat.dtype)
        start = int(self.value(tensor.offset + shift))
        reach = [(extent - 1) * step for extent, step in zip(extents, steps)]
        if start + sum(r for r in reach if r < 0) < 0 or start + sum(r for r in reach if r > 0) >= flat.size:
            raise InvalidPlanError(f"a step reaches outside {tensor.name}")
        bits = as_strided(flat[start:].view(f"V{flat.itemsize}"), extents, [step * flat.itemsize for step in steps])
        return bits.view(flat.dtype)

    def store(self, step: Direct | Gemm, target: np.ndarray, total: np.ndarray, beta: Any) -> None:
        def number(coefficient: Any) -> Any:
            value = complex(self.value(coefficient))
            return value if value.imag else value.real

        total = number(step.alpha) * total + (number(beta) * target.astype(total.dtype) if number(beta) else 0)
        target[...] = total

    def finish(self, output: Strided, finish: Finish) -> None:
        target = self.view(output, [finish.size], [1])
        total = target.astype(accumulator(target.dtype))
        if finish.bias and target.size:
            bias = self.view(finish.bias, [finish.length], [finish.stride])
            total += bias[np.arange(target.size) // int(self.value(finish.run)) % bias.size].astype(total.dtype)
        target[...] = activate(finish.activation, total)

    def direct(self, step: Direct) -> None:
        target = self.view(step.output, [x.extent for x in step.loops], [x.strides[0] for x in step.loops])
        loops = step.loops + step.sums
        total = np.full(target.shape, bool(step.inputs), step.dtype)[(..., *[None] * len(step.sums))]
        for position, tensor in enumerate(step.inputs, 1):
            factor = self.view(tensor, [x.extent for x in loops], [x.strides[position] for x in loops])
            if np.shares_memory(factor, target):
                raise InvalidPlanError(f"a step writes {step.output.name} while it reads {tensor.name}")
            total = total * (factor.conj() if tensor.conjugate else factor).astype(step.dtype)
        self.store(step, target, np.sum(total, axis=tuple(range(len(step.loops), len(loops)))), step.beta)

    def gemm(self, step: Gemm) -> None:
        tensors = (step.output, *step.inputs)
        if len({tensor.dtype for tensor in tensors}) > 1:
            raise InvalidPlanError("a GEMM mixes types")
        loops = step.loops + step.sums
        shapes = ((step.m, step.n), (step.m, step.k), (step.k, step.n))
        formats = (("N", step.ldc), (step.a.op, step.a.leading), (step.b.op, step.b.leading))
        for point in itertools.product(*(range(int(self.value(loop.extent))) for loop in loops)):
            matrices: list[np.ndarray] = []
            for position, (tensor, shape, (op, leading)) in enumerate(zip(tensors, shapes, formats)):
                stored = shape if op == "N" else shape[::-1]
                if self.value(leading) < max(1, self.value(stored[0])):
                    raise InvalidPlanError(f"the leading dimension of {tensor.name} is too small")
                shift = sum(index * loop.strides[position] for index, loop in zip(point, loops))
                matrix = self.view(tensor, stored, (1, leading), shift)
                if matrices and np.shares_memory(matrix, matrices[0]):
                    raise InvalidPlanError(f"a GEMM writes {step.output.name} while it reads {tensor.name}")
                matrices.append(matrix if op == "N" else matrix.T if op == "T" else matrix.T.conj())
            c, a, b = matrices
            wide = accumulator(c.dtype)
            self.store(step, c, a.astype(wide) @ b.astype(wide), 1 if any(point[len(step.loops) :]) else step.beta)
