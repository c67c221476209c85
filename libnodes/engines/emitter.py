"""Writes a plan as calls to an engine; include/steps.h describes their arguments."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ..planning.contraction import Coefficient
from ..planning.dtypes import accumulator
from ..planning.steps import (
    Allocate,
    Branch,
    Contract,
    ContractOrGemm,
    Direct,
    Finish,
    Gemm,
    Loop,
    Plan,
    Release,
    Small,
    Step,
    Strided,
)
from ..sdfg import cpp, needs
from ..sdfg.site import Site

_ENGINE = "__ln_engine"


def emit(plan: Plan, engine: str, site: Site) -> str:
    """The C++ of a plan. The libraries that its steps call are declared on the site."""
    for step in (step for branch in plan.branches for step in branch.steps):
        _declare_needs(step, site)
    lines = [f"auto {_ENGINE} = {engine};"]
    for branch in plan.branches:
        if branch.condition is True:
            lines += _branch(branch)
        else:
            lines += [f"if ({cpp.condition(branch.condition)}) {{", *_branch(branch), "return;", "}"]
    return guarded("\n".join(lines), site.where)


def guarded(code: str, where: str) -> str:
    """Wrap C++ so that what it throws becomes a Python exception whose message starts with `where`."""
    return f"libnodes::guarded(__state, {cpp.literal(where)}, [&] {{\n{code}\n}});"


def pointer(tensor: Strided, base: str | None = None) -> str:
    return (base or tensor.name) + ("" if tensor.offset == 0 else f" + {cpp.index(tensor.offset)}")


def _declare_needs(step: Step, site: Site) -> None:
    """Declare on the site the libraries of kernels that a step may call.

    An engine may run an epilogue with its plain loops, so an epilogue needs those too.
    """
    if isinstance(step, Contract) and not isinstance(step, Small):
        site.declare(needs.CONTRACTION, step.dtype.name)
    if isinstance(step, Direct | Gemm) and step.finish:
        site.declare(needs.EPILOGUE, step.output.dtype.name)
        site.declare(needs.PLAIN_LOOPS, accumulator(step.output.dtype).name)
    if isinstance(step, Direct):
        is_copy = [(x.dtype, x.conjugate) for x in step.inputs] == [(step.output.dtype, False)]
        if is_copy:
            site.declare(needs.PLAIN_LOOPS, "permute")
        if not is_copy or step.sums or step.alpha != 1 or step.beta != 0:
            site.declare(needs.PLAIN_LOOPS, step.dtype.name)


def _branch(branch: Branch) -> Iterator[str]:
    writer = _Writer({step.name for step in branch.steps if isinstance(step, Allocate)})
    return map(writer.step, branch.steps)


class _Writer:
    """Writes one step as C++. `scratch` has the names of the tensors that the plan itself allocates."""

    def __init__(self, scratch: set[str]) -> None:
        self.scratch = scratch

    def step(self, step: Step) -> str:
        match step:
            case Allocate():
                size = cpp.index(step.size)
                return f"auto __ln_{step.name} = {_ENGINE}.template scratch<{cpp.ctype(step.dtype)}>({size});"
            case Release():
                return f"__ln_{step.name}.reset();"
            case Small():
                return self.small(step) + self.finish(step)
            case ContractOrGemm():
                gemm = self.gemm(replace(step.gemm, finish=step.finish))
                return f"if ({cpp.condition(step.condition)}) {gemm}\nelse {self.contract(step)}"
            case Contract():
                return self.contract(step)
            case Direct():
                return f"{_ENGINE}.direct({self.arguments(step)});" + self.finish(step)
            case Gemm():
                return self.gemm(step)

    def contract(self, step: Contract) -> str:
        return f'{_ENGINE}.contract("{step.dtype.name}", {self.arguments(step)}{self.last_argument(step)});'

    def finish(self, step: Direct) -> str:
        """A separate call for the step's epilogue, if it has one."""
        return f"\n{_ENGINE}.finish({self.epilogue(step.output, step.finish)});" if step.finish else ""

    def last_argument(self, step: Contract | Gemm) -> str:
        """The epilogue as a product's last argument, if it has one, so that the engine can fuse it."""
        return f", {self.epilogue(step.output, step.finish)}" if step.finish else ""

    def epilogue(self, output: Strided, finish: Finish) -> str:
        fields = [f"libnodes::Activation::{finish.activation or 'none'}", self.pointer(output)]
        fields += [self.pointer(finish.bias) if finish.bias else "nullptr"]
        fields += map(cpp.index, (finish.size, finish.run, finish.length, finish.stride))
        return f"libnodes::Epilogue<{cpp.ctype(output.dtype)}>{{{', '.join(fields)}}}"

    def arguments(self, step: Direct) -> str:
        inputs = [f"libnodes::input({self.pointer(t)}, {str(t.conjugate).lower()})" for t in step.inputs]
        return ", ".join([*_coefficients(step), nest(step.loops), nest(step.sums), self.pointer(step.output), *inputs])

    def small(self, step: Small) -> str:
        m, n, (k,) = step.m, step.n, step.sums
        shape = (m.extent, n.extent, k.extent, m.strides[1], *k.strides[1:], n.strides[2], m.strides[0])
        arguments = [*_coefficients(step), nest(step.batch), *map(self.pointer, (step.output, *step.inputs))]
        return f"{_ENGINE}.template small<{', '.join(map(cpp.index, shape))}>({', '.join(arguments)});"

    def gemm(self, step: Gemm) -> str:
        dtype = step.output.dtype
        fields = [
            *(f"libnodes::Op::{matrix.op}" for matrix in (step.a, step.b)),
            *map(cpp.index, (step.m, step.n, step.k)),
            _scalar(step.alpha, accumulator(dtype)),
            *(self.pointer(step.inputs[0]), cpp.index(step.a.leading)),
            *(self.pointer(step.inputs[1]), cpp.index(step.b.leading)),
            _scalar(step.beta, accumulator(dtype)),
            *(self.pointer(step.output), cpp.index(step.ldc)),
        ]
        call = f"libnodes::Gemm<{cpp.ctype(dtype)}>{{{', '.join(fields)}}}"
        return f"{_ENGINE}.gemm({call}, {nest(step.loops)}, {nest(step.sums)}{self.last_argument(step)});"

    def pointer(self, tensor: Strided) -> str:
        return pointer(tensor, f"__ln_{tensor.name}.get()" if tensor.name in self.scratch else None)


def nest(loops: Iterable[Loop]) -> str:
    """The initialiser of a libnodes::Loops."""
    return "{" + ", ".join("{" + ", ".join(map(cpp.index, (x.extent, *x.strides))) + "}" for x in loops) + "}"


def _coefficients(step: Direct) -> list[str]:
    return [_scalar(step.alpha, step.dtype), _scalar(step.beta, step.dtype)]


def _scalar(value: Coefficient, dtype: np.dtype) -> str:
    return cpp.coefficient(value, f"{cpp.ctype(dtype)}({{}})".format)
