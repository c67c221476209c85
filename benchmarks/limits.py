"""Measures how the cost of planning grows with the job, and what importing costs, for docs/limits.md.

It reports CPU time and the growth of peak memory, so other work on the machine hardly changes the figures.
"""

import argparse
import functools
import json
import linecache
import multiprocessing
import resource
import statistics
import subprocess
import sys
import time
import types
from pathlib import Path

import dace
import numpy as np

import libnodes.bench.suites
from libnodes import blas, change_default, jit
from libnodes.bench.suites import primitives, products, workloads
from libnodes.bench.suites.catalogue import suites
from libnodes.build.settings import settings
from libnodes.planning.extents import dense_strides
from libnodes.transformations.folding import fold

#: The suites whose rows `suite` can turn into graphs.
SUITES = [*(x.name for x in (*products.SUITES, *primitives.SUITES)), "solve", "programs"]
IMPORT = "import time, dace; a = time.process_time(); import libnodes; print(a, time.process_time() - a)"


def function_of(parameters, lines):
    source = f"def job({', '.join(parameters)}):\n" + "".join(f"    {line}\n" for line in lines)
    file, scope = f"<job {hash(source)}>", {"np": np, "__name__": __name__}
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), scope)
    return scope["job"]


def parse(statements, shapes):
    arrays = {name: dace.float32[shape] for name, shape in shapes.items()}
    return dace.program(function_of(arrays, statements)).to_sdfg(*arrays.values(), simplify=False)


def einsum(subscripts, sizes):
    terms = subscripts.partition("->")[0].split(",")
    shapes = {f"x{i}": tuple(sizes[label] for label in term) for i, term in enumerate(terms)}
    return parse([f"return np.einsum({subscripts!r}, {', '.join(shapes)})"], shapes)


def matrices(count):
    return {f"x{i}": (20 + i * 7 % 13, 20 + (i + 1) * 7 % 13) for i in range(count)}


def chain(count):
    """A chain of matrices as one node."""
    return [parse([f"return np.linalg.multi_dot([{', '.join(matrices(count))}])"], matrices(count))]


def matmuls(count):
    """A chain of matrices as one node for each product, which folding joins."""
    lines = [f"y{i} = {'y' if i > 1 else 'x'}{i - 1} @ x{i}" for i in range(1, count)]
    return [parse([*lines, f"return y{count - 1}"], matrices(count))]


def program(count):
    kinds = ["{} @ b", "np.cumsum({}, axis=0)", "np.einsum('ij,kj->ki', {}, b)", "np.sort({}, axis=1)"]
    lines = [f"x{i + 1} = {kinds[i % len(kinds)].format(f'x{i}')}" for i in range(count)]
    return [parse([*lines, f"return x{count}"], {"x0": (40, 40), "b": (40, 40)})]


def suite(name, scale):
    """The graph of each row of a suite, with its sizes scaled. No array is made.

    `scale` multiplies a row's longest or first extent, or in a whole program each extent above 8.
    """
    stored = Path(libnodes.bench.suites.__file__).with_name(f"{name}.json")
    if stored.exists():
        for row in json.loads(stored.read_text()):
            longest = max(row["sizes"], key=row["sizes"].get)
            yield einsum(row["subscripts"], {**row["sizes"], longest: scale * row["sizes"][longest]})
        return
    for row in suites()[name].rows:
        if suites()[name] in products.SUITES:
            m, n, k = map(int, row.split("x"))
            yield einsum("bmk,bkn->bmn", {"b": scale * (100_000 if name == "small" else 1), "m": m, "n": n, "k": k})
        else:
            yield from_row(name, row, scale)


