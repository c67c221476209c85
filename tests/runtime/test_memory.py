"""Running out of memory raises, and a program that stops early frees what it has taken."""

import dace
import numpy as np
import pytest
from support.graphs import K, M, N, graph_of
from support.processes import bytes_in_use

from libnodes import blas, jit, linalg


def test_every_kind_of_scratch_space_can_run_out(target, thorough):
    """Strides of zero make operands that cost nothing, and whose scratch space no machine has."""
    name, on_gpu = target
    xp, sdfg = pytest.importorskip("cupy") if on_gpu else np, dace.SDFG("greedy")
    nodes = {"P": (blas.Einsum("network", "ij,jk,ki->", path=[(0, 1), (0, 1)]), ["_x", "_y", "_z"], (1,))}
    if name in linalg.expansions() and (thorough or name == "pure"):  # The others take seconds to build.
        nodes["I"] = linalg.Inv("inverse"), ["_a"], None
    for symbol, (node, connectors, shape) in nodes.items():
        square = (dace.symbol(symbol),) * 2
        part = graph_of(node, dict.fromkeys(connectors, ("a", square)), {"_c": ("c", shape or square)}, name=node.name)
        node.implementation = name
        state = sdfg.add_state_after(sdfg.nodes()[-1]) if sdfg.nodes() else sdfg.add_state()
        nested = state.add_nested_sdfg(part, {"a"}, {"c"})
        for inner, array in part.arrays.items():
            array.strides = [0] * len(array.shape)
            array.storage = dace.StorageType.GPU_Global if on_gpu else array.storage
            sdfg.add_datadesc(inner + symbol, array.clone())
        state.add_edge(state.add_read(f"a{symbol}"), None, nested, "a", sdfg.make_array_memlet(f"a{symbol}"))
        state.add_edge(nested, "c", state.add_write(f"c{symbol}"), None, sdfg.make_array_memlet(f"c{symbol}"))
    binary, sizes = sdfg.compile(), dict.fromkeys(nodes, 1)
    arrays = {name: xp.full(1, 2.0) for name, array in sdfg.arrays.items() if not array.transient}
    for symbol in nodes:
        with pytest.raises(MemoryError, match="out of memory"):
            binary(**arrays, **{**sizes, symbol: 1 << 25})
    binary(**arrays, **sizes)
    assert [float(arrays[name][0]) for name in ("aP", "cP")] == [2, 8]


def test_a_program_that_returns_early_or_fails_frees_its_temporaries(xp):
    @jit
    def program(a: dace.float64[N], b: dace.float64[M], c: dace.float64[K], out: dace.float64[1], stop):
        t = np.cumsum(a)
        if stop:
            return
        out[0] = b @ c
        out[0] += t @ t

    a, out = xp.zeros(5 << 20), xp.zeros(1)

    def leave_early():
        program(a, a[:2], a[:2], out, 1)
        with pytest.raises(ValueError, match="must match"):
            program(a, a[:2], a[:3], out, 0)

    leave_early()
    before = bytes_in_use(xp)
    for _ in range(1 if xp is np else 10):
        leave_early()
    assert bytes_in_use(xp) - before < a.nbytes // (2 if xp is np else 1)
    program(a[:3] + 1, a[:2] + 1, a[:2] + 3, out, 0)
    assert out[0] == 6 + 1 + 4 + 9
