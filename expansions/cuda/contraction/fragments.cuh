// The fragments kernel loads doubles from global memory straight into the registers of the matrix units, without shared
// memory. That is fastest for a small product, which is bound by latency, and for a large tensor times a small matrix.
#pragma once

#include "matrix_units.cuh"
#include "teams.cuh"

namespace libnodes::cuda::contraction {

constexpr int block_warps = block_threads / 32;

// A warp computes `side` times 16 rows by `side` times 8 columns, and `sharing` warps divide the terms of those sums.
struct Fragments {
  int side = 1, sharing = 1;
};

// A step adds four terms. The loads of this many steps are in flight together.
__host__ __device__ constexpr int steps_of(int side) { return 8 / side; }

struct FragmentWork {
  const double *a, *b;
  bool is_plain;
  int size[4], sharing, tiles;
  Divisor<int> across, down;  // The tiles along the columns, and along the rows.
  Nest<int, most_of_a_nest> nests[3];  // By role.
  Offsets<int> step;                   // The strides from term to term.
  Result<NumberOf<double>> result;
};

template <class Value, int side, bool streams>
__global__ void __launch_bounds__(block_threads) contract_fragments(const __grid_constant__ FragmentWork work) {
  static_assert(std::is_same_v<Value, double>);
  constexpr int rows = side, columns = side, steps = steps_of(side);
  const unsigned lane = threadIdx.x % 32;
  const int warp = blockIdx.x * block_warps + threadIdx.x / 32;
  const int member = warp & (work.sharing - 1), own_tile = warp >> (__ffs(work.sharing) - 1), tile = lesser(own_tile, work.tiles - 1);
  const int band = work.across.quotient(tile), matrix = work.down.quotient(band);
  const int first_row = (band - matrix * work.down.value) * 16 * rows + lane / 4;
  const int first_column = (tile - band * work.across.value) * 8 * columns;
  const auto origin = work.nests[batch][matrix];
  const int own_column = lane / 8 + lane / 4 % 2 * 4;  // In this order, each store writes four neighbouring columns.
  // A lane beyond the last row or column reads the last one again.
  Offsets<int> left[2 * rows], right[columns];
#pragma unroll
  for (int i = 0; i < 2 * rows; ++i) left[i] = work.nests[row][lesser(first_row + 8 * i, work.size[row] - 1)];
#pragma unroll
  for (int j = 0; j < columns; ++j) right[j] = work.nests[column][lesser(first_column + 8 * j + own_column, work.size[column] - 1)];
  const int terms = work.size[term], own_term = 4 * steps * member + lane % 4, down = 4 * work.step.a, along = 4 * work.step.b;
  const double *a_rows[2 * rows], *b_columns[columns];
#pragma unroll
  for (int i = 0; i < 2 * rows; ++i) a_rows[i] = work.a + (origin.a + left[i].a + own_term * work.step.a);
#pragma unroll
  for (int j = 0; j < columns; ++j) b_columns[j] = work.b + (origin.b + right[j].b + own_term * work.step.b);
  await_earlier_kernels();

  double sums[2 * rows][columns][2] = {};
  // `room` is known to the compiler in all rounds but the last, which spares them every branch.
  const auto round = [&](int room) {
    double x[steps][2 * rows] = {}, y[steps][columns] = {};
#pragma unroll
    for (int s = 0; s < steps; ++s)
      if (4 * s + int(lane % 4) < room) {
#pragma unroll
        for (int i = 0; i < 2 * rows; ++i) x[s][i] = load(a_rows[i] + Index(s) * down, streams);
#pragma unroll
        for (int j = 0; j < columns; ++j) y[s][j] = b_columns[j][Index(s) * along];
      }
#pragma unroll
    for (int s = 0; s < steps; ++s)
      if (4 * s < room)
#pragma unroll
        for (int i = 0; i < 2 * rows; i += 2)
#pragma unroll
          for (int j = 0; j < columns; ++j) multiply_in_warp(x[s] + i, y[s][j], sums[i][j], sums[i + 1][j]);
  };
  int room = terms - 4 * steps * member;
#pragma unroll 1
  for (const int stride = steps * work.sharing; room >= 4 * steps; room -= 4 * stride) {
    round(4 * steps);
#pragma unroll
    for (auto& from : a_rows) from += stride * down;
#pragma unroll
    for (auto& from : b_columns) from += stride * along;
  }
  if (room > 0) round(room);

  if (work.sharing > 1) {
    __shared__ double shared[4 * rows * columns][block_threads];
    const auto sum = [&](int i) -> double& { return sums[i / (2 * columns)][i / 2 % columns][i % 2]; };
#pragma unroll
    for (int i = 0; i < 4 * rows * columns; ++i) shared[i][threadIdx.x] = sum(i);
    __syncthreads();
#pragma unroll 1
    for (int other = 1; member == 0 && other < work.sharing; ++other)
#pragma unroll
      for (int i = 0; i < 4 * rows * columns; ++i) sum(i) += shared[i][threadIdx.x + 32 * other];
  }
  if (member > 0 || own_tile != tile) return;
  const auto store = [&](auto put) {
#pragma unroll
    for (int j = 0; j < 2 * columns; ++j) {
      const bool is_inside = first_column + 4 * j + int(lane % 4) < work.size[column];
      const int at = origin.out + from_lane(right[j / 2].out, 8 * (lane % 4) + j % 2 * 4);
#pragma unroll
      for (int i = 0; i < 2 * rows; ++i)
        if (is_inside && first_row + 8 * i < work.size[row]) put(at + left[i].out, sums[i][j / 2][j % 2]);
    }
  };
  double* const to = static_cast<double*>(const_cast<void*>(work.result.out.data));
  if (work.is_plain) store([&](int at, double x) { to[at] = x; });
  else store([&](int at, double x) { put_converted(work.result, at, x); });
}

// The axes of the batch, the rows and the columns. Each group is sorted by its strides in the largest tensor that has
// it.
struct Roles {
  Loops loops[3];

