// Products with few rows, whose b lies along the columns. A copy of b would hardly be used, so it is read in place,
// several steps of the sum side by side, while the sums wait in the cache.
#pragma once

#include "tiles.h"

namespace libnodes::native {

constexpr Index most_few_rows = 16;

template <class T>
bool has_few_rows(const Product<T>& p) {
  const Index rows = p.rows.volume(), least_columns = rows > 1 ? 2 * lanes<T> : 4096 / sizeof(T);  // A short row stays in registers.
  return rows <= most_few_rows && p.columns.count == 1 && p.columns[0].b == 1 && p.columns[0].extent >= least_columns && p.sums.count == 1;
}

// The rows make strips of `height`. The last strip may repeat the last row.
template <class T, int height>
class FewRows {
  using V = Vector<T>;
  static constexpr int vectors = height == 1 ? 4 : 2;  // Of a span. With one row, two would wait for their own sums.
  static constexpr Index width = lanes<T>, span = vectors * width, room = (44 << 10) / sizeof(T);
  static constexpr Index least_steps = 8, most_steps = 128, most_rows = most_few_rows + tile_height;

 public:
  explicit FewRows(const Product<T>& p) : p(p), column(p.columns[0]), step(p.sums[0]), count(p.rows.volume()), padded(round_up(count, height)) {
    Cursor at(p.rows, 0);
    for (Index i = 0; i < padded; ++i, at.next()) rows[i] = i < count ? Loop{1, at.out, at.a} : rows[i - 1];
    const Index most = (room / padded / span - 1) * span;  // Memory delivers long runs of b sooner.
    each = round_up(ceil_div(column.extent, ceil_div(column.extent, most)), span);
    pitch = each + span;
  }

  void run() {
    Cursor at(p.batch, 0);
    do
      for (Index first = 0; first < column.extent; first += each) {
        // A last piece that is too narrow overlaps the one before it.
        const Index columns = std::min(each, column.extent - first), extra = std::max<Index>(0, span - columns);
        sum(p.a.data + at.a, p.b.data + at.b + first - extra, columns + extra);
        store(p.c + at.out + first * column.out, extra, columns + extra);
      }
    while (at.next());
  }

 private:
  const Product<T>& p;
  const Loop column, step;
  const Index count, padded;
  Index each, pitch;  // The columns of a piece, and those between its rows of sums.
  Loop rows[most_rows];
  alignas(line_bytes) T totals[room];
  T factors[most_rows * most_steps];

  // The last span ends with the columns, and has a place of its own.
  void sum(const T* a, const T* b, Index columns) {
    const Index steps = std::clamp(4096 / columns, least_steps, most_steps), whole = (columns - 1) / span * span;
    std::fill_n(totals, padded * pitch, T(0));
    for (Index k = 0; k < step.extent; k += steps, b += steps * step.b) {
      const Index depth = std::min(steps, step.extent - k);
      T* factor = factors;
      for (Index strip = 0; strip < padded; strip += height)
        for (Index s = k; s < k + depth; ++s)
          for (int i = 0; i < height; ++i) *factor++ = a[rows[strip + i].a + s * step.a];
      for (Index j = 0; j <= whole; j += span)
        for (Index strip = 0; strip < padded; strip += height)
          add(totals + strip * pitch + j, factors + strip * depth, b + std::min(j, columns - span), depth);
    }
  }

  LIBNODES_INLINE void add(T* to, const T* factor, const T* b, Index depth) const {
    V part[height][vectors] = {};
    const Index down = step.b, across = pitch;
#pragma GCC unroll 2
    for (; depth > 0; --depth, b += down, factor += height) {
      unrolled<vectors>([&](auto v) {
        const V read = in_register(get<V>(b + v * width));
        unrolled<height>([&](auto i) { part[i][v] += factor[i] * read; });
      });
    }
    unrolled<vectors * height>([&](auto n) {
      T* const total = to + n / vectors * across + n % vectors * width;
      put(total, get<V>(total) + part[n / vectors][n % vectors]);
    });
  }

  void store(T* c, Index first, Index columns) const {
    const Index whole = (columns - 1) / span * span, shift = whole + span - columns;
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
      run(totals + i * pitch, first, whole), run(totals + i * pitch + shift, std::max(first, whole), columns);
    }
  }
};

// In as few strips as can be, of one height.
template <class T, int height = tile_height>
void multiply_few_rows(const Product<T>& p) {
  if constexpr (height > 1)
    if (const Index rows = p.rows.volume(); ceil_div(rows, ceil_div(rows, tile_height)) < height) return multiply_few_rows<T, height - 1>(p);
  FewRows<T, height>(p).run();
}

}  // namespace libnodes::native
