"""Encodes a plan as 64-bit integers, its words, and writes the C++ that runs any encoded plan on an engine.

The format is that of `Step` in include/runner.h.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..planning.cost import WORTH_COMPARING, Machine, flops_of_a_product
from ..planning.dtypes import accumulator
from ..planning.steps import Allocate, Contract, Gemm, Release, Step
from ..sdfg import cpp, needs
from ..sdfg.site import Place, Site
from .emitter import guarded

#: A plan holds these placeholders for the call's coefficients, so that it serves all their values.
ALPHA, BETA = "alpha", "beta"
#: A call passes the coefficients in this order.
COEFFICIENTS = (0, 1, ALPHA, BETA)

_END, _ALLOCATE, _RELEASE, _FILL, _UNARY, _BINARY, _CONTRACT, _GEMM = range(8)

# If OneStep cannot plan the call, this reports a failure with an empty text, which means that nothing has run.
_ON_THE_HOST = """const auto __ln_array = [&](libnodes::Index tensor) -> const auto& {{
return libnodes::call::array_at<{header}>(reinterpret_cast<void*>(__ln_tensors[tensor]));
}};
libnodes::runner::OneStep<{T}> __ln_step;
if (!__ln_words && !__ln_step.plan(reinterpret_cast<const char*>(__ln_terms), __ln_array, {most})) {{
libnodes::of_caller.program = __state, *libnodes::of_caller.text = 0;
return;
}}
if (!__ln_words) __ln_words = __ln_step.words;"""
# Only a runner without GEMMs leads a team, since a library's GEMMs bring their own threads.
_WITH_A_TEAM = "libnodes::LastingTeam::lead(libnodes::runner::longest(__ln_words), __ln_run);"


def encode(steps: Sequence[Step], given: Sequence[str]) -> list[int]:
    """The words of a plan's steps. `given` has the names of the result and then of the inputs.

    All sizes must be fixed, and no tensor may have an offset or be conjugated.
    """
    names = [*given, *dict.fromkeys(step.name for step in steps if isinstance(step, Allocate))]
    number = {name: position for position, name in enumerate(names)}
    words = [len(given), len(names) - len(given)]
    for step in steps:
        if isinstance(step, Allocate):
            words += _ALLOCATE, number[step.name], step.size
        elif isinstance(step, Release):
            words += _RELEASE, number[step.name], 0
        else:
            kind = _GEMM if isinstance(step, Gemm) else _CONTRACT if isinstance(step, Contract) else None
            words += kind or _FILL + len(step.inputs), *_three([number[x.name] for x in (step.output, *step.inputs)])
            words += *map(COEFFICIENTS.index, (step.alpha, step.beta)), len(step.loops), len(step.sums)
            for loop in (*step.loops, *step.sums):
                words += loop.extent, *_three(loop.strides)
            if isinstance(step, Gemm):
                words += "NTC".index(step.a.op), "NTC".index(step.b.op), step.m, step.n, step.k
                words += step.a.leading, step.b.leading, step.ldc
    return [*words, _END]


def runner_code(engine: str, machine: Machine | None, site: Site, where: str) -> str:
    """C++ that runs the plan in `__ln_words`, or if that is null plans one step from `__ln_terms`.

    Without a `machine` the code runs only plain loops, and no product. On a GPU `__ln_tensors` are addresses. On the
    host they are NumPy's array objects, since C++ reads their fields faster than Python does.
    """
    dtype, on_gpu = site.node.dtype(site), site.place is Place.GPU
    scalar, contract, gemm = accumulator(dtype), "nullptr", "nullptr"
    site.declare(needs.PLAIN_LOOPS, "permute", scalar.name)
    if machine and (machine.contracts or machine.rival):
        site.declare(needs.CONTRACTION, scalar.name)
        contract = f'[&](auto... x) {{ __ln_engine.contract("{scalar.name}", x...); }}'
    if machine and (machine.least_gemm or not machine.contracts):
        gemm = "[&](auto... x) { __ln_engine.gemm(x...); }"
    address = "reinterpret_cast<void*>(__ln_tensors[tensor])" if on_gpu else "__ln_array(tensor).data"
    most_products = WORTH_COMPARING // flops_of_a_product(dtype)
    lines = [
        "" if on_gpu else _ON_THE_HOST.format(header=object.__basicsize__, T=cpp.ctype(dtype), most=most_products),
        "const auto __ln_run = [&] {",
        f"auto __ln_engine = {engine};",
        f"const auto __ln_address = [&](libnodes::Index tensor) {{ return {address}; }};",
        f"libnodes::runner::run<{cpp.ctype(dtype)}>(__ln_engine, __ln_words, __ln_coefficients, __ln_address,",
        f"{contract}, {gemm});",
        "};",
        _WITH_A_TEAM if gemm == "nullptr" and not on_gpu else "__ln_run();",
    ]
    return guarded("\n".join(lines), where)


def _three(values: Sequence[int]) -> Sequence[int]:
    """Pad to three values with zeros, for the output and two inputs."""
    return [*values, 0, 0][:3]
