// LU with partial pivoting, determinants, and substitution with triangular matrices.
#pragma once

#include "numbers.h"

#pragma GCC visibility push(hidden)
namespace libnodes::dense {

// Applies the first `done` columns of L to another column. Products are summed before they are subtracted, as in
// NumPy's OpenBLAS, so that a singular matrix tends to get an exactly zero pivot when it does in NumPy.
template <class P>
LIBNODES_SMALL void eliminate(Index rows, Index done, P l, P column, P sums) {
  for (Index i = 0; i < rows; ++i) sums[i] = ElementOf<P>{};
  for (Index k = 0; k < done; ++k) {
    const auto x = column[k] = column[k] - sums[k];
    for (Index i = k + 1; i < rows; ++i) sums[i] = sums[i] + l[i + k * rows] * x;
  }
  for (Index i = done; i < rows; ++i) column[i] = column[i] - sums[i];
}

// Exchanges row k with `row`, which differs between the lanes and is at least `first`.
template <class P, class R>
LIBNODES_SMALL void exchange_rows(Index rows, Index columns, P a, Index k, R row, Index first) {
  if constexpr (std::is_same_v<R, double>)
    if (rows > 4) {
      for (Index j = 0; j < columns; ++j) exchange_where(true, a[k + j * rows], a[Index(row) + j * rows]);
      return;
    }
  for (Index i = first; i < rows; ++i)
    if (const auto takes = row == double(i); rows <= 4 || any(takes))  // With few rows a branch costs more than it saves.
      for (Index j = 0; j < columns; ++j) exchange_where(takes, a[k + j * rows], a[i + j * rows]);
}

// Swaps the largest element on or below the diagonal of column k onto the diagonal, and returns its old row.
template <class P>
LIBNODES_SMALL auto pivot(Index rows, Index columns, Index k, P a) {
  using R = RealOf<ElementOf<P>>;
  R largest = magnitude(a[k + k * rows]), row = constant<R>(k);
  for (Index i = k + 1; i < rows; ++i) {
    const R size = magnitude(a[i + k * rows]);
    row = size > largest ? constant<R>(i) : row;
    largest = size > largest ? size : largest;
  }
  exchange_rows(rows, columns, a, k, row, k + 1);
  return row;
}

// The operands are A, both factors in one matrix, and for each step the row that was exchanged, counted from 0.
struct Lu {
  static constexpr int inputs = 1;
  static constexpr bool may_fail = false;
  Index m, n;

  LIBNODES_SMALL Index count() const { return lesser(m, n); }
  LIBNODES_SMALL Index pivots() const { return m * n; }
  LIBNODES_SMALL Index workspace_size() const { return pivots() + count() + m; }
  LIBNODES_SMALL Slot slot(int operand) const { return operand == 2 ? by_columns(pivots(), count(), 1) : by_columns(0, m, n); }

  // A zero pivot is not a failure, since there is nothing below it to eliminate.
  template <class P>
  LIBNODES_PORTABLE bool run(P a) const {
    using E = ElementOf<P>;
    for (Index k = 0; k < n; ++k) {
      const P column = a + k * m;
      if (k > 0) eliminate(m, lesser(k, m), a, column, a + (pivots() + count()));
      if (k >= m) continue;
      a[pivots() + k] = from_real<E>(pivot(m, n, k, a));
      // Below an infinite pivot the multipliers are zero, as in NumPy. The quotient of two infinities would be NaN.
      if (any(magnitude(column[k]) == INFINITY))
        for (Index i = k + 1; i < m; ++i) column[i] = either(magnitude(column[k]) == INFINITY, E{}, column[i]);
      const Divisor<E> divide(either(magnitude(column[k]) == 0, constant<E>(1), column[k]));
      for (Index i = k + 1; i < m; ++i) column[i] = divide(column[i]);
    }
    return true;
  }
};

// The operands are A and its determinant; or A, the logarithm of the determinant's modulus, and its sign.
template <bool is_logarithm>
struct Det {
  static constexpr int inputs = 1;
  static constexpr bool may_fail = false;
  Index m, n;  // The matrix is square, so m == n.

