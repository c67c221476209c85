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

// Returns the rounding error of `sum`, which is a + b (Knuth's TwoSum), or zero if that error is not finite.
template <class T>
__host__ __device__ T rounded_off(T a, T b, T sum) {
  if constexpr (has_parts<T>) {
    return {rounded_off(a.re, b.re, sum.re), rounded_off(a.im, b.im, sum.im)};
  } else {
    const T part = sum - a, lost = (a - (sum - part)) + (b - part);
    return is_nan(lost) ? 0 : lost;
  }
}

// A compensated sum. Each of CUB's threads adds a long run of terms, so a plain sum would be less accurate than a
// pairwise one.
template <class Op>
struct Compensated {
  using Result = typename Op::Result;
  struct Value {
    typename Op::Value sum, lost;
  };

  template <class In>
  __host__ __device__ static Value lift(In x, Index position) {
    return {Op::lift(x, position), Op::identity()};
  }
  __host__ __device__ static Value identity() { return {Op::identity(), Op::identity()}; }
  __host__ __device__ static Value combine(Value a, Value b) {
    const auto sum = add(a.sum, b.sum), lost = add(add(a.lost, b.lost), rounded_off(a.sum, b.sum, sum)), total = add(sum, lost);
    return {total, rounded_off(sum, lost, total)};
  }
  __host__ __device__ static Result finish(Value x, Index length) { return Op::finish(add(x.sum, x.lost), length); }
};

template <class Op>
constexpr bool adds_floats = std::is_base_of_v<Sum<typename Op::Result, typename Op::Value>, Op> && !std::is_integral_v<typename Op::Value>;

template <class Given, class In>
void reduce(const Traversal& t, const Queue& queue) {
  using Op = std::conditional_t<adds_floats<Given>, Compensated<Given>, Given>;
  const Index length = t.inner.volume(), lines = t.outer.volume();
  if (lines == 0) return;
  const StoredOffsetMap from(line_after_line(t, &Loop::a), queue), to({t.outer, &Loop::out}, queue);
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
