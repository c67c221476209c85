// The configuration of the pipelined kernel, and the kernel parameters that follow from it.
#pragma once

#include "nvidia.cuh"
#include "tile_copy.cuh"

namespace libnodes::cuda::contraction {

constexpr int loader_warps = 4, loader_threads = 32 * loader_warps;
constexpr int most_stages = 3;
constexpr int most_steps = 16;   // The steps of a chunk. A step adds four terms.
constexpr int most_rounds = 48;  // The copies that a thread makes of one input's chunk.
constexpr int most_lines = 512;  // The rows of a tile, and its columns.
constexpr int most_ragged_axes = 6;  // The axes along which a tile may overhang. Their packed indices must fit 31 bits.

// The results that a warp keeps in registers.
struct WarpTile {
  int rows, columns;

  // How many such warps fit in the registers of a multiprocessor. A sum takes `sum_bytes`.
  __host__ __device__ constexpr int resident(int sum_bytes) const {
    const int registers = rows * columns * sum_bytes / 128;
    return registers <= 32 ? 24 : registers <= 48 ? 16 : 12;
  }
};

// A tile's extents along the axes of one role: the rows, the columns or the terms.
struct Side {
  ByAxis extent;  // It is 1 for the axes of other roles.
  int size = 1;
  int first = -1;  // The axis along which the lanes of a warp lie. For terms its extent is a multiple of 4.
};

// A configuration of the kernel, as the search chooses it.
struct Pipeline {
  ByAxis tile;
  int first[4];      // By role, as in `Side`.
  int warp_tile;     // An index into `warp_tiles`.
  int warps[3];      // Along the rows of `a`, and along the columns of `b`.
  int stages, resident;
  Index parts = 1;   // The number of blocks that share each sum.
  bool swaps = false;  // Whether the inputs change places.
};

inline int alignment_of(const Operand& x) { return std::gcd(reinterpret_cast<std::uintptr_t>(x.data), widest_access); }

// Returns how many elements one access can move along a tensor's fastest axis, if the tensor's address is a multiple of
// `alignment`.
inline int widest_vector(const Shape& shape, Tensor tensor, int alignment) {
  if (shape.order[tensor].empty() || shape.axes[shape.order[tensor][0]].stride[tensor] != 1) return 1;
  Index vector = std::gcd<Index>(std::max(1, alignment / shape.itemsize), shape.axes[shape.order[tensor][0]].extent);
  for (const int i : shape.order[tensor])
    if (i != shape.order[tensor][0]) vector = std::gcd(vector, shape.axes[i].stride[tensor]);
  return vector;
}

// A step as the kernel sees it. Its inputs may have changed places, and its results may be parts in scratch memory.
struct Problem : Shape {
  int widest[3];  // The widest vector of each tensor.

  Problem(const Direct& step, bool swaps, bool uses_scratch) : Problem(oriented(uses_scratch ? step.into_parts(nullptr) : step, swaps)) {}

  int vector(const ByAxis& tile, Tensor tensor) const { return std::gcd(widest[tensor], tile[order[tensor][0]]); }

  // A lane holds two neighbouring columns, which it may be able to store together.
  bool stores_pairs(const Pipeline& pipeline) const { return pipeline.first[column] == order[out][0] && vector(pipeline.tile, out) > 1; }

 private:
  static Direct oriented(const Direct& step, bool swaps) { return swaps ? swapped(step) : step; }

  explicit Problem(const Direct& step) : Shape(step.loops, step.sums, size_of(step.a.type)) {
    for (const Tensor t : tensors) widest[t] = widest_vector(*this, t, alignment_of(t == out ? step.out : t == a ? step.a : step.b));
  }
};

// The axes of one role in the order in which a tile numbers them, from the fastest.
inline std::vector<int> numbering(const Shape& shape, const Pipeline& pipeline, Role role) {
  const int first = pipeline.first[role];
  const Tensor leader = role == term ? shape.larger_input() : first == shape.order[out][0] ? out : role == row ? a : b;
  std::vector<int> axes(first >= 0, first);
  for (const int i : shape.order[leader])
    if (shape.axes[i].role == role && i != first && pipeline.tile[i] > 1) axes.push_back(i);
  return axes;
}

// The layout of an input's tile in shared memory. Its fastest axis stays dense, so that it can be copied in vectors.
// The axes along which a warp reads come last, padded so that its lanes use different banks.
struct SharedLayout {
  ByAxis slot{};
  int size;

