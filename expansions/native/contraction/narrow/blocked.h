// The general kernel for dot-product instructions. A packed block of b stays in the L2 cache, and strips of a pass over it.
#pragma once

#include "../converting.h"
#include "microkernels.h"

namespace libnodes::native::narrow {

struct Workspace {
  static constexpr Index a_lines = (512 << 10) / line_bytes, b_lines = (1088 << 10) / line_bytes, most_sums = 1 << 19;
  Line a[a_lines], b[b_lines];
  Line partial_sums[most_sums / 16];                // The sums between the blocks of a long sum, stored square by square.
  Line strip[strip_side * (most_points / 16 + 1)];  // Finished sums, before they are written to c.
  Offsets a_rows, a_sum, b_sum, b_columns, c_rows, c_columns;
};

// The sides of the blocks.
template <class T>
struct Blocking {
  Index rows, columns, depth;
  Index packed_rows;  // The rows of a that are packed at a time.
  bool a_runs_along_sum, b_runs_along_sum;
  bool keeps_a;  // Whether all of a is packed once, for all blocks of b.

  explicit Blocking(const Product<T>& p) {
    const Index m = p.rows.volume(), n = p.columns.volume(), k = p.sums.volume();
    a_runs_along_sum = runs_along_sum(p.sums, p.rows, &Loop::a), b_runs_along_sum = runs_along_sum(p.sums, p.columns, &Loop::b);
    const bool is_short = m <= 2 * strip_side;
    depth = even(k, std::min(most_points, depth_bytes(is_short, n, k) / itemsize<T>), per_line<T>);
    // The block of b leaves room in the cache for the partial sums, or for the stream of b if that is hardly used again.
    const Index room = cache_bytes() / (is_short && b_runs_along_sum ? 8 : is_short || depth < k ? 4 : 2) / itemsize<T>;
    columns = even(n, std::clamp(room / depth, strip_side, most_points), strip_side);
    rows = even(m, depth < k ? std::min<Index>(1024, Workspace::most_sums / columns) : most_points, strip_side);
    // Rows that lie along the sum are packed into the L1 cache. Others are packed in runs that are worth reading.
    packed_rows = a_runs_along_sum ? round_up(ceil_div((8 << 10) / itemsize<T>, depth), per_line<T>) : 256 / itemsize<T>;
    keeps_a = rows >= m && ceil_div(k, depth) * size_of(m) <= Workspace::a_lines;
  }

  // Returns the number of lines that `count` packed rows or columns take.
  Index size_of(Index count) const { return ceil_div(count, strip_side) * strip_size(depth / per_line<T>); }

 private:
  // Returns the depth of a block in bytes. A strip of a that is 1 KiB deep stays in the L1 cache. For an operand that
  // is used only once or twice, the depth is chosen so that it is read in long runs.
  Index depth_bytes(bool is_short, Index n, Index k) const {
    if (is_short && b_runs_along_sum && a_runs_along_sum) return 8192;
    if (is_short ? !b_runs_along_sum && n > 512 : !a_runs_along_sum && n <= 2 * strip_side) return 256;
    return a_runs_along_sum && (n <= 4 * strip_side || k * itemsize<T> <= 2048) ? 4096 : 1024;
  }

  // Whether to read an operand's lines along the sum rather than along its side. The nest with the longer dense runs
  // wins.
  static bool runs_along_sum(const Loops& sums, const Loops& side, Stride stride) {
    const auto run = [=](const Loops& loops) { return loops[0].*stride == 1 ? loops[0].extent : 1; };
    return run(sums) == run(side) ? least(sums, stride) <= least(side, stride) : run(sums) > run(side);
  }

  // Returns a multiple of `grain` that cuts an extent into nearly equal parts of at most `most`.
  static Index even(Index extent, Index most, Index grain) { return round_up(ceil_div(extent, ceil_div(extent, most / grain * grain)), grain); }
};

// `p` gives the loops, and `r` the operands.
template <class T>
class Blocked {
 public:
  Blocked(const Request<T>& r, const Product<T>& p, bool uses_tiles) : r(r), p(p), uses_tiles(uses_tiles), sizes(p), space(workspace<Workspace>()) {
    for (Offsets* table : {&space.a_rows, &space.a_sum, &space.b_sum, &space.b_columns, &space.c_rows, &space.c_columns}) table->range = {};
  }

  void run(Loop origin) {
    const Index m = p.rows.volume(), n = p.columns.volume(), k = p.sums.volume();
    Cursor at(p.batch, 0);
    do {
      a = static_cast<const char*>(r.a.data) + (origin.a + at.a) * itemsize<T>;
      b = static_cast<const char*>(r.b.data) + (origin.b + at.b) * itemsize<T>;
      c = origin.out + at.out;
      for (Index j = 0; j < n; j += sizes.columns)
        for (Index i = 0; i < m; i += sizes.rows)
          for (Index s = 0; s < k; s += sizes.depth) {
            rows = {i, std::min(sizes.rows, m - i)}, columns = {j, std::min(sizes.columns, n - j)}, sum = {s, std::min(sizes.depth, k - s)};
            starts_sum = s == 0, ends_sum = s + sum.count == k;
            multiply_block();
          }
    } while (at.next());
    store_pending();
  }

