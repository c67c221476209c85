// solve, inv and cholesky on a GPU. A block copies as many matrices as fit into shared memory, and gives each a team of
// its threads. Larger systems go to blocked_lu.cuh. Any other matrix that does not fit gets a whole block, and lies in
// scratch memory.
#pragma once

#include "../axes.cuh"
#include "blocked_lu.cuh"
#include "factors.cuh"
#include "../pinned_memory.cuh"
#include "systems.h"

namespace libnodes::cuda {

constexpr int most_teams = 128;
constexpr int bytes_for_matrices = 44 << 10;  // With the teams' offsets, nearly all that a block may declare.

// As in NumPy, the arithmetic has double precision.
template <class A, class B>
using Precise = std::conditional_t<has_parts<A> || has_parts<B>, complex128, float64>;

// Copies an operand's matrices to and from their dense copies. Threads go along the operand's faster axis.
template <class T, class Int>
struct Panels {
  struct Place {
    Int team, dense;
    Index given;
  };

  T* data;
  Axes batch;
  Int size;
  Divisor<Int> by_size, by_run;
  Index along, across;
  Int dense_along, dense_across;

  Panels(const Systems& job, const Matrices& x, Index Loop::*stride, Index columns)
      : data(static_cast<T*>(const_cast<void*>(x.data))), batch(job.batch, stride), size(job.order * columns) {
    const Int width = job.order + job.columns;
    const bool by_rows = std::abs(x.column) <= std::abs(x.row);
    by_size = Divisor<Int>(std::max<Index>(size, 1)), by_run = Divisor<Int>(std::max<Index>(by_rows ? columns : job.order, 1));
    along = by_rows ? x.column : x.row, dense_along = by_rows ? 1 : width;
    across = by_rows ? x.row : x.column, dense_across = by_rows ? width : 1;
  }

  __device__ Place operator[](Int position) const {
    const Int team = by_size.quotient(position), within = position - team * size;
    const Int run = by_run.quotient(within), step = within - run * by_run.value;
    return {team, run * dense_across + step * dense_along, run * across + step * along};
  }

  template <class E>
  __device__ void load(E* dense, Int pitch, const Index* offsets, int matrices) const {
    constexpr int in_flight = sizeof(T) > 8 ? 4 : 6;
    const Int end = matrices * size;
    for (Int first = threadIdx.x; first < end; first += in_flight * block_threads) {
      std::remove_const_t<T> values[in_flight];
      Int targets[in_flight];
#pragma unroll
      for (int k = 0; k < in_flight; ++k) {  // Without a branch, so that the loads overlap.
        const Place at = (*this)[lesser(first + k * block_threads, end - 1)];
        values[k] = data[offsets[at.team] + at.given], targets[k] = at.team * pitch + at.dense;
      }
#pragma unroll
      for (int k = 0; k < in_flight; ++k)
        if (first + k * block_threads < end) dense[targets[k]] = convert<E>(values[k]);
    }
  }

  template <class E>
  __device__ void store(const E* dense, Int pitch, const Index* offsets, int matrices) const {
    for (Int position = threadIdx.x; position < matrices * size; position += block_threads) {
      const Place at = (*this)[position];
      data[offsets[at.team] + at.given] = convert<T>(dense[at.team * pitch + at.dense]);
    }
  }
};

// Int is int for matrices in shared memory, and Index for those in `scratch`.
template <class C, class A, class B, class Int>
struct FactorWork {
  Panels<C, Int> c;
  Panels<const A, Int> a;
  Panels<const B, Int> b;
  Int order, width, pitch;
  int teams;
  Precise<A, B>* scratch;
  Index* has_failed;
};

template <Task task, class C, class A, class B, class Int>
__global__ void __launch_bounds__(block_threads) factorise_in_teams(const __grid_constant__ FactorWork<C, A, B, Int> work) {
  using E = Precise<A, B>;
  constexpr bool is_shared = std::is_same_v<Int, int>;
  __shared__ E shared[is_shared ? bytes_for_matrices / sizeof(E) : 1];
  __shared__ Index in_c[most_teams], in_a[most_teams], in_b[most_teams];
  const Index first = Index(blockIdx.x) * work.teams;
  const int matrices = lesser<Index>(work.teams, work.c.batch.size - first), thread = threadIdx.x, own = thread % work.teams;
  E* const dense = is_shared ? shared : work.scratch + first * work.pitch;
  const factors::Team<E, Int> team{own < matrices ? dense + own * work.pitch : nullptr, work.order, work.width,
                                   thread / work.teams, block_threads / work.teams};
  if (thread < matrices) {
    in_c[own] = work.c.batch[first + own], in_a[own] = work.a.batch[first + own];
    if constexpr (task == Task::solve) in_b[own] = work.b.batch[first + own];
  }
  __syncthreads();

  work.a.load(dense, work.pitch, in_a, matrices);
  if constexpr (task == Task::solve) work.b.load(dense + work.order, work.pitch, in_b, matrices);
  if constexpr (task == Task::invert)
    for (Int j = team.member; team.elements && j < work.order; j += team.members)
      for (Int i = 0; i < work.order; ++i) team(i, work.order + j) = convert<E>(int(i == j));
  __syncthreads();

  if (!(task == Task::cholesky ? factors::cholesky(team) : factors::solve(team))) *work.has_failed = 1;
  __syncthreads();
  work.c.store(dense + (task == Task::cholesky ? 0 : work.order), work.pitch, in_c, matrices);
}

template <Task task, class C, class A, class B = A>
bool factorise(const Systems& job, const Queue& queue) {
  using E = Precise<A, B>;
  const Index count = job.batch.volume(), width = job.order + job.columns;
  if (count == 0 || job.order == 0) return true;
  if constexpr (task != Task::cholesky)
    if (blocked_lu::suits(job)) return blocked_lu::solve<task, C, A, B, E>(job, queue);
  const Index pitch = job.order * width | 1;  // Odd, so that the teams use different banks.
  const Index fitting = bytes_for_matrices / sizeof(E) / pitch;
  int teams = 1;
  while (2 * teams <= std::min<Index>({fitting, most_teams, count})) teams *= 2;

  const FailureFlag failure;
  const auto scratch = fitting ? nullptr : queue.scratch<E>(count * pitch);
  const auto launch = [&](auto order) {
    using Int = decltype(order);
    const FactorWork<C, A, B, Int> work{{job, job.c, &Loop::out, task == Task::cholesky ? job.order : job.columns},
                                        {job, job.a, &Loop::a, job.order},
                                        {job, job.b, &Loop::b, job.columns},
                                        order, Int(width), Int(pitch), teams, scratch.get(), failure.word()};
    queue.launch(factorise_in_teams<task, C, A, B, Int>, ceil_div(count, teams), work);
  };
  if (fitting) launch(int(job.order));
  else launch(job.order);
  return !failure.is_set(queue);
}

}  // namespace libnodes::cuda
