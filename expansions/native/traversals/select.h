// Selection by a mask, which is read 64 elements at a time into the bits of a word.
#pragma once

#include <functional>
#include <numeric>
#include <vector>

#include "reducers.h"

#pragma GCC visibility push(hidden)
namespace libnodes::native {

inline std::uint64_t bits_of(const std::uint8_t* flags, Index count) {
  std::uint64_t bits = 0;
  if (count < 64) {
    for (Index i = 0; i < count; ++i) bits |= std::uint64_t(flags[i] != 0) << i;
    return bits;
  }
  for (int i = 0; i < 64; i += 16) {
    const auto is_set = get<Vector<char, 16>>(flags + i) != 0;
#ifdef __SSE2__
    bits |= std::uint64_t(__builtin_ia32_pmovmskb128(Vector<char, 16>(is_set))) << i;
#else
    const auto halves = (Vector<std::uint64_t, 2>(is_set) & 0x8040201008040201) * 0x0101010101010101 >> 56;
    bits |= (halves[0] | halves[1] << 8) << i;
#endif
  }
  return bits;
}

using Flags = RunReader<std::uint8_t>;

template <class Mask>
Flags nonzero(const Mask* mask) {
  return Flags::as<bool>(mask);
}

// A mask that is computed by comparing with a bound, and never stored whole. It must outlive the result of flags().
template <class In, class Relation, class Bound>
class Compared {
 public:
  Compared(const In* data, Relation, Bound bound) : data(data), bound(bound) {}
  Flags flags() const { return Flags::computed(this, read); }

 private:
  const In* data;
  Bound bound;

  static void read(std::uint8_t* __restrict to, const void* self, Index at, Index stride, Index count) {
    const In* __restrict from = static_cast<const Compared*>(self)->data + at;
    const Bound bound = static_cast<const Compared*>(self)->bound;
    if (stride == 1)
      for (Index i = 0; i < count; ++i) to[i] = Relation()(convert<Bound>(from[i]), bound);
    else
      for (Index i = 0; i < count; ++i) to[i] = Relation()(convert<Bound>(from[i * stride]), bound);
  }
};

// Walks a mask in parallel, and tells a callback which items are selected and where they go. In each Loop, `out`, `a`
// and `b` are the strides of the output, the source and the mask.
class Selector {
 public:
  // Takes the offsets of the output and of the source, and the bits of up to 64 items from there on.
  using Copy = host::Callback<Index, Index, std::uint64_t>;
  // Receives the number of earlier items, the source offsets of a batch of items, and the size of the batch.
  using Batch = host::Callback<Index, const Index*, Index>;

  Selector(const Loops& outer, const Loops& masked, Flags mask, Index step, Index capacity)
      : inner(merged(masked)), mask(mask), step(step), capacity(capacity) {
    const Loops others = merged(outer);
    for (int i = 0; i < others.count; ++i) (std::abs(others.at[i].a) < std::abs(inner[0].a) ? row : slow).push(others.at[i]);
  }

  const Loops inner;
  Loops row;  // The loops over the row that is copied for each selected item.

  // Calls `copy` for the selected items, and returns their number if `counts` is set.
  __attribute__((noinline)) Index run(Copy copy, bool counts) const {
    return in_parts(counts, [&](const Cursor& base, Index first, Index last, Index taken) { gather(copy, base, first, last, taken); });
  }

  // Passes source offsets to `take` in batches large enough to fill vectors, however sparse the mask is.
  __attribute__((noinline)) void run_in_batches(Batch take) const {
    in_parts(false, [&](const Cursor& base, Index first, Index last, Index taken) {
      Index offsets[batch + 64], held = 0;
      const auto collect = [&](Index, Index from, std::uint64_t bits) {
        const Index stride = inner[0].a;
        Index count = held;
        for (; bits; bits &= bits - 1) offsets[count++] = from + __builtin_ctzll(bits) * stride;
        held = count;
        if (held >= batch) take(taken, offsets, held), taken += held, held = 0;
      };
      gather(collect, base, first, last, taken);
      take(taken, offsets, held);
    });
  }

 private:
  static constexpr Index block = fold_length<std::uint8_t>, batch = 512;
  Loops slow;  // Each point of these loops is a separate selection.
  const Flags mask;
  const Index step, capacity;

