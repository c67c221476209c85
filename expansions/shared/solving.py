"""What the expansions of `linalg` share: the C++ for a node's Systems, and what counts as small."""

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
_BLOCKED_ORDER = 2048  # Beyond it a LAPACK, which overlaps its panels with its products, can use more cores.


def is_small(systems: Systems | Decomposition) -> Condition:
    """Whether our own kernels work on several of the matrices at once."""
    if isinstance(systems, Decomposition):
        return dense.is_small(systems)
    return all_of([at_least(_SMALL_ORDER, systems.order), at_least(_FEW_COLUMNS, systems.columns)])


def is_ours(systems: Systems | Decomposition, lapack: Expansion) -> Condition:
    """Whether our own kernels should be ahead of this library. On real systems they beat OpenBLAS for longer."""
    if isinstance(systems, Systems) and systems.dtype.kind == "f" and has_a_pool(lapack):
        return at_least(_BLOCKED_ORDER, systems.order)
    if isinstance(systems, Decomposition) and lapack.memory == "gpu":
        return dense.suits_gpu_threads(systems)
    if isinstance(systems, Systems) and systems.method == "LU" and lapack.memory == "gpu":
        has_few_columns = any_of(at_least(most, systems.columns) for most in (_FEW_COLUMNS, systems.order))
        return all_of([at_least(_GPU_BLOCKED_ORDER, systems.order), has_few_columns])
    return is_small(systems)


def has_a_pool(expansion: Expansion) -> bool:
    return any(environment.has_own_threads for environment in expansion.environments)


def deciding_at_run_time(lapack: Expansion, site: Site) -> dict[str, Expansion]:
    """The variants of a LAPACK: one with `leaves_small`, if only a run can tell whether the matrices are small."""
    is_known = isinstance(is_ours(site.problem.traversal, lapack), bool)
    return {} if is_known else {_EITHER[lapack.memory]: lapack.varied(leaves_small=True)}


def for_small_matrices(own: Expansion, site: Site, leader: Expansion, how: str) -> tuple[Expansion, str] | None:
    """The bid of our own kernels against a LAPACK."""
    systems = site.problem.traversal
    if is_ours(systems, leader) is True:
        if isinstance(systems, Decomposition) or is_small(systems) is True:
            return own, f"the matrices are small, so our own kernels work on several at once {how}"
        return own, f"at this order our own blocked kernels are quicker than those of {leader.name}"
    if either := leader.variants(site).get(_EITHER[own.memory]):
        return either, f"{leader.name} for large matrices, and our own kernels for those that turn out small"
    return None


def native_call(systems: Systems) -> str:
    return f"{_native(systems)}({JOB})"


def native_kernel(systems: Systems) -> str:
    """The declaration of what that calls."""
    return f"bool {_native(systems)}(const {_host_type(systems)}&)"


def _native(systems: Systems) -> str:
    known = systems.order if is_fixed(systems.order) and systems.order <= _UNROLLED_ORDER else 0
    return f"libnodes::native::factorise<{known}>"


def _host_type(systems: Systems) -> str:
    types = ", ".join(cpp_type(tensor.dtype) for tensor in systems.tensors)
    return f"libnodes::native::Systems<libnodes::native::Task::{task(systems)}, {types}>"


def scratch_bytes(systems: Systems) -> Extent:
    """For each matrix that is being worked on."""
    return systems.order * (systems.order + systems.columns + 1) * systems.dtype.itemsize


def raising(site: Site) -> str:
    """A statement that makes the program raise the node's LinAlgError."""
    message = cpp_literal(f"{site.where}: {site.problem.traversal.failure}")
    return f'libnodes::fail(__state, "LinAlgError", "%s", {message});'


def task(systems: Systems) -> str:
    return "cholesky" if systems.method == "Cholesky" else "solve" if systems.sides else "invert"


def fields(systems: Systems) -> str:
    """The initialiser of a Systems, on the host or for a GPU."""
    found = [nest(systems.outer_loops()), cpp_index(systems.order), cpp_index(systems.columns)]
    for tensor in systems.tensors:
        strides = ", ".join(cpp_index(tensor.strides.get(label, 0)) for label in systems.inner)
        found.append(f"{{{pointer(tensor)}, {strides}}}")
    return f"{{{', '.join(found)}}}"


def checked(site: Site, job: str, call: str) -> str:
    """The node's code. `job` declares JOB; `call` works on it, and says whether it succeeded."""
    return guarded(f"{job}\nif (!({call})) {raising(site)}", site.where)


def solving(site: Site, call: str) -> str:
    """The node's code on the host, where JOB is a libnodes::native::Systems."""
    systems: Systems = site.problem.traversal
    return checked(site, f"const {_host_type(systems)} {JOB}{fields(systems)};", call)
