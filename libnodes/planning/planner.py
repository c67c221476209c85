"""Plans a contraction as the steps that a backend runs.

paths.py splits the contraction into stages. Each stage becomes GEMMs and copies (pairs.py), one call of a kernel for
any strides, or plain loops, whichever the cost model of the machine prefers.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import sympy

from .contraction import Coefficient, Contraction, Tensor
from .cost import Machine
from .dtypes import HALVES, accumulator
from .extents import Condition, Extent, all_of, any_of, at_least, equal, estimate, is_fixed, plain, same
from .intermediates import order_of
from .pairs import GemmMapping, Pair
from .paths import PathStage, stages
from .small import as_dense_batch, as_small
from .steps import (
    Allocate,
    Branch,
    Contract,
    ContractOrGemm,
    Direct,
    Finish,
    Gemm,
    Plan,
    Release,
    Step,
    Strided,
    dense,
    loops_over,
    volume,
)


def plan(contraction: Contraction, machine: Machine) -> Plan:
    """Plan a contraction for every size and stride that its requirements allow.

    Symbolic sizes give up to three branches: for an empty extent, for the usual case, and for operands that turn out to
    broadcast or to have overlapping rows.
    """
    is_empty = any_of(at_least(0, extent) for extent in contraction.sizes.extents.values())
    empty = Branch(is_empty, _Planner(contraction, machine, optimistic=False).fill()) if is_empty is not False else None
    if empty and is_empty is True:
        return Plan((empty,), empty)
    usual = _Planner(contraction, machine, optimistic=True).branch()
    general = _Planner(contraction, machine, optimistic=False).branch() if usual.condition is not True else None
    return Plan(tuple(branch for branch in (empty, usual, general) if branch), usual)


def _finish(contraction: Contraction) -> Finish | None:
    """The contraction's epilogue, in terms of offsets into its dense output."""
    epilogue, output = contraction.epilogue, contraction.output
    if epilogue is None:
        return None
    if not output.is_dense:
        raise ValueError("only an epilogue on a dense output can be planned")
    finish, bias = Finish(math.prod(output.shape), epilogue.activation), epilogue.bias
    if bias is None:
        return finish
    finish = replace(finish, bias=Strided(bias.name, bias.dtype, {bias.labels: bias.strides[0]}, bias.offset))
    axis = output.labels.index(bias.labels)
    if output.shape[axis] == 1:
        return finish
    return replace(finish, run=output.strides[axis], length=output.shape[axis], stride=bias.strides[0])


