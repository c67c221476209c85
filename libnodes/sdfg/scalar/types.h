// Concepts for the kinds of number, and the operations that several kinds share.
#pragma once

#ifndef __CUDACC_RTC__
#include <cmath>
#include <concepts>
#include <cstdint>
#include <type_traits>
#endif

#ifdef LIBNODES_DEVICE  // In a generated kernel.
#define LIBNODES_SCALAR LIBNODES_DEVICE
#define LIBNODES_FOR_GPU
#elif defined(__CUDACC__) || defined(__HIPCC__)
#define LIBNODES_SCALAR __host__ __device__ __forceinline__
#define LIBNODES_FOR_GPU
#else
#define LIBNODES_SCALAR inline __attribute__((always_inline))
// Our own functions rely on the exact residual of a fused multiply-add. Without one, the C library's are used.
#if defined(__FMA__) || defined(__aarch64__)
#define LIBNODES_IN_VECTORS
#endif
#endif

namespace libnodes_scalar {

template <class T> concept Whole = std::is_integral_v<T>;
template <class T> concept Bool = std::is_same_v<T, bool>;
template <class T> concept Integer = Whole<T> && !Bool<T>;
template <class T> concept Real = std::is_same_v<T, float> || std::is_same_v<T, double>;
template <class T> concept Half = std::is_same_v<T, dace::float16> || std::is_same_v<T, dace::bfloat16>;
template <class T> concept Complex = std::is_same_v<T, dace::complex64> || std::is_same_v<T, dace::complex128>;
template <class T> concept Ordered = Whole<T> || Real<T>;

template <Real T> using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;

template <class To, class From>
LIBNODES_SCALAR To bitcast(From x) {
  static_assert(sizeof(To) == sizeof(From));
  if constexpr (Bool<To>) {
    return x != 0;
  } else {
    To result;
    __builtin_memcpy(static_cast<void*>(&result), &x, sizeof result);
    return result;
  }
}

template <Real T> LIBNODES_SCALAR T infinity() { return T(__builtin_huge_val()); }
template <Real T> LIBNODES_SCALAR T not_a_number() { return T(__builtin_nan("")); }

template <Real T> constexpr T ln2 = T(0.6931471805599453);
template <Real T> constexpr T log2_of_e = T(1.4426950408889634);
template <Real T> constexpr T pi = T(3.141592653589793);

template <class T>
LIBNODES_SCALAR bool is_true(T x) {
  if constexpr (Complex<T>) return (x.real() != 0) | (x.imag() != 0);
  else return x != 0;
}

// Reads a bool as a byte. GCC cannot make a vector mask from bools in memory, but it can from a comparison of bytes.
LIBNODES_SCALAR bool loaded(bool x) {
#ifdef LIBNODES_IN_VECTORS
  return bitcast<std::uint8_t>(x) != 0;
#else
  return x;
#endif
}

// Both sides are computed already, so a branch would only keep a loop from becoming vector code.
template <class T> LIBNODES_SCALAR bool logical_and(T a, T b) { return is_true(a) & is_true(b); }
template <class T> LIBNODES_SCALAR bool logical_or(T a, T b) { return is_true(a) | is_true(b); }
template <class T> LIBNODES_SCALAR bool logical_xor(T a, T b) { return is_true(a) != is_true(b); }
template <class T> LIBNODES_SCALAR bool logical_not(T x) { return !is_true(x); }

// A select without a branch. GCC treats `?:` as a branch: it copies the following code into both arms and moves earlier
// code into one, where a call keeps the loop scalar. A choice among bits stays one blend instruction.
template <class T>
LIBNODES_SCALAR T where(bool condition, T chosen, T other) {
#ifdef LIBNODES_IN_VECTORS
  if constexpr (Real<T> || Half<T>) {
    using Word = std::conditional_t<Half<T>, std::uint16_t, std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>;
    const Word a = bitcast<Word>(chosen), b = bitcast<Word>(other);
    return bitcast<T>(Word(b ^ ((a ^ b) & -Word(condition))));
  }
#endif
  return condition ? chosen : other;
}

template <Ordered T> LIBNODES_SCALAR bool equal(T a, T b) { return a == b; }
template <Ordered T> LIBNODES_SCALAR bool not_equal(T a, T b) { return a != b; }
template <Ordered T> LIBNODES_SCALAR bool less(T a, T b) { return a < b; }
template <Ordered T> LIBNODES_SCALAR bool less_equal(T a, T b) { return a <= b; }
template <Ordered T> LIBNODES_SCALAR bool greater(T a, T b) { return a > b; }
template <Ordered T> LIBNODES_SCALAR bool greater_equal(T a, T b) { return a >= b; }

template <Ordered T> LIBNODES_SCALAR bool isnan(T x) { return x != x; }
template <Real T> LIBNODES_SCALAR bool isinf(T x) { return std::fabs(x) == infinity<T>(); }
template <Real T> LIBNODES_SCALAR bool isfinite(T x) { return std::fabs(x) < infinity<T>(); }
template <Real T> LIBNODES_SCALAR bool signbit(T x) { return bitcast<Bits<T>>(x) >> (8 * sizeof(T) - 1); }

template <Ordered T> LIBNODES_SCALAR T maximum(T a, T b) { return isnan(a) ? a : a > b ? a : b; }
template <Ordered T> LIBNODES_SCALAR T minimum(T a, T b) { return isnan(a) ? a : a < b ? a : b; }
template <Ordered T> LIBNODES_SCALAR T fmax(T a, T b) { return isnan(b) ? a : a > b ? a : b; }
template <Ordered T> LIBNODES_SCALAR T fmin(T a, T b) { return isnan(b) ? a : a < b ? a : b; }
template <Ordered T> LIBNODES_SCALAR T conjugate(T x) { return x; }

}  // namespace libnodes_scalar
