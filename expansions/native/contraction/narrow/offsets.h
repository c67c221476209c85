// Where a range of a loop nest's points lies in one operand, and how lines of them are read.
#pragma once

#include "lines.h"

namespace libnodes::native::narrow {

constexpr Index most_points = 4096;

struct Range {
  Index first = 0, count = 0;
  bool operator==(const Range&) const = default;
};

// All offsets are in bytes.
class Offsets {
 public:
  // Points of a line that are neighbours in memory too. The offset is where the line's first would be.
  struct Piece {
    Index offset;
    Mask mask;
  };

  Range range;
  Index at[most_points + 64];  // The last offset is repeated, so that whole tiles can be addressed.

  const Piece* pieces_of(Index line) const { return pieces + first_piece[line]; }

  // Tabulates a range, unless it is the one in the tables. Only a nest that lines run along needs pieces.
  template <Index size>
  void cover(const Loops& loops, Stride stride, Range wanted, bool needs_pieces) {
    constexpr Index width = line_bytes / size;
    if (std::exchange(range, wanted) == wanted) return;
    const Index step = loops[0].*stride * size;
    int count = 0;
    for_runs(loops, range.first, range.first + range.count, range.count, [&](Loop origin, Index position, Index length) {
      const Index start = position - range.first, offset = origin.*stride * size;
#pragma omp simd
      for (Index i = 0; i < length; ++i) at[start + i] = offset + i * step;
      for (Index i = start, taken; needs_pieces && i < start + length; i += taken) {
        const Index lane = i % width;
        taken = step == size ? std::min(width - lane, start + length - i) : 1;
        if (lane == 0) first_piece[i / width] = count;
        pieces[count++] = {at[i] - lane * size, ~Mask(0) >> (line_bytes - taken * size) << lane * size};
      }
      return true;
    });
    first_piece[ceil_div(range.count, width)] = count;
    std::fill_n(at + range.count, 64, at[range.count - 1]);
  }

  // The same line from each of the places `across` another nest. What lies beyond `present` of them, or the range, is zero.
  template <int count>
  LIBNODES_INLINE void load(Line (&lines)[count], const char* data, Index line, const Index* across, Index present) const {
    unrolled<count>([&](auto i) { lines[i] = Line{}; });
    for (const Piece *piece = pieces_of(line), *end = pieces_of(line + 1); piece < end; ++piece) {
      const auto [offset, mask] = *piece;
      if (present >= count) unrolled<count>([&](auto i) { lines[i] = load_masked(data + offset + across[i], mask, lines[i]); });
      else unrolled<count>([&](auto i) { lines[i] = i < present ? load_masked(data + offset + across[i], mask, lines[i]) : Line{}; });
    }
  }

 private:
  Piece pieces[most_points];
  int first_piece[most_points / 32 + 1];
};

}  // namespace libnodes::native::narrow