  // Splits the mask among threads, and tells each part how many selected items precede it.
  template <class Part>
  Index in_parts(bool counts, Part run_part) const {
    const Index items = inner.volume(), repeats = capacity > 0 && row.volume() > 0 ? slow.volume() : 0;
    if (repeats == 0 && !counts) return 0;
    const Index workers = items * std::max<Index>(1, repeats * row.volume()) >= 1 << 16 ? threads() : 1;
    const Index parts = repeats >= 8 * workers ? 1 : workers;
    const auto edge = [&](Index part) { return items * part / parts; };
    std::vector<Index> starts(parts + 1);
    if (counts || parts > 1)
      share(parts, true, [&](Index first, Index last) {
        for (; first < last; ++first) starts[first + 1] = count(edge(first), edge(first + 1));
      });
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    share(repeats * parts, workers > 1, [&](Index first, Index last) {
      for (; first < last; ++first) {
        const Index part = first / repeats;
        run_part(Cursor(slow, first % repeats), edge(part), edge(part + 1), starts[part]);
      }
    });
    return starts.back();
  }

  Index count(Index first, Index last) const {
    Buffer<std::uint8_t, block> room;
    Index total = 0;
    for_runs(inner, first, last, block, [&](Loop at, Index, Index length) {
      Counting::along(total, mask.run(room.at, at.b, inner[0].b, length), length, 0);
      return true;
    });
    return total;
  }

  void gather(Copy copy, const Cursor& base, Index first, Index last, Index taken) const {
    Buffer<std::uint8_t, block> room;
    for_runs(inner, first, last, block, [&](Loop at, Index, Index length) {
      const std::uint8_t* flags = mask.run(room.at, at.b, inner[0].b, length);
      for (Index i = 0; i < length && taken < capacity; i += 64) {
        std::uint64_t bits = bits_of(flags + i, length - i);
        Index found = __builtin_popcountll(bits);
        for (; taken + found > capacity; --found) bits ^= std::uint64_t(1) << (63 - __builtin_clzll(bits));
        if (bits) copy(base.out + taken * step, base.a + at.a + i * inner[0].a, bits);
        taken += found;
      }
      return taken < capacity;
    });
  }
};

template <class T>
Index select(const Loops& outer, const Loops& inner, Index step, Index capacity, bool counts, T* out, const T* in, Flags mask) {
  const Selector selector(outer, inner, mask, step, capacity);
  const Index stride = selector.inner[0].a;
  if (selector.row.count == 0)
    return selector.run([=](Index to, Index from, std::uint64_t bits) {
      T* __restrict target = out + to;
      const T* __restrict source = in + from;
      if (~bits == 0 && step == 1 && stride == 1) std::memcpy(target, source, 64 * sizeof(T));
      else for (; bits; bits &= bits - 1, target += step) *target = source[__builtin_ctzll(bits) * stride];
    }, counts);
  const Loop run = selector.row[0];
  const Loops rest = selector.row.without(0);
  return selector.run([&](Index to, Index from, std::uint64_t bits) {
    for (Cursor at(rest, 0); bits; bits &= bits - 1, to += step) {
      do {
        T* __restrict target = out + to + at.out;
        const T* __restrict source = in + from + __builtin_ctzll(bits) * stride + at.a;
        if (run.out == 1 && run.a == 1 && run.extent >= 8) std::memcpy(target, source, run.extent * sizeof(T));
        else for (Index i = 0; i < run.extent; ++i) target[i * run.out] = source[i * run.a];
      } while (at.next());
    }
  }, counts);
}

// This overload writes the source offsets of the selected items instead of their values.
inline Index select(const Loops& outer, const Loops& inner, Index step, Index capacity, bool counts, Index* out, std::nullptr_t, Flags mask) {
  const Selector selector(outer, inner, mask, step, capacity);
  const Index stride = selector.inner[0].a;
  return selector.run([=](Index to, Index from, std::uint64_t bits) {
    for (; bits; bits &= bits - 1, to += step) out[to] = from + __builtin_ctzll(bits) * stride;
  }, counts);
}

// Calls write(slot, offset) for each selected point, with the offset that the source's strides give.
template <class Write>
void select_computed(const Loops& inner, Index capacity, Flags mask, Write write) {
  Selector({}, inner, mask, 1, capacity).run_in_batches([&](Index first, const Index* offsets, Index count) {
    const Write own = write;  // No store can change a local copy, so its pointers stay in registers.
#pragma omp simd
    for (Index i = 0; i < count; ++i) own(first + i, offsets[i]);
  });
}

}  // namespace libnodes::native
#pragma GCC visibility pop
