"""Carries a failure in generated code to a Python exception."""

from __future__ import annotations

import builtins
from pathlib import Path

import numpy as np

HEADER = Path(__file__).with_name("failures.h")


def exception_for(failure: bytes) -> Exception:
    kind, _, message = failure.decode(errors="replace").partition(" ")
    error: Exception = getattr(np.linalg if kind == "LinAlgError" else builtins, kind, RuntimeError)(message)
    return error
