// The arguments of the attention kernels, and the sizes of their tiles. Both the host and the GPU compile this file.
#pragma once

#ifdef __CUDACC__
#define LIBNODES_BOTH __host__ __device__
#else
#define LIBNODES_BOTH
#endif

namespace libnodes::generated::attention {

using Index = long;

constexpr int most_axes = 8;
constexpr int pass_threads = 256;
constexpr int joined_columns = 128;  // The columns that one warp of `combine` joins.

LIBNODES_BOTH constexpr Index tiles_of(Index count, Index tile) { return (count + tile - 1) / tile; }
LIBNODES_BOTH constexpr Index least(Index a, Index b) { return a < b ? a : b; }

// The batch axes, fastest first. The points along axis 0 are the members of a group, whose queries all share their keys
// and values, as in grouped-query attention.
struct Batch {
  int axes;
  Index extents[most_axes];

  LIBNODES_BOTH Index groups() const {
    Index count = 1;
    for (int axis = 1; axis < axes; ++axis) count *= extents[axis];
    return count;
  }
};

// A matrix for each point of a batch. Strides count elements.
struct Matrices {
  void* data;
  Index rows, columns, row, column, batch[most_axes];
};

// The greatest magnitude of each operand in a range of rows. A NaN counts as infinite, and an operand that was not read
// as zero.
struct Magnitudes {
  float q, k, v;
};

// The maximum score and the sum of the weights, over one split of a row's keys.
struct Summary {
  double top, total;
};

// For each group, a row of a library's result whose query sees all keys, so that any value that is not finite shows in
// it. The rows have a half type, and their strides count bytes.
struct Witnesses {
  const char* first = nullptr;
  Index outer_stride = 0, inner_stride = 0;
  unsigned inner_extent = 1, runs = 0;  // A run has 16 bytes.
};

// What the kernel needs to check a library's result. A library gives every hidden point the score minus infinity, which
// may differ from the node's formula.
struct Check {
  const float* logarithms = nullptr;  // The log-sum-exp of each row. There are fewer than 2^31 rows.
  float fill = 0, added_scale = 0;    // The true score of a hidden point is fill + added_scale * product.
  float lowest = 0;                   // Below this logarithm, the formula's rounding may swallow the products.
  Witnesses witnesses;
  unsigned groups = 0, groups_in_share = 1, blocks_in_share = 1;  // A share is a range of groups. Its blocks each check it, and repair it together.
};

// The arguments of a launch. The query rows of a group's members are interleaved, so that one tile of keys serves them
// all.
struct Job {
  Batch batch;
  Matrices q, k, v, out;

  // Few rows would leave most of the GPU idle, so each row's keys are split among this many blocks.
  Index splits = 1;
  int warps_in_row = 1;  // The warps of `combine` that join one row's splits.
  Summary* summaries = nullptr;
  void* sums = nullptr;

  // The results of `measure`, for each group and part. If null, a block itself checks that the values it skips are
  // finite.
  Magnitudes* magnitudes = nullptr;
  int parts = 0;
  bool has_products = false;  // Whether `measure` read q and k.
  Index section = 1;          // How many groups start their longest rows together.

  // If a library has done the work, the kernel recomputes only the groups that may differ from NumPy's result.
  Check check;

  LIBNODES_BOTH Index rows() const { return batch.extents[0] * q.rows; }
};

// A block has `warps` warps, each of which holds `stacks` x 16 rows of the result.
struct Tiling {
  int itemsize, warps, stacks, keys, depth, width;
  int blocks;    // The blocks that must fit in the registers of a multiprocessor.
  bool is_deep;  // Whether the rows of q and k may be longer than `depth`.

  LIBNODES_BOTH constexpr int threads() const { return 32 * warps; }
  LIBNODES_BOTH constexpr int rows() const { return 16 * stacks * warps; }

  // The distances between rows in shared memory, in bytes. The padding spreads a fragment's rows over all banks.
  LIBNODES_BOTH constexpr int key_pitch() const { return depth * itemsize + (itemsize == 8 ? 32 : 16); }
  LIBNODES_BOTH constexpr int value_pitch() const { return width * itemsize + 16; }
  LIBNODES_BOTH constexpr int shared_bytes() const {
    const int operands = (rows() + keys) * key_pitch() + keys * value_pitch(), result = rows() * value_pitch();
    return operands > result ? operands : result;
  }

  LIBNODES_BOTH Index units(const Job& job) const {
    return job.batch.groups() * tiles_of(job.rows(), rows()) * tiles_of(job.out.columns, width) * job.splits;
  }
};

// `depth` and `width` are multiples of 32. `generation` is the first digit of the GPU's compute capability.
LIBNODES_BOTH constexpr Tiling tiling_for(int itemsize, int depth, int width, bool is_deep, bool has_few_rows, int generation) {
  const int wider = depth > width ? depth : width, bytes = itemsize * wider;
  Tiling tiling{itemsize, 4, 1, itemsize == 8 ? 32 : 64, depth, width, bytes <= (itemsize == 2 ? 64 : 128) ? 3 : 2, is_deep};
  if (itemsize == 2 && wider <= 128) tiling.stacks = 2, tiling.keys = wider <= 64 ? 64 : 32;
  if (bytes > 512) tiling.warps = 8, tiling.keys = 32, tiling.blocks = 1;
  if (has_few_rows) tiling.warps = tiling.stacks = 1, tiling.keys = bytes <= 256 ? 64 : bytes <= 512 ? 32 : 16;
  const int room = generation < 8 ? 64 : generation == 9 || generation == 10 ? 227 : 99;
  while (tiling.shared_bytes() > room << 10) (tiling.keys > 16 ? tiling.keys : tiling.warps) /= 2;
  return tiling;
}

}  // namespace libnodes::generated::attention
