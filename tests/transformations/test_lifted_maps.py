"""DaCe's elementwise maps become formulas."""

import dace
import numpy as np
import pytest
from support.dataflows import kinds
from support.statements import E

from libnodes.folding import FuseElementwise
from libnodes.transformations.maps import lift_maps

N = dace.symbol("N")


@pytest.mark.optimised
def test_a_script_lifts_and_fuses_maps():
    def program(x: dace.float32[N], i: dace.int8[N], A: dace.float64[N, N], y: dace.float64[N], s: dace.float64):
        y[:] = np.exp(x) * (s * 2) + (i + i > 100) * np.maximum(x, 0)
        for j, k in dace.map[1:N, 0:N]:
            with dace.tasklet:
                a << x[N - 1 - k]  # noqa: F821
                b >> A[k, j]  # noqa: F821
                b = a / 3 if j > k else N  # noqa: F821, F841

    sdfg, results = dace.program(program).to_sdfg(simplify=True), []
    for _ in range(2):
        x, A, y = np.float32([-1, 0.5, 2]), np.zeros((3, 3)), np.zeros(3)
        sdfg(x=x, i=np.int8([1, 60, 100]), A=A, y=y, s=1.5, N=3)
        results.append(np.append(A, y))
        FuseElementwise().apply_pass(sdfg, {})
    np.testing.assert_allclose(*results, 1e-6)
    assert kinds(sdfg) == [E] * 3 and not any(isinstance(x, dace.nodes.Tasklet) for x, _ in sdfg.all_nodes_recursive())


@pytest.mark.parametrize(
    ("code", "read", "written", "is_lifted"),
    [
        ("b = a + 1", "x[i]", "y[i]", True),
        ("b = a / 2", "x[i]", "y[i]", False),  # C++ truncates, and NumPy does not.
        ("b = a % 2", "x[i]", "y[i]", False),
        ("b = a < dace.uint32(1)", "x[i]", "y[i]", False),
        ("b = unknown(a)", "x[i]", "y[i]", False),
        ("b = a + 1", "x[i * i]", "y[i]", False),
        ("b = a + 1", "x[i]", "y[0]", False),
        ("b = a + 1", "y[i + 1]", "y[i]", False),
    ],
)
def test_a_map_is_lifted_only_if_its_meaning_is_certain(code, read, written, is_lifted):
    sdfg = dace.SDFG("mapped")
    for name in "xy":
        sdfg.add_array(name, [20], dace.int32)
    edges = {"a": dace.Memlet(read)}, code, {"b": dace.Memlet(written)}
    sdfg.add_state().add_mapped_tasklet("map", {"i": "0:4"}, *edges, external_edges=True)
    assert lift_maps(sdfg) == is_lifted
