// The attention kernel for many rows. Each lane of a vector holds one row, so a row's maximum and total need no
// shuffle, and the keys and values are broadcast one number at a time, without packing. A panel is a few vectors of
// rows.
#pragma once

#include "common.h"

namespace libnodes::native::attention {

// The microkernel keeps `panel_vectors` times `kernel_lines` sums in registers.
constexpr int panel_vectors = vector_registers == 32 ? 3 : 2, kernel_lines = vector_registers == 32 ? 8 : 6;
template <class T>
constexpr Index panel_rows = panel_vectors * lanes<T>;
static_assert(panel_rows<float> <= most_tile_rows && tile_keys % kernel_lines == 0);

// The microkernel. For `lines` lines from `line` on and each vector w of the panel, it calls take(line, w, sum), where
// `sum` is the sum over n of a[line * stride + n * step] * panel[n][w].
template <int lines, int vectors, class T, class Take>
LIBNODES_INLINE void multiply_lines(const T* a, Index stride, Index step, const T* panel, Index count, Index line, Take& take) {
  Vector<T> sums[lines][vectors] = {};
  a += line * stride;
#pragma GCC unroll 2
  for (Index n = 0; n < count; ++n, a += step, panel += panel_rows<T>) {
    Vector<T> b[vectors];
#pragma GCC unroll 4
    for (int w = 0; w < vectors; ++w) b[w] = in_register(get<Vector<T>>(panel + w * lanes<T>));
#pragma GCC unroll 8
    for (int r = 0; r < lines; ++r) {
      const Vector<T> number = splat(a[r * stride]);
#pragma GCC unroll 4
      for (int w = 0; w < vectors; ++w) sums[r][w] += number * b[w];
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < lines; ++r)
#pragma GCC unroll 4
    for (int w = 0; w < vectors; ++w) take(line + r, w, sums[r][w]);
}

template <int vectors, class T, class Take>
LIBNODES_INLINE void multiply(const T* a, Index stride, Index step, const T* panel, Index count, Index lines, Take take) {
  Index line = 0;
  // With a microkernel of six lines, the last eight run as 4 + 4, since a remainder of two would leave the multipliers
  // idle.
  for (; line + kernel_lines <= lines && (kernel_lines == 8 || lines - line != 8); line += kernel_lines)
    multiply_lines<kernel_lines, vectors>(a, stride, step, panel, count, line, take);
  for (; line + 4 <= lines; line += 4) multiply_lines<4, vectors>(a, stride, step, panel, count, line, take);
  for (; line < lines; ++line) multiply_lines<1, vectors>(a, stride, step, panel, count, line, take);
}

// Returns the greatest magnitude among the rows' elements and `earlier`, or NaN if any of them is NaN.
template <class T>
T magnitude(const T* rows, Index pitch, Index count, Index columns, T earlier = 0) {
  using Bits = Vector<Flag<T>>;
  Bits most = splat(get<Flag<T>>(&earlier));
  for (Index i = 0; i < count; ++i)
    for (Index n = 0; n < columns; n += lanes<T>)
      most = greater_of(get<Bits>(rows + i * pitch + n) & std::numeric_limits<Flag<T>>::max(), most);
  const auto bits = collapse<Flag<T>, lanes<T>>(most, [](auto a, auto b) { return greater_of(a, b); });
  return get<T>(&bits);
}

template <class T, class S>
class Panels {
  static constexpr Index pitch = panel_rows<T>;
  using V = Vector<T>;

 public:
  // `most_rows` is the largest number of rows in a task.
  Panels(const Job<T, S>& job, Index most_rows)
      : job(job),
        most_panels(ceil_div(most_rows, pitch)),
        most_keys(std::min(job.keys, tile_keys)),
        tiles(job.may_skip ? ceil_div(job.keys, tile_keys) : 0),
        q(job.q, job.depth, pitch, false),
        k(job.k, job.depth, most_keys, true),
        v(job.v, job.width, most_keys, true),
        places(job.is_open ? 0 : most_keys, pitch) {}

  void run(const Task& task, Callback<const Finished<T, S>&> finish) {
    const Offsets at(job.batch, task.batch);
    const Index panels = ceil_div(task.rows, pitch);
    const auto tile_of = [&](Index panel, Index key) {
      const Index first = panel * pitch;
      return Tile{task.batch, task.row + first, std::min(pitch, task.rows - first), key, std::min(tile_keys, task.end - key), pitch};
    };
    query_size = 0;
    for (Index panel = 0; panel < panels; ++panel) start(panel, tile_of(panel, 0), at);
    // A tile with a very low ceiling, as under a mask that fills in a large negative number, waits for a second round.
    // By then the maxima of its rows may show that it is negligible.
    bool has_waiting = false;
    for (Index key = task.key; key < task.end; key += tile_keys) {
      const Verdict whole = judged({task.batch, task.row, task.rows, key, tile_of(0, key).keys, pitch}, at);
      const bool holds_for_all = panels == 1 || whole.is_open || whole.ceiling < -cutoff<T>;
      for (Index panel = 0; panel < panels; ++panel) {
        const Tile tile = tile_of(panel, key);
        const Verdict verdict = holds_for_all ? whole : judged(tile, at);
        const bool is_needed = !is_negligible(panel, tile, verdict.ceiling), waits = is_needed && verdict.ceiling < -cutoff<T>;
        if (job.may_skip) waiting[key / tile_keys * most_panels + panel] = waits ? verdict.ceiling : -infinity<double>;
        has_waiting |= waits;
        if (is_needed && !waits) attend(panel, tile, at, verdict.is_open);
      }
    }
    for (Index key = task.key; has_waiting && key < task.end; key += tile_keys)
      for (Index panel = 0; panel < panels; ++panel)
        if (const Tile tile = tile_of(panel, key); !is_negligible(panel, tile, waiting[key / tile_keys * most_panels + panel]))
          attend(panel, tile, at, false);
    for (Index panel = 0; panel < panels; ++panel) {
      const Tile tile = tile_of(panel, 0);
      copy_transposed<T>(sums_of(panel), pitch, 1, job.width, round_up(tile.rows, 16 / sizeof(T)), results, job.width);
      finish({tile.batch, tile.row, tile.rows, maxima + panel * pitch, totals + panel * pitch, results, job.width});
    }
  }

 private:
  // A cached summary of one tile of the keys and values at the offsets k and v, which all rows of a matrix use. `keys`
  // is the greatest magnitude in the keys.
  struct Measure {
    Index k, v;
    bool is_taken, has_finite_values;
    T keys;
  };

  const Job<T, S>& job;
  const Index most_panels, most_keys, tiles;
  Rows<T> q, k, v;
  const PlaceTables places;
  T query_size = 0;  // The greatest magnitude in the task's queries.
  // For each panel.
  Buffer<T> queries{most_panels * job.depth * pitch}, sums{most_panels * job.width * pitch}, totals{most_panels * pitch};
  Buffer<S> maxima{most_panels * pitch};
  // For one tile, or one panel.
  Buffer<T> terms{most_keys * pitch}, results{pitch * job.width};
  Buffer<S> scores{job.is_open ? 0 : most_keys * pitch};
  // For each tile.
  Buffer<Measure> measures{tiles};
  Buffer<double> waiting{tiles * most_panels};

  T* queries_of(Index panel) const { return queries + panel * job.depth * pitch; }
  T* sums_of(Index panel) const { return sums + panel * job.width * pitch; }

  void start(Index panel, const Tile& tile, const Offsets& at) {
    const T* const rows = q.at(at.q, tile.row, tile.rows);
    if (tile.rows < pitch) std::fill_n(queries_of(panel), job.depth * pitch, T(0));
    copy_transposed(rows, q.pitch, 1, tile.rows, job.depth, queries_of(panel), pitch);
    if (job.may_skip) query_size = magnitude(rows, q.pitch, tile.rows, job.depth, query_size);
    std::fill_n(sums_of(panel), job.width * pitch, T(0));
    std::fill_n(totals + panel * pitch, pitch, T(0));
    std::fill_n(maxima + panel * pitch, pitch, -infinity<S>);
  }

  // Asks the program about a tile. The ceiling is NaN if a value is not finite, since even a term of 0 then changes the
  // result.
  Verdict judged(const Tile& tile, const Offsets& at) {
    Verdict verdict{NAN, job.is_open};
    if (!job.may_skip) return verdict;
    Measure& measure = measures[tile.key / tile_keys];
    if (!measure.is_taken || measure.k != at.k || measure.v != at.v) {
      const T values = magnitude(v.at(at.v, tile.key, tile.keys), v.pitch, tile.keys, job.width);
      measure = {at.k, at.v, true, values < infinity<T>, magnitude(k.at(at.k, tile.key, tile.keys), k.pitch, tile.keys, job.depth)};
    }
    // Twice the exact bound leaves room for rounding. A product that may overflow may be NaN.
    const double bound = 2.0 * job.depth * query_size * measure.keys;
    job.judge(tile, bound < std::numeric_limits<T>::max() ? bound : NAN, verdict);
    return {measure.has_finite_values ? verdict.ceiling : NAN, verdict.is_open};
  }

  bool is_negligible(Index panel, const Tile& tile, double ceiling) const {
    if (ceiling == -infinity<double>) return true;
    const S* const most = maxima + panel * pitch;
    return std::all_of(most, most + tile.rows, [=](S maximum) { return ceiling - maximum < -cutoff<T>; });
  }

  // Adds one tile to the running softmax of a panel.
  template <int vectors = panel_vectors>
  void attend(Index panel, const Tile& tile, const Offsets& at, bool is_open) {
    if constexpr (vectors > 1)
      if (tile.rows <= (vectors - 1) * lanes<T>) return attend<vectors - 1>(panel, tile, at, is_open);
    alignas(64) T shifts[pitch], rescales[pitch];
    alignas(64) S greatest[pitch];
    multiply_keys<vectors>(k.at(at.k, tile.key, tile.keys), queries_of(panel), tile.keys, is_open ? job.scale : 1, shifts);
    if (is_open) std::copy_n(shifts, pitch, greatest);
    else score(tile, greatest);

    S* const most = maxima + panel * pitch;
    for (Index i = 0; i < pitch; ++i) {
      const S maximum = greater_of(greatest[i], most[i]);
      greatest[i] = shift_for(maximum), shifts[i] = shift_for(T(maximum)), rescales[i] = T(most[i] - greatest[i]), most[i] = maximum;
    }
    const T* exponents = terms;
    if constexpr (std::is_same_v<T, S>) {
      exponents = is_open ? terms : scores;
    } else if (!is_open) {  // Only the difference from the maximum may be rounded to T.
      for (Index j = 0; j < tile.keys; ++j)
        for (Index i = 0; i < pitch; ++i) terms[j * pitch + i] = T(scores[j * pitch + i] - greatest[i]);
      std::fill_n(shifts, pitch, T(0));
    }
    exponentiate<vectors>(exponents, tile.keys, shifts, rescales, totals + panel * pitch);
    multiply_values<vectors>(v.at(at.v, tile.key, tile.keys), sums_of(panel), tile.keys, rescales);
  }

  // Stores the scaled products in `terms`, and each row's greatest product in `greatest`.
  template <int vectors>
  __attribute__((noinline)) void multiply_keys(const T* keys, const T* panel, Index count, T scale, T* __restrict greatest) {
    T* __restrict const to = terms;
    std::fill_n(greatest, pitch, -infinity<T>);
    multiply<vectors>(keys, k.pitch, 1, panel, job.depth, count, [=](Index j, int w, V sum) __attribute__((always_inline)) {
      put(to + j * pitch + w * lanes<T>, sum *= scale);
      put(greatest + w * lanes<T>, greater_of(sum, get<V>(greatest + w * lanes<T>)));
    });
  }

  // Computes the scores from the products with the program's formula, and stores each row's greatest in `greatest`.
  void score(const Tile& tile, S* greatest) {
    constexpr int count = pitch / lanes<S>;
    job.score(tile, places, terms, scores);
    Vector<S> most[count];
    unrolled<count>([&](int w) { most[w] = splat(-infinity<S>); });
    for (Index j = 0; j < tile.keys; ++j)
      unrolled<count>([&](int w) { most[w] = greater_of(get<Vector<S>>(scores + j * pitch + w * lanes<S>), most[w]); });
    unrolled<count>([&](int w) { put(greatest + w * lanes<S>, most[w]); });
  }

  // Computes the terms, and adds them to the rescaled totals. `rescales` holds logarithms on entry, and factors on
  // return.
  template <int vectors>
  __attribute__((noinline)) void exponentiate(const T* exponents, Index count, const T* shifts, T* rescales, T* row_totals) {
    T* const to = terms;
    V added[vectors] = {};
#pragma GCC unroll 2
    for (Index n = 0; n < count * pitch; n += pitch)
#pragma GCC unroll 4
      for (int w = 0; w < vectors; ++w) {
        const V term = exponential<T>(get<V>(exponents + n + w * lanes<T>) - get<V>(shifts + w * lanes<T>));
        put(to + n + w * lanes<T>, term), added[w] += term;
      }
#pragma GCC unroll 4
    for (int w = 0; w < vectors; ++w) {
      const V rescale = exponential<T>(get<V>(rescales + w * lanes<T>));
      put(rescales + w * lanes<T>, rescale);
      put(row_totals + w * lanes<T>, get<V>(row_totals + w * lanes<T>) * rescale + added[w]);
    }
  }

  template <int vectors>
  __attribute__((noinline)) void multiply_values(const T* values, T* __restrict to, Index count, const T* __restrict rescales) {
    multiply<vectors, T>(values, 1, v.pitch, terms, count, job.width, [=](Index e, int w, V sum) __attribute__((always_inline)) {
      T* const old = to + e * pitch + w * lanes<T>;
      put(old, get<V>(old) * get<V>(rescales + w * lanes<T>) + sum);
    });
  }
};

}  // namespace libnodes::native::attention
