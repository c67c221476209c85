// Transforms along one axis, with one line in each lane: load a group of lines, transform it in the cache, store it.
#pragma once

#include "columns.h"
#include "halves.h"
#include "short_plans.h"

namespace libnodes::native::fourier {

// What a pass reads and writes. A half spectrum has n / 2 + 1 complex elements.
enum class Form { complex, real_to_complex, real_to_half, half_to_real };

// The work along one axis. Offsets count reals. The output is the source itself, or does not overlap it.
template <class T>
struct Pass {
  Form form;
  bool is_inverse;
  Index n;
  T scale;
  T* out;
  Spacing written;
  const T* source;
  Spacing read;

  // Whether a real line is transformed as a complex one of half its length.
  bool is_packed() const { return form != Form::complex && n % 2 == 0; }
  Index complex_length() const { return is_packed() ? n / 2 : n; }
  Index reals_read() const { return form == Form::complex ? 2 * n : form == Form::half_to_real ? n / 2 * 2 + 2 : n; }
  Index reals_written() const { return form == Form::half_to_real ? n : form == Form::real_to_half ? n / 2 * 2 + 2 : 2 * n; }
};

inline bool is_worth_threads(Index reals) { return reals >= 1 << 14 || host::suits_the_team(reals); }

template <class T>
class ShortLines {
 public:
  // A callback that receives the number of each group and its spectra.
  using Hook = host::Callback<Index, Pack<T>*>;

  ShortLines(const Pass<T>& pass, const ShortPlan<T>& plan, const Hook* hook = nullptr) : pass(pass), plan(plan), hook(hook) {
    if (pass.is_packed()) real_twiddles = plan_for<RealTwiddles<T>>(pass.n);
    const bool needs_spare = pass.form != Form::complex && !pass.is_packed();
    spare = std::max({plan.room, pass.reals_read() / 2, pass.reals_written() / 2});
    room = (spare + (needs_spare ? pass.n / 2 + 1 : 0)) | 1;  // Odd, so that the groups use different sets of the cache.
  }

  void run(const Loops& lines) const {
    const Index count = lines.volume(), groups = ceil_div(count, lanes<T>);
    const bool is_dense = pass.read.is_dense() && pass.written.is_dense();
    const Index width = std::clamp<Index>((is_dense ? dense_bytes : bundle_bytes) / (room * sizeof(Pack<T>)), 1, Bundle<T>::most_groups);
    share(groups, is_worth_threads(groups * lanes<T> * pass.reals_read()), [&](Index group, Index last) {
      const auto packs = buffer<Pack<T>>(room * std::min(width, last - group));
      Bundle<T> in, out;
      in.spacing = pass.read, in.reals = pass.reals_read(), out.spacing = pass.written, out.reals = pass.reals_written();
      in.ahead = ahead(lines[0].a), out.ahead = ahead(lines[0].out);
      for (Cursor line(lines, group * lanes<T>); group < last; group += width) {
        const int taken = std::min(width, last - group);
        for (int g = 0; g < taken; ++g) take_group(line, count - (group + g) * lanes<T>, in.starts[g], out.starts[g]);
        if (pass.form == Form::complex) transform_complex(in, out, group, taken, packs.get());
        else transform_real(in, out, taken, packs.get());
      }
    });
  }

 private:
  static constexpr Index bundle_bytes = 144 << 10, dense_bytes = 8 << 10;  // Fractions of the L2 and L1 caches.

  // Short lines of the next group are prefetched while this group is moved, and longer ones while it is transformed.
  // The hardware prefetcher handles very long lines.
  static constexpr Index short_bytes = 1 << 10, long_bytes = 32 << 10;

  const Pass<T>& pass;
  const ShortPlan<T>& plan;
  const Hook* const hook;
  std::shared_ptr<const RealTwiddles<T>> real_twiddles;
  // In packs: the offset of a group's area for rearranging a line, and the size of the group's whole buffer.
  Index spare, room;

  static Index ahead(Index distance) {
    const Index bytes = distance * Index(sizeof(T));
    return 64 <= bytes && bytes < short_bytes ? lanes<T> * distance : 0;
  }

  Lookahead lookahead(const Bundle<T>& in, const Bundle<T>& out, int g) const {
    const Index distance = in.starts[g].distance, bytes = distance * Index(sizeof(T));
    if (!in.spacing.is_dense() || !out.spacing.is_dense() || bytes < short_bytes || bytes > long_bytes) return {};
    return {std::uintptr_t(in.starts[g].at[0]) + lanes<T> * bytes, std::uintptr_t(out.starts[g].at[0]), std::min<Index>(128, lanes<T> * bytes / plan.stages.butterflies)};
  }

  // Records the starts of the next group, and moves the cursor past it. `left` is the number of remaining lines.
  LIBNODES_INLINE void take_group(Cursor& line, Index left, LineStarts<T>& in, LineStarts<T>& out) const {
    T* const source = const_cast<T*>(pass.source);
    if (const Loop inner = line.loops[0]; left >= lanes<T> && line.index[0] + lanes<T> <= inner.extent) {
      in.space(source + line.a, inner.a), out.space(pass.out + line.out, inner.out);
      line.move(inner, lanes<T> - 1), line.index[0] += lanes<T> - 1, line.next();
      return;
    }
    for (int i = 0; i < lanes<T>; ++i) {
      in.at[i] = source + line.a, out.at[i] = pass.out + line.out;
      if (i + 1 < left) line.next();
    }
    in.measure(), out.measure();
  }

