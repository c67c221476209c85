"""Which of the project's test targets runs a case."""

import pytest


def extended_after(count, values):
    """Parameters of which `make test` takes the first `count`, and `make test-extended` the others."""
    return [pytest.param(value, marks=[pytest.mark.extended] * (turn >= count)) for turn, value in enumerate(values)]
