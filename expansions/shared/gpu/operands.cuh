// Reading and writing operands whose types are chosen at run time, by a branch that all threads take alike.
#pragma once

#include <cmath>

#include "steps.h"

#include "device.h"
#include "indexing.cuh"

namespace libnodes::cuda {

// A number in a kernel's arithmetic. A real number has `im` too, but the compiler removes it as unused. All integers
// are computed as uint64.
template <class Real, bool complex>
struct Number {
  using Part = Real;
  static constexpr int parts = complex ? 2 : 1;

  Real re, im;

  static Number of(const Scalar& x) {
    if constexpr (std::is_integral_v<Real>) return {x.whole, 0};
    else return {Real(x.number.real()), Real(x.number.imag())};
  }

  __device__ Number operator+(Number x) const { return {re + x.re, complex ? im + x.im : 0}; }
  __device__ Number operator*(Number x) const {
    return complex ? Number{re * x.re - im * x.im, re * x.im + im * x.re} : Number{re * x.re, 0};
  }
  __device__ bool equals(Real x) const { return re == x && (!complex || im == 0); }

  __device__ Number from_lane_above(int distance) const {
    return {__shfl_down_sync(~0u, re, distance), complex ? __shfl_down_sync(~0u, im, distance) : 0};
  }

  // Wraps an integer to the range of `type`, which gives the result of arithmetic in that type.
  __device__ Number wrapped(Type type, int bytes) const {
    if constexpr (std::is_integral_v<Real>) {
      if (type == Type::boolean) return {re != 0, 0};
      const int unused = 64 - 8 * bytes;
      return {type < Type::uint8 ? Real(Index(re << unused) >> unused) : re << unused >> unused, 0};
    }
    return *this;
  }

  // Loads from an operand whose type is known to be this number's.
  __device__ static Number load_own(const Operand& x, Index at) {
    return {get<Real>(x, parts * at), complex ? (x.conjugate ? -1 : 1) * get<Real>(x, 2 * at + 1) : 0};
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

// Stores a step's sums in its output, after applying alpha, beta and the epilogue.
template <class N>
struct Result {
  Operand out;
  Type type;
  int bytes;
  N alpha, beta;
  Finish finish;
  Index origin;  // The offset of `out` in the whole result.

  Result() = default;
  explicit Result(const Direct& step)
      : out(step.out), type(step.type), bytes(size_of(type)), alpha(N::of(step.alpha)), beta(N::of(step.beta)), finish(step.finish),
        origin(finish.first ? (static_cast<const char*>(out.data) - static_cast<const char*>(finish.first)) / size_of(out.type) : 0) {}

  __device__ void put(Index at, N total) const {
    if (!alpha.equals(1)) total = alpha * total;
    if (!beta.equals(0)) {
      const N old = N::load(out, at);
      total = total + (beta.equals(1) ? old : beta * old);
    }
    if constexpr (N::parts == 1 && !std::is_integral_v<Real>)
      if (finish.first) total.re = finished(origin + at, total.re);
    total.wrapped(type, bytes).store(out, at);
  }

 private:
  using Real = typename N::Part;

  __device__ Real finished(Index at, Real x) const {
    if (finish.bias.data) x += N::load(finish.bias, (finish.run == 1 ? at : at / finish.run) % finish.length * finish.stride).re;
    if (finish.activation == Activation::gelu) return Real(0.5) * x * (1 + std::tanh(Real(gelu_scale) * (x + Real(gelu_cubic) * x * x * x)));
    return finish.activation == Activation::relu && x < 0 ? 0 : x;  // NaN stays.
  }
};

}  // namespace libnodes::cuda
