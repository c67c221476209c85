// A tile covers a range of each axis. These are the kernel parameters that find a tile in the tensors, and that copy
// it between global and shared memory.
#pragma once

#include "shape.h"

namespace libnodes::cuda::contraction {

// Shares one tensor's tile among threads. They cover its fastest axes side by side, `vector` elements each, and loop
// over the other axes. One axis may be divided between the threads and the loop.
struct ThreadMap {
  int vector = 1;
  int divided = -1, kept = 1;  // The divided axis, and the number of threads along it.
  int threads = 1;
  Index rounds = 1, longest = 1;  // The copies that a thread makes: in all, and along its longest loop.

  ThreadMap() = default;
  ThreadMap(const Shape& shape, const ByAxis& tile, Tensor tensor, int available, int vector = 1) : vector(vector) {
    for (const int i : shape.order[tensor]) {
      const int extent = tile[i] / step(shape, tensor, i);
      if (divided >= 0) {
        rounds *= extent, longest = std::max<Index>(longest, extent);
      } else if (threads * extent <= available) {
        threads *= extent;
      } else {
        divided = i, longest = rounds = ceil_div(extent, available / threads), kept = ceil_div(extent, rounds);
        if (threads == 1) kept = ceil_div(kept, warp_threads) * warp_threads;
        threads *= kept;
      }
    }
  }

  // The distance between neighbouring copies along an axis.
  int step(const Shape& shape, Tensor tensor, int axis) const { return axis == shape.order[tensor][0] ? vector : 1; }
};

// A tile may overhang its tensor. One subtraction checks all the axes where it can: an element's indices along them
// are packed into one word, and so are their limits, each below a guard bit. An index past its limit clears the guard.
struct Bounds {
  std::array<unsigned, most_loops> unit{}, field{};
  unsigned guards = 0, limits = 0;

  Bounds(const Shape& shape, const ByAxis& tile, Tensor tensor, const ThreadMap& map) {
    unsigned next = 1;
    for (const int i : shape.order[tensor]) {
      if (shape.axes[i].extent % tile[i] == 0 && i != map.divided) continue;
      unit[i] = next;
      next *= power_of_two(tile[i] + (i == map.divided ? map.kept * map.step(shape, tensor, i) : 0), INT_MAX);
      field[i] = next - unit[i], guards |= next, limits |= next | (tile[i] - 1) * unit[i];
      next *= 2;
    }
  }
};

// The loops over one tensor's tile: those that a `ThreadMap` spreads over threads, and those that each thread runs.
// Their three strides are those of the slot in shared memory, of the offset in the tensor, and of the packed indices.
struct CopyLoops {
  Loops threads, rounds;

  CopyLoops(const Shape& shape, const ByAxis& tile, const ByAxis& slot, Tensor tensor, const ThreadMap& map, const Bounds& bounds) {
    bool is_looped = false;
    for (const int i : shape.order[tensor]) {
      const int step = map.step(shape, tensor, i);
      const Loop whole{tile[i] / step, slot[i] * step, shape.axes[i].stride[tensor] * step, bounds.unit[i] * step};
      if (const int n = map.kept; i == map.divided) {
        threads.push({n, whole.out, whole.a, whole.b});
        rounds.push({ceil_div(whole.extent, n), n * whole.out, n * whole.a, n * whole.b}), is_looped = true;
      } else {
        (is_looped ? rounds : threads).push(whole);
      }
    }
  }
};

// Runs the CopyLoops of a tile of any size on the GPU.
struct TileCopy {
  Nest<int, 8> threads, outer;
  Offsets<int> inner{};  // The strides of the longest loop, which runs innermost.
  Divisor<int> by_inner;
  int inner_count = 1, outer_count = 1, thread_count;
  unsigned guards, limits, field = 0;  // `field` masks the packed index that the inner loop changes, if there is one.

