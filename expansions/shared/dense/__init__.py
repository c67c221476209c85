"""What the expansions of a Decomposition share: calls of the headers in this folder, and the limits of small sizes."""

from __future__ import annotations

import dataclasses
from pathlib import Path

import numpy as np

from libnodes.extend import Site, cpp, cpp_index, cpp_literal
from libnodes.extend.cpp import guarded, pointer
from libnodes.extend.extents import Condition, Extent, all_of, any_of, at_least, is_fixed
from libnodes.extend.problems import Decomposition, Det, Eigh, Qr, Substitution, Svd

FOLDER = Path(__file__).parent
PORTABLE_HEADERS = [FOLDER / f"{name}.h" for name in ("numbers", "qr", "iteration", "eigh", "svd", "lu", "operands")]
HOST_HEADERS = [str(path) for path in (cpp.HEADERS / "pages.h", *PORTABLE_HEADERS, FOLDER / "host.h")]

JOB = "__ln_job"
_NAMESPACE = "libnodes::dense"
_ENUMERATIONS = {"basis": "Basis", "lower": "Triangle", "upper": "Triangle", "exchanges": "Exchanges"}
_UNROLLED_SIDE, _SMALL_MATRIX, _FULL_LANES = 4, 2048, 4
# The most elements that a matrix may have if the cache is to hold one matrix for each SIMD lane.
_IN_LANES = {"f": 96 * 96, "c": 64 * 64}
# One call of a GPU library takes about as long as one GPU thread needs for a matrix of order 12.
_STEPS_OF_A_CALL, _LARGEST_FOR_A_THREAD = 12**3, 64 * 64
# A batched routine takes as long as one GPU thread needs at order 8. Above order 16 it wins on a batch of any length.
_STEPS_OF_A_BATCH, _LARGEST_BESIDE_A_BATCH = 8**3, 16


def is_small(work: Decomposition) -> Condition:
    """Whether our own kernels should be ahead of LAPACK on the host."""
    is_tiny = all_of(at_least(_SMALL_MATRIX, size) for size in _sizes(work))
    if isinstance(work.method, Substitution):  # A library uses the triangular matrix in place, where we copy it.
        return is_tiny
    fits_in_lanes = all_of(at_least(_IN_LANES[work.dtype.kind], size) for size in _sizes(work))
    return any_of([is_tiny, all_of([fits_in_lanes, at_least(work.count, _FULL_LANES)])])


def suits_gpu_threads(work: Decomposition) -> Condition:
    """Whether one GPU thread for each matrix should beat a library.

    The threads need about the time of one matrix for the whole batch. A library takes the matrices one after another,
    unless it has a batched routine; our threads then win only on a long batch.
    """
    steps = [size * side for size in _sizes(work) for side in (work.rows, work.columns)]
    is_quick = [at_least(_STEPS_OF_A_CALL * work.count, count) for count in steps]
    if _has_batched_routine(work):
        is_quick = [any_of(at_least(most, steps[0]) for most in (_STEPS_OF_A_BATCH, work.count))]
        is_quick.append(at_least(_LARGEST_BESIDE_A_BATCH, work.rows))
    return all_of([*is_quick, *(at_least(_LARGEST_FOR_A_THREAD, size) for size in _sizes(work))])


def _has_batched_routine(work: Decomposition) -> bool:
    return isinstance(work.method, Eigh | Det)


def _sizes(work: Decomposition) -> list[Extent]:
    """Return the numbers of elements in the decomposition's large operands."""
    is_complete = getattr(work.method, "basis", None) == "complete"
    sizes = [work.rows * work.columns]
    sizes += [work.rows**2] * (is_complete or isinstance(work.method, Substitution))
    return sizes + [work.columns**2] * (is_complete and isinstance(work.method, Svd))


def workspace_size(work: Decomposition) -> Extent:
    """Return an upper bound on the elements in one problem's workspace.

    The bound avoids `min`, since DaCe would have to allocate by that expression.
    """
    m, n = work.rows, work.columns
    match work.method:
        case Svd("complete"):
            matrices = m * n + m * m + n * n
        case Svd(basis):
            matrices = (2 if basis == "none" else 3) * m * n
        case Qr("reduced"):
            matrices = 2 * m * n
        case Qr("complete") | Substitution():
            matrices = m * n + m * m
        case _:
            matrices = m * n
    return matrices + 4 * (m + n) + 2


