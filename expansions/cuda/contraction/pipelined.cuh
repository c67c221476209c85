// The pipelined kernel runs large contractions on the matrix units. Some warps of a block only copy: they keep several
// chunks of the inputs in flight into shared memory. The other warps multiply, and store their results straight from
// registers. A block takes many tiles in turn, and the copies run ahead from one tile into the next.
#pragma once

#include "matrix_units.cuh"
#include "pipelined_plan.h"

namespace libnodes::cuda::contraction {

template <class Element>
struct PipelinedWork {
  void* out;
  const Element* inputs[2];
  bool conjugate[2];
  bool is_scaled;  // Whether alpha or beta changes the sums.
  bool is_wide;    // Whether the results of half types are stored as floats.
  Widened<Element> alpha, beta;
  Index outputs;
  PipelinedPlan plan;
};

// One part of one tile's sum.
struct Item {
  int part, first, end;  // It has the chunks from `first` to `end`.
  int tile;

  __device__ Item(const PipelinedPlan& plan, int number)
      : part(plan.tiles.quotient(number)), first(part * plan.chunks_of_a_part),
        end(lesser(first + plan.chunks_of_a_part, plan.chunks)), tile(number - part * plan.tiles.value) {}
};

__device__ inline bool is_within(unsigned limits, unsigned index, unsigned guards) { return (~(limits - index) & guards) == 0; }

// Starts this thread's copies of one input's chunk. Elements beyond the edge of the tensor become zeros, and so add
// nothing.
template <int bytes, class Element>
__device__ void copy_chunk(const ChunkCopy& copy, unsigned index, unsigned overhang, char* to, const Element* from) {
  const CachePolicy policy = cache_policy(copy.streams);
  const unsigned in_tile = copy.limits - index, in_tensor = in_tile - overhang;
#pragma unroll 1
  for (int first = 0; first < copy.round_count; first += copy.unrolled)
#pragma unroll
    for (int i = 0; i < copy.unrolled; ++i) {
      const Position at = copy.rounds[first + i];
      copy_or_clear<bytes>(to + at.slot, from + at.offset, is_within(in_tile, at.index, copy.guards), is_within(in_tensor, at.index, copy.guards), policy);
    }
}

// Waits until at most the latest `pending` chunks are still in flight.
__device__ inline void await_copies(int pending) {
  static_assert(most_stages == 3);
  pending ? __pipeline_wait_prior(1) : __pipeline_wait_prior(0);
}

// The loop of the loader warps. They meet the multiplying warps at one barrier for each chunk, which tells the loaders
// that the previous chunk has been used, and the multiplying warps that this chunk has arrived.
template <class Element>
__device__ void load_chunks(const PipelinedWork<Element>& work) {
  const PipelinedPlan& plan = work.plan;
  const Offsets<int> first[] = {plan.copies[0].threads[threadIdx.x], plan.copies[1].threads[threadIdx.x]};
  int started = 0, stage = 0;  // The count stops at the number of stages.
  await_earlier_kernels();
  for (int number = blockIdx.x; number < plan.items; number += gridDim.x) {
    const Item item(plan, number);
    const Origin tile = plan.grid.tile(item.tile);
    for (int chunk = item.first; chunk < item.end; ++chunk) {
      const Origin origin = plan.grid.chunk(tile, chunk);
      if (started >= plan.stages - 1) await_copies(plan.stages - 2), meet_at_barrier();
#pragma unroll
      for (int input = a; input <= b; ++input) {
        const ChunkCopy& copy = plan.copies[input - a];
        if (threadIdx.x >= copy.thread_count || (copy.stays && started == plan.stages)) continue;
        const Offsets<int> own = first[input - a];
        char* const to = reinterpret_cast<char*>(shared_memory) + (stage * plan.stage_bytes + own.out * int(sizeof(Element)));
        const Element* const from = kept(work.inputs[input - a] + origin.offset[input] + own.a);
        if (sizeof(Element) == 16 || copy.bytes == 16) copy_chunk<16>(copy, own.b, origin.overhang[input], to, from);
        else if (sizeof(Element) == 8 || copy.bytes == 8) copy_chunk<8>(copy, own.b, origin.overhang[input], to, from);
        else copy_chunk<4>(copy, own.b, origin.overhang[input], to, from);
      }
      __pipeline_commit();
      started += started < plan.stages, stage = stage + 1 == plan.stages ? 0 : stage + 1;
    }
  }
#pragma unroll 1
  for (int left = lesser(started, plan.stages - 1); left > 0; --left) await_copies(left - 1), meet_at_barrier();
  meet_at_barrier();
}

// A warp that multiplies. A lane holds every eighth row, and two of every eight columns.
template <class Element, int warp_rows, int warp_columns>
class Multiplier {
 public:
  // Tabulates the positions of the tile's rows and columns, and waits for the first chunk.
  __device__ Multiplier(const PipelinedWork<Element>& work, int warp) : work(work), plan(work.plan) {
    const int lane = threadIdx.x % 32, across = plan.warps_down.quotient(warp);
    Position* const lines = reinterpret_cast<Position*>(reinterpret_cast<char*>(shared_memory) + plan.stages * plan.stage_bytes);
#pragma unroll 1
    for (int i = 32 * warp + lane; i < plan.capacity[a] + plan.capacity[b]; i += plan.threads - loader_threads) {
      const int input = i < plan.capacity[a] ? a : b, index = input == a ? i : i - plan.capacity[a];
      const auto at = plan.sides[input - a][index];
      lines[i] = {plan.start[input] + at.out, at.a, index < plan.size[input] ? unsigned(at.b) : beyond_tile};
    }
    await_earlier_kernels();
    meet_at_barrier();
    const Position* const first_column = lines + plan.capacity[a] + across * warp_columns;
    row_lines = lines + (warp - across * plan.warps_down.value) * warp_rows + lane / 4, column_lines = first_column + lane % 4 * 2;
#pragma unroll
    for (int i = 0; i < rows; ++i) left[i] = row_lines[8 * i].slot + lane % 4 * plan.lane_term[a];
#pragma unroll
    for (int j = 0; j < columns; ++j) right[j] = first_column[8 * j + lane / 4].slot + lane % 4 * plan.lane_term[b];
  }

