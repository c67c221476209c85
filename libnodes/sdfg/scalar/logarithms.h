// Logarithms and inverse hyperbolic functions on the host.
#pragma once

#include "approximation.h"

namespace libnodes_scalar {

// log(1 + f) - f + added, where 1 + f lies between the square roots of 1/2 and 2.
template <Real T>
LIBNODES_SCALAR T log_series(T f, T added) {
  if constexpr (sizeof(T) == 4) {
    const T series =
        polynomial(f, -0.4999999, 0.3333395, -0.2500179, 0.19962066, -0.16569823, 0.14917374, -0.14311552, 0.087411046);
    return multiply_add(series, f * f, added);
  } else {  // log(1 + f) = 2 artanh(s), and 2 s = f - s f.
    const T s = f / (2 + f), z = s * s;
    const T series =
        polynomial(z, 0.6666666666666734, 0.3999999999941666, 0.2857142874202909, 0.22222198604261792,
                   0.18183562931398084, 0.15314081806163232, 0.147956732351512);
    return multiply_add(s, multiply_add(series, z, -f), added);
  }
}

// Adds the special cases of a logarithm to `found`, which is right if x is positive and finite.
template <Real T>
LIBNODES_SCALAR T with_poles(T x, T found) {
  return undefined_if(x < 0, where(x == 0, -infinity<T>(), where(x < infinity<T>(), found, x)));
}

template <Real T>
LIBNODES_SCALAR T log(T x) {
  const auto [n, m] = split(x);
  return with_poles(x, multiply_add(n, ln2<T>, log_series(m - 1, m - 1)));
}

template <Real T>
LIBNODES_SCALAR T log2(T x) {
  const auto [n, m] = split(x);
  return with_poles(x, multiply_add(log_series(m - 1, m - 1), log2_of_e<T>, n));
}

// log10(2) is in two parts, so that a power of ten gives a whole number.
template <Real T>
LIBNODES_SCALAR T log10(T x) {
  constexpr T high = T(0.3010299956639812), low = by_width<T>(-1.432098883924482e-08, -2.8037281277851704e-18);
  const auto [n, m] = split(x);
  return with_poles(x, multiply_add(n, high, multiply_add(log_series(m - 1, m - 1), T(0.4342944819032518), n * low)));
}

// log(1 + x) + doublings ln 2, for a finite x > -1. The rounded sum only chooses n, so no digit of x is lost.
template <Real T>
LIBNODES_SCALAR T finite_log1p(T x, T doublings) {
  const T n = split_normal(1 + x, T(0.7071067811865476)).n;
  const T scale = power_of_two<T>(bits_of(rounder<T> + (exponent_bias<T> + 2) - n));  // 4 / 2^n is always normal.
  const T f = multiply_add(x * T(0.25), scale, multiply_add(scale, T(0.25), T(-1)));
  return where(std::fabs(x) < negligible<T>, x, multiply_add(n + doublings, ln2<T>, log_series(f, f)));
}

template <Real T>
LIBNODES_SCALAR T log1p(T x) {
  return with_poles(1 + x, finite_log1p(x, T(-0.0)));
}

// From this size on, both inverses below equal log(2 x), and a square might overflow.
template <Real T> constexpr T far_on_hyperbola = T(0x1p60);

template <Real T>
LIBNODES_SCALAR T arcsinh(T x) {
  const T size = std::fabs(x);
  const bool is_far = size > far_on_hyperbola<T>;
  const T near = multiply_add(size, size / (1 + std::sqrt(multiply_add(size, size, T(1)))), size);
  const T found = finite_log1p(where(is_far, size, near), where(is_far, T(1), T(0)));
  return where(size < infinity<T>(), flipped(found, bits_of(x)), x);
}

template <Real T>
LIBNODES_SCALAR T arccosh(T x) {
  const bool is_far = x > far_on_hyperbola<T>;
  const T near = (x - 1) + std::sqrt(multiply_add(x, x, T(-1)));
  const T found = finite_log1p(where(is_far, x, near), where(is_far, T(1), T(0)));
  return undefined_if(x < 1, where(x < infinity<T>(), found, x));
}

template <Real T>
LIBNODES_SCALAR T arctanh(T x) {
  const T size = std::fabs(x), ratio = 2 * size / (1 - size);
  const T found = where(size < 1, T(0.5) * finite_log1p(ratio, T(-0.0)), undefined_if(size > 1, ratio));
  return flipped(found, bits_of(x));
}

}  // namespace libnodes_scalar
