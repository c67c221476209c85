// Converts the operands of a sparse product on the host to the layouts and types that a kernel takes, and splits the
// matrix among threads. Include pages.h first.
#pragma once

#include "jobs.h"

#pragma GCC visibility push(hidden)
namespace libnodes::sparse {

struct Release {
  void operator()(const void* memory) const { pages::release(memory); }
};

template <class T>
using Scratch = std::unique_ptr<T, Release>;

// Allocates from the pool that keeps large blocks between calls.
template <class T>
Scratch<T> scratch(Index count) {
  return Scratch<T>(static_cast<T*>(pages::allocate(count, sizeof(T))));
}

// Copies rows [first, last) on this thread. Strips of eight columns fit a cache set, whichever side is transposed.
template <class To, class From>
__attribute__((noinline)) void copy_here(Operand to, Operand from, Index first, Index last, Index columns, bool conjugate = false) {
  constexpr Index block = 128, strip = 8;
  To* const __restrict target = to.as<To>();
  const auto at = [=](Index i, Index j) { return host::load<To>(input(from.as<From>(), conjugate), i * from.row + j * from.column); };
  for (; first < last; first += block) {
    const Index end = std::min(first + block, last);
    Index j = 0;
    for (; to.column == 1 && j + strip <= columns; j += strip)
      for (Index i = first; i < end; ++i)
        for (Index k = j; k < j + strip; ++k) target[i * to.row + k] = at(i, k);
    for (; j < columns; ++j)
      for (Index i = first; i < end; ++i) target[i * to.row + j * to.column] = at(i, j);
  }
}

template <class To, class From>
void copy(Operand to, Operand from, Index rows, Index columns, bool conjugate = false) {
  host::share(rows, rows * columns >= host::parallel_elements,
              [=](Index first, Index last) { copy_here<To, From>(to, from, first, last, columns, conjugate); });
}

// An input as a row-major array of T. The input is copied only if its type or layout differs.
template <class T, class From>
struct Packed {
  Scratch<T> own;
  const T* first;

  Packed(Operand from, Index rows, Index columns = 1, bool conjugate = false) : first(from.as<T>()) {
    if (std::is_same_v<T, From> && !conjugate && from.is_row_major(rows, columns)) return;
    own = scratch<T>(rows * columns), first = own.get();
    copy<T, From>({first, columns, 1}, from, rows, columns, conjugate);
  }
};

// Calls `fill` on a row-major array, and copies that to the output unless it is the output. Returns `fill`'s result.
template <class T, class Fill>
bool into_output(const Product& job, Fill fill) {
  const Scratch<T> own = job.out.is_row_major(job.rows(), job.width) ? nullptr : scratch<T>(job.rows() * job.width);
  if (!fill(own ? own.get() : job.out.as<T>())) return false;
  if (own) copy<T, T>(job.out, {own.get(), job.width, 1}, job.rows(), job.width);
  return true;
}

inline bool is_below(Index value, Index limit) { return std::uint64_t(value) < std::uint64_t(limit); }

// Computes an address to prefetch. It uses integer arithmetic, since the element may lie outside the array.
template <class T>
const void* address(const T* array, std::uintptr_t index) {
  return reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(array) + index * sizeof(T));
}

// The sparsity pattern of a matrix. It is passed by value, so that the compiler knows that stores cannot change it.
template <class I>
struct Pattern {
  const I *indices, *indptr;
  Index lines, line_length, entries;
  bool is_scattered = false;

  // Returns a copy with `is_scattered` set if a sample shows that neighbouring lines have unrelated indices. The
  // processor then cannot predict the memory that a line reads nor, usually, where the line ends.
  Pattern sampled() const {
    constexpr Index samples = 16, near = 64, cached_rows = 1 << 15;
    Index jumps = 0;
    for (Index i = 0; i < samples && lines >= samples && line_length > cached_rows; ++i) {
      const I* const pair = indptr + lines / samples * i;
      if (is_below(pair[0], entries) && is_below(pair[1], entries))
        jumps += std::uint64_t(indices[pair[0]]) - std::uint64_t(indices[pair[1]]) + near > 2 * near;
    }
    return {indices, indptr, lines, line_length, entries, 4 * jumps >= samples};
  }

  // Prefetches the dense row that a later entry needs.
  template <class T>
  __attribute__((always_inline)) void fetch_ahead(Index entry, const T* rows, Index width) const {
    if (const Index later = entry + 32; later < entries) __builtin_prefetch(address(rows, std::uintptr_t(indices[later]) * width));
  }

