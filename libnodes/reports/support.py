"""Which implementation takes which node and type. `python -m libnodes.reports.support` prints docs/supported.md."""

from __future__ import annotations

import numpy as np

from ..registry.expansion import Expansion
from ..registry.library import libraries

_HEADING = """# Supported nodes

`python -m libnodes.reports.support` makes this page from the registry. "All" is every type that NumPy's own
function takes, among bool, the integers, float16, bfloat16, float32, float64, complex64 and complex128. The NumPy
spellings of each node are in [products](products.md), [primitives](primitives.md) and [linalg](linalg.md).
"""


def page() -> str:
    lines = [_HEADING]
    for library in sorted(libraries(), key=lambda library: library.__name__):
        if library.__name__.startswith("libnodes."):
            nodes = [x for name in library.__all__ if hasattr(x := getattr(library, name), "library")]
            lines += [f"## {library.__name__}\n", "| Implementation | Nodes | Types |", "|---|---|---|"]
            for name in sorted(library.expansions(), key=str.lower):
                offered: dict[str, list[str]] = {}  # By their types.
                for node in nodes:
                    if expansion := library.expansions(node).get(name):
                        offered.setdefault(_types(expansion), []).append(node.__name__)
                lines += [f"| `{name}` | {', '.join(names)} | {types} |" for types, names in offered.items()]
            lines.append("")
    return "\n".join(lines)


def _types(expansion: Expansion) -> str:
    return "All" if expansion.dtypes is None else ", ".join(np.dtype(dtype).name for dtype in expansion.dtypes)


if __name__ == "__main__":
    print(page(), end="")
