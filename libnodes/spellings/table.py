"""The table of spellings, keyed by the callee's identity. A spelling takes a Builder and NumPy's own arguments."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ..ir.builder import Builder

Spelling = Callable[..., Any]
F = TypeVar("F", bound=Spelling)

FUNCTIONS: dict[Any, Spelling] = {}
METHODS: dict[str, Spelling] = {}  # The methods of arrays and NumPy scalars, by name.
ATTRIBUTES: dict[str, Spelling] = {}
UFUNC_METHODS: dict[str, Spelling] = {}  # They take the ufunc after the builder.
#: The functions that are called at compile time if all their arguments are known, since their result is small.
CONSTANT_FOLDED: set[Any] = set()
#: The spellings of SciPy's functions, by module and name, so that SciPy is imported only if the user imports it.
OPTIONAL: dict[tuple[str, str], Spelling] = {}


def compiles(
    *functions: Any, methods: Sequence[str] = (), attributes: Sequence[str] = (), constant_folds: bool = False
) -> Callable[[F], F]:
    """Register a spelling for these functions, methods and attributes. See CONSTANT_FOLDED for `constant_folds`."""

    def register(spelling: F) -> F:
        FUNCTIONS.update(dict.fromkeys(functions, spelling))
        METHODS.update(dict.fromkeys(methods, spelling))
        ATTRIBUTES.update(dict.fromkeys(attributes, spelling))
        CONSTANT_FOLDED.update(functions if constant_folds else ())
        return spelling

    return register


def compiles_optional(module: str, name: str) -> Callable[[F], F]:
    """Register a spelling for a function of a package that need not be installed."""

    def register(spelling: F) -> F:
        OPTIONAL[module, name] = spelling
        return spelling

    return register


def spelling_of(function: Any) -> Spelling | None:
    owner = getattr(function, "__self__", None)
    if type(owner).__name__ == "ufunc" and function.__name__ in UFUNC_METHODS:
        return _method_of(owner, function.__name__)
    if not getattr(type(function), "__hash__", None):
        return None
    return FUNCTIONS.get(function) or _optional(function)


def call(builder: Builder, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Compile `function(*args, **kwargs)`. One spelling uses another this way."""
    spelling = spelling_of(function)
    if spelling is None:
        raise NotImplementedError(f"{function.__name__} is not supported in compiled code")
    return spelling(builder, *args, **kwargs)


def call_checked(builder: Builder, spelling: Spelling, original: Any, args: Sequence[Any], kwargs: Any) -> Any:
    """Compile a user's call. Arguments that NumPy accepts but the spelling does not are refused."""
    try:
        _signature(spelling).bind(builder, *args, **kwargs)
    except TypeError as error:
        try:
            inspect.signature(original).bind(*args, **kwargs)
        except TypeError as theirs:
            raise TypeError(f"{original.__name__}() {theirs}") from None
        except ValueError:  # The original has no signature.
            pass
        raise NotImplementedError(str(error).replace("got an unexpected keyword", "no support for the")) from None
    return spelling(builder, *args, **kwargs)


def refuse(**options: Any) -> None:
    """Refuse any of these options that is not None."""
    for name, given in options.items():
        if given is not None:
            raise NotImplementedError(f"`{name}` is not supported")


def _optional(function: Any) -> Spelling | None:
    imported = ((sys.modules[module], name, x) for (module, name), x in OPTIONAL.items() if module in sys.modules)
    return next((x for module, name, x in imported if getattr(module, name, _optional) is function), None)


_signature = functools.cache(inspect.signature)


@functools.cache
def _method_of(ufunc: Any, name: str) -> Spelling:
    method = UFUNC_METHODS[name]

    def spelling(builder: Builder, /, *args: Any, **kwargs: Any) -> Any:
        return method(builder, ufunc, *args, **kwargs)

    first, _, *others = inspect.signature(method).parameters.values()
    spelling.__signature__ = inspect.Signature([first, *others])  # type: ignore[attr-defined]
    return spelling
