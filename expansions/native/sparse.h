// Products and diagonals of CSR and CSC matrices. Each offset and index is validated where it is used, by a branch that
// a well-formed matrix never takes. The functions return whether the matrix was well formed.
#pragma once

#include <vector>

#include "../shared/compressed/operands.h"
#include "vectors.h"

#pragma GCC visibility push(hidden)
namespace libnodes::sparse {

template <class T>
LIBNODES_INLINE T plus(T a, T b) {
  return T(host::Wrapping<T>(a) + host::Wrapping<T>(b));
}

template <class T, class V, bool conjugate>
struct Values {
  const V* data;
  LIBNODES_INLINE T operator[](Index entry) const { return host::load<T>(input(data, conjugate), entry); }
};

// `count` neighbouring elements of a row, in registers.
template <class T, int count>
struct Strip {
  static constexpr bool is_simd = std::is_floating_point_v<T> && count > 1 && (count & (count - 1)) == 0;
  static constexpr int lanes = is_simd ? std::min(count, native::lanes<T>) : 1, parts = count / lanes;
  using Part = typename std::conditional_t<is_simd, native::VectorOf<T, lanes>, std::type_identity<T>>::type;

  Part at[parts] = {};

  static LIBNODES_INLINE Part part_of(const T* row, int i) {
    if constexpr (is_simd) return native::get<Part>(row + i * lanes);
    else return row[i];
  }

  static LIBNODES_INLINE Strip of(const T* row) {
    Strip strip;
    native::unrolled<parts>([&](auto i) { strip.at[i] = part_of(row, i); });
    return strip;
  }

  LIBNODES_INLINE void add(T factor, const Strip& other) {
    native::unrolled<parts>([&](auto i) {
      if constexpr (is_simd) at[i] += factor * other.at[i];
      else at[i] = plus(at[i], host::times(factor, other.at[i]));
    });
  }

  LIBNODES_INLINE void store(T* row) const {
    native::unrolled<parts>([&](auto i) {
      if constexpr (is_simd) native::put(row + i * lanes, at[i]);
      else row[i] = at[i];
    });
  }
};

template <class T>
constexpr int widest_strip = std::is_floating_point_v<T> ? 8 * native::lanes<T> : 4;

// Calls body(count as a constant, first column) for strips that cover the columns, while it returns true.
template <int count, class Body>
LIBNODES_INLINE bool each_strip(Index column, Index width, Body body) {
  for (; width - column >= count; column += count)
    if (!body(std::integral_constant<int, count>(), column)) return false;
  if constexpr (count == 1) return true;
  else return each_strip<(count > 4 ? count / 2 : count - 1)>(column, width, body);
}

// The variants of the inner loop. `strips` is for several columns. A product with a vector uses `regular`, which is
// unrolled, or `scattered`, which prefetches.
enum class Walk { strips, regular, scattered };

// Computes one strip of the output for the rows [first, last).
template <int count, Walk walk, class T, class I, class Data>
__attribute__((noinline)) bool sum_rows(Pattern<I> m, Data values, Index first, Index last, const T* dense, T* out, Index width) {
  if (walk != Walk::strips) width = 1;
  Index entry = m.indptr[first];
  for (Index row = first; row < last; ++row) {
    const Index end = m.indptr[row + 1];
    if (!m.is_a_range(entry, end)) [[unlikely]] return false;
    if constexpr (walk == Walk::scattered) m.stream(entry, values.data);
    Strip<T, count> sum;
    const auto add = [&](Strip<T, count>& total) __attribute__((always_inline)) {
      const Index index = m.indices[entry];
      if (!is_below(index, m.line_length)) [[unlikely]] return false;
      if (walk == Walk::scattered || (walk == Walk::strips && m.is_scattered)) m.fetch_ahead(entry, dense, width);
      return total.add(values[entry++], Strip<T, count>::of(dense + index * width)), true;
    };
    if constexpr (walk == Walk::regular)
      if (end - entry >= 8) {  // Two sums hide the latency of the additions.
        Strip<T, count> other;
        while (end - entry >= 4)
          if (!(add(sum) && add(other) && add(sum) && add(other))) return false;
        sum.at[0] = plus(sum.at[0], other.at[0]);
      }
    while (entry < end)
      if (!add(sum)) return false;
    sum.store(out + row * width);
  }
  return true;
}

// Multiplies a CSR matrix. One thread sums each row, so the result does not depend on the number of threads.
template <class T, class V, class I, class In, bool conjugate>
bool multiply_by_rows(const Product& job) {
  const PackedPattern<I> packed(job.matrix);
  const Index width = job.width;
  if (width == 0 || !packed.pattern.has_valid_ends()) return is_well_formed(packed.pattern);
  const Pattern<I> m = packed.pattern.sampled();
  const Packed<V, V> data(job.matrix.data, m.entries);
  const Packed<T, In> dense(job.dense, job.columns(), width);
  const Values<T, V, conjugate> values{data.first};
  return into_output<T>(job, [&](T* out) {
    return m.each_run(runs_for(m.work() * (1 + width / 4)), [&](Index, Index first, Index last, bool& is_valid) {
      using Data = Values<T, V, conjugate>;
      const auto sum = m.is_scattered ? sum_rows<1, Walk::scattered, T, I, Data> : sum_rows<1, Walk::regular, T, I, Data>;
      if (width == 1) return void(is_valid = sum(m, values, first, last, dense.first, out, 1));
      constexpr Index block = 32;  // The entries of this many rows stay in the cache from strip to strip.
      for (; first < last && is_valid; first += block)
        is_valid = each_strip<widest_strip<T>>(0, width, [&](auto count, Index column) {
          return sum_rows<count, Walk::strips>(m, values, first, std::min(first + block, last), dense.first + column, out + column, width);
        });
    });
  });
}

// Sums for the rows [begin, end) of a row-major array. Only the rows [low, high) have been cleared and used, so a
// banded matrix touches little memory.
template <class T>
struct Sums {
  T* first;
  Index width, begin, end, low = begin, high = begin;

