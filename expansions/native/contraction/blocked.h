// The general kernel. A box of b is packed straight from its tensor and stays in the core's cache, while a streams
// past it and tiles go straight into c. Nothing is transposed in memory: the idea of GETT and TBLIS.
#pragma once

#include "packing.h"

namespace libnodes::native {

template <class T>
struct BlockedSpace {
  static constexpr Index a_bytes = 256 << 10, b_bytes = 3 << 20;
  alignas(line_bytes) char b[b_bytes], a[a_bytes];
  Depth<T> depth;
  Rows<T> rows;
  Columns<T> columns;
  Lookahead ahead[3];
};

// The cache that a Zen's cores share keeps up with the microkernel.
inline Index bytes_for_boxes() {
#ifdef __x86_64__
  if (__builtin_cpu_is("amd")) return 2 << 20;
#endif
  return cache_bytes();
}

// How large the boxes are, and which operands are copied.
template <class T>
struct Blocking {
  static constexpr Index line = line_bytes / sizeof(T), panel = Columns<T>::pitch;
  static constexpr Index longest_in_pieces = 384;  // Of a sum over several axes. Longer rows of a leave the first cache.
  Index rows, columns, depth;
  Copy copy_of_a;
  bool b_runs_along_sum, a_runs_along_sum;

  explicit Blocking(const Product<T>& p) {
    const Index m = p.rows.volume(), n = p.columns.volume(), k = p.sums.volume();
    a_runs_along_sum = least(p.sums, &Loop::a) <= least(p.rows, &Loop::a);
    b_runs_along_sum = least(p.sums, &Loop::b) < least(p.columns, &Loop::b);
    const bool rows_collide = least(p.rows, &Loop::a) * sizeof(T) % 2048 == 0 && cache_ways() < tile_height + 4;
    const bool is_scattered = p.sums.count > 1 || rows_collide;
    const bool gains_by_rows = is_scattered && p.sums[std::max(0, p.sums.fastest(&Loop::a))].extent >= 2 * line && n >= 16 * panel;
    copy_of_a = m == 1 || n <= panel ? Copy::none : !a_runs_along_sum ? Copy::by_strips
                : gains_by_rows && least(p.sums, &Loop::a) == 1 && m > 4 * tile_height ? Copy::by_rows : Copy::none;
    // Few rows soon finish a box of b, so the next one must fit beside it.
    const bool is_brief = m <= 256;
    const Index bytes = is_brief && b_runs_along_sum ? cache_bytes() : bytes_for_boxes();
    const Index room = bytes / sizeof(T) / parts<T> / (m <= 64 ? 8 : is_brief ? 4 : 2);
    // Each box of steps reads and writes c, and each box of columns reads a: so the first are twice as long.
    const Index wide = round_up(std::min(n, most_columns), panel);
    const Index usual = is_brief && !b_runs_along_sum ? 192 : Index(std::sqrt(2 * room));
    depth = std::max(p.sums.count > 1 ? std::min(usual, longest_in_pieces) : usual, room / wide);
    depth = std::min({depth, most_depth, BlockedSpace<T>::a_bytes / 2 / Index(tile_height * sizeof(T))});
    depth = ceil_div(k, ceil_div(k, depth));
    columns = std::clamp(room / depth, panel, most_columns) / panel * panel;
    const Index row_bytes = std::max(depth, std::min(n, columns)) * sizeof(T);
    // Where b's box fills the core's own cache, two large boxes of a and of c would push it out.
    const bool is_crowded = !is_brief && bytes == cache_bytes() && n >= columns && a_runs_along_sum && p.sums.count == 1;
    rows = std::clamp<Index>(((copy_of_a == Copy::by_rows ? 144 : is_crowded ? 32 : 96) << 10) / row_bytes / tile_height * tile_height, tile_height, most_rows);
    depth = std::min(round_up(depth, line), most_depth);
  }

  // The run to keep in the second of two operands whose orders differ.
  static Index fair_run(Index capacity) { return std::min(capacity, std::max(line, Index(std::sqrt(capacity)) / line * line)); }
};

template <class T>
class Blocked {
  using Box = Boxes::Box;
  using Sizes = Blocking<T>;

