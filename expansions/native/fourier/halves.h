// Loads and stores dense half spectra, and converts them from and to the spectra of packed real lines on the way.
#pragma once

#include "moves.h"

namespace libnodes::native::fourier {

template <class T>
struct Halves {
  static constexpr int side = lanes<T> / 2;  // The number of packs in a square of vectors.

  Index h;  // The length of a packed line. Half a spectrum has one element more.
  const Complex<T>* real_twiddles;

  static bool fills_a_square(Index h) { return h / 2 >= side; }

  // Loads the half spectra, and converts them to the spectra of packed lines. Element k goes to `places[k]`.
  __attribute__((noinline)) void load(const LineStarts<T> lines, Pack<T>* packs, const std::int32_t* places) const {
    const Vector<T> first = lines.gathered(0), last = lines.gathered(2 * h);
    packs[0] = {first + last, first - last};
    for_squares([&](Index k, Index mirror, const Complex<T>* factor) __attribute__((always_inline)) {
      Pack<T> low[side], high[side];
      lines.get_square(2 * k, low), lines.get_square(2 * mirror, high);
      LIBNODES_UNROLL for (int j = 0; j < side; ++j) {
        untangle(low[j], high[side - 1 - j], factor[j].conjugate());
        packs[places[k + j]] = low[j], packs[places[mirror + side - 1 - j]] = high[side - 1 - j];
      }
    });
  }

  __attribute__((noinline)) void store(const LineStarts<T> lines, const Pack<T>* packs, T scale) const {
    lines.scatter(0, (packs[0].re + packs[0].im) * scale), lines.scatter(1, Vector<T>{});
    lines.scatter(2 * h, (packs[0].re - packs[0].im) * scale), lines.scatter(2 * h + 1, Vector<T>{});
    const T half = scale / 2;
    for_squares([&](Index k, Index mirror, const Complex<T>* factor) __attribute__((always_inline)) {
      Pack<T> low[side], high[side];
      LIBNODES_UNROLL for (int j = 0; j < side; ++j) {
        low[j] = packs[k + j].scaled(half), high[side - 1 - j] = packs[mirror + side - 1 - j].scaled(half);
        untangle(low[j], high[side - 1 - j], factor[j]);
      }
      lines.put_square(2 * k, low), lines.put_square(2 * mirror, high);
    });
  }

 private:
  // Calls body with the first index of each square and of its mirror image. The last square may overlap the previous
  // one.
  template <class Body>
  LIBNODES_INLINE void for_squares(Body body) const {
    const Index h = this->h, last = h / 2 - side + 1;
    const Complex<T>* const real_twiddles = this->real_twiddles;
    for (Index next = 1; next < last + side; next += side) {
      const Index k = std::min(next, last);
      body(k, h - k - side + 1, real_twiddles + k);
    }
  }
};

}  // namespace libnodes::native::fourier
