// Operations on complex64 and complex128. The C++ library's own arithmetic treats infinities differently from NumPy.
#pragma once

#include "reals.h"

#ifdef LIBNODES_FOR_GPU
#include "complex_functions.h"
#endif

namespace libnodes_scalar {

#ifdef LIBNODES_FOR_GPU
namespace library = complex_functions;
#else
namespace library = std;
#endif

template <Complex T> using Part = typename T::value_type;
template <Real T> using ComplexOf = std::conditional_t<sizeof(T) == 4, dace::complex64, dace::complex128>;

// Convert to and from the type that the library's functions take.
template <Complex T> LIBNODES_SCALAR library::complex<Part<T>> to_library(T z) { return {z.real(), z.imag()}; }
template <Real T> LIBNODES_SCALAR ComplexOf<T> from_library(library::complex<T> z) { return {z.real(), z.imag()}; }

template <Real T> LIBNODES_SCALAR ComplexOf<T> complex(T real, T imaginary) { return {real, imaginary}; }
template <Complex T> LIBNODES_SCALAR Part<T> real(T z) { return z.real(); }
template <Complex T> LIBNODES_SCALAR Part<T> imag(T z) { return z.imag(); }
template <Complex T> LIBNODES_SCALAR Part<T> absolute(T z) { return hypot(z.real(), z.imag()); }
template <Complex T> LIBNODES_SCALAR T conjugate(T z) { return {z.real(), -z.imag()}; }
template <Complex T> LIBNODES_SCALAR T negative(T z) { return {-z.real(), -z.imag()}; }
template <Complex T> LIBNODES_SCALAR T rint(T z) { return {rint(z.real()), rint(z.imag())}; }
template <Complex T> LIBNODES_SCALAR T add(T a, T b) { return {a.real() + b.real(), a.imag() + b.imag()}; }
template <Complex T> LIBNODES_SCALAR T subtract(T a, T b) { return {a.real() - b.real(), a.imag() - b.imag()}; }
template <Complex T> LIBNODES_SCALAR T scaled(T z, Part<T> x) { return {multiply(z.real(), x), multiply(z.imag(), x)}; }

// |z|^2. It overflows only where the square of `absolute` does, and an infinity wins over a NaN as it does there.
template <Complex T>
LIBNODES_SCALAR Part<T> squared_magnitude(T z) {
  const Part<T> x = z.real(), y = z.imag();
  return where(isinf(x) | isinf(y), infinity<Part<T>>(), multiply_add(x, x, y * y));
}

template <Complex T> LIBNODES_SCALAR bool isnan(T z) { return isnan(z.real()) || isnan(z.imag()); }
template <Complex T> LIBNODES_SCALAR bool isinf(T z) { return isinf(z.real()) || isinf(z.imag()); }
template <Complex T> LIBNODES_SCALAR bool isfinite(T z) { return isfinite(z.real()) && isfinite(z.imag()); }

// Complex numbers are ordered by their real parts, and then by their imaginary parts.
template <Complex T>
LIBNODES_SCALAR bool less(T a, T b) {
  return a.real() == b.real() ? a.imag() < b.imag() : a.real() < b.real() && !isnan(a) && !isnan(b);
}

template <Complex T> LIBNODES_SCALAR bool equal(T a, T b) { return a.real() == b.real() && a.imag() == b.imag(); }
template <Complex T> LIBNODES_SCALAR bool not_equal(T a, T b) { return !equal(a, b); }
template <Complex T> LIBNODES_SCALAR bool less_equal(T a, T b) { return less(a, b) || equal(a, b); }
template <Complex T> LIBNODES_SCALAR bool greater(T a, T b) { return less(b, a); }
template <Complex T> LIBNODES_SCALAR bool greater_equal(T a, T b) { return less_equal(b, a); }
template <Complex T> LIBNODES_SCALAR T maximum(T a, T b) { return isnan(a) || less_equal(b, a) ? a : b; }
template <Complex T> LIBNODES_SCALAR T minimum(T a, T b) { return isnan(a) || less_equal(a, b) ? a : b; }
template <Complex T> LIBNODES_SCALAR T fmax(T a, T b) { return isnan(b) || less_equal(b, a) ? a : b; }
template <Complex T> LIBNODES_SCALAR T fmin(T a, T b) { return isnan(b) || less_equal(a, b) ? a : b; }

// The sign is flipped in the bits. GCC 12 turns alternating sums and differences of products into fused operations even
// without contraction, and would rewrite a sum of a negated product to that pattern.
template <Complex T>
LIBNODES_SCALAR T multiply(T a, T b) {
  using Word = Bits<Part<T>>;
  const auto flipped = bitcast<Part<T>>(bitcast<Word>(b.imag()) ^ Word(1) << (8 * sizeof(Word) - 1));
  return {multiply(a.real(), b.real()) + multiply(a.imag(), flipped),
          multiply(a.imag(), b.real()) + multiply(a.real(), b.imag())};
}

template <Complex T> LIBNODES_SCALAR T square(T z) { return multiply(z, z); }

// Smith's method divides by the larger part first, so that no square overflows.
template <Complex T>
LIBNODES_SCALAR T divide(T a, T b) {
  if (!is_true(b)) return {a.real() / fabs(b.real()), a.imag() / fabs(b.imag())};
  const bool is_flat = fabs(b.real()) >= fabs(b.imag());
  const auto larger = is_flat ? b.real() : b.imag(), smaller = is_flat ? b.imag() : b.real(), ratio = smaller / larger;
  const T numerator = is_flat ? T(a.real() + multiply(a.imag(), ratio), a.imag() - multiply(a.real(), ratio))
                              : T(multiply(a.real(), ratio) + a.imag(), multiply(a.imag(), ratio) - a.real());
  return scaled(numerator, 1 / (larger + multiply(smaller, ratio)));
}

template <Complex T>
LIBNODES_SCALAR T reciprocal(T z) {
  const bool is_flat = fabs(z.real()) >= fabs(z.imag());
  const auto larger = is_flat ? z.real() : z.imag(), smaller = is_flat ? z.imag() : z.real(), ratio = smaller / larger;
  const auto divisor = larger + multiply(smaller, ratio);
  return is_flat ? T(1 / divisor, -ratio / divisor) : T(ratio / divisor, -1 / divisor);
}

template <Complex T>
LIBNODES_SCALAR T sign(T z) {
  const auto size = absolute(z), unknown = not_a_number<Part<T>>();
  if (!isinf(size)) return size == 0 ? T(0, 0) : T(z.real() / size, z.imag() / size);
  if (!isinf(z.real())) return T(0, z.imag() > 0 ? 1 : -1);
  return isinf(z.imag()) ? T(unknown, unknown) : T(sign(z.real()), 0);
}

#define LIBNODES_UNARY(name, routine) \
  template <Complex T> LIBNODES_SCALAR T name(T z) { return from_library(library::routine(to_library(z))); }
LIBNODES_UNARY(arccos, acos)
LIBNODES_UNARY(arccosh, acosh)
LIBNODES_UNARY(arcsin, asin)
LIBNODES_UNARY(arcsinh, asinh)
LIBNODES_UNARY(arctan, atan)
LIBNODES_UNARY(arctanh, atanh)
LIBNODES_UNARY(cos, cos)
LIBNODES_UNARY(cosh, cosh)
LIBNODES_UNARY(exp, exp)
LIBNODES_UNARY(log, log)
LIBNODES_UNARY(sin, sin)
LIBNODES_UNARY(sinh, sinh)
LIBNODES_UNARY(sqrt, sqrt)
LIBNODES_UNARY(tan, tan)
LIBNODES_UNARY(tanh, tanh)
#undef LIBNODES_UNARY

// These calls are qualified, since argument-dependent lookup would otherwise prefer Thrust's functions.
template <Complex T> LIBNODES_SCALAR T exp2(T z) { return libnodes_scalar::exp(scaled(z, ln2<Part<T>>)); }
template <Complex T> LIBNODES_SCALAR T log2(T z) { return scaled(libnodes_scalar::log(z), log2_of_e<Part<T>>); }
template <Complex T> LIBNODES_SCALAR T log10(T z) { return scaled(libnodes_scalar::log(z), 0.4342944819032518); }

template <Complex T>
LIBNODES_SCALAR T log1p(T z) {
  return {std::log(hypot(z.real() + 1, z.imag())), arctan2(z.imag(), z.real() + 1)};
}

template <Complex T>
LIBNODES_SCALAR T expm1(T z) {
  const auto x = z.real(), y = z.imag(), half = sin(y / 2);
  return {multiply(std::expm1(x), cos(y)) - multiply(2 * half, half), multiply(std::exp(x), sin(y))};
}

// Whole exponents below 100 use products, which are exact where a logarithm is not.
template <Complex T>
LIBNODES_SCALAR T power(T base, T exponent) {
  const auto n = exponent.real(), unknown = not_a_number<Part<T>>();
  if (!is_true(exponent)) return T(1, 0);
  if (!is_true(base)) return n > 0 ? T(0, 0) : T(unknown, unknown);
  if (exponent.imag() != 0 || !(fabs(n) < 100) || n != trunc(n)) return from_library(library::pow(to_library(base), to_library(exponent)));
  if (n == 1 || n == 2 || n == 3) return n == 1 ? base : n == 2 ? square(base) : multiply(base, square(base));
  T result(1, 0);
  for (int left = int(fabs(n)); left != 0; left >>= 1, base = square(base))
    if (left & 1) result = multiply(result, base);
  return n < 0 ? divide(T(1, 0), result) : result;
}

}  // namespace libnodes_scalar
