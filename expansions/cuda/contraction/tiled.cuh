// The tiled kernel takes any type. A block copies a tile of each input into shared memory while it multiplies the
// previous one. It reads and writes each tensor in memory order, so no tensor is transposed beforehand.
#pragma once

#include "../converting.cuh"
#include "matrix_units.cuh"
#include "tiled_cost.h"

namespace libnodes::cuda::contraction {

// The kernel's parameters that depend only on the shape.
struct TiledPlan {
  int side, threads, stage;
  bool on_matrix_units;
  int tiles, chunks, parts, chunks_of_a_part;
  int slices, terms, longer;  // The first `longer` slices have one more term.
  int next_term[3];            // In vectors.
  int size[3], across[3], pitch[3], room[3];  // As in TileLayout.
  Divisor<int> by_slice;
  Nest<int, 2> teams;     // From a thread to its batch: its number, and its slot in each input.
  Nest<int, 4> lanes;     // From a thread to its first row and its first column.
  Nest<int, 8> batches;   // From a batch to the output's slot.
  Nest<int, 11> sides[2];  // From a row, and from a column, to the output's slot.
  TileCopy copies[3];
  Grid grid;

  TiledPlan(const Shape& shape, const Tile& tile) : side(tile.side), threads(tile.threads), on_matrix_units(tile.on_matrix_units) {
    const TileLayout layout(shape, tile);
    if (std::max(layout.tiles * tile.parts, layout.chunks) > INT_MAX / 2) throw std::length_error("a product is too large for one launch");
    stage = layout.stage(), tiles = layout.tiles, chunks = layout.chunks, chunks_of_a_part = ceil_div(chunks, tile.parts);
    parts = ceil_div(chunks, chunks_of_a_part);  // So no part is empty.
    slices = layout.slices, terms = layout.size[term] / slices, longer = layout.size[term] % slices;
    size[a] = layout.size[row], size[b] = layout.size[column];
    const int vector = vector_of(side, shape.itemsize), count = layout.size[batch];
    std::vector<Bounds> bounds;
    for (const Tensor t : tensors) {
      const ThreadMap map(shape, tile.extent, t, threads);
      bounds.emplace_back(shape, tile.extent, t, map);
      copies[t] = TileCopy(CopyLoops(shape, tile.extent, layout.slot[t], t, map, bounds[t]), bounds[t]), room[t] = layout.room[t];
    }
    grid = Grid(shape, tile.extent, bounds);
    for (const Tensor input : {a, b}) {
      across[input] = layout.across[input], pitch[input] = layout.pitch[input], next_term[input] = slices * pitch[input] / vector;
      for (const int i : shape.order[input])
        if (const Role role = shape.axes[i].role; tile.extent[i] > 1 && (role == row || role == column))
          sides[input == b].push({tile.extent[i], layout.slot[out][i]});
    }
    for (const int i : shape.order[shape.larger_input()])
      if (shape.axes[i].role == batch && tile.extent[i] > 1) batches.push({tile.extent[i], layout.slot[out][i]});
    for (const Loop& loop : {Loop{across[a] * across[b]}, Loop{count, 1, layout.matrix[a], layout.matrix[b]}}) teams.push(loop);
    lanes = Nest<int, 4>(on_matrix_units ? Loops{{across[a] / 8, 0, 32}, {across[b] / 4, 0, 0, 16}, {8, 0, 1}, {4, 0, 0, 2}}
                                  : Loops{{across[a], 0, vector}, {across[b], 0, 0, vector}});
    by_slice = Divisor<int>(across[a] * across[b] * count);
  }
};

template <class Value>
struct TiledWork {
  Operand operands[3];
  bool is_plain[3];  // Whether an operand can be moved bit for bit.
  Result<NumberOf<Value>> result;
  Index outputs;
  TiledPlan plan;
};

// One thread's part in a block's work: fetching chunks, multiplying them, and storing the results through shared
// memory.
template <class Value, int side, bool on_matrix_units>
class TiledBlock {
 public:
  __device__ explicit TiledBlock(const TiledWork<Value>& work) : work(work), plan(work.plan) {
#pragma unroll
    for (int t = 0; t < 3; ++t) first[t] = plan.copies[t].threads[threadIdx.x];
    slice = plan.by_slice.quotient(threadIdx.x);
    const auto team = plan.teams[threadIdx.x], lane = plan.lanes[threadIdx.x];
    mine[a] = team.a + lane.a + slice * plan.pitch[a], mine[b] = plan.room[a] + team.b + lane.b + slice * plan.pitch[b];
    if constexpr (on_matrix_units) {
      const int k = threadIdx.x % 4 * 2;  // With every other term, the lanes use different banks.
      mine[a] += k * plan.pitch[a], mine[b] += k * (plan.pitch[b] - 1) + threadIdx.x / 4 % 8;
      filled = lesser(4, (plan.size[a] - lane.a / 32 * 32 + 7) / 8) + 8 * (plan.size[b] - lane.b / 16 * 16 > 8);
    }
  }

