// The small kernels around attention. Each makes one pass over its operands.
#pragma once

#include "instructions.cuh"

namespace libnodes::generated::attention {

// The position of a query row: its indices along the batch axes, and its query.
struct Row {
  Index batch[most_axes], query;
};

// Removes the last digit of a number in this base, and returns that digit.
LIBNODES_DEVICE Index digit(Index& number, Index base) {
  const Index rest = base == 1 ? number : number / base, taken = number - rest * base;
  return number = rest, taken;
}

// Returns the matrix at a flat position in the batch axes from `first_axis` on. With 1, that is a group's first matrix.
template <class T>
LIBNODES_DEVICE T* matrix_of(const Matrices& x, const Batch& batch, Index point, int first_axis) {
  T* data = static_cast<T*>(x.data);
  LIBNODES_ROLLED for (int axis = first_axis; axis < batch.axes; ++axis) data += digit(point, batch.extents[axis]) * x.batch[axis];
  return data;
}

// Returns the offset of a row, where the rows of a group's members are numbered in interleaved order.
LIBNODES_DEVICE Index row_offset(const Matrices& x, Index members, Index row) {
  const Index member = digit(row, members);
  return row * x.row + member * x.batch[0];
}

template <class T>
LIBNODES_DEVICE T greatest_in_warp(T x, int lanes = 32) {
  LIBNODES_UNROLLED for (int bit = 1; bit < lanes; bit *= 2) x = std::fmax(x, from_lane(x, lane() ^ bit));
  return x;
}

LIBNODES_DEVICE Magnitudes greater(const Magnitudes& a, const Magnitudes& b) {
  return {std::fmax(a.q, b.q), std::fmax(a.k, b.k), std::fmax(a.v, b.v)};
}

// An element of a mask, which is copied as the bias that has the same effect.
template <bool hides>
struct Mask {
  unsigned char value;
};

template <class To, bool hides>
LIBNODES_DEVICE To converted(Mask<hides> x) { return To(bool(x.value) == hides ? -infinity<float>() : 0); }

template <class To, class From>
LIBNODES_DEVICE To converted(From x) { return cast<To>(x); }

// Copies tiles of 32 x 32 elements, and writes zeros in the columns that `from` lacks.
template <class To, class From>
LIBNODES_DEVICE void copy(const Batch& batch, const Matrices& to, const Matrices& from) {
  __shared__ To tile[32][33];
  unsigned block = blockIdx.x;
  const Index left = 32 * Index(take(block, tiles_of(to.columns, 32))), top = 32 * Index(take(block, tiles_of(to.rows, 32)));
  const auto each = [&](const Matrices& x, auto* matrix, auto move) {
    const bool is_by_rows = (x.column < 0 ? -x.column : x.column) <= (x.row < 0 ? -x.row : x.row);
    LIBNODES_UNROLLED for (int step = 0; step < 32; step += pass_threads / 32) {
      const int line = step + threadIdx.x / 32, r = is_by_rows ? line : lane(), c = is_by_rows ? lane() : line;
      move(tile[r][c], matrix + (top + r) * x.row + (left + c) * x.column, top + r < x.rows && left + c < x.columns);
    }
  };
  each(from, matrix_of<From>(from, batch, block, 0), [](To& held, const From* x, bool is_inside) { held = converted<To>(is_inside ? *x : From{}); });
  __syncthreads();
  each(to, matrix_of<To>(to, batch, block, 0), [](const To& held, To* x, bool is_inside) { if (is_inside) *x = held; });
}

// Accumulates the greatest magnitude, which is infinity if any element is NaN. It compares the bits as integers, which
// keeps their order and puts NaN last.
template <class T>
struct Magnitude {
  unsigned greatest = 0;  // An element's leading bits are at the top.

  LIBNODES_DEVICE void take(const Word<16> run) {
    const auto take_bits = [&](unsigned bits) { bits &= ~0u >> 1, greatest = bits > greatest ? bits : greatest; };
    LIBNODES_EACH(e, 4) {
      if (sizeof(T) < 8 || e % 2) take_bits(run.parts[e]);
      if (sizeof(T) == 2) take_bits(run.parts[e] << 16);
    }
  }

