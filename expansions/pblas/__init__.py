"""PBLAS: products of the block-cyclic matrices of `libnodes.distributed`."""

from __future__ import annotations

from libnodes import blas
from libnodes.extend import Expansion, Site, Tensor, Work, cpp, cpp_literal, cpp_type, register
from libnodes.extend.cpp import guarded
from libnodes.extend.dtypes import BLAS_TYPES
from libnodes.extend.extents import same
from libnodes.extend.graphs import enclosing_maps, is_distributed

from .environment import ScaLAPACK


class PBLAS(Expansion):
    name = "PBLAS"
    environments = [ScaLAPACK]
    dtypes = BLAS_TYPES
    is_distributed = True

    def preference(self) -> tuple[float, str]:
        return 1000, "PBLAS alone can multiply distributed matrices"

    def refusal(self, site: Site) -> str | None:
        """Refuse only ordinary arrays. Any other problem is an error, since no other expansion could run the node."""
        if any(is_distributed(operand.descriptor) for operand in site.operands):
            return None
        return "PBLAS takes only the matrices of libnodes.distributed"

    def work(self, site: Site) -> Work:
        routines = ["geadd"] * (site.problem.contraction.addend is not None) + ["gemm"]
        return Work(tuple(_routine(site, name) for name in routines))

    def code(self, site: Site) -> str:
        with site.naming_the_node():
            _check(site)
        node, contraction = site.node, site.problem.contraction
        ctype = cpp_type(contraction.dtype)
        alpha, beta = (cpp.coefficient(x, f"{ctype}({{}})".format) for x in (node.alpha, node.beta))
        a, b = (_matrix(site, x, transposed) for x, transposed in zip(contraction.inputs, (node.transA, node.transB)))
        addend, output = (_matrix(site, x) for x in (contraction.addend or contraction.output, contraction.output))
        routines = (cpp_literal(f"{_routine(site, name)}_") for name in ("gemm", "geadd"))
        product = f"libnodes::pblas::Product<{ctype}>{{__state, {cpp_literal(site.where)}, {', '.join(routines)}}}"
        return guarded(f"{product}.run({alpha}, {a}, {b}, {beta}, {addend}, {output});", site.where)


def _matrix(site: Site, tensor: Tensor, transposed: bool = False) -> str:
    """Return the C++ initialiser of a libnodes::pblas::Operand."""
    is_stored_transposed = site.problem.operands[tensor.name].arrangement.axes == (1, 0)
    return f"{{{tensor.name}, {str(transposed != is_stored_transposed).lower()}}}"


def _routine(site: Site, name: str) -> str:
    letter = {"f": "s", "d": "d", "F": "c", "D": "z"}.get(site.node.dtype(site).char, "?")
    return f"p{letter}{name}"


def _check(site: Site) -> None:
    if any(enclosing_maps(site.state, site.node)):
        raise ValueError("ranks must reach a distributed product in one order, so it cannot be in a map; use a loop")
    for operand in site.operands:
        if not is_distributed(operand.descriptor):
            raise ValueError(f"{operand.data} is an ordinary array, but other operands are distributed")
        if operand.views or not all(map(same, operand.shape, operand.descriptor.shape)) or any(operand.starts):
            raise ValueError(f"a distributed matrix is used whole, but the operand is {operand.edge.data}")
    for arrangement in (arranged.arrangement for arranged in site.problem.operands.values()):
        if len(arrangement.axes) != 2 or arrangement.flipped or arrangement.conjugate:
            raise ValueError("a graph can transpose a distributed matrix, but not index, reverse or conjugate it")
    if len(dtypes := {str(operand.dtype) for operand in site.operands}) > 1:
        raise TypeError(f"distributed operands must have one type, not {' and '.join(sorted(dtypes))}")


register(blas, PBLAS(), blas.Gemm, blas.MatMul)
