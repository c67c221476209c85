// Chooses the tile of the tiled kernel by a local search over a model of its time.
#pragma once

#include <cmath>

#include "tile_copy.cuh"
#include "tiled_layout.h"

namespace libnodes::cuda::contraction {

constexpr int most_shared_bytes = 48 << 10;  // Every GPU allows a block this much by default.
constexpr int most_ragged = 4;  // The limit on axes whose extent is no multiple of the tile's.

// How many blocks of 256 threads fit in the registers of a multiprocessor.
constexpr int blocks_by_registers(int side, int itemsize) { return side * side * itemsize > 128 ? 2 : side * side * itemsize > 32 ? 3 : 4; }

// The cost model of one tile, in a multiprocessor's cycles. The constants are fitted to the times of 13,000 tiles on an
// H100.
struct Costs {
  const Shape& shape;
  const TileLayout layout;
  bool fits = false;
  int resident = 1, warps;
  double per_chunk = 0, per_tile = 0;  // The cycles of the instructions for each chunk, and for each tile of results.
  double traffic[3];                   // The cycles that each tensor's tile takes in the cache.

  Costs(const Shape& shape, const Tile& tile) : shape(shape), layout(shape, tile), warps(tile.threads / 32) {
    const int itemsize = shape.itemsize, side = tile.side, bytes = layout.slices ? 2 * layout.stage() * itemsize : 0;
    int ragged = 0, cut = 0;
    for (int i = 0; i < shape.count(); ++i)
      ragged += shape.axes[i].extent % tile.extent[i] != 0, cut += tile.extent[i] < shape.axes[i].extent;
    if (!layout.slices || bytes > most_shared_bytes || ragged > most_ragged) return;
    for (const Tensor tensor : tensors)
      if (!add_copy(tile, tensor)) return;
    const double busy = ceil_div(layout.across[a] * layout.across[b] * layout.size[batch] * layout.slices, 32);
    const double eights = ceil_div(layout.size[row], 8) * ceil_div(layout.size[column], 8) * layout.size[batch];
    const double each_term = side * side * itemsize / 15.0 + 0.62 * (1 + side * itemsize / 8.0);
    per_chunk += tile.on_matrix_units ? ceil_div(layout.size[term], 8) * (eights + 33 * busy)
                          : ceil_div(layout.size[term], layout.slices) * each_term * busy;
    per_chunk += (2 + 6 * cut) * warps;
    per_tile += (0.31 * side * side * itemsize + 10 * side) * busy + 54 * warps;
    resident = std::min(blocks_by_registers(side, itemsize) * 256 / tile.threads, (227 << 10) / (bytes + 1024));
    fits = true;
  }

  // This is a smooth maximum of the times for instructions, the cache, latency and memory.
  double cycles(Index parts, int processors) const {
    const double chunks = ceil_div(layout.chunks, parts), turns = ceil_div(layout.tiles * parts, processors);
    const double per_element = shape.itemsize / 15.0 / processors, results = parts * shape.size[out] * per_element;
    const double work = chunks * per_chunk + per_tile, issue = turns * work;
    const double moving = turns * (chunks * (traffic[a] + traffic[b]) + traffic[out]);
    const double waiting = std::ceil(turns / resident) * (740 * chunks + 9.6 * work / warps + layout.slices);
    const double memory = (shape.size[a] + shape.size[b]) * per_element + results;
    const double starting = 10 * warps * std::min<double>(turns, resident);
    const double adding = parts > 1 ? 7200 + results + 85 * std::min<Index>(parts, 64) : 0;
    return starting + std::sqrt(issue * issue + moving * moving + waiting * waiting + memory * memory) + adding;
  }

