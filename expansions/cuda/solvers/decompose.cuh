// Runs the decompositions of dense/ on a GPU, with one thread for each matrix.
#pragma once

#include <optional>

#include "factorise.cuh"

#include "../../shared/dense/operands.h"  // It needs the runtime's header, which hipcc does not include by itself.

namespace libnodes::cuda {

// A copy of a Job that holds its axes by value, as a kernel's parameter must.
struct Problems {
  dense::Problem first;
  dense::Axis axes[Loops::most];
  int rank;

  explicit Problems(const dense::Job& job) : first(job.problem), rank(job.batch.size()) {
    if (rank > Loops::most) throw std::length_error("a batch has more than 64 axes");
    std::copy(job.batch.begin(), job.batch.end(), axes);
  }

  __device__ dense::Offsets operator[](Index position) const { return dense::locate(axes, rank, position); }
};

template <class K>
struct DecomposeWork {
  Problems problems;
  Index first, count;
  typename K::template Element<double>* scratch;
  Index* has_failed;
};

constexpr int threads_with_a_matrix = 64;  // Few, so that a short batch still reaches many multiprocessors.

template <class K>
__global__ void __launch_bounds__(threads_with_a_matrix) decompose_in_threads(const __grid_constant__ DecomposeWork<K> work) {
  using E = typename K::template Element<double>;
  const Index own = Index(blockIdx.x) * threads_with_a_matrix + threadIdx.x;
  if (own >= work.count) return;
  const dense::Offsets at = work.problems[work.first + own];
  bool succeeded;
  if constexpr (K::is_known) {
    E local[K::known_workspace_size];
    succeeded = K::run(work.problems.first, &at, local + 0);
  } else {
    succeeded = K::run(work.problems.first, &at, dense::Interleaved<E>{work.scratch + own, work.count});
  }
  if (!succeeded) *work.has_failed = 1;
}

// A long batch goes through the scratch memory in parts. The host waits only for a method that may fail.
template <class K>
bool decompose(const dense::Job& job, const Queue& queue) {
  using E = typename K::template Element<double>;
  constexpr Index most_bytes = Index(256) << 20;
  const Index count = job.count(), workspace_size = std::max<Index>(K::method(job.problem).workspace_size(), 1);
  if (count == 0) return true;
  const Index part = K::is_known ? count : std::clamp<Index>(most_bytes / Index(sizeof(E)) / workspace_size, 1, count);
  const auto scratch = K::is_known ? nullptr : queue.scratch<E>(part * workspace_size);
  std::optional<FailureFlag> failure;
  if (K::Method::may_fail) failure.emplace();
  for (Index first = 0; first < count; first += part) {
    const DecomposeWork<K> work{Problems(job), first, std::min(part, count - first), scratch.get(), failure ? failure->word() : nullptr};
    queue.launch(decompose_in_threads<K>, ceil_div(work.count, threads_with_a_matrix), work, threads_with_a_matrix);
  }
  return !failure || !failure->is_set(queue);
}

}  // namespace libnodes::cuda
