// The slow loads and stores of a product's kernel, which convert types and apply coefficients and epilogues.
#pragma once

#include "../shared/gpu/operands.cuh"
#include "numbers.cuh"

namespace libnodes::cuda {

template <class Value>
using NumberOf = std::conditional_t<std::is_integral_v<Value>, Number<std::uint64_t, false>,
                 std::conditional_t<has_parts<Value>, Number<std::conditional_t<sizeof(Value) == 8, float, double>, true>,
                                    Number<std::conditional_t<sizeof(Value) == 4, float, double>, false>>>;

// Whether an operand can be moved bit for bit as a `Value`, in a step whose arithmetic has the type `type`.
template <class Value>
bool is_plain(const Operand& x, Type type) {
  return x.type == type && size_of(type) == sizeof(Value) && !x.conjugate && reinterpret_cast<std::uintptr_t>(x.data) % sizeof(Value) == 0;
}

// Whether the sums go into the output as they are.
template <class Value>
bool is_stored_plainly(const Direct& step) {
  return is_plain<Value>(step.out, step.type) && step.is_plain();
}

template <class Value>
__device__ __noinline__ Value load_converted(const Operand& operand, Index at) {
  const auto number = NumberOf<Value>::load(operand, at);
  if constexpr (has_parts<Value>) return {number.re, number.im};
  else return number.re;
}

template <class Value>
__device__ __noinline__ void put_converted(const Result<NumberOf<Value>>& result, Index at, Value total) {
  if constexpr (has_parts<Value>) result.put(at, {total.re, total.im});
  else result.put(at, {total, 0});
}

}  // namespace libnodes::cuda
