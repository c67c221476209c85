// The sum over a product of two tensors, of any strides and types.
#pragma once

#include <map>

#include "contraction/ways.cuh"

namespace libnodes::cuda {
namespace contraction {

// Choosing takes longer than most products run.
inline const Way& way_for(const Direct& step, int itemsize, int processors, bool may_use_teams) {
  thread_local std::map<std::vector<Index>, Way> known;
  std::vector<Index> key{step.loops.count, itemsize, Index(step.type), may_use_teams};
  for (const Loops* nest : {&step.loops, &step.sums})
    for (int i = 0; i < nest->count; ++i) key.insert(key.end(), {nest->at[i].extent, nest->at[i].out, nest->at[i].a, nest->at[i].b});
  if (const auto found = known.find(key); found != known.end()) return found->second;
  if (known.size() == 256) known.clear();
  return known.try_emplace(key, quickest_way(step, itemsize, processors, may_use_teams)).first->second;
}

template <class Value>
void launch(const Direct& step, const Plan& plan, const Queue& queue) {
  const Work<Value> work{{step.out, step.a, step.b},
                         {is_stored_plainly<Value>(step), is_plain<Value>(step.a, step.type),
                          is_plain<Value>(step.b, step.type)},
                         Result<NumberOf<Value>>(step), step.loops.volume(), plan};
  auto kernel = plan.side == 1 ? contract_boxes<Value, 1> : plan.side == 2 ? contract_boxes<Value, 2> : contract_boxes<Value, 4>;
  if constexpr (std::is_same_v<Value, double> && warp_threads == 32)
    if (plan.by_warps) kernel = contract_boxes<Value, 4, true>;
  const int bytes = 2 * plan.stage * sizeof(Value);
  int resident = 1;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, plan.threads, bytes), "sizing a product");
  const int blocks = plan.parts > 1 ? plan.tiles * plan.parts : lesser(plan.tiles, std::max(resident, 1) * queue.device.processors);
  queue.launch<Start::early>(kernel, blocks, work, plan.threads, bytes);
}

template <class Value>
void run_in_boxes(const Direct& step, const Plan& plan, const Queue& queue) {
  if (plan.parts == 1) return launch<Value>(step, plan, queue);
  const auto memory = queue.scratch<Value>(plan.parts * step.loops.volume());
  launch<Value>(step.into_parts(memory.get()), plan, queue);
  const Direct rest = step.from_parts(memory.get(), plan.parts);
  if (suits_teams<Value>(rest)) run_in_teams<Value>(rest, queue);
  else queue.device.run(rest, queue.stream);
}

}  // namespace contraction

// False, with nothing done, for a step that is better left to plain loops.
template <class Value>
bool contract(const Direct& given, const Queue& queue) {
  using namespace contraction;
  Direct sorted(given);  // As the results of parts will lie.
  std::sort(sorted.loops.at, sorted.loops.at + sorted.loops.count, [](Loop x, Loop y) { return std::abs(x.out) < std::abs(y.out); });
  const Direct step = sorted.merged();
  if (step.loops.volume() == 0 || step.sums.volume() == 0 || step.loops.count + step.sums.count > most_loops) return false;
  const Way& way = way_for(step, sizeof(Value), queue.device.processors, suits_teams<Value>(step));
  if (const Plan* plan = std::get_if<Plan>(&way)) run_in_boxes<Value>(step, *plan, queue);
  else if (std::holds_alternative<InTeams>(way)) run_in_teams<Value>(step, queue);
  else if constexpr (std::is_same_v<Value, double> && warp_threads == 32) run_in_fragments<Value>(upright(step), std::get<Fragments>(way), queue);
  return true;
}

}  // namespace libnodes::cuda
