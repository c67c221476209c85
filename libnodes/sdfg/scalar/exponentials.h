// exp, expm1, tanh, log, log1p and erf.
//
// On the host they have no branch and call no library, so a loop over them becomes vector code, and its tail runs the
// same operations as its body. glibc's vector routines give other values than its scalar ones.
#pragma once

#include "types.h"

namespace libnodes_scalar {

#ifdef LIBNODES_FOR_GPU

template <Real T> LIBNODES_SCALAR T exp(T x) { return std::exp(x); }
template <Real T> LIBNODES_SCALAR T expm1(T x) { return std::expm1(x); }
template <Real T> LIBNODES_SCALAR T tanh(T x) { return std::tanh(x); }
template <Real T> LIBNODES_SCALAR T log(T x) { return std::log(x); }
template <Real T> LIBNODES_SCALAR T log1p(T x) { return std::log1p(x); }
template <Real T> LIBNODES_SCALAR T erf(T x) { return std::erf(x); }

#else

template <Real T> LIBNODES_SCALAR constexpr T by_width(double in_float, double in_double) { return T(sizeof(T) == 4 ? in_float : in_double); }
template <Real T> constexpr int fraction_bits = sizeof(T) == 4 ? 23 : 52;
template <Real T> constexpr int exponent_bias = sizeof(T) == 4 ? 127 : 1023;
// ln 2 in two parts. The first has so few digits that its product with an exponent is exact.
template <Real T> constexpr T ln2_high = by_width<T>(0.693359375, 0.6931471803691238);
template <Real T> constexpr T ln2_low = by_width<T>(-2.1219444005469058e-4, 1.9082149292705877e-10);

template <Real T>
LIBNODES_SCALAR T multiply_add(T a, T b, T c) {
#if defined(__FMA__) || defined(__aarch64__)
  if constexpr (sizeof(T) == 4) return __builtin_fmaf(a, b, c);
  else return __builtin_fma(a, b, c);
#else
  return a * b + c;
#endif
}

// The coefficients rise from the constant one. Taking them in pairs halves the chain of dependent operations.
template <Real T, class... Higher>
LIBNODES_SCALAR T polynomial(T x, double constant, double linear, Higher... higher) {
  const T pair = multiply_add(T(linear), x, T(constant));
  if constexpr (sizeof...(higher) == 0) return pair;
  else if constexpr (sizeof...(higher) == 1) return multiply_add(T(higher...), x * x, pair);
  else return multiply_add(polynomial(x, higher...), x * x, pair);
}

template <Real T>
LIBNODES_SCALAR T power_of_two(Bits<T> biased) {
  return bitcast<T>(biased << fraction_bits<T>);
}

// Returns e^r - 1, where x = n ln 2 + r and r is least. A negative n wraps.
template <Real T>
LIBNODES_SCALAR T reduced_expm1(T x, Bits<T>& n) {
  constexpr T shift = by_width<T>(0x1.8p23, 0x1.8p52);  // Adding it rounds to a whole number, in the last bits.
  const T shifted = multiply_add(x, T(1.4426950408889634), shift), whole = shifted - shift;
  const T r = multiply_add(whole, -ln2_low<T>, multiply_add(whole, -ln2_high<T>, x));
  n = bitcast<Bits<T>>(shifted) - bitcast<Bits<T>>(shift);
  const T series = sizeof(T) == 4
      ? polynomial(r, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040)
      : polynomial(r, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880, 1. / 3628800,
                   1. / 39916800, 1. / 479001600, 1. / 6227020800);
  return multiply_add(series, r * r, r);
}

template <Real T>
LIBNODES_SCALAR T exp(T x) {
  constexpr T least = by_width<T>(-104, -746), most = by_width<T>(89, 710);
  // The -inf of a masked softmax must not pass through subnormal numbers, which are slow.
  Bits<T> n;
  const T reduced = 1 + reduced_expm1(x < least ? T(0) : x > most ? most : x, n);
  // 2^n is taken in two halves, since it may itself be too small or too large.
  const Bits<T> both = n + 2 * exponent_bias<T>, half = both >> 1;
  return x < least ? T(0) : reduced * power_of_two<T>(half) * power_of_two<T>(both - half);
}

template <Real T>
LIBNODES_SCALAR T expm1(T x) {
  constexpr T least = -40, most = by_width<T>(89, 710);
  Bits<T> n;
  const T reduced = reduced_expm1(x < least ? least : x > most ? most : x, n);
  const T half = power_of_two<T>(n + exponent_bias<T> - 1);  // Of 2^n, which may overflow where the result does not.
  return std::fabs(x) < T(0x1p-60) ? x : 2 * multiply_add(half, reduced, half - T(0.5));
}

template <Real T>
LIBNODES_SCALAR T tanh(T x) {
  const T size = std::fabs(x);
  Bits<T> n;
  const T reduced = reduced_expm1(size > 20 ? T(40) : 2 * size, n), scale = power_of_two<T>(n + exponent_bias<T>);
  const T grown = multiply_add(scale, reduced, scale - 1);
  return std::copysign(grown / (grown + 2), x);
}

template <Real T>
LIBNODES_SCALAR T log(T x) {
  constexpr T two_to_digits = by_width<T>(0x1p23, 0x1p52), least_normal = by_width<T>(0x1p-126, 0x1p-1022);
  const bool is_subnormal = x < least_normal;
  // x = 2^n (1 + f), where 1 + f lies between the square roots of 1/2 and 2.
  const Bits<T> lowest = bitcast<Bits<T>>(T(0.7071067811865476));
  const Bits<T> moved = bitcast<Bits<T>>(is_subnormal ? x * two_to_digits : x) + (bitcast<Bits<T>>(T(1)) - lowest);
  const T f = bitcast<T>((moved & ((Bits<T>(1) << fraction_bits<T>) - 1)) + lowest) - 1;
  const T n = bitcast<T>(moved >> fraction_bits<T> | bitcast<Bits<T>>(two_to_digits))
      - (two_to_digits + exponent_bias<T> + (is_subnormal ? T(fraction_bits<T>) : T(0)));
  // log(1 + f) = 2 artanh(s), and 2 s = f - s f.
  const T s = f / (2 + f), z = s * s;
  const T series = sizeof(T) == 4
      ? polynomial(z, 2. / 3, 2. / 5, 2. / 7, 2. / 9)
      : polynomial(z, 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13, 2. / 15, 2. / 17, 2. / 19);
  const T small = multiply_add(s, multiply_add(series, z, -f), n * ln2_low<T>);
  const T found = multiply_add(n, ln2_high<T>, f + small);
  const T unless_positive = x == 0 ? -infinity<T>() : not_a_number<T>();
  return x > 0 ? (x < infinity<T>() ? found : x) : unless_positive;
}

template <Real T>
LIBNODES_SCALAR T log1p(T x) {
  const T sum = 1 + x, lost = (x - (sum - 1)) / sum;
  return x == 0 ? x : log(sum) + (isnan(lost) ? T(0) : lost);
}

// The coefficients are least-squares fits at Chebyshev nodes, weighted by their effect on the result.
template <Real T>
LIBNODES_SCALAR T erf(T x) {
  constexpr T most = by_width<T>(4, 6);
  const T size = std::fabs(x) > most ? most : std::fabs(x), u = size * size, t = size < 1 ? T(0) : size - 1;
  T ratio, logarithm;  // erf(x) / x - 1 below 1, and log(erfc(x)) above.
  if constexpr (sizeof(T) == 4) {
    ratio = polynomial(u, 0.128379166, -0.376126269, 0.112835975, -0.0268543288, 0.00518931194, -0.000801885499,
                       7.88249711e-05);
    logarithm = polynomial(t, -1.84960552, -2.63896686, -0.843117797, -0.0415030535, 0.00989525301, -0.00182963569,
                           0.00018655171);
  } else {
    ratio = polynomial(u, 0.12837916709551256, -0.37612638903183543, 0.1128379167094513, -0.026866170643256995,
                       0.0052239776072699456, -0.00085483259825432252, 0.00012055295112667001, -1.4924740785377576e-05,
                       1.6447471190594618e-06, -1.6208829856810202e-07, 1.3721520406351094e-08, -7.7985438505499473e-10);
    logarithm = polynomial(t, -1.8496055099332482, -2.6389675142347744, -0.8431072563594868, -0.041561098023561248,
                           0.010033825163216803, -0.001977901117529822, 0.00023731604488850123, 2.6297375124214334e-05,
                           -2.7200951139324132e-05, 9.6740589644435107e-06, -2.134585285128484e-06,
                           2.0671940943277644e-07, 5.7010203325599016e-08, -3.3013941449174867e-08,
                           8.4196648872508234e-09, -1.3019201033622317e-09, 1.1756291244225365e-10,
                           -4.7841387941070134e-12);
  }
  Bits<T> n;
  const T reduced = reduced_expm1(logarithm, n), scale = power_of_two<T>(n + exponent_bias<T>);
  return std::copysign(size < 1 ? multiply_add(size, ratio, size) : 1 - multiply_add(scale, reduced, scale), x);
}

#endif

}  // namespace libnodes_scalar
