"""What the nodes of `blas` share: each reads its edges as one Contraction."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import dace
import numpy as np
import sympy

from ..graph import rewiring
from ..graph.operand import Operand
from ..graph.site import Site
from ..planning import paths
from ..planning.contraction import Coefficient, Contraction, Path, Shape, Sizes
from ..planning.dtypes import ALL_TYPES
from ..planning.extents import Extent, Requirement
from ..planning.subscripts import Subscripts
from ..registry.library import Library
from .arrangement import Arranged, Arrangement
from .node import Node
from .properties import ArrangementsProperty, CoefficientProperty

BLAS = Library("libnodes.blas")


@dataclass(frozen=True)
class ProductProblem:
    contraction: Contraction
    operands: dict[str, Arranged]  # By the names of the contraction's tensors.


class Product(Node):
    """`output = alpha * product + beta * addend`. The addend is an input if there is one, else the output."""

    library = BLAS

    alpha = CoefficientProperty(default=1, desc="Multiplies the product")
    beta = CoefficientProperty(default=0, desc="Multiplies the addend, which is not read if this is zero")
    arrangements = ArrangementsProperty(desc="Transpositions, reversals and conjugations of operands, by connector")

    def subscripts(self, ranks: Sequence[int]) -> Subscripts:
        """What the node computes from factors of these ranks."""
        raise NotImplementedError

    def factors(self, site: Site) -> list[str]:
        """The connectors of the factors, in order."""
        return ["_a", "_b"]

    def ranks(self, position: int, shape: Shape) -> Iterable[int]:
        """The ranks that a factor placed by hand may be read with, the likeliest first."""
        raise NotImplementedError

    def order(self) -> Path | None:
        return None

    def problem(self, site: Site) -> ProductProblem:
        if len(site.outputs) != 1:
            raise ValueError(f"it needs one output, but has {len(site.outputs)}")
        for connector in self.factors(site):
            if connector not in site.inputs:
                raise ValueError(f"nothing is connected to its input {connector}")
        for operand in site.operands:
            if operand.dtype not in ALL_TYPES or operand.descriptor.dtype.veclen != 1:
                raise TypeError(f"products of {operand.descriptor.dtype} are not supported")
        best, errors = None, []
        for factors in self._readings(site):
            try:
                problem = self._problem(site, factors)
                open_ = len(problem.contraction.sizes.requirements)
            except ValueError as error:
                errors.append(error)
                continue
            if best is None or open_ < len(best.contraction.sizes.requirements):
                best = problem
            if not open_:
                break
        if best is None:
            raise errors[0]
        self._check_coefficients(site, best.contraction)
        return best

    def requirements(self, site: Site) -> Iterable[Requirement]:
        return list(site.problem.contraction.sizes.requirements)

    def dtype(self, site: Site) -> np.dtype:
        return np.dtype(site.problem.contraction.dtype)

    def operation(self, site: Site) -> str:
        return str(site.problem.contraction.subscripts)

    def signature(self, site: Site) -> list[tuple[Shape, np.dtype]]:
        contraction = site.problem.contraction
        return [(tensor.shape, tensor.dtype) for tensor in (*contraction.operands, contraction.output)]

    def flops(self, site: Site) -> Extent:
        return paths.flops(site.problem.contraction)

    def declare_reads(self, state: dace.SDFGState) -> None:
        for coefficient in (self.alpha, self.beta):
            for symbol in sympy.sympify(coefficient).free_symbols:
                if symbol.name not in state.symbols_defined_at(self) and symbol.name not in state.sdfg.arrays:
                    state.sdfg.add_symbol(symbol.name, getattr(symbol, "dtype", dace.float64))
        site = Site(self, state)
        with site.naming_the_node():
            addend = self._addend(site)
        if addend and self.beta == 0:
            rewiring.disconnect(site, addend)
        elif not addend and self.beta != 0 and len(site.outputs) == 1:
            rewiring.read_output_too(site, site.operands[-1], "_cin")

    def _addend(self, site: Site) -> Operand | None:
        extra = sorted(set(site.inputs) - set(self.factors(site)))
        if len(extra) > 1 or not set(extra) <= {"_cin", *site.outputs}:
            raise ValueError(f"it has no use for the inputs {', '.join(extra)}")
        return site.inputs[extra[0]] if extra else None

    def _readings(self, site: Site) -> Iterator[tuple[Arranged, ...]]:
        """A memlet such as A[i, 0:M, 0:K] has an axis of extent 1 that may or may not be meant as one."""
        options = []
        for position, connector in enumerate(self.factors(site)):
            operand = site.inputs[connector]
            known = self.arrangements.get(connector)
            found = [known] if known else [Arrangement(tuple(range(r))) for r in self.ranks(position, operand.shape)]
            options.append([Arranged(operand, arrangement) for arrangement in found])
        return itertools.islice(itertools.product(*options), 64)

    def _problem(self, site: Site, factors: Sequence[Arranged]) -> ProductProblem:
        subscripts = self.subscripts([len(factor.shape) for factor in factors])
        ((connector, written),) = site.outputs.items()
        shape = Sizes(subscripts, [factor.shape for factor in factors]).shape
        output = Arranged(written, self.arrangements.get(connector) or Arrangement.plain(shape))
        labelled = [*zip(factors, subscripts.inputs), (output, subscripts.output)]
        read = [factor.operand for factor in factors]
        addend = self._addend(site) if self.beta != 0 else None
        is_in_place = addend is None or _is_same_memory(addend, written)
        if addend:
            alike = addend.shape == written.shape
            rank = min(len(addend.shape), len(shape))
            arranged = Arranged(addend, output.arrangement if alike else Arrangement(tuple(range(rank))))
            labelled.append((arranged, subscripts.output[len(shape) - len(arranged.shape) :]))
            read += [] if is_in_place else [addend]
        tensors = [arranged.tensor(labels) for arranged, labels in labelled]
        contraction = Contraction(
            inputs=tuple(tensors[: len(factors)]),
            output=tensors[len(factors)],
            alpha=self.alpha,
            beta=self.beta,
            addend=None if is_in_place else tensors[-1],
            exact=subscripts.exact,
            path=self.order(),
            overlapping=any(written.may_overlap(operand) for operand in read),
        )
        if contraction.path is not None:
            paths.check_path(contraction.path, len(factors))
        return ProductProblem(contraction, {arranged.operand.pointer: arranged for arranged, _ in labelled})

    def _check_coefficients(self, site: Site, contraction: Contraction) -> None:
        kinds = {"b": "b", "i": "bi", "u": "bi", "c": "bifc"}.get(contraction.dtype.kind, "bif")
        for name in ("alpha", "beta"):
            value = getattr(self, name)
            if _kind(value) not in kinds:
                raise TypeError(f"{name} = {value} cannot scale a product of {contraction.dtype}")
            if data := {symbol.name for symbol in sympy.sympify(value).free_symbols} & set(site.sdfg.arrays):
                raise TypeError(f"{name} must be a number or a symbol, but {', '.join(data)} is a data container")


def _is_same_memory(read: Operand, written: Operand) -> bool:
    return read.data == written.data and read.edge.data.subset == written.edge.data.subset


def _kind(value: Coefficient) -> Any:
    """NumPy's letter for the narrowest kind of type that holds a coefficient."""
    if not isinstance(value, sympy.Expr):
        number = complex(value)
        return "c" if number.imag else "b" if number in (0, 1) else "i" if number.real.is_integer() else "f"
    symbols = [getattr(symbol, "dtype", dace.float64).as_numpy_dtype().kind for symbol in value.free_symbols]
    return "c" if value.has(sympy.I) or "c" in symbols else "i" if value.is_integer else "f"
