"""The Attention node by itself: each expansion against NumPy, its checks, and its stored form."""

import pytest
from support.backends import targets

from libnodes import attention
from libnodes.testing import assert_conforms, attention_cases


@pytest.mark.parametrize(("name", "gpu"), targets(attention.expansions()))
def test_matrix(name, gpu, request):
    """`pure` is made of nodes that have matrices of their own."""
    step = 1 if request.config.getoption("--thorough") else 47 if name == "pure" else 11
    assert_conforms(name, attention_cases()[::step], gpu=gpu)
