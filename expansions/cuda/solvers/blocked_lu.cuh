// Solves systems of up to 1,024 unknowns by a blocked LU factorisation of [A | B], with partial pivoting.
//
// A block holds a panel of a few columns in registers, one row for each thread. Each launch eliminates one panel from all
// panels to its right, and the block of the next panel then factorises it. Rows never move: an exchange of two rows only
// exchanges their positions.
#pragma once

#include "../axes.cuh"
#include "factors.cuh"
#include "../pinned_memory.cuh"
#include "systems.h"

namespace libnodes::cuda::blocked_lu {

constexpr int most_rows = 1024;  // The threads of a block.
constexpr int position_bits = 10;
constexpr int sides_at_once = 4;  // The right-hand sides of one block in the back substitution.

// A block of 1,024 threads has 64 registers for each.
template <class E>
constexpr int panel_width = 128 / sizeof(E);

// The scratch copy of each system is column-major. Both A and B are padded with zeros to whole panels.
template <class E>
struct Work {
  Matrices c, a, b;
  Axes in_c, in_a, in_b;
  int order, columns;
  int panels_of_a, panels;
  E* elements;
  int* positions;  // Two arrays for each system, since a launch reads one array while it writes the other.
  Index* has_failed;
  Index first_system = 0;
  int panel = 0;  // The panel that this launch factorises.

