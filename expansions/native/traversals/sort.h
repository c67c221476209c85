// sort and argsort. Each line is converted to integer keys with the same order as its elements, and the keys are
// sorted.
#pragma once

#include "lines.h"
#include "quicksort.h"

#pragma GCC visibility push(hidden)
namespace libnodes::native {

// Maps a real type's bits one to one to signed integers of the same order, with every NaN above infinity.
template <class T>
struct Keys {
  using Key = std::conditional_t<sizeof(T) == 8, std::int64_t, std::int32_t>;
  using Bits = std::make_unsigned_t<Flag<T>>;
  static constexpr Bits sign = Bits(1) << (8 * sizeof(T) - 1), magnitude = sign - 1;
  static constexpr int fraction = sizeof(T) == 8 ? 52 : sizeof(T) == 4 ? 23 : std::is_same_v<T, dace::float16> ? 10 : 7;
  // The number of NaN bit patterns of each sign.
  static constexpr Bits nans = std::is_integral_v<T> ? 0 : (std::uint64_t(1) << fraction) - 1;

  static LIBNODES_INLINE Bits ordered(Bits bits) {
    if constexpr (std::is_integral_v<T>) return std::is_signed_v<T> ? bits : bits ^ sign;
    return bits & sign ? bits ^ magnitude : bits;
  }

  // The subtraction wraps the negative NaNs around to the top.
  static LIBNODES_INLINE Key of(const T* x) { return Flag<T>(Bits(ordered(get<Bits>(x)) - nans)); }
  static LIBNODES_INLINE void restore(T* x, Key key) { put(static_cast<void*>(x), ordered(Bits(Bits(key) + nans))); }

  static constexpr Key nan = Key(magnitude - 2 * nans + 1 - std::is_integral_v<T>);

  // Like `of`, but gives both zeros one key and all NaNs one key, since they compare as ties.
  static LIBNODES_INLINE Key tied(const T* x) {
    if constexpr (std::is_integral_v<T>) return of(x);
    const Key key = of(x);
    return key == -Key(nans) - 1 ? key + 1 : std::min(key, nan);
  }
};

constexpr Index network_lines = 32, longest_network_line = 64;

// Whether the lines are so short that several are better sorted at once, one in each lane.
inline bool suits_a_network(const Loops& outer, Loop axis) {
  const bool lie_across = std::abs(outer[0].a) < std::abs(axis.a);
  const Index longest = lie_across ? longest_network_line : longest_network_line / 2;
  return 0 < axis.extent && axis.extent <= longest && outer[0].extent >= network_lines / 2;
}

// Batcher's odd-even merge sort of each of `network_lines` columns.
template <class Key>
__attribute__((noinline)) void sort_columns(Key* keys, Index length) {
  using V = Vector<Key>;
  for (Index run = 1; run < length; run *= 2)
    for (Index gap = run; gap > 0; gap /= 2)
      for (Index start = gap & (run - 1); start + gap < length; start += 2 * gap)
        for (Index low = start; low < std::min(start + gap, length - gap); ++low) {
          if ((low ^ (low + gap)) >= 2 * run) break;  // They are in different merges.
          unrolled<network_lines / lanes<Key>>([&](int column) {
            Key *const p = keys + low * network_lines + column * lanes<Key>, *const q = p + gap * network_lines;
            const V a = get<V>(p), b = get<V>(q);
            put(p, a < b ? a : b), put(q, a < b ? b : a);
          });
        }
}

// Sorts short lines in groups, and calls write(offsets, lines, keys) for each group. The key of rank r in line i is
// keys[r * network_lines + i].
template <class T, class Write>
void sort_by_network(const Loops& outer, Loop axis, const T* in, Write write) {
  const Index count = outer.volume();
  share(count, count * axis.extent >= host::parallel_elements / 4, [&](Index first, Index last) {
    Buffer<typename Keys<T>::Key, longest_network_line * network_lines> keys;
    std::fill_n(keys.at, axis.extent * network_lines, 0);
    Loop lines = outer[0];
    for_runs(outer, first, last, network_lines, [&](Loop at, Index, Index width) {
      for (Index step = 0; step < axis.extent; ++step)
        along_run(width, lines.a, [row = keys.at + step * network_lines, x = in + at.a + step * axis.a](Index i, Index j) {
          row[i] = Keys<T>::of(x + j);
        });
      sort_columns(keys.at, axis.extent);
      return lines.extent = width, write(at, lines, keys.at), true;
    });
  });
}

// Sorts positions lexicographically by several words each, for argsort and for complex numbers. A key holds a position
// in its low bits, and as much of a word as fits above them. Runs of ties are then sorted in the same way by the
// remaining bits and words.
template <class Item = std::int64_t>
struct Ranking {
  const Item* words;  // `count` arrays of `length` words, the most significant first.
  int count;
  Index length;
  Item *items, *spare;

