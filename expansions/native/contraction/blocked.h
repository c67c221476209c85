// The general kernel. A block of b is packed straight from its tensor and stays in the core's cache, while a streams
// past it and tiles go straight into c. As in GETT and TBLIS, no operand is transposed in memory.
#pragma once

#include "packing.h"

namespace libnodes::native {

// One thread's packed blocks and tables of offsets.
template <class T>
struct BlockedSpace {
  static constexpr Index a_bytes = 256 << 10, b_bytes = 3 << 20;
  alignas(line_bytes) char b[b_bytes], a[a_bytes];
  Depth<T> depth;
  Rows<T> rows;
  Columns<T> columns;
  Lookahead ahead[3];
};

// The packed copies for a large product, which keeps many blocks of a. They are separate from BlockedSpace, so that
// other products never touch these huge pages.
struct LargeCopies {
  alignas(line_bytes) char b[BlockedSpace<float>::b_bytes], a[5 << 20];
};

// Returns the cache size to which a block of b is fitted. On AMD's processors the shared L3 cache is fast enough for
// the microkernel.
inline Index bytes_for_blocks() {
#ifdef __x86_64__
  if (__builtin_cpu_is("amd")) return 2 << 20;
#endif
  return cache_bytes();
}

// Chooses the sizes of the blocks, and how a is copied.
template <class T>
struct Blocking {
  static constexpr Index line = line_bytes / sizeof(T), panel = Columns<T>::pitch;
  // The usual limit on a block's depth if the sum has several axes. Longer rows of a would not stay in the L1 cache.
  static constexpr Index longest_in_pieces = 384;
  Index rows, columns, depth;
  Copy copy_of_a;
  bool b_runs_along_sum, a_runs_along_sum;
  bool keeps_a;  // Whether the copies of a's blocks are kept for all blocks of columns, and not made again for each.

  explicit Blocking(const Product<T>& p) {
    const Index m = p.rows.volume(), n = p.columns.volume(), k = p.sums.volume();
    a_runs_along_sum = least(p.sums, &Loop::a) <= least(p.rows, &Loop::a);
    b_runs_along_sum = least(p.sums, &Loop::b) < least(p.columns, &Loop::b);
    const bool rows_collide = least(p.rows, &Loop::a) * sizeof(T) % 2048 == 0 && cache_ways() < tile_height + 4;
    const bool is_scattered = p.sums.count > 1 || rows_collide;
    const bool gains_by_rows = is_scattered && p.sums[std::max(0, p.sums.fastest(&Loop::a))].extent >= 2 * line && n >= 16 * panel;
    copy_of_a = m == 1 || n <= panel ? Copy::none : !a_runs_along_sum ? Copy::by_strips
                : gains_by_rows && least(p.sums, &Loop::a) == 1 && m > 4 * tile_height ? Copy::by_rows : Copy::none;
    // With few rows a block of b is soon finished, so the next one must fit into the cache beside it.
    const bool is_short = m <= 256;
    const Index bytes = is_short && b_runs_along_sum ? cache_bytes() : bytes_for_blocks();
    const Index room = bytes / sizeof(T) / parts<T> / (m <= 64 ? 8 : is_short ? 4 : 2);
    // Each block of the sum reads and writes c, and each block of columns only reads a. So the depth is twice the width.
    const Index wide = round_up(std::min(n, most_columns), panel);
    const Index usual = is_short && !b_runs_along_sum ? 192 : Index(std::sqrt(2 * room));
    depth = std::max(p.sums.count > 1 ? std::min(usual, longest_in_pieces) : usual, room / wide);
    const Index deepest = std::min({k, most_depth, BlockedSpace<T>::a_bytes / 2 / Index(tile_height * sizeof(T))});
    depth = std::min(depth, deepest);
    keeps_a = copy_of_a != Copy::none && !is_short && n > 2 * std::min(room / depth, most_columns);
    // If a is kept, narrow blocks of columns cost little, so the depth is chosen for a strip of a to fill the L1 cache.
    // `Blocks` then makes the blocks of the sum equally long.
    if (keeps_a && p.sums.count > 1) depth = std::min(deepest, (30 << 10) / Index(tile_height * sizeof(T)));
    else depth = ceil_div(k, ceil_div(k, depth));
    columns = std::clamp(room / depth, panel, most_columns) / panel * panel;
    const Index row_bytes = std::max(depth, std::min(n, columns)) * sizeof(T);
    // Where b's block fills the core's own cache, two large blocks of a and of c would push it out.
    const bool is_crowded = !is_short && bytes == cache_bytes() && n >= columns && a_runs_along_sum && p.sums.count == 1;
    const Index kibibytes = keeps_a ? 288 : copy_of_a == Copy::by_rows ? 144 : is_crowded ? 32 : 96;
    rows = std::clamp<Index>((kibibytes << 10) / row_bytes / tile_height * tile_height, tile_height, most_rows);
    depth = std::min(round_up(depth, line), most_depth);
  }

