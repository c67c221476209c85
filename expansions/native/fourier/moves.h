// Copies between lines in memory and packs, which have one line in each lane.
#pragma once

#include "numbers.h"

namespace libnodes::native::fourier {

// The layout of a line in memory, as pairs of reals. A pair is a complex number, or two neighbours in a real line.
struct Spacing {
  Index step, gap;  // The distances between pairs and within a pair, in reals.

  static Spacing of_complex(Index stride) { return {2 * stride, 1}; }
  static Spacing of_reals(Index stride) { return {2 * stride, stride}; }
  bool is_dense() const { return step == 2 && gap == 1; }
  Index offset(Index real) const { return real / 2 * step + real % 2 * gap; }
};

// Alternates the lanes of two vectors, within each block.
template <int count, int block, bool upper>
struct Zip {
  static constexpr int from(int i) { return i / block * block + i % block / 2 + upper * block / 2 + i % 2 * count; }
};

template <int count, int block, bool odd>
struct Unzip {
  static constexpr int from(int i) { return i / block * block + 2 * i % block + odd + (i % block >= block / 2) * count; }
};

// Shuffles are quickest within blocks of 16 bytes.
template <class T>
constexpr int block = 16 / sizeof(T);

// Returns which line of a group a lane holds. The order is the one that in-block shuffles of complex numbers produce.
template <class T>
constexpr int line_in(int lane) {
  return Unzip<lanes<T>, block<T>, false>::from(lane) / 2;
}

template <class T>
constexpr int lane_of(int line) {
  return line % (lanes<T> / 2) / (block<T> / 2) * block<T> + line / (lanes<T> / 2) * (block<T> / 2) + line % (block<T> / 2);
}

template <int (*source)(int)>
struct Reordered {
  static constexpr int from(int i) { return source(i); }
};

template <class T>
LIBNODES_INLINE Pack<T> get_pack(const T* pairs) {
  const auto a = get<Vector<T>>(pairs), b = get<Vector<T>>(pairs + lanes<T>);
  return {shuffled<Unzip<lanes<T>, block<T>, false>>(a, b), shuffled<Unzip<lanes<T>, block<T>, true>>(a, b)};
}

template <class T>
LIBNODES_INLINE void put_pack(T* pairs, Pack<T> x) {
  put(pairs, shuffled<Zip<lanes<T>, block<T>, false>>(x.re, x.im));
  put(pairs + lanes<T>, shuffled<Zip<lanes<T>, block<T>, true>>(x.re, x.im));
}

// Transposes a square of vectors. A zip is one instruction, where a butterfly of single floats takes two or three.
template <class T, int gap = lanes<T> / 2>
LIBNODES_INLINE void transpose_square(Vector<T>* rows) {
  constexpr int count = lanes<T>;
  using Low = std::conditional_t<(gap < block<T>), Zip<count, block<T>, false>, Butterfly<count, gap, false>>;
  using High = std::conditional_t<(gap < block<T>), Zip<count, block<T>, true>, Butterfly<count, gap, true>>;
  LIBNODES_UNROLL for (int i = 0; i < count; ++i)
    if (!(i & gap)) {
      const auto a = rows[i], b = rows[i + gap];
      rows[i] = shuffled<Low>(a, b), rows[i + gap] = shuffled<High>(a, b);
    }
  if constexpr (gap > 1) transpose_square<T, gap / 2>(rows);
}

// Points to the first element of each line in a group. A partial group repeats its last line. Stores take the lines in
// reverse order, so that the true line overwrites its repeats.
template <class T>
struct LineStarts {
  T* at[lanes<T>];
  Index distance;  // The distance between consecutive lines, or 0 if it varies.

  void space(T* first, Index apart) {
    for (int line = 0; line < lanes<T>; ++line) at[line] = first + line * apart;
    distance = apart;
  }

  void measure() {
    distance = at[1] - at[0];
    for (int line = 2; line < lanes<T>; ++line) distance = at[line] - at[line - 1] == distance ? distance : 0;
  }

  // Returns the real number at `offset` in each line.
  LIBNODES_INLINE Vector<T> gathered(Index offset) const { return gathered(offset, std::make_integer_sequence<int, lanes<T>>()); }

  LIBNODES_INLINE void scatter(Index offset, Vector<T> x) const {
    LIBNODES_UNROLL for (int line = lanes<T> - 1; line >= 0; --line) at[line][offset] = x[lane_of<T>(line)];
  }

  // Loads one vector from each dense line, and transposes them into lanes<T> / 2 packs.
  LIBNODES_INLINE void get_square(Index offset, Pack<T>* packs) const {
    Vector<T> rows[lanes<T>];
    LIBNODES_UNROLL for (int line = 0; line < lanes<T>; ++line) rows[lane_of<T>(line)] = get<Vector<T>>(at[line] + offset);
    transpose_square<T>(rows);
    LIBNODES_UNROLL for (int j = 0; j < lanes<T> / 2; ++j) packs[j] = {rows[2 * j], rows[2 * j + 1]};
  }

  LIBNODES_INLINE void put_square(Index offset, const Pack<T>* packs) const {
    Vector<T> rows[lanes<T>];
    LIBNODES_UNROLL for (int j = 0; j < lanes<T> / 2; ++j) rows[2 * j] = packs[j].re, rows[2 * j + 1] = packs[j].im;
    transpose_square<T>(rows);
    LIBNODES_UNROLL for (int line = lanes<T> - 1; line >= 0; --line) put(at[line] + offset, rows[lane_of<T>(line)]);
  }

