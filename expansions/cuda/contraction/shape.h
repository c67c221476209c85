// The axes of a contraction, each with its role in the equivalent batched matrix product.
#pragma once

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "../platform.cuh"

namespace libnodes::cuda::contraction {

enum Tensor { out, a, b };

// Only `a` and the output have the rows, and only `b` and the output have the columns. The terms are summed.
enum Role { batch, row, column, term };

constexpr Tensor tensors[] = {out, a, b};
constexpr bool holds(Tensor tensor, Role role) { return role != (tensor == out ? term : tensor == a ? column : row); }

constexpr Role role_of(Loop kept) { return !kept.b ? row : !kept.a ? column : batch; }

constexpr int most_loops = 30;  // Their strides must fit in a kernel's parameters.

// One number for each axis, such as the extents of a tile.
using ByAxis = std::array<int, most_loops>;

struct Shape {
  struct Axis {
    Index extent, stride[3];
    Role role;
  };

  std::vector<Axis> axes;
  std::vector<int> order[3];  // The axes of each tensor, from the smallest stride to the largest.
  double size[3] = {1, 1, 1};
  int itemsize;

  Shape(const Loops& loops, const Loops& sums, int itemsize) : itemsize(itemsize) {
    for (int i = 0; i < loops.count; ++i) push(loops[i], role_of(loops[i]));
    for (int i = 0; i < sums.count; ++i) push(sums[i], term);
    for (const Tensor tensor : tensors) {
      const auto key = [&](int i) { return std::uint64_t(std::abs(axes[i].stride[tensor])) - 1; };
      std::stable_sort(order[tensor].begin(), order[tensor].end(), [&](int i, int j) { return key(i) < key(j); });
    }
  }

  int count() const { return axes.size(); }
  Tensor larger_input() const { return size[a] >= size[b] ? a : b; }

 private:
  void push(Loop loop, Role role) {
    for (const Tensor tensor : tensors)
      if (holds(tensor, role)) order[tensor].push_back(count()), size[tensor] *= loop.extent;
    axes.push_back({loop.extent, {loop.out, loop.a, loop.b}, role});
  }
};

// The number of elements of one operand that a step touches.
inline double size_in(const Direct& step, Index Loop::*stride) {
  double product = 1;
  for (const Loops* nest : {&step.loops, &step.sums})
    for (int i = 0; i < nest->count; ++i) product *= nest->at[i].*stride ? nest->at[i].extent : 1;
  return product;
}

inline Direct swapped(Direct step) {
  std::swap(step.a, step.b);
  for (Loops* nest : {&step.loops, &step.sums})
    for (int i = 0; i < nest->count; ++i) std::swap(nest->at[i].a, nest->at[i].b);
  return step;
}

}  // namespace libnodes::cuda::contraction
