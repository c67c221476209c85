// Selection in one pass: a block counts its tile of the mask, and learns where its items go by looking back. Only then
// does it read them, and only those that are kept.
#pragma once

#include "gather.cuh"
#include "masks.cuh"
#include "operators.cuh"
#include "prefixes.cuh"

namespace libnodes::cuda {

// A warp takes a square of steps, row by row. Each lane holds the votes of one row.
constexpr int square = warp_threads * warp_threads;

template <class In, class Mask>
struct SelectWork {
  using Element = typename Test<Mask>::Element;

  Tiling tiling;
  const Element* mask;
  const Selected<In>* source;
  Selected<In>* out;
  Index step, capacity;
  Index* count;
  const void* bound;
  bool has_packs;
  LookBack<Sum<Index>> look_back;
  Axes mask_at, source_at;
};

// The loads of a lane that are under way together.
template <class T>
constexpr int rows_at_once = lesser<int>(8, 32 / sizeof(T));

template <bool is_dense>
__device__ Index offset(const Axes& axes, Index position) {
  return is_dense ? position : axes[position];
}

template <bool is_dense, class In, class Mask>
__device__ Votes votes_of_a_row(const SelectWork<In, Mask>& work, Index first) {
  using Element = typename Test<Mask>::Element;
  const int lane = threadIdx.x % warp_threads, inside = lesser<Index>(work.mask_at.size - first, square);
  Votes votes = 0;
  if constexpr (std::is_same_v<Mask, bool>)
    if (work.has_packs && inside == square) {
      const auto* const packs = reinterpret_cast<const Words<widest_access>*>(work.mask + first + lane * warp_threads);
#pragma unroll
      for (int p = 0; p < warp_threads / widest_access; ++p) {
        const auto pack = packs[p];
#pragma unroll
        for (int i = 0; i < 4; ++i)  // The product moves the top bits of four bytes next to each other.
          votes |= Votes((nonzero_bytes(pack.at[i]) >> 7) * 0x01020408u >> 24) << (widest_access * p + 4 * i);
      }
      return votes;
    }
  const Test<Mask> test(work.bound);
#pragma unroll 1
  for (int row = 0; row * warp_threads < inside; row += rows_at_once<Element>) {
    const int room = inside - row * warp_threads - lane;
    const Index start = first + row * warp_threads + lane;
    Element elements[rows_at_once<Element>] = {};
#pragma unroll
    for (int i = 0; i < rows_at_once<Element>; ++i)
      if (i * warp_threads < room) elements[i] = work.mask[offset<is_dense>(work.mask_at, start + i * warp_threads)];
#pragma unroll
    for (int i = 0; i < rows_at_once<Element>; ++i)
      if (const Votes cast = __ballot_sync(~0u, i * warp_threads < room && test(elements[i])); lane == row + i) votes = cast;
  }
  return votes;
}

template <bool is_dense, class In, class Mask>
__global__ void __launch_bounds__(block_threads, is_dense ? 8 : 3) select_tiles(const __grid_constant__ SelectWork<In, Mask> work) {
  using T = Selected<In>;
  const Tile tile = work.look_back.take_tile(work.tiling);
  const int lane = threadIdx.x % warp_threads;
  const Index first = tile.first_step + threadIdx.x / warp_threads * square;
  const Votes votes = votes_of_a_row<is_dense>(work, first);
  const auto prefix = scan_team<Sum<int>>(count_of(votes), block_threads);
  if (work.capacity <= 0) {  // Then no block has to wait for another.
    if (threadIdx.x == 0) atomicAdd(reinterpret_cast<unsigned long long*>(work.count), (unsigned long long)prefix.total);
    return;
  }
  const Index before = work.look_back.carry(work.tiling, tile, prefix.total);
  if (work.count && threadIdx.x == 0 && tile.index == work.tiling.chain - 1) *work.count = before + prefix.total;
  if (before >= work.capacity || prefix.total == 0) return;

  const int room = lesser<Index>(work.capacity - before, INT_MAX);
  T* const out = work.out + before * work.step;
  int slot = from_lane(prefix.before, 0);
#pragma unroll 1
  for (int row = 0; row < warp_threads; row += rows_at_once<T>) {
    const Index start = first + row * warp_threads + lane;
    T items[rows_at_once<T>] = {};
    unsigned kept = 0;
#pragma unroll
    for (int i = 0; i < rows_at_once<T>; ++i) kept |= (from_lane(votes, row + i) >> lane & 1) << i;
#pragma unroll
    for (int i = 0; i < rows_at_once<T>; ++i)
      if (kept >> i & 1) {
        const Index at = offset<is_dense>(work.source_at, start + i * warp_threads);
        if constexpr (std::is_same_v<In, OwnOffsets>) items[i] = at;
        else items[i] = work.source[at];
      }
#pragma unroll
    for (int i = 0; i < rows_at_once<T>; ++i) {
      const Votes cast = __ballot_sync(~0u, kept >> i & 1);
      const int mine = slot + count_of(cast & ((Votes(1) << lane) - 1));
      if (kept >> i & 1 && mine < room) out[is_dense ? mine : mine * work.step] = items[i];
      slot += count_of(cast);
    }
  }
}

template <class In, class Mask>
void select_from_line(const Traversal& t, const Queue& queue) {
  using Work = SelectWork<In, Mask>;
  const Axes steps(t.inner, &Loop::b);
  auto* const count = static_cast<Index*>(t.count);
  if (count && (steps.size == 0 || t.capacity <= 0)) queue.clear(count, 1);
  if (steps.size == 0 || (t.capacity <= 0 && !count)) return;
  const Tiling tiling(1, steps.size, 1, warp_threads * block_threads, 1);
  const auto board = LookBack<Sum<Index>>::make_board(tiling, queue);
  const auto* const mask = static_cast<const typename Work::Element*>(t.mask);
  const bool has_packs = steps.slowest == 0 && holds_packs(mask, steps, {1, 0}, widest_access);
  const Work work{tiling, mask, static_cast<const Selected<In>*>(t.source), static_cast<Selected<In>*>(t.out), t.step, t.capacity,
                  count, t.bound, has_packs, {board.get()}, steps, {t.inner, &Loop::a}};
  const auto is_dense = [](const Axes& axes) { return axes.slowest == 0 && axes.at[0].stride == 1; };
  const bool are_dense = t.step == 1 && is_dense(work.mask_at) && is_dense(work.source_at);
  queue.launch(are_dense ? select_tiles<true, In, Mask> : select_tiles<false, In, Mask>, tiling.chain, work);
}

template <class In, class Mask>
void select(const Traversal& t, const Queue& queue) {
  if (t.outer.volume() == 1) select_from_line<In, Mask>(t, queue);
  else select_from_lines<Selected<In>>(t, queue, select_from_line<OwnOffsets, Mask>);
}

}  // namespace libnodes::cuda
