// The sum over a product of two tensors, of any strides and types.
#pragma once

#include <map>

#include "contraction/kernel.cuh"

namespace libnodes::cuda {
namespace contraction {

// Choosing takes longer than most products run.
inline const Plan& plan_for(const Direct& step, int itemsize, int processors) {
  const bool may_use_warps = has_matrix_units && step.type == Type::float64;
  thread_local std::map<std::vector<Index>, Plan> known;
  std::vector<Index> key{step.loops.count, itemsize, may_use_warps};
  for (const Loops* nest : {&step.loops, &step.sums})
    for (int i = 0; i < nest->count; ++i) key.insert(key.end(), {nest->at[i].extent, nest->at[i].out, nest->at[i].a, nest->at[i].b});
  if (const auto found = known.find(key); found != known.end()) return found->second;
  if (known.size() == 256) known.clear();
  const Box box = choose(Shape(step.loops, step.sums, itemsize), processors, may_use_warps);
  const Loops loops = box.parts > 1 ? step.into_parts(nullptr).loops : step.loops;
  return known.try_emplace(key, Shape(loops, step.sums, itemsize), box).first->second;
}

template <class Value>
void launch(const Direct& step, const Plan& plan, const Queue& queue) {
  const auto is_plain = [&](Operand x) {
    return x.type == step.type && size_of(x.type) == sizeof(Value) && !x.conjugate &&
           reinterpret_cast<std::uintptr_t>(x.data) % sizeof(Value) == 0;
  };
  const Work<Value> work{{step.out, step.a, step.b},
                         {is_plain(step.out) && step.is_plain(), is_plain(step.a), is_plain(step.b)},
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
void run(const Direct& step, const Plan& plan, const Queue& queue) {
  if (plan.parts == 1) return launch<Value>(step, plan, queue);
  const auto memory = queue.scratch<Value>(plan.parts * step.loops.volume());
  launch<Value>(step.into_parts(memory.get()), plan, queue);
  queue.device.run(step.from_parts(memory.get(), plan.parts), queue.stream);
}

}  // namespace contraction

// False, with nothing done, for a step that is better left to plain loops.
template <class Value>
bool contract(const Direct& given, const Queue& queue) {
  Direct sorted(given);  // As the results of parts will lie.
  std::sort(sorted.loops.at, sorted.loops.at + sorted.loops.count, [](Loop x, Loop y) { return std::abs(x.out) < std::abs(y.out); });
  const Direct step = sorted.merged();
  if (step.loops.volume() == 0 || step.sums.volume() == 0 || step.loops.count + step.sums.count > contraction::most_loops) return false;
  contraction::run<Value>(step, contraction::plan_for(step, sizeof(Value), queue.device.processors), queue);
  return true;
}

}  // namespace libnodes::cuda
