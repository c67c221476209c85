"""Which expansion runs a node, and why."""

from __future__ import annotations

from dataclasses import dataclass

from ..errors import FallbackError, MissingLibraryError
from ..graph.site import Place, Site
from .environment import Environment
from .expansion import Expansion
from .library import AUTO, Default


@dataclass(frozen=True)
class Choice:
    expansion: Expansion
    reason: str
    fallback: str | None = None  # The warning, if this is not what was asked for.


def choose(site: Site) -> Choice:
    """Follow the node's pin, else the current default, else the default that it was made under, else `auto`."""
    request, origin = _request(site)
    try:
        name = site.node.library.resolve(request.name)
    except ValueError as error:
        raise ValueError(f"{site.where}: {error}") from None
    if name == AUTO:
        return _automatic(site)
    expansion = _expansions(site).get(name)
    if expansion is None:
        refusal: str | None = f"{name} does not implement {type(site.node).__name__}"
    else:
        if expansion.memory == "host" and site.place is not Place.HOST:
            raise ValueError(f"{site.where}: {_misplaced(expansion, site)}; use a GPU implementation or 'auto'")
        # Only the library itself must be here: a graph may be expanded on one machine and run on another.
        for environment in expansion.environments:
            if issubclass(environment, Environment) and not environment.is_installed():
                raise MissingLibraryError(f"{site.where}: {environment.not_found()}")
        refusal = _misplaced(expansion, site) or expansion.refusal(site)
        if refusal is None:
            return Choice(expansion, origin)
    if request.strict:
        raise FallbackError(f"{site.where}: {refusal}, and strict=True allows no other implementation")
    instead = _automatic(site).expansion
    return Choice(instead, f"fallback: {refusal}", f"{site.where}: {refusal}; using {instead.name} instead")


def rejections(site: Site, choice: Choice) -> dict[str, str]:
    """Why each other expansion does not run the node."""
    chosen = choice.expansion
    was_named = choice.fallback is None and _request(site)[0].name.lower() != AUTO
    return {
        name: _obstacle(expansion, site, named=was_named)
        or (f"{chosen.name} was asked for" if was_named else f"ranks below {chosen.name}: {expansion.preference()[1]}")
        for name, expansion in _expansions(site).items()
        if expansion is not chosen
    }


def _request(site: Site) -> tuple[Default, str]:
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
    obstacles = []
    for expansion in sorted(_expansions(site).values(), key=lambda e: -e.preference()[0]):
        obstacle = _obstacle(expansion, site)
        if obstacle is None:
            return Choice(expansion, f"auto: {expansion.preference()[1]}")
        obstacles.append(obstacle)
    reasons = "; ".join(obstacles) or "none is registered, as happens when libnodes is not installed with pip"
    raise MissingLibraryError(f"{site.where}: no implementation can run it: {reasons}")


def _obstacle(expansion: Expansion, site: Site, named: bool = False) -> str | None:
    """The cheap tests come first, so that work on the host never loads a GPU library."""
    if expansion.memory == "gpu" and site.place is Place.HOST:
        return "the operands are on the host" + ("" if named else ", and auto does not move them")
    return _misplaced(expansion, site) or expansion.refusal(site) or expansion.missing()


def _misplaced(expansion: Expansion, site: Site) -> str | None:
    if expansion.memory == "host" and site.place is not Place.HOST:
        return f"{expansion.name} runs on the host and cannot access GPU memory"
    if expansion.memory == "gpu" and site.place is Place.KERNEL:
        return f"{expansion.name} cannot be called inside a GPU map"
    return None


def _expansions(site: Site) -> dict[str, Expansion]:
    return dict(site.node.library.expansions(type(site.node)))
