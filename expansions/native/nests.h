// Helpers for run-time loop nests, and the number of threads that may share them.
#pragma once

#include <algorithm>

#include "vectors.h"

#pragma GCC visibility push(hidden)
namespace libnodes::native {

using host::share;

// Selects one operand's stride in a Loop.
using Stride = Index Loop::*;

// Returns the number of threads that a kernel may use at this point.
inline Index threads() { return parallel_depth() > 0 ? 1 : omp_get_max_threads(); }

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

// Sorts the loops by one operand's strides, and merges them. Loops with a zero stride come last.
__attribute__((noinline)) inline Loops ordered(Loops loops, Stride stride) {
  const auto key = [=](const Loop& loop) { return std::uint64_t(std::abs(loop.*stride)) - 1; };
  for (int i = 1; i < loops.count; ++i)
    for (int j = i; j > 0 && key(loops.at[j]) < key(loops.at[j - 1]); --j) std::swap(loops.at[j], loops.at[j - 1]);
  return merged(loops);
}

inline Loops joined(Loops inner, const Loops& outer) {
  for (int i = 0; i < outer.count; ++i) inner.push(outer.at[i]);
  return inner;
}

// Counts the distinct elements of one operand that a nest visits.
inline Index reach(const Loops& loops, Stride stride) {
  Index product = 1;
  for (int i = 0; i < loops.count; ++i) product *= loops.at[i].*stride ? loops.at[i].extent : 1;
  return product;
}

// Calls body(offsets, position, length) for the runs along the innermost loop that cover positions [first, last). A run
// has at most `longest` points. It stops if the body returns false.
template <class Body>
LIBNODES_INLINE void for_runs(const Loops& loops, Index first, Index last, Index longest, Body body) {
  if (first >= last) return;
  const Loop run = loops[0];
  const Loops rest = loops.without(0);
  Index done = first ? first % run.extent : 0;
  for (Cursor at(rest, first ? first / run.extent : 0); first < last;) {
    const Index length = std::min({longest, run.extent - done, last - first});
    if (!body(Loop{1, at.out + done * run.out, at.a + done * run.a, at.b + done * run.b}, first, length)) return;
    first += length, done += length;
    if (done == run.extent) done = 0, at.next();
  }
}

}  // namespace libnodes::native
#pragma GCC visibility pop