 private:
  template <int... lane>
  LIBNODES_INLINE Vector<T> gathered(Index offset, std::integer_sequence<int, lane...>) const {
    return Vector<T>{at[line_in<T>(lane)][offset]...};
  }
};

// Several groups of lines, each with `room` packs of buffer. If the lines are adjacent in memory, moving several groups
// together uses all of each cache line and page that is touched.
template <class T>
struct Bundle {
  static constexpr int most_groups = 8;
  static constexpr int count = lanes<T>;
  using V = Vector<T>;

  LineStarts<T> starts[most_groups];
  Spacing spacing;
  Index reals;  // The length of each line.
  Index ahead;  // The distance to the next group, or 0 if that is not worth a prefetch.

  // Whether the elements of all lines lie side by side, as those of a matrix's columns do.
  bool are_columns(int groups) const {
    bool result = spacing.gap == 1;
    for (int g = 0; g < groups; ++g) result &= starts[g].distance == 2 && starts[g].at[0] == starts[0].at[0] + 2 * count * g;
    return result;
  }

  // Loads the lines into packs. Pair j goes to `places[j]`, or to j if `places` is null.
  __attribute__((noinline)) void load(int groups, Pack<T>* packs, Index room, const std::int32_t* places) const {
    Index first = 0;
    if (spacing.is_dense()) {
      for (int g = 0; g < groups; ++g) load_dense(starts[g], packs + g * room, places);
      first = reals / count * count / 2;
    }
    const Index step = spacing.step, gap = spacing.gap, pairs = reals / 2;
    for (Index j = first; j < pairs; ++j) {
      Pack<T>* to = packs + (places ? places[j] : j);
      for (const LineStarts<T>*lines = starts, *end = starts + groups; lines < end; ++lines, to += room) {
        const T* const from = lines->at[0] + j * step;
        __builtin_prefetch(from + rows_ahead * step);
        if (lines->distance == 2 && gap == 1) *to = get_pack(from);
        else if (lines->distance == 1) *to = {get_reals(from), get_reals(from + gap)};
        else *to = {lines->gathered(j * step), lines->gathered(j * step + gap)};
      }
    }
    for (int g = 0; g < groups && reals % 2; ++g) packs[g * room + pairs] = {starts[g].gathered(pairs * step), V{}};
  }

  __attribute__((noinline)) void store(int groups, const Pack<T>* packs, Index room, T scale) const {
    Index first = 0;
    if (spacing.is_dense()) {
      for (int g = 0; g < groups; ++g) store_dense(starts[g], packs + g * room, scale);
      first = reals / count * count / 2;
    }
    const Index step = spacing.step, gap = spacing.gap, pairs = reals / 2;
    for (Index j = first; j < pairs; ++j) {
      const Pack<T>* from = packs + j;
      for (const LineStarts<T>*lines = starts, *end = starts + groups; lines < end; ++lines, from += room) {
        T* const to = lines->at[0] + j * step;
        __builtin_prefetch(to + rows_ahead * step, 1);
        const Pack<T> x = from->scaled(scale);
        if (lines->distance == 2 && gap == 1) put_pack(to, x);
        else if (lines->distance == 1) put_reals(to, x.re), put_reals(to + gap, x.im);
        else lines->scatter(j * step, x.re), lines->scatter(j * step + gap, x.im);
      }
    }
    for (int g = 0; g < groups && reals % 2; ++g) starts[g].scatter(pairs * step, packs[g * room + pairs].re * scale);
  }

 private:
  static constexpr Index rows_ahead = 8;

  static LIBNODES_INLINE V get_reals(const T* from) { return shuffled<Reordered<line_in<T>>>(get<V>(from), V{}); }
  static LIBNODES_INLINE void put_reals(T* to, V x) { put(to, shuffled<Reordered<lane_of<T>>>(x, x)); }

  // Prefetches as many bytes of the next group as one square holds.
  LIBNODES_INLINE void prefetch(const LineStarts<T>& lines, Index i) const {
    if (!ahead) return;
    const char* const next = reinterpret_cast<const char*>(lines.at[0] + ahead + i * count);
    LIBNODES_UNROLL for (int byte = 0; byte < count * vector_bytes; byte += 64) __builtin_prefetch(next + byte, 0, 2);
  }

  LIBNODES_INLINE void load_dense(const LineStarts<T> lines, Pack<T>* packs, const std::int32_t* places) const {
    for (Index i = 0, end = reals; i + count <= end; i += count) {
      prefetch(lines, i);
      Pack<T> square[count / 2];
      lines.get_square(i, square);
      LIBNODES_UNROLL for (int j = 0; j < count / 2; ++j) packs[places ? places[i / 2 + j] : i / 2 + j] = square[j];
    }
  }

  LIBNODES_INLINE void store_dense(const LineStarts<T> lines, const Pack<T>* packs, T scale) const {
    for (Index i = 0, end = reals; i + count <= end; i += count) {
      prefetch(lines, i);
      Pack<T> square[count / 2];
      LIBNODES_UNROLL for (int j = 0; j < count / 2; ++j) square[j] = packs[i / 2 + j].scaled(scale);
      lines.put_square(i, square);
    }
  }
};

}  // namespace libnodes::native::fourier
