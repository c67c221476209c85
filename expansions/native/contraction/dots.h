// Products with few rows, whose sums run along the memory of both operands: the vectors lie along the sum.
#pragma once

#include "boxes.h"

namespace libnodes::native {

template <class T>
class Dots {
  using V = Elements<T>;
  static constexpr int most_rows = is_complex<T> || vector_registers < 32 ? 2 : 4, most_columns = is_complex<T> ? 2 : 4;

 public:
  explicit Dots(const Product<T>& p) : p(p) {}

  // Sums are added up box by box, which keeps the rows of a in the cache and bounds the rounding errors.
  void run() {
    const Loops sums = ordered(p.sums, &Loop::b), outer = joined(p.rows.without(0), p.batch);
    const Loops columns = ordered(p.columns, &Loop::b), others = joined(columns.without(0), outer);
    const Boxes boxes(sums, (32 << 10) / sizeof(T), 4 * lanes<T>, &Loop::a, 256 / sizeof(T));
    row = p.rows[0], column = columns[0];
    for (Index number = 0; number < boxes.count; ++number) {
      const auto [origin, edges] = boxes[number];
      const Loops shape = boxes.shape(edges), rest = shape.without(0);
      along = shape[0], runs = &rest, beta = number ? T(1) : p.beta;
      Cursor at(others, 0);
      do over_columns(p.c + at.out, p.a.data + origin.a + at.a, p.b.data + origin.b + at.b, column.extent);
      while (at.next());
    }
  }

 private:
  const Product<T>& p;
  Loop row, column, along;
  const Loops* runs;
  T beta;

  template <int width = most_columns>
  void over_columns(T* c, const T* a, const T* b, Index left) const {
    for (; left >= width; left -= width, c += width * column.out, b += width * column.b) over_rows<width>(c, a, b, row.extent);
    if constexpr (width > 1) over_columns<1>(c, a, b, left);
  }

  template <int width, int height = most_rows>
  void over_rows(T* c, const T* a, const T* b, Index left) const {
    for (; left >= height; left -= height, c += height * row.out, a += height * row.a) multiply<height, width>(c, a, b);
    if constexpr (height > 1) over_rows<width, height / 2>(c, a, b, left);
  }

  static LIBNODES_INLINE V gathered(const T* from, Index stride, Index count) {
    if (stride == 1) return Part<T>(0, count).get(from);
    T elements[lanes<T>] = {};
    for (Index i = 0; i < count; ++i) elements[i] = from[i * stride];
    return get<V>(elements);
  }

  template <int height, int width>
  __attribute__((noinline)) void multiply(T* c, const T* a, const T* b) const {
    constexpr int chains = height * width == 1 ? 4 : 1;
    // For complex numbers: the products of like parts, and those of unlike parts.
    V total[chains][height][width][parts<T>] = {};
    const Index down = row.a, across = column.b, length = along.extent;
    const auto add = [&](int chain, auto from_a, auto from_b) __attribute__((always_inline)) {
      V x[height];
#pragma GCC unroll 4
      for (int i = 0; i < height; ++i) x[i] = from_a(i * down);
#pragma GCC unroll 4
      for (int j = 0; j < width; ++j) {
        const V y = from_b(j * across);
#pragma GCC unroll 4
        for (int i = 0; i < height; ++i) {
          total[chain][i][j][0] += x[i] * y;
          if constexpr (is_complex<T>) total[chain][i][j][1] += x[i] * turned(y);
        }
      }
    };
    Cursor at(*runs, 0);
    do {
      const T *x = a + at.a, *y = b + at.b;
      Index k = 0;
      for (; along.a == 1 && along.b == 1 && k + chains * lanes<T> <= length;)
#pragma GCC unroll 4
        for (int chain = 0; chain < chains; ++chain, k += lanes<T>)
          add(chain, [&](Index i) { return get<V>(x + k + i); }, [&](Index j) { return get<V>(y + k + j); });
      for (; k < length; k += lanes<T>) {
        const Index count = std::min<Index>(lanes<T>, length - k);
        add(0, [&](Index i) { return gathered(x + k * along.a + i, along.a, count); },
            [&](Index j) { return gathered(y + k * along.b + j, along.b, count); });
      }
    } while (at.next());
#pragma GCC unroll 4
    for (int i = 0; i < height; ++i)
#pragma GCC unroll 4
      for (int j = 0; j < width; ++j) {
        V sum[parts<T>] = {};
        for (int chain = 0; chain < chains; ++chain)
          for (int part = 0; part < parts<T>; ++part) sum[part] += total[chain][i][j][part];
        host::update(c[i * row.out + j * column.out], p.alpha, finish(sum), beta);
      }
  }

  LIBNODES_INLINE T finish(const V* sum) const {
    const auto added = [](V v) { return collapse<Real<T>, lanes<Real<T>>>(v, [](auto x, auto y) { return x + y; }); };
    if constexpr (is_complex<T>) {
      // The lanes hold (ar br, ai bi) and (-ar bi, ai br).
      const bool is_mixed = p.a.conjugate != p.b.conjugate;
      const auto imaginary = added(is_mixed ? sum[1] : -mirrored(sum[1]));
      return {added(is_mixed ? sum[0] : mirrored(sum[0])), p.a.conjugate ? -imaginary : imaginary};
    } else {
      return added(sum[0]);
    }
  }
};

}  // namespace libnodes::native