  LIBNODES_SMALL Lu lu() const { return {n, n}; }
  LIBNODES_SMALL Index workspace_size() const { return lu().workspace_size() + 2; }
  LIBNODES_SMALL Slot slot(int operand) const { return operand ? by_columns(lu().workspace_size() + operand - 1, 1, 1) : by_columns(0, n, n); }

  template <class P>
  LIBNODES_PORTABLE bool run(P a) const {
    using E = ElementOf<P>;
    if (is_logarithm || (n != 2 && n != 3)) return lu().run(a), finish(a), true;
    // Expansion by cofactors needs no division. It is used unless its terms nearly cancel, overflow or underflow.
    const Sum<E> found = n == 2 ? minor_of(a, 0, 1) : Sum<E>::of(a[6], minor_of(a, 1, 2), a[7], minor_of(a, 2, 0), a[8], minor_of(a, 0, 1));
    const auto is_accurate = 1024 * magnitude(found.value) > found.size;
    E result = found.value;
    if (any(!is_accurate)) {
      E copy[17];  // The workspace for order 3. With a copy, the matrix itself can stay in registers.
      for (Index i = 0; i < n * n; ++i) copy[i] = a[i];
      result = either(is_accurate, result, n == 2 ? by_elimination<2>(copy) : by_elimination<3>(copy));
    }
    a[slot(1).offset] = result;
    return true;
  }

  // A sum, and the `size` that bounds its error: the magnitudes of its terms plus an allowance for underflow.
  template <class E>
  struct Sum {
    E value;
    RealOf<E> size;

    LIBNODES_SMALL static Sum of(E x, Sum p, E y, Sum q, E z, Sum r) {
      return {x * p.value + y * q.value + z * r.value, magnitude(x) * p.size + magnitude(y) * q.size + magnitude(z) * r.size + 0x1p-900};
    }
  };

  // Returns the minor of rows i and k in the first two columns.
  template <class P>
  LIBNODES_SMALL Sum<ElementOf<P>> minor_of(P a, Index i, Index k) const {
    const auto first = a[i] * a[k + n], second = a[k] * a[i + n];
    return {first - second, magnitude(first) + magnitude(second) + 0x1p-900};
  }

  template <int order, class E>
  LIBNODES_NOINLINE static E by_elimination(E* a) {
    const Det det{order, order};
    return det.lu().run(a), det.finish(a), a[det.slot(1).offset];
  }

  // Computes the results from the LU factors by multiplying the pivots. If a partial product comes near overflow or
  // underflow, it sums their logarithms instead.
  template <class P>
  LIBNODES_PORTABLE void finish(P a) const {
    using E = ElementOf<P>;
    using R = RealOf<E>;
    E product = constant<E>(1);
    R logarithm{};
    auto is_in_range = R{} == 0;
    for (Index k = 0; k < n; ++k) {
      product = product * signed_pivot(a, k);
      is_in_range = is_in_range && magnitude(product) > 0x1p-1000 && magnitude(product) < 0x1p1000;
    }
    E sign = product;
    if constexpr (is_logarithm) sign = direction(product), logarithm = log_of(product);
    if (any(!is_in_range)) {
      E unit = constant<E>(1);
      R sum{};
      auto is_singular = R{} != 0;
      for (Index k = 0; k < n; ++k) {
        const E x = signed_pivot(a, k);
        unit = unit * direction(x), sum = sum + log_of(x), is_singular = is_singular || magnitude(x) == 0;
      }
      unit = either(is_singular, E{}, unit), sum = is_singular ? constant<R>(-INFINITY) : sum;
      product = either(is_in_range, product, unit * in_each_lane(sum, [](double x) { return ::exp(x); }));
      sign = either(is_in_range, sign, unit), logarithm = is_in_range ? logarithm : sum;
    }
    a[slot(1).offset] = is_logarithm ? from_real<E>(logarithm) : product, a[slot(2).offset] = sign;
  }