  static int width(std::uint64_t x) { return x ? 64 - __builtin_clzll(x) : 0; }

  __attribute__((noinline)) void refine(Index first, Index size, int level, bool parallel) const {
    const Item* const word = words + level * length;
    Item* const run = items + first;
    Item least = word[run[0]], most = least;
    for (Index i = 1; i < size; ++i) least = std::min(least, word[run[i]]), most = std::max(most, word[run[i]]);
    const int low = width(length - 1), lost = std::max(0, width(std::uint64_t(most) - least) + low - 63);
    const Item position = (Item(1) << low) - 1;
    for (Index i = 0; i < size; ++i) run[i] |= (std::uint64_t(word[run[i]]) - least) >> lost << low;
    if (least != most) Quicksort<Item>::sort(run, spare + first, size, parallel);
    if (!lost && ++level == count) {
      for (Index i = 0; i < size; ++i) run[i] &= position;
      return;
    }
    for (Index start = 0, end = 0; start < size; start = end) {
      for (const Item tie = run[start] >> low; end < size && run[end] >> low == tie; ++end) run[end] &= position;
      if (end - start > 1) refine(first + start, end - start, level, parallel && end - start >= host::parallel_elements);
    }
  }
};

// Calls write(offsets, order, spare) for each line, where `spare` has room for a copy of the line.
template <class T, class Write>
void rank_lines(const Loops& outer, Loop axis, const T* in, Write write) {
  using Item = std::int64_t;
  constexpr int count = is_complex<T> ? 3 : 1;
  const Index length = axis.extent, padded = length + Quicksort<Item>::leaf;
  for_lines(outer, length, (2 + count) * padded * sizeof(Item), [&](Loop at, void* scratch, bool parallel) {
    Item *const items = static_cast<Item*>(scratch), *const words = items + 2 * padded;
    along_line(length, axis.a, parallel, [=, line = in + at.a](Index i, Index offset) {
      items[i] = i;
      if constexpr (is_complex<T>) {  // NumPy puts a NaN in the real part after one in the imaginary part.
        using Part = Keys<typename T::value_type>;
        const auto* parts = reinterpret_cast<const typename T::value_type*>(line + offset);
        const Item real = Part::tied(parts), imaginary = Part::tied(parts + 1);
        words[i] = 2 * (real == Part::nan) + (imaginary == Part::nan);
        words[length + i] = real, words[2 * length + i] = imaginary;
      } else {
        words[i] = Keys<T>::tied(line + offset);
      }
    });
    Ranking<Item>{words, count, length, items, items + padded}.refine(0, length, 0, parallel);
    write(at, items, static_cast<void*>(words));
  });
}

template <class T>
__attribute__((noinline)) void argsort(const Loops& outer, const Loops& inner, dace::int64* out, const T* in) {
  const Loop axis = inner[0];
  rank_lines(outer, axis, in, [&](Loop at, const std::int64_t* order, void*) {
    for (Index i = 0; i < axis.extent; ++i) out[at.out + i * axis.out] = order[i];
  });
}

// The output may be the input itself.
template <class T>
__attribute__((noinline)) void sort(const Loops& outer, const Loops& inner, T* out, const T* in) {
  const Loop axis = inner[0];
  if constexpr (is_complex<T>) {
    rank_lines(outer, axis, in, [&](Loop at, const std::int64_t* order, void* spare) {
      char* const copy = static_cast<char*>(spare);
      for (Index i = 0; i < axis.extent; ++i) put(copy + i * sizeof(T), in[at.a + order[i] * axis.a]);
      for (Index i = 0; i < axis.extent; ++i) std::memcpy(out + at.out + i * axis.out, copy + i * sizeof(T), sizeof(T));
    });
  } else {
    using Key = typename Keys<T>::Key;
    const Index length = axis.extent, padded = length + Quicksort<Key>::leaf;
    if (suits_a_network(outer, axis))
      return sort_by_network(outer, axis, in, [&](Loop at, Loop lines, const Key* keys) {
        for (Index step = 0; step < length; ++step)
          along_run(lines.extent, lines.out, [row = keys + step * network_lines, y = out + at.out + step * axis.out](Index i, Index j) {
            Keys<T>::restore(y + j, row[i]);
          });
      });
    for_lines(outer, length, 2 * padded * sizeof(Key), [&](Loop at, void* scratch, bool parallel) {
      Key* const keys = static_cast<Key*>(scratch);
      along_line(length, axis.a, parallel, [=, x = in + at.a](Index i, Index j) { keys[i] = Keys<T>::of(x + j); });
      Quicksort<Key>::sort(keys, keys + padded, length, parallel);
      along_line(length, axis.out, parallel, [=, y = out + at.out](Index i, Index j) { Keys<T>::restore(y + j, keys[i]); });
    });
  }
}

}  // namespace libnodes::native
#pragma GCC visibility pop
