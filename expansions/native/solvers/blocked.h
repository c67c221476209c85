// LU and Cholesky factorisations of one large real matrix. They halve it recursively, so that nearly all the work is in
// one product kernel. The matrix is row-major, which makes row exchanges cheap, and is padded to a multiple of `strip`,
// the width of two vectors.
#pragma once

#include <algorithm>

#include "../../shared/dense/numbers.h"
#include "../shuffles.h"

#pragma GCC visibility push(hidden)
namespace libnodes::native::blocks {

using V = Vector<double>;
constexpr Index width = lanes<double>, strip = 2 * width;

constexpr Index padded(Index count) { return (count + strip - 1) / strip * strip; }

// The pitch is an odd number of strips, so that the rows of a column fall into different cache sets.
constexpr Index pitch_for(Index columns) { return (padded(columns) / strip | 1) * strip; }

constexpr Index half(Index count) { return padded(count / 2); }

// A part of the matrix, or of its transpose.
struct Block {
  double* data;
  Index row, column = 1;  // The strides.

  double& operator()(Index i, Index j) const { return data[i * row + j * column]; }
  Block from(Index i, Index j) const { return {&(*this)(i, j), row, column}; }
  Block transposed() const { return {data, column, row}; }
};

template <int height>
LIBNODES_INLINE void subtract_tile(Index depth, Block a, const double* b, Index pitch, Block c) {
  V sums[height][2] = {};
  unrolled<height>([&](int i) { __builtin_prefetch(c.data + i * c.row); });
#pragma GCC unroll 2
  for (Index k = 0; k < depth; ++k, b += pitch, a.data += a.column) {
    const V left = get<V>(b), right = get<V>(b + width);
    unrolled<height>([&](int i) { sums[i][0] += a.data[i * a.row] * left, sums[i][1] += a.data[i * a.row] * right; });
  }
  unrolled<height>([&](int i) {
    double* const to = c.data + i * c.row;
    put(to, get<V>(to) - sums[i][0]), put(to + width, get<V>(to + width) - sums[i][1]);
  });
}

// c -= a b, on this thread. A strip of b stays in the L1 cache while the rows of a stream from the L2 cache.
template <class = void>
__attribute__((noinline)) void subtract_here(Index rows, Index columns, Index depth, Block a, Block b, Block c) {
  constexpr Index most_rows = 120, most_depth = 2048 / strip;
  alignas(64) double packed[most_depth * strip];
  for (Index k = 0; k < depth; k += most_depth)
    for (Index first = 0; first < rows; first += most_rows)
      for (Index j = 0, steps = std::min(most_depth, depth - k), last = std::min(rows, first + most_rows); j < columns; j += strip) {
        const double* from = &b(k, j);
        Index pitch = b.row, i = first;
        if (steps > 32 && last - first > 32) {
          for (Index l = 0; l < steps; ++l) std::memcpy(packed + l * strip, from + l * pitch, strip * sizeof(double));
          from = packed, pitch = strip;
        }
        for (; last - i >= 6 && last - i != 8; i += 6) subtract_tile<6>(steps, a.from(i, k), from, pitch, c.from(i, j));
        for (; last - i >= 4; i += 4) subtract_tile<4>(steps, a.from(i, k), from, pitch, c.from(i, j));
        if (i < last) subtract_tile<2>(steps, a.from(i, k), from, pitch, c.from(i, j));
      }
}

// Calls body(first, count) on ranges of whole strips, in parallel if there are enough multiplications.
template <class Body>
void in_parts(bool parallel, Index count, double multiplications, Body body) {
  if (!parallel || multiplications < 1 << 17) return body(0, count);
  host::share(count / strip, true, [&](Index first, Index last) { body(first * strip, (last - first) * strip); });
}

template <class = void>
void subtract(bool parallel, Index rows, Index columns, Index depth, Block a, Block b, Block c) {
  in_parts(parallel, rows, double(rows) * columns * depth, [&](Index first, Index count) {
    subtract_here(count, columns, depth, a.from(first, 0), b, c.from(first, 0));
  });
}

enum class Triangle { unit_lower, lower, upper };

// Replaces x by the solution of t y = x.
template <Triangle triangle>
void substitute(bool parallel, Index order, Index columns, Block t, Block x) {
  constexpr bool is_upper = triangle == Triangle::upper;
  if (parallel && columns >= 4 * strip)
    return in_parts(true, columns, 0.5 * order * order * columns, [&](Index first, Index count) {
      substitute<triangle>(false, order, count, t, x.from(0, first));
    });
  if (order > strip) {
    const Index done = half(order), rest = order - done, first = is_upper ? rest : 0, second = is_upper ? 0 : done;
    substitute<triangle>(parallel, done, columns, t.from(first, first), x.from(first, 0));
    subtract(parallel, rest, columns, done, t.from(second, first), x.from(first, 0), x.from(second, 0));
    return substitute<triangle>(parallel, rest, columns, t.from(second, second), x.from(second, 0));
  }
  const auto at = [](int i) { return is_upper ? strip - 1 - i : i; };
  double factors[strip][strip], scales[strip];
  for (int i = 0; i < strip; ++i) {
    for (int k = 0; k < i; ++k) factors[i][k] = t(at(i), at(k));
    if constexpr (triangle != Triangle::unit_lower) {
      const dense::Divisor<double> divide(t(at(i), at(i)));
      factors[i][i] = divide.inverse, scales[i] = divide.scale;
    }
  }
  for (Index j = 0; j < columns; j += width) {
    V found[strip];
    unrolled<strip>([&](auto i) {
      V row = get<V>(&x(at(i), j));
      unrolled<i>([&](int k) { row -= factors[i][k] * found[k]; });
      if constexpr (triangle != Triangle::unit_lower) row = row * scales[i] * factors[i][i];
      put(&x(at(i), j), found[i] = row);
    });
  }
}

// Returns the first row from k on whose magnitude equals `largest`.
LIBNODES_INLINE Index largest_of(const double* column, Index k, Index rows, double largest) {
  for (Index i = 0; i < rows; i += width)
    if (dense::any(dense::magnitude(get<V>(column + i)) == largest))
      for (Index row = std::max(i, k); row < i + width; ++row)
        if (dense::magnitude(column[row]) == largest) return row;
  return k;
}

class Lu {
 public:
  // `a` has `order` rows, and after its square part `columns` right-hand sides. `panel` has room for one strip of it.
  Lu(bool parallel, Index order, Index columns, Block a, double* panel)
      : parallel(parallel), order(order), columns(columns), a(a), panel(panel) {}

