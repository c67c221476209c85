// A box's geometry as a kernel's parameters: from box to box, and over the elements of one.
#pragma once

#include "boxes.h"

namespace libnodes::cuda::contraction {

// A box may overhang its tensor. An element's indices along the axes where it can are packed into one word, each under
// a guard bit, and so are their limits: subtracting the two clears a guard if the element is outside.
struct Marks {
  ByLoop<unsigned> unit{}, field{};
  unsigned guards = 0, limits = 0;

  Marks(const Shape& shape, const Box& box, Tensor tensor, const Sharing& sharing) {
    unsigned next = 1;
    for (const int i : shape.order[tensor]) {
      if (shape.axes[i].extent % box.extent[i] == 0 && i != sharing.divided) continue;
      unit[i] = next;
      next *= power_of_two(box.extent[i] + (i == sharing.divided ? sharing.kept : 0), INT_MAX);
      field[i] = next - unit[i], guards |= next, limits |= next | (box.extent[i] - 1) * unit[i];
      next *= 2;
    }
  }
};

// Over one tensor's box. In its nests the offsets are those in shared memory, in the tensor, and of the marks.
struct Walk {
  Nest<int, 8> threads;
  Nest<int, 8> turns;
  Offsets<int> hop{};  // The longest loop of the rounds.
  Divisor<int> by_hop;
  int hops = 1, all_turns = 1, all_threads;
  unsigned guards, limits, field = 0;  // The last holds the mark that a hop changes, if any.

  Walk() = default;
  Walk(const Shape& shape, const Box& box, const Layout& layout, Tensor tensor, const Sharing& sharing, const Marks& marks)
      : all_threads(sharing.threads), guards(marks.guards), limits(marks.limits) {
    Loops rounds;
    bool is_round = false;
    for (const int i : shape.order[tensor]) {
      const Loop whole{box.extent[i], layout.slot[tensor][i], shape.axes[i].stride[tensor], marks.unit[i]};
      if (const int n = sharing.kept; i == sharing.divided) {
        if (n > 1) threads.push({n, whole.out, whole.a, whole.b});
        rounds.push({ceil_div(whole.extent, n), n * whole.out, n * whole.a, n * whole.b}), is_round = true;
      } else if (whole.extent > 1) {
        is_round ? rounds.push(whole) : threads.push(whole);
      }
    }
    int longest = 0;
    for (int i = 0; i < rounds.count; ++i) longest = rounds[i].extent > rounds[longest].extent ? i : longest;
    hops = rounds[longest].extent, hop = {int(rounds[longest].out), int(rounds[longest].a), int(rounds[longest].b)};
    by_hop = Divisor<int>(std::max(hop.b, 1));
    for (const unsigned bits : marks.field) field |= bits & hop.b ? bits : 0;
    turns = Nest<int, 8>(rounds.without(longest)), all_turns = sharing.rounds / hops;
  }

  // Visits pairs of addresses. `first` is `threads[threadIdx.x]`, and `cut` what this box lacks of the limits.
  template <int unrolled, class Slot, class Address, class Visit>
  __device__ void run(Offsets<int> first, unsigned cut, Slot stage, Address corner, Visit visit) const {
    if (threadIdx.x >= all_threads) return;
    const Offsets<int> step = hop;
#pragma unroll 1
    for (int turn = 0; turn < all_turns; ++turn) {
      const auto at = turns[turn];
      const unsigned left = limits - cut - first.b - at.b;
      const int inside = (left & guards) != guards ? 0 : field ? lesser(hops, by_hop.quotient(left & field) + 1) : hops;
      Slot slot = stage + (first.out + at.out);
      Address address = corner + (first.a + at.a);
#pragma unroll unrolled
      for (int i = 0; i < inside; ++i, slot += step.out, address += step.a) visit(slot, address);
    }
  }
};

struct Corner {
  Index offset[3] = {};
  unsigned cut[3] = {};
};

// From box to box: first the axes of the output, and then those of the sum.
struct Grid {
  struct Axis {
    Divisor<int> boxes;
    unsigned cut[3];  // Of the last box.
    Index stride[3];
  };

  int kept = 0, count = 0;
  Axis axes[most_loops];

  Grid() = default;
  Grid(const Shape& shape, const Box& box, const std::vector<Marks>& marks) {
    // Blocks that run together should share cache lines of the largest tensor.
    const Tensor largest = Tensor(std::max_element(shape.size, shape.size + 3) - shape.size);
    const Tensor larger = shape.size[a] >= shape.size[b] ? a : b;
    for (const int i : shape.order[out])
      if (!holds(largest, shape.axes[i].role)) push(shape, box, marks, i);
    for (const int i : shape.order[largest])
      if (shape.axes[i].role != term) push(shape, box, marks, i);
    kept = count;
    for (const int i : shape.order[larger])
      if (shape.axes[i].role == term) push(shape, box, marks, i);
  }

  __device__ Corner tile(int number) const { return moved({}, number, 0, kept); }
  __device__ Corner chunk(Corner tile, int number) const { return moved(tile, number, kept, count); }

 private:
  void push(const Shape& shape, const Box& box, const std::vector<Marks>& marks, int i) {
    const Index boxes = ceil_div(shape.axes[i].extent, box.extent[i]), overhang = boxes * box.extent[i] - shape.axes[i].extent;
    if (boxes == 1) return;
    Axis& axis = axes[count++];
    axis.boxes = Divisor<int>(boxes);
    for (const Tensor t : tensors) axis.cut[t] = overhang * marks[t].unit[i], axis.stride[t] = shape.axes[i].stride[t] * box.extent[i];
  }

  __device__ Corner moved(Corner corner, int number, int first, int end) const {
#pragma unroll 1
    for (int i = first; i < end; ++i) {
      const int rest = axes[i].boxes.quotient(number), index = number - rest * axes[i].boxes.value;
#pragma unroll
      for (int t = 0; t < 3; ++t) {
        corner.offset[t] += index * axes[i].stride[t];
        if (index == axes[i].boxes.value - 1) corner.cut[t] += axes[i].cut[t];
      }
      number = rest;
    }
    return corner;
  }
};

}  // namespace libnodes::cuda::contraction
