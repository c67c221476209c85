"""The base of the nodes of `blas`, each of which reads its edges as one Contraction."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dace
import numpy as np
import opt_einsum
import sympy
from dace.properties import Property

from ..planning import paths
from ..planning.activations import ACTIVATIONS, activate
from ..planning.contraction import Coefficient, Contraction, Epilogue, Path, Shape, Sizes, Tensor
from ..planning.dtypes import ALL_TYPES, REAL_FLOATS, accumulator
from ..planning.extents import Extent, Requirement, same, substitute
from ..planning.subscripts import Subscripts
from ..registry.library import Library
from ..sdfg import folded_work, rewiring
from ..sdfg.operand import Operand
from ..sdfg.site import Site
from .arrangement import Arranged, Arrangement
from .node import Node
from .properties import ArrangementsProperty, CoefficientProperty

BLAS = Library("libnodes.blas")
BIAS = "_bias"


@dataclass(frozen=True)
class ProductProblem:
    contraction: Contraction
    operands: dict[str, Arranged]  # The keys are the names of the contraction's tensors.


class Product(Node):
    """`output = alpha * product + beta * addend`. The addend is an input if there is one, else the output.

    An epilogue may follow: the vector `_bias` is added along `bias_axis`, and then the `activation` is applied.
    """

    library = BLAS
    addend = "_cin"  # The input connector of the addend. An input with the output's name is accepted too.

    alpha = CoefficientProperty(default=1, desc="Multiplies the product")
    beta = CoefficientProperty(default=0, desc="Multiplies the addend, which is not read if this is zero")
    arrangements = ArrangementsProperty(desc="Transpositions, reversals and conjugations of operands, by connector")
    bias_axis = Property(dtype=int, allow_none=True, default=None, desc="The result's axis along which _bias lies")
    activation = Property(dtype=str, allow_none=True, default=None, desc="relu, or gelu in its tanh form")

    def subscripts(self, ranks: Sequence[int]) -> Subscripts:
        """The subscripts of the product, for factors of these ranks."""
        raise NotImplementedError

    def factors(self, site: Site) -> list[str]:
        """The connectors of the factors, in order."""
        return ["_a", "_b"]

    def ranks(self, position: int, shape: Shape) -> Iterable[int]:
        """The ranks with which a factor may be read if it has no arrangement, the likeliest first."""
        raise NotImplementedError

    def order(self) -> Path | None:
        """The explicit order of the pairs, or None to leave it to the planner."""
        return None

    def problem(self, site: Site) -> ProductProblem:
        if len(site.outputs) != 1:
            raise ValueError(f"the node needs one output, but has {len(site.outputs)}")
        for connector in self.factors(site):
            if connector not in site.inputs:
                raise ValueError(f"nothing is connected to its input {connector}")
        for operand in site.operands:
            if operand.dtype not in ALL_TYPES or operand.descriptor.dtype.veclen != 1:
                raise TypeError(f"products of {operand.descriptor.dtype} are not supported")
        problem = self._likeliest(site)
        self._check_coefficients(site, problem.contraction)
        return self._with_epilogue(site, problem) if self.has_folds or BIAS in site.inputs else problem

    @property
    def has_folds(self) -> bool:
        return self.bias_axis is not None or self.activation is not None

    def _unfold(self, site: Site) -> None:
        output = site.problem.operands[site.problem.contraction.output.name]
        code = folded_work.epilogue(output.operand.dtype, site.inputs.get(BIAS), self.activation)
        if self.bias_axis is not None:
            is_reversed = output.arrangement.axes[self.bias_axis] in output.arrangement.flipped
            code = replace(code, axis=output.axes[self.bias_axis], is_reversed=is_reversed)
        self.arrangements = {**self.arrangements, output.operand.connector: output.arrangement}
        rewiring.pass_through(site, output.operand, code)
        self.bias_axis = self.activation = None

    def overwritten(self, site: Site) -> Iterable[Operand]:
        bias = site.inputs.get(BIAS)
        return [bias] if bias and bias.may_overlap(site.operands[-1]) else []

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

    def emulate(self, site: Site, arrays: Mapping[str, np.ndarray], symbols: Mapping[str, Any]) -> bool:
        contraction, operands = site.problem.contraction, site.problem.operands
        bias = contraction.epilogue and contraction.epilogue.bias
        values = {name: arranged.view(arrays, symbols).squeeze() for name, arranged in operands.items()}
        labels = {
            tensor.name: "".join(
                x for x, n in zip(tensor.labels, operands[tensor.name].view(arrays, symbols).shape) if n != 1
            )
            for tensor in (*contraction.operands, contraction.output, *filter(None, [bias]))
        }
        output, dtype = values[contraction.output.name], accumulator(contraction.dtype)

        def product(*tensors: Tensor) -> np.ndarray:
            terms, wanted = [labels[tensor.name] for tensor in tensors], labels[contraction.output.name]
            factors = [(values[t.name].conj() if t.conjugate else values[t.name]).astype(dtype) for t in tensors]
            kept = "".join(label for label in wanted if label in "".join(terms))
            found = opt_einsum.contract(f"{','.join(terms)}->{kept}", *factors)
            return np.reshape(found, [n if label in kept else 1 for label, n in zip(wanted, output.shape)])

        alpha, beta = (substitute(value, symbols) for value in (self.alpha, self.beta))
        alpha, beta = (dtype.type(complex(x) if dtype.kind == "c" else x) for x in (alpha, beta))
        found = alpha * product(*contraction.inputs)
        if beta != 0:
            found = found + beta * product(contraction.addend or contraction.output)
        if epilogue := contraction.epilogue:
            found = activate(epilogue.activation, found + product(epilogue.bias) if epilogue.bias else found)
        output[...] = found.conj() if contraction.output.conjugate else found
        return True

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
        extra = sorted(set(site.inputs) - {*self.factors(site), BIAS})
        if len(extra) > 1 or not set(extra) <= {"_cin", self.addend, *site.outputs}:
            raise ValueError(f"the node has no use for the inputs {', '.join(extra)}")
        return site.inputs[extra[0]] if extra else None

    def _likeliest(self, site: Site) -> ProductProblem:
        """Choose how to read the factors. A memlet such as A[i, 0:M, 0:1] may or may not mean its axes of extent 1.

        The best reading needs the fewest run-time checks, then keeps the most axes, then broadcasts the least.
        """
        options = []
        for position, connector in enumerate(self.factors(site)):
            operand, known = site.inputs[connector], self.arrangements.get(connector)
            ranks = () if known else self.ranks(position, operand.shape)
            found = [(known, 0)] if known else [r for rank in ranks for r in Arrangement.readings(operand, rank)]
            options.append([(Arranged(operand, arrangement), penalty) for arrangement, penalty in found])
        fitting, errors = [], []
        for reading in itertools.islice(itertools.product(*options), 256):
            try:
                problem = self._problem(site, [factor for factor, _ in reading])
                sizes, inputs = problem.contraction.sizes, problem.contraction.inputs
            except ValueError as error:
                errors.append(error)
                continue
            stretched = sum(n == 1 != sizes.extents[label] for t in inputs for label, n in zip(t.labels, t.shape))
            axes, penalties = sum(len(tensor.shape) for tensor in inputs), sum(penalty for _, penalty in reading)
            fitting.append(((len(sizes.requirements), -axes, stretched, penalties), problem))
        if not fitting:
            raise errors[0]
        return min(fitting, key=lambda pair: pair[0])[1]

    def _problem(self, site: Site, factors: Sequence[Arranged]) -> ProductProblem:
        """The contraction for one reading of the factors. Raises ValueError if their shapes do not fit."""
        subscripts = self.subscripts([len(factor.shape) for factor in factors])
        ((connector, written),) = site.outputs.items()
        shape = Sizes(subscripts, [factor.shape for factor in factors]).shape
        output = Arranged(written, self.arrangements.get(connector) or Arrangement.plain(shape))
        labelled = [*zip(factors, subscripts.inputs), (output, subscripts.output)]
        read = [factor.operand for factor in factors]
        addend = self._addend(site) if self.beta != 0 else None
        is_in_place = addend is None or (addend.is_same_memory(written) and addend.connector not in self.windows)
        if addend and not is_in_place and addend.connector == "_cin" and "_cin" in self.arrangements:
            arranged = Arranged(addend, self.arrangements["_cin"])
        elif addend:
            arranged = (
                Arranged(addend, output.arrangement) if addend.shape == written.shape else _broadcast(addend, shape)
            )
        if addend:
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

    def _with_epilogue(self, site: Site, problem: ProductProblem) -> ProductProblem:
        contraction, operands, bias = problem.contraction, problem.operands, None
        output = contraction.output
        if self.activation not in (None, *ACTIVATIONS):
            raise ValueError(f"the activation must be {' or '.join(ACTIVATIONS)}, not {self.activation!r}")
        if self.bias_axis not in (range(len(output.shape)) if BIAS in site.inputs else [None]):
            raise ValueError(f"a bias needs the input {BIAS}, and an axis of the result as bias_axis")
        if BIAS in site.inputs:
            arranged = Arranged(
                site.inputs[BIAS], self.arrangements[BIAS] if BIAS in self.windows else Arrangement((0,))
            )
            bias = arranged.tensor(output.labels[self.bias_axis])
            operands = {**operands, bias.name: arranged}
        if output.dtype not in REAL_FLOATS or {contraction.dtype, (bias or output).dtype} != {output.dtype}:
            raise TypeError("an epilogue needs one real floating-point type for the product, the bias and the output")
        contraction = replace(contraction, epilogue=Epilogue(bias, self.activation))
        contraction.sizes  # noqa: B018 (raises if the bias does not fit)
        return ProductProblem(contraction, operands)

    def _check_coefficients(self, site: Site, contraction: Contraction) -> None:
        kinds = {"b": "b", "i": "bi", "u": "bi", "c": "bifc"}.get(contraction.dtype.kind, "bif")
        for name in ("alpha", "beta"):
            value = getattr(self, name)
            if _kind(value, site.sdfg) not in kinds:
                raise TypeError(f"{name} = {value} cannot scale a product of {contraction.dtype}")
            if data := {symbol.name for symbol in sympy.sympify(value).free_symbols} & set(site.sdfg.arrays):
                raise TypeError(f"{name} must be a number or a symbol, but {', '.join(data)} is a data container")


def _broadcast(addend: Operand, shape: Shape) -> Arranged:
    """Arrange an addend so that it broadcasts to a result of this shape."""
    readings = Arrangement.readings(addend, min(len(addend.shape), len(shape)))
    scored = []
    for arrangement, penalty in readings:
        arranged = Arranged(addend, arrangement)
        mismatches = sum(a != 1 and not same(a, b) for a, b in zip(arranged.shape[::-1], shape[::-1]))
        scored.append(((mismatches, penalty), arranged))
    best = [arranged for score, arranged in scored if score == min(score for score, _ in scored)]
    if len(best) > 1:
        shapes = " or ".join(str(arranged.shape) for arranged in best)
        raise ValueError(f"the addend {addend.edge.data} may mean the shape {shapes}; give it through a view of one")
    return best[0]


def _kind(value: Coefficient, sdfg: dace.SDFG) -> Any:
    """NumPy's letter for the narrowest kind of type that holds a coefficient."""
    if not isinstance(value, sympy.Expr):
        number = complex(value)
        return "c" if number.imag else "b" if number in (0, 1) else "i" if number.real.is_integer() else "f"
    dtypes = [sdfg.symbols.get(s.name, getattr(s, "dtype", dace.float64)) for s in value.free_symbols]
    kinds = {dtype.as_numpy_dtype().kind for dtype in dtypes}
    whole = value.xreplace({symbol: sympy.Dummy(integer=True) for symbol in value.free_symbols}).is_integer
    return "c" if value.has(sympy.I) or "c" in kinds else "i" if whole and kinds <= set("biu") else "f"
