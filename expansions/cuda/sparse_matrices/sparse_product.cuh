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

// A place in the sequence, by the lines that end and the entries that lie before it.
struct Cut {
  Index line, entry;
};

// The arrays of the matrix have no gaps, and `dense` is row-major. A team of `lanes` threads shares the entries, and each
// of them has one column.
template <class T, class V, class I>
struct Work {
  const V* data;
  const I *indices, *indptr;
  Index lines, line_length, entries;
  const T* dense;
  sparse::Operand out;
  Index width, tiles;
  int lanes;
  bool conjugate;
  Index* has_failed;  // Null if the host will not read it.
  Cut* cuts;          // Before each tile, and after the last.
  T* open_sums;       // Each tile's share of the line that continues in the next one.

  __device__ T& result(Index row, Index column) const {
    return static_cast<T*>(const_cast<void*>(out.first))[row * out.row + column * out.column];
  }
  __device__ void fail() const {
    if (has_failed) *has_failed = 1;
  }
};

// A warp searches for each cut, and stays within a malformed matrix. Tiles beyond the entries in use are empty.
template <class T, class V, class I>
__global__ void __launch_bounds__(block_threads) find_cuts(const __grid_constant__ Work<T, V, I> work) {
  const Index number = (Index(blockIdx.x) * block_threads + threadIdx.x) / warp_threads;
  const int lane = threadIdx.x % warp_threads;
  const Index used = work.indptr[work.lines];
  const bool has_valid_ends = used >= 0 && used <= work.entries && work.indptr[0] == 0;
  const Index items = has_valid_ends ? lesser(number * tile_size<T>, work.lines + used) : 0;
  Index low = has_valid_ends && items > used ? items - used : 0, high = lesser(items, work.lines);
  while (low < high) {
    const Index step = ceil_div(high - low, warp_threads), line = low + lane * step;
    const int ended = count_of(__ballot_sync(~0u, line < high && work.indptr[line + 1] < items - line));
    high = lesser(high, low + ended * step);
    if (ended) low += (ended - 1) * step + 1;
  }
  if (lane == 0 && number <= work.tiles) work.cuts[number] = {low, items - low};
  if (lane == 0 && number == 0 && !has_valid_ends) work.fail();
}

// A block's part of the matrix, in shared memory. For a CSR matrix times a vector, `values` holds the finished products.
template <class T, class I, bool holds_products>
struct Tile {
  short ends[tile_size<T> + 1];  // The end of each line, counted from the tile's first entry.
  T values[tile_size<T>];
  I indices[holds_products ? 1 : tile_size<T>];
};

struct Span {
  Index first_line = 0;
  int lines = 0, entries = 0;
};

