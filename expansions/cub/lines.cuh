// Our operands and operators in the forms that CUB takes.
#pragma once

#include "../cuda/traversals/operators.cuh"
#include "iterators.cuh"

namespace libnodes::cuda::with_cub {

inline Axes line_after_line(const Traversal& t, Index Loop::*stride) {
  Loops loops(t.inner);
  for (int i = 0; i < t.outer.count; ++i) loops.push(t.outer.at[i]);
  return {loops, stride};
}

template <class Op, class In>
struct Lift {
  using Value = typename Op::Value;
  const In* data;
  OffsetMap offsets;
  Index length;
  WideDivisor by_length;
  __device__ Value operator()(Index position) const {
    return Op::lift(data[offsets[position]], position - by_length.quotient(position) * length);
  }
};

template <class Op>
struct Combine {
  using Value = typename Op::Value;
  __host__ __device__ Value operator()(const Value& a, const Value& b) const { return Op::combine(a, b); }
};

template <class Op>
struct Finish {
  using Value = typename Op::Value;
  typename Op::Result* data;
  OffsetMap offsets;
  Index length;
  __device__ void operator()(Index position, Value value) const { data[offsets[position]] = Op::finish(value, length); }
};

// Runs a CUB algorithm. The first call, without memory, only asks for the size of its scratch space.
template <class Algorithm>
void run(const Queue& queue, const Algorithm& algorithm) {
  std::size_t bytes = 0;
  check(algorithm(nullptr, bytes), "sizing CUB's scratch space");
  const auto memory = queue.scratch<char>(bytes);
  check(algorithm(memory.get(), bytes), "running CUB");
}

}  // namespace libnodes::cuda::with_cub
