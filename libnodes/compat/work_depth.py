"""Extends DaCe's analysis of work and depth to our nodes. DaCe keeps a symbol for a count that a node cannot give."""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable, Mapping
from typing import Any

import dace
import sympy

from ..ir.formulas import Formula
from ..nodes.attention import Attention
from ..nodes.elementwise import Elementwise
from ..nodes.node import Node
from ..nodes.product import Product
from ..nodes.reduce import Reduce
from ..nodes.scan import Scan
from ..planning import paths
from ..sdfg.printing import parts_of
from ..sdfg.site import Site
from . import hooks

_MODULE = "dace.sdfg.performance_evaluation.work_depth"


class _Table(dict[type, Any]):
    """One of DaCe's tables by node class, extended to answer for each of our nodes."""

    def __init__(self, theirs: Mapping[type, Any], count: Callable[[Site], Any]) -> None:
        super().__init__(theirs)
        self._count = count

    def __missing__(self, kind: type) -> Any:
        if not issubclass(kind, Node):
            raise KeyError(kind)
        return functools.partial(_counted, self._count)


def _counted(count: Callable[[Site], Any], node: Node, symbols: Mapping[str, Any], state: dace.SDFGState) -> Any:
    if (found := count(Site(node, state))) is None:
        raise KeyError(type(node))
    return importlib.import_module(_MODULE).symeval(sympy.sympify(found), symbols)


def _depth(site: Site) -> Any:
    """The depth of a node's work, with each sum computed as a tree."""
    node = site.node
    if isinstance(node, Product):
        contraction = site.problem.contraction
        extents, total = contraction.sizes.extents, int(contraction.alpha != 1) + int(contraction.beta != 0)
        for stage in paths.stages(contraction):
            summed = {label for tensor in stage.inputs for label in tensor.labels} - {*stage.output.labels}
            total += len(stage.inputs) - 1 + _levels(math.prod(extents[label] for label in summed))
        return total
    if isinstance(node, Reduce | Scan):
        traversal = site.problem.traversal
        return _levels(math.prod(traversal.extents[label] for label in traversal.inner))
    if isinstance(node, Attention):  # Two products, a maximum, a subtraction, an exponential and a division.
        work = site.problem.attending
        return _levels(work.extents["d"]) + _depth_of_formula(work.score) + 2 * _levels(work.extents["j"]) + 5
    return _depth_of_formula(node.formula) if isinstance(node, Elementwise) else None


def _depth_of_formula(formula: Formula) -> int:
    depths: dict[int, int] = {}
    for part in parts_of(formula):
        depths[id(part)] = max((1 + depths[id(x)] for x in getattr(part, "arguments", ())), default=0)
    return depths[id(formula)]


def _levels(terms: Any) -> Any:
    return sympy.log(sympy.Max(1, terms), 2)


@hooks.after_import(_MODULE)
def _install() -> None:
    module: Any = importlib.import_module(_MODULE)
    module.LIBNODES_TO_WORK = _Table(module.LIBNODES_TO_WORK, lambda site: site.node.flops(site))
    module.LIBNODES_TO_DEPTH = _Table(module.LIBNODES_TO_DEPTH, _depth)