  // Replaces the right-hand sides by the solution. Returns false if a pivot is zero.
  template <class = void>
  bool solve() const {
    if (!factorise(0, order)) return false;
    substitute<Triangle::unit_lower>(parallel, order, columns, a, a.from(0, order));
    substitute<Triangle::upper>(parallel, order, columns, a, a.from(0, order));
    return true;
  }

 private:
  bool parallel;
  Index order, columns;
  Block a;
  double* panel;

  // Factorises `count` columns from the diagonal down.
  template <class = void>
  bool factorise(Index first, Index count) const {
    if (count == strip) return factorise_strip(first);
    const Index left = half(count), middle = first + left, right = count - left;
    if (!factorise(first, left)) return false;
    substitute<Triangle::unit_lower>(parallel, left, right, a.from(first, first), a.from(first, middle));
    subtract(parallel, order - middle, right, left, a.from(middle, first), a.from(first, middle), a.from(middle, middle));
    return factorise(middle, right);
  }

  // Factorises one strip in a column-major copy. It is left-looking: a column is updated just before its pivot is
  // chosen.
  template <class = void>
  __attribute__((noinline)) bool factorise_strip(Index first) const {
    const Index rows = order - first, pitch = pitch_for(rows);
    const Block own = a.from(first, first), copy{panel, 1, pitch};
    for (Index i = 0; i < rows; i += width)
      for (Index j = 0; j < strip; j += width) transpose(&own(i, j), own.row, &copy(i, j), pitch);
    for (Index k = 0; k < strip; ++k) {
      double *const column = &copy(0, k), above[strip];
      for (Index i = 0; i < k; ++i) {
        double sum = 0;
        for (Index l = 0; l < i; ++l) sum += copy(i, l) * above[l];
        above[i] = column[i] - sum;
      }
      V sizes{};
      for (Index i = k / width * width; i < rows; i += width) {
        V sums{};
        for (Index l = 0; l < k; ++l) sums += get<V>(&copy(i, l)) * above[l];
        const V x = rising<double>() >= double(k - i) ? get<V>(column + i) - sums : V{};
        put(column + i, x), sizes = dense::larger(sizes, x);
      }
      const double largest = collapse<double, width>(sizes, [](auto x, auto y) { return dense::larger(x, y); });
      if (largest == 0) return false;
      if (const Index row = largest_of(column, k, rows, largest); row != k) {
        for (Index j = 0; j < strip; ++j) std::swap(copy(k, j), copy(row, j));
        std::swap_ranges(&a(first + k, 0), &a(first + k, order + columns), &a(first + row, 0));
      }
      const dense::Divisor<double> divide(above[k] = column[k]);
      for (Index i = k / width * width; i < rows; i += width) put(column + i, get<V>(column + i) * divide.scale * divide.inverse);
      for (Index i = 0; i < strip; ++i) column[i] = i <= k ? above[i] : column[i];
    }
    for (Index i = 0; i < rows; i += width)
      for (Index j = 0; j < strip; j += width) transpose(&copy(i, j), pitch, &own(i, j), own.row);
    return true;
  }