  SharedLayout(const Shape& shape, const Pipeline& pipeline, Tensor input, int vector) : shape(shape), tile(pipeline.tile) {
    side = numbering(shape, pipeline, input == a ? row : column), terms = pipeline.first[term];
    std::vector<int> order = shape.order[input], read{terms};
    for (int i = 0, lanes = 1; i < int(side.size()) && lanes < 8; lanes *= tile[side[i++]]) read.push_back(side[i]);
    const auto is_unread = [&](int i) { return std::find(read.begin(), read.end(), i) == read.end(); };
    std::stable_partition(order.begin() + 1, order.end(), is_unread);
    size = 1;
    for (const int i : order) {
      int best = size, least = INT_MAX;
      for (int pad = 0; i != order[0] && !is_unread(i) && pad < lesser(bank_row / shape.itemsize, size / 2 + 1); pad += vector)
        if (slot[i] = size + pad; conflicts() < least) least = conflicts(), best = slot[i];
      slot[i] = best, size = best * tile[i];
    }
    size = ceil_div(size * shape.itemsize, bank_row) * bank_row / shape.itemsize;
  }

  // The slot of the element with this flat index among `axes`.
  int at(const std::vector<int>& axes, int index) const {
    int found = 0;
    for (const int i : axes) found += index % tile[i] * slot[i], index /= tile[i];
    return found;
  }

  // Returns the degree of the worst bank conflict in a warp's read. Axes that have no slot yet are ignored.
  int conflicts() const {
    const int word = std::max(shape.itemsize, 4), lanes = bank_row / word;
    int words[32], counts[32] = {};
    for (int lane = 0; lane < lanes; ++lane) {
      words[lane] = (at(side, lane / 4) + lane % 4 * slot[terms]) * shape.itemsize / word;
      counts[words[lane] % lanes] += std::find(words, words + lane, words[lane]) == words + lane;
    }
    return *std::max_element(counts, counts + lanes);
  }

 private:
  const Shape& shape;
  const ByAxis& tile;
  std::vector<int> side;
  int terms;
};

// The position of an element in a tile, or the distance between two elements. Positions add up field by field.
struct Position {
  int slot, offset;  // In bytes in shared memory, and in elements in a tensor.
  unsigned index;    // Packed as in `Bounds`.
};

constexpr unsigned beyond_tile = 1u << 31;  // The index of a position outside the tile. It is also a guard bit.

// How the loaders copy one input's chunk. A table of the rounds spares them all divisions.
struct ChunkCopy {
  static constexpr int unrolled = 4;

  int bytes;  // The size of one copy.
  bool streams, stays;  // Whether the loads are marked as streaming, and whether each stage is filled only once.
  int thread_count, round_count = 0;
  unsigned guards, limits;
  Nest<int, 7> threads;
  Position rounds[most_rounds];

  ChunkCopy() = default;
  ChunkCopy(const CopyLoops& loops, const Bounds& bounds, int start, int itemsize)
      : thread_count(loops.threads.volume()), guards(bounds.guards | beyond_tile), limits(bounds.limits | beyond_tile), threads(loops.threads) {
    Cursor at(loops.rounds, 0);
    do rounds[round_count++] = {int(start + at.out * itemsize), int(at.a), unsigned(at.b)};
    while (at.next());
    while (round_count % unrolled) rounds[round_count++] = {0, 0, beyond_tile};
  }
};

// The kernel's parameters that depend only on the shape, the alignments and the GPU.
struct PipelinedPlan {
  Gpu gpu;
  int warp_tile, threads, stages;
  int blocks;  // It is 0 if a block needs more shared memory than there is.
  int stage_bytes, shared_bytes;
  int items, parts, chunks, chunks_of_a_part, steps;  // An item is one part of one tile's sum.
  Divisor<int> tiles, warps_down;
  int size[3], capacity[3];  // The rows of `a` and the columns of `b`: in the tile, and in the warps.
  int start[3];              // An input's place in a stage, in bytes.
  int lane_term[3];          // The bytes between the terms of one step.
  bool swaps, stores_pairs;
  unsigned guards, limits;   // The output's `Bounds`.
  int step[most_steps][2];   // The place of each step's first term in `a` and in `b`, in bytes.
  Nest<int, 9> sides[2];     // From a row or a column to its `Position`, with its offset in the output.
  ChunkCopy copies[2];
  Grid grid;

