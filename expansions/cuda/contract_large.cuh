// A large contraction of two tensors of one type, of any strides, on NVIDIA's matrix units.
#pragma once

#include <optional>

#include "contraction/pipelined.cuh"
#include "contraction/pipelined_cost.h"
#include "contraction/steps.cuh"

namespace libnodes::cuda {
namespace contraction {

// `MatrixUnits` in libnodes/planning/cost.py expects these two limits.
constexpr int shortest_side = 6;
constexpr double least_cycles = 8000;  // Shorter work is left to the other kernels, which start sooner.
constexpr double start_of_others = 16000;  // Their start-up in cycles, including the launch as `PipelineCosts` does.

// Estimates the cycles that the kernels of `contract` take after their start-up. They convert half types one element at
// a time.
inline double cycles_of_others(const Direct& step, int processors) {
  const double bytes = (size_in(step, &Loop::a) + size_in(step, &Loop::b) + step.loops.volume()) * size_of(step.a.type);
  const double products = double(step.loops.volume()) * step.sums.volume() * (step.type >= Type::complex64 ? 4 : 1);
  return (step.a.type == step.type ? bytes / 11.5 + products / 31 : bytes / 2.7 + products / 12) / processors;
}

inline bool has_long_sides(const Direct& step) {
  Index size[4] = {1, 1, 1, step.sums.volume()};
  for (int i = 0; i < step.loops.count; ++i)
    if (const Loop loop = step.loops[i]; loop.a || loop.b) size[role_of(loop)] *= loop.extent;
  return std::min({size[row], size[column], size[term]}) >= shortest_side;
}

// Whether the results must pass through scratch memory. The pipelined kernel stores only its inputs' type and has no
// epilogue, so the kernel that adds partial sums converts them and applies the epilogue.
template <class Element>
bool needs_scratch(const Direct& step) {
  return !is_plain<Element>(step.out, step.a.type) || step.finish.first;
}

// Returns nothing if no configuration takes fewer cycles than `limit`.
template <class Element>
std::optional<PipelinedPlan> plan_pipeline(const Direct& step, const Gpu& gpu, double limit) {
  constexpr auto all = warp_tiles<Element>();
  const Variants variants{{all.begin(), all.end()}, sizeof(Widened<Element>), is_half<Element> ? 0.52 : has_parts<Element> ? 4 : 1};
  const PipelineSearch search(step, needs_scratch<Element>(step), variants, gpu);
  if (!(search.least < limit)) return {};
  Pipeline pipeline = search.best;
  const Problem problem(step, pipeline.swaps, needs_scratch<Element>(step) || pipeline.parts > 1);
  for (; pipeline.stages >= 2; --pipeline.stages)  // The padding may have taken more room than the search allowed.
    if (const PipelinedPlan plan(problem, pipeline, all[pipeline.warp_tile], gpu); plan.blocks) return plan;
  return {};
}

template <class Element>
void run_pipelined(const Direct& step, const PipelinedPlan& plan, const Queue& queue) {
  const auto launch = [&](const Direct& part) { launch_pipelined<Element>(part, plan, queue); };
  if (plan.parts > 1 || needs_scratch<Element>(step)) run_in_parts<Accumulator<Element>>(step, plan.parts, queue, launch);
  else launch(step);
}

}  // namespace contraction

// Runs a step, or returns false without doing anything if `contract` suits the step better.
template <class Element>
bool contract_large(const Direct& given, const Queue& queue) {
  using namespace contraction;
  const auto suits = [](const Operand& x) { return is_plain<Element>({x.data, x.type}, type_of_element<Element>()); };
  const double others = cycles_of_others(given, queue.device.processors);
  if (others < least_cycles || given.type != type_of_element<Accumulator<Element>>() || !suits(given.a) || !suits(given.b)) return false;
  const Direct step = normalised(given);
  if (step.loops.volume() == 0 || !has_long_sides(step) || step.loops.count + step.sums.count > most_loops) return false;
  const Gpu gpu = current_gpu(queue.device.processors);
  const auto& plan = kept_plan(step, {gpu.processors, gpu.shared_bytes, needs_scratch<Element>(step), alignment_of(step.out), alignment_of(step.a), alignment_of(step.b)},
                               [&] { return plan_pipeline<Element>(step, gpu, start_of_others + 1.1 * others); });
  if (plan) run_pipelined<Element>(step, *plan, queue);
  return plan.has_value();
}

}  // namespace libnodes::cuda
