// Copies between any two layouts of one type, reading and writing whole cache lines.
#pragma once

#include "indexing.cuh"
#include "tiling.h"

namespace libnodes::cuda {

constexpr int permute_threads = 256;

// Copies directly, for layouts that have the same fastest axis with long rows.
template <class Word, class Int>
__global__ void __launch_bounds__(permute_threads)
    copy_rows(const __grid_constant__ Nest<Int, most_axes> nest, Int count, Word* __restrict__ out,
              const Word* __restrict__ in) {
  constexpr int each = 4;
  const Int first = Int(blockIdx.x) * (each * permute_threads) + threadIdx.x;
  Word words[each];
  Int targets[each];
#pragma unroll
  for (int r = 0; r < each; ++r)
    if (first + r * permute_threads < count) {
      const auto at = nest[first + r * permute_threads];
      words[r] = in[at.a], targets[r] = at.out;
    }
#pragma unroll
  for (int r = 0; r < each; ++r)
    if (first + r * permute_threads < count) out[targets[r]] = words[r];
}

// A tile is read in the input's order into shared memory, and written in the output's. In each nest the third offset
// holds the indices along the two loops that a tile may overhang, 16 bits for each.
template <class Int>
struct Tiling {
  static constexpr int most_in_tile = 13;  // Each loop in a tile has an extent of 2 or more.
  Nest<Int, most_in_tile> reading;         // Offsets: unused, input, indices.
  Nest<Int, most_in_tile> writing;         // Offsets: output, shared memory, indices.
  Nest<Int, most_axes> tiles;              // The two loops that may overhang come first.
  int volume, full[2], last[2];            // A tile's elements, and the extents of a full and of the last tile along those loops.
  Int count;
};

template <class Word>
constexpr int words_per_thread = sizeof(Word) >= 16 ? 4 : sizeof(Word) == 8 ? 8 : 16;

// One word of padding in each row of banks keeps strides that are powers of two from hitting one bank.
template <class Word>
__host__ __device__ constexpr int padded(int position) {
  constexpr int row = 128 / sizeof(Word), pad = sizeof(Word) < 4 ? 4 / sizeof(Word) : 1;
  return position + position / row * pad;
}

template <class Word, class Int>
__global__ void __launch_bounds__(permute_threads)
    copy_tiles(const __grid_constant__ Tiling<Int> tiling, Word* __restrict__ out, const Word* __restrict__ in) {
  constexpr int each = words_per_thread<Word>;
  constexpr unsigned guards = 0x80008000u, nowhere = 0x7fff7fffu;
  __shared__ Word shared[padded<Word>(each * permute_threads)];
  Int source[each], target[each];
  unsigned read_at[each], written_at[each];
  unsigned short slot[each];
#pragma unroll
  for (int r = 0; r < each; ++r) {
    const int position = r * permute_threads + threadIdx.x;
    const auto read = tiling.reading[position], written = tiling.writing[position];
    source[r] = read.a, target[r] = written.out, slot[r] = padded<Word>(written.a);
    read_at[r] = position < tiling.volume ? read.b : nowhere;
    written_at[r] = position < tiling.volume ? written.b : nowhere;
  }
  for (Int tile = blockIdx.x; tile < tiling.count; tile += gridDim.x) {
    const auto corner = tiling.tiles[tile];
    unsigned limits = guards;  // Subtracting a pair of indices clears a guard bit if one is past its limit.
    Int rest = tile;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const Int next = tiling.tiles.extent[i].quotient(rest), count = tiling.tiles.extent[i].value;
      limits |= ((rest - next * count == count - 1 ? tiling.last[i] : tiling.full[i]) - 1) << 16 * i;
      rest = next;
    }
    Word words[each];
#pragma unroll
    for (int r = 0; r < each; ++r)
      if (((limits - read_at[r]) & guards) == guards) words[r] = in[corner.a + source[r]];
    __syncthreads();
#pragma unroll
    for (int r = 0; r < each; ++r) shared[padded<Word>(r * permute_threads + threadIdx.x)] = words[r];
    __syncthreads();
#pragma unroll
    for (int r = 0; r < each; ++r)
      if (((limits - written_at[r]) & guards) == guards) out[corner.out + target[r]] = shared[slot[r]];
  }
}

