// Chooses the box, by climbing down a model of the kernel's time.
#pragma once

#include <cmath>

#include "boxes.h"

namespace libnodes::cuda::contraction {

#ifndef MOST_SHARED
#define MOST_SHARED 48 << 10
#endif
constexpr int most_shared_bytes = MOST_SHARED;
constexpr int most_ragged = 4;  // The axes that a box does not divide.

// For each side, the blocks of 256 threads whose registers fit a processor.
constexpr int blocks_by_registers(int side, int itemsize) { return side * side * itemsize > 128 ? 2 : side * side * itemsize > 32 ? 3 : 4; }

struct Weights {
  double fetch = 2.5, conflict = 0.5, fma = 1, read = 1, fixed = 25, byte = 0.03, run = 48, latency = 1000, dram = 0.075, second = 4000, store = 3, tile = 25, power = 2;
};
inline Weights weights;

// In a processor's cycles, as fitted to an H100. It sets the box's parts. Infinite if the box does not fit.
inline double cycles(const Shape& shape, Box& box, int processors) {
  const Layout layout(shape, box);
  const Weights& w = weights;
  const int itemsize = shape.itemsize, bytes = layout.slices ? 2 * layout.stage() * itemsize : 0;
  if (!layout.slices || bytes > most_shared_bytes) return INFINITY;
  int ragged = 0;
  double work[3], traffic[3];
  for (int i = 0; i < shape.count(); ++i) ragged += shape.axes[i].extent % box.extent[i] != 0;
  if (ragged > most_ragged) return INFINITY;
  for (const Tensor tensor : tensors) {
    double elements = 1, run = 1, reach = 0, conflicts = 0;
    for (const int i : shape.order[tensor]) {
      const double stride = std::abs(shape.axes[i].stride[tensor]);
      if (elements == 1 && box.extent[i] > 1) conflicts = std::min(box.extent[i], std::gcd(layout.slot[tensor][i], bank_row / itemsize));
      if (stride <= run && stride > 0) run *= box.extent[i];
      elements *= box.extent[i], reach += (box.extent[i] - 1) * stride;
    }
    if (reach > INT_MAX / 4) return INFINITY;
    const Sharing sharing(shape, box, tensor);
    const double each = tensor == out ? w.store + layout.slices - 1 : w.fetch;
    work[tensor] = sharing.rounds * ceil_div(sharing.threads, 32) * (each + w.conflict * conflicts * itemsize / 4);
    traffic[tensor] = elements * (itemsize + w.run / run) * w.byte;
  }
  const int warps = box.threads / 32, side = box.side;
  const double multiplying = ceil_div(layout.across[a] * layout.across[b] * layout.size[batch] * layout.slices, 32);
  const double step = w.fma * side * side * itemsize / 16 + w.read * (1 + side * itemsize / 8.0);
  const double chunk = work[a] + work[b] + multiplying * ceil_div(layout.size[term], layout.slices) * step + w.fixed * warps;
  const double tile = work[out] + multiplying * side * side * itemsize / 4 + w.tile * warps;
  const int resident = std::min(blocks_by_registers(side, itemsize) * 256 / box.threads, (227 << 10) / (bytes + 1024));

  double least = INFINITY;
  for (const int blocks : {0, 1, resident}) {
    const Index each = ceil_div(layout.chunks, std::clamp<Index>(blocks * processors / layout.tiles, 1, layout.chunks));
    const Index parts = ceil_div(layout.chunks, each);
    const double items = ceil_div(layout.tiles * parts, processors), turns = std::ceil(items / resident);
    const double issue = items * (each * chunk + tile), moving = items * (each * (traffic[a] + traffic[b]) + traffic[out]);
    const double waiting = turns * (each * (w.latency + chunk) + tile);
    const double memory = (shape.size[a] + shape.size[b] + parts * shape.size[out]) * itemsize * w.dram / processors;
    const double time = std::sqrt(issue * issue + moving * moving + waiting * waiting + memory * memory) +
                        (parts > 1 ? w.second + parts * shape.size[out] * itemsize * w.dram / processors : 0);
    if (time < least) least = time, box.parts = parts;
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

inline Box choose(const Shape& shape, int processors) {
  Box best{};
  double least = INFINITY;
  for (const int side : {1, 2, 4})
    for (const int threads : {128, 256}) {
      Box box{{}, side, threads};
      if (const double time = climb(shape, box, processors); time < least) least = time, best = box;
    }
  return best;
}

}  // namespace libnodes::cuda::contraction
