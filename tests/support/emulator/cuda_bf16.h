#pragma once

#include <cstdint>

struct __nv_bfloat16 {
  std::uint16_t bits;
};

inline float __bfloat162float(__nv_bfloat16 x) { return __builtin_bit_cast(float, std::uint32_t(x.bits) << 16); }

inline __nv_bfloat16 __float2bfloat16(float x) {
  const auto bits = __builtin_bit_cast(std::uint32_t, x);
  return {std::uint16_t(x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}
