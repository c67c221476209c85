"""What the expansions of `linalg` share: the C++ for a node's Systems, and the sizes at which our kernels win."""

from __future__ import annotations

from libnodes.extend import Expansion, Site, Systems, cpp_index, cpp_literal, cpp_type
from libnodes.extend.cpp import guarded, nest, pointer
from libnodes.extend.extents import Condition, Extent, all_of, any_of, at_least, is_fixed
from libnodes.extend.problems import Decomposition

from . import dense

JOB = "__ln_systems"
_EITHER = {"host": "native if small", "gpu": "CUDA if small"}
_SMALL_ORDER, _FEW_COLUMNS, _UNROLLED_ORDER = 32, 64, 8
_GPU_BLOCKED_ORDER = 1024  # blocked_lu.cuh gives each row one thread of a block.
_BLOCKED_ORDER = 2048  # Above this order LAPACK scales better, since it overlaps its panels with its products.


def is_small(systems: Systems | Decomposition) -> Condition:
    """Whether the matrices are small enough for our kernels that factorise several of them at once."""
    if isinstance(systems, Decomposition):
        return dense.is_small(systems)
    return all_of([at_least(_SMALL_ORDER, systems.order), at_least(_FEW_COLUMNS, systems.columns)])


def prefers_own_kernels(systems: Systems | Decomposition, lapack: Expansion) -> Condition:
    """Whether our own kernels should be faster than `lapack` for matrices of this size.

    On real systems they beat a library with its own thread pool, such as OpenBLAS, up to a much larger order.
    """
    if isinstance(systems, Systems) and systems.dtype.kind == "f" and _has_thread_pool(lapack):
        return at_least(_BLOCKED_ORDER, systems.order)
    if isinstance(systems, Decomposition) and lapack.memory == "gpu":
        return dense.suits_gpu_threads(systems)
    if isinstance(systems, Systems) and systems.method == "LU" and lapack.memory == "gpu":
        has_few_columns = any_of(at_least(most, systems.columns) for most in (_FEW_COLUMNS, systems.order))
        return all_of([at_least(_GPU_BLOCKED_ORDER, systems.order), has_few_columns])
    return is_small(systems)


def _has_thread_pool(expansion: Expansion) -> bool:
    return any(environment.has_own_threads for environment in expansion.environments)


def deciding_at_run_time(lapack: Expansion, site: Site) -> dict[str, Expansion]:
    """Return a LAPACK's variant with `delegates_small`, if the sizes of the matrices are known only at run time."""
    is_known = isinstance(prefers_own_kernels(site.problem.traversal, lapack), bool)
    return {} if is_known else {_EITHER[lapack.memory]: lapack.varied(delegates_small=True)}


def for_small_matrices(own: Expansion, site: Site, leader: Expansion, how: str) -> tuple[Expansion, str] | None:
    """Return the expansion that should replace the LAPACK `leader` for matrices of this size, and the reason."""
    systems = site.problem.traversal
    if prefers_own_kernels(systems, leader) is True:
        if isinstance(systems, Decomposition) or is_small(systems) is True:
            return own, f"the matrices are small, so our own kernels work on several at once {how}"
        return own, f"at this order our own blocked kernels are quicker than those of {leader.name}"
    if either := leader.variants(site).get(_EITHER[own.memory]):
        return either, f"{leader.name} for large matrices, and our own kernels for those that turn out small"
    return None


def native_call(systems: Systems) -> str:
    """Return the C++ expression that runs our host kernel on JOB, and is true on success."""
    return f"{_native(systems)}({JOB})"


def native_kernel(systems: Systems) -> str:
    """Return the declaration of the function that `native_call` calls."""
    return f"bool {_native(systems)}(const {_host_type(systems)}&)"


def _native(systems: Systems) -> str:
    known = systems.order if is_fixed(systems.order) and systems.order <= _UNROLLED_ORDER else 0
    return f"libnodes::native::factorise<{known}>"


def _host_type(systems: Systems) -> str:
    types = ", ".join(cpp_type(tensor.dtype) for tensor in systems.tensors)
    return f"libnodes::native::Systems<libnodes::native::Task::{task(systems)}, {types}>"


def scratch_bytes(systems: Systems) -> Extent:
    """Return the size of the workspace for one matrix."""
    return systems.order * (systems.order + systems.columns + 1) * systems.dtype.itemsize


def raising(site: Site) -> str:
    """Return the C++ statement that makes the program raise the node's LinAlgError."""
    message = cpp_literal(f"{site.where}: {site.problem.traversal.failure}")
    return f'libnodes::fail(__state, "LinAlgError", "%s", {message});'


def task(systems: Systems) -> str:
    """Return the name of the C++ `Task` for these systems."""
    return "cholesky" if systems.method == "Cholesky" else "solve" if systems.sides else "invert"


def fields(systems: Systems) -> str:
    """Return the initialiser of the C++ `Systems`, which has the same fields on the host and on a GPU."""
    found = [nest(systems.outer_loops()), cpp_index(systems.order), cpp_index(systems.columns)]
    for tensor in systems.tensors:
        strides = ", ".join(cpp_index(tensor.strides.get(label, 0)) for label in systems.inner)
        found.append(f"{{{pointer(tensor)}, {strides}}}")
    return f"{{{', '.join(found)}}}"


def checked(site: Site, job: str, call: str) -> str:
    """Return the node's code. `job` declares JOB, and `call` is a C++ expression on JOB that is true on success."""
    return guarded(f"{job}\nif (!({call})) {raising(site)}", site.where)


def solving(site: Site, call: str) -> str:
    """Return the node's host code, in which `call` sees JOB as a libnodes::native::Systems."""
    systems: Systems = site.problem.traversal
    return checked(site, f"const {_host_type(systems)} {JOB}{fields(systems)};", call)
