// The GPU's contraction against plain loops, on random shapes, strides and boxes. The argument is their number.
#include "system.h"

namespace {

#include "../../expansions/cuda/direct.cuh"
#include "../../expansions/kernels/contract.cuh"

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
    for (Index i = 0; i < size; ++i)
      if constexpr (is_complex<T>) flat.push_back(T(below(7) - 3, below(7) - 3));
      else flat.push_back(T(below(7) - 3));
  }

  T* data() { return flat.data() + start; }
};

template <class Value, class T, class Stored = T>
void check_one(Type type, Type stored) {
  std::vector<Loop> all;
  std::vector<Role> roles{term};
  for (int more = below(6); more > 0; --more) roles.push_back(Role(below(4)));
  for (int budget = 40000, i = 0; i < int(roles.size()); budget /= all[i++].extent)
    all.push_back({1 + below(std::max(1, std::min(budget, below(4) ? 14 : 600)))});
  Memory<T> c(all, roles, out, &Loop::out), x(all, roles, a, &Loop::a);
  Memory<Stored> y(all, roles, b, &Loop::b);
  Loops loops, sums;
  for (std::size_t i = 0; i < all.size(); ++i) (roles[i] == term ? sums : loops).push(all[i]);
  const T alpha = below(2) ? 1 : -2, beta = below(2) ? 0 : 3;
  const bool conjugate = is_complex<T> && below(2);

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
  const Direct step{type, alpha, beta, loops, sums, {c.data(), type}, {x.data(), type, conjugate}, {y.data(), stored}, finish};
  if (below(3) == 0) {
    contract<Value>(step, {heap, nullptr});
  } else {  // Any box that fits must do.
    const Shape shape(loops, sums, sizeof(Value));
    Box box{};
    do {
      box.side = 1 << below(3), box.threads = 128 << below(2);
      for (int i = 0; i < shape.count(); ++i) box.extent[i] = below(3) ? 1 + below(shape.axes[i].extent) : shape.axes[i].extent;
    } while (std::isinf(cycles(shape, box, 1)) && (below(50) || (box.extent.fill(1), false)));
    const Index chunks = Layout(shape, box).chunks;
    box.parts = below(2) ? 1 : ceil_div(chunks, ceil_div(chunks, 1 + below(4)));
    run<Value>(step, Plan(Shape(box.parts > 1 ? step.into_parts(nullptr).loops : loops, sums, sizeof(Value)), box), {heap, nullptr});
  }
  if (heap.held) emulator::fail("scratch memory was not released");
  if (c.flat != expected.flat) emulator::fail("the product is wrong");
}

void check_all(int count) {
  for (int seed = 0; seed < count; ++seed) {
    std::fprintf(stderr, "seed %d\n", seed), generator.seed(seed);
    switch (seed % 4) {
      case 0: check_one<float, float>(Type::float32, Type::float32); break;
      case 1: check_one<double, double, std::int16_t>(Type::float64, Type::int16); break;
      case 2: check_one<complex128, std::complex<double>>(Type::complex128, Type::complex128); break;
      default: check_one<uint32, std::int8_t>(Type::int8, Type::int8);
    }
  }
}

}  // namespace libnodes::cuda::contraction
}  // namespace

int main(int, char** arguments) { libnodes::cuda::contraction::check_all(std::atoi(arguments[1])); }
