// Attention in tiles, with a running maximum and sum for each row, as in Dao's "FlashAttention-2".
//
// The kernel skips the tiles of keys that a mask hides, in two passes. The first takes the tiles whose ceiling, the
// upper bound on their scores, is not `low`. The second takes the low tiles, but only if they turn out to matter: when
// a row has no higher score, or when one of their values is not finite.
//
// A Score is written for each node. Its members follow `Attending` in libnodes.extend.problems:
//   axes, Value, Out            the number of the batch's axes, and the types of a row's maximum and of the result
//   may_skip                    whether the ceiling can exclude a tile
//   has_band, lower, upper      whether it hides the keys outside [query + lower, query + upper]
//   inside(row, key, product)   the score within the band; it may be narrower than a Value
//   outside(row, key, product)  the score beyond it, which depends on the product only with adds_fill
//   ceiling(box, row, bound)    an upper bound on a tile's scores, if no product's magnitude exceeds `bound`
//   factor(row, top, total)     what the row's sums are multiplied by, given its maximum and its sum of weights
#pragma once

#include "passes.cuh"
#include "products.cuh"

namespace libnodes::generated::attention {

// The points of a tile for one member of a group. The bounds are included.
struct Box {
  Row first;
  Index last_query, first_key, last_key;
};

#ifdef __CUDA_ARCH__
extern __shared__ Word<16> shared_memory[];
#else
inline Word<16>* shared_memory;
#endif

// Whether a score that is at most the ceiling has the weight zero, in a row whose maximum is at least `top`.
template <class W>
LIBNODES_DEVICE bool is_negligible(double ceiling, double top) {
  return ceiling == -infinity<double>() || ceiling - top < (sizeof(W) == 8 ? -746 : -104);
}

// The work of a block on some rows, some columns of the result, and one split of the keys.
template <class T, Tiling tiling, class Score>
class Unit {
 public:
  LIBNODES_DEVICE Unit(const Job& job, const Score& score, Index number) : job(job), score(score) {
    split = digit(number, job.splits), left = digit(number, tiles_of(job.out.columns, tiling.width)) * tiling.width;
    const Index tiles = tiles_of(job.rows(), tiling.rows());
    may_leave_out = Score::may_skip && !job.check.logarithms;
    if (may_leave_out) {  // Under a causal mask the last rows take longest, so those of several groups start first.
      const Index first = number / (job.section * tiles) * job.section;
      number -= first * tiles, group = first + digit(number, least(job.section, job.batch.groups() - first));
      top_row = (tiles - 1 - number) * tiling.rows();
    } else {
      top_row = digit(number, tiles) * tiling.rows(), group = number;
    }
    place = group_at<Score::axes>(job, group);
    q = static_cast<const T*>(job.q.data), k = static_cast<const T*>(job.k.data), v = static_cast<const T*>(job.v.data) + left;
    LIBNODES_UNROLLED for (int axis = 1; axis < Score::axes; ++axis)
      q += place.batch[axis] * job.q.batch[axis], k += place.batch[axis] * job.k.batch[axis], v += place.batch[axis] * job.v.batch[axis];
    if (!is_deep()) load_queries(0);
    if (may_leave_out && job.magnitudes) {
      const Magnitudes found = magnitudes_of(job, group, group + 1);
      may_leave_out = __ballot_sync(all_lanes, found.v < infinity<float>());
      if (const float most = found.q * found.k * job.q.columns * 1.01f; job.has_products && most < infinity<float>()) bound = most;
    }
    LIBNODES_EACH(m, stacks) LIBNODES_EACH(h, 2) rows[m][h] = row_at(job, place, own_row(m, h)), tops[m][h] = -infinity<Value>();
  }

  LIBNODES_DEVICE void run() {
    LIBNODES_ROLLED for (bool takes_low = false;;) {
      take_tiles(takes_low);
      takes_low = !takes_low && misses_something();
      if (!takes_low && !restarts_scaled()) break;
    }
    await_copies();
    LIBNODES_EACH(m, stacks) LIBNODES_EACH(h, 2) LIBNODES_EACH(bit, 2) totals[m][h] += from_lane(totals[m][h], lane() ^ (1 << bit));
    if (job.splits > 1) store_split();
    else if constexpr (std::is_same_v<Out, T>) store_in_runs();
    else store_converted();
  }

