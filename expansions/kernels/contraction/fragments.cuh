// Doubles go from memory straight into the registers of the matrix units, with no box in between. That is quickest for
// a small product, whose time is all waiting, and for a large tensor times a small matrix.
#pragma once

#include "../../cuda/teams.cuh"
#include "../converting.cuh"
#include "boxes.h"
#include "matrix_units.cuh"

namespace libnodes::cuda::contraction {

#ifndef S11
#define S11 4
#endif
constexpr int block_warps = block_threads / 32, most_of_a_role = 8;

// A warp's results are 16 `rows` by 8 `columns`, and `sharing` warps of a block each take some of their terms.
struct Fragments {
  int rows = 0, columns = 0, sharing = 1;
};

struct FragmentWork {
  const double *a, *b;
  bool is_plain, streams, is_brief;
  int size[4], sharing, tiles;
  Divisor<int> across, down;  // The tiles along the columns, and along the rows.
  Nest<int, most_of_a_role> nests[4];  // By role.
  Result<NumberOf<double>> result;
};

template <int rows, int columns>
__global__ void __launch_bounds__(block_threads) contract_fragments(const __grid_constant__ FragmentWork work) {
  constexpr int steps = rows * columns == 1 ? S11 : 4;  // Of four terms, whose loads are under way together.
  const int lane = threadIdx.x % 32, warp = blockIdx.x * block_warps + threadIdx.x / 32;
  const int member = warp & (work.sharing - 1), own_tile = warp >> (__ffs(work.sharing) - 1), tile = lesser(own_tile, work.tiles - 1);
  const int band = work.across.quotient(tile), matrix = work.down.quotient(band);
  const int first_row = (band - matrix * work.down.value) * 16 * rows + lane / 4;
  const int first_column = (tile - band * work.across.value) * 8 * columns;
  const auto corner = work.nests[batch][matrix];
  // Past the last row or column it reads that one again.
  Offsets<int> left[2 * rows], right[columns];
#pragma unroll
  for (int i = 0; i < 2 * rows; ++i) left[i] = work.nests[row][lesser(first_row + 8 * i, work.size[row] - 1)];
#pragma unroll
  for (int j = 0; j < columns; ++j) right[j] = work.nests[column][lesser(first_column + 8 * j + lane / 4, work.size[column] - 1)];
  const auto hop = work.nests[term].stride[0];
  const bool is_one_axis = work.nests[term].count == 1;
  const auto offsets_of = [&](int k) { return is_one_axis ? Offsets<int>{0, k * hop.a, k * hop.b} : work.nests[term][k]; };
  if (work.is_brief)
#pragma unroll 1
    for (int k = 4 * steps * member + lane % 4; k < lesser(4 * steps * (member + 1), work.size[term]); k += 4) {
      const auto at = offsets_of(k);
      prefetch(work.a + corner.a + at.a + left[0].a), prefetch(work.a + corner.a + at.a + left[1].a);
      prefetch(work.b + corner.b + at.b + right[0].b);
    }
  await_earlier_kernels();

  double sums[2 * rows][columns][2] = {};
#pragma unroll 1
  for (int first = 4 * steps * member; first < work.size[term]; first += 4 * steps * work.sharing) {
    double x[steps][2 * rows] = {}, y[steps][columns] = {};
#pragma unroll
    for (int s = 0; s < steps; ++s)
      if (const int k = first + 4 * s + lane % 4; k < work.size[term]) {
        const auto at = offsets_of(k);
#pragma unroll
        for (int i = 0; i < 2 * rows; ++i) x[s][i] = load(work.a + (corner.a + at.a + left[i].a), work.streams);
#pragma unroll
        for (int j = 0; j < columns; ++j) y[s][j] = work.b[corner.b + at.b + right[j].b];
      }
#pragma unroll
    for (int s = 0; s < steps; ++s)
      if (first + 4 * s < work.size[term])
#pragma unroll
        for (int i = 0; i < 2 * rows; i += 2)
#pragma unroll
          for (int j = 0; j < columns; ++j) multiply_in_warp(x[s] + i, y[s][j], sums[i][j], sums[i + 1][j]);
  }

  if constexpr (rows * columns <= 4)
    if (work.sharing > 1) {
      __shared__ double shared[4 * rows * columns][block_threads];
#pragma unroll
      for (int i = 0; i < 4 * rows * columns; ++i) shared[i][threadIdx.x] = sums[i / (2 * columns)][i / 2 % columns][i % 2];
      __syncthreads();
      for (int other = 1; member == 0 && other < work.sharing; ++other)
#pragma unroll
        for (int i = 0; i < 4 * rows * columns; ++i) sums[i / (2 * columns)][i / 2 % columns][i % 2] += shared[i][threadIdx.x + 32 * other];
    }
  double* const to = static_cast<double*>(const_cast<void*>(work.result.out.data));
#pragma unroll
  for (int j = 0; j < 2 * columns; ++j) {
    const int within = lane % 4 * 2 + j % 2, at = corner.out + from_lane(right[j / 2].out, 4 * within);
#pragma unroll
    for (int i = 0; i < 2 * rows; ++i)
      if (member == 0 && own_tile == tile && first_row + 8 * i < work.size[row] && first_column + j / 2 * 8 + within < work.size[column]) {
        if (work.is_plain) to[at + left[i].out] = sums[i][j / 2][j % 2];
        else put_converted(work.result, at + left[i].out, sums[i][j / 2][j % 2]);
      }
  }
}

// Each role's axes, from the fastest in the largest tensor that has them.
inline void add_axes(FragmentWork& work, const Shape& shape) {
  for (const Role role : {batch, row, column, term}) {
    Tensor largest = role == term ? a : out;
    for (const Tensor tensor : tensors) largest = holds(tensor, role) && shape.size[tensor] >= shape.size[largest] ? tensor : largest;
    Loops loops;
    for (const int i : shape.order[largest])
      if (const auto& axis = shape.axes[i]; axis.role == role) loops.push({axis.extent, axis.stride[out], axis.stride[a], axis.stride[b]});
    work.nests[role] = Nest<int, most_of_a_role>(merged(loops)), work.size[role] = loops.volume();
  }
}

inline void launch(const Direct& step, Fragments fragments, const Queue& queue) {
  FragmentWork work{static_cast<const double*>(step.a.data), static_cast<const double*>(step.b.data),
                    step.out.type == Type::float64 && step.is_plain()};
  add_axes(work, Shape(step.loops, step.sums, sizeof(double)));
  work.across = Divisor<int>(ceil_div(work.size[column], 8 * fragments.columns));
  work.down = Divisor<int>(ceil_div(work.size[row], 16 * fragments.rows));
  work.sharing = fragments.sharing, work.tiles = work.across.value * work.down.value * work.size[batch];
  work.result = Result<NumberOf<double>>(step);
  work.streams = work.across.value <= 4 && size_in(step, &Loop::a) * sizeof(double) >= least_streamed && !getenv("NOCS");
  work.is_brief = Index(work.tiles) * work.sharing <= 16 * queue.device.processors && !getenv("NOPF");
  void (*kernel)(FragmentWork) = nullptr;
#define V(r, c) if (fragments.rows == r && fragments.columns == c) kernel = contract_fragments<r, c>;
  V(1, 1) V(1, 4) V(2, 2)
  queue.launch<Start::early>(kernel, ceil_div(Index(work.tiles) * work.sharing, block_warps), work);
}

}  // namespace libnodes::cuda::contraction