  // A step's factors are read while the previous step is multiplied, also across the barrier between two chunks.
  __device__ void run() {
    int stage = 0;
    const auto next_stage = [&] { stage = stage + 1 == plan.stages ? 0 : stage + 1; };
    for (int number = blockIdx.x; number < plan.items; number += gridDim.x) {
      const Item item(plan, number);
      Sum sums[rows][columns][2] = {};
      Factors now = read(stage, 0);
#pragma unroll 2
      for (int step = 0, to_go = (item.end - item.first) * plan.steps; to_go > 1; --to_go) {
        if (++step == plan.steps) step = 0, next_stage(), meet_at_barrier();
        const Factors next = read(stage, step);
        add_products(now, sums);
        now = next;
      }
      add_products(now, sums);
      store(item, sums);
      next_stage(), meet_at_barrier();
    }
  }

 private:
  using Sum = Widened<Element>;
  static constexpr int rows = warp_rows / 8, columns = warp_columns / 8;

  // A vector is aligned to its whole size, so it moves in one access. A `Complex` is aligned only as its parts are.
  template <class T, int count>
  struct alignas(lesser<int>(count * sizeof(T), widest_access)) Vector {
    T at[count];
  };

  struct Factors {
    Vector<Element, 1> x[rows], y[columns];
  };

  const PipelinedWork<Element>& work;
  const PipelinedPlan& plan;
  const Position *row_lines, *column_lines;
  int left[rows], right[columns];  // The places of this lane's factors in a stage, in bytes.

  __device__ Factors read(int stage, int step) const {
    const char* const start = reinterpret_cast<const char*>(shared_memory) + stage * plan.stage_bytes;
    Factors found;
#pragma unroll
    for (int i = 0; i < rows; ++i) found.x[i] = *reinterpret_cast<const Vector<Element, 1>*>(start + plan.step[step][0] + left[i]);
#pragma unroll
    for (int j = 0; j < columns; ++j) found.y[j] = *reinterpret_cast<const Vector<Element, 1>*>(start + plan.step[step][1] + right[j]);
    return found;
  }

  __device__ Sum widened(Vector<Element, 1> factor, Tensor input) const {
    Sum x = convert<Sum>(factor.at[0]);
    if constexpr (has_parts<Element>) x.im = work.conjugate[input - a] ? -x.im : x.im;
    return x;
  }

  __device__ void add_products(const Factors& factors, Sum (&sums)[rows][columns][2]) const {
#pragma unroll
    for (int i = 0; i < rows; i += 2) {
      const Sum x[] = {widened(factors.x[i], a), widened(factors.x[i + 1], a)};
#pragma unroll
      for (int j = 0; j < columns; ++j) multiply_in_warp(x, widened(factors.y[j], b), sums[i][j], sums[i + 1][j]);
    }
  }

