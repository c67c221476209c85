// Complex numbers whose parts may be vectors, and roots of unity.
#pragma once

#include <cmath>

#include "nests.h"
#include "shuffles.h"

#define LIBNODES_UNROLL _Pragma("GCC unroll 16")

namespace libnodes::native::fourier {

// Unlike std::complex, this has no special handling of infinities, which no transform preserves anyway.
template <class V>
struct Complex {
  V re, im;

  LIBNODES_INLINE Complex operator+(Complex z) const { return {re + z.re, im + z.im}; }
  LIBNODES_INLINE Complex operator-(Complex z) const { return {re - z.re, im - z.im}; }
  LIBNODES_INLINE Complex conjugate() const { return {re, -im}; }
  LIBNODES_INLINE Complex plus_i_times(Complex z) const { return {re - z.im, im + z.re}; }
  LIBNODES_INLINE Complex minus_i_times(Complex z) const { return {re + z.im, im - z.re}; }

  template <class W>
  LIBNODES_INLINE Complex operator*(Complex<W> w) const {
    return {re * w.re - im * w.im, re * w.im + im * w.re};
  }
  template <class W>
  LIBNODES_INLINE Complex scaled(W factor) const {
    return {re * factor, im * factor};
  }
};

// One element of each of lanes<T> lines.
template <class T>
using Pack = Complex<Vector<T>>;

// Pins a value in registers. Otherwise GCC reloads it for each use, and recomputes it with the other sign.
template <class V>
LIBNODES_INLINE Complex<V> in_registers(Complex<V> z) {
  return {in_register(z.re), in_register(z.im)};
}

template <class E>
using Buffer = std::unique_ptr<E[], host::Free>;

template <class E>
Buffer<E> buffer(Index count) {
  return Buffer<E>(static_cast<E*>(host::allocate(count, sizeof(E))));
}

// exp(-2πik / n), as the product of entries of two short tables in extended precision.
class Roots {
 public:
  explicit Roots(Index n) : n(n) {
    while (Index(1) << 2 * shift <= n) ++shift;
    const auto turned = [=](Index k) {
      const long double angle = 0.785398163397448309615660845819875721L * k / n;
      return Wide{std::cos(angle), std::sin(angle)};
    };
    fine = buffer<Wide>(Index(1) << shift), coarse = buffer<Wide>((n >> shift) + 1);
    for (Index k = 0; k < Index(1) << shift; ++k) fine[k] = turned(k);
    for (Index k = 0; k <= n >> shift; ++k) coarse[k] = turned(k << shift);
  }

  // Returns root k, for 0 <= k < n. The tables span an eighth of the circle, so that the circle's symmetries hold
  // exactly.
  template <class T>
  __attribute__((noinline)) Complex<T> at(Index k) const {
    Index angle = 8 * k;
    const bool is_below = angle > 4 * n;
    if (is_below) angle = 8 * n - angle;
    const bool is_left = angle > 2 * n;
    if (is_left) angle = 4 * n - angle;
    const bool is_steep = angle > n;
    if (is_steep) angle = 2 * n - angle;
    const Wide z = coarse[angle >> shift] * fine[angle & ((Index(1) << shift) - 1)];
    const T x = is_steep ? z.im : z.re, y = is_steep ? z.re : z.im;
    return {is_left ? -x : x, is_below ? y : -y};
  }

 private:
  using Wide = Complex<long double>;
  Index n;
  int shift = 0;
  Buffer<Wide> fine, coarse;
};

// Returns the chirp exp(-πij² / n) for j < n. Since 2jk = j² + k² - (k - j)², Bluestein's algorithm can turn a
// transform of any length into a convolution with the chirp's conjugate.
template <class T>
Buffer<Complex<T>> chirp_of(Index n) {
  const Roots roots(2 * n);
  auto chirp = buffer<Complex<T>>(n);
  for (Index j = 0, square = 0; j < n; ++j) {
    chirp[j] = roots.at<T>(square);
    square += 2 * j + 1;
    if (square >= 2 * n) square -= 2 * n;
  }
  return chirp;
}

// Returns the least length that is at least n and has no prime factors but 2, 3 and 5.
inline Index smooth_length(Index n) {
  Index best = 2 * n;
  for (Index fives = 1; fives < best; fives *= 5)
    for (Index odd = fives; odd < best; odd *= 3) {
      Index length = odd;
      while (length < n) length *= 2;
      best = std::min(best, length);
    }
  return best;
}

// A real line of length 2h is transformed as h complex numbers. This step converts elements k and h - k between the two
// spectra, and doubles them. The twiddle factor is -i exp(-πik / h) towards the real line's spectrum, and its conjugate
// in the other direction.
template <class V, class W>
LIBNODES_INLINE void untangle(Complex<V>& low, Complex<V>& high, Complex<W> factor) {
  low = in_registers(low), high = in_registers(high);
  const Complex<V> sum = in_registers(Complex<V>{low.re + high.re, low.im - high.im});
  const Complex<V> turned = in_registers(in_registers(Complex<V>{low.re - high.re, low.im + high.im}) * factor);
  low = sum + turned, high = {sum.re - turned.re, turned.im - sum.im};
}

}  // namespace libnodes::native::fourier
