"""Lists what each implementation supports, and all spellings. Running this module prints docs/supported.md."""

from __future__ import annotations

import collections
import sys
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..registry.expansion import Expansion
from ..registry.library import libraries
from ..spellings import table

_HEADING = """# Supported nodes and calls

`python -m libnodes.reports.support` makes this page from the registry and the table of spellings.

## Nodes

"All" is every type that NumPy's own function takes, among bool, the integers, float16, bfloat16, float32, float64,
complex64 and complex128.
"""
_CALLS = """## Calls

These calls compile under [`jit`](jit.md). [The language of jit](python.md#numpys-functions) and the page of each
library give the options that a call refuses.
"""


def page() -> str:
    return "\n".join([_HEADING, *_nodes(), _CALLS, *_calls()])


def _nodes() -> list[str]:
    lines = []
    for library in sorted(libraries(), key=lambda library: library.__name__):
        if library.__name__.startswith("libnodes."):
            nodes = [x for name in library.__all__ if hasattr(x := getattr(library, name), "library")]
            lines += [f"### {library.__name__}\n", "| Implementation | Nodes | Types |", "|---|---|---|"]
            for name in sorted(library.expansions(), key=str.lower):
                offered: dict[str, list[str]] = {}  # The names of the nodes, grouped by the types that they take.
                for node in nodes:
                    if expansion := library.expansions(node).get(name):
                        offered.setdefault(_types(expansion), []).append(node.__name__)
                lines += [f"| `{name}` | {', '.join(names)} | {types} |" for types, names in offered.items()]
            lines.append("")
    return lines


def _types(expansion: Expansion) -> str:
    return "All" if expansion.dtypes is None else ", ".join(np.dtype(dtype).name for dtype in expansion.dtypes)


def _calls() -> list[str]:
    modules = collections.defaultdict(set)
    for module, name in [*(pair for function in table.FUNCTIONS for pair in _names(function)), *table.OPTIONAL]:
        modules[module].add(name)
    order = sorted(modules, key=lambda module: (not module.startswith(("numpy", "scipy")), module))
    return [
        *(_section(module, modules[module]) for module in order),
        _section("Methods of arrays", table.METHODS),
        _section("Attributes of arrays", table.ATTRIBUTES),
        _section("Methods of ufuncs", table.UFUNC_METHODS),
    ]


def _names(function: Any) -> list[tuple[str, str]]:
    """The module and each name under which a user finds the function."""
    if function.__name__ == "__getitem__":
        return [("numpy", f"{name}[...]") for name, x in vars(np).items() if x is function.__self__]
    module = getattr(function, "__module__", "numpy").lstrip("_")
    if isinstance(function, type):  # The other names of a type depend on the platform.
        return [(module, function.__name__)]
    aliases = [name for name, x in vars(sys.modules[module]).items() if x is function and not name.startswith("_")]
    return [(module, name) for name in aliases or [function.__name__]]


def _section(title: str, names: Iterable[str]) -> str:
    listed = ", ".join(f"`{name}`" for name in sorted(names, key=lambda name: (name.lower(), name)))
    return f"### {title}\n\n{textwrap.fill(listed, 120)}\n"


if __name__ == "__main__":
    print(page(), end="")
