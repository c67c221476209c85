// Histograms. Integers are added atomically, since their order does not matter. Floats are sorted by bin and then
// summed in a fixed order, so that their sums are reproducible. A "cell" is one bin of one line.
#pragma once

#include <cub/device/device_segmented_reduce.cuh>

#include "sort.cuh"

namespace libnodes::cuda::with_cub {

constexpr int shared_bins = 4096, counted_tile = 32 * block_threads, most_pieces = 256;

// Weight and Edge are void if there are none.
template <class Out, class In, class Weight, class Edge>
struct Binned {
  using Total = Out;

  Out* out;
  const In* source;
  const Weight* weights;
  const Edge* edges;
  Axes out_at, source_at, weights_at;  // Over the lines.
  Loop along, across;

  explicit Binned(const Counting& job)
      : out(static_cast<Out*>(job.out)), source(static_cast<const In*>(job.source)),
        weights(static_cast<const Weight*>(job.second)), edges(static_cast<const Edge*>(job.edges)),
        out_at(job.outer, &Loop::out), source_at(job.outer, &Loop::a), weights_at(job.outer, &Loop::b), along(job.along),
        across(job.across) {}

  __host__ __device__ Index cells() const { return out_at.size * across.extent; }
  __device__ Out& total(Index line, Index bin) const { return out[out_at[line] + bin * across.out]; }
  __device__ Out& total(Index cell) const { return total(cell / across.extent, cell % across.extent); }

  // Returns an element's bin, or a negative number if it is in none.
  __device__ Index bin(Index line, Index step) const {
    const In given = source[source_at[line] + step * along.a];
    if constexpr (std::is_void_v<Edge>) {
      return Index(given) < across.extent ? Index(given) : -1;
    } else {
      const auto edge = [&](Index i) { return convert<Accumulator<Edge>>(edges[i * across.a]); };
      const auto x = convert<Accumulator<Edge>>(convert<Edge>(given));
      if (!(x >= edge(0) && x <= edge(across.extent))) return -1;
      Index found = 0;
      for (Index width = across.extent; width > 1; width -= width / 2) found += x >= edge(found + width / 2) ? width / 2 : 0;
      return found;
    }
  }

  __device__ Out weight(Index line, Index step) const {
    if constexpr (std::is_void_v<Weight>) return convert<Out>(1);
    else return convert<Out>(weights[weights_at[line] + step * along.b]);
  }
};

__device__ inline Index own_position() { return Index(blockIdx.x) * block_threads + threadIdx.x; }

template <class Bins>
__global__ void __launch_bounds__(block_threads) clear_cells(const __grid_constant__ Bins bins) {
  if (own_position() < bins.cells()) bins.total(own_position()) = convert<typename Bins::Total>(0);
}

// Each block counts one tile of one line. It counts in shared memory first, if the bins fit there.
template <class Bins>
__global__ void __launch_bounds__(block_threads) count_tiles(const __grid_constant__ Bins bins) {
  using Word = unsigned long long;
  __shared__ Word table[shared_bins];
  const Index length = bins.along.extent, tiles = (length + counted_tile - 1) / counted_tile;
  const Index line = blockIdx.x / tiles, first = blockIdx.x % tiles * counted_tile;
  const int kept = bins.across.extent <= shared_bins ? bins.across.extent : 0;
  const auto add_to_output = [&](Index bin, Word amount) { atomicAdd(reinterpret_cast<Word*>(&bins.total(line, bin)), amount); };
  for (int bin = threadIdx.x; bin < kept; bin += block_threads) table[bin] = 0;
  __syncthreads();
  for (Index step = first + threadIdx.x; step < length && step < first + counted_tile; step += block_threads) {
    const Index bin = bins.bin(line, step);
    if (bin < 0) continue;
    if (kept) atomicAdd(table + bin, Word(bins.weight(line, step)));
    else add_to_output(bin, bins.weight(line, step));
  }
  __syncthreads();
  for (int bin = threadIdx.x; bin < kept; bin += block_threads)
    if (table[bin]) add_to_output(bin, table[bin]);
}

// CUB gives a segment one block, so the terms of each cell are cut into `pieces` segments where the cells are few.
template <class Bins>
struct SortedTerms {
  Bins bins;
  Index size, pieces;
  uint64* cells;  // The cell of each term. A term in no bin has the number of cells.
  typename Bins::Total *terms, *sums;
  Index* starts;  // The start of each segment, and the end of the last.

