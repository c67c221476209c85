// Validates a matrix's pattern, and converts CSC to CSR. The conversion happens once in a run, and spares each product
// the atomic additions that cuSPARSE would use for a CSC matrix.
#pragma once

#include <cub/device/device_radix_sort.cuh>

#include "../cuda/sparse_matrices/operands.cuh"
//
#include "library.h"

namespace libnodes::cuda::with_cusparse {

// Counts the elements of a sorted array that are below the value. It stays in bounds even if the array is not sorted.
template <class T>
__device__ Index count_below(const T* array, Index length, Index value) {
  Index low = 0;
  for (Index high = length; low < high;) {
    const Index middle = (low + high) / 2;
    if (Index(array[middle]) < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

template <class I>
struct Pattern {
  Packed<I> indices, indptr;
  Index lines, line_length, entries;
  Scratch<I> order;  // If the entries have been sorted, each one's position in the caller's arrays.
  bool has_rising_lines = false;
};

struct Report {
  Index is_malformed, is_unordered, entries_in_use;
};

// Checks a pattern. Thread i checks indptr[i] and indices[i].
template <class I>
struct Inspect {
  const I *indices, *indptr;
  Index lines, line_length, entries;
  Report* report;

  __device__ void operator()(Index i) const {
    const Index used = indptr[lines];
    if (i == 0) report->entries_in_use = used;
    if (i == 0 ? indptr[0] != 0 || used > entries : i <= lines && indptr[i] < indptr[i - 1]) report->is_malformed = 1;
    if (i >= used || i >= entries) return;
    if (indices[i] < 0 || indices[i] >= line_length) report->is_malformed = 1;
    if (i > 0 && indices[i] <= indices[i - 1] && indptr[count_below(indptr, lines, i)] != i) report->is_unordered = 1;
  }
};

// Returns whether the pattern is well formed, and sets `entries` to the number in use. The host waits for the stream.
template <class I>
bool inspect(Pattern<I>& m, const Queue& queue) {
  if (is_captured(queue.stream)) throw std::runtime_error("the host must wait for the check of a sparse matrix, so no CUDA graph can capture it");
  const auto on_gpu = queue.scratch<Report>(1);
  queue.clear(on_gpu.get(), 1);
  for_each(std::max(m.lines + 1, m.entries), Inspect<I>{m.indices.first, m.indptr.first, m.lines, m.line_length, m.entries, on_gpu.get()}, queue);
  Report report{};
  check(cudaMemcpyAsync(&report, on_gpu.get(), sizeof report, cudaMemcpyDeviceToHost, queue.stream), "checking a sparse matrix");
  check(cudaStreamSynchronize(queue.stream), "checking a sparse matrix");
  m.entries = report.entries_in_use, m.has_rising_lines = !report.is_unordered;
  return !report.is_malformed;
}

// Fills the keys and the values of the sort: each entry's index, and its position.
template <class I>
struct ListEntries {
  const I* indices;
  std::make_unsigned_t<I>* keys;
  I* positions;

  __device__ void operator()(Index i) const { keys[i] = indices[i], positions[i] = I(i); }
};

// Builds the transposed pattern from the sorted keys and their positions.
template <class I>
struct Transpose {
  const I *old_indptr, *positions;
  const std::make_unsigned_t<I>* keys;
  Index old_lines, lines, entries;
  I *indices, *indptr;

  __device__ void operator()(Index i) const {
    if (i <= lines) indptr[i] = I(count_below(keys, entries, i));
    if (i < entries) indices[i] = I(count_below(old_indptr, old_lines, Index(positions[i]) + 1) - 1);
  }
};

// Transposes a checked pattern with at least one entry. A radix sort is stable, so each new line's indices are sorted.
template <class I>
Pattern<I> transposed(const Pattern<I>& m, const Queue& queue) {
  using Key = std::make_unsigned_t<I>;
  if (m.lines > std::numeric_limits<I>::max()) throw std::overflow_error("a sparse matrix of this shape needs 64-bit indices");
  const Scratch<Key> key_memory[] = {queue.scratch<Key>(m.entries), queue.scratch<Key>(m.entries)};
  Scratch<I> position_memory[] = {queue.scratch<I>(m.entries), queue.scratch<I>(m.entries)};
  cub::DoubleBuffer<Key> keys;
  cub::DoubleBuffer<I> positions;
  for (int i : {0, 1}) keys.d_buffers[i] = key_memory[i].get(), positions.d_buffers[i] = position_memory[i].get();
  for_each(m.entries, ListEntries<I>{m.indices.first, keys.Current(), positions.Current()}, queue);

  int bits = 1;
  while (bits < int(8 * sizeof(I)) - 1 && (m.line_length - 1) >> bits) ++bits;
  std::size_t bytes = 0;
  const auto sort = [&](void* memory) {
    check(cub::DeviceRadixSort::SortPairs(memory, bytes, keys, positions, m.entries, 0, bits, queue.stream), "sorting a sparse matrix");
  };
  sort(nullptr);
  sort(queue.scratch<char>(bytes).get());

  Scratch<I> indices = queue.scratch<I>(m.entries), indptr = queue.scratch<I>(m.line_length + 1);
  const Transpose<I> body{m.indptr.first, positions.Current(), keys.Current(), m.lines, m.line_length, m.entries, indices.get(), indptr.get()};
  for_each(std::max(m.line_length + 1, m.entries), body, queue);
  return {{std::move(indices), body.indices}, {std::move(indptr), body.indptr}, m.line_length, m.lines, m.entries, std::move(position_memory[positions.selector])};
}

// Returns the pattern in CSR form, or null if the matrix is malformed.
template <class I>
std::shared_ptr<Pattern<I>> pattern_by_rows(const sparse::Product& job, const Queue& queue) {
  const sparse::Matrix& given = job.matrix;
  Pattern<I> m{packed<I, I>(given.indices, given.entries, 1, queue), packed<I, I>(given.indptr, given.lines + 1, 1, queue),
               given.lines, given.line_length, given.entries, {}};
  if (!inspect(m, queue)) return nullptr;
  if (!job.is_by_rows && m.entries > 0) {
    const bool has_no_duplicates = m.has_rising_lines;
    m = transposed(m, queue);
    if (has_no_duplicates) m.has_rising_lines = true;
    else inspect(m, queue);
  }
  return std::make_shared<Pattern<I>>(std::move(m));
}

}  // namespace libnodes::cuda::with_cusparse
