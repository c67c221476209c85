// LU and Cholesky factorisations, each written once for a single matrix and for one matrix in each lane of a vector.
#pragma once

#include "systems.h"

#pragma GCC visibility push(hidden)
namespace libnodes::native {

template <class R>
LIBNODES_INLINE Complex<R> operator+(Complex<R> x, Complex<R> y) { return {x.re + y.re, x.im + y.im}; }
template <class R>
LIBNODES_INLINE Complex<R> operator-(Complex<R> x, Complex<R> y) { return {x.re - y.re, x.im - y.im}; }
template <class R>
LIBNODES_INLINE Complex<R> operator*(Complex<R> x, R y) { return {x.re * y, x.im * y}; }
template <class R>
LIBNODES_INLINE Complex<R> operator*(Complex<R> x, Complex<R> y) {
  return {x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re};
}

namespace lanewise {

template <class R>
LIBNODES_INLINE R real(R x) { return x; }
template <class R>
LIBNODES_INLINE R real(Complex<R> x) { return x.re; }

template <class R>
LIBNODES_INLINE R conjugate(R x) { return x; }
template <class R>
LIBNODES_INLINE Complex<R> conjugate(Complex<R> x) { return {x.re, -x.im}; }

// What LAPACK compares pivots by.
template <class R>
LIBNODES_INLINE R magnitude(R x) { return x < 0 ? -x : x; }
template <class R>
LIBNODES_INLINE R magnitude(Complex<R> x) { return magnitude(x.re) + magnitude(x.im); }

template <class Mask, class R>
LIBNODES_INLINE R either(Mask mask, R x, R y) { return mask ? x : y; }
template <class Mask, class R>
LIBNODES_INLINE Complex<R> either(Mask mask, Complex<R> x, Complex<R> y) { return {mask ? x.re : y.re, mask ? x.im : y.im}; }

template <class Mask>
LIBNODES_INLINE bool any(Mask mask) {
  if constexpr (std::is_same_v<Mask, bool>) return mask;
  else return collapse<Index, lanes<double>>(get<Vector<Index>>(&mask), [](auto x, auto y) { return x | y; });
}

template <class R>
LIBNODES_INLINE R root(R x) {
  if constexpr (std::is_same_v<R, double>) x = __builtin_sqrt(x);
  else for (int lane = 0; lane < lanes<double>; ++lane) x[lane] = __builtin_sqrt(x[lane]);
  return x;
}

template <class R>
LIBNODES_INLINE R reciprocal(R x) { return 1 / x; }

// By the ratio of the parts, since their squares may overflow.
template <class R>
LIBNODES_INLINE Complex<R> reciprocal(Complex<R> x) {
  const auto is_flat = magnitude(x.re) >= magnitude(x.im);
  const R large = is_flat ? x.re : x.im, ratio = (is_flat ? x.im : x.re) / large, part = 1 / (large * (1 + ratio * ratio));
  return {is_flat ? part : ratio * part, is_flat ? -ratio * part : -part};
}

// Divides by multiplying. The scale keeps the reciprocal of a subnormal number finite.
template <class E>
struct Divisor {
  using R = decltype(real(E{}));
  R scale;
  E inverse;

