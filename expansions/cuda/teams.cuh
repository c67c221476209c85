// How the threads of direct.cuh share out a sum.
#pragma once

#include "device.h"
#include "indexing.cuh"

namespace libnodes::cuda {

constexpr int direct_threads = 256, terms_in_flight = 8;

// The elements of one operand that a step touches.
inline double size_in(const Direct& step, Index Loop::*stride) {
  double product = 1;
  for (const Loops* nest : {&step.loops, &step.sums})
    for (int i = 0; i < nest->count; ++i) product *= nest->at[i].*stride ? nest->at[i].extent : 1;
  return product;
}

// The same sum with the larger input as `a`, and the axes in the order in which that is best read.
inline Direct along_larger_input(Direct step) {
  if (step.b.data && size_in(step, &Loop::b) > size_in(step, &Loop::a)) {
    std::swap(step.a, step.b);
    for (Loops* nest : {&step.loops, &step.sums})
      for (int i = 0; i < nest->count; ++i) std::swap(nest->at[i].a, nest->at[i].b);
  }
  const auto by_stride = [](Loop x, Loop y) { return std::uint64_t(std::abs(x.a)) - 1 < std::uint64_t(std::abs(y.a)) - 1; };
  std::sort(step.sums.at, step.sums.at + step.sums.count, by_stride);
  if (const int fastest = step.loops.fastest(&Loop::a); step.sums.volume() >= 8 && fastest > 0 && by_stride(step.loops[fastest], step.sums[0]))
    std::rotate(step.loops.at, step.loops.at + fastest, step.loops.at + fastest + 1);
  return step.merged();
}

// One axis of the sum is cut into layers. For each point of the first, a thread loads the terms of all at once.
struct Teams {
  int size = 1, spacing = 1;  // The threads of a block that share a sum, and how far apart they are.
  int parts = 1;              // The blocks that share it.
  int axis = 0;
  Index thickness = 1;  // Of a layer.

  Teams() = default;

  // For a step from `along_larger_input`.
  Teams(const Direct& step, int processors) {
    const Index outputs = step.loops.volume(), terms = step.sums.volume(), to_fill = ceil_div(processors * 1024, outputs);
    // Neighbouring threads read neighbouring elements of `a`, and take at least a sector of each line.
    const bool is_across = terms < 8 || (step.loops[0].a && std::abs(step.loops[0].a) < std::abs(step.sums[0].a));
    const int least = is_across ? 1 : power_of_two(ceil_div(terms, 4), warp_threads);
    const int most = direct_threads / (is_across ? power_of_two(outputs, 8) : 1);
    size = std::max(least, power_of_two(std::min(ceil_div(terms, terms_in_flight), to_fill), most));
    spacing = is_across ? direct_threads / size : 1;

    const Index layers = std::min<Index>(terms_in_flight, ceil_div(terms, size));
    const auto points = [&](int i) { return terms / step.sums[i].extent * ceil_div(step.sums[i].extent, layers); };
    axis = std::max(0, step.sums.count - 1);
    for (int i = axis - 1; i >= 0; --i) axis = 3 * points(i) < 2 * points(axis) ? i : axis;
    thickness = ceil_div(step.sums[axis].extent, layers);
    // Few long sums are cut into parts, to fill the GPU and to keep rounding errors small.
    const Index rounds = ceil_div(points(axis), size);
    parts = std::clamp<Index>(std::max(rounds > 4 ? std::min(to_fill / size, rounds) : 1, rounds / 512), 1, 65535);
  }

  // The offset in the output counts along the axis that is cut.
  Loops first_layer(const Loops& sums) const {
    Loops layer;
    for (int i = 0; i < sums.count; ++i) layer.push({i == axis ? thickness : sums[i].extent, i == axis, sums[i].a, sums[i].b});
    return layer;
  }
};

}  // namespace libnodes::cuda
