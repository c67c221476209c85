// Sorts signed integers: a quicksort that partitions a vector at a time, with a bitonic network for its leaves.
#pragma once

#include <algorithm>
#include <limits>
#include <memory>

#include "../nests.h"
#include "../shuffles.h"

#pragma GCC visibility push(hidden)
namespace libnodes::native {

// A bitonic sorting network on `rows` registers. Ranks run down the columns, so that most steps need no shuffle.
template <class Key, int rows>
class Bitonic {
  using V = Vector<Key>;
  static constexpr int width = lanes<Key>;

 public:
  // Reads whole vectors, so it may read past the end.
  __attribute__((noinline)) static void sort(Key* to, const Key* from, Index count) {
    if constexpr (rows > 1)
      if (count <= rows / 2 * width) return Bitonic<Key, rows / 2>::sort(to, from, count);
    V v[rows];
#pragma GCC unroll 16
    for (int r = 0; r < rows; ++r)
      v[r] = rising<Key>() < Key(count - r * width) ? get<V>(from + r * width) : splat(std::numeric_limits<Key>::max());
    merge<2>(v);
    transpose<rows>(v);
    std::memcpy(to, v, count * sizeof(Key));
  }

 private:
  template <int bit>
  struct Blend {
    static constexpr int from(int i) { return i & bit ? i + width : i; }
  };
  template <int half>
  struct Zip {
    static constexpr int from(int i) { return (half * width + i) / 2 + i % 2 * width; }
  };

  // Compares and exchanges each rank with the rank that differs from it in `bits`, the highest of which is `top`.
  template <int top, int bits>
  static LIBNODES_INLINE void exchange(V* v) {
#pragma GCC unroll 16
    for (int r = 0; r < rows; ++r) {
      const int other = r ^ (bits % rows);
      if (other < r) continue;
      const V a = v[r], b = shuffled<Flip<bits / rows>>(v[other], v[other]), low = a < b ? a : b, high = a < b ? b : a;
      const V rest = shuffled<Blend<top / rows>>(high, low);
      v[other] = shuffled<Flip<bits / rows>>(rest, rest);
      v[r] = shuffled<Blend<top / rows>>(low, high);
    }
  }

  template <int run, int distance = run / 2>
  static LIBNODES_INLINE void merge(V* v) {
    exchange<distance, distance == run / 2 ? run - 1 : distance>(v);
    if constexpr (distance > 1)
      merge<run, distance / 2>(v);
    else if constexpr (run < rows * width)
      merge<2 * run>(v);
  }

  template <int left>
  static LIBNODES_INLINE void transpose(V* v) {
    if constexpr (left > 1) {
      V zipped[rows];
#pragma GCC unroll 16
      for (int r = 0; r < rows / 2; ++r) {
        zipped[2 * r] = shuffled<Zip<0>>(v[r], v[r + rows / 2]);
        zipped[2 * r + 1] = shuffled<Zip<1>>(v[r], v[r + rows / 2]);
      }
#pragma GCC unroll 16
      for (int r = 0; r < rows; ++r) v[r] = zipped[r];
      transpose<left / 2>(v);
    }
  }
};

#ifdef __AVX2__
// For each mask of eight lanes, the permutation that puts the set lanes first, with four bits for each lane's index.
struct PartitionTable {
  std::uint32_t at[256] = {};
  constexpr PartitionTable() {
    for (int mask = 0; mask < 256; ++mask)
      for (int i = 0, place = 0; i < 16; ++i)
        if ((mask >> i % 8 & 1) != i / 8) at[mask] |= std::uint32_t(i % 8) << 4 * place++;
  }
};
inline constexpr PartitionTable partition_table;

// Moves the lanes that are below the pivot to the front, and counts them.
template <class Key>
LIBNODES_INLINE int part(Vector<Key>& v, Vector<Key> pivot) {
  unsigned mask;
#ifdef __AVX512F__
  std::uint16_t below;
  if constexpr (sizeof(Key) == 4) {
    Vector<Key> both = v;
    asm("vpcmpgtd %1, %2, %0" : "=k"(below) : "v"(v), "v"(pivot));
    asm("vpcompressd %1, %0%{%2%}" : "+v"(both) : "v"(v), "Yk"(std::uint16_t(~below)));
    asm("vpermd %0, %1, %0" : "+v"(both) : "v"(15 - rising<Key>()));
    asm("vpcompressd %1, %0%{%2%}" : "+v"(both) : "v"(v), "Yk"(below));
    v = both;
  } else {
    asm("vpcmpgtq %1, %2, %0" : "=k"(below) : "v"(v), "v"(pivot));
    asm("vpermq %0, %1, %0" : "+v"(v) : "v"(splat<Key>(partition_table.at[below]) >> 4 * rising<Key>()));
  }
  mask = below;
  return __builtin_popcount(mask);
#else
  asm("vmovmskps %1, %0" : "=r"(mask) : "x"(v < pivot));
  asm("vpermd %0, %1, %0" : "+x"(v) : "x"(splat(partition_table.at[mask]) >> 4 * rising<std::uint32_t>()));
  return __builtin_popcount(mask) / (sizeof(Key) / 4);
#endif
}
#endif

// Copies the keys that are below the pivot to the front of `to` and the others to its back. Counts the former.
template <class Key>
Index partition(Key* __restrict to, const Key* __restrict from, Index count, Key pivot) {
  Index low = 0, high = count, i = 0, singles = count;
#ifdef __AVX2__
  singles %= lanes<Key>;
#endif
  for (; i < singles; ++i) {
    const bool is_below = from[i] < pivot;
    to[low] = to[high - 1] = from[i];
    low += is_below, high -= !is_below;
  }
#ifdef __AVX2__
  // The gap between the two ends holds whole vectors, so neither store harms what the other one wrote.
  for (; i < count; i += lanes<Key>) {
    auto v = get<Vector<Key>>(from + i);
    const int below = part<Key>(v, splat(pivot));
    put(to + low, v), put(to + high - lanes<Key>, v);
    low += below, high -= lanes<Key> - below;
  }
#endif
  return low;
}

template <class Key>
class Quicksort {
  using Leaf = Bitonic<Key, vector_registers / 2>;

