// Runs a batch of decompositions on the host, with a workspace for each thread and a matrix in each SIMD lane.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>

#include "../../native/shuffles.h"
#include "operands.h"

#pragma GCC visibility push(hidden)
namespace libnodes::dense {

struct Release {
  void operator()(void* memory) const { pages::release(memory); }
};

// Workspaces come from the pool that keeps memory between calls.
template <class E>
using Workspace = std::unique_ptr<E[], Release>;

template <class E>
Workspace<E> workspace(Index count) { return Workspace<E>(static_cast<E*>(pages::allocate(count, sizeof(E)))); }

inline bool is_worth_threads(const Job& job) {
  const double rows = job.problem.rows, columns = job.problem.columns;
  return job.count() * rows * columns * (std::min(rows, columns) + 8) >= 2 * host::parallel_elements;
}

// Each thread calls prepare() once to get a function, and calls that with the offsets of `width` problems at a time, in
// the form that `read` takes. The lanes lie along the longest batch axis. Returns whether all calls succeeded.
template <int width, class Prepare>
bool for_groups(const Job& job, bool parallel, Prepare prepare) {
  const Index count = job.count();
  if (count == 0) return true;
  const auto is_shorter = [](const Axis& x, const Axis& y) { return x.extent < y.extent; };
  const Axis* const longest = std::max_element(job.batch.begin(), job.batch.end(), is_shorter);
  Axis others[Loops::most];
  const int rank = std::copy(longest + 1, job.batch.end(), std::copy(job.batch.begin(), longest, others)) - others;
  const Index groups = (longest->extent + width - 1) / width;
  const Index total = groups * (count / longest->extent);
  // Threads take chunks as they become free, since some matrices need more sweeps than others, and one thread may
  // already have the operands in its cache.
  const Index threads = parallel ? std::min<Index>(omp_get_max_threads(), total) : 1, chunk = threads > 1 ? total / (16 * threads) + 1 : total;
  std::atomic<Index> taken = 0;
  std::atomic<bool> succeeded = true;
  host::share(threads, true, [&](Index, Index) {
    auto run = prepare();
    const Axis line = *longest;
    for (Index group = 0, end = 0; succeeded.load(std::memory_order_relaxed);) {
      if (group == end) group = taken.fetch_add(chunk, std::memory_order_relaxed), end = std::min(total, group + chunk);
      if (group >= total) return;
      // A line's last group may have spare lanes, which repeat its last problem.
      const Index first = group % groups * width, left = line.extent - first;
      const Index repeats = std::clamp<Index>(left / width, 1, end - group);
      Offsets at[width] = {locate(others, rank, group / groups)};
      for (int k = 0; k < most_operands; ++k) {
        at[0].of[k] += first * line.strides[k];
        for (int lane = 1; lane < width; ++lane) at[lane].of[k] = std::min<Index>(lane, left - 1) * line.strides[k];
      }
      for (Index i = 0; i < repeats; ++i) {
        if (!run(at)) return void(succeeded = false);
        native::unrolled<most_operands>([&](int k) { at[0].of[k] += width * line.strides[k]; });
      }
      group += repeats;
    }
  });
  return succeeded;
}

// Loads dense row-major matrices of doubles by whole vectors. The last square of vectors may overlap the previous one.
template <class K>
LIBNODES_SMALL void load_dense(const Problem& problem, const Offsets* at, native::Vector<double>* work) {
  constexpr int width = native::lanes<double>, size = K::known_size;
  const double* const first = static_cast<const double*>(problem.operands[0].data) + at->of[0];
  const Slot slot = K::method(problem).slot(0);
  native::unrolled<(size + width - 1) / width>([&](int square) {
    const int start = std::min(square * width, size - width);
    native::Vector<double> rows[width];
    native::unrolled<width>([&](int lane) { rows[lane] = native::get<native::Vector<double>>(first + start + (lane ? at[lane].of[0] : 0)); });
    native::transpose<double>(rows);
    native::unrolled<width>([&](int k) {
      if (const int i = start + k; i >= square * width) work[i / slot.columns * slot.row + i % slot.columns * slot.column] = rows[k];
    });
  });
}

// Solves one problem of known sizes in each lane. Everything is inlined, so that the sizes are constants and the
// workspace can stay in registers.
template <class K, class E, bool is_dense>
__attribute__((flatten)) LIBNODES_SMALL bool run_known(const Problem& problem, const Offsets* at) {
  E work[K::known_workspace_size];
  if constexpr (is_dense) load_dense<K>(problem, at, work);
  else K::load(problem, at, work + 0);
  return K::method(problem).run(work + 0) && (K::store(problem, at, work + 0), true);
}

template <class K, bool is_dense>
bool in_known_lanes(const Job& job) {
  using E = typename K::template Element<native::Vector<double>>;
  return for_groups<native::lanes<double>>(job, is_worth_threads(job), [&] {
    return [problem = job.problem](const Offsets* at) { return run_known<K, E, is_dense>(problem, at); };
  });
}

template <class K, int width>
bool in_lanes(const Job& job) {
  using E = typename K::template Element<std::conditional_t<width == 1, double, native::Vector<double>>>;
  return for_groups<width>(job, is_worth_threads(job), [&] {
    return [&, work = workspace<E>(K::method(job.problem).workspace_size())](const Offsets* at) { return K::run(job.problem, at, work.get()); };
  });
}

// Runs a batch of the Kernel K, and returns whether every matrix succeeded. Matrices share a vector, one in each lane,
// unless there is only one or their workspaces would not fit in the cache.
template <class K>
bool decompose(const Job& job) {
  constexpr int width = native::lanes<double>;
  if constexpr (K::is_known) {
    // Vector loads pay only for direct methods. In the iterative methods (those that may fail), loads take little time.
    if constexpr (std::is_same_v<typename K::template Type<0>, double> && K::Method::inputs == 1 && !K::Method::may_fail && K::known_size >= width)
      if (const Operand& a = job.problem.operands[0]; a.column == 1 && a.row == job.problem.columns) return in_known_lanes<K, true>(job);
    return in_known_lanes<K, false>(job);
  } else {
    const bool is_cached = K::method(job.problem).workspace_size() * (1 + K::is_complex) <= 1 << 15;
    return is_cached && job.count() > 1 ? in_lanes<K, width>(job) : in_lanes<K, 1>(job);
  }
}

}  // namespace libnodes::dense
#pragma GCC visibility pop
