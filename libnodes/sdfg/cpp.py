"""Prints types, extents, conditions and strings as C++, and makes C++ tasklets."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import dace
import numpy as np
import sympy
from dace.codegen.common import sym2cpp

from ..planning.contraction import Coefficient
from ..planning.extents import Condition, Extent, is_fixed
from .needs import Need, declare

#: The label of every tasklet that libnodes makes starts with this.
TASKLET_PREFIX = "libnodes_"

HEADERS = Path(__file__).parent
_PACKAGE = HEADERS.parent
_RESERVED = re.compile(
    "asm|auto|bool|case|catch|char|concept|const|default|delete|do|double|enum|explicit|export|extern|false|float|"
    "friend|goto|inline|int|long|mutable|namespace|new|operator|private|protected|public|register|requires|short|"
    "signed|sizeof|static|struct|switch|template|this|throw|true|typedef|typeid|typename|union|unsigned|using|"
    "virtual|void|volatile|xor|errno|linux|unix|std(in|out|err)|NULL|EOF|NAN|INFINITY|M_(E|PI|LN2|LN10|SQRT2)"
)


def typeclass(dtype: np.dtype) -> dace.typeclass:
    return dace.bool_ if dtype.kind == "b" else dace.dtype_to_typeclass(dtype.type)


def ctype(dtype: np.dtype) -> str:
    """The C++ name of a NumPy element type, such as `double` for float64."""
    return str(typeclass(dtype).ctype)


def index(value: Extent) -> str:
    """The C++ expression for an extent, stride or offset, which may be symbolic.

    DaCe's symbols have 32 bits, so each is widened to 64 before any arithmetic.
    """
    if is_fixed(value):
        return str(value)
    widened = {symbol: sympy.Symbol(f"int64_t({symbol})", integer=True) for symbol in value.free_symbols}
    return str(sym2cpp(printable(value).xreplace(widened)))


def printable(value: Extent) -> Extent:
    """Rewrite each `ceiling` as `int_ceil`, which DaCe prints correctly.

    DaCe would print ceiling(N/3 - 1/3), the length of a stepped slice, with integer division in each term.
    """
    if not isinstance(value, sympy.Basic) or not value.has(sympy.ceiling):
        return value
    return value.replace(sympy.ceiling, lambda quotient: dace.symbolic.int_ceil(*quotient.as_numer_denom()))


def condition(value: Condition) -> str:
    if isinstance(value, sympy.And | sympy.Or):
        return "(" + (" && " if isinstance(value, sympy.And) else " || ").join(map(condition, value.args)) + ")"
    if isinstance(value, sympy.Rel):
        return f"({index(value.lhs)} {value.rel_op} {index(value.rhs)})"
    return "true" if value else "false"


def coefficient(value: Coefficient, cast: Callable[[str], str], printer: Callable[[Any], str] = sym2cpp) -> str:
    """Print a coefficient with `cast` around each number and symbol. `printer` decides between C++ and Python."""
    if not isinstance(value, sympy.Basic) or value.is_number:
        number = complex(value)
        if not (math.isfinite(number.real) and math.isfinite(number.imag)):
            raise ValueError(f"a coefficient must be finite, not {value}")
        if number.imag:
            return cast(f"{number.real!r}, {number.imag!r}")
        return cast(
            str(int(number.real if isinstance(value, complex) else value)) if _is_whole(number) else repr(number.real)
        )
    if value.is_Add or value.is_Mul:
        terms = (coefficient(argument, cast, printer) for argument in value.args)
        return "(" + (" + " if value.is_Add else " * ").join(terms) + ")"
    if value.is_Pow and value.exp.is_Integer:
        power = " * ".join([coefficient(value.base, cast, printer)] * abs(int(value.exp)))
        return f"({power})" if value.exp > 0 else f"({cast('1')} / ({power}))"
    if value.is_Pow:
        base, exponent = (coefficient(part, "(1.0 * {})".format, printer) for part in value.args)
        return cast(f"pow({base}, {exponent})")
    return cast(printer(value))


def _is_whole(number: complex) -> bool:
    return number.real.is_integer() and abs(number) < 2**63


def literal(text: str) -> str:
    """`text` as a C++ string literal.

    Every character that could end the string, open a comment or upset DaCe's indentation is escaped.
    """
    plain = re.compile(rb"[^A-Za-z0-9 _.,:;()<>=+%-]")
    return '"' + plain.sub(lambda match: b"\\%03o" % match[0][0], text.encode(errors="replace")).decode() + '"'


def _identifier(text: str) -> str:
    return re.sub(r"\W", "_", text, flags=re.ASCII)


def is_ours(node: Any) -> bool:
    """Whether libnodes made this tasklet."""
    return isinstance(node, dace.nodes.Tasklet) and node.label.startswith(TASKLET_PREFIX)


def has_our_code(sdfg: dace.SDFG) -> bool:
    return any(is_ours(node) for node, _ in sdfg.all_nodes_recursive())


def includes_our_header(code: str) -> bool:
    """Whether generated code includes a header of libnodes. All code of `jit` does, even without our tasklets."""
    return f'#include "{_PACKAGE}/' in code


def tasklet(
    name: str, code: str, symbols: Iterable[str], needs: Iterable[Need] = (), **options: Any
) -> dace.nodes.Tasklet:
    """Make a C++ tasklet that uses only the given `symbols`, and declares its `needs`.

    DaCe takes any word of the code for a symbol of that name, so all other words are marked as ignored.
    """
    node = dace.nodes.Tasklet(TASKLET_PREFIX + _identifier(name), code=code, language=dace.Language.CPP, **options)
    node.ignored_symbols = words_of(code) - set(symbols)
    declare(node, needs)
    return node


def words_of(code: str) -> set[str]:
    return set(re.findall(r"[A-Za-z_]\w*", code))


def unreserved(name: str) -> str:
    """Rename a Python identifier if it is a keyword of C++ or a macro of its standard library."""
    return f"__ln_{name}" if _RESERVED.fullmatch(name) else name
