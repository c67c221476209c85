// Sorts. CUB's segmented sorts give each line only one block, so the whole GPU sorts long lines together instead: first
// by key, then by line. A radix sort is stable, so the second sort keeps the order of the first.
#pragma once

#include <cub/device/device_radix_sort.cuh>

#include "lines.cuh"
#include "short_lines.cuh"

namespace libnodes::cuda::with_cub {

// The arguments of the kernels around the radix sorts. An element's tag holds its line, and in the lower bits, for an
// argsort, its step. A plain sort of a single line needs no tags.
template <class T, bool indices, class Tag>
struct LongLines {
  SortedLines<T, indices> lines;
  WideDivisor by_length;
  int step_bits;
  typename Keys<T>::Key* keys;
  Tag* tags;

  template <class Body>
  __device__ void own(Body body) const {
    const Index position = Index(blockIdx.x) * block_threads + threadIdx.x, line = by_length.quotient(position);
    if (line < lines.source_at.size) body(position, line, position - line * lines.along.extent);
  }
};

template <class T, bool indices, class Tag>
__global__ void __launch_bounds__(block_threads) encode(const __grid_constant__ LongLines<T, indices, Tag> work) {
  work.own([&](Index position, Index line, Index step) {
    work.keys[position] = work.lines.read(line, step);
    if (work.tags) work.tags[position] = indices ? line << work.step_bits | step : line;
  });
}

template <class T, bool indices, class Tag>
__global__ void __launch_bounds__(block_threads) decode(const __grid_constant__ LongLines<T, indices, Tag> work) {
  work.own([&](Index position, Index line, Index step) {
    if constexpr (indices) work.lines.write(line, step, work.tags[position] - (line << work.step_bits));
    else work.lines.write(line, step, work.keys[position]);
  });
}

template <class T>
struct Buffers : cub::DoubleBuffer<T> {
  Scratch<T> first, second;

  Buffers(Index size, const Queue& queue)
      : first(size ? queue.scratch<T>(size) : nullptr), second(size ? queue.scratch<T>(size) : nullptr) {
    this->d_buffers[0] = first.get(), this->d_buffers[1] = second.get();
  }
};

template <class Tag, class T, bool indices>
void sort_long_lines(const SortedLines<T, indices>& lines, const Queue& queue) {
  using Key = typename Keys<T>::Key;
  const Index length = lines.along.extent, size = lines.source_at.size * length;
  const int step_bits = indices ? bits_for(length) : 0, tag_bits = step_bits + bits_for(lines.source_at.size);
  Buffers<Key> keys(size, queue);
  Buffers<Tag> tags(tag_bits ? size : 0, queue);
  const auto launch = [&](auto kernel) {
    const LongLines<T, indices, Tag> work{lines, WideDivisor(length), step_bits, keys.Current(), tags.Current()};
    queue.launch(kernel, ceil_div(size, block_threads), work);
  };
  const auto sort_by = [&](int first_bit, int end_bit, auto& by, auto&... carried) {
    run(queue, [&](void* memory, std::size_t& bytes) {
      using Sort = cub::DeviceRadixSort;
      if constexpr (sizeof...(carried)) return Sort::SortPairs(memory, bytes, by, carried..., size, first_bit, end_bit, queue.stream);
      else return Sort::SortKeys(memory, bytes, by, size, first_bit, end_bit, queue.stream);
    });
  };

  launch(encode<T, indices, Tag>);
  if constexpr (indices) {
    sort_by(0, Keys<T>::bits, keys, tags);
    if (size > length) sort_by(step_bits, tag_bits, tags);
  } else if (size > length) {
    sort_by(0, Keys<T>::bits, keys, tags);
    sort_by(0, tag_bits, tags, keys);
  } else {
    sort_by(0, Keys<T>::bits, keys);
  }
  launch(decode<T, indices, Tag>);
}

template <class T, bool indices>
void sort(const Traversal& t, const Queue& queue) {
  const Index length = t.inner.volume(), count = t.outer.volume();
  if (length == 0 || count == 0) return;
  const SortedLines<T, indices> lines(t);
  if (length <= longest_short_line) return sort_short_lines(lines, queue);
  if constexpr (indices)
    if (bits_for(length) + bits_for(count) > 32) return sort_long_lines<uint64>(lines, queue);
  sort_long_lines<uint32>(lines, queue);
}

}  // namespace libnodes::cuda::with_cub
