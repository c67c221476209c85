// LU and Cholesky factorisations, each written once for a single matrix and for one matrix in each lane of a vector.
#pragma once

#include "../../shared/dense/host.h"
#include "blocked.h"
#include "systems.h"

#pragma GCC visibility push(hidden)
namespace libnodes::native {

namespace lanewise {

using namespace dense;

// `solve` and `cholesky` take the layout of Systems::each. `known` is the order, or 0 if that is not known at compile
// time.
template <int known, class E>
__attribute__((noinline)) bool solve(Index order, Index columns, E* a) {
  const Index n = known ? known : order;
  E *const sides = a + n * n, *const end = sides + n * columns, in_registers[known ? known : 1];
  E* const sums = known ? in_registers : end;
  for (Index k = 0; k < n; ++k) {
    E* column = a + k * n;
    eliminate(n, k, a, column, sums);
    pivot(n, n + columns, k, a);
    if (any(magnitude(column[k]) == 0)) return false;
    const Divisor<E> divide(column[k]);
    for (Index i = k + 1; i < n; ++i) column[i] = divide(column[i]);
  }
  for (E* x = sides; x < end; x += n) eliminate(n, n, a, x, sums);
  for (Index k = n - 1; k >= 0; --k) {
    const E* __restrict u = a + k * n;
    const Divisor<E> divide(u[k]);
    for (E* x = sides; x < end; x += n) {
      const E found = x[k] = divide(x[k]);
      for (Index i = 0; i < k; ++i) x[i] = x[i] - u[i] * found;
    }
  }
  return true;
}

// Returns false if the matrix is not positive definite. As in NumPy, a NaN is not a failure.
template <int known, class E>
__attribute__((noinline)) bool cholesky(Index order, E* a) {
  const Index n = known ? known : order;
  for (Index j = 0; j < n; ++j) {
    E* __restrict column = a + j * n;
    for (const E* l = a; l < a + j * n; l += n) {
      const E x = conjugate(l[j]);
      for (Index i = j; i < n; ++i) column[i] = column[i] - l[i] * x;
    }
    if (any(real(column[j]) <= 0)) return false;
    const auto diagonal = root(real(column[j])), inverse = 1 / diagonal;
    column[j] = E{diagonal};
    for (Index i = j + 1; i < n; ++i) column[i] = column[i] * inverse;
  }
  return true;
}

}  // namespace lanewise

// Calls body(i, j, element) for each element of an operand. The loop is vectorised if the rows are dense.
template <class T, class Body>
void for_rows(bool parallel, Index rows, Index columns, Matrices<T> operand, Body body) {
  host::share(rows, parallel, [&](Index first, Index last) {
    if (operand.column == 1)
      for (Index i = first; i < last; ++i)
        for (Index j = 0; j < columns; ++j) body(i, j, operand.data[i * operand.row + j]);
    else
      for_elements(columns, last - first, [&](Index j, Index i) {
        body(first + i, j, operand.data[(first + i) * operand.row + j * operand.column]);
      });
  });
}

// Factorises large real matrices. Each thread takes its own matrices if that keeps all busy; otherwise they share each
// one.
template <class Job>
bool in_blocks(const Job& job) {
  using namespace blocks;
  constexpr bool is_cholesky = Job::task == Task::cholesky;
  const Index count = job.batch.volume(), cores = parallel_depth() ? 1 : omp_get_max_threads(), n = job.order, m = job.columns;
  const Index order = padded(n), columns = padded(m), pitch = pitch_for(order + columns);
  const bool is_worth = job.is_worth_threads(), is_each_shared = is_worth && n >= 160 && count % cores && count < 4 * cores;
  std::atomic<bool> succeeded = true;
  host::share(count, is_worth && !is_each_shared, [&](Index done, Index end) {
    if (done == end) return;
    const auto memory = dense::workspace<double>(order * pitch + strip * pitch_for(order));
    const Block a{memory.get(), pitch};
    for (Cursor at(job.batch, done); done < end && succeeded.load(std::memory_order_relaxed); ++done, at.next()) {
      // Pad the matrix with the identity. Cholesky works on the transpose, whose upper factor is the transposed lower
      // factor.
      const auto moved = [&](auto x, Index offset) {
        return is_cholesky ? decltype(x){x.data + offset, x.column, x.row} : decltype(x){x.data + offset, x.row, x.column};
      };
      for (Index i = 0; i < order; ++i) std::fill(&a(i, i < n ? n : 0), &a(i, order + columns), 0.0);
      for (Index i = n; i < order; ++i) a(i, i) = 1;
      for_rows(is_each_shared, n, n, moved(job.a, at.a), [=](Index i, Index j, auto x) { a.data[i * pitch + j] = x; });
      double* const sides = a.data + (is_cholesky ? 0 : order);
      if constexpr (Job::task == Task::solve)
        for_rows(false, n, m, moved(job.b, at.b), [=](Index i, Index j, auto x) { sides[i * pitch + j] = x; });
      for (Index i = 0; Job::task == Task::invert && i < n; ++i) sides[i * pitch + i] = 1;

      bool is_regular;
      if constexpr (is_cholesky) is_regular = cholesky(is_each_shared, order, a);
      else is_regular = Lu(is_each_shared, order, columns, a, a.data + order * pitch).solve();
      if (!is_regular) return void(succeeded = false);
      for_rows(is_each_shared, n, is_cholesky ? n : m, moved(job.c, at.out), [=](Index i, Index j, auto& x) {
        x = is_cholesky && j < i ? 0 : sides[i * pitch + j];
      });
    }
  });
  return succeeded;
}

// Runs any Systems, and returns whether all its matrices were regular, or positive definite.
template <int known, class Job>
bool factorise(const Job& job) {
  constexpr int width = lanes<double>;
  constexpr Index cached_elements = (512 << 10) / vector_bytes;
  const auto one_group = [&](auto* elements) {
    if constexpr (Job::task == Task::cholesky) return lanewise::cholesky<known>(job.order, elements);
    else return lanewise::solve<known>(job.order, job.columns, elements);
  };
  const bool is_cached = job.order * (job.order + job.columns) * (1 + Job::complex) <= cached_elements;
  const bool fills_lanes = is_cached && 2 * job.batch.volume() > width;
  if constexpr (!known && !Job::complex)
    if (job.order > (fills_lanes ? 44 : 12)) return in_blocks(job);
  if (fills_lanes) return job.template each<width>(job.is_worth_threads(), one_group);
  return job.template each<1>(job.is_worth_threads(), one_group);
}

}  // namespace libnodes::native
#pragma GCC visibility pop
