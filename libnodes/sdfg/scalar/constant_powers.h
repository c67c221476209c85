// Powers with a small constant exponent, by products and a square root. They need a fused multiply-add.
#pragma once

#include "approximation.h"

namespace libnodes_scalar {

// x^n by squaring, with the rounding errors carried along in the low part.
template <int n, Real T>
LIBNODES_SCALAR Sum<T> raised(Sum<T> x) {
  if constexpr (n == 1) {
    return x;
  } else {
    const Sum<T> a = raised<n % 2 ? n - 1 : n / 2>(x), b = n % 2 ? x : a;
    const T high = a.high * b.high;
    return {high, multiply_add(a.high, b.low, multiply_add(a.low, b.high, multiply_add(a.high, b.high, -high)))};
  }
}

// A negative power inverts first, so that no step overflows or underflows unless the result does.
template <int n, Real T>
LIBNODES_SCALAR T whole_power(T x) {
  if constexpr (n == 0) return 1;
  else if constexpr (n == 1) return x;
  else if constexpr (n == 2) return x * x;
  else if constexpr (n == -1) return 1 / x;
  else {
    const T inverse = 1 / x;
    const Sum<T> base = n > 0 ? Sum<T>{x, 0} : Sum<T>{inverse, multiply_add(-inverse, x, T(1)) * inverse};
    const auto [high, low] = raised<(n > 0 ? n : -n)>(base);
    return where(std::fabs(low) < std::fabs(high), high + low, high);  // Zero keeps its sign, and infinity has no error.
  }
}

// x^(halves / 2), with the special values of `power`.
template <int halves, Real T>
LIBNODES_SCALAR T constant_power(T x) {
  if constexpr (halves == 6) return x * x * x;
  else if constexpr (halves == 8) return (x * x) * (x * x);
  else if constexpr (halves % 2 == 0) return whole_power<halves / 2>(x);
  else if constexpr (halves == -3) {  // This needs only one division. Adding 0 turns -0 into 0.
    const T inverse = 1 / (x + 0);
    return std::sqrt(inverse) * inverse;
  } else {
    const T root = std::sqrt(where(x == -infinity<T>(), infinity<T>(), x + 0)), whole = whole_power<halves / 2>(std::fabs(x));
    return halves > 0 ? whole * root : whole / root;
  }
}

}  // namespace libnodes_scalar
