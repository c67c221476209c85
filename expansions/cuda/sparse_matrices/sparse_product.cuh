// A sparse matrix times a dense operand, in one pass that also checks the matrix.
//
// The ends of the lines and the entries are merged into one sequence, which is cut into equal tiles. So each block has
// equal work whatever the lengths of the lines (Merrill and Garland, 2016).
#pragma once

#include <optional>

#include "../pinned_memory.cuh"
#include "jobs.h"
#include "operands.cuh"

namespace libnodes::cuda::merge_path {

// Odd, so that neighbouring threads read different banks of shared memory.
template <class T>
constexpr int items_of_thread = sizeof(T) > 8 ? 5 : 7;
template <class T>
constexpr int tile_size = block_threads * items_of_thread<T>;

// `dense` is row-major. A team of `lanes` threads shares the entries, and each of them has one column.
template <class T>
struct Work {
  sparse::Matrix matrix;
  const T* dense;
  sparse::Operand out;
  Index width, tiles;
  int lanes;
  bool conjugate;
  Index* has_failed;             // Null if the host will not read it.
  Index* open_lines = nullptr;   // For each tile, the line that continues in the next one, or -1.
  T* open_sums = nullptr;        // The tile's share of that line.

  __device__ T& result(Index row, Index column) const {
    return static_cast<T*>(const_cast<void*>(out.first))[row * out.row + column * out.column];
  }
};

template <class T>
__device__ T element(const sparse::Operand& array, Index i) {
  return static_cast<const T*>(array.first)[i * array.row];
}

// How many lines end among the first `items` of the sequence. The whole warp searches, and stays within a malformed matrix.
template <class I>
__device__ Index lines_within(const sparse::Matrix& m, Index used, Index items) {
  Index low = items > used ? items - used : 0, high = lesser(items, m.lines);
  while (low < high) {
    const Index step = ceil_div(high - low, warp_threads), line = low + threadIdx.x % warp_threads * step;
    const int ended = count_of(__ballot_sync(~0u, line < high && element<I>(m.indptr, line + 1) < items - line));
    high = lesser(high, low + ended * step);
    if (ended) low += (ended - 1) * step + 1;
  }
  return low;
}

// A block's part of the matrix, in shared memory. For a CSR matrix times a vector, `values` holds the finished products.
template <class T, class I, bool holds_products>
struct Tile {
  Index bounds[2];  // The tile's first line, and the first line that does not end in it.
  int is_malformed;
  short ends[tile_size<T> + 1];  // The end of each line, counted from the tile's first entry.
  T values[tile_size<T>];
  I indices[holds_products ? 1 : tile_size<T>];
};

struct Span {
  Index first_line = 0;
  int lines = 0, entries = 0;
};

// The span is empty beyond the entries in use, and for a tile that is malformed.
template <class V, class T, class I, bool holds_products>
__device__ Span load(Tile<T, I, holds_products>& tile, const Work<T>& work, Index number) {
  const sparse::Matrix& m = work.matrix;
  const auto fail = [&] {
    if (threadIdx.x == 0 && work.has_failed) *work.has_failed = 1;
    return Span{};
  };
  const Index used = element<I>(m.indptr, m.lines);
  if (used < 0 || used > m.entries || element<I>(m.indptr, 0) != 0) return fail();
  const Index begin = lesser(number * tile_size<T>, m.lines + used), end = lesser(begin + tile_size<T>, m.lines + used);
  if (const int warp = threadIdx.x / warp_threads; warp < 2) {
    const Index line = lines_within<I>(m, used, warp ? end : begin);
    if (threadIdx.x % warp_threads == 0) tile.bounds[warp] = line;
  }
  if (threadIdx.x == 0) tile.is_malformed = 0;
  __syncthreads();
  const Index first_line = tile.bounds[0], first = begin - first_line, lines = tile.bounds[1] - first_line, entries = end - begin - lines;
  if (lines < 0 || entries < 0 || (entries > 0 && first_line == m.lines)) return fail();

  bool is_valid = true;
  I indices[items_of_thread<T>];
  V values[items_of_thread<T>];
#pragma unroll
  for (int k = 0; k < items_of_thread<T>; ++k)
    if (const int i = k * block_threads + threadIdx.x; i < entries)
      indices[k] = element<I>(m.indices, first + i), values[k] = element<V>(m.data, first + i);
  for (int i = threadIdx.x; i < lines; i += block_threads) {
    const Index line_end = element<I>(m.indptr, first_line + i + 1);
    if (line_end < element<I>(m.indptr, first_line + i) || line_end < first || line_end > first + entries) is_valid = false;
    else tile.ends[i] = line_end - first;
  }
  if (threadIdx.x == 0) tile.ends[lines] = entries;
#pragma unroll
  for (int k = 0; k < items_of_thread<T>; ++k)
    if (const int i = k * block_threads + threadIdx.x; i < entries) {
      const bool is_inside = uint64(indices[k]) < uint64(m.line_length);
      T value = convert<T>(values[k]);
      if constexpr (has_parts<T>) value.im = work.conjugate ? -value.im : value.im;
      if constexpr (holds_products) value = multiply(value, is_inside ? work.dense[indices[k]] : T{});
      else tile.indices[i] = indices[k];
      tile.values[i] = value, is_valid &= is_inside;
    }
  if (!is_valid) atomicAdd(&tile.is_malformed, 1);
  __syncthreads();
  return tile.is_malformed ? fail() : Span{first_line, int(lines), int(entries)};
}

// The first of `count` numbers from 0 for which a rising condition holds, or `count`.
template <class Condition>
__device__ int first_where(int count, Condition holds) {
  int low = 0;
  for (int high = count; low < high;)
    if (const int middle = (low + high) / 2; holds(middle)) high = middle;
    else low = middle + 1;
  return low;
}

// Each team adds up its share of a CSR matrix in order. The sums of rows that cross from one team to the next are
// joined in a fixed order, so results are reproducible.
template <class T, class V, class I, bool is_vector>
__global__ void __launch_bounds__(block_threads) sum_rows(const __grid_constant__ Work<T> work) {
  constexpr int in_flight = is_vector ? 1 : 4;
  __shared__ Tile<T, I, is_vector> tile;
  __shared__ T open_sums[block_threads];
  __shared__ short open_lines[block_threads];
  const int lanes = is_vector ? 1 : work.lanes, team = threadIdx.x / lanes, lane = threadIdx.x % lanes;
  const Index number = blockIdx.x % unsigned(work.tiles), column = Index(blockIdx.x / unsigned(work.tiles)) * lanes + lane;
  const bool has_column = column < work.width;
  const Span span = load<V>(tile, work, number);

  const int total = span.lines + span.entries, share = items_of_thread<T> * lanes;
  const int begin = lesser(team * share, total), end = lesser(begin + share, total);
  const auto lines_before = [&](int item) { return first_where(span.lines, [&](int line) { return tile.ends[line] + line >= item; }); };
  const int first_line = lines_before(begin), last_line = lines_before(end), last_entry = end - last_line;
  int line = first_line;
  T sum{}, first_sum{};
  const auto close_line = [&] {
    if (line == first_line) first_sum = sum;
    else if (has_column) work.result(span.first_line + line, column) = sum;
    sum = T{}, ++line;
  };
  for (int entry = begin - first_line; entry < last_entry; entry += in_flight) {
    T terms[in_flight];
#pragma unroll
    for (int k = 0; k < in_flight; ++k) {
      const int i = lesser(entry + k, last_entry - 1);
      if constexpr (is_vector) terms[k] = tile.values[i];
      else terms[k] = multiply(tile.values[i], work.dense[tile.indices[i] * work.width + (has_column ? column : 0)]);
    }
#pragma unroll
    for (int k = 0; k < in_flight; ++k)
      if (entry + k < last_entry) {
        while (tile.ends[line] <= entry + k) close_line();
        sum = add(sum, terms[k]);
      }
  }
  while (line < last_line) close_line();
  open_sums[threadIdx.x] = sum, open_lines[threadIdx.x] = last_line;
  __syncthreads();

  const auto with_earlier_teams = [&](T x, int line) {
    const int first = first_where(team, [&](int other) { return open_lines[other * lanes] >= line; });
#pragma unroll 4
    for (int other = first; other < team; ++other) x = add(x, open_sums[other * lanes + lane]);
    return x;
  };
  if (has_column && first_line < last_line) work.result(span.first_line + first_line, column) = with_earlier_teams(first_sum, first_line);
  if (has_column && team == block_threads / lanes - 1) {
    const Index open_line = span.first_line + span.lines;
    work.open_sums[number * work.width + column] = with_earlier_teams(sum, last_line);
    if (column == 0) work.open_lines[number] = total > 0 && open_line < work.matrix.lines ? open_line : -1;
  }
}

// Adds the shares of the tiles that a row crosses to the sum of the tile in which it ends.
template <class T>
struct JoinTiles {
  Work<T> work;

