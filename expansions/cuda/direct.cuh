// Conversions, elementwise products and sums. The operands' types are chosen at run time, by a branch that all
// threads take alike, so four kernels serve every mix of types.
#pragma once

#include "device.h"
#include "indexing.cuh"

namespace libnodes::cuda {

// A real number has `im` too, but no code that would keep it alive.
template <class Real, bool complex>
struct Number {
  Real re, im;

  __device__ Number operator+(Number x) const { return {re + x.re, complex ? im + x.im : 0}; }
  __device__ Number operator*(Number x) const {
    return complex ? Number{re * x.re - im * x.im, re * x.im + im * x.re} : Number{re * x.re, 0};
  }
  __device__ bool equals(Real x) const { return re == x && (!complex || im == 0); }

  __device__ Number from_lane_above(int distance) const {
    return {__shfl_down_sync(~0u, re, distance), complex ? __shfl_down_sync(~0u, im, distance) : 0};
  }

  template <class T>
  __device__ static Real get(const Operand& x, Index at) {
    return Real(static_cast<const T*>(x.data)[at]);
  }

  __device__ static Number load(const Operand& x, Index at) {
    const Real sign = x.conjugate ? -1 : 1;
    switch (x.type) {
      case Type::float32: return {get<float>(x, at), 0};
      case Type::float64: return {get<double>(x, at), 0};
      case Type::complex64: return {get<float>(x, 2 * at), sign * get<float>(x, 2 * at + 1)};
      case Type::complex128: return {get<double>(x, 2 * at), sign * get<double>(x, 2 * at + 1)};
      case Type::float16: return {Real(__half2float(static_cast<const __half*>(x.data)[at])), 0};
      case Type::bfloat16: return {Real(__bfloat162float(static_cast<const __nv_bfloat16*>(x.data)[at])), 0};
      case Type::int8: return {get<std::int8_t>(x, at), 0};
      case Type::int16: return {get<std::int16_t>(x, at), 0};
      case Type::int32: return {get<std::int32_t>(x, at), 0};
      case Type::int64: return {get<std::int64_t>(x, at), 0};
      case Type::uint16: return {get<std::uint16_t>(x, at), 0};
      case Type::uint32: return {get<std::uint32_t>(x, at), 0};
      case Type::uint64: return {get<std::uint64_t>(x, at), 0};
      default: return {get<std::uint8_t>(x, at), 0};
    }
  }

  template <class T, class Value>
  __device__ static void put(const Operand& x, Index at, Value value) {
    static_cast<T*>(const_cast<void*>(x.data))[at] = T(value);
  }

  __device__ void store(const Operand& x, Index at) const {
    switch (x.type) {
      case Type::float32: return put<float>(x, at, re);
      case Type::float64: return put<double>(x, at, re);
      case Type::complex64: return put<float>(x, 2 * at, re), put<float>(x, 2 * at + 1, complex ? im : 0);
      case Type::complex128: return put<double>(x, 2 * at, re), put<double>(x, 2 * at + 1, complex ? im : 0);
      case Type::float16: return put<__half>(x, at, float(re));
      case Type::bfloat16: return put<__nv_bfloat16>(x, at, float(re));
      case Type::boolean: return put<bool>(x, at, !equals(0));
      case Type::int8: case Type::uint8: return put<std::uint8_t>(x, at, Index(re));
      case Type::int16: case Type::uint16: return put<std::uint16_t>(x, at, Index(re));
      case Type::int32: case Type::uint32: return put<std::uint32_t>(x, at, Index(re));
      case Type::int64: return put<std::int64_t>(x, at, re);
      default: return put<std::uint64_t>(x, at, re);
    }
  }
};

constexpr int direct_threads = 256;

template <class N, class Int>
struct DirectWork {
  Nest<Int, most_axes> loops, sums;
  Int outputs, terms;
  int lanes;  // The threads that share one output: 1, or a warp.
  N alpha, beta;
  Operand out, a, b;
};

// With more than one block in y, each takes a part of every sum, and `out` has room for all their results.
template <class N, class Int>
__global__ void __launch_bounds__(direct_threads) direct_kernel(const __grid_constant__ DirectWork<N, Int> work) {
  const Index thread = Index(blockIdx.x) * direct_threads + threadIdx.x, output = work.lanes == 1 ? thread : thread / warp_threads;
  if (output >= work.outputs) return;
  const int lane = work.lanes == 1 ? 0 : threadIdx.x % warp_threads;
  const auto at = work.loops[Int(output)];
  N total{-0.0f, -0.0f};  // Adding to minus zero changes nothing, not even a zero's sign.
  for (Int term = blockIdx.y * work.lanes + lane; term < work.terms; term += gridDim.y * work.lanes) {
    const auto point = work.sums[term];
    const N a = N::load(work.a, at.a + point.a);
    total = total + (work.b.data ? a * N::load(work.b, at.b + point.b) : a);
  }
  for (int distance = work.lanes / 2; distance > 0; distance /= 2) total = total + total.from_lane_above(distance);
  if (lane > 0) return;
  const Index target = gridDim.y > 1 ? blockIdx.y * Index(work.outputs) + output : at.out;
  if (work.terms == 0) total = {0, 0};
  else if (!work.alpha.equals(1)) total = work.alpha * total;
  if (!work.beta.equals(0)) {
    const N old = N::load(work.out, target);
    total = total + (work.beta.equals(1) ? old : work.beta * old);
  }
  total.store(work.out, target);
}

template <class Real, bool complex, class Int>
void launch_direct(const Direct& step, int lanes, int parts, cudaStream_t stream) {
  using N = Number<Real, complex>;
  const auto number = [](std::complex<double> x) { return N{Real(x.real()), Real(x.imag())}; };
  const Index outputs = step.loops.volume(), terms = step.a.type == Type::none ? 0 : step.sums.volume();
  const DirectWork<N, Int> work{Nest<Int, most_axes>(step.loops), Nest<Int, most_axes>(step.sums), Int(outputs), Int(terms),
                                lanes, number(step.alpha), number(step.beta), step.out, step.a, step.b};
  const dim3 grid((outputs * lanes + direct_threads - 1) / direct_threads, parts);
  direct_kernel<<<grid, direct_threads, 0, stream>>>(work);
}

inline void direct(const Direct& step, int lanes, int parts, cudaStream_t stream) {
  const auto launch = [&](auto index) {
    using Int = decltype(index);
    switch (step.type) {
      case Type::float32: return launch_direct<float, false, Int>(step, lanes, parts, stream);
      case Type::float64: return launch_direct<double, false, Int>(step, lanes, parts, stream);
      case Type::complex64: return launch_direct<float, true, Int>(step, lanes, parts, stream);
      default: return launch_direct<double, true, Int>(step, lanes, parts, stream);
    }
  };
  if (is_narrow(step.loops, step.sums)) launch(int());
  else launch(Index());
}

}  // namespace libnodes::cuda
