// Functions of float32 and float64 by the GPU's library, or by the C library on a host without a fused multiply-add.
#pragma once

#include "types.h"

#ifdef LIBNODES_FOR_GPU
#include "constant_powers.h"
#endif

namespace libnodes_scalar {

#define LIBNODES_UNARY(name, routine) \
  template <Real T> LIBNODES_SCALAR T name(T x) { return std::routine(x); }
#define LIBNODES_BINARY(name, routine) \
  template <Real T> LIBNODES_SCALAR T name(T a, T b) { return std::routine(a, b); }
LIBNODES_UNARY(arccos, acos)
LIBNODES_UNARY(arccosh, acosh)
LIBNODES_UNARY(arcsin, asin)
LIBNODES_UNARY(arcsinh, asinh)
LIBNODES_UNARY(arctan, atan)
LIBNODES_UNARY(arctanh, atanh)
LIBNODES_UNARY(cbrt, cbrt)
LIBNODES_UNARY(cos, cos)
LIBNODES_UNARY(cosh, cosh)
LIBNODES_UNARY(erf, erf)
LIBNODES_UNARY(erfc, erfc)
LIBNODES_UNARY(exp, exp)
LIBNODES_UNARY(exp2, exp2)
LIBNODES_UNARY(expm1, expm1)
LIBNODES_UNARY(log, log)
LIBNODES_UNARY(log10, log10)
LIBNODES_UNARY(log1p, log1p)
LIBNODES_UNARY(log2, log2)
LIBNODES_UNARY(sin, sin)
LIBNODES_UNARY(sinh, sinh)
LIBNODES_UNARY(tan, tan)
LIBNODES_UNARY(tanh, tanh)
LIBNODES_BINARY(arctan2, atan2)
LIBNODES_BINARY(fmod, fmod)
LIBNODES_BINARY(nextafter, nextafter)
LIBNODES_BINARY(power, pow)
#undef LIBNODES_UNARY
#undef LIBNODES_BINARY

template <Real T> LIBNODES_SCALAR T heaviside(T x, T at_zero) { return x > 0 ? T(1) : x < 0 ? T(0) : x == 0 ? at_zero : x; }
#ifndef LIBNODES_FOR_GPU
template <int halves, Real T> LIBNODES_SCALAR T constant_power(T x) { return power(x, T(halves / 2.0)); }
#endif

// CUDA's hypot may round up, which next to the largest number gives infinity.
template <Real T>
LIBNODES_SCALAR T hypot(T a, T b) {
  const T large = std::fmax(std::fabs(a), std::fabs(b)), small = std::fmin(std::fabs(a), std::fabs(b));
  return small < large * T(0x1p-60) ? large : std::hypot(a, b);
}

template <Real T>
LIBNODES_SCALAR T remainder(T a, T b) {
  const T rest = fmod(a, b);
  return rest == 0 ? std::copysign(T(0), b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

// The quotient is computed from the remainder. The floor of the rounded `a / b` would make 1.0 // 0.1 equal 10.
template <Real T>
LIBNODES_SCALAR T floor_divide(T a, T b) {
  if (b == 0) return a / b;
  const T rest = fmod(a, b), near = (a - rest) / b - T(rest != 0 && (rest < 0) != (b < 0)), whole = std::floor(near);
  return near == 0 ? std::copysign(T(0), a / b) : near - whole > T(0.5) ? whole + 1 : whole;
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
