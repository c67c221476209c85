// The kernel for rows that would not fill a vector, as in decoding. Its vectors lie along the keys and the values, and
// it reads those once for all the heads that share them.
#pragma once

#include "common.h"

namespace libnodes::native::attention {

// Returns a vector whose lane n is the sum of all lanes of vectors[n]. It overwrites `vectors`.
template <int count, class V>
LIBNODES_INLINE V sums_of_lanes(V* vectors) {
  constexpr int width = sizeof(V) / sizeof(vectors[0][0]), half = count / 2;
  if constexpr (count == 1) {
    return vectors[0];
  } else {
#pragma GCC unroll 8
    for (int n = 0; n < half; ++n) {
      const V a = vectors[n], b = vectors[n + half];
      vectors[n] = shuffled<Butterfly<width, half, false>>(a, b) + shuffled<Butterfly<width, half, true>>(a, b);
    }
    return sums_of_lanes<half>(vectors);
  }
}

template <class T, class S>
class FewRows {
  using V = Vector<T>;
  static_assert(tile_keys % lanes<T> == 0);

 public:
  // `most_rows` is the largest number of rows in a task.
  FewRows(const Job<T, S>& job, Index most_rows)
      : job(job),
        most_rows(most_rows),
        depth(round_up(job.depth, lanes<T>)),
        width(round_up(job.width, lanes<T>)),
        k(job.k, job.depth, std::min(job.keys, tile_keys), false),
        v(job.v, job.width, std::min(job.keys, tile_keys), false) {}

  void run(const Task& task, Callback<const Finished<T, S>&> finish) {
    const Offsets at(job.batch, task.batch);
    for (Index r = 0; r < task.rows; ++r) {
      const Tile& tile = tiles[r] = {task.batch + (task.row + r) / job.rows, (task.row + r) % job.rows, 1, 0, 0, 1};
      job.q.copy(job.q, Offsets(job.batch, tile.batch).q + tile.row * job.q.row, 1, job.depth, queries + r * depth, depth);
      maxima[r] = -infinity<S>, totals[r] = 0;
    }
    std::fill_n(&sums[0], task.rows * width, T(0));
    for (Index key = task.key; key < task.end; key += tile_keys) {
      const Index count = std::min(tile_keys, task.end - key);
      const T* const keys = k.at(at.k, key, count);
      for (Index r = 0; r < task.rows; ++r) {
        tiles[r].key = key, tiles[r].keys = count;
        multiply_keys(queries + r * depth, keys, count, terms + r * tile_keys, r ? 0 : ahead(depth) * k.pitch);
        exponentiate(r);
      }
      const T* const values = v.at(at.v, key, count);
      for (Index r = 0; r < task.rows; ++r) multiply_values(r, values, count, 0, r ? 0 : ahead(width) * v.pitch);
    }
    for (Index r = 0; r < task.rows; ++r) finish({tiles[r].batch, tiles[r].row, 1, maxima + r, totals + r, sums + r * width, width});
  }

 private:
  const Job<T, S>& job;
  const Index most_rows, depth, width;
  Rows<T> k, v;
  const PlaceTables places{tile_keys, 1};
  Buffer<Tile> tiles{most_rows};
  Buffer<T> queries{most_rows * depth}, sums{most_rows * width}, terms{most_rows * tile_keys}, totals{most_rows}, rescales{most_rows};
  Buffer<S> maxima{most_rows}, scores{tile_keys};

  // The kernel is bound by memory, so the first row that reads a tile prefetches this many keys ahead.
  static Index ahead(Index columns) { return 1 + (8 << 10) / (1 + columns * Index(sizeof(T))); }
  static constexpr Index line = 64 / sizeof(T);

  // Computes the dot products of one query with `count` keys. Lanes beyond the last key repeat that key.
  void multiply_keys(const T* query, const T* keys, Index count, T* products, Index prefetched) const {
    const T scale = job.is_open ? job.scale : 1;
    const Index pitch = k.pitch;
    const auto group = [&](Index j, auto row_of) __attribute__((always_inline)) {
      V dots[lanes<T>] = {};
      for (Index d = 0; d < depth; d += lanes<T>) {
        const V part = get<V>(query + d);
        if (prefetched && d % line == 0)
#pragma GCC unroll 16
          for (int n = 0; n < lanes<T>; ++n) __builtin_prefetch(keys + j * pitch + d + n * pitch + prefetched);
#pragma GCC unroll 16
        for (int n = 0; n < lanes<T>; ++n) dots[n] += part * get<V>(keys + j * pitch + d + row_of(n) * pitch);
      }
      put(products + j, sums_of_lanes<lanes<T>>(dots) * scale);
    };
    Index j = 0;
    for (; j + lanes<T> <= count; j += lanes<T>) group(j, [](Index n) { return n; });
    if (j < count) group(j, [=](Index n) { return std::min(n, count - 1 - j); });
  }

  // Replaces a row's products by its terms, and updates the row's maximum and total.
  void exponentiate(Index r) {
    T* const row = terms + r * tile_keys;
    const Index count = tiles[r].keys, padded = round_up(count, lanes<T>);
    if (job.is_open) std::copy_n(row, count, &scores[0]);
    else job.score(tiles[r], places, row, scores);
    std::fill(scores + count, scores + padded, -infinity<S>);
    Vector<S> most = splat(maxima[r]);
    for (Index j = 0; j < padded; j += lanes<S>) most = greater_of(get<Vector<S>>(scores + j), most);
    const S maximum = collapse<S, lanes<S>>(most, [](auto a, auto b) { return greater_of(a, b); }), shift = shift_for(maximum);
    V added = {};
    for (Index j = 0; j < padded; j += lanes<T>) {
      Vector<S, lanes<T>> part;
      std::memcpy(&part, scores + j, sizeof part);
      const V term = exponential<T>(__builtin_convertvector(part - shift, V));
      put(row + j, term), added += term;
    }
    rescales[r] = exponential<T>(splat(T(maxima[r] - shift)))[0];
    maxima[r] = maximum, totals[r] = totals[r] * rescales[r] + sum_of(added);
  }

  // Adds the values, weighted by a row's terms, to the row's sums from column `e` on. It takes `vectors` vectors of
  // columns at a time, and halves that number for the remainder.
  template <int vectors = 8>
  void multiply_values(Index r, const T* values, Index count, Index e, Index prefetched) {
    const T* const row = terms + r * tile_keys;
    const Index pitch = v.pitch;
    for (; e + vectors * lanes<T> <= width; e += vectors * lanes<T>) {
      V added[vectors] = {};
      for (Index j = 0; j < count; ++j)
#pragma GCC unroll 8
        for (int w = 0; w < vectors; ++w) {
          const T* const part = values + j * pitch + e + w * lanes<T>;
          if (prefetched && w * lanes<T> % line == 0) __builtin_prefetch(part + prefetched);
          added[w] += row[j] * get<V>(part);
        }
      T* const to = sums + r * width + e;
#pragma GCC unroll 8
      for (int w = 0; w < vectors; ++w) put(to + w * lanes<T>, get<V>(to + w * lanes<T>) * rescales[r] + added[w]);
    }
    if constexpr (vectors > 1) multiply_values<vectors / 2>(r, values, count, e, prefetched);
  }
};

}  // namespace libnodes::native::attention
