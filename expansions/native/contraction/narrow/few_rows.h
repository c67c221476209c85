// Products of bfloat16 with few rows, on any processor. A copy of b would hardly be used, so b is read in place and
// widened to float in registers.
#pragma once

#include "../converting.h"
#include "lines.h"

namespace libnodes::native::narrow {

// `p` gives the loops, and `r` the operands.
class FewRows {
  using Bits = std::uint16_t;
  using Pairs = Vector<std::uint32_t>;
  using V = Vector<float>;
  static constexpr Index width = lanes<Bits>, least_width = 8, room = 8192, longest_sum = 4096;

 public:
  static constexpr Index most_rows = 16;

  // Whether this kernel suits. One loop must be contiguous in b for a vector or more, and b must be large enough to
  // outweigh the cost of a call for each row.
  static bool suits(const Product<float>& p) {
    const Index rows = p.rows.volume();
    if (rows > most_rows || p.sums.count != 1 || p.columns.volume() * p.sums.volume() < 64 * (rows + 3)) return false;
    return is_dense(p.sums[0], rows > 2 ? width : least_width) || is_dense(ordered(p.columns, &Loop::b)[0], width);
  }

  FewRows(const Request<float>& r, const Product<float>& p) : r(r), p(p), count(p.rows.volume()), step(p.sums[0]) {
    Cursor at(p.rows, 0);
    for (Index i = 0; i < count; ++i, at.next()) rows[i] = {1, at.out, at.a};
  }

  void run(Loop origin) {
    const Loops columns = ordered(p.columns, &Loop::b), others = joined(columns.without(0), p.batch);
    column = columns[0];
    const bool runs_along_sum = is_dense(step, least_width);
    const Index pieces = ceil_div(column.extent, room / count - 3 * width);
    Cursor at(others, 0);
    do
      for (Index piece = 0; piece < pieces; ++piece) {
        const Index first = edge(column.extent, piece, pieces), length = edge(column.extent, piece + 1, pieces) - first;
        const Bits* const a = static_cast<const Bits*>(r.a.data) + origin.a + at.a;
        const Bits* const b = static_cast<const Bits*>(r.b.data) + origin.b + at.b + first * column.b;
        pitch = round_up(length, runs_along_sum ? 4 : width);
        std::fill_n(totals, count * pitch, 0.0f);
        if (!runs_along_sum) sum_rows(a, b, length);
        else step.extent >= width ? sum_dots<width>(a, b, length) : sum_dots<least_width>(a, b, length);
        for (Index i = 0; i < count; ++i) {
          const Index start = origin.out + at.out + rows[i].out + first * column.out;
          update_run(r.c, start, column.out, totals + i * pitch, length, r.alpha, r.beta);
          Finisher{r.finish}.run(start, column.out, length);
        }
      }
    while (at.next());
  }

 private:
  struct Copies {
    alignas(line_bytes) Bits of_a[most_rows][longest_sum + 2 * width];
  };

  const Request<float>& r;
  const Product<float>& p;
  const Index count;
  const Loop step;
  Loop column, rows[most_rows];
  Index pitch;
  alignas(line_bytes) float totals[room];

  static bool is_dense(Loop loop, Index least) { return loop.b == 1 && loop.extent >= least; }

  // Returns the start of one of several nearly equal parts, which is a multiple of the vector's width.
  static Index edge(Index extent, Index part, Index parts) {
    return part == 0 ? 0 : part == parts ? extent : extent / width * part / parts * width;
  }

  // Calls body(height, first) for strips that cover the rows.
  template <int height, class Body>
  LIBNODES_INLINE void for_strips(Body body, Index first = 0) const {
    for (; first + height <= count; first += height) body(std::integral_constant<int, height>(), first);
    if constexpr (height > 1) for_strips<height / 2>(body, first);
  }

  // Computes the totals if the sum is contiguous in b, in vectors of `size` numbers.
  template <int size>
  void sum_dots(const Bits* a, const Bits* b, Index columns) {
    for (Index part = 0, parts = ceil_div(step.extent, longest_sum); part < parts; ++part) {
      const Index first = edge(step.extent, part, parts), length = edge(step.extent, part + 1, parts) - first;
      const Bits* dense[most_rows];
      for (Index i = 0; i < count; ++i) {
        const Bits* const row = dense[i] = a + rows[i].a + first * step.a;
        if (step.a == 1) continue;
        Bits* const copy = workspace<Copies>().of_a[i];
        for (Index k = 0; k < length; ++k) copy[k] = row[k * step.a];
        dense[i] = copy;
      }
      for (Index j = 0; j < columns; j += j + 4 <= columns ? 4 : 1)
        for_strips<size < width ? 2 : vector_registers / 8>([&](auto height, Index i) {
          if (j + 4 <= columns) add_dots<size, height, 4>(totals + i * pitch + j, dense + i, b + first + j * column.b, length);
          else add_dots<size, height, 1>(totals + i * pitch + j, dense + i, b + first + j * column.b, length);
        });
    }
  }

