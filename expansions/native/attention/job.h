// The interface between a program and the attention library. The library computes the products and the softmax. The
// program supplies the formulas and the conversions, which the library calls for one tile at a time. Include steps.h
// and team.h first.
//
// The kernels compute an online softmax. For each row (a query) and each key, the product q . k gives a score by the
// program's formula, and the score gives a term, exp(score - maximum). Each row keeps its maximum so far, the total of
// its terms, and the sums of the values weighted by its terms. When the maximum grows, the total and the sums are
// rescaled. At the end the program divides the sums by the total.
//
// A tile is open if no mask or bias applies in it, so that the formula need not be called. A tile is skipped if an
// upper bound on its scores, the ceiling, shows that all its terms are zero.
#pragma once

#pragma GCC visibility push(hidden)
namespace libnodes::native::attention {

constexpr Index tile_keys = 96, most_tile_rows = 48, most_tile_points = tile_keys * most_tile_rows;

// A rectangle of the scores of one matrix in the batch. The score of row `row + i` and key `key + j` is stored at `j *
// pitch + i`.
struct Tile {
  Index batch, row, rows, key, keys, pitch;
};

// For each position in a tile's storage, the distances of its row and its key from the tile's first row and key.
struct Places {
  const std::int32_t *rows, *keys;
};

// What the program can tell about a tile without computing its scores.
struct Verdict {
  double ceiling;  // An upper bound on the scores, or NaN if none is known.
  bool is_open;    // Whether each score is `scale` times its product.
};

// A batch of matrices that may hold a narrower type than T.
template <class T>
struct Matrices {
  const void* data;
  Index row, column;  // Strides.
  bool holds_t;       // Whether the stored type is T.
  // Converts `rows` rows, starting at the offset `first`, to rows of T that are `pitch` apart.
  void (*copy)(const Matrices&, Index first, Index rows, Index columns, T* to, Index pitch);
};

// Rows whose softmax is complete. Their weighted sums of values lie `pitch` apart.
template <class T, class S>
struct Finished {
  Index batch, row, rows;
  const S* maxima;
  const T *totals, *sums;
  Index pitch;
  T gain = 1;  // The factor by which the values were scaled down to avoid an overflow.
};

// Products and terms have the type T. Scores and their maxima have the type S, which is at least as wide.
template <class T, class S>
struct Job {
  Loops batch;   // With the strides of q, k and v.
  Index shared;  // The number of consecutive matrices that have the same keys and values.
  Index rows, keys, depth, width;
  Matrices<T> q, k, v;
  T scale;
  bool is_open;   // Whether every tile is open.
  bool may_skip;  // Whether any tile might be skipped. If not, `judge` is never called.
  Callback<const Tile&, double, Verdict&> judge;  // The double bounds the magnitude of the tile's products.
  Callback<const Tile&, Places, const T*, S*> score;  // Computes a tile's scores from its products.
  Callback<const Finished<T, S>&> finish;  // Normalises rows and stores them in the output.
};

}  // namespace libnodes::native::attention
#pragma GCC visibility pop
