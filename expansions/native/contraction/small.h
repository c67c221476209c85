// The kernel for batches of small matrices, each of which it multiplies in registers. A program compiles it for shapes
// that are known at compile time, and the library has it for the other shapes.
#pragma once

#include "../nests.h"
#include "../shuffles.h"

#pragma GCC visibility push(hidden)
namespace libnodes::native {

constexpr Index largest_small = 32;

// The extents and the strides of one product. For example, a_k is the stride of a along k. The stride of c along n is
// 1.
struct Shape {
  Index m, n, k, a_m, a_k, b_k, b_n, c_m;
};

template <Index m_, Index n_, Index k_, Index a_m_, Index a_k_, Index b_k_, Index b_n_, Index c_m_>
struct FixedShape {
  static constexpr Index m = m_, n = n_, k = k_, a_m = a_m_, a_k = a_k_, b_k = b_k_, b_n = b_n_, c_m = c_m_;
};

// Returns the width of the vectors that cover a row, which is a power of two. The last vector overlaps the previous
// one, so no mask is needed.
template <class T>
constexpr int small_width(Index n) {
  int width = 1;
  while (2 * width <= std::min<Index>(n, lanes<T>)) width *= 2;
  return width;
}

template <class T, int width, int vectors, int height, class S>
LIBNODES_INLINE void multiply_small(const S& s, T alpha, T beta, T* c, const T* a, const T* b, Index pitch) {
  using V = std::conditional_t<width * parts<T> == 1, T, Elements<T, width>>;
  const auto start = [&](int j) { return j + 1 < vectors ? j * width : s.n - width; };
  for (Index first = 0; first < s.m; first += height) {
    V total[height][vectors] = {};
    for (Index k = 0; k < s.k; ++k) {
#pragma GCC unroll 16
      for (int i = 0; i < height; ++i) {
        const T x = a[std::min<Index>(first + i, s.m - 1) * s.a_m + k * s.a_k];
#pragma GCC unroll 16
        for (int j = 0; j < vectors; ++j) total[i][j] = multiply_add(total[i][j], x, get<V>(b + k * pitch + start(j)));
      }
    }
#pragma GCC unroll 16
    for (int i = 0; i < height; ++i) {
      if (first + i >= s.m) break;
      T* const row = c + (first + i) * s.c_m;
#pragma GCC unroll 16
      for (int j = 0; j < vectors; ++j) {
        if (alpha != T(1)) total[i][j] = multiply_add(V{}, alpha, total[i][j]);
        if (beta == T(1)) total[i][j] += get<V>(row + start(j));
        else if (beta != T(0)) total[i][j] = multiply_add(total[i][j], beta, get<V>(row + start(j)));
      }
#pragma GCC unroll 16
      for (int j = 0; j < vectors; ++j) put(static_cast<void*>(row + start(j)), total[i][j]);
    }
  }
}

// The hardware's prefetcher keeps up with a stream of tiny matrices, but not with larger ones, which are read out of order.
template <class T>
LIBNODES_INLINE void prefetch_ahead(const T* matrix, Index stride) {
  constexpr Index distance = 4096;
  const Index bytes = stride * sizeof(T);
  if (bytes >= 256 && bytes <= distance)
    for (Index at = 0; at < bytes; at += 64) __builtin_prefetch(reinterpret_cast<const char*>(matrix) + distance + at);
}

// Multiplies `run.extent` pairs of matrices. A b whose rows are not dense is copied, once if all share it.
template <class T, int width, int vectors, int height, class S>
LIBNODES_INLINE void multiply_run(const S s, const Loop run, T alpha, T beta, T* c, const T* a, const T* b) {
  const bool copies = s.n > 1 && s.b_n != 1;
  alignas(vector_bytes) Real<T> room[largest_small * width * vectors * parts<T>];
  T* const copy = reinterpret_cast<T*>(room);
  for (Index i = 0; i < run.extent; ++i, c += run.out, a += run.a, b += run.b) {
    prefetch_ahead(a, run.a), prefetch_ahead(b, run.b), prefetch_ahead(c, run.out);
    if (copies && (i == 0 || run.b != 0))
      for (Index k = 0; k < s.k; ++k)
        for (Index j = 0; j < s.n; ++j) copy[k * s.n + j] = b[k * s.b_k + j * s.b_n];
    multiply_small<T, width, vectors, height>(s, alpha, beta, c, a, copies ? copy : b, copies ? s.n : s.b_k);
  }
}

template <class S, class T>
void multiply_fixed(Loop run, T alpha, T beta, T* c, const T* a, const T* b) {
  constexpr int width = small_width<T>(S::n), vectors = ceil_div(S::n, width);
  constexpr int tallest = std::clamp((vector_registers - 2) / vectors - parts<T>, 1, 16);
  constexpr int height = ceil_div(S::m, ceil_div(S::m, tallest));
  if (alpha == T(1) && beta == T(0)) multiply_run<T, width, vectors, height>(S{}, run, T(1), T(0), c, a, b);
  else multiply_run<T, width, vectors, height>(S{}, run, alpha, beta, c, a, b);
}

}  // namespace libnodes::native
#pragma GCC visibility pop
