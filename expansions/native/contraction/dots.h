// The kernel for products with few rows, whose sums are contiguous in both operands. It vectorises along the sum.
#pragma once

#include "blocks.h"

namespace libnodes::native {

template <class T>
class Dots {
  using V = Elements<T>;
  static constexpr int most_rows = is_complex<T> || vector_registers < 32 ? 2 : 4, most_columns = is_complex<T> ? 2 : 4;

 public:
  explicit Dots(const Product<T>& p) : p(p) {}

  // Sums are added up block by block, which keeps the rows of a in the cache and bounds the rounding errors.
  void run() {
    const Loops sums = ordered(p.sums, &Loop::b), outer = joined(p.rows.without(0), p.batch);
    const Loops columns = ordered(p.columns, &Loop::b), others = joined(columns.without(0), outer);
    const Blocks blocks(sums, (32 << 10) / sizeof(T), 4 * lanes<T>, &Loop::a, 256 / sizeof(T));
    row = p.rows[0], column = columns[0];
    for (Index number = 0; number < blocks.count; ++number) {
      const auto [origin, edges] = blocks[number];
      const Loops shape = blocks.shape(edges), rest = shape.without(0);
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
    // A tile takes columns that are far apart, so that each of them continues one long stream through memory. It takes
    // neighbouring columns if the distant ones would compete for one cache set.
    const Index tiles = left / width, apart = column.b * sizeof(T) % 4096 ? tiles : 1, next = apart == 1 ? width : 1;
    for (Index j = 0; j < tiles * next; j += next) over_rows<width>(c + j * column.out, a, b + j * column.b, row.extent, apart);
    if constexpr (width > 1) over_columns<1>(c + width * tiles * column.out, a, b + width * tiles * column.b, left % width);
  }

  template <int width, int height = most_rows>
  void over_rows(T* c, const T* a, const T* b, Index left, Index apart) const {
    for (; left >= height; left -= height, c += height * row.out, a += height * row.a) multiply<height, width>(c, a, b, apart);
    if constexpr (height > 1) over_rows<width, height / 2>(c, a, b, left, apart);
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
  __attribute__((noinline, flatten)) void multiply(T* c, const T* a, const T* b, Index apart) const {
    constexpr int chains = height * width == 1 ? 4 : height * width * parts<T> <= 4 ? 2 : 1;
    // `like` sums the products of two real or two imaginary parts, and `unlike` those of a real and an imaginary part.
    V like[chains][height][width], unlike[chains][height][width];
    unrolled<chains * height * width>([&](auto n) {
      like[n / width / height][n / width % height][n % width] = unlike[n / width / height][n / width % height][n % width] = V{};
    });
    const Index down = row.a, across = apart * column.b, length = along.extent, dense = along.a == 1 && along.b == 1 ? length : 0;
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
      while (k + chains * lanes<T> <= dense)
        unrolled<chains>([&](auto chain) {
          add(chain, [&](Index i) { return get<V>(x + k + i); }, [&](Index j) { return get<V>(y + k + j); });
          k += lanes<T>;
        });
      for (; k + lanes<T> <= dense; k += lanes<T>)
        add(std::integral_constant<int, 0>(), [&](Index i) { return get<V>(x + k + i); }, [&](Index j) { return get<V>(y + k + j); });
      for (; k < length; k += lanes<T>) {
        const Index count = std::min<Index>(lanes<T>, length - k);
        add(std::integral_constant<int, 0>(), [&](Index i) { return gathered(x + k * along.a + i, along.a, count); },
            [&](Index j) { return gathered(y + k * along.b + j, along.b, count); });
      }
    } while (at.next());
    unrolled<height * width>([&](auto n) {
      constexpr int i = n / width, j = n % width;
      unrolled<chains - 1>([&](auto m) { like[0][i][j] += like[m + 1][i][j], unlike[0][i][j] += unlike[m + 1][i][j]; });
      host::update(c[i * row.out + j * apart * column.out], p.alpha, finish(like[0][i][j], unlike[0][i][j]), beta);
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