 public:
  // Both buffers must be readable this far beyond their ends.
  static constexpr Index leaf = vector_registers / 2 * lanes<Key>;

  static void sort(Key* keys, Key* spare, Index count, bool parallel) {
    if (count <= leaf) return Leaf::sort(keys, keys, count);
    const int depth = 2 * (64 - __builtin_clzll(count));
    if (!parallel) return descend({keys, keys, spare, count, depth}, nullptr);
    Tasks tasks(count, std::max<Index>(count / (16 * threads()), 4096));
    tasks.add({keys, keys, spare, count, depth});
    share(threads(), true, [&](Index, Index) {
      for (Part part; tasks.take(part); --tasks.unfinished) descend(part, &tasks);
    });
  }

 private:
  struct Part {
    Key *result, *keys, *spare;
    Index count;
    int depth;
  };

  // A stack of the parts that wait for a thread. They are disjoint and longer than `grain`, which bounds their number.
  struct Tasks {
    const Index grain;
    const std::unique_ptr<Part[]> parts;
    Index waiting = 0;
    std::atomic<Index> unfinished{0};

    Tasks(Index count, Index grain) : grain(grain), parts(new Part[count / grain + 1]) {}

    void add(const Part& part) {
      ++unfinished;
#pragma omp critical(libnodes_sort)
      parts[waiting++] = part;
    }

    // Waits for a part, and returns false once all are sorted.
    bool take(Part& part) {
      for (bool is_found = false; unfinished > 0; sched_yield()) {
#pragma omp critical(libnodes_sort)
        if ((is_found = waiting > 0)) part = parts[--waiting];
        if (is_found) return true;
      }
      return false;
    }
  };

  // The keys go back and forth between two buffers, one of which is `result`.
  __attribute__((noinline)) static void descend(Part part, Tasks* tasks) {
    auto [result, keys, spare, count, depth] = part;
    for (; count > leaf; --depth) {
      if (depth == 0) {  // Too many pivots were bad, so fall back to heapsort.
        std::make_heap(keys, keys + count), std::sort_heap(keys, keys + count);
        std::memmove(result, keys, count * sizeof(Key));
        return;
      }
      const Key pivot = median(keys, count);
      Index low = partition(spare, keys, count, pivot);
      if (low == 0) {  // The pivot is the least key, so all that equal it are done.
        low = pivot == std::numeric_limits<Key>::max() ? count : partition<Key>(spare, keys, count, pivot + 1);
        std::fill_n(result, low, pivot);
      } else if (tasks && low > tasks->grain) {
        tasks->add({result, spare, keys, low, depth - 1});
      } else {
        descend({result, spare, keys, low, depth - 1}, nullptr);
      }
      std::swap(keys, spare);
      result += low, keys += low, spare += low, count -= low;
    }
    Leaf::sort(result, keys, count);
  }

  static Key median(const Key* keys, Index count) {
    Key sample[leaf];
    const Index size = count > 16 * leaf ? leaf / 2 : std::max(8, lanes<Key>), step = (count / size - 1) | 1;
    for (Index i = 0; i < size; ++i) sample[i] = keys[i * step + step / 2];
    Leaf::sort(sample, sample, size);
    return sample[size / 2];
  }
};

}  // namespace libnodes::native
#pragma GCC visibility pop
