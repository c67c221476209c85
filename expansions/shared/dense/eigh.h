// Hermitian eigenproblems: Householder's reduction to a real tridiagonal matrix, and the implicit QR iteration.
#pragma once

#include "iteration.h"

#pragma GCC visibility push(hidden)
namespace libnodes::dense {

// The operands are A, the eigenvalues and the eigenvectors. Only the lower triangle of A is read, and the vectors
// overwrite A in the workspace.
template <bool has_vectors>
struct Eigh {
  static constexpr int inputs = 1;
  static constexpr bool may_fail = true;
  Index m, n;  // The matrix is square, so m == n.

  LIBNODES_SMALL Index values() const { return n * n; }
  LIBNODES_SMALL Index workspace_size() const { return n * (n + 3); }
  LIBNODES_SMALL Slot slot(int operand) const { return operand == 1 ? by_columns(values(), n, 1) : by_columns(0, n, n); }

  template <class P>
  LIBNODES_PORTABLE auto largest(P a) const {
    RealOf<ElementOf<P>> size{};
    for (Index j = 0; j < n; ++j) {
      size = larger(size, real(a[j + j * n]));
      for (Index i = j + 1; i < n; ++i) size = larger(size, a[i + j * n]);
    }
    return size;
  }

  template <class P>
  LIBNODES_PORTABLE bool run(P a) const {
    using E = ElementOf<P>;
    const P diagonal = a + values(), off_diagonal = diagonal + n, tau = off_diagonal + n;
    if (n == 1) return diagonal[0] = from_real<E>(real(a[0])), a[0] = constant<E>(1), true;
    const Normalisation<RealOf<E>> normalisation(largest(a));
    // Up to order 2, NumPy does not iterate and so cannot fail.
    if (n > 2 && any(!normalisation.is_finite)) return false;
    for (Index j = 0; j < n; ++j)
      for (Index i = j; i < n; ++i) a[i + j * n] = normalisation.applied(a[i + j * n]);

    reduce(a, diagonal, off_diagonal, tau);
    if constexpr (has_vectors) multiply_out_lower(n, a, tau);
    const Reals<P> d{diagonal};
    if (!iterate(d, Reals<P>{off_diagonal}, a, normalisation.size)) return false;
    sort<true>(n, d, [&](auto mask, Index j, Index k) { exchange_columns(mask, has_vectors ? n : 0, a, j, k); });
    for (Index i = 0; i < n; ++i) d[i] = normalisation.value(d[i]);
    if constexpr (has_vectors) normalisation.mark(n * n, a);
    return true;
  }

  // Reduces A to tridiagonal form. Each reflector changes the trailing block B to B - v p^H - p v^H, where p is stored
  // in the part of `diagonal` that has not been filled yet.
  template <class P>
  LIBNODES_PORTABLE void reduce(P a, P diagonal, P off_diagonal, P taus) const {
    using E = ElementOf<P>;
    for (Index k = 0; k < n; ++k) {
      diagonal[k] = a[k + k * n];
      const Index length = n - k - 1;
      if (length == 0) break;
      const P v = a + (k + 1 + k * n), block = v + n, p = diagonal + (k + 1);
      const E tau = taus[k] = make_reflector(length, v);
      off_diagonal[k] = v[0], v[0] = constant<E>(1);
      if (!any(magnitude(tau) != 0)) continue;

      for (Index i = 0; i < length; ++i) p[i] = E{};
      E overlap{};
      for (Index j = 0; j < length; ++j) {
        const P column = block + j * n;
        const E x = v[j];
        E sum = p[j] + x * real(column[j]);
        for (Index i = j + 1; i < length; ++i) p[i] = p[i] + column[i] * x, sum = sum + conjugate(column[i]) * v[i];
        p[j] = sum * tau, overlap = overlap + conjugate(p[j]) * x;
      }
      overlap = overlap * tau * constant<RealOf<E>>(0.5);
      for (Index i = 0; i < length; ++i) p[i] = p[i] - overlap * v[i];
      for (Index j = 0; j < length; ++j) {
        const P column = block + j * n;
        const E x = conjugate(p[j]), y = conjugate(v[j]);
        for (Index i = j; i < length; ++i) column[i] = column[i] - v[i] * x - p[i] * y;
      }
    }
  }

  // Diagonalises the tridiagonal matrix (d, e), and returns whether the iteration converged. Eigenvalues converge at the
  // bottom. A sweep chases a bulge down the unreduced block, which starts at `first` in each lane and at `top` in the
  // lane where it is longest.
  template <class P, class R>
  LIBNODES_PORTABLE bool iterate(Reals<P> d, Reals<P> e, P vectors, R size) const {
    const R one = constant<R>(1);
    for (Index last = n - 1; last > 0; --last)
      for (int sweeps = 0;; ++sweeps) {
        const R noise = noise_after(sweeps, size);
        R first = constant<R>(last);
        Index top = last;
        for (; top > 0; --top) {
          const auto reaches = first == double(top), splits = is_negligible(e[top - 1], d[top - 1], d[top], noise);
          e[top - 1] = reaches && splits ? R{} : e[top - 1];
          if (!any(reaches && !splits)) break;
          first = reaches && !splits ? first - 1 : first;
        }
        if (top == last) break;
        if (sweeps == most_sweeps) return false;

        const R shift = shift_of(d[last - 1], e[last - 1], d[last]);
        R x = one, z = R{};
        for (Index i = top; i < last; ++i) {
          const auto starts = first == double(i);
          const Rotation<R> g(starts ? d[i] - shift : x, starts ? e[i] : z);
          if (i > top) e[i - 1] = first < double(i) ? g.length : e[i - 1];
          const R t = g.s * (d[i + 1] - d[i]) + 2 * g.c * e[i];
          d[i] = d[i] + g.s * t, d[i + 1] = d[i + 1] - g.s * t, e[i] = g.c * t - e[i];
          x = first <= double(i) ? e[i] : one;
          if (i + 1 < last) z = g.s * e[i + 1], e[i + 1] = g.c * e[i + 1];
          if constexpr (has_vectors) g.apply(n, vectors + i * n, vectors + (i + 1) * n);
        }
      }
    return true;
  }
};

}  // namespace libnodes::dense
#pragma GCC visibility pop
