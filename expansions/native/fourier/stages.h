// The Cooley-Tukey algorithm, by decimation in time and in place. Each lane holds its own line, so it needs no
// shuffles.
#pragma once

#include "numbers.h"

namespace libnodes::native::fourier {

// A butterfly takes about radix / 2 cycles for each element. Beyond this, Bluestein's algorithm takes fewer.
constexpr int largest_radix = 61;

inline bool has_small_factors(Index n) {
  for (Index factor = 2; factor <= largest_radix; ++factor)
    while (n % factor == 0) n /= factor;
  return n == 1;
}

// The butterfly of an odd radix. Elements j and radix - j are multiplied by conjugate roots, so their sum and their
// difference need only real factors.
template <int known, class T, class Write>
LIBNODES_INLINE void odd_butterfly(int given, Pack<T>* x, const Complex<T>* roots, Write write) {
  const int radix = known ? known : given, half = radix / 2;
  Pack<T> total = x[0];
  _Pragma("GCC unroll 3") for (int j = 1; j <= half; ++j) {
    const Pack<T> a = x[j], b = x[radix - j];
    x[j] = a + b, x[radix - j] = a - b, total = total + x[j];
  }
  write(0, total);
  const auto pair = [&](int k) __attribute__((always_inline)) {
    Pack<T> even = x[0] + x[1].scaled(roots[k].re), odd = x[radix - 1].scaled(roots[k].im);
    int power = k;
    _Pragma("GCC unroll 2") for (int j = 2; j <= half; ++j) {
      power += power + k < radix ? k : k - radix;
      even = even + x[j].scaled(roots[power].re), odd = odd + x[radix - j].scaled(roots[power].im);
    }
    write(k, even.plus_i_times(odd)), write(radix - k, even.minus_i_times(odd));
  };
  if constexpr (known > 0) unrolled<known / 2>([&](int k) __attribute__((always_inline)) { pair(k + 1); });
  else for (int k = 1; k <= half; ++k) pair(k);
}

template <class V>
LIBNODES_INLINE void butterfly_of_4(V& a, V& b, V& c, V& d) {
  const V sum = a + c, difference = in_registers(a - c), other_sum = b + d, other_difference = in_registers(b - d);
  a = sum + other_sum, b = difference.minus_i_times(other_difference);
  c = sum - other_sum, d = difference.plus_i_times(other_difference);
}

// Transforms the elements read(0) to read(radix - 1), and passes the results to write(k, value). `known` is the radix,
// or 0 for an odd radix that is known only at run time.
template <int known, class T, class Read, class Write>
LIBNODES_INLINE void butterfly(int radix, const Complex<T>* roots, Read read, Write write) {
  if constexpr (known == 2) {
    const Pack<T> a = read(0), b = read(1);
    write(0, a + b), write(1, a - b);
  } else if constexpr (known == 4) {
    Pack<T> a = read(0), b = read(1), c = read(2), d = read(3);
    butterfly_of_4(a, b, c, d);
    write(0, a), write(1, b), write(2, c), write(3, d);
  } else if constexpr (known == 8) {
    constexpr T root = 0.707106781186547524400844362104849039L;
    Pack<T> e = read(1), f = read(3), g = read(5), h = read(7);
    butterfly_of_4(e, f, g, h);
    f = f.minus_i_times(f), h = h.plus_i_times(h);
    Pack<T> a = read(0), b = read(2), c = read(4), d = read(6);
    butterfly_of_4(a, b, c, d);
    write(0, a + e), write(4, a - e), write(1, b + f.scaled(root)), write(5, b - f.scaled(root));
    write(2, c.minus_i_times(g)), write(6, c.plus_i_times(g)), write(3, d - h.scaled(root)), write(7, d + h.scaled(root));
  } else if constexpr (known > 0) {
    Pack<T> x[known];
    LIBNODES_UNROLL for (int j = 0; j < known; ++j) x[j] = read(j);
    odd_butterfly<known, T>(radix, x, roots, write);
  } else {
    Pack<T> x[largest_radix];
    x[0] = read(0);
    for (int j = 1; j < radix; ++j) x[j] = read(j);
    odd_butterfly<0, T>(radix, x, roots, write);
  }
}

// The addresses that will be read and written next. Each butterfly prefetches a little of both, so that memory latency
// overlaps the arithmetic.
struct Lookahead {
  std::uintptr_t read, written;
  Index step;  // In bytes.

