// Copies blocks of a and b into the layout that the dot products need, and finds their smallest exponents on the way.
//
// A packed strip has 32 rows of a, or 32 columns of b: for each step, two tiles of 16 lines. In a tile of a, a line is
// a row. In a tile of b, a line holds one group of each column. So the one layout is the transpose of the other.
#pragma once

#include "offsets.h"

namespace libnodes::native::narrow {

constexpr Index tile_side = 16, strip_side = 2 * tile_side;

// Returns the size of a packed strip, in lines. The padding keeps the strips out of each other's cache sets.
constexpr Index strip_size(Index steps) { return steps * strip_side + 4; }

// The smallest biased exponent among the bfloat16 numbers that are not zero.
class SmallestExponent {
  using Halves = Vector<std::uint16_t, 32>;

 public:
  LIBNODES_INLINE void include(Line line) {
    const Halves key = Halves(line) + Halves(line) - 1;  // This drops the sign, and makes zero the largest.
    smallest = key < smallest ? key : smallest;
  }
  int value() const { return (collapse<std::uint16_t, 32>(smallest, [](auto x, auto y) { return x < y ? x : y; }) + 1) >> 8; }

 private:
  Halves smallest = ~Halves{};
};

// Whether no operand is subnormal, and every product is a multiple of the smallest normal float, 2^-126. Then so is
// every sum, and nothing is flushed to zero. The last bit of a bfloat16 with the exponent e is worth 2^(e - 134).
constexpr bool stays_normal(int exponent_a, int exponent_b) {
  return std::min(exponent_a, exponent_b) > 0 && (exponent_a - 134) + (exponent_b - 134) >= -126;
}

struct SpreadHalves {
  static constexpr int from(int i) { return i / 2 + i % 2 * 4; }
};
template <int count, bool upper>
struct Unpack {
  static constexpr int from(int i) { return i / (count / 4) * (count / 4) + i % (count / 4) / 2 + upper * count / 8 + i % 2 * count; }
};

// Replaces x and y by x[0], y[0], x[1], y[1], ... in elements of a Unit. AVX-512 unpacks only within 16 bytes.
template <class Unit>
LIBNODES_INLINE void interleave(Line& x, Line& y) {
  constexpr int count = line_bytes / sizeof(Unit);
  using Words = Vector<std::uint64_t, 8>;
  const auto spread = [](Line line) { return Vector<Unit, count>(shuffled<SpreadHalves>(Words(line), Words(line))); };
  const auto first = spread(x), second = spread(y);
  x = Line(shuffled<Unpack<count, false>>(first, second)), y = Line(shuffled<Unpack<count, true>>(first, second));
}

// A block to pack: a range of a's rows or of b's columns, by a range of the sum.
template <class T>
struct Block {
  const char* data;
  const Offsets &side, &sum;
  Index first, count;  // The range within `side`. `first` is at the start of a line.
  bool runs_along_sum;

  Index steps() const { return ceil_div(sum.range.count, per_line<T>); }

  // Packs the block, and returns its smallest exponent, or 0 for int8.
  __attribute__((noinline, flatten)) int pack(Line* packed, bool is_b) const {
    SmallestExponent exponent;
    if (!runs_along_sum) pack_along_side(packed, !is_b, exponent);
    else is_b ? pack_along_sum<tile_side>(packed, exponent) : pack_along_sum<4>(packed, exponent);
    return is_bfloat16<T> ? exponent.value() : 0;
  }

 private:
  static Line* tile_at(Line* packed, Index tile, Index size) { return packed + tile / 2 * size + tile % 2 * tile_side; }

  // Reads `streams` rows or columns side by side, and prefetches the next ones. For b, `streams` is a whole tile, which
  // is then transposed.
  template <int streams>
  void pack_along_sum(Line* packed, SmallestExponent& exponent) const {
    const Index steps = this->steps();
    for (Index done = 0; done < count; done += streams) {
      const Index* const across = side.at + first + done;
      Line* to = tile_at(packed, done / tile_side, strip_size(steps)) + done % tile_side;
      for (Index step = 0; step < steps; ++step, to += strip_side) {
        Line lines[streams];
        sum.load(lines, data, step, across, count - done);
        unrolled<streams>([&](auto i) { __builtin_prefetch(data + sum.at[step * per_line<T>] + across[streams + i], 0, 2); });
        if constexpr (is_bfloat16<T>) unrolled<streams>([&](auto i) { exponent.include(lines[i]); });
        if constexpr (streams == tile_side) transpose<std::uint32_t, tile_side>(lines);
        unrolled<streams>([&](auto i) { to[i] = lines[i]; });
      }
    }
  }

  // Reads eight steps of the sum side by side, which are few enough streams for the hardware's prefetcher.
  void pack_along_side(Line* packed, bool transposes, SmallestExponent& exponent) const {
    constexpr int streams = 8, group = 4 / itemsize<T>;
    const Index steps = this->steps(), size = strip_size(steps), tiles = ceil_div(count, tile_side);
    for (Index step = 0; step < steps; ++step) {
      for (Index within = 0, k = step * per_line<T>; within < per_line<T>; within += streams, k += streams)
        for (Index tile = 0, line = first / per_line<T>; tile < tiles; tile += group, ++line) {
          Line lines[streams];
          side.load(lines, data, line, sum.at + k, sum.range.count - k);
          if (k < sum.range.count)
            unrolled<streams>([&](auto i) { __builtin_prefetch(data + side.at[line * per_line<T>] + sum.at[k + streams + i], 0, 2); });
          if constexpr (is_bfloat16<T>) unrolled<streams>([&](auto i) { exponent.include(lines[i]); });
          unrolled<streams / group>([&](auto i) { gather_groups(lines + i * group); });
          unrolled<streams>([&](auto i) {
            if (tile + i % group < tiles) tile_at(packed, tile + i % group, size)[step * strip_side + (within + i) / group] = lines[i];
          });
        }
      for (Index number = 0; transposes && number < tiles; ++number) {
        Line tile[tile_side], *const at = tile_at(packed, number, size) + step * strip_side;
        unrolled<tile_side>([&](auto i) { tile[i] = at[i]; });
        transpose<std::uint32_t, tile_side>(tile);
        unrolled<tile_side>([&](auto i) { at[i] = tile[i]; });
      }
    }
  }

  // Interleaves lines that each hold one step of the sum into lines whose lanes each hold a group of steps.
  static void gather_groups(Line* lines) {
    if constexpr (is_bfloat16<T>) return interleave<std::uint16_t>(lines[0], lines[1]);
    interleave<std::uint8_t>(lines[0], lines[1]), interleave<std::uint8_t>(lines[2], lines[3]);
    std::swap(lines[1], lines[2]);
    interleave<std::uint16_t>(lines[0], lines[1]), interleave<std::uint16_t>(lines[2], lines[3]);
  }
};

}  // namespace libnodes::native::narrow
