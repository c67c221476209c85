// The parts of attention that are compiled into the program: the loops around its formulas, and the conversions of its
// types. Include job.h and scalar_operations.h first.
#pragma once

#include <limits>

#include "transposition.h"

#pragma GCC visibility push(hidden)
namespace libnodes::native::attention {

template <class E, class T>
void convert(const E* __restrict from, Index step, Index count, T* __restrict to) {
  Index n = 0;
#ifdef __F16C__
  if constexpr (std::is_same_v<E, dace::float16> && std::is_same_v<T, float>)
    for (; step == 1 && n + 8 <= count; n += 8) put(to + n, __builtin_ia32_vcvtph2ps256(get<Vector<short, 8>>(from + n)));
#endif
  if (step == 1) {
    for (; n < count; ++n) to[n] = libnodes_scalar::cast<T>(from[n]);
  } else {
    for (; n < count; ++n) to[n] = libnodes_scalar::cast<T>(from[n * step]);
  }
}

// Describes an operand that is stored as E, for kernels that compute in T.
template <class T, class E>
Matrices<T> matrices(const E* data, Index row, Index column) {
  const auto copy = [](const Matrices<T>& own, Index first, Index rows, Index columns, T* to, Index pitch) {
    const E* const from = static_cast<const E*>(own.data) + first;
    if constexpr (std::is_same_v<E, T>)
      if (own.row == 1) return copy_transposed(from, own.column, 1, columns, rows, to, pitch);
    for (Index i = 0; i < rows; ++i) convert(from + i * own.row, own.column, columns, to + i * pitch);
  };
  return {data, row, column, std::is_same_v<E, T>, copy};
}

// One matrix of an operand of the score's formula, such as a mask or a bias, with its strides.
template <class E>
struct Operand {
  const E* data;
  Index row, key;

  const E* corner(const Tile& tile) const { return data + tile.row * row + tile.key * key; }
};
template <class E>
Operand(const E*, Index, Index) -> Operand<E>;

// A copy of an operand's elements for one tile, in the layout of the tile's scores.
template <class E>
struct Gathered {
  alignas(64) unsigned char bytes[most_tile_points * sizeof(E)];

  Gathered(const Operand<E>& operand, const Tile& tile) {
    E* const to = reinterpret_cast<E*>(bytes);
    if (tile.rows < tile.pitch) std::memset(bytes, 0, tile.keys * tile.pitch * sizeof(E));
    copy_transposed(operand.corner(tile), operand.row, operand.key, tile.rows, tile.keys, to, tile.pitch);
  }
  const E* elements() const { return reinterpret_cast<const E*>(bytes); }
};

template <class T, class S, class F, class... E>
void score_points(const Tile& tile, Places places, const T* products, S* __restrict scores, const F formula, const E*... operands) {
  const Index row = tile.row, key = tile.key, count = tile.keys * tile.pitch;
  LIBNODES_INDEPENDENT
  for (Index n = 0; n < count; ++n) scores[n] = formula(products[n], row + places.rows[n], key + places.keys[n], operands[n]...);
}

template <class T, class S, class F, class... E>
void score_tile(const Tile& tile, Places places, const T* products, S* scores, const F& formula, Operand<E>... operands) {
  score_points(tile, places, products, scores, formula, Gathered<E>(operands, tile).elements()...);
}

struct Range {
  double low, high;
};

// Converts the bits of a number to an integer with the same order, or back. A NaN lies beyond the infinity of its sign.
template <class E, class Word>
LIBNODES_INLINE Word in_order(Word word) {
  return std::is_integral_v<E> ? word : Word(word ^ (word >> (8 * sizeof(Word) - 1) & std::numeric_limits<Word>::max()));
}

// Returns the least and the greatest of an operand's elements in a tile. Both are NaN if any element is NaN.
template <class E>
Range range_of(const Operand<E>& operand, const Tile& tile) {
  constexpr double unknown = std::numeric_limits<double>::quiet_NaN();
  if constexpr (libnodes_scalar::Complex<E>) {
    return {unknown, unknown};
  } else {
    using Word = std::conditional_t<libnodes_scalar::Integer<E>, E, Flag<E>>;
    Word low = std::numeric_limits<Word>::max(), high = std::numeric_limits<Word>::min();
    const auto scan = [&](const E* line, Index count, auto step) {
      for (Index n = 0; n < count; ++n) {
        const Word word = in_order<E>(get<Word>(line + n * step));
        low = word < low ? word : low, high = word > high ? word : high;
      }
    };
    for (Index i = 0; i < (operand.row ? tile.rows : 1); ++i) {
      const E* const line = operand.corner(tile) + i * operand.row;
      if (operand.key == 1) scan(line, tile.keys, std::integral_constant<Index, 1>());
      else scan(line, operand.key ? tile.keys : 1, operand.key);
    }
    const auto value = [](Word word) { return libnodes_scalar::cast<double>(libnodes_scalar::bitcast<E>(in_order<E>(word))); };
    return value(low) <= value(high) ? Range{value(low), value(high)} : Range{unknown, unknown};
  }
}

template <class T, class F, class E>
void store_row(const T* __restrict sums, F factor, T gain, Index width, E* __restrict to, Index step) {
  if (step == 1) {
    for (Index e = 0; e < width; ++e) to[e] = libnodes_scalar::cast<E>(sums[e] * factor * gain);
  } else {
    for (Index e = 0; e < width; ++e) to[e * step] = libnodes_scalar::cast<E>(sums[e] * factor * gain);
  }
}

}  // namespace libnodes::native::attention
#pragma GCC visibility pop
