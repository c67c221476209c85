// Random loop nests of contractions, and random layouts of their tensors.
#pragma once

#include <cstdio>
#include <numeric>
#include <random>
#include <vector>

using namespace libnodes;
using namespace libnodes::native;

inline std::mt19937_64 generator;
inline Index below(Index n) { return generator() % n; }

// Columns, rows, batch and sums share a budget of multiplications. A stride of 1 marks the tensors that have the loop.
inline std::vector<Loop> random_loops(double budget) {
  const Loop kinds[] = {{1, 1, 0, 1}, {1, 1, 1, 0}, {1, 1, 1, 1}, {1, 0, 1, 1}};
  std::vector<Loop> loops;
  std::vector<double> shares;
  for (int kind = 0; kind < 4; ++kind)
    for (Index count = kind == 2 ? below(5) / 2 : (kind == 3) + below(7 - 2 * (kind == 3)) / 2 + (kind < 2 && below(2)); count > 0; --count)
      loops.push_back(kinds[kind]), shares.push_back(std::pow(1 + below(10), 1.5));
  for (std::size_t i = 0; i < loops.size(); ++i) {
    loops[i].extent = std::pow(budget, shares[i] / std::accumulate(shares.begin(), shares.end(), 0.)) + below(3);
    if (loops[i].extent > 10 && below(3) == 0) loops[i].extent = round_up(loops[i].extent, 16);
  }
  return loops;
}

// Gives the loops that are marked in `stride` a random order in memory, at times with gaps or backwards. It has exactly
// its own memory, so that AddressSanitizer sees any access beyond it.
template <class Element>
struct Tensor {
  std::vector<Element> memory;
  Index origin = 0;

  template <class Draw>
  Tensor(std::vector<Loop>& loops, Stride stride, Draw draw) {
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
    for (Element& x : memory) x = draw();
  }

  Element* data() { return memory.data() + origin; }
};

// At times one operand, or both, broadcasts along a loop.
inline void broadcast_some(std::vector<Loop>& loops) {
  if (below(10) == 0) loops[below(loops.size())].*(below(2) ? &Loop::a : &Loop::b) = 0;
  if (Loop& loop = loops[below(loops.size())]; below(40) == 0) loop.a = loop.b = 0;
}

inline void report(int seed, const std::vector<Loop>& loops) {
  std::printf("seed %d differs:", seed);
  for (const Loop& x : loops) std::printf(" {%ld, %ld, %ld, %ld}", x.extent, x.out, x.a, x.b);
  std::printf("\n");
}

// The arguments are the first seed and the number of seeds.
inline int count_faults(char** arguments, bool (*agrees)(int seed)) {
  int faults = 0;
  for (int seed = std::atoi(arguments[1]), last = seed + std::atoi(arguments[2]); seed < last && faults < 10; ++seed)
    generator.seed(seed), faults += !agrees(seed);
  return faults;
}
