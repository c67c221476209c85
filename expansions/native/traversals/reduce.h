// Reductions. Memory is always read along its fastest axis, whether that axis is reduced or kept.
//
// For example, the sum of each row of a row-major matrix runs `along` the rows, with one total at a time. The sum of
// each column runs `across`: it adds whole rows to a block of totals, one for each column.
#pragma once

#include <vector>

#include "reducers.h"

#pragma GCC visibility push(hidden)
namespace libnodes::native {

template <class Reducer>
class Reduction {
  using Term = typename Reducer::Term;
  using Total = typename Reducer::Total;
  static constexpr Index block = 1024 < most_columns<Term> ? 1024 : most_columns<Term>;

  // Data beyond a core's own cache is read faster in several streams than in one.
  static constexpr Index least_far = 1 << 19, streams = 4;
  static constexpr bool may_use_streams = !Reducer::is_ordered && !Reducer::may_stop_early && !is_complex<Term>;

 public:
  // Takes the output's offset and stride, and the totals for that many outputs.
  using Store = host::Callback<Index, Index, const Total*, Index>;

  Reduction(const Loops& outer, const Loops& reduced, RunReader<Term> source)
      : inner(merged(reduced)), kept(merged(outer)), source(source), lane(kept[0]), rest(kept.without(0)) {
    const Loop run = inner[0];
    const bool is_strided = kept.count > 0 && std::abs(lane.a) < std::abs(run.a);
    const bool fills_vectors = lane.extent >= 8 || is_dense();
    is_across = fills_vectors && (is_strided || run.extent < 24);
    width = !is_across ? 64 : is_strided ? block : 256;
  }

  __attribute__((noinline)) void run(Store store) {
    const Index outputs = kept.volume(), terms = inner.volume();
    if (outputs == 0) return;
    const bool is_large = outputs * terms * Index(sizeof(Term)) >= 1 << 18 || host::suits_the_team(outputs * terms);
    const Index workers = is_large ? threads() : 1;
    has_streams = may_use_streams && outputs * terms * Index(sizeof(Term)) >= least_far &&
                  (inner.count == 1 || (!is_across && std::abs(lane.a) < std::abs(inner[1].a)));
    if (!is_across) width = has_streams && inner.count > 1 ? block : std::clamp<Index>(outputs / (8 * workers), 1, has_streams ? block : width);
    const Index chunks = ceil_div(lane.extent, width), tasks = rest.volume() * chunks;
    // With few outputs, each thread takes a part of every reduction.
    const bool splits = workers > 1 && !Reducer::is_ordered && tasks < 8 * workers && terms >= 16 * workers;
    const Index parts = splits ? workers : 1;
    std::vector<Total> partial(splits ? parts * tasks * width : 0);
    const auto each_task = [&](Index first, Index last, auto body) {
      Cursor at(rest, first / chunks);
      for (Index chunk = first % chunks; first < last; ++first, chunk = chunk + 1 < chunks ? chunk + 1 : (at.next(), 0)) {
        const Index start = chunk * width;
        body(first, at.out + start * lane.out, at.a + start * lane.a, std::min(width, lane.extent - start));
      }
    };
    share(splits ? parts : tasks, workers > 1, [&](Index first, Index last) {
      Buffer<Total, block> totals;
      for (Index part = splits ? first : 0; part < (splits ? last : 1); ++part)
        each_task(splits ? 0 : first, splits ? tasks : last, [&](Index task, Index out, Index a, Index count) {
          const Index begin = terms * part / parts, end = terms * (part + 1) / parts;
          if (is_across) across(totals.at, a, count, begin, end);
          else if (!has_streams) along(totals.at, a, count, begin, end);
          else if constexpr (may_use_streams) in_streams(totals.at, a, count, begin, end);
          if (splits) std::copy_n(totals.at, count, &partial[(part * tasks + task) * width]);
          else store(out, lane.out, totals.at, count);
        });
    });
    if (!splits) return;
    each_task(0, tasks, [&](Index task, Index out, Index, Index count) {
      Total* totals = &partial[task * width];
      for (Index part = 1; part < parts; ++part)
        for (Index j = 0; j < count; ++j) totals[j] = Reducer::merge(totals[j], totals[part * tasks * width + j]);
      store(out, lane.out, totals, count);
    });
  }

