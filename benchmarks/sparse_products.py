"""Sparse products under `jit`, as a share of SciPy's or CuPy's time. Each result is checked first.

python benchmarks/sparse_products.py [--gpu] [--implementation NAME] [--dtype TYPE] [ORDER ...]
"""

import argparse
import statistics
import time

import numpy as np
import scipy.sparse

from libnodes import jit, sparse


def banded(order, width):
    offsets = range(-(width // 2), width // 2 + 1)
    return scipy.sparse.diags([np.full(order - abs(k), 1 / (width + abs(k))) for k in offsets], offsets, format="csr")


def power_law(order):
    """About ten entries in a row, at random columns. Most rows have fewer than five, and a few have thousands."""
    random = np.random.default_rng(0)
    lengths = np.minimum(order, 1 + (3 * random.pareto(1.3, order)).astype(int))
    arrays = np.repeat(1 / lengths, lengths), random.integers(0, order, lengths.sum()), np.cumsum([0, *lengths])
    matrix = scipy.sparse.csr_matrix(arrays, (order, order))
    matrix.sum_duplicates()
    return matrix


def ten_steps(a, x):
    x = x.copy()
    for _ in range(10):
        x[:] = a @ x
    return x


PATTERNS = {"3 diagonals": lambda n: banded(n, 3), "11 diagonals": lambda n: banded(n, 11), "power law": power_law}
#: Each product with the shape of its dense operand, in which -1 stands for the matrix's order.
PRODUCTS = {
    "A @ x": (lambda a, x: a @ x, (-1,)),
    "A.T @ x": (lambda a, x: a.T @ x, (-1,)),
    "A @ X": (lambda a, x: a @ x, (-1, 8)),
    "A.T @ X": (lambda a, x: a.T @ x, (-1, 8)),
    "X @ A": (lambda a, x: x @ a, (8, -1)),
    "X @ A.T": (lambda a, x: x @ a.T, (8, -1)),
    "10 steps": (ten_steps, (-1,)),
}


def share(ours, theirs, arguments, wait):
    """Our median time divided by the peer's, over alternating rounds."""
    times = {ours: [], theirs: []}
    for _ in range(3):
        for function, found in times.items():
            end = time.perf_counter() + 0.015
            while (start := time.perf_counter()) < end:
                function(*arguments)
                wait()
                found.append(time.perf_counter() - start)
    return statistics.median(times[ours]) / statistics.median(times[theirs])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("orders", type=int, nargs="*", default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--implementation", default="auto")
    parser.add_argument("--dtype", default="float64")
    options = parser.parse_args()
    xp, module, wait = np, scipy.sparse, lambda: None
    if options.gpu:
        import cupy as xp
        import cupyx.scipy.sparse as module

        wait = xp.cuda.Device().synchronize
    sparse.default_implementation = options.implementation
    compiled = {function: jit(function) for function, _ in PRODUCTS.values()}
    print("| Pattern | Order |", " | ".join(f"`{name}`" for name in PRODUCTS), "|")
    for order in options.orders:
        for name, make in PATTERNS.items():
            matrix, shares = module.csr_matrix(make(order).astype(options.dtype)), []
            for function, shape in PRODUCTS.values():
                dense = np.random.default_rng(1).random([order if n < 0 else n for n in shape]).astype(options.dtype)
                arguments = matrix, xp.asarray(dense)
                assert xp.allclose(compiled[function](*arguments), function(*arguments), rtol=1e-3)
                shares.append(f"{share(compiled[function], function, arguments, wait):.2f}")
            print(f"| {name} | {order:,} |", " | ".join(shares), "|", flush=True)


if __name__ == "__main__":
    main()
