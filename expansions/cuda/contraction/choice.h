// Chooses the box, by climbing down a model of the kernel's time.
#pragma once

#include <cmath>

#include "boxes.h"

namespace libnodes::cuda::contraction {

constexpr int most_shared_bytes = 48 << 10;  // What every GPU gives a block unasked.
constexpr int most_ragged = 4;  // The axes that a box does not divide.

// For each side, the blocks of 256 threads whose registers fit a processor.
constexpr int blocks_by_registers(int side, int itemsize) { return side * side * itemsize > 128 ? 2 : side * side * itemsize > 32 ? 3 : 4; }

// A block's work in a processor's cycles. The figures are fitted to the times of 13,000 boxes on an H100.
struct Costs {
  const Shape& shape;
  const Layout layout;
  bool fits = false;
  int resident = 1, warps;
  double chunk = 0, tile = 0;  // Of instructions: for each pair of boxes, and for each box of results.
  double traffic[3];           // Of the cache, for each tensor's box.

  Costs(const Shape& shape, const Box& box) : shape(shape), layout(shape, box), warps(box.threads / 32) {
    const int itemsize = shape.itemsize, side = box.side, bytes = layout.slices ? 2 * layout.stage() * itemsize : 0;
    int ragged = 0, cut = 0;
    for (int i = 0; i < shape.count(); ++i)
      ragged += shape.axes[i].extent % box.extent[i] != 0, cut += box.extent[i] < shape.axes[i].extent;
    if (!layout.slices || bytes > most_shared_bytes || ragged > most_ragged) return;
    for (const Tensor tensor : tensors)
      if (!add_moving(box, tensor)) return;
    const double busy = ceil_div(layout.across[a] * layout.across[b] * layout.size[batch] * layout.slices, 32);
    const double eights = ceil_div(layout.size[row], 8) * ceil_div(layout.size[column], 8) * layout.size[batch];
    const double each_term = side * side * itemsize / 15.0 + 0.62 * (1 + side * itemsize / 8.0);
    chunk += box.by_warps ? ceil_div(layout.size[term], 8) * (eights + 33 * busy)
                          : ceil_div(layout.size[term], layout.slices) * each_term * busy;
    chunk += (2 + 6 * cut) * warps;
    tile += (0.31 * side * side * itemsize + 10 * side) * busy + 54 * warps;
    resident = std::min(blocks_by_registers(side, itemsize) * 256 / box.threads, (227 << 10) / (bytes + 1024));
    fits = true;
  }

  // The longest of instructions, the cache, waiting and memory decides.
  double cycles(Index parts, int processors) const {
    const double chunks = ceil_div(layout.chunks, parts), turns = ceil_div(layout.tiles * parts, processors);
    const double per_element = shape.itemsize / 15.0 / processors, results = parts * shape.size[out] * per_element;
    const double work = chunks * chunk + tile, issue = turns * work;
    const double moving = turns * (chunks * (traffic[a] + traffic[b]) + traffic[out]);
    const double waiting = std::ceil(turns / resident) * (740 * chunks + 9.6 * work / warps + layout.slices);
    const double memory = (shape.size[a] + shape.size[b]) * per_element + results;
    const double starting = 10 * warps * std::min<double>(turns, resident);
    const double adding = parts > 1 ? 7200 + results + 85 * std::min<Index>(parts, 64) : 0;
    return starting + std::sqrt(issue * issue + moving * moving + waiting * waiting + memory * memory) + adding;
  }

 private:
  // False if its offsets do not fit an int.
  bool add_moving(const Box& box, Tensor tensor) {
    const Sharing sharing(shape, box, tensor);
    double elements = 1, run = 1, reach = 0, conflicts = 0;
    for (const int i : shape.order[tensor]) {
      const double stride = std::abs(shape.axes[i].stride[tensor]);
      if (elements == 1) conflicts = std::min(box.extent[i], std::gcd(layout.slot[tensor][i], bank_row / shape.itemsize));
      if (stride <= run && stride > 0) run *= box.extent[i];
      elements *= box.extent[i], reach += (box.extent[i] - 1) * stride;
    }
    const double each = (tensor == out ? 2.7 * layout.slices : 0.6) + conflicts * shape.itemsize / 32 + 17.0 / sharing.hops;
    (tensor == out ? tile : chunk) += ceil_div(sharing.threads, 32) * sharing.rounds * each;
    traffic[tensor] = elements * (shape.itemsize + (tensor == out ? 30 : 20) / run) / 30;
    return reach < INT_MAX / 4;
  }
};

// Infinite if the box does not fit. It sets the box's parts.
inline double cycles(const Shape& shape, Box& box, int processors) {
  const Costs costs(shape, box);
  double least = INFINITY;
  for (const int blocks : {0, 1, costs.resident}) {
    const Index parts = std::clamp<Index>(blocks * processors / costs.layout.tiles, 1, costs.layout.chunks);
    if (const double time = costs.fits ? costs.cycles(parts, processors) : INFINITY; time < least) least = time, box.parts = parts;
  }
  return least;
}

// The extents worth trying along an axis: they cut it evenly, and keep runs aligned.
inline std::vector<int> rungs(Index whole) {
  std::vector<int> found{1};
  for (int aim = 2; aim <= 4096 && found.back() < whole; aim += aim < 4 ? 1 : aim & (aim - 1) ? aim / 3 : aim / 2) {
    const int unit = aim >= 32 ? 8 : aim >= 8 ? 4 : 1;
    const int extent = std::min(whole, ceil_div(ceil_div(whole, ceil_div(whole, aim)), unit) * unit);
    if (extent > found.back()) found.push_back(extent);
  }
  return found;
}

// From the least box, by the best move each time: along one axis, or failing that from one axis to another.
inline double climb(const Shape& shape, Box& box, int processors) {
  std::vector<std::vector<int>> ladders;
  for (const auto& axis : shape.axes) ladders.push_back(rungs(axis.extent));
  ByLoop<int> now{}, best{};
  box.extent.fill(1);
  double least = cycles(shape, box, processors);
  const auto attempt = [&](int up, int by, int down, int back) {
    ByLoop<int> rung = now;
    rung[up] += by, rung[down] -= back;
    if (rung[up] >= int(ladders[up].size()) || rung[down] < 0) return;
    Box moved = box;
    for (int i = 0; i < shape.count(); ++i) moved.extent[i] = ladders[i][rung[i]];
    if (const double time = cycles(shape, moved, processors); time < least) least = time, best = rung, box = moved;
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

inline Box choose(const Shape& shape, int processors, bool may_use_warps) {
  Box best{};
  double least = INFINITY;
  for (const int threads : {64, 128, 256})
    for (Box box : {Box{{}, 1, threads}, Box{{}, 2, threads}, Box{{}, 4, threads}, Box{{}, 4, threads, true}})
      if (const double time = box.by_warps && !may_use_warps ? INFINITY : climb(shape, box, processors); time < least) least = time, best = box;
  return best;
}

}  // namespace libnodes::cuda::contraction
