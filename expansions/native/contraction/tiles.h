// The microkernel, which keeps a tile of the result in registers while it sums. It finds each element of a through
// tables of offsets and broadcasts it, so a may have any layout. It reads b in whole vectors from a packed copy.
#pragma once

#include <bit>

#include "blocks.h"

namespace libnodes::native {

// The height is in rows and the width in vectors. AVX2's tile is narrow, since a wider one reads b faster than the cache delivers.
constexpr int tile_height = vector_registers == 32 ? 8 : 6, tile_width = vector_registers == 32 ? 3 : 2;

// Returns the height of the next strip. It halves the last seven or eight rows, since a tile of fewer than four rows is
// bound by the latency of its additions.
constexpr Index strip_height(Index left) { return left <= tile_height ? left : left <= 8 ? 4 : tile_height; }

// A run of one vector's lanes that is contiguous in memory. `offset` is where the vector's first lane would be if the
// whole vector were contiguous with this run.
template <class T>
struct Piece {
  Index offset;
  int vector;
  Part<T> part;
};

// The columns of a tile.
template <class T>
struct Panel {
  Index from;  // The panel's offset in the packed copy of b.
  int width;
  bool is_whole;  // Whether each vector is one piece of c, with all its lanes.
  const Piece<T>*first, *last;
};

// A row of tiles. Complex numbers count as two steps of the sum, and as two lanes; see `Columns::expand`.
template <class T>
struct Strip {
  const Real<T>* a[tile_height];  // Entries beyond `rows` repeat the last row.
  T* c[tile_height];
  Index rows;
  const Index* steps;  // The offset in a of each step of the sum.
  Index depth;
  const T* b;
  Real<T> alpha, beta;
  Lookahead* ahead;  // Three of them, for c, a and b.
};

template <class T>
__attribute__((noinline)) void store_pieces(const Strip<T>& s, const Panel<T>& panel, Elements<T> (*tile)[tile_width]) {
  const auto alpha = s.alpha, beta = s.beta;
  for (const Piece<T>* piece = panel.first; piece < panel.last; ++piece) {
    const auto [offset, vector, part] = *piece;
    for (Index i = 0, rows = s.rows; i < rows; ++i) {
      T* to = s.c[i] + offset;
      const auto value = alpha * tile[i][vector - panel.first->vector];
      part.put(to, beta == 0 ? value : value + beta * part.get(to));
    }
  }
}

template <class T, int height, int width>
__attribute__((noinline)) void multiply_tile(const Strip<T>& s, const Panel<T>& panel) {
  using V = Elements<T>;
  V total[height][width] = {};
  const Real<T>* a[height];
#pragma GCC unroll 8
  for (int i = 0; i < height; ++i) a[i] = s.a[i];
  const T* b = s.b + panel.from;
  const Index *step = s.steps, *const last = step + s.depth;
  const auto advance = [&]() __attribute__((always_inline)) {
    const Index k = *step++;
    V row[width];
#pragma GCC unroll 4
    for (int j = 0; j < width; ++j) row[j] = get<V>(b + j * lanes<T>);
#pragma GCC unroll 8
    for (int i = 0; i < height; ++i)
#pragma GCC unroll 4
      for (int j = 0; j < width; ++j) total[i][j] += a[i][k] * row[j];
    b += tile_width * lanes<T>;
  };
#pragma GCC unroll 1
  for (Lookahead* ahead = s.ahead; ahead < s.ahead + 3; ++ahead) {
    const char* const base = ahead->base;
    const Index* line = ahead->next;
    const Index* const end = ahead->next += std::min(ahead->each, ahead->end - line);
    // Each step prefetches one line. If there are more lines than steps, the surplus goes first.
    while (end - line > last - step) __builtin_prefetch(base + *line++, 0, 2);
    for (; line < end; advance()) __builtin_prefetch(base + *line++, 0, 2);
  }
#pragma GCC unroll 2
  while (step < last) advance();

  if (!panel.is_whole || s.rows < height) {
    V tile[height][tile_width];
#pragma GCC unroll 8
    for (int i = 0; i < height; ++i)
#pragma GCC unroll 4
      for (int j = 0; j < width; ++j) tile[i][j] = total[i][j];
    return store_pieces(s, panel, tile);
  }
  Index columns[width];
  for (int j = 0; j < width; ++j) columns[j] = panel.first[j].offset;
  const auto store = [&](auto value) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (int i = 0; i < height; ++i) {
      T* const c = s.c[i];
#pragma GCC unroll 4
      for (int j = 0; j < width; ++j) put(static_cast<void*>(c + columns[j]), value(total[i][j], c + columns[j]));
    }
  };
  const auto alpha = s.alpha, beta = s.beta;
  if (beta == 0) store([=](V x, const T*) { return alpha * x; });
  else store([=](V x, const T* old) { return alpha * x + beta * get<V>(old); });
}

template <class T, int height = tile_height>
void multiply_strip(const Strip<T>& s, const Panel<T>* panel, Index count) {
  if constexpr (constexpr int lower = std::bit_floor(height - 1u); lower > 0)
    if (s.rows <= lower) return multiply_strip<T, lower>(s, panel, count);
  for (; count > 0; --count, ++panel) {
    if (panel->width == tile_width) multiply_tile<T, height, tile_width>(s, *panel);
    else if (panel->width == 2) multiply_tile<T, height, 2>(s, *panel);
    else multiply_tile<T, height, 1>(s, *panel);
  }
}

}  // namespace libnodes::native
