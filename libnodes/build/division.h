// NumPy's `//` and `%`, on the host and in kernels. Include it after DaCe's headers.
// DaCe's versions trap on an integer zero, and floor a quotient that is already rounded, so that 1.0 // 0.1 is 10.
#pragma once

#include <cmath>
#include <type_traits>

namespace libnodes::division {

// Half precision is computed in single.
template <class A, class B, class Sum = decltype(A() + B())>
using Common = std::conditional_t<std::is_arithmetic_v<Sum>, Sum, float>;

// The processor traps on a division by zero, and on the least integer divided by -1.
template <class T>
DACE_HDFI constexpr bool may_trap(T divisor) {
  return divisor == 0 || (std::is_signed_v<T> && divisor == T(-1));
}

// The remainder with the sign of the dividend.
template <class A, class B, class T = Common<A, B>>
DACE_HDFI constexpr T truncated_remainder(A a, B b) {
  if constexpr (std::is_integral_v<T>) return may_trap(T(b)) ? 0 : T(a) % T(b);
  else return std::fmod(T(a), T(b));
}

template <class T>
DACE_HDFI constexpr bool has_other_sign(T rest, T divisor) {
  if constexpr (std::is_unsigned_v<T>) return false;
  else return rest != 0 && (rest < 0) != (divisor < 0);
}

template <class A, class B, class T = Common<A, B>>
DACE_HDFI constexpr T floored_remainder(A a, B b) {
  const T rest = truncated_remainder(a, b);
  return has_other_sign(rest, T(b)) ? rest + T(b) : rest;
}

template <class A, class B, class T = Common<A, B>>
DACE_HDFI constexpr T floored_quotient(A a, B b) {
  const T x = T(a), y = T(b), rest = truncated_remainder(x, y), less = has_other_sign(rest, y);
  if constexpr (std::is_integral_v<T>) return may_trap(y) ? T(std::make_unsigned_t<T>(x) * y) : x / y - less;
  else return y == 0 ? x / y : std::rint((x - rest) / y - less);
}

template <class A, class B, class Quotient, class Rest>
DACE_HDFI void both(A a, B b, Quotient& quotient, Rest& rest) {
  quotient = floored_quotient(a, b), rest = floored_remainder(a, b);
}

}  // namespace libnodes::division

#define c_mod libnodes::division::truncated_remainder
#define py_mod libnodes::division::floored_remainder
#define py_floor libnodes::division::floored_quotient
#define py_divmod libnodes::division::both
