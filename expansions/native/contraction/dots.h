// Products with few rows, whose sums run along the memory of both operands: the vectors lie along the sum.
#pragma once

#include "boxes.h"

namespace libnodes::native {

template <class T>
class Dots {
  using V = Elements<T>;
  static constexpr int most_rows = is_complex<T> || vector_registers < 32 ? 2 : 4, most_columns = is_complex<T> ? 2 : 4;

 public:
  explicit Dots(const Product<T>& p) : p(p), is_far(p.has_far_b()) {}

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
  const bool is_far;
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
    const Real<T>* const real = reinterpret_cast<const Real<T>*>(from);
    V v{};
    if (count == lanes<T>) unrolled<lanes<Real<T>>>([&](auto i) { v[int(i)] = real[i / parts<T> * parts<T> * stride + i % parts<T>]; });
    else for (int i = 0; i < count * parts<T>; ++i) v[i] = real[i / parts<T> * parts<T> * stride + i % parts<T>];
    return v;
  }

  template <int height, int width>
  __attribute__((noinline, flatten)) void multiply(T* c, const T* a, const T* b) const {
    constexpr int chains = height * width == 1 ? 4 : 1;
    V like[chains][height][width] = {}, unlike[chains][height][width] = {};  // Products of such parts of complex numbers.
    const Index down = row.a, across = column.b, length = along.extent;
    const Index ahead = is_far || length < 16 * lanes<T> ? std::max<Index>(width * across, 4096 / sizeof(T)) : 0;
    const auto add = [&](auto chain, auto from_a, auto from_b) {
      V x[height];
      unrolled<height>([&](auto i) { x[i] = in_register(from_a(i * down)); });
      unrolled<width>([&](auto j) {
        const V y = in_register(from_b(j * across));
        unrolled<height>([&](auto i) {
          like[chain][i][j] += x[i] * y;
          if constexpr (is_complex<T>) unlike[chain][i][j] += x[i] * turned(y);
        });
      });
    };
    Cursor at(*runs, 0);
    do {
      const T *x = a + at.a, *y = b + at.b;
      Index k = 0;
      while (along.a == 1 && along.b == 1 && k + chains * lanes<T> <= length)
        unrolled<chains>([&](auto chain) {
          add(chain, [&](Index i) { return get<V>(x + k + i); },
              [&](Index j) { return __builtin_prefetch(y + k + j + ahead), get<V>(y + k + j); });
          k += lanes<T>;
        });
      for (; k < length; k += lanes<T>) {
        const Index count = std::min<Index>(lanes<T>, length - k);
        add(std::integral_constant<int, 0>(), [&](Index i) { return gathered(x + k * along.a + i, along.a, count); },
            [&](Index j) { return gathered(y + k * along.b + j, along.b, count); });
      }
    } while (at.next());
    unrolled<height * width>([&](auto n) {
      constexpr int i = n / width, j = n % width;
      unrolled<chains - 1>([&](auto m) { like[0][i][j] += like[m + 1][i][j], unlike[0][i][j] += unlike[m + 1][i][j]; });
      host::update(c[i * row.out + j * column.out], p.alpha, finish(like[0][i][j], unlike[0][i][j]), beta);
    });
  }

  LIBNODES_INLINE T finish(V like, V unlike) const {
    if constexpr (is_complex<T>) {
      // The lanes hold (ar br, ai bi) and (-ar bi, ai br).
      const bool is_mixed = p.a.conjugate != p.b.conjugate;
      const auto imaginary = sum_of(is_mixed ? unlike : -mirrored(unlike));
      return {sum_of(is_mixed ? like : mirrored(like)), p.a.conjugate ? -imaginary : imaginary};
    } else {
      return sum_of(like);
    }
  }
};

}  // namespace libnodes::native
