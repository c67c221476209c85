"""cuBLAS or rocBLAS among other kernels, and its precision."""

import dace
import numpy as np
import pytest
from support.arrays import random
from support.graphs import N, product_program

from libnodes import blas, change_default


@pytest.mark.gpu
@pytest.mark.parametrize("streams", [-1, 0, 3])
def test_the_gpus_blas_is_ordered_with_the_kernels_around_it(gpu_blas, streams):
    @dace.program
    def ordered(a: dace.float64[N, N], b: dace.float64[N, N], c: dace.float64[N, N]):
        c[:] = np.einsum("ik,kj->ji", (a + 1)[::-1], b * 2) + (b @ a) * 3

    a, b, c = random(1500, 1500), random(1500, 1500).T.copy(), np.empty((1500, 1500))
    with dace.config.set_temporary("compiler", "cuda", "max_concurrent_streams", value=streams):
        with change_default(blas, gpu_blas):
            sdfg = ordered.to_sdfg()
        sdfg.apply_gpu_transformations()
        with change_default(blas, gpu_blas, strict=True):
            sdfg(a=a, b=b, c=c, N=1500)
    np.testing.assert_allclose(c, ((a + 1)[::-1] @ (b * 2)).T + (b @ a) * 3)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "value", "count"), [(dace.float32, 1024.5, 1), (dace.float16, 2.0**-10, 1 << 17)])
def test_the_gpus_blas_keeps_its_precision(gpu_blas, dtype, value, count):
    """TF32 would drop the half in 1024.5, and a sum in float16 would stall long before 128."""
    a, b = np.full((256, max(count, 256)), value, dtype.type), np.ones((max(count, 256), 256), dtype.type)
    b[count:] = 0
    with change_default(blas, gpu_blas):
        np.testing.assert_array_equal(product_program(dtype)(a, b), np.full((256, 256), value * count))
