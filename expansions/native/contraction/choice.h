// Chooses the kernel for one thread's part of a contraction.
#pragma once

#include "blocked.h"
#include "dots.h"
#include "few_rows.h"
#include "lanes.h"
#include "small.h"

namespace libnodes::native {

constexpr int most_small_vectors = 4;

template <class T, int width = 1, int vectors = 1>
void small_batch(const Product<T>& p, const Shape& shape, const Loops& batch) {
  if constexpr (width < lanes<T>)
    if (shape.n >= 2 * width) return small_batch<T, 2 * width>(p, shape, batch);
  if constexpr (vectors < (width == lanes<T> ? most_small_vectors : std::min(width, 2)))
    if (shape.n > vectors * width) return small_batch<T, width, vectors + 1>(p, shape, batch);
  constexpr int height = vectors > 2 && vector_registers < 32 ? 2 : 4;
  const Loops rest = batch.without(0);
  Cursor at(rest, 0);
  do multiply_run<T, width, vectors, height>(shape, batch[0], p.alpha, p.beta, p.c + at.out, p.a.data + at.a, p.b.data + at.b);
  while (at.next());
}

// Runs the kernel for small matrices, or returns false if it does not suit. The columns must hold c's fastest loop.
template <class T>
bool runs_as_small(const Product<T>& p) {
  const Loop m = p.rows[0], n = p.columns[0], k = p.sums[0];
  const bool fits = (n.out == 1 || n.extent == 1) && n.extent <= std::min<Index>(largest_small, most_small_vectors * lanes<T>) &&
                    p.sums.count <= 1 && k.extent <= largest_small && !p.a.conjugate && !p.b.conjugate;
  const bool is_tall = k.a == 1 && n.extent <= lanes<T> && (n.extent > 1 || k.extent <= 8);
  if (!fits || (p.rows.volume() > largest_small && !is_tall) || p.columns.count > 1) return false;
  if (n.extent == 1 && least(p.batch, &Loop::a) < std::min(least(p.sums, &Loop::a), least(p.rows, &Loop::a))) return false;
  small_batch(p, {m.extent, n.extent, k.extent, m.a, k.a, k.b, n.b, m.out}, joined(p.rows.without(0), p.batch));
  return true;
}

// Estimates the cycles that `blocked` takes for one matrix. The estimate decides whether a and b exchange roles, and so
// which side of c is vectorised.
template <class T>
double blocked_cycles(const Product<T>& p) {
  const double m = p.rows.volume(), k = p.sums.volume() * parts<T>, vectors = ceil_div(p.columns.volume(), lanes<T>);
  const double stores = p.columns[0].out == 1 ? 1 + double(lanes<T>) / p.columns[0].extent : 6 * lanes<T>;
  const double packs = p.columns[0].b == 1 ? 2 : 5;
  return vectors * (k * (m / 2 + packs) + m * stores * (1 + k / 400)) + m * k / lanes<T>;
}

// Runs a kernel for products with a short side, or returns false if none suits. `other` is `given` swapped.
template <class T>
bool runs_as_thin(const Product<T>& given, const Product<T>& other) {
  const Product<T>& wide = given.rows.volume() <= given.columns.volume() ? given : other;
  const Index m = wide.rows.volume(), n = wide.columns.volume(), k = wide.sums.volume();
  if (runs_as_small(given) || runs_as_small(other)) return true;

  const Loops kept = wide.kept();
  const Index along_sum = least(wide.sums, &Loop::b), along_batch = least(wide.batch, &Loop::b);
  const Index along_columns = least(wide.columns, &Loop::b);
  const bool is_dense_sum = along_sum == 1 && wide.sums[0].a == 1 && wide.sums[0].extent >= 2 * lanes<T>;
  if (m <= 8 && is_dense_sum && k >= 4 * lanes<T> * (m - 1)) return Dots<T>(wide).run(), true;
  if (n == 1 && k >= 2 * lanes<T> && (along_sum <= along_batch || kept.volume() < lanes<T>)) return Dots<T>(wide).run(), true;
  const bool is_interleaved = along_batch < std::min(along_sum, along_columns) && wide.batch.volume() >= lanes<T> / 2;
  if constexpr (!is_complex<T>)
    if (!is_interleaved && has_few_rows(wide)) return multiply_few_rows(wide), true;
  if (n == 1 || (is_interleaved && m < 4 * lanes<T>) || (m == 1 && wide.columns[0].b == 1 && wide.columns[0].extent >= 2 * lanes<T>))
    return SideBySide<T>(wide, kept, std::max(0, kept.fastest(&Loop::b))).run(), true;
  return false;
}

template <class T>
void multiply(const Product<T>& given, Finisher finisher = {}) {
  const Product<T> other = given.swapped();
  if (!runs_as_thin(given, other)) blocked(blocked_cycles(given) <= blocked_cycles(other) ? given : other, finisher);
  else if (finisher.finish) finisher(0, given.kept());
}

}  // namespace libnodes::native