class _Planner:
    """Makes one branch. If `optimistic`, it assumes that nothing broadcasts at run time and that no rows overlap."""

    def __init__(self, contraction: Contraction, machine: Machine, optimistic: bool) -> None:
        self.contraction, self.machine, self.optimistic = contraction, machine, optimistic
        self.assumptions: list[Condition] = []
        self.steps: list[Direct | Gemm] = []
        self.extents = dict(contraction.sizes.extents)
        self._equalities: dict[sympy.Expr, Extent] = {}
        self.tensors = {t.name: self._strided(t) for t in (*contraction.operands, contraction.output)}
        self.given = set(self.tensors)
        self.stages = stages(contraction)
        self.users = {term: stage for stage in self.stages for term in stage.inputs}
        # Half types stay as they are only where no partial result is stored.
        self.dtype = contraction.dtype if len(self.stages) == 1 else accumulator(contraction.dtype)

    def branch(self) -> Branch:
        self._apply_equalities()
        *inner, last = self.stages
        for stage in inner:
            scratch = dense(stage.output.name, self.dtype, self._order(stage), self.extents)
            self.tensors[scratch.name] = self._run(stage, scratch, 1, 0, None)
        self._write(last)
        return Branch(all_of(self.assumptions), tuple(self._with_scratch()))

    def fill(self) -> tuple[Step, ...]:
        """The steps for an empty sum, which is zero whatever the operands hold."""
        self._write(PathStage((), self.stages[-1].output))
        return tuple(self._with_scratch())

    def _order(self, stage: PathStage) -> str:
        """The order of an intermediate's labels. The layout of a GEMM's result is chosen with the GEMM."""
        if not (self.machine.contracts or (self.machine.rival and stage.summed)):
            return stage.output.labels
        user = self.users[stage.output]
        partners = [self.tensors[term.name] for term in (*user.inputs, user.output) if term.name in self.tensors]
        return order_of(stage.output.labels, [self.tensors[term.name] for term in stage.inputs], partners, self.extents)

    def _write(self, stage: PathStage) -> None:
        """Append the steps of the last stage. It goes through scratch memory if the output may overlap an operand."""
        output = self.tensors[self.contraction.output.name]
        addend = self.tensors[self.contraction.addend.name] if self.contraction.addend else None
        alpha, beta = self.contraction.alpha, self.contraction.beta
        reads_operands = addend or any(term.name in self.given for term in stage.inputs)
        if self.contraction.overlapping and reads_operands:
            scratch = dense(f"{output.name}_copy", self.dtype, output.labels, self.extents)
            result = self._run(stage, scratch, alpha, beta if addend else 0, addend)
            self._direct(output, [result], 1, 0 if addend else beta)
        else:
            self._run(stage, output, alpha, beta, addend)
        self.steps[-1] = replace(self.steps[-1], finish=_finish(self.contraction))

    def _run(
        self, stage: PathStage, c: Strided, alpha: Coefficient, beta: Coefficient, addend: Strided | None
    ) -> Strided:
        """Append the steps of one stage, and return the tensor that holds its result."""
        inputs = [self.tensors[term.name] for term in stage.inputs]
        mapping = self._mapping(inputs, c) if len(inputs) == 2 and stage.summed else None
        if mapping is None:
            if addend:
                self._direct(c, [addend])
            self._direct(c, inputs, alpha, beta)
            return c
        self.assumptions.append(mapping.assumption)
        *operands, result = mapping.staged
        for original, staged in zip(inputs, operands):
            if staged.name != original.name:
                self._direct(staged, [original])
        if addend:
            self._direct(result, [addend])
        in_place = result.name == c.name
        gemm = replace(mapping.gemm, alpha=alpha, beta=beta if in_place or addend else 0)
        self.steps.append(self._or_kernel(gemm, self._step(result, operands, alpha, gemm.beta)))
        if not in_place:
            self._direct(c, [result], 1, 0 if addend else beta)
        return c if c.name in self.given else result

    def _mapping(self, inputs: Sequence[Strided], c: Strided) -> GemmMapping | None:
        """The best mapping of a pair onto GEMMs, or None if a kernel for any strides should run the pair instead."""
        if self.machine.contracts:
            return None
        pair = Pair(
            *(inputs[0], inputs[1], c, self.dtype, self.extents, self.machine),
            c_is_scratch=c.name not in self.given,
            may_assume=self.optimistic,
            may_accumulate=self.dtype not in HALVES,
        )
        has_epilogue = self.contraction.epilogue and c.name in self.given
        mapping = min(pair.mappings(), key=self._with_epilogue) if has_epilogue else pair.best()
        rival, step = self.machine.rival, self._step(c, inputs)
        is_beaten = (
            rival and isinstance(step, Contract) and rival.beats(step, mapping.gemm, mapping.seconds, self.given)
        )
        return None if is_beaten else mapping

    def _with_epilogue(self, mapping: GemmMapping) -> float:
        """A mapping's time with the epilogue, which a library can fuse only into a single GEMM."""
        output = self.contraction.output
        size = estimate(math.prod(output.shape)) * output.dtype.itemsize
        return mapping.seconds + (self.machine.copy_seconds(size) if mapping.gemm.loops or mapping.gemm.sums else 0)

    def _or_kernel(self, gemm: Gemm, step: Direct) -> Gemm | ContractOrGemm:
        """Defer the choice between the GEMM and the kernel to run time if it depends on symbolic sizes."""
        rival = self.machine.rival
        suits = rival.leaves_to_gemm(step, gemm) if rival and isinstance(step, Contract) else True
        return gemm if isinstance(suits, bool) else ContractOrGemm(**vars(step), gemm=gemm, condition=suits)

    def _direct(self, c: Strided, inputs: Sequence[Strided], alpha: Coefficient = 1, beta: Coefficient = 0) -> None:
        """Append a step that needs no copies. On the host, a contraction may become a small kernel or a GEMM."""
        step = self._step(c, inputs, alpha, beta)
        if isinstance(step, Contract) and not self.machine.tiles_at_once:
            small = as_small(step) if self.machine.compiles_shapes else None
            self.steps.append(small or self._as_gemm(step) or step)
        else:
            self.steps.append(step)

    def _step(self, c: Strided, inputs: Sequence[Strided], alpha: Coefficient = 1, beta: Coefficient = 0) -> Direct:
        summed = dict.fromkeys(label for tensor in inputs for label in tensor.labels if label not in c.strides)
        loops, sums = (loops_over(labels, self.extents, (c, *inputs)) for labels in (c.labels, summed))
        fields = (c, tuple(inputs), loops, sums, accumulator(self.dtype), alpha, beta)
        if len(inputs) < 2 or not sums:
            return Direct(*fields)
        step = Contract(*fields)
        return (as_dense_batch(step) if self.machine.tiles_at_once and self.machine.compiles_shapes else None) or step

    def _as_gemm(self, step: Contract) -> Gemm | ContractOrGemm | None:
        """The step as a GEMM, if that needs no copy and may be large enough to beat the kernel. Otherwise None."""
        if self.machine.least_gemm is None:
            return None
        tensors = a, b, c = (*step.inputs, step.output)
        pair = Pair(a, b, c, self.dtype, self.extents, self.machine, False, may_assume=True, may_accumulate=False)
        in_place = itertools.takewhile(lambda mapping: mapping.staged == tensors, pair.mappings())
        if mapping := min(in_place, key=lambda mapping: mapping.seconds, default=None):
            gemm = replace(mapping.gemm, alpha=step.alpha, beta=step.beta)
            is_large = map(at_least, (gemm.m, gemm.n, gemm.k), self.machine.least_sides(gemm))
            if (condition := all_of([mapping.assumption, *is_large])) is not False:
                return gemm if condition is True else ContractOrGemm(**vars(step), gemm=gemm, condition=condition)
        return None

    def _strided(self, tensor: Tensor) -> Strided:
        """Give a tensor one stride for each label.

        The strides of a diagonal are added. An axis that may broadcast at run time gets a stride that is 0 if its
        extent is 1.
        """
        strides: dict[str, Extent] = defaultdict(int)
        for label, extent, stride in zip(tensor.labels, tensor.shape, tensor.strides):
            if extent == 1:
                continue
            wanted = self.contraction.sizes.extents[label]
            if not same(extent, wanted):
                is_required = is_fixed(extent) or (
                    label in self.contraction.exact and tensor is not self.contraction.addend
                )
                if is_required or self.optimistic:
                    self._equate(label, extent, is_required)
                else:
                    stride *= sympy.Min(1, extent - 1)
            strides[label] += stride
        conjugate = tensor.conjugate and tensor.dtype.kind == "c"
        return Strided(tensor.name, tensor.dtype, dict(strides), tensor.offset, conjugate)

    def _equate(self, label: str, extent: Extent, is_required: bool) -> None:
        """Note that `extent` equals the label's extent, so that strides in terms of either can be compared."""
        known = self.extents[label]
        if not is_required:
            self.assumptions.append(equal(extent, self.contraction.sizes.extents[label]))
        if isinstance(extent, sympy.Symbol):
            if isinstance(known, sympy.Symbol) or is_fixed(known):
                self._equalities.setdefault(extent, known)
            else:
                self._equalities.setdefault(known, extent)
                self.extents[label] = extent

    def _apply_equalities(self) -> None:
        def rewrite(values: Mapping[str, Extent]) -> dict[str, Extent]:
            return {key: v if is_fixed(v) else plain(v.subs(self._equalities.items())) for key, v in values.items()}

        self.extents = rewrite(self.extents)
        self.tensors = {name: replace(t, strides=rewrite(t.strides)) for name, t in self.tensors.items()}

    def _with_scratch(self) -> Iterator[Step]:
        """The steps, with each buffer allocated before its first use and released after its last."""
        last_use = {tensor.name: step for step in self.steps for tensor in step.inputs}
        held = set(self.given)
        for step in self.steps:
            if step.output.name not in held:
                held.add(step.output.name)
                yield Allocate(step.output.name, step.output.dtype, volume(step.output.strides, self.extents))
            yield step
            for tensor in step.inputs:
                if tensor.name not in self.given and last_use[tensor.name] is step:
                    yield Release(tensor.name)
