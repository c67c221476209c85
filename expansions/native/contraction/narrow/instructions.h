// The instructions of AVX-512 and AMX that the kernels use. The tests replace this file with a software model.
#pragma once

#include <immintrin.h>
#include <sys/syscall.h>

#include "lines.h"

namespace libnodes::native::narrow {

// These follow the compiler's target, so a compiler that is older than an instruction never sees it.
#ifdef __AVX512BF16__
template <class T>
constexpr bool has_dot_products = true;
#else
template <class T>
constexpr bool has_dot_products = !is_bfloat16<T>;
#endif
#if defined(__AMX_TILE__) && defined(__AMX_BF16__) && defined(__AMX_INT8__) && defined(__linux__)
constexpr bool has_tiles = true;
#else
constexpr bool has_tiles = false;
#endif

// On Intel's processors `vdpbf16ps` is slower than multiplying in float.
inline bool has_quick_bfloat16_vectors() { return __builtin_cpu_is("amd"); }

LIBNODES_INLINE Line load_masked(const char* from, Mask mask, Line rest) { return Line(_mm512_mask_loadu_epi8(__m512i(rest), mask, from)); }
LIBNODES_INLINE void store_masked(char* to, Mask mask, Line line) { _mm512_mask_storeu_epi8(to, mask, __m512i(line)); }

// The bytes of a are unsigned, and those of b signed.
LIBNODES_INLINE Line add_dot_products(Line total, Line a, Line b) {
  asm("vpdpbusd %2, %1, %0" : "+v"(total) : "v"(a), "v"(b));
  return total;
}

// This instruction, `to_bfloat16` and AMX treat subnormal inputs as zero, and flush subnormal results to zero.
LIBNODES_INLINE Sums<float> add_dot_products(Sums<float> total, Line a, Line b) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(total) : "v"(a), "v"(b));
  return total;
}

LIBNODES_INLINE Line to_bfloat16(Sums<float> low, Sums<float> high) {
  Line both;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(low), "v"(high));
  return both;
}

// Asks Linux for permission to use AMX. Linux refuses if a thread's signal stack is too small for the tile registers.
inline bool request_tiles() {
  constexpr int request_permission = 0x1023, tile_data = 18;
  return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
}

// These functions use assembly, since GCC's intrinsics for AMX do not tell the optimiser which memory they touch.
LIBNODES_INLINE void save_configuration(TileConfiguration& to) { asm volatile("sttilecfg %0" : "=m"(to)); }
LIBNODES_INLINE void load_configuration(const TileConfiguration& from) { asm volatile("ldtilecfg %0" : : "m"(from)); }

template <int tile>
LIBNODES_INLINE void zero_tile() {
  asm volatile("tilezero %%tmm%c0" : : "i"(tile));
}

// `offset` counts bytes. As an immediate operand it saves a register.
template <int tile, int offset = 0>
LIBNODES_INLINE void load_tile(const void* from, Index pitch) {
  asm volatile("tileloadd %c3(%0,%1,1), %%tmm%c2" : : "r"(from), "r"(pitch), "i"(tile), "i"(offset) : "memory");
}

// Like load_tile, for data that should not displace other data from the L1 cache.
template <int tile, int offset>
LIBNODES_INLINE void stream_tile(const void* from, Index pitch) {
  asm volatile("tileloaddt1 %c3(%0,%1,1), %%tmm%c2" : : "r"(from), "r"(pitch), "i"(tile), "i"(offset) : "memory");
}

template <int tile>
LIBNODES_INLINE void store_tile(void* to, Index pitch) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(pitch), "i"(tile) : "memory");
}

template <class T, int c, int a, int b>
LIBNODES_INLINE void add_tile_product() {
  if constexpr (is_bfloat16<T>) asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(c), "i"(a), "i"(b));
  else asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(c), "i"(a), "i"(b));
}

}  // namespace libnodes::native::narrow