  TileCopy() = default;
  TileCopy(const CopyLoops& loops, const Bounds& bounds)
      : threads(loops.threads), thread_count(loops.threads.volume()), guards(bounds.guards), limits(bounds.limits) {
    const Loops& rounds = loops.rounds;
    int longest = 0;
    for (int i = 0; i < rounds.count; ++i) longest = rounds[i].extent > rounds[longest].extent ? i : longest;
    inner_count = rounds[longest].extent, inner = {int(rounds[longest].out), int(rounds[longest].a), int(rounds[longest].b)};
    by_inner = Divisor<int>(std::max(inner.b, 1));
    for (const unsigned bits : bounds.field) field |= bits & inner.b ? bits : 0;
    outer = Nest<int, 8>(rounds.without(longest)), outer_count = rounds.volume() / inner_count;
  }

  // Calls `visit(slot, address)` for this thread's elements that lie inside the tensor. `first` is
  // `threads[threadIdx.x]`, and `overhang` is that of the tile's `Origin`.
  template <int unrolled, class Slot, class Address, class Visit>
  __device__ void run(Offsets<int> first, unsigned overhang, Slot stage, Address origin, Visit visit) const {
    if (threadIdx.x >= thread_count) return;
    const Offsets<int> step = inner;
#pragma unroll 1
    for (int turn = 0; turn < outer_count; ++turn) {
      const auto at = outer[turn];
      const unsigned left = limits - overhang - first.b - at.b;
      const int inside = (left & guards) != guards ? 0 : field ? lesser(inner_count, by_inner.quotient(left & field) + 1) : inner_count;
      Slot slot = stage + (first.out + at.out);
      Address address = origin + (first.a + at.a);
#pragma unroll unrolled
      for (int i = 0; i < inside; ++i, slot += step.out, address += step.a) visit(slot, address);
    }
  }
};

// Where a tile starts in each tensor, and by how much it overhangs, packed as in `Bounds`.
struct Origin {
  Index offset[3] = {};
  unsigned overhang[3] = {};
};

// Numbers the tiles of the output, and the chunks into which each tile's sum is cut.
struct Grid {
  struct Axis {
    Divisor<int> tiles;
    unsigned overhang[3];  // The overhang of the last tile, in each tensor.
    Index stride[3];
  };

  int kept = 0, count = 0;  // The output's axes come first, and then those of the sum.
  Axis axes[most_loops];

  Grid() = default;
  Grid(const Shape& shape, const ByAxis& tile, const std::vector<Bounds>& bounds) {
    // Blocks that run together should share cache lines of the largest tensor.
    const Tensor largest = Tensor(std::max_element(shape.size, shape.size + 3) - shape.size);
    for (const int i : shape.order[out])
      if (!holds(largest, shape.axes[i].role)) push(shape, tile, bounds, i);
    for (const int i : shape.order[largest])
      if (shape.axes[i].role != term) push(shape, tile, bounds, i);
    kept = count;
    for (const int i : shape.order[shape.larger_input()])
      if (shape.axes[i].role == term) push(shape, tile, bounds, i);
  }

  __device__ Origin tile(int number) const { return moved({}, number, 0, kept); }
  __device__ Origin chunk(Origin tile, int number) const { return moved(tile, number, kept, count); }

 private:
  void push(const Shape& shape, const ByAxis& tile, const std::vector<Bounds>& bounds, int i) {
    if (tile[i] == shape.axes[i].extent) return;
    const Index tiles = ceil_div(shape.axes[i].extent, tile[i]), overhang = tiles * tile[i] - shape.axes[i].extent;
    Axis& axis = axes[count++];
    axis.tiles = Divisor<int>(tiles);
    for (const Tensor t : tensors) axis.overhang[t] = overhang * bounds[t].unit[i], axis.stride[t] = shape.axes[i].stride[t] * tile[i];
  }

  __device__ Origin moved(Origin origin, int number, int first, int end) const {
#pragma unroll 1
    for (int i = first; i < end; ++i) {
      const int rest = axes[i].tiles.quotient(number), index = number - rest * axes[i].tiles.value;
#pragma unroll
      for (int t = 0; t < 3; ++t) {
        origin.offset[t] += index * axes[i].stride[t];
        if (index == axes[i].tiles.value - 1) origin.overhang[t] += axes[i].overhang[t];
      }
      number = rest;
    }
    return origin;
  }
};

}  // namespace libnodes::cuda::contraction
