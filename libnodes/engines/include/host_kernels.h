// The steps other than GEMMs, on the host: permutes, conversions, elementwise products and sums.
#pragma once

#include <cstring>

#include "threads.h"
#include "tiling.h"

#pragma GCC visibility push(hidden)
namespace libnodes::host {

// Calls body(offsets, inner, outer) for rectangles that cover the nest, tile by tile. `inner` is the output's fastest
// loop. `outer` is the input's fastest loop, or the output's second if the two have the same fastest.
__attribute__((noinline)) inline void for_rectangles(const Loops& loops, Index capacity, Callback<Loop, Loop, Loop> body) {
  const Tile tile(loops, capacity);
  const int second = loops.count > 1 && tile.input_order[0] != 0 ? tile.input_order[0] : 1;
  Loops tiles;
  for (int i = 0; i < loops.count; ++i) tiles.at[tiles.count++] = tile.across(loops, i);
  share(tiles.volume(), loops.volume() >= parallel_elements, [&](Index first, Index last) {
    for (Cursor corner(tiles, first); first < last; ++first, corner.next()) {
      Loop inner, outer;
      Loops rest;
      for (int i = 0; i < loops.count; ++i) {
        Loop loop = loops.at[i];
        const Index left = loop.extent - corner.index[i] * tile.extent[i];
        loop.extent = left < tile.extent[i] ? left : tile.extent[i];
        if (i == 0) inner = loop;
        else if (i == second) outer = loop;
        else rest.push(loop);
      }
      Cursor at(rest, 0);
      do body({1, corner.out + at.out, corner.a + at.a, corner.b + at.b}, inner, outer);
      while (at.next());
    }
  });
}

template <class To, class From>
To convert(From x) {
  if constexpr (std::is_same_v<To, From>) return x;
  else if constexpr (is_half<From>) return convert<To>(float(x));
  else if constexpr (std::is_same_v<To, bool>) return x != From(0);
  else if constexpr (is_complex<From> && !is_complex<To>) return convert<To>(x.real());
  else if constexpr (is_half<To>) return To(float(x));
  else return To(x);
}

template <class T, class From>
T load(Input<From> from, Index at) {
  const T x = convert<T>(from.data[at]);
  if constexpr (is_complex<T>) return from.conjugate ? std::conj(x) : x;
  else return x;
}

// A type in which T's arithmetic wraps around. Overflow is undefined for signed integers, and for narrow unsigned ones,
// which become int.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>, T>;

// Multiplies without the C standard's repair of infinities, which NumPy and BLAS leave out too.
template <class T>
T times(T a, T b) {
  if constexpr (is_complex<T>) return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
  else if constexpr (std::is_integral_v<T>) return T(Wrapping<T>(a) * Wrapping<T>(b));
  else return a * b;
}

// out = alpha * value + beta * out. A coefficient of 1 keeps infinities, and a beta of 0 does not read `out`.
template <class T, class Out>
void update(Out& out, T alpha, T value, T beta) {
  if (alpha != T(1)) value = times(alpha, value);
  if (beta != T(0)) value = T(Wrapping<T>(value) + Wrapping<T>(beta == T(1) ? convert<T>(out) : times(beta, convert<T>(out))));
  out = convert<Out>(value);
}

template <class T>
constexpr Index tile_capacity = (64 << 10) / sizeof(T);

template <class T>
void copy_rectangle(T* __restrict to, const T* __restrict from, Loop inner, Loop outer) {
  if (inner.out == 1 && inner.a == 1) {
    for (Index j = 0; j < outer.extent; ++j) std::memcpy(to + j * outer.out, from + j * outer.a, inner.extent * sizeof(T));
    return;
  }
  // Eight rows at a time fit any cache set, whatever the stride.
  Index i = 0;
  for (; inner.out == 1 && i + 8 <= inner.extent; i += 8)
    for (Index j = 0; j < outer.extent; ++j)
      for (int r = 0; r < 8; ++r) to[j * outer.out + i + r] = from[j * outer.a + (i + r) * inner.a];
  for (Index j = 0; j < outer.extent; ++j)
    for (Index r = i; r < inner.extent; ++r) to[j * outer.out + r * inner.out] = from[j * outer.a + r * inner.a];
}

template <class T>
void permute(const Loops& loops, T* out, const T* in) {
  for_rectangles(loops, tile_capacity<T>, [=](Loop at, Loop inner, Loop outer) { copy_rectangle(out + at.out, in + at.a, inner, outer); });
}

// out = alpha * value(i, j) + beta * out at each point, where i and j are the offsets into the two inputs.
template <class T, class Out, class Value>
void elementwise(T alpha, T beta, const Loops& loops, Out* out, Value value) {
  for_rectangles(loops, tile_capacity<T>, [=](Loop at, Loop inner, Loop outer) {
    for (Index j = 0; j < outer.extent; ++j, at.out += outer.out, at.a += outer.a, at.b += outer.b) {
      Out* __restrict to = out + at.out;
      const auto plain = [&](Index a, Index b) {
        for (Index i = 0; i < inner.extent; ++i) to[i] = convert<Out>(value(at.a + i * a, at.b + i * b));
      };
      const bool is_plain = alpha == T(1) && beta == T(0) && inner.out == 1;
      if (is_plain && inner.a == 1 && inner.b == 1) plain(1, 1);
      else if (is_plain && inner.a == 1 && inner.b == 0) plain(1, 0);
      else if (is_plain && inner.a == 0 && inner.b == 1) plain(0, 1);
      else
        for (Index i = 0; i < inner.extent; ++i)
          update(to[i * inner.out], alpha, value(at.a + i * inner.a, at.b + i * inner.b), beta);
    }
  });
}

// out = alpha * sum(a) + beta * out, summed over `sums`. The totals are kept in double precision, which makes them at least
// as accurate as NumPy's pairwise sums in float32.
template <class T, class Out, class A>
void sum(T alpha, T beta, const Loops& loops, const Loops& sums, Out* out, Input<A> a) {
  using Wide = std::conditional_t<is_complex<T>, std::complex<double>, std::conditional_t<std::is_integral_v<T>, std::uint64_t, double>>;
  constexpr Index width = 256;
  // Read along the input's fastest axis: with one sum for each of `width` outputs if that axis is kept.
  const int kept = loops.fastest(&Loop::a);
  const bool across = kept >= 0 && (sums.count == 0 || std::abs(loops.at[kept].a) < std::abs(sums.at[0].a));
  const Loop lane = across ? loops.at[kept] : Loop{}, run = across ? Loop{} : sums[0];
  const Loops outer = loops.without(across ? kept : -1), summed = sums.without(across ? -1 : 0);
  const Index chunks = Tile::ceil_div(lane.extent, width);
  share(outer.volume() * chunks, loops.volume() * sums.volume() >= parallel_elements, [&](Index first, Index last) {
    Cursor at(outer, first / chunks);
    for (Index chunk = first % chunks; first < last; ++first, chunk = chunk + 1 < chunks ? chunk + 1 : (at.next(), 0)) {
      const Index start = chunk * width, count = lane.extent - start < width ? lane.extent - start : width;
      Wide total[width];
      for (Index i = 0; i < (count > 8 ? count : 8); ++i) total[i] = 0;
      Cursor point(summed, 0);
      do {
        const Index base = at.a + start * lane.a + point.a;
        if (across) {
          for (Index i = 0; i < count; ++i) total[i] += Wide(load<T>(a, base + i * lane.a));
          continue;
        }
        Index i = 0;
        for (; i + 8 <= run.extent; i += 8)
          for (int r = 0; r < 8; ++r) total[r] += Wide(load<T>(a, base + (i + r) * run.a));
        for (; i < run.extent; ++i) total[0] += Wide(load<T>(a, base + i * run.a));
      } while (point.next());
      for (int r = 1; !across && r < 8; ++r) total[0] += total[r];
      for (Index i = 0; i < count; ++i) update(out[at.out + (start + i) * lane.out], alpha, T(total[i]), beta);
    }
  });
}

}  // namespace libnodes::host
#pragma GCC visibility pop
