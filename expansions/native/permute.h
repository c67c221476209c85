// A transposing copy: squares of a cache-sized tile are transposed in registers.
#pragma once

#include "rows.h"
#include "shuffles.h"

#pragma GCC visibility push(hidden)
namespace libnodes::native {

// Transposes a rectangle. The output is dense along `inner`, and the input along `outer`. Both are at least a vector
// long.
template <class T>
__attribute__((noinline)) void transpose_rectangle(T* to, const T* from, Loop inner, Loop outer) {
  constexpr int side = lanes<T>;
  // The last square of a side overlaps the one before it.
  for (Index j = 0; j < outer.extent; j += side)
    for (Index i = 0; i < inner.extent; i += side) {
      const Index row = std::min(i, inner.extent - side), column = std::min(j, outer.extent - side);
      Elements<T> square[side];
      unrolled<side>([&](auto r) { square[r] = get<Elements<T>>(from + (row + r) * inner.a + column); });
      transpose<T>(square);
      unrolled<side>([&](auto r) { put(static_cast<void*>(to + (column + r) * outer.out + row), square[r]); });
    }
}

// Prefetches all rows of a rectangle. They are too short for the hardware's prefetcher.
template <int for_writing, class T>
void prefetch_rows(const T* first, Index rows, Index pitch, Index length) {
  for (; rows > 0; --rows, first += pitch)
    for (Index i = 0; i < length + Index(64 / sizeof(T)); i += 64 / sizeof(T)) __builtin_prefetch(first + i, for_writing, 2);
}

template <class T>
void permute(const Loops& nest, T* out, const T* in) {
  const Loops loops = merged(nest);
  if (loops.volume() == 0) return;
  const bool is_large = loops.volume() * sizeof(T) > 1 << 20;
  const auto in_bytes = [](Loop x) { return Loop{x.extent, x.out * Index(sizeof(T)), x.a * Index(sizeof(T))}; };
  const auto row_bytes = [](Loop x) { return x.out == 1 && x.a == 1 ? x.extent * Index(sizeof(T)) : 0; };
  if (is_large && row_bytes(loops[0]) >= 64 && loops.volume() >= 8 * threads() * loops[0].extent) {
    Loops rows;
    for (int i = 1; i < loops.count; ++i) rows.push(in_bytes(loops.at[i]));
    return permute_rows(rows, reinterpret_cast<char*>(out), reinterpret_cast<const char*>(in), row_bytes(loops[0]));
  }
  host::for_rectangles(loops, host::tile_capacity<T>, [=](Loop at, Loop inner, Loop outer) {
    if (const Index bytes = row_bytes(inner); bytes >= shortest_row && bytes < 64)
      return copy_rows(reinterpret_cast<char*>(out + at.out), reinterpret_cast<const char*>(in + at.a), bytes, in_bytes(outer));
    if constexpr (sizeof(T) >= 4) {
      using Bits = std::conditional_t<sizeof(T) == 4, float, std::conditional_t<sizeof(T) == 8, double, std::complex<double>>>;
      if (inner.out == 1 && outer.a == 1 && std::min(inner.extent, outer.extent) >= lanes<Bits>) {
        if (is_large) prefetch_rows<0>(in + at.a, inner.extent, inner.a, outer.extent), prefetch_rows<1>(out + at.out, outer.extent, outer.out, inner.extent);
        return transpose_rectangle(reinterpret_cast<Bits*>(out + at.out), reinterpret_cast<const Bits*>(in + at.a), inner, outer);
      }
    }
    host::copy_rectangle(out + at.out, in + at.a, inner, outer);
  });
}

}  // namespace libnodes::native
#pragma GCC visibility pop
