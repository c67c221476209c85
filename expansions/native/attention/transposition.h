// Transposes a small matrix, in squares with sides of 16 bytes, so that each shuffle is one instruction.
#pragma once

#include "../shuffles.h"

#pragma GCC visibility push(hidden)
namespace libnodes::native::attention {

template <int count, bool upper>
struct Interleave {
  static constexpr int from(int i) { return i / 2 + (upper ? count / 2 : 0) + i % 2 * count; }
};

template <class E>
LIBNODES_INLINE void transpose_square(const E* from, Index stride, E* to, Index pitch) {
  constexpr int side = 16 / sizeof(E);
  using V = Vector<Flag<E>, side>;
  V rows[side], mixed[side];
#pragma GCC unroll 16
  for (int i = 0; i < side; ++i) rows[i] = get<V>(from + i * stride);
#pragma GCC unroll 4
  for (int round = 1; round < side; round *= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < side / 2; ++i) {
      mixed[2 * i] = shuffled<Interleave<side, false>>(rows[i], rows[i + side / 2]);
      mixed[2 * i + 1] = shuffled<Interleave<side, true>>(rows[i], rows[i + side / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < side; ++i) rows[i] = mixed[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < side; ++i) put(to + i * pitch, rows[i]);
}

// to[j * pitch + i] = from[i * stride + j * step]
template <class E>
void copy_transposed(const E* from, Index stride, Index step, Index rows, Index columns, E* __restrict to, Index pitch) {
  Index whole_rows = 0, whole_columns = 0;
  if constexpr (sizeof(E) <= 8) {
    constexpr Index side = 16 / sizeof(E);
    if (step == 1) whole_rows = rows / side * side, whole_columns = columns / side * side;
    for (Index i = 0; i < whole_rows; i += side)
      for (Index j = 0; j < whole_columns; j += side) transpose_square(from + i * stride + j, stride, to + j * pitch + i, pitch);
  }
  for (Index j = whole_rows == rows ? whole_columns : 0; j < columns; ++j)
    for (Index i = j < whole_columns ? whole_rows : 0; i < rows; ++i) to[j * pitch + i] = from[i * stride + j * step];
}

}  // namespace libnodes::native::attention
#pragma GCC visibility pop
