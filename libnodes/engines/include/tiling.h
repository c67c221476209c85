// The blocks in which a permute moves data, on the host and on a GPU.
#pragma once

#include "steps.h"

#pragma GCC visibility push(hidden)
namespace libnodes {

// A block of a loop nest whose dense runs are as long as possible, both in the output and in the input `a`.
// At most two loops are split across tiles: one ends the output's run, and one the input's.
struct Tile {
  Index extent[Loops::most];
  int input_order[Loops::most];  // The loops, from the fastest in the input.
  Index volume = 1;

  Tile(const Loops& loops, Index capacity) {
    int output_order[Loops::most];
    for (int i = 0; i < loops.count; ++i) {
      extent[i] = 1;
      output_order[i] = i;
      int place = i;
      for (; place > 0 && slower(loops.at[input_order[place - 1]].a, loops.at[i].a); --place)
        input_order[place] = input_order[place - 1];
      input_order[place] = i;
    }
    // Try the run lengths 2, 3, 4, 6, 8, 12 and so on, and keep the last tile that fits the capacity.
    for (Index run = 2, half = 1; run <= capacity; run += half, half = run & (run - 1) ? half : run / 2) {
      Index larger[Loops::most], product = 1;
      for (int i = 0; i < loops.count; ++i) larger[i] = 1;
      cover(loops, output_order, run, larger);
      cover(loops, input_order, run, larger);
      for (int i = 0; i < loops.count; ++i) product *= larger[i];
      if (product > capacity) break;
      for (int i = 0; i < loops.count; ++i) extent[i] = larger[i];
      volume = product;
    }
    for (int i = 0; i < loops.count; ++i) even_out(loops.at[i].extent, extent[i]);
  }

  // The loop that steps from tile to tile along axis i.
  Loop across(const Loops& loops, int i) const {
    const Loop& loop = loops.at[i];
    return {ceil_div(loop.extent, extent[i]), loop.out * extent[i], loop.a * extent[i], loop.b * extent[i]};
  }

  static Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

 private:
  static bool slower(Index a, Index b) { return b != 0 && (a == 0 || std::abs(a) > std::abs(b)); }

  // Enlarges `extents` until the loops, taken in this order, span a run of this many elements.
  static void cover(const Loops& loops, const int* order, Index run, Index* extents) {
    for (int place = 0; place < loops.count && run > 1; ++place) {
      const Index whole = loops.at[order[place]].extent;
      Index& taken = extents[order[place]];
      if (taken < run) taken = whole < run ? whole : run;
      run = ceil_div(run, whole);
    }
  }

  // Avoids a nearly empty last tile, and keeps a multiple of 8 so that runs stay aligned.
  void even_out(Index whole, Index& part) {
    Index even = ceil_div(whole, ceil_div(whole, part));
    if (part % 8 == 0) even = ceil_div(even, 8) * 8;
    volume = volume / part * even;
    part = even;
  }
};

}  // namespace libnodes
#pragma GCC visibility pop
