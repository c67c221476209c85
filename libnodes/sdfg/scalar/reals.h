// Operations on float32 and float64.
#pragma once

#include "conversions.h"

#ifdef LIBNODES_IN_VECTORS
#include "constant_powers.h"
#include "digits.h"
#include "exponentials.h"
#include "logarithms.h"
#include "powers.h"
#include "trigonometry.h"
#else
#include "library.h"
#endif

namespace libnodes_scalar {

// No compiler may fuse a product with a sum. For GCC, a pragma in scalar_operations.h forbids it.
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

// A generated GPU kernel has half-precision instructions for these, which round in the same way.
template <Half T> LIBNODES_SCALAR T add(T a, T b) { return narrowed<T>(widened(a) + widened(b)); }
template <Half T> LIBNODES_SCALAR T subtract(T a, T b) { return narrowed<T>(widened(a) - widened(b)); }
template <Half T> LIBNODES_SCALAR T multiply(T a, T b) { return narrowed<T>(multiply(widened(a), widened(b))); }

template <Real T> LIBNODES_SCALAR T divide(T a, T b) { return a / b; }
template <Real T> LIBNODES_SCALAR T negative(T x) { return -x; }
template <Real T> LIBNODES_SCALAR T square(T x) { return multiply(x, x); }
template <Real T> LIBNODES_SCALAR T reciprocal(T x) { return 1 / x; }
template <Real T> LIBNODES_SCALAR T deg2rad(T x) { return multiply(x, pi<T> / 180); }
template <Real T> LIBNODES_SCALAR T rad2deg(T x) { return multiply(x, 180 / pi<T>); }
template <Real T> LIBNODES_SCALAR T sign(T x) { return x > 0 ? T(1) : x < 0 ? T(-1) : x == 0 ? T(0) : x; }

#define LIBNODES_UNARY(name, routine) \
  template <Real T> LIBNODES_SCALAR T name(T x) { return std::routine(x); }
LIBNODES_UNARY(absolute, fabs)
LIBNODES_UNARY(ceil, ceil)
LIBNODES_UNARY(fabs, fabs)
LIBNODES_UNARY(floor, floor)
LIBNODES_UNARY(gamma, tgamma)
LIBNODES_UNARY(lgamma, lgamma)
LIBNODES_UNARY(rint, rint)
LIBNODES_UNARY(sqrt, sqrt)
LIBNODES_UNARY(trunc, trunc)
#undef LIBNODES_UNARY

template <Real T> LIBNODES_SCALAR T copysign(T a, T b) { return std::copysign(a, b); }

// Equal arguments are a special case, because the difference of two infinities is NaN.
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

}  // namespace libnodes_scalar