  __device__ void store(const Item& item, Sum (&sums)[rows][columns][2]) const {
    const Origin origin = plan.grid.tile(item.tile);
    const Index start = origin.offset[out] + item.part * work.outputs;
    const auto is_inside = [&](const Position& line) { return is_within(plan.limits - origin.overhang[out], line.index, plan.guards); };
    int offset[rows];
    bool has_row[rows];
#pragma unroll
    for (int i = 0; i < rows; ++i) offset[i] = row_lines[8 * i].offset, has_row[i] = is_inside(row_lines[8 * i]);
    // Calls `visit(i, offset)` for the rows of this lane's j-th column that lie inside the output.
    const auto for_rows = [&](int j, auto visit) {
      const Position line = column_lines[j / 2 * 8 + j % 2];
      const bool has_column = is_inside(line);
#pragma unroll
      for (int i = 0; i < rows; ++i)
        if (has_column & has_row[i]) visit(i, offset[i] + line.offset);
    };
    if constexpr (is_half<Element>)
      if (work.is_wide) return put(kept(static_cast<float*>(work.out) + start), sums, for_rows);
    Element* const to = kept(static_cast<Element*>(work.out) + start);
    // Scale all sums before storing any, so that no load of the old output has to wait for a store.
    if (work.is_scaled)
#pragma unroll
      for (int j = 0; j < 2 * columns; ++j)
        for_rows(j, [&](int i, int at) {
          Sum& sum = sums[i][j / 2][j % 2];
          sum = times(work.alpha, sum);
          if (!equals(work.beta, 0)) sum = add(sum, times(work.beta, convert<Sum>(to[at])));
        });
    put(to, sums, for_rows);
  }

  template <class T, class ForRows>
  __device__ void put(T* to, const Sum (&sums)[rows][columns][2], ForRows for_rows) const {
    if (sizeof(T) < widest_access && plan.stores_pairs) {
#pragma unroll
      for (int j = 0; j < columns; ++j)
        for_rows(2 * j, [&](int i, int at) { *reinterpret_cast<Vector<T, 2>*>(to + at) = {{convert<T>(sums[i][j][0]), convert<T>(sums[i][j][1])}}; });
    } else {
#pragma unroll
      for (int j = 0; j < 2 * columns; ++j)
        for_rows(j, [&](int i, int at) { *reinterpret_cast<Vector<T, 1>*>(to + at) = {{convert<T>(sums[i][j / 2][j % 2])}}; });
    }
  }

  __device__ static bool equals(Sum x, int number) {
    if constexpr (has_parts<Sum>) return x.re == number && x.im == 0;
    else return x == number;
  }

  // A complex factor of 1 is skipped, since the multiplication would turn an infinite part into NaN.
  __device__ static Sum times(Sum factor, Sum x) { return has_parts<Sum> && equals(factor, 1) ? x : multiply(factor, x); }
};

template <class Element, int warp_rows, int warp_columns>
__global__ void __launch_bounds__(32 * WarpTile{warp_rows, warp_columns}.resident(sizeof(Widened<Element>)), 1)
    contract_pipelined(const __grid_constant__ PipelinedWork<Element> work) {
  if (const int warp = own_warp() - loader_warps; warp < 0) load_chunks(work);
  else Multiplier<Element, warp_rows, warp_columns>(work, warp).run();
}

// The warp tiles that are compiled for a type.
template <class Element>
constexpr auto warp_tiles() {
  if constexpr (std::is_same_v<Element, double>) return std::array<WarpTile, 3>{{{48, 24}, {32, 48}, {16, 24}}};
  else if constexpr (is_half<Element>) return std::array<WarpTile, 2>{{{32, 24}, {64, 48}}};
  else return std::array<WarpTile, 1>{{{has_parts<Element> ? 16 : 32, 24}}};
}

template <class Element, std::size_t... number>
auto pipelined_kernel(int warp_tile, std::index_sequence<number...>) {
  static constexpr auto all = warp_tiles<Element>();
  return std::array{contract_pipelined<Element, all[number].rows, all[number].columns>...}[warp_tile];
}

template <class Element>
Type type_of_element() {
  if constexpr (is_half<Element>) return std::is_same_v<Element, float16> ? Type::float16 : Type::bfloat16;
  else if constexpr (has_parts<Element>) return sizeof(Element) == 8 ? Type::complex64 : Type::complex128;
  else return sizeof(Element) == 4 ? Type::float32 : Type::float64;
}

// The step has no epilogue. Its output has the type of its inputs, or else it is scratch memory.
template <class Element>
void launch_pipelined(const Direct& given, const PipelinedPlan& plan, const Queue& queue) {
  using Sum = Widened<Element>;
  const Direct step = plan.swaps ? swapped(given) : given;
  const auto widened = [](const Scalar& x) { return convert<Sum>(complex128{x.number.real(), x.number.imag()}); };
  const PipelinedWork<Element> work{const_cast<void*>(step.out.data), {static_cast<const Element*>(step.a.data), static_cast<const Element*>(step.b.data)},
                                    {step.a.conjugate, step.b.conjugate}, !step.is_plain(), step.out.type != step.a.type,
                                    widened(step.alpha), widened(step.beta), step.loops.volume(), plan};
  const auto kernel = pipelined_kernel<Element>(plan.warp_tile, std::make_index_sequence<warp_tiles<Element>().size()>());
  allow_all_shared_memory(kernel, plan.gpu);
  queue.launch<Start::early>(kernel, plan.blocks, work, plan.threads, plan.shared_bytes);
}

}  // namespace libnodes::cuda::contraction
