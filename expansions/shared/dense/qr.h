// Householder reflections, and the QR factorisation. Signs follow LAPACK's convention, so the factors are NumPy's.
#pragma once

#include "numbers.h"

#pragma GCC visibility push(hidden)
namespace libnodes::dense {

// Finds H = I - tau v v^H, with v[0] = 1, whose adjoint takes x to a real multiple of the first unit vector.
// Stores that multiple in x[0] and the rest of v in the rest of x. Returns tau, which is 0 if H is the identity.
template <class P>
LIBNODES_PORTABLE ElementOf<P> make_reflector(Index length, P x) {
  using E = ElementOf<P>;
  using R = RealOf<E>;
  R rest = magnitude(imaginary(x[0]));
  for (Index i = 1; i < length; ++i) rest = larger(rest, x[i]);
  const auto is_needed = rest != 0;
  if (!any(is_needed)) return E{};

  const Scale<R> scale(larger(rest, x[0]));
  const E head = x[0] * scale.factor;
  R sum = squared(head);
  for (Index i = 1; i < length; ++i) sum = sum + squared(x[i] * scale.factor);
  const R beta = -with_sign(root(sum), real(head));
  const E gap = head - from_real<E>(beta), factor = either(is_needed, reciprocal(gap), E{});
  for (Index i = 1; i < length; ++i) x[i] = x[i] * scale.factor * factor;
  x[0] = either(is_needed, from_real<E>(beta * scale.inverse), x[0]);
  return either(is_needed, gap * (-1 / beta), E{});
}

// Multiplies columns by I - tau v v^H. v[0] is taken to be 1.
template <class P>
LIBNODES_PORTABLE void reflect(Index length, P v, ElementOf<P> tau, Index columns, P x, Index leading) {
  if (!any(magnitude(tau) != 0)) return;
  for (Index j = 0; j < columns; ++j, x = x + leading) {
    auto sum = x[0];
    for (Index i = 1; i < length; ++i) sum = sum + conjugate(v[i]) * x[i];
    sum = sum * tau;
    x[0] = x[0] - sum;
    for (Index i = 1; i < length; ++i) x[i] = x[i] - v[i] * sum;
  }
}

// Replaces `count` reflectors, which lie below the diagonal, by the first columns of their product.
template <class P>
LIBNODES_PORTABLE void multiply_out(Index rows, Index columns, Index count, P q, Index leading, P tau) {
  using E = ElementOf<P>;
  for (Index j = count; j < columns; ++j)
    for (Index i = 0; i < rows; ++i) q[i + j * leading] = constant<E>(i == j);
  for (Index k = count - 1; k >= 0; --k) {
    const P column = q + k * leading;
    const E factor = tau[k];
    reflect(rows - k, column + k, factor, columns - k - 1, column + (k + leading), leading);
    for (Index i = 0; i < k; ++i) column[i] = E{};
    column[k] = constant<E>(1) - factor;
    for (Index i = k + 1; i < rows; ++i) column[i] = -(column[i] * factor);
  }
}

// Like multiply_out, for the n - 1 reflectors of a square matrix that start one row lower.
template <class P>
LIBNODES_PORTABLE void multiply_out_lower(Index n, P q, P tau) {
  using E = ElementOf<P>;
  for (Index j = n - 1; j > 0; --j)
    for (Index i = j + 1; i < n; ++i) q[i + j * n] = q[i + (j - 1) * n];
  for (Index i = 0; i < n; ++i) q[i] = q[i * n] = constant<E>(i == 0);
  if (n > 1) multiply_out(n - 1, n - 1, n - 1, q + (1 + n), n, tau);
}

// The columns of an orthogonal factor that are computed: none, min(m, n), or all.
enum class Basis { none, reduced, complete };

// The operands are A, R, Q and tau. With `is_raw`, R keeps the reflectors below its diagonal and has the shape of A.
template <Basis basis, bool is_raw>
struct Qr {
  static constexpr int inputs = 1;
  static constexpr bool may_fail = false;
  Index m, n;

  LIBNODES_SMALL Index count() const { return lesser(m, n); }
  LIBNODES_SMALL Index width() const { return basis == Basis::none ? 0 : basis == Basis::complete ? m : count(); }
  LIBNODES_SMALL Index tau() const { return m * n; }
  LIBNODES_SMALL Index q() const { return tau() + count(); }
  LIBNODES_SMALL Index workspace_size() const { return q() + m * width(); }

  LIBNODES_SMALL Slot slot(int operand) const {
    if (operand == 1 && !is_raw) return {0, basis == Basis::complete ? m : count(), n, 1, m, true};
    return operand < 2 ? by_columns(0, m, n) : operand == 2 ? by_columns(q(), m, width()) : by_columns(tau(), count(), 1);
  }

  template <class P>
  LIBNODES_PORTABLE bool run(P a) const {
    for (Index k = 0; k < count(); ++k) {
      const P v = a + (k + k * m);
      a[tau() + k] = make_reflector(m - k, v);
      reflect(m - k, v, conjugate(a[tau() + k]), n - k - 1, v + m, m);
    }
    if constexpr (basis != Basis::none) {
      for (Index i = 0; i < m * count(); ++i) a[q() + i] = a[i];
      multiply_out(m, width(), count(), a + q(), m, a + tau());
    }
    return true;
  }
};

}  // namespace libnodes::dense
#pragma GCC visibility pop
