// Scans along any axes of any layout, in one pass. A block reads its whole tile before it writes, so it works in place.
#pragma once

#include "operators.cuh"
#include "look_back.cuh"

namespace libnodes::cuda {

struct ScanAxes {
  Axes lines, steps, out_lines, out_steps;

  explicit ScanAxes(const Traversal& t)
      : lines(t.outer, &Loop::a), steps(t.inner, &Loop::a), out_lines(t.outer, &Loop::out), out_steps(t.inner, &Loop::out) {}

  // The number of lines that lie side by side in memory.
  Index run() const { return lies_across(lines, steps) ? lines.at[0].extent : lies_across(out_lines, out_steps) ? out_lines.at[0].extent : 1; }
};

template <class Op, class In>
struct ScanTiles {
  using Value = typename Op::Value;
  Tiling tiling;
  Sweep<const In, Value, items_of<Value>> source;
  Sweep<typename Op::Result, Value, items_of<Value>> out;

  ScanTiles(const Traversal& t, const ScanAxes& axes, const Tiling& tiling)
      : tiling(tiling), source(static_cast<const In*>(t.source), axes.lines, axes.steps, tiling),
        out(static_cast<typename Op::Result*>(t.out), axes.out_lines, axes.out_steps, tiling) {}
};

template <class Op, class In>
struct ScanWork : ScanTiles<Op, In> {
  LookBack<Op> look_back;
};

template <class Op, class In, bool exclusive>
__global__ void __launch_bounds__(block_threads, 4) scan_tiles(const __grid_constant__ ScanWork<Op, In> work) {
  using Value = typename Op::Value;
  constexpr int items = items_of<Value>;
  __shared__ Value shared[padded_size<Value, items>];
  const Tiling& tiling = work.tiling;
  const Tile tile = work.look_back.take_tile(tiling);
  // Padding beyond the array reaches no result.
  work.source.load(tiling, tile, shared, [](In x) { return Op::lift(x, 0); });
  __syncthreads();

  const unsigned first = threadIdx.x * items;
  Value* const mine = shared + spread<Value>(first);
  Value running = Op::identity();
  if (tiling.steps >= items) {  // Otherwise each thread has whole lines.
#pragma unroll
    for (int i = 0; i < items; ++i) running = Op::combine(running, mine[spread<Value>(i)]);
    const auto prefix = scan_team<Op>(running, tiling.steps / items);
    running = Op::combine(work.look_back.carry(tiling, tile, prefix.total), prefix.before);
  }
#pragma unroll
  for (int i = 0; i < items; ++i) {
    Value& slot = mine[spread<Value>(i)];
    const bool starts_line = tile.index == 0 && ((first + i) & (tiling.steps - 1)) == 0;
    const Value next = starts_line ? slot : Op::combine(running, slot);
    slot = !exclusive ? next : starts_line ? Op::identity() : running;
    running = next;
  }
  __syncthreads();
  work.out.store(tiling, tile, shared, [](Value x) { return Op::finish(x, 0); });
}

template <class Value>
Tiling scan_tiling(Index lines, Index length, Index run) {
  constexpr int size = items_of<Value> * block_threads, widest_run = lesser<int>(64, 256 / sizeof(Value));
  int steps = power_of_two(length, size / power_of_two(run, widest_run));
  // A chain should not end in a large tile that is nearly empty.
  const auto is_wasteful = [&] { return length > steps && 4 * length < 3 * steps * ceil_div(length, steps); };
  while (is_wasteful() && size / steps < lesser<Index>(lines, widest_run)) steps /= 2;
  return {lines, length, size / steps, steps, whole_runs(size / steps, run)};
}

template <class Op, class In, bool exclusive>
void scan(const Traversal& t, const Queue& queue) {
  const ScanAxes axes(t);
  if (axes.lines.size == 0 || axes.steps.size == 0) return;
  const Tiling tiling = scan_tiling<typename Op::Value>(axes.lines.size, axes.steps.size, axes.run());
  Scratch<typename LookBack<Op>::Word> status;
  const ScanWork<Op, In> work{{t, axes, tiling}, {tiling, queue, status}};
  queue.launch(scan_tiles<Op, In, exclusive>, tiling.groups * tiling.chain, work);
}

}  // namespace libnodes::cuda
