// The GPU's contractions against plain loops, on random shapes, strides and boxes. The argument is their number.
#include "system.h"

namespace {

#include "../../../expansions/shared/gpu/direct.cuh"
#include "../../../expansions/cuda/contract.cuh"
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

// Any box that fits must do.
template <class Value>
void run_in_some_box(const Direct& step, const Queue& queue) {
  const Shape shape(step.loops, step.sums, sizeof(Value));
  Box box{};
  for (int longest = 600; box.side == 0 || std::isinf(cycles(shape, box, 1)); longest = std::max(1, longest * 9 / 10)) {
    box.side = 1 << below(3), box.threads = 64 << below(3);
    box.by_warps = step.type == Type::float64 && warp_threads == 32 && box.side == 4;
    for (int i = 0; i < shape.count(); ++i) box.extent[i] = std::min<Index>(shape.axes[i].extent, 1 + below(std::min<Index>(longest, 1.5 * shape.axes[i].extent)));
  }
  box.parts = below(2) ? 1 : std::min<Index>(Layout(shape, box).chunks, 1 + below(4));
  run_in_boxes<Value>(step, Plan(Shape(box.parts > 1 ? step.into_parts(nullptr).loops : step.loops, step.sums, sizeof(Value)), box), queue);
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
    const int way = below(6);
    const bool are_doubles = step.b.type == Type::float64 && warp_threads == 32 && step.merged().sums.count <= 1;
    if (way == 0 && !contract<Value>(step, queue)) emulator::fail("the kernel refuses a product");
    if (way == 1) suits_teams<Value>(step) ? run_in_teams<Value>(step, queue) : queue.device.run(step, nullptr);
    if (way > 1 && are_doubles) run_in_fragments<double>(upright(step.merged()), {way % 2 + 1, 1 << below(4)}, queue);
    if (way > 1 && !are_doubles) run_in_some_box<Value>(step, queue);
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
    if (seed % 16 > 0) continue;
    check_small<float, float, 5, 3, 9, 45, 9, 1, 27, 1, 9>(Type::float32);
    check_small<double, double, 1, 7, 6, 6, 0, 1, 0, 7, 1>(Type::float64);
    check_small<complex64, std::complex<float>, 3, 6, 5, 0, 1, 3, 30, 6, 1>(Type::complex64);
  }
}

}  // namespace libnodes::cuda::contraction
}  // namespace

int main(int, char** arguments) { libnodes::cuda::contraction::check_all(std::atoi(arguments[1])); }
