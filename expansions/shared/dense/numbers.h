// Arithmetic for the dense algorithms. A real number R is a double, or a SIMD vector with a lane for each of several
// matrices. An element E is an R or a Complex<R>. A comparison gives a bool, or a mask over the lanes.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#if defined(__CUDACC__) || defined(__HIPCC__)
#define LIBNODES_PORTABLE __host__ __device__ inline
#define LIBNODES_SMALL __host__ __device__ __forceinline__
#define LIBNODES_NOINLINE __host__ __device__
#else
#define LIBNODES_PORTABLE inline
#define LIBNODES_NOINLINE __attribute__((noinline, flatten))
#define LIBNODES_SMALL inline __attribute__((always_inline))
#endif

#pragma GCC visibility push(hidden)
namespace libnodes::dense {

using Index = std::int64_t;

constexpr double epsilon = 0x1p-53, greatest = 0x1.fffffffffffffp1023;

template <class R>
struct Complex {
  R re, im;
};

// Whether E is complex.
template <class E>
constexpr bool has_parts = false;
template <class R>
constexpr bool has_parts<Complex<R>> = true;

template <class R>
LIBNODES_SMALL Complex<R> operator+(Complex<R> x, Complex<R> y) { return {x.re + y.re, x.im + y.im}; }
template <class R>
LIBNODES_SMALL Complex<R> operator-(Complex<R> x, Complex<R> y) { return {x.re - y.re, x.im - y.im}; }
template <class R>
LIBNODES_SMALL Complex<R> operator-(Complex<R> x) { return {-x.re, -x.im}; }
template <class R>
LIBNODES_SMALL Complex<R> operator*(Complex<R> x, R y) { return {x.re * y, x.im * y}; }
template <class R>
LIBNODES_SMALL Complex<R> operator*(Complex<R> x, Complex<R> y) {
  return {x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re};
}

template <class R>
LIBNODES_SMALL R real(R x) { return x; }
template <class R>
LIBNODES_SMALL R real(Complex<R> x) { return x.re; }

template <class R>
LIBNODES_SMALL R imaginary(R) { return R{}; }
template <class R>
LIBNODES_SMALL R imaginary(Complex<R> x) { return x.im; }

template <class R>
LIBNODES_SMALL R conjugate(R x) { return x; }
template <class R>
LIBNODES_SMALL Complex<R> conjugate(Complex<R> x) { return {x.re, -x.im}; }

// The element type of a pointer, or of anything that is indexed like one.
template <class P>
using ElementOf = std::remove_cv_t<std::remove_reference_t<decltype(std::declval<P&>()[0])>>;
template <class E>
using RealOf = decltype(real(E{}));
template <class R>
using MaskOf = decltype(R{} < R{});
template <class R>
using BitsOf = std::conditional_t<std::is_same_v<R, double>, std::int64_t, MaskOf<R>>;

// Returns an element with the real number x in every lane.
template <class E>
LIBNODES_SMALL E constant(double x) {
  if constexpr (has_parts<E>) return {constant<RealOf<E>>(x), RealOf<E>{}};
  else return x - E{};
}

template <class E>
LIBNODES_SMALL E from_real(RealOf<E> x) {
  if constexpr (has_parts<E>) return {x, RealOf<E>{}};
  else return x;
}

template <class To, class From>
LIBNODES_SMALL To reinterpreted(From x) {
  To y;
  memcpy(&y, &x, sizeof y);
  return y;
}

template <class Mask, class R>
LIBNODES_SMALL R either(Mask mask, R x, R y) { return mask ? x : y; }
template <class Mask, class R>
LIBNODES_SMALL Complex<R> either(Mask mask, Complex<R> x, Complex<R> y) { return {mask ? x.re : y.re, mask ? x.im : y.im}; }

template <class Mask, class E>
LIBNODES_SMALL void exchange_where(Mask mask, E& x, E& y) {
  const E old = x;
  x = either(mask, y, old), y = either(mask, old, y);
}

LIBNODES_SMALL bool any(bool mask) { return mask; }

template <class Mask>
LIBNODES_SMALL bool any(Mask mask) {
#if defined(__AVX__) && !defined(__CUDACC__) && !defined(__HIPCC__)
  typedef double Four __attribute__((vector_size(32)));
  if constexpr (sizeof mask == sizeof(Four)) return __builtin_ia32_movmskpd256(reinterpreted<Four>(mask));
#endif
  std::int64_t found = 0;
  for (unsigned lane = 0; lane < sizeof mask / 8; ++lane) found |= mask[lane];
  return found;
}

template <class R, class Function>
LIBNODES_SMALL R in_each_lane(R x, Function function) {
  if constexpr (std::is_same_v<R, double>) x = function(x);
  else for (unsigned lane = 0; lane < sizeof x / 8; ++lane) x[lane] = function(x[lane]);
  return x;
}

template <class R>
LIBNODES_SMALL R root(R x) {
#if defined(__AVX__) && !defined(__CUDACC__) && !defined(__HIPCC__)
  if constexpr (sizeof x == 32) return __builtin_ia32_sqrtpd256(x);
#endif
  return in_each_lane(x, [](double y) { return ::sqrt(y); });
}

// Returns |re| + |im|, by which LAPACK compares pivots.
template <class R>
LIBNODES_SMALL R magnitude(R x) { return reinterpreted<R>(reinterpreted<BitsOf<R>>(x) & INT64_MAX); }
template <class R>
LIBNODES_SMALL R magnitude(Complex<R> x) { return magnitude(x.re) + magnitude(x.im); }

// Gives x, which must not be negative, the sign of `sign`.
template <class R>
LIBNODES_SMALL R with_sign(R x, R sign) {
  return reinterpreted<R>(reinterpreted<BitsOf<R>>(x) | (reinterpreted<BitsOf<R>>(sign) & INT64_MIN));
}

template <class R>
LIBNODES_SMALL R squared(R x) { return x * x; }
template <class R>
LIBNODES_SMALL R squared(Complex<R> x) { return x.re * x.re + x.im * x.im; }

// Returns the greatest of `size` and the magnitudes of the parts of x. A NaN is greater than any number.
template <class R>
LIBNODES_SMALL R larger(R size, R x) {
  const auto bits = reinterpreted<BitsOf<R>>(size), other = reinterpreted<BitsOf<R>>(magnitude(x));
  return reinterpreted<R>(other > bits ? other : bits);
}
template <class R>
LIBNODES_SMALL R larger(R size, Complex<R> x) { return larger(larger(size, x.re), x.im); }

// A power of two that brings a magnitude near 1, and its inverse. Multiplying by them is exact.
template <class R>
struct Scale {
  R factor, inverse;

