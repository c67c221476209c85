// Reductions: memory is read along its fastest axis, be that a reduced one or a kept one.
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

 public:
  // Takes the output's offset and stride, and the totals for that many outputs.
  using Store = host::Callback<Index, Index, const Total*, Index>;

  Reduction(const Loops& outer, const Loops& reduced, Source<Term> source)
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
    const Index workers = outputs * terms * Index(sizeof(Term)) >= 1 << 18 ? threads() : 1;
    if (!is_across) width = std::clamp<Index>(outputs / (8 * workers), 1, width);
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
          else along(totals.at, a, count, begin, end);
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
  const Source<Term> source;
  const Loop lane;  // Neighbouring outputs.
  const Loops rest;
  bool is_across;
  Index width;

  // Whether the rows follow one another without gaps, so that several can be read as one.
  bool is_dense() const { return !Reducer::is_ordered && kept.count > 0 && inner[0].a == lane.a * lane.extent; }

  void along(Total* totals, Index a, Index count, Index begin, Index end) const {
    Buffer<Term, fold_length<Term>> room;
    const Index stride = inner[0].a;
    for (Index j = 0; j < count; ++j, a += lane.a) {
      Total total = Reducer::start();
      const auto take = [&](Loop at, Index position, Index length) {
        Reducer::along(total, source.run(room.at, a + at.a, stride, length), length, position);
        return !Reducer::is_settled(total);
      };
      if (inner.count == 1 && end - begin <= fold_length<Term>) take({1, 0, begin * stride}, begin, end - begin);
      else for_runs(inner, begin, end, fold_length<Term>, take);
      totals[j] = total;
    }
  }

  void across(Total* totals, Index a, Index count, Index begin, Index end) const {
    const Index stride = inner[0].a;
    const Index side_by_side = is_dense() && count == lane.extent ? std::clamp<Index>((end - begin) / 64, 1, std::max<Index>(1, 256 / count)) : 1;
    std::fill_n(totals, count * side_by_side, Reducer::start());
    for_runs(inner, begin, end, most_rows * side_by_side, [&](Loop at, Index position, Index length) {
      for (Index group = side_by_side; length > 0; group = length) {
        const Index rows = length / group;
        const auto row = [&](Term* room, Index r) { return source.run(room, a + at.a + r * group * stride, lane.a, count * group); };
        if (rows > 0) Reducer::across(totals, row, rows, count * group, position, group);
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
  Reduction<Reducer> reduction(outer, inner, Source<typename Reducer::Term>::template as<Via>(in));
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
    const auto divided = [](double x, volatile double by) { return x / by; };  // Not by a reciprocal, which is inexact.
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
