// Quickselect for signed integers: puts the keys of a few ranks in their sorted places. It reuses the partition step
// and the sorting network of quicksort.h.
#pragma once

#include <cmath>

#include "lines.h"
#include "quicksort.h"

#pragma GCC visibility push(hidden)
namespace libnodes::native {

struct Wanted {
  Index rank, slot;  // `slot` is the rank's position in the caller's list.
};

// A range of wanted ranks, in rising order.
struct Ranks {
  const Wanted *first, *last;

  const Wanted* begin() const { return first; }
  const Wanted* end() const { return last; }
  Index size() const { return last - first; }
  const Wanted* from(Index rank) const {
    return std::partition_point(first, last, [=](const Wanted& x) { return x.rank < rank; });
  }
  Ranks within(Index start, Index stop) const { return {from(start), from(stop)}; }
};

// read(keys, first, count) fetches a run of a line.
template <class Key>
using Read = host::Callback<Key*, Index, Index>;

// emit(keys, first, count, ranks) receives finished keys that belong from position `first` on, and the ranks among
// them.
template <class Key>
using Emit = host::Callback<const Key*, Index, Index, Ranks>;

// Distributes a line's keys into the intervals between a few splitters. Each of `parts` threads takes a part of the
// line.
template <class Key>
struct Buckets {
  static constexpr int most = 40;
  static constexpr Index block = 8192 / sizeof(Key);

  Read<Key> read;
  Index length, parts;
  int count = 1;
  Key splitters[most];  // Bucket b has the keys from splitters[b - 1] on that are below splitters[b].
  Index starts[most + 1];
  std::unique_ptr<Index[], host::Free> tables;  // With several parts, the position of each part's keys in each bucket.

  Buckets(Read<Key> read, Index length, bool parallel) : read(read), length(length), parts(parallel ? threads() : 1) {}

  // Adds splitters so that the keys from `low` to `high` share no bucket with other keys.
  void isolate(Key low, Key high) {
    insert(low);
    if (high < std::numeric_limits<Key>::max()) insert(high + 1);
  }

  // Calls body(keys, position, size, places) for each block. The body advances `places`, each bucket's next position.
  template <class Body>
  void distribute(Body body) {
    Index only[most];
    if (parts > 1) tables = scratch_of<Index>(parts * most);
    Index* const table = parts > 1 ? tables.get() : only;
    std::fill_n(table, parts * most, 0);
    for_blocks(table, [&](const Key* keys, Index, Index size, Index* sizes) {
      Key before = 0;
      for (int b = 0; b + 1 < count; ++b) {
        Key below = 0;
        for (Index i = 0, splitter = splitters[b]; i < size; ++i) below += keys[i] < Key(splitter);
        sizes[b] += below - before, before = below;
      }
      sizes[count - 1] += size - before;
    });
    Index place = 0;
    for (int b = 0; b < count; ++b) {
      starts[b] = place;
      for (Index part = 0; part < parts; ++part) place += std::exchange(table[part * most + b], place);
    }
    starts[count] = length;
    for_blocks(table, body);
  }

 private:
  void insert(Key splitter) {
    Key *const end = splitters + count - 1, *const at = std::lower_bound(splitters, end, splitter);
    if (at == end || *at != splitter) std::copy_backward(at, end, end + 1), *at = splitter, ++count;
  }

  void for_blocks(Index* table, host::Callback<Key*, Index, Index, Index*> body) const {
    share(parts, true, [&](Index part, Index last) {
      for (; part < last; ++part) {
        Buffer<Key, block> keys;
        Index own[most];
        std::copy_n(table + part * most, count, own);
        for (Index at = length * part / parts, end = length * (part + 1) / parts; at < end; at += block) {
          const Index size = std::min(block, end - at);
          read(keys.at, at, size), body(keys.at, at, size, own);
        }
        std::copy_n(own, count, table + part * most);
      }
    });
  }
};

template <class Key>
class Quickselect {
  using Leaf = Bitonic<Key, vector_registers / 2>;
  static constexpr Index leaf = Quicksort<Key>::leaf, long_line = (1 << 19) / sizeof(Key);

 public:
  static constexpr Index scratch_bytes(Index length) { return 2 * (length + (Buckets<Key>::most + 1) * leaf) * sizeof(Key); }

  // Emits all keys if `keeps_all`, and otherwise at least the keys at the ranks. `scratch` has `scratch_bytes(length)` bytes.
  __attribute__((noinline)) static void select(Read<Key> read, Index length, Ranks ranks, Emit<Key> emit, bool keeps_all,
                                               void* scratch, bool parallel) {
    Key *const keys = static_cast<Key*>(scratch), *const spare = keys + scratch_bytes(length) / sizeof(Key) / 2;
    if (length >= long_line) {
      Buckets<Key> buckets(read, length, parallel);
      if (bracket(buckets, ranks, keys, spare)) return select_in_buckets(buckets, ranks, emit, keeps_all, keys, spare);
    }
    if (!parallel || length < long_line) return read(keys, 0, length), descend(keys, spare, 0, length, ranks, emit);
    share(length, true, [&](Index first, Index last) { read(keys + first, first, last - first); });
    Quicksort<Key>::sort(keys, spare, length, true);
    share(length, true, [&](Index first, Index last) { emit(keys + first, first, last - first, ranks.within(first, last)); });
  }

