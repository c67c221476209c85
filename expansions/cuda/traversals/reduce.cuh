// Reductions over any axes of any layout. Long lines are cut into parts, whose results the same kernel reduces again.
// The order is fixed: a tree over runs of at most 16 terms, as in NumPy's pairwise summation.
#pragma once

#include "../axes.cuh"
#include "operators.cuh"

namespace libnodes::cuda {

constexpr int most_rounds = 16;
// A smaller source may be read again from the cache, as in a softmax.
constexpr Index least_streamed_source = 32 << 20;

// The operator that reduces partial results, which are already lifted.
template <class Op>
struct Lifted : Op {
  __device__ static typename Op::Value lift(typename Op::Value x, Index) { return x; }
};

template <class Op>
constexpr bool is_lifted = false;
template <class Op>
constexpr bool is_lifted<Lifted<Op>> = true;
template <class Op>
using OfParts = std::conditional_t<is_lifted<Op>, Op, Lifted<Op>>;

template <class Op>
constexpr bool finds_position = false;
template <class Out, class Order>
constexpr bool finds_position<PositionOf<Out, Order>> = true;

template <class Result>
struct ReduceOutput {
  Result* data;
  Axes lines;
  Index length;  // The length of the original lines, which a mean divides by.
};

// A thread loads packs of `n` steps, or with `across` of `n` lines.
template <class Op, class In, int n, bool across>
struct ReduceWork {
  using Loaded = Pack<In, n>;
  static constexpr int pack_lines = across ? Loaded::size : 1, pack_steps = across ? 1 : Loaded::size;
  static constexpr int in_flight = sizeof(Loaded) <= 4 ? 16 : 8;  // The packs of one round.

