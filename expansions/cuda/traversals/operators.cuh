// What scans and reductions compute. An operator lifts each element to a `Value`, combines values associatively, and
// finishes a value as a `Result`.
#pragma once

#include "../numbers.cuh"

namespace libnodes::cuda {

template <class Out, class Kept = Accumulator<Out>>
struct Converting {
  using Result = Out;
  using Value = Kept;

  template <class In>
  __host__ __device__ static Value lift(In x, Index /*position*/) {
    return convert<Value>(convert<Result>(x));
  }
  __host__ __device__ static Result finish(Value x, Index /*length*/) { return convert<Result>(x); }
};

template <class Out, class Value = Accumulator<Out>>
struct Sum : Converting<Out, Value> {
  __host__ __device__ static Value identity() { return convert<Value>(0); }
  __host__ __device__ static Value combine(Value a, Value b) { return add(a, b); }
};

template <class Out, class Value = Accumulator<Out>>
struct Prod : Converting<Out, Value> {
  __host__ __device__ static Value identity() { return convert<Value>(1); }
  __host__ __device__ static Value combine(Value a, Value b) { return multiply(a, b); }
};

template <class Out, class Value = std::conditional_t<std::is_integral_v<Out>, double, Accumulator<Out>>>
struct Mean : Sum<Out, Value> {
  __host__ __device__ static Out finish(Value x, Index length) {
    if constexpr (has_parts<Value>) return convert<Out>(complex128{x.re / double(length), x.im / double(length)});
    else return convert<Out>(x / double(length));
  }
};

template <class Out>
struct CountNonzero : Sum<Out, Index> {
  template <class In>
  __host__ __device__ static Index lift(In x, Index) {
    return convert<bool>(x);
  }
};

template <class Out, bool greatest>
struct Extreme : Converting<Out> {
  using Value = Accumulator<Out>;

  __host__ __device__ static Value identity() {
    if constexpr (has_parts<Value>) {
      const auto far = Extreme<decltype(Value::re), greatest>::identity();
      return {far, far};
    } else {
      return greatest ? lowest<Value> : highest<Value>;
    }
  }
  // A NaN beats every number, and nothing beats it.
  __host__ __device__ static bool beats(Value a, Value b) {
    if constexpr (std::is_floating_point_v<Value>) return !is_nan(b) & !(greatest ? a <= b : a >= b);
    else return !is_nan(b) && (is_nan(a) || (greatest ? is_below(b, a) : is_below(a, b)));
  }
  __host__ __device__ static Value combine(Value a, Value b) { return beats(b, a) ? b : a; }
};

// argmax and argmin. A tie goes to the first position, so the order of combining does not matter.
template <class Out, class Order>
struct PositionOf {
  using Result = Out;
  struct Value {
    typename Order::Value number;
    Index position;
  };

  template <class In>
  __host__ __device__ static Value lift(In x, Index position) {
    return {Order::lift(x, position), position};
  }
  __host__ __device__ static bool beats(typename Order::Value a, typename Order::Value b) { return Order::beats(a, b); }
  __host__ __device__ static Value identity() { return {Order::identity(), highest<Index>}; }
  __host__ __device__ static Value combine(Value a, Value b) {
    const bool takes_b = b.position < a.position ? !Order::beats(a.number, b.number) : Order::beats(b.number, a.number);
    return {takes_b ? b.number : a.number, takes_b ? b.position : a.position};
  }
  __host__ __device__ static Result finish(Value x, Index) { return Result(x.position); }
};

template <class Out>
using Max = Extreme<Out, true>;
template <class Out>
using Min = Extreme<Out, false>;
template <class Out, class In>
using Argmax = PositionOf<Out, Max<In>>;
template <class Out, class In>
using Argmin = PositionOf<Out, Min<In>>;
template <class Out>
using Any = Sum<Out>;
template <class Out>
using All = Prod<Out>;

}  // namespace libnodes::cuda
