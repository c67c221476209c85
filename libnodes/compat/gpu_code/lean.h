// Included before DaCe's headers in a file of plain kernels. It skips the headers that bring in CUB, Thrust's iterators
// and cooperative groups, which take two thirds of nvcc's time.
#pragma once

#define __DACE_DYNMAP_CUH
#define __DACE_PERF_REPORTING_H
#define __DACE_SERIALIZATION_H
#define __DACE_STREAM_H

#include <cuda_runtime.h>
#include <dace/types.h>
#include <dace/vector.h>
#include <dace/math.h>

// This header's atomics depend on __CUDA_ARCH__. __CUDACC__ only adds CUB, iterators for CUB, and warp reductions.
#pragma push_macro("__CUDACC__")
#undef __CUDACC__
#include <dace/reduction.h>
#pragma pop_macro("__CUDACC__")
