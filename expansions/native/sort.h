// sort and argsort. Each line is gathered as integers that are ordered as its elements are, and those are sorted.
#pragma once

#include "quicksort.h"
#include "runs.h"

#pragma GCC visibility push(hidden)
namespace libnodes::native {

// A real type's bits as signed integers, one to one, with every NaN above infinity.
template <class T>
struct Keys {
  using Key = std::conditional_t<sizeof(T) == 8, std::int64_t, std::int32_t>;
  using Bits = std::make_unsigned_t<Flag<T>>;
  static constexpr Bits sign = Bits(1) << (8 * sizeof(T) - 1), magnitude = sign - 1;
  static constexpr int fraction = sizeof(T) == 8 ? 52 : sizeof(T) == 4 ? 23 : std::is_same_v<T, dace::float16> ? 10 : 7;
  static constexpr Bits nans = std::is_integral_v<T> ? 0 : (std::uint64_t(1) << fraction) - 1;  // Of each sign.

  static LIBNODES_INLINE Bits ordered(Bits bits) {
    if constexpr (std::is_integral_v<T>) return std::is_signed_v<T> ? bits : bits ^ sign;
    return bits & sign ? bits ^ magnitude : bits;
  }

  // The subtraction wraps the negative NaNs around to the top.
  static LIBNODES_INLINE Key of(const T* x) { return Flag<T>(Bits(ordered(get<Bits>(x)) - nans)); }
  static LIBNODES_INLINE void restore(T* x, Key key) { put(static_cast<void*>(x), ordered(Bits(Bits(key) + nans))); }

  static constexpr Key nan = Key(magnitude - 2 * nans + 1 - std::is_integral_v<T>);

  // One key for both zeros, and one for all NaNs, since they tie.
  static LIBNODES_INLINE Key tied(const T* x) {
    if constexpr (std::is_integral_v<T>) return of(x);
    const Key key = of(x);
    return key == -Key(nans) - 1 ? key + 1 : std::min(key, nan);
  }
};

// Gives each line, with scratch space of `room` bytes, to one thread. With too few long lines, all work on each.
inline void for_lines(const Loops& outer, Index length, Index room, host::Callback<Loop, void*, bool> body) {
  const Index lines = outer.volume(), cores = length * lines < host::parallel_elements / 4 ? 1 : threads();
  if (lines == 0 || length <= 0) return;
  const bool together = cores > 1 && length >= host::parallel_elements && lines < 2 * cores && lines % cores;
  const Index workers = together ? 1 : std::min(cores, lines), each = ceil_div(room, 64) * 64;
  const std::unique_ptr<char, host::Free> scratch(static_cast<char*>(host::allocate(workers, each)));
  share(workers, true, [&](Index worker, Index end) {
    Index line = lines * worker / workers;
    for (Cursor at(outer, line); line < lines * end / workers; ++line, at.next())
      body(Loop{1, at.out, at.a}, scratch.get() + worker * each, together);
  });
}

// Calls body(i, i * stride), in a loop that is vectorised where the stride is 1.
template <class Body>
LIBNODES_INLINE void along_line(Index length, Index stride, bool parallel, Body body) {
  share(length, parallel, [=](Index first, Index last) {
    const Body local = body;  // No store can change this one.
    if (stride == 1)
      for (Index i = first; i < last; ++i) local(i, i);
    else
      for (Index i = first, step = stride; i < last; ++i) local(i, i * step);
  });
}

// Sorts positions by a few words each. As much of a word as fits goes above the position in one key; where that
// leaves ties, they are sorted by the rest in the same way.
template <class Item = std::int64_t>
struct Ranking {
  const Item* words;  // `count` runs of `length`.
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