 private:
  const Loops inner, kept;
  const RunReader<Term> source;
  const Loop lane;  // The loop over neighbouring outputs.
  const Loops rest;
  bool is_across, has_streams = false;
  Index width;

  // Whether the rows follow one another without gaps, so that several can be read as one.
  bool is_dense() const { return !Reducer::is_ordered && kept.count > 0 && inner[0].a == lane.a * lane.extent; }

  // Computes `count` totals over the terms [begin, end), one total after another.
  void along(Total* totals, Index a, Index count, Index begin, Index end) const {
    Buffer<Term, fold_length<Term>> buffer;
    const Index stride = inner[0].a;
    for (Index j = 0; j < count; ++j, a += lane.a) {
      Total total = Reducer::start();
      const auto take = [&](Loop at, Index position, Index length) {
        Reducer::along(total, source.run(buffer.at, a + at.a, stride, length), length, position);
        if constexpr (Reducer::may_stop_early) return total == Reducer::start();
        else return true;
      };
      if (inner.count == 1 && end - begin <= fold_length<Term>) take({1, 0, begin * stride}, begin, end - begin);
      else for_runs(inner, begin, end, fold_length<Term>, take);
      totals[j] = total;
    }
  }

  // Like `along`, but reads several streams of memory at once. The streams are the runs of outputs that lie far apart,
  // or, for the remaining outputs, the parts of one run.
  void in_streams(Total* totals, Index a, Index count, Index begin, Index end) const {
    std::fill_n(totals, count, Reducer::start());
    const Index apart = count / streams;
    for_runs(inner, begin, end, end, [&](Loop at, Index position, Index length) {
      for (Index j = 0; j < apart; ++j) read_streams(totals + j, a + at.a + j * lane.a, position, {apart, apart * lane.a, 0}, length);
      for (Index j = apart * streams, part = length / streams; j < count; ++j) {
        Total parts[streams];
        std::fill_n(parts, streams, Reducer::start());
        Buffer<Term, streams> buffer;
        const Index first = a + at.a + j * lane.a, done = streams * part, stride = inner[0].a;
        read_streams(parts, first, position, {1, part * stride, part}, part);
        if (const Index left = length - done)
          Reducer::along(parts[streams - 1], source.run(buffer.at, first + done * stride, stride, left), left, position + done);
        for (const Total& total : parts) totals[j] = Reducer::merge(totals[j], total);
      }
      return true;
    });
  }

  // The distances from one stream to the next.
  struct Gap {
    Index total, a, position;
  };

  __attribute__((noinline, flatten)) void read_streams(Total* totals, Index a, Index position, Gap gap, Index length) const {
    constexpr Index width = lanes<Term>, longest = 32 * width;  // Each lane of a vector takes 16 terms.
    const typename Reducer::Operator op;
    const Index stride = inner[0].a;
    Buffer<Term, longest> buffer[streams];
    for (Index done = 0; done < length; done += longest) {
      const Index count = std::min(longest, length - done), whole = count / (2 * width) * 2 * width;
      const Term* x[streams];
      Vector<Term> parts[streams][2];
      for (Index s = 0; s < streams; ++s) x[s] = source.run(buffer[s].at, a + s * gap.a + done * stride, stride, count);
      unrolled<streams>([&](auto s) { parts[s][0] = parts[s][1] = splat(op.template identity<Term>()); });
      for (Index i = 0; i < whole; i += 2 * width)
        unrolled<2 * streams>([&](auto k) {
          auto& part = parts[k / 2][k % 2];
          part = op(part, Reducer::term(get<Vector<Term>>(x[k / 2] + i + k % 2 * width)));
        });
      unrolled<streams>([&](auto s) { parts[s][0] = op(parts[s][0], parts[s][1]); });
      for (Index s = 0, first = position + done; s < streams; ++s, first += gap.position) {
        if (whole > 0) Reducer::take(totals[s * gap.total], parts[s][0], x[s], whole, first);
        if (whole < count) Reducer::along(totals[s * gap.total], x[s] + whole, count - whole, first + whole);
      }
    }
  }

