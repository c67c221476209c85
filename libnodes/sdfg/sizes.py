"""Widens the symbols that are array sizes to 64 bits."""

from __future__ import annotations

import dace


def widen_symbols(sdfg: dace.SDFG) -> None:
    """Give each size symbol 64 bits. DaCe's default is 32, and its arithmetic on such symbols would overflow."""
    for nested, name in narrow_sizes(sdfg):
        nested.symbols[name] = dace.int64


def narrow_sizes(sdfg: dace.SDFG) -> list[tuple[dace.SDFG, str]]:
    """Each size symbol that has 32 bits, with the graph that declares it."""
    sizes = {str(symbol) for _, _, array in sdfg.arrays_recursive() for symbol in array.free_symbols}
    return [(x, name) for x in sdfg.all_sdfgs_recursive() for name in sizes if x.symbols.get(name) == dace.int32]
