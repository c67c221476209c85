// Tables of the offsets within a block, and the copies that lay a block of a or b out for the microkernel.
#pragma once

#include "tiles.h"

namespace libnodes::native {

constexpr Index most_rows = 512 / tile_height * tile_height, most_columns = 2048, most_depth = 2048;

// The base of Depth, Rows and Columns, which tabulate a block's offsets along the sum, the rows and the columns.
// `follow` rebuilds the tables only when the shape of the block changes.
template <class Self>
struct Tables {
  std::uint64_t edges;

  void forget() { edges = ~std::uint64_t(0); }
  bool follow(const Blocks& blocks, const Blocks::Block& block) {
    if (block.edges == edges) return false;
    static_cast<Self*>(this)->describe(blocks.shape(edges = block.edges));
    return true;
  }
};

// Returns the number of points in the loops inside loop `level`.
inline Index inside(const Loops& loops, int level) {
  Index product = 1;
  for (int i = 0; i < level; ++i) product *= loops.at[i].extent;
  return product;
}

inline Index tabulate(const Loops& loops, Stride stride, Index* table) {
  Index count = 0;
  for_offsets(loops, stride, [&](Index offset) { table[count++] = offset; });
  return count;
}

// How a block of a is copied. Rows that run along the sum are copied only if they are split over several
// axes, or compete for one cache set.
enum class Copy { none, by_strips, by_rows };

template <class T>
struct Depth : Tables<Depth<T>> {
  Copy copy_of_a;
  Index count, run, gap;  // `run` steps that are `gap` apart are neighbours in b.
  Index run_in_a;
  Index a[most_depth], b[most_depth], steps[most_depth * parts<T>];

  void describe(const Loops& block) {
    count = tabulate(block, &Loop::a, a), tabulate(block, &Loop::b, b);
    run_in_a = block[0].a == 1 ? block[0].extent : 1;
    const int dense = block.fastest(&Loop::b);
    run = dense >= 0 && block.at[dense].b == 1 ? block.at[dense].extent : 1, gap = inside(block, dense);
    for (Index k = 0; k < count; ++k)
      for (int part = 0; part < parts<T>; ++part)
        steps[k * parts<T> + part] = (copy_of_a == Copy::none ? a[k] : copy_of_a == Copy::by_rows ? k : k * tile_height) * parts<T> + part;
  }
};

template <class T>
struct Rows : Tables<Rows<T>> {
  Index count;
  Index a[most_rows], c[most_rows];
  bool is_dense[most_rows / tile_height];  // For each strip, whether its rows are neighbours in a.

  void describe(const Loops& block) {
    count = tabulate(block, &Loop::a, a), tabulate(block, &Loop::out, c);
    for (Index i = 0; i < count; ++i) {
      bool& dense = is_dense[i / tile_height];
      dense = i % tile_height ? dense && a[i] == a[i - 1] + 1 : i + tile_height <= count;
    }
  }

  // Returns the offset of a row in a, or in the packed copy if there is one.
  Index start(Index row, const Depth<T>& depth) const {
    if (depth.copy_of_a == Copy::by_strips) return row / tile_height * strip_size(depth) + row % tile_height;
    return depth.copy_of_a == Copy::none ? a[row] : row * (ceil_div(depth.count, line) | 1) * line;
  }

  void pack(T* __restrict packed, const T* __restrict from, const Depth<T>& depth) const {
    if (depth.copy_of_a == Copy::by_strips) return pack_strips(packed, from, depth);
    for (Index i = 0; i < count; ++i)
      for (Index k = 0; k < depth.count; k += depth.run_in_a)
        std::memcpy(packed + start(i, depth) + k, from + a[i] + depth.a[k], depth.run_in_a * sizeof(T));
  }

 private:
  static constexpr Index line = line_bytes / sizeof(T);

  static Index strip_size(const Depth<T>& depth) { return depth.count * tile_height + line; }