 private:
  using W = Wide<T>;
  using Value = typename Score::Value;
  using Out = typename Score::Out;
  using Warp = Products<T, tiling>;
  static constexpr int stacks = tiling.stacks, per_copy = 16 / sizeof(T);
  static constexpr int key_pitch = tiling.key_pitch(), value_pitch = tiling.value_pitch();
  static constexpr double low = -1000;  // A tile with a lower ceiling is deferred to the second pass.

  const Job& job;
  const Score& score;
  Index split, left, group, top_row;
  const T *q, *k, *v;
  Row place, rows[stacks][2];
  Value tops[stacks][2];
  W totals[stacks][2] = {};  // Each is spread over four lanes until the end.
  typename Warp::Sums sums = {};

  W damping = 1;  // A power of two by which the weights in `sums` are multiplied.
  bool may_leave_out;
  float bound = infinity<float>() * 0;            // The greatest magnitude of a product, or NaN if a product may be NaN.
  double highest_left_out = -infinity<double>();  // The highest ceiling among the low tiles that this lane has tested.

  // A window of 32 tiles, from the key `first` on. Its masks mark the tiles that this pass has yet to take, and the
  // open tiles, which lie wholly within the band and the keys.
  struct Window {
    Index first;
    unsigned pending, open;
  };

  struct Tile {
    Index key;
    bool is_open;
  };

  static LIBNODES_DEVICE char* query_tile() { return reinterpret_cast<char*>(shared_memory); }
  static LIBNODES_DEVICE char* key_tile() { return query_tile() + tiling.rows() * key_pitch; }
  static LIBNODES_DEVICE char* value_tile() { return key_tile() + tiling.keys * key_pitch; }
  static LIBNODES_DEVICE int warp_row() { return threadIdx.x / 32 * 16 * stacks; }

  LIBNODES_DEVICE bool is_deep() const { return tiling.is_deep && job.q.columns > tiling.depth; }
  LIBNODES_DEVICE Index own_row(int m, int h) const { return top_row + warp_row() + 16 * m + 8 * h + lane() / 4; }

  // Loads.

  template <int columns>
  static constexpr int lanes_in_row = columns / per_copy % 8 ? 4 : 8;

  // Copies a thread's part of a row. Both pointers point to the first element of that part.
  template <int columns>
  static LIBNODES_DEVICE void load_row(char* to, const char* from, int present) {
    LIBNODES_UNROLLED for (int byte = 0; byte < columns * int(sizeof(T)); byte += 16 * lanes_in_row<columns>)
      start_copy(to + byte, from + byte, byte < present);
  }

  template <int columns, int pitch, int rows, class Offset>
  static LIBNODES_DEVICE void load_rows(char* to, const T* from, int count, Index remaining_columns, Offset offset) {
    constexpr int lanes = lanes_in_row<columns>;
    const int byte = threadIdx.x % lanes * 16, present = least(remaining_columns, columns) * sizeof(T) - byte;
    LIBNODES_ROLLED for (int row = threadIdx.x / lanes; row < rows; row += tiling.threads() / lanes)
      load_row<columns>(to + row * pitch + byte, reinterpret_cast<const char*>(from + offset(row)) + byte, row < count ? present : 0);
  }

  LIBNODES_DEVICE void load_queries(Index column) const {
    const auto offset = [&](int row) { return row_offset(job.q, job.batch.extents[0], least(top_row + row, job.rows() - 1)); };
    load_rows<tiling.depth, key_pitch, tiling.rows()>(query_tile(), q + column, tiling.rows(), job.q.columns - column, offset);
  }

