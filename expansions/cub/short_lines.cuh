// Sorts lines that fit in shared memory, several to a block, with Batcher's bitonic network.
#pragma once

#include "keys.cuh"

namespace libnodes::cuda::with_cub {

constexpr int longest_short_line = 4096, least_tile = 1024;

template <class T, bool indices>
struct ShortLines {
  SortedLines<T, indices> lines;
  int step_bits, line_bits;  // A tile has 2^line_bits lines, each padded to 2^step_bits.
  bool reads_across, writes_across;

  // Calls body(place in the tile, line, step) for each element, with adjacent threads on adjacent addresses.
  template <class Body>
  __device__ void each(bool across, Body body) const {
#pragma unroll 4
    for (int i = threadIdx.x; i < 1 << (step_bits + line_bits); i += block_threads) {
      const int line = across ? i & ((1 << line_bits) - 1) : i >> step_bits;
      const int step = across ? i >> line_bits : i & ((1 << step_bits) - 1);
      body(line << step_bits | step, (Index(blockIdx.x) << line_bits) + line, step);
    }
  }

  __device__ bool holds(Index line, int step) const { return line < lines.source_at.size && step < lines.along.extent; }
};

template <class T, bool indices>
__global__ void __launch_bounds__(block_threads) sort_tiles(const __grid_constant__ ShortLines<T, indices> work) {
  __shared__ typename Keys<T>::Key keys[longest_short_line];
  __shared__ uint16 steps[indices ? longest_short_line : 1];  // The original positions, which break ties.
  work.each(work.reads_across, [&](int place, Index line, int step) {
    keys[place] = work.holds(line, step) ? work.lines.read(line, step) : Keys<T>::last;
    if constexpr (indices) steps[place] = step;
  });
  __syncthreads();

  const int pairs = 1 << (work.step_bits + work.line_bits - 1);
  for (int run = 1; run < 1 << work.step_bits; run *= 2)
    for (int gap = run; gap > 0; gap /= 2) {
      const int mirror = gap == run ? 2 * gap - 1 : gap;  // A merge starts by comparing one run with the reverse of the next.
      for (int pair = threadIdx.x; pair < pairs; pair += block_threads) {
        const int low = 2 * pair - (pair & (gap - 1)), high = low ^ mirror;
        const auto x = keys[low], y = keys[high];
        if constexpr (indices) {
          const uint16 i = steps[low], j = steps[high];
          if (y < x || (y == x && j < i)) steps[low] = j, steps[high] = i;
        }
        if (y < x) keys[low] = y, keys[high] = x;
      }
      __syncthreads();
    }

  work.each(work.writes_across, [&](int place, Index line, int step) {
    if (work.holds(line, step)) work.lines.write(line, step, indices ? steps[place] : keys[place]);
  });
}

template <class T, bool indices>
void sort_short_lines(const SortedLines<T, indices>& lines, const Queue& queue) {
  const int step_bits = bits_for(lines.along.extent), line_bits = std::max(bits_for(least_tile) - step_bits, 0);
  const ShortLines<T, indices> work{lines, step_bits, line_bits, lies_across(lines.source_at, {lines.along.extent, lines.along.a}),
                                    lies_across(lines.out_at, {lines.along.extent, lines.along.out})};
  queue.launch(sort_tiles<T, indices>, ceil_div(lines.source_at.size, 1 << line_bits), work);
}

}  // namespace libnodes::cuda::with_cub