  // Returns the length of the dense runs that a block should have in the second of two operands that order a nest
  // differently.
  static Index fair_run(Index capacity) { return std::min(capacity, std::max(line, Index(std::sqrt(capacity)) / line * line)); }
};

template <class T>
class Blocked {
  using Block = Blocks::Block;
  using Sizes = Blocking<T>;

 public:
  Blocked(const Product<T>& p, Finisher finisher)
      : p(p), finisher(finisher), sizes(p), space(workspace<BlockedSpace<T>>()), ks(sum_blocks()),
        ns(p.columns, sizes.columns, p.columns.count > 1 ? lanes<T> : Sizes::panel, &Loop::b, sizes.b_runs_along_sum ? 1 : Sizes::fair_run(sizes.columns)),
        ms(row_blocks()), kept_size(sizes.keeps_a ? round_up(round_up(ms.points, tile_height) * (ks.points + 2 * Sizes::line), Sizes::line) : 0),
        copies_of_a(reinterpret_cast<T*>(sizes.keeps_a ? workspace<LargeCopies>().a : space.a)),
        packed_b(reinterpret_cast<T*>(sizes.keeps_a ? workspace<LargeCopies>().b : space.b)) {
    space.depth.forget(), space.rows.forget(), space.columns.forget();
    space.depth.copy_of_a = sizes.copy_of_a;
    space.columns.panel_size = Columns<T>::panel_for(ks.points);
    const Loops all = p.all();
    const auto watch = [&](Lookahead& ahead, Stride stride, const Blocks& first, const Blocks& second) {
      if (reach(all, stride) * Index(sizeof(T)) > cache_bytes() / 4) ahead.describe(joined(first.shape(), second.shape()), stride, sizeof(T));
    };
    for (Lookahead& ahead : space.ahead) ahead.clear();
    watch(space.ahead[0], &Loop::out, ms, ns), watch(space.ahead[1], &Loop::a, ms, ks);
    // With many rows, packing b is a small part of the work, and the cache is better left to the block in use.
    if (p.rows.volume() <= 1024) watch(space.ahead[2], &Loop::b, ns, ks);
    space.columns.prefetches = p.rows.volume() > 256 && space.ahead[2].count == 0 && reach(all, &Loop::b) * Index(sizeof(T)) > 2 * cache_bytes();
  }

  // If a is kept, the rows are taken in groups whose copies fit in LargeCopies, and the blocks of columns are the
  // innermost loop. Otherwise the blocks of the sum are.
  void run() {
    const Index groups = sizes.keeps_a ? ceil_div(ms.count, sizeof(LargeCopies::a) / sizeof(T) / kept_size) : 1;
    Cursor at(p.batch, 0);
    Index n = 0, k = 0, group = 0;
    const auto place = [&] {
      return Place{{1, at.out, at.a, at.b}, ns[n], ks[k], ms.count * group / groups, ms.count * (group + 1) / groups,
                   k == 0, k + 1 == ks.count, !sizes.keeps_a || n == 0};
    };
    const auto wraps = [](Index& i, Index count) { return (i = i + 1 < count ? i + 1 : 0) == 0; };
    Place next = place();
    for (bool is_last = false; !is_last;) {
      const bool ends_group = sizes.keeps_a ? wraps(n, ns.count) && wraps(k, ks.count) : wraps(k, ks.count) && wraps(n, ns.count);
      is_last = ends_group && wraps(group, groups) && !at.next();
      const Place now = std::exchange(next, place());
      multiply(now, next);
    }
  }

 private:
  // One block of b, and the blocks of rows that are multiplied by it.
  struct Place {
    Loop batch;
    Block columns, steps;
    Index first_rows, last_rows;
    bool starts_sum, ends_sum, reads_a;
  };
  const Product<T>& p;
  const Finisher finisher;
  const Sizes sizes;
  BlockedSpace<T>& space;
  const Blocks ks, ns, ms;  // The blocks of the sum, of the columns and of the rows.
  const Index kept_size;  // The distance between the copies of a's blocks, or 0 if each replaces the last.
  T *const copies_of_a, *const packed_b;
  const T* last_packed_a = nullptr;

