"""Run-time values: arrays and scalars. Any other value is a Python object that is known at compile time.

Their operators call the spellings, so that one spelling can be written in terms of others.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np
import sympy

from ..ir import formulas
from ..ir.builder import Builder, NeedsValue
from ..ir.formulas import Apply, Constant, Formula, Load
from ..ir.integers import size_of
from ..ir.memory import View
from ..planning.contraction import Shape
from ..planning.extents import Extent
from .table import call

_LONGEST_FORMULA = 16  # A scalar's formula is repeated at each use, so a longer one is stored in a variable.
PYTHON_NUMBERS = (bool, int, float, complex)
_PYTHON_TYPES = dict(zip("bifc", PYTHON_NUMBERS))


def _operator(function: Any, is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: Value, *others: Any) -> Any:
        return call(self.builder, function, *((*others, self) if is_reflected else (self, *others)))

    return method


@dataclass(eq=False, repr=False)
class Value:
    """A value that is known only at run time. Its operators add operations to the builder's program."""

    builder: Builder

    __array_ufunc__ = None  # This makes NumPy's scalars defer to our operators.
    __add__, __radd__ = _operator(operator.add), _operator(operator.add, True)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, True)
    __mul__, __rmul__ = _operator(operator.mul), _operator(operator.mul, True)
    __truediv__, __rtruediv__ = _operator(operator.truediv), _operator(operator.truediv, True)
    __floordiv__, __rfloordiv__ = _operator(operator.floordiv), _operator(operator.floordiv, True)
    __mod__, __rmod__ = _operator(operator.mod), _operator(operator.mod, True)
    __pow__, __rpow__ = _operator(operator.pow), _operator(operator.pow, True)
    __and__, __rand__ = _operator(operator.and_), _operator(operator.and_, True)
    __or__, __ror__ = _operator(operator.or_), _operator(operator.or_, True)
    __xor__, __rxor__ = _operator(operator.xor), _operator(operator.xor, True)
    __lt__, __le__ = _operator(operator.lt), _operator(operator.le)
    __gt__, __ge__ = _operator(operator.gt), _operator(operator.ge)
    __eq__, __ne__ = _operator(operator.eq), _operator(operator.ne)
    __neg__, __abs__, __invert__ = _operator(operator.neg), _operator(operator.abs), _operator(operator.invert)
    __matmul__ = _operator(operator.matmul)
    __getitem__, __setitem__ = _operator(operator.getitem), _operator(operator.setitem)

    def needed(self, *_: Any, **__: Any) -> NoReturn:
        """Raise NeedsValue. Every use by Python or NumPy other than an operator needs the value at compile time."""
        raise NeedsValue("a number" if isinstance(self, Scalar) else "an array", getattr(self, "formula", None))

    __bool__ = __index__ = __int__ = __float__ = __complex__ = __array__ = needed
    __hash__ = __iter__ = __format__ = __str__ = __repr__ = needed


@dataclass(eq=False, repr=False)
class Scalar(Value):
    """A run-time number. Its formula loads only variables, so no write to an array changes it.

    A weak scalar is a Python number, which promotes as NEP 50 says.
    """

    formula: Formula
    is_weak: bool = False

    shape: Shape = ()
    ndim = 0
    size = 1

    @property
    def dtype(self) -> np.dtype:
        return self.formula.dtype

    @property
    def type(self) -> type:
        return _PYTHON_TYPES[self.dtype.kind] if self.is_weak else self.dtype.type


@dataclass(eq=False, repr=False)
class Array(Value):
    """A run-time array. With a `part`, it holds the "real" or "imag" parts of the view, or its bits as that dtype."""

    view: View
    part: Any = None
    is_writable: bool = True
    refusal: str = ""  # The message for a write that NumPy allows but compiled code does not.
    is_joined: bool = field(default=False, init=False)  # Whether a join has made a reference that may point at it.
    #: For a false view of an argument with another type: the view of the copy, and the array that it reinterprets.
    stands_for: tuple[View, Array] | None = field(default=None, init=False)

    @property
    def dtype(self) -> np.dtype:
        if self.part is None:
            return self.view.dtype
        return np.finfo(self.view.dtype).dtype if isinstance(self.part, str) else self.part

    @property
    def shape(self) -> Shape:
        return self.view.shape

    @property
    def ndim(self) -> int:
        return self.view.ndim

    @property
    def size(self) -> Extent:
        return size_of(self.shape)

    @property
    def element(self) -> Formula:
        return self.part_of(Load(self.view, self.view.dtype))

    def part_of(self, whole: Formula) -> Formula:
        """The part of the view's element that this array holds."""
        if self.part is None:
            return whole
        return Apply(self.part if isinstance(self.part, str) else "bitcast", (whole,), self.dtype)

    def with_part(self, whole: Formula, new: Formula) -> Formula:
        """The view's element with this array's part replaced."""
        new = formulas.cast(new, self.dtype)
        if isinstance(self.part, str):
            parts = (new if name == self.part else Apply(name, (whole,), self.dtype) for name in ("real", "imag"))
            return Apply("complex", tuple(parts), whole.dtype)
        return new if self.part is None else Apply("bitcast", (new,), whole.dtype)

    def through(self, view: View) -> Array:
        """The same array with another view of its memory."""
        return replace(self, view=view)

    def store(self, formula: Formula) -> None:
        """Write each element, converting as `astype` does. The formula's loads must already be broadcast."""
        self.require_writable()
        self.builder.compute(self.view, self.with_part(Load(self.view, self.view.dtype), formula))

    def require_writable(self, message: str = "assignment destination is read-only") -> None:
        if not self.is_writable:
            raise NotImplementedError(self.refusal) if self.refusal else ValueError(message)


def scalar(builder: Builder, formula: Formula, is_weak: bool = False) -> Any:
    """A formula without axes as a scalar value. Arrays are read now, so later writes do not change it."""
    if isinstance(formula, Constant):
        return formula.value.item() if is_weak else formula.value
    is_long = isinstance(formula, Apply) and formula.size > _LONGEST_FORMULA
    if is_long or any(view.buffer.kind != "variable" for view in formulas.sources(formula)):
        formula = builder.variable(formula)
    if is_weak and formula.dtype == formulas.INDEX:  # Python's integers are always expressions in symbols.
        formula = formulas.integer(builder.symbol(formula))
    return Scalar(builder, formula, is_weak)


def number(builder: Builder, extent: Extent) -> Any:
    """An extent as a Python int."""
    return scalar(builder, formulas.integer(extent), is_weak=True)


def is_python_number(value: Any) -> bool:
    return type(value) in PYTHON_NUMBERS or (isinstance(value, Scalar) and value.is_weak)


def is_scalar(value: Any) -> bool:
    return isinstance(value, (*PYTHON_NUMBERS, np.number, np.bool_, Scalar)) or type(value).__name__ == "bfloat16"


def known(value: Any, what: str) -> Any:
    """Require a value, and all items of a tuple or list, to be known at compile time. `what` names it in errors."""
    if isinstance(value, Value | sympy.Basic):
        formula = formulas.integer(value) if isinstance(value, sympy.Basic) else getattr(value, "formula", None)
        raise NeedsValue(what, formula)
    for item in value if isinstance(value, tuple | list) else ():
        known(item, what)
    return value