  __device__ void fetch(Origin tile, int chunk, Value* stage) const {
    const Origin origin = plan.grid.chunk(tile, chunk);
    if (origin.overhang[a] != tile.overhang[a]) {  // The terms that are missing must add nothing.
      for (int i = threadIdx.x; i < plan.room[a] + plan.room[b]; i += plan.threads) stage[i] = Value{};
      __syncthreads();
    }
    fetch(a, origin, stage), fetch(b, origin, stage + plan.room[a]);
  }

  __device__ void multiply(const Value* stage) {
    if (slice >= plan.slices) return;
    if constexpr (on_matrix_units) return multiply_on_matrix_units(stage + mine[a], stage + mine[b]);
    const Vector *left = reinterpret_cast<const Vector*>(stage + mine[a]), *right = reinterpret_cast<const Vector*>(stage + mine[b]);
    const int rows = plan.across[a], columns = plan.across[b], down = plan.next_term[a], along = plan.next_term[b];
    const int terms = plan.terms + (slice < plan.longer);
#pragma unroll 4
    for (int k = 0; k < terms; ++k, left += down, right += along) {
      Vector x[side / vector], y[side / vector];
#pragma unroll
      for (int v = 0; v < side / vector; ++v) x[v] = left[v * rows], y[v] = right[v * columns];
#pragma unroll
      for (int i = 0; i < side; ++i)
#pragma unroll
        for (int j = 0; j < side; ++j)
          sums[i][j] = multiply_add(x[i / vector].at[i % vector], y[j / vector].at[j % vector], sums[i][j]);
    }
  }

  __device__ void stage_results(Value* stage) {
    if (slice >= plan.slices) return;
    const auto lane = plan.lanes[threadIdx.x];
    stage += slice * plan.room[out] + plan.batches[plan.teams[threadIdx.x].out].out;
    int columns[side];
#pragma unroll
    for (int j = 0; j < side; ++j) columns[j] = slot(b, lane.b, j);
#pragma unroll
    for (int i = 0; i < side; ++i) {
      const int row = slot(a, lane.a, i);
#pragma unroll
      for (int j = 0; j < side; ++j) {
        if ((row | columns[j]) >= 0) stage[row + columns[j]] = sums[i][j];
        sums[i][j] = Value{};
      }
    }
  }

  __device__ void store(Origin tile, int part, const Value* stage) const {
    const Index start = tile.offset[out] + part * work.outputs;
    Value* const to = static_cast<Value*>(const_cast<void*>(work.operands[out].data));
    const TileCopy& copy = plan.copies[out];
    if (work.is_plain[out] && plan.slices == 1)
      return copy.run<4>(first[out], tile.overhang[out], stage, to + start, [](const Value* slot, Value* at) { *at = *slot; });
    copy.run<1>(first[out], tile.overhang[out], stage, start, [&](const Value* slot, Index at) {
      Value total = *slot;
      for (int s = 1; s < plan.slices; ++s) total = add(total, slot[s * plan.room[out]]);
      if (work.is_plain[out]) to[at] = total;
      else put_converted(work.result, at, total);
    });
  }

 private:
  static constexpr int vector = vector_of(side, sizeof(Value));
  struct alignas(vector * sizeof(Value)) Vector {
    Value at[vector];
  };

