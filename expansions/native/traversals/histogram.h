// Histograms. A run of elements is first converted to bin numbers with SIMD, and the bins are then counted.
#pragma once

#include <cmath>

#include "lines.h"

#pragma GCC visibility push(hidden)
namespace libnodes::native {

constexpr Index binned_run = 1024;

// Finds the bins of values among rising edges. A result outside [0, bins) means that the value is in no bin.
template <class T>
class Edges {
 public:
  Edges(const T* edges, Index bins) : edges(edges), bins(bins), low(edges[0]), scale(bins / (double(edges[bins]) - low)) {
    is_even = bins < INT32_MAX && scale > 0 && scale < HUGE_VAL;
    for (Index i = 0; is_even && i <= bins; ++i) {
      const double error = std::abs((double(edges[i]) - low) * scale - i);
      is_even = error < 0.25, tolerance = std::max(tolerance, error);
    }
    tolerance += bins * 0x1p-50;  // The compiler may round the scaled value differently in each loop.
  }

  void locate(Index* __restrict slots, const T* __restrict x, Index count) const {
    if (is_even) return compute(slots, x, count);
    Index done = 0;
    for (; done + 8 <= count; done += 8) bisect<8>(slots + done, x + done);
    for (; done < count; ++done) bisect<1>(slots + done, x + done);
    const T first = edges[0], last = edges[bins];
    for (Index i = 0; i < count; ++i) slots[i] |= Index((x[i] >= first) & (x[i] <= last)) - 1;
  }

 private:
  const T* edges;
  Index bins;
  double low, scale, tolerance = 0;  // Each scaled edge is within `tolerance` of its index.
  bool is_even;

  // Bisects for several values in lockstep, so that their loads overlap.
  template <int together>
  LIBNODES_INLINE void bisect(Index* slots, const T* x) const {
    const T* low[together];
    unrolled<together>([&](int i) { low[i] = edges; });
    for (Index width = bins, half; (half = width / 2); width -= half)
      unrolled<together>([&](int i) {
        const T* const middle = low[i] + half;
        low[i] = __builtin_expect_with_probability(x[i] >= *middle, 1, 0.5) ? middle : low[i];
      });
    unrolled<together>([&](int i) { slots[i] = low[i] - edges; });
  }

  // Computes bins by scaling, which is monotonic. Only a scaled value near an integer must be checked against the
  // edges.
  void compute(Index* __restrict slots, const T* __restrict x, Index count) const {
    const T first = edges[0], last = edges[bins];
    const double low = this->low, scale = this->scale, top = bins - 0.5, clear = 0.5 - tolerance;
    Index is_near = 0;
    for (Index i = 0; i < count; ++i) {
      const Index is_inside = -Index((x[i] >= first) & (x[i] <= last));
      const double place = (double(x[i]) - low) * scale, raised = place > 0 ? place : 0;
      const std::int32_t bin = raised < top ? raised : top;
      is_near |= is_inside & Index(std::abs(place - bin - 0.5) >= clear);
      slots[i] = bin | ~is_inside;
    }
    for (Index i = 0; is_near && i < count; ++i) {
      const Index bin = std::max<Index>(slots[i], 0);
      const Index found = bin - (x[i] < edges[bin]) + ((x[i] >= edges[bin + 1]) & (bin + 1 < bins));
      slots[i] = found | slots[i] >> 63;
    }
  }
};

// Sums the bins of one line. locate(&slots, buffer, first, count) points `slots` to the bin numbers of a run, which it
// may store in `buffer`. `weights` may be null.
template <class Out>
struct BinCounter {
  static constexpr Index copies = 4, few_bins = 512, most_owners = 8, cached_bins = 1 << 18, ahead = 32;

  host::Callback<const Index**, Index*, Index, Index> locate;
  const RunReader<Out>* weights;
  Index weights_at, weights_stride;

  // Each thread fills its own table, and the tables are added in order. If the tables would cost more than the
  // elements, each thread owns a range of the bins instead.
  void fill(Out* out, Index stride, Index bins, Index length, bool parallel) const {
    if (!parallel) return fill_part(out, stride, 0, bins, 0, length);
    const Index tables = std::min(threads(), length / (2 * bins)), owners = std::min(threads(), most_owners);
    if (tables < 2)
      return share(owners, true, [&](Index first, Index last) {
        const Index start = bins * first / owners;
        fill_part(out + start * stride, stride, start, bins * last / owners - start, 0, length);
      });
    const Index padded = round_up(bins, 16);
    const auto scratch = scratch_of<Out>((tables - 1) * padded);
    share(tables, true, [&](Index t, Index last) {
      for (; t < last; ++t)
        fill_part(t ? &scratch[(t - 1) * padded] : out, t ? 1 : stride, 0, bins, length * t / tables, length * (t + 1) / tables);
    });
    share(bins, bins * tables >= host::parallel_elements, [&](Index first, Index last) {
      for (Index t = 1; t < tables; ++t)
        for (Index i = first; i < last; ++i) out[i * stride] += scratch[(t - 1) * padded + i];
    });
  }

