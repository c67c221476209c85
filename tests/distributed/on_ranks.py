"""What test_distributed.py runs on each rank. The arguments name the checks; with none, all run."""

import contextlib
import io
import itertools
import os
import pathlib
import pickle
import runpy
import sys

import dace
import numpy as np
from mpi4py import MPI

from libnodes import blas, change_default, distributed, used_environments
from libnodes.distributed import Grid, Program, descriptor, from_function, from_npy, gemm, scatter, zeros

WORLD = MPI.COMM_WORLD
IS_LAST = WORLD.rank == WORLD.size - 1
TYPES = ("float64", "float32", "complex64", "complex128")
rng = np.random.default_rng(0)  # The same on all ranks.


def whole(shape, dtype="float64"):
    """Small integers, so that every result is exact."""
    real, imaginary = rng.integers(-4, 5, (2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def spread(grid, array, block=2, transposed=False):
    stored = array.T if transposed else array
    matrix = from_function(grid, lambda i, j: stored[i, j], stored.shape, array.dtype, block=block)
    return matrix.T if transposed else matrix


def same(matrix, array):
    assert (matrix.shape, matrix.dtype) == (array.shape, array.dtype), (matrix, array.shape, array.dtype)
    np.testing.assert_array_equal(matrix.local, array[np.ix_(*matrix.indices)], strict=True)


@contextlib.contextmanager
def raises(kind, text):
    try:
        yield
    except kind as error:
        assert text in str(error), repr(error)
    else:
        raise AssertionError(f"rank {WORLD.rank} did not raise {kind.__name__}")


def on_last(bad, good):
    return bad if IS_LAST else good


def check_layout(grid):
    assert grid.shape == {1: (1, 1), 2: (1, 2), 4: (2, 2)}[grid.size]
    for shape, block in [((7, 10), (2, 3)), ((3, 2), (2**40, 5)), ((0, 4), (1, 1))]:
        matrix = zeros(grid, shape, block=block)
        for found, n, size, position, ranks in zip(matrix.indices, shape, block, grid.position, grid.shape):
            assert found.tolist() == [i for i in range(n) if i // size % ranks == position]
        same(matrix, np.zeros(shape))


def check_making_and_gathering(grid):
    for number, (shape, dtype, order) in enumerate(
        [((7, 10), ">f8", "C"), ((700, 400), "complex64", "F"), ((1, 1), "float32", "C"), ((0, 3), "float64", "C")]
    ):
        array, path, root = whole(shape, dtype), f"{number}.npy", number % grid.size
        if grid.rank == 0:
            np.save(path, np.asarray(array, order=order))
        WORLD.Barrier()
        native = array.astype(array.dtype.newbyteorder("="))
        same(from_npy(grid, path, block=(3, 2)), native)
        same(from_npy(grid, path, "complex128"), native.astype("complex128"))
        same(spread(grid, array), native)
        same(matrix := scatter(grid, array if grid.rank == root else None, root=root, block=(2, 3)), native)
        np.testing.assert_array_equal(matrix.gather(), native, strict=True)
        np.testing.assert_array_equal(matrix.T.gather(root), native.T if grid.rank == root else None, strict=True)
    same(from_function(grid, lambda i, j: 2, (3, 3)), np.full((3, 3), 2.0))
    same(scatter(grid, [[1, 2]], "float32"), np.array([[1, 2]], "float32"))


def check_products(grid):
    shapes = [(7, 5, 9), (1, 1, 1), (13, 17, 11), (4, 0, 3), (0, 3, 4), (1, 9, 1), (5, 1, 6), (3, 4, 0), (150, 70, 33)]
    blocks = itertools.cycle([2, (3, 1), 64, (2, 5), 4])
    turns = itertools.cycle(itertools.product([False, True], repeat=3))
    for dtype, (m, k, n) in itertools.product(TYPES, shapes):
        x, y, z = arrays = [whole(shape, dtype) for shape in ((m, k), (k, n), (m, n))]
        a, b, c = (spread(grid, array, next(blocks), turn) for array, turn in zip(arrays, next(turns)))
        alpha, beta = (2 - 1j, 0.5j) if x.dtype.kind == "c" else (-2, 0.5)
        assert gemm(a, b, c, alpha=alpha, beta=beta) is c
        same(c, alpha * (x @ y) + beta * z)
        c.local[...] = np.nan
        same(gemm(a, b, c), x @ y)
        same(a, x), same(b, y)
    x, y = whole((6, 5), "complex64"), whole((6, 4))
    a, b = spread(grid, x), spread(grid, y)
    with change_default(blas, "OpenBLAS", strict=True):
        same(a.conj().T @ b, x.conj().T @ y)
    same(gemm(b.T, b, alpha=1j), 1j * y.T @ y)
    same(gemm(b.T, b, zeros(grid, (4, 4), "float32")), (y.T @ y).astype("float32"))


def check_other_grids(grid):
    x, y = whole((9, 7)), whole((7, 8))
    with Grid(shape=(grid.size, 1)) as tall:
        same((a := spread(tall, x)) @ spread(tall, y), x @ y)
    with raises(ValueError, "closed"):
        a.T @ a
    half = WORLD.Split(WORLD.rank % 2, -WORLD.rank)
    with Grid(half) as part:
        x = x + WORLD.rank % 2
        same(spread(part, x) @ spread(part, y), x @ y)


def check_overlap(grid):
    x = whole((9, 9))
    a = before = spread(grid, x)
    a @= a
    same(before, x @ x)
    a = spread(grid, x)
    same(gemm(a, a.T, a.T, beta=3), x @ x.T + 3 * x.T)


def graph(dtype=dace.float64):
    """D = alpha * A.T @ B.T + 2 * C, with a product of ordinary arrays beside it."""
    sdfg = dace.SDFG("by_hand")
    m, n, k = (dace.symbol(name) for name in "MNK")
    for name, shape in zip("ABCD", [(k, m), (n, k), (m, n), (m, n)]):
        sdfg.add_datadesc(name, descriptor(shape, dtype))
    for name in "xy":
        sdfg.add_array(name, (2, 2), dtype)
    state = sdfg.add_state()
    nodes = blas.Gemm("spread", transA=True, transB=True, alpha="alpha", beta=2), blas.Gemm("ordinary")
    for node, inputs, output in zip(nodes, ["ABC", "xx"], "Dy"):
        for name, connector in zip(inputs, ["_a", "_b", "_c"]):
            state.add_edge(state.add_read(name), None, node, connector, sdfg.make_array_memlet(name))
        state.add_edge(node, "_c", state.add_write(output), None, sdfg.make_array_memlet(output))
    return sdfg


def check_a_gemm_placed_by_hand(grid):
    sdfg = dace.SDFG.from_json(graph().to_json())
    assert "ScaLAPACK" in used_environments(sdfg)
    program, small = Program(grid, sdfg), {"x": whole((2, 2)) + grid.rank, "y": np.empty((2, 2))}
    for m, n, k, turn in [(1, 2, 0, False), (7, 5, 9, False), (6, 6, 3, True)]:
        x, y, z = whole((k, m)), whole((n, k)), whole((m, n))
        given = {"A": spread(grid, x, transposed=turn), "B": spread(grid, y), "C": spread(grid, z, 3, turn)}
        given |= {"D": spread(grid, np.full((m, n), np.nan), 4), "alpha": 0.5, **small}
        program(**given)
        same(given["D"], 0.5 * x.T @ y.T + 2 * z)
        np.testing.assert_array_equal(small["y"], small["x"] @ small["x"])
    for name, bad, kind, text in [
        ("A", x, TypeError, "A must be a distributed matrix"),
        ("A", given["B"], ValueError, "shape"),
        ("A", given["A"].astype("float32"), TypeError, "float32"),
        ("x", np.ones(3), ValueError, "argument x"),
        ("x", given["A"], TypeError, "does not declare"),
    ]:
        with raises(kind, text):
            program(**{**given, name: on_last(bad, given[name])})
    program(**{**given, "D": given["C"].T})
    same(given["C"].T, 0.5 * x.T @ y.T + 2 * z)
    with raises(TypeError, "expected an SDFG"):
        Program(grid, on_last(None, sdfg))


def check_a_fault_on_one_rank_raises_on_all(grid):
    class Private(KeyError):
        pass

    def failing(i, j):
        raise Private("no such entry")

    x = whole((4, 4))
    a, b, wide = spread(grid, x), spread(grid, x), zeros(grid, (5, 5))
    with Grid() as other, raises(ValueError, "another grid"):
        a @ on_last(zeros(other, (4, 4)), b)
    for kind, text, call in [
        (ValueError, "does not fit", lambda: Grid(shape=on_last((3, 1), None))),
        (ValueError, "do not fit", lambda: a @ on_last(wide, b)),
        (ValueError, "two axes", lambda: scatter(grid, None)),
        (TypeError, "not ndarray", lambda: a @ on_last(x, b)),
        (TypeError, "not ndarray", lambda: on_last(x, a) @ b),
        (TypeError, "alpha must be a number", lambda: gemm(a, b, alpha=on_last("2", 2))),
        (TypeError, "cannot be written", lambda: gemm(a, b, b, alpha=on_last(1j, 2))),
        (ValueError, "not given", lambda: gemm(a, b, beta=on_last(1, 0))),
        (ValueError, "out has the shape", lambda: gemm(a, b, on_last(wide, b))),
        (ValueError, "block must be", lambda: zeros(grid, (4, 4), block=on_last(0, 2))),
        (TypeError, "shape must be", lambda: zeros(grid, on_last((4, 1.5), (4, 4)))),
        (TypeError, "int32", lambda: zeros(grid, (4, 4), on_last("int32", "float32"))),
        (OverflowError, "32-bit", lambda: zeros(grid, on_last((2**20, 2**20), (4, 4)))),
        (KeyError, "no such entry", lambda: from_function(grid, on_last(failing, np.add), (4, 4), block=1)),
        (TypeError, "complex", lambda: from_function(grid, lambda i, j: on_last(1j, 1), (4, 4), block=1)),
        (FileNotFoundError, "absent.npy", lambda: from_npy(grid, "absent.npy")),
        (ValueError, ".npy file", lambda: from_npy(grid, __file__)),
        (ValueError, "root must be", lambda: a.gather(on_last(-1, 0))),
        (TypeError, "gather()", lambda: np.asarray(a)),
        (TypeError, "pickled", lambda: pickle.dumps(a)),
    ]:
        with raises(kind, text):
            call()
    for call in [
        lambda: zeros(grid, (4, on_last(5, 4))),
        lambda: gemm(a, b, alpha=on_last(1, 2)),
        lambda: a @ on_last(a, b),
        lambda: a @ on_last(b.T, b),
        lambda: scatter(grid, x, root=on_last(1, 0)),
        lambda: on_last(a.conj(), a) @ b,
        lambda: on_last(a.copy(), a).gather(),
        lambda: a.gather() if IS_LAST else a @ b,
    ] * (grid.size > 1):
        with raises(ValueError, "all ranks must do the same"):
            call()
    same(a @ b, x @ x)


def check_the_sample(grid):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(str(pathlib.Path(__file__).parents[2] / "samples" / "distributed_gemm.py"), run_name="__main__")
    assert ("equal to NumPy" in output.getvalue()) == (grid.rank == 0)


def note_builds():
    """Each build adds a line to a file, and must have the environment."""
    from libnodes.build import binaries

    def noted(sdfg, slots, on_stream, folder, title, compile_=binaries._compile):
        assert "ScaLAPACK" in used_environments(sdfg)
        with open("builds", "a") as file:
            print(title, file=file)
        return compile_(sdfg, slots, on_stream, folder, title)

    binaries._compile = noted


if __name__ == "__main__":
    note_builds()
    world = distributed.Grid()
    for name in sys.argv[1:] or [name for name in dir() if name.startswith("check_")]:
        globals()[name](world)
        if world.rank == 0:
            os.write(1, f"{name}\n".encode())
