// Moves tiles of lines x steps between any layout and shared memory, with coalesced accesses. In shared memory a tile
// is stored line after line, and each thread owns a run of `items` slots.
#pragma once

#include "../axes.cuh"

namespace libnodes::cuda {

template <class Value>
constexpr int items_of = sizeof(Value) <= 4 ? 32 : 128 / sizeof(Value);

// Padding that spreads every stride that is a power of two over the banks. For slots with no bit in common,
// spread(a + b) = spread(a) + spread(b).
template <class Value>
__host__ __device__ constexpr unsigned spread(unsigned slot) {
  constexpr unsigned row = bank_row / sizeof(Value), pad = sizeof(Value) < 4 ? 4 / sizeof(Value) : 1;
  return slot + (slot / row + slot / (row * (row / pad))) * pad;
}

template <class Value, int items>
constexpr int padded_size = spread<Value>(items * block_threads);

struct Tile {
  Index first_line, first_step;
  int lines, steps;  // The numbers of lines and steps that lie inside the array.
  unsigned group, index;
};

// The lines are cut into groups, and each group into a chain of tiles.
struct Tiling {
  Index all_lines, all_steps;
  int lines, steps;  // The capacity of a tile. Both are powers of two.
  int used_lines;
  Index groups, chain;

  Tiling(Index all_lines, Index all_steps, int lines, int steps, int used_lines)
      : all_lines(all_lines), all_steps(all_steps), lines(lines), steps(steps), used_lines(used_lines),
        groups(ceil_div(all_lines, used_lines)), chain(ceil_div(all_steps, steps)) {}

  // Tile numbers cycle through the groups, so that a tile's predecessors in its chain start long before it.
  __device__ Tile operator[](unsigned number) const {
    const unsigned group = number % unsigned(groups), index = number / unsigned(groups);
    const Index line = Index(group) * used_lines, step = Index(index) * steps;
    return {line, step, int(lesser<Index>(used_lines, all_lines - line)), int(lesser<Index>(steps, all_steps - step)),
            group, index};
  }
};

// How a block moves its tile of one operand. Each thread keeps either its line or its step fixed, and walks along the
// other.
template <class T, class Value, int items>
class Sweep {
 public:
  Sweep(T* data, const Axes& lines, const Axes& steps, const Tiling& tiling)
      : data(data), kept(lines), walked(steps), is_across(lies_across(lines, steps)) {
    const Axes &fast = is_across ? lines : steps, &slow = is_across ? steps : lines;
    const int fast_room = is_across ? tiling.lines : tiling.steps, slow_room = items * block_threads / fast_room;
    const int fast_used = is_across ? tiling.used_lines : tiling.steps;
    is_wide = holds_packs(data, fast, slow, wide) && fast.size % wide == 0 && fast_used % wide == 0;
    const int n = is_wide ? wide : 1;
    const bool walks_slow = fast_room / n <= block_threads;
    width = walks_slow ? fast_room / n : block_threads / slow_room;
    stride = walks_slow ? block_threads / width : width * n;
    walks_steps = walks_slow == is_across;
    if (!walks_steps) std::swap(kept, walked);
    const int between_packs = stride * (walks_steps ? 1 : tiling.steps), within_pack = is_across ? tiling.steps : 1;
    for (int i = 0; i < items; ++i) slots[i] = spread<Value>(i / n * between_packs + i % n * within_pack);
  }

  // Fills every slot with `lift` of its element, or of zero where the tile overhangs the array.
  template <class Lift>
  __device__ void load(const Tiling& tiling, const Tile& tile, Value* shared, Lift lift) const {
    if (is_wide) load<Pack<Element, wide>>(tiling, tile, shared, lift);
    else load<Pack<Element, 0>>(tiling, tile, shared, lift);
  }

  template <class Finish>
  __device__ void store(const Tiling& tiling, const Tile& tile, const Value* shared, Finish finish) const {
    if (is_wide) store<Pack<Element, wide>>(tiling, tile, shared, finish);
    else store<Pack<Element, 0>>(tiling, tile, shared, finish);
  }

 private:
  using Element = std::remove_const_t<T>;
  static constexpr int wide = lesser(widest<T>, items);

  T* data;
  Axes kept, walked;
  bool is_across, is_wide, walks_steps;
  int width;         // The threads side by side along the fast direction.
  int stride;        // Between a thread's packs, in positions of `walked`. Both are powers of two.
  int slots[items];  // The shared-memory slots of a thread's elements, relative to its first.

  struct Walk {
    T* data;      // The address at the fixed line or step.
    Index first;  // The first position along the walked axis.
    int packs;    // The number of packs inside the array.
    unsigned slot;
  };

  __device__ Walk start(const Tiling& tiling, const Tile& tile, int n) const {
    const int fast = (threadIdx.x & (width - 1)) * n, slow = threadIdx.x >> (__ffs(width) - 1);
    const int line = is_across ? fast : slow, step = is_across ? slow : fast;
    const int room = line >= tile.lines || step >= tile.steps ? 0 : walks_steps ? tile.steps - step : tile.lines - line;
    const Index at_line = tile.first_line + line, at_step = tile.first_step + step;
    return {data + kept[walks_steps ? at_line : at_step], walks_steps ? at_step : at_line,
            (room + stride - 1) >> (__ffs(stride) - 1), spread<Value>(line * tiling.steps + step)};
  }

  template <class P, class Lift>
  __device__ void load(const Tiling& tiling, const Tile& tile, Value* shared, Lift lift) const {
    constexpr int packs = items / P::size, in_flight = lesser<int>(packs, 128 / sizeof(P));
    const Walk walk = start(tiling, tile, P::size);
#pragma unroll
    for (int first = 0; first < packs; first += in_flight) {
      P loaded[in_flight] = {};
      walked.walk(walk.data, walk.first + first * stride, stride, [&](auto next) {
#pragma unroll
        for (int k = first; k < first + in_flight; ++k)
          if (T* const from = next(); k < walk.packs) loaded[k - first].load(from);
      });
#pragma unroll
      for (int i = 0; i < in_flight * P::size; ++i)
        shared[walk.slot + slots[first * P::size + i]] = lift(loaded[i / P::size].get(i % P::size));
    }
  }

  template <class P, class Finish>
  __device__ void store(const Tiling& tiling, const Tile& tile, const Value* shared, Finish finish) const {
    const Walk walk = start(tiling, tile, P::size);
    walked.walk(walk.data, walk.first, stride, [&](auto next) {
#pragma unroll 8
      for (int k = 0; k < items / P::size; ++k) {
        P pack;
#pragma unroll
        for (int j = 0; j < P::size; ++j) pack.set(j, finish(shared[walk.slot + slots[k * P::size + j]]));
        if (T* const to = next(); k < walk.packs) pack.store(to);
      }
    });
  }
};

}  // namespace libnodes::cuda