  // Prefetches later entries as non-temporal data, so that they do not evict the dense rows.
  template <class V>
  __attribute__((always_inline)) void stream(Index entry, const V* data) const {
    __builtin_prefetch(address(data, entry + 128), 0, 0), __builtin_prefetch(address(data, entry + 136), 0, 0);
    __builtin_prefetch(address(indices, entry + 256), 0, 0);
  }

  bool has_valid_ends() const { return indptr[0] == 0 && is_below(indptr[lines], entries + 1); }
  bool is_a_range(Index begin, Index end) const { return begin <= end && end <= entries; }

  // Returns the cost of the whole matrix, in entries. A line costs about as much as two entries.
  Index work() const { return indptr[lines] + 2 * lines; }

  // Splits the lines into `parts` runs of equal work, and returns the first line of run `part`.
  Index start_of(Index part, Index parts) const {
    if (part == 0 || part == parts) return part ? lines : 0;
    const Index wanted = work() / parts * part;
    Index low = 0;
    for (Index high = lines; low < high;)
      if (const Index middle = (low + high) / 2; indptr[middle] < wanted - 2 * middle) low = middle + 1;
      else high = middle;
    return low;
  }

  // Calls body(part, first, last, succeeds) in parallel for each run of lines [first, last), and returns whether
  // `succeeds` stayed true in all. It checks indptr[first] before each call. In a malformed matrix the runs may overlap;
  // one of them then ends before it starts, which counts as a failure.
  bool each_run(Index parts, host::Callback<Index, Index, Index, bool&> body) const {
    // Each thread starts with the same run in every call, whose entries may still be in its cache.
    const Index threads = std::min<Index>(parts, omp_get_max_threads());
    std::atomic<Index> next = threads;
    std::atomic<bool> is_valid = true;
    host::share(threads, true, [&](Index thread, Index end) {
      for (Index part = thread; part < parts; part = ++thread < end ? thread : threads < parts ? next++ : parts) {
        const Index first = start_of(part, parts), last = start_of(part + 1, parts);
        bool succeeds = first <= last && is_below(indptr[first], entries + 1);
        if (succeeds) body(part, first, last, succeeds);
        if (!succeeds) is_valid = false;
      }
    });
    return is_valid;
  }
};

// A matrix's pattern in contiguous arrays of I, which are copies if the given arrays have another type or a stride.
template <class I, class From = I>
struct PackedPattern {
  Packed<I, From> indices, indptr;
  Pattern<I> pattern;

  explicit PackedPattern(const Matrix& m)
      : indices(m.indices, m.entries), indptr(m.indptr, m.lines + 1), pattern{indices.first, indptr.first, m.lines, m.line_length, m.entries} {}
};

// Returns how many threads to use for `work` multiplications.
inline Index threads_for(Index work) {
  constexpr Index least_share = 4096;
  return parallel_depth() > 0 ? 1 : std::clamp<Index>(work / least_share, 1, omp_get_max_threads());
}

// Returns into how many runs to split `work` multiplications. Threads take runs as they become free, since equal work
// can take unequal time.
inline Index runs_for(Index work) {
  constexpr Index long_run = 1 << 16;
  const Index threads = threads_for(work);
  return threads == 1 ? 1 : threads * std::clamp<Index>(work / (threads * long_run), 1, 16);
}

// Validates the whole pattern in a separate pass.
template <class I>
bool is_well_formed(Pattern<I> m) {
  using Unsigned = std::make_unsigned_t<I>;
  const Unsigned limit = std::min<std::uint64_t>(m.line_length, Unsigned(-1) / 2 + 1);
  return m.has_valid_ends() && m.each_run(runs_for(m.work() / 4), [=](Index, Index first, Index last, bool& is_valid) {
    Unsigned faults = 0;
#pragma omp simd reduction(| : faults)
    for (Index line = first; line < last; ++line) faults |= m.indptr[line + 1] < m.indptr[line];
    const Index begin = m.indptr[first], end = faults || m.indptr[last] > m.entries ? (faults = 1, begin) : m.indptr[last];
#pragma omp simd reduction(| : faults)
    for (Index entry = begin; entry < end; ++entry) faults |= Unsigned(m.indices[entry]) >= limit;
    is_valid = !faults;
  });
}

}  // namespace libnodes::sparse
#pragma GCC visibility pop
