// A permute that keeps the fastest axis, and so moves whole rows.
#pragma once

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "runs.h"

#pragma GCC visibility push(hidden)
namespace libnodes::native {

constexpr Index shortest_row = 16;  // This and the strides in this file count bytes.

// Copies rows of `bytes` bytes. They are too short for the hardware's prefetcher, so each copy prefetches a later row.
__attribute__((noinline)) inline void copy_rows(char* to, const char* from, Index bytes, Loop rows) {
  const Index ahead = std::max<Index>(2, 1024 / bytes) * rows.a;
  for (; rows.extent > 0; --rows.extent, to += rows.out, from += rows.a) {
    Index i = 0;
    for (; i + 64 <= bytes; i += 64) __builtin_prefetch(from + ahead + i), std::memcpy(to + i, from + i, 64);
    for (; i + shortest_row < bytes; i += shortest_row) std::memcpy(to + i, from + i, shortest_row);
    __builtin_prefetch(from + ahead + bytes - 1);
    std::memcpy(to + bytes - shortest_row, from + bytes - shortest_row, shortest_row);
  }
}

// Copies with non-temporal stores, which avoid reading each cache line before it is written.
inline void stream(char* to, const char* from, Index bytes) {
  Index i = 0;
#ifdef __SSE2__
  std::memcpy(to, from, i = std::min<Index>(bytes, -reinterpret_cast<std::uintptr_t>(to) % 64));
  for (const Index end = bytes - (bytes - i) % 64; i < end; i += 16) _mm_stream_si128(reinterpret_cast<__m128i*>(to + i), get<__m128i>(from + i));
#endif
  std::memcpy(to + i, from + i, bytes - i);
}

// Copies in the order of the output. `rows` are the loops around a row.
__attribute__((noinline)) inline void permute_rows(const Loops& rows, char* out, const char* in, Index bytes) {
  constexpr Index room = 8192, least_streamed = 32 << 20;
  const Loop next = rows[0];
  const bool streams = rows.volume() * bytes >= least_streamed && bytes >= 512 && (bytes > room / 2 || next.out == bytes);
  share(rows.volume(), true, [&](Index first, Index last) {
    Buffer<char, room> gathered;
    for_runs(rows, first, last, streams ? std::max<Index>(1, room / bytes) : last, [&](Loop at, Index, Index count) {
      if (!streams) copy_rows(out + at.out, in + at.a, bytes, {count, next.out, next.a});
      else if (count == 1) stream(out + at.out, in + at.a, bytes);
      else copy_rows(gathered.at, in + at.a, bytes, {count, bytes, next.a}), stream(out + at.out, gathered.at, count * bytes);
      return true;
    });
#ifdef __SSE2__
    _mm_sfence();
#endif
  });
}

}  // namespace libnodes::native
#pragma GCC visibility pop
