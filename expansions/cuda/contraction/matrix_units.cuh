// NVIDIA's instructions that multiply matrices of doubles. They round as fused multiply-adds do.
#pragma once

#include "../platform.cuh"

namespace libnodes::cuda::contraction {

constexpr bool has_matrix_units = oldest_architecture >= 800;

// Adds 16 x 4 times 4 x 8 elements. Lane 4 i + j holds the term j of the rows i and i + 8 and of the column i, and the
// sums of those rows in the columns 2 j and 2 j + 1.
__device__ inline void multiply_in_warp(const double* x, double y, double* upper, double* lower) {
#if __CUDA_ARCH__ >= 900
  asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+d"(upper[0]), "+d"(upper[1]), "+d"(lower[0]), "+d"(lower[1]) : "d"(x[0]), "d"(x[1]), "d"(y));
#else
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    double* const sums = half ? lower : upper;
#if __CUDA_ARCH__ >= 800
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};" : "+d"(sums[0]), "+d"(sums[1]) : "d"(x[half]), "d"(y));
#else
    for (int k = 0, lane = threadIdx.x % 32; k < 4; ++k)
      for (int j = 0; j < 2; ++j) sums[j] += from_lane(x[half], lane / 4 * 4 + k) * from_lane(y, (lane % 4 * 2 + j) * 4 + k);
#endif
  }
#endif
}

}  // namespace libnodes::cuda::contraction