// The span of a malformed tile is empty.
template <class T, class V, class I, bool holds_products>
__device__ Span load(Tile<T, I, holds_products>& tile, const Work<T, V, I>& work, Index number) {
  await_earlier_kernels();
  const Cut first = work.cuts[number], last = work.cuts[number + 1];
  bool is_valid = last.line >= first.line && last.entry >= first.entry && (first.line < work.lines || last.entry == first.entry);
  const int lines = is_valid ? last.line - first.line : 0, entries = is_valid ? last.entry - first.entry : 0;

  const I *const own_indices = work.indices + first.entry + threadIdx.x, *const offsets = work.indptr + first.line;
  const V* const own_values = work.data + first.entry + threadIdx.x;
  const int remaining = entries - int(threadIdx.x);
  I indices[items_of_thread<T>];
  V values[items_of_thread<T>];
#pragma unroll
  for (int k = 0; k < items_of_thread<T>; ++k)
    if (k * block_threads < remaining) indices[k] = own_indices[k * block_threads], values[k] = own_values[k * block_threads];
  for (int i = threadIdx.x; i < lines; i += block_threads) {
    const I end = offsets[i + 1];
    if (end < offsets[i] || end < first.entry || end > last.entry) is_valid = false;
    else tile.ends[i] = end - first.entry;
  }
  if (threadIdx.x == 0) tile.ends[lines] = entries;
  T factors[items_of_thread<T>];  // They are all loaded before the first is used.
#pragma unroll
  for (int k = 0; k < items_of_thread<T>; ++k) {
    const bool is_inside = k * block_threads < remaining && uint64(indices[k]) < uint64(work.line_length);
    is_valid &= is_inside || k * block_threads >= remaining;
    if constexpr (holds_products) factors[k] = is_inside ? work.dense[indices[k]] : T{};
  }
#pragma unroll
  for (int k = 0; k < items_of_thread<T>; ++k)
    if (const int i = k * block_threads + threadIdx.x; i < entries) {
      T value = convert<T>(values[k]);
      if constexpr (has_parts<T>) value.im = work.conjugate ? -value.im : value.im;
      if constexpr (holds_products) tile.values[i] = multiply(value, factors[k]);
      else tile.values[i] = value, tile.indices[i] = indices[k];
    }
  if (!__syncthreads_or(!is_valid)) return {first.line, lines, entries};
  if (threadIdx.x == 0) work.fail();
  return {};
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
__global__ void __launch_bounds__(block_threads) sum_rows(const __grid_constant__ Work<T, V, I> work) {
  constexpr int in_flight = is_vector ? 1 : 4;
  __shared__ Tile<T, I, is_vector> tile;
  __shared__ T open_sums[block_threads];
  __shared__ short open_lines[block_threads];
  const int lanes = is_vector ? 1 : work.lanes, team = threadIdx.x / lanes, lane = threadIdx.x % lanes;
  const Index number = blockIdx.x % unsigned(work.tiles), column = Index(blockIdx.x / unsigned(work.tiles)) * lanes + lane;
  const bool has_column = column < work.width;
  const Span span = load(tile, work, number);

  const int total = span.lines + span.entries, share = items_of_thread<T> * lanes;
  const int begin = lesser(team * share, total), end = lesser(begin + share, total);
  const int last_line = first_where(span.lines, [&](int line) { return tile.ends[line] + line >= end; }), last_entry = end - last_line;
  open_lines[threadIdx.x] = last_line;
  __syncthreads();
  const int first_line = team ? open_lines[threadIdx.x - lanes] : 0;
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
  open_sums[threadIdx.x] = sum;
  __syncthreads();

  const auto with_earlier_teams = [&](T x, int line) {
    for (int other = int(threadIdx.x) - lanes; other >= 0 && open_lines[other] == line; other -= lanes) x = add(x, open_sums[other]);
    return x;
  };
  if (has_column && first_line < last_line) work.result(span.first_line + first_line, column) = with_earlier_teams(first_sum, first_line);
  if (has_column && team == block_threads / lanes - 1) work.open_sums[number * work.width + column] = with_earlier_teams(sum, last_line);
}

// Adds the shares of the tiles that a row crosses to the sum of the tile in which it ends.
template <class T, class V, class I>
__global__ void __launch_bounds__(block_threads) join_tiles(const __grid_constant__ Work<T, V, I> work) {
  const Index i = Index(blockIdx.x) * block_threads + threadIdx.x, first = i / work.width, column = i - first * work.width;
  await_earlier_kernels();
  if (first >= work.tiles) return;
  const Index line = work.cuts[first + 1].line;
  if (line >= work.lines || (first > 0 && work.cuts[first].line == line)) return;
  T sum = work.result(line, column);
  for (Index tile = first; tile < work.tiles && work.cuts[tile + 1].line == line; ++tile) sum = add(sum, work.open_sums[tile * work.width + column]);
  work.result(line, column) = sum;
}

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
__global__ void __launch_bounds__(block_threads) scatter_columns(const __grid_constant__ Work<T, V, I> work) {
  __shared__ Tile<T, I, false> tile;
  __shared__ short line_of[tile_size<T>];
  const Index column = Index(blockIdx.x / unsigned(work.tiles)) * work.lanes + threadIdx.x % work.lanes;
  const Span span = load(tile, work, blockIdx.x % unsigned(work.tiles));
  for (int i = threadIdx.x; i < span.entries; i += block_threads) line_of[i] = first_where(span.lines, [&](int line) { return tile.ends[line] > i; });
  __syncthreads();
  auto* const sums = static_cast<AtomicSum<T>*>(const_cast<void*>(work.out.first));
  if (column >= work.width) return;
#pragma unroll 4
  for (int i = threadIdx.x / work.lanes; i < span.entries; i += block_threads / work.lanes)
    add_atomically(sums + tile.indices[i] * work.width + column, multiply(tile.values[i], work.dense[(span.first_line + line_of[i]) * work.width + column]));
}

template <class T, class V, class I>
void by_rows(const Work<T, V, I>& work, Index blocks, const Queue& queue) {
  queue.launch<Start::early>(work.width == 1 ? sum_rows<T, V, I, true> : sum_rows<T, V, I, false>, blocks, work);
  if (work.tiles > 1) queue.launch<Start::early>(join_tiles<T, V, I>, ceil_div(work.tiles * work.width, block_threads), work);
}

template <class T, class V, class I>
void by_columns(Work<T, V, I> work, Index blocks, const Queue& queue) {
  using Sum = AtomicSum<T>;
  const sparse::Operand out = work.out;
  const Index rows = work.line_length, size = rows * work.width;
  const Scratch<Sum> own = sizeof(Sum) == sizeof(T) && out.is_row_major(rows, work.width) ? Scratch<Sum>() : queue.scratch<Sum>(size);
  if (own) work.out = {own.get(), work.width, 1};
  if (size > 0) queue.clear(work.out.template as<Sum>(), size);
  queue.launch(scatter_columns<T, V, I>, blocks, work);
  if (own) for_each(size, Copy<T, Sum>{out, work.out, work.width, false, nullptr}, queue);
}

}  // namespace libnodes::cuda::merge_path

