// Runs solve, inv and cholesky with the LAPACK in a CBLAS library.
#pragma once

#include "../../native/solvers/factorise.h"
#include "decompositions.h"

#pragma GCC visibility push(hidden)
namespace libnodes::lapack {

// `a` holds the matrix, the right-hand sides and one spare column, in column-major order.
template <class Int, class E>
bool solve(void* gesv, Int n, Int columns, E* a) {
  // The spare column holds the pivots. Pass at least one right-hand side, or some libraries skip the factorisation.
  Int *pivots = reinterpret_cast<Int*>(a + Index(n) * (Index(n) + columns)), info = 0, one = 1;
  std::unique_ptr<E[]> zeros(columns ? nullptr : new E[n]());
  using Routine = void (*)(Int*, Int*, E*, Int*, Int*, E*, Int*, Int*);
  reinterpret_cast<Routine>(gesv)(&n, columns ? &columns : &one, a, &n, pivots, columns ? a + Index(n) * n : zeros.get(), &n, &info);
  return info == 0;
}

template <class Int, class E>
bool cholesky(void* potrf, Int n, E* a) {
  // Libraries differ in whether a NaN is a failure. NumPy does not fail, so our own loops take such a matrix.
  bool is_finite = true;
  for (Index j = 0; j < n; ++j)
    for (Index i = j; i < n; ++i) is_finite &= std::isfinite(dense::magnitude(a[i + j * n]));
  if (!is_finite) return native::lanewise::cholesky<0>(n, a);
  Int info = 0;
  reinterpret_cast<void (*)(const char*, Int*, E*, Int*, Int*, std::size_t)>(potrf)("L", &n, a, &n, &info, 1);
  return info == 0;
}

// Runs any native::Systems, and returns whether all its matrices were regular, or positive definite.
template <class Job>
bool factorise(const Job& job, const Cblas& library, host::Threads threads) {
  constexpr bool is_cholesky = Job::task == native::Task::cholesky;
  void* const routine = library.fortran(is_cholesky ? (Job::complex ? "zpotrf" : "dpotrf") : Job::complex ? "zgesv" : "dgesv");
  if (!library.is_wide() && (job.order | job.columns) > INT_MAX)
    throw std::overflow_error("a size exceeds the 32-bit integers of this LAPACK; use a 64-bit build");
  const bool is_small = job.order < 64 && job.columns < 128;
  const bool parallel = job.is_worth_threads() && shares_batch(job.batch.volume(), is_small, threads);
  const PoolUse use(is_small, threads);
  return job.template each<1>(parallel, [&](auto* a) {
    const Admission admission = library.admit();
    if constexpr (is_cholesky) return (library.is_wide() ? cholesky<Index>(routine, job.order, a) : cholesky<int>(routine, job.order, a));
    else if (library.is_wide()) return solve<Index>(routine, job.order, job.columns, a);
    else return solve<int>(routine, job.order, job.columns, a);
  });
}

}  // namespace libnodes::lapack
#pragma GCC visibility pop
