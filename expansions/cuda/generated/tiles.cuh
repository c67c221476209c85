// Tiles for generated kernels: which points a thread holds, and how it loads and stores them.
#pragma once

#include "prelude.cuh"
//
#include "divisor.cuh"
#include "scalar_operations.h"

namespace libnodes::generated {

// A thread's share of one tile of a dimension; see Dimension in tasks.py. Without `has_runs`, neighbouring points go to
// neighbouring threads, which suits loads of single elements.
template <class Index, int threads_, int stride_, int width_, int steps_, bool is_whole>
struct Tile {
  static constexpr int threads = threads_, stride = stride_, width = width_, steps = steps_;
  Index first, extent;
  bool has_runs;

  LIBNODES_DEVICE Tile(Index start, Index extent, bool has_runs)
      : first(start + int(threadIdx.x / stride % threads) * (has_runs ? width : 1)), extent(extent), has_runs(has_runs) {}

  LIBNODES_DEVICE Index at(int r) const { return first + (r / width * threads * width + r % width * (has_runs ? 1 : threads)); }
  LIBNODES_DEVICE bool has(int r) const { return is_whole || at(r) < extent; }
};

// Removes the last digit of a block's index in base `count`, and returns that digit.
LIBNODES_DEVICE unsigned take(unsigned& block, unsigned count) {
  const unsigned rest = block / (count ? count : 1), digit = block - rest * count;
  return block = rest, digit;
}

// Divides by multiplying. The dividend is not negative, so the product with the reciprocal is at most one too small.
LIBNODES_DEVICE int64_t operator/(int64_t x, const Divisor& divisor) {
  const int64_t near = __umul64hi(x, divisor.reciprocal);
  return near + (x - near * divisor.value >= divisor.value);
}

LIBNODES_DEVICE int64_t operator%(int64_t x, const Divisor& divisor) { return x - x / divisor * divisor.value; }

template <int bytes>
struct alignas(bytes) Word {
  std::conditional_t<(bytes > 2), unsigned, unsigned short> parts[(bytes + 3) / 4];
};

template <class T, int width>
struct Run {
  T at[width];
};

// Loads whole words, since the compiler would load narrow elements one by one.
template <int width, class T>
LIBNODES_DEVICE Run<T, width> load_run(const T* from) {
  const Word<width * sizeof(T)> word = *reinterpret_cast<const Word<width * sizeof(T)>*>(from);
  return libnodes_scalar::bitcast<Run<T, width>>(word);
}

template <class T, int width>
LIBNODES_DEVICE void store_run(T* to, const Run<T, width>& run) {
  *reinterpret_cast<Word<sizeof run>*>(to) = libnodes_scalar::bitcast<Word<sizeof run>>(run);
}

}  // namespace libnodes::generated
