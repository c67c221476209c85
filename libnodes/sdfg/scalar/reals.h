// Operations on float32 and float64.
#pragma once

#include "exponentials.h"

namespace libnodes_scalar {

template <Real T> constexpr T ln2 = T(0.6931471805599453);
template <Real T> constexpr T log2_of_e = T(1.4426950408889634);
template <Real T> constexpr T pi = T(3.141592653589793);

// No compiler may fuse a product with a sum. For GCC, scalar_operations.h sees to that.
template <Real T>
LIBNODES_SCALAR T multiply(T a, T b) {
#ifdef __clang__
#pragma clang fp contract(off)
#endif
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(T) == 4) return __fmul_rn(a, b);
  else return __dmul_rn(a, b);
#else
  return a * b;
#endif
}

template <Real T> LIBNODES_SCALAR T add(T a, T b) { return a + b; }
template <Real T> LIBNODES_SCALAR T subtract(T a, T b) { return a - b; }
template <Real T> LIBNODES_SCALAR T divide(T a, T b) { return a / b; }
template <Real T> LIBNODES_SCALAR T negative(T x) { return -x; }
template <Real T> LIBNODES_SCALAR T square(T x) { return multiply(x, x); }
template <Real T> LIBNODES_SCALAR T reciprocal(T x) { return 1 / x; }
template <Real T> LIBNODES_SCALAR T deg2rad(T x) { return multiply(x, pi<T> / 180); }
template <Real T> LIBNODES_SCALAR T rad2deg(T x) { return multiply(x, 180 / pi<T>); }
template <Real T> LIBNODES_SCALAR T sign(T x) { return x > 0 ? T(1) : x < 0 ? T(-1) : x == 0 ? T(0) : x; }
template <Real T> LIBNODES_SCALAR T heaviside(T x, T at_zero) { return x > 0 ? T(1) : x < 0 ? T(0) : x == 0 ? at_zero : x; }
template <Real T> LIBNODES_SCALAR bool isinf(T x) { return std::fabs(x) == infinity<T>(); }
template <Real T> LIBNODES_SCALAR bool isfinite(T x) { return std::fabs(x) < infinity<T>(); }
template <Real T> LIBNODES_SCALAR bool signbit(T x) { return bitcast<Bits<T>>(x) >> (8 * sizeof(T) - 1); }

#define LIBNODES_UNARY(name, routine) \
  template <Real T> LIBNODES_SCALAR T name(T x) { return std::routine(x); }
#define LIBNODES_BINARY(name, routine) \
  template <Real T> LIBNODES_SCALAR T name(T a, T b) { return std::routine(a, b); }
LIBNODES_UNARY(absolute, fabs)
LIBNODES_UNARY(arccos, acos)
LIBNODES_UNARY(arccosh, acosh)
LIBNODES_UNARY(arcsin, asin)
LIBNODES_UNARY(arcsinh, asinh)
LIBNODES_UNARY(arctan, atan)
LIBNODES_UNARY(arctanh, atanh)
LIBNODES_UNARY(cbrt, cbrt)
LIBNODES_UNARY(ceil, ceil)
LIBNODES_UNARY(cos, cos)
LIBNODES_UNARY(cosh, cosh)
LIBNODES_UNARY(erfc, erfc)
LIBNODES_UNARY(exp2, exp2)
LIBNODES_UNARY(fabs, fabs)
LIBNODES_UNARY(floor, floor)
LIBNODES_UNARY(gamma, tgamma)
LIBNODES_UNARY(lgamma, lgamma)
LIBNODES_UNARY(log10, log10)
LIBNODES_UNARY(log2, log2)
LIBNODES_UNARY(rint, rint)
LIBNODES_UNARY(sin, sin)
LIBNODES_UNARY(sinh, sinh)
LIBNODES_UNARY(sqrt, sqrt)
LIBNODES_UNARY(tan, tan)
LIBNODES_UNARY(trunc, trunc)
LIBNODES_BINARY(arctan2, atan2)
LIBNODES_BINARY(copysign, copysign)
LIBNODES_BINARY(fmod, fmod)
LIBNODES_BINARY(nextafter, nextafter)
LIBNODES_BINARY(power, pow)
#undef LIBNODES_UNARY
#undef LIBNODES_BINARY

// CUDA's may round up, which next to the largest number gives infinity.
template <Real T>
LIBNODES_SCALAR T hypot(T a, T b) {
  const T large = std::fmax(std::fabs(a), std::fabs(b)), small = std::fmin(std::fabs(a), std::fabs(b));
  return small < large * T(0x1p-60) ? large : std::hypot(a, b);
}

template <Real T>
LIBNODES_SCALAR T remainder(T a, T b) {
  const T rest = fmod(a, b);
  return rest == 0 ? copysign(T(0), b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

// The floor of `a / b` would be that of a rounded quotient, so that 1.0 // 0.1 would be 10.
template <Real T>
LIBNODES_SCALAR T floor_divide(T a, T b) {
  if (b == 0) return a / b;
  const T rest = fmod(a, b), near = (a - rest) / b - T(rest != 0 && (rest < 0) != (b < 0)), whole = floor(near);
  return near == 0 ? copysign(T(0), a / b) : near - whole > T(0.5) ? whole + 1 : whole;
}

// Equal arguments are apart because the difference of two infinities is NaN.
template <Real T>
LIBNODES_SCALAR T logaddexp(T a, T b) {
  return a == b ? a + ln2<T> : maximum(a, b) + log1p(exp(-fabs(a - b)));
}

template <Real T>
LIBNODES_SCALAR T logaddexp2(T a, T b) {
  return a == b ? a + 1 : maximum(a, b) + multiply(T(log2_of_e<T>), log1p(exp2(-fabs(a - b))));
}

template <Real T>
LIBNODES_SCALAR T spacing(T x) {
  return nextafter(x, x < 0 ? -infinity<T>() : infinity<T>()) - x;
}

template <Real T>
LIBNODES_SCALAR T ldexp(T x, std::int64_t power) {
  return std::ldexp(x, int(power < -9999 ? -9999 : power > 9999 ? 9999 : power));
}

template <Real T>
LIBNODES_SCALAR T mantissa(T x) {
  int power;
  return std::frexp(x, &power);
}

template <Real T>
LIBNODES_SCALAR std::int32_t exponent(T x) {
  int power = 0;
  if (isfinite(x)) (void)std::frexp(x, &power);
  return power;
}

}  // namespace libnodes_scalar
