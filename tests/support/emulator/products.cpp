// The GPU's contractions against plain loops, on random shapes, strides and tiles. The argument is their number.
#include "system.h"

namespace {

#include "../../../expansions/shared/gpu/direct.cuh"
#include "../../../expansions/cuda/contract.cuh"
#include "../../../expansions/cuda/contract_large.cuh"
#include "../../../expansions/cuda/small.cuh"

namespace libnodes::cuda::contraction {

std::mt19937 generator;

int below(int count) { return generator() % count; }

struct SummingHeap : Heap {
  void run(const Direct& step, void*) override { direct(step, 1, 1, nullptr); }
};

// Memory of just the size that one tensor's strides reach.
template <class T>
struct Memory {
  std::vector<T> flat;
  Index start = 0;

  Memory(std::vector<Loop>& loops, const std::vector<Role>& roles, Tensor tensor, Index Loop::*stride) {
    std::vector<int> order(loops.size());
    std::iota(order.begin(), order.end(), 0), std::shuffle(order.begin(), order.end(), generator);
    Index next = 1, size = 1;
    for (const int i : order) {
      if (!holds(tensor, roles[i]) || (tensor != out && below(12) == 0)) continue;
      next *= 1 + (below(6) == 0);
      const Index reach = (loops[i].extent - 1) * next, is_reversed = below(6) == 0;
      loops[i].*stride = is_reversed ? -next : next, start += is_reversed * reach, size += reach, next *= loops[i].extent;
    }
    flat = Memory(size).flat;
  }

  explicit Memory(Index size) {
    for (Index i = 0; i < size; ++i)
      if constexpr (is_complex<T>) flat.push_back(T(below(7) - 3, below(7) - 3));
      else flat.push_back(T(below(7) - 3));
  }