 private:
  // Partitions `keys`, which holds the ranks from `first` on, until the wanted ranks are in place. Each partition step
  // moves the keys to the other buffer.
  __attribute__((noinline)) static void descend(Key* keys, Key* spare, Index first, Index count, Ranks ranks,
                                                Emit<Key> emit, int depth = 48) {
    for (; ranks.size() && count > leaf * ranks.size() && depth > 0; --depth) {
      const Key pivot = pivot_for(keys, first, count, ranks);
      Index low = partition(spare, keys, count, pivot);
      const bool is_least = low == 0;  // Then all keys that equal the pivot are done.
      if (is_least) low = pivot == std::numeric_limits<Key>::max() ? count : partition<Key>(spare, keys, count, pivot + 1);
      const Ranks lower{ranks.first, ranks.from(first + low)};
      if (is_least) emit(spare, first, low, lower);
      else descend(spare, keys, first, low, lower, emit, depth - 1);
      std::swap(keys, spare);
      keys += low, spare += low, first += low, count -= low, ranks.first = lower.last;
    }
    if (ranks.size()) Quicksort<Key>::sort(keys, spare, count, false);
    emit(keys, first, count, ranks);
  }

  // Samples a pivot a little closer to the middle than the most central rank, so that the rank falls into the smaller
  // part.
  static Key pivot_for(const Key* keys, Index first, Index count, Ranks ranks) {
    Key sample[leaf];
    const Index size = count > 32 * leaf ? leaf : count > 8 * leaf ? leaf / 2 : std::max(8, lanes<Key>);
    const Index step = (count / size - 1) | 1, middle = first + count / 2, margin = size / 16 + 1;
    for (Index i = 0; i < size; ++i) sample[i] = keys[i * step + step / 2];
    Leaf::sort(sample, sample, size);
    const Wanted* nearest = ranks.from(middle);
    nearest -= nearest == ranks.last || (nearest != ranks.first && middle - nearest[-1].rank < nearest->rank - middle);
    const Index at = float(nearest->rank - first) / count * size;
    return sample[at < size / 2 ? std::min(at + margin, size / 2) : std::max(at - margin, size / 2)];
  }

  // Following Floyd and Rivest (1975), finds from a sorted sample a narrow interval that probably holds each rank.
  // Returns false if there are too many ranks for that.
  static bool bracket(Buckets<Key>& buckets, Ranks ranks, Key* sample, Key* spare) {
    const Index size = std::min<Index>(buckets.length / 128, 16384), step = buckets.length / size;
    // The jitter avoids periodic sampling.
    for (Index i = 0; i < size; ++i) buckets.read(sample + i, i * step + (i * 0x9e3779b9 >> 8) % step, 1);
    Quicksort<Key>::sort(sample, spare, size, false);
    Index covered = -1;
    for (const Wanted& wanted : ranks) {
      const double share = double(wanted.rank) / buckets.length;
      const Index at = share * size, margin = 3 * std::sqrt(size * share * (1 - share)) + 2;
      if (at <= covered) continue;
      if (buckets.count + 2 > Buckets<Key>::most) return false;
      using Limits = std::numeric_limits<Key>;
      buckets.isolate(at < margin ? sample[0] : sample[at - margin], at + margin < size ? sample[at + margin] : Limits::max());
      covered = at + margin / 4;
    }
    return true;
  }

  // Makes two passes over the line, and stores only the buckets that contain a wanted rank.
  static void select_in_buckets(Buckets<Key>& buckets, Ranks ranks, Emit<Key> emit, bool keeps_all, Key* keys, Key* spare) {
    const Index* const starts = buckets.starts;
    const auto ranks_of = [&](int low, int high) { return ranks.within(starts[low], starts[high]); };
    // The stored buckets are consecutive, with padding between them since the sorting network reads past the end.
    const auto offset_of = [&](int bucket) {
      Index home = 0;
      for (int b = 0; b < bucket; ++b) home += ranks_of(b, b + 1).size() ? starts[b + 1] - starts[b] + leaf : 0;
      return home;
    };
    buckets.distribute([&](Key* block, Index, Index size, Index* places) {
      Buffer<Key, Buckets<Key>::block> other;
      const auto split = [&](auto& split, Key* from, Key* to, Index count, int low, int high) -> void {
        const bool is_wanted = ranks_of(low, high).size();
        if (count == 0 || !(is_wanted || keeps_all)) return;
        if (high - low == 1) {
          const Index place = std::exchange(places[low], places[low] + count);
          if (is_wanted) std::copy_n(from, count, keys + offset_of(low) + place - starts[low]);
          else emit(from, place, count, {});
          return;
        }
        int cut = low + 1;  // The splitter that halves the keys best.
        while (cut + 1 < high && starts[cut] + starts[cut + 1] < starts[low] + starts[high]) ++cut;
        const Index below = partition(to, from, count, buckets.splitters[cut - 1]);
        split(split, to, from, below, low, cut), split(split, to + below, from + below, count - below, cut, high);
      };
      split(split, block, other.at, size, 0, buckets.count);
    });
    share(buckets.count, buckets.parts > 1, [&](Index b, Index last) {
      for (; b < last; ++b)
        if (const Ranks own = ranks_of(b, b + 1); own.size())
          descend(keys + offset_of(b), spare + offset_of(b), starts[b], starts[b + 1] - starts[b], own, emit);
    });
  }
};

}  // namespace libnodes::native
#pragma GCC visibility pop
