// A box is the part of a contraction that a block holds in shared memory: some of each loop. This is its geometry.
#pragma once

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "../platform.cuh"

namespace libnodes::cuda::contraction {

enum Tensor { out, a, b };
enum Role { batch, row, column, term };  // Rows are those of `a` alone, and columns those of `b` alone.

constexpr Tensor tensors[] = {out, a, b};
constexpr bool holds(Tensor tensor, Role role) { return role != (tensor == out ? term : tensor == a ? column : row); }

constexpr Role role_of(Loop kept) { return !kept.b ? row : !kept.a ? column : batch; }

constexpr int most_loops = 30;  // Their strides must fit in a kernel's parameters.

template <class T>
using ByLoop = std::array<T, most_loops>;

struct Shape {
  struct Axis {
    Index extent, stride[3];
    Role role;
  };

  std::vector<Axis> axes;
  std::vector<int> order[3];  // The axes that each tensor holds, from its fastest.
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

 private:
  void push(Loop loop, Role role) {
    for (const Tensor tensor : tensors)
      if (holds(tensor, role)) order[tensor].push_back(count()), size[tensor] *= loop.extent;
    axes.push_back({loop.extent, {loop.out, loop.a, loop.b}, role});
  }
};

struct Box {
  ByLoop<int> extent;
  int side;  // A thread keeps side x side sums in registers.
  int threads;
  bool by_warps = false;  // Whether each warp multiplies 32 rows by 16 columns on the matrix units.
  Index parts = 1;  // The blocks that share each sum.
};

// The elements that one access to shared memory takes.
constexpr int vector_of(int side, int itemsize) { return lesser(side, widest_access / itemsize); }

// Where a box's elements lie in shared memory, and which threads multiply them. The inputs are [batch][term][row] and
// [batch][term][column]. The results take their place afterwards, in the order of the output's memory.
struct Layout {
  Index size[4] = {1, 1, 1, 1};  // By role.
  ByLoop<int> place;             // What an axis counts for among those of its role.
  int across[3];                 // The threads side by side along the rows of `a`, and the columns of `b`.
  int pitch[3], matrix[3];       // Between an input's terms, and between its batches.
  ByLoop<int> slot[3];
  int room[3];     // In elements. The output has this much for each slice.
  int slices = 0;  // The threads that share a sum; 0 if the box is too large for a block.
  Index tiles = 1, chunks = 1;  // The boxes that cover the output, and a sum.

  Layout(const Shape& shape, const Box& box) {
    const Tensor larger = shape.size[a] >= shape.size[b] ? a : b;
    for (const Tensor input : {a, b})
      for (const int i : shape.order[input])
        if (const Role role = shape.axes[i].role; input == larger || role == row || role == column) {
          place[i] = size[role], size[role] *= box.extent[i];
          (role == term ? chunks : tiles) *= ceil_div(shape.axes[i].extent, box.extent[i]);
        }
    const Index rows = box.by_warps ? 8 * ceil_div(size[row], 32) : ceil_div(size[row], box.side);
    const Index columns = box.by_warps ? 4 * ceil_div(size[column], 16) : ceil_div(size[column], box.side);
    if (rows * columns * size[batch] > box.threads || size[term] > 1 << 13) return;
    across[a] = rows, across[b] = columns;
    slices = box.by_warps ? 1 : std::min<Index>(box.threads / (rows * columns * size[batch]), ceil_div(size[term], 4));
    for (const Tensor input : {a, b}) lay_out(shape, box, input);
    room[out] = 1;
    for (const int i : shape.order[out])
      if (slot[out][i] = 0; box.extent[i] > 1) slot[out][i] = room[out], room[out] = off_banks(room[out] * box.extent[i]);
  }

  // The elements of one of the two stages that take turns. Each starts at a whole vector.
  int stage() const { return ceil_div(std::max(room[a] + room[b], slices * room[out]), 4) * 4; }

 private:
  static int off_banks(int stride) { return stride + (stride % 4 == 0); }

  // Odd numbers of vectors spread neighbouring threads over the banks.
  void lay_out(const Shape& shape, const Box& box, Tensor input) {
    const int vector = vector_of(box.side, shape.itemsize);
    const auto odd = [=](int stride) { return (stride / vector | 1) * vector; };
    const bool is_turned = !shape.order[input].empty() && shape.axes[shape.order[input][0]].role == term;
    const int width = box.by_warps ? 8 * ceil_div(size[input == a ? row : column], 8) : across[input] * box.side;
    pitch[input] = is_turned || box.by_warps || width % 32 == 0 ? odd(width) : width;
    matrix[input] = odd(pitch[input] * size[term]);
    room[input] = matrix[input] * size[batch];
    for (const int i : shape.order[input]) {
      const Role role = shape.axes[i].role;
      slot[input][i] = place[i] * (role == batch ? matrix[input] : role == term ? pitch[input] : 1);
    }
  }
};

// How a block's threads share one tensor's box. They lie side by side over its first axes, in the order of its memory,
// and take the rest in rounds. One axis may be divided between the two.
struct Sharing {
  int divided = -1, kept = 1;  // That axis, and the threads along it.
  int threads = 1;
  Index rounds = 1, hops = 1;  // All of them, and those along the axis that has most.

  Sharing(const Shape& shape, const Box& box, Tensor tensor) {
    for (const int i : shape.order[tensor]) {
      const int extent = box.extent[i];
      if (divided >= 0) {
        rounds *= extent, hops = std::max<Index>(hops, extent);
      } else if (threads * extent <= box.threads) {
        threads *= extent;
      } else {
        divided = i, hops = rounds = ceil_div(extent, box.threads / threads), kept = ceil_div(extent, rounds);
        if (threads == 1) kept = ceil_div(kept, warp_threads) * warp_threads;
        threads *= kept;
      }
    }
  }
};

}  // namespace libnodes::cuda::contraction