  // Transposes a square of vectors.
  LIBNODES_INLINE static void transpose(const double* from, Index from_pitch, double* to, Index to_pitch) {
    V rows[width];
    unrolled<width>([&](int i) { rows[i] = get<V>(from + i * from_pitch); });
    native::transpose<double>(rows);
    unrolled<width>([&](int i) { put(to + i * to_pitch, rows[i]); });
  }
};

// Replaces the upper triangle by U, with U^T U = a, and leaves garbage below it. Returns false if a is not positive
// definite. As in NumPy, a NaN is not a failure.
template <class = void>
bool cholesky(bool parallel, Index order, Block a) {
  for (Index k = 0; order == strip && k < strip; ++k) {
    if (a(k, k) <= 0) return false;
    const double diagonal = dense::root(a(k, k)), inverse = 1 / diagonal;
    for (Index j = k + 1; j < strip; ++j) a(k, j) *= inverse;
    a(k, k) = diagonal;
    for (Index i = k + 1; i < strip; ++i)
      for (Index j = i; j < strip; ++j) a(i, j) -= a(k, i) * a(k, j);
  }
  if (order == strip) return true;
  const Index done = half(order), rest = order - done;
  const Block beside = a.from(0, done), corner = a.from(done, done);
  if (!cholesky(parallel, done, a)) return false;
  substitute<Triangle::lower>(parallel, done, rest, a.transposed(), beside);
  // Update the trailing triangle in bands of rows. Long and short bands alternate, to balance the threads.
  constexpr Index band = 48;
  const Index bands = (rest + band - 1) / band;
  host::share(bands, parallel && rest >= 2 * band, [&](Index task, Index end) {
    for (; task < end; ++task) {
      const Index i = (task % 2 ? bands - 1 - task / 2 : task / 2) * band;
      subtract_here(std::min(band, rest - i), rest - i, done, beside.from(0, i).transposed(), beside.from(0, i), corner.from(i, i));
    }
  });
  return cholesky(parallel, rest, corner);
}

}  // namespace libnodes::native::blocks
#pragma GCC visibility pop