  LIBNODES_SMALL explicit Scale(R size) {
    constexpr std::int64_t exponent = std::int64_t(0x7ff) << 52, of_one = std::int64_t(0x3ff) << 52;
    size = size < 0x1p1022 ? size : constant<R>(0x1p1022);
    const auto bits = reinterpreted<BitsOf<R>>(size > 0x1p-1022 ? size : constant<R>(0x1p-1022)) & exponent;
    factor = reinterpreted<R>(2 * of_one - bits), inverse = reinterpreted<R>(bits);
  }
};

template <class R>
LIBNODES_SMALL R modulus(R x) { return magnitude(x); }
template <class R>
LIBNODES_SMALL R modulus(Complex<R> x) {
  const Scale<R> scale(larger(R{}, x));
  return root(squared(x * scale.factor)) * scale.inverse;
}

template <class R>
LIBNODES_SMALL R reciprocal(R x) { return 1 / x; }

// Uses the ratio of the parts, since their squares may overflow.
template <class R>
LIBNODES_SMALL Complex<R> reciprocal(Complex<R> x) {
  const auto is_flat = magnitude(x.re) >= magnitude(x.im);
  const R large = is_flat ? x.re : x.im, ratio = (is_flat ? x.im : x.re) / large, part = 1 / (large * (1 + ratio * ratio));
  return {is_flat ? part : ratio * part, is_flat ? -ratio * part : -part};
}

// Divides by multiplying with the reciprocal. The scale keeps the reciprocal of a subnormal number finite.
template <class E>
struct Divisor {
  using R = RealOf<E>;
  R scale;
  E inverse;

  LIBNODES_SMALL explicit Divisor(E x)
      : scale(magnitude(x) < 0x1p-1000 ? constant<R>(0x1p100) : constant<R>(1)), inverse(reciprocal(x * scale)) {}
  LIBNODES_SMALL E operator()(E x) const { return x * scale * inverse; }
};

LIBNODES_SMALL Index lesser(Index x, Index y) { return x < y ? x : y; }

// The position of an operand in the workspace. Methods work on dense copies of their operands.
struct Slot {
  Index offset, rows, columns;
  Index row, column;        // The strides.
  bool is_upper = false;    // Whether the output gets zeros below the diagonal, whatever the workspace holds there.
};

LIBNODES_SMALL Slot by_columns(Index offset, Index rows, Index columns) { return {offset, rows, columns, 1, rows}; }

}  // namespace libnodes::dense
#pragma GCC visibility pop