  const TiledWork<Value>& work;
  const TiledPlan& plan;
  Offsets<int> first[3];
  int slice, mine[3];
  int filled;  // How many groups of 8 rows of this warp are in the tile, plus 8 if its second group of columns is.
  Value sums[side][side] = {};

  __device__ void fetch(Tensor input, const Origin& origin, Value* to) const {
    const TileCopy& copy = plan.copies[input];
    const Value* const from = static_cast<const Value*>(work.operands[input].data) + origin.offset[input];
    if (work.is_plain[input])
      return copy.run<4>(first[input], origin.overhang[input], to, from,
                         [](Value* slot, const Value* at) { __pipeline_memcpy_async(slot, at, sizeof(Value)); });
    copy.run<1>(first[input], origin.overhang[input], to, origin.offset[input],
                [&](Value* slot, Index at) { *slot = load_converted<Value>(work.operands[input], at); });
  }

  __device__ void multiply_on_matrix_units(const Value* left, const Value* right) {
    const int down = plan.pitch[a], along = plan.pitch[b], terms = plan.terms, own = threadIdx.x % 4 * 2;
#pragma unroll 1
    for (int k = 0; k < terms; k += 8, left += 8 * down, right += 8 * along) {
      Value x[2][4], y[2][2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const bool is_inside = k + own + half < terms;
#pragma unroll
        for (int i = 0; i < 4; ++i) x[half][i] = is_inside && i < filled % 8 ? left[half * down + 8 * i] : 0;
#pragma unroll
        for (int j = 0; j < 2; ++j) y[half][j] = is_inside && j <= filled / 8 ? right[half * along + 8 * j] : 0;
      }
#pragma unroll
      for (int j = 0; j < 2; ++j)
#pragma unroll
        for (int i = 0; i < 4; i += 2)
          if (i < filled % 8 && j <= filled / 8)
#pragma unroll
            for (int half = 0; half < 2; ++half) multiply_in_warp(x[half] + i, y[half][j], sums[i] + 2 * j, sums[i + 1] + 2 * j);
    }
  }

  // The slot of a thread's i-th row or column among the results. It is negative outside the tile.
  __device__ int slot(Tensor input, int first, int i) const {
    const int index = first + (!on_matrix_units ? i / vector * vector * plan.across[input] + i % vector : input == a ? 8 * i : i / 2 * 8 + i % 2);
    return index < plan.size[input] ? plan.sides[input == b][index].out : -1;
  }
};

template <class Value, int side, bool on_matrix_units = false>
__global__ void __launch_bounds__(block_threads, blocks_by_registers(side, sizeof(Value)))
    contract_tiled(const __grid_constant__ TiledWork<Value> work) {
  const TiledPlan& plan = work.plan;
  Value *now = reinterpret_cast<Value*>(shared_memory), *next = now + plan.stage;
  TiledBlock<Value, side, on_matrix_units> block(work);
  // If the sums are split into parts, the launch has a block for each tile and part. Otherwise a block takes many
  // tiles.
  const int part = plan.parts > 1 ? blockIdx.x / plan.tiles : 0, step = plan.parts > 1 ? plan.tiles : gridDim.x;
  const int first = part * plan.chunks_of_a_part, end = lesser(first + plan.chunks_of_a_part, plan.chunks);
  int tile = blockIdx.x - part * plan.tiles, chunk = first, done = -1;
  await_earlier_kernels();
  for (bool has_tile = false; has_tile || tile < plan.tiles;) {
    const bool has_next = tile < plan.tiles;
    if (has_next) block.fetch(plan.grid.tile(tile), chunk, next);
    __pipeline_commit();
    if (has_tile) {
      __pipeline_wait_prior(1);
      __syncthreads();
      block.multiply(now);
      __syncthreads();
      if (done >= 0) {
        block.stage_results(now);
        __syncthreads();
        block.store(plan.grid.tile(done), part, now);
        __syncthreads();
      }
    }
    has_tile = has_next, done = ++chunk == end ? tile : -1;
    if (done >= 0) chunk = first, tile += step;
    Value* const free = now;
    now = next, next = free;
  }
}

}  // namespace libnodes::cuda::contraction
