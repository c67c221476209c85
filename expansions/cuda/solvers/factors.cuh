// LU and Cholesky factorisations of a dense, row-major matrix by a team of threads, each of which owns some columns.
// Step k only reads column k, so it needs one barrier. The whole block must call them.
#pragma once

#include <cmath>

#include "../numbers.cuh"

namespace libnodes::cuda::factors {

// Products are rounded before they are subtracted, so that a pivot of a singular matrix tends to be zero where NumPy's is.
__device__ inline double minus_product(double a, double x, double y) { return a - __dmul_rn(x, y); }
__device__ inline complex128 minus_product(complex128 a, complex128 x, complex128 y) {
  return {a.re - (x.re * y.re - x.im * y.im), a.im - (x.re * y.im + x.im * y.re)};
}

__device__ inline double scaled(double x, double factor) { return x * factor; }
__device__ inline complex128 scaled(complex128 x, double factor) { return {x.re * factor, x.im * factor}; }

__device__ inline double conjugated(double x) { return x; }
__device__ inline complex128 conjugated(complex128 x) { return {x.re, -x.im}; }

// Returns |re| + |im|, by which LAPACK compares pivots.
__device__ inline double magnitude(double x) { return fabs(x); }
__device__ inline double magnitude(complex128 x) { return fabs(x.re) + fabs(x.im); }

__device__ inline double reciprocal(double x) { return 1 / x; }

// Uses the ratio of the parts, since their squares may overflow.
__device__ inline complex128 reciprocal(complex128 x) {
  const bool is_flat = fabs(x.re) >= fabs(x.im);
  const double large = is_flat ? x.re : x.im, ratio = (is_flat ? x.im : x.re) / large, part = 1 / (large * (1 + ratio * ratio));
  return {is_flat ? part : ratio * part, is_flat ? -ratio * part : -part};
}

// Divides by multiplying. The scale keeps the reciprocal of a subnormal number finite.
template <class E>
struct Dividing {
  double scale;
  E inverse;

  __device__ explicit Dividing(E x) : scale(magnitude(x) < 0x1p-1000 ? 0x1p100 : 1), inverse(reciprocal(scaled(x, scale))) {}
  __device__ E operator()(E x) const { return multiply(scaled(x, scale), inverse); }
};

// One thread's view of a matrix, whose right-hand sides fill the columns from `order` to `width`.
template <class E, class Int>
struct Team {
  E* elements;  // Null for a team without a matrix, which only takes part in the barriers.
  Int order, width;
  int member, members;

  __device__ E& operator()(Int i, Int j) const { return elements[i * width + j]; }
};

template <class E, class Int>
__device__ Int pivot_row(const Team<E, Int>& a, Int k) {
  Int row = k;
  double largest = magnitude(a(k, k));
#pragma unroll 2
  for (Int i = k + 1; i < a.order; ++i)
    if (const double size = magnitude(a(i, k)); size > largest) row = i, largest = size;
  return row;
}

// Exchanges the rows k and `row`, and clears column k below the diagonal, in the columns after k. L is not kept.
template <class E, class Int>
__device__ void eliminate(const Team<E, Int>& a, Int k, Int row) {
  const Dividing<E> divide(a(row, k));
  for (Int j = k + 1 + a.member; j < a.width; j += a.members) {
    const E x = a(row, j);
    a(row, j) = a(k, j), a(k, j) = x;
#pragma unroll 2
    for (Int i = k + 1; i < a.order; ++i) a(i, j) = minus_product(a(i, j), divide(a(i == row ? k : i, k)), x);
  }
}

template <class E, class Int>
__device__ void substitute_back(const Team<E, Int>& a) {
  for (Int j = a.order + a.member; j < a.width; j += a.members)
    for (Int i = a.order - 1; i >= 0; --i) {
      E x = a(i, j);
#pragma unroll 2
      for (Int k = a.order - 1; k > i; --k) x = minus_product(x, a(i, k), a(k, j));
      a(i, j) = Dividing<E>(a(i, i))(x);
    }
}

// Replaces the right-hand sides by the solution. False if a pivot is zero.
template <class E, class Int>
__device__ bool solve(const Team<E, Int>& a) {
  bool is_regular = true;
  for (Int k = 0; k < a.order; ++k) {
    Int row = k;
    if (a.elements) eliminate(a, k, row = pivot_row(a, k));
    __syncthreads();
    if (a.elements && a.member == 0) is_regular &= magnitude(a(k, k) = a(row, k)) != 0;
  }
  __syncthreads();
  if (a.elements) substitute_back(a);
  return is_regular;
}

// Replaces the matrix by its lower factor. False if it is not positive definite; as in NumPy, a NaN is no failure.
template <class E, class Int>
__device__ bool cholesky(const Team<E, Int>& a) {
  bool is_definite = true;
  for (Int k = 0; k < a.order; ++k) {
    const double square = a.elements ? convert<double>(a(k, k)) : 1, diagonal = sqrt(square), inverse = 1 / diagonal;
    is_definite &= !(square <= 0);
    for (Int j = k + 1 + a.member; a.elements && j < a.order; j += a.members) {
      const E x = conjugated(scaled(a(j, k), inverse));
#pragma unroll 2
      for (Int i = a.order - 1; i >= j; --i) a(i, j) = minus_product(a(i, j), scaled(a(i, k), inverse), x);
    }
    __syncthreads();
    for (Int i = a.member; a.elements && i < a.order; i += a.members)
      a(i, k) = i > k ? scaled(a(i, k), inverse) : convert<E>(i == k ? diagonal : 0);
  }
  return is_definite;
}

}  // namespace libnodes::cuda::factors