 private:
  // Adds the cost of copying a tensor's tile. Returns false if the tile's offsets do not fit an int.
  bool add_copy(const Tile& tile, Tensor tensor) {
    const ThreadMap map(shape, tile.extent, tensor, tile.threads);
    double elements = 1, run = 1, reach = 0, conflicts = 0;
    for (const int i : shape.order[tensor]) {
      const double stride = std::abs(shape.axes[i].stride[tensor]);
      if (elements == 1) conflicts = std::min(tile.extent[i], std::gcd(layout.slot[tensor][i], bank_row / shape.itemsize));
      if (stride <= run && stride > 0) run *= tile.extent[i];
      elements *= tile.extent[i], reach += (tile.extent[i] - 1) * stride;
    }
    const double each = (tensor == out ? 2.7 * layout.slices : 0.6) + conflicts * shape.itemsize / 32 + 17.0 / map.longest;
    (tensor == out ? per_tile : per_chunk) += ceil_div(map.threads, 32) * map.rounds * each;
    traffic[tensor] = elements * (shape.itemsize + (tensor == out ? 30 : 20) / run) / 30;
    return reach < INT_MAX / 4;
  }
};

// Sets the tile's parts and returns its time, which is infinite if the tile does not fit.
inline double cycles(const Shape& shape, Tile& tile, int processors) {
  const Costs costs(shape, tile);
  double least = INFINITY;
  for (const int blocks : {0, 1, costs.resident}) {
    const Index parts = std::clamp<Index>(blocks * processors / costs.layout.tiles, 1, costs.layout.chunks);
    if (const double time = costs.fits ? costs.cycles(parts, processors) : INFINITY; time < least) least = time, tile.parts = parts;
  }
  return least;
}

// The extents worth trying along an axis: they cut it evenly, and keep runs aligned.
inline std::vector<int> extents_to_try(Index whole) {
  std::vector<int> found{1};
  for (int aim = 2; aim <= 4096 && found.back() < whole; aim += aim < 4 ? 1 : aim & (aim - 1) ? aim / 3 : aim / 2) {
    const int unit = aim >= 32 ? 8 : aim >= 8 ? 4 : 1;
    const int extent = std::min(whole, ceil_div(ceil_div(whole, ceil_div(whole, aim)), unit) * unit);
    if (extent > found.back()) found.push_back(extent);
  }
  return found;
}

// Starts from the smallest tile and takes the best move each time. A move resizes one axis, or else trades two.
inline double search(const Shape& shape, Tile& tile, int processors) {
  std::vector<std::vector<int>> options;
  for (const auto& axis : shape.axes) options.push_back(extents_to_try(axis.extent));
  ByAxis now{}, best{};
  tile.extent.fill(1);
  double least = cycles(shape, tile, processors);
  const auto attempt = [&](int up, int by, int down, int back) {
    ByAxis picked = now;
    picked[up] += by, picked[down] -= back;
    if (picked[up] >= int(options[up].size()) || picked[down] < 0) return;
    Tile moved = tile;
    for (int i = 0; i < shape.count(); ++i) moved.extent[i] = options[i][picked[i]];
    if (const double time = cycles(shape, moved, processors); time < least) least = time, best = picked, tile = moved;
  };
  do {
    now = best;
    for (int i = 0; i < shape.count(); ++i) attempt(i, 1, i, 0), attempt(i, 2, i, 0), attempt(i, 0, i, 1);
    if (best != now) continue;
    for (int i = 0; i < shape.count(); ++i)
      for (int j = 0; j < shape.count(); ++j)
        if (i != j) attempt(i, 1, j, 1), attempt(i, 2, j, 2), attempt(i, 2, j, 1), attempt(i, 1, j, 2);
  } while (best != now);
  return least;
}

inline Tile choose_tile(const Shape& shape, int processors, bool may_use_matrix_units) {
  Tile best{};
  double least = INFINITY;
  for (const int threads : {64, 128, 256})
    for (Tile tile : {Tile{{}, 1, threads}, Tile{{}, 2, threads}, Tile{{}, 4, threads}, Tile{{}, 4, threads, true}})
      if (const double time = tile.on_matrix_units && !may_use_matrix_units ? INFINITY : search(shape, tile, processors); time < least) least = time, best = tile;
  return best;
}

}  // namespace libnodes::cuda::contraction