  template <int columns, int pitch>
  LIBNODES_DEVICE void load_tile(char* to, const T* from, Index stride, Index key, Index remaining_columns) const {
    constexpr int lanes = lanes_in_row<columns>, step = tiling.threads() / lanes;
    from += key * stride;
    if (tiling.keys % step || key + tiling.keys > job.k.rows || remaining_columns < columns)
      return load_rows<columns, pitch, tiling.keys>(to, from, least(job.k.rows - key, tiling.keys), remaining_columns, [&](int row) { return row * stride; });
    const int first = threadIdx.x / lanes, byte = threadIdx.x % lanes * 16;
    const char* own = reinterpret_cast<const char*>(from + first * stride) + byte;
    LIBNODES_UNROLLED for (int row = 0; row < tiling.keys; row += step, own += step * stride * Index(sizeof(T)))
      load_row<columns>(to + (first + row) * pitch + byte, own, columns * sizeof(T));
  }

  LIBNODES_DEVICE void load_keys(Index key, Index column) const {
    if (key >= job.k.rows) return;
    if (is_deep()) load_queries(column);
    load_tile<tiling.depth, key_pitch>(key_tile(), k + column, job.k.row, key, job.k.columns - column);
  }

  // The tiles of keys.

  // Classifies the next 32 tiles of this split, one in each lane.
  LIBNODES_DEVICE Window window_at(Index first, bool takes_low) {
    const Index key = first + lane() * job.splits * tiling.keys;
    Box box{row_at(job, place, top_row), row_at(job, place, top_row + tiling.rows() - 1).query, key, least(key + tiling.keys, job.k.rows) - 1};
    const bool is_open = key + tiling.keys <= job.k.rows &&
                         (!Score::has_band || (box.first_key - box.last_query >= score.lower && box.last_key - box.first.query <= score.upper));
    bool is_low = Score::may_skip && may_leave_out && key < job.k.rows;
    double highest = highest_left_out;
    LIBNODES_ROLLED for (Index& member = box.first.batch[0] = 0; is_low && member < job.batch.extents[0]; ++member) {
      const double ceiling = score.ceiling(box, box.first, bound);
      is_low = ceiling < low, highest = std::fmax(highest, ceiling);
    }
    if (is_low) highest_left_out = highest;
    return {first, __ballot_sync(all_lanes, key < job.k.rows && is_low == takes_low), __ballot_sync(all_lanes, is_open)};
  }

  LIBNODES_DEVICE Window before_the_first() const { return {(split - 32 * job.splits) * tiling.keys, 0, 0}; }

  LIBNODES_DEVICE Tile next_tile(Window& window, bool takes_low) {
    const Index step = job.splits * tiling.keys;
    LIBNODES_ROLLED while (!window.pending) {
      if (window.first + 32 * step >= job.k.rows) return {job.k.rows, false};
      window = window_at(window.first + 32 * step, takes_low);
    }
    const int at = __ffs(window.pending) - 1;
    window.pending &= window.pending - 1;
    return {window.first + at * step, bool(window.open >> at & 1)};
  }

  // Whether the low tiles can affect the result, so that the block must take them too.
  LIBNODES_DEVICE bool misses_something() {
    if (!Score::may_skip || !may_leave_out) return false;
    Value lowest = infinity<Value>();
    LIBNODES_EACH(m, stacks) LIBNODES_EACH(h, 2) lowest = std::fmin(lowest, tops[m][h]);
    const bool counts = !is_negligible<W>(greatest_in_warp(highest_left_out), lowest);
    return __syncthreads_or(counts | (!job.magnitudes && !leaves_out_finite_values()));
  }

  // Prepares a restart and returns true if a sum is not finite. A row is divided by its total last, so its sums can
  // overflow where NumPy's, which have normalised weights, do not. The restart scales the weights down so that the sums
  // cannot overflow.
  LIBNODES_DEVICE bool restarts_scaled() {
    if (std::is_same_v<T, dace::float16> || damping != 1) return false;
    W poison = 0;
    LIBNODES_EACH(m, stacks) LIBNODES_EACH(n, tiling.width / 8) LIBNODES_EACH(e, 4) poison += sums[m][n][e] * 0;
    if (!__syncthreads_or(poison != 0)) return false;
    LIBNODES_ROLLED for (Index rest = 2 * job.k.rows; rest; rest /= 2) damping /= 2;
    LIBNODES_EACH(m, stacks) LIBNODES_EACH(n, tiling.width / 8) LIBNODES_EACH(e, 4) sums[m][n][e] = 0;
    LIBNODES_EACH(m, stacks) LIBNODES_EACH(h, 2) tops[m][h] = -infinity<Value>(), totals[m][h] = 0;
    return true;
  }

