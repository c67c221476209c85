#pragma once

#include <cmath>
#include <cstdint>

struct __half {
  std::uint16_t bits;

  __half() = default;
  explicit __half(float x);
};

inline float __half2float(__half x) {
  const int exponent = x.bits >> 10 & 31, fraction = x.bits & 1023;
  const float finite = exponent ? std::ldexp(1024 + fraction, exponent - 25) : std::ldexp(fraction, -24);
  return (x.bits >> 15 ? -1 : 1) * (exponent < 31 ? finite : fraction ? NAN : INFINITY);
}

inline __half __double2half(double x) {
  const double size = std::fmin(std::fabs(x), 65536);
  const int exponent = size < 0x1p-14 ? -14 : std::ilogb(size);
  const int bits = std::isnan(x) ? 0x7fff : ((exponent + 14) << 10) + int(std::nearbyint(std::ldexp(size, 10 - exponent)));
  return __builtin_bit_cast(__half, std::uint16_t(std::signbit(x) << 15 | bits));
}

inline __half __float2half(float x) { return __double2half(x); }
inline __half::__half(float x) : __half(__float2half(x)) {}
