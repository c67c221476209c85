// Makes the code that DaCe generates for the host quick and exact. Include it after DaCe's headers.
#pragma once

#include <cmath>
#include <complex>
#include <concepts>

#include "../sdfg/pages.h"

// DaCe prints 1+2j as the sum of an int and a complex number.
template <std::integral Int, class T>
std::complex<T> operator+(Int x, const std::complex<T>& z) {
  return T(x) + z;
}
template <std::integral Int, class T>
std::complex<T> operator-(Int x, const std::complex<T>& z) {
  return T(x) - z;
}

// This header also turns off fused multiply-adds for the rest of the program, since NumPy rounds each product.
#include "../sdfg/scalar_operations.h"

// DaCe's own tasklets call these in place of the C library's functions, so that their loops become vector code.
namespace libnodes::call {

#define LIBNODES_FUNCTION(name)                                              \
  template <class T>                                                         \
  inline __attribute__((always_inline)) auto vector_##name(T x) {            \
    if constexpr (libnodes_scalar::Real<T>) return libnodes_scalar::name(x); \
    else return name(x);                                                     \
  }
LIBNODES_FUNCTION(cos)
LIBNODES_FUNCTION(erf)
LIBNODES_FUNCTION(exp)
LIBNODES_FUNCTION(expm1)
LIBNODES_FUNCTION(log)
LIBNODES_FUNCTION(log1p)
LIBNODES_FUNCTION(sin)
LIBNODES_FUNCTION(tanh)
#undef LIBNODES_FUNCTION

}  // namespace libnodes::call