  // Whether this thread's share of the values in the skipped tiles is finite.
  LIBNODES_DEVICE bool leaves_out_finite_values() {
    constexpr int runs = tiling.width / per_copy;
    Magnitude<T> found;
    Window window = before_the_first();
    LIBNODES_ROLLED for (Index key; (key = next_tile(window, true).key) < job.k.rows;) {
      __syncthreads();
      load_tile<tiling.width, value_pitch>(value_tile(), v, job.v.row, key, job.v.columns - left), await_copies();
      _Pragma("unroll 4") for (int run = threadIdx.x; run < tiling.keys * runs; run += tiling.threads())
        found.take(*reinterpret_cast<const Word<16>*>(value_tile() + run / runs * value_pitch + run % runs * 16));
    }
    return found.value() < infinity<float>();
  }

  // Runs one pass, over the low tiles or over the others. A tile's values are loaded during its first product, and the
  // next keys during its second.
  LIBNODES_DEVICE void take_tiles(bool takes_low) {
    Window window = before_the_first();
    Tile tile = next_tile(window, takes_low);
    load_keys(tile.key, 0);
    LIBNODES_ROLLED while (tile.key < job.k.rows) {
      typename Warp::Scores scores = {};
      const Index key = tile.key;
      const Tile next = next_tile(window, takes_low);
      const bool counts = tile.is_open || has_visible_points(key);
      await_copies();
      load_tile<tiling.width, value_pitch>(value_tile(), v, job.v.row, key, job.v.columns - left);
      LIBNODES_ROLLED for (Index column = tiling.depth;; column += tiling.depth) {
        if (counts) Warp::add_scores(scores, query_tile() + warp_row() * key_pitch, key_tile());
        await_copies();
        if (!tiling.is_deep || column >= job.q.columns) break;
        load_keys(key, column), await_copies();
      }
      load_keys(next.key, 0);
      W factors[stacks][2];
      if (tile.is_open) weigh(scores, factors, [&](const Row& row, int at, W s) { return score.inside(row, key + lane() % 4 * 2 + at, s); });
      else weigh(scores, factors, [&](const Row& row, int at, W s) { return at_edge(row, key, at, s); });
      Warp::add_values(sums, factors, scores, value_tile());
      tile = next;
    }
  }

  // Returns false if the band hides all of this warp's points in a tile, so that their products are not needed.
  LIBNODES_DEVICE bool has_visible_points(Index key) const {
    if (!Score::has_band || Score::adds_fill || tiling.rows() <= tiling.keys) return true;
    bool sees = false;
    LIBNODES_EACH(m, stacks) LIBNODES_EACH(h, 2) sees |= key <= rows[m][h].query + score.upper && key + tiling.keys > rows[m][h].query + score.lower;
    return __ballot_sync(all_lanes, sees);
  }

  // Returns the score in a tile that the band or the last key cuts. Positions are compared relative to the tile, in 32
  // bits.
  LIBNODES_DEVICE Value at_edge(const Row& row, Index first_key, int at, W product) const {
    const auto within = [&](Index key) { return int(least(key > first_key ? key - first_key : 0, tiling.keys)) - lane() % 4 * 2; };
    const bool exists = at < within(job.k.rows);
    const Index key = first_key + (exists ? lane() % 4 * 2 + at : 0);
    Value value = score.inside(row, key, product);
    if constexpr (Score::has_band) {
      const Value hidden = score.outside(row, key, product);
      value = (at < within(row.query + score.lower)) | (at >= within(row.query + score.upper + 1)) ? hidden : value;
    }
    return exists ? value : -infinity<Value>();
  }

