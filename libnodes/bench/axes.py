"""The axes of a benchmark, which hold the values that it runs for, and their overrides on the command line."""

from __future__ import annotations

import dataclasses
import fnmatch
import math
import numbers
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

_MOST_VALUES = 100_000


@dataclass(frozen=True)
class Override:
    """An override in nvbench's syntax: `N=5`, `T=[float32,float64]`, or `N[pow2]=[10:20:2]`, whose end is included."""

    name: str
    words: tuple[str, ...]
    are_exponents: bool = False

    @classmethod
    def parse(cls, text: str) -> Override:
        match = re.fullmatch(r"\s*(\w+)\s*(\[pow2\])?\s*=\s*(?:\[([^][]*)\]|([^][]*?))\s*", text)
        if not match:
            raise ValueError(f"expected NAME=VALUE, NAME=[A,B] or NAME[pow2]=[FIRST:LAST:STEP], not {text!r}")
        words = tuple(word.strip() for word in (match[3] or match[4] or "").split(","))
        if not all(words):
            raise ValueError(f"a value is missing in {text!r}")
        return cls(match[1], words, bool(match[2]))


def _finite(word: str) -> float:
    if not math.isfinite(value := float(word)):
        raise ValueError(word)
    return value


def _type(value: Any) -> np.dtype:
    dtype = np.dtype(value)
    if dtype.kind not in "biufc" and dtype.name != "bfloat16":
        raise TypeError(f"{dtype} is not a type of numbers")
    return dtype


_READERS: dict[str, Callable[[Any], Any]] = {"integers": int, "floats": _finite, "strings": str, "types": _type}


@dataclass(frozen=True)
class BenchmarkAxis:
    """The values of one parameter of a benchmark."""

    kind: str  # A key of _READERS.
    values: tuple[Any, ...]
    #: If there are choices, an override must name one of them, perhaps with wildcards, or match the pattern `also`.
    choices: Sequence[str] = ()
    also: str | None = None

    @classmethod
    def of(cls, name: str, given: Any) -> BenchmarkAxis:
        """An axis from one value, or from several of one kind."""
        is_one = isinstance(given, str | type) or not isinstance(given, Iterable)
        values = [given] if is_one else list(given)
        if not values:
            raise ValueError(f"the axis {name} has no values")
        classes = (numbers.Integral, numbers.Real, str, type | np.dtype)
        for (kind, read), accepted in zip(_READERS.items(), classes):
            if all(isinstance(value, accepted) for value in values):
                return cls(kind, tuple(dict.fromkeys(map(read, values))))
        raise TypeError(f"the axis {name} must hold only integers, floats, strings or types, not {given!r}")

    def overridden(self, override: Override) -> BenchmarkAxis:
        try:
            values = [value for word in override.words for value in self._read(word)]
            if override.are_exponents:
                if self.kind != "integers":
                    raise ValueError(f"[pow2] needs integers, but it holds {self.kind}")
                values = powers_of_two(values)
        except ValueError as error:
            raise ValueError(f"the axis {override.name}: {error}") from None
        return dataclasses.replace(self, values=tuple(dict.fromkeys(values)))

    def _read(self, word: str) -> list[Any]:
        if self.choices:
            return self._chosen(word)
        parts = word.split(":") if self.kind in ("integers", "floats") else [word]
        try:
            values = [_READERS[self.kind](part) for part in parts]
        except (ValueError, TypeError, SyntaxError):
            raise ValueError(f"it holds {self.kind}, and {word!r} is not one") from None
        return values if len(parts) == 1 else [_READERS[self.kind](value) for value in _range(word)]

    def _chosen(self, word: str) -> list[str]:
        if found := [choice for choice in self.choices if fnmatch.fnmatchcase(choice.lower(), word.lower())]:
            return found
        if self.also and re.fullmatch(self.also, word):
            return [word]
        raise ValueError(f"it has no value {word!r}; it has {', '.join(self.choices)}")


def powers_of_two(exponents: Iterable[int]) -> list[int]:
    """The powers of two with these exponents, for an axis. `powers_of_two(range(10, 13))` is 1024, 2048 and 4096."""
    exponents = list(exponents)
    if wrong := [exponent for exponent in exponents if not 0 <= exponent < 63]:
        raise ValueError(f"an exponent must be from 0 to 62, not {wrong[0]}")
    return [1 << exponent for exponent in exponents]


def _range(word: str) -> list[Decimal]:
    """The values of FIRST:LAST:STEP. They are decimals, so that 0.1:0.3:0.1 reaches its end."""
    first, last, step, *rest = (*map(Decimal, word.split(":")), Decimal(1))
    if len(rest) > 1 or step == 0 or not 0 <= (last - first) / step < _MOST_VALUES:
        raise ValueError(f"{word!r} is not a range FIRST:LAST:STEP of 1 to {_MOST_VALUES:,} values")
    return [first + step * count for count in range(int((last - first) / step) + 1)]
