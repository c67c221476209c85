// Operands of bfloat16, summed in float, and of int8, summed in uint32. Templates here take the type T of the sums.
#pragma once

#include "../product.h"

namespace libnodes::native::narrow {

// A cache line, which is also a vector of AVX-512 and a row of an AMX tile. Each lane holds a group of consecutive
// steps of the sum: two of bfloat16, or four of int8.
using Line = Vector<std::uint32_t, 16>;
template <class T>
using Sums = Vector<T, 16>;

template <class T>
constexpr bool is_bfloat16 = std::is_same_v<T, float>;
template <class T>
constexpr Index itemsize = is_bfloat16<T> ? 2 : 1;
template <class T>
constexpr Index per_line = line_bytes / itemsize<T>;

// The first and the second bfloat16 of each lane, as floats.
template <class Pairs>
LIBNODES_INLINE auto evens(Pairs pairs) {
  return Vector<float, sizeof(Pairs) / 4>(pairs << 16);
}
template <class Pairs>
LIBNODES_INLINE auto odds(Pairs pairs) {
  return Vector<float, sizeof(Pairs) / 4>(pairs & 0xffff0000);
}

// Which bytes of a line are read or written.
using Mask = std::uint64_t;

// The operand of `ldtilecfg`. Palette 0 means that the tiles are not in use.
struct alignas(line_bytes) TileConfiguration {
  std::uint8_t palette = 0, start_row = 0, reserved[14] = {};
  std::uint16_t row_bytes[16] = {};
  std::uint8_t rows[16] = {};
};

}  // namespace libnodes::native::narrow
