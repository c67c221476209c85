// What a program asks of the library of attention. The library has the products and the softmax; the program has the
// formulas and the conversions, which the library calls for a tile at a time. It follows steps.h and team.h.
#pragma once

#pragma GCC visibility push(hidden)
namespace libnodes::native::attention {

constexpr Index tile_keys = 96, most_tile_rows = 48, most_tile_points = tile_keys * most_tile_rows;

// Some scores of one matrix of the batch. The score of row `row + i` and key `key + j` lies at `j * pitch + i`.
struct Tile {
  Index batch, row, rows, key, keys, pitch;
};

// For each place in a tile, how far its row and its key lie from the first.
struct Places {
  const std::int32_t *rows, *keys;
};

struct Verdict {
  double ceiling;  // No score is greater. NaN if that is unknown.
  bool is_open;    // Whether each score is `scale` times its product.
};

// A batch of matrices that may hold a narrower type than T.
template <class T>
struct Matrices {
  const void* data;
  Index row, column;  // Strides.
  bool holds_t;
  // Converts the `rows` rows from the offset `first` on.
  void (*copy)(const Matrices&, Index first, Index rows, Index columns, T* to, Index pitch);
};

// Rows whose softmax is complete. Their weighted sums of values lie `pitch` apart.
template <class T, class S>
struct Finished {
  Index batch, row, rows;
  const S* maxima;
  const T *totals, *sums;
  Index pitch;
  T gain = 1;  // The values were divided by it.
};

// Products and terms have the type T. Scores and their maxima have the type S, which is at least as wide.
template <class T, class S>
struct Job {
  Loops batch;   // With the strides of q, k and v.
  Index shared;  // So many matrices in a row have the same keys and values.
  Index rows, keys, depth, width;
  Matrices<T> q, k, v;
  T scale;
  bool is_open;   // Whether every tile is.
  bool may_skip;  // Whether the ceiling of a tile may be low.
  Callback<const Tile&, double, Verdict&> judge;  // It is given a bound on the size of the tile's products.
  Callback<const Tile&, Places, const T*, S*> score;
  Callback<const Finished<T, S>&> finish;
};

}  // namespace libnodes::native::attention
#pragma GCC visibility pop
