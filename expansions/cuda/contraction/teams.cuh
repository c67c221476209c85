// In the teams kernel, a team of threads adds up each result's terms straight from global memory. That is fastest when
// elements are hardly reused, as in dot products, and for a small product, which is bound by latency.
#pragma once

#include "../converting.cuh"
#include "shape.h"

namespace libnodes::cuda::contraction {

constexpr int terms_in_flight = 8, most_of_a_nest = 8;

// Returns an equivalent step with the larger input as `a`, and the axes in the best order for reading it.
inline Direct along_larger_input(const Direct& given) {
  Direct step = given.b.data && size_in(given, &Loop::b) > size_in(given, &Loop::a) ? swapped(given) : given;
  const auto by_stride = [](Loop x, Loop y) { return std::uint64_t(std::abs(x.a)) - 1 < std::uint64_t(std::abs(y.a)) - 1; };
  std::sort(step.sums.at, step.sums.at + step.sums.count, by_stride);
  if (const int fastest = step.loops.fastest(&Loop::a); step.sums.volume() >= 8 && fastest > 0 && by_stride(step.loops[fastest], step.sums[0]))
    std::rotate(step.loops.at, step.loops.at + fastest, step.loops.at + fastest + 1);
  return step.merged();
}

// How threads and blocks share a sum. One summed axis is cut into at most `terms_in_flight` layers. For each point of
// the first layer, a thread loads the corresponding terms of all layers at once.
struct Teams {
  int size = 1, spacing = 1;  // The threads of a block that share a sum, and how far apart they are.
  int parts = 1;              // The blocks that share a sum.
  int axis = 0;
  Index thickness = 1;  // The extent of a layer along `axis`.

  Teams() = default;

  // The step must come from `along_larger_input`.
  Teams(const Direct& step, int processors) {
    const Index outputs = step.loops.volume(), terms = step.sums.volume(), to_fill = ceil_div(processors * 1024, outputs);
    // Neighbouring threads read neighbouring elements of `a`, and take at least a sector of each line.
    const bool is_across = terms < 8 || (step.loops[0].a && std::abs(step.loops[0].a) < std::abs(step.sums[0].a));
    const int least = is_across ? 1 : power_of_two(ceil_div(terms, terms_in_flight), warp_threads);
    const int most = block_threads / (is_across ? power_of_two(outputs, 8) : 1);
    size = std::max(least, power_of_two(std::min(ceil_div(terms, terms_in_flight), to_fill), most));
    spacing = is_across ? block_threads / size : 1;

    const Index layers = std::min<Index>(terms_in_flight, ceil_div(terms, size));
    const auto points = [&](int i) { return terms / step.sums[i].extent * ceil_div(step.sums[i].extent, layers); };
    axis = std::max(0, step.sums.count - 1);
    for (int i = axis - 1; i >= 0; --i) axis = 3 * points(i) < 2 * points(axis) ? i : axis;
    thickness = ceil_div(step.sums[axis].extent, layers);
    // Few long sums are cut into parts, to fill the GPU and to keep rounding errors small.
    const Index rounds = ceil_div(points(axis), size);
    parts = std::clamp<Index>(std::max(rounds > 4 ? std::min(to_fill / size, rounds) : 1, rounds / 512), 1, std::min<Index>(65535, INT_MAX / outputs));
  }

