// Tabulates one operand's offsets for a range of a loop nest's points, and loads those points a Line at a time.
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
  // A run of a line's points that is contiguous in memory. `offset` is where the line's first point would be if the
  // whole line were contiguous with this run.
  struct Piece {
    Index offset;
    Mask mask;
  };

  Range range;
  Index at[most_points + 64];  // The last offset is repeated, so that whole tiles can be addressed.

  const Piece* pieces_of(Index line) const { return pieces + first_piece[line]; }

  // Tabulates a range, unless the tables already hold it. Pieces are needed only if lines are loaded along this nest.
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

  // Loads line number `line` at each of the offsets `across`, which belong to another nest. Only the first `present`
  // offsets are read. The other lines, and any points beyond the range, are zero.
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