  // Turns products into weights, and sets the factors that rescale the earlier sums. The maximum ignores a NaN, which
  // then reaches the total as a weight.
  template <class ScoreOf>
  LIBNODES_DEVICE void weigh(typename Warp::Scores& scores, W (&factors)[stacks][2], ScoreOf score_of) {
    using X = decltype(score_of(place, 0, 0));
    LIBNODES_EACH(m, stacks) LIBNODES_EACH(h, 2) {
      X x[Warp::octets][2], greatest = -infinity<X>();
      LIBNODES_EACH(n, Warp::octets) LIBNODES_EACH(e, 2) greatest = std::fmax(greatest, x[n][e] = score_of(rows[m][h], 8 * n + e, scores[m][n][2 * h + e]));
      const Value top = std::fmax(tops[m][h], Value(greatest_in_warp(greatest, 4)));
      const X shift = shift_for(X(top));
      W total = 0;
      LIBNODES_EACH(n, Warp::octets) LIBNODES_EACH(e, 2) total += scores[m][n][2 * h + e] = exponential(W(x[n][e] - shift));
      LIBNODES_EACH(n, Warp::octets) LIBNODES_EACH(e, 2) scores[m][n][2 * h + e] *= damping;
      factors[m][h] = exponential(W(tops[m][h] - shift_for(top))), tops[m][h] = top;
      totals[m][h] = std::fma(totals[m][h], factors[m][h], total);
    }
  }

  // Stores.

  template <class Store>
  LIBNODES_DEVICE void each_sum(int m, int h, Store store) const {
    LIBNODES_EACH(n, tiling.width / 8) LIBNODES_EACH(e, 2)
      if (const Index column = left + Warp::column(n, e); column < job.out.columns) store(column, sums[m][n][2 * h + e]);
  }

  LIBNODES_DEVICE void store_split() const {
    LIBNODES_EACH(m, stacks) LIBNODES_EACH(h, 2) {
      if (own_row(m, h) >= job.rows()) continue;
      const Index at = (group * job.rows() + own_row(m, h)) * job.splits + split;
      const W factor = 1 / (damping * divisor_for(totals[m][h]));  // A weighted mean cannot overflow as splits are joined.
      each_sum(m, h, [&](Index column, W sum) { static_cast<W*>(job.sums)[at * job.out.columns + column] = sum * factor; });
      if (left == 0 && lane() % 4 == 0) job.summaries[at] = {tops[m][h], totals[m][h]};
    }
  }

  LIBNODES_DEVICE void store_converted() const {
    Out* const out = matrix_of<Out>(job.out, job.batch, group, 1);
    LIBNODES_EACH(m, stacks) LIBNODES_EACH(h, 2) {
      if (own_row(m, h) >= job.rows()) continue;
      Out* const to = out + rows[m][h].query * job.out.row + rows[m][h].batch[0] * job.out.batch[0];
      const auto factor = score.factor(rows[m][h], tops[m][h], totals[m][h]) / damping;
      each_sum(m, h, [&](Index column, W sum) { to[column * job.out.column] = cast<Out>(sum * factor); });
    }
  }