  template <class P>
  LIBNODES_SMALL auto signed_pivot(P a, Index k) const {
    return either(real(a[lu().pivots() + k]) == double(k), a[k + k * n], -a[k + k * n]);
  }

  template <class E>
  LIBNODES_SMALL static E direction(E x) {
    if constexpr (has_parts<E>) return Divisor<E>(from_real<E>(modulus(x)))(x);
    else return x < 0 ? constant<E>(-1) : constant<E>(1);
  }

  template <class E>
  LIBNODES_SMALL static auto log_of(E x) { return in_each_lane(modulus(x), [](double y) { return ::log(y); }); }
};

// How a triangle's diagonal is treated. `regular` is like `stored`, but a zero on the diagonal is a failure.
enum class Triangle { unused, unit, stored, regular };
enum class Exchanges { none, before, after };

// The operands are A, B, the pivots and X. It solves with the lower triangle of A, and then with the upper one.
// Rows are exchanged beforehand, or afterwards in reverse. A pivot that names no row is a failure.
template <Triangle lower, Triangle upper, Exchanges exchanges>
struct Substitution {
  static constexpr int inputs = 3;
  static constexpr bool may_fail = lower == Triangle::regular || upper == Triangle::regular || exchanges != Exchanges::none;
  Index m, n;  // The order, and the number of right-hand sides.

  LIBNODES_SMALL Index sides() const { return m * m; }
  LIBNODES_SMALL Index pivots() const { return sides() + m * n; }
  LIBNODES_SMALL Index workspace_size() const { return pivots() + m; }
  LIBNODES_SMALL Slot slot(int operand) const {
    return operand == 0 ? by_columns(0, m, m) : operand == 2 ? by_columns(pivots(), m, 1) : by_columns(sides(), m, n);
  }

  template <class P>
  LIBNODES_PORTABLE bool run(P a) const {
    if (!is_valid(a, a, m + 1)) return false;
    exchange<Exchanges::before>(a, 0, n);
    if constexpr (lower != Triangle::unused)
      for (Index k = 0; k < m; ++k) step<lower>(a, k, k + 1, m);
    if constexpr (upper != Triangle::unused)
      for (Index k = m - 1; k >= 0; --k) step<upper>(a, k, 0, k);
    exchange<Exchanges::after>(a, 0, n);
    return true;
  }

  // Checks the diagonal and the pivots. As in SciPy, any matrix is valid if there are no right-hand sides.
  template <class P, class Diagonal>
  LIBNODES_PORTABLE bool is_valid(P a, Diagonal diagonal, Index stride) const {
    for (Index k = 0; n > 0 && k < m; ++k) {
      if constexpr (lower == Triangle::regular || upper == Triangle::regular)
        if (any(magnitude(diagonal[k * stride]) == 0)) return false;
      if constexpr (exchanges != Exchanges::none)
        if (const auto row = real(a[pivots() + k]); any(row < 0 || row >= double(m))) return false;
    }
    return true;
  }

  template <Exchanges when, class P>
  LIBNODES_PORTABLE void exchange(P a, Index first_column, Index columns) const {
    if constexpr (when == exchanges)
      for (Index i = 0; columns > 0 && i < m; ++i) {
        const Index k = when == Exchanges::before ? i : m - 1 - i;
        exchange_rows(m, columns, a + (sides() + first_column * m), k, real(a[pivots() + k]), 0);
      }
  }

  // Finds row k of the solution, and eliminates it from the rows [first, end).
  template <Triangle triangle, class P>
  LIBNODES_SMALL void step(P a, Index k, Index first, Index end) const {
    const P column = a + k * m;
    const Divisor<ElementOf<P>> divide(column[k]);
    for (Index j = 0; j < n; ++j) {
      const P x = a + (sides() + j * m);
      const auto found = x[k] = triangle == Triangle::unit ? x[k] : divide(x[k]);
      for (Index i = first; i < end; ++i) x[i] = x[i] - column[i] * found;
    }
  }
};

}  // namespace libnodes::dense
#pragma GCC visibility pop
