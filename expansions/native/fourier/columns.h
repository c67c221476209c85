// The first and last FFT stages for complex lines that are adjacent in memory, like a matrix's columns. They access
// memory directly, which saves two passes over the packs and overlaps the arithmetic with memory latency.
#pragma once

#include "moves.h"
#include "stages.h"

namespace libnodes::native::fourier {

template <class T>
struct Columns {
  static constexpr int width = 2 * lanes<T>;  // The width of a group of lines, in reals.

  const Stages<T>& stages;
  int groups;
  Pack<T>* packs;
  Index room;

  // loader() and storer() return null if the stage's radix has no such routine.
  auto loader() const -> void (Columns::*)(const T*, Index, bool, const std::int32_t*) const {
    if (stages[0].radix == 8) return &Columns::load<8>;
    if (stages[0].radix == 4) return &Columns::load<4>;
    return nullptr;
  }

  auto storer() const -> void (Columns::*)(T*, Index, T) const {
    const int radix = stages[stages.size() - 1].radix;
    if (radix == 3) return &Columns::store<3>;
    if (radix == 4) return &Columns::store<4>;
    if (radix == 5) return &Columns::store<5>;
    return nullptr;
  }

  // An inverse transform reads its input in reverse, so `places` is always that of the forward transform.
  template <int radix>
  __attribute__((noinline)) void load(const T* first, Index step, bool is_inverse, const std::int32_t* places) const {
    const Index n = stages.n, room = this->room;
    const T* const origin = is_inverse ? first + n * step : first;
    if (is_inverse) step = -step;
    const Index apart = n / radix * step;
    for (Index j = 0; j < n / radix; ++j) {
      const T *row = origin + j * step, *top = j ? row : first;
      Pack<T>* __restrict x = packs + places[j];
      for (int g = groups; g > 0; --g, row += width, top += width, x += room) {
        const auto read = [&](int q) __attribute__((always_inline)) {
          const T* const at = q ? row + q * apart : top;
          __builtin_prefetch(at + 2 * step);
          return in_registers(get_pack(at));
        };
        butterfly<radix, T>(radix, nullptr, read, [&](int q, Pack<T> value) __attribute__((always_inline)) { x[q] = value; });
      }
    }
  }

  template <int radix>
  __attribute__((noinline)) void store(T* first, Index step, T scale) const {
    const Stage<T>& last = stages[stages.size() - 1];
    const Index room = this->room, part = last.part, apart = part * step;
    const Complex<T>*const roots = last.roots, *const twiddles = last.twiddles;
    for (Index k = 0; k < part; ++k) {
      T* __restrict row = first + k * step;
      const Pack<T>* x = packs + k;
      const Complex<T>* const w = twiddles + (k - 1) * (radix - 1);
      const auto write = [&](int q, Pack<T> value) __attribute__((always_inline)) {
        __builtin_prefetch(row + q * apart + 2 * step);
        put_pack(row + q * apart, value.scaled(scale));
      };
      const auto plain = [&](int q) __attribute__((always_inline)) { return in_registers(x[q * part]); };
      const auto turned = [&](int q) __attribute__((always_inline)) { return q ? in_registers(plain(q) * w[q - 1]) : plain(0); };
      for (int g = groups; g > 0; --g, row += width, x += room)
        k ? butterfly<radix, T>(radix, roots, turned, write) : butterfly<radix, T>(radix, roots, plain, write);
    }
  }
};

}  // namespace libnodes::native::fourier
