// The tile of the tiled kernel, and its layout in shared memory.
#pragma once

#include "shape.h"

namespace libnodes::cuda::contraction {

struct Tile {
  ByAxis extent;
  int side;  // A thread keeps side x side sums in registers.
  int threads;
  bool on_matrix_units = false;  // Whether each warp multiplies 32 rows by 16 columns on the matrix units.
  Index parts = 1;  // The blocks that share each sum.
};

// Returns how many elements one access to shared memory moves.
constexpr int vector_of(int side, int itemsize) { return lesser(side, widest_access / itemsize); }

// The layout of a tile in shared memory, and its division among threads. The inputs are [batch][term][row] and
// [batch][term][column]. The results take their place afterwards, in the order of the output's memory.
struct TileLayout {
  Index size[4] = {1, 1, 1, 1};  // By role.
  ByAxis place;                  // The stride of an axis in the flat index of its role.
  int across[3];                 // The threads side by side along the rows of `a`, and the columns of `b`.
  int pitch[3], matrix[3];       // An input's strides from term to term, and from batch to batch.
  ByAxis slot[3];
  int room[3];     // Each tensor's size in elements. The output has this much for each slice.
  int slices = 0;  // The threads that share a sum; 0 if the tile is too large for a block.
  Index tiles = 1, chunks = 1;  // How many tiles cover the output, and how many chunks cover a sum.

  TileLayout(const Shape& shape, const Tile& tile) {
    const Tensor larger = shape.larger_input();
    for (const Tensor input : {a, b})
      for (const int i : shape.order[input])
        if (const Role role = shape.axes[i].role; input == larger || role == row || role == column) {
          place[i] = size[role], size[role] *= tile.extent[i];
          (role == term ? chunks : tiles) *= ceil_div(shape.axes[i].extent, tile.extent[i]);
        }
    const Index rows = tile.on_matrix_units ? 8 * ceil_div(size[row], 32) : ceil_div(size[row], tile.side);
    const Index columns = tile.on_matrix_units ? 4 * ceil_div(size[column], 16) : ceil_div(size[column], tile.side);
    if (rows * columns * size[batch] > tile.threads || size[term] > 1 << 13) return;
    across[a] = rows, across[b] = columns;
    slices = tile.on_matrix_units ? 1 : std::min<Index>(tile.threads / (rows * columns * size[batch]), ceil_div(size[term], 4));
    for (const Tensor input : {a, b}) lay_out(shape, tile, input);
    room[out] = 1;
    for (const int i : shape.order[out])
      if (slot[out][i] = 0; tile.extent[i] > 1) slot[out][i] = room[out], room[out] = off_banks(room[out] * tile.extent[i]);
  }

  // The size of each of the two buffers, in elements. Each starts at a whole vector.
  int stage() const { return ceil_div(std::max(room[a] + room[b], slices * room[out]), 4) * 4; }

 private:
  static int off_banks(int stride) { return stride + (stride % 4 == 0); }

  // Sets an input's strides. A stride of an odd number of vectors spreads neighbouring threads over the banks.
  void lay_out(const Shape& shape, const Tile& tile, Tensor input) {
    const int vector = vector_of(tile.side, shape.itemsize);
    const auto odd = [=](int stride) { return (stride / vector | 1) * vector; };
    const bool is_transposed = !shape.order[input].empty() && shape.axes[shape.order[input][0]].role == term;
    const int width = tile.on_matrix_units ? 8 * ceil_div(size[input == a ? row : column], 8) : across[input] * tile.side;
    pitch[input] = is_transposed || tile.on_matrix_units || width % 32 == 0 ? odd(width) : width;
    matrix[input] = odd(pitch[input] * size[term]);
    room[input] = matrix[input] * size[batch];
    for (const int i : shape.order[input]) {
      const Role role = shape.axes[i].role;
      slot[input][i] = place[i] * (role == batch ? matrix[input] : role == term ? pitch[input] : 1);
    }
  }
};

}  // namespace libnodes::cuda::contraction