template <class Int>
Tiling<Int> make_tiling(const Loops& loops, Index capacity) {
  const Tile tile(loops, capacity);
  Tiling<Int> tiling{};
  Index marks[Loops::most] = {}, slots[Loops::most] = {}, slot = 1;
  int cut = 0;
  for (int i = 0; i < loops.count; ++i)
    if (const Index rest = loops.at[i].extent % tile.extent[i]) {
      marks[i] = Index(1) << 16 * cut;
      tiling.full[cut] = tile.extent[i], tiling.last[cut++] = rest;
      tiling.tiles.push(tile.across(loops, i));
    }
  for (; cut < 2; ++cut) tiling.full[cut] = tiling.last[cut] = 1, tiling.tiles.push({});
  for (int place = 0; place < loops.count; ++place)
    if (const int i = tile.input_order[place]; tile.extent[i] > 1) {
      tiling.reading.push({tile.extent[i], 0, loops.at[i].a, marks[i]});
      slots[i] = slot, slot *= tile.extent[i];
    }
  tiling.volume = slot, tiling.count = 1;
  for (int i = 0; i < loops.count; ++i) {
    const Loop across = tile.across(loops, i);
    if (tile.extent[i] > 1) tiling.writing.push({tile.extent[i], loops.at[i].out, slots[i], marks[i]});
    if (!marks[i] && across.extent > 1) tiling.tiles.push(across);
    tiling.count *= across.extent;
  }
  return tiling;
}

template <class Word, class Int>
void launch_permute(const Loops& loops, void* out, const void* in, int processors, cudaStream_t stream) {
  const Loop row = loops[0];
  const bool shares_rows = loops.count < 2 || (loops.fastest(&Loop::a) <= 0 && row.extent * sizeof(Word) >= 128);
  auto* to = static_cast<Word*>(out);
  auto* from = static_cast<const Word*>(in);
  if (shares_rows) {
    const Index count = loops.volume();
    copy_rows<Word, Int><<<Tile::ceil_div(count, 4 * permute_threads), permute_threads, 0, stream>>>(
        Nest<Int, most_axes>(loops), count, to, from);
    return;
  }
  // A block works out its addresses once and then takes many tiles, so all blocks should be resident at once.
  static const int resident = [] {
    int blocks = 1;
    check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, copy_tiles<Word, Int>, permute_threads, 0), "sizing a permute");
    return std::max(blocks, 1);
  }();
  const auto tiling = make_tiling<Int>(loops, words_per_thread<Word> * permute_threads);
  copy_tiles<Word, Int><<<std::min<Index>(tiling.count, processors * resident), permute_threads, 0, stream>>>(tiling, to, from);
}

// Copies elements of `bytes` bytes. It is a template so that its kernels are compiled only into the libraries that call
// it.
template <class = void>
void permute(Loops loops, void* out, const void* in, Index bytes, int processors, cudaStream_t stream) {
  const auto addresses = reinterpret_cast<std::uintptr_t>(out) | reinterpret_cast<std::uintptr_t>(in);
  if (addresses % bytes) {  // A complex number need only be aligned as its parts are.
    Loops parts{{2, 1, 1}};
    for (int i = 0; i < loops.count; ++i) parts.push({loops.at[i].extent, 2 * loops.at[i].out, 2 * loops.at[i].a});
    return permute(merged(parts), out, in, bytes / 2, processors, stream);
  }
  // Move a shared row in words of up to 16 bytes.
  bool widens = bytes < 16 && addresses % (2 * bytes) == 0 && loops[0].out == 1 && loops[0].a == 1 && loops[0].extent % 2 == 0;
  for (int i = 1; i < loops.count; ++i) widens = widens && (loops.at[i].out | loops.at[i].a) % 2 == 0;
  if (widens) {
    Loops wider{{loops[0].extent / 2, 1, 1}};
    for (int i = 1; i < loops.count; ++i) wider.push({loops.at[i].extent, loops.at[i].out / 2, loops.at[i].a / 2});
    return permute(wider, out, in, 2 * bytes, processors, stream);
  }
  const auto launch = [&](auto word) {
    if (is_narrow(loops)) launch_permute<decltype(word), int>(loops, out, in, processors, stream);
    else launch_permute<decltype(word), Index>(loops, out, in, processors, stream);
  };
  switch (bytes) {
    case 1: return launch(std::uint8_t());
    case 2: return launch(std::uint16_t());
    case 4: return launch(std::uint32_t());
    case 8: return launch(std::uint64_t());
    default: return launch(uint4());
  }
}

}  // namespace libnodes::cuda
