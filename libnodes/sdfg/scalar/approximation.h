// The building blocks of our own math functions on the host.
//
// Those functions have no branch and call no library, so a loop over them vectorises, and its scalar tail gives the
// same values as its body. glibc's vector routines give other values than its scalar ones.
//
// The coefficients of each polynomial minimise the largest relative error of the function's result. They were fitted by
// Lawson's reweighted least squares at Chebyshev nodes, in 70 digits, and rounded from the lowest one up, with the rest
// fitted again each time.
#pragma once

#include "types.h"

namespace libnodes_scalar {

template <Real T> LIBNODES_SCALAR constexpr T by_width(double in_float, double in_double) { return T(sizeof(T) == 4 ? in_float : in_double); }
template <Real T> constexpr int fraction_bits = sizeof(T) == 4 ? 23 : 52;
template <Real T> constexpr int exponent_bias = sizeof(T) == 4 ? 127 : 1023;
template <Real T> constexpr int sign_position = 8 * sizeof(T) - 1;
template <Real T> constexpr T least_normal = by_width<T>(0x1p-126, 0x1p-1022);
// Below this size, x + x^2 rounds to x.
template <Real T> constexpr T negligible = T(0x1p-60);
// Adding this constant rounds a number to an integer, which then lies in the last bits of the sum.
template <Real T> constexpr T rounder = by_width<T>(0x1.8p23, 0x1.8p52);
// ln 2 in two parts. The first has so few digits that its product with an exponent is exact.
template <Real T> constexpr T ln2_high = by_width<T>(0.693359375, 0.6931471803691238);
template <Real T> constexpr T ln2_low = by_width<T>(-2.1219444005469058e-4, 1.9082149292705877e-10);

// A number in twice the precision, as a sum whose second term is much the smaller.
template <Real T> struct Sum { T high, low; };

LIBNODES_SCALAR float multiply_add(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
LIBNODES_SCALAR double multiply_add(double a, double b, double c) { return __builtin_fma(a, b, c); }

template <Real T> LIBNODES_SCALAR Bits<T> bits_of(T x) { return bitcast<Bits<T>>(x); }
// Both of these propagate a NaN.
template <Real T> LIBNODES_SCALAR T at_most(T x, T most) { return where(x > most, most, x); }
template <Real T> LIBNODES_SCALAR T at_least(T x, T least) { return where(x < least, least, x); }

// Negates x if the top bit of `word` is set.
template <Real T>
LIBNODES_SCALAR T flipped(T x, Bits<T> word) {
  return bitcast<T>(bits_of(x) ^ (word & Bits<T>(1) << sign_position<T>));
}

// Gives NaN if the condition holds. The NaN with all bits set needs no blend instruction.
template <Real T>
LIBNODES_SCALAR T undefined_if(bool condition, T x) {
  return where(condition, bitcast<T>(~Bits<T>(0)), x);
}

// 2^n, where `biased` ends in n plus the bias. Only the last bits are read, so they may come from a sum with `rounder`.
template <Real T>
LIBNODES_SCALAR T power_of_two(Bits<T> biased) {
  return bitcast<T>(biased << fraction_bits<T>);
}

// x 2^n, where `biased` ends in n plus twice the bias. The power is taken in halves, since it may be out of range.
template <Real T>
LIBNODES_SCALAR T times_power_of_two(T x, Bits<T> biased) {
  const Bits<T> half = biased >> 1;
  return x * power_of_two<T>(half) * power_of_two<T>(biased - half);
}

// The number 2^n m. AVX2 cannot convert 64-bit integers, so n is a float too.
template <Real T> struct Scaled { T n, m; };

// Splits a normal x > 0 into 2^n m, with `lowest <= m < 2 lowest`.
template <Real T>
LIBNODES_SCALAR Scaled<T> split_normal(T x, T lowest) {
  constexpr T whole = by_width<T>(0x1p23, 0x1p52);
  const Bits<T> moved = bits_of(x) + (bits_of(T(1)) - bits_of(lowest));
  return {bitcast<T>(moved >> fraction_bits<T> | bits_of(whole)) - (whole + exponent_bias<T>),
          bitcast<T>((moved & ((Bits<T>(1) << fraction_bits<T>) - 1)) + bits_of(lowest))};
}

// Splits any finite x > 0 in the same way. By default m is as near to 1 as possible.
template <Real T>
LIBNODES_SCALAR Scaled<T> split(T x, T lowest = T(0.7071067811865476)) {
  const bool is_subnormal = x < least_normal<T>;
  const Scaled<T> parts = split_normal(where(is_subnormal, x * T(0x1p54), x), lowest);
  return {parts.n - where(is_subnormal, T(54), T(0)), parts.m};
}

// Evaluates a polynomial whose coefficients start with the constant one. Taking them in pairs (Estrin's scheme) halves
// the chain of dependent operations, which limits the speed. A long tail is taken in fours.
template <Real T, class... Higher>
LIBNODES_SCALAR T polynomial(T x, double constant, double linear, Higher... higher);

template <Real T, class... Higher>
LIBNODES_SCALAR T in_fours(T x, double c0, double c1, double c2, double c3, Higher... higher) {
  const T square = x * x, four = multiply_add(polynomial(x, c2, c3), square, polynomial(x, c0, c1));
  if constexpr (sizeof...(higher) == 0) return four;
  else if constexpr (sizeof...(higher) == 1) return multiply_add(T(higher...), square * square, four);
  else if constexpr (sizeof...(higher) < 4) return multiply_add(polynomial(x, higher...), square * square, four);
  else return multiply_add(in_fours(x, higher...), square * square, four);
}

template <Real T, class... Higher>
LIBNODES_SCALAR T polynomial(T x, double constant, double linear, Higher... higher) {
  const T pair = multiply_add(T(linear), x, T(constant));
  if constexpr (sizeof...(higher) == 0) return pair;
  else if constexpr (sizeof...(higher) == 1) return multiply_add(T(higher...), x * x, pair);
  else if constexpr (sizeof...(higher) < 7) return multiply_add(polynomial(x, higher...), x * x, pair);
  else return multiply_add(in_fours(x, higher...), x * x, pair);
}

}  // namespace libnodes_scalar
