// Random contractions through the native kernels, against plain loops. Usage: PROGRAM FIRST_SEED COUNT, built with -DNUMBER=type.
// Each operand has exactly its own memory, so that AddressSanitizer sees any access beyond it.
#include <cstdio>
#include <numeric>
#include <random>
#include <vector>

#include "contraction/library.h"

using namespace libnodes;
using namespace libnodes::native;
using Type = NUMBER;

std::mt19937_64 generator;
Index below(Index n) { return generator() % n; }

template <class T = Type>
T number() {
  if constexpr (is_complex<T>) return T(below(5) - 2, below(5) - 2);
  else return T(below(5) - 2);
}

// Gives the loops that are marked in `stride` a random order in memory, at times with gaps or backwards.
struct Tensor {
  std::vector<Type> memory;
  Index origin = 0;

  Tensor(std::vector<Loop>& loops, Stride stride) {
    std::vector<Loop*> axes;
    for (Loop& loop : loops)
      if (loop.*stride) axes.push_back(&loop);
    if (below(3)) std::shuffle(axes.begin(), axes.end(), generator);
    const bool is_odd = below(5) == 0;
    Index size = is_odd && below(2) ? 2 : 1;
    for (Loop* axis : axes) {
      axis->*stride = is_odd && below(3) == 0 ? -size : size;
      if (axis->*stride < 0) origin += size * (axis->extent - 1);
      size = size * axis->extent + (is_odd ? below(3) : 0);
    }
    memory.resize(size);
    for (Type& x : memory) x = number();
  }

  Operand<Type> operand(bool may_conjugate) {
    Operand<Type> made = plain(memory.data() + origin);
    made.read = [](Type* to, const void* from, Index at, Index stride, Index count) {
      for (Index i = 0; i < count; ++i) to[i] = static_cast<const Type*>(from)[at + i * stride];
    };
    made.is_plain = below(20), made.conjugate = is_complex<Type> && may_conjugate && below(4) == 0;
    return made;
  }
};

bool agrees(int seed) {
  generator.seed(seed);
  // Columns, rows, batch and sums share a budget of multiplications.
  const Loop kinds[] = {{1, 1, 0, 1}, {1, 1, 1, 0}, {1, 1, 1, 1}, {1, 0, 1, 1}};
  const double budget = std::pow(10, 2 + below(46) / 10.);
  std::vector<Loop> loops;
  std::vector<double> shares;
  for (int kind = 0; kind < 4; ++kind)
    for (Index count = kind == 2 ? below(5) / 2 : (kind == 3) + below(7 - 2 * (kind == 3)) / 2 + (kind < 2 && below(2)); count > 0; --count)
      loops.push_back(kinds[kind]), shares.push_back(std::pow(1 + below(10), 1.5));
  for (std::size_t i = 0; i < loops.size(); ++i) {
    loops[i].extent = std::pow(budget, shares[i] / std::accumulate(shares.begin(), shares.end(), 0.)) + below(3);
    if (loops[i].extent > 10 && below(3) == 0) loops[i].extent = round_up(loops[i].extent, 16);
  }
  Tensor c(loops, &Loop::out), a(loops, &Loop::a), b(loops, &Loop::b);
  if (below(10) == 0) loops[below(loops.size())].*(below(2) ? &Loop::a : &Loop::b) = 0;  // It broadcasts.
  if (below(40) == 0) { Loop& loop = loops[below(loops.size())]; loop.a = loop.b = 0; }
  Request<Type> r{below(2) ? Type(1) : number(), below(2) ? Type(0) : number(), c.operand(false), a.operand(true), b.operand(true), {}, {}};
  for (const Loop& loop : loops) (loop.out ? r.loops : r.sums).push(loop);

  // An epilogue that shows if an element gets it twice, too early or never.
  const auto mark = [](Type& x) { x = Type(2) * x + Type(1); };
  const auto range = [&](Index first, Index end) { std::for_each(&c.memory[c.origin + first], &c.memory[c.origin + end - 1] + 1, mark); };
  const Finish finish(range);
  if (seed % 3 == 0) r.finish = &finish;

  std::vector<Type> expected = c.memory;
  const Input<Type> x{a.memory.data() + a.origin, r.a.conjugate}, y{b.memory.data() + b.origin, r.b.conjugate};
  Cursor at(r.loops, 0), step(r.sums, 0);
  do {
    Type total = 0;
    do total += host::times(host::load<Type>(x, at.a + step.a), host::load<Type>(y, at.b + step.b));
    while (step.next());
    host::update(expected[c.origin + at.out], r.alpha, total, r.beta);
    if (r.finish) mark(expected[c.origin + at.out]);
    if (r.beta == Type(0)) std::memset(static_cast<void*>(&c.memory[c.origin + at.out]), 0xff, sizeof(Type));  // NaN
  } while (at.next());

  omp_set_num_threads(seed % 4 ? 1 : 2 + below(15));
  contract(r);
  if (c.memory == expected) return true;
  std::printf("seed %d differs:", seed);
  for (const Loop& x : loops) std::printf(" {%ld, %ld, %ld, %ld}", x.extent, x.out, x.a, x.b);
  std::printf("\n");
  return false;
}

int main(int, char** arguments) {
  int faults = 0;
  for (int seed = std::atoi(arguments[1]), last = seed + std::atoi(arguments[2]); seed < last && faults < 10; ++seed) faults += !agrees(seed);
  return faults > 0;
}
