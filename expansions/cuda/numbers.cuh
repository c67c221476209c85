// NumPy's types and its conversions between them.
#pragma once

#include <limits>

#include "platform.cuh"

namespace libnodes::cuda {

template <class Real>
struct Complex {
  Real re, im;
};

using int8 = std::int8_t;
using int16 = std::int16_t;
using int32 = std::int32_t;
using int64 = std::int64_t;
using uint8 = std::uint8_t;
using uint16 = std::uint16_t;
using uint32 = std::uint32_t;
using uint64 = std::uint64_t;
using float16 = __half;
using bfloat16 = __nv_bfloat16;
using float32 = float;
using float64 = double;
using complex64 = Complex<float>;
using complex128 = Complex<double>;

template <class T>
constexpr bool has_parts = std::is_same_v<T, complex64> || std::is_same_v<T, complex128>;

template <class T>
using Accumulator = std::conditional_t<is_half<T>, float, T>;

// Converts a value as NumPy's `astype` does.
template <class To, class From>
__host__ __device__ To convert(From x) {
  if constexpr (std::is_same_v<To, From>) return x;
  else if constexpr (std::is_same_v<From, float16>) return convert<To>(__half2float(x));
  else if constexpr (std::is_same_v<From, bfloat16>) return convert<To>(__bfloat162float(x));
  else if constexpr (has_parts<From> && has_parts<To>) return {decltype(To::re)(x.re), decltype(To::re)(x.im)};
  else if constexpr (has_parts<From> && std::is_same_v<To, bool>) return x.re != 0 || x.im != 0;
  else if constexpr (has_parts<From>) return convert<To>(x.re);
  else if constexpr (has_parts<To>) return {decltype(To::re)(x), 0};
  else if constexpr (std::is_same_v<To, float16> && std::is_same_v<From, double>) return __double2half(x);
  else if constexpr (std::is_same_v<To, float16>) return __float2half(float(x));
  else if constexpr (std::is_same_v<To, bfloat16>) return __float2bfloat16(float(x));
  else if constexpr (std::is_same_v<To, bool>) return x != 0;
  // A GPU saturates where a CPU wraps, so go through the widest integers.
  else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) return x < 0 ? To(int64(x)) : To(uint64(x));
  else return To(x);
}

template <class T>
using Wrapping = std::conditional_t<sizeof(T) <= 4, uint32, uint64>;

template <class T>
__host__ __device__ T add(T a, T b) {
  if constexpr (std::is_same_v<T, bool>) return a | b;
  else if constexpr (std::is_integral_v<T>) return T(Wrapping<T>(a) + Wrapping<T>(b));
  else if constexpr (has_parts<T>) return {a.re + b.re, a.im + b.im};
  else return a + b;
}

template <class T>
__host__ __device__ T multiply(T a, T b) {
  if constexpr (std::is_same_v<T, bool>) return a & b;
  else if constexpr (std::is_integral_v<T>) return T(Wrapping<T>(a) * Wrapping<T>(b));
  else if constexpr (has_parts<T>) return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  else return a * b;
}

template <class T>
__device__ T multiply_add(T x, T y, T sum) {
  if constexpr (has_parts<T>) return {sum.re + x.re * y.re - x.im * y.im, sum.im + x.re * y.im + x.im * y.re};
  else return x * y + sum;
}

template <class T>
__host__ __device__ bool is_nan(T x) {
  if constexpr (has_parts<T>) return x.re != x.re || x.im != x.im;
  else return x != x;
}

// Compares numbers that are not NaN. Complex numbers compare lexicographically.
template <class T>
__host__ __device__ bool is_below(T a, T b) {
  if constexpr (has_parts<T>) return a.re < b.re || (a.re == b.re && a.im < b.im);
  else return a < b;
}

template <class T>
constexpr T highest = std::is_integral_v<T> ? std::numeric_limits<T>::max() : std::numeric_limits<T>::infinity();
template <class T>
constexpr T lowest = std::is_integral_v<T> ? std::numeric_limits<T>::min() : T(-highest<T>);

}  // namespace libnodes::cuda
