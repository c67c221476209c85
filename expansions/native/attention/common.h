// What both attention kernels use: the exponential, dense rows of an operand, and the description of a task.
#pragma once

#include <cmath>
#include <limits>

#include "host_engine.h"
//
#include "../nests.h"
#include "job.h"
#include "transposition.h"

namespace libnodes::native::attention {

template <class T>
constexpr T infinity = std::numeric_limits<T>::infinity();
// A term counts as 0 if its score lies further than this below the maximum. Subnormal terms would be slow.
template <class T>
constexpr T cutoff = sizeof(T) == 4 ? 87 : 708;

// Returns the greater value, and ignores a NaN in `x`. A NaN score still makes its row NaN, through its term.
template <class V>
LIBNODES_INLINE V greater_of(V x, V most) {
  return x > most ? x : most;
}

// Computes e^x for x <= 0, as 2^n times the Taylor series of the remainder. A NaN gives NaN.
template <class T>
LIBNODES_INLINE Vector<T> exponential(Vector<T> x) {
  using Bits = Vector<std::make_unsigned_t<Flag<T>>>;
  constexpr int digits = std::numeric_limits<T>::digits - 1, degree = sizeof(T) == 4 ? 6 : 12;
  // Adding this constant rounds to an integer n, and leaves n plus the exponent's bias in the lowest bits.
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
  return Vector<T>(Bits(series * Vector<T>(Bits(biased) << digits)) & ~Bits(x < -cutoff<T>));
}

// Returns the value to subtract from the scores of a row with this maximum.
template <class T>
LIBNODES_INLINE T shift_for(T maximum) {
  return maximum == -infinity<T> ? 0 : maximum;
}

// An array on the heap, initialised to zero.
template <class E>
class Buffer {
 public:
  explicit Buffer(Index count) : memory(static_cast<E*>(host::allocate(count, sizeof(E)))) { std::fill_n(memory.get(), count, E()); }
  operator E*() const { return memory.get(); }

 private:
  std::unique_ptr<E, host::Free> memory;
};

// Gives up to `most` rows of an operand at a time as dense rows of T, in place or in a copy. A copy pads each row with
// zeros to whole vectors.
template <class T>
class Rows {
 public:
  // Rows that are read often are copied if their stride would put them into few sets of the cache.
  Rows(const Matrices<T>& source, Index columns, Index most, bool are_read_often)
      : source(source),
        columns(columns),
        is_in_place(source.holds_t && source.column == 1 && columns % lanes<T> == 0 &&
                    (!are_read_often || source.row * Index(sizeof(T)) % 512)),
        pitch(is_in_place ? source.row : round_up(columns, 128 / sizeof(T)) + 64 / sizeof(T)),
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

// The offsets of the matrices q, k and v for one point of the batch.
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

// Owns the tables to which a Places points.
struct PlaceTables {
  Buffer<std::int32_t> rows, keys;

  PlaceTables(Index count, Index pitch) : rows(count * pitch), keys(count * pitch) {
    for (Index j = 0; j < count; ++j)
      for (Index i = 0; i < pitch; ++i) rows[j * pitch + i] = i, keys[j * pitch + i] = j;
  }
  operator Places() const { return {rows, keys}; }
};

// A thread's unit of work: `rows` rows that share their keys and values, against the keys [key, end). The rows start at
// row `row` of matrix `batch`, and may continue into the following matrices.
struct Task {
  Index batch, row, rows, key, end;
};

}  // namespace libnodes::native::attention