def from_row(name, row, scale):
    if suites()[name] in primitives.SUITES:
        *kind, extents, detail = row.split(":")
        first, *rest = map(int, extents.split("x"))
        shape, axes = (scale * first, *rest), tuple(int(digit) for digit in detail if digit != ".")
        text = {
            "scan": f"return np.cumsum(a, {axes[0]})",
            "select": "return a[a > 0.5].sum()",
            "reduce": f"return np.{''.join(kind)}(a, axis={axes if len(axes) > 1 else axes[0]})",
            "sort": f"return np.{''.join(kind)}(a, axis={axes[0]})",
            "permute": f"return np.transpose(a, {axes}).copy()",
        }
        return parse([text[name]], {"a": shape})
    if name == "solve":
        count, order, columns, *_ = *map(int, row.split("x")), 1
        shapes = {"a": (scale * count, order, order), "b": (scale * count, order, columns)}
        return parse(["return np.linalg.solve(a, b)"], shapes)
    arrays = [placeholder([scale * n if n > 8 else n for n in shape], dtype) for dtype, shape in inputs_of(row)]
    return jit(types.FunctionType(getattr(workloads, row).__code__, vars(workloads))).to_sdfg(*arrays)


def placeholder(shape, dtype):
    """A row-major array without memory. Nothing may read it."""
    return np.lib.stride_tricks.as_strided(
        np.empty(1, dtype), shape, [dtype.itemsize * n for n in dense_strides(shape)]
    )


@functools.cache
def inputs_of(row):
    arrays = suites()["programs"].make(row, "cpu", np.dtype(np.float32)).inputs(np.random.default_rng(0))
    return [(array.dtype, array.shape) for array in arrays]


def planned(job, size):
    """The seconds of parsing, of DaCe's simplification, and of folding, choosing, planning and expanding."""
    marks = [time.process_time()]
    graphs = list(job(size))
    for phase in (lambda sdfg: sdfg.simplify(validate=False), lambda sdfg: (fold(sdfg), sdfg.expand_library_nodes())):
        marks.append(time.process_time())
        for sdfg in graphs:
            phase(sdfg)
    return np.diff([*marks, time.process_time()])


def with_memory(job, size):
    """The times of `planned`, and the MiB by which the process's peak memory grows."""
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return planned(job, size), (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def importing():
    runs = [map(float, subprocess.check_output([sys.executable, "-c", IMPORT]).split()) for _ in range(5)]
    theirs, ours = map(statistics.median, zip(*runs))
    return f"Importing DaCe takes {theirs:.2f} s, and libnodes adds {ours:.2f} s: {ours / theirs:.0%}."


def main():
    jobs = {"chain": (chain, (10, 100, 1000)), "matmuls": (matmuls, (10, 100)), "program": (program, (20, 200))}
    jobs |= {name: (functools.partial(suite, name), (1, 10)) for name in SUITES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"import, {', '.join(jobs)}; by default all")
    parser.add_argument("--implementation", default="auto", metavar="NAME", help="the default of libnodes.blas")
    options = parser.parse_args()
    chosen = options.jobs or ["import", *jobs]
    if unknown := set(chosen) - {"import", *jobs}:
        parser.error(f"there is no job {min(unknown)}; there are: import, {', '.join(jobs)}")
    if "import" in chosen:
        print(importing(), end="\n\n")
    print("| Job | Size | Parse, s | Simplify, s | Plan, s | Peak, MiB |\n|---|--:|--:|--:|--:|--:|")
    with change_default(blas, options.implementation), settings():
        planned(program, 4)  # This triggers all lazy imports.
        for row in suites()["programs"].rows if "programs" in chosen else ():
            inputs_of(row)
        for name in filter(jobs.__contains__, chosen):
            job, sizes = jobs[name]
            for size in sizes:
                # A new process keeps each job from finding what another has cached.
                with multiprocessing.get_context("fork").Pool(1) as pool:
                    seconds, memory = pool.apply(with_memory, (job, size))
                print(f"| {name} | {size} | {' | '.join(f'{x:.2f}' for x in seconds)} | {memory:.0f} |", flush=True)


if __name__ == "__main__":
    main()
