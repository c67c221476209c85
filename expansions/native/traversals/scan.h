// Scans in one pass over memory. Neighbouring sequences run side by side, each in NumPy's order. A long sequence is cut
// into blocks only if there are too few sequences to keep the cores busy.
#pragma once

#include <sched.h>

#include <atomic>
#include <utility>

#include "reducers.h"
#include "../shuffles.h"

#pragma GCC visibility push(hidden)
namespace libnodes::native {

template <class Op, class T, bool exclusive, class Out, class In>
class Scan {
  static constexpr Index chains = 4;  // The number of independent sequences that hides the latency of an addition.
  static constexpr bool is_stored_as_is = sizeof(T) >= 4 && sizeof(In) == sizeof(T) && std::is_same_v<In, Out> && !is_complex<T>;
  // With AVX2, squares of four-byte elements are transposed in registers, so that one vector holds all chains.
  static constexpr bool transposes = vector_bytes == 32 && sizeof(T) == 4 && is_stored_as_is;
  static constexpr Index most_chains = transposes ? lanes<T> : chains;
  static constexpr Index widest = (16 << 10) / sizeof(T), block_bytes = 128 << 10;

 public:
  Scan(const Loops& outer, const Loops& scanned, Out* out, const In* in)
      : inner(merged(scanned)), others(merged(outer)), rest(others.without(0)), lane(others[0]), axis(inner[0]), out(out), in(in) {}

  void run() const {
    const Index sequences = others.volume(), length = inner.volume();
    if (sequences == 0 || length == 0) return;
    if (inner.count > 1) return flattened();
    const Index workers = sequences * length >= host::parallel_elements ? threads() : 1;
    const bool is_beside = others.count > 0 && std::abs(lane.a) < std::abs(axis.a);
    const bool is_across = is_beside && lane.extent > chains;
    // Threads that share a row take 2 KiB of it or more.
    const Index cuts = std::min(ceil_div(workers, rest.volume()), lane.extent * Index(sizeof(T)) / 2048);
    const Index pieces = is_across ? std::max<Index>(1, ceil_div(lane.extent, widest * std::max<Index>(1, cuts)) * std::max<Index>(1, cuts))
                         : is_beside ? 1 : std::min(lane.extent, ceil_div(workers, rest.volume()) * (rest.count ? 4 : 1));
    const Index tasks = rest.volume() * pieces;
    const bool is_uneven = is_beside ? tasks < 4 * workers && tasks % workers != 0 : sequences < chains * workers;
    if (may_reorder<Op, T> && is_uneven && length * (is_beside ? lane.extent : 1) >= 1 << 18 && (!is_beside || lane.extent <= widest)) {
      const Loops& slabs = is_beside ? rest : others;
      Cursor at(slabs, 0);
      do in_blocks(at.out, at.a, is_beside ? lane.extent : 1);
      while (at.next());
      return;
    }
    share(tasks, workers > 1, [&](Index first, Index last) {
      Buffer<T, widest> carry;
      Cursor at(rest, first / pieces);
      for (Index piece = first % pieces; first < last; ++first, piece = piece + 1 < pieces ? piece + 1 : (at.next(), 0)) {
        const Index start = lane.extent * piece / pieces, count = lane.extent * (piece + 1) / pieces - start;
        const Index to = at.out + start * lane.out, from = at.a + start * lane.a;
        if (is_across) std::fill_n(carry.at, count, identity()), across(carry.at, to, from, count, length);
        else if (length < 8) one_by_one(to, from, count);
        else if (is_dense() && length >= 16) side_by_side<most_chains>(to, from, count);
        else side_by_side<chains>(to, from, count);
      }
    });
  }

 private:
  const Loops inner, others, rest;
  const Loop lane, axis;  // The loops over neighbouring sequences, and along one sequence.
  Out* const out;
  const In* const in;

  // NumPy starts with the first element, so the identity must change nothing. For sums that is -0.0. No factor leaves a
  // complex infinity unchanged, so complex products use a NaN with a special payload to mean "no element yet".
  static constexpr bool has_no_identity = !exclusive && is_complex<T> && std::is_same_v<Op, Prod>;

  static T identity() {
    if constexpr (has_no_identity) return T(__builtin_nanf("0x2badad"));
    else if constexpr (!exclusive && std::is_same_v<Op, Sum> && !std::is_integral_v<T>) return -T(0);
    else return Op::template identity<T>();
  }

  bool is_dense() const { return axis.a == 1 && axis.out == 1; }

  static LIBNODES_INLINE Out step(T& carry, In x) {
    const T before = carry;
    carry = Op()(before, through<T, Out>(x));
    if constexpr (has_no_identity)
      if (const T start = identity(); std::memcmp(&before, &start, sizeof start) == 0) carry = through<T, Out>(x);
    return convert<Out>(exclusive ? before : carry);
  }

