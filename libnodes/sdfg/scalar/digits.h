// Remainders, nextafter, heaviside, frexp and ldexp on the host. All match NumPy bit for bit.
#pragma once

#include "approximation.h"
#include "rare.h"

namespace libnodes_scalar {

// If the type can hold the whole quotient, the rounded one is right or one too large, and the residual is exact.
template <Real T>
LIBNODES_SCALAR T fmod(T a, T b) {
  const T size = std::fabs(a), divisor = std::fabs(b), quotient = size / divisor;
  const T residual = multiply_add(-std::trunc(quotient), divisor, size);
  const T rest = where(size < divisor, size, residual + where(residual < 0, divisor, T(0)));
  const bool is_rare = (quotient >= by_width<T>(0x1p24, 0x1p53)) & (divisor != 0);
  return rare::unless(is_rare, flipped(rest, bits_of(a)), rare::modulus, a, b);
}

template <Real T>
LIBNODES_SCALAR T remainder(T a, T b) {
  const T rest = fmod(a, b);
  return where(rest == 0, std::copysign(T(0), b), where(flipped(rest, bits_of(b)) < 0, rest + b, rest));
}

// The quotient is computed from the remainder. The floor of the rounded `a / b` would make 1.0 // 0.1 equal 10.
template <Real T>
LIBNODES_SCALAR T floor_divide(T a, T b) {
  const T rest = fmod(a, b), near = (a - rest) / b - where(flipped(rest, bits_of(b)) < 0, T(1), T(0)), whole = std::floor(near);
  const T found = where(near == 0, std::copysign(T(0), a / b), where(near - whole > T(0.5), whole + 1, whole));
  return where(b == 0, a / b, found);
}

template <Real T>
LIBNODES_SCALAR T nextafter(T a, T b) {
  const bool grows = flipped(b, bits_of(a)) > std::fabs(a);
  const T next = where(grows, bitcast<T>(bits_of(a) + 1), bitcast<T>(bits_of(a) - 1));
  const T found = where(a == 0, flipped(bitcast<T>(Bits<T>(1)), bits_of(b)), next);
  return undefined_if(isnan(a) | isnan(b), where(a == b, b, found));
}

template <Real T>
LIBNODES_SCALAR T heaviside(T x, T at_zero) {
  return where(x == 0, at_zero, where(x > 0, T(1), where(x < 0, T(0), x)));
}

// False for the numbers that have no exponent: zeros, infinities and NaN.
template <Real T> LIBNODES_SCALAR bool has_exponent(T x) { return (x != 0) & isfinite(x); }

template <Real T>
LIBNODES_SCALAR T mantissa(T x) {
  return where(has_exponent(x), flipped(split(std::fabs(x), T(0.5)).m, bits_of(x)), x);
}

template <Real T>
LIBNODES_SCALAR std::int32_t exponent(T x) {
  return std::int32_t(where(has_exponent(x), split(std::fabs(x), T(0.5)).n, T(0)));
}

// The mantissa is scaled, since scaling x in steps could round twice.
template <Real T>
LIBNODES_SCALAR T ldexp(T x, std::int64_t power) {
  constexpr T reach = exponent_bias<T> + fraction_bits<T> + 4;
  const auto [n, m] = split(std::fabs(x), T(0.5));
  const std::int64_t above = power < -9999 ? -9999 : power, held = above > 9999 ? 9999 : above;
  const T total = at_least(at_most(n + T(std::int32_t(held)), reach), -reach);
  const T found = times_power_of_two(m, bits_of(total + (rounder<T> + 2 * exponent_bias<T>)));
  return where(has_exponent(x), flipped(found, bits_of(x)), x);
}

}  // namespace libnodes_scalar
