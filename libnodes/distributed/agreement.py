"""Makes a failure on one rank a failure on all.

Before ranks exchange any data, each says what it is about to do or how it has failed. That exchange always has the same
form, so it completes even if the ranks are in different functions.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..build.cache import digest


class _Failure(NamedTuple):
    """An exception as text, since it might not pickle."""

    classes: list[tuple[str, str]]  # The module and name of its class, and of each base.
    message: str

    def rebuilt(self, rank: int) -> BaseException:
        message = f"on rank {rank}: {self.message}"
        for module, name in self.classes:
            with contextlib.suppress(Exception):  # The class may be local, or want other arguments.
                error: BaseException = functools.reduce(getattr, name.split("."), sys.modules[module])(message)  # type: ignore[operator]
                return error
        return RuntimeError(message)


def agree(comm: Any, intent: str, error: BaseException | None = None) -> None:
    """Return on all ranks if all have the same intent and none has an error. Otherwise all raise the same type."""
    from mpi4py import MPI

    # One reduction finds both the largest and the smallest mark. They are equal only if all intents are.
    mark = int(digest(intent), 16) >> 2
    highest = np.array([error is not None, mark, -mark], np.int64)
    comm.Allreduce(MPI.IN_PLACE, highest, MPI.MAX)
    if not highest[0] and highest[1] == -highest[2]:
        return
    own = None if error is None else _Failure([(c.__module__, c.__qualname__) for c in type(error).__mro__], str(error))
    intents, failures = zip(*comm.allgather((intent, own)))
    for rank, failure in enumerate(failures):
        if failure:
            raise error if error is not None and own and own.classes == failure.classes else failure.rebuilt(rank)
    other = next(rank for rank, theirs in enumerate(intents) if theirs != intents[0])
    raise ValueError(f"all ranks must do the same, but rank 0 has {intents[0]}, and rank {other} has {intents[other]}")


@contextlib.contextmanager
def together(comm: Any, operation: str) -> Iterator[dict[str, Any]]:
    """A context for work that each rank does alone. If any rank raises in it, all do.

    The context gives a dictionary for facts such as a shape. If the ranks enter different facts, all raise ValueError.
    """
    facts: dict[str, Any] = {}
    try:
        yield facts
    except BaseException as error:
        agree(comm, operation, error)
    else:
        agree(comm, f"{operation}({', '.join(f'{name}={value}' for name, value in facts.items())})")
