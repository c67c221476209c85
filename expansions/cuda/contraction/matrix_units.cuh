// NVIDIA's matrix instructions. Each function here adds the product of a 16 x 4 and a 4 x 8 matrix to a warp's sums.
// Lane 4 i + j holds term j of rows i and i + 8 and of column i, and the sums of those rows in columns 2 j and 2 j + 1.
#pragma once

#include "../numbers.cuh"

namespace libnodes::cuda::contraction {

constexpr bool has_matrix_units = oldest_architecture >= 800;

// Computes the product with shuffles, for GPUs that lack the instructions.
template <class Real>
__device__ void multiply_by_shuffles(const Real* x, Real y, Real* upper, Real* lower) {
  for (int k = 0, lane = threadIdx.x % 32; k < 4; ++k) {
    const Real above = from_lane(x[0], lane / 4 * 4 + k), below = from_lane(x[1], lane / 4 * 4 + k);
    for (int j = 0; j < 2; ++j) {
      const Real right = from_lane(y, (lane % 4 * 2 + j) * 4 + k);
      upper[j] += above * right, lower[j] += below * right;
    }
  }
}

// The instruction for doubles rounds as fused multiply-adds do.
__device__ inline void multiply_in_warp(const double* x, double y, double* upper, double* lower) {
#if __CUDA_ARCH__ >= 900
  asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+d"(upper[0]), "+d"(upper[1]), "+d"(lower[0]), "+d"(lower[1]) : "d"(x[0]), "d"(x[1]), "d"(y));
#elif __CUDA_ARCH__ >= 800
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    double* const sums = half ? lower : upper;
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};" : "+d"(sums[0]), "+d"(sums[1]) : "d"(x[half]), "d"(y));
  }
#else
  multiply_by_shuffles(x, y, upper, lower);
#endif
}

// The factors must come from float16 or bfloat16, which TF32 holds exactly.
__device__ inline void multiply_in_warp(const float* x, float y, float* upper, float* lower) {
#if __CUDA_ARCH__ >= 800
  asm volatile("mma.sync.aligned.m16n8k4.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
      : "r"(__float_as_uint(x[0])), "r"(__float_as_uint(x[1])), "r"(__float_as_uint(y)));
#else
  multiply_by_shuffles(x, y, upper, lower);
#endif
}

__device__ inline void multiply_in_warp(const complex128* x, complex128 y, complex128* upper, complex128* lower) {
  const double x_re[] = {x[0].re, x[1].re}, x_im[] = {x[0].im, x[1].im};
  double re[] = {upper[0].re, upper[1].re, lower[0].re, lower[1].re}, im[] = {upper[0].im, upper[1].im, lower[0].im, lower[1].im};
  multiply_in_warp(x_re, y.re, re, re + 2), multiply_in_warp(x_re, y.im, im, im + 2);
  multiply_in_warp(x_im, -y.im, re, re + 2), multiply_in_warp(x_im, y.re, im, im + 2);
#pragma unroll
  for (int j = 0; j < 2; ++j) upper[j] = {re[j], im[j]}, lower[j] = {re[2 + j], im[2 + j]};
}

// The type in which the matrix units multiply an element. They have no float32, so that is widened.
template <class Element>
using Widened = std::conditional_t<is_half<Element>, float, std::conditional_t<has_parts<Element>, complex128, double>>;

}  // namespace libnodes::cuda::contraction