  void transform_complex(const Bundle<T>& in, const Bundle<T>& out, Index first, int groups, Pack<T>* packs) const {
    const Columns<T> columns{plan.stages, groups, packs, room};
    const bool has_stages = plan.stages.n == plan.n && plan.stages.size() > 1;
    const auto load = has_stages && in.are_columns(groups) ? columns.loader() : nullptr;
    const auto store = has_stages && !hook && out.are_columns(groups) ? columns.storer() : nullptr;
    if (load) (columns.*load)(in.starts[0].at[0], in.spacing.step, pass.is_inverse, plan.places(false));
    else in.load(groups, packs, room, plan.places(pass.is_inverse));
    for (int g = 0; g < groups; ++g) {
      if (has_stages) plan.stages.run(packs + g * room, lookahead(in, out, g), load, store);
      else plan.run(packs + g * room, lookahead(in, out, g));
      if (hook) (*hook)(first + g, packs + g * room);
    }
    if (store) (columns.*store)(out.starts[0].at[0], out.spacing.step, pass.scale);
    else out.store(groups, packs, room, pass.scale);
  }

  // Transforms real lines or half spectra. A line of even length is packed into a complex line of half that length, and
  // a line of odd length is transformed as a whole complex line.
  void transform_real(const Bundle<T>& in, const Bundle<T>& out, int groups, Pack<T>* packs) const {
    const bool to_real = pass.form == Form::half_to_real, is_packed = pass.is_packed(), is_spread = is_packed && !to_real;
    // The inverse transform of a packed real line is the conjugate of the forward one.
    const std::int32_t* const places = plan.places(pass.is_inverse && !is_spread);
    const Bundle<T>& spectra = to_real ? in : out;
    const bool has_halves = pass.form != Form::real_to_complex && is_packed && spectra.spacing.is_dense() && !spectra.ahead &&
                            Halves<T>::fills_a_square(plan.n);
    const Halves<T> halves{plan.n, is_packed ? real_twiddles->at.get() : nullptr};
    if (!(has_halves && to_real)) in.load(groups, is_packed ? packs : packs + spare, room, is_packed ? places : nullptr);
    for (int g = 0; g < groups; ++g) {
      Pack<T>* const x = packs + g * room;
      if (!is_packed) to_real ? complete(x, places) : widen(x, places);
      else if (to_real) has_halves ? halves.load(in.starts[g], x, places) : tangle(x, places);
      plan.run(x, lookahead(in, out, g));
      if (is_spread) has_halves ? halves.store(out.starts[g], x, pass.scale) : spread(x);
      else if (!to_real) x[0].im = Vector<T>{};
      else if (!is_packed) narrow(x);
    }
    if (!(has_halves && is_spread)) out.store(groups, packs, room, is_spread ? pass.scale / 2 : pass.scale);
  }

  // widen converts a real line of odd length to a complex line, and narrow converts it back.
  void widen(Pack<T>* x, const std::int32_t* places) const {
    const Pack<T>* const pairs = x + spare;
    for (Index j = 0; j < pass.n; ++j) x[places[j]] = {j % 2 ? pairs[j / 2].im : pairs[j / 2].re, Vector<T>{}};
  }

  void narrow(Pack<T>* x) const {
    const Index half = pass.n / 2;
    for (Index j = 0; j < half; ++j) x[j] = {x[2 * j].re, x[2 * j + 1].re};
    x[half].re = x[2 * half].re;
  }

  // Builds the whole spectrum of an odd length from its half.
  void complete(Pack<T>* x, const std::int32_t* places) const {
    const Pack<T>* const half = x + spare;
    x[places[0]] = {half[0].re, Vector<T>{}};
    for (Index k = 1, n = pass.n; 2 * k < n; ++k) x[places[k]] = half[k], x[places[n - k]] = half[k].conjugate();
  }

  // Computes the spectrum of a packed line from the real line's half spectrum.
  void tangle(Pack<T>* x, const std::int32_t* places) const {
    const Complex<T>* const factor = real_twiddles->at.get();
    const Index h = plan.n;
    x[0] = {x[0].re + x[h].re, x[0].re - x[h].re};
    for (Index k = 1; 2 * k <= h; ++k) {
      Pack<T> low = x[places[k]], high = x[places[h - k]];
      untangle(low, high, factor[k].conjugate());
      x[places[k]] = low, x[places[h - k]] = high;
    }
  }

  // Computes twice the spectrum of a real line from the packed line's spectrum.
  void spread(Pack<T>* x) const {
    const Complex<T>* const factor = real_twiddles->at.get();
    const Index h = plan.n;
    const Pack<T> first = x[0] + x[0];
    x[0] = {first.re + first.im, Vector<T>{}}, x[h] = {first.re - first.im, Vector<T>{}};
    for (Index k = 1; 2 * k <= h; ++k) {
      Pack<T> low = x[k], high = x[h - k];
      untangle(low, high, factor[k]);
      x[k] = low, x[h - k] = high;
    }
    if (pass.form == Form::real_to_half) return;
    for (Index k = 1; k < h; ++k) {
      x[2 * h - k] = pass.is_inverse ? x[k] : x[k].conjugate();
      x[k] = x[2 * h - k].conjugate();
    }
  }
};

}  // namespace libnodes::native::fourier