  LIBNODES_INLINE void advance() {
    __builtin_prefetch(reinterpret_cast<const void*>(read += step), 0, 1);
    __builtin_prefetch(reinterpret_cast<const void*>(written += step), 0, 1);
  }
};

// Joins `radix` neighbouring transforms of the length `part` into one.
template <class T>
struct Stage {
  int radix;
  Index part;
  // The radix's roots of unity, and radix - 1 twiddle factors for each element of a part but the first.
  const Complex<T>*roots, *twiddles;
  void (*run)(const Stage&, Pack<T>* first, Pack<T>* end, Lookahead&);

  template <int known>
  static void run_with(const Stage& stage, Pack<T>* first, Pack<T>* end, Lookahead& given) {
    Lookahead ahead = given;
    const int radix = known ? known : stage.radix;
    const Index part = stage.part;
    const Complex<T>*const roots = stage.roots, *const twiddles = stage.twiddles;
    for (; first < end; first += radix * part) {
      Pack<T>* __restrict x = first;
      const auto write = [&](int j, Pack<T> value) __attribute__((always_inline)) { x[j * part] = value; };
      butterfly<known, T>(radix, roots, [&](int j) __attribute__((always_inline)) { return in_registers(x[j * part]); }, write);
      ahead.advance();
      // Radix 8 is used only in the first stage, since with twiddle factors it runs out of registers.
      if constexpr (known == 8) continue;
      for (const Complex<T>* w = twiddles; ++x < first + part; w += radix - 1) {
        const auto read = [&](int j) __attribute__((always_inline)) { return j ? in_registers(in_registers(x[j * part]) * w[j - 1]) : in_registers(x[0]); };
        butterfly<known, T>(radix, roots, read, write);
        ahead.advance();
      }
    }
    given = ahead;
  }
};

// The forward transform of a length with small factors. Element j of its input belongs at `place(j)`.
template <class T>
class Stages {
 public:
  const Index n;
  Index butterflies = 0;

  explicit Stages(Index n) : n(n), factors(buffer<Complex<T>>(2 * n)) {
    const Roots roots(n);
    Complex<T>* next = factors.get();
    for (Index part = 1; part < n; part *= stages[count++].radix) {
      const int radix = next_radix(n / part, part == 1);
      stages[count] = {radix, part, next, next + radix, routine(radix)};
      butterflies += n / radix;
      for (int j = 0; j < radix; ++j) *next++ = roots.at<T>(j * (n / radix));
      for (Index k = 1, unit = n / part / radix; k < part; ++k)
        for (int j = 1; j < radix; ++j) *next++ = roots.at<T>(j * k * unit);
    }
  }

  // Returns j with its mixed-radix digits reversed.
  Index place(Index j) const {
    Index at = 0;
    for (int i = count; i-- > 0; j /= stages[i].radix) at += j % stages[i].radix * stages[i].part;
    return at;
  }

  int size() const { return count; }
  const Stage<T>& operator[](int i) const { return stages[i]; }

  // Runs all stages, except the first or the last if the caller runs that itself.
  void run(Pack<T>* x, Lookahead ahead = {}, bool skips_first = false, bool skips_last = false) const {
    if (!ahead.step) ahead.read = ahead.written = std::uintptr_t(x);
    const Index part = skips_last ? stages[count - 1].part : n;
    for (Index at = 0; at < n; at += part) run_part(x + at, part, skips_first, count - skips_last, ahead);
  }

 private:
  static constexpr Index cached_bytes = 16 << 10;  // Half of a usual first-level cache.

  Buffer<Complex<T>> factors;
  Stage<T> stages[64];
  int count = 0;

  static int next_radix(Index rest, bool is_first) {
    if (const int twos = __builtin_ctzll(rest)) return twos == 1 ? 2 : is_first && twos % 2 ? 8 : 4;
    int radix = 3;
    while (rest % radix) radix += 2;
    return radix;
  }

  static auto routine(int radix) {
    using S = Stage<T>;
    switch (radix) {
      case 2: return &S::template run_with<2>;
      case 3: return &S::template run_with<3>;
      case 4: return &S::template run_with<4>;
      case 5: return &S::template run_with<5>;
      case 7: return &S::template run_with<7>;
      case 8: return &S::template run_with<8>;
      default: return &S::template run_with<0>;
    }
  }

  // Runs the stages [first, end) depth first, so that each part is finished while it is in the cache.
  __attribute__((noinline)) void run_part(Pack<T>* x, Index size, int first, int end, Lookahead& ahead) const {
    if (size * Index(sizeof(Pack<T>)) > cached_bytes && first < end) {
      const Index part = stages[end - 1].part;
      for (Index at = 0; at < size; at += part) run_part(x + at, part, first, end - 1, ahead);
      first = end - 1;
    }
    for (; first < end; ++first) stages[first].run(stages[first], x, x + size, ahead);
  }
};

}  // namespace libnodes::native::fourier
