// The entry point of the FFT library. It runs a transform over several axes as one pass along each axis.
#pragma once

#include "host_engine.h"
#include "transform.h"
//
#include "long_lines.h"

namespace libnodes::native::fourier {

using libnodes::fourier::Kind;
using libnodes::fourier::Transform;

// Transforms the given lines along one axis, either several at once in the lanes of vectors or one at a time.
template <class T>
void run_pass(const Pass<T>& pass, const Loops& given) {
  const Loops lines = ordered(given, pass.read.is_dense() ? &Loop::out : &Loop::a);
  const Index length = pass.complex_length(), count = lines.volume();
  // Adjacent lines share cache lines, which transforming one line at a time would fetch again and again.
  const bool is_across = std::abs(lines[0].a) < std::abs(pass.read.step) / 2;
  const bool is_too_long = length * Index(sizeof(Pack<T>)) > (is_across ? 16 << 20 : 1 << 20);
  const bool are_too_few = length >= 4 * lanes<T> * lanes<T> && 2 * count <= lanes<T>;
  if (is_too_long || are_too_few) LongLines<T>(pass).run(lines);
  else ShortLines<T>(pass, *plan_for<ShortPlan<T>>(length)).run(lines);
}

// One operand of a pass; steps count reals. In a Loop, `out` is the output's stride, `a` the source's and `b` the
// scratch array's.
template <class T>
struct Array {
  T* data;
  Stride stride;
  bool is_real;

  Index step(const Loop& loop) const { return loop.*stride * (is_real ? 1 : 2); }
  Spacing spacing(const Loop& axis) const { return is_real ? Spacing::of_reals(axis.*stride) : Spacing::of_complex(axis.*stride); }
};

// An irfft over several axes needs a scratch array, since its complex passes must not change the source and do not fit
// in the output.
inline bool needs_scratch(const Transform& t) { return t.kind == Kind::irfft && t.rank > 1; }

// Gives the scratch array the source's order in memory, and returns its size.
inline Index lay_out_scratch(Transform& t) {
  Loop* loops[Loops::most + Transform::most_axes];
  int count = 0;
  for (int i = 0; i < t.rank; ++i) loops[count++] = &t.axes[i];
  for (int i = 0; i < t.batch.count; ++i) loops[count++] = &t.batch.at[i];
  for (int i = 1; i < count; ++i)
    for (int j = i; j > 0 && std::abs(loops[j]->a) < std::abs(loops[j - 1]->a); --j) std::swap(loops[j], loops[j - 1]);
  Index size = 1;
  for (int i = 0; i < count; ++i) {
    loops[i]->b = size;
    size *= loops[i] == &t.axes[t.rank - 1] ? t.spectrum(t.rank - 1) : loops[i]->extent;
    if (i == 0 && size >= 64) size = round_up(size, 8);  // Each row starts a cache line.
  }
  return size;
}

template <class T>
void run_passes(const Transform& t, T* scratch) {
  const Array<T> output{static_cast<T*>(t.out), &Loop::out, t.kind == Kind::irfft};
  Array<T> from{static_cast<T*>(const_cast<void*>(t.source)), &Loop::a, t.has_real_source};
  for (int done = 0; done < t.rank; ++done) {
    const int axis = t.kind == Kind::irfft ? done : t.rank - 1 - done;
    const bool is_last = done == t.rank - 1;
    const Array<T> to = is_last || !scratch ? output : Array<T>{scratch, &Loop::b, false};
    Loops lines;
    for (int i = 0; i < t.rank; ++i)
      if (i != axis) lines.push({t.spectrum(i), to.step(t.axes[i]), from.step(t.axes[i])});
    for (int i = 0; i < t.batch.count; ++i) lines.push({t.batch.at[i].extent, to.step(t.batch.at[i]), from.step(t.batch.at[i])});
    const Form of_reals = t.kind == Kind::rfft ? Form::real_to_half : Form::real_to_complex;
    const Form form = to.is_real ? Form::half_to_real : from.is_real ? of_reals : Form::complex;
    // Each pass applies its own share of the scale, since the intermediate values could otherwise overflow.
    const Loop& along = t.axes[axis];
    const T scale = t.power == 0 ? 1 : 1 / (t.power == 1 ? along.extent : std::sqrt(double(along.extent)));
    run_pass<T>({form, t.is_inverse(), along.extent, scale, to.data, to.spacing(along), from.data, from.spacing(along)}, lines);
    from = to;
  }
}

// With several axes, the batch is cut into slabs, each of which stays in the cache through all its passes.
template <class T>
void transform(const Transform& whole) {
  constexpr Index slab_bytes = 128 << 10;
  if (whole.is_empty()) return;
  if (whole.rank == 1) return run_passes<T>(whole, nullptr);
  const int slowest = whole.batch.count - 1;
  const Loop cut = slowest < 0 ? Loop{} : whole.batch.at[slowest];
  bool is_outermost = true;
  for (int i = 0; i < whole.rank; ++i) is_outermost &= whole.axes[i].extent == 1 || std::abs(whole.axes[i].out) < std::abs(cut.out);
  const Index points = whole.points() * whole.batch.volume(), layer_bytes = points / cut.extent * sizeof(Complex<T>);
  const Index layers = is_outermost ? std::min(cut.extent, round_up(slab_bytes / layer_bytes, lanes<T>)) : cut.extent;
  const Index thickness = std::max<Index>(layers, 1), slabs = ceil_div(cut.extent, thickness);
  share(slabs, is_worth_threads(2 * points) && (slabs % threads() == 0 || slabs >= 8 * threads()), [&](Index slab, Index last) {
    Transform t = whole;
    if (slowest >= 0) t.batch.at[slowest].extent = thickness;
    const Buffer<T> scratch = needs_scratch(t) ? buffer<T>(2 * lay_out_scratch(t)) : nullptr;
    for (Index first = slab * thickness; slab < last; ++slab, first += thickness) {
      if (slowest >= 0) t.batch.at[slowest].extent = std::min(thickness, cut.extent - first);
      t.out = static_cast<T*>(whole.out) + first * cut.out * (t.kind == Kind::irfft ? 1 : 2);
      t.source = static_cast<const T*>(whole.source) + first * cut.a * (t.has_real_source ? 1 : 2);
      run_passes<T>(t, scratch.get());
    }
  });
}

}  // namespace libnodes::native::fourier

// The library has its own thread-local variables, so the caller passes its team of threads.
#define LIBNODES_EXPORT_TRANSFORM(T)                                                                                      \
  extern "C" __attribute__((visibility("default"))) void libnodes_transform(const libnodes::fourier::Transform& transform, \
                                                                            libnodes::Team* team) {                       \
    libnodes::Team::current = team;                                                                                       \
    libnodes::native::fourier::transform<T>(transform);                                                                   \
  }
