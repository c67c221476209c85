// Run-time support for the loop nests of Fused nodes: accumulators, buffers and parallel loops.
#pragma once

#include <memory>

#include "../traversals/reducers.h"

// Inlines a lambda, so that its arrays can stay in registers.
#define LIBNODES_INLINED __attribute__((always_inline))

#pragma GCC visibility push(hidden)
namespace libnodes::native::fused {

LIBNODES_INLINE Index least(Index a, Index b) { return a < b ? a : b; }
LIBNODES_INLINE Index at_least_zero(Index extent) { return extent > 0 ? extent : 0; }

// Calls body for each lane of a tile, in a vectorised loop. The pragma overrules the compiler's cost model, which gives
// up on strided operands.
template <class Body>
LIBNODES_INLINE void in_lanes(Index count, Body body) {
#pragma omp simd
  for (Index lane = 0; lane < count; ++lane) body(lane);
}

template <class Body>
LIBNODES_INLINE void in_order(Index count, Body body) {
  for (Index lane = 0; lane < count; ++lane) body(lane);
}

// Prefetches part `part` of `parts` of the `count` elements after a tile. An address past the array does no harm.
template <class T>
LIBNODES_INLINE void fetch_after(const T* tile, Index count, Index part, Index parts) {
  const Index bytes = count * sizeof(T);
  const auto next = reinterpret_cast<std::uintptr_t>(tile) + bytes;
  for (Index at = bytes * part / parts; at < bytes * (part + 1) / parts; at += 64) __builtin_prefetch(reinterpret_cast<const void*>(next + at));
}

template <class T>
std::unique_ptr<T, host::Free> allocate(Index count) {
  return std::unique_ptr<T, host::Free>(static_cast<T*>(host::allocate(count, sizeof(T))));
}

enum class Strategy {
  plain,   // Terms are accumulated directly into the result.
  blocks,  // Terms are accumulated into partial sums, which are regularly added to more exact totals.
  along,   // Runs of terms are folded into the totals.
};

template <class Reducer>
__attribute__((noinline)) void fold_run(typename Reducer::Total& total, const typename Reducer::Term* terms, Index count, Index position) {
  constexpr Index longest = fold_length<typename Reducer::Term>;
  for (Index done = 0; done < count; done += longest) Reducer::along(total, terms + done, least(longest, count - done), position + done);
}

// A view of `size` reductions in progress. It does not own its arrays, and the strategy decides which of them exist.
template <class Reducer, class Via, Strategy strategy>
struct Accumulator {
  using Term = typename Reducer::Term;
  using Total = typename Reducer::Total;
  using Op = typename Reducer::Operator;
  static constexpr bool has_partials = strategy != Strategy::along, has_totals = strategy != Strategy::plain;
  static constexpr bool has_positions = has_partials && Reducer::has_positions;

  Term* partial;
  Index* position;
  Total* total;
  Index size;

  LIBNODES_INLINE void start() const {
    for (Index i = 0; i < size; ++i) start(i);
  }

  template <Index count>
  LIBNODES_INLINE void start_unrolled() const {
    unrolled<count>([&](Index i) LIBNODES_INLINED { start(i); });
  }

  static LIBNODES_INLINE Term term(auto value) { return through<Term, Via>(value); }

  LIBNODES_INLINE void take(Index i, auto value, Index at) const { combine(i, term(value), at); }

  // Adds a term to a scan. A scan starts with its first term, since the identity would lose the sign of a zero, or turn
  // a complex infinity into NaN.
  LIBNODES_INLINE void extend(Index i, auto value, Index at) const {
    if (at == 0) partial[i] = term(value);
    else take(i, value, at);
  }

  LIBNODES_INLINE void fold(Index i, const Term* terms, Index count, Index at) const { fold_run<Reducer>(total[i], terms, count, at); }

  LIBNODES_INLINE void flush(Index i) const {
    total[i] = Reducer::merge(total[i], Total(partial[i]));
    partial[i] = Op::template identity<Term>();
  }

  LIBNODES_INLINE auto result(Index i) const {
    if constexpr (has_totals) return value_of(total[i]);
    else if constexpr (has_positions) return position[i];
    else return partial[i];
  }