  // Returns the loops over the first layer. Their `out` offset is the index along the axis that is cut.
  Loops first_layer(const Loops& sums) const {
    Loops layer;
    for (int i = 0; i < sums.count; ++i) layer.push({i == axis ? thickness : sums[i].extent, i == axis, sums[i].a, sums[i].b});
    return layer;
  }
};

template <class Value>
struct TeamWork {
  const Value *a, *b;
  int outputs, span;  // `span` counts the points of the first layer.
  int length;         // The extent of the axis that is cut.
  Offsets<int> step;  // The strides from layer to layer.
  int size_bits, spacing_bits;
  bool is_plain;
  Result<NumberOf<Value>> result;
  Nest<int, most_of_a_nest> layer, loops;
};

// If the grid has several blocks in y, each computes a part of every sum, and the output has room for all the parts.
template <class Value, bool has_b, bool streams>
__global__ void __launch_bounds__(block_threads) contract_in_teams(const __grid_constant__ TeamWork<Value> work) {
  constexpr int in_flight = lesser<int>(terms_in_flight, 64 / sizeof(Value));
  const int size = 1 << work.size_bits, spacing = 1 << work.spacing_bits, member = threadIdx.x >> work.spacing_bits & (size - 1);
  const int place = spacing > 1 ? threadIdx.x & (spacing - 1) : threadIdx.x >> work.size_bits;
  const int output = blockIdx.x * (block_threads >> work.size_bits) + place;
  const auto at = work.loops[lesser(output, work.outputs - 1)], step = work.step;
  int position = blockIdx.y * size + member;
  auto point = work.layer[position];
  await_earlier_kernels();

  Value total{};
#pragma unroll 1
  for (; position < work.span; point = work.layer[position += gridDim.y * size]) {
    const Value *const left = work.a + (at.a + point.a), *const right = work.b + (at.b + point.b);
    const int room = work.length - point.out;
#pragma unroll
    for (int first = 0; first < terms_in_flight; first += in_flight) {
      Value x[in_flight] = {}, y[in_flight] = {};
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        const int layer = first + i;
        if (layer * step.out < room) x[i] = load(left + layer * step.a, streams);
        if (has_b && layer * step.out < room) y[i] = right[layer * step.b];
      }
#pragma unroll
      for (int i = 0; i < in_flight; ++i) total = has_b ? multiply_add(x[i], y[i], total) : add(total, x[i]);
    }
  }

  const int reach = size * spacing, apart = spacing > warp_threads ? spacing : warp_threads;
#pragma unroll 1
  for (int distance = spacing; distance < lesser(reach, warp_threads); distance *= 2) total = add(total, from_lane(total, threadIdx.x ^ distance));
  if (reach > apart) {
    __shared__ Value shared[block_threads];
    shared[threadIdx.x] = total;
    __syncthreads();
#pragma unroll
    for (int other = 1; other < block_threads / warp_threads; ++other)
      if (member == 0 && other * apart < reach) total = add(total, shared[threadIdx.x + other * apart]);
  }
  if (member > 0 || output >= work.outputs) return;
  const int offset = gridDim.y > 1 ? blockIdx.y * work.outputs + output : at.out;
  if (work.is_plain) static_cast<Value*>(const_cast<void*>(work.result.out.data))[offset] = total;
  else put_converted(work.result, offset, total);
}

// Whether the teams kernel can run a step, which need not have a `b`.
template <class Value>
bool suits_teams(const Direct& step) {
  return is_plain<Value>(step.a, step.type) && (!step.b.data || is_plain<Value>(step.b, step.type)) &&
         std::max(step.loops.count, step.sums.count) <= most_of_a_nest && is_narrow(step.loops, step.sums, terms_in_flight);
}

template <class Value>
void run_in_teams(const Direct& given, const Queue& queue) {
  const Direct whole = along_larger_input(given);
  const Teams teams(whole, queue.device.processors);
  const Index outputs = whole.loops.volume();
  const Scratch<Value> memory = teams.parts > 1 ? queue.scratch<Value>(teams.parts * outputs) : nullptr;
  const Direct step = memory ? whole.into_parts(memory.get()) : whole;
  const Loops layer = teams.first_layer(step.sums);
  const Loop cut = step.sums[teams.axis];
  const int thickness = teams.thickness;
  const TeamWork<Value> work{static_cast<const Value*>(step.a.data), static_cast<const Value*>(step.b.data), int(outputs), int(layer.volume()),
                             int(cut.extent), {thickness, int(thickness * cut.a), int(thickness * cut.b)}, __builtin_ctz(teams.size),
                             __builtin_ctz(teams.spacing), is_stored_plainly<Value>(step), Result<NumberOf<Value>>(step),
                             Nest<int, most_of_a_nest>(layer), Nest<int, most_of_a_nest>(step.loops)};
  const double read = size_in(step, &Loop::a);
  const bool streams = read == double(outputs) * step.sums.volume() && read * sizeof(Value) >= least_streamed;
  const auto kernel = !step.b.data ? contract_in_teams<Value, false, false>
                      : streams    ? contract_in_teams<Value, true, true>
                                   : contract_in_teams<Value, true, false>;
  const dim3 grid(ceil_div(outputs * teams.size, block_threads), teams.parts);
  check(launch_kernel(kernel, grid, block_threads, queue.stream, work, 0, Start::early), "launching a kernel");
  if (memory) run_in_teams<Value>(whole.from_parts(memory.get(), teams.parts), queue);
}

}  // namespace libnodes::cuda::contraction