  PipelinedPlan(const Problem& shape, const Pipeline& pipeline, WarpTile each, const Gpu& gpu)
      : gpu(gpu), warp_tile(pipeline.warp_tile), threads(loader_threads + 32 * pipeline.warps[a] * pipeline.warps[b]),
        stages(pipeline.stages), stage_bytes(0), warps_down(pipeline.warps[a]), swaps(pipeline.swaps), stores_pairs(shape.stores_pairs(pipeline)) {
    const ByAxis& tile = pipeline.tile;
    Index counts[4] = {1, 1, 1, 1}, sizes[4] = {1, 1, 1, 1};
    for (int i = 0; i < shape.count(); ++i) counts[shape.axes[i].role] *= ceil_div(shape.axes[i].extent, tile[i]), sizes[shape.axes[i].role] *= tile[i];
    tiles = Divisor<int>(counts[batch] * counts[row] * counts[column]), chunks = counts[term], steps = sizes[term] / 4;
    chunks_of_a_part = ceil_div(chunks, pipeline.parts), parts = ceil_div(chunks, chunks_of_a_part);  // So no part is empty.
    items = tiles.value * parts;

    std::vector<Bounds> bounds{Bounds(shape, tile, out, {})};
    guards = bounds[out].guards | beyond_tile, limits = bounds[out].limits | beyond_tile;
    const std::vector<int> terms = numbering(shape, pipeline, term);
    for (const Tensor input : {a, b}) {
      const Role own = input == a ? row : column, other = input == a ? column : row;
      const int vector = shape.vector(tile, input);
      const ThreadMap map(shape, tile, input, loader_threads, vector);
      const SharedLayout layout(shape, pipeline, input, vector);
      bounds.emplace_back(shape, tile, input, map);
      ChunkCopy& copy = copies[input - a];
      copy = ChunkCopy(CopyLoops(shape, tile, layout.slot, input, map, bounds[input]), bounds[input], stage_bytes, shape.itemsize);
      copy.bytes = vector * shape.itemsize;
      for (const int i : numbering(shape, pipeline, own))
        sides[input - a].push({tile[i], layout.slot[i] * shape.itemsize, shape.axes[i].stride[out], bounds[out].unit[i]});
      for (int s = 0; s < steps; ++s) step[s][input - a] = layout.at(terms, 4 * s) * shape.itemsize;
      lane_term[input] = layout.slot[terms[0]] * shape.itemsize;
      start[input] = stage_bytes, stage_bytes += layout.size * shape.itemsize;
      size[input] = sizes[own], capacity[input] = pipeline.warps[input] * (input == a ? each.rows : each.columns);
      copy.streams = counts[other] == 1 && shape.size[input] * shape.itemsize >= least_streamed;
      // Each stage gets the same chunk of the same tile every time, so it is copied only once.
      copy.stays = counts[own] * counts[batch] * parts == 1 && stages % chunks == 0;
    }
    shared_bytes = stages * stage_bytes + (capacity[a] + capacity[b]) * sizeof(Position);
    blocks = lesser(items, lesser(pipeline.resident, gpu.shared_bytes / (shared_bytes + 1024)) * gpu.processors);
    grid = Grid(shape, tile, bounds);
  }
};

}  // namespace libnodes::cuda::contraction
