// Shuffles of vector lanes, and masked loads and stores.
#pragma once

#include "vectors.h"

#pragma GCC visibility push(hidden)
namespace libnodes::native {

// A complex number takes two lanes of its real type.
template <class T>
struct RealOf {
  using type = T;
};
template <class T>
struct RealOf<std::complex<T>> {
  using type = T;
};
template <class T>
using Real = typename RealOf<T>::type;
template <class T>
constexpr int parts = is_complex<T> ? 2 : 1;
template <class T, int count = lanes<T>>
using Elements = Vector<Real<T>, count * parts<T>>;

template <class Lane, class V, int... i>
LIBNODES_INLINE V shuffled(V a, V b, std::integer_sequence<int, i...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Lane::from(i)...);
#else
  return __builtin_shuffle(a, b, Vector<Flag<std::decay_t<decltype(a[0])>>, sizeof...(i)>{Lane::from(i)...});
#endif
}

// Lane i of the result is lane `Lane::from(i)` of a followed by b.
template <class Lane, class V>
LIBNODES_INLINE V shuffled(V a, V b) {
  return shuffled<Lane>(a, b, std::make_integer_sequence<int, sizeof(V) / sizeof(a[0])>());
}

template <int count, int block, bool upper>
struct Butterfly {
  static constexpr int from(int i) { return (i & block ? count + i - block : i) + (upper ? block : 0); }
};

// Transposes a square of `count` vectors.
template <class T, int count = lanes<T>, int gap = count / 2>
LIBNODES_INLINE void transpose(Elements<T, count>* rows) {
  if constexpr (gap > 0) {
#pragma GCC unroll 16
    for (int i = 0; i < count; ++i)
      if (!(i & gap)) {
        const auto a = rows[i], b = rows[i + gap];
        rows[i] = shuffled<Butterfly<count * parts<T>, gap * parts<T>, false>>(a, b);
        rows[i + gap] = shuffled<Butterfly<count * parts<T>, gap * parts<T>, true>>(a, b);
      }
    transpose<T, count, gap / 2>(rows);
  }
}

template <int bits>
struct Flip {
  static constexpr int from(int i) { return i ^ bits; }
};

// Sums the lanes.
template <class V, int gap = sizeof(V) / sizeof(V{}[0]) / 2>
LIBNODES_INLINE auto sum_of(V v) {
  if constexpr (gap == 0) return +v[0];
  else return sum_of<V, gap / 2>(v + shuffled<Flip<gap>>(v, v));
}

template <int count>
struct Turn {
  static constexpr int from(int i) { return i & 1 ? i - 1 : count + i + 1; }
};
template <int count>
struct Mirror {
  static constexpr int from(int i) { return i & 1 ? count + i : i; }
};

// `turned` multiplies complex numbers by i, and `mirrored` conjugates them.
template <class V>
LIBNODES_INLINE V turned(V v) {
  return shuffled<Turn<sizeof(V) / sizeof(v[0])>>(v, -v);
}
template <class V>
LIBNODES_INLINE V mirrored(V v) {
  return shuffled<Mirror<sizeof(V) / sizeof(v[0])>>(v, -v);
}

// total + x * v
template <class T, class V>
LIBNODES_INLINE V multiply_add(V total, T x, V v) {
  if constexpr (is_complex<T>) return total + x.real() * v + x.imag() * turned(v);
  else return total + x * v;
}

template <int part>
struct Doubled {
  static constexpr int from(int i) { return i / 2 * 2 + part; }
};

// Multiplies element by element.
template <class T, class V>
LIBNODES_INLINE V multiplied(V a, V b) {
  if constexpr (is_complex<T>) return shuffled<Doubled<0>>(a, a) * b + shuffled<Doubled<1>>(a, a) * turned(b);
  else return a * b;
}

// Masked access to a range of a vector's elements, of at least four bytes each. Addresses point to the vector's first
// element.
template <class T>
class Part {
  using V = Elements<T>;

 public:
  Part() = default;

#ifdef __AVX512F__
  Part(int first, int count) : words(((1u << count * sizeof(T) / 4) - 1) << first * sizeof(T) / 4) {}

  LIBNODES_INLINE V get(const void* from, V rest = V{}) const {
    asm("vmovdqu32 %1, %0%{%2%}" : "+v"(rest) : "m"(*static_cast<const Bytes*>(from)), "Yk"(words));
    return rest;
  }
  LIBNODES_INLINE void put(void* to, V v) const {
    asm("vmovdqu32 %1, %0%{%2%}" : "+m"(*static_cast<Bytes*>(to)) : "v"(v), "Yk"(words));
  }

 private:
  using Bytes = char[vector_bytes];
  std::uint16_t words;
#elif defined(__AVX2__)
  Part(int first, int count) : first(first * sizeof(T) / 4), last((first + count) * sizeof(T) / 4) {}

  LIBNODES_INLINE V get(const void* from, V rest = V{}) const {
    if (last - first == 8) return native::get<V>(from);
    const Words mask = words();
    Words loaded;
    asm("vpmaskmovd %1, %2, %0" : "=x"(loaded) : "m"(*static_cast<const Bytes*>(from)), "x"(mask));
    return V(loaded | (Words(rest) & ~mask));
  }
  LIBNODES_INLINE void put(void* to, V v) const {
    if (last - first == 8) return native::put(to, v);
    asm("vpmaskmovd %1, %2, %0" : "+m"(*static_cast<Bytes*>(to)) : "x"(v), "x"(words()));
  }

 private:
  using Bytes = char[vector_bytes];
  using Words = Vector<std::int32_t>;
  std::int32_t first, last;

  LIBNODES_INLINE Words words() const { return (rising<std::int32_t>() >= first) & (rising<std::int32_t>() < last); }
#else
  Part(int first, int count) : first(first * parts<T>), last((first + count) * parts<T>) {}

  LIBNODES_INLINE V get(const void* from, V rest = V{}) const {
    if (last - first == lanes<Real<T>>) return native::get<V>(from);
    for (int i = first; i < last; ++i) rest[i] = native::get<Real<T>>(static_cast<const Real<T>*>(from) + i);
    return rest;
  }
  LIBNODES_INLINE void put(void* to, V v) const {
    if (last - first == lanes<Real<T>>) return native::put(to, v);
    for (int i = first; i < last; ++i) native::put(static_cast<Real<T>*>(to) + i, Real<T>(v[i]));
  }

 private:
  std::uint8_t first, last;
#endif
};

}  // namespace libnodes::native
#pragma GCC visibility pop
