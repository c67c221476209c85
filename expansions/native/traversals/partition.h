// partition, argpartition and order statistics, on the keys of sort.h. Complex numbers are sorted instead. `across` is
// the loop over the ranks: `out` is the output's stride, and `b` is the stride of the ranks.
#pragma once

#include "quickselect.h"
#include "sort.h"

#pragma GCC visibility push(hidden)
namespace libnodes::native {

// Calls body(offsets, ranks, scratch, parallel) for each line, with `scratch_bytes` bytes of scratch space.
inline void for_ranked_lines(const Loops& outer, Index length, Loop across, const dace::int64* given, Index scratch_bytes,
                             host::Callback<Loop, Ranks, void*, bool> body) {
  const Index count = std::max<Index>(across.extent, 0);
  const auto ordered = [&](Wanted* wanted, Index at) {
    for (Index i = 0; i < count; ++i) wanted[i] = {std::clamp<Index>(given[at + i * across.b], 0, length - 1), i};
    const auto precedes = [](const Wanted& a, const Wanted& b) { return a.rank < b.rank; };
    if (!std::is_sorted(wanted, wanted + count, precedes))
      std::make_heap(wanted, wanted + count, precedes), std::sort_heap(wanted, wanted + count, precedes);
    return Ranks{wanted, wanted + count};
  };
  if (length <= 0 || outer.volume() == 0) return;
  if (reach(outer, &Loop::b) == 1) {
    const auto wanted = scratch_of<Wanted>(count);
    const Ranks ranks = ordered(wanted.get(), 0);
    return for_lines(outer, length, scratch_bytes, [&](Loop at, void* scratch, bool parallel) { body(at, ranks, scratch, parallel); });
  }
  for_lines(outer, length, scratch_bytes + count * sizeof(Wanted), [&](Loop at, void* scratch, bool parallel) {
    body(at, ordered(reinterpret_cast<Wanted*>(static_cast<char*>(scratch) + scratch_bytes), at.b), scratch, parallel);
  });
}

template <bool tied, class T>
auto keys_of(const T* line, Index stride) {
  return [=](typename Keys<T>::Key* __restrict keys, Index first, Index count) {
    const T* const from = line + first * stride;
    along_run(count, stride, [=](Index i, Index j) { keys[i] = tied ? Keys<T>::tied(from + j) : Keys<T>::of(from + j); });
  };
}

template <class T>
__attribute__((noinline)) void order_statistics(const Loops& outer, Loop along, Loop across, T* out, const T* in,
                                                const dace::int64* given) {
  const Index length = along.extent;
  if (length <= 0) {
    for_lines(outer, across.extent, 0, [&](Loop at, void*, bool) {
      for (Index i = 0; i < across.extent; ++i) out[at.out + i * across.out] = convert<T>(0);
    });
  } else if constexpr (is_complex<T>) {
    rank_lines(outer, along, in, [&](Loop at, const std::int64_t* order, void*) {
      for (Index i = 0; i < across.extent; ++i)
        out[at.out + i * across.out] = in[at.a + order[std::clamp<Index>(given[at.b + i * across.b], 0, length - 1)] * along.a];
    });
  } else {
    using Key = typename Keys<T>::Key;
    if (suits_a_network(outer, along))
      return sort_by_network(outer, along, in, [&](Loop at, Loop lines, const Key* keys) {
        for (Index slot = 0; slot < across.extent; ++slot)
          for (Index i = 0; i < lines.extent; ++i) {
            const Index rank = std::clamp<Index>(given[at.b + i * lines.b + slot * across.b], 0, length - 1);
            Keys<T>::restore(out + at.out + i * lines.out + slot * across.out, keys[rank * network_lines + i]);
          }
      });
    for_ranked_lines(outer, length, across, given, Quickselect<Key>::scratch_bytes(length), [&](Loop at, Ranks all, void* scratch, bool parallel) {
      const auto pick = [&](const Key* keys, Index first, Index, Ranks ranks) {
        for (const Wanted& x : ranks) Keys<T>::restore(out + at.out + x.slot * across.out, keys[x.rank - first]);
      };
      Quickselect<Key>::select(keys_of<false>(in + at.a, along.a), length, all, pick, false, scratch, parallel);
    });
  }
}

template <class T>
__attribute__((noinline)) void partition_lines(const Loops& outer, Loop along, Loop across, T* out, const T* in,
                                               const dace::int64* given) {
  if (is_complex<T> || suits_a_network(outer, along)) return sort(outer, {along}, out, in);
  if constexpr (!is_complex<T>) {
    using Key = typename Keys<T>::Key;
    const Index length = along.extent;
    for_ranked_lines(outer, length, across, given, Quickselect<Key>::scratch_bytes(length), [&](Loop at, Ranks all, void* scratch, bool parallel) {
      const auto write = [&](const Key* __restrict keys, Index first, Index count, Ranks) {
        T* const to = out + at.out + first * along.out;
        along_run(count, along.out, [=](Index i, Index j) { Keys<T>::restore(to + j, keys[i]); });
      };
      Quickselect<Key>::select(keys_of<false>(in + at.a, along.a), length, all, write, true, scratch, parallel);
    });
  }
}

// Writes the positions of a block of keys to the output ranges of their buckets, keeping their order.
template <class Key>
void scatter_positions(const Buckets<Key>& buckets, const Key* keys, Index first, Index count, Index* places, dace::int64* out, Index stride) {
  constexpr std::int32_t unit = 1 << 16, few = 7;
  Buffer<std::int32_t, Buckets<Key>::block> tags, parted;  // A tag is bucket * unit + position in the block.
  for (Index i = 0; i < count; ++i) tags.at[i] = i;
  for (int b = 0; b + 1 < buckets.count; ++b)
    for (Index i = 0, splitter = buckets.splitters[b]; i < count; ++i) tags.at[i] += keys[i] >= Key(splitter) ? unit : 0;
  if (buckets.count > few) {
    for (Index i = 0; i < count; ++i) out[places[tags.at[i] / unit]++ * stride] = first + tags.at[i] % unit;
    return;
  }
  // Extract one bucket at a time by giving it the lowest tags, since the lower side of a partition keeps its order.
  for (Index b = 0, left = count; left > 0; ++b) {
    for (Index i = 0; b > 0 && i < count; ++i) tags.at[i] ^= std::int32_t((b - 1) ^ b) * unit;
    const Index found = partition<std::int32_t>(parted.at, tags.at, count, unit);
    dace::int64* const to = out + places[b] * stride;
    along_run(found, stride, [&](Index i, Index j) { to[j] = first + parted.at[i]; });
    places[b] += found, left -= found;
  }
}

// Finds the keys at the ranks, then distributes the positions stably around those keys.
template <class T>
__attribute__((noinline)) void argpartition(const Loops& outer, Loop along, Loop across, dace::int64* out, const T* in,
                                            const dace::int64* given) {
  constexpr Index most_ranks = Buckets<Index>::most / 2 - 1, short_line = 32;
  const Index length = along.extent;
  if (is_complex<T> || length <= short_line || across.extent > most_ranks) return argsort(outer, {along}, out, in);
  if constexpr (!is_complex<T>) {
    using Key = typename Keys<T>::Key;
    for_ranked_lines(outer, length, across, given, Quickselect<Key>::scratch_bytes(length), [&](Loop at, Ranks all, void* scratch, bool parallel) {
      Key pivots[most_ranks];
      const auto read = keys_of<true>(in + at.a, along.a);
      const auto pick = [&](const Key* keys, Index first, Index, Ranks ranks) {
        for (const Wanted& x : ranks) pivots[x.slot] = keys[x.rank - first];
      };
      Quickselect<Key>::select(read, length, all, pick, false, scratch, parallel);
      Buckets<Key> buckets(read, length, parallel);
      for (Index i = 0; i < all.size(); ++i) buckets.isolate(pivots[i], pivots[i]);
      buckets.distribute([&](const Key* keys, Index first, Index count, Index* places) {
        scatter_positions(buckets, keys, first, count, places, out + at.out, along.out);
      });
    });
  }
}

}  // namespace libnodes::native
#pragma GCC visibility pop