  explicit Roles(const Direct& step) : loops{of(step, batch), of(step, row), of(step, column)} {}

  Index tiles(int side) const {
    return loops[batch].volume() * ceil_div(loops[row].volume(), 16 * side) * ceil_div(loops[column].volume(), 8 * side);
  }

 private:
  static Loops of(const Direct& step, Role role) {
    constexpr Index Loop::*strides[] = {&Loop::out, &Loop::a, &Loop::b};
    Tensor largest = out;
    for (const Tensor input : {a, b})
      if (holds(input, role) && size_in(step, strides[input]) >= size_in(step, strides[largest])) largest = input;
    Loops found;
    for (int i = 0; i < step.loops.count; ++i)
      if (role_of(step.loops[i]) == role) found.push(step.loops[i]);
    std::sort(found.at, found.at + found.count, [&](Loop x, Loop y) { return std::abs(x.*strides[largest]) < std::abs(y.*strides[largest]); });
    return merged(found);
  }
};

// Swaps the inputs if that makes the longer side the rows.
inline Direct with_more_rows(const Direct& step) {
  const Roles sides(step);
  return sides.loops[row].volume() >= sides.loops[column].volume() ? step : swapped(step);
}

// The step must satisfy `suits_teams`, come from `with_more_rows`, and have doubles and one summed axis.
template <class Value>
void run_in_fragments(const Direct& step, Fragments fragments, const Queue& queue) {
  const Roles sides(step);
  const int side = fragments.side;
  FragmentWork work{static_cast<const double*>(step.a.data), static_cast<const double*>(step.b.data),
                    is_stored_plainly<double>(step), {}, fragments.sharing, int(sides.tiles(side))};
  for (const Role role : {batch, row, column})
    work.nests[role] = Nest<int, most_of_a_nest>(sides.loops[role]), work.size[role] = sides.loops[role].volume();
  work.size[term] = step.sums[0].extent, work.step = {0, int(step.sums[0].a), int(step.sums[0].b)};
  work.across = Divisor<int>(ceil_div(work.size[column], 8 * side)), work.down = Divisor<int>(ceil_div(work.size[row], 16 * side));
  work.result = Result<NumberOf<double>>(step);
  const bool streams = work.across.value <= 4 && size_in(step, &Loop::a) * sizeof(double) >= least_streamed;
  const auto kernel = side == 1 ? streams ? contract_fragments<Value, 1, true> : contract_fragments<Value, 1, false>
                      : streams ? contract_fragments<Value, 2, true> : contract_fragments<Value, 2, false>;
  queue.launch<Start::early>(kernel, ceil_div(Index(work.tiles) * work.sharing, block_warps), work);
}

}  // namespace libnodes::cuda::contraction
