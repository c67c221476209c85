// What the routines for contractions share: the normal form of a step, the cache of plans, and sums that are split into
// parts.
#pragma once

#include <map>

#include "teams.cuh"

namespace libnodes::cuda::contraction {

// Orders the output's loops by their strides, as they will be in scratch memory, and merges loops.
inline Direct normalised(Direct step) {
  std::sort(step.loops.at, step.loops.at + step.loops.count, [](Loop x, Loop y) { return std::abs(x.out) < std::abs(y.out); });
  return step.merged();
}

// Returns the plan from `make`, cached because planning takes longer than most products. `key` must hold everything
// that the plan depends on besides the loops.
template <class Make>
const auto& kept_plan(const Direct& step, std::vector<Index> key, Make make) {
  thread_local std::map<std::vector<Index>, decltype(make())> known;
  key.push_back(step.loops.count);
  for (const Loops* nest : {&step.loops, &step.sums})
    for (int i = 0; i < nest->count; ++i) key.insert(key.end(), {nest->at[i].extent, nest->at[i].out, nest->at[i].a, nest->at[i].b});
  if (const auto found = known.find(key); found != known.end()) return found->second;
  if (known.size() == 1024) known.clear();
  return known.try_emplace(key, make()).first->second;
}

// `launch` writes the parts of each sum to scratch memory. A second kernel adds them in a fixed order, and applies the
// coefficients and the epilogue.
template <class Value, class Launch>
void run_in_parts(const Direct& step, int parts, const Queue& queue, Launch launch) {
  const auto memory = queue.scratch<Value>(parts * step.loops.volume());
  launch(step.into_parts(memory.get()));
  const Direct rest = step.from_parts(memory.get(), parts);
  if (suits_teams<Value>(rest)) run_in_teams<Value>(rest, queue);
  else queue.device.run(rest, queue.stream);
}

}  // namespace libnodes::cuda::contraction