  __device__ void operator()(Index i) const {
    const Index first = i / work.width, column = i - first * work.width, line = work.open_lines[first];
    if (line < 0 || (first > 0 && work.open_lines[first - 1] == line)) return;
    T sum = work.result(line, column);
    for (Index tile = first; tile < work.tiles && work.open_lines[tile] == line; ++tile) sum = add(sum, work.open_sums[tile * work.width + column]);
    work.result(line, column) = sum;
  }
};

// The type in which atomic additions gather a result of type T. Those of float32 would flush subnormal numbers to zero.
template <class T>
using AtomicSum = std::conditional_t<std::is_integral_v<T>, std::conditional_t<sizeof(T) == 8, unsigned long long, unsigned>,
                                     std::conditional_t<has_parts<T>, complex128, float64>>;

template <class T>
__device__ void add_atomically(AtomicSum<T>* sum, T x) {
  if constexpr (has_parts<T>) atomicAdd(&sum->re, double(x.re)), atomicAdd(&sum->im, double(x.im));
  else atomicAdd(sum, AtomicSum<T>(x));
}

// Adds the entries of a CSC matrix to a cleared, row-major `out`. Neighbouring threads take neighbouring entries.
template <class T, class V, class I>
__global__ void __launch_bounds__(block_threads) scatter_columns(const __grid_constant__ Work<T> work) {
  __shared__ Tile<T, I, false> tile;
  __shared__ short line_of[tile_size<T>];
  const Index column = Index(blockIdx.x / unsigned(work.tiles)) * work.lanes + threadIdx.x % work.lanes;
  const Span span = load<V>(tile, work, blockIdx.x % unsigned(work.tiles));
  for (int i = threadIdx.x; i < span.entries; i += block_threads) line_of[i] = first_where(span.lines, [&](int line) { return tile.ends[line] > i; });
  __syncthreads();
  auto* const sums = static_cast<AtomicSum<T>*>(const_cast<void*>(work.out.first));
  if (column >= work.width) return;
#pragma unroll 4
  for (int i = threadIdx.x / work.lanes; i < span.entries; i += block_threads / work.lanes)
    add_atomically(sums + tile.indices[i] * work.width + column, multiply(tile.values[i], work.dense[(span.first_line + line_of[i]) * work.width + column]));
}

template <class T, class V, class I>
void by_rows(Work<T> work, Index blocks, const Queue& queue) {
  const auto open_lines = queue.scratch<Index>(work.tiles);
  const auto open_sums = queue.scratch<T>(work.tiles * work.width);
  work.open_lines = open_lines.get(), work.open_sums = open_sums.get();
  queue.launch(work.width == 1 ? sum_rows<T, V, I, true> : sum_rows<T, V, I, false>, blocks, work);
  if (work.tiles > 1) for_each(work.tiles * work.width, JoinTiles<T>{work}, queue);
}

template <class T, class V, class I>
void by_columns(Work<T> work, Index blocks, const Queue& queue) {
  using Sum = AtomicSum<T>;
  const sparse::Operand out = work.out;
  const Index rows = work.matrix.line_length, size = rows * work.width;
  const Scratch<Sum> own = sizeof(Sum) == sizeof(T) && out.is_row_major(rows, work.width) ? Scratch<Sum>() : queue.scratch<Sum>(size);
  if (own) work.out = {own.get(), work.width, 1};
  if (size > 0) queue.clear(work.out.template as<Sum>(), size);
  queue.launch(scatter_columns<T, V, I>, blocks, work);
  if (own) for_each(size, Copy<T, Sum>{out, work.out, work.width, false, nullptr}, queue);
}

}  // namespace libnodes::cuda::merge_path