  explicit Divisor(E x) : scale(magnitude(x) < 0x1p-1000 ? R{} + 0x1p100 : R{} + 1), inverse(reciprocal(x * scale)) {}
  E operator()(E x) const { return x * scale * inverse; }
};

// Applies the first `done` columns of L to another column. Products are summed before they are subtracted, as in
// NumPy's OpenBLAS, so that a pivot of a singular matrix tends to round to zero where it does there.
template <class E>
LIBNODES_INLINE void eliminate(Index n, Index done, const E* __restrict l, E* __restrict column, E* __restrict sums) {
  for (Index i = 0; i < n; ++i) sums[i] = E{};
  for (Index k = 0; k < done; ++k) {
    const E x = column[k] = column[k] - sums[k];
    for (Index i = k + 1; i < n; ++i) sums[i] = sums[i] + l[i + k * n] * x;
  }
  for (Index i = done; i < n; ++i) column[i] = column[i] - sums[i];
}

// Brings the largest element on or below the diagonal of column k onto it. False if that is zero.
template <class E>
LIBNODES_INLINE bool pivot(Index n, Index width, Index k, E* a) {
  using R = decltype(real(E{}));
  R largest = magnitude(a[k + k * n]), row = R{};
  for (Index i = k + 1; i < n; ++i) {
    const R size = magnitude(a[i + k * n]);
    row = size > largest ? R{} + double(i) : row;
    largest = size > largest ? size : largest;
  }
  for (Index i = k + 1; i < n; ++i)
    if (const auto takes = row == double(i); any(takes))
      for (E* column = a; column < a + width * n; column += n) {
        const E upper = column[k], lower = column[i];
        column[k] = either(takes, lower, upper), column[i] = either(takes, upper, lower);
      }
  return !any(largest == 0);
}

// These two take the elements as Systems::each gives them. `known` is the order, or 0 if only a run can tell it.
template <int known, class E>
__attribute__((noinline)) bool solve(Index order, Index columns, E* a) {
  const Index n = known ? known : order;
  E *const sides = a + n * n, *const end = sides + n * columns, in_registers[known ? known : 1];
  E* const sums = known ? in_registers : end;
  for (Index k = 0; k < n; ++k) {
    E* column = a + k * n;
    eliminate(n, k, a, column, sums);
    if (!pivot(n, n + columns, k, a)) return false;
    const Divisor<E> divide(column[k]);
    for (Index i = k + 1; i < n; ++i) column[i] = divide(column[i]);
  }
  for (E* x = sides; x < end; x += n) eliminate(n, n, a, x, sums);
  for (Index k = n - 1; k >= 0; --k) {
    const E* __restrict u = a + k * n;
    const Divisor<E> divide(u[k]);
    for (E* x = sides; x < end; x += n) {
      const E found = x[k] = divide(x[k]);
      for (Index i = 0; i < k; ++i) x[i] = x[i] - u[i] * found;
    }
  }
  return true;
}

// As in NumPy, a NaN is no failure.
template <int known, class E>
__attribute__((noinline)) bool cholesky(Index order, E* a) {
  const Index n = known ? known : order;
  for (Index j = 0; j < n; ++j) {
    E* __restrict column = a + j * n;
    for (const E* l = a; l < a + j * n; l += n) {
      const E x = conjugate(l[j]);
      for (Index i = j; i < n; ++i) column[i] = column[i] - l[i] * x;
    }
    if (any(real(column[j]) <= 0)) return false;
    const auto diagonal = root(real(column[j])), inverse = 1 / diagonal;
    column[j] = E{diagonal};
    for (Index i = j + 1; i < n; ++i) column[i] = column[i] * inverse;
  }
  return true;
}

}  // namespace lanewise

// Runs any Systems, and returns whether all its matrices were regular, or positive definite.
template <int known, class Job>
bool factorise(const Job& job) {
  constexpr int width = lanes<double>;
  constexpr Index cached_elements = (512 << 10) / vector_bytes;
  const auto one_group = [&](auto* elements) {
    if constexpr (Job::task == Task::cholesky) return lanewise::cholesky<known>(job.order, elements);
    else return lanewise::solve<known>(job.order, job.columns, elements);
  };
  const bool is_cached = job.order * (job.order + job.columns) * (1 + Job::complex) <= cached_elements;
  if (is_cached && 2 * job.batch.volume() > width) return job.template each<width>(job.is_worth_threads(), one_group);
  return job.template each<1>(job.is_worth_threads(), one_group);
}

}  // namespace libnodes::native
#pragma GCC visibility pop