  // Scans `count` sequences, `gap` apart, in scalar registers. All are read before any is written, since a load stalls
  // on an earlier store with the same low address bits. The input is prefetched `lead` steps further ahead.
  template <int count>
  LIBNODES_INLINE void along(T* carry, Index to, Index from, Loop gap, Index length, Index lead = 0) const {
    T held[count];
    std::copy_n(carry, count, held);
    Out* target = out + to;
    const In* source = in + from;
    const Loop move = axis;
    const auto advance = [&](Index steps) __attribute__((always_inline)) {
      for (; steps > 0; --steps, target += move.out, source += move.a) {
        Out results[count];
        for (int r = 0; r < count; ++r) results[r] = step(held[r], source[r * gap.a]);
        for (int r = 0; r < count; ++r) target[r * gap.out] = results[r];
      }
    };
    constexpr Index line = 64 / sizeof(Out), ahead = 16 * line;
    for (; length >= line; length -= line) {
      for (int r = 0; r < count; ++r) {
        const Index far = ahead + r * line / count;  // Sequences that share cache lines prefetch different ones.
        __builtin_prefetch(source + r * gap.a + (lead + far) * move.a), __builtin_prefetch(target + r * gap.out + far * move.out, 1);
      }
      if constexpr (transposes && count == most_chains)
        if (is_dense()) {
          for (int i = 0; i < line; i += count, source += count, target += count) square(held, target, source, gap);
          continue;
        }
      advance(line);
    }
    advance(length);
    std::copy_n(held, count, carry);
  }

  // Advances lanes<T> dense sequences by lanes<T> steps, by transposing a square so that each lane holds one sequence.
  static LIBNODES_INLINE void square(T* held, Out* target, const In* source, Loop gap) {
    Vector<T> rows[lanes<T>], carry = get<Vector<T>>(held);
    unrolled<lanes<T>>([&](auto r) { rows[r] = get<Vector<T>>(source + r * gap.a); });
    transpose<T>(rows);
    unrolled<lanes<T>>([&](auto i) {
      const auto before = std::exchange(carry, Op()(carry, rows[i]));
      rows[i] = exclusive ? before : carry;
    });
    transpose<T>(rows);
    unrolled<lanes<T>>([&](auto r) { put(target + r * gap.out, rows[r]); });
    put(held, carry);
  }

  template <int count>
  void side_by_side(Index to, Index from, Index sequences) const {
    // Each chain takes consecutive sequences, so that it reads one stream. An odd count spreads the chains over the
    // cache sets.
    while (sequences >= count) {
      const Index taken = (sequences / count - 1) | 1;
      for (Index i = 0; i < taken; ++i) {
        T carry[count];
        std::fill_n(carry, count, identity());
        along<count>(carry, to + i * lane.out, from + i * lane.a, {1, taken * lane.out, taken * lane.a}, axis.extent);
      }
      sequences -= count * taken, to += count * taken * lane.out, from += count * taken * lane.a;
    }
    if constexpr (count > 1) side_by_side<std::min<int>(count - 1, chains)>(to, from, sequences);
  }

  // Scans sequences so short that out-of-order execution overlaps them.
  template <int length = 7>
  void one_by_one(Index to, Index from, Index sequences) const {
    if constexpr (length > 1)
      if (axis.extent < length) return one_by_one<length - 1>(to, from, sequences);
    const Loop move = axis, gap = lane;
    Out* target = out + to;
    for (const In* source = in + from; sequences > 0; --sequences, target += gap.out, source += gap.a) {
      T carry = identity();
      for (int i = 0; i < length; ++i) target[i * move.out] = step(carry, source[i * move.a]);
    }
  }

  // Scans columns that are too few for vectors, each as a scalar chain.
  template <int count = chains>
  void down_columns(T* carry, Index to, Index from, Index width, Index length, Index lead) const {
    for (; width >= count && (count < chains || width == count || width > count + 2); width -= count)
      along<count>(carry, to, from, lane, length, lead), carry += count, to += count * lane.out, from += count * lane.a;
    if constexpr (count > 1) down_columns<count - 1>(carry, to, from, width, length, lead);
  }

  bool fits_two_vectors(Index width) const { return is_stored_as_is && lane.a == 1 && lane.out == 1 && width > 1 && width <= 2 * lanes<T>; }

  // Covers a row with two vectors of the widest size that it fills. Where they overlap, they compute the same values.
  template <int count = lanes<T>>
  void in_two_vectors(const T* carry, Index to, Index from, Index width, Index length, Index lead) const {
    if constexpr (is_stored_as_is) {
      if constexpr (count > 2)
        if (width < count) return in_two_vectors<count / 2>(carry, to, from, width, length, lead);
      using V = Vector<T, count>;
      const Loop move = axis;
      const Index last = width - count, ahead = 2048 / sizeof(T) / width;
      V left = get<V>(carry), right = get<V>(carry + last);
      Out* target = out + to;
      for (const In* source = in + from; length > 0; --length, target += move.out, source += move.a) {
        __builtin_prefetch(source + lead * move.a), __builtin_prefetch(target + ahead * move.out, 1);
        const V old_left = std::exchange(left, Op()(left, get<V>(source))), old_right = std::exchange(right, Op()(right, get<V>(source + last)));
        put(target, exclusive ? old_left : left), put(target + last, exclusive ? old_right : right);
      }
    }
  }

