// The types that scalar_operations.h expects from DaCe's headers and the standard library. NVRTC has neither, and would
// take a second to parse CUDA's replacements for them.
#pragma once

#ifdef __CUDACC_RTC__

using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long;

#define __builtin_fma fma
#define __builtin_fmaf fmaf
#define __builtin_memcpy memcpy
#define __builtin_huge_val() __longlong_as_double(0x7ff0000000000000)
#define __builtin_nan(text) __longlong_as_double(0x7ff8000000000000)

namespace std {

using ::int8_t, ::int16_t, ::int32_t, ::int64_t, ::uint8_t, ::uint16_t, ::uint32_t, ::uint64_t;
using ::acos, ::acosh, ::asin, ::asinh, ::atan, ::atan2, ::atanh, ::cbrt, ::ceil, ::copysign, ::cos, ::cosh, ::erf, ::erfc;
using ::exp, ::exp2, ::expm1, ::fabs, ::floor, ::fma, ::fmax, ::fmin, ::fmod, ::frexp, ::hypot, ::ldexp, ::lgamma, ::log;
using ::log10, ::log1p, ::log2, ::nextafter, ::pow, ::rint, ::sin, ::sinh, ::sqrt, ::tan, ::tanh, ::tgamma, ::trunc;

template <class A, class B> constexpr bool is_same_v = false;
template <class A> constexpr bool is_same_v<A, A> = true;
template <class T, class... Others> constexpr bool is_among = (is_same_v<T, Others> || ...);
template <class T> constexpr bool is_signed_v = is_among<T, int8_t, int16_t, int32_t, int64_t, long long, float, double>;
template <class T>
constexpr bool is_integral_v = is_among<T, bool, int8_t, int16_t, int32_t, int64_t, long long, uint8_t, uint16_t, uint32_t, uint64_t, unsigned long long>;

template <bool, class A, class B> struct conditional { using type = A; };
template <class A, class B> struct conditional<false, A, B> { using type = B; };
template <bool condition, class A, class B> using conditional_t = typename conditional<condition, A, B>::type;

}  // namespace std

#else

#ifdef __HIPCC__
#include <hip/hip_runtime.h>
#endif

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#endif

#define LIBNODES_DEVICE __device__ __forceinline__
#define LIBNODES_UNROLLED _Pragma("unroll")
#define LIBNODES_ROLLED _Pragma("unroll 1")

namespace libnodes::generated {

template <class T>
struct alignas(2 * sizeof(T)) Complex {
  using value_type = T;
  T re, im;

  Complex() = default;
  LIBNODES_DEVICE Complex(T re, T im = 0) : re(re), im(im) {}
  LIBNODES_DEVICE T real() const { return re; }
  LIBNODES_DEVICE T imag() const { return im; }
};

}  // namespace libnodes::generated

namespace dace {

using uint = unsigned;
using complex64 = libnodes::generated::Complex<float>;
using complex128 = libnodes::generated::Complex<double>;

struct float16 {
  unsigned short bits;

  float16() = default;
#ifdef __CUDA_ARCH__
  LIBNODES_DEVICE explicit float16(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  LIBNODES_DEVICE explicit operator float() const {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
#else
  LIBNODES_DEVICE explicit float16(float x) : bits(__builtin_bit_cast(unsigned short, _Float16(x))) {}
  LIBNODES_DEVICE explicit operator float() const { return __builtin_bit_cast(_Float16, bits); }
#endif
};

struct bfloat16 {
  unsigned short bits;

  bfloat16() = default;
  LIBNODES_DEVICE explicit bfloat16(float x) {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
#else
    const unsigned word = __float_as_uint(x);
    bits = x != x ? 0x7fff : (word + 0x7fff + (word >> 16 & 1)) >> 16;
#endif
  }
  LIBNODES_DEVICE explicit operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};

}  // namespace dace

namespace libnodes_scalar {

#define LIBNODES_HALF(type, name, instruction)                                    \
  LIBNODES_DEVICE dace::type name(dace::type a, dace::type b) {                   \
    asm(instruction " %0, %0, %1;" : "+h"(a.bits) : "h"(b.bits));                 \
    return a;                                                                     \
  }
#if __CUDA_ARCH__ >= 530
LIBNODES_HALF(float16, add, "add.rn.f16")
LIBNODES_HALF(float16, subtract, "sub.rn.f16")
LIBNODES_HALF(float16, multiply, "mul.rn.f16")
#endif
#if __CUDA_ARCH__ >= 900
LIBNODES_HALF(bfloat16, add, "add.rn.bf16")
LIBNODES_HALF(bfloat16, subtract, "sub.rn.bf16")
LIBNODES_HALF(bfloat16, multiply, "mul.rn.bf16")
#endif
#undef LIBNODES_HALF

}  // namespace libnodes_scalar
