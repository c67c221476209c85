// The general kernels for a Direct step: conversions, elementwise products and sums, for every mix of types.
#pragma once

#include "operands.cuh"

namespace libnodes::cuda {

constexpr int direct_threads = 256;

template <class N, class Int>
struct DirectWork {
  Nest<Int, most_axes> loops, sums;
  Int outputs, terms;
  int lanes;  // The threads that share one output: 1, or a warp.
  bool has_own_types;  // Whether the inputs have the type of the arithmetic, and so need no conversion.
  Operand a, b;
  Result<N> result;
  Int span = 0;        // For `elementwise_kernel`: the positions between a thread's outputs,
  Offsets<Int> hop{};  // and the same distance in each operand.
};

// Returns the sum of the terms `first`, `first + stride` and so on. It overlaps `in_flight` loads, which is possible
// only if `load` does not branch on the type.
template <int in_flight, class N, class Int, class Load>
__device__ N add_terms(const DirectWork<N, Int>& work, Offsets<Int> at, Int first, Int stride, Load load) {
  const N zero{typename N::Part(-0.0f), typename N::Part(-0.0f)};  // Adding minus zero keeps even a zero's sign.
  N total = zero;
  for (; first < work.terms; first += in_flight * stride) {
    N a[in_flight], b[in_flight];
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      const auto point = work.sums[first + i * stride < work.terms ? first + i * stride : first];
      a[i] = load(work.a, at.a + point.a);
      if (work.b.data) b[i] = load(work.b, at.b + point.b);
    }
#pragma unroll
    for (int i = 0; i < in_flight; ++i)
      if (first + i * stride < work.terms) total = total + (work.b.data ? a[i] * b[i] : a[i]);
  }
  return total;
}

// Computes each output with one thread or one warp. If the grid has several blocks in y, each computes a part of every
// sum, and `out` has room for all the parts.
template <class N, class Int>
__global__ void __launch_bounds__(direct_threads) direct_kernel(const __grid_constant__ DirectWork<N, Int> work) {
  const Index thread = Index(blockIdx.x) * direct_threads + threadIdx.x, output = work.lanes == 1 ? thread : thread / warp_threads;
  await_earlier_kernels();
  if (output >= work.outputs) return;
  const int lane = work.lanes == 1 ? 0 : threadIdx.x % warp_threads;
  const auto at = work.loops[Int(output)];
  const Int first = blockIdx.y * work.lanes + lane, stride = gridDim.y * work.lanes;
  N total = work.has_own_types && work.terms > stride
                ? add_terms<4>(work, at, first, stride, [](const Operand& x, Index at) { return N::load_own(x, at); })
                : add_terms<1>(work, at, first, stride, [](const Operand& x, Index at) { return N::load(x, at); });
  for (int distance = work.lanes / 2; distance > 0; distance /= 2) total = total + total.from_lane_above(distance);
  if (lane == 0) work.result.put(gridDim.y > 1 ? blockIdx.y * Index(work.outputs) + output : at.out, work.terms ? total : N{0, 0});
}

// Without a sum a thread takes several outputs, `span` positions apart, so that it has enough loads in flight.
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
      a[i] = N::load_own(work.a, at.a + i * work.hop.a);
      if (work.b.data) b[i] = N::load_own(work.b, at.b + i * work.hop.b);
    }
#pragma unroll
  for (int i = 0; i < outputs_at_once; ++i)
    if (first + i * work.span < work.outputs) work.result.put(at.out + i * work.hop.out, work.b.data ? a[i] * b[i] : a[i]);
}

template <class Real, bool complex, class Int>
void launch_direct(const Direct& step, int lanes, int parts, cudaStream_t stream) {
  using N = Number<Real, complex>;
  const auto is_own = [&](Operand x) { return x.type == step.type && size_of(x.type) == N::parts * sizeof(Real); };
  const Index outputs = step.loops.volume(), terms = step.a.type == Type::none ? 0 : step.sums.volume();
  DirectWork<N, Int> work{Nest<Int, most_axes>(step.loops), Nest<Int, most_axes>(step.sums), Int(outputs), Int(terms), lanes,
                          is_own(step.a) && (is_own(step.b) || !step.b.data), step.a, step.b, Result<N>(step)};
  if (terms == 0) work.result.alpha = {1, 0};
  if (step.sums.count == 0 && step.loops.count > 0 && work.has_own_types) {
    const Loop slowest = step.loops[step.loops.count - 1];
    const Index hop = (slowest.extent + outputs_at_once - 1) / outputs_at_once;
    work.span = outputs / slowest.extent * hop, work.hop = {Int(hop * slowest.out), Int(hop * slowest.a), Int(hop * slowest.b)};
  }
  const dim3 grid(((work.span ? work.span : outputs * lanes) + direct_threads - 1) / direct_threads, parts);
  const auto kernel = work.span ? elementwise_kernel<N, Int> : direct_kernel<N, Int>;
  check(launch_kernel(kernel, grid, direct_threads, stream, work, 0, Start::early), "launching a kernel");
}

// Launches the kernel for a step. Without `Real` it dispatches on the step's type, and so instantiates the kernels for
// every type.
template <class Real = void, bool complex = false>
void direct(const Direct& step, int lanes, int parts, cudaStream_t stream) {
  if constexpr (!std::is_void_v<Real>) {
    if (is_narrow(step.loops, step.sums)) launch_direct<Real, complex, int>(step, lanes, parts, stream);
    else launch_direct<Real, complex, Index>(step, lanes, parts, stream);
  } else switch (step.type) {
    case Type::float32: return direct<float>(step, lanes, parts, stream);
    case Type::float64: return direct<double>(step, lanes, parts, stream);
    case Type::complex64: return direct<float, true>(step, lanes, parts, stream);
    case Type::complex128: return direct<double, true>(step, lanes, parts, stream);
    default: return direct<std::uint64_t>(step, lanes, parts, stream);
  }
}

}  // namespace libnodes::cuda