  LIBNODES_DEVICE float value() const {
    float found;
    if constexpr (sizeof(T) == 8) found = bitcast<double>(uint64_t(greatest) << 32 | ~0u);
    else if constexpr (sizeof(T) == 4) found = __uint_as_float(greatest);
    else found = float(bitcast<T>(uint16_t(greatest >> 16)));
    return found == found ? found : infinity<float>();
  }
};

// Returns the greatest magnitude in this warp's share of one part of a group's rows, which are aligned and padded.
template <class T>
LIBNODES_DEVICE float magnitude(const Matrices& x, const Job& job, Index members, Index group, int part) {
  constexpr int run = 16 / sizeof(T), lanes = 4;
  const T* matrix = matrix_of<T>(x, job.batch, group, 1);
  const Index share = tiles_of(x.rows, job.parts), end = least(x.rows, (part + 1) * share);
  Magnitude<T> found;
  LIBNODES_ROLLED for (Index member = 0; member < members; ++member, matrix += x.batch[0])
    LIBNODES_ROLLED for (Index row = part * share + threadIdx.x / lanes; row < end; row += pass_threads / lanes)
      LIBNODES_ROLLED for (Index column = threadIdx.x % lanes * run; column < x.columns; column += 4 * lanes * run)
        LIBNODES_EACH(n, 4) found.take(*reinterpret_cast<const Word<16>*>(matrix + row * x.row + least(column + n * lanes * run, x.columns - run)));
  return greatest_in_warp(found.value());
}

// Finds the greatest magnitudes in one part of a group. They tell whether a tile can be skipped, since a hidden tile
// still reaches NumPy's result if it holds an infinity or a NaN.
template <class T>
LIBNODES_DEVICE void measure(const Job& job, bool reads_q, bool reads_k, bool reads_v) {
  __shared__ Magnitudes warps[pass_threads / 32];
  unsigned group = blockIdx.x;
  const int part = take(group, job.parts);
  Magnitudes found{reads_q ? magnitude<T>(job.q, job, job.batch.extents[0], group, part) : 0,
                   reads_k ? magnitude<T>(job.k, job, 1, group, part) : 0, reads_v ? magnitude<T>(job.v, job, 1, group, part) : 0};
  if (lane() == 0) warps[threadIdx.x / 32] = found;
  __syncthreads();
  if (threadIdx.x) return;
  for (const Magnitudes& x : warps) found = greater(found, x);
  job.magnitudes[blockIdx.x] = found;
}

// Returns the greatest magnitudes that `measure` found in the groups in [first, end).
LIBNODES_DEVICE Magnitudes magnitudes_of(const Job& job, Index first, Index end) {
  Magnitudes own{};
  LIBNODES_ROLLED for (Index part = first * job.parts + lane(); part < end * job.parts; part += 32) own = greater(own, job.magnitudes[part]);
  return {greatest_in_warp(own.q), greatest_in_warp(own.k), greatest_in_warp(own.v)};
}

// Returns the position of a group's row. Rows beyond the end repeat the last row.
LIBNODES_DEVICE Row row_at(const Job& job, Row group, Index row) {
  group.query = least(row, job.rows() - 1), group.batch[0] = digit(group.query, job.batch.extents[0]);
  return group;
}

template <int axes>
LIBNODES_DEVICE Row group_at(const Job& job, Index group) {
  Row found{};
  LIBNODES_UNROLLED for (int axis = 1; axis < axes; ++axis) found.batch[axis] = axis + 1 < axes ? digit(group, job.batch.extents[axis]) : group;
  return found;
}

// Returns the shift of a row's scores: their maximum, unless that is minus infinity, which would turn hidden scores
// into NaN.
template <class V>
LIBNODES_DEVICE V shift_for(V top) { return top == -infinity<V>() ? 0 : top; }

// Returns the divisor of a row's sums. If the total is zero, the sums are zero or NaN, and must stay so.
template <class W>
LIBNODES_DEVICE W divisor_for(W total) { return total == 0 ? 1 : total; }

// Joins the splits of each row, each of which has stored a weighted mean of its values. If a row has many splits,
// several warps share them.
template <class T, class Score>
LIBNODES_DEVICE void combine(const Job& job, const Score& score) {
  using W = Wide<T>;
  using Out = typename Score::Out;
  constexpr int warps = pass_threads / 32, held = joined_columns / 32;
  __shared__ W shares[warps][held][32];
  const int warp = threadIdx.x / 32, rank = warp % job.warps_in_row;
  const Index width = job.out.columns, count = job.batch.groups() * job.rows();
  unsigned block = blockIdx.x;
  const Index column = joined_columns * Index(take(block, tiles_of(width, joined_columns))) + lane();
  const Index own = Index(block) * (warps / job.warps_in_row) + warp / job.warps_in_row, first = least(own, count - 1) * job.splits;
  const Summary* const summaries = job.summaries + first;
  double top = -infinity<double>();
  LIBNODES_ROLLED for (Index split = lane(); split < job.splits; split += 32) top = std::fmax(top, summaries[split].top);
  top = greatest_in_warp(top);
  const auto total_of = [&](int split) { return W(summaries[split].total) * exponential(W(summaries[split].top - shift_for(top))); };
  W total = 0, sums[held] = {};
  LIBNODES_ROLLED for (int split = lane(); split < job.splits; split += 32) total += total_of(split);
  LIBNODES_EACH(bit, 5) total += from_lane(total, lane() ^ (1 << bit));
  const W reciprocal = 1 / divisor_for(total);
  _Pragma("unroll 4") for (int split = rank; split < job.splits; split += job.warps_in_row) {
    const W *const given = static_cast<const W*>(job.sums) + (first + split) * width, share = total_of(split) * reciprocal;
    LIBNODES_EACH(n, held) sums[n] = std::fma(given[least(column + 32 * n, width - 1)], share, sums[n]);
  }
  LIBNODES_EACH(n, held) shares[warp][n][lane()] = sums[n];
  __syncthreads();
  if (rank || own >= count) return;
  for (int other = 1; other < job.warps_in_row; ++other) LIBNODES_EACH(n, held) sums[n] += shares[warp + other][n][lane()];
  Index group = own;
  const Index number = digit(group, job.rows());
  const auto factor = score.factor(row_at(job, group_at<Score::axes>(job, group), number), top, total) * divisor_for(total);
  Out* const to = matrix_of<Out>(job.out, job.batch, group, 1) + row_offset(job.out, job.batch.extents[0], number);
  LIBNODES_EACH(n, held)
    if (column + 32 * n < width) to[(column + 32 * n) * job.out.column] = cast<Out>(sums[n] * factor);
}

}  // namespace libnodes::generated::attention