  void pack_strips(T* __restrict packed, const T* __restrict from, const Depth<T>& depth) const {
    const Index size = strip_size(depth);
    for (Index k = 0; k < depth.count; ++k) {
      const T* source = from + depth.a[k];
      T* to = packed + k * tile_height;
      for (Index i = 0; i < count; i += tile_height, to += size) {
        if (is_dense[i / tile_height]) std::memcpy(to, source + a[i], sizeof(T) * tile_height);
        else for (Index r = 0; r < tile_height && i + r < count; ++r) to[r] = source[a[i + r]];
      }
    }
  }
};

template <class T>
class Columns : public Tables<Columns<T>> {
  using V = Elements<T>;
  static constexpr int width = lanes<T>;
  static constexpr Index most_vectors = 2 * most_columns / width;

 public:
  static constexpr Index pitch = tile_width * width;
  Index panel_size;  // The elements of one panel in the packed copy.
  Index count;
  bool prefetches;  // Whether packing must prefetch b, because the tiles of the block before have not.
  Panel<T> panels[most_vectors];

  // Returns the size of one packed panel of this depth, with a cache line of padding.
  static constexpr Index panel_for(Index depth) { return depth * parts<T> * pitch + line_bytes / sizeof(T); }

  // Returns the loop along which b is read and then transposed into vectors, or -1 if the vectors are better read
  // directly.
  static int transposed_loop(const Loops& block) {
    const int i = block.fastest(&Loop::b);
    const Index before = inside(block, i);
    return i > 0 && block.at[i].b == 1 && 2 * block.at[i].extent >= width && 4 * round_up(before, width) <= 5 * before ? i : -1;
  }

  void describe(const Loops& block) {
    const Index points = tabulate(block, &Loop::b, b);
    tabulate(block, &Loop::out, c);
    // A transposition yields vectors that are `period` points apart, so each period starts a new vector.
    const int axis = transposed_loop(block);
    const Index period = axis < 0 ? points : inside(block, axis);
    transposed_extent = axis < 0 ? 0 : block.at[axis].extent, transposed_gap = ceil_div(period, width);
    vectors = 0;
    for (Index start = 0; start < points; start += period)
      for (Index i = 0; i < period; i += width) spans[vectors++] = {start + i, 0, int(std::min<Index>(width, period - i))};
    reads_end = cut(b, reads, 0, vectors);
    is_dense = block.count == 1 && block[0].b == 1;
    count = ceil_div(vectors, tile_width);
    Piece<T>* write = writes;
    for (Index p = 0, v = 0; p < count; ++p) {
      const int wide = ceil_div(vectors - v, count - p);
      Piece<T>* const end = cut(c, write, v, v + wide);
      panels[p] = {p * panel_size, wide, end - write == wide, write, end};
      for (int j = 0; j < wide; ++j, ++v) {
        spans[v].place = p * panel_size + j * width;
        panels[p].is_whole &= spans[v].count == width;
      }
      write = end;
    }
  }

  void pack(T* packed, const T* from, const Depth<T>& depth) const {
    const Index pieces = reads_end - reads;
    if (is_dense) pack_dense(packed, from, depth);
    else if (transposed_extent) pack_transposing_columns(packed, from, depth);
    else if (2 * pieces > vectors * std::min<Index>(width, spans[0].count) && 4 * depth.run > width) pack_transposing_steps(packed, from, depth);
    else pack_pieces(packed, from, depth);
  }

  // Turns a complex product into a real one of twice the depth, by (x + iy) b = x b + y (ib). It adds the row ib after
  // each packed row b, and applies alpha and the conjugations.
  void expand(T* packed, const Depth<T>& depth, T alpha, bool conjugates_a, bool conjugates_b) const {
    for (Index v = 0; v < vectors; ++v)
      for (T *at = packed + spans[v].place, *end = at + depth.count * step; at < end; at += step) {
        V row = get<V>(at);
        if (conjugates_b) row = mirrored(row);
        if (alpha != T(1)) row = multiply_add(V{}, alpha, row);
        put(static_cast<void*>(at), row), put(static_cast<void*>(at + pitch), conjugates_a ? -turned(row) : turned(row));
      }
  }

 private:
  static constexpr Index step = pitch * parts<T>;
  // The columns that one vector holds.
  struct Span {
    Index start, place;  // The first column's index in the block, and its offset in the packed copy.
    int count;
  };
  bool is_dense;
  Index vectors, transposed_extent, transposed_gap;
  Span spans[most_vectors];
  Index b[most_columns], c[most_columns];
  Piece<T> reads[most_columns], writes[most_columns], *reads_end;

