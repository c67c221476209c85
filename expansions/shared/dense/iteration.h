// Code shared by the QR iterations for eigenvalues and for singular values. All lanes take the same steps, and a lane
// that does not need a step gets the identity rotation. So a result does not depend on the other lanes.
#pragma once

#include "qr.h"

#pragma GCC visibility push(hidden)
namespace libnodes::dense {

// The Givens rotation that maps (x, z) to (length, 0).
template <class R>
struct Rotation {
  R c, s, length;

  LIBNODES_SMALL Rotation(R x, R z) {
    R sum = x * x + z * z, back = constant<R>(1);
    if (const auto is_tiny = sum < 0x1p-900; any(is_tiny)) {
      const auto is_zero = x == 0 && z == 0;
      const R scale = is_tiny ? constant<R>(0x1p600) : back;
      x = is_zero ? back : x * scale, z = z * scale;
      sum = is_tiny ? x * x + z * z : sum, back = is_zero ? R{} : 1 / scale;
    }
    const R norm = root(sum), inverse = 1 / norm;
    c = x * inverse, s = z * inverse, length = norm * back;
  }

  template <class P>
  LIBNODES_SMALL void apply(Index count, P x, P y) const {
    for (Index i = 0; i < count; ++i) {
      const auto first = x[i], second = y[i];
      x[i] = first * c + second * s, y[i] = second * c - first * s;
    }
  }
};

// A view of the real parts of an array's elements.
template <class P>
struct Reals {
  P elements;

  LIBNODES_SMALL auto& operator[](Index i) const {
    if constexpr (has_parts<ElementOf<P>>) return elements[i].re;
    else return elements[i];
  }
};

// Wilkinson's shift: the eigenvalue of [[p, b], [b, q]] that is nearer to q.
template <class R>
LIBNODES_SMALL R shift_of(R p, R b, R q) {
  const R half = (p - q) * 0.5;
  return q - b * b / (half + with_sign(root(half * half + b * b + 0x1p-1000), half));
}

// The limit on the sweeps for one value. Two or three are usual.
constexpr int most_sweeps = 80;

// Returns the absolute threshold below which an element counts as zero, in a matrix whose largest element is `size`.
// The first sweeps use a tiny threshold, to keep the digits of small values. Later sweeps use the usual error bound,
// under which the iteration converges.
template <class R>
LIBNODES_SMALL R noise_after(int sweeps, R size) { return size * (sweeps < 10 ? 0x1p-150 : epsilon); }

template <class R>
LIBNODES_SMALL MaskOf<R> is_negligible(R x, R left, R right, R noise) {
  return magnitude(x) <= (magnitude(left) + magnitude(right)) * epsilon + noise;
}

// Scales a matrix to about 1, so that no square overflows. A matrix that is not finite becomes zero, and its results
// NaN.
template <class R>
struct Normalisation {
  MaskOf<R> is_finite;
  Scale<R> scale;
  R size;  // The magnitude of the largest element after scaling.

  LIBNODES_SMALL explicit Normalisation(R largest)
      : is_finite(largest <= greatest), scale(largest), size(is_finite ? largest * scale.factor : R{}) {}

  template <class E>
  LIBNODES_SMALL E applied(E x) const { return either(is_finite, x * scale.factor, E{}); }
  LIBNODES_SMALL R value(R x) const { return is_finite ? x * scale.inverse : constant<R>(NAN); }

  // Sets the vectors of a matrix that is not finite to NaN.
  template <class P>
  LIBNODES_SMALL void mark(Index count, P vectors) const {
    if (any(!is_finite))
      for (Index i = 0; i < count; ++i) vectors[i] = vectors[i] * (is_finite ? constant<R>(1) : constant<R>(NAN));
  }
};

// Selection sort, which needs few exchanges of vectors. exchange(mask, i, j) swaps two vectors.
template <bool is_rising, class Values, class Exchange>
LIBNODES_PORTABLE void sort(Index n, Values d, Exchange exchange) {
  using R = ElementOf<Values>;
  for (Index k = 0; k + 1 < n; ++k) {
    R best = d[k], place = R{};
    for (Index i = k + 1; i < n; ++i) {
      const auto is_better = is_rising ? d[i] < best : d[i] > best;
      best = is_better ? d[i] : best, place = is_better ? constant<R>(i) : place;
    }
    for (Index i = k + 1; i < n; ++i)
      if (const auto takes = place == double(i); any(takes)) exchange_where(takes, d[k], d[i]), exchange(takes, k, i);
  }
}

template <class Mask, class P>
LIBNODES_SMALL void exchange_columns(Mask mask, Index rows, P matrix, Index j, Index k) {
  for (Index i = 0; i < rows; ++i) exchange_where(mask, matrix[i + j * rows], matrix[i + k * rows]);
}

}  // namespace libnodes::dense
#pragma GCC visibility pop
