"""Times a node's implementations and their variants, and stores the result."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

from ..build import toolchain
from ..errors import MissingLibraryError
from ..measure import hardware
from ..measure.sweep import OUT_OF_TIME, Candidate, sweep
from ..measure.timers import DeviceTimer, HostTimer, Run
from ..nodes.node import Node
from ..planning.extents import substitute
from ..registry import choice
from ..registry.environment import Environment
from ..registry.expansion import Expansion
from ..sdfg.site import Place, Site, enclosing_maps
from . import store
from .stand_in import StandIn, symbols_of

BUDGET_VARIABLE = "LIBNODES_TUNING_BUDGET"
_DEFAULT_BUDGET = 60.0
_ROUNDS = {Place.HOST: 4, Place.GPU: 1}  # Other processes may disturb the cores, but seldom the GPU.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# A run cannot be interrupted. So skip a candidate that is expected to exceed both this time and this ratio to the best.
_LONG_SECONDS, _HOPELESS_RATIO = 0.02, 5


def tuned(site: Site, sizes: Mapping[str, Any] | None = None, budget: float | None = None) -> store.Result | str:
    """The stored or newly measured result, or why the node cannot be measured."""
    needed = {symbol.name for symbol in symbols_of(site)}
    if unknown := sorted(needed - set(known := {**site.sdfg.constants, **(sizes or {})})):
        return f"the sizes are unknown ({', '.join(unknown)})"
    if any(enclosing_maps(site.state, site.node)):
        return "a node inside a map cannot be timed alone"
    if type(site.node).make_valid is not Node.make_valid and any(x.symbols for x in site.node.windows.values()):
        return "valid test data cannot be made for a view with symbolic strides or extents"
    values = {name: known[name] for name in sorted(needed)}
    if any(substitute(extent, values) <= 0 for operand in site.operands for extent in operand.shape):
        return "an operand is empty"
    candidates, seconds = choice.candidates(site), _budget(budget)

    def is_usable(result: store.Result) -> bool:
        could_go_further = OUT_OF_TIME in result["faults"].values() and seconds > result.get("budget", _DEFAULT_BUDGET)
        return result["chosen"] in candidates and not could_go_further

    measure = functools.partial(_measure, site, values, candidates, seconds)
    return store.fetch(_key(site, values, candidates), is_usable, measure)


def _measure(site: Site, sizes: Mapping[str, Any], candidates: Mapping[str, Expansion], budget: float) -> store.Result:
    stand_in, quickest = StandIn(site, sizes), math.inf

    @contextlib.contextmanager
    def build(name: str) -> Iterator[Run]:
        nonlocal quickest
        expected = candidates[name].seconds(site, sizes) or 0
        if expected > max(_LONG_SECONDS, _HOPELESS_RATIO * quickest):
            raise TimeoutError(f"it would take about {expected / quickest:.0f} times as long as another")
        with stand_in.running(candidates[name].name, name) as run:
            quickest = min(quickest, timer.time(run))
            yield run

    timer = HostTimer() if site.place is Place.HOST else DeviceTimer()
    entered = [Candidate(name, functools.partial(build, name)) for name in _distinct(site, candidates)]
    try:
        ranking = sweep(entered, timer, budget=budget, rounds=_ROUNDS[site.place])
    except RuntimeError as error:
        if toolchain.cxx_compiler() is None:
            raise MissingLibraryError(toolchain.NO_COMPILER) from None
        raise RuntimeError(f"{site.where}: {error}") from None
    return {
        "chosen": ranking.winner.name,
        "seconds": {trial.name: trial.measurement.median for trial in ranking.trials if trial.measurement},
        "faults": {trial.name: trial.fault for trial in ranking.trials if trial.fault},
        **({"budget": budget} if any(trial.fault == OUT_OF_TIME for trial in ranking.trials) else {}),
    }


def _distinct(site: Site, candidates: Mapping[str, Expansion]) -> list[str]:
    """The candidates' names, without the variants that generate the same code for this node as an earlier one."""
    first: dict[tuple[str, str], str] = {}
    for name, expansion in candidates.items():
        code = name
        # The expansion has no `code`, or it has a fault that its trial will report.
        with contextlib.suppress(Exception):
            code = expansion.code(site)
        first.setdefault((expansion.name, code), name)
    return list(first.values())


def _key(site: Site, sizes: Mapping[str, Any], candidates: Mapping[str, Expansion]) -> dict[str, Any]:
    """All that a stored result depends on: the problem, the hardware, the threads and the libraries."""
    node, common = site.node, {prop.attr_name for prop in Node.__properties__.values()}
    # The keys of release 0.1 lack these properties, so leave them out while they are unset.
    common |= set() if node.has_folds else {"bias_axis", "activation"}
    common |= {flag for flag in ("in_order", "is_check") if not getattr(node, flag, False)}
    gpu = toolchain.gpu_platform().gpu() if site.place is Place.GPU else None
    environments = {e for x in candidates.values() for e in x.environments if issubclass(e, Environment)}
    return {
        "node": f"{node.library.__name__}.{type(node).__name__}",
        "properties": {p.attr_name: p.to_json(value) for p, value in node.properties() if p.attr_name not in common},
        "operands": {
            x.pointer: f"{x.dtype} {x.shape} {x.strides}"
            + " in place" * any(x is not y and x.is_same_memory(y) for y in site.outputs.values())
            for x in site.operands
        },
        "sizes": {name: str(value) for name, value in sizes.items()},
        "hardware": gpu.name if gpu else f"{hardware.cores()} x {hardware.cpu()}",
        "threads": {name: os.environ[name] for name in _THREAD_VARIABLES if name in os.environ},
        "implementations": sorted({expansion.name for expansion in candidates.values()}),
        "libraries": {environment.__name__: environment.require().version for environment in environments},
    }


def _budget(given: float | None) -> float:
    text = os.environ.get(BUDGET_VARIABLE) or _DEFAULT_BUDGET if given is None else given
    with contextlib.suppress(ValueError, TypeError):
        if (seconds := float(text)) >= 0:
            return seconds
    raise ValueError(f"{BUDGET_VARIABLE if given is None else 'the budget'} must be a number of seconds, not {text!r}")


choice.measure_with(tuned)
