// Selection in one pass: a block counts its tile of the mask, packs what it keeps, and learns where by looking back.
#pragma once

#include "gather.cuh"
#include "masks.cuh"
#include "operators.cuh"
#include "prefixes.cuh"

namespace libnodes::cuda {

using Flag = unsigned char;  // Written one at a time, and read by the word.

template <class In, class Mask>
struct SelectWork {
  using T = Selected<In>;
  using Element = typename Test<Mask>::Element;
  static constexpr bool has_source = !std::is_same_v<In, OwnOffsets>;
  static constexpr int items = items_of<T>;

  Tiling tiling;
  Sweep<const Element, Flag, items> mask;
  std::conditional_t<has_source, Sweep<const T, T, items>, Axes> source;
  T* out;
  Index step, capacity;
  Index* count;
  const void* bound;
  LookBack<Sum<Index>> look_back;
};

template <class In, class Mask>
__global__ void __launch_bounds__(block_threads, 4) select_tiles(const __grid_constant__ SelectWork<In, Mask> work) {
  using Work = SelectWork<In, Mask>;
  using T = typename Work::T;
  constexpr int items = Work::items;
  __shared__ unsigned flags[padded_size<Flag, items> / 4];
  __shared__ T shared[padded_size<T, items>];
  const Tile tile = work.look_back.take_tile(work.tiling);
  const Test<Mask> test(work.bound);
  work.mask.load(work.tiling, tile, reinterpret_cast<Flag*>(flags), [=](typename Work::Element x) { return Flag(test(x)); });
  if constexpr (Work::has_source) work.source.load(work.tiling, tile, shared, [](T x) { return x; });
  __syncthreads();

  const unsigned first = threadIdx.x * items;
  unsigned kept = 0;  // A bit for each item.
#pragma unroll
  for (int i = 0; i < items / 4; ++i)  // The product moves the low bits of four bytes next to each other.
    kept |= flags[spread<Flag>(first) / 4 + i] * 0x01020408u >> 24 << 4 * i;
  if (const int inside = tile.steps - int(first); inside < items)  // The zeros past the end may pass a comparison.
    kept &= inside > 0 ? (1u << inside) - 1 : 0;
  const auto prefix = scan_team<Sum<int>>(__popc(kept), block_threads);
  if (work.capacity <= 0) {  // Then no block has to wait for another.
    if (threadIdx.x == 0) atomicAdd(reinterpret_cast<unsigned long long*>(work.count), (unsigned long long)prefix.total);
    return;
  }

  unsigned slot = prefix.before;
  if constexpr (Work::has_source) {
    T mine[items];
#pragma unroll
    for (int i = 0; i < items; ++i) mine[i] = shared[spread<T>(first) + spread<T>(i)];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < items; ++i)
      if (kept >> i & 1) shared[spread<T>(slot++)] = mine[i];
  } else {
    for (; kept; kept &= kept - 1) shared[spread<T>(slot++)] = work.source[tile.first_step + first + __ffs(kept) - 1];
  }
  const Index before = work.look_back.carry(work.tiling, tile, prefix.total);
  __syncthreads();

  const int written = before < work.capacity ? lesser<Index>(prefix.total, work.capacity - before) : 0;
#pragma unroll 4
  for (int i = threadIdx.x; i < written; i += block_threads) work.out[(before + i) * work.step] = shared[spread<T>(i)];
  if (work.count && threadIdx.x == 0 && tile.index == work.tiling.chain - 1) *work.count = before + prefix.total;
}

template <class In, class Mask>
void select_from_line(const Traversal& t, const Queue& queue) {
  using Work = SelectWork<In, Mask>;
  const Axes line(1, 0), steps(t.inner, &Loop::a);
  auto* const count = static_cast<Index*>(t.count);
  if (count && (steps.size == 0 || t.capacity <= 0)) queue.clear(count, 1);
  if (steps.size == 0 || (t.capacity <= 0 && !count)) return;
  const Tiling tiling(1, steps.size, 1, Work::items * block_threads, 1);
  const auto source = [&]() -> decltype(Work::source) {
    if constexpr (Work::has_source) return {static_cast<const In*>(t.source), line, steps, tiling};
    else return steps;
  };
  const auto board = LookBack<Sum<Index>>::make_board(tiling, queue);
  const Work work{tiling, {static_cast<const typename Work::Element*>(t.mask), line, {t.inner, &Loop::b}, tiling}, source(),
                  static_cast<typename Work::T*>(t.out), t.step, t.capacity, count, t.bound, {board.get()}};
  queue.launch(select_tiles<In, Mask>, tiling.chain, work);
}

template <class In, class Mask>
void select(const Traversal& t, const Queue& queue) {
  if (t.outer.volume() == 1) select_from_line<In, Mask>(t, queue);
  else select_from_lines<Selected<In>>(t, queue, select_from_line<OwnOffsets, Mask>);
}

}  // namespace libnodes::cuda
