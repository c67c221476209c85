// Portable SIMD: the vector types of GCC and Clang, as wide as the target's registers.
#pragma once

#include <cstring>
#include <type_traits>
#include <utility>

#pragma GCC visibility push(hidden)
namespace libnodes::native {

#if defined(__AVX512F__)
constexpr int vector_bytes = 64, vector_registers = 32;
#elif defined(__AVX__)
constexpr int vector_bytes = 32, vector_registers = 16;
#elif defined(__aarch64__)
constexpr int vector_bytes = 16, vector_registers = 32;
#else
constexpr int vector_bytes = 16, vector_registers = 16;
#endif

template <class T>
constexpr int lanes = vector_bytes / sizeof(T);

template <class T, int count>
struct VectorOf {
  typedef T type __attribute__((vector_size(count * sizeof(T))));
};
template <class T, int count = lanes<T>>
using Vector = typename VectorOf<T, count>::type;

// The signed integer as wide as T, which is what comparing vectors of T gives.
template <class T>
using Flag = std::conditional_t<sizeof(T) == 1, std::int8_t,
                                std::conditional_t<sizeof(T) == 2, std::int16_t,
                                                   std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>>>;

#define LIBNODES_INLINE inline __attribute__((always_inline))

// Calls body(0), body(1), ... unrolled. Unlike a pragma, this ensures that arrays indexed in the body can stay in
// registers.
template <int count, class Body>
LIBNODES_INLINE void unrolled(Body body) {
  if constexpr (count > 0) unrolled<count - 1>(body), body(std::integral_constant<int, count - 1>());
}

template <class V>
LIBNODES_INLINE V get(const void* from) {
  V v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

// Pins a value in a register. Otherwise GCC reloads it for each use.
template <class V>
LIBNODES_INLINE V in_register(V v) {
#ifdef __x86_64__
  asm("" : "+v"(v));
#endif
  return v;
}

template <class V>
LIBNODES_INLINE void put(void* to, V v) {
  std::memcpy(to, &v, sizeof v);
}

template <class T, int count = lanes<T>>
LIBNODES_INLINE Vector<T, count> splat(T x) {
  return x - Vector<T, count>{};
}

template <class T, int... i>
LIBNODES_INLINE Vector<T, sizeof...(i)> rising(std::integer_sequence<int, i...>) {
  return Vector<T, sizeof...(i)>{T(i)...};
}

// Returns the vector {0, 1, 2, ...}.
template <class T, int count = lanes<T>>
LIBNODES_INLINE Vector<T, count> rising() {
  return rising<T>(std::make_integer_sequence<int, count>());
}

// Combines a vector's lanes, half with half.
template <class T, int count, class Combine>
LIBNODES_INLINE T collapse(Vector<T, count> v, Combine combine) {
  if constexpr (count == 2) {
    return combine(T(v[0]), T(v[1]));
  } else {
    using Half = Vector<T, count / 2>;
    const Half low = get<Half>(&v), high = get<Half>(reinterpret_cast<const char*>(&v) + sizeof(Half));
    return collapse<T, count / 2>(combine(low, high), combine);
  }
}

}  // namespace libnodes::native
#pragma GCC visibility pop
