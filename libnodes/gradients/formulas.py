"""The gradients of a formula, by the chain rule from its root to its loads."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir import formulas
from ..ir.formulas import Apply, Formula, Integer, Leaf, Load
from ..nodes.elementwise import Elementwise
from ..nodes.formula_property import rewritten
from ..sdfg.printing import parts_of
from ..sdfg.site import Site
from ..spellings.pointwise import Element, as_element, either
from ..spellings.values import Array
from .table import Arrays, differentiates

_LN2, _LN10, _ERF = math.log(2), math.log(10), 2 / math.sqrt(math.pi)
#: The step functions, whose derivative is zero.
_STEPS = ("ceil", "floor", "floor_divide", "heaviside", "rint", "sign", "spacing", "trunc")


def _extreme(y: Element, a: Element, b: Element) -> tuple[Element, Element]:
    """The derivatives of a maximum or minimum. A tie splits the gradient equally."""
    first, second = (either(a == b, 0.5, (x == y).astype(y.dtype)) for x in (a, b))
    return first, second


#: The derivative with respect to each argument, as a function of the result and the arguments.
_DERIVATIVES: dict[str, Callable[..., tuple[Any, ...]]] = {
    **dict.fromkeys(_STEPS, lambda y, *xs: ()),
    **dict.fromkeys(("absolute", "fabs"), lambda y, x: (np.sign(x),)),
    **dict.fromkeys(("cast", "conjugate"), lambda y, x: (1,)),
    **dict.fromkeys(("maximum", "minimum", "fmax", "fmin"), _extreme),
    "add": lambda y, a, b: (1, 1),
    "subtract": lambda y, a, b: (1, -1),
    "multiply": lambda y, a, b: (b, a),
    "divide": lambda y, a, b: (1 / b, -y / b),
    "negative": lambda y, x: (-1,),
    "reciprocal": lambda y, x: (-y * y,),
    "square": lambda y, x: (2 * x,),
    "sqrt": lambda y, x: (0.5 / y,),
    "cbrt": lambda y, x: (1 / (3 * y * y),),
    "power": lambda y, a, b: (either(b == 0, 0, b * a ** (b - 1)), either(a == 0, 0, y * np.log(a))),
    "hypot": lambda y, a, b: (a / y, b / y),
    "copysign": lambda y, a, b: (np.sign(a) * np.sign(y),),
    "remainder": lambda y, a, b: (1, -(a // b)),
    "fmod": lambda y, a, b: (1, -np.trunc(a / b)),
    "ldexp": lambda y, x, n: (np.ldexp(np.sign(abs(x) + 1), n),),
    "exp": lambda y, x: (y,),
    "exp2": lambda y, x: (_LN2 * y,),
    "expm1": lambda y, x: (y + 1,),
    "log": lambda y, x: (1 / x,),
    "log2": lambda y, x: (1 / (_LN2 * x),),
    "log10": lambda y, x: (1 / (_LN10 * x),),
    "log1p": lambda y, x: (1 / (1 + x),),
    "logaddexp": lambda y, a, b: (np.exp(a - y), np.exp(b - y)),
    "logaddexp2": lambda y, a, b: (np.exp2(a - y), np.exp2(b - y)),
    "sin": lambda y, x: (np.cos(x),),
    "cos": lambda y, x: (-np.sin(x),),
    "tan": lambda y, x: (1 + y * y,),
    "arcsin": lambda y, x: (1 / np.sqrt(1 - x * x),),
    "arccos": lambda y, x: (-1 / np.sqrt(1 - x * x),),
    "arctan": lambda y, x: (1 / (1 + x * x),),
    "arctan2": lambda y, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    "sinh": lambda y, x: (np.cosh(x),),
    "cosh": lambda y, x: (np.sinh(x),),
    "tanh": lambda y, x: (1 - y * y,),
    "arcsinh": lambda y, x: (1 / np.sqrt(x * x + 1),),
    "arccosh": lambda y, x: (1 / np.sqrt(x * x - 1),),
    "arctanh": lambda y, x: (1 / (1 - x * x),),
    "deg2rad": lambda y, x: (math.pi / 180,),
    "rad2deg": lambda y, x: (180 / math.pi,),
    "erf": lambda y, x: (_ERF * np.exp(-x * x),),
    "erfc": lambda y, x: (-_ERF * np.exp(-x * x),),
}


@differentiates(Elementwise)
def _elementwise(xp: Any, site: Site, inputs: Arrays, gradients: Arrays) -> Arrays:
    gradient = gradients["_c"]
    loads = {name: Load(_stretched(array, gradient), array.dtype) for name, array in inputs.items()}

    def leaf(old: Leaf) -> Formula:
        if isinstance(old, Load):
            return loads[old.source]
        return formulas.integer(xp.integer(old.value)) if isinstance(old, Integer) else old

    found = {}
    for name, derivative in _derivatives(site.problem.formula, Load("_c", gradient.dtype)).items():
        loads["_c"] = Load(gradient.view, gradient.dtype)
        found[name] = Array(xp.builder, xp.builder.temporary(gradient.shape, derivative.dtype))
        found[name].store(rewritten(derivative, leaf))
    return found


def _stretched(array: Array, output: Array) -> Any:
    """Broadcast an input to the output. The forward node has checked that it can be."""
    view = array.view.with_rank(output.ndim)
    for axis, extent in enumerate(output.shape):
        view = view if view.shape[axis] == 1 else view.sliced(axis, 0, extent)
    return view


def _derivatives(formula: Formula, seed: Formula) -> dict[Any, Formula]:
    """The gradient for each source from which the formula loads real numbers."""
    parts, varying = list(parts_of(formula)), set[int]()
    for part in parts:
        arguments = getattr(part, "arguments", ())
        if part.dtype.kind not in "biu" and (isinstance(part, Load) or any(id(x) in varying for x in arguments)):
            varying.add(id(part))
    totals, found = {id(formula): Element(seed)}, dict[Any, Element]()
    for part in reversed(parts):
        if id(part) not in varying or (total := totals.get(id(part))) is None:
            continue
        if isinstance(part, Load):
            found[part.source] = found[part.source] + total if part.source in found else total
            continue
        assert isinstance(part, Apply)
        for argument, share in zip(part.arguments, _shares(part, total)):
            if id(argument) in varying:
                share = share.astype(argument.dtype)
                totals[id(argument)] = totals[id(argument)] + share if id(argument) in totals else share
    return {source: total.formula for source, total in found.items()}


def _shares(part: Apply, total: Element) -> list[Element]:
    """What the gradient of an operation's result adds to that of each argument."""
    arguments = [Element(argument) for argument in part.arguments]
    if part.operation == "where":
        return [total, either(arguments[0], total, 0), either(arguments[0], 0, total)]
    if part.operation not in _DERIVATIVES or part.dtype.kind == "c":
        raise NotImplementedError(f"`{part.operation}` of {part.dtype} in its formula has no gradient rule")
    slopes = _DERIVATIVES[part.operation](Element(part), *arguments)
    return [total if isinstance(slope, int) and slope == 1 else total * as_element(slope) for slope in slopes]