 private:
  // Computes the totals of `bins` bins from `start` on, over the elements [first, last).
  void fill_part(Out* out, Index stride, Index start, Index bins, Index first, Index last) const {
    if (bins > few_bins || last - first < 8 * copies * bins) {
      for (Index i = 0; i < bins; ++i) out[i * stride] = 0;
      return add<1>(out, stride, start, bins, first, last);
    }
    // Consecutive elements go to different copies of a bin, so that additions do not wait for each other.
    Buffer<Out, copies * few_bins> table;
    std::fill_n(table.at, copies * bins, Out(0));
    add<copies>(table.at, copies, start, bins, first, last);
    for (const Out* bin = table.at; bin < table.at + copies * bins; bin += copies, out += stride)
      *out = (bin[0] + bin[1]) + (bin[2] + bin[3]);
  }

  template <int ways>
  void add(Out* table, Index given_stride, Index start, Index bins, Index first, Index last) const {
    const Index stride = ways > 1 ? ways : given_stride;
    Buffer<Index, binned_run> own_slots;
    Buffer<Out, binned_run> own_terms;
    for (; first < last; first += binned_run) {
      Index count = std::min(binned_run, last - first), outside = 0;
      const Index* slots;
      locate(&slots, own_slots.at, first, count);
      const Out* terms = weights ? weights->run(own_terms.at, weights_at + first * weights_stride, weights_stride, count) : nullptr;
      for (Index i = 0; i < count; ++i) outside |= slots[i] | Index(std::uint64_t(bins - 1) - slots[i]);
      if (outside < 0 || start) {
        Index kept = 0;
        for (Index i = 0; i < count; ++i) {
          const std::uint64_t slot = std::uint64_t(slots[i]) - start;
          own_slots.at[kept] = slot;
          if (terms) own_terms.at[kept] = terms[i];
          kept += slot < std::uint64_t(bins);
        }
        slots = own_slots.at, terms = terms ? own_terms.at : nullptr, count = kept;
      }
      const auto scatter = [=](auto term) {
        Index i = 0;
        for (; bins > cached_bins && i + ahead < count; ++i)
          __builtin_prefetch(table + slots[i + ahead] * stride, 1), table[slots[i] * stride] += term(i);
        for (; i + 4 <= count; i += 4) unrolled<4>([&](int j) { table[slots[i + j] * stride + j % ways] += term(i + j); });
        for (; i < count; ++i) table[slots[i] * stride] += term(i);
      };
      if (terms) scatter([=](Index i) { return terms[i]; });
      else scatter([](Index) { return Out(1); });
    }
  }
};

// `across` is the loop over the bins, with the strides of the output and the edges. Weight and Edge are void if absent.
template <class Out, class In, class Weight, class Edge>
__attribute__((noinline)) void histogram(const Loops& outer, Loop along, Loop across, Out* out, const In* in,
                                         const Weight* weights, const Edge* edges) {
  // Integer totals may wrap around.
  using Total = std::conditional_t<std::is_integral_v<Out>, std::make_unsigned_t<dace::int64>, Out>;
  const Index bins = across.extent, length = std::max<Index>(along.extent, 0);
  if (bins <= 0) return;
  const auto with = [&](auto locate) {
    const auto run = [&](const RunReader<Total>* terms) {
      for_lines(outer, length + bins, 0, [&](Loop at, void*, bool parallel) {
        const auto in_line = [&](const Index** slots, Index* buffer, Index first, Index count) {
          *slots = locate(buffer, at.a + first * along.a, count);
        };
        BinCounter<Total>{in_line, terms, at.b, along.b}.fill(reinterpret_cast<Total*>(out) + at.out, across.out, bins, length, parallel);
      });
    };
    if constexpr (std::is_void_v<Weight>) {
      run(nullptr);
    } else {
      const auto terms = RunReader<Total>::template as<Out>(weights);
      run(&terms);
    }
  };
  if constexpr (std::is_void_v<Edge>) {
    const auto numbers = RunReader<Index>::as<dace::int64>(in);
    with([&](Index* buffer, Index at, Index count) { return numbers.run(buffer, at, along.a, count); });
  } else {
    using T = Number<Edge>;
    const auto dense = scratch_of<T>(across.a == 1 && std::is_same_v<T, Edge> ? 0 : bins + 1);
    const Edges<T> among(RunReader<T>::template as<Edge>(edges).run(dense.get(), 0, across.a, bins + 1), bins);
    const auto values = RunReader<T>::template as<Edge>(in);
    with([&](Index* buffer, Index at, Index count) -> const Index* {
      Buffer<T, binned_run> own;
      return among.locate(buffer, values.run(own.at, at, along.a, count), count), buffer;
    });
  }
}

}  // namespace libnodes::native
#pragma GCC visibility pop
