// Comes before DaCe's headers in a file of plain kernels. It leaves out those that bring CUB, Thrust's iterators and
// cooperative groups, which take two thirds of nvcc's time.
#pragma once

#define __DACE_DYNMAP_CUH
#define __DACE_PERF_REPORTING_H
#define __DACE_REDUCTION_H
#define __DACE_SERIALIZATION_H
#define __DACE_STREAM_H

#include <cuda_runtime.h>
#include <dace/types.h>

// The templates of its copies name these.
namespace dace {
template <class T>
struct wcr_custom;
template <ReductionType, class T, class = void>
struct wcr_fixed;
}  // namespace dace
