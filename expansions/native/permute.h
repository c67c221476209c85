// A transposing copy: squares of a cache-sized tile are turned in registers.
#pragma once

#include "nests.h"
#include "shuffles.h"

#pragma GCC visibility push(hidden)
namespace libnodes::native {

// The output is dense along `inner`, and the input along `outer`.
template <class T>
void turn_rectangle(T* to, const T* from, Loop inner, Loop outer) {
  constexpr int side = lanes<T>;
  // The last square of a side overlaps the one before it.
  for (Index i = 0; i < inner.extent; i += side)
    for (Index j = 0; j < outer.extent; j += side) {
      const Index row = std::min(i, inner.extent - side), column = std::min(j, outer.extent - side);
      Elements<T> square[side];
#pragma GCC unroll 16
      for (int r = 0; r < side; ++r) square[r] = get<Elements<T>>(from + (row + r) * inner.a + column);
      transpose<T>(square);
#pragma GCC unroll 16
      for (int r = 0; r < side; ++r) put(static_cast<void*>(to + (column + r) * outer.out + row), square[r]);
    }
}

template <class T>
void permute(const Loops& nest, T* out, const T* in) {
  const Loops loops = merged(nest);
  if (loops.volume() > 0) host::permute(loops, out, in);
}

}  // namespace libnodes::native
#pragma GCC visibility pop
