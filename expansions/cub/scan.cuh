// CUB's scans. It has no segmented one, so several lines are scanned by key.
#pragma once

#include <cub/device/device_scan.cuh>

#include "lines.cuh"

namespace libnodes::cuda::with_cub {

struct LineNumber {
  using Value = Index;
  WideDivisor length;
  __device__ Index operator()(Index position) const { return length.quotient(position); }
};

struct Same {
  __host__ __device__ bool operator()(Index a, Index b) const { return a == b; }
};

template <class Op, class In, bool exclusive>
void scan(const Traversal& t, const Queue& queue) {
  const Index length = t.inner.volume(), size = length * t.outer.volume();
  if (size == 0) return;
  const StoredOffsetMap from(line_after_line(t, &Loop::a), queue), to(line_after_line(t, &Loop::out), queue);
  const auto in = reading(Lift<Op, In>{static_cast<const In*>(t.source), from, length, WideDivisor(length)});
  const auto out = writing(Finish<Op>{static_cast<typename Op::Result*>(t.out), to, length});
  const auto keys = reading(LineNumber{WideDivisor(length)});
  const Combine<Op> combine;
  run(queue, [&](void* memory, std::size_t& bytes) {
    using Scan = cub::DeviceScan;
    if constexpr (exclusive)
      return size == length ? Scan::ExclusiveScan(memory, bytes, in, out, combine, Op::identity(), size, queue.stream)
                            : Scan::ExclusiveScanByKey(memory, bytes, keys, in, out, combine, Op::identity(), size, Same(), queue.stream);
    else
      return size == length ? Scan::InclusiveScan(memory, bytes, in, out, combine, size, queue.stream)
                            : Scan::InclusiveScanByKey(memory, bytes, keys, in, out, combine, size, Same(), queue.stream);
  });
}

}  // namespace libnodes::cuda::with_cub
