// Contracts two tensors of any strides and types, with the fastest of three kernels: tiled, in teams, or in fragments.
#pragma once

#include "contraction/choice.cuh"
#include "contraction/steps.cuh"

namespace libnodes::cuda {
namespace contraction {

template <class Value>
void launch(const Direct& step, const TiledPlan& plan, const Queue& queue) {
  const TiledWork<Value> work{{step.out, step.a, step.b},
                         {is_stored_plainly<Value>(step), is_plain<Value>(step.a, step.type),
                          is_plain<Value>(step.b, step.type)},
                         Result<NumberOf<Value>>(step), step.loops.volume(), plan};
  auto kernel = plan.side == 1 ? contract_tiled<Value, 1> : plan.side == 2 ? contract_tiled<Value, 2> : contract_tiled<Value, 4>;
  if constexpr (std::is_same_v<Value, double> && warp_threads == 32)
    if (plan.on_matrix_units) kernel = contract_tiled<Value, 4, true>;
  const int bytes = 2 * plan.stage * sizeof(Value);
  int resident = 1;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, plan.threads, bytes), "sizing a product");
  const int blocks = plan.parts > 1 ? plan.tiles * plan.parts : lesser(plan.tiles, std::max(resident, 1) * queue.device.processors);
  queue.launch<Start::early>(kernel, blocks, work, plan.threads, bytes);
}

template <class Value>
void run_tiled(const Direct& step, const TiledPlan& plan, const Queue& queue) {
  if (plan.parts == 1) launch<Value>(step, plan, queue);
  else run_in_parts<Value>(step, plan.parts, queue, [&](const Direct& part) { launch<Value>(part, plan, queue); });
}

}  // namespace contraction

// Runs a step, or returns false without doing anything if the general kernel of direct.cuh must run it.
template <class Value>
bool contract(const Direct& given, const Queue& queue) {
  using namespace contraction;
  const Direct step = normalised(given);
  if (step.loops.volume() == 0 || step.sums.volume() == 0 || step.loops.count + step.sums.count > most_loops) return false;
  const int processors = queue.device.processors;
  const bool may_use_teams = suits_teams<Value>(step);
  const Choice& choice = kept_plan(step, {Index(step.type), may_use_teams}, [&] { return quickest_kernel(step, sizeof(Value), processors, may_use_teams); });
  if (const TiledPlan* plan = std::get_if<TiledPlan>(&choice)) run_tiled<Value>(step, *plan, queue);
  else if (std::holds_alternative<InTeams>(choice)) run_in_teams<Value>(step, queue);
  else if constexpr (std::is_same_v<Value, double> && warp_threads == 32) run_in_fragments<Value>(with_more_rows(step), std::get<Fragments>(choice), queue);
  return true;
}

}  // namespace libnodes::cuda
