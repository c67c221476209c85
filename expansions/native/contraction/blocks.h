// Cuts a loop nest into blocks that fit a cache, and prefetches the next block while the current one is multiplied.
#pragma once

#include <cmath>

#include "product.h"

namespace libnodes::native {

class Blocks {
 public:
  struct Block {
    Loop origin;
    std::uint64_t edges = 0;  // A bit for each loop along which the block is cut short. Equal bits mean equal shapes.
  };

  // A block has at most `capacity` points. It first gets runs of `run` points in the memory of the `other` operand, and
  // then grows in the nest's own order. The innermost side is a multiple of `grain` if it is cut.
  Blocks(const Loops& loops, Index capacity, Index grain, Stride other = &Loop::out, Index run = 1) : whole(loops) {
    std::fill_n(side, whole.count, 1);
    Index volume = 1;
    for (Loops left = whole; run > 1 && left.fastest(other) >= 0;) {
      const int i = left.fastest(other);
      volume *= side[i] = even(i, std::min(run, capacity / volume), grain);
      run = side[i] < whole.at[i].extent ? 1 : ceil_div(run, side[i]);
      left.at[i].*other = 0;
    }
    for (int i = 0; i < whole.count; ++i) {
      volume /= side[i];
      volume *= side[i] = even(i, std::max<Index>(side[i], capacity / volume), i ? 1 : grain);
      if (side[i] < whole.at[i].extent) break;
    }
    points = volume;
    for (int i = 0; i < whole.count; ++i) count *= steps[i] = ceil_div(whole.at[i].extent, side[i]);
  }

  Index count = 1, points;

  Block operator[](Index number) const {
    Block block;
    for (int i = 0; i < whole.count; ++i) {
      if (steps[i] == 1) continue;
      const Loop& loop = whole.at[i];
      const Index start = number % steps[i] * side[i];
      block.origin.out += start * loop.out, block.origin.a += start * loop.a, block.origin.b += start * loop.b;
      block.edges |= std::uint64_t(loop.extent - start < side[i]) << i;
      number /= steps[i];
    }
    return block;
  }

  // Returns the loops of a block that has these `edges`.
  Loops shape(std::uint64_t edges = 0) const {
    Loops loops;
    for (int i = 0; i < whole.count; ++i) {
      Loop loop = whole.at[i];
      loop.extent = edges >> i & 1 ? loop.extent % side[i] : side[i];
      loops.push(loop);
    }
    return loops;
  }

 private:
  const Loops whole;
  Index side[Loops::most], steps[Loops::most];

  // Returns a side of at most `most` for loop i that does not leave the last block nearly empty.
  Index even(int i, Index most, Index grain) const {
    const Index extent = whole.at[i].extent;
    if (extent <= most) return extent;
    if (most < grain) grain = 1;
    return round_up(ceil_div(extent, ceil_div(extent, std::max<Index>(1, most / grain * grain))), grain);
  }
};

// Calls visit(offset) for each point of a nest, in its order.
template <class Visit>
LIBNODES_INLINE void for_offsets(const Loops& loops, Stride stride, Visit visit) {
  const Index extent = loops[0].extent, step = loops[0].*stride;
  const Loops rest = loops.without(0);
  Cursor at(rest, 0);
  do {
    const Index start = Loop{1, at.out, at.a, at.b}.*stride;
    for (Index i = 0; i < extent; ++i) visit(start + i * step);
  } while (at.next());
}

// The cache lines of the next block. Each tile of the current block prefetches a few, since the runs are too short for
// the hardware's prefetcher.
struct Lookahead {
  static constexpr Index most = 8192;
  const char* base;
  const Index *next, *end;
  Index each, count;
  Index lines[most];

  void clear() { count = 0, next = end = lines, each = 0; }

  // Lists the byte offsets of a block's cache lines, unless there are too many.
  void describe(const Loops& block, Stride stride, Index itemsize) {
    Loops bytes;
    for (int i = 0; i < block.count; ++i)
      if (block.at[i].*stride) bytes.push({block.at[i].extent, block.at[i].*stride * itemsize});
    Loops memory = ordered(bytes, &Loop::out);
    // Runs are rarely aligned, so they reach into one more line.
    if (Loop& run = memory.at[0]; memory.count && std::abs(run.out) < line_bytes)
      run = {ceil_div(run.extent * std::abs(run.out), line_bytes) + 1, run.out < 0 ? -line_bytes : line_bytes};
    if (memory.volume() <= most) for_offsets(memory, &Loop::out, [&](Index offset) { lines[count++] = offset; });
  }

  // Starts on the block at this address, and spreads its lines over `tiles` tiles.
  void start(const void* block, Index tiles) {
    base = static_cast<const char*>(block), next = lines, end = lines + count;
    each = count ? ceil_div(count, tiles) : 0;
  }
};

}  // namespace libnodes::native
