// Scans that add in NumPy's order, and so round alike. A block loads its tiles one after another, and one thread scans
// each line.
#pragma once

#include "scan.cuh"

namespace libnodes::cuda {

// A longer line would keep the whole GPU waiting for milliseconds.
constexpr Index longest_in_order = (1 << 18) - 1;

template <class Op, class In, bool exclusive>
__global__ void __launch_bounds__(block_threads, 4) scan_lines(const __grid_constant__ ScanTiles<Op, In> work) {
  using Value = typename Op::Value;
  constexpr int items = items_of<Value>;
  __shared__ Value shared[padded_size<Value, items>];
  const Tiling& tiling = work.tiling;
  Value running = Op::identity();
  for (unsigned index = 0; index < tiling.chain; ++index) {
    const Tile tile = tiling[index * unsigned(tiling.groups) + blockIdx.x];
    work.source.load(tiling, tile, shared, [](In x) { return Op::lift(x, 0); });
    __syncthreads();
    for (int first = 0; int(threadIdx.x) < tile.lines && first < tile.steps; first += items) {
      Value* const mine = shared + spread<Value>(threadIdx.x * tiling.steps + first);
      Value terms[items];  // Reading all terms first leaves only the arithmetic in the dependency chain.
#pragma unroll
      for (int i = 0; i < items; ++i) terms[i] = mine[spread<Value>(i)];
#pragma unroll
      for (int i = 0; i < items; ++i) {
        const Value next = i == 0 && first == 0 && index == 0 ? terms[i] : Op::combine(running, terms[i]);
        mine[spread<Value>(i)] = exclusive ? running : next;
        running = next;
      }
    }
    __syncthreads();
    work.out.store(tiling, tile, shared, [](Value x) { return Op::finish(x, 0); });
    __syncthreads();
  }
}

template <class Op, class In, bool exclusive>
void scan_in_order(const Traversal& t, const Queue& queue) {
  constexpr int items = items_of<typename Op::Value>, size = items * block_threads;
  const ScanAxes axes(t);
  const Index lines = axes.lines.size, length = axes.steps.size;
  // The general scan also keeps the order of short lines, since a thread then has whole lines.
  if (lines == 0 || length <= items || length > longest_in_order) return scan<Op, In, exclusive>(t, queue);
  // Give a block enough lines that all blocks run at once, and that adjacent lines fill a memory sector.
  const int side_by_side = power_of_two(std::max(ceil_div(2 * lines, blocks_to_fill), lesser<Index>(axes.run(), 16)), block_threads);
  const int steps = power_of_two(length, size / side_by_side);
  const Tiling tiling(lines, length, size / steps, steps, whole_runs(size / steps, axes.run()));
  queue.launch(scan_lines<Op, In, exclusive>, tiling.groups, ScanTiles<Op, In>(t, axes, tiling));
}

}  // namespace libnodes::cuda
