// A warp's two products for one tile of keys, in each type. The operands are in shared memory, apart from the weights.
#pragma once

#include "instructions.cuh"

namespace libnodes::generated::attention {

// Splits each float into a high and a low TF32 part, whose sum is the float or nearly so.
template <int count>
struct Split {
  unsigned high[count], low[count];

  Split() = default;
  LIBNODES_DEVICE Split(const unsigned (&x)[count]) {
    LIBNODES_EACH(n, count) {
      high[n] = leading_bits(__uint_as_float(x[n]));
      low[n] = __float_as_uint(__uint_as_float(x[n]) - __uint_as_float(high[n]));
    }
  }
};

// Multiplies floats with three TF32 products, which give a float's accuracy. The matrix units round towards zero, so
// the small terms get a sum of their own, and no sum runs over more than one tile: Ootomo and Yokota, "Recovering
// single precision accuracy from Tensor Cores".
LIBNODES_DEVICE void multiply_split(float (&large)[4], float (&small)[4], const Split<4>& a, const Split<2>& b) {
  multiply<float>(small, a.low, b.high[0], b.high[1]);
  multiply<float>(large, a.high, b.high[0], b.high[1]);
  multiply<float>(small, a.high, b.low[0], b.low[1]);
}

// Adds the two sums. The low part of an infinity is NaN; the large sum is then the whole answer, and fmax drops the
// NaN.
LIBNODES_DEVICE float joined(float large, float small) { return large + std::fmax(small, -3e38f); }

template <class T, Tiling tiling>
struct Products {
  static constexpr int stacks = tiling.stacks, key_pitch = tiling.key_pitch(), value_pitch = tiling.value_pitch();
  static constexpr int octets = tiling.keys / 8;
  using Scores = Wide<T>[stacks][octets][4];
  using Sums = Wide<T>[stacks][tiling.width / 8][4];

  // The column of `sums[m][n][e]`. Wider types read 16 bytes of a row of v at once, which go to different products.
  static LIBNODES_DEVICE int column(int n, int e) {
    constexpr int run = sizeof(T) == 2 ? 1 : 16 / sizeof(T);
    return n / run * 8 * run + (lane() % 4 * 2 + e % 2) * run + n % run;
  }

  static LIBNODES_DEVICE void add_scores(Scores& scores, const char* q, const char* k) {
    if constexpr (sizeof(T) == 8) {
      const int own = lane() / 4 * key_pitch + lane() % 4 * 8;
      const auto at = [&](const char* tile, int row, int step) { return *reinterpret_cast<const double*>(tile + own + row * key_pitch + step * 32); };
      LIBNODES_EACH(step, tiling.depth / 4) LIBNODES_EACH(n, octets) LIBNODES_EACH(m, stacks)
        multiply(scores[m][n], at(q, 16 * m, step), at(q, 16 * m + 8, step), at(k, 8 * n, step));
    } else {
      [[maybe_unused]] Scores large = {}, small = {};
      q += lane() % 16 * key_pitch + lane() / 16 * 16;
      k += (lane() % 8 + lane() / 16 * 8) * key_pitch + lane() / 8 % 2 * 16;
      LIBNODES_EACH(step, tiling.depth * int(sizeof(T)) / 32) {
        unsigned a[stacks][4], b[4];
        LIBNODES_EACH(m, stacks) load_matrices<false>(a[m], q + 16 * m * key_pitch + step * 32);
        LIBNODES_EACH(n, octets) {
          if (n % 2 == 0) load_matrices<false>(b, k + 8 * n * key_pitch + step * 32);
          const unsigned pair[] = {b[n % 2 * 2], b[n % 2 * 2 + 1]};
          LIBNODES_EACH(m, stacks)
            if constexpr (sizeof(T) == 2) multiply<T>(scores[m][n], a[m], pair[0], pair[1]);
            else multiply_split(large[m][n], small[m][n], a[m], pair);
        }
      }
      if constexpr (sizeof(T) == 4)
        LIBNODES_EACH(m, stacks) LIBNODES_EACH(n, octets) LIBNODES_EACH(e, 4) scores[m][n][e] += joined(large[m][n][e], small[m][n][e]);
    }
  }

  // sums = factors * sums + weights v, with a factor for each row.
  static LIBNODES_DEVICE void add_values(Sums& sums, const Wide<T> (&factors)[stacks][2], const Scores& weights, const char* v) {
    if constexpr (sizeof(T) != 4)
      LIBNODES_EACH(m, stacks) LIBNODES_EACH(n, tiling.width / 8) LIBNODES_EACH(e, 4) sums[m][n][e] *= factors[m][e / 2];
    if constexpr (sizeof(T) == 2) {
      v += lane() % 16 * value_pitch + lane() / 16 * 16;
      LIBNODES_EACH(step, octets / 2) {
        unsigned a[stacks][4], b[4];
        LIBNODES_EACH(m, stacks) LIBNODES_EACH(e, 4) {
          const float* const pair = weights[m][2 * step + e / 2] + e % 2 * 2;
          a[m][e] = pair_of_halves<T>(pair[0], pair[1]);
        }
        LIBNODES_EACH(n, tiling.width / 8) {
          if (n % 2 == 0) load_matrices<true>(b, v + 16 * step * value_pitch + n * 16);
          LIBNODES_EACH(m, stacks) multiply<T>(sums[m][n], a[m], b[n % 2 * 2], b[n % 2 * 2 + 1]);
        }
      }
    } else {
      // The order of the terms is free, so each lane supplies those whose weights it already holds.
      constexpr int run = 16 / sizeof(T);
      v += lane() % 4 * 2 * value_pitch + lane() / 4 * 16;
      LIBNODES_EACH(strip, tiling.width / 8 / run) {
        [[maybe_unused]] float large[stacks][run][4] = {}, small[stacks][run][4] = {};
        LIBNODES_EACH(step, octets) {
          const char* const from = v + 8 * step * value_pitch + strip * 128;
          const auto even = load_run<run>(reinterpret_cast<const T*>(from)), odd = load_run<run>(reinterpret_cast<const T*>(from + value_pitch));
          LIBNODES_EACH(n, run) LIBNODES_EACH(m, stacks) {
            const auto& w = weights[m][step];
            if constexpr (sizeof(T) == 8) {
              multiply(sums[m][strip * run + n], w[0], w[2], even.at[n]);
              multiply(sums[m][strip * run + n], w[1], w[3], odd.at[n]);
            } else {
              const unsigned a[] = {__float_as_uint(w[0]), __float_as_uint(w[2]), __float_as_uint(w[1]), __float_as_uint(w[3])};
              const unsigned b[] = {__float_as_uint(even.at[n]), __float_as_uint(odd.at[n])};
              multiply_split(large[m][n], small[m][n], a, b);
            }
          }
        }
        if constexpr (sizeof(T) == 4)
          LIBNODES_EACH(m, stacks) LIBNODES_EACH(n, run) LIBNODES_EACH(e, 4) {
            float& sum = sums[m][strip * run + n][e];
            sum = std::fma(sum, factors[m][e / 2], joined(large[m][n][e], small[m][n][e]));
          }
      }
    }
  }
};

}  // namespace libnodes::generated::attention
