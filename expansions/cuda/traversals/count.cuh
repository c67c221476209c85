// count_nonzero for a result that the host needs at once. Each block writes its count straight to pinned host memory,
// which saves a second launch and a copy.
#pragma once

#include <chrono>

#include "../pinned_memory.cuh"
#include "reduce.cuh"

namespace libnodes::cuda {

template <class In, int n>
Index count_in_packs(const In* source, const Axes& steps, const Queue& queue) {
  using Work = ReduceWork<CountNonzero<Index>, In, n, false>;
  const PinnedWords pinned;
  const Index rounds = ceil_div(steps.size, block_threads * Work::in_flight * Work::pack_steps);
  Work work{source, {1, 0}, steps, {nullptr, {1, 0}, 0}, pinned.words, block_threads};
  work.rounds = ceil_div(rounds, blocks_to_fill);
  const Index parts = ceil_div(rounds, work.rounds);
  std::fill_n(pinned.words, parts, -1);
  queue.launch<Start::early>(reduce_parts<CountNonzero<Index>, In, n, false>, parts, work);
  // Poll, since the counts arrive microseconds before the stream completes. After a long wait, let the driver wait and
  // report any failure.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(100);
  Index total = 0;
  for (const volatile Index* share = pinned.words; share < pinned.words + parts; total += *share++)
    while (*share < 0)
      if (std::chrono::steady_clock::now() > deadline) check(cudaStreamSynchronize(queue.stream), "counting");
  return total;
}

// Counts the nonzero elements into a host scalar. The host cannot wait for a stream that is being captured, so the
// count for a run-time check is then zero.
template <class In, bool is_check = false>
void count(const Traversal& t, const Queue& queue) {
  const auto* source = static_cast<const In*>(t.source);
  const Axes steps(t.inner, &Loop::a);
  const auto in_packs = holds_packs(source, steps, {1, 0}, widest<In>) ? count_in_packs<In, widest<In>> : count_in_packs<In, 0>;
  *static_cast<Index*>(t.out) = steps.size && !(is_check && is_captured(queue.stream)) ? in_packs(source, steps, queue) : 0;
}

}  // namespace libnodes::cuda
