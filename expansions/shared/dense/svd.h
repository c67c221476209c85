// The singular value decomposition, by the method of Golub and Reinsch: a reduction to a real bidiagonal matrix, and the
// implicit QR iteration. Both factors are products of reflections and rotations, so they are orthogonal at any rank.
#pragma once

#include "iteration.h"

#pragma GCC visibility push(hidden)
namespace libnodes::dense {

// The operands are A, the values, U and V^H. It works on a matrix with m >= n, which for a wide A is the transpose.
template <Basis basis>
struct Svd {
  static constexpr int inputs = 1;
  static constexpr bool may_fail = true;
  static constexpr bool has_vectors = basis != Basis::none;
  Index m, n;
  bool is_wide;

  LIBNODES_SMALL Svd(Index rows, Index columns)
      : m(rows < columns ? columns : rows), n(lesser(rows, columns)), is_wide(rows < columns) {}

  LIBNODES_SMALL Index width() const { return basis == Basis::none ? 0 : basis == Basis::complete ? m : n; }
  LIBNODES_SMALL Index left() const { return m * n; }
  LIBNODES_SMALL Index right() const { return left() + m * width(); }
  LIBNODES_SMALL Index values() const { return right() + n * n; }
  LIBNODES_SMALL Index workspace_size() const { return values() + 4 * n + m; }

  LIBNODES_SMALL Slot slot(int operand) const {
    if (operand == 1) return by_columns(values(), n, 1);
    const bool is_left = (operand == 2) != is_wide;
    const Slot tall = operand == 0 ? by_columns(0, m, n) : is_left ? by_columns(left(), m, width()) : by_columns(right(), n, n);
    return is_wide ? Slot{tall.offset, tall.columns, tall.rows, tall.column, tall.row} : tall;
  }

  template <class P>
  LIBNODES_PORTABLE auto largest(P a) const {
    RealOf<ElementOf<P>> size{};
    for (Index i = 0; i < m * n; ++i) size = larger(size, a[i]);
    return size;
  }

  template <class P>
  LIBNODES_PORTABLE bool run(P a) const {
    using E = ElementOf<P>;
    using R = RealOf<E>;
    const P u = has_vectors ? a + left() : a, v = a + right(), diagonal = a + values(), off_diagonal = diagonal + n;
    const P left_tau = off_diagonal + n, right_tau = left_tau + n;
    const R size = largest(a);
    const Normalisation<R> normalisation(size);
    // For an infinite element NumPy returns NaN, but it may hang on the vectors of a matrix above order 2. Fail there.
    if (any(size != size) || (has_vectors && n > 2 && any(!normalisation.is_finite))) return false;
    for (Index i = 0; i < m * n; ++i) u[i] = normalisation.applied(a[i]);

    reduce(u, v, diagonal, off_diagonal, left_tau, right_tau, right_tau + n);
    if constexpr (has_vectors) multiply_out(m, width(), n, u, m, left_tau), multiply_out_lower(n, v, right_tau);
    const Reals<P> d{diagonal};
    if (!iterate(d, Reals<P>{off_diagonal}, u, v, normalisation.size)) return false;
    for (Index j = 0; j < n; ++j) {
      const R sign = d[j] < 0 ? constant<R>(-1) : constant<R>(1);
      for (Index i = 0; has_vectors && i < n; ++i) v[i + j * n] = conjugate(v[i + j * n]) * sign;
      d[j] = magnitude(d[j]);
    }
    sort<false>(n, d, [&](auto mask, Index j, Index k) {
      if (has_vectors) exchange_columns(mask, m, u, j, k), exchange_columns(mask, n, v, j, k);
    });
    for (Index i = 0; i < n; ++i) d[i] = normalisation.value(d[i]);
    if constexpr (has_vectors) {
      for (Index j = 0; j < n; ++j)
        for (Index i = 0; i < j; ++i) exchange_where(true, v[i + j * n], v[j + i * n]);
      normalisation.mark(m * width() + n * n, u);
    }
    return true;
  }

