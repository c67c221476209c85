// Conversions, elementwise products and sums, for every mix of types.
#pragma once

#include "operands.cuh"
#include "teams.cuh"

namespace libnodes::cuda {

constexpr Index most_prefetched = 1 << 20;  // The terms of a step that fetches while it waits for the one before.

template <class N, class Int>
struct DirectWork {
  Int outputs, span;  // The latter counts the points of the first layer: of the sum, or else of the outputs.
  Int length;         // Of the axis of the sum that is cut.
  Offsets<Int> hop;   // From layer to layer.
  int team, spacing;
  bool has_own_types, streams_a, streams_b, is_brief;
  Operand a, b;
  Result<N> result;
  Nest<Int, most_axes> loops, layer;
};

// Loads that need no branch on the type can be under way together.
template <int in_flight, class N, class Int, class Load>
__device__ N add_terms(const DirectWork<N, Int>& work, Offsets<Int> at, Int first, Load load) {
  N total = N::minus_zero();
  for (Int position = first; position < work.span; position += gridDim.y * work.team) {
    auto point = work.layer[position];
#pragma unroll 1
    for (point.a += at.a, point.b += at.b; point.out < work.length;) {
      N a[in_flight], b[in_flight];
      const Int room = work.length - point.out;
#pragma unroll
      for (int i = 0; i < in_flight; ++i)
        if (i * work.hop.out < room) {
          a[i] = load(work.a, point.a + i * work.hop.a, work.streams_a);
          if (work.b.data) b[i] = load(work.b, point.b + i * work.hop.b, work.streams_b);
        }
#pragma unroll
      for (int i = 0; i < in_flight; ++i)
        if (i * work.hop.out < room) total = total + (work.b.data ? a[i] * b[i] : a[i]);
      if (in_flight * work.hop.out >= room) break;
      point.out += in_flight * work.hop.out, point.a += in_flight * work.hop.a, point.b += in_flight * work.hop.b;
    }
  }
  return total;
}

// The first member of each team gets the total. The whole block must call it.
template <class N>
__device__ N add_team(N total, int size, int spacing) {
  const int reach = size * spacing, apart = spacing > warp_threads ? spacing : warp_threads;
  for (int distance = lesser(reach, warp_threads) / 2; distance >= spacing; distance /= 2)
    total = total + total.from_lane_above(distance);
  if (reach <= apart) return total;
  __shared__ N shared[direct_threads];
  shared[threadIdx.x] = total;
  __syncthreads();
  if ((threadIdx.x & (reach - 1)) < spacing)
    for (int other = apart; other < reach; other += apart) total = total + shared[threadIdx.x + other];
  return total;
}

// With more than one block in y, each takes a part of every sum, and `out` has room for all their results.
template <class N, class Int>
__global__ void __launch_bounds__(direct_threads, 4) direct_kernel(const __grid_constant__ DirectWork<N, Int> work) {
  const int team_bits = __ffs(work.team) - 1, member = threadIdx.x >> (__ffs(work.spacing) - 1) & (work.team - 1);
  const int place = work.spacing > 1 ? threadIdx.x & (work.spacing - 1) : threadIdx.x >> team_bits;
  const Int output = Int(blockIdx.x) * (direct_threads >> team_bits) + place;
  const Int first = output < work.outputs ? Int(blockIdx.y * work.team + member) : work.span;
  const auto at = work.loops[lesser<Int>(output, work.outputs - 1)];
  if (work.is_brief && first < work.span) {
    const auto point = work.layer[first];
#pragma unroll 1
    for (Int i = 0; point.out + i * work.hop.out < work.length; ++i) {
      prefetch(N::own(work.a, at.a + point.a + i * work.hop.a));
      if (work.b.data) prefetch(N::own(work.b, at.b + point.b + i * work.hop.b));
    }
  }
  await_earlier_kernels();
  const N mine = work.has_own_types ? add_terms<terms_in_flight / N::parts>(work, at, first, N::load_own)
                                    : add_terms<1>(work, at, first, [](const Operand& x, Index at, bool) { return N::load(x, at); });
  const N total = add_team(mine, work.team, work.spacing);
  if (member == 0 && output < work.outputs)
    work.result.put(gridDim.y > 1 ? blockIdx.y * Index(work.outputs) + output : at.out, work.span ? total : N{0, 0});
}

// Without a sum a thread takes an output in each of several layers, so that it has enough loads under way.
constexpr int outputs_at_once = 4;

template <class N, class Int>
__global__ void __launch_bounds__(direct_threads) elementwise_kernel(const __grid_constant__ DirectWork<N, Int> work) {
  const Int first = Int(blockIdx.x) * direct_threads + threadIdx.x;
  const auto at = work.loops[lesser<Int>(first, work.span - 1)];
  await_earlier_kernels();
  if (first >= work.span) return;
  N a[outputs_at_once], b[outputs_at_once];
#pragma unroll
  for (int i = 0; i < outputs_at_once; ++i)
    if (first + i * work.span < work.outputs) {
      a[i] = N::load_own(work.a, at.a + i * work.hop.a, work.streams_a);
      if (work.b.data) b[i] = N::load_own(work.b, at.b + i * work.hop.b, work.streams_b);
    }
#pragma unroll
  for (int i = 0; i < outputs_at_once; ++i)
    if (first + i * work.span < work.outputs) work.result.put(at.out + i * work.hop.out, work.b.data ? a[i] * b[i] : a[i]);
}

template <class Real, bool complex, class Int>
void launch_direct(const Direct& step, Teams teams, cudaStream_t stream) {
  using N = Number<Real, complex>;
  const auto is_own = [&](Operand x) { return x.type == step.type && size_of(x.type) == N::parts * sizeof(Real); };
  const Index outputs = step.loops.volume(), terms = step.a.type == Type::none ? 0 : step.sums.volume();
  const auto streams = [&](Index Loop::*stride) {
    return size_in(step, stride) == double(outputs) * terms && outputs * terms * Index(sizeof(Real)) >= least_streamed && !getenv("NOCS");
  };
  const bool has_own_types = is_own(step.a) && (is_own(step.b) || !step.b.data);
  const bool is_elementwise = step.sums.count == 0 && step.loops.count > 0 && has_own_types;
  const Loop cut = is_elementwise ? step.loops[step.loops.count - 1] : step.sums[teams.axis];
  const Index thickness = is_elementwise ? ceil_div(cut.extent, outputs_at_once) : teams.thickness;
  const Index span = terms ? (is_elementwise ? outputs : terms) / cut.extent * thickness : 0;
  const Offsets<Int> hop{Int(thickness * (is_elementwise ? cut.out : 1)), Int(thickness * cut.a), Int(thickness * cut.b)};
  const dim3 grid(ceil_div(is_elementwise ? span : outputs * teams.size, direct_threads), teams.parts);
  DirectWork<N, Int> work{Int(outputs), Int(span), Int(cut.extent), hop, teams.size, teams.spacing, has_own_types, streams(&Loop::a),
                          streams(&Loop::b), has_own_types && outputs * terms <= most_prefetched && !getenv("NOPF"), step.a, step.b, Result<N>(step),
                          Nest<Int, most_axes>(step.loops), Nest<Int, most_axes>(terms ? teams.first_layer(step.sums) : Loops())};
  if (terms == 0) work.result.alpha = {1, 0};
  const auto kernel = is_elementwise ? elementwise_kernel<N, Int> : direct_kernel<N, Int>;
  check(launch_kernel(kernel, grid, direct_threads, stream, work, 0, Start::early), "launching a kernel");
}

inline void direct(const Direct& step, Teams teams, cudaStream_t stream) {
  const auto launch = [&](auto index) {
    using Int = decltype(index);
    switch (step.type) {
      case Type::float32: return launch_direct<float, false, Int>(step, teams, stream);
      case Type::float64: return launch_direct<double, false, Int>(step, teams, stream);
      case Type::complex64: return launch_direct<float, true, Int>(step, teams, stream);
      case Type::complex128: return launch_direct<double, true, Int>(step, teams, stream);
      default: return launch_direct<std::uint64_t, false, Int>(step, teams, stream);
    }
  };
  if (is_narrow(step.loops, step.sums)) launch(int());
  else launch(Index());
}

inline void sum(const Direct& given, Device& device, cudaStream_t stream) {
  if (given.sums.volume() == 0) return direct(given, {}, stream);
  const Direct step = along_larger_input(given);
  const Teams teams(step, device.processors);
  if (teams.parts == 1) return direct(step, teams, stream);
  const auto free = [&](void* memory) { device.release(memory, stream); };
  const std::unique_ptr<void, decltype(free)> memory(device.allocate(step.loops.volume() * teams.parts, size_of(step.type), stream), free);
  direct(step.into_parts(memory.get()), teams, stream);
  sum(step.from_parts(memory.get(), teams.parts), device, stream);
}

}  // namespace libnodes::cuda