 public:
  Blocked(const Product<T>& p, Finisher finisher)
      : p(p), finisher(finisher), sizes(p), space(workspace<BlockedSpace<T>>()), ks(step_boxes()),
        ns(p.columns, sizes.columns, p.columns.count > 1 ? lanes<T> : Sizes::panel, &Loop::b, sizes.b_runs_along_sum ? 1 : Sizes::fair_run(sizes.columns)),
        ms(row_boxes()) {
    space.depth.forget(), space.rows.forget(), space.columns.forget();
    space.depth.copy_of_a = sizes.copy_of_a;
    space.columns.panel_size = Columns<T>::panel_for(ks.points);
    const Loops all = p.all();
    const auto watch = [&](Lookahead& ahead, Stride stride, const Boxes& first, const Boxes& second) {
      if (reach(all, stride) * Index(sizeof(T)) > cache_bytes() / 4) ahead.describe(joined(first.shape(), second.shape()), stride, sizeof(T));
    };
    for (Lookahead& ahead : space.ahead) ahead.clear();
    watch(space.ahead[0], &Loop::out, ms, ns), watch(space.ahead[1], &Loop::a, ms, ks);
    // With many rows, packing b is a small part of the work, and the cache is better left to the box in use.
    if (p.rows.volume() <= 1024) watch(space.ahead[2], &Loop::b, ns, ks);
  }

  void run() {
    Cursor at(p.batch, 0);
    Place next{Loop{}, ns[0], ks[0], true, ks.count == 1};
    for (Index n = 0, k = 0, is_last = false; !is_last;) {
      const Place now = next;
      if (++k == ks.count && (k = 0, ++n == ns.count)) n = 0, is_last = !at.next();
      next = {{1, at.out, at.a, at.b}, ns[n], ks[k], k == 0, k + 1 == ks.count};
      multiply(now, next);
    }
  }

 private:
  struct Place {
    Loop batch;
    Box columns, steps;
    bool starts_sum, ends_sum;
  };
  const Product<T>& p;
  const Finisher finisher;
  const Sizes sizes;
  BlockedSpace<T>& space;
  const Boxes ks, ns, ms;
  const T* packed_from = nullptr;  // Of a.

  Boxes step_boxes() const {
    const Index run = !sizes.b_runs_along_sum ? 1 : sizes.a_runs_along_sum ? Sizes::fair_run(sizes.depth) : sizes.depth;
    return Boxes(ordered(p.sums, &Loop::a), sizes.depth, Sizes::line, &Loop::b, run);
  }

  Boxes row_boxes() const {
    const bool follows_a = !sizes.a_runs_along_sum || p.sums.volume() > p.columns.volume();
    return Boxes(ordered(p.rows, follows_a ? &Loop::a : &Loop::out), sizes.rows, tile_height);
  }

  const T* a_at(const Place& place, const Box& rows) const { return p.a.data + place.batch.a + place.steps.origin.a + rows.origin.a; }
  const T* b_at(const Place& place) const { return p.b.data + place.batch.b + place.steps.origin.b + place.columns.origin.b; }
  T* c_at(const Place& place, const Box& rows) const { return p.c + place.batch.out + place.columns.origin.out + rows.origin.out; }

  // One box of b with all the rows.
  void multiply(const Place& now, const Place& next) {
    auto& [b_bytes, a_bytes, depth, rows, columns, ahead] = space;
    T *const packed_a = reinterpret_cast<T*>(a_bytes), *const packed_b = reinterpret_cast<T*>(b_bytes);
    depth.follow(ks, now.steps), columns.follow(ns, now.columns);
    columns.pack(packed_b, b_at(now), depth);
    if constexpr (is_complex<T>) columns.expand(packed_b, depth, p.alpha, p.a.conjugate, p.b.conjugate);

    Strip<T> strip;
    strip.steps = depth.steps, strip.depth = depth.count * parts<T>, strip.ahead = ahead;
    strip.b = packed_b;
    if constexpr (is_complex<T>) strip.alpha = 1, strip.beta = now.starts_sum ? p.beta.real() : 1;
    else strip.alpha = p.alpha, strip.beta = now.starts_sum ? p.beta : 1;
    const Index tiles = ceil_div(ms.points, tile_height) * columns.count;
    ahead[2].start(b_at(next), std::max<Index>(1, p.rows.volume() / tile_height) * columns.count);

    Box box, following = ms[0];
    for (Index m = 1; m <= ms.count; ++m) {
      box = std::exchange(following, ms[m % ms.count]);
      rows.follow(ms, box);
      const T* const a = a_at(now, box);
      T* const c = c_at(now, box);
      const bool is_packed = a == packed_from && ms.count * ks.count == 1;
      if (sizes.copy_of_a != Copy::none && !is_packed) rows.pack(packed_a, packed_from = a, depth);
      const Place& then = m < ms.count ? now : next;
      if (c_at(then, following) != c) ahead[0].start(c_at(then, following), tiles);
      if (a_at(then, following) != a) ahead[1].start(a_at(then, following), tiles);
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
      if (finisher.finish && now.ends_sum) finisher(c - p.c, joined(ns.shape(now.columns.edges), ms.shape(box.edges)));
    }
  }
};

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
