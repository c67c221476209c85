// The tiles that are worth trying for the pipelined kernel, and how well each uses memory.
#pragma once

#include "pipelined_plan.h"

namespace libnodes::cuda::contraction {

// A tile's contiguous runs in one tensor, in bytes.
struct Runs {
  double length;  // On average, since the last tile along an axis may be short.
  int alignment = 128;

  Runs(const Shape& shape, const ByAxis& tile, Tensor tensor) : length(shape.itemsize) {
    Index next = 1, starts = 128 / shape.itemsize;
    for (const int i : shape.order[tensor]) {
      const Index extent = shape.axes[i].extent, stride = std::abs(shape.axes[i].stride[tensor]);
      if (stride != next) starts |= stride;
      else if (tile[i] >= extent) length *= extent, next *= extent;
      else length *= double(extent) / ceil_div(extent, tile[i]), starts |= stride * tile[i], next = -1;
    }
    alignment = (starts & -starts) * shape.itemsize;
  }

  // Returns the bytes transferred for each useful byte, if memory moves in blocks of `unit` bytes.
  double overfetch(int unit) const { return std::max<double>(unit, length + unit - lesser(unit, alignment)) / length; }
};

// Enlarges a side along one tensor's axes, from its fastest, up to `capacity`. Extents are multiples of `unit`.
inline void grow(const Shape& shape, Side& side, Role role, Tensor tensor, int capacity, const ByAxis& unit) {
  for (const int i : shape.order[tensor]) {
    if (shape.axes[i].role != role) continue;
    const int others = side.size / side.extent[i], most = capacity / others / unit[i] * unit[i];
    if (most <= side.extent[i]) continue;
    // Cut the axis evenly, but keep runs aligned.
    const Index whole = shape.axes[i].extent, count = ceil_div(whole, most);
    const bool is_fastest = i == shape.order[out][0] || i == shape.order[a][0] || i == shape.order[b][0];
    const int multiple = count > 1 && is_fastest ? std::max(unit[i], lesser(most & -most, 64 / shape.itemsize)) : unit[i];
    side.extent[i] = ceil_div(ceil_div(whole, count), multiple) * multiple, side.size = others * side.extent[i];
  }
}

// Adds the candidate sides for a role. Two tensors have the role's axes, each in its own order, and the candidates
// divide `capacity` between the fastest axes of the two in different ways.
inline void add_sides(const Problem& shape, Role role, int capacity, std::vector<Side>& found) {
  const Tensor input = role == term ? shape.larger_input() : role == row ? a : b, other = role != term ? out : input == a ? b : a;
  for (const auto& [leader, follower] : {std::pair{input, other}, {other, input}})
    for (int share = 4; share < 2 * capacity; share *= 2) {
      ByAxis unit;
      Side side;
      unit.fill(1), side.extent.fill(1);
      for (const Tensor t : tensors) unit[shape.order[t][0]] = std::max(unit[shape.order[t][0]], t == out ? lesser(shape.widest[t], 2) : shape.widest[t]);
      const auto first = [&](Tensor tensor, auto suits) {
        for (const int i : shape.order[tensor])
          if (shape.axes[i].role == role && suits(side.extent[i])) return i;
        return -1;
      };
      if (role == term) {
        int& multiple = unit[first(leader, [](int) { return true; })];
        multiple = std::max(multiple, 4);
      }
      grow(shape, side, role, leader, lesser(share, capacity), unit);
      grow(shape, side, role, follower, capacity, unit);
      grow(shape, side, role, leader, capacity, unit);
      // The lanes follow the output if they can make its stores contiguous, and else the input.
      const bool leads_output = shape.axes[shape.order[out][0]].role == role && side.extent[shape.order[out][0]] > 1;
      side.first = first(leads_output ? out : input, [&](int extent) { return role == term ? extent % 4 == 0 : extent > 1; });
      const bool is_new = std::none_of(found.begin(), found.end(), [&](const Side& x) { return x.extent == side.extent; });
      if (is_new && (role != term || side.first >= 0)) found.push_back(side);
    }
}

}  // namespace libnodes::cuda::contraction
