"""An edit of DaCe's generated code fails loudly if it does not find its place."""

import pytest

from libnodes.compat.gpu_code.corrections import corrected
from libnodes.compat.host_code.leftovers import tracked


def test_an_allocation_is_held():
    assert "libnodes::hold(x," in tracked("x = dace::aligned_new_array<double>(N, 64);")


@pytest.mark.parametrize("line", ["x = dace::aligned_new(N);", "DACE_GPU_CHECK(gpuMalloc((void**)&x, N));"])
def test_an_allocation_of_another_form_is_reported(line):
    with pytest.raises(RuntimeError, match="cannot find the allocation of x"):
        tracked(line)


def test_another_initialisation_of_the_gpu_is_reported():
    with pytest.raises(RuntimeError, match="cannot find the variables"):
        corrected("int __dace_init_cuda(state_t* __state) { return 0; }")
