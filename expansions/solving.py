"""What the expansions of `linalg` on the host share: the C++ for a node's Systems, and what counts as small."""

from __future__ import annotations

from libnodes.extend import Site, cpp_index, cpp_literal, cpp_type
from libnodes.lowering.emitter import guarded, nest, pointer
from libnodes.planning.extents import Condition, Extent, all_of, at_least, is_fixed
from libnodes.planning.systems import Systems

JOB = "__ln_systems"
EITHER = "native if small"  # The variant of a LAPACK that decides at run time.
_SMALL_ORDER, _FEW_COLUMNS, _UNROLLED_ORDER = 32, 64, 8


def is_small(systems: Systems) -> Condition:
    """Whether our own kernels should be ahead of LAPACK."""
    return all_of([at_least(_SMALL_ORDER, systems.order), at_least(_FEW_COLUMNS, systems.columns)])


def native_call(systems: Systems) -> str:
    known = systems.order if is_fixed(systems.order) and systems.order <= _UNROLLED_ORDER else 0
    return f"libnodes::native::factorise<{known}>({JOB})"


def scratch_bytes(systems: Systems) -> Extent:
    """For each matrix that is being worked on."""
    return systems.order * (systems.order + systems.columns + 1) * systems.dtype.itemsize


def raising(site: Site) -> str:
    """A statement that makes the program raise the node's LinAlgError."""
    message = cpp_literal(f"{site.where}: {site.problem.traversal.failure}")
    return f'libnodes::fail(__state, "LinAlgError", "%s", {message});'


def solving(site: Site, call: str) -> str:
    """The node's code. `call` works on a libnodes::native::Systems named JOB, and says whether it succeeded."""
    systems: Systems = site.problem.traversal
    task = "cholesky" if systems.method == "Cholesky" else "solve" if systems.sides else "invert"
    types = ", ".join(cpp_type(tensor.dtype) for tensor in systems.tensors)
    fields = [nest(systems.outer_loops()), cpp_index(systems.order), cpp_index(systems.columns)]
    for tensor in systems.tensors:
        strides = ", ".join(cpp_index(tensor.strides.get(label, 0)) for label in systems.inner)
        fields.append(f"{{{pointer(tensor)}, {strides}}}")
    job = f"const libnodes::native::Systems<libnodes::native::Task::{task}, {types}> {JOB}{{{', '.join(fields)}}};"
    return guarded(f"{job}\nif (!({call})) {raising(site)}", site.where)
