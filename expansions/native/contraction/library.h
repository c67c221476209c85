// The entry point of the contraction library. It gives each thread an independent part, so that no thread waits for
// another.
#pragma once

#include "host_engine.h"
//
#include "converting.h"

namespace libnodes::native {

// What Cuts needs to know about a kernel.
struct KernelTraits {
  double products_per_cycle;
  Index itemsize;            // The bytes of an element of a or b.
  Index tile_height;         // A range of rows should be a multiple of this.
  Index shortest_dense = 1;  // A loop along b's memory is not cut into shorter ranges.
};

// Divides a contraction among threads, by choosing into how many ranges (`ways`) to cut each loop. Each prime factor of
// the number of threads goes to the loop where it gives the least estimated time. The summed loops are numbered first;
// cutting one of them makes partial sums.
template <class T>
class Cuts {
  // The least work that is worth a thread. It is about the time to start the threads, or to signal those of a running
  // team.
  const double least_cycles = Team::current ? 2000 : 16000;
  static constexpr Index most_partial_bytes = 2 << 20;

 public:
  Cuts(const Request<T>& r, KernelTraits kernel) : kernel(kernel), whole(joined(r.sums, r.loops)), summed(r.sums.count) {
    std::fill_n(ways, whole.count, 1);
    Index wanted = std::min<double>(threads(), threads() > 1 ? cycles() / least_cycles : 1);
    for (Index factor = wanted; factor > 1; --factor)
      while (wanted % factor == 0 && is_prime(factor)) cut(factor), wanted /= factor;
  }

  Index count = 1, partial_sums = 1;

  // Sets `loops` and `sums` to one part of the work, and returns the offsets at which that part starts.
  Loop narrow(Index part, Loops& loops, Loops& sums, const Loops& kept) const {
    Loop origin;
    loops.count = sums.count = 0;
    for (int i = 0; i < whole.count; part /= ways[i++]) {
      Loop loop = i < summed ? whole.at[i] : kept.at[i - summed];
      const Index start = edge(i, part % ways[i]);
      origin.out += start * loop.out, origin.a += start * loop.a, origin.b += start * loop.b;
      loop.extent = edge(i, part % ways[i] + 1) - start;
      (i < summed ? sums : loops).push(loop);
    }
    return origin;
  }

 private:
  const KernelTraits kernel;
  const Loops whole;
  const int summed;
  Index ways[Loops::most];

  static bool is_prime(Index n) {
    for (Index d = 2; d * d <= n; ++d)
      if (n % d == 0) return false;
    return true;
  }

  Index grain(int i) const {
    const Loop& x = whole.at[i];
    const Index wanted = x.out == 1 || x.a == 1 || x.b == 1 ? line_bytes / kernel.itemsize : kernel.tile_height;
    return x.extent >= 8 * wanted * ways[i] || x.extent % (wanted * ways[i]) == 0 ? wanted : 1;
  }

  Index most_ways(int i) const { return std::max<Index>(1, whole.at[i].extent / (whole.at[i].b == 1 ? kernel.shortest_dense : 1)); }

  Index edge(int i, Index range) const {
    return std::min(whole.at[i].extent, ceil_div(whole.at[i].extent, grain(i)) * range / ways[i] * grain(i));
  }

  // Estimates the time of the largest part from its arithmetic and its memory traffic. Short runs cause more traffic.
  double cycles() const {
    Loops part = whole;
    double total = 1 / kernel.products_per_cycle, results = 1;
    for (int i = 0; i < whole.count; ++i) total *= part.at[i].extent = ceil_div(whole.at[i].extent, ways[i]);
    for (const Stride stride : {&Loop::out, &Loop::a, &Loop::b}) {
      double run = 1e9;
      for (int i = 0; i < whole.count; ++i)
        if (ways[i] > 1 && whole.at[i].*stride) run = std::min<double>(run, part.at[i].extent * std::abs(whole.at[i].*stride) * kernel.itemsize);
      total += reach(part, stride) * kernel.itemsize / 12. * (1 + 256 / run);
    }
    for (int i = 0; i < summed; ++i) results *= ways[i];
    if (results == 1) return total;
    const double bytes = reach(part, &Loop::out) * sizeof(T);
    return bytes > most_partial_bytes ? INFINITY : total + least_cycles / 4 + bytes / 3;
  }

