// What both kernels use: the exponential, the rows of an operand, and the share of the work that a thread takes at once.
#pragma once

#include <cmath>
#include <limits>

#include "host_engine.h"
//
#include "job.h"
#include "transposition.h"

namespace libnodes::native::attention {

template <class T>
constexpr T infinity = std::numeric_limits<T>::infinity();
// A term counts as 0 if its score lies further than this below the maximum. Subnormal terms would be slow.
template <class T>
constexpr T reach = sizeof(T) == 4 ? 87 : 708;

inline Index divided_up(Index count, Index size) { return (count + size - 1) / size; }
inline Index rounded_up(Index count, Index size) { return divided_up(count, size) * size; }

// It passes over a NaN in `x`. That one spoils its row through its term.
template <class V>
LIBNODES_INLINE V greater_of(V x, V most) {
  return x > most ? x : most;
}

// e^x for x <= 0, as 2^n times Taylor's series of the rest. A NaN stays one.
template <class T>
LIBNODES_INLINE Vector<T> exponential(Vector<T> x) {
  using Bits = Vector<std::make_unsigned_t<Flag<T>>>;
  constexpr int digits = std::numeric_limits<T>::digits - 1, degree = sizeof(T) == 4 ? 6 : 12;
  // Adding this rounds to a whole number, and leaves that with the exponent's bias in the last bits.
  constexpr T rounder = T(3ll << (digits - 1)) + (std::numeric_limits<T>::max_exponent - 1);
  const Vector<T> biased = x * T(1.4426950408889634) + rounder, rest = x - (biased - rounder) * T(0.6931471805599453);
  Vector<T> series;
  unrolled<degree + 1>([&](auto step) {
    constexpr T coefficient = [](int power) {
      double factorial = 1;
      while (power) factorial *= power--;
      return T(1 / factorial);
    }(degree - step);
    if constexpr (step == 0) series = splat(coefficient);
    else series = series * rest + coefficient;
  });
  return Vector<T>(Bits(series * Vector<T>(Bits(biased) << digits)) & ~Bits(x < -reach<T>));
}

// What is subtracted from the scores of a row with this maximum.
template <class T>
LIBNODES_INLINE T shift_for(T maximum) {
  return maximum == -infinity<T> ? 0 : maximum;
}

// It starts as zeros.
template <class E>
class Buffer {
 public:
  explicit Buffer(Index count) : memory(static_cast<E*>(host::allocate(count, sizeof(E)))) { std::fill_n(memory.get(), count, E()); }
  operator E*() const { return memory.get(); }

 private:
  std::unique_ptr<E, host::Free> memory;
};

// Up to `most` rows of an operand at a time, as dense rows of T. Zeros fill the last vector of each.
template <class T>
class Rows {
 public:
  // Rows that are read often are copied if their stride would put them into few sets of the cache.
  Rows(const Matrices<T>& source, Index columns, Index most, bool are_read_often)
      : source(source),
        columns(columns),
        is_in_place(source.holds_t && source.column == 1 && columns % lanes<T> == 0 &&
                    (!are_read_often || source.row * Index(sizeof(T)) % 512)),
        pitch(is_in_place ? source.row : rounded_up(columns, 128 / sizeof(T)) + 64 / sizeof(T)),
        copy(is_in_place ? 0 : most * pitch) {}

  const T* at(Index matrix, Index row, Index rows) {
    const Index first = matrix + row * source.row;
    if (is_in_place) return static_cast<const T*>(source.data) + first;
    if (first != held || rows > held_rows) source.copy(source, held = first, held_rows = rows, columns, copy, pitch);
    return copy;
  }

 private:
  const Matrices<T>& source;
  const Index columns;
  const bool is_in_place;
  Index held = 0, held_rows = 0;

 public:
  const Index pitch;

 private:
  Buffer<T> copy;
};

// Where the matrices of one point of the batch begin.
struct Offsets {
  Index q = 0, k = 0, v = 0;

  Offsets(const Loops& batch, Index point) {
    for (int axis = 0; axis < batch.count; ++axis) {
      const Loop& loop = batch.at[axis];
      const Index at = point % loop.extent;
      q += at * loop.out, k += at * loop.a, v += at * loop.b, point /= loop.extent;
    }
  }
};

// The tables behind Places.
struct PlaceTables {
  Buffer<std::int32_t> rows, keys;

  PlaceTables(Index count, Index pitch) : rows(count * pitch), keys(count * pitch) {
    for (Index j = 0; j < count; ++j)
      for (Index i = 0; i < pitch; ++i) rows[j * pitch + i] = i, keys[j * pitch + i] = j;
  }
  operator Places() const { return {rows, keys}; }
};

// Some rows, which have the same keys and values, against the keys from `key` to `end`. The rows are counted on through
// the matrices that follow `batch`.
struct Task {
  Index batch, row, rows, key, end;
};

}  // namespace libnodes::native::attention