  const In* source;
  Axes lines, steps;
  ReduceOutput<typename Op::Result> out;
  typename Op::Value* parts = nullptr;  // The partial results, part after part. Null if there is only one part.
  int team = 1, spacing = 1;            // The threads that share a line, and how far apart they are in the block.
  int used_lines = 1, rounds = 1;
  Index groups = 1;
  Divisor<int> by_groups{1};
  bool streams = lines.size * steps.size * Index(sizeof(In)) >= least_streamed_source;
};

template <class Op, int first, int count, class Term>
__device__ typename Op::Value tree(const Term& term) {
  if constexpr (count == 1) return term(first);
  else return Op::combine(tree<Op, first, count / 2>(term), tree<Op, first + count / 2, count / 2>(term));
}

template <class Op, class In, int n>
__device__ typename Op::Value fold(const Pack<In, n>& pack) {
  if constexpr (std::is_same_v<Op, CountNonzero<typename Op::Result>> && sizeof(In) == 1 && n > 0) {
    int count = 0;
#pragma unroll
    for (const unsigned word : pack.bits.at) count += __popc(nonzero_bytes(word));
    return count;
  } else {
    return tree<Op, 0, Pack<In, n>::size>([&](int i) { return Op::lift(pack.get(i), 0); });
  }
}

// Reduces across `team` threads that are `spacing` apart. The first member of each team gets the total. The whole block
// must call it.
template <class Op, class Value = typename Op::Value>
__device__ Value reduce_team(Value value, int team, int spacing) {
  const int reach = team * spacing, apart = spacing > warp_threads ? spacing : warp_threads;
  for (int distance = spacing; distance < lesser(reach, warp_threads); distance *= 2)
    value = Op::combine(value, from_lane(value, threadIdx.x ^ distance));
  if (reach <= apart) return value;
  __shared__ Value shared[block_threads];
  __syncthreads();  // An earlier call may still be reading the shared values.
  shared[threadIdx.x] = value;
  __syncthreads();
  if ((threadIdx.x & (reach - 1)) >= spacing) return value;
  return tree<Op, 0, block_threads / warp_threads>([&](int i) { return i * apart < reach ? shared[threadIdx.x + i * apart] : Op::identity(); });
}

template <class Op, class In, int n, bool across>
__global__ void __launch_bounds__(block_threads) reduce_parts(const __grid_constant__ ReduceWork<Op, In, n, across> work) {
  using Work = ReduceWork<Op, In, n, across>;
  const int part = work.by_groups.quotient(blockIdx.x), group = blockIdx.x - part * work.by_groups.value;
  const int member = threadIdx.x >> (__ffs(work.spacing) - 1) & (work.team - 1);
  const int place = (work.spacing > 1 ? threadIdx.x & (work.spacing - 1) : threadIdx.x >> (__ffs(work.team) - 1)) * Work::pack_lines;
  const Index line = Index(group) * work.used_lines + place, offset = work.lines[line];
  const bool is_inside = place < work.used_lines && line < work.lines.size;
  const Index end = is_inside ? work.steps.size / Work::pack_steps * Work::pack_steps : 0;
  const int stride = work.team * Work::pack_steps;

  typename Op::Value totals[Work::pack_lines];
#pragma unroll
  for (auto& total : totals) total = Op::identity();
  Index step = Index(part) * work.rounds * Work::in_flight * stride + member * Work::pack_steps;
  await_earlier_kernels();
#pragma unroll 1
  for (int round = 0; round < work.rounds && step < end; ++round, step += Work::in_flight * stride) {
    const int room = lesser<Index>(end - step, INT_MAX);
    typename Work::Loaded packs[Work::in_flight] = {};
    work.steps.walk(work.source + offset, step, stride, [&](auto next) {
#pragma unroll
      for (int k = 0; k < Work::in_flight; ++k)
        if (const In* const from = next(); k * stride < room) packs[k].load(from, work.streams);
    });
#pragma unroll
    for (int j = 0; j < Work::pack_lines; ++j) {
      if constexpr (finds_position<Op>) {  // Go in order, so that positions need not be compared.
        auto best = Op::lift(packs[0].get(j), 0).number;
        int distance = 0;
#pragma unroll
        for (int i = 1; i < Work::in_flight * Work::pack_steps; ++i) {
          const int k = i / Work::pack_steps, within = i % Work::pack_steps;
          const auto number = Op::lift(packs[k].get(j + within), 0).number;
          if (k * stride < room && Op::beats(number, best)) best = number, distance = k * stride + within;
        }
        totals[j] = Op::combine(totals[j], {best, step + distance});
      } else {
        const auto term = [&](int k) {
          return k * stride >= room ? Op::identity() : across ? Op::lift(packs[k].get(j), 0) : fold<Op>(packs[k]);
        };
        totals[j] = Op::combine(totals[j], tree<Op, 0, Work::in_flight>(term));
      }
    }
  }
  if (Work::pack_steps > 1 && is_inside && part == 0) {  // The steps that fill no pack.
#pragma unroll 1
    for (step = end + member; step < work.steps.size; step += work.team)
      totals[0] = Op::combine(totals[0], Op::lift(work.source[offset + work.steps[step]], step));
  }

#pragma unroll
  for (int j = 0; j < Work::pack_lines; ++j) {
    const auto total = reduce_team<Op>(totals[j], work.team, work.spacing);
    if (!is_inside || member > 0) continue;
    if (work.parts) work.parts[part * work.lines.size + line + j] = total;
    else work.out.data[work.out.lines[line + j]] = Op::finish(total, work.out.length);
  }
}

// A kernel for lines too short to share among threads. A thread takes several lines, to keep enough loads in flight.
constexpr int short_line = 7, short_lines = 8;

template <class Op, class In>
__global__ void __launch_bounds__(block_threads) reduce_short_lines(const __grid_constant__ ReduceWork<Op, In, 0, false> work) {
  const Index first = Index(blockIdx.x) * short_lines * block_threads + threadIdx.x;
  const int room = lesser<Index>(work.lines.size - first, INT_MAX);
  typename Op::Value totals[short_lines];
#pragma unroll
  for (auto& total : totals) total = Op::identity();
#pragma unroll 1
  for (int step = 0; step < work.steps.size; ++step) {
    In elements[short_lines] = {};
    work.lines.walk(work.source + work.steps[step], first, block_threads, [&](auto next) {
#pragma unroll
      for (int i = 0; i < short_lines; ++i)
        if (const In* const from = next(); i * block_threads < room) elements[i] = *from;
    });
#pragma unroll
    for (int i = 0; i < short_lines; ++i) totals[i] = Op::combine(totals[i], Op::lift(elements[i], step));
  }
  work.out.lines.walk(work.out.data, first, block_threads, [&](auto next) {
#pragma unroll
    for (int i = 0; i < short_lines; ++i)
      if (auto* const to = next(); i * block_threads < room) *to = Op::finish(totals[i], work.out.length);
  });
}

// Divides the work among threads and blocks, and returns the number of parts.
template <class Work>
Index divide(Work& work) {
  const Index packs = work.steps.size / Work::pack_steps;
  const bool is_across = lies_across(work.lines, work.steps);
  const Index run = is_across ? work.lines.at[0].extent : 1;
  const int side_by_side = power_of_two(run / Work::pack_lines, warp_threads);
  work.team = power_of_two(ceil_div(packs, is_across ? Work::in_flight : 4), block_threads / side_by_side);
  work.spacing = is_across ? block_threads / work.team : 1;
  work.used_lines = whole_runs(block_threads / work.team * Work::pack_lines, run);
  work.groups = ceil_div(work.lines.size, work.used_lines);

  // Several waves of blocks even out the load, but a second launch must be worth its time.
  const Index rounds = std::max<Index>(1, ceil_div(packs, work.team * Work::in_flight));
  const bool is_short = rounds <= (work.groups < blocks_to_fill / 4 ? 8 : most_rounds);
  work.rounds = is_short ? rounds : std::clamp<Index>(rounds * work.groups / (4 * blocks_to_fill), 2, most_rounds);
  return ceil_div(rounds, work.rounds);
}

template <class Op, class In, int n, bool across>
void launch_reduce(ReduceWork<Op, In, n, across> work, const Queue& queue) {
  using Value = typename Op::Value;
  const Index parts = divide(work), lines = work.lines.size;
  const Scratch<Value> memory = parts > 1 ? queue.scratch<Value>(parts * lines) : nullptr;
  work.parts = memory.get(), work.by_groups = Divisor<int>(lesser(work.groups, most_blocks));
  queue.launch<Start::early>(reduce_parts<Op, In, n, across>, work.groups * parts, work);
  if (parts == 1) return;
  using Next = ReduceWork<OfParts<Op>, Value, 0, false>;
  launch_reduce(Next{memory.get(), {lines, 1}, {parts, lines}, work.out}, queue);
}

template <class Op, class In>
void reduce(const Traversal& t, const Queue& queue) {
  const auto* source = static_cast<const In*>(t.source);
  const Axes lines(t.outer, &Loop::a), steps(t.inner, &Loop::a);
  if (lines.size == 0) return;
  const ReduceOutput<typename Op::Result> out{static_cast<typename Op::Result*>(t.out), {t.outer, &Loop::out}, steps.size};
  // Each line of a pack takes registers for its total.
  constexpr int wide = widest<In>, wide_across = lesser(wide, sizeof(typename Op::Value) > 4 ? 4 : 8);
  const bool is_across = lies_across(lines, steps);
  if (is_across && holds_packs(source, lines, steps, wide_across) && lines.size % wide_across == 0)
    launch_reduce(ReduceWork<Op, In, wide_across, true>{source, lines, steps, out}, queue);
  else if (steps.size <= short_line)
    queue.launch(reduce_short_lines<Op, In>, ceil_div(lines.size, short_lines * block_threads), {source, lines, steps, out});
  else if (!is_across && holds_packs(source, steps, lines, wide))
    launch_reduce(ReduceWork<Op, In, wide, false>{source, lines, steps, out}, queue);
  else
    launch_reduce(ReduceWork<Op, In, 0, false>{source, lines, steps, out}, queue);
}

}  // namespace libnodes::cuda