  // Merges in an accumulator that holds later terms.
  void merge(const Accumulator& later) const {
    for (Index i = 0; i < size; ++i)
      if constexpr (has_totals) total[i] = Reducer::merge(total[i], later.total[i]);
      else combine(i, later.partial[i], has_positions ? later.position[i] : 0);
  }

 private:
  LIBNODES_INLINE void start(Index i) const {
    if constexpr (has_partials) partial[i] = Op::template identity<Term>();
    if constexpr (has_positions) position[i] = 0;
    if constexpr (has_totals) total[i] = Reducer::start();
  }

  LIBNODES_INLINE void combine(Index i, Term next, Index at) const {
    const Term held = partial[i];
    if constexpr (std::is_floating_point_v<Term> && (std::is_same_v<Op, Max> || std::is_same_v<Op, Min>)) {
      // Avoid `stays` here: GCC merges the conditions of a chain of them, and then cannot vectorise it.
      const Term extreme = (std::is_same_v<Op, Max> ? next > held : next < held) ? next : held;
      const Term kept = next != next ? next : extreme;
      partial[i] = kept;
      if constexpr (has_positions) {
        const Index held_position = position[i], unless_equal = kept == held ? held_position : at;
        position[i] = held != held ? held_position : unless_equal;
      }
    } else if constexpr (has_positions) {
      const Index held_position = position[i];
      const bool stays = Op::stays(held, next);
      partial[i] = stays ? held : next, position[i] = stays ? held_position : at;
    } else {
      partial[i] = Op()(held, next);
    }
  }
};

template <class Op, class Out, Strategy strategy, class A = Arithmetic<Op, Out>>
using Values = Accumulator<Folding<typename A::Operator, typename A::Type>, Out, strategy>;

template <class Op, class In, Strategy strategy>
using Positions = Accumulator<Finding<Op, Number<In>>, In, strategy>;

template <class Out, class Total>
LIBNODES_INLINE Out mean(Total total, double terms) {
  if constexpr (is_complex<Out>) return Out(total.real() / terms, total.imag() / terms);
  else return convert<Out>(std::conditional_t<std::is_integral_v<Out>, Out, double>(total) / terms);
}

// An accumulator for each thread. Thread 0 uses the original, and the others lie at least a cache line apart.
template <class A>
class ForEachThread {
 public:
  ForEachThread(const A& original, Index threads) : original(original), pitch(round_up(original.size, 64)) {
    if (threads < 2) return;
    if constexpr (A::has_partials) partial = allocate<typename A::Term>(pitch * threads);
    if constexpr (A::has_positions) position = allocate<Index>(pitch * threads);
    if constexpr (A::has_totals) total = allocate<typename A::Total>(pitch * threads);
  }

  A started(Index thread) const {
    if (thread > 0) of(thread).start();
    return thread > 0 ? of(thread) : original;
  }

  void merge(Index threads) const {
    for (Index thread = 1; thread < threads; ++thread) original.merge(of(thread));
  }

 private:
  const A original;
  const Index pitch;
  std::unique_ptr<typename A::Term, host::Free> partial;
  std::unique_ptr<Index, host::Free> position;
  std::unique_ptr<typename A::Total, host::Free> total;

  A of(Index thread) const {
    const auto part = [=, this](auto& array) { return array ? array.get() + thread * pitch : nullptr; };
    return {part(partial), part(position), part(total), original.size};
  }
};

// Calls body(first, end, accumulators...) for an equal range of the tasks on each thread. The accumulators are merged
// in the order of the ranges, so that results are reproducible.
template <class Body, class... Accumulators>
void on_threads(Index tasks, bool is_large, const Body& body, const Accumulators&... accumulators) {
  const Index parts = is_large && tasks > 1 ? least(tasks, threads()) : 1;
  [&](const auto&... each) {
    share(parts, true, [&](Index part, Index end) {
      const Body own = body;  // The captures of a local copy can stay in registers.
      for (; part < end; ++part) own(tasks * part / parts, tasks * (part + 1) / parts, each.started(part)...);
    });
    (each.merge(parts), ...);
  }(ForEachThread<Accumulators>(accumulators, parts)...);
}

}  // namespace libnodes::native::fused
#pragma GCC visibility pop