  Blocks sum_blocks() const {
    const Index run = !sizes.b_runs_along_sum ? 1 : sizes.a_runs_along_sum ? Sizes::fair_run(sizes.depth) : sizes.depth;
    return Blocks(ordered(p.sums, &Loop::a), sizes.depth, Sizes::line, &Loop::b, run);
  }

  Blocks row_blocks() const {
    const bool follows_a = !sizes.a_runs_along_sum || p.sums.volume() > p.columns.volume();
    return Blocks(ordered(p.rows, follows_a ? &Loop::a : &Loop::out), sizes.rows, tile_height);
  }

  const T* a_at(const Place& place, const Block& rows) const { return p.a.data + place.batch.a + place.steps.origin.a + rows.origin.a; }
  const T* b_at(const Place& place) const { return p.b.data + place.batch.b + place.steps.origin.b + place.columns.origin.b; }
  T* c_at(const Place& place, const Block& rows) const { return p.c + place.batch.out + place.columns.origin.out + rows.origin.out; }

  // Packs one block of b, and multiplies its blocks of rows by it, while the operands of `next` are prefetched.
  void multiply(const Place& now, const Place& next) {
    Depth<T>& depth = space.depth;
    Rows<T>& rows = space.rows;
    Columns<T>& columns = space.columns;
    Lookahead* const ahead = space.ahead;
    depth.follow(ks, now.steps), columns.follow(ns, now.columns);
    columns.pack(packed_b, b_at(now), depth);
    if constexpr (is_complex<T>) columns.expand(packed_b, depth, p.alpha, p.a.conjugate, p.b.conjugate);

    Strip<T> strip;
    strip.steps = depth.steps, strip.depth = depth.count * parts<T>, strip.ahead = ahead;
    strip.b = packed_b;
    if constexpr (is_complex<T>) strip.alpha = 1, strip.beta = now.starts_sum ? p.beta.real() : 1;
    else strip.alpha = p.alpha, strip.beta = now.starts_sum ? p.beta : 1;
    const Index tiles = ceil_div(ms.points, tile_height) * columns.count;
    ahead[2].start(b_at(next), std::max<Index>(1, p.rows.volume() / tile_height * (now.last_rows - now.first_rows) / ms.count) * columns.count);

    Block block, following = ms[now.first_rows];
    T* packed_a = copies_of_a;
    for (Index m = now.first_rows + 1; m <= now.last_rows; ++m, packed_a += kept_size) {
      block = std::exchange(following, ms[m < now.last_rows ? m : next.first_rows]);
      rows.follow(ms, block);
      const T* const a = a_at(now, block);
      T* const c = c_at(now, block);
      const bool is_packed = !now.reads_a || (a == last_packed_a && ms.count * ks.count == 1);
      if (sizes.copy_of_a != Copy::none && !is_packed) rows.pack(packed_a, last_packed_a = a, depth);
      const Place& then = m < now.last_rows ? now : next;
      if (c_at(then, following) != c) ahead[0].start(c_at(then, following), tiles);
      if (then.reads_a && a_at(then, following) != a) ahead[1].start(a_at(then, following), tiles);
      const T* const first_row = sizes.copy_of_a == Copy::none ? a : packed_a;
      for (Index first = 0; first < rows.count; first += strip.rows) {
        strip.rows = strip_height(rows.count - first);
        for (Index i = 0; i < tile_height; ++i) {
          const Index row = first + std::min(i, strip.rows - 1);
          strip.a[i] = reinterpret_cast<const Real<T>*>(first_row + rows.start(row, depth));
          strip.c[i] = c + rows.c[row];
        }
        multiply_strip(strip, columns.panels, columns.count);
      }
      if (finisher.finish && now.ends_sum) finisher(c - p.c, joined(ns.shape(now.columns.edges), ms.shape(block.edges)));
    }
  }
};

// The microkernel takes only a real beta, so a complex beta is applied in a pass beforehand.
template <class T>
void blocked(Product<T> p, Finisher finisher) {
  if constexpr (is_complex<T>)
    if (p.beta.imag() != 0) {
      for_offsets(p.kept(), &Loop::out, [&](Index at) { p.c[at] = host::times(p.beta, p.c[at]); });
      p.beta = 1;
    }
  Blocked<T>(p, finisher).run();
}

}  // namespace libnodes::native