namespace libnodes::cuda {

// The host waits only for the first product with a pattern, and never for a stream that is being captured.
template <class T, class V, class I, class In>
bool sparse_product(const SparseProduct& call, const Queue& queue) {
  const sparse::Product& job = call.product;
  const sparse::Matrix& m = job.matrix;
  std::optional<FailureFlag> failure;
  if (!call.findings && !is_captured(queue.stream)) failure.emplace();
  const int lanes = power_of_two(job.width, 32);
  const Index tiles = std::max<Index>(ceil_div(m.lines + m.entries, merge_path::tile_size<T>), 1);
  const auto dense = packed<T, In>(job.dense, job.columns(), job.width, queue);
  const merge_path::Work<T> work{m, dense.first, job.out, job.width, tiles, lanes, job.conjugate, failure ? failure->word() : nullptr};
  // Without a column there is only the check, and the kernel for CSC then reads no dense element.
  const auto run = job.is_by_rows && job.width > 0 ? merge_path::by_rows<T, V, I> : merge_path::by_columns<T, V, I>;
  run(work, tiles * std::max<Index>(ceil_div(job.width, lanes), 1), queue);
  if (!failure) return true;
  if (failure->is_set(queue)) return false;
  call.findings = std::make_shared<bool>(true);
  return true;
}

}  // namespace libnodes::cuda
