// A software model of contraction/narrow/instructions.h, after Intel's description of each instruction. It flushes
// subnormal numbers as they do, and stops the program where the processor would fault. If REFUSE_TILES is set in the
// environment, the tiles are refused.
#pragma once

#include <cassert>

namespace libnodes::native::narrow {

template <class T>
constexpr bool has_dot_products = true;
constexpr bool has_tiles = true;
inline bool has_quick_bfloat16_vectors() { return true; }

namespace model {

inline std::atomic<bool> is_granted;
inline std::atomic<long> tile_products, vector_products;
inline thread_local TileConfiguration configuration;
inline thread_local std::uint32_t tiles[8][16][16];

// The arithmetic touches no memory of the kernels', and would take most of the time under the sanitizers.
#define UNCHECKED __attribute__((noinline, flatten, no_sanitize("address", "undefined")))

LIBNODES_INLINE float flushed(float x) { return __builtin_fabsf(x) < 0x1p-126f ? 0 : x; }

LIBNODES_INLINE float real(std::uint32_t bits) { return flushed(__builtin_bit_cast(float, bits)); }

LIBNODES_INLINE std::uint32_t add_pair(std::uint32_t total, std::uint32_t a, std::uint32_t b) {
  const float odd = flushed(real(total) + double(real(a & 0xffff0000)) * real(b & 0xffff0000));
  return __builtin_bit_cast(std::uint32_t, flushed(odd + double(real(a << 16)) * real(b << 16)));
}

template <class A>
LIBNODES_INLINE std::uint32_t add_bytes(std::uint32_t total, std::uint32_t a, std::uint32_t b) {
  for (int shift = 0; shift < 32; shift += 8) total += A(a >> shift) * std::int8_t(b >> shift);
  return total;
}

inline auto& tile(int number) {
  assert(is_granted && configuration.palette == 1 && configuration.rows[number] == 16 && configuration.row_bytes[number] == 64);
  return tiles[number];
}

}  // namespace model

__attribute__((noinline)) inline Line load_masked(const char* from, Mask mask, Line rest) {
  for (; mask; mask &= mask - 1) reinterpret_cast<char*>(&rest)[std::countr_zero(mask)] = from[std::countr_zero(mask)];
  return rest;
}

__attribute__((noinline)) inline void store_masked(char* to, Mask mask, Line line) {
  for (; mask; mask &= mask - 1) to[std::countr_zero(mask)] = reinterpret_cast<char*>(&line)[std::countr_zero(mask)];
}

UNCHECKED inline Line add_dot_products(Line total, Line a, Line b) {
  for (int i = 0; i < 16; ++i) total[i] = model::add_bytes<std::uint8_t>(total[i], a[i], b[i]);
  return ++model::vector_products, total;
}

UNCHECKED inline Sums<float> add_dot_products(Sums<float> total, Line a, Line b) {
  for (int i = 0; i < 16; ++i) total[i] = __builtin_bit_cast(float, model::add_pair(Line(total)[i], a[i], b[i]));
  return ++model::vector_products, total;
}

__attribute__((noinline)) inline Line to_bfloat16(Sums<float> low, Sums<float> high) {
  Vector<std::uint16_t, 32> both;
  for (int i = 0; i < 32; ++i) {
    const float x = model::flushed(i < 16 ? low[i] : high[i - 16]);
    const auto bits = std::bit_cast<std::uint32_t>(x);
    both[i] = x != x ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
  return Line(both);
}

inline bool request_tiles() { return model::is_granted = !std::getenv("REFUSE_TILES"); }
inline void save_configuration(TileConfiguration& to) { to = model::configuration; }
inline void load_configuration(const TileConfiguration& from) { model::configuration = from; }

template <int number>
void zero_tile() {
  std::memset(model::tile(number), 0, sizeof model::tiles[0]);
}

template <int number, int offset = 0>
__attribute__((noinline)) void load_tile(const void* from, Index pitch) {
  for (int row = 0; row < 16; ++row) std::memcpy(model::tile(number)[row], static_cast<const char*>(from) + offset + row * pitch, line_bytes);
}

template <int number, int offset>
void stream_tile(const void* from, Index pitch) {
  load_tile<number, offset>(from, pitch);
}

template <int number>
__attribute__((noinline)) void store_tile(void* to, Index pitch) {
  for (int row = 0; row < 16; ++row) std::memcpy(static_cast<char*>(to) + row * pitch, model::tile(number)[row], line_bytes);
}

template <class T, int c, int a, int b>
UNCHECKED void add_tile_product() {
  static_assert(c != a && c != b && a != b);
  auto &total = model::tile(c), &x = model::tile(a), &y = model::tile(b);
  ++model::tile_products;
  for (int i = 0; i < 16; ++i)
    for (int k = 0; k < 16; ++k)
      for (int j = 0; j < 16; ++j) total[i][j] = is_bfloat16<T> ? model::add_pair(total[i][j], x[i][k], y[k][j]) : model::add_bytes<std::int8_t>(total[i][j], x[i][k], y[k][j]);
}

}  // namespace libnodes::native::narrow