  // Computes `count` neighbouring totals at once, from the rows [begin, end). Short contiguous rows are read
  // `side_by_side` at a time, as one long row.
  void across(Total* totals, Index a, Index count, Index begin, Index end) const {
    const Index stride = inner[0].a;
    const Index side_by_side = is_dense() && count == lane.extent ? std::clamp<Index>((end - begin) / 64, 1, std::max<Index>(1, 256 / count)) : 1;
    std::fill_n(totals, count * side_by_side, Reducer::start());
    if (has_streams && is_dense() && count == lane.extent && !Reducer::has_positions) {
      const Index each = most_rows / streams * side_by_side, apart = (end - begin) / streams / each * each;
      for (Index first = begin; first < begin + apart; first += each) {
        const auto row = [&](Term* buffer, Index r) {
          return source.run(buffer, a + (first + r % streams * apart + r / streams * side_by_side) * stride, lane.a, count * side_by_side);
        };
        Reducer::across(totals, row, most_rows, count * side_by_side, 0, 0, 0);
      }
      begin += streams * apart;
    }
    for_runs(inner, begin, end, most_rows * side_by_side, [&](Loop at, Index position, Index length) {
      for (Index group = side_by_side; length > 0; group = length) {
        const Index rows = length / group;
        const auto row = [&](Term* buffer, Index r) { return source.run(buffer, a + at.a + r * group * stride, lane.a, count * group); };
        if (rows > 0) Reducer::across(totals, row, rows, count * group, position, group, std::max<Index>(4 * group * stride, 4096 / sizeof(Term)));
        at.a += rows * group * stride, position += rows * group, length -= rows * group;
      }
      return true;
    });
    for (Index k = 1; k < side_by_side; ++k)
      for (Index j = 0; j < count; ++j) totals[j] = Reducer::merge(totals[j], shifted(totals[k * count + j], k));
  }

  template <class T>
  static T shifted(T total, Index) {
    return total;
  }
  template <class T>
  static Found<T> shifted(Found<T> found, Index by) {
    return {found.value, found.position + by};
  }
};

template <class Reducer, class Via, class Out, class In, class Finish>
void reduce_with(const Loops& outer, const Loops& inner, Out* out, const In* in, Finish finish) {
  Reduction<Reducer> reduction(outer, inner, RunReader<typename Reducer::Term>::template as<Via>(in));
  reduction.run([=](Index at, Index stride, const typename Reducer::Total* totals, Index count) {
    for (Index j = 0; j < count; ++j) out[at + j * stride] = convert<Out>(finish(value_of(totals[j])));
  });
}

template <class Out, class In>
void count_nonzero(const Loops& outer, const Loops& inner, Out* out, const In* in) {
  reduce_with<Counting, bool>(outer, inner, out, in, [](Index total) { return total; });
}

template <class Op, class Out, class In>
void reduce(const Loops& outer, const Loops& inner, Out* out, const In* in) {
  using A = Arithmetic<Op, Out>;
  if constexpr (std::is_same_v<In, bool> && std::is_same_v<Op, Sum> && A::wraps) count_nonzero(outer, inner, out, in);
  else reduce_with<Folding<typename A::Operator, typename A::Type>, Out>(outer, inner, out, in, [](auto x) { return x; });
}

template <class Out, class In>
void mean(const Loops& outer, const Loops& inner, Out* out, const In* in) {
  using A = Arithmetic<Sum, Out>;
  const double terms = inner.volume();
  reduce_with<Folding<typename A::Operator, typename A::Type>, Out>(outer, inner, out, in, [terms](auto total) {
    // `volatile` stops the compiler from multiplying by the reciprocal, which is inexact.
    const auto divided = [](double x, volatile double by) { return x / by; };
    if constexpr (is_complex<Out>) return std::complex<double>(divided(total.real(), terms), divided(total.imag(), terms));
    else return divided(std::conditional_t<std::is_integral_v<Out>, Out, double>(total), terms);
  });
}

template <class Op, class Out, class In>
void find(const Loops& outer, const Loops& inner, Out* out, const In* in) {
  reduce_with<Finding<Op, Number<In>>, In>(outer, inner, out, in, [](Index position) { return position; });
}

}  // namespace libnodes::native
#pragma GCC visibility pop
