// CUB's reductions, with a segment for each line.
#pragma once

#include <cub/device/device_reduce.cuh>
#include <cub/device/device_segmented_reduce.cuh>

#include "lines.cuh"

namespace libnodes::cuda::with_cub {

struct LineStart {
  using Value = Index;
  Index length;
  __device__ Index operator()(Index line) const { return line * length; }
};

// Each of CUB's threads adds a long run of terms, so single precision would fall short of a pairwise sum.
template <class Value>
using Doubled = std::conditional_t<has_parts<Value>, complex128, std::conditional_t<std::is_same_v<Value, float>, double, Value>>;

template <class Op>
struct Accurate : Op {};
template <class Out, class Value>
struct Accurate<Sum<Out, Value>> : Sum<Out, Doubled<Value>> {};
template <class Out, class Value>
struct Accurate<Mean<Out, Value>> : Mean<Out, Doubled<Value>> {};

template <class Given, class In>
void reduce(const Traversal& t, const Queue& queue) {
  using Op = Accurate<Given>;
  const Index length = t.inner.volume(), lines = t.outer.volume();
  if (lines == 0) return;
  const StoredLayout from(line_after_line(t, &Loop::a), queue), to({t.outer, &Loop::out}, queue);
  const WideDivisor by_length(std::max<Index>(length, 1));
  const auto in = reading(Lift<Op, In>{static_cast<const In*>(t.source), from, length, by_length});
  const auto out = writing(Finish<Op>{static_cast<typename Op::Result*>(t.out), to, length});
  const auto starts = reading(LineStart{length});
  const Combine<Op> combine;
  run(queue, [&](void* memory, std::size_t& bytes) {
    if (lines == 1) return cub::DeviceReduce::Reduce(memory, bytes, in, out, length, combine, Op::identity(), queue.stream);
    return cub::DeviceSegmentedReduce::Reduce(memory, bytes, in, out, lines, starts, starts + 1, combine, Op::identity(),
                                              queue.stream);
  });
}

}  // namespace libnodes::cuda::with_cub
