"""NumPy's arithmetic, as Python for tasklets that must compile on the host and on a GPU."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from dace.symbolic import symstr

from libnodes.extend import cpp, dtypes
from libnodes.extend.graphs import convert
from libnodes.extend.problems import Coefficient


def load(name: str, source: np.dtype, conjugate: bool, target: np.dtype) -> str:
    """Return the variable `name`, conjugated if asked, and converted from the type `source` to `target`."""
    return convert(f"dace.{source.name}({name}.real(), -{name}.imag())" if conjugate else name, source, target)


def number(value: Coefficient, dtype: np.dtype) -> str:
    if dtype.kind == "b":
        return str(bool(value))
    return cpp.coefficient(value, f"dace.{dtype.name}({{}})".format, symstr)


def product(factors: Sequence[str], dtype: np.dtype) -> str:
    return _fold(factors, dtype, " and " if dtype.kind == "b" else " * ")


def total(terms: Sequence[str], dtype: np.dtype) -> str:
    return _fold(terms, dtype, " or " if dtype.kind == "b" else " + ")


def scaled(value: str, coefficient: Coefficient, dtype: np.dtype) -> str:
    return value if coefficient == 1 else product([number(coefficient, dtype), value], dtype)


def identity(operator: str, dtype: np.dtype) -> str:
    value = dtypes.identity(operator, dtype)
    if operator in ("sum", "prod") or dtype.kind == "b":
        return number(value.item(), dtype)
    if dtype.kind in "iu":  # Avoid the literal for the least int64, which C++ does not have.
        return f"dace.{dtype.name}({f'{value + 1} - 1' if value < 0 else -1 if dtype.kind == 'u' and value else value})"
    far = f"{'-' * (operator == 'min')}math.log(0.0)"  # Python tasklets have no literal for infinity.
    return f"dace.{dtype.name}({far}, {far})" if dtype.kind == "c" else f"dace.{dtype.name}({far})"


def combined(operator: str, earlier: str, later: str, dtype: np.dtype) -> str:
    if operator in ("max", "min"):
        return f"({earlier} if {stays(operator, earlier, later, dtype)} else {later})"
    if operator == "prod" and dtype.kind == "c":  # C++ would turn some NaNs back into infinities; NumPy does not.
        (a, b), (c, d) = _parts(earlier), _parts(later)
        return f"dace.{dtype.name}({a} * {c} - {b} * {d}, {a} * {d} + {b} * {c})"
    return (total if operator == "sum" else product)([earlier, later], dtype)


def stays(operator: str, earlier: str, later: str, dtype: np.dtype) -> str:
    """Return the condition that the earlier value remains the maximum or minimum. Ties and a NaN keep it."""
    beyond = ">" if operator == "max" else "<"
    if dtype.kind != "c":
        return f"({earlier} {beyond}= {later}" + (f" or {earlier} != {earlier})" if dtype.kind == "f" else ")")
    (a, b), (c, d) = _parts(earlier), _parts(later)
    return f"({earlier} != {earlier} or ({d} == {d} and ({a} {beyond} {c} or ({a} == {c} and {b} {beyond}= {d}))))"


def _parts(value: str) -> tuple[str, str]:
    return f"{value}.real()", f"{value}.imag()"


def _fold(values: Sequence[str], dtype: np.dtype, operator: str) -> str:
    if len(values) == 1:
        return values[0]
    if dtype.kind not in "iu":
        return f"({operator.join(values)})"
    # NumPy's integers wrap around; in C++ only the unsigned ones of int's width or more are sure to.
    unsigned = "uint64" if dtype.itemsize == 8 else "uint32"
    return f"dace.{dtype.name}({operator.join(f'dace.{unsigned}({value})' for value in values)})"