  __device__ Index start_of(uint64 cell) const {
    Index low = 0, high = size;
    while (low < high) {
      const Index middle = (low + high) / 2;
      if (cells[middle] < cell) low = middle + 1;
      else high = middle;
    }
    return low;
  }
};

template <class Bins>
__global__ void __launch_bounds__(block_threads) list_terms(const __grid_constant__ SortedTerms<Bins> work) {
  const Index position = own_position();
  if (position >= work.size) return;
  const Index line = position / work.bins.along.extent, step = position % work.bins.along.extent, bin = work.bins.bin(line, step);
  work.cells[position] = bin < 0 ? work.bins.cells() : line * work.bins.across.extent + bin;
  work.terms[position] = work.bins.weight(line, step);
}

template <class Bins>
__global__ void __launch_bounds__(block_threads) find_segments(const __grid_constant__ SortedTerms<Bins> work) {
  const Index segment = own_position(), cell = segment / work.pieces;
  if (segment > work.bins.cells() * work.pieces) return;
  const Index first = work.start_of(cell);
  work.starts[segment] = first + (work.start_of(cell + 1) - first) * (segment % work.pieces) / work.pieces;
}

template <class Bins>
__global__ void __launch_bounds__(block_threads) join_pieces(const __grid_constant__ SortedTerms<Bins> work) {
  const Index cell = own_position();
  if (cell >= work.bins.cells()) return;
  auto total = work.sums[cell * work.pieces];
  for (Index piece = 1; piece < work.pieces; ++piece) total = add(total, work.sums[cell * work.pieces + piece]);
  work.bins.total(cell) = total;
}

template <class Bins>
void sum_sorted(const Bins& bins, Index size, const Queue& queue) {
  using Out = typename Bins::Total;
  const Index pieces = std::clamp<Index>(blocks_to_fill / bins.cells(), 1, most_pieces), segments = bins.cells() * pieces;
  Buffers<uint64> cells(size, queue);
  Buffers<Out> terms(size, queue);
  const auto sums = queue.scratch<Out>(segments);
  const auto starts = queue.scratch<Index>(segments + 1);
  const auto launch = [&](auto kernel, Index threads) {
    const SortedTerms<Bins> work{bins, size, pieces, cells.Current(), terms.Current(), sums.get(), starts.get()};
    queue.launch(kernel, ceil_div(threads, block_threads), work);
  };
  launch(list_terms<Bins>, size);
  run(queue, [&](void* memory, std::size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(memory, bytes, cells, terms, size, 0, bits_for(bins.cells() + 1), queue.stream);
  });
  launch(find_segments<Bins>, segments + 1);
  run(queue, [&](void* memory, std::size_t& bytes) {
    return cub::DeviceSegmentedReduce::Reduce(memory, bytes, terms.Current(), sums.get(), segments, starts.get(), starts.get() + 1,
                                              Combine<Sum<Out>>(), Sum<Out>::identity(), queue.stream);
  });
  launch(join_pieces<Bins>, bins.cells());
}

template <class Out, class In, class Weight, class Edge>
void histogram(const Counting& job, const Queue& queue) {
  using Bins = Binned<Out, In, Weight, Edge>;
  const Index lines = job.outer.volume(), length = job.along.extent;
  if (lines == 0 || job.across.extent <= 0) return;
  const Bins bins(job);
  if (std::is_integral_v<Out> || length <= 0) queue.launch(clear_cells<Bins>, ceil_div(bins.cells(), block_threads), bins);
  if (length <= 0) return;
  if constexpr (std::is_integral_v<Out>) queue.launch(count_tiles<Bins>, lines * ceil_div(length, counted_tile), bins);
  else sum_sorted(bins, lines * length, queue);
}

}  // namespace libnodes::cuda::with_cub
