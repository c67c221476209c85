// The kernels of a FusedSelect. Each warp owns a contiguous range of the points. One kernel counts the selected points,
// and a second computes and writes their items. `counts` holds each block's total, followed by each warp's.
#pragma once

#include "folds.cuh"

namespace libnodes::generated {

constexpr int selecting_threads = 256, selecting_lanes = lane_bits + 1, selecting_warps = selecting_threads / selecting_lanes;

// Returns the warp's ballot, with a bit for each thread.
LIBNODES_DEVICE unsigned ballot_of(bool vote) {
#ifdef __HIPCC__
  return unsigned(__ballot(vote) >> (threadIdx.x % warpSize & ~lane_bits));
#else
  return __ballot_sync(~0u, vote);
#endif
}

LIBNODES_DEVICE int64_t sum_of_block(int64_t own) {
  __shared__ int64_t shared[selecting_warps];
  return across<Sum<int64_t>, selecting_threads - 1, selecting_threads>(own, shared);
}

// The range of points that this thread's warp owns. The warp takes `rows` points for each lane at a time.
template <int rows>
struct WarpRange {
  static constexpr int tile = rows * selecting_lanes;
  int lane, warp;
  int64_t first, end;

  LIBNODES_DEVICE explicit WarpRange(int64_t size) : lane(threadIdx.x % selecting_lanes), warp(threadIdx.x / selecting_lanes) {
    const int64_t length = ((size - 1) / (int64_t(gridDim.x) * selecting_warps * tile) + 1) * tile;
    first = (int64_t(blockIdx.x) * selecting_warps + warp) * length;
    end = scalar::minimum(first + length, size);
  }

  LIBNODES_DEVICE int64_t point(int64_t start, int row) const { return start + row * selecting_lanes + lane; }
  LIBNODES_DEVICE int64_t* counts_of_warps(int64_t* counts) const { return counts + gridDim.x + blockIdx.x * selecting_warps; }

  // A point beyond the end is replaced by the first, since a branch would stop the loads from overlapping.
  template <class Test>
  LIBNODES_DEVICE bool selects(Test test, int64_t at) const {
    return (at < end) & test(at < end ? at : first);
  }
};

template <int rows, class Test>
LIBNODES_DEVICE void count_selected(int64_t size, int64_t* counts, Test test) {
  const WarpRange<rows> own(size);
  int64_t count = 0;
  LIBNODES_ROLLED for (int64_t start = own.first; start < own.end; start += own.tile) {
    int found = 0;
    LIBNODES_UNROLLED for (int row = 0; row < rows; ++row) found += own.selects(test, own.point(start, row));
    count += found;
  }
  const int64_t of_warp = across_lanes<Sum<int64_t>, lane_bits>(count), of_block = sum_of_block(count);
  if (own.lane == 0) own.counts_of_warps(counts)[own.warp] = of_warp;
  if (threadIdx.x == 0) counts[blockIdx.x] = of_block;
}

template <int rows, class Test, class T, class Item>
LIBNODES_DEVICE void write_selected(int64_t size, int64_t* counts, Test test, T* out, int64_t step, int64_t capacity, Item item) {
  const WarpRange<rows> own(size);
  int64_t before = 0;
  for (unsigned block = threadIdx.x; block < blockIdx.x; block += selecting_threads) before += counts[block];
  int64_t taken = sum_of_block(before);
  taken += across_lanes<Sum<int64_t>, lane_bits>(own.lane < own.warp ? own.counts_of_warps(counts)[own.lane] : int64_t(0));
  LIBNODES_ROLLED for (int64_t start = own.first; start < own.end && taken < capacity; start += own.tile) {
    bool is_kept[rows];
    T items[rows];
    LIBNODES_UNROLLED for (int row = 0; row < rows; ++row) is_kept[row] = own.selects(test, own.point(start, row));
    // The threads that keep nothing all read one point, which stays in the cache.
    LIBNODES_UNROLLED for (int row = 0; row < rows; ++row) items[row] = item(is_kept[row] ? own.point(start, row) : own.first);
    LIBNODES_UNROLLED for (int row = 0; row < rows; ++row) {
      const unsigned votes = ballot_of(is_kept[row]);
      const int64_t slot = taken + __popc(votes & ((1u << own.lane) - 1));
      if (is_kept[row] && slot < capacity) out[slot * step] = items[row];
      taken += __popc(votes);
    }
  }
}

}  // namespace libnodes::generated