  void include(Index row) {
    const Index step = 1 + 4096 / (width * sizeof(T));
    if (low == high) low = high = row;
    if (row >= high) clear(high, std::min(row + step, end)), high = std::min(row + step, end);
    if (row < low) clear(std::max(row - step, begin), low), low = std::max(row - step, begin);
  }

  void clear(Index from, Index to) const {
    if (from < to) std::memset(static_cast<void*>(first + from * width), 0, (to - from) * width * sizeof(T));
  }
};

// One thread's sums for its run of columns. Most entries go to `usual`, which may lie in the output itself.
template <class T>
struct alignas(64) Share {
  Sums<T> before, usual, after;

  // Returns the array that holds this row's sum, and clears the row on first use.
  __attribute__((noinline)) T* make_room(Index row) {
    Sums<T>& sums = row < usual.begin ? before : row < usual.end ? usual : after;
    if (row < sums.low || row >= sums.high) sums.include(row);
    return sums.first;
  }
};

// In a nearly banded matrix, each run of columns has a range of rows almost to itself. Returns the limits of those
// ranges, or nothing if a sample of the entries shows that the matrix is not of this kind.
template <class I>
std::vector<Index> ranges_of_rows(Pattern<I> m, Index parts) {
  constexpr Index samples = 32;
  std::vector<Index> limits(parts + 1, m.line_length), starts(parts + 1);
  for (Index part = 0; part <= parts; ++part) starts[part] = std::clamp<Index>(m.indptr[m.start_of(part, parts)], 0, m.entries);
  limits[0] = 0;
  for (Index part = 1; part < parts; ++part) {
    if (starts[part] == 0 || starts[part] == m.entries) return {};
    const auto within = [&](Index entry) { return std::clamp<Index>(m.indices[entry], limits[part - 1], m.line_length); };
    limits[part] = (within(starts[part] - 1) + within(starts[part])) / 2;
  }
  Index strays = 0;
  for (Index part = 0; part < parts; ++part)
    for (Index i = 0, count = starts[part + 1] - starts[part]; i < samples && count > 0; ++i) {
      const Index row = m.indices[starts[part] + count * (2 * i + 1) / (2 * samples)];
      strays += row < limits[part] || row >= limits[part + 1];
    }
  return strays * 16 <= parts * samples ? limits : std::vector<Index>();
}

// The current column and entry of a loop over the entries.
struct Position {
  Index line, entry;
};

// Adds one strip of the products to the sums, from `at` up to the matrix's column `last`. `dense` points to row `last`
// of the dense operand. It stops early at an uncleared row or a malformed column, so that its loops contain no calls,
// and returns where it stopped.
template <int count, Walk walk, class T, class I, class Data>
__attribute__((noinline)) Position add_entries(Pattern<I> m, Data values, Position at, Index last, const T* dense, Index step, const Sums<T> sums, Index strip) {
  const Index width = walk == Walk::strips ? sums.width : 1;
  const std::uint64_t low = sums.low, used = sums.high - sums.low;
  T* const out = sums.first + low * width + strip;
  auto [line, entry] = at;
  for (; line < last; ++line) {
    const Index end = m.indptr[line + 1];
    if (!m.is_a_range(entry, end)) [[unlikely]] break;
    if constexpr (walk == Walk::scattered) m.stream(entry, values.data);
    const auto factors = Strip<T, count>::of(dense + (line - last) * (walk == Walk::strips ? step : 1));
    const auto add = [&]() __attribute__((always_inline)) {
      const std::uint64_t row = Index(m.indices[entry]) - low;
      if (row >= used) [[unlikely]] return false;
      if (walk == Walk::scattered || (walk == Walk::strips && m.is_scattered)) m.fetch_ahead(entry, sums.first + strip, width);
      auto sum = Strip<T, count>::of(out + row * width);
      sum.add(values[entry++], factors);
      return sum.store(out + row * width), true;
    };
    if constexpr (walk == Walk::regular)
      while (end - entry >= 4)
        if (!(add() && add() && add() && add())) return {line, entry};
    while (entry < end)
      if (!add()) return {line, entry};
  }
  return {line, entry};
}

// Calls add_entries for the columns [first, last), and handles each entry at which that stops.
template <int count, Walk walk, class T, class I, class Data>
bool add_columns(Pattern<I> m, Data values, Index first, Index last, const T* dense, Index step, Share<T>& share, Index strip) {
  for (Position at{first, m.indptr[first]};;) {
    at = add_entries<count, walk>(m, values, at, last, dense + (last - first) * step, step, share.usual, strip);
    if (at.line == last) return true;
    if (!m.is_a_range(at.entry, m.indptr[at.line + 1]) || !is_below(m.indices[at.entry], m.line_length)) return false;
    const Index row = m.indices[at.entry];
    T* const sums = share.make_room(row) + row * share.usual.width + strip;
    auto sum = Strip<T, count>::of(sums);
    sum.add(values[at.entry++], Strip<T, count>::of(dense + (at.line - first) * step));
    sum.store(sums);
  }
}

// Clears the rows of the output that have no sum yet, and adds the threads' other sums. The order is fixed, so that the
// result is reproducible.
template <class T>
void add_up(const std::vector<Share<T>>& shares, T* out, Index rows) {
  const Index width = shares[0].usual.width, block = 1 + 16384 / (width * sizeof(T));
  std::vector<const Sums<T>*> inside, outside;
  Index work = rows;
  for (const Share<T>& share : shares)
    for (const Sums<T>* sums : {&share.before, &share.usual, &share.after}) {
      (sums->first == out ? inside : outside).push_back(sums);
      work += sums->first == out ? sums->low - sums->high : sums->high - sums->low;
    }
  host::share(rows, threads_for(work * width / 2) > 1, [&](Index first, Index last) {
    for (; first < last; first += block) {
      const Index end = std::min(first + block, last);
      for (const Sums<T>* sums : inside) {
        sums->clear(std::max(first, sums->begin), std::min(end, sums->low));
        sums->clear(std::max(first, sums->high), std::min(end, sums->end));
      }
      for (const Sums<T>* sums : outside) {
        T* const __restrict to = out;
        const T* const __restrict from = sums->first;
        for (Index i = std::max(first, sums->low) * width, stop = std::min(end, sums->high) * width; i < stop; ++i)
          to[i] = plus(to[i], from[i]);
      }
    }
  });
}

// Adds the products of a run of columns. Each row of the dense operand is read once, so any layout will do.
template <class T, class In, class I, class Data>
bool add_run(Pattern<I> m, Data values, Index first, Index last, Operand dense, Share<T>& share) {
  constexpr Index block = 32;  // The entries of this many columns stay in the cache from strip to strip.
  const Index width = share.usual.width;
  const bool is_fit = std::is_same_v<T, In> && (width == 1 || dense.column == 1);
  if (is_fit && width == 1 && dense.row == 1) {
    const auto add = m.is_scattered ? add_columns<1, Walk::scattered, T, I, Data> : add_columns<1, Walk::regular, T, I, Data>;
    return add(m, values, first, last, dense.as<T>() + first, 1, share, 0);
  }
  T packed[block * widest_strip<T>];
  for (; first < last; first += block) {
    const Index end = std::min(first + block, last);
    const bool is_valid = each_strip<widest_strip<T>>(0, width, [&](auto count, Index strip) {
      const In* const corner = dense.as<In>() + first * dense.row + strip * dense.column;
      if (!is_fit) copy_here<T, In>({packed, count, 1}, {corner, dense.row, dense.column}, 0, end - first, count);
      const T* const from = is_fit ? reinterpret_cast<const T*>(corner) : packed;
      return add_columns<count, Walk::strips>(m, values, first, end, from, is_fit ? dense.row : count, share, strip);
    });
    if (!is_valid) return false;
  }
  return true;
}

// Multiplies a CSC matrix. Each thread takes a run of columns, and adds into its own sums, which are added up at the
// end. If the matrix is nearly banded, each thread adds its own range of rows straight into the output.
template <class T, class V, class I, class In, bool conjugate>
bool multiply_by_columns(const Product& job) {
  const PackedPattern<I> packed(job.matrix);
  const Index width = job.width, rows = job.rows();
  if (width == 0 || rows == 0 || !packed.pattern.has_valid_ends()) return is_well_formed(packed.pattern);
  const Pattern<I> m = packed.pattern.sampled();
  const Packed<V, V> data(job.matrix.data, m.entries);
  const Values<T, V, conjugate> values{data.first};
  Index parts = threads_for(m.work() * (1 + width / 4));
  const std::vector<Index> limits = parts > 1 ? ranges_of_rows(m, parts) : std::vector<Index>();
  // Limit the threads: adding up more partial sums than there are entries would cost more than the threads save.
  if (limits.empty()) parts = std::min(parts, 1 + m.work() / rows);
  const Index spares = limits.empty() ? parts - 1 : parts;
  const Scratch<T> spare = spares ? scratch<T>(spares * rows * width) : nullptr;
  return into_output<T>(job, [&](T* out) {
    std::vector<Share<T>> shares;
    shares.reserve(parts);
    for (Index part = 0; part < parts; ++part) {
      T* const own = parts - 1 - part < spares ? spare.get() + (parts - 1 - part) * rows * width : out;
      const Index begin = limits.empty() ? 0 : limits[part], end = limits.empty() ? rows : limits[part + 1];
      shares.push_back({{own, width, 0, begin}, {limits.empty() ? own : out, width, begin, end}, {own, width, end, rows}});
    }
    const bool succeeded = m.each_run(parts, [&](Index part, Index first, Index last, bool& is_valid) {
      is_valid = add_run<T, In>(m, values, first, last, job.dense, shares[part]);
    });
    if (succeeded) add_up(shares, out, rows);
    return succeeded;
  });
}

template <class T, class V, class I>
bool diagonal(const Diagonal& job) {
  const PackedPattern<I> packed(job.matrix);
  const Pattern<I> m = packed.pattern;
  const Packed<V, V> data(job.matrix.data, m.entries);
  const Values<T, V, false> values{data.first};
  return m.has_valid_ends() && m.line_length >= 0 && m.each_run(runs_for(m.work()), [=](Index, Index first, Index last, bool& is_valid) {
    for (Index line = first, entry = m.indptr[first]; line < last; ++line) {
      const Index end = m.indptr[line + 1], wanted = line + job.shift, place = std::min(line, wanted);
      if (!m.is_a_range(entry, end)) [[unlikely]] return void(is_valid = false);
      T sum{};
      for (; entry < end; ++entry) {
        const Index index = m.indices[entry];
        if (!is_below(index, m.line_length)) [[unlikely]] return void(is_valid = false);
        if (index == wanted) sum = plus(sum, values[entry]);
      }
      if (is_below(place, job.length)) job.out.as<T>()[place * job.out.row] = sum;
    }
  });
}

}  // namespace libnodes::sparse
#pragma GCC visibility pop