def kernel(work: Decomposition, unrolls: bool = False) -> str:
    """Return the C++ type of the Kernel. With `unrolls`, small fixed sizes become template arguments."""
    options = [
        f"{_NAMESPACE}::{_ENUMERATIONS[name]}::{value}" if name in _ENUMERATIONS else str(value).lower()
        for name, value in dataclasses.asdict(work.method).items()
    ]
    method = f"{_NAMESPACE}::{type(work.method).__name__}" + (f"<{', '.join(options)}>" if options else "")
    sizes = work.rows, work.columns
    is_known = unrolls and all(is_fixed(size) and 0 < size <= _UNROLLED_SIDE for size in sizes)
    types = [_element(operand.dtype) if operand else "void" for operand in (*work.operands, None, None)[:4]]
    return f"{_NAMESPACE}::Kernel<{', '.join([method, *map(str, sizes if is_known else (0, 0)), *types])}>"


def _element(dtype: np.dtype) -> str:
    if dtype.kind == "c":
        return f"{_NAMESPACE}::Complex<{_element(np.finfo(dtype).dtype)}>"
    return {"bool": "bool", "float32": "float", "float64": "double"}.get(dtype.name, f"std::{dtype.name}_t")


def problem(work: Decomposition) -> str:
    """Return the C++ initialiser of a Problem."""
    operands = [
        f"{{{pointer(x) or 'nullptr'}, {', '.join(cpp_index(x.strides.get(label, 0)) for label in work.inner)}, "
        f"{str(x.conjugate).lower()}}}"
        for x in work.tensors
    ]
    return f"{{{cpp_index(work.rows)}, {cpp_index(work.columns)}, {{{', '.join(operands)}}}}}"


def axes(work: Decomposition) -> list[str]:
    """Return the C++ initialiser of each Axis of the batch. There is at least one axis."""
    loops = work.outer_loops()
    return [f"{{{cpp_index(x.extent)}, {{{', '.join(map(cpp_index, x.strides))}}}}}" for x in loops] or ["{1, {}}"]


def raising(site: Site) -> str:
    """Return the statement that makes the program raise the node's exception."""
    error, message = site.problem.traversal.failure
    return f'libnodes::fail(__state, "{error.__name__}", "%s", {cpp_literal(f"{site.where}: {message}")});'


def checked(site: Site, call: str) -> str:
    """Return the node's code. `call` is a C++ expression on JOB that is true on success."""
    work = site.problem.traversal
    job = f"const {_NAMESPACE}::Job {JOB}{{{problem(work)}, {{{', '.join(axes(work))}}}}};"
    return guarded(f"{job}\n" + (f"if (!({call})) {raising(site)}" if work.failure else f"{call};"), site.where)


def native_call(work: Decomposition) -> str:
    return f"{_NAMESPACE}::decompose<{kernel(work, unrolls=True)}>({JOB})"


def native_kernel(work: Decomposition) -> str:
    """Return the declaration of the function that `native_call` calls."""
    return f"bool {_NAMESPACE}::decompose<{kernel(work, unrolls=True)}>(const {_NAMESPACE}::Job&)"


def step(work: Decomposition, how: str | None = None) -> str:
    """Describe the decomposition for `explain`. `how` defaults to the name of our own algorithm."""
    ours = {
        Eigh: "tridiagonal reduction and QR iteration",
        Svd: "bidiagonal reduction and QR iteration",
        Qr: "Householder reflections",
        Substitution: "substitution",
    }
    return f"{how or ours.get(type(work.method), 'LU')} on {work.rows} x {work.columns}, batch of {work.count}"


def routines(work: Decomposition, svd: str) -> str:
    """Return LAPACK's names of the routines that a library runs. `svd` names that library's routine for the SVD."""
    is_complex = work.dtype.kind == "c"
    match work.method:
        case Eigh():
            names = ["heevd" if is_complex else "syevd"]
        case Svd():
            names = [svd]
        case Qr(basis):
            names = ["geqrf", *["ungqr" if is_complex else "orgqr"] * (basis != "none")]
        case method:
            names = ["trsm" if isinstance(method, Substitution) else "getrf"]
    return " and ".join("dz"[is_complex] + name for name in names)
