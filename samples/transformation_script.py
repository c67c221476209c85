"""Takes a graph that DaCe made by itself: lifts it, explains it, pins a node and checks the environments."""

import dace
import numpy as np

from libnodes import blas, change_default, explain, lift, used_environments
from libnodes.testing import assert_used_environment

BATCH = dace.symbol("BATCH")


@dace.program
def perceptron(x: dace.float32[BATCH, 256], hidden: dace.float32[256, 128], output: dace.float32[128]):
    return np.maximum(x @ hidden, 0) @ output


def main():
    sdfg = perceptron.to_sdfg()
    print(f"Lifted {lift(sdfg)} of DaCe's nodes.")

    # Keep the small last product as maps, where DaCe's transformations can work on it.
    for node, state in sdfg.all_nodes_recursive():
        if isinstance(node, blas.MatMul) and any(edge.data.data == "output" for edge in state.in_edges(node)):
            node.implementation = "pure"

    with change_default(blas, "OpenBLAS"):
        explanation = explain(sdfg, BATCH=64)
        sdfg.expand_library_nodes()
    print(explanation)
    assert sorted(row.implementation for row in explanation) == ["OpenBLAS", "pure"]
    assert_used_environment(sdfg, "OpenBLAS")

    rng = np.random.default_rng(0)
    arguments = [rng.random(shape, np.float32) for shape in ((64, 256), (256, 128), (128,))]
    np.testing.assert_allclose(sdfg(*arguments, BATCH=64), perceptron.f(*arguments), rtol=1e-5)
    print(f"Equal to NumPy, with the environments {sorted(used_environments(sdfg))}.")


if __name__ == "__main__":
    main()
