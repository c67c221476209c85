// A selection from many lines. They share the mask, so the offsets that it selects are found once.
#pragma once

#include "../axes.cuh"

namespace libnodes::cuda {

// A tag for a source whose elements are their own offsets.
struct OwnOffsets;

template <class In>
using Selected = std::conditional_t<std::is_same_v<In, OwnOffsets>, Index, In>;

template <class T>
struct GatherWork {
  static constexpr int in_flight = 4;
  T* out;
  const T* source;
  const Index *offsets, *count;
  Axes out_at, source_at, item_at;  // Over the lines and the items.
};

template <class T, int n>
__global__ void __launch_bounds__(block_threads) gather(const __grid_constant__ GatherWork<T> work) {
  constexpr int in_flight = GatherWork<T>::in_flight, size = Pack<T, n>::size;
  const Index first = (Index(blockIdx.x) * in_flight * block_threads + threadIdx.x) * size, count = *work.count;
  Pack<T, n> packs[in_flight] = {};
  Index offsets[in_flight];
  bool is_kept[in_flight];
#pragma unroll
  for (int k = 0; k < in_flight; ++k) {
    const Index position = first + k * block_threads * size, item = work.item_at[position];
    is_kept[k] = position < work.item_at.size && item < count;
    offsets[k] = is_kept[k] ? work.offsets[item] : 0;
  }
#pragma unroll
  for (int k = 0; k < in_flight; ++k)
    if (is_kept[k]) packs[k].load(work.source + (offsets[k] + work.source_at[first + k * block_threads * size]));
#pragma unroll
  for (int k = 0; k < in_flight; ++k)
    if (is_kept[k]) packs[k].store(work.out + work.out_at[first + k * block_threads * size]);
}

// Finds the selected offsets with `select_offsets`, which selects from one line of OwnOffsets, and gathers them from
// every line.
template <class T>
void select_from_lines(const Traversal& t, const Queue& queue, void (*select_offsets)(const Traversal&, const Queue&)) {
  const Index items = t.outer.volume() > 0 ? std::clamp<Index>(t.capacity, 0, t.inner.volume()) : 0;
  const auto offsets = queue.scratch<Index>(items + 1);
  Index* const count = t.count ? static_cast<Index*>(t.count) : offsets.get() + items;
  select_offsets({{}, t.inner, offsets.get(), nullptr, t.mask, 1, items, count, t.bound}, queue);
  if (items == 0) return;

  Loops loops;  // The items' loop goes where the output has it. The third stride counts items.
  int i = 0;
  for (; i < t.outer.count && std::abs(t.outer[i].out) < std::abs(t.step); ++i) loops.push(t.outer[i]);
  loops.push({items, t.step, 0, 1});
  for (; i < t.outer.count; ++i) loops.push(t.outer[i]);
  const GatherWork<T> work{static_cast<T*>(t.out), static_cast<const T*>(t.source), offsets.get(), count,
                           {loops, &Loop::out}, {loops, &Loop::a}, {loops, &Loop::b}};
  const bool is_wide = loops[0].extent % widest<T> == 0 && holds_packs(work.out, work.out_at, {1, 0}, widest<T>) &&
                       holds_packs(work.source, work.source_at, {t.inner, &Loop::a}, widest<T>);
  const Index blocks = ceil_div(loops.volume(), work.in_flight * block_threads * (is_wide ? widest<T> : 1));
  queue.launch(is_wide ? gather<T, widest<T>> : gather<T, 0>, blocks, work);
}

}  // namespace libnodes::cuda
