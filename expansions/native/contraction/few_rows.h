// The kernel for products with few rows, whose b is contiguous along the columns. A packed copy of b would hardly be
// reused, so b is read in place, several steps of the sum at a time, and the partial sums stay in the L1 cache.
#pragma once

#include "tiles.h"

namespace libnodes::native {

constexpr Index most_few_rows = 16;

template <class T>
bool has_few_rows(const Product<T>& p) {
  const Index rows = p.rows.volume(), least_columns = rows > 1 ? 2 * lanes<T> : 4096 / sizeof(T);  // A short row stays in registers.
  return rows <= most_few_rows && p.columns.count == 1 && p.columns[0].b == 1 && p.columns[0].extent >= least_columns && p.sums.count == 1;
}

// The rows are taken in strips of `height`. The last strip may repeat the last row.
template <class T, int height>
class FewRows {
  using V = Vector<T>;
  static constexpr int vectors = 2;  // A span is this many vectors of columns.
  static constexpr Index width = lanes<T>, span = vectors * width, room = (44 << 10) / sizeof(T);
  static constexpr Index least_steps = 8, most_steps = 128, most_rows = most_few_rows + tile_height;
  static constexpr Index least_aligned = 6 * span;  // From this many columns on, aligned loads are worth one more span.
  static constexpr bool is_tall = height > 4 && vector_bytes == line_bytes;  // Then arithmetic takes as long as reading b.

 public:
  explicit FewRows(const Product<T>& p) : p(p), column(p.columns[0]), step(p.sums[0]), count(p.rows.volume()), padded(round_up(count, height)) {
    Cursor at(p.rows, 0);
    for (Index i = 0; i < padded; ++i, at.next()) rows[i] = i < count ? Loop{1, at.out, at.a} : rows[i - 1];
    const Index most = (room / padded / span - 2) * span;  // Long runs of b stream faster from memory.
    each = round_up(ceil_div(column.extent, ceil_div(column.extent, most)), span);
    pitch = each + 2 * span;
  }

  void run() {
    Cursor at(p.batch, 0);
    do
      for (Index first = 0; first < column.extent; first += each) {
        // A last piece that is too narrow overlaps the one before it.
        const Index columns = std::min(each, column.extent - first), extra = std::max<Index>(0, span - columns);
        const T* const b = p.b.data + at.b + first - extra;
        const Index past = columns >= least_aligned ? misalignment(b, step.b) : 0;
        const Spans spans{columns + extra, past ? span - width + past : 0};
        sum(p.a.data + at.a, b, spans);
        store(p.c + at.out + first * column.out, extra, spans);
      }
    while (at.next());
  }

 private:
  // The spans of one piece of the columns. In the totals they are consecutive, and start `early` columns before the
  // first column, so that the loads of b are aligned. The first and the last span would reach outside b, so in_b()
  // moves them inwards.
  struct Spans {
    Index columns, early;
    Index last() const { return (columns + early - 1) / span * span; }
    Index in_b(Index j) const { return std::clamp<Index>(j - early, 0, columns - span); }
  };

  const Product<T>& p;
  const Loop column, step;
  const Index count, padded;
  Index each, pitch;  // The columns in a piece, and the distance between its rows of totals.
  Loop rows[most_rows];
  alignas(line_bytes) T totals[room];
  T factors[most_rows * most_steps];

  void sum(const T* a, const T* b, Spans spans) {
    const Index elements = is_tall && !p.streams_b_from_memory() ? 16384 : 4096;  // Few rows at a time stream faster from memory.
    const Index steps = std::clamp(elements / spans.columns, least_steps, most_steps), last = spans.last();
    std::fill_n(totals, padded * pitch, T(0));
    for (Index k = 0; k < step.extent; k += steps, b += steps * step.b) {
      const Index depth = std::min(steps, step.extent - k);
      T* factor = factors;
      for (Index strip = 0; strip < padded; strip += height) {
        const bool is_run = height > 1 && p.rows.count == 1 && p.rows[0].a == 1 && strip + height <= count;
        for (Index s = k; s < k + depth; ++s, factor += height)
          if (is_run) std::memcpy(factor, a + strip + s * step.a, height * sizeof(T));
          else for (int i = 0; i < height; ++i) factor[i] = a[rows[strip + i].a + s * step.a];
      }
      const bool streams = height == 1 && depth == least_steps;
      for (Index j = 0; j <= last; j += span) {
        if (streams && j == span) {
          stream(b - spans.early, last);
          j = last;
        }
        for (Index strip = 0; strip < padded; strip += height) add(totals + strip * pitch + j, factors + strip * depth, b + spans.in_b(j), depth);
      }
    }
  }

  // Adds all spans but the first and the last, for a single row. Each step of the sum has its own load instructions,
  // because the hardware's prefetchers track a stride for each instruction.
  void stream(const T* b, Index last) {
    T held[least_steps];
    std::copy_n(factors, least_steps, held);
    const Index down = step.b;
    for (Index j = span; j < last; j += span) {
      V part[vectors] = {};
#pragma GCC unroll 16
      for (int n = 0; n < least_steps * vectors; ++n) part[n % vectors] += held[n / vectors] * get<V>(b + n / vectors * down + j + n % vectors * width);
      unrolled<vectors>([&](auto v) { put(totals + j + v * width, get<V>(totals + j + v * width) + part[v]); });
    }
  }

  LIBNODES_INLINE void add(T* to, const T* factor, const T* b, Index depth) const {
    V part[height][vectors] = {};
    const Index down = step.b, across = pitch;
#pragma GCC unroll 8
    for (; depth > 0; --depth, b += down, factor += height) {
      unrolled<vectors>([&](auto v) {
        const V read = in_register(get<V>(b + v * width));
        if constexpr (is_tall) __builtin_prefetch(b + v * width + span);
        unrolled<height>([&](auto i) { part[i][v] += factor[i] * read; });
      });
    }
    unrolled<vectors * height>([&](auto n) {
      T* const total = to + n / vectors * across + n % vectors * width;
      put(total, get<V>(total) + part[n / vectors][n % vectors]);
    });
  }

  void store(T* c, Index first, Spans spans) const {
    const Index last = spans.last(), inner = std::min(span, last) - spans.early, outer = last - spans.early;
    const T alpha = p.alpha, beta = p.beta;
    for (Index i = 0; i < count; ++i) {
      T* const to = c + rows[i].out;
      const auto run = [&](const T* from, Index j, Index end) {
        for (; column.out == 1 && j + width <= end; j += width) {
          const V value = alpha * get<V>(from + j);
          put(to + j - first, beta == 0 ? value : value + beta * get<V>(to + j - first));
        }
        for (; j < end; ++j) host::update(to[(j - first) * column.out], alpha, from[j], beta);
      };
      const T* const row = totals + i * pitch;
      run(row, first, inner), run(row + spans.early, std::max(first, inner), outer);
      run(row + last - spans.in_b(last), std::max(first, outer), spans.columns);
    }
  }
};

// Picks the smallest height that needs no more strips than the largest.
template <class T, int height = tile_height>
void multiply_few_rows(const Product<T>& p) {
  if constexpr (height > 1)
    if (const Index rows = p.rows.volume(); ceil_div(rows, ceil_div(rows, tile_height)) < height) return multiply_few_rows<T, height - 1>(p);
  FewRows<T, height>(p).run();
}

}  // namespace libnodes::native
