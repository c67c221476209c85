// The microkernels. Each computes 32 x 32 sums from a packed strip of a and a packed panel of b, with AMX or with
// vectors.
#pragma once

#include "packing.h"

namespace libnodes::native::narrow {

// A scope guard that configures this thread's tile registers. It restores the old configuration, on which another
// library may rely.
class TileScope {
 public:
  TileScope() {
    TileConfiguration ours{1};
    std::fill_n(ours.row_bytes, 8, line_bytes), std::fill_n(ours.rows, 8, tile_side);
    save_configuration(before), load_configuration(ours);
  }
  ~TileScope() { load_configuration(before); }

  // The permission enlarges the signal frames of the whole process, so it is requested only when a product needs it.
  static bool is_permitted() {
    static const bool answer = has_tiles && request_tiles();
    return answer;
  }

 private:
  TileConfiguration before;
};

template <class T>
struct Square {
  const Line *a, *b;
  Index steps;  // Each step takes one line from each row of a.
  Index rows, columns;
  const T* earlier;  // The dense square of partial sums to add to, or null.
  T* sums;
  Index pitch;  // The distance between the rows of `sums`.
};

// A finished square that has yet to be rounded to bfloat16 and stored in c. The vector units do that while AMX
// multiplies the next square.
struct PendingSquare {
  const float* sums = nullptr;
  char* c = nullptr;
  Mask mask = 0;
  const Index *row = nullptr, *last_row = nullptr;  // Offsets in c.

  LIBNODES_INLINE void store(Index rows = strip_side) {
    for (const Index* const end = row + std::min(rows, last_row - row); row < end; ++row, sums += strip_side) {
      __builtin_prefetch(c + *row + 2 * line_bytes, 1, 2);
      store_masked(c + *row, mask, to_bfloat16(get<Sums<float>>(sums), get<Sums<float>>(sums + tile_side)));
    }
  }
};

// Tiles 0 to 3 hold the sums, 4 and 5 hold a, and 6 and 7 hold b.
template <int height, int width, class T>
__attribute__((noinline)) void multiply_in_tiles(const Square<T>& s, PendingSquare& given) {
  PendingSquare pending = std::exchange(given, {});  // A copy stays in registers.
  const Index rows_each = ceil_div(strip_side, s.steps);
  const auto for_sums = [](auto visit) __attribute__((always_inline)) {
    unrolled<height * width>([&](auto n) __attribute__((always_inline)) { visit(n, n / width * tile_side, n % width * tile_side); });
  };
  if (!s.earlier) for_sums([](auto n, Index, Index) { zero_tile<n>(); });
  else for_sums([&](auto n, Index i, Index j) { load_tile<n>(s.earlier + i * strip_side + j, strip_side * sizeof(T)); });
  for (const Line *a = s.a, *b = s.b, *const end = a + s.steps * strip_side; a < end; a += strip_side, b += strip_side) {
    unrolled<height * width>([&](auto n) __attribute__((always_inline)) {
      constexpr int i = n / width, j = n % width;
      if constexpr (j == 0) load_tile<4 + i, i * tile_side * line_bytes>(a, line_bytes);
      if constexpr (i == 0) stream_tile<6 + j, j * tile_side * line_bytes>(b, line_bytes);
      add_tile_product<T, n, 4 + i, 6 + j>();
    });
    if constexpr (is_bfloat16<T>) pending.store(rows_each);
  }
  for_sums([&](auto n, Index i, Index j) { store_tile<n>(s.sums + i * s.pitch + j, s.pitch * sizeof(T)); });
}

template <class T>
void multiply_in_tiles(const Square<T>& s, PendingSquare& pending) {
  const bool is_wide = s.columns > tile_side;
  if (s.rows > tile_side) is_wide ? multiply_in_tiles<2, 2>(s, pending) : multiply_in_tiles<2, 1>(s, pending);
  else is_wide ? multiply_in_tiles<1, 2>(s, pending) : multiply_in_tiles<1, 1>(s, pending);
}

// VNNI multiplies unsigned bytes by signed ones. So 128 is added to a, and 128 times the sums of b taken off the result.
constexpr std::uint32_t sign_bits = 0x80808080;

// With `widens` it uses ordinary arithmetic in float, which keeps subnormal numbers.
template <bool widens, int width, class T>
__attribute__((noinline)) void multiply_in_vectors(const Square<T> s) {
  constexpr int height = 8;
  const auto add = [](Sums<T> total, Line a, Line b) __attribute__((always_inline)) {
    if constexpr (widens) return total + evens(a) * evens(b) + odds(a) * odds(b);
    else return add_dot_products(total, a, b);
  };
  Sums<T> excess[width] = {};
  for (Index step = 0; !is_bfloat16<T> && step < s.steps; ++step)
    for (Index group = 0; group < tile_side; ++group)
      unrolled<width>([&](auto j) { excess[j] += add(Sums<T>{}, Line{} + sign_bits, s.b[step * strip_side + j * tile_side + group]); });
  for (Index first = 0; first < s.rows; first += height) {
    Sums<T> total[height * width];
    const auto place = [=](int n, Index pitch) { return (first + n / width) * pitch + n % width * tile_side; };
    unrolled<height * width>([&](auto n) { total[n] = (s.earlier ? get<Sums<T>>(s.earlier + place(n, strip_side)) : Sums<T>{}) - excess[n % width]; });
    const Line *a = s.a + first, *b = s.b;
    for (Index step = 0; step < s.steps; ++step, a += strip_side, b += strip_side)
#pragma GCC unroll 2
      for (Index group = 0; group < tile_side; ++group)
        unrolled<height * width>([&](auto n) __attribute__((always_inline)) {
          total[n] = add(total[n], Line{} + a[n / width][group], b[n % width * tile_side + group]);
        });
    unrolled<height * width>([&](auto n) { put(s.sums + place(n, s.pitch), total[n]); });
  }
}

template <bool widens, class T>
void multiply_in_vectors(const Square<T>& s) {
  s.columns > tile_side ? multiply_in_vectors<widens, 2>(s) : multiply_in_vectors<widens, 1>(s);
}

}  // namespace libnodes::native::narrow