 private:
  const Request<T>& r;
  const Product<T>& p;
  const bool uses_tiles;
  const Blocking<T> sizes;
  Workspace& space;

  const char *a, *b;
  Index c;  // The offset of the current matrix in the output.
  Range rows, columns, sum;
  bool starts_sum, ends_sum;
  // The smallest exponents in all blocks of the sum so far, since a later block must not flush a subnormal partial sum
  // to zero either.
  int exponents_a[most_points / strip_side], exponent_b;
  PendingSquare pending;
  Index squares = 0;  // Pending squares alternate between two buffers.

  void multiply_block() {
    constexpr Index size = itemsize<T>;
    const bool packs_a = !sizes.keeps_a || columns.first == 0, packs_b = rows.first == 0 || !(starts_sum && ends_sum);
    if (const bool along_sum = sizes.b_runs_along_sum; packs_b) {
      space.b_sum.cover<size>(p.sums, &Loop::b, sum, along_sum), space.b_columns.cover<size>(p.columns, &Loop::b, columns, !along_sum);
      const int found = Block<T>{b, space.b_columns, space.b_sum, 0, columns.count, along_sum}.pack(space.b, true);
      exponent_b = starts_sum ? found : std::min(exponent_b, found);
    }
    if (const bool along_sum = sizes.a_runs_along_sum; packs_a)
      space.a_sum.cover<size>(p.sums, &Loop::a, sum, along_sum), space.a_rows.cover<size>(p.rows, &Loop::a, rows, !along_sum);
    if (ends_sum) {
      if (space.c_rows.range != rows) store_pending();  // The pending square points into that table.
      space.c_rows.cover<size>(p.rows, &Loop::out, rows, false), space.c_columns.cover<size>(p.columns, &Loop::out, columns, is_bfloat16<T>);
    }
    for (Index first = 0; first < rows.count; first += sizes.packed_rows) {
      const Block<T> block{a, space.a_rows, space.a_sum, first, std::min(sizes.packed_rows, rows.count - first), sizes.a_runs_along_sum};
      const Index steps = ceil_div(sum.count, per_line<T>), strips = ceil_div(block.count, strip_side);
      Line* const packed = space.a + (sizes.keeps_a ? sum.first / sizes.depth * sizes.size_of(rows.count) + sizes.size_of(first) : 0);
      int& exponent = exponents_a[first / strip_side];
      if (packs_a) {
        const int found = block.pack(packed, false);
        exponent = starts_sum ? found : std::min(exponent, found);
        if (!is_bfloat16<T> && !uses_tiles)
          for (Index i = 0; i < strips * strip_size(steps); ++i) packed[i] ^= sign_bits;
      }
      const bool widens = is_bfloat16<T> && !stays_normal(exponent, exponent_b);
      for (Index strip = 0; strip < strips; ++strip) multiply_strip(packed + strip * strip_size(steps), first + strip * strip_side, steps, widens);
    }
  }

  void store_pending() {
    if constexpr (is_bfloat16<T>) pending.store();
  }

  void multiply_strip(const Line* packed, Index first_row, Index steps, bool widens) {
    const Index height = std::min(strip_side, rows.count - first_row), pitch = sizes.columns + tile_side;
    const bool rounds_squares = is_bfloat16<T> && ends_sum && !widens && r.c.is_bfloat16 && r.alpha == T(1) && r.beta == T(0);
    const Index* const row = space.c_rows.at + first_row;
    T* const finished = reinterpret_cast<T*>(space.strip);
    T* partial = reinterpret_cast<T*>(space.partial_sums) + (starts_sum && ends_sum ? 0 : first_row * sizes.columns);
    for (Index panel = 0, j = 0; j < columns.count; ++panel, j += strip_side, partial += strip_side * strip_side) {
      Square<T> s{packed, space.b + panel * strip_size(steps), steps, height, columns.count - j, starts_sum ? nullptr : partial, partial, strip_side};
      if (rounds_squares) s.sums = finished + squares++ % 2 * strip_side * strip_side;
      else if (ends_sum) s.sums = finished + j, s.pitch = pitch;
      if (uses_tiles && !widens) {
        if constexpr (has_tiles) multiply_in_tiles(s, pending);
      } else {
        store_pending();
        widens ? multiply_in_vectors<is_bfloat16<T>>(s) : multiply_in_vectors<false>(s);
      }
      if (!rounds_squares) continue;
      if constexpr (is_bfloat16<T>)
        for (const Offsets::Piece* piece = space.c_columns.pieces_of(panel); piece < space.c_columns.pieces_of(panel + 1); ++piece) {
          store_pending();
          pending = {s.sums, static_cast<char*>(r.c.data) + c * itemsize<T> + piece->offset, piece->mask, row, row + height};
        }
    }
    if (!ends_sum || (rounds_squares && !r.finish)) return;
    store_pending();
    for_runs(p.columns, columns.first, columns.first + columns.count, columns.count, [&](Loop origin, Index position, Index length) {
      for (Index i = 0; i < height; ++i) {
        const Index at = c + row[i] / itemsize<T> + origin.out;
        if (!rounds_squares) update_run(r.c, at, p.columns[0].out, finished + i * pitch + position - columns.first, length, r.alpha, r.beta);
        Finisher{r.finish}.run(at, p.columns[0].out, length);
      }
      return true;
    });
  }
};

}  // namespace libnodes::native::narrow