  T* data() { return flat.data() + start; }
};

template <class T, class Stored, class Run>
void compare(const Loops& loops, const Loops& sums, Memory<T>& c, Memory<T>& x, Memory<Stored>& y, Type type, Type stored, bool conjugate, Run run) {
  const T alpha = below(2) ? 1 : -2, beta = below(2) ? 0 : 3;
  // The bias goes by the offset alone, so any strides will do that do not fall.
  const std::vector<T> bias{T(1), T(-20), T(5), T(40), T(-3), T(9)};
  Finish finish;
  if (std::is_floating_point_v<T> && c.start == 0 && below(2)) finish = {Activation::relu, c.data(), {bias.data(), type}, 1 + below(4), 3, 2};

  Memory<T> expected = c;
  Cursor at(loops, 0);
  do {
    T total = 0;
    Cursor k(sums, 0);
    do {
      T left = x.data()[at.a + k.a];
      if constexpr (is_complex<T>) left = conjugate ? std::conj(left) : left;
      total += left * T(y.data()[at.b + k.b]);
    } while (k.next());
    expected.data()[at.out] = alpha * total + beta * c.data()[at.out];
    if constexpr (std::is_floating_point_v<T>)
      if (finish.first) expected.data()[at.out] = std::max<T>(0, expected.data()[at.out] + bias[at.out / finish.run % 3 * 2]);
  } while (at.next());

  SummingHeap heap;
  heap.processors = 1 + below(3);
  emulator::is_reversed = below(2);
  run(Direct{type, alpha, beta, loops, sums, {c.data(), type}, {x.data(), type, conjugate}, {y.data(), stored}, finish},
      Queue{heap, nullptr});
  if (heap.held) emulator::fail("scratch memory was not released");
  if (c.flat != expected.flat) emulator::fail("the product is wrong");
}

// Any tile that fits must do.
template <class Value>
void run_with_some_tile(const Direct& step, const Queue& queue) {
  const Shape shape(step.loops, step.sums, sizeof(Value));
  Tile tile{};
  for (int longest = 600; tile.side == 0 || std::isinf(cycles(shape, tile, 1)); longest = std::max(1, longest * 9 / 10)) {
    tile.side = 1 << below(3), tile.threads = 64 << below(3);
    tile.on_matrix_units = step.type == Type::float64 && warp_threads == 32 && tile.side == 4;
    for (int i = 0; i < shape.count(); ++i) tile.extent[i] = std::min<Index>(shape.axes[i].extent, 1 + below(std::min<Index>(longest, 1.5 * shape.axes[i].extent)));
  }
  tile.parts = below(2) ? 1 : std::min<Index>(TileLayout(shape, tile).chunks, 1 + below(4));
  run_tiled<Value>(step, TiledPlan(Shape(tile.parts > 1 ? step.into_parts(nullptr).loops : step.loops, step.sums, sizeof(Value)), tile), queue);
}

// Any configuration that fits must do.
template <class Element>
void run_some_pipeline(const Direct& step, const Queue& queue) {
  const Gpu gpu = current_gpu(queue.device.processors);
  constexpr auto all = warp_tiles<Element>();
  for (int longest = 100;; longest = std::max(1, longest * 9 / 10)) {
    Pipeline p{};
    p.swaps = below(2), p.warp_tile = below(all.size());
    p.stages = 2 + below(most_stages - 1), p.resident = 1 + below(2);
    const WarpTile each = all[p.warp_tile];
    const Problem whole(step, p.swaps, false);
    Index size[4] = {1, 1, 1, 1}, chunks = 1;
    std::fill(p.first, p.first + 4, -1);
    for (int i = 0; i < whole.count(); ++i) {
      const auto [extent, stride, role] = whole.axes[i];
      p.tile[i] = role == batch ? 1 : 1 + below(std::min<Index>(longest, 1.5 * extent));
      if (role != batch && below(2)) p.tile[i] += p.tile[i] % 2;
      if (role != batch && (p.first[role] < 0 || below(2))) p.first[role] = i, p.tile[i] = role == term ? ceil_div(p.tile[i], 4) * 4 : p.tile[i];
      size[role] *= p.tile[i], chunks *= role == term ? ceil_div(extent, p.tile[i]) : 1;
    }
    p.warps[a] = ceil_div(size[row], each.rows), p.warps[b] = ceil_div(size[column], each.columns);
    p.parts = below(2) ? 1 : ceil_div(chunks, ceil_div(chunks, 1 + below(4)));
    const auto rounds = [&](Tensor t) { return ThreadMap(whole, p.tile, t, loader_threads).rounds; };
    if (p.warps[a] * p.warps[b] > 4 || size[term] > 4 * most_steps || std::max(rounds(a), rounds(b)) > most_rounds) continue;
    const PipelinedPlan plan(Problem(step, p.swaps, p.parts > 1 || needs_scratch<Element>(step)), p, each, gpu);
    if (plan.blocks) return run_pipelined<Element>(step, plan, queue);
  }
}

template <class Element>
void run_some_or_best_pipeline(const Direct& given, const Queue& queue) {
  const Direct step = normalised(given);
  const auto best = below(2) && has_long_sides(step) ? plan_pipeline<Element>(step, current_gpu(queue.device.processors), INFINITY) : std::nullopt;
  best ? run_pipelined<Element>(step, *best, queue) : run_some_pipeline<Element>(given, queue);
}

// The extents are often even, so that vectors are used.
template <class Element, class T>
void check_pipelined(Type type) {
  std::vector<Loop> all;
  std::vector<Role> roles{term, row, column};
  for (int more = below(4); more > 0; --more) roles.push_back(Role(below(4)));
  const int multiple = 1 << below(3);
  for (int budget = 8000, i = 0; i < int(roles.size()); budget /= all[i++].extent)
    all.push_back({ceil_div(2 + below(std::max(1, std::min(budget, below(3) ? 9 : 70))), multiple) * multiple});
  Memory<T> c(all, roles, out, &Loop::out), x(all, roles, a, &Loop::a), y(all, roles, b, &Loop::b);
  Loops loops, sums;
  for (std::size_t i = 0; i < all.size(); ++i) (roles[i] == term ? sums : loops).push(all[i]);
  compare(loops, sums, c, x, y, type, type, is_complex<T> && below(2), run_some_or_best_pipeline<Element>);
}

template <class Value, class T, class Stored = T>
void check_any_shape(Type type, Type stored) {
  std::vector<Loop> all;
  std::vector<Role> roles{term};
  for (int more = below(6); more > 0; --more) roles.push_back(Role(below(4)));
  for (int budget = 40000, i = 0; i < int(roles.size()); budget /= all[i++].extent)
    all.push_back({1 + below(std::max(1, std::min(budget, below(4) ? 14 : 600)))});
  Memory<T> c(all, roles, out, &Loop::out), x(all, roles, a, &Loop::a);
  Memory<Stored> y(all, roles, b, &Loop::b);
  Loops loops, sums;
  for (std::size_t i = 0; i < all.size(); ++i) (roles[i] == term ? sums : loops).push(all[i]);
  compare(loops, sums, c, x, y, type, stored, is_complex<T> && below(2), [](const Direct& step, const Queue& queue) {
    const int kernel = below(6);
    const bool are_doubles = step.b.type == Type::float64 && warp_threads == 32 && step.merged().sums.count <= 1;
    if (kernel == 0 && !contract<Value>(step, queue)) emulator::fail("the kernel refuses a product");
    if (kernel == 1) suits_teams<Value>(step) ? run_in_teams<Value>(step, queue) : queue.device.run(step, nullptr);
    if (kernel > 1 && are_doubles) run_in_fragments<double>(with_more_rows(step.merged()), {kernel % 2 + 1, 1 << below(4)}, queue);
    if (kernel > 1 && !are_doubles) run_with_some_tile<Value>(step, queue);
  });
}

template <class Value, class T, int m, int n, int k, int a_batch, int a_m, int a_k, int b_batch, int b_k, int b_n>
void check_small(Type type) {
  const Index count = 2 + below(300);
  Memory<T> c(count * m * n), x(a_batch ? count * a_batch : m * k), y(b_batch ? count * b_batch : k * n);
  const Loops loops{{count, m * n, a_batch, b_batch}, {m, n, a_m}, {n, 1, 0, b_n}};
  compare(loops, {{k, 0, a_k, b_k}}, c, x, y, type, type, false, [](const Direct& step, const Queue& queue) {
    const auto routine = small<Value, Sides<m, n, k, a_batch, a_m, a_k, b_batch, b_k, b_n>>;
    Direct other(step);
    other.loops.at[0].a += 1;
    if (routine(other, queue) || !routine(step, queue)) emulator::fail("the kernel mistakes its shape");
  });
}

void check_all(int count) {
  for (int seed = 0; seed < count; ++seed) {
    std::fprintf(stderr, "seed %d\n", seed), generator.seed(seed);
    switch (seed % 5) {
      case 0: check_any_shape<float, float>(Type::float32, Type::float32); break;
      case 1: check_any_shape<double, double, std::int16_t>(Type::float64, Type::int16); break;
      case 2: check_any_shape<complex128, std::complex<double>>(Type::complex128, Type::complex128); break;
      case 3: check_any_shape<double, double>(Type::float64, Type::float64); break;
      default: check_any_shape<uint32, std::int8_t>(Type::int8, Type::int8);
    }
    if (seed % 3 == 0) check_pipelined<double, double>(Type::float64);
    if (seed % 6 == 1) check_pipelined<float, float>(Type::float32);
    if (seed % 6 == 4) check_pipelined<complex128, std::complex<double>>(Type::complex128);
    if (seed % 16 > 0) continue;
    check_small<float, float, 5, 3, 9, 45, 9, 1, 27, 1, 9>(Type::float32);
    check_small<double, double, 1, 7, 6, 6, 0, 1, 0, 7, 1>(Type::float64);
    check_small<complex64, std::complex<float>, 3, 6, 5, 0, 1, 3, 30, 6, 1>(Type::complex64);
  }
}

}  // namespace libnodes::cuda::contraction
}  // namespace

int main(int, char** arguments) { libnodes::cuda::contraction::check_all(std::atoi(arguments[1])); }
