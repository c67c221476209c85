"""What the expansions of `sparse` share: the C++ for a node's work. jobs.h describes its fields."""

from __future__ import annotations

from pathlib import Path

from libnodes.extend import Site, Strided, cpp, cpp_index, cpp_literal
from libnodes.extend.cpp import guarded, pointer
from libnodes.extend.problems import COLUMN, MALFORMED, ROW, Diagonal, SparseProduct

JOB = "__ln_job"
FOLDER = Path(__file__).parent
#: The headers for host kernels (include them after the host engine's), and the headers for library calls.
ON_HOST = [str(cpp.HEADERS / "pages.h"), str(FOLDER / "jobs.h"), str(FOLDER / "operands.h")]
FOR_LIBRARIES = [str(cpp.FAILURES_HEADER), str(FOLDER / "jobs.h"), str(FOLDER / "remembered.h")]


def tensors(work: SparseProduct | Diagonal) -> list[Strided]:
    """Return the tensors whose types a kernel is instantiated for: output, values, indices and any dense operand."""
    dense = [work.dense] if isinstance(work, SparseProduct) else []
    return [work.output, work.matrix.data, work.matrix.indices, *dense]


def type_names(product: SparseProduct) -> str:
    """Return the template arguments of a GPU routine, such as `float64, float32, int32, float64`."""
    return ", ".join(tensor.dtype.name for tensor in tensors(product))


def raising(site: Site) -> str:
    """Return the statement that makes the program raise the node's ValueError."""
    return f'libnodes::fail(__state, "ValueError", "%s", {cpp_literal(f"{site.where}: {MALFORMED}")});'


def check_step(site: Site) -> str:
    """Describe, for `explain`, the check of the matrix that precedes a library's call."""
    return "check the matrix" + ", once in a run" * site.node.has_fixed_pattern


def checked(site: Site, call: str) -> str:
    """Return the node's code. `call` is a C++ expression on JOB that is true if the matrix was well formed."""
    work = site.problem.work
    arrays = ", ".join(map(_operand, (work.matrix.data, work.matrix.indices, work.matrix.indptr)))
    if isinstance(work, SparseProduct):
        flags = work.matrix.format == "csr", work.conjugate, site.node.has_fixed_pattern
        kind, length = "Product", cpp_index(work.line_length)
        rest = [cpp_index(work.width), _operand(work.dense), *(str(flag).lower() for flag in flags)]
    else:
        kind, length = "Diagonal", f"*({pointer(work.line_length)})" if work.line_length else "INT64_MAX"
        rest = [cpp_index(work.shift), cpp_index(work.length)]
    matrix = f"{{{cpp_index(work.matrix.lines)}, {length}, {cpp_index(work.matrix.entries)}, {arrays}}}"
    job = f"const libnodes::sparse::{kind} {JOB}{{{', '.join([matrix, _operand(work.output), *rest])}}};"
    return guarded(f"{job}\nif (!({call})) {raising(site)}", site.where)


def _operand(tensor: Strided) -> str:
    return f"{{{pointer(tensor)}, {', '.join(cpp_index(tensor.strides.get(label, 0)) for label in (ROW, COLUMN))}}}"