  // Splits the vectors [first, last) into pieces that are contiguous by `offsets`, and returns the end of the pieces.
  Piece<T>* cut(const Index* offsets, Piece<T>* piece, Index first, Index last) const {
    for (Index v = first; v < last; ++v) {
      const Index* at = offsets + spans[v].start;
      for (int i = 0, end; i < spans[v].count; i = end) {
        for (end = i + 1; end < spans[v].count && at[end] == at[end - 1] + 1;) ++end;
        *piece++ = {at[i] - i, int(v), Part<T>(i, end - i)};
      }
    }
    return piece;
  }

  void pack_dense(T* __restrict packed, const T* __restrict from, const Depth<T>& depth) const {
    const Index last = vectors - 1;
    const Part<T> rest = reads[last].part;
    for (Index k = 0; k < depth.count; ++k, packed += step) {
      const T* const source = from + depth.b[k];
      if (prefetches && k + 2 < depth.count)
        for (Index i = 0; i < vectors * width; i += line_bytes / sizeof(T)) __builtin_prefetch(from + depth.b[k + 2] + i, 0, 2);
#pragma GCC unroll 4
      for (Index v = 0; v < last; ++v) put(static_cast<void*>(packed + spans[v].place), get<V>(source + v * width));
      put(static_cast<void*>(packed + spans[last].place), rest.get(source + last * width));
    }
  }

  void pack_pieces(T* packed, const T* from, const Depth<T>& depth) const {
    const Piece<T>* const end = reads_end;
    for (Index k = 0; k < depth.count; ++k, packed += step) {
      const T *source = from + depth.b[k], *soon = from + depth.b[std::min(k + 2, depth.count - 1)];
      for (const Piece<T>* piece = reads; piece < end;) {
        const int vector = piece->vector;
        V row{};
        if (prefetches) __builtin_prefetch(soon + piece->offset, 0, 2);
        do row = piece->part.get(source + piece->offset, row);
        while (++piece < end && piece->vector == vector);
        put(static_cast<void*>(packed + spans[vector].place), row);
      }
    }
  }

  // Reads `length` contiguous elements for each lane of a vector, transposes them, and writes vector i to store(i).
  template <class Store>
  LIBNODES_INLINE void read_transposed(const T* from, const Span& span, Index length, Store store) const {
    V rows[width];
    const Index* offsets = b + span.start;
    const int last = span.count - 1;
    const Part<T> part(0, std::min<Index>(length, width));
#pragma GCC unroll 16
    for (int i = 0; i < width; ++i) rows[i] = part.get(from + offsets[std::min(i, last)]);
    transpose<T>(rows);
#pragma GCC unroll 16
    for (int i = 0; i < width; ++i)
      if (i < length) put(static_cast<void*>(store(i)), rows[i]);
  }

  void pack_transposing_steps(T* packed, const T* from, const Depth<T>& depth) const {
    const Index gap = depth.gap, run = depth.run;
    for (Index v = 0; v < vectors; ++v)
      for (Index outer = 0; outer < depth.count; outer += gap * run)
        for (Index first = outer; first < outer + gap; ++first)
          for (Index j = 0, k = first; j < run; j += width, k += width * gap) {
            T* const to = packed + spans[v].place + k * step;
            if (prefetches && v + 1 < vectors)
              for (int i = 0; i < spans[v + 1].count; ++i) __builtin_prefetch(from + depth.b[k] + b[spans[v + 1].start + i], 0, 2);
            read_transposed(from + depth.b[k], spans[v], run - j, [=](int i) { return to + i * gap * step; });
          }
  }

  void pack_transposing_columns(T* packed, const T* from, const Depth<T>& depth) const {
    for (Index outer = 0; outer < vectors; outer += transposed_gap * transposed_extent)
      for (Index k = 0; k < depth.count; ++k)
        for (Index v = outer; v < outer + transposed_gap; ++v)
          for (Index j = 0; j < transposed_extent; j += width) {
            const Span* const span = spans + v + j * transposed_gap;
            T* const to = packed + k * step;
            read_transposed(from + depth.b[k], *span, transposed_extent - j, [=, gap = transposed_gap](int i) { return to + span[i * gap].place; });
          }
  }
};

}  // namespace libnodes::native
