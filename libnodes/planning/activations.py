"""The activations that a product can end with."""

from __future__ import annotations

import math

import numpy as np

ACTIVATIONS = ("relu", "gelu")
GELU_SCALE, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


def activate(activation: str | None, x: np.ndarray) -> np.ndarray:
    if activation == "gelu":
        return np.asarray(0.5 * x * (1 + np.tanh(GELU_SCALE * (x + GELU_CUBIC * x * x * x))))
    return np.maximum(x, 0) if activation == "relu" else x