  // Scans `width` neighbouring sequences at once, a row at a time.
  __attribute__((noinline)) void across(T* __restrict carry, Index to, Index from, Index width, Index length) const {
    const Loop move = axis, gap = lane;
    Out* target = out + to;
    const In* source = in + from;
    for (; length > 0; --length, target += move.out, source += move.a) {
      if (gap.out == 1 && gap.a == 1) {
#pragma omp simd
        for (Index j = 0; j < width; ++j) target[j] = step(carry[j], source[j]);
      } else {
        for (Index j = 0; j < width; ++j) target[j * gap.out] = step(carry[j], source[j * gap.a]);
      }
    }
  }

  // Scans one sequence over axes that cannot be merged.
  void flattened() const {
    T carry = identity();
    for_runs(inner, 0, inner.volume(), axis.extent, [&](Loop at, Index, Index length) {
      along<1>(&carry, at.out, at.a, {}, length);
      return true;
    });
  }

  // Scans long sequences in parallel. Threads take blocks in turn. Each totals its block, which loads the block into
  // the cache, receives the prefix from the previous block's thread, and then scans the block.
  void in_blocks(Index to, Index from, Index width) const {
    const Index rows = std::max<Index>(1, block_bytes / (width * sizeof(T) * most_chains)) * most_chains + (width == 1 ? 80 * most_chains : 0);
    const Index blocks = ceil_div(axis.extent, rows), segments = width > 1 ? 1 : most_chains;
    const Index lead = threads() * rows;  // The distance to the block that this thread will probably take next.
    const auto source = RunReader<T>::template as<Out>(in);
    Buffer<T, widest> so_far;
    std::fill_n(so_far.at, width, identity());
    std::atomic<Index> next{0}, next_to_combine{0};
    share(threads(), true, [&](Index, Index) {
      Buffer<T, widest> carry;  // One carry for each column, or for each segment of a single column.
      for (Index block; (block = next++) < blocks;) {
        const Index length = std::min(rows, axis.extent - block * rows), each = length / segments;
        const Index target = to + block * rows * axis.out, start = from + block * rows * axis.a;
        if (width == 1) total_segments(carry.at, source, start, length);
        else total_columns(carry.at, source, start, width, length);
        for (int spins = 0; next_to_combine.load(std::memory_order_acquire) != block; ++spins)
          if (spins > 1000) sched_yield();
        for (Index j = 0; j < width; ++j)
          for (T* held = carry.at + j * segments; held < carry.at + (j + 1) * segments; ++held)
            *held = std::exchange(so_far.at[j], Op()(so_far.at[j], *held));
        next_to_combine.store(block + 1, std::memory_order_release);
        if (fits_two_vectors(width)) in_two_vectors(carry.at, target, start, width, length, lead);
        else if (width > 2 * chains) across(carry.at, target, start, width, length);
        else if (segments == 1) down_columns(carry.at, target, start, width, length, lead);
        if (segments == 1) continue;
        const Index done = each * most_chains;
        along<most_chains>(carry.at, target, start, {1, each * axis.out, each * axis.a}, each, lead);
        along<1>(carry.at + most_chains - 1, target + done * axis.out, start + done * axis.a, {}, length - done);
      }
    });
  }

  void total_segments(T* totals, RunReader<T> source, Index from, Index length) const {
    Buffer<T, fold_length<T>> room;
    std::fill_n(totals, most_chains, identity());
    for (Index s = 0, each = length / most_chains; s < most_chains; ++s)
      for (Index i = s * each, end = s + 1 < most_chains ? i + each : length; i < end; i += fold_length<T>) {
        const Index count = std::min(fold_length<T>, end - i);
        totals[s] = Op()(totals[s], fold<Op>(source.run(room.at, from + i * axis.a, axis.a, count), count));
      }
  }

  void total_columns(T* totals, RunReader<T> source, Index from, Index width, Index length) const {
    // Contiguous rows are read several at a time.
    const Index together = axis.a == lane.a * width ? std::clamp<Index>(widest / 4 / width, 1, 4 * lanes<T>) : 1;
    Buffer<T, widest> room;
    std::fill_n(totals, together * width, identity());
    for (Index i = 0; i < length; i += together) {
      const Index count = std::min(together, length - i) * width;
      const T* const rows = source.run(room.at, from + i * axis.a, lane.a, count);
      update_columns(totals, count, [=](auto held, auto read) { return Op()(held, read(rows)); }, 4096 / sizeof(T));
    }
    for (Index row = 1; row < together; ++row)
      for (Index j = 0; j < width; ++j) totals[j] = Op()(totals[j], totals[row * width + j]);
  }
};

template <class Op, bool exclusive, class Out, class In>
__attribute__((noinline)) void scan(const Loops& outer, const Loops& inner, Out* out, const In* in) {
  using A = Arithmetic<Op, Out>;
  Scan<typename A::Operator, typename A::Type, exclusive, Out, In>(outer, inner, out, in).run();
}

}  // namespace libnodes::native
#pragma GCC visibility pop
