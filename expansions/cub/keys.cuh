// Maps numbers to unsigned keys that sort in NumPy's order.
#pragma once

#include "../cuda/axes.cuh"
#include "../cuda/numbers.cuh"

namespace libnodes::cuda::with_cub {

template <class T>
struct Keys {
  using Key = std::conditional_t<sizeof(T) == 1, uint8,
                                 std::conditional_t<sizeof(T) == 2, uint16, std::conditional_t<sizeof(T) == 4, uint32, uint64>>>;
  static constexpr int bits = 8 * sizeof(T);
  static constexpr Key last = Key(~Key(0)), sign = Key(1) << (bits - 1);

  // Each bit pattern has its own key. The subtraction wraps the negative NaNs, which would come first, around to the
  // end.
  __device__ static Key of(Key x) {
    if constexpr (std::is_integral_v<T>) return std::is_signed_v<T> ? x ^ sign : x;
    else return (x & sign ? ~x : x | sign) - fraction;
  }

  __device__ static Key value(Key key) {
    if constexpr (std::is_integral_v<T>) return of(key);
    else return key += fraction, key & sign ? key ^ sign : ~key;
  }

  // Returns the key for a stable argsort, in which the two zeros share a key, and so do all NaNs.
  __device__ static Key with_ties(Key x) {
    if constexpr (std::is_integral_v<T>) return of(x);
    else return Key(x & ~sign) > infinity ? last : of(x == sign ? 0 : x);
  }

 private:
  static constexpr int fraction_bits = std::is_integral_v<T> ? 0 : bits == 64 ? 52 : bits == 32 ? 23 : std::is_same_v<T, float16> ? 10 : 7;
  static constexpr Key fraction = (Key(1) << fraction_bits) - 1, infinity = sign - 1 - fraction;
};

// A sort's operands, with the elements taken as their bits.
template <class T, bool indices>
struct SortedLines {
  using Key = typename Keys<T>::Key;
  using Out = std::conditional_t<indices, Index, Key>;

  const Key* source;
  Out* out;
  Axes source_at, out_at;  // Over the lines.
  Loop along;

  explicit SortedLines(const Traversal& t)
      : source(static_cast<const Key*>(t.source)), out(static_cast<Out*>(t.out)), source_at(t.outer, &Loop::a),
        out_at(t.outer, &Loop::out), along(t.inner[0]) {}

  __device__ Key read(Index line, Index step) const {
    const Key x = source[source_at[line] + step * along.a];
    return indices ? Keys<T>::with_ties(x) : Keys<T>::of(x);
  }

  // `found` is a position for an argsort, and otherwise a key.
  __device__ void write(Index line, Index step, Out found) const {
    out[out_at[line] + step * along.out] = indices ? found : Keys<T>::value(found);
  }
};

// Returns the number of bits needed to number n things.
constexpr int bits_for(Index n) {
  int bits = 0;
  while ((Index(1) << bits) < n) ++bits;
  return bits;
}

}  // namespace libnodes::cuda::with_cub
