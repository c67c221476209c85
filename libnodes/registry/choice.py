"""Chooses the expansion that runs a node, and gives the reason."""

from __future__ import annotations

import contextlib
import functools
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from ..errors import FallbackError, FallbackWarning, MissingLibraryError
from ..sdfg.distribution import is_distributed
from ..sdfg.site import Place, Site
from .discovery import ask
from .environment import Environment
from .expansion import Expansion
from .library import AUTO, STRATEGIES, TUNED, Default

#: A tuner returns a tuning result, or the reason why it has none.
Tuner = Callable[[Site], Mapping[str, Any] | str]
_tuners: list[Tuner] = []
_noted: ContextVar[tuple[list[str], ...]] = ContextVar("noted", default=())


@dataclass(frozen=True)
class Choice:
    expansion: Expansion
    reason: str
    fallback: str | None = None  # The text of the warning, if the expansion is not the one that was asked for.
    tuning: Mapping[str, Any] = field(default_factory=dict)  # The measurements behind the choice, if it was tuned.


def measure_with(tuner: Tuner) -> None:
    """Install the tuner. It compiles graphs, so it depends on this module, which therefore cannot import it."""
    _tuners[:] = [tuner]


def choose(site: Site) -> Choice:
    """Follow the node's pin, else the current default, else the default that it was made under, else `auto`."""
    request, origin = _request(site)
    try:
        name = site.node.library.resolve(request.name)
    except ValueError as error:
        raise ValueError(f"{site.where}: {error}") from None
    if name == AUTO:
        return _automatic(site)
    if name == TUNED:
        return _tuned(site)
    expansion = _expansions(site).get(name)
    if expansion and (inaccessible := _lacks_distribution(expansion, site)):
        if origin.startswith("pinned"):
            raise ValueError(f"{site.where}: {inaccessible}; only PBLAS can")
        return _automatic(site)  # A default applies only to ordinary arrays, not to distributed matrices.
    if expansion is None:
        refusal: str | None = f"{name} does not implement {type(site.node).__name__}"
    else:
        if expansion.memory == "host" and site.place is not Place.HOST:
            raise ValueError(f"{site.where}: {_misplaced(expansion, site)}; use a GPU implementation or 'auto'")
        _require_libraries(expansion, site)
        refusal = _misplaced(expansion, site) or expansion.refusal(site)
        if refusal is None and implementation_of(site.node.tuning) == name == site.node.implementation:
            return _measured(site, site.node.tuning, "pinned by tune")
        if refusal is None:
            return Choice(expansion, origin)
    if request.strict:
        raise FallbackError(f"{site.where}: {refusal}, and strict=True allows no other implementation")
    instead = _automatic(site).expansion
    return Choice(instead, f"fallback: {refusal}", f"{site.where}: {refusal}; using {instead.name} instead")


def warn_of(fallback: str) -> None:
    """Issue a FallbackWarning, and record its text for each `noting_fallbacks` that is open."""
    for messages in _noted.get():
        messages.append(fallback)
    warnings.warn(fallback, FallbackWarning, stacklevel=3)


@contextlib.contextmanager
def noting_fallbacks(messages: list[str]) -> Iterator[None]:
    """A context in which the text of each FallbackWarning is also appended to `messages`."""
    token = _noted.set((*_noted.get(), messages))
    try:
        yield
    finally:
        _noted.reset(token)


def rejections(site: Site, choice: Choice) -> dict[str, str]:
    """Why each other expansion does not run the node."""
    chosen, tuning = choice.expansion, choice.tuning
    was_named = choice.fallback is None and is_named(site)

    def reason(name: str, expansion: Expansion) -> str:
        if name in tuning.get("seconds", ()):
            ratio = tuning["seconds"][name] / tuning["seconds"][tuning["chosen"]]
            return f"it took {ratio:.2f} times as long" + ", which is within noise" * (ratio < 1)
        if name in tuning.get("faults", ()):
            return str(tuning["faults"][name])
        if was_named:
            return f"{chosen.name} was asked for"
        rank, why = _preference(expansion)
        if rank > _preference(chosen)[0]:
            return f"{chosen.name} suits this node better"
        return f"ranks below {chosen.name}: {why}"

    others = {name: expansion for name, expansion in _expansions(site).items() if name != chosen.name}
    return {name: _obstacle(x, site, named=was_named) or reason(name, x) for name, x in others.items()}


def named_for(site: Site) -> str:
    """The implementation or the strategy that a pin or a default asks for."""
    return _request(site)[0].name


def is_named(site: Site) -> bool:
    """Whether a pin or a default asks for one implementation, and not for a strategy such as `auto`."""
    return named_for(site).lower() not in STRATEGIES


def candidates(site: Site) -> dict[str, Expansion]:
    """The expansions that could run the node where it is, in the order of `auto`, followed by their variants."""
    usable = [expansion for expansion in _ranked(site) if _obstacle(expansion, site) is None]
    first = _automatic(site).expansion.name if usable else None
    usable.sort(key=lambda expansion: expansion.name != first)
    variants = {f"{x.name}/{name}": variant for x in usable for name, variant in _variants(x, site).items()}
    return {**{expansion.name: expansion for expansion in usable}, **variants}


