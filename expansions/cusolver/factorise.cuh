// Runs solve, inv and cholesky with cuSOLVER, on dense copies of the matrices.
#pragma once

#include "../cuda/solvers/factorise.cuh"
#include "library.h"

namespace libnodes::cuda::with_cusolver {

struct Findings {
  int has_failed, is_extreme;
};

// An operand and its dense copy. A thread has one element.
template <class T, class E>
struct Copy {
  struct Element {
    Index matrix, i, j;
    T* given;
    E* dense;
  };

  Matrices given;
  Axes batch;
  Index rows, columns;
  E* dense;
  void** each = nullptr;
  Findings* findings = nullptr;

  Index blocks() const { return ceil_div(batch.size * rows * columns, block_threads); }

  __device__ Element own() const {
    const Index position = Index(blockIdx.x) * block_threads + threadIdx.x, column = position / rows, matrix = column / columns;
    if (matrix >= batch.size) return {};
    const Index i = position - column * rows, j = column - matrix * columns;
    T* const data = static_cast<T*>(const_cast<void*>(given.data));
    return {matrix, i, j, data ? data + (batch[matrix] + i * given.row + j * given.column) : nullptr, dense + position};
  }
};

// Whether a number is unsafe for the libraries, which may take a NaN for a failure and may square a complex pivot. Tiny
// numbers are common off the diagonal of a large matrix, and are allowed there.
template <class E>
__device__ bool is_extreme(E x, bool may_be_tiny) {
  const double size = factors::magnitude(x);
  return !(size < 0x1p500) || (!may_be_tiny && size > 0 && size < 0x1p-500);
}

// Copies an operand, or writes the identity if there is none. With `findings`, it replaces extreme numbers by zero and
// reports them.
template <bool is_lower, class T, class E>
__global__ void __launch_bounds__(block_threads) pack(const __grid_constant__ Copy<T, E> work) {
  const auto at = work.own();
  if (!at.dense) return;
  E x = at.given ? convert<E>(*at.given) : convert<E>(int(at.i == at.j));
  if (is_lower && at.i <= at.j) x = convert<E>(at.i == at.j ? convert<double>(x) : 0);
  if (work.findings && is_extreme(x, at.i != at.j && work.rows > 64)) x = E{}, work.findings->is_extreme = 1;
  *at.dense = x;
  if (at.i == 0 && at.j == 0) work.each[at.matrix] = at.dense;
}

// The batched Cholesky may use the upper triangle as its workspace.
template <bool is_lower, class T, class E>
__global__ void __launch_bounds__(block_threads) unpack(const __grid_constant__ Copy<T, E> work) {
  if (const auto at = work.own(); at.dense) *at.given = convert<T>(is_lower && at.i < at.j ? E{} : *at.dense);
}

struct Statuses {
  const int* at;
  Index count;
  Findings* findings;
};

static __global__ void find_failures(const __grid_constant__ Statuses work) {
  const Index i = Index(blockIdx.x) * block_threads + threadIdx.x;
  if (i < work.count && work.at[i]) work.findings->has_failed = 1;
}

template <Task task, class C, class A, class B = A>
bool factorise(const LibrarySystems& given, const Queue& queue) {
  using E = Precise<A, B>;
  constexpr bool is_cholesky = task == Task::cholesky;
  const Systems& job = given.systems;
  const Index count = job.batch.volume(), n = job.order, columns = job.columns;
  if (!given.library || count == 0 || n == 0) return cuda::factorise<task, C, A, B>(job, queue);

  const auto a = queue.scratch<E>(count * n * n), b = queue.scratch<E>(count * n * columns);
  const auto each = queue.scratch<void*>(2 * count);
  const auto pivots = queue.scratch<Index>(count * n);
  const auto statuses = queue.scratch<int>(count);
  const auto findings = queue.scratch<Findings>(1);
  const DenseSystems dense{has_parts<E>, is_cholesky, count, n, columns, reinterpret_cast<char*>(a.get()),
                           reinterpret_cast<char*>(b.get()), each.get(), each.get() + count, pivots.get(), statuses.get()};
  const Copy<A, E> from_a{job.a, {job.batch, &Loop::a}, n, n, a.get(), dense.each_a, findings.get()};
  const Copy<B, E> from_b{job.b, {job.batch, &Loop::b}, n, columns, b.get(), dense.each_b};
  const Copy<C, E> to_c{job.c, {job.batch, &Loop::out}, n, is_cholesky ? n : columns, is_cholesky ? a.get() : b.get()};

  queue.clear(findings.get(), 1), queue.clear(statuses.get(), count);
  queue.launch(pack<is_cholesky, A, E>, from_a.blocks(), from_a);
  given.library->factorise(dense, queue.device, queue.stream);
  queue.launch(find_failures, ceil_div(count, block_threads), Statuses{statuses.get(), count, findings.get()});
  const Findings found = read_back(findings.get(), queue);
  if (found.is_extreme) return cuda::factorise<task, C, A, B>(job, queue);
  if (found.has_failed) return false;
  if (columns > 0) {
    queue.launch(pack<false, B, E>, from_b.blocks(), from_b);
    given.library->solve(dense, queue.stream);
  }
  if (to_c.columns > 0) queue.launch(unpack<is_cholesky, C, E>, to_c.blocks(), to_c);
  return true;
}

}  // namespace libnodes::cuda::with_cusolver
