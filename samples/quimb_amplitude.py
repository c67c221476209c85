"""An amplitude of a random circuit in quimb, with its own contractions and with ours. It needs `pip install quimb`."""

import sys
import time

import numpy as np

try:
    import quimb.tensor as qtn
except ImportError:
    print("quimb was not found; install it with `pip install quimb`", file=sys.stderr)
    sys.exit(3)

SIDE, DEPTH = 5, 10

rng, grid = np.random.default_rng(0), np.arange(SIDE * SIDE).reshape(SIDE, SIDE)
circuit = qtn.Circuit(grid.size)
for layer in range(DEPTH):
    for qubit in range(grid.size):
        circuit.apply_gate("U3", *rng.uniform(0, 2 * np.pi, 3), qubit)
    lines = (grid if layer % 2 else grid.T)[layer // 2 % 2 :]
    for upper, lower in zip(lines[0::2], lines[1::2]):
        for pair in zip(upper.tolist(), lower.tolist()):
            circuit.apply_gate("CZ", *pair)

network = circuit.amplitude_tn("0" * grid.size, simplify_sequence="R")
tree = network.contraction_tree(optimize="greedy", output_inds=())


def timed(backend):
    time.sleep(0.2)  # Wait until the previous backend's threads have stopped spinning.
    start = time.perf_counter()
    amplitude = network.contract(all, output_inds=(), optimize=tree, backend=backend)
    return time.perf_counter() - start, complex(amplitude)


turns = [[timed("numpy"), timed("libnodes")] for _ in range(5)]
(their_time, theirs), (our_time, ours) = (min(side, key=lambda turn: turn[0]) for side in zip(*turns))
assert abs(ours - theirs) < 1e-10 * abs(theirs)
print(f"NumPy:    {theirs:.10e} in {their_time * 1e3:.1f} ms")
print(f"libnodes: {ours:.10e} in {our_time * 1e3:.1f} ms")