  void cut(Index factor) {
    int best = -1;
    double least = INFINITY;
    for (int i = 0; i < whole.count; ++i) {
      const Index before = std::exchange(ways[i], std::min(most_ways(i), ways[i] * factor));
      if (const double time = cycles(); ways[i] > before && time < least) least = time, best = i;
      ways[i] = before;
    }
    if (best < 0) return;
    const Index before = std::exchange(ways[best], std::min(most_ways(best), ways[best] * factor));
    count = count / before * ways[best];
    if (best < summed) partial_sums = partial_sums / before * ways[best];
  }
};

template <class T>
void contract_part(const Request<T>& r, Loop at) {
  if (!(r.c.is_plain && r.a.is_plain && r.b.is_plain)) return Converting<T>(r).run(at);
  const auto input = [](const Operand<T>& x, Index at) { return Input<T>{static_cast<const T*>(x.data) + at, x.conjugate}; };
  multiply(Product<T>(r.alpha, r.beta, static_cast<T*>(r.c.data) + at.out, input(r.a, at.a), input(r.b, at.b), r.loops, r.sums),
           {r.finish, at.out});
}

// Describes an array of T as the output of a request.
template <class T>
Operand<T> plain(T* data) {
  const auto write = [](void* to, Index at, Index stride, const T* from, Index count) {
    for (Index i = 0; i < count; ++i) static_cast<T*>(to)[at + i * stride] = from[i];
  };
  return {data, true, false, nullptr, write};
}

// Calls run_part(request, origin) for each thread's part.
template <class T>
void share_parts(const Request<T>& r, KernelTraits kernel, void (*run_part)(const Request<T>&, Loop)) {
  const Cuts<T> cuts(r, kernel);
  if (cuts.count == 1) return run_part(r, {});
  // Threads that share a sum each have a dense copy of the result.
  const Index results = r.loops.volume(), size = round_up(results, 2 * line_bytes);
  std::unique_ptr<T, host::Free> copies(cuts.partial_sums > 1 ? static_cast<T*>(host::allocate(size * cuts.partial_sums, sizeof(T))) : nullptr);
  Loops kept = r.loops;
  const Staged<T> result(r.c, kept, &Loop::out, copies.get());
  share(cuts.count, true, [&](Index part, Index last) {
    for (Request<T> mine = r; part < last; ++part) {
      if (copies) mine.alpha = 1, mine.beta = 0, mine.finish = nullptr, mine.c = plain(copies.get() + part % cuts.partial_sums * size);
      run_part(mine, cuts.narrow(part, mine.loops, mine.sums, copies ? kept : r.loops));
    }
  });
  if (!copies) return;
  share(results, results * cuts.partial_sums >= host::parallel_elements, [&](Index first, Index last) {
    for (T *total = copies.get(), *other = total + size; other < total + size * cuts.partial_sums; other += size)
      for (Index i = first; i < last; ++i) total[i] += other[i];
  });
  result.update(0, r.alpha, r.beta);
  Finisher{r.finish}(0, r.loops);
}

template <class T>
void contract(const Request<T>& r) {
  share_parts(r, {2.0 * lanes<T> / parts<T>, sizeof(T), tile_height}, contract_part<T>);
}

}  // namespace libnodes::native

#define LIBNODES_EXPORT_CONTRACT(T)                                                                                  \
  extern "C" __attribute__((visibility("default"))) bool libnodes_contract(const libnodes::native::Request<T>& r) { \
    libnodes::Team::current = r.team;                                                                                \
    return libnodes::native::contract(r), true;                                                                      \
  }