def implementation_of(tuning: Mapping[str, Any]) -> str | None:
    """The implementation that a tuning result chose, without the name of its variant."""
    return tuning["chosen"].partition("/")[0] if tuning else None


def _require_libraries(expansion: Expansion, site: Site) -> None:
    """Raise if a library is not installed. A device may be absent, since the graph may run on another machine."""
    for environment in (x for x in expansion.environments if issubclass(x, Environment)):
        try:
            is_installed = environment.is_installed()
        except Exception as error:
            cause = f"the backend {expansion.name!r} is broken: {type(error).__name__}: {error}"
            raise MissingLibraryError(f"{site.where}: {cause}") from error
        if not is_installed:
            raise MissingLibraryError(f"{site.where}: {environment.not_found()}")


def _tuned(site: Site) -> Choice:
    automatic = _automatic(site)
    tuning = "an eager call is never timed" if site.is_eager else _tuners[0](site)
    if isinstance(tuning, str):
        return replace(automatic, reason=f"not tuned, since {tuning}; {automatic.reason}")
    return _measured(site, tuning, TUNED)


def _measured(site: Site, tuning: Mapping[str, Any], origin: str) -> Choice:
    name, _, variant = tuning["chosen"].partition("/")
    expansion = _expansions(site)[name]
    reason = f"{origin}: {f'its variant {variant!r}' if variant else 'it'} measured quickest"
    return Choice(expansion.variants(site).get(variant, expansion), reason, tuning=tuning)


def _request(site: Site) -> tuple[Default, str]:
    """What was asked for this node, and the words that say who asked."""
    node = site.node
    current = node.library.default
    made_under = Default(node.made_under, node.made_strictly) if node.made_under else None
    # "specialize" is DaCe's way of leaving the choice open.
    for pin, origin in ((node.implementation, "the node"), (node.default_implementation, "the node's class")):
        if pin and pin != "specialize":
            return Default(pin, (current or made_under or Default(AUTO)).strict), f"pinned on {origin}"
    if current:
        return current, "the current default"
    return (made_under, "the default when the node was made") if made_under else (Default(AUTO), "")


def _automatic(site: Site) -> Choice:
    """The usable expansion with the highest rank, unless one with a lower rank outbids it for this node."""
    ranked = _ranked(site)
    usable = (expansion for expansion in ranked if _obstacle(expansion, site) is None)
    leader = next(usable, None)
    if leader is None:
        obstacles = "; ".join(dict.fromkeys(str(_obstacle(expansion, site)) for expansion in ranked))
        reasons = obstacles or "none is registered, as happens when libnodes is not installed with pip"
        raise MissingLibraryError(f"{site.where}: no implementation can run it: {reasons}")
    for rival in ranked[ranked.index(leader) + 1 :]:
        bid = ask(rival.name, functools.partial(rival.outbid, site, leader), None)
        if bid and _obstacle(rival, site) is None:
            return Choice(bid[0], f"auto: {bid[1]}")
    return Choice(leader, f"auto: {_preference(leader)[1]}")


def _ranked(site: Site) -> list[Expansion]:
    return sorted(_expansions(site).values(), key=lambda expansion: -_preference(expansion)[0])


def _preference(expansion: Expansion) -> tuple[float, str]:
    return ask(expansion.name, expansion.preference, (-math.inf, "it is broken"))


def _variants(expansion: Expansion, site: Site) -> Mapping[str, Expansion]:
    return ask(expansion.name, lambda: expansion.variants(site), {})


def _obstacle(expansion: Expansion, site: Site, named: bool = False) -> str | None:
    """Why an expansion cannot run here, if it cannot. The cheap tests come first, so host work loads no GPU library."""
    if expansion.memory == "gpu" and site.place is Place.HOST:
        return "the operands are on the host" + ("" if named else ", and auto does not move them")
    return _misplaced(expansion, site) or ask(
        expansion.name, lambda: expansion.refusal(site) or expansion.missing(), f"{expansion.name} is broken"
    )


def _misplaced(expansion: Expansion, site: Site) -> str | None:
    """Why an expansion cannot reach the operands where they are, or cannot run an eager call. Otherwise None."""
    if expansion.memory == "host" and site.place is not Place.HOST:
        return f"{expansion.name} runs on the host and cannot access GPU memory"
    if expansion.memory == "gpu" and site.place is Place.KERNEL:
        return f"{expansion.name} cannot be called inside a GPU map"
    if site.is_eager and expansion.memory == "gpu" and site.place is Place.HOST:
        return f"{expansion.name} runs on a GPU, and an eager call does not move its operands"
    if site.is_eager and expansion.for_eager_calls(site) is None:
        return f"{expansion.name} would compile for each shape, which an eager call never does"
    return _lacks_distribution(expansion, site)


def _lacks_distribution(expansion: Expansion, site: Site) -> str | None:
    if not expansion.is_distributed and any(is_distributed(operand.descriptor) for operand in site.operands):
        return f"{expansion.name} cannot access a distributed matrix"
    return None


def _expansions(site: Site) -> dict[str, Expansion]:
    return dict(site.node.library.expansions(type(site.node)))