  __device__ E* column(Index system, int j) const { return elements + (system * panels * panel_width<E> + j) * order; }
  __device__ int* positions_after(Index system, int factorised) const { return positions + (system * 2 + factorised % 2) * order; }
};

template <class E>
__device__ E minus_product(E a, E x, E y) {
  return multiply_add(factors::scaled(x, -1), y, a);
}

__device__ inline uint64 warp_maximum(uint64 key) {
#if __CUDA_ARCH__ >= 800
  const unsigned high = __reduce_max_sync(~0u, unsigned(key >> 32));
  return uint64(high) << 32 | __reduce_max_sync(~0u, key >> 32 == high ? unsigned(key) : 0);
#else
  for (int distance = 1; distance < warp_threads; distance *= 2)
    if (const uint64 other = from_lane(key, threadIdx.x ^ distance); other > key) key = other;
  return key;
#endif
}

// The greatest key belongs to the pivot: the first row of the greatest magnitude, as in LAPACK. The position takes the
// place of the magnitude's last bits, which are rounded up so that only zero counts as zero.
template <class E>
__device__ uint64 pivot_key(E x, int position) {
  const double size = fmin(factors::magnitude(x), double(INFINITY));  // A NaN counts as infinite.
  uint64 bits;
  memcpy(&bits, &size, sizeof bits);
  constexpr int dropped = position_bits - 1;
  return (bits + (1 << dropped) - 1) >> dropped << position_bits | (most_rows - 1 - position);
}

template <Task task, class A, class B, class E>
__device__ E given_element(const Work<E>& work, Index offset_a, Index offset_b, int i, int j) {
  if (j < work.order) return convert<E>(static_cast<const A*>(work.a.data)[offset_a + i * work.a.row + j * work.a.column]);
  j -= work.panels_of_a * panel_width<E>;
  if (j < 0 || j >= work.columns) return {};
  if constexpr (task == Task::invert) return convert<E>(int(i == j));
  else return convert<E>(static_cast<const B*>(work.b.data)[offset_b + i * work.b.row + j * work.b.column]);
}

// Subtracts multiples of the previous panel's pivot rows from the thread's row. `rank` counts from the first of them.
template <class E, int width>
__device__ void eliminate(E (&row)[width], const E* multipliers, int order, int pivots, int rank) {
  __shared__ E upper[width][width], lower[width][width + 1];
  if (rank >= 0 && rank < pivots) {
#pragma unroll
    for (int j = 0; j < width; ++j) upper[rank][j] = row[j], lower[rank][j] = multipliers[j * order];
  }
  __syncthreads();
  if (const int j = threadIdx.x; j < width) {
    for (int i = 1; i < pivots; ++i) {
      E x = upper[i][j];
#pragma unroll 4
      for (int k = 0; k < i; ++k) x = minus_product(x, lower[i][k], upper[k][j]);
      upper[i][j] = x;
    }
  }
  __syncthreads();
  if (rank >= pivots) {
#pragma unroll 4
    for (int k = 0; k < width; ++k) {  // Only a full panel has rows below its pivots.
      const E multiplier = multipliers[k * order];
#pragma unroll
      for (int j = 0; j < width; ++j) row[j] = minus_product(row[j], multiplier, upper[k][j]);
    }
  } else if (rank >= 0) {
#pragma unroll
    for (int j = 0; j < width; ++j) row[j] = upper[rank][j];
  }
}

// Replaces the thread's row of the panel by its multipliers or its row of U, and returns the row's new position.
template <class E, int width>
__device__ int factorise_panel(E (&row)[width], int position, int first, const Work<E>& work) {
  __shared__ uint64 candidates[most_rows / warp_threads];
  __shared__ E pivot_row[width];
  const int lane = threadIdx.x % warp_threads, warps = ceil_div(work.order, warp_threads);
#pragma unroll
  for (int k = 0; k < width; ++k) {
    if (first + k >= work.order) break;
    const uint64 own = warp_maximum(position >= first + k ? pivot_key(row[k], position) : 0);
    if (lane == 0) candidates[threadIdx.x / warp_threads] = own;
    __syncthreads();
    const uint64 best = warp_maximum(lane < warps ? candidates[lane] : 0);
    if (const int chosen = most_rows - 1 - best % most_rows; position == chosen) {
      position = first + k;
      if (best < most_rows) *work.has_failed = 1;
#pragma unroll
      for (int j = k; j < width; ++j) pivot_row[j] = row[j];
    } else if (position == first + k) {
      position = chosen;
    }
    __syncthreads();
    if (position > first + k) {
      row[k] = factors::Dividing<E>(pivot_row[k])(row[k]);
#pragma unroll
      for (int j = k + 1; j < width; ++j) row[j] = minus_product(row[j], row[k], pivot_row[j]);
    }
  }
  return position;
}

// The first launch copies the operands instead of eliminating.
template <Task task, class A, class B, class E>
__global__ void __launch_bounds__(most_rows) advance(const __grid_constant__ Work<E> work) {
  constexpr int width = panel_width<E>;
  const int remaining = work.panels - work.panel, i = threadIdx.x;
  const int system = blockIdx.x / remaining, panel = work.panel + blockIdx.x % remaining, first = work.panel * width;
  await_earlier_kernels();
  int position = i >= work.order ? -1 : work.panel == 0 ? i : work.positions_after(system, work.panel - 1)[i];
  const bool changes = position >= 0 && position >= first - width;
  E* const own = work.column(system, panel * width) + (changes ? i : 0);
  E row[width] = {};
  if (work.panel == 0) {
    const Index offset_a = work.in_a[work.first_system + system], offset_b = work.in_b[work.first_system + system];
#pragma unroll
    for (int j = 0; j < width; ++j)
      if (changes) row[j] = given_element<task, A, B>(work, offset_a, offset_b, i, panel * width + j);
  } else {
#pragma unroll
    for (int j = 0; j < width; ++j)
      if (changes) row[j] = own[j * work.order];
    const E* const multipliers = work.column(system, first - width) + (changes ? i : 0);
    eliminate(row, multipliers, work.order, lesser(width, work.order - first + width), changes ? position - first + width : -1);
  }
  if (panel == work.panel && panel < work.panels_of_a) {
    position = factorise_panel(row, position, first, work);
    if (position >= 0) work.positions_after(system, work.panel)[i] = position;
  }
#pragma unroll
  for (int j = 0; j < width; ++j)
    if (changes) own[j * work.order] = row[j];
}

template <class C, class E>
__global__ void __launch_bounds__(most_rows) substitute_back(const __grid_constant__ Work<E> work) {
  constexpr int in_flight = panel_width<E> / 2;
  __shared__ E solved[2][sides_at_once];  // Steps alternate between the two, and so need one barrier each.
  const int groups = ceil_div(work.columns, sides_at_once), i = threadIdx.x;
  const int system = blockIdx.x / groups, first = blockIdx.x % groups * sides_at_once;
  await_earlier_kernels();
  const int position = i < work.order ? work.positions_after(system, work.panels_of_a - 1)[i] : most_rows;
  const int row = i < work.order ? i : 0;
  const factors::Dividing<E> divide(work.column(system, lesser(position, work.order - 1))[row]);
  E x[sides_at_once];
#pragma unroll
  for (int j = 0; j < sides_at_once; ++j) x[j] = work.column(system, work.panels_of_a * panel_width<E> + first + j)[row];

  for (int start = (work.order - 1) / in_flight * in_flight; start >= 0; start -= in_flight) {
    E upper[in_flight];
#pragma unroll
    for (int k = 0; k < in_flight; ++k) upper[k] = position < start + k ? work.column(system, start + k)[row] : E{};
#pragma unroll
    for (int k = in_flight - 1; k >= 0; --k) {
      if (start + k >= work.order) continue;
#pragma unroll
      for (int j = 0; j < sides_at_once; ++j)
        if (position == start + k) solved[k % 2][j] = x[j] = divide(x[j]);
      __syncthreads();
#pragma unroll
      for (int j = 0; j < sides_at_once; ++j)
        if (position < start + k) x[j] = minus_product(x[j], upper[k], solved[k % 2][j]);
    }
  }
  C* const out = static_cast<C*>(const_cast<void*>(work.c.data)) + work.in_c[work.first_system + system];
#pragma unroll
  for (int j = 0; j < sides_at_once; ++j)
    if (i < work.order && first + j < work.columns) out[position * work.c.row + (first + j) * work.c.column] = convert<C>(x[j]);
}

// Smaller systems are quicker in shared memory, several to a block.
inline bool suits(const Systems& job) { return job.order > 16 && job.order <= most_rows && job.columns <= 1 << 20; }

// Returns whether all matrices were regular. A long batch goes through the scratch memory in parts.
template <Task task, class C, class A, class B, class E>
bool solve(const Systems& job, const Queue& queue) {
  constexpr Index most_bytes = Index(256) << 20;
  const int order = job.order, panels_of_a = ceil_div(order, panel_width<E>), threads = ceil_div(order, warp_threads) * warp_threads;
  const int panels = panels_of_a + ceil_div(job.columns, panel_width<E>);
  const Index count = job.batch.volume(), size = Index(panels) * panel_width<E> * order;
  const Index part = std::clamp<Index>(most_bytes / Index(sizeof(E)) / size, 1, count);
  const auto elements = queue.scratch<E>(part * size);
  const auto positions = queue.scratch<int>(part * 2 * order);
  const FailureFlag failure;
  Work<E> work{job.c, job.a, job.b, {job.batch, &Loop::out}, {job.batch, &Loop::a}, {job.batch, &Loop::b},
               order, int(job.columns), panels_of_a, panels, elements.get(), positions.get(), failure.word()};
  for (; work.first_system < count; work.first_system += part) {
    const Index systems = std::min(part, count - work.first_system);
    for (work.panel = 0; work.panel <= panels_of_a && work.panel < panels; ++work.panel)
      queue.launch<Start::early>(advance<task, A, B, E>, systems * (panels - work.panel), work, threads);
    if (job.columns > 0) queue.launch<Start::early>(substitute_back<C, E>, systems * ceil_div(job.columns, sides_at_once), work, threads);
  }
  return !failure.is_set(queue);
}

}  // namespace libnodes::cuda::blocked_lu