namespace libnodes::cuda {

// The host waits only for the first product with a pattern.
template <class T, class V, class I, class In>
bool sparse_product(const SparseProduct& call, const Queue& queue) {
  const sparse::Product& job = call.product;
  const sparse::Matrix& m = job.matrix;
  std::optional<FailureFlag> failure;
  if (!call.findings) {
    if (is_captured(queue.stream)) throw std::runtime_error("the host must wait for the check of a sparse matrix, so no CUDA graph can capture it");
    failure.emplace();
  }
  const int lanes = power_of_two(job.width, 32);
  const Index tiles = std::max<Index>(ceil_div(m.lines + m.entries, merge_path::tile_size<T>), 1);
  const auto dense = packed<T, In>(job.dense, job.columns(), job.width, queue);
  const auto data = packed<V, V>(m.data, m.entries, 1, queue);
  const auto indices = packed<I, I>(m.indices, m.entries, 1, queue), indptr = packed<I, I>(m.indptr, m.lines + 1, 1, queue);
  const auto cuts = queue.scratch<merge_path::Cut>(tiles + 1 + ceil_div(tiles * job.width * sizeof(T), sizeof(merge_path::Cut)));
  const merge_path::Work<T, V, I> work{data.first, indices.first, indptr.first, m.lines, m.line_length, m.entries, dense.first,
                                       job.out, job.width, tiles, lanes, job.conjugate, failure ? failure->word() : nullptr,
                                       cuts.get(), reinterpret_cast<T*>(cuts.get() + tiles + 1)};
  queue.launch(merge_path::find_cuts<T, V, I>, ceil_div(tiles + 1, block_threads / warp_threads), work);
  // Without a column there is only the check, and the kernel for CSC then reads no dense element.
  const Index blocks = tiles * std::max<Index>(ceil_div(job.width, lanes), 1);
  if (job.is_by_rows && job.width > 0) merge_path::by_rows(work, blocks, queue);
  else merge_path::by_columns(work, blocks, queue);
  if (!failure) return true;
  if (failure->is_set(queue)) return false;
  call.findings = std::make_shared<bool>(true);
  return true;
}

}  // namespace libnodes::cuda