  // Stores the result through shared memory, so that neighbouring threads write neighbouring elements.
  LIBNODES_DEVICE void store_in_runs() const {
    const auto staged = [](int row) { return reinterpret_cast<T*>(query_tile() + row * value_pitch); };
    LIBNODES_EACH(m, stacks) LIBNODES_EACH(h, 2) {
      T* const to = staged(own_row(m, h) - top_row);
      const auto factor = score.factor(rows[m][h], tops[m][h], totals[m][h]) / damping;
      LIBNODES_EACH(n, tiling.width / 8) {
        const W first = sums[m][n][2 * h] * factor, second = sums[m][n][2 * h + 1] * factor;
        if constexpr (sizeof(T) == 2) *reinterpret_cast<unsigned*>(to + Warp::column(n, 0)) = pair_of_halves<T>(first, second);
        else to[Warp::column(n, 0)] = first, to[Warp::column(n, 1)] = second;
      }
    }
    __syncthreads();
    constexpr int lanes = lanes_in_row<tiling.width>;
    T* const out = matrix_of<T>(job.out, job.batch, group, 1) + left * job.out.column;
    const int count = least(job.rows() - top_row, tiling.rows()), present = least(job.out.columns - left, tiling.width);
    LIBNODES_ROLLED for (int row = threadIdx.x / lanes; row < count; row += tiling.threads() / lanes) {
      T* const to = out + row_offset(job.out, job.batch.extents[0], top_row + row);
      if (job.out.column == 1 && present % per_copy == 0 && reinterpret_cast<uint64_t>(to) % 16 == 0) {
        LIBNODES_EACH(step, tiling.width / per_copy / lanes)
          if (const int column = (step * lanes + threadIdx.x % lanes) * per_copy; column < present)
            store_run(to + column, load_run<per_copy>(staged(row) + column));
      } else {
        LIBNODES_ROLLED for (int column = threadIdx.x % lanes; column < present; column += lanes) to[column * job.out.column] = staged(row)[column];
      }
    }
  }
};

// Whether a library's result for the groups in [first, end) is NumPy's. A NaN, an infinity or a wholly hidden row shows
// in the logarithms. A hidden value that is not finite shows in the witness row; another block may be repairing that
// row, but the repaired row is not finite either. Every call pays for this check, so it starts all its loads at once.
template <class T>
LIBNODES_DEVICE bool is_sound(const Job& job, unsigned first, unsigned end) {
  constexpr float widest_gap = 22;  // The most by which a row's logarithm exceeds its greatest score.
  constexpr float headroom = 0x1p60f;  // A larger witness may mean that the sums of other rows have overflowed.
  constexpr int at_once = 16;
  const Check& check = job.check;
  const Witnesses& rows = check.witnesses;
  const unsigned count = (end - first) * unsigned(job.rows()), runs = (end - first) * rows.runs;
  const float* const logarithms = check.logarithms + first * unsigned(job.rows());
  float lowest = infinity<float>(), poison = 0;
  LIBNODES_ROLLED for (unsigned run = threadIdx.x, row = run; row < count || run < runs; run += blockDim.x, row += at_once * blockDim.x) {
    float seen[at_once];
    LIBNODES_EACH(n, at_once) seen[n] = logarithms[row + n * blockDim.x < count ? row + n * blockDim.x : 0];
    if (run < runs) {
      unsigned group = run;
      const unsigned column = take(group, rows.runs), inner = take(group += first, rows.inner_extent);
      const char* const from = rows.first + group * rows.outer_stride + inner * rows.inner_stride + 16 * column;
      for (const T element : load_run<8>(reinterpret_cast<const T*>(from)).at) poison += float(element) * headroom * 0;
    }
    for (const float x : seen) lowest = std::fmin(lowest, x), poison += x * 0;
  }
  float ceiling = check.fill;
  if (job.magnitudes) {
    const Magnitudes found = magnitudes_of(job, first, end);
    poison += found.k * 0 + found.v * 0, ceiling += check.added_scale * found.q * found.k * job.q.columns;
  }
  return !__syncthreads_or(poison != 0 || lowest < check.lowest || !is_negligible<float>(ceiling, lowest - widest_gap));
}

// The body of the kernel. A block computes one Unit, or after a library it checks its share and repairs it if needed.
template <class T, Tiling tiling, class Score>
LIBNODES_DEVICE void attend(const Job& job, const Score& score) {
  Index first = blockIdx.x, end = first + 1, step = 1;
  if constexpr (sizeof(T) == 2)
    if (const Check& check = job.check; check.logarithms) {
      unsigned share = blockIdx.x;
      const unsigned rank = take(share, check.blocks_in_share), begin = share * check.groups_in_share;
      const unsigned stop = least(begin + check.groups_in_share, check.groups);
#if __CUDA_ARCH__ >= 900
      asm volatile("griddepcontrol.wait;" ::: "memory");  // This kernel may have started before the library's has ended.
#endif
      if (is_sound<T>(job, begin, stop)) return;
      const Index in_group = tiling.units(job) / check.groups;
      first = begin * in_group + rank, end = stop * in_group, step = check.blocks_in_share;
    }
  LIBNODES_ROLLED for (Index number = first; number < end; number += step) Unit<T, tiling, Score>(job, score, number).run(), __syncthreads();
}

}  // namespace libnodes::generated::attention
