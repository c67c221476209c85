// CUB's selection.
#pragma once

#include <cub/device/device_select.cuh>

#include "../cuda/traversals/gather.cuh"
#include "../cuda/traversals/masks.cuh"
#include "lines.cuh"

namespace libnodes::cuda::with_cub {

template <class In>
struct Read {
  using Value = Selected<In>;
  const void* data;
  OffsetMap offsets;
  __device__ Value operator()(Index position) const {
    if constexpr (std::is_same_v<In, OwnOffsets>) return offsets[position];
    else return static_cast<const In*>(data)[offsets[position]];
  }
};

template <class Mask>
struct Flags {
  using Value = bool;
  Read<typename Test<Mask>::Element> read;
  const void* bound;
  __device__ bool operator()(Index position) const { return Test<Mask>(bound)(read(position)); }
};

template <class T>
struct Keep {
  using Value = T;
  T* data;
  Index step, capacity;
  __device__ void operator()(Index position, T value) const {
    if (position < capacity) data[position * step] = value;
  }
};

template <class In, class Mask>
void select_flagged(const Traversal& t, const Queue& queue) {
  const Index length = t.inner.volume();
  const Scratch<Index> unwanted = t.count ? nullptr : queue.scratch<Index>(1);
  Index* const count = t.count ? static_cast<Index*>(t.count) : unwanted.get();
  if (length == 0) return queue.clear(count, 1);
  const StoredOffsetMap source({t.inner, &Loop::a}, queue), mask({t.inner, &Loop::b}, queue);
  const auto in = reading(Read<In>{t.source, source});
  const auto flags = reading(Flags<Mask>{{t.mask, mask}, t.bound});
  const auto out = writing(Keep<Selected<In>>{static_cast<Selected<In>*>(t.out), t.step, t.capacity});
  run(queue, [&](void* memory, std::size_t& bytes) {
    return cub::DeviceSelect::Flagged(memory, bytes, in, flags, out, count, length, queue.stream);
  });
}

template <class In, class Mask>
void select(const Traversal& t, const Queue& queue) {
  if (t.outer.volume() == 1) select_flagged<In, Mask>(t, queue);
  else select_from_lines<Selected<In>>(t, queue, select_flagged<OwnOffsets, Mask>);
}

}  // namespace libnodes::cuda::with_cub