  // Reduces A to bidiagonal form. The left reflectors stay in the columns of a, and the right ones go to those of v.
  template <class P>
  LIBNODES_PORTABLE void reduce(P a, P v, P diagonal, P off_diagonal, P left_tau, P right_tau, P sums) const {
    using E = ElementOf<P>;
    for (Index k = 0; k < n; ++k) {
      const P corner = a + (k + k * m);
      const Index rows = m - k - 1, columns = n - k - 1;
      left_tau[k] = make_reflector(rows + 1, corner), diagonal[k] = corner[0];
      if (columns == 0) break;
      reflect(rows + 1, corner, conjugate(left_tau[k]), columns, corner + m, m);

      const P w = v + (k + 1 + k * n), block = corner + (1 + m);
      for (Index j = 0; j < columns; ++j) w[j] = conjugate(corner[(j + 1) * m]);
      const E tau = right_tau[k] = make_reflector(columns, w);
      off_diagonal[k] = w[0], w[0] = constant<E>(1);
      if (!any(magnitude(tau) != 0)) continue;
      for (Index i = 0; i < rows; ++i) sums[i] = block[i];
      for (Index j = 1; j < columns; ++j) {
        const E x = w[j];
        for (Index i = 0; i < rows; ++i) sums[i] = sums[i] + block[i + j * m] * x;
      }
      for (Index j = 0; j < columns; ++j) {
        const E x = conjugate(w[j]) * tau;
        for (Index i = 0; i < rows; ++i) block[i + j * m] = block[i + j * m] - sums[i] * x;
      }
    }
  }

  // Diagonalises the bidiagonal matrix (d, e) like Eigh::iterate, but each step of a sweep rotates from both sides.
  template <class P, class R>
  LIBNODES_PORTABLE bool iterate(Reals<P> d, Reals<P> e, P u, P v, R size) const {
    const R one = constant<R>(1);
    for (Index last = n - 1; last > 0; --last)
      for (int sweeps = 0;; ++sweeps) {
        const R noise = noise_after(sweeps, size);
        R first = constant<R>(last);
        Index top = last;
        for (; top > 0; --top) {
          const Index i = top - 1;
          const auto reaches = first == double(top), splits = is_negligible(e[i], d[i], d[top], noise);
          const auto vanishes = reaches && !splits && is_negligible(d[i], e[i], R{}, noise);
          if (any(vanishes)) clear_row(vanishes, i, last, d, e, u);
          e[i] = reaches && splits ? R{} : e[i];
          const auto goes_on = reaches && !splits && !vanishes;
          if (!any(goes_on)) break;
          first = goes_on ? first - 1 : first;
        }
        if (top == last) break;
        if (sweeps == most_sweeps) return false;

        const R above = last > 1 ? e[last - 2] : R{}, p = d[last - 1], b = e[last - 1], q = d[last];
        const R shift = shift_of(p * p + above * above, p * b, q * q + b * b);
        R x = one, z = R{};
        for (Index i = top; i < last; ++i) {
          const auto starts = first == double(i), is_active = first <= double(i);
          const Rotation<R> g(starts ? d[i] * d[i] - shift : x, starts ? d[i] * e[i] : z);
          if (i > top) e[i - 1] = first < double(i) ? g.length : e[i - 1];
          const R upper = g.c * e[i] - g.s * d[i], lower = g.c * d[i + 1];
          const Rotation<R> h(is_active ? g.c * d[i] + g.s * e[i] : one, g.s * d[i + 1]);
          d[i] = is_active ? h.length : d[i], e[i] = h.c * upper + h.s * lower, d[i + 1] = h.c * lower - h.s * upper;
          x = is_active ? e[i] : one;
          if (i + 1 < last) z = h.s * e[i + 1], e[i + 1] = h.c * e[i + 1];
          if constexpr (has_vectors) g.apply(n, v + i * n, v + (i + 1) * n), h.apply(m, u + i * m, u + (i + 1) * m);
        }
      }
    return true;
  }

  // A zero on the diagonal would stop a sweep. Rotations against the later rows clear its row, and so split the block.
  template <class Mask, class P>
  LIBNODES_PORTABLE void clear_row(Mask mask, Index row, Index last, Reals<P> d, Reals<P> e, P u) const {
    using R = RealOf<ElementOf<P>>;
    R z = mask ? e[row] : R{};
    d[row] = mask ? R{} : d[row], e[row] = mask ? R{} : e[row];
    for (Index i = row + 1; i <= last; ++i) {
      const Rotation<R> g(mask ? d[i] : constant<R>(1), z);
      d[i] = mask ? g.length : d[i];
      if (i < last) z = -g.s * e[i], e[i] = g.c * e[i];
      if constexpr (has_vectors) g.apply(m, u + i * m, u + row * m);
    }
  }
};

}  // namespace libnodes::dense
#pragma GCC visibility pop
