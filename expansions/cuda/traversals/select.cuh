// Stream compaction in one pass. A block counts its tile of the mask, and finds its output offset by look-back. Only
// then does it read the items, and only those that are kept.
#pragma once

#include "gather.cuh"
#include "masks.cuh"
#include "operators.cuh"
#include "look_back.cuh"

namespace libnodes::cuda {

// A warp covers a square of steps, row by row. Each lane holds the ballot of one row.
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
  bool has_packs, is_short;
  LookBack<Sum<Index>> look_back;
  Axes mask_at, source_at;
};

// The number of loads that a lane has in flight.
template <class T>
constexpr int rows_at_once = lesser<int>(8, 32 / sizeof(T));

template <bool is_dense>
__device__ Index offset(const Axes& axes, Index position) {
  return is_dense ? position : axes[position];
}

// Tests the square of the mask that starts at `first`, and returns the ballot of this lane's row.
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
        const auto pack = load(packs + p, !work.is_short);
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

// For a few rows at a time, a warp loads the packs that hold a selected item, compacts them in shared memory, and
// writes a contiguous run. `before` counts the tile's selected items in the rows before this lane's row.
template <bool is_dense, int n, class In, class Mask>
__device__ void move_square(const SelectWork<In, Mask>& work, Index first, Votes votes, int before, Index start) {
  using T = Selected<In>;
  using Loaded = Pack<T, n>;
  constexpr int size = Loaded::size, packs = n ? lesser(4, warp_threads / size) : rows_at_once<T>, rows = packs * size;
  __shared__ T staged[block_threads / warp_threads][rows * warp_threads];
  T* const run = staged[threadIdx.x / warp_threads];
  const int lane = threadIdx.x % warp_threads, own_row = lane * size / warp_threads, column = lane * size % warp_threads;
  const int room = lesser<Index>(work.capacity - start, INT_MAX);
  T* const out = work.out + start * work.step;
#pragma unroll 1
  for (int row = 0; row < warp_threads; row += rows) {
    const int begin = from_lane(before, row), end = lesser(room, from_lane(before + count_of(votes), row + rows - 1));
    if (begin >= end) continue;
    Loaded loaded[packs] = {};
    Votes cast[packs];
#pragma unroll
    for (int p = 0; p < packs; ++p) {
      const int place = (row + p * size) * warp_threads + lane * size;
      cast[p] = from_lane(votes, row + p * size + own_row);
      const Index at = offset<is_dense>(work.source_at, first + place);
      if constexpr (std::is_same_v<In, OwnOffsets>) loaded[p].set(0, at);
      else if (cast[p] >> column & ((1 << size) - 1)) loaded[p].load(work.source + at, size > 1);
    }
#pragma unroll
    for (int p = 0; p < packs; ++p) {
      int slot = from_lane(before, row + p * size + own_row) - begin + count_of(cast[p] & ((Votes(1) << column) - 1));
#pragma unroll
      for (int i = 0; i < size; ++i)
        if (cast[p] >> (column + i) & 1) run[slot++] = loaded[p].get(i);
    }
    __syncwarp();
#pragma unroll 4
    for (int slot = begin + lane; slot < end; slot += warp_threads) out[is_dense ? slot : slot * work.step] = run[slot - begin];
    __syncwarp();
  }
}

template <bool is_dense, int n, class In, class Mask>
__global__ void __launch_bounds__(block_threads, is_dense ? 4 : 3) select_tiles(const __grid_constant__ SelectWork<In, Mask> work) {
  const Tile tile = work.look_back.take_tile(work.tiling);
  const Index first = tile.first_step + threadIdx.x / warp_threads * square;
  const Votes votes = votes_of_a_row<is_dense>(work, first);
  // Prefetch a short source during the look-back. A long source would evict itself from the cache.
  if (is_dense && votes && work.source && work.is_short) prefetch(work.source + first + threadIdx.x % warp_threads * warp_threads);
  const auto prefix = scan_team<Sum<int>>(count_of(votes), block_threads);
  if (work.capacity <= 0) {  // Only the count is wanted, so no block has to wait for another.
    if (threadIdx.x == 0) atomicAdd(reinterpret_cast<unsigned long long*>(work.count), (unsigned long long)prefix.total);
    return;
  }
  const Index start = work.look_back.carry(work.tiling, tile, prefix.total);
  if (work.count && threadIdx.x == 0 && tile.index == work.tiling.chain - 1) *work.count = start + prefix.total;
  if (start >= work.capacity) return;
  if (n == 0 || work.mask_at.size - first < square) move_square<is_dense, 0>(work, first, votes, prefix.before, start);
  else move_square<is_dense, n>(work, first, votes, prefix.before, start);
}

template <class In, class Mask>
void select_from_line(const Traversal& t, const Queue& queue) {
  using Work = SelectWork<In, Mask>;
  const Axes steps(t.inner, &Loop::b);
  auto* const count = static_cast<Index*>(t.count);
  if (count && (steps.size == 0 || t.capacity <= 0)) queue.clear(count, 1);
  if (steps.size == 0 || (t.capacity <= 0 && !count)) return;
  const Tiling tiling(1, steps.size, 1, warp_threads * block_threads, 1);
  Scratch<LookBack<Sum<Index>>::Word> status;
  const auto* const mask = static_cast<const typename Work::Element*>(t.mask);
  const bool has_packs = steps.slowest == 0 && holds_packs(mask, steps, {1, 0}, widest_access);
  const Work work{tiling, mask, static_cast<const Selected<In>*>(t.source), static_cast<Selected<In>*>(t.out), t.step, t.capacity,
                  count, t.bound, has_packs, steps.size * Index(sizeof(Selected<In>)) < least_streamed, {tiling, queue, status}, steps, {t.inner, &Loop::a}};
  const auto is_dense = [](const Axes& axes) { return axes.slowest == 0 && axes.at[0].stride == 1; };
  const bool are_dense = t.step == 1 && is_dense(work.mask_at) && is_dense(work.source_at);
  auto kernel = are_dense ? select_tiles<true, 0, In, Mask> : select_tiles<false, 0, In, Mask>;
  if constexpr (!std::is_same_v<In, OwnOffsets>)
    if (are_dense && holds_packs(work.source, work.source_at, {1, 0}, widest<In>)) kernel = select_tiles<true, widest<In>, In, Mask>;
  queue.launch(kernel, tiling.chain, work);
}

template <class In, class Mask>
void select(const Traversal& t, const Queue& queue) {
  if (t.outer.volume() == 1) select_from_line<In, Mask>(t, queue);
  else select_from_lines<Selected<In>>(t, queue, select_from_line<OwnOffsets, Mask>);
}

}  // namespace libnodes::cuda