  // Adds the pairs of lanes that are `gap` apart. The result alternates between `gap` sums from x and `gap` sums from
  // y.
  template <int gap, class Floats>
  static LIBNODES_INLINE Floats folded(Floats x, Floats y) {
    return shuffled<Butterfly<sizeof x / 4, gap, false>>(x, y) + shuffled<Butterfly<sizeof x / 4, gap, true>>(x, y);
  }

  template <int size, int height, int columns>
  __attribute__((noinline, flatten)) void add_dots(float* to, const Bits* const* a, const Bits* b, Index length) const {
    using Pairs = Vector<std::uint32_t, size / 2>;
    using V = Vector<float, size / 2>;
    constexpr int chains = height * columns <= 4 ? 2 : 1;
    V sums[chains][height][columns];
    unrolled<chains * height * columns>([&](auto n) { sums[n / columns / height][n / columns % height][n % columns] = V{}; });
    const Index across = column.b, ahead = columns * across;
    const auto add = [&](Index k, Pairs mask) {
      V x[height][2];
      unrolled<height>([&](auto i) {
        const Pairs pairs = in_register(get<Pairs>(a[i] + k)) & mask;
        x[i][0] = evens(pairs), x[i][1] = odds(pairs);
      });
      unrolled<columns>([&](auto j) {
        const Pairs y = in_register(get<Pairs>(b + j * across + k)) & mask;
        if constexpr (columns > 1) __builtin_prefetch(b + j * across + k + ahead, 0, 2);
        unrolled<height>([&](auto i) { sums[0][i][j] += x[i][0] * evens(y), sums[chains - 1][i][j] += x[i][1] * odds(y); });
      });
    };
    Index k = 0;
    for (; k + size <= length; k += size) add(k, ~Pairs{});
    // The last vector overlaps the one before it. Both factors are masked, since zero times infinity is NaN.
    if (k < length) add(length - size, Pairs(rising<std::int16_t, size>() >= std::int16_t(k + size - length)));
    unrolled<height>([&](auto i) {
      V* const row = sums[0][i];
      if constexpr (chains > 1) unrolled<columns>([&](auto j) { row[j] += sums[1][i][j]; });
      if constexpr (columns == 1) {
        to[i * pitch] += sum_of(row[0]);
      } else {
        using Four = Vector<float, 4>;
        V all = folded<2>(folded<1>(row[0], row[1]), folded<1>(row[2], row[3]));
        if constexpr (size > 16) all += shuffled<Flip<8>>(all, all);
        if constexpr (size > 8) all += shuffled<Flip<4>>(all, all);
        put(to + i * pitch, get<Four>(to + i * pitch) + get<Four>(&all));
      }
    });
  }

  template <bool upper>
  struct Zip {
    static constexpr int from(int i) { return i / 2 + upper * lanes<float> / 2 + i % 2 * lanes<float>; }
  };

  // Computes the totals if the columns are contiguous in b. Each vector of b widens to a vector of even columns and one
  // of odd columns, which stay separate in the totals until the end. The last vector of b overlaps the previous one.
  void sum_rows(const Bits* a, const Bits* b, Index columns) {
    Index k = 0;
    const auto add = [&](auto depth) {
      for (; k + depth <= step.extent; k += depth)
        for_strips<4>([&](auto height, Index i) { add_rows<height, depth>(totals + i * pitch, rows + i, a + k * step.a, b + k * step.b, columns); });
    };
    add(std::integral_constant<int, 8>()), add(std::integral_constant<int, 1>());
    for (float* row = totals; row < totals + count * pitch; row += pitch)
      for (Index j = 0; j < columns; j += width) {
        const V even = get<V>(row + j), odd = get<V>(row + j + width / 2);
        float* const to = row + std::min(j, columns - width);
        put(to, shuffled<Zip<false>>(even, odd)), put(to + width / 2, shuffled<Zip<true>>(even, odd));
      }
  }

  template <int height, int depth>
  __attribute__((noinline, flatten)) void add_rows(float* to, const Loop* strip, const Bits* a, const Bits* b, Index columns) const {
    float factors[depth][height];
    unrolled<depth * height>([&](auto n) { factors[n / height][n % height] = std::bit_cast<float>(std::uint32_t(a[strip[n % height].a + n / height * step.a]) << 16); });
    const Index down = step.b, across = pitch, ahead = depth * down;
    for (Index j = 0; j < columns; j += width) {
      const Bits* const from = b + std::min(j, columns - width);
      V sums[height][2];
      unrolled<height>([&](auto i) { sums[i][0] = sums[i][1] = V{}; });
      unrolled<depth>([&](auto k) {
        const Pairs y = in_register(get<Pairs>(from + k * down));
        __builtin_prefetch(from + k * down + ahead, 0, 2);
        unrolled<height>([&](auto i) { sums[i][0] += factors[k][i] * evens(y), sums[i][1] += factors[k][i] * odds(y); });
      });
      unrolled<2 * height>([&](auto n) {
        float* const total = to + n / 2 * across + j + n % 2 * width / 2;
        put(total, get<V>(total) + sums[n / 2][n % 2]);
      });
    }
  }
};

}  // namespace libnodes::native::narrow
